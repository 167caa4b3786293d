//! Capture neither fills the disk nor holds up a shutdown, and a set's trouble stays its own.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::{Duration, Instant};

use pg_cdc_tests::{Cluster, Session, wait_until};

use super::fixture::{
    Mode, SET, TABLE_T, captured, commit_each, recover, segments, start, start_with, wait_for_stop,
};
use super::remote::Pair;
use crate::scene::WORKERS;

#[test]
fn p1_the_slot_of_an_idle_database_follows_the_others() {
    const SLOT_HAS_FOLLOWED: &str =
        "SELECT pg_current_wal_lsn() - restart_lsn < pg_size_bytes('32 MB')
                                     FROM pg_replication_slots";
    let (cluster, mut db) = start(TABLE_T);
    Mode::LogBased.capture(&mut db, &["t"]);
    commit_each(&mut db, [1]);
    let mut busy = cluster.create_database("busy", "UTF8");
    for _ in 0..2 {
        busy.run(
            "SELECT count(pg_logical_emit_message(false, 'filler', repeat('x', 1024 * 1024)))
             FROM generate_series(1, 512)",
        );
        // A slot can restart only at a record of the running transactions, as a checkpoint writes.
        wait_until("the slot to follow", || {
            busy.run("CHECKPOINT");
            busy.value(SLOT_HAS_FOLLOWED) == "t"
        });
    }
    commit_each(&mut db, [2]);
    assert_eq!(captured(&mut db, "t_ct", "id"), ["I|1", "I|2"]);
}

/// The limit is below every time-out that could end a worker's wait by itself.
#[track_caller]
fn assert_stops_promptly(cluster: &Cluster) {
    let began = Instant::now();
    cluster.stop();
    assert!(began.elapsed() < Duration::from_secs(12), "it took {:?}", began.elapsed());
}

#[test]
fn p7_shutdown_is_prompt_at_rest() {
    let (cluster, mut db) = start(TABLE_T);
    Mode::LogBased.capture(&mut db, &["t"]);
    commit_each(&mut db, [1]);
    db.wait_for_capture(SET);
    assert_stops_promptly(&cluster);
    cluster.start();
    assert_eq!(captured(&mut cluster.connect(), "t_ct", "id"), ["I|1"]);
}

#[test]
fn p7_shutdown_is_prompt_inside_a_huge_transaction() {
    let (cluster, mut db) = start_with(Cluster::builder().setting("test.work", "200000"), TABLE_T);
    Mode::LogBased.capture(&mut db, &["t"]);
    // Makes the transaction take minutes to write, in code that serves no interrupts.
    db.run(
        "ALTER TABLE t_ct ADD CHECK (sha512(rpad('', current_setting('test.work')::int)::bytea) <> '')",
    );
    db.run("INSERT INTO t SELECT generate_series(1, 100000)");
    let is_writing = format!(
        "SELECT count(*) FROM pg_locks
         WHERE mode = 'RowExclusiveLock' AND relation IN (SELECT oid FROM {})
           AND pid IN (SELECT pid FROM {WORKERS})",
        segments("t_ct")
    );
    db.wait_for_value(&is_writing, "1");
    assert_stops_promptly(&cluster);

    cluster.configure("test.work", "0");
    cluster.start();
    let mut db = cluster.connect();
    db.wait_for_capture(SET);
    assert_eq!(db.value("SELECT count(*), count(DISTINCT id) FROM t_ct"), "100000|100000");
}

#[test]
fn p7_a_worker_that_is_ended_in_mid_write_takes_nothing_down() {
    let (cluster, mut db) = start(TABLE_T);
    Mode::LogBased.capture(&mut db, &["t"]);
    db.wait_for_capture(SET);
    let mut blocker = cluster.connect();
    blocker.run("BEGIN; SELECT FROM cdc_internal.progress FOR UPDATE");
    commit_each(&mut db, [1]);
    db.wait_for_value(&format!("SELECT wait_event_type FROM {WORKERS}"), "Lock");
    assert_eq!(db.value(&format!("SELECT pg_terminate_backend(pid, 60000) FROM {WORKERS}")), "t");
    blocker.run("COMMIT");
    assert_eq!(captured(&mut db, "t_ct", "id"), ["I|1"]);
}

#[test]
fn p7_shutdown_is_prompt_with_the_source_frozen() {
    let mut pair = Pair::start(TABLE_T);
    let mut replica = pair.capture(&["t"]);
    commit_each(&mut pair.source, [1]);
    pair.assert_replays(&mut replica);
    commit_each(&mut pair.source, [2]);

    let frozen = pair.far.freeze();
    // This has the worker put a question to the source.
    pair.db.error("SELECT cdc_subscribe.wait_for_capture('s', '200 ms')").assert_code("57014");
    assert_stops_promptly(&pair.staging);
    // The next worker gets no further than connecting.
    pair.staging.start();
    pair.staging.connect().wait_for_value(&format!("SELECT count(*) FROM {WORKERS}"), "1");
    assert_stops_promptly(&pair.staging);
    drop(frozen);

    pair.staging.start();
    pair.reconnect();
    commit_each(&mut pair.source, [3]);
    pair.assert_replays(&mut replica);
}

/// [`SET`] with `t_ct`, and the set `other` with `other_ct` for the same source.
fn two_sets() -> (Cluster, Session) {
    let (cluster, mut db) = start(TABLE_T);
    Mode::LogBased.capture(&mut db, &["t"]);
    Mode::LogBased.create_set(&mut db, "other", "");
    db.run("SELECT cdc_publish.create_change_table('public', 'other_ct', 'other', 'public', 't')");
    (cluster, db)
}

/// Runs `trouble`, which commits row 1, and sees that the set `other` goes on with the same worker.
#[track_caller]
fn assert_other_is_untouched(db: &mut Session, trouble: impl FnOnce(&mut Session)) {
    let worker = format!("SELECT pid FROM {WORKERS} AND query LIKE '% other'");
    db.wait_for_capture("other");
    let before = db.value(&worker);
    trouble(db);
    commit_each(db, [2]);
    db.wait_for_capture("other");
    assert_eq!(db.changes("other_ct", "id"), ["I|1", "I|2"]);
    assert_eq!(db.value(&worker), before);
    let status = "SELECT state, last_error FROM cdc_monitor.change_sets WHERE set_name = 'other'";
    assert_eq!(db.value(status), "capturing|NULL");
}

#[test]
fn a_full_disk_is_retried_and_loses_nothing() {
    let (cluster, mut db) = two_sets();
    let tail = db.value(&format!("SELECT pg_relation_filepath(oid) FROM {}", segments("t_ct")));
    let (tail, aside) = (cluster.data_directory().join(tail), cluster.directory().join("tail"));
    cluster.stop();
    fs::rename(&tail, &aside).unwrap();
    symlink("/dev/full", &tail).unwrap();
    cluster.start();

    // The session would not outlive a restart of the server.
    let mut db = cluster.connect();
    assert_other_is_untouched(&mut db, |db| {
        commit_each(db, [1]);
        let status =
            "SELECT state, error_sqlstate FROM cdc_monitor.change_sets WHERE set_name = 's'";
        db.wait_for_value(status, "retrying|53100");
    });
    fs::rename(&aside, &tail).unwrap();
    db.wait_for_state(SET, "capturing");
    assert_eq!(captured(&mut cluster.connect(), "t_ct", "id"), ["I|1", "I|2"]);
}

#[test]
fn an_error_in_one_set_never_touches_another() {
    let (_cluster, mut db) = two_sets();
    db.run("ALTER TABLE t_ct ADD CONSTRAINT picky CHECK (id <> 1)");
    assert_other_is_untouched(&mut db, |db| {
        commit_each(db, [1]);
        assert!(wait_for_stop(db).contains("picky"));
    });
    db.run("ALTER TABLE t_ct DROP CONSTRAINT picky");
    recover(&mut db, 'N');
    assert_eq!(captured(&mut db, "t_ct", "id"), ["I|1", "I|2"]);
}
