//! How fast a backlog of WAL reaches the tables of another server, by Streams and by a built-in
//! subscription; and how little a comparison of two equal tables sends.

use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, thread};

use pg_cdc_tests::{Cluster, SUPERUSER, literal};

use crate::course::Course;
use crate::{ROUNDS, Size, backlog, seconds, tuned};

const SOCKET: &str = ".s.PGSQL.5432";

pub fn run(size: Size) {
    crate::print_race_heading("Replicating a backlog to another server", "Streams");
    for backlog in &backlog::usual(size) {
        let goal = if backlog.name.contains("pgbench") { 1.5 } else { 1.0 };
        let course = &Course::new(backlog);
        course.source.connect().run("CREATE EXTENSION pg_cdc_streams");
        (0..ROUNDS).for_each(|round| maintain(course, &format!("far{round}")));
        course.write();
        let rates = course.race([&|round| by_streams(course, &format!("far{round}")), &|round| {
            course.by_subscription(round)
        }]);
        crate::print_race("Streams to another server", &backlog.name, rates, goal);
    }
    compare(size);
}

/// Sets up a path to a database of that name, with a capture of its own that is stopped.
fn maintain(course: &Course, name: &str) {
    course.other.create_database(name, "UTF8").run("CREATE EXTENSION pg_cdc_streams");
    let mut db = course.source.connect();
    db.run(&format!(
        "SELECT cdc_streams_adm.maintain_schemas('public', destination_database => {}, capture_name => '{name}', capture_queue_name => '{name}')",
        literal(&course.other.conninfo(name))
    ));
    db.run(&format!("SELECT cdc_propagation_adm.wait_for_destination('to_{name}')"));
    db.run(&format!("SELECT cdc_capture_adm.stop_capture('{name}')"));
}

fn by_streams(course: &Course, name: &str) -> f64 {
    // As fresh as the subscription's.
    course.create_tables(&course.other, name);
    let (mut db, mut far) = (course.source.connect(), course.other.connect_to(name, SUPERUSER));
    let call = |verb| format!("SELECT cdc_capture_adm.{verb}_capture('{name}')");
    let elapsed = course.time(|| db.run(&call("start")), &mut far, "finish_line");
    db.run(&format!("{}; SELECT cdc_propagation_adm.stop_propagation('to_{name}')", call("stop")));
    course.assert_copied(&mut far, "public");
    course.other.run("dropdb", &["--force", name]);
    elapsed
}

fn compare(size: Size) {
    let [here, there] = [(); 2].map(|()| tuned(Cluster::builder()).start());
    for cluster in [&here, &there] {
        cluster.pgbench(&["-iq", "-s", &size.of(50).to_string()]);
    }
    let moved = relay(here.directory().join("relay").as_path(), &there);
    let mut db = here.connect();
    db.run(&format!(
        "CREATE EXTENSION pg_cdc_streams;
         SELECT cdc_comparison.create_comparison('c', 'public', 'pgbench_accounts', 'host={}/relay user=postgres')",
        here.directory().display()
    ));
    let elapsed = seconds(|| {
        assert_eq!(
            db.value("SELECT consistent FROM cdc_comparison.compare('c', perform_row_dif => true)"),
            "t"
        )
    });
    let rows = db.count("pgbench_accounts");
    assert_eq!(db.int("SELECT count_rows FROM cdc_dictionary.dba_comparison_scan"), rows);
    let (moved, stored) =
        (moved.load(Ordering::Relaxed), db.int("SELECT pg_relation_size('pgbench_accounts')"));
    println!(
        "Comparing two equal tables of {rows} rows: {elapsed:.1} s, {moved} bytes moved, {:.4}% of one table (goal: under 1%)",
        100.0 * moved as f64 / stored as f64
    );
}

/// Passes connections from a socket in `directory` on to a server, and counts their bytes.
fn relay(directory: &Path, to: &Cluster) -> Arc<AtomicUsize> {
    fs::create_dir(directory).expect("create a directory");
    let (socket, target) = (directory.join(SOCKET), to.directory().join(SOCKET));
    let listener = UnixListener::bind(&socket).expect("listen");
    fs::set_permissions(socket, fs::Permissions::from_mode(0o777)).expect("let the server in");
    let moved = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&moved);
    thread::spawn(move || -> io::Result<()> {
        for client in listener.incoming() {
            let (client, server) = (client?, UnixStream::connect(&target)?);
            for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)]
            {
                let counter = Arc::clone(&counter);
                thread::spawn(move || {
                    let mut buffer = [0; 8192];
                    while let Ok(length @ 1..) = from.read(&mut buffer) {
                        counter.fetch_add(length, Ordering::Relaxed);
                        to.write_all(&buffer[..length])?;
                    }
                    io::Result::Ok(())
                });
            }
        }
        Ok(())
    });
    moved
}
