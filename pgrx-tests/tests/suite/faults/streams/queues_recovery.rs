//! Queues through crashes, dumps and replication.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use pg_cdc_tests::{Cluster, repeat_through_crashes, wait_until};

use super::queues::{fill, plain, put, queue, take, take_all};
use super::start;
use crate::faults::dumps::restore;

fn with_subscribers(grouping: &str) -> String {
    let table =
        format!("'jsonb', multiple_consumers => true, message_grouping => cdc_aqadm.{grouping}()");
    format!(
        "{} SELECT cdc_aqadm.add_subscriber('q', 'a'), cdc_aqadm.add_subscriber('q', 'b', 'tab.user_data::int % 2 = 0');",
        queue("q", &table)
    )
}

fn each_consumer_gets_each_message_once_through_crashes(grouping: &str) {
    let tables = "CREATE TABLE sent (id serial); CREATE TABLE got (consumer text, id int)";
    let (cluster, _) = start(&format!("{} {tables}", with_subscribers(grouping)));
    let send = "WITH new AS (INSERT INTO sent SELECT FROM generate_series(1, 10) RETURNING id)
                SELECT cdc_aq.enqueue('q', payload => to_jsonb(id)) FROM new";
    let receive = |name: &str, most: u32| {
        format!(
            "INSERT INTO got SELECT '{name}', payload::int
             FROM cdc_aq.dequeue_array('q', cdc_aq.dequeue_options_t('{name}', wait => 0), {most}, NULL::jsonb)"
        )
    };
    let (a, b) = (receive("a", 13), receive("b", 13));
    let undone = format!("BEGIN; {a}; {send}; ROLLBACK");
    thread::scope(|scope| {
        let _running = [send, send, &a, &a, &b, &undone].map(|statement| {
            let (cluster, (sender, stop)) = (&cluster, mpsc::channel::<()>());
            scope.spawn(move || {
                repeat_through_crashes(cluster, stop, Duration::from_millis(2), |db| {
                    db.try_run(statement)
                })
            });
            sender
        });
        for _ in 0..3 {
            let mut db = cluster.connect();
            let got = db.count("got");
            wait_until("more messages to arrive", || db.count("got") > got + 1000);
            cluster.crash();
        }
    });
    let mut db = cluster.connect();
    db.run(&format!("{}; {}", receive("a", 1_000_000), receive("b", 1_000_000)));
    db.assert_same_rows(
        "SELECT 'a', id FROM sent UNION ALL SELECT 'b', id FROM sent WHERE id % 2 = 0",
        "TABLE got",
    );
    assert_eq!(db.count("cdc_internal.queue_message"), 0);
}

#[test]
fn messages_arrive_once_through_crashes() {
    each_consumer_gets_each_message_once_through_crashes("none");
}

#[test]
fn groups_arrive_once_through_crashes() {
    each_consumer_gets_each_message_once_through_crashes("transactional");
}

#[test]
fn buffered_messages_last_until_a_crash() {
    let (cluster, mut db) = plain();
    let buffer = |n| {
        format!(
            "SELECT cdc_aq.enqueue('q', cdc_aq.enqueue_options_t(cdc_aq.immediate(), cdc_aq.buffered()), NULL, '{n}'::jsonb);"
        )
    };
    db.run(&[buffer(1), buffer(2), put(3, "")].concat());
    cluster.restart();
    let mut db = cluster.connect();
    assert_eq!(
        db.value("SELECT queue_name, num_msgs FROM cdc_dictionary.v$buffered_queues"),
        "Q|2"
    );
    assert_eq!(db.value(&take(", delivery_mode => cdc_aq.buffered()")), "1");

    let standby = cluster.standby();
    let either = ", delivery_mode => cdc_aq.persistent_or_buffered()";
    let mut watcher = standby.connect();
    assert_eq!(watcher.value("SELECT waiting_messages FROM cdc_monitor.queues"), "1");
    assert_eq!(
        watcher.rows(&take_all(&format!("{either}, dequeue_mode => cdc_aq.browse()"))),
        ["3"]
    );
    cluster.crash();
    assert_eq!(cluster.connect().rows(&take_all(either)), ["3"]);
}

#[test]
fn queues_survive_a_dump() {
    for (grouping, is_parallel) in [("none", false), ("transactional", true)] {
        let (old, mut db) = start(&format!(
            "CREATE USER reader; CREATE TYPE item AS (n int); {}",
            with_subscribers(grouping)
        ));
        db.run(&format!("{} {}", queue("items", "'item'"), fill(3)));
        db.run("SELECT cdc_aq.enqueue('items', payload => ROW(7)::item), cdc_aqadm.grant_queue_privilege('ALL', 'q', 'reader')");
        db.run("SELECT cdc_aqadm.grant_queue_privilege('ALL', 'items', 'public')");
        db.run(&take(", consumer_name => 'a'"));
        let new = Cluster::builder().start_empty();
        let mut copy = restore(&old, &new, is_parallel);
        copy.run(&format!("{} {}", queue("another", "'RAW'"), put(4, "")));
        assert_eq!(copy.rows(&take_all(", consumer_name => 'a'")), ["2", "3", "4"]);
        assert_eq!(copy.rows(&take_all(", consumer_name => 'b'")), ["2", "4"]);
        assert_eq!(
            copy.value("SELECT payload FROM cdc_aq.dequeue('items', NULL, NULL::item)"),
            "(7)"
        );
        assert_eq!(
            copy.rows("SELECT grantee FROM cdc_dictionary.queue_privileges ORDER BY 1"),
            ["PUBLIC", "READER"]
        );
    }
}

#[test]
fn queues_work_under_a_publication_of_all_tables_and_after_maintenance() {
    let (_cluster, mut db) = start("CREATE PUBLICATION everything FOR ALL TABLES");
    db.run(&format!("{} {}", with_subscribers("transactional"), fill(2)));
    db.run("REINDEX TABLE CONCURRENTLY cdc_internal.queue_message");
    db.run("VACUUM FULL cdc_internal.queue_message");
    db.run(&put(3, ""));
    assert_eq!(db.rows(&take_all(", consumer_name => 'a'")), ["1", "2", "3"]);
    db.run("SELECT cdc_aqadm.grant_queue_privilege('ALL', 'q', 'public'); SELECT cdc_aqadm.drop_queue_table('q_t', true)");
    db.run("DROP EXTENSION pg_cdc_streams; CREATE EXTENSION pg_cdc_streams");
    db.run(&format!("{} {}", with_subscribers("transactional"), put(1, "")));
    assert_eq!(db.rows(&take_all(", consumer_name => 'a'")), ["1"]);
}
