//! How fast a backlog of WAL reaches the tables of another server, by Streams and by a built-in
//! subscription; and how little a comparison of two equal tables sends.

use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, thread};

use pg_cdc_tests::pgbench::TABLES;
use pg_cdc_tests::{Cluster, DATABASE, literal};

use crate::drain::{Backlog, backlogs, digest, drain_by_subscription, start_cluster, subscribe};
use crate::{Size, seconds, tuned};

const SOCKET: &str = ".s.PGSQL.5432";

pub fn run(size: Size) {
    println!("\nReplicating a backlog to another server, in source changes a second");
    println!("{:30}{:>13}{:>13}{:>13}{:>13}", "", "Streams", "subscription", "ratio", "goal");
    for (backlog, goal) in backlogs(size).iter().zip([1.5, 1.0, 1.0]) {
        replicate(backlog, size, goal);
    }
    compare(size);
}

fn replicate(backlog: &Backlog, size: Size, goal: f64) {
    let [source, replica, destination] = [(); 3].map(|()| start_cluster(size));
    let (mut db, mut far) = (source.connect(), destination.connect());
    far.run("CREATE EXTENSION pg_cdc_streams");
    db.run("CREATE EXTENSION pg_cdc_streams");
    db.run(&format!(
        "SELECT cdc_streams_adm.maintain_schemas('public', destination_database => {}, propagation_name => 'far',
             instantiation => cdc_streams_adm.instantiation_none())",
        literal(&destination.conninfo(DATABASE))
    ));
    db.run("SELECT cdc_propagation_adm.wait_for_destination('far')");
    db.run("SELECT cdc_capture_adm.stop_capture('streams_capture')");
    subscribe(&source, &replica);
    (backlog.write)(&source);
    db.run("INSERT INTO finish_line VALUES (true)");

    let subscription = drain_by_subscription(&mut db, &replica);
    drop(replica);
    db.run("CHECKPOINT");
    far.run("CHECKPOINT");
    let streams = seconds(|| {
        db.run("SELECT cdc_capture_adm.start_capture('streams_capture')");
        far.wait_for_value("TABLE finish_line", "t");
    });
    for table in TABLES {
        assert_eq!(far.value(&digest(table)), db.value(&digest(table)), "{table}");
    }
    let changes = f64::from(backlog.inserts + backlog.updates);
    println!(
        "{:30}{:13.0}{:13.0}{:13.2}{goal:13.2}",
        backlog.name,
        changes / streams,
        changes / subscription,
        subscription / streams
    );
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
