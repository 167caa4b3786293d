//! The time from a commit until a reader sees it, while 1,000 other transactions commit each second.
//!
//! The reader asks again and again: for a window and the row in it, or for the row in a replica.

use std::fs;

use pg_cdc_tests::{Background, Cluster, DEADLINE, Session};

use crate::course::{create_slot, start_cluster, subscribe};
use crate::{ROUNDS, Size, drain, median, seconds};

const SCHEMA: &str = "CREATE TABLE busy (id bigserial PRIMARY KEY, note text); CREATE TABLE probe (id int PRIMARY KEY)";

pub fn run(size: Size) {
    println!("\nFrom commit to visible, in ms");
    println!("{:30}{:>13}{:>13}{:>13}{:>13}", "", "window", "subscription", "ratio", "goal");
    for (commit, goal, probes) in [("on", 2.0, size.of(1000)), ("off", 0.1, size.of(100))] {
        let rounds: Vec<_> = (0..ROUNDS)
            .map(|_| [by_window(commit, probes), by_subscription(commit, probes)])
            .collect();
        for (name, share) in [("p50", 0.5), ("p99", 0.99)] {
            let [ours, peer] = [0, 1].map(|side| {
                let percentile =
                    |times: &Vec<f64>| times[((times.len() - 1) as f64 * share) as usize];
                1e3 * median(rounds.iter().map(|round| percentile(&round[side])).collect())
            });
            println!(
                "{:30}{ours:13.2}{peer:13.2}{:13.2}{goal:13.2}",
                format!("{name}, synchronous_commit {commit}"),
                ours / peer
            );
        }
    }
}

/// Returns the times in order. `look` is a query for the probe whose id follows it.
fn probe(
    source: &Cluster,
    commit: &str,
    probes: u32,
    reader: &mut Session,
    look: &str,
    then: &str,
) -> Vec<f64> {
    let script = source.directory().join("busy.sql");
    fs::write(&script, "INSERT INTO busy (note) VALUES ('a note')").expect("write a script");
    let mut pgbench = source.command("pgbench");
    pgbench.env("PGOPTIONS", format!("-c synchronous_commit={commit}"));
    let mut load = Background::spawn(
        pgbench
            .args(["-n", "-M", "prepared", "--rate=1000", "--client=4", "--time=3600", "-f"])
            .arg(script),
    );
    let mut db = source.connect();
    db.run(&format!("SET synchronous_commit = {commit}"));
    reader.run("SET synchronous_commit = off");
    db.wait_for_value("SELECT count(*) > 100 FROM busy", "t");
    let mut times: Vec<_> = (0..probes)
        .map(|id| {
            // At a moment that has nothing to do with the last one.
            db.run("SELECT pg_sleep(0.005 + 0.005 * random())");
            db.run(&format!("INSERT INTO probe VALUES ({id})"));
            let (began, look) = (std::time::Instant::now(), format!("{look} {id}"));
            let elapsed = seconds(|| {
                while reader.rows(&look).last().is_none_or(|row| row != "seen") {
                    assert!(began.elapsed() < DEADLINE, "a probe is lost");
                }
            });
            reader.run(then);
            elapsed
        })
        .collect();
    assert!(load.is_running());
    times.sort_by(f64::total_cmp);
    times
}

fn by_window(commit: &str, probes: u32) -> Vec<f64> {
    let source = start_cluster();
    let mut db = source.connect();
    db.run(SCHEMA);
    db.capture("s", &["busy", "probe"]);
    db.subscribe("s", "s", &["busy", "probe"]);
    let look = "SELECT cdc_subscribe.extend_window('s'); SELECT 'seen' FROM s_probe WHERE id =";
    let times =
        probe(&source, commit, probes, &mut db, look, "SELECT cdc_subscribe.purge_window('s')");
    drain::stop(&mut db, "s");
    times
}

fn by_subscription(commit: &str, probes: u32) -> Vec<f64> {
    let (source, replica) = (start_cluster(), start_cluster());
    let (mut db, mut reader) = (source.connect(), replica.connect());
    db.run(&format!("{SCHEMA}; CREATE PUBLICATION bench FOR ALL TABLES"));
    create_slot(&mut db, "peer");
    reader.run(SCHEMA);
    subscribe(&mut reader, "peer", &source);
    reader.run("ALTER SUBSCRIPTION peer ENABLE");
    db.wait_for_value("SELECT state FROM pg_stat_replication", "streaming");
    probe(&source, commit, probes, &mut reader, "SELECT 'seen' FROM probe WHERE id =", "")
}
