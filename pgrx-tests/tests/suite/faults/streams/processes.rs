//! The life of captures and applies: rights, stops, gaps, dumps and crashes.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use pg_cdc_tests::pgbench::TABLES;
use pg_cdc_tests::{Background, Cluster, Session, repeat_through_crashes, wait_until};

use super::fixture::{self, HEALTH, assert_ora};
use super::scene::*;

const START_CAPTURE: &str = "SELECT cdc_capture_adm.start_capture('cap')";
const STOP_CAPTURE: &str = "SELECT cdc_capture_adm.stop_capture('cap')";

#[test]
fn a_rolled_back_or_dropped_stream_leaves_nothing() {
    let (cluster, mut db) = prepare(T);
    db.run("BEGIN; SELECT cdc_streams_adm.add_table_rules('src.t', 'capture', 'cap'); ROLLBACK");
    assert_eq!(db.count("cdc_monitor.streams") + db.count("dba_rules"), 0);
    connect_schemas(&mut db, "capture");
    db.run("SELECT cdc_capture_adm.include_extra_attribute('cap', 'username')");
    db.run(WAIT);
    assert_eq!(
        db.rows("SELECT name, kind, state FROM cdc_monitor.streams ORDER BY 1"),
        ["app|apply|enabled", "cap|capture|capturing"]
    );
    assert_eq!(
        db.rows("SELECT capture_name, state FROM v$streams_capture"),
        ["CAP|CAPTURING CHANGES"]
    );
    assert_eq!(db.rows("SELECT set_name FROM change_sets"), ["SYNC_SET"]);
    cluster.connect().error("DROP EXTENSION pg_cdc_streams").assert_hint("remove_queue");
    cluster
        .connect()
        .error("SELECT cdc_publish.drop_change_set('cap')")
        .assert_hint("cdc_capture_adm");
    db.error("SELECT cdc_streams_adm.remove_queue('streams_queue')").assert_hint("cascade");
    db.run("SELECT cdc_streams_adm.remove_queue('streams_queue', cascade => true)");
    assert_eq!(
        db.count("pg_replication_slots") + db.count("pg_trigger WHERE tgrelid = 'src.t'::regclass"),
        0
    );
    assert_eq!(db.value("SELECT relreplident FROM pg_class WHERE oid = 'src.t'::regclass"), "d");
}

#[test]
fn changes_wait_for_an_apply_that_is_made_later() {
    let (_cluster, mut db) = prepare(T);
    db.run(&format!("SELECT cdc_streams_adm.add_table_rules('src.t', 'capture', 'cap'); {INSTANTIATE}; {START_CAPTURE}"));
    db.run("INSERT INTO src.t VALUES (1, 'a')");
    db.wait_for_value("SELECT backlog_transactions FROM cdc_monitor.streams", "1");
    db.run(&format!(
        "SELECT cdc_streams_adm.rename_schema(dml_rule_name, 'src', 'dst') FROM cdc_streams_adm.add_table_rules('src.t', 'apply', 'app'); {START_APPLY}"
    ));
    assert_copied(&mut db, "t");
}

#[test]
fn an_apply_that_is_stopped_or_blocked_does_not_hold_up_another() {
    let (cluster, mut db) = replicate(&format!("{T}; CREATE TABLE dst.second (LIKE src.t)"));
    db.run("SELECT cdc_streams_adm.rename_table(dml_rule_name, 'src.t', 'dst.second') FROM cdc_streams_adm.add_table_rules('src.t', 'apply', 'other')");
    db.run("INSERT INTO src.t VALUES (1, 'a')");
    assert_copied(&mut db, "t");
    db.run("SELECT cdc_apply_adm.start_apply('other')");
    db.run("SELECT cdc_apply_adm.wait_for_apply('other')");
    assert_eq!(db.rows("TABLE dst.second"), ["1|a"]);

    let mut locker = cluster.connect();
    locker.run("BEGIN; LOCK dst.second");
    for id in 2..4 {
        db.run(&format!("INSERT INTO src.t VALUES ({id}, 'b')"));
        assert_copied(&mut db, "t");
    }
    locker.run("COMMIT");
    db.run("SELECT cdc_apply_adm.wait_for_apply('other')");
    assert_eq!(db.count("dst.second"), 3);
}

#[test]
fn nobody_gains_a_privilege() {
    let (cluster, mut db) = replicate(T);
    let mut root = cluster.connect();
    root.run("CREATE TABLE secret (id int); ALTER TABLE secret REPLICA IDENTITY FULL");
    db.error("SELECT cdc_streams_adm.add_table_rules('public.secret', 'capture', 'cap')")
        .assert_code("42501");
    assert_ora(&mut db, 1031, "SELECT cdc_apply_adm.alter_apply('app', apply_user => 'postgres')");

    let mut eve = fixture::add_user(&cluster, "eve");
    assert_ora(&mut eve, 1031, STOP_CAPTURE);
    assert_ora(&mut eve, 1031, r"SELECT cdc_streams.set_tag('\x01')");
    assert_ora(&mut eve, 1031, "SELECT cdc_streams_auth.grant_admin_privilege('eve')");
    root.run("SELECT cdc_streams_auth.grant_admin_privilege('eve')");
    assert_ora(&mut eve, 1031, STOP_APPLY);
    assert_ora(
        &mut eve,
        1031,
        "SELECT cdc_apply_adm.create_apply('adm.streams_queue', 'spy', apply_captured => true)",
    );
    for view in [
        "dba_apply",
        "dba_capture",
        "dba_rules",
        "dba_streams_rules",
        "dba_apply_instantiated_global",
    ] {
        assert_eq!(
            (eve.count(&format!("cdc_dictionary.{view}")), db.count(view).min(1)),
            (0, 1),
            "{view}"
        );
    }
    eve.run(
        "CREATE PROCEDURE steal(m cdc_streams.anydata) LANGUAGE sql AS 'SELECT 1 / 0';
         SELECT cdc_apply_adm.set_dml_handler('dst.t', 'TABLE', 'DEFAULT', user_procedure => 'public.steal')",
    );
    db.run("INSERT INTO src.t VALUES (1, 'a')");
    assert_copied(&mut db, "t");

    db.run(&format!("SELECT cdc_streams_adm.rename_table({RULE}, 'src.t', 'public.secret'), cdc_streams_adm.delete_column({RULE}, 'src.t', 'v')"));
    db.run("INSERT INTO src.t VALUES (2, 'b')");
    assert!(wait_for_abort(&mut db).contains("permission denied"));
}

#[test]
fn a_targets_code_runs_as_its_owner() {
    let (cluster, mut db) = prepare(
        "CREATE TABLE src.t (id int PRIMARY KEY); CREATE TABLE src.u (id int); GRANT ALL ON SCHEMA dst TO PUBLIC",
    );
    fixture::add_user(&cluster, "eve").run(
        "CREATE TABLE dst.t (id int PRIMARY KEY CHECK (current_user = 'eve')); CREATE TABLE dst.u (id int, who text DEFAULT current_user);
         GRANT ALL ON dst.t, dst.u TO adm",
    );
    connect_schemas(&mut db, "capture");
    db.run("INSERT INTO src.t VALUES (1); INSERT INTO src.u VALUES (1)");
    assert_copied(&mut db, "t");
    assert_eq!(db.rows("TABLE dst.u"), ["1|eve"]);

    cluster.connect_as("eve").run("CREATE TABLE secret (id int); CREATE VIEW dst.v WITH (security_invoker) AS TABLE secret; GRANT ALL ON dst.v TO adm");
    db.run("CREATE TABLE src.v AS SELECT 1 AS id");
    assert!(wait_for_abort(&mut db).contains("another role's view"));
}

#[test]
fn an_ordinary_apply_user_has_foreign_keys_checked() {
    let (cluster, mut db) = replicate(
        "CREATE TABLE src.t (id int PRIMARY KEY, parent int);
         CREATE TABLE dst.t (id int PRIMARY KEY, parent int REFERENCES dst.t DEFERRABLE INITIALLY DEFERRED)",
    );
    cluster.connect().run(
        "CREATE ROLE plain; GRANT USAGE ON SCHEMA dst TO plain; GRANT ALL ON dst.t TO plain;
         SELECT cdc_aqadm.grant_queue_privilege('DEQUEUE', 'adm.streams_queue', 'plain');
         SELECT cdc_apply_adm.set_global_instantiation_scn('postgres', 0), cdc_apply_adm.alter_apply('app', apply_user => 'plain');
         GRANT plain TO adm",
    );
    db.run("INSERT INTO src.t VALUES (1, NULL), (2, 1)");
    assert_copied(&mut db, "t");
    db.run("INSERT INTO src.t VALUES (3, 4)");
    assert!(wait_for_abort(&mut db).contains("foreign key"));
}

#[test]
fn a_capture_stops_when_its_user_may_no_longer_read() {
    let (_cluster, mut db) = replicate(T);
    db.run("REVOKE SELECT ON src.t FROM adm; INSERT INTO src.t VALUES (1, 'a')");
    db.wait_for_value("SELECT status FROM dba_capture", "ABORTED");
    assert_eq!(db.rows(HEALTH), ["critical|capture cap"]);
    db.run(&format!("GRANT SELECT ON src.t TO adm; {START_CAPTURE}"));
    assert_copied(&mut db, "t");
}

#[test]
fn a_stopped_capture_parks_its_changes() {
    let (cluster, mut db) =
        prepare_with(Cluster::builder().setting("pg_cdc.max_held_wal", "32MB"), T);
    connect_schemas(&mut db, "capture");
    db.run(STOP_CAPTURE);
    db.run(r"INSERT INTO src.t VALUES (1, 'a'); SELECT set_tag('\x01'); INSERT INTO src.t VALUES (2, 'b'); SELECT set_tag()");
    db.run("CREATE TABLE dst.later (id int); CREATE TABLE src.later AS SELECT 1 AS id");
    fixture::park(&mut cluster.connect());
    db.run("UPDATE src.t SET v = 'c' WHERE id = 1");
    db.run(START_CAPTURE);
    assert_copied(&mut db, "later");
    assert_eq!(db.rows("TABLE dst.t"), ["1|c"]);
}

/// Accepts the gap, and instantiates `dst.t` anew.
#[track_caller]
fn close_gap(root: &mut Session, db: &mut Session) {
    root.error(fixture::RECOVER_GAP.replace("'s'", "'cap'").as_str()).assert_hint("marker");
    root.run("SELECT cdc_publish.recover_gap('cap', 'marker')");
    assert!(wait_for_abort(db).contains("cannot be applied"));
    db.run(&format!("LOCK src.t; DELETE FROM dst.t; INSERT INTO dst.t TABLE src.t; {INSTANTIATE}; SELECT cdc_apply_adm.delete_all_errors(); {START_APPLY}"));
    db.run("INSERT INTO src.t VALUES (100, 'after')");
    assert_copied(db, "t");
}

#[test]
fn a_gap_reaches_the_apply() {
    let (cluster, mut db) = replicate(T);
    let mut root = cluster.connect();
    db.run(STOP_CAPTURE);
    root.wait_for_value(
        "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'pg_cdc capture'",
        "0",
    );
    root.run("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots");
    db.run("INSERT INTO src.t VALUES (1, 'lost')");
    // It may have been noticed already.
    let _ = db.try_run(START_CAPTURE);
    db.wait_for_value("SELECT status FROM dba_capture", "ABORTED");
    db.error(WAIT).assert_hint("recover_gap");
    close_gap(&mut root, &mut db);
}

/// Moves the database to a new cluster, whose log is far behind.
fn restore(cluster: &Cluster) -> Cluster {
    let file = cluster.directory().join("dump.sql").display().to_string();
    cluster.run("pg_dump", &["--file", &file, "postgres"]);
    let new = Cluster::builder().start_empty();
    new.connect().run("CREATE ROLE adm LOGIN; ALTER ROLE adm SET search_path = public, cdc_streams, cdc_dictionary");
    let dump = new.directory().join("dump.sql");
    std::fs::copy(file, &dump).unwrap();
    new.psql(&["-v", "ON_ERROR_STOP=1", "-f", &dump.display().to_string()]);
    new
}

#[test]
fn a_suspended_stream_goes_on_after_a_restore() {
    let (cluster, mut db) = prepare(T);
    let mut root = cluster.connect();
    fixture::skip_wal(&mut root, 3);
    connect_schemas(&mut db, "capture");
    db.run(STOP_APPLY);
    db.run("INSERT INTO src.t VALUES (1, 'stored')");
    root.run(fixture::SUSPEND);
    db.error("INSERT INTO src.t VALUES (2)").assert_hint("resume_capture");
    let before: i64 = db.int("SELECT cdc_flashback.get_system_change_number()");

    let new = restore(&cluster);
    new.connect().run(fixture::RESUME);
    let mut db = new.connect_as("adm");
    assert!(db.int("SELECT cdc_flashback.get_system_change_number()") > before);
    db.run(START_APPLY);
    db.run(
        "INSERT INTO src.t VALUES (2, 'after'); SELECT cdc_rule_adm.create_rule('another', 'true')",
    );
    assert_copied(&mut db, "t");
}

#[test]
fn a_restore_without_suspension_is_a_gap() {
    let (cluster, mut db) = replicate(T);
    db.run(STOP_CAPTURE);
    db.run("INSERT INTO src.t VALUES (1, 'in the log')");
    let new = restore(&cluster);
    close_gap(&mut new.connect(), &mut new.connect_as("adm"));
}

#[test]
fn through_crashes_targets_equal_sources_and_consumers_get_each_message_once() {
    const CONSUMERS: [&str; 2] = ["first", "second"];
    let (cluster, _) = prepare("");
    cluster.pgbench(&["-iq", "-U", "adm", "postgres"]);
    let mut db = cluster.connect_as("adm");
    for table in TABLES {
        db.run(&format!(
            "ALTER TABLE {table} SET SCHEMA src; CREATE TABLE dst.{table} (LIKE src.{table} INCLUDING ALL); INSERT INTO dst.{table} TABLE src.{table}"
        ));
    }
    db.run(
        "ALTER TABLE src.pgbench_history ADD id bigserial; ALTER TABLE dst.pgbench_history ADD id bigint;
         CREATE TABLE consumed (consumer text, id bigint); SELECT cdc_streams_adm.set_up_queue(queue_name => 'out');
         SELECT cdc_apply_adm.set_enqueue_destination(dml_rule_name, 'out'), cdc_apply_adm.set_execute(dml_rule_name, false)
         FROM cdc_streams_adm.add_table_rules('src.pgbench_history', 'apply', 'feeder');
         SELECT cdc_apply_adm.start_apply('feeder')",
    );
    CONSUMERS
        .iter()
        .for_each(|name| db.run(&format!("SELECT cdc_aqadm.add_subscriber('out', '{name}')")));
    connect_schemas(&mut db, "capture");
    let consume = |db: &mut Session| {
        CONSUMERS.iter().try_for_each(|name| {
            db.try_run(&format!(
                "SET search_path = public, cdc_streams;
                 INSERT INTO consumed SELECT '{name}', accessnumber(get_value(convert_anydata_to_lcr_row(payload), 'new', 'id'))
                 FROM cdc_aq.dequeue_array('adm.out', cdc_aq.dequeue_options_t(consumer_name => '{name}', wait => 0), 1000, NULL::anydata)"
            ))
        })
    };

    thread::scope(|scope| {
        let (_running, stop) = mpsc::channel();
        let consumer = scope
            .spawn(|| repeat_through_crashes(&cluster, stop, Duration::from_millis(20), consume));
        for round in 0..12 {
            let mut db = cluster.connect();
            // Some crashes come while the apply has a backlog.
            db.run(if round % 4 == 1 { STOP_APPLY } else { START_APPLY });
            let mut pgbench = cluster.command("pgbench");
            let _pgbench = Background::spawn(
                pgbench.env("PGOPTIONS", "-c search_path=src").args(["-n", "-c4", "-T600"]),
            );
            let table =
                ["consumed", "src.pgbench_history", "dst.pgbench_history", "src.pgbench_history"]
                    [round % 4];
            let goal = db.count(table) + rand::random_range(1..400);
            wait_until("more transactions", || {
                assert!(!consumer.is_finished(), "the consumer failed");
                db.count(table) >= goal
            });
            cluster.crash();
        }
    });

    let mut db = cluster.connect_as("adm");
    TABLES.iter().for_each(|table| assert_copied(&mut db, table));
    db.run("SELECT cdc_apply_adm.wait_for_apply('feeder')");
    wait_until("the queue to be empty", || {
        let before = db.count("consumed");
        consume(&mut db).unwrap();
        db.count("consumed") == before
    });
    db.assert_same_rows(
        "SELECT unnest('{first,second}'::text[]), id FROM src.pgbench_history",
        "TABLE consumed",
    );
}

#[test]
fn the_right_to_enqueue_reaches_only_the_tables_of_the_rules() {
    let (cluster, mut db) = prepare(T);
    let mut feeder = fixture::add_user(&cluster, "feeder");
    db.run(&format!(
        "SELECT cdc_apply_adm.create_apply('streams_queue', 'app'), cdc_aqadm.grant_queue_privilege('ENQUEUE', 'streams_queue', 'feeder'); {GO_ON}; {START_APPLY}"
    ));
    let mut feed = |record: &str| {
        feeder.run(&format!("SET search_path = cdc_streams; SELECT cdc_streams_messaging.enqueue('adm.streams_queue', convertobject({record}))"));
    };
    let insert = |table: &str| {
        format!(
            "construct_row_record('far', 'INSERT', {table}, new_values => lcr$_row_list(lcr$_row_unit('id', convertnumber(1))))"
        )
    };
    feed(&insert("'dst', 't'"));
    assert_eq!(applied(&mut db, ERRORS), ["1031|1|1"]);
    db.run("SELECT cdc_apply_adm.delete_all_errors(), cdc_streams_adm.add_global_rules('apply', 'app', include_ddl => true)");
    feed(&insert("'dst', 't'"));
    feed(&insert("'cdc_internal', 'queue_grant'"));
    feed(
        "construct_ddl_record('far', 'CREATE TABLE', 'dst', 'u', 'TABLE', 'DROP TABLE dst.t', 'adm', 'dst', 'dst', 'u')",
    );
    assert_eq!(
        applied(
            &mut db,
            "SELECT count(*) FROM dba_apply_error WHERE error_message ~ 'system schema|no handler'"
        ),
        ["2"]
    );
    assert_eq!(db.count("dst.t"), 1);
}
