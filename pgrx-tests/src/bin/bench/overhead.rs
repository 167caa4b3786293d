//! What log-based capture, and the library by itself, cost the application.
//!
//! Servers take short turns at the same work, and ratios are taken within a turn.

use std::fs;

use pg_cdc_tests::pgbench::TABLES;
use pg_cdc_tests::{Cluster, DATABASE, Session};

use crate::course::{create_slot, start_cluster, subscribe, touch_buffers};
use crate::{ROUNDS, Size, median, run_pgbench, run_pgbench_with, seconds, sync, tuned};

const TURNS: usize = 61;

pub fn run(size: Size) {
    println!("\nWhat the application loses, in percent of pgbench's throughput");
    library(size);
    throughput(size);
    quiet_table(size);
}

/// One server is started with and without it, since two differ by more than that.
fn library(size: Size) {
    let cluster = start_cluster();
    cluster.pgbench(&["-iq"]);
    let time = |libraries| {
        cluster.configure("shared_preload_libraries", libraries);
        cluster.restart();
        cluster.connect().run(
            "VACUUM (DISABLE_PAGE_SKIPPING) pgbench_accounts, pgbench_tellers, pgbench_branches",
        );
        run_pgbench(&cluster, DATABASE, size.of(1500))
    };
    let loss = |_| {
        let times = ["", "pg_cdc", "pg_cdc", ""].map(time);
        100.0 * (1.0 - (times[0] + times[3]) / (times[1] + times[2]))
    };
    let mut losses: Vec<_> = (0..TURNS / 3).map(loss).collect();
    losses.sort_by(f64::total_cmp);
    let [low, middle, high] = [1, 2, 3].map(|quarter| losses[quarter * losses.len() / 4]);
    println!(
        "{:30}{middle:10.1}  quartiles {low:.1} and {high:.1} (goal: 1 or less)",
        "library loaded"
    );
}

fn throughput(size: Size) {
    let plain = || tuned(Cluster::stock()).setting("wal_level", "logical").start_empty();
    let clusters @ [_, captured, audited] = &[plain(), start_cluster(), plain()];
    clusters.iter().for_each(touch_buffers);
    clusters.iter().for_each(|cluster| size.initialize(cluster, DATABASE));
    let (mut db, mut peer) = (captured.connect(), audited.connect());
    db.capture("bench", &TABLES);
    peer.run("CREATE SEQUENCE rsid");
    TABLES.iter().for_each(|table| sync::audit(&mut peer, table));

    // Two clients leave the worker no core of its own.
    let (transactions, mut losses) = (size.of(1000), [const { Vec::new() }; 3]);
    for turn in 0..TURNS {
        let mut times = [0.0; 3];
        for at in (0..3).map(|step| (turn + step) % 3) {
            times[at] = run_pgbench_with(
                &clusters[at],
                DATABASE,
                transactions,
                &["--client=2", "--jobs=2"],
            ) * 2.0;
            // What it has left undone counts too.
            if at == 1 {
                times[at] += seconds(|| db.wait_for_capture("bench"))
                    - seconds(|| db.wait_for_capture("bench"));
            }
        }
        (0..3).for_each(|at| losses[at].push(100.0 * (1.0 - times[0] / times[at])));
    }
    for table in TABLES.map(|table| format!("{table}_ct")) {
        assert_eq!(db.count(&table), peer.count(&table));
    }
    let [_, capture, trigger] = losses.map(median);
    println!("{:30}{capture:10.1}", "log-based capture");
    println!(
        "{:30}{trigger:10.1}  ratio {:.2} (goal: 0.5 or less)",
        "audit trigger",
        capture / trigger
    );
}

/// The processor time that the backends of a query's process ids have used.
fn cpu_seconds(db: &mut Session, pids: &str) -> f64 {
    let nanoseconds = |pid: &String| -> Option<f64> {
        fs::read_to_string(format!("/proc/{pid}/schedstat")).ok()?.split(' ').next()?.parse().ok()
    };
    nanoseconds(&db.value(pids)).expect("a process's statistics") / 1e9
}

/// Both read the same WAL at the same time.
fn quiet_table(size: Size) {
    const QUIET: &str = "CREATE TABLE quiet (id int PRIMARY KEY)";
    let (source, replica) = (start_cluster(), start_cluster());
    size.initialize(&source, DATABASE);
    let (mut db, mut far) = (source.connect(), replica.connect());
    db.run(&format!("{QUIET}; CREATE PUBLICATION bench FOR TABLE quiet"));
    db.capture("bench", &["quiet"]);
    create_slot(&mut db, "peer");
    far.run(QUIET);
    subscribe(&mut far, "peer", &source);
    far.run("ALTER SUBSCRIPTION peer ENABLE");
    let mut settle = |round: usize| {
        db.run(&format!("INSERT INTO quiet VALUES ({round})"));
        db.wait_for_value("SELECT max(id) FROM quiet_ct", &round.to_string());
        far.wait_for_value("SELECT max(id) FROM quiet", &round.to_string());
        let sender = cpu_seconds(&mut db, "SELECT pid FROM pg_stat_replication");
        [
            cpu_seconds(
                &mut db,
                "SELECT worker_pid FROM cdc_monitor.change_sets WHERE set_name = 'bench'",
            ),
            sender + cpu_seconds(&mut far, "SELECT pid FROM pg_stat_subscription"),
        ]
    };
    let mut totals = vec![settle(0)];
    for round in 1..=ROUNDS {
        run_pgbench(&source, DATABASE, size.of(20_000));
        totals.push(settle(round));
    }
    let [ours, peer] = [0, 1]
        .map(|side| median(totals.windows(2).map(|pair| pair[1][side] - pair[0][side]).collect()));
    println!(
        "Processor seconds for a quiet table beside pgbench: {ours:.3}, subscription {peer:.3}, ratio {:.2} (goal: 1 or less)",
        ours / peer
    );
}
