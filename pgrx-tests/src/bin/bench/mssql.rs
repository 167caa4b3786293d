//! SQL Server's layout against Oracle's, and the cost of a small range with many rows retained.

use pg_cdc_tests::pgbench::TABLES;
use pg_cdc_tests::{Cluster, DATABASE, Session};

use crate::backlog::{self, Backlog};
use crate::{ROUNDS, Size, median, merge, seconds, tuned};

const RANGE_ROUNDS: usize = 101;
const RANGE_ROWS: u32 = 100;
const ROWS_PER_TRANSACTION: u32 = 10_000;

const SCAN: &str = "SELECT sys.sp_cdc_scan()";
const STOP: &str = "SELECT sys.sp_cdc_stop_job()";

pub fn run(size: Size) {
    println!(
        "\nDraining a backlog in each layout, in source changes a second (goal: a ratio of 0.8)"
    );
    println!("{:30}{:>12}{:>12}{:>8}", "", "SQL Server", "Oracle", "ratio");
    backlog::usual(size).iter().for_each(|backlog| capture(backlog, size));
    small_range(size);
    net_changes(size);
}

fn start() -> (Cluster, Session) {
    let cluster = tuned(Cluster::builder()).setting("pg_cdc.max_held_wal", "-1").start();
    let mut db = cluster.connect();
    db.run("CREATE EXTENSION pg_cdc_mssql; SELECT sys.sp_cdc_enable_db()");
    (cluster, db)
}

fn enable(db: &mut Session, table: &str) {
    db.run(&format!(
        "SELECT sys.sp_cdc_enable_table('public', '{table}', '{table}', role_name => NULL)"
    ));
}

/// Each layout has its own server, so that neither reads the WAL that the other writes.
fn capture(backlog: &Backlog, size: Size) {
    let [(ours, mut instances), (theirs, mut tables)] = [start(), start()];
    [&ours, &theirs].into_iter().for_each(|cluster| size.initialize(cluster, DATABASE));
    tables.create_set("bench");
    for table in TABLES {
        enable(&mut instances, table);
        tables.publish("bench", table);
    }
    let mut times = [Vec::new(), Vec::new()];
    for round in 1..=ROUNDS as u32 {
        instances.run(STOP);
        (backlog.write)(&ours);
        instances.run("CHECKPOINT");
        times[0].push(seconds(|| {
            instances.run("SELECT sys.sp_cdc_start_job()");
            instances.run(SCAN);
        }));
        // An update that adds zero has no rows in this layout.
        let idle = instances.count("pgbench_history WHERE delta = 0");
        let rows: i64 =
            TABLES.map(|table| instances.count(&format!("cdc.{table}_ct"))).iter().sum();
        assert_eq!(rows + 6 * idle, (round * backlog.change_rows()).into());
        assert_eq!(
            instances.count(r"cdc.lsn_time_mapping WHERE tran_id <> '\x00'"),
            instances.count("pgbench_history").max(round.into())
        );

        tables.disable_set("bench");
        (backlog.write)(&theirs);
        tables.run("CHECKPOINT");
        times[1].push(seconds(|| {
            tables.enable_set("bench");
            tables.wait_for_capture("bench");
        }));
        let rows: i64 = TABLES.map(|table| tables.count(&format!("{table}_ct"))).iter().sum();
        assert_eq!(rows, (round * backlog.change_rows()).into());
    }
    let changes = backlog.changes();
    let [ours, theirs] = times.map(|times| changes / median(times));
    println!("{:30}{ours:12.0}{theirs:12.0}{:8.2}", backlog.name, ours / theirs);
}

fn insert(db: &mut Session, table: &str, rows: u32) {
    db.run(&format!("INSERT INTO {table} SELECT i, i, 'a note' FROM generate_series(1, {rows}) i"));
}

fn small_range(size: Size) {
    let retained = [("few", size.of(100_000)), ("many", size.of(10_000_000))];
    let (_cluster, mut db) = start();
    for (name, rows) in retained {
        db.run(&format!("CREATE TABLE {name} (id int, balance int, note text)"));
        enable(&mut db, name);
        for done in (0..rows).step_by(ROWS_PER_TRANSACTION as usize) {
            insert(&mut db, name, ROWS_PER_TRANSACTION.min(rows - done));
        }
    }
    db.run(SCAN);
    db.run("CHECKPOINT");
    let mut poll = |name: &str| {
        let last = db.value("SELECT sys.fn_cdc_get_max_lsn()");
        insert(&mut db, name, RANGE_ROWS);
        db.run(SCAN);
        let read = format!(
            "SELECT * FROM cdc.fn_cdc_get_all_changes_{name}(sys.fn_cdc_increment_lsn('{last}'), sys.fn_cdc_get_max_lsn(), 'all')"
        );
        seconds(|| assert_eq!(db.query(&read).len(), RANGE_ROWS as usize))
    };
    let (few, many) = (0..RANGE_ROUNDS).map(|_| (poll("few"), poll("many"))).unzip();
    let (few, many) = (median(few) * 1e3, median(many) * 1e3);
    println!("\nA range of {RANGE_ROWS} rows, in ms (goal: a ratio under 2)");
    println!("{:30}{:>12}{:>12}{:>8}", "rows retained", retained[0].1, retained[1].1, "ratio");
    println!("{:30}{few:12.2}{many:12.2}{:8.2}", "all changes", many / few);
}

fn net_changes(size: Size) {
    let (_cluster, mut db) = start();
    merge::track_accounts(&mut db, size.rows());
    enable(&mut db, "accounts");
    merge::change_accounts(&mut db, size.rows());
    db.run(SCAN);
    db.wait_for_capture("bench");
    db.extend_window("bench");
    db.run("VACUUM ANALYZE");
    db.run(SCAN);
    db.wait_for_capture("bench");

    println!("\nNet changes of {} change rows, in seconds", db.count("cdc.accounts_ct"));
    println!("{:30}{:>10}{:>10}{:>10}{:>8}", "", "function", "net view", "speed-up", "goal");
    let view = "SELECT id, name, balance, changed, operation$ = 'D' FROM bench_accounts_net";
    for option in ["all", "all with mask", "all with merge"] {
        let function = format!(
            "cdc.fn_cdc_get_net_changes_accounts(sys.fn_cdc_get_min_lsn('accounts'), sys.fn_cdc_get_max_lsn(), '{option}')"
        );
        let read =
            |relation: &str| format!("EXPLAIN (ANALYZE, TIMING OFF) SELECT * FROM {relation}");
        merge::compare(&mut db, option, 1.0, |_| [read(&function), read("bench_accounts_net")]);
        db.assert_same_rows(
            view,
            &format!("SELECT id, name, balance, changed, __$operation = 1 FROM {function}"),
        );
    }
}
