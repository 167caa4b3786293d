//! Many change tables, sets, subscribers and databases at once.

use std::thread;

use pg_cdc_tests::{Cluster, SUPERUSER};

use super::fixture::{
    Mode, SET, TABLE_T, captured, commit_each, create_table, next_window, segments, small_segments,
    start, start_with,
};
use super::replay::Replica;

in_both_modes!(
    subscribers_choose_among_change_tables_of_one_source,
    databases_with_the_same_names_stay_apart,
    subscribers_extend_side_by_side,
    users_indexes_are_maintained_in_every_segment,
    the_creating_transaction_is_captured_only_synchronously,
);

fn subscribers_choose_among_change_tables_of_one_source(mode: Mode) {
    let (_cluster, mut db) = start("CREATE TABLE t (id int, a text, b text)");
    mode.create_set(&mut db, SET, "");
    db.run(&create_table("with_a", "t", "'id, a'"));
    db.run("INSERT INTO t VALUES (1, 'a1', 'b1')");
    db.run(&create_table("with_b", "t", "'id, b'"));
    db.run("INSERT INTO t VALUES (2, 'a2', 'b2')");
    db.run(
        "SELECT cdc_subscribe.create_subscription('s', NULL, 'r');
         SELECT cdc_subscribe.subscribe('r', 'public', 't', 'b', 'by_columns');
         SELECT cdc_subscribe.subscribe(
             subscription_name => 'r', publication_id => pub_id, column_list => NULL,
             subscriber_view => 'by_id')
         FROM cdc_dictionary.change_tables WHERE change_table_name = 'WITH_A';
         SELECT cdc_subscribe.activate_subscription('r')",
    );
    db.wait_for_capture(SET);
    db.extend_window("r");
    assert_eq!(db.changes("by_id", "a"), ["I|a1", "I|a2"]);
    assert_eq!(db.changes("by_columns", "b"), ["I|b2"]);

    db.run("SELECT cdc_publish.drop_change_table('public', 'with_a', 'Y')");
    db.run("DELETE FROM t WHERE id = 1");
    assert_eq!(captured(&mut db, "with_b", "b"), ["I|b2", "D|b1"]);
}

#[test]
fn sets_of_both_kinds_share_a_source_and_pause_alone() {
    let (_cluster, mut db) = start(TABLE_T);
    Mode::LogBased.capture(&mut db, &["t"]);
    Mode::LogBased.create_set(&mut db, "other", "");
    let others = ["other", "sync_set"];
    for set in others {
        db.run(&format!(
            "SELECT cdc_publish.create_change_table('public', '{set}_ct', '{set}', 'public', 't')"
        ));
    }
    Mode::LogBased.with_backlog(&mut db, |db| {
        commit_each(db, [1]);
        for set in others {
            db.wait_for_capture(set);
            assert_eq!(db.changes(&format!("{set}_ct"), "id"), ["I|1"]);
        }
        db.error("SELECT cdc_subscribe.wait_for_capture('s')").assert_code("55000");
        assert_eq!(db.count("t_ct"), 0);
    });
    assert_eq!(captured(&mut db, "t_ct", "id"), ["I|1"]);
}

fn databases_with_the_same_names_stay_apart(mode: Mode) {
    let cluster = Cluster::builder().start_empty();
    let databases = [(1, "one"), (2, "two"), (3, "three")];
    for (id, name) in databases {
        let mut db = cluster.create_database(name, "UTF8");
        db.run(TABLE_T);
        mode.capture(&mut db, &["t"]);
        db.subscribe("r", SET, &["t"]);
        commit_each(&mut db, [id]);
    }
    cluster.restart();
    for (id, name) in databases {
        let mut db = cluster.connect_to(name, SUPERUSER);
        commit_each(&mut db, [-id]);
        assert_eq!(next_window(&mut db, "r"), [format!("I|{id}"), format!("I|-{id}")]);
    }
}

fn subscribers_extend_side_by_side(mode: Mode) {
    let (cluster, mut db) = start_with(small_segments(), TABLE_T);
    mode.capture(&mut db, &["t"]);
    let mut replicas = ["a", "b", "c"].map(|name| Replica::new(&mut db, name, &["t"]));
    // This subscriber's transaction stays open throughout, and must hold nobody up.
    let mut idle = cluster.connect();
    idle.subscribe("idle", SET, &["t"]);
    commit_each(&mut db, [-1]);
    idle.run("BEGIN");
    assert_eq!(next_window(&mut idle, "idle"), ["I|-1"]);
    idle.purge_window("idle");

    thread::scope(|scope| {
        for (first, replica) in (0..).step_by(100).zip(&mut replicas) {
            let mut db = cluster.connect();
            scope.spawn(move || {
                for id in first..first + 100 {
                    commit_each(&mut db, [id]);
                    replica.advance(&mut db);
                }
            });
        }
    });
    for replica in &mut replicas {
        replica.assert_replays(&mut db);
    }
    db.purge_set(SET);
    idle.run("ROLLBACK");
    assert_eq!(next_window(&mut idle, "idle").len(), 301);
}

fn users_indexes_are_maintained_in_every_segment(mode: Mode) {
    let (_cluster, mut db) = start_with(small_segments(), TABLE_T);
    mode.capture(&mut db, &["t"]);
    commit_each(&mut db, [0]);
    db.wait_for_capture(SET);
    db.run(
        "CREATE INDEX ON t_ct (id);
         CREATE INDEX ON t_ct ((-id)) WHERE operation$ = 'I';
         CREATE INDEX ON t_ct USING gin ((ARRAY[id]))",
    );
    for first in [1, 101, 201] {
        commit_each(&mut db, first..first + 100);
        db.wait_for_capture(SET);
    }
    db.wait_for_value(&format!("SELECT count(*) > 1 FROM {}", segments("t_ct")), "t");
    db.run("SET enable_seqscan = off");
    for condition in [
        "id IN (0, 1, 150, 300)",
        "-id IN (0, -1, -150, -300) AND operation$ = 'I'",
        "ARRAY[id] && '{0, 1, 150, 300}'",
    ] {
        let rows = format!("t_ct WHERE {condition}");
        let plan = db.rows(&format!("EXPLAIN SELECT FROM {rows}")).join("\n");
        assert!(!plan.contains("Seq Scan"), "{plan}");
        assert_eq!(db.count(&rows), 4, "{condition}");
    }
}

fn the_creating_transaction_is_captured_only_synchronously(mode: Mode) {
    let (_cluster, mut db) = start(TABLE_T);
    db.run("BEGIN; INSERT INTO t VALUES (1)");
    mode.capture(&mut db, &["t"]);
    db.run("INSERT INTO t VALUES (2); COMMIT");
    commit_each(&mut db, [3]);
    let expected = match mode {
        Mode::LogBased => &["I|3"][..],
        Mode::Synchronous => &["I|2", "I|3"],
    };
    assert_eq!(captured(&mut db, "t_ct", "id"), expected);
}
