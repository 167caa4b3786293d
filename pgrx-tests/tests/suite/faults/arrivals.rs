//! `wait_for_changes`.

use std::thread::{self, JoinHandle};

use pg_cdc_tests::{Cluster, Session};

use super::fixture::{Mode, SET, TABLE_T, commit_each, start, start_with, wait_for_stop};

in_both_modes!(
    waiting_ends_with_rows_a_marker_or_the_time_out,
    waiting_holds_no_locks_and_can_be_cancelled,
    waiting_sees_past_its_snapshot,
);

const WAIT: &str = "cdc_subscribe.wait_for_changes('r', '2 min')";
const LOOK: &str = "SELECT cdc_subscribe.wait_for_changes('r', '50 ms')";

/// Runs `work` in a session of its own, and returns that one's process id once it sleeps.
fn asleep<T: Send + 'static>(
    cluster: &Cluster,
    work: impl FnOnce(&mut Session) -> T + Send + 'static,
) -> (u32, JoinHandle<T>) {
    let mut waiter = cluster.connect();
    let pid = waiter.pid();
    let thread = thread::spawn(move || work(&mut waiter));
    let event = format!("SELECT wait_event_type FROM pg_stat_activity WHERE pid = {pid}");
    cluster.connect().wait_for_value(&event, "Extension");
    (pid, thread)
}

fn wait_and_extend(cluster: &Cluster, db: &mut Session) {
    let (_, waiter) = asleep(cluster, |waiter| {
        waiter.value(&format!("SELECT cdc_subscribe.extend_window('r') WHERE {WAIT}"))
    });
    commit_each(db, [1]);
    assert_eq!(waiter.join().expect("the waiter"), "t");
    assert_eq!(db.changes("r_t", "id"), ["I|1"]);
}

fn waiting_ends_with_rows_a_marker_or_the_time_out(mode: Mode) {
    let (cluster, mut db) = start(&format!("{TABLE_T}; CREATE TABLE u (id int)"));
    mode.capture(&mut db, &["t", "u"]);
    db.subscribe("r", SET, &["t"]);
    db.run("INSERT INTO u VALUES (1)");
    db.wait_for_capture(SET);
    assert_eq!(db.value(LOOK), "f");
    wait_and_extend(&cluster, &mut db);
    assert_eq!(db.value(LOOK), "f");
    db.run("TRUNCATE t");
    assert_eq!(db.value(&format!("SELECT {WAIT}")), "t");
}

#[test]
fn waiting_needs_no_preloading() {
    let (cluster, mut db) =
        start_with(Cluster::builder().setting("shared_preload_libraries", ""), TABLE_T);
    Mode::Synchronous.capture(&mut db, &["t"]);
    db.subscribe("r", SET, &["t"]);
    wait_and_extend(&cluster, &mut db);
}

fn waiting_holds_no_locks_and_can_be_cancelled(mode: Mode) {
    let (cluster, mut db) = start(TABLE_T);
    mode.capture(&mut db, &["t"]);
    db.subscribe("r", SET, &["t"]);
    let (pid, waiter) = asleep(&cluster, |waiter| waiter.error(&format!("SELECT {WAIT}")));
    db.run("BEGIN; SET LOCAL lock_timeout = '1 min'; LOCK t_ct");
    db.extend_window("r");
    db.run("COMMIT");
    let xid = format!("SELECT backend_xid FROM pg_stat_activity WHERE pid = {pid}");
    assert_eq!(db.value(&xid), "NULL");
    db.run(&format!("SELECT pg_cancel_backend({pid})"));
    waiter.join().expect("the waiter").assert_code("57014");
}

fn waiting_sees_past_its_snapshot(mode: Mode) {
    let (cluster, mut db) = start(TABLE_T);
    mode.capture(&mut db, &["t"]);
    db.subscribe("r", SET, &["t"]);
    let (_, waiter) = asleep(&cluster, |waiter| {
        waiter.value(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT {WAIT}"))
    });
    commit_each(&mut db, [1]);
    assert_eq!(waiter.join().expect("the waiter"), "t");
}

#[test]
fn waiting_raises_once_a_stopped_set_has_been_read() {
    let (_cluster, mut db) = start(TABLE_T);
    Mode::LogBased.create_set(&mut db, SET, ", stop_on_ddl => 'Y'");
    db.publish(SET, "t");
    db.subscribe("r", SET, &["t"]);
    commit_each(&mut db, [1]);
    db.run("ALTER TABLE t ADD w int");
    wait_for_stop(&mut db);
    assert_eq!(db.value(LOOK), "t");
    db.extend_window("r");
    db.error(LOOK).assert_code("55000").assert_mentions("has stopped");
}
