//! Measures pg_cdc against what PostgreSQL offers without it, in the same run.

mod apply;
mod drain;
mod merge;
mod mssql;
mod queues;
mod refresh;
mod replication;
mod sync;
mod windows;

use std::env;
use std::process::ExitCode;
use std::time::Instant;

use pg_cdc_tests::{Cluster, ClusterBuilder, server_major};

const USAGE: &str = "usage: bench [drain] [sync] [refresh] [windows] [merge] [mssql] [apply] [queues] [replication] [--percent 1..100]";

/// How much of the full workload to run.
#[derive(Clone, Copy)]
struct Size {
    percent: u32,
}

impl Size {
    fn of(self, full: u32) -> u32 {
        (full * self.percent).div_ceil(100)
    }

    /// The number of rows in a bulk statement.
    fn rows(self) -> u32 {
        self.of(1_000_000)
    }

    fn bulk_update(self) -> String {
        let rows = self.rows();
        format!("UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid <= {rows}")
    }

    /// Creates pgbench's tables, with primary keys and at least [`Self::rows`] accounts.
    fn initialize(self, cluster: &Cluster, database: &str) {
        cluster.pgbench(&["-iq", "-s", &self.of(10).to_string(), database]);
    }
}

/// Settings for every server: durable, and with no background work at unplanned moments.
fn tuned(builder: ClusterBuilder) -> ClusterBuilder {
    builder
        .setting("fsync", "on")
        .setting("shared_buffers", "1GB")
        .setting("max_wal_size", "16GB")
        .setting("checkpoint_timeout", "1h")
        .setting("autovacuum", "off")
}

/// Runs pgbench's standard transactions from one client, and returns the seconds that they took.
fn run_pgbench(cluster: &Cluster, database: &str, transactions: u32) -> f64 {
    run_pgbench_with(cluster, database, transactions, &[])
}

fn run_pgbench_with(cluster: &Cluster, database: &str, transactions: u32, more: &[&str]) -> f64 {
    let conninfo = format!("dbname={database} options='-c synchronous_commit=off'");
    let count = transactions.to_string();
    let report =
        cluster.pgbench(&[more, &["-n", "-M", "prepared", "-t", &count, &conninfo]].concat());
    let rate: f64 = report
        .lines()
        .find_map(|line| line.strip_prefix("tps = ")?.split(' ').next()?.parse().ok())
        .expect("a rate in pgbench's report");
    f64::from(transactions) / rate
}

fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

type Part = fn(Size);

fn parse_arguments() -> Option<(Vec<Part>, Size)> {
    let mut parts: Vec<Part> = Vec::new();
    let mut percent = 100;
    let mut arguments = env::args().skip(1);
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "drain" => parts.push(drain::run),
            "sync" => parts.push(sync::run),
            "refresh" => parts.push(refresh::run),
            "merge" => parts.push(merge::run),
            "mssql" => parts.push(mssql::run),
            "apply" => parts.push(apply::run),
            "queues" => parts.push(queues::run),
            "replication" => parts.push(replication::run),
            "windows" => parts.push(windows::run),
            "--percent" => percent = arguments.next()?.parse().ok()?,
            _ => return None,
        }
    }
    if parts.is_empty() {
        parts = vec![
            drain::run,
            sync::run,
            refresh::run,
            windows::run,
            merge::run,
            mssql::run,
            apply::run,
            queues::run,
            replication::run,
        ];
    }
    let valid = (1..=100).contains(&percent);
    valid.then_some((parts, Size { percent }))
}

fn main() -> ExitCode {
    let Some((parts, size)) = parse_arguments() else {
        eprintln!("{USAGE}");
        return ExitCode::FAILURE;
    };
    println!("PostgreSQL {}, {}% size", server_major(), size.percent);
    for part in parts {
        part(size);
    }
    ExitCode::SUCCESS
}
