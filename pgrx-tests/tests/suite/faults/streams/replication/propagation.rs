//! Propagations that are made by hand, and what happens to them.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use pg_cdc_tests::{literal, repeat_through_crashes};

use super::site::{Site, T, one_way, wait_for};

const STATUS: &str = "SELECT status FROM dba_propagation";

fn xml_queue(owner: &str) -> String {
    format!(
        "CREATE SCHEMA {owner};
         SELECT cdc_aqadm.create_queue_table(queue_table => '{owner}.lrc_src_ent3_mc_t', queue_payload_type => 'sys.xmltype',
                                             multiple_consumers => TRUE, compatible => '8.1');
         SELECT cdc_aqadm.create_queue(queue_name => '{owner}.lrc_src_ent3_mc_q', queue_table => '{owner}.lrc_src_ent3_mc_t');
         SELECT cdc_aqadm.start_queue(queue_name => '{owner}.lrc_src_ent3_mc_q')"
    )
}

#[test]
fn steps_12_to_15_of_the_talk() {
    let mut source = Site::start("ces", &xml_queue("streams"));
    let mut gems = Site::start("lbindp.world", &xml_queue("sstreams"));
    gems.run("SELECT cdc_aqadm.add_subscriber('sstreams.lrc_src_ent3_mc_q', 'gems')");
    source.link_to(&gems);
    // In short, the steps before: a handler puts each change in the queue as XML.
    source.run(
        "CREATE SCHEMA ces_ods CREATE TABLE ent2 (id int PRIMARY KEY, name text) CREATE TABLE other (id int);
         CREATE PROCEDURE to_xml(lcr anydata) LANGUAGE sql AS
             $$ SELECT cdc_aq.enqueue('streams.lrc_src_ent3_mc_q', payload => convert_lcr_to_xml(lcr)) $$;
         SELECT cdc_streams_adm.set_up_queue();
         SELECT cdc_streams_adm.add_schema_rules('ces_ods', kind, kind || '_ent2') FROM unnest('{capture,apply}'::text[]) kind;
         SELECT cdc_apply_adm.set_dml_handler('ces_ods.' || name, 'TABLE', 'DEFAULT', false, 'to_xml') FROM unnest('{ent2,other}'::text[]) name;
         SELECT cdc_apply_adm.set_global_instantiation_scn('ces', 0), cdc_apply_adm.start_apply('apply_ent2'), cdc_capture_adm.start_capture('capture_ent2')",
    );
    source.run(
        "SELECT cdc_streams_adm.add_table_propagation_rules(table_name => 'ces_ods.ent2', streams_name => 'ces_to_gems2',
             source_queue_name => 'streams.lrc_src_ent3_mc_q', destination_queue_name => 'sstreams.lrc_src_ent3_mc_q@lbindp.world')",
    );
    source.run("INSERT INTO ces_ods.ent2 VALUES (1, 'a < b'); INSERT INTO ces_ods.other VALUES (1); DELETE FROM ces_ods.ent2");
    source.run("SELECT cdc_apply_adm.wait_for_apply('apply_ent2')");
    source.run("SELECT cdc_propagation_adm.wait_for_destination('ces_to_gems2')");
    assert_eq!(
        gems.rows(
            "SELECT xpath('//*[local-name() = \"command_type\"]/text()', payload), payload::text LIKE '%a &lt; b%'
             FROM cdc_aq.dequeue_array('sstreams.lrc_src_ent3_mc_q', cdc_aq.dequeue_options_t(consumer_name => 'gems', wait => 0), 9, NULL::xml)"
        ),
        ["{INSERT}|t", "{DELETE}|t"]
    );
    assert_eq!(
        source.value("SELECT propagation_name, destination_queue_owner, destination_dblink, status FROM dba_propagation"),
        "CES_TO_GEMS2|SSTREAMS|lbindp.world|ENABLED"
    );
}

const JSON_QUEUE: &str = "SELECT cdc_aqadm.create_queue_table('adm.qt', 'JSON', multiple_consumers => true, sort_list => 'COMMIT_TIME');
    SELECT cdc_aqadm.create_queue('adm.q', 'adm.qt'); SELECT cdc_aqadm.start_queue('adm.q')";

#[test]
fn messages_arrive_once_and_in_order_through_crashes() {
    let mut a = Site::start("a", &format!("{JSON_QUEUE}; CREATE TABLE sent (n serial)"));
    let mut b =
        Site::start("b", &format!("{JSON_QUEUE}; SELECT cdc_aqadm.add_subscriber('q', 'reader')"));
    a.link_to(&b);
    a.run("SELECT cdc_propagation_adm.create_propagation('to_b', 'q', 'q', 'b')");
    let (stop, stopped) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(|| {
            repeat_through_crashes(&a.cluster, stopped, Duration::from_millis(2), |db| {
                db.try_run(
                    "WITH new AS (INSERT INTO sent DEFAULT VALUES RETURNING n)
                     SELECT cdc_aq.enqueue('adm.q', NULL, cdc_aq.message_properties_t(correlation => 'c' || n), to_jsonb(n)) FROM new",
                )
            })
        });
        let _stop = stop;
        for victim in [&a, &b, &b, &a] {
            let mut db = a.cluster.connect();
            let goal = db.count("sent") + 40;
            db.wait_for_value(&format!("SELECT count(*) > {goal} FROM sent"), "t");
            victim.cluster.crash();
        }
    });
    [&mut a, &mut b].into_iter().for_each(Site::reconnect);
    let received = "SELECT payload, (message_properties).correlation
        FROM cdc_aq.dequeue_array('q', cdc_aq.dequeue_options_t(consumer_name => 'reader', wait => 0), 100000, NULL::jsonb)";
    assert_eq!(a.delivered(&mut b, received), a.rows("SELECT n, 'c' || n FROM sent ORDER BY n"));
}

#[test]
fn a_message_rule_chooses_and_a_queue_of_this_database_receives() {
    let mut a = Site::start(
        "a",
        "SELECT cdc_streams_adm.set_up_queue(queue_table => name, queue_name => name) FROM unnest('{here,there}'::text[]) name;
         SELECT cdc_aqadm.add_subscriber('there', 'reader');
         SELECT cdc_streams_adm.add_message_propagation_rule('numeric', ':msg > 1', 'to_a', 'here', 'there')",
    );
    a.run("SELECT cdc_streams_messaging.enqueue('here', m) FROM unnest(ARRAY[ConvertNumber(1), ConvertVarchar2('9'), ConvertNumber(2)]) m");
    a.run(&wait_for("a"));
    assert_eq!(
        a.rows("SELECT AccessNumber(payload) FROM cdc_aq.dequeue_array('there', cdc_aq.dequeue_options_t(consumer_name => 'reader', wait => 0), 9, NULL::anydata)"),
        ["2"]
    );
    a.error("SELECT cdc_propagation_adm.create_propagation('round', 'here', 'here')")
        .assert_code("22023");
}

/// `a` captures the schema, and `b` applies whatever its queue gets. There is no propagation yet.
fn ends(source: &str, target: &str) -> (Site, Site) {
    let a = Site::start(
        "a",
        &format!(
            "{source}; SELECT cdc_streams_adm.set_up_queue(); SELECT cdc_streams_adm.add_schema_rules('public', 'capture', 'cap');
             SELECT cdc_capture_adm.start_capture('cap')"
        ),
    );
    let b = Site::start(
        "b",
        &format!(
            "{target}; SELECT cdc_streams_adm.set_up_queue(); SELECT cdc_streams_adm.add_global_rules('apply', 'app');
             SELECT cdc_apply_adm.set_global_instantiation_scn('a', 0), cdc_apply_adm.start_apply('app')"
        ),
    );
    a.link_to(&b);
    (a, b)
}

#[test]
fn rules_and_transformations_act_on_the_way() {
    let (mut a, mut b) = ends(
        "CREATE TABLE t (id int PRIMARY KEY, v text, secret text); CREATE TABLE u (id int PRIMARY KEY, n int); CREATE TABLE kept (id int)",
        "CREATE TABLE renamed (id int PRIMARY KEY, v text); CREATE TABLE u (id int PRIMARY KEY, n int)",
    );
    a.run(
        "SELECT cdc_streams_adm.delete_column(dml_rule_name, 't', 'secret'), cdc_streams_adm.rename_table(dml_rule_name, 't', 'public.renamed')
         FROM cdc_streams_adm.add_table_propagation_rules('t', 'to_b', 'streams_queue', 'adm.streams_queue@b');
         SELECT cdc_streams_adm.add_subset_propagation_rules('u', 'n > 10', 'to_b', 'streams_queue', 'adm.streams_queue@b')",
    );
    a.run("INSERT INTO t SELECT n, repeat(md5(n::text), 9), 'hush' FROM generate_series(1, 20000) n; INSERT INTO kept VALUES (1)");
    a.run("INSERT INTO u VALUES (1, 5), (2, 15), (3, 20)");
    a.run("UPDATE u SET n = 20 - n WHERE id < 3");
    assert_eq!(a.delivered(&mut b, "SELECT * FROM u ORDER BY 1"), ["1|15", "3|20"]);
    assert_eq!(b.count("renamed WHERE v = repeat(md5(id::text), 9)"), 20000);

    a.run("SELECT cdc_streams_adm.add_table_propagation_rules('u', 'to_b', 'streams_queue', 'adm.streams_queue@b', inclusion_rule => false)");
    a.run("DELETE FROM u; DELETE FROM t");
    assert_eq!(
        a.delivered(&mut b, "SELECT count(*) FROM u UNION ALL SELECT count(*) FROM renamed"),
        ["2", "0"]
    );
}

#[test]
fn a_database_in_between_forwards_what_it_does_not_apply() {
    let (mut a, mut b) = ends(T, T);
    let mut middle = Site::start("middle", "SELECT cdc_streams_adm.set_up_queue()");
    middle.link_to(&b);
    a.link_to(&middle);
    middle.run("SELECT cdc_propagation_adm.create_propagation('to_b', 'streams_queue', 'adm.streams_queue', 'b')");
    a.run("SELECT cdc_propagation_adm.create_propagation('to_middle', 'streams_queue', 'adm.streams_queue', 'middle')");
    a.run("INSERT INTO t VALUES (1, 'far')");
    a.deliver(&middle);
    assert_eq!(middle.delivered(&mut b, "TABLE t"), ["1|far"]);
}

#[test]
fn a_destination_that_is_down_or_hangs_holds_no_other_up() {
    let (mut a, mut b) = one_way(T, "");
    let (mut down, mut hung) = (Site::start("down", ""), Site::start("hung", ""));
    a.maintain(&down, "");
    a.maintain(&hung, "");
    down.cluster.stop();
    let frozen = hung.cluster.freeze();
    for round in 0..5 {
        a.run(&format!(
            "INSERT INTO t SELECT {round} * 5000 + n, md5(n::text) FROM generate_series(1, 5000) n"
        ));
        a.assert_copied(&mut b, &["t"]);
    }
    a.wait_for_value("SELECT count(*) > 0 FROM cdc_monitor.streams WHERE name = 'to_down' AND last_error LIKE '%connect%' AND backlog_bytes > 0", "t");
    assert_eq!(a.rows(STATUS), ["ENABLED"; 3]);
    a.error("SELECT cdc_propagation_adm.wait_for_destination('to_down', '100 ms')")
        .assert_code("57014");
    a.run("SELECT cdc_propagation_adm.stop_propagation('to_hung')");
    a.run("SELECT cdc_propagation_adm.start_propagation('to_hung')");
    drop(frozen);
    down.cluster.start();
    down.reconnect();
    a.assert_copied(&mut down, &["t"]);
    a.assert_copied(&mut hung, &["t"]);
    a.wait_for_value("SELECT sum(backlog_bytes) FROM cdc_monitor.streams", "0");
}

#[test]
fn a_restored_destination_is_noticed() {
    let (mut a, mut b) = one_way(T, "");
    a.run("INSERT INTO t VALUES (1)");
    a.deliver(&b);
    let older = b.cluster.restored_backup();
    a.run("INSERT INTO t VALUES (2)");
    a.deliver(&b);
    let point_at = |a: &mut Site, host: &std::path::Path| {
        a.cluster.connect().run(&format!(
            "ALTER SERVER b OPTIONS (SET host {})",
            literal(&host.display().to_string())
        ));
    };
    a.run("SELECT cdc_propagation_adm.stop_propagation('to_b')");
    point_at(&mut a, older.directory());
    a.run("INSERT INTO t VALUES (3); SELECT cdc_propagation_adm.start_propagation('to_b')");
    a.wait_for_value(STATUS, "ABORTED");
    a.error(&wait_for("b")).assert_mentions("changes are missing");
    assert_eq!(older.connect().count("t"), 1);

    point_at(&mut a, b.cluster.directory());
    a.run("SELECT cdc_propagation_adm.start_propagation('to_b')");
    a.assert_copied(&mut b, &["t"]);
}

#[test]
fn a_restored_dump_of_the_source_sends_nothing() {
    let (mut a, mut b) = one_way(T, ", conflict_resolution => 'LATEST_COMMIT'");
    a.run("INSERT INTO t VALUES (1)");
    a.deliver(&b);
    a.cluster.run("pg_dump", &["--format=custom", "--file=dump"]);
    a.cluster.run("createdb", &["copy"]);
    a.cluster.run("pg_restore", &["--exit-on-error", "--dbname=copy", "dump"]);
    let mut copy = a.cluster.connect_to("copy", "adm");

    copy.error(&wait_for("b")).assert_mentions("has been restored");
    a.cluster.connect_to("copy", "postgres").run("SELECT cdc_publish.resume_capture()");
    assert_eq!(copy.value(STATUS), "ABORTED");
    copy.run("INSERT INTO t VALUES (9)");
    a.run("INSERT INTO t VALUES (2)");
    a.assert_copied(&mut b, &["t"]);
}

#[test]
fn only_those_with_the_apply_user_s_rights_can_send_to_it() {
    let (mut a, mut b) = ends(T, T);
    b.cluster
        .connect()
        .run("CREATE ROLE guest LOGIN; SELECT cdc_streams_auth.grant_admin_privilege('guest')");
    a.cluster.connect().run("ALTER USER MAPPING FOR adm SERVER b OPTIONS (SET user 'guest')");
    a.run("SELECT cdc_propagation_adm.create_propagation('to_b', 'streams_queue', 'adm.streams_queue', 'b')");
    a.run("INSERT INTO t VALUES (1)");
    let problem = "SELECT substring(last_error FROM 'permission denied for [a-z]+') FROM cdc_monitor.streams WHERE name = 'to_b'";
    a.wait_for_value(problem, "permission denied for queue");
    b.run("SELECT cdc_aqadm.grant_queue_privilege('ENQUEUE', 'streams_queue', 'guest')");
    a.wait_for_value(problem, "permission denied for apply");
    b.cluster.connect().run("GRANT adm TO guest");
    a.assert_copied(&mut b, &["t"]);

    a.cluster
        .connect()
        .run("CREATE ROLE other LOGIN; SELECT cdc_streams_auth.grant_admin_privilege('other')");
    let mut other = a.cluster.connect_as("other");
    for call in
        ["stop_propagation", "drop_propagation", "synchronize_sequences", "wait_for_destination"]
    {
        other.error(&format!("SELECT cdc_propagation_adm.{call}('to_b')")).assert_code("42501");
    }
    assert_eq!(other.count("cdc_dictionary.dba_propagation"), 0);
}
