//! Capture instances through crashes, gaps, dumps and upgrades.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use pg_cdc_tests::{Cluster, Session, repeat_through_crashes, wait_until};

use super::{
    MAX, MIN, SCAN, after, assert_msg, call, changes, high_end, tracking_t, tracking_with,
};
use crate::faults::dumps::restore;
use crate::faults::fixture::{RESUME, SUSPEND, TABLE_T, commit_each, skip_wal, small_segments};

#[test]
fn a_polling_consumer_gets_each_change_once_through_crashes() {
    let schema = "CREATE TABLE t (id serial PRIMARY KEY); CREATE TABLE copy (id int); CREATE TABLE bookmark (lsn bytea)";
    let (cluster, mut db) =
        tracking_with(small_segments().setting("pg_cdc.heartbeat_interval", "1s"), schema);
    db.run(&format!("INSERT INTO bookmark SELECT sys.fn_cdc_decrement_lsn({MIN})"));
    let poll = format!(
        "DO $poll$ DECLARE low bytea := (SELECT sys.fn_cdc_increment_lsn(lsn) FROM bookmark FOR UPDATE); high bytea := {MAX}; BEGIN
             IF low <= high THEN INSERT INTO copy SELECT id FROM {}; UPDATE bookmark SET lsn = high; END IF;
         END $poll$",
        call("all", "low", "high", "all")
    );
    thread::scope(|scope| {
        let _running =
            ["INSERT INTO t SELECT FROM generate_series(1, 20)", &poll].map(|statement| {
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
            let copied = db.count("copy");
            wait_until("more rows to be copied", || db.count("copy") > copied + 500);
            cluster.crash();
        }
    });
    let mut db = cluster.connect();
    db.run(SCAN);
    db.run(&poll);
    db.assert_same_rows("TABLE t", "TABLE copy");
    db.assert_same_rows(
        "SELECT DISTINCT __$start_lsn FROM cdc.public_t_ct",
        r"SELECT start_lsn FROM cdc.lsn_time_mapping WHERE tran_id <> '\x00'",
    );
}

#[test]
fn a_gap_moves_the_low_end_and_no_range_spans_it() {
    let (_cluster, mut db) = tracking_t();
    commit_each(&mut db, [1]);
    let last_read = high_end(&mut db);
    db.run("SELECT sys.sp_cdc_stop_job()");
    wait_until("the slot to be free", || {
        db.try_run("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots").is_ok()
    });
    commit_each(&mut db, [2]);
    db.error(SCAN).assert_hint("recover_gap('sql_server', 'marker')");
    db.error("SELECT sys.sp_cdc_start_job()").assert_hint("recover_gap");
    db.error("SELECT cdc_publish.recover_gap('sql_server')").assert_hint("marker");

    db.run("SELECT cdc_publish.recover_gap('sql_server', 'marker')");
    assert_eq!(changes(&mut db, "id"), [""; 0]);
    commit_each(&mut db, [3]);
    assert_eq!(changes(&mut db, "id"), ["2|3"]);
    let resumed = format!("SELECT FROM {}", call("net", &after(&last_read), MAX, "all"));
    assert_msg(&mut db, 313, &resumed).assert_mentions("gap");
    assert_eq!(db.count(&call("all", &last_read, &last_read, "all")), 1);
}

#[test]
fn a_stopped_job_parks_its_changes() {
    let (_cluster, mut db) = tracking_with(crate::faults::parking::eager(), TABLE_T);
    db.run("SELECT sys.sp_cdc_stop_job()");
    commit_each(&mut db, 1..=2);
    db.run("UPDATE t SET id = 3 WHERE id = 2");
    wait_until("the changes to be parked", || {
        skip_wal(&mut db, 1);
        db.count("cdc_internal.parked") >= 3
    });
    assert_eq!(changes(&mut db, "id"), ["2|1", "2|2", "1|2", "2|3"]);
}

/// Returns the last LSN that a consumer has read.
fn suspended() -> (Cluster, String) {
    let schema = "CREATE TABLE t (gone int, id int PRIMARY KEY, v text); ALTER TABLE t DROP gone";
    let (cluster, mut db) = tracking_with(small_segments(), schema);
    skip_wal(&mut db, 20);
    db.run("INSERT INTO t SELECT generate_series(1, 3000); CREATE VIEW newest AS SELECT max(__$start_lsn) FROM cdc.public_t_ct");
    let last_read = high_end(&mut db);
    commit_each(&mut db, [0]);
    db.run(SUSPEND);
    (cluster, last_read)
}

fn assert_goes_on(db: &mut Session, last_read: &str) {
    db.run(RESUME);
    db.run(SCAN);
    db.run("UPDATE t SET id = -1 WHERE id = 1");
    db.run(SCAN);
    let net = call("net", &after(last_read), MAX, "all");
    assert_eq!(
        db.rows(&format!("SELECT __$operation, id FROM {net} ORDER BY id")),
        ["2|-1", "2|0", "1|1"]
    );
    assert_eq!(db.count(&call("all", MIN, MAX, "all")), 3003);
    assert_eq!(
        db.value(&format!("SELECT max = {MAX}, (SELECT count(*) FROM cdc.cdc_jobs) FROM newest")),
        "t|2"
    );
    assert_msg(db, 4711, "TRUNCATE t");
    db.run("DROP VIEW newest; SELECT sys.sp_cdc_disable_db()");
}

#[test]
fn instances_survive_a_dump() {
    for is_parallel in [false, true] {
        let ((old, last_read), new) = (suspended(), Cluster::builder().start_empty());
        assert_goes_on(&mut restore(&old, &new, is_parallel), &last_read);
    }
}

#[test]
fn instances_survive_an_upgrade() {
    let (old, last_read) = suspended();
    let new = old.upgraded();
    assert_goes_on(&mut new.connect(), &last_read);
}
