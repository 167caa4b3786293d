//! Runs a log-based set for a long time under pgbench, DDL, purges, subscribers and kills. At the
//! end the replicas must equal their sources, and nothing may have grown.
//!
//! The first four fifths of the run are the storm, with the kills. The calm that follows is for
//! memory, since a process that keeps being killed cannot show a leak.

mod actors;
mod ddl;
mod measures;
mod storm;
mod subscriber;

use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, thread};

use pg_cdc_tests::{Background, Cluster, server_major, wait_until};

use actors::Actors;
use storm::Storm;

const USAGE: &str = "usage: soak [--minutes 1..] [--kills 0..]";

const SET: &str = "soak";
/// Transactions a second.
const RATE: u32 = 300;
/// Each with the pause between its windows.
const SUBSCRIBERS: [(&str, Duration); 2] =
    [("fast", Duration::from_millis(250)), ("slow", Duration::from_secs(4))];
const PURGE_PACE: Duration = Duration::from_secs(13);
const VACUUM_PACE: Duration = Duration::from_secs(10);
const SAMPLE_PACE: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

fn parse_arguments() -> Option<(u32, u32)> {
    let (mut minutes, mut kills) = (20, 200);
    let mut arguments = env::args().skip(1);
    while let Some(argument) = arguments.next() {
        match argument.as_str() {
            "--minutes" => minutes = arguments.next()?.parse().ok()?,
            "--kills" => kills = arguments.next()?.parse().ok()?,
            _ => return None,
        }
    }
    (minutes > 0).then_some((minutes, kills))
}

fn set_up() -> Cluster {
    let cluster = Cluster::builder()
        .setting("pg_cdc.segment_size", "256kB")
        .setting("pg_cdc.purge_interval", "2s")
        .setting("pg_cdc.max_held_wal", "1MB")
        .start();
    cluster.pgbench(&["-iq"]);
    let mut db = cluster.connect();
    db.run("ALTER TABLE pgbench_history ADD hid bigserial PRIMARY KEY");
    db.run(ddl::TABLES);
    db.capture(SET, &subscriber::TABLES.map(|(table, _)| table));
    db.run(&format!("SELECT cdc_publish.alter_change_set('{SET}', retention => '3 seconds')"));
    db.run(subscriber::IMAGE_FUNCTION);
    for (name, _) in SUBSCRIBERS {
        subscriber::create(&mut db, name);
    }
    cluster
}

/// Keeps pgbench and the storm going until `end`.
fn drive(cluster: &Cluster, actors: &Actors, storm: &mut Storm, end: Instant) {
    let arguments = ["-n", "-c2", "-Mprepared", "-T86400", "-R", &RATE.to_string()];
    let start_pgbench = || Background::spawn(cluster.command("pgbench").args(arguments));
    let mut pgbench = start_pgbench();
    while Instant::now() < end {
        actors.assert_running();
        storm.advance(cluster);
        if !pgbench.is_running() {
            pgbench = start_pgbench();
        }
        thread::sleep(POLL_INTERVAL);
    }
}

fn main() -> ExitCode {
    let Some((minutes, kills)) = parse_arguments() else {
        eprintln!("{USAGE}");
        return ExitCode::FAILURE;
    };
    println!("PostgreSQL {}, {minutes} minutes, {kills} kills", server_major());
    let cluster = set_up();

    let (start, length) = (Instant::now(), Duration::from_secs(60) * minutes);
    let mut storm = Storm::new(start, length * 4 / 5, kills);
    let mut samples = Vec::new();
    thread::scope(|scope| {
        let mut actors = Actors::new(scope, &cluster);
        actors.add("ddl", ddl::PACE, |db| ddl::tick(db, length));
        for (name, pace) in SUBSCRIBERS {
            actors.add(name, pace, move |db| subscriber::load_window(db, name));
        }
        actors.add("purge", PURGE_PACE, |db| {
            db.try_run(&format!("SELECT cdc_publish.purge_change_set('{SET}')"))
        });
        // As a DBA's cron job would: each crash loses the statistics that autovacuum goes by.
        actors.add("vacuum", VACUUM_PACE, |db| db.try_run("VACUUM (SKIP_LOCKED)"));
        actors.add("sampler", SAMPLE_PACE, |db| {
            samples.push(measures::sample(db, start.elapsed().div_duration_f64(length))?);
            Ok(())
        });
        drive(&cluster, &actors, &mut storm, start + length);
    });

    let mut db = cluster.connect();
    // A backend may still be committing for a client that has gone.
    wait_until("pgbench's sessions to end", || {
        db.count("pg_stat_activity WHERE application_name = 'pgbench'") == 0
    });
    db.wait_for_capture(SET);
    for (name, _) in SUBSCRIBERS {
        subscriber::load_window(&mut db, name).expect("the last window");
        subscriber::assert_replica(&mut db, name);
    }
    let (transactions, steps) = (db.count("pgbench_history"), ddl::steps(&mut db, length));
    println!("Both replicas equal their sources, and the set never stopped.");
    println!("{transactions} pgbench transactions, {steps} schema changes\n{storm}\n");
    let is_flat = measures::report(&samples);

    assert_eq!(storm.kills(), kills, "too little time for the kills");
    let offered = i64::from(RATE * 60 * minutes);
    assert!(transactions > offered / 2, "pgbench ran less than half of the time");
    if is_flat { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
