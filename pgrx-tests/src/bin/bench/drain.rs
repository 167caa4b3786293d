//! How fast a backlog of WAL is drained: by a change set, and by a built-in subscription.
//!
//! The subscription goes first and writes to a cluster of its own, so both read the same WAL and
//! neither reads what the other wrote.

use pg_cdc_tests::pgbench::TABLES;
use pg_cdc_tests::{Cluster, DATABASE, Session};

use crate::{Size, run_pgbench, seconds, tuned};

struct Backlog<'a> {
    name: String,
    /// Rows inserted and updated in the source.
    inserts: u32,
    updates: u32,
    write: &'a dyn Fn(&Cluster),
}

pub fn run(size: Size) {
    let (transactions, rows) = (size.of(100_000), size.rows());
    let bulk_insert = format!(
        "INSERT INTO pgbench_accounts
         SELECT last + n, 1, 0, ''
         FROM (SELECT max(aid) FROM pgbench_accounts) a (last), generate_series(1, {rows}) n"
    );
    let backlogs = [
        Backlog {
            name: format!("{transactions} pgbench transactions"),
            inserts: transactions,
            updates: 3 * transactions,
            write: &|source| _ = run_pgbench(source, DATABASE, transactions),
        },
        Backlog {
            name: format!("one UPDATE of {rows} rows"),
            inserts: 0,
            updates: rows,
            write: &|source| source.connect().run(&size.bulk_update()),
        },
        Backlog {
            name: format!("one INSERT of {rows} rows"),
            inserts: rows,
            updates: 0,
            write: &|source| source.connect().run(&bulk_insert),
        },
    ];

    println!("\nDraining a backlog, in source changes a second (goal: a ratio of 2 or more)");
    println!("{:30}{:>14}{:>14}{:>8}", "", "pg_cdc", "subscription", "ratio");
    for backlog in &backlogs {
        measure(backlog, size);
    }
}

fn measure(backlog: &Backlog, size: Size) {
    let (source, replica) = (start_cluster(size), start_cluster(size));
    let mut db = source.connect();
    db.create_set("bench");
    for table in TABLES {
        db.publish("bench", table);
    }
    db.run(&format!("CREATE PUBLICATION bench FOR TABLE finish_line, {}", TABLES.join(", ")));
    replica.connect().run(&format!(
        "CREATE SUBSCRIPTION bench CONNECTION $${}$$ PUBLICATION bench
         WITH (enabled = off, copy_data = off, binary = on, streaming = on)",
        source.conninfo(DATABASE)
    ));
    (backlog.write)(&source);
    db.run("INSERT INTO finish_line VALUES (true)");

    let subscription = drain_by_subscription(&mut db, &replica);
    drop(replica);
    let capture = drain_by_capture(&mut db, backlog);

    let changes = f64::from(backlog.inserts + backlog.updates);
    println!(
        "{:30}{:14.0}{:14.0}{:8.2}",
        backlog.name,
        changes / capture,
        changes / subscription,
        subscription / capture
    );
}

fn start_cluster(size: Size) -> Cluster {
    let cluster = tuned(Cluster::builder())
        // Only so that the run does not idle: the subscription's launcher is not timed.
        .setting("wal_retrieve_retry_interval", "100ms")
        .start();
    size.initialize(&cluster, DATABASE);
    let mut db = cluster.connect();
    db.run("CREATE TABLE finish_line (crossed boolean)");
    cluster
}

fn drain_by_subscription(source: &mut Session, replica: &Cluster) -> f64 {
    let mut replica = replica.connect();
    source.run("CHECKPOINT");
    replica.run("CHECKPOINT");
    replica.run("ALTER SUBSCRIPTION bench ENABLE");
    replica.wait_for_value("SELECT count(pid) > 0 FROM pg_stat_subscription", "t");
    let elapsed = seconds(|| replica.wait_for_value("TABLE finish_line", "t"));
    for table in TABLES {
        let digest = format!("SELECT count(*), sum(hashtext(t::text)) FROM {table} t");
        assert_eq!(replica.value(&digest), source.value(&digest), "{table}");
    }
    elapsed
}

fn drain_by_capture(source: &mut Session, backlog: &Backlog) -> f64 {
    source.run("CHECKPOINT");
    let elapsed = seconds(|| {
        source.enable_set("bench");
        source.wait_for_capture("bench");
    });
    let rows = TABLES.map(|table| source.count(&format!("{table}_ct")));
    let expected = backlog.inserts + 2 * backlog.updates;
    assert_eq!(rows.iter().sum::<i64>(), expected.into(), "change rows");
    elapsed
}
