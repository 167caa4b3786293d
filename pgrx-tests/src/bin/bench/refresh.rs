//! The time that a refresh takes, against `CREATE TABLE AS` of the same rows.

use pg_cdc_tests::{Cluster, Session};

use crate::{ROUNDS, Size, median, seconds, tuned};

pub fn run(size: Size) {
    let rows = size.of(5_000_000);
    let cluster = tuned(Cluster::builder()).start();
    let mut db = cluster.connect();
    cluster.pgbench(&["-iq", "-I", "dtgv", "-s", &size.of(50).to_string()]);
    db.run(&format!("DELETE FROM pgbench_accounts WHERE aid > {rows}"));
    db.run("VACUUM pgbench_accounts");

    println!("\nRefreshing {rows} rows, in seconds (goal: a ratio of 1.5 or less)");
    println!("{:30}{:>10}{:>18}{:>8}", "", "pg_cdc", "CREATE TABLE AS", "ratio");
    db.create_set("bench");
    db.enable_set("bench");
    for (mode, set) in [("log-based", "bench"), ("synchronous", "sync_set")] {
        let (copies, refreshes) =
            (0..ROUNDS).map(|_| (copy(&mut db, rows), refresh(&mut db, set, rows))).unzip();
        let (copy, refresh) = (median(copies), median(refreshes));
        println!("{mode:30}{refresh:10.2}{copy:18.2}{:8.2}", refresh / copy);
    }
}

/// Runs while no set has a slot, so that no worker competes with it.
fn copy(db: &mut Session, rows: u32) -> f64 {
    db.run("CHECKPOINT");
    let elapsed = seconds(|| db.run("CREATE TABLE copy AS SELECT * FROM pgbench_accounts"));
    assert_eq!(db.count("copy"), i64::from(rows));
    db.run("DROP TABLE copy");
    elapsed
}

fn refresh(db: &mut Session, set: &str, rows: u32) -> f64 {
    db.publish(set, "pgbench_accounts");
    db.run("CHECKPOINT");
    let elapsed = seconds(|| {
        db.run("SELECT cdc_publish.refresh_change_table('public', 'pgbench_accounts_ct')");
        db.wait_for_capture(set);
        // As durable as the copy: this commit flushes the WAL before it.
        db.run("SELECT pg_logical_emit_message(true, 'bench', '')");
    });
    assert_eq!(db.count("pgbench_accounts_ct WHERE operation$ = 'I'"), i64::from(rows));
    db.run("SET lock_timeout = '1min'");
    db.run("SELECT cdc_publish.drop_change_table('public', 'pgbench_accounts_ct')");
    elapsed
}
