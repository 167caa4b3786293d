//! A set's NOTIFY channel.

use pg_cdc_tests::{Cluster, DEADLINE, Session};
use postgres::fallible_iterator::FallibleIterator;

use super::fixture::{Mode, SET, TABLE_T, commit_each, start, start_with, status};

in_both_modes!(rows_markers_and_loads_notify, notify_can_be_turned_off);

fn listener(cluster: &Cluster) -> Session {
    let mut session = cluster.connect();
    session.run("LISTEN cdc_s; LISTEN fence");
    session
}

/// The channel of the next notification.
fn next(listener: &mut Session) -> String {
    let received = listener.client().notifications().timeout_iter(DEADLINE).next();
    let notification = received.expect("a connection").expect("a notification");
    assert_eq!(notification.payload(), "");
    notification.channel().to_owned()
}

/// Notifications arrive in order, so none was sent if a later one comes first.
#[track_caller]
fn assert_silent(listener: &mut Session) {
    listener.wait_for_capture(SET);
    listener.run("NOTIFY fence");
    assert_eq!(next(listener), "fence");
}

fn rows_markers_and_loads_notify(mode: Mode) {
    let (cluster, mut db) = start(&format!("{TABLE_T}; CREATE TABLE u (id int)"));
    mode.create_set(&mut db, SET, ", notify => 'Y'");
    db.publish(SET, "t");
    let mut listener = listener(&cluster);
    for (sql, rows) in [
        ("INSERT INTO t VALUES (1)", 1),
        ("SELECT cdc_publish.refresh_change_table('public', 't_ct')", 3),
        ("TRUNCATE t", 4),
    ] {
        db.run(sql);
        assert_eq!(next(&mut listener), "cdc_s");
        assert_eq!(db.count("t_ct"), rows);
    }
    db.run("INSERT INTO u VALUES (1)");
    assert_silent(&mut listener);
}

fn notify_can_be_turned_off(mode: Mode) {
    let (cluster, mut db) = start(TABLE_T);
    mode.capture(&mut db, &["t"]);
    assert_eq!(db.value(&status("notifies")) == "t", mode == Mode::LogBased);
    let mut listener = listener(&cluster);
    db.run("SELECT cdc_publish.alter_change_set('s', notify => 'N')");
    commit_each(&mut db, [1]);
    assert_silent(&mut listener);
    db.run("SELECT cdc_publish.alter_change_set('s', notify => 'Y')");
    commit_each(&mut db, [2]);
    assert_eq!(next(&mut listener), "cdc_s");
}

#[test]
fn a_stop_notifies() {
    let (cluster, mut db) = start(TABLE_T);
    Mode::LogBased.create_set(&mut db, SET, ", stop_on_ddl => 'Y'");
    db.publish(SET, "t");
    let mut listener = listener(&cluster);
    db.run("ALTER TABLE t ADD w int");
    assert_eq!(next(&mut listener), "cdc_s");
    assert_eq!(db.value(&status("state")), "stopped");
}

#[test]
fn a_notification_that_fails_is_retried_while_capture_goes_on() {
    let (cluster, mut db) = start(TABLE_T);
    Mode::LogBased.capture(&mut db, &["t"]);
    let mut listener = listener(&cluster);
    // A commit that waits for a standby keeps the queue locked.
    db.run("SET synchronous_commit = local");
    db.run("ALTER SYSTEM SET synchronous_standby_names = 'absent'");
    db.run("SELECT pg_reload_conf()");
    let mut sender = cluster.connect();
    let pid = sender.pid();
    let event = format!("SELECT wait_event FROM pg_stat_activity WHERE pid = {pid}");
    let sending = std::thread::spawn(move || {
        while sender.warnings().is_empty() {
            sender.run("SELECT pg_logical_emit_message(true, 'test', ''); NOTIFY other");
        }
    });
    db.wait_for_value(&event, "SyncRep");
    for id in 1..=2 {
        commit_each(&mut db, [id]);
        db.wait_for_capture(SET);
    }
    assert_eq!(db.count("t_ct"), 2);
    db.run(&format!("SELECT pg_cancel_backend({pid})"));
    sending.join().expect("the sender");
    assert_eq!(next(&mut listener), "cdc_s");
}

#[test]
fn a_transaction_of_a_notifying_set_can_be_prepared() {
    let builder = Cluster::builder().setting("max_prepared_transactions", "1");
    let (_cluster, mut db) = start_with(builder, TABLE_T);
    Mode::Synchronous.create_set(&mut db, SET, ", notify => 'Y'");
    db.publish(SET, "t");
    db.run("BEGIN; INSERT INTO t VALUES (1); PREPARE TRANSACTION 'p'");
    db.run("COMMIT PREPARED 'p'");
    assert_eq!(db.count("t_ct"), 1);
}

#[test]
fn a_long_name_gives_a_numbered_channel() {
    let (_cluster, mut db) = start("");
    for (length, expected) in [(59, format!("cdc_{}", "n".repeat(59))), (60, "cdc$3".to_owned())] {
        let name = "n".repeat(length);
        Mode::Synchronous.create_set(&mut db, &name, "");
        db.run(&format!("SELECT cdc_subscribe.create_subscription('{name}', NULL, 'r{length}')"));
        for view in ["change_sets", "subscriptions"] {
            let sql = format!("SELECT channel FROM cdc_monitor.{view} WHERE set_name = '{name}'");
            assert_eq!(db.value(&sql), expected);
        }
    }
}
