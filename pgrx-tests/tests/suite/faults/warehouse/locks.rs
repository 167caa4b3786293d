//! Loads do not hold capture up, nor tracking the application.

use std::thread;

use super::{LOAD, MIRROR, TABLE_T, Warehouse};

#[test]
fn a_seed_lets_capture_alter_the_change_table() {
    let mut w = Warehouse::tracking(TABLE_T, MIRROR);
    // This keeps the worker from the ALTER TABLE until the load has begun to wait for it.
    let (mut reader, pid) = (w.cluster.connect(), w.db.pid());
    reader.run("BEGIN; LOCK dw_t_ct IN ACCESS SHARE MODE");
    w.db.run("ALTER TABLE s.t ADD x int; INSERT INTO s.t VALUES (3, 'c', 3)");
    let mut watcher = w.cluster.connect();
    thread::scope(|scope| {
        let mut reader = reader;
        scope.spawn(|| w.db.run(LOAD));
        watcher.wait_for_value(
            &format!("SELECT wait_event_type FROM pg_stat_activity WHERE pid = {pid}"),
            "Extension",
        );
        assert_eq!(
            watcher.count(&format!("pg_locks WHERE pid = {pid} AND relation = 's.t'::regclass")),
            0
        );
        reader.run("COMMIT");
    });
    w.assert_equal("t", "*");
}

#[test]
fn a_wait_fails_if_capture_is_waiting_for_the_waiter() {
    let mut w = Warehouse::tracking(TABLE_T, MIRROR);
    for (column, wait) in [("x", LOAD), ("y", "SELECT cdc_subscribe.wait_for_capture('dw')")] {
        w.db.run("BEGIN; TABLE dw_t");
        w.cluster.connect().run(&format!("ALTER TABLE s.t ADD {column} int"));
        w.db.error(wait).assert_code("55P03");
        w.db.run("ROLLBACK");
        w.db.wait_for_capture("dw");
    }
}

#[test]
fn transactions_that_create_tracked_tables_do_not_wait_for_each_other() {
    let mut w = Warehouse::tracking("CREATE SCHEMA r", MIRROR);
    w.db.run("SELECT cdc_publish.track_schema('dw', 'r')");
    let mut sessions = [("s", w.cluster.connect()), ("r", w.cluster.connect())];
    for (schema, session) in &mut sessions {
        session.run(&format!(
            "BEGIN; SET LOCAL lock_timeout = '5s'; CREATE TABLE {schema}.x AS SELECT 1 AS id"
        ));
    }
    for (_, session) in &mut sessions {
        session.run("COMMIT");
        assert!(session.warnings().is_empty());
    }
    w.window_of(&[]);
    for view in ["dw_x", "dw_r_x"] {
        assert_eq!(w.db.changes(view, "id"), ["I|1"]);
    }
}

#[test]
fn untracking_an_empty_schema_gives_up_its_slot() {
    let mut w = Warehouse::tracking("", MIRROR);
    w.db.run("SELECT cdc_publish.untrack('dw')");
    w.db.wait_for_value("SELECT count(*) FROM pg_replication_slots", "0");
}
