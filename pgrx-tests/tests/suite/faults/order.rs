//! Each change arrives once, in commit order, whatever fails on the way.

use std::error::Error;
use std::io::Write;
use std::thread;

use pg_cdc_tests::{Cluster, Session, wait_until};

use super::fixture::{
    Mode, SET, TABLE_T, assert_ora, captured, commit_each, next_window, recover, start, start_with,
    wait_for_stop,
};
use super::replay::Replica;

in_both_modes!(
    o2_copy_and_small_commits_survive_kills,
    o3_a_slow_transaction_lands_in_the_next_window,
    o6_asynchronous_commits_survive_crashes,
    o7_a_change_is_not_visible_before_its_source_row,
    o8_rolled_back_savepoints_leave_the_rest,
    o11_prepared_transactions_arrive_once_at_commit,
);

const REFUSE_2: &str = "ALTER TABLE t_ct ADD CONSTRAINT not_two CHECK (id <> 2)";
const ALLOW_2: &str = "ALTER TABLE t_ct DROP CONSTRAINT not_two";

#[test]
fn o1_a_failed_write_stops_a_log_based_set_and_loses_nothing() {
    let (cluster, mut db) = start(TABLE_T);
    Mode::LogBased.capture(&mut db, &["t"]);
    db.subscribe("r", SET, &["t"]);
    db.run("SELECT cdc_subscribe.create_subscription('s', NULL, 'late')");
    db.run("SELECT cdc_subscribe.subscribe('late', 'public', 't', NULL, 'late_t')");
    db.run(REFUSE_2);
    commit_each(&mut db, 1..=3);
    assert!(wait_for_stop(&mut db).contains("not_two"));
    db.error("SELECT cdc_subscribe.wait_for_capture('s')").assert_code("55000");
    let activate = "SELECT cdc_subscribe.activate_subscription('late')";
    assert_ora(&mut db, 31514, activate);

    // Neither a restart nor a retry that comes too early gets past the change.
    cluster.restart();
    let mut db = cluster.connect();
    recover(&mut db, 'N');
    wait_for_stop(&mut db);
    db.run(ALLOW_2);
    recover(&mut db, 'N');
    assert_eq!(next_window(&mut db, "r"), ["I|1", "I|2", "I|3"]);
}

#[test]
fn o1_a_failed_write_fails_a_synchronous_commit() {
    let (_cluster, mut db) = start(TABLE_T);
    Mode::Synchronous.capture(&mut db, &["t"]);
    db.subscribe("r", SET, &["t"]);
    db.run(REFUSE_2);
    db.error("INSERT INTO t VALUES (1), (2)").assert_code("23514");
    db.run(ALLOW_2);
    commit_each(&mut db, 1..=2);
    assert_eq!(next_window(&mut db, "r"), ["I|1", "I|2"]);
}

#[test]
fn o1_an_interrupted_write_is_retried() {
    let (cluster, mut db) = start(TABLE_T);
    Mode::LogBased.capture(&mut db, &["t"]);
    let mut blocker = cluster.connect();
    blocker.run("BEGIN; LOCK t_ct");
    commit_each(&mut db, 1..=2);
    db.error("SELECT cdc_subscribe.wait_for_capture('s', '50 ms')").assert_code("57014");
    let end_the_waiting_worker = "SELECT pg_terminate_backend(worker_pid, 60000) FROM cdc_monitor.change_sets WHERE set_name = 's'";
    db.wait_for_value(end_the_waiting_worker, "t");
    blocker.run("COMMIT");
    assert_eq!(captured(&mut db, "t_ct", "id"), ["I|1", "I|2"]);
}

/// COPY puts many rows in one WAL record.
fn copy_rows(db: &mut Session) -> Result<u64, Box<dyn Error>> {
    let mut copy = db.client().copy_in("COPY t (v) FROM STDIN")?;
    copy.write_all("copied\n".repeat(100).as_bytes())?;
    Ok(copy.finish()?)
}

fn o2_copy_and_small_commits_survive_kills(mode: Mode) {
    let (cluster, mut db) = start("CREATE TABLE t (id serial PRIMARY KEY, v text)");
    mode.capture(&mut db, &["t"]);
    let mut replica = Replica::new(&mut db, "r", &["t"]);
    for _ in 0..4 {
        let goal = db.count("t") + rand::random_range(1..3000);
        let (mut bulk, mut single) = (cluster.connect(), cluster.connect());
        let insert = "INSERT INTO t (v) VALUES ('single')";
        let writers = [
            thread::spawn(move || while copy_rows(&mut bulk).is_ok() {}),
            thread::spawn(move || while single.try_run(insert).is_ok() {}),
        ];
        wait_until("changes to arrive", || db.count("t_ct") >= goal);
        cluster.crash();
        for writer in writers {
            writer.join().unwrap();
        }
        db = cluster.connect();
        replica.advance(&mut db);
    }
    replica.assert_replays(&mut db);
}

fn o3_a_slow_transaction_lands_in_the_next_window(mode: Mode) {
    let (cluster, mut db) = start(TABLE_T);
    mode.capture(&mut db, &["t"]);
    db.subscribe("r", SET, &["t"]);
    let mut slow = cluster.connect();
    slow.run("BEGIN; INSERT INTO t VALUES (1)");
    commit_each(&mut db, [2]);
    assert_eq!(next_window(&mut db, "r"), ["I|2"]);
    db.purge_window("r");
    db.purge_set(SET);
    slow.run("INSERT INTO t VALUES (3); COMMIT");
    assert_eq!(next_window(&mut db, "r"), ["I|1", "I|3"]);
}

fn o6_asynchronous_commits_survive_crashes(mode: Mode) {
    let server =
        Cluster::builder().setting("synchronous_commit", "off").setting("wal_writer_delay", "10s");
    let (cluster, mut db) = start_with(server, TABLE_T);
    mode.capture(&mut db, &["t"]);
    let mut replica = Replica::new(&mut db, "r", &["t"]);
    db.run("CHECKPOINT");
    for id in [10, 20, 30] {
        commit_each(&mut db, [id]);
        db.wait_for_capture(SET);
        assert_eq!(db.count(&format!("t_ct WHERE id = {id}")), 1);
        // The crash may lose these, and the worker's last commit too.
        commit_each(&mut db, id + 1..id + 5);
        cluster.crash();
        db = cluster.connect();
    }
    replica.assert_replays(&mut db);
}

fn o7_a_change_is_not_visible_before_its_source_row(mode: Mode) {
    // No standby ever connects, and only the one session waits for it.
    let server = Cluster::builder()
        .setting("synchronous_standby_names", "absent")
        .setting("synchronous_commit", "local");
    let (cluster, mut db) = start_with(server, TABLE_T);
    mode.capture(&mut db, &["t"]);
    let mut replica = Replica::new(&mut db, "r", &["t"]);
    let mut waiter = cluster.connect();
    let pid = waiter.pid();
    waiter.run("SET synchronous_commit = on");
    let commit = thread::spawn(move || commit_each(&mut waiter, [1]));
    let activity = format!("SELECT wait_event FROM pg_stat_activity WHERE pid = {pid}");
    db.wait_for_value(&activity, "SyncRep");
    commit_each(&mut db, [2]);

    // This gives capture its chance to go wrong. Timing out is as good as returning.
    if let Err(error) = db.try_run("SELECT cdc_subscribe.wait_for_capture('s', '1 s')") {
        assert_eq!(error.code().map(|code| code.code()), Some("57014"));
    }
    assert_eq!(db.count("t WHERE id = 1"), 0);
    assert_eq!(db.count("t_ct WHERE id = 1"), 0);
    replica.advance(&mut db);

    db.run(&format!("SELECT pg_cancel_backend({pid})"));
    commit.join().unwrap();
    replica.assert_replays(&mut db);
}

fn o8_rolled_back_savepoints_leave_the_rest(mode: Mode) {
    let server =
        Cluster::builder().setting("logical_decoding_work_mem", "64kB").setting("work_mem", "64kB");
    let (cluster, mut db) = start_with(server, TABLE_T);
    mode.capture(&mut db, &["t"]);
    let mut replica = Replica::new(&mut db, "r", &["t"]);
    let fill = |first: u32| format!("INSERT INTO t SELECT generate_series({first}, {first} + 999)");
    let mut writer = cluster.connect();
    for step in [
        format!("BEGIN; SAVEPOINT a; {}", fill(0)),
        format!("ROLLBACK TO a; {}", fill(1000)),
        format!("SAVEPOINT b; SAVEPOINT c; {}; RELEASE c", fill(2000)),
        "UPDATE t SET v = 'undone'; ROLLBACK TO b".to_owned(),
        format!("SAVEPOINT d; ALTER TABLE t ADD w int DEFAULT 1; {}", fill(3000)),
        "ROLLBACK TO d; UPDATE t SET v = 'kept'; COMMIT".to_owned(),
        format!("BEGIN; {}", fill(4000)),
        "ROLLBACK".to_owned(),
    ] {
        writer.run(&step);
        // A commit flushes the WAL, so the worker streams this step before it sees the next.
        db.run("SELECT pg_logical_emit_message(true, 'flush', '')");
        db.wait_for_capture(SET);
    }
    replica.assert_replays(&mut db);
    assert_eq!(replica.count("t"), 1000);

    writer.run(
        "DO $$ BEGIN
             FOR i IN 10001..20000 LOOP
                 BEGIN
                     INSERT INTO t VALUES (i);
                     IF i % 2 = 0 THEN RAISE division_by_zero; END IF;
                 EXCEPTION WHEN division_by_zero THEN NULL;
                 END;
             END LOOP;
         END $$",
    );
    replica.assert_replays(&mut db);
    assert_eq!(replica.count("t"), 6000);
}

fn o11_prepared_transactions_arrive_once_at_commit(mode: Mode) {
    let server = Cluster::builder().setting("max_prepared_transactions", "2");
    let (cluster, mut db) = start_with(server, TABLE_T);
    mode.capture(&mut db, &["t"]);
    db.subscribe("r", SET, &["t"]);
    db.run("BEGIN; INSERT INTO t VALUES (1); PREPARE TRANSACTION 'undone'");
    db.run("BEGIN; INSERT INTO t VALUES (2); PREPARE TRANSACTION 'kept'");
    assert_eq!(next_window(&mut db, "r"), [""; 0]);

    cluster.restart();
    let mut db = cluster.connect();
    assert_eq!(next_window(&mut db, "r"), [""; 0]);
    db.run("COMMIT PREPARED 'kept'");
    db.run("ROLLBACK PREPARED 'undone'");
    assert_eq!(next_window(&mut db, "r"), ["I|2"]);

    cluster.crash();
    let mut db = cluster.connect();
    commit_each(&mut db, [3]);
    assert_eq!(next_window(&mut db, "r"), ["I|2", "I|3"]);
}
