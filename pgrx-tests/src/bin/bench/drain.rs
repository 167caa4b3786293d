//! How fast a backlog of WAL is drained: by a local change set, by one on a staging server, by a
//! built-in subscription, and by `pg_recvlogical`, which stores nothing.

use pg_cdc_tests::{Cluster, DATABASE, Session};

use crate::backlog;
use crate::course::{Course, create_slot};
use crate::{ROUNDS, Size, chart, seconds};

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
    println!("{:82}{:13.2}{:13.2}{:13.2}", "goal, at least", 3.0, 1.5, 0.7);
    for backlog in &backlog::usual(size) {
        let course = &Course::new(backlog);
        let link = course.source.conninfo(DATABASE);
        course.other.connect().run(&format!(
            "SELECT cdc_publish.create_autolog_change_source('far', NULL, $${link}$$)"
        ));
        create_sets(course, &course.source, "hotlog_source");
        create_sets(course, &course.other, "far");
        (0..ROUNDS).for_each(|round| {
            create_slot(&mut course.source.connect(), &format!("discarded{round}"))
        });
        course.write();
        let end = course.source.connect().value("SELECT pg_current_wal_flush_lsn()");
        let rates @ [local, remote, subscription, stream] = course.race([
            &|round| by_capture(course, &course.source, round),
            &|round| by_capture(course, &course.other, round),
            &|round| course.by_subscription(round),
            &|round| discard_stream(&course.source, round, &end),
        ]);
        let ratios = [local / subscription, remote / subscription, remote / stream];
        println!(
            "{:30}{}{}",
            backlog.name,
            rates.map(|rate| format!("{rate:13.0}")).concat(),
            ratios.map(|ratio| format!("{ratio:13.2}")).concat()
        );
        chart::add("Local capture", &backlog.name, ratios[0]);
        chart::add("Capture on a staging server", &backlog.name, ratios[1]);
    }
}

pub fn shapes(size: Size) {
    crate::print_race_heading("Draining other backlogs", "local");
    for backlog in &backlog::other_shapes(size) {
        let course = &Course::new(backlog);
        create_sets(course, &course.source, "hotlog_source");
        course.write();
        let rates = course.race([&|round| by_capture(course, &course.source, round), &|round| {
            course.by_subscription(round)
        }]);
        crate::print_race("Local capture", &backlog.name, rates, 2.0);
    }
}

/// A disabled set for each round, with its change tables in a schema of its name.
fn create_sets(course: &Course, cluster: &Cluster, source: &str) {
    let mut db = cluster.connect();
    for set in (0..ROUNDS).map(|round| format!("set{round}")) {
        db.run(&format!(
            "CREATE SCHEMA {set}; SELECT cdc_publish.create_change_set('{set}', NULL, '{source}')"
        ));
        let create = |table: &str| {
            let mut options = course.backlog.options.to_owned();
            if ["pgbench_history", "finish_line"].contains(&table) {
                options = options.replace("row_id => 'Y'", "row_id => 'N'");
            }
            format!(
                "SELECT cdc_publish.create_change_table('{set}', '{table}', '{set}', 'public', '{table}' {options});"
            )
        };
        db.run(&course.tables().map(create).collect::<String>());
    }
}

fn by_capture(course: &Course, cluster: &Cluster, round: usize) -> f64 {
    let (mut db, mut watcher, set) = (cluster.connect(), cluster.connect(), format!("set{round}"));
    let elapsed = course.time(|| db.enable_set(&set), &mut watcher, &format!("{set}.finish_line"));
    stop(&mut db, &set);
    let rows = course.backlog.tables.iter().map(|table| db.count(&format!("{set}.{table}")));
    assert_eq!(rows.sum::<i64>(), course.backlog.change_rows().into(), "change rows");
    elapsed
}

pub fn stop(db: &mut Session, set: &str) {
    db.disable_set(set);
    db.wait_for_state(set, "disabled");
}

/// Receives the stream with the options that a staging server asks for.
fn discard_stream(source: &Cluster, round: usize, end: &str) -> f64 {
    let slot = format!("discarded{round}");
    let mut command = source.command("pg_recvlogical");
    command.args([
        "--start",
        "--slot",
        &slot,
        "--file=/dev/null",
        "--dbname",
        DATABASE,
        "--endpos",
        end,
    ]);
    for option in ["proto_version=2", "streaming=on", "binary=true", "publication_names=bench"] {
        command.args(["--option", option]);
    }
    let elapsed = seconds(|| assert!(command.status().expect("run pg_recvlogical").success()));
    let confirmed = format!(
        "SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots WHERE slot_name = '{slot}'"
    );
    source.connect().wait_for_value(&confirmed, "t");
    elapsed
}
