//! How fast a backlog of WAL is drained: by a local change set, by one on a staging server, by a
//! built-in subscription, and by `pg_recvlogical`, which stores nothing.
//!
//! The local set goes last, so all read the same WAL and none reads what another wrote.

use pg_cdc_tests::pgbench::TABLES;
use pg_cdc_tests::{Cluster, DATABASE, Session};

use crate::{Size, run_pgbench, seconds, tuned};

pub struct Backlog {
    pub name: String,
    /// Rows inserted and updated in the source.
    pub inserts: u32,
    pub updates: u32,
    pub write: Box<dyn Fn(&Cluster)>,
}

pub fn backlogs(size: Size) -> [Backlog; 3] {
    let (transactions, rows) = (size.of(100_000), size.rows());
    let bulk_insert = format!(
        "INSERT INTO pgbench_accounts
         SELECT last + n, 1, 0, ''
         FROM (SELECT max(aid) FROM pgbench_accounts) a (last), generate_series(1, {rows}) n"
    );
    [
        Backlog {
            name: format!("{transactions} pgbench transactions"),
            inserts: transactions,
            updates: 3 * transactions,
            write: Box::new(move |source| _ = run_pgbench(source, DATABASE, transactions)),
        },
        Backlog {
            name: format!("one UPDATE of {rows} rows"),
            inserts: 0,
            updates: rows,
            write: Box::new(move |source| source.connect().run(&size.bulk_update())),
        },
        Backlog {
            name: format!("one INSERT of {rows} rows"),
            inserts: rows,
            updates: 0,
            write: Box::new(move |source| source.connect().run(&bulk_insert)),
        },
    ]
}

pub fn run(size: Size) {
    println!("\nDraining a backlog, in source changes a second");
    let titles = [
        "local",
        "remote",
        "subscription",
        "recvlogical",
        "local/sub",
        "remote/sub",
        "remote/recv",
    ];
    println!("{:30}{}", "", titles.map(|title| format!("{title:>13}")).concat());
    println!("{:82}{:13.2}{:13.2}{:13.2}", "goal, at least", 2.0, 1.5, 0.7);
    for backlog in &backlogs(size) {
        measure(backlog, size);
    }
}

fn measure(backlog: &Backlog, size: Size) {
    let (source, replica) = (start_cluster(size), start_cluster(size));
    let mut db = source.connect();
    db.create_set("bench");
    let mut staging = replica.connect();
    staging.run(&format!(
        "SELECT cdc_publish.create_autolog_change_source('far', NULL, $${}$$);
         SELECT cdc_publish.create_change_set('bench', NULL, 'far')",
        source.conninfo(DATABASE)
    ));
    for table in TABLES {
        db.publish("bench", table);
        staging.publish("bench", table);
    }
    subscribe(&source, &replica);
    db.run("SELECT pg_create_logical_replication_slot('discarded', 'pgoutput')");
    (backlog.write)(&source);
    db.run("INSERT INTO finish_line VALUES (true)");

    let subscription = drain_by_subscription(&mut db, &replica);
    let stream = discard_stream(&source);
    let remote = drain_by_capture(&mut staging, backlog, 1);
    drop(replica);
    let local = drain_by_capture(&mut db, backlog, 1);

    let changes = f64::from(backlog.inserts + backlog.updates);
    let rates =
        [local, remote, subscription, stream].map(|time| format!("{:13.0}", changes / time));
    let ratios = [subscription / local, subscription / remote, stream / remote];
    println!(
        "{:30}{}{}",
        backlog.name,
        rates.concat(),
        ratios.map(|ratio| format!("{ratio:13.2}")).concat()
    );
}

/// Makes a subscription that is disabled.
pub fn subscribe(source: &Cluster, replica: &Cluster) {
    source
        .connect()
        .run(&format!("CREATE PUBLICATION bench FOR TABLE finish_line, {}", TABLES.join(", ")));
    replica.connect().run(&format!(
        "CREATE SUBSCRIPTION bench CONNECTION $${}$$ PUBLICATION bench
         WITH (enabled = off, copy_data = off, binary = on, streaming = on)",
        source.conninfo(DATABASE)
    ));
}

pub fn digest(table: &str) -> String {
    format!("SELECT count(*), sum(hashtext(t::text)) FROM {table} t")
}

/// Receives the stream with the options that a staging server asks for.
fn discard_stream(source: &Cluster) -> f64 {
    let mut db = source.connect();
    let end = db.value("SELECT pg_current_wal_flush_lsn()");
    let mut command = source.command("pg_recvlogical");
    command.args([
        "--start",
        "--slot=discarded",
        "--file=/dev/null",
        "--dbname",
        DATABASE,
        "--endpos",
        &end,
    ]);
    for option in ["proto_version=2", "streaming=on", "binary=true", "publication_names=bench"] {
        command.args(["--option", option]);
    }
    let elapsed = seconds(|| assert!(command.status().expect("run pg_recvlogical").success()));
    db.wait_for_value(
        &format!("SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots WHERE slot_name = 'discarded'"),
        "t",
    );
    elapsed
}

pub fn start_cluster(size: Size) -> Cluster {
    let cluster = tuned(Cluster::builder())
        // Only so that the run does not idle: the subscription's launcher is not timed.
        .setting("wal_retrieve_retry_interval", "100ms")
        .start();
    size.initialize(&cluster, DATABASE);
    let mut db = cluster.connect();
    db.run("CREATE TABLE finish_line (crossed boolean)");
    cluster
}

pub fn drain_by_subscription(source: &mut Session, replica: &Cluster) -> f64 {
    let mut replica = replica.connect();
    source.run("CHECKPOINT");
    replica.run("CHECKPOINT");
    replica.run("ALTER SUBSCRIPTION bench ENABLE");
    replica.wait_for_value("SELECT count(pid) > 0 FROM pg_stat_subscription", "t");
    let elapsed = seconds(|| replica.wait_for_value("TABLE finish_line", "t"));
    for table in TABLES {
        assert_eq!(replica.value(&digest(table)), source.value(&digest(table)), "{table}");
    }
    elapsed
}

/// `round` counts the times that the backlog has been written.
pub fn drain_by_capture(db: &mut Session, backlog: &Backlog, round: u32) -> f64 {
    db.run("CHECKPOINT");
    let elapsed = seconds(|| {
        db.enable_set("bench");
        db.wait_for_capture("bench");
    });
    let rows = TABLES.map(|table| db.count(&format!("{table}_ct")));
    let expected = round * (backlog.inserts + 2 * backlog.updates);
    assert_eq!(rows.iter().sum::<i64>(), expected.into(), "change rows");
    elapsed
}
