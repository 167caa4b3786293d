//! Measures pg_cdc against what PostgreSQL offers without it, in the same run.

mod apply;
mod backlog;
mod chart;
mod course;
mod drain;
mod latency;
mod merge;
mod mssql;
mod overhead;
mod queues;
mod refresh;
mod replication;
mod retention;
mod scale;
mod sync;
mod windows;

use std::process::ExitCode;
use std::time::Instant;
use std::{env, fs};

use pg_cdc_tests::{Cluster, ClusterBuilder, server_major};

type Part = fn(Size);

const PARTS: [(&str, Part); 14] = [
    ("drain", drain::run),
    ("shapes", drain::shapes),
    ("latency", latency::run),
    ("overhead", overhead::run),
    ("retention", retention::run),
    ("sync", sync::run),
    ("refresh", refresh::run),
    ("windows", windows::run),
    ("merge", merge::run),
    ("mssql", mssql::run),
    ("apply", apply::run),
    ("queues", queues::run),
    ("replication", replication::run),
    ("scale", scale::run),
];
/// A figure is the median of at least this many.
const ROUNDS: usize = 3;

/// How much of the full workload to run.
#[derive(Clone, Copy)]
struct Size {
    percent: u32,
}

impl Size {
    fn of(self, full: u32) -> u32 {
        (u64::from(full) * u64::from(self.percent)).div_ceil(100) as u32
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

fn print_race_heading(title: &str, ours: &str) {
    println!("\n{title}, in source changes a second");
    println!("{:30}{ours:>13}{:>13}{:>13}{:>13}", "", "subscription", "ratio", "goal");
}

fn print_race(group: &'static str, name: &str, [ours, peer]: [f64; 2], goal: f64) {
    println!("{name:30}{ours:13.0}{peer:13.0}{:13.2}{goal:13.2}", ours / peer);
    chart::add(group, name, ours / peer);
}

fn option(name: &str) -> Option<String> {
    env::args().skip_while(|argument| argument != name).nth(1)
}

/// Whether a backlog is to be run.
fn is_chosen(name: &str) -> bool {
    option("--backlog").is_none_or(|part| name.contains(&part))
}

fn parse_arguments() -> Option<(Vec<Part>, Size)> {
    let (mut parts, mut arguments) = (Vec::new(), env::args().skip(1));
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "--percent" | "--backlog" | "--chart" => _ = arguments.next()?,
            name => parts.push(PARTS.iter().find(|(known, _)| *known == name)?.1),
        }
    }
    if parts.is_empty() {
        parts.extend(PARTS.map(|(_, part)| part));
    }
    let percent = option("--percent").map_or(Some(100), |given| given.parse().ok())?;
    (1..=1000).contains(&percent).then_some((parts, Size { percent }))
}

fn main() -> ExitCode {
    let Some((parts, size)) = parse_arguments() else {
        let names = PARTS.map(|(name, _)| format!("[{name}]")).join(" ");
        eprintln!("usage: bench {names} [--percent 1..1000] [--backlog TEXT] [--chart FILE]");
        return ExitCode::FAILURE;
    };
    println!("PostgreSQL {}, {}% size", server_major(), size.percent);
    parts.into_iter().for_each(|part| part(size));
    option("--chart").inspect(|path| fs::write(path, chart::draw()).expect("write the chart"));
    ExitCode::SUCCESS
}
