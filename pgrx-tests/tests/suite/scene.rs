//! The scene that most tests start from.

use pg_cdc_tests::{Cluster, Session};

pub const SLOTS: &str = "SELECT count(*) FROM pg_replication_slots";
pub const WORKERS: &str = "pg_stat_activity WHERE backend_type = 'pg_cdc capture'";

/// Creates tables that have the one column `id`.
pub fn create_tables(db: &mut Session, tables: &[&str]) {
    for table in tables {
        db.run(&format!("CREATE TABLE {table} (id int)"));
    }
}

/// Creates `tables`, the enabled set `s` that captures them, and its subscription `sub`.
pub fn subscribed(cluster: &Cluster, tables: &[&str]) -> Session {
    let mut db = cluster.connect();
    create_tables(&mut db, tables);
    db.capture("s", tables);
    db.subscribe("sub", "s", tables);
    db
}

/// Commits `sql`, and waits until the set `s` has it.
#[track_caller]
pub fn write(db: &mut Session, sql: &str) {
    db.run(sql);
    db.wait_for_capture("s");
}

/// Moves a subscription past all that has been captured.
#[track_caller]
pub fn consume(db: &mut Session, subscription: &str) {
    db.extend_window(subscription);
    db.purge_window(subscription);
}
