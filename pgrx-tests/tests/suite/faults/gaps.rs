//! A set that has lost its slot says so, and one call gets it going again.

use pg_cdc_tests::{Cluster, Session};

use super::fixture::{
    HEALTH, MARK_GAP, RECOVER_GAP, SET, TABLE_T, add_publisher, captured, commit_each,
    create_table, next_window, pause, skip_wal, start, start_with, status, wait_for_stop,
};
use super::replay::Replica;

const DROP_SLOT: &str = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots";

/// Has the set miss the row 2, through `lose`.
fn assert_gap_is_reported(cluster: &Cluster, lose: impl FnOnce(&mut Session), cause: &str) {
    let mut db = cluster.connect();
    db.capture(SET, &["t"]);
    db.subscribe("sub", SET, &["t"]);
    let mut replica = Replica::new(&mut db, "r", &["t"]);
    commit_each(&mut db, [1]);
    db.wait_for_capture(SET);
    pause(&mut db);
    commit_each(&mut db, [2]);
    lose(&mut db);
    // The gap may have been found already.
    let _ = db.try_run("SELECT cdc_publish.alter_change_set('s', enable_capture => 'Y')");
    assert!(wait_for_stop(&mut db).contains(cause));
    assert_eq!(db.rows(HEALTH), ["critical|change set s"]);

    db.extend_window("sub");
    assert_eq!(db.changes("sub_t", "id"), ["I|1"]);
    db.purge_window("sub");
    for call in [
        "SELECT cdc_subscribe.extend_window('sub')",
        "SELECT cdc_publish.alter_change_set('s', recover_after_error => 'Y', enable_capture => 'Y')",
        &create_table("other_ct", "t", ""),
    ] {
        db.error(call).assert_code("55000").assert_hint(RECOVER_GAP);
    }
    db.run(RECOVER_GAP);
    commit_each(&mut db, [3]);
    replica.assert_replays(&mut db);
    db.error("SELECT cdc_subscribe.extend_window('sub')").assert_hint("accept_marker");
    assert_eq!(db.count("pg_replication_slots WHERE plugin = 'pg_cdc'"), 1);
}

#[test]
fn p2_a_dropped_slot() {
    assert_gap_is_reported(&start(TABLE_T).0, |db| db.run(DROP_SLOT), "no longer exists");
}

#[test]
fn p2_a_slot_replaced_by_another_of_its_name() {
    let replace = |db: &mut Session| {
        let name = db.value(&status("slot_name"));
        db.run(&format!(
            "{DROP_SLOT}; SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')"
        ));
    };
    assert_gap_is_reported(&start(TABLE_T).0, replace, "changes are missing");
}

#[test]
fn p2_an_advanced_slot() {
    let advance = "SELECT pg_replication_slot_advance(slot_name, pg_current_wal_lsn()) FROM pg_replication_slots";
    assert_gap_is_reported(&start(TABLE_T).0, |db| db.run(advance), "advanced");
}

#[test]
fn p2_an_invalidated_slot_stops_even_a_disabled_set() {
    let (cluster, _) =
        start_with(Cluster::builder().setting("max_slot_wal_keep_size", "16MB"), TABLE_T);
    let invalidate = |db: &mut Session| {
        skip_wal(db, 4);
        db.run("CHECKPOINT");
        wait_for_stop(db);
    };
    assert_gap_is_reported(&cluster, invalidate, "invalidated");
}

#[test]
fn a_marker_stands_for_the_gap_and_for_what_ddl_did_in_it() {
    let (_cluster, mut db) = start(&format!("{TABLE_T}; CREATE TABLE u (id int)"));
    db.capture(SET, &["t", "u"]);
    db.subscribe("sub", SET, &["t"]);
    pause(&mut db);
    db.run("INSERT INTO t VALUES (1); ALTER TABLE t ADD n int; DROP TABLE u");
    db.run(DROP_SLOT);
    db.enable_set(SET);
    wait_for_stop(&mut db);
    db.run(&format!("BEGIN; {MARK_GAP}; ROLLBACK"));
    assert_eq!(db.value(&status("state")), "stopped");
    db.run(MARK_GAP);
    db.run("INSERT INTO t VALUES (2, 'b', 5)");
    db.wait_for_capture(SET);
    assert_eq!(captured(&mut db, "t_ct", "id, n"), ["X|NULL|NULL", "I|2|5"]);
    assert_eq!(captured(&mut db, "u_ct", "id"), ["X|NULL"]);
    db.run("SELECT cdc_subscribe.accept_marker('sub')");
    assert_eq!(next_window(&mut db, "sub"), ["X|NULL", "I|2"]);
}

#[test]
fn only_its_publisher_recovers_a_set_and_only_from_a_gap() {
    let (cluster, mut db) = start(TABLE_T);
    db.capture(SET, &["t"]);
    db.error(RECOVER_GAP).assert_mentions("has no gap");
    db.error("SELECT cdc_publish.recover_gap('s', 'skip')").assert_code("22023");
    add_publisher(&cluster, "other").error(RECOVER_GAP).assert_code("42501");
}
