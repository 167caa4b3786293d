//! Purge takes what nobody needs, and nothing else.

use std::thread;

use pg_cdc_tests::{Cluster, Session};

use super::fixture::{
    Mode, SET, TABLE_T, add_publisher, captured, commit_each, next_window, segments,
    small_segments, start, start_with,
};
use super::replay::Replica;

in_both_modes!(
    purge_does_not_wait_for_the_applications_ddl,
    o4_purging_under_load_spares_a_slow_subscriber,
    o4_a_subscription_that_never_extended_keeps_its_rows,
    o4_an_old_snapshot_gets_its_rows_or_an_error,
    purge_drops_whole_segments,
    purge_date_is_inclusive_and_yields_to_subscriptions,
    purge_deletes_under_a_reader_only_with_force,
    explicit_purges_act_on_the_callers_own_tables,
    the_automatic_purge_takes_what_is_read_once_retention_allows,
);

fn o4_purging_under_load_spares_a_slow_subscriber(mode: Mode) {
    let (cluster, mut db) = start_with(small_segments(), TABLE_T);
    mode.capture(&mut db, &["t"]);
    let mut fast = Replica::new(&mut db, "fast", &["t"]);
    let mut slow = Replica::new(&mut db, "slow", &["t"]);
    thread::scope(|scope| {
        let reader = scope.spawn(|| {
            let (mut db, mut writer) = (cluster.connect(), cluster.connect());
            for round in 0..50 {
                commit_each(&mut writer, round * 20..(round + 1) * 20);
                fast.advance(&mut db);
                if round % 12 == 11 {
                    slow.advance(&mut db);
                }
            }
        });
        while !reader.is_finished() {
            db.purge_set(SET);
        }
    });
    fast.assert_replays(&mut db);
    db.purge_set(SET);
    slow.assert_replays(&mut db);
    db.purge_set(SET);
    assert_eq!(db.count("t_ct"), 0);
}

fn o4_a_subscription_that_never_extended_keeps_its_rows(mode: Mode) {
    let (_cluster, mut db) = start(TABLE_T);
    mode.capture(&mut db, &["t"]);
    commit_each(&mut db, [1]);
    db.subscribe("r", SET, &["t"]);
    commit_each(&mut db, [2]);
    db.wait_for_capture(SET);
    db.run("SELECT cdc_publish.purge()");
    assert_eq!(next_window(&mut db, "r"), ["I|1", "I|2"]);
}

/// Commits 300 rows, in steps, since a segment can only end between two writes.
fn fill_segments(db: &mut Session) {
    for step in 0..6 {
        commit_each(db, step * 50..(step + 1) * 50);
        db.wait_for_capture(SET);
        db.wait_for_value(
            &format!("SELECT count(*) > {} FROM {}", step / 2, segments("t_ct")),
            "t",
        );
    }
    assert!(db.count(&segments("t_ct")) > 2);
}

fn o4_an_old_snapshot_gets_its_rows_or_an_error(mode: Mode) {
    let (cluster, mut db) = start_with(small_segments(), TABLE_T);
    mode.capture(&mut db, &["t"]);
    db.subscribe("r", SET, &["t"]);
    fill_segments(&mut db);
    db.extend_window("r");
    // The first reader has only a snapshot; the second holds locks on the segments as well.
    for first_query in ["SELECT 1", "SELECT count(*) FROM r_t"] {
        let window = db.count("r_t").to_string();
        let mut reader = cluster.connect();
        reader.run(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ; {first_query}"));
        db.purge_window("r");
        db.purge_set(SET);
        match reader.try_rows("SELECT count(*) FROM r_t") {
            Ok(count) => assert_eq!(count, [window]),
            Err(error) => assert_ne!(error.code().expect("a SQLSTATE").code(), "XX000"),
        }
        db.run("DELETE FROM t WHERE id % 2 = 0");
        next_window(&mut db, "r");
    }
}

fn purge_drops_whole_segments(mode: Mode) {
    let cluster = small_segments().start();
    let mut db = add_publisher(&cluster, "publisher");
    db.run(TABLE_T);
    mode.capture(&mut db, &["t"]);
    fill_segments(&mut db);
    let segments = segments("t_ct");
    assert_eq!(
        db.rows(&format!(
            "SELECT DISTINCT relnamespace::regnamespace, relowner::regrole FROM {segments}"
        )),
        ["public|publisher"]
    );
    let before = db.count(&segments);
    db.run("SELECT cdc_publish.purge_change_table('public', 't_ct')");
    assert_eq!(db.count("t_ct"), 0);
    assert!(db.count(&segments) < before);
    commit_each(&mut db, [1000]);
    assert_eq!(captured(&mut db, "t_ct", "id"), ["I|1000"]);
}

fn purge_date_is_inclusive_and_yields_to_subscriptions(mode: Mode) {
    let (_cluster, mut db) = start(TABLE_T);
    mode.capture(&mut db, &["t"]);
    commit_each(&mut db, 1..=4);
    db.wait_for_capture(SET);
    let date = |db: &mut Session, id: u32| {
        db.value(&format!("SELECT commit_timestamp$ FROM t_ct WHERE id = {id}"))
    };
    let (first, second) = (date(&mut db, 1), date(&mut db, 2));
    db.run(&format!("SELECT cdc_publish.purge_change_set('s', purge_date => '{first}')"));
    assert_eq!(db.changes("t_ct", "id"), ["I|2", "I|3", "I|4"]);
    db.run(&format!(
        "SELECT cdc_publish.purge_change_table('public', 't_ct', purge_date => '{second}')"
    ));
    db.subscribe("r", SET, &["t"]);
    db.run("SELECT cdc_publish.purge_change_set('s', purge_date => now())");
    assert_eq!(next_window(&mut db, "r"), ["I|3", "I|4"]);
}

fn purge_deletes_under_a_reader_only_with_force(mode: Mode) {
    let (cluster, mut db) = start(TABLE_T);
    mode.capture(&mut db, &["t"]);
    commit_each(&mut db, 1..=2);
    db.wait_for_capture(SET);
    let mut reader = cluster.connect();
    reader.run("BEGIN; TABLE t_ct");
    db.run("SELECT cdc_publish.purge_change_set('s', force => 'N')");
    db.run("SELECT cdc_publish.purge_change_table('public', 't_ct', force => 'N')");
    assert_eq!(db.count("t_ct"), 2);
    db.run("SELECT cdc_publish.purge_change_set('s', force => 'Y')");
    assert_eq!(db.count("t_ct"), 0);
}

fn explicit_purges_act_on_the_callers_own_tables(mode: Mode) {
    let cluster = Cluster::with_cdc();
    let [mut alice, mut bob] = ["alice", "bob"].map(|name| {
        let mut db = add_publisher(&cluster, name);
        db.run(&format!("CREATE TABLE {name} (id int)"));
        mode.create_set(&mut db, name, ", retention => 'forever'");
        db.publish(name, name);
        db.run(&format!("INSERT INTO {name} VALUES (1)"));
        db.wait_for_capture(name);
        db
    });
    alice.run("SELECT cdc_publish.purge()");
    assert_eq!((alice.count("alice_ct"), bob.count("bob_ct")), (0, 1));
}

fn the_automatic_purge_takes_what_is_read_once_retention_allows(mode: Mode) {
    let server = Cluster::builder().setting("pg_cdc.purge_interval", "1s");
    let (_cluster, mut db) = start_with(server, TABLE_T);
    mode.capture(&mut db, &["t"]);
    db.subscribe("r", SET, &["t"]);
    commit_each(&mut db, [1]);
    next_window(&mut db, "r");
    db.purge_window("r");
    commit_each(&mut db, [2]);
    assert_eq!(captured(&mut db, "t_ct", "id"), ["I|1", "I|2"]);
    db.run("SELECT cdc_publish.alter_change_set('s', retention => '1 second')");
    db.wait_for_value("SELECT id FROM t_ct", "2");
    assert_eq!(next_window(&mut db, "r"), ["I|2"]);
}

fn purge_does_not_wait_for_the_applications_ddl(mode: Mode) {
    let (cluster, mut db) = start(TABLE_T);
    mode.capture(&mut db, &["t"]);
    commit_each(&mut db, 1..3);
    db.wait_for_capture(SET);
    let mut application = cluster.connect();
    application.run("BEGIN; ALTER TABLE t RENAME TO u");
    db.run("SET lock_timeout = '2s'");
    db.purge_set(SET);
    application.run("ALTER TABLE u ADD n int; COMMIT");
    assert_eq!(db.count("t_ct"), 0);
}
