//! Promoting a standby, and going back to a backup.

use pg_cdc_tests::{Cluster, ClusterBuilder, DATABASE, server_major, wait_until};

use super::fixture::{
    RECOVER_GAP, SET, TABLE_T, captured, commit_each, skip_wal, start, start_with, wait_for_stop,
};
use super::replay::Replica;

#[track_caller]
pub fn promote(standby: &Cluster) {
    assert_eq!(standby.connect().value("SELECT pg_promote()"), "t");
}

#[track_caller]
pub fn await_replay(primary: &Cluster, standby: &Cluster) {
    let end = primary.connect().value("SELECT pg_current_wal_flush_lsn()");
    standby.connect().wait_for_value(&format!("SELECT pg_last_wal_replay_lsn() >= '{end}'"), "t");
}

/// A standby that has copies of the primary's failover slots.
pub fn synchronized_standby(primary: &Cluster) -> Cluster {
    let mut db = primary.connect();
    db.run("SELECT pg_create_physical_replication_slot('standby', true)");
    let standby = primary.standby();
    let conninfo = pg_cdc_tests::literal(&primary.conninfo(DATABASE));
    for setting in [
        &format!("primary_conninfo = {conninfo}"),
        "primary_slot_name = standby",
        "hot_standby_feedback = on",
        "sync_replication_slots = on",
    ] {
        standby.connect().run(&format!("ALTER SYSTEM SET {setting}"));
    }
    standby.restart();
    let mut copy = standby.connect();
    wait_until("the slot to be synchronized", || {
        db.run("SELECT pg_log_standby_snapshot()");
        skip_wal(&mut db, 1);
        await_replay(primary, &standby);
        // Wakes the worker that copies slots, and paces this loop.
        copy.run("SELECT pg_reload_conf(), pg_sleep(0.2)");
        copy.count("pg_replication_slots WHERE synced AND NOT temporary") == 1
    });
    standby
}

fn assert_gap_after(builder: ClusterBuilder, successor: impl FnOnce(&Cluster) -> Cluster) {
    let (primary, mut db) = start_with(builder, TABLE_T);
    db.capture(SET, &["t"]);
    let mut replica = Replica::new(&mut db, "r", &["t"]);
    commit_each(&mut db, [1]);
    replica.assert_replays(&mut db);
    let successor = successor(&primary);
    skip_wal(&mut db, 3);
    commit_each(&mut db, [2]);
    db.wait_for_capture(SET);
    let last_seen = db.int("SELECT max(cscn$) FROM t_ct");

    let mut db = successor.connect();
    commit_each(&mut db, [3]);
    assert!(wait_for_stop(&mut db).contains("changes are missing"));
    db.error("SELECT cdc_subscribe.extend_window('r')").assert_hint(RECOVER_GAP);
    db.run(RECOVER_GAP);
    replica.assert_replays(&mut db);
    assert!(db.int("SELECT cscn$ FROM t_ct WHERE id = 3") > last_seen);
}

#[test]
fn p4_a_standby_without_the_slot_reports_the_gap() {
    assert_gap_after(Cluster::builder(), |primary| {
        let standby = primary.standby();
        await_replay(primary, &standby);
        promote(&standby);
        standby
    });
}

#[test]
fn p4_a_restore_to_a_point_in_time_reports_the_gap() {
    assert_gap_after(Cluster::builder(), Cluster::restored_backup);
}

#[test]
fn p4_a_synchronized_slot_goes_on_with_no_gap() {
    if server_major() < 17 {
        return;
    }
    let (primary, mut db) = start(TABLE_T);
    db.capture(SET, &["t"]);
    let standby = synchronized_standby(&primary);
    db.run("ALTER SYSTEM SET synchronized_standby_slots = standby");
    primary.restart();
    let (mut db, mut blocker) = (primary.connect(), primary.connect());
    commit_each(&mut db, [1]);
    db.wait_for_capture(SET);
    // The standby gets the change, but not its change row.
    blocker.run("BEGIN; LOCK t_ct IN SHARE MODE");
    commit_each(&mut db, [2]);
    await_replay(&primary, &standby);
    standby.stop();
    let confirmed = "SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE plugin = 'pg_cdc'";
    db.wait_for_value("SELECT active FROM pg_replication_slots WHERE slot_name = 'standby'", "f");
    let held = db.value("SELECT restart_lsn FROM pg_replication_slots WHERE slot_name = 'standby'");
    blocker.run("COMMIT");
    commit_each(&mut db, [3]);
    db.wait_for_capture(SET);
    db.wait_for_capture(SET);
    assert_eq!(db.value(&format!("SELECT ({confirmed}) <= '{held}'")), "t");
    primary.kill();

    standby.start();
    promote(&standby);
    let mut db = standby.connect();
    commit_each(&mut db, [4]);
    assert_eq!(captured(&mut db, "t_ct", "id"), ["I|1", "I|2", "I|4"]);
}
