//! Enqueuing and dequeuing.

use std::thread;

use pg_cdc_tests::{Cluster, Session, wait_until};

use super::start;

pub const NO_MORE_MESSAGES: &str = "P0002";

/// Statements that make and start a queue, in a table with these arguments after its name.
pub fn queue(name: &str, table_arguments: &str) -> String {
    format!(
        "SELECT cdc_aqadm.create_queue_table('{name}_t', {table_arguments});
         SELECT cdc_aqadm.create_queue('{name}', '{name}_t'); SELECT cdc_aqadm.start_queue('{name}');"
    )
}

/// Enqueues a number in the jsonb queue `q`.
pub fn put(number: impl std::fmt::Display, properties: &str) -> String {
    format!(
        "SELECT cdc_aq.enqueue('q', NULL, cdc_aq.message_properties_t({properties}), to_jsonb({number}));"
    )
}

/// Dequeues from it without waiting. Each option has a comma before it.
pub fn take(options: &str) -> String {
    format!(
        "SELECT payload FROM cdc_aq.dequeue('q', cdc_aq.dequeue_options_t(wait => 0{options}), NULL::jsonb)"
    )
}

pub fn take_all(options: &str) -> String {
    format!(
        "SELECT payload FROM cdc_aq.dequeue_array('q', cdc_aq.dequeue_options_t(wait => 0{options}), 1000000, NULL::jsonb)"
    )
}

pub fn fill(count: u32) -> String {
    format!(
        "SELECT cardinality(cdc_aq.enqueue_array('q', payload_array => ARRAY(SELECT to_jsonb(generate_series(1, {count})))));"
    )
}

pub fn plain() -> (Cluster, Session) {
    start(&queue("q", "'jsonb'"))
}

#[test]
fn payloads_of_each_kind_come_back_exactly() {
    let (_cluster, mut db) = start("CREATE TYPE item AS (day date, price float8, note text)");
    let long = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 5000) n)";
    for (name, spelling, type_name, value) in [
        ("a", "RAW", "bytea", format!("decode({long}, 'hex')")),
        ("b", "sys.xmltype", "xml", "'<a b=\"1\">é</a>'".to_owned()),
        ("c", "JSON", "jsonb", "'{\"a\": [1.10]}'".to_owned()),
        ("d", "item", "item", format!("ROW('2024-02-03', 0.1::float8 + 0.2, {long})")),
        (
            "e",
            "SYS.ANYDATA",
            "cdc_streams.anydata",
            r#"'{"value":{"type":"integer","text":"1"}}'"#.to_owned(),
        ),
    ] {
        db.run(&queue(name, &format!("'{spelling}'")));
        db.run("SET DateStyle = 'SQL, DMY'; SET extra_float_digits = -3");
        let id =
            db.value(&format!("SELECT cdc_aq.enqueue('{name}', payload => {value}::{type_name})"));
        db.run(&format!(
            "RESET ALL; SELECT cdc_aq.enqueue('{name}', payload => NULL::{type_name})"
        ));
        let next = format!("FROM cdc_aq.dequeue('{name}', NULL, NULL::{type_name})");
        let same = format!("SELECT payload::text = {value}::{type_name}::text, msgid {next}");
        assert_eq!(db.value(&same), format!("t|{id}"));
        assert_eq!(db.value(&format!("SELECT payload::text IS NULL {next}")), "t");
    }
    db.error("SELECT cdc_aq.enqueue('a', payload => 1)").assert_code("42804");
    db.error("SELECT cdc_aq.dequeue('c', NULL, NULL::bytea)").assert_hint("NULL::jsonb");
    db.error("SELECT cdc_aqadm.create_queue_table('x', 'integer')").assert_mentions("ORA-24000");
    assert_eq!(db.count("cdc_internal.queue_message"), 0);
}

#[test]
fn a_queue_is_made_started_stopped_and_dropped() {
    let (_cluster, mut db) = start("");
    db.run("SELECT cdc_aqadm.create_queue_table('t', 'jsonb', compatible => '8.1', storage_clause => 'x')");
    assert_eq!(db.notices().iter().filter(|notice| notice.mentions("no effect")).count(), 2);
    db.run("SELECT cdc_aqadm.create_queue('q', 't')");
    db.error("SELECT cdc_aqadm.create_queue('Q', 't')").assert_mentions("ORA-24006");
    db.error(&put(1, "")).assert_mentions("ORA-25207");
    db.run(&format!("SELECT cdc_aqadm.start_queue('q', dequeue => false); {}", put(1, "")));
    db.error(&take("")).assert_mentions("ORA-25226");
    let state =
        "SELECT name, queue_table, enqueue_enabled, dequeue_enabled FROM cdc_dictionary.dba_queues";
    assert_eq!(db.value(state), "Q|T|YES|NO");
    db.error("SELECT cdc_aqadm.drop_queue('q')").assert_hint("stop_queue");
    db.error("SELECT cdc_aqadm.drop_queue_table('t')").assert_code("2BP01");
    db.run("BEGIN; SELECT cdc_aqadm.drop_queue_table('t', force => true); ROLLBACK");
    db.run(&put(2, ""));
    db.run("SELECT cdc_aqadm.stop_queue('q'); SELECT cdc_aqadm.drop_queue('q')");
    db.error(&put(3, "")).assert_mentions("ORA-24010");
    assert_eq!(db.count("cdc_internal.queue_message"), 0);
    assert_eq!(
        db.value("SELECT queue_table, recipients FROM cdc_dictionary.dba_queue_tables"),
        "T|SINGLE"
    );
    db.run("SELECT cdc_aqadm.drop_queue_table('t'); SELECT cdc_streams_adm.set_up_queue(); SELECT cdc_streams_adm.set_up_queue()");
    db.run("SELECT cdc_streams_adm.remove_queue('streams_queue')");
    assert_eq!(db.count("cdc_dictionary.dba_queue_tables"), 0);
}

#[test]
fn both_calls_are_transactional_and_dequeuers_pass_each_other() {
    let (cluster, mut db) = plain();
    db.run(&format!("BEGIN; {} ROLLBACK; {}", put(9, ""), fill(3)));
    let mut other = cluster.connect();
    other.run("BEGIN");
    assert_eq!(other.value(&take("")), "1");
    db.error("SELECT cdc_aqadm.stop_queue('q', wait => false)").assert_code("55006");
    assert_eq!(db.value(&take("")), "2");
    other.run("ROLLBACK");
    assert_eq!(db.rows(&take_all("")), ["1", "3"]);
    db.error(&take("")).assert_code(NO_MORE_MESSAGES).assert_mentions("ORA-25228");
    db.error(&format!("SET TRANSACTION READ ONLY; {}", take(""))).assert_code("25006");
    db.error(&format!("SET TRANSACTION READ ONLY; {}", put(1, ""))).assert_code("25006");
}

#[test]
fn what_commits_or_rolls_back_late_is_not_skipped() {
    for table in ["'jsonb'", "'jsonb', sort_list => 'COMMIT_TIME'"] {
        let (cluster, mut db) = start(&queue("q", table));
        let (mut late, mut undecided) = (cluster.connect(), cluster.connect());
        let mut churn = {
            let mut writer = cluster.connect();
            move |db: &mut Session| {
                for _ in 0..4 {
                    writer.run(&fill(100));
                    assert_eq!(db.rows(&take_all("")).len(), 100);
                }
            }
        };
        late.run(&format!("BEGIN; {}", put(-1, "")));
        churn(&mut db);
        late.run("COMMIT");
        assert_eq!(undecided.rows(&format!("BEGIN; {}", take(""))), ["-1"]);
        churn(&mut db);
        undecided.run("ROLLBACK");
        db.run("BEGIN; SAVEPOINT s");
        assert_eq!(db.value(&take("")), "-1");
        churn(&mut db);
        db.run("ROLLBACK TO s");
        assert_eq!(db.rows(&take_all("")).len(), 401);
        churn(&mut db);
        db.run("ROLLBACK");
        assert_eq!(db.rows(&take_all("")).len(), 801);
    }
}

#[test]
fn consumed_messages_do_not_slow_the_head_under_an_old_snapshot() {
    let (cluster, mut db) = plain();
    let mut old = cluster.connect();
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT txid_current()");
    db.run(&fill(20_000));
    db.run(&take_all(""));
    db.run(&fill(200));
    db.run(&take(""));
    let entries =
        "SELECT pg_stat_get_xact_tuples_returned('cdc_internal.queue_message_pkey'::regclass)";
    db.run("BEGIN");
    let before = db.int(entries);
    for expected in 2..=101 {
        assert_eq!(db.int(&take("")), expected);
    }
    assert!(db.int(entries) - before < 10_000);
    db.run("COMMIT");
}

#[test]
fn autovacuum_gives_back_the_space_of_consumed_messages() {
    let builder =
        Cluster::builder().setting("autovacuum", "on").setting("autovacuum_naptime", "1s");
    let schema = format!("CREATE EXTENSION pg_cdc_streams; {}", queue("q", "'jsonb'"));
    let (_cluster, mut db) = crate::faults::fixture::start_with(builder, &schema);
    db.run(&format!("{} {}", fill(20_000), take_all("")));
    db.wait_for_value("SELECT pg_relation_size('cdc_internal.queue_message')", "0");
}

#[test]
fn messages_are_chosen_by_priority_and_by_filters() {
    let (_cluster, mut db) = start(&queue("q", "'jsonb', sort_list => 'PRIORITY, ENQ_TIME'"));
    db.run(
        &[
            put(1, "priority => 5"),
            put(2, "priority => -1"),
            put(3, "priority => 5, correlation => 'ab'"),
            put(4, ""),
        ]
        .concat(),
    );
    let id = db.value(&put(5, "delay => 3600, expiration => 60"));
    let browse = take(", dequeue_mode => cdc_aq.browse()");
    assert_eq!([(); 4].map(|()| db.value(&browse)), ["2", "4", "1", "3"]);
    db.error(&browse).assert_code(NO_MORE_MESSAGES);
    assert_eq!(db.value(&take(", dequeue_mode => 1, navigation => cdc_aq.first_message()")), "2");
    assert_eq!(db.value(&take(", correlation => 'a%'")), "3");
    assert_eq!(
        db.value(&take(", deq_condition => 'tab.user_data::int < 2 AND priority = 5'")),
        "1"
    );
    db.error(&take(", deq_condition => 'true) OR (true'")).assert_code("42601");
    assert_eq!(
        db.value(
            &take(", dequeue_mode => cdc_aq.remove_nodata()").replace("payload", "payload IS NULL")
        ),
        "t"
    );
    assert_eq!(db.rows(&take_all("")), ["4"]);
    assert_eq!(
        db.value("SELECT waiting_messages, delayed_messages FROM cdc_monitor.queues"),
        "0|1"
    );
    let fields = "payload, (message_properties).delay, (message_properties).expiration";
    assert_eq!(
        db.value(&take(&format!(", msgid => '{id}'")).replace("payload", fields)),
        "5|3600|60"
    );
    db.error(&take(", dequeue_mode => 9")).assert_hint("browse()");
    db.error(&take(", visibility => cdc_aq.immediate()")).assert_code("0A000");
}

#[test]
fn a_locked_message_is_kept_from_others() {
    let (cluster, mut db) = plain();
    db.run(&fill(2));
    assert_eq!(db.rows(&format!("BEGIN; {}", take(", dequeue_mode => cdc_aq.locked()"))), ["1"]);
    assert_eq!(cluster.connect().rows(&take_all("")), ["2"]);
    assert_eq!(db.value(&take("")), "1");
}

#[test]
fn a_dequeue_waits_and_holds_up_nobody() {
    let (cluster, mut db) = plain();
    db.run(&[put(1, "expiration => 0"), put(2, "delay => 1")].concat());
    let wait = "SELECT payload FROM cdc_aq.dequeue('q', NULL, NULL::jsonb)";
    assert_eq!(db.value(wait), "2");
    assert_eq!(db.count("cdc_internal.queue_message"), 0);
    db.error(&take("").replace("wait => 0", "wait => 1")).assert_code(NO_MORE_MESSAGES);

    let mut waiter = cluster.connect();
    waiter.run("SET statement_timeout = '1min'; BEGIN ISOLATION LEVEL REPEATABLE READ");
    let is_asleep =
        format!("pg_stat_activity WHERE pid = {} AND wait_event_type = 'Extension'", waiter.pid());
    thread::scope(|scope| {
        let got = scope.spawn(|| waiter.value(wait));
        wait_until("the dequeue to wait", || db.count(&is_asleep) == 1);
        db.run(&format!(
            "SELECT cdc_aqadm.stop_queue('q'); SELECT cdc_aqadm.start_queue('q'); {}",
            put(3, "")
        ));
        assert_eq!(got.join().unwrap(), "3");
    });
}

#[test]
fn each_subscriber_gets_what_its_rule_admits() {
    let (_cluster, mut db) = start("CREATE TYPE item AS (n int, note text)");
    db.run(&queue("q", "'item', multiple_consumers => true"));
    let put = "SELECT cdc_aq.enqueue_array('q', payload_array => ARRAY[(0, 'tab.user_data.n'), (1, ''), (2, '')]::item[])";
    db.error(put).assert_mentions("ORA-24033");
    db.run(
        r#"SELECT cdc_aqadm.add_subscriber('q', cdc_aq."aq$_agent"('everything', NULL, NULL));
           SELECT cdc_aqadm.add_subscriber('q', 'some', $$tab.user_data.n > 1 OR tab.user_data.note = 'tab.user_data.n'$$);
           SELECT cdc_aqadm.add_subscriber('q', 'faulty', '1 / tab.user_data.n > 5')"#,
    );
    db.error("SELECT cdc_aqadm.add_subscriber('q', 'SOME')").assert_mentions("ORA-24034");
    db.error("SELECT cdc_aqadm.add_subscriber('q', 'x', 'tab.nothing')").assert_code("42703");
    db.run(put);
    db.warnings()[0].assert_mentions("faulty");
    let taken_by = |name: &str| {
        format!(
            "SELECT (payload).n FROM cdc_aq.dequeue_array('q', cdc_aq.dequeue_options_t('{name}', wait => 0), 9, NULL::item)"
        )
    };
    assert_eq!(db.rows(&taken_by("SOME")), ["0", "2"]);
    assert_eq!(db.rows(&taken_by("faulty")), ["0"]);
    let waiting = "SELECT consumer, waiting_messages, oldest_age > '0' FROM cdc_monitor.queues WHERE waiting_messages > 0";
    assert_eq!(db.value(waiting), "everything|3|t");
    db.error(&taken_by("")).assert_mentions("ORA-25231");
    db.run("SELECT cdc_aqadm.purge_queue_table('q_t', $$qtview.queue = 'Q' AND qtview.user_data.n = 1$$)");
    assert_eq!(db.value(waiting), "everything|2|t");
    db.run("SELECT cdc_aqadm.remove_subscriber('q', 'everything')");
    assert_eq!(db.count("cdc_internal.queue_message"), 0);
    assert_eq!(
        db.rows("SELECT consumer_name FROM cdc_dictionary.dba_queue_subscribers ORDER BY 1"),
        ["FAULTY", "SOME"]
    );
}
