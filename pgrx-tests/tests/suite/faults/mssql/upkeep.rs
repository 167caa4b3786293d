//! Jobs, scans and clean-up.

use pg_cdc_tests::{Cluster, Session};

use super::{
    MAX, MIN, SCAN, assert_msg, call, changes, enable, high_end, tracking_t, tracking_with,
};
use crate::faults::fixture::{TABLE_T, commit_each, segments, small_segments};

const JOBS: &str = "TABLE cdc.cdc_jobs ORDER BY 1";
const ROWS: &str = "SELECT count(*) FROM cdc.public_t_ct";
const IS_IDLE: &str =
    "SELECT state, worker_pid FROM cdc_monitor.change_sets WHERE set_name = 'sql_server'";

fn stop_capture(db: &mut Session) {
    db.run("SELECT sys.sp_cdc_stop_job()");
    db.wait_for_value(IS_IDLE, "disabled|NULL");
}

fn clean_up(mark: &str) -> String {
    format!("SELECT sys.sp_cdc_cleanup_change_table('public_t', {mark})")
}

#[test]
fn jobs_keep_their_settings() {
    let (_cluster, mut db) = tracking_t();
    assert_eq!(db.rows(JOBS), ["capture|500|10|1|5|0|0", "cleanup|0|0|0|0|4320|5000"]);
    assert_eq!(
        db.rows("SELECT job_name FROM sys.sp_cdc_help_jobs()"),
        ["cdc.postgres_capture", "cdc.postgres_cleanup"]
    );
    db.notices();
    db.run("SELECT sys.sp_cdc_change_job(maxtrans => 7, continuous => 0), sys.sp_cdc_change_job('Cleanup', retention => 60)");
    assert_eq!(db.rows(JOBS), ["capture|7|10|0|0|0|0", "cleanup|0|0|0|0|60|5000"]);
    assert_eq!(db.notices().len(), 1);
    db.run("SELECT sys.sp_cdc_change_job(pollinginterval => 3600), sys.sp_cdc_drop_job('cleanup')");
    assert_eq!(db.rows(JOBS), ["capture|7|10|1|3600|0|0"]);
    assert_msg(&mut db, 22997, "SELECT sys.sp_cdc_start_job('cleanup')");
    db.error("SELECT sys.sp_cdc_add_job('capture')").assert_hint("sp_cdc_change_job");
    db.run("SELECT sys.sp_cdc_add_job('cleanup', retention => 5)");
    assert_eq!(db.rows(JOBS)[1], "cleanup|0|0|0|0|5|5000");

    // Capture does not wait for the hour.
    db.run("SELECT sys.sp_cdc_stop_job(), sys.sp_cdc_start_job()");
    commit_each(&mut db, [1]);
    db.wait_for_value(ROWS, "1");
}

#[test]
fn a_scan_captures_while_the_job_is_stopped_or_gone() {
    let (_cluster, mut db) = tracking_t();
    stop_capture(&mut db);
    for round in 1..=4 {
        commit_each(&mut db, [round]);
        assert_eq!(db.int(ROWS), i64::from(round) - 1);
        assert_eq!(changes(&mut db, "id").len(), round as usize);
        db.wait_for_value(IS_IDLE, "disabled|NULL");
        if round == 2 {
            db.run("SELECT sys.sp_cdc_drop_job('capture')");
        }
    }
    db.run(SCAN);
    db.run("CREATE TABLE u (id int)");
    db.run(&enable("u", ""));
    assert!(db.warnings().iter().any(|warning| warning.mentions("sp_cdc_start_job")));
    db.run("SELECT sys.sp_cdc_add_job('capture')");
    commit_each(&mut db, [5]);
    db.wait_for_value(ROWS, "5");
    db.error(&format!("SELECT sys.sp_cdc_stop_job(); {SCAN}")).assert_hint("Commit first");
    stop_capture(&mut db);
    db.error(&format!("SELECT sys.sp_cdc_start_job('cleanup'); {SCAN}"))
        .assert_hint("Commit first");
}

#[test]
fn a_scan_goes_on_if_its_pass_is_stopped() {
    let (cluster, mut db) = tracking_t();
    stop_capture(&mut db);
    commit_each(&mut db, [1]);
    let mut blocker = cluster.connect();
    blocker.run("BEGIN; LOCK cdc.public_t_ct IN SHARE MODE");
    std::thread::scope(|scope| {
        let scan = scope.spawn(|| changes(&mut cluster.connect(), "id"));
        for _ in 0..2 {
            db.wait_for_value(
                "SELECT state FROM cdc_monitor.change_sets WHERE set_name = 'sql_server'",
                "capturing",
            );
            db.run("SELECT sys.sp_cdc_stop_job()");
        }
        drop(blocker);
        assert_eq!(scan.join().expect("the scan"), ["2|1"]);
    });
}

#[test]
fn a_job_that_is_not_continuous_makes_one_pass() {
    let (_cluster, mut db) = tracking_t();
    stop_capture(&mut db);
    commit_each(&mut db, [1]);
    db.run("SELECT sys.sp_cdc_change_job(continuous => 0), sys.sp_cdc_start_job()");
    commit_each(&mut db, [2]);
    db.wait_for_value(IS_IDLE, "disabled|NULL");
    assert_eq!(db.int(ROWS), 1);
}

#[test]
fn scans_are_listed_with_their_totals() {
    let (cluster, mut db) = tracking_t();
    for id in 1..=40 {
        db.run(&format!("INSERT INTO t VALUES ({id}); UPDATE t SET v = 'a' WHERE id = {id}"));
        db.run(SCAN);
    }
    db.run("ALTER TABLE t ADD w int");
    db.run(SCAN);
    let sessions = "sys.dm_cdc_log_scan_sessions";
    assert_eq!(
        db.value(&format!(
            "SELECT scan_phase, tran_count, command_count >= 80, schema_change_count, error_count, latency < 100,
                    decode(replace(last_commit_cdc_lsn, ':', ''), 'hex') = {MAX}, last_commit_cdc_time <= end_time
             FROM {sessions} WHERE session_id = 0"
        )),
        "Aggregate|41|t|1|0|t|t|t"
    );
    assert_eq!(db.count(&format!("{sessions} WHERE scan_phase = 'Done'")), 32);
    db.wait_for_value(
        &format!("SELECT empty_scan_count > 1 FROM {sessions} ORDER BY session_id DESC LIMIT 1"),
        "t",
    );
    cluster.restart();
    assert_eq!(cluster.connect().count(&format!("{sessions} WHERE tran_count > 0")), 0);
}

#[test]
fn cleaning_up_raises_the_low_end_and_drops_segments() {
    let (cluster, mut db) = tracking_with(small_segments(), TABLE_T);
    let marks: Vec<_> = (0..6)
        .map(|batch| {
            db.run(&format!(
                "INSERT INTO t SELECT generate_series({batch} * 2000, {batch} * 2000 + 1999)"
            ));
            high_end(&mut db)
        })
        .collect();
    assert_msg(&mut db, 22964, &clean_up(&super::after(&marks[1])));
    let (before, mut reader) = (db.count(&segments("cdc.public_t_ct")), cluster.connect());
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT");

    assert_eq!(db.value(&clean_up(&marks[4])), "0");
    assert_eq!(
        db.value(&format!("SELECT {MIN} = {0}, start_lsn = {0} FROM cdc.change_tables", marks[4])),
        "t|t"
    );
    assert_eq!(db.value("SELECT min(id), count(*) FROM cdc.public_t_ct"), "8000|4000");
    assert!(db.count(&segments("cdc.public_t_ct")) < before);
    assert_eq!(db.count(&call("all", MIN, MAX, "all")), 4000);
    for session in [&mut db, &mut reader] {
        assert_msg(session, 313, &format!("SELECT FROM {}", call("all", &marks[3], MAX, "all")));
    }
    assert_msg(&mut db, 22957, &clean_up(&marks[3]));
    assert_eq!(db.value(&clean_up("NULL")), "0");
    assert_eq!(db.int(ROWS), 4000);
}

#[test]
fn a_failed_clean_up_keeps_the_low_end_and_can_be_retried() {
    let (_cluster, mut db) = tracking_t();
    commit_each(&mut db, 1..=3);
    db.run(SCAN);
    db.run(
        "CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''no''; END';
         CREATE TRIGGER veto BEFORE DELETE ON cdc.public_t_ct FOR EACH ROW EXECUTE FUNCTION veto()",
    );
    assert_eq!(
        db.value(&format!(
            "SELECT fCleanupFailed FROM sys.sp_cdc_cleanup_change_table('public_t', {MAX})"
        )),
        "1"
    );
    assert_eq!((db.int(ROWS), changes(&mut db, "id")), (3, vec!["2|3".to_owned()]));
    db.run("DROP TRIGGER veto ON cdc.public_t_ct");
    assert_eq!(db.value(&clean_up("NULL")), "0");
    assert_eq!(db.int(ROWS), 1);
}

/// Dates the transactions of the rows from 1 on, by the hours before the last.
fn age(db: &mut Session, hours: &[u32]) {
    let hours: Vec<_> = hours.iter().map(u32::to_string).collect();
    db.run(&format!(
        "UPDATE cdc_internal.commit_time SET time = '2020-01-10'::timestamptz - interval '1 hour'
             * coalesce((ARRAY[{}])[(SELECT id FROM cdc.public_t_ct WHERE __$start_lsn = lsn)], 1000)",
        hours.join(", ")
    ));
}

#[test]
fn transactions_of_one_time_are_cleaned_up_together() {
    let (_cluster, mut db) = tracking_t();
    commit_each(&mut db, 1..=3);
    db.run(SCAN);
    age(&mut db, &[1, 0, 0]);
    db.run(&clean_up(MAX));
    assert_eq!(changes(&mut db, "id"), ["2|2", "2|3"]);
}

#[test]
fn the_cleanup_job_keeps_three_days_before_the_newest_transaction() {
    let (_cluster, mut db) =
        tracking_with(Cluster::builder().setting("pg_cdc.purge_interval", "1s"), TABLE_T);
    commit_each(&mut db, 1..=4);
    db.run(SCAN);
    age(&mut db, &[73, 71, 2, 0]);
    db.wait_for_value(ROWS, "3");
    assert_eq!(changes(&mut db, "id"), ["2|2", "2|3", "2|4"]);
    assert_eq!(
        db.value(&format!("SELECT count(*), min(start_lsn) = {MIN} FROM cdc.lsn_time_mapping")),
        "3|t"
    );
    db.run(
        "SELECT sys.sp_cdc_change_job('cleanup', retention => 60), sys.sp_cdc_start_job('cleanup')",
    );
    assert_eq!(db.int(ROWS), 1);
}
