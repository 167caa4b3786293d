//! The time that a small window takes with many rows retained, against the same with few.

use pg_cdc_tests::{Cluster, Session};

use crate::{Size, median, seconds, tuned};

const ROUNDS: usize = 101;
const WINDOW_ROWS: u32 = 100;
const ROWS_PER_TRANSACTION: u32 = 10_000;

pub fn run(size: Size) {
    let retained = [("few", size.of(100_000)), ("many", size.of(10_000_000))];
    println!("\nExtend, read and purge of {WINDOW_ROWS} rows, in ms (goal: a ratio under 2)");
    println!("{:30}{:>12}{:>12}{:>8}", "rows retained", retained[0].1, retained[1].1, "ratio");
    for (mode, source) in [("log-based", "hotlog_source"), ("synchronous", "sync_source")] {
        let cluster = tuned(Cluster::builder()).start();
        let mut db = cluster.connect();
        // A flush would add the same to both sides, and flatter the ratio.
        db.run("SET synchronous_commit = off");
        for (name, rows) in retained {
            retain(&mut db, name, source, rows);
        }
        db.run("CHECKPOINT");
        let (few, many) =
            (0..ROUNDS).map(|_| (cycle(&mut db, "few"), cycle(&mut db, "many"))).unzip();
        for (name, rows) in retained {
            let added = ROUNDS as i64 * i64::from(WINDOW_ROWS);
            assert_eq!(db.count(&format!("{name}_ct")), i64::from(rows) + added);
        }
        let (few, many) = (median(few) * 1e3, median(many) * 1e3);
        println!("{mode:30}{few:12.2}{many:12.2}{:8.2}", many / few);
    }
}

/// Makes a table, a set and a subscription of one name, with `rows` changes behind the window.
fn retain(db: &mut Session, name: &str, source: &str, rows: u32) {
    db.run(&format!("CREATE TABLE {name} (id int, balance int, note text)"));
    db.run(&format!("SELECT cdc_publish.create_change_set('{name}', NULL, '{source}')"));
    db.publish(name, name);
    db.enable_set(name);
    db.subscribe(name, name, &[name]);
    for done in (0..rows).step_by(ROWS_PER_TRANSACTION as usize) {
        insert(db, name, ROWS_PER_TRANSACTION.min(rows - done));
    }
    db.wait_for_capture(name);
    db.extend_window(name);
    db.purge_window(name);
}

fn insert(db: &mut Session, table: &str, rows: u32) {
    db.run(&format!("INSERT INTO {table} SELECT i, i, 'a note' FROM generate_series(1, {rows}) i"));
}

fn cycle(db: &mut Session, name: &str) -> f64 {
    insert(db, name, WINDOW_ROWS);
    db.wait_for_capture(name);
    seconds(|| {
        db.extend_window(name);
        assert_eq!(db.query(&format!("SELECT * FROM {name}_{name}")).len(), WINDOW_ROWS as usize);
        db.purge_window(name);
    })
}
