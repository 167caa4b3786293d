//! What the worker costs: bounded memory under load, and nothing at rest.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use pg_cdc_tests::{Cluster, private_memory_kb, wait_until};

use crate::scene::{WORKERS, consume, subscribed, write};

#[test]
fn memory_stays_bounded_through_ten_million_rows() {
    const LIMIT_KB: u64 = 200_000;
    const SAMPLE_INTERVAL: Duration = Duration::from_millis(10);

    let cluster = Cluster::builder().setting("max_wal_size", "4GB").start();
    let mut db = subscribed(&cluster, &["t"]);
    write(&mut db, "INSERT INTO t VALUES (0)");
    let worker = db.value(&format!("SELECT pid FROM {WORKERS}"));
    let worker = worker.parse().unwrap();

    let (running, stop) = mpsc::channel::<()>();
    let sampler = thread::spawn(move || {
        let mut peak = 0;
        while stop.recv_timeout(SAMPLE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
            peak = peak.max(private_memory_kb(worker).expect("the worker to stay alive"));
        }
        peak
    });
    db.run("INSERT INTO t SELECT generate_series(1, 10000000)");
    // Longer than usual, for unoptimised builds.
    db.run("SELECT cdc_subscribe.wait_for_capture('s', '9 min')");
    drop(running);

    let peak = sampler.join().unwrap();
    assert!((1..LIMIT_KB).contains(&peak), "the peak was {peak} kB");
    assert_eq!(
        db.value("SELECT count(*), sum(id), min(cscn$) = max(cscn$) FROM t_ct WHERE id > 0"),
        "10000000|50000005000000|t"
    );
}

#[test]
fn p1_a_quiet_cluster_uses_no_wal_and_no_transaction_ids() {
    // After any activity the server logs its running transactions, within 15 seconds. Only a
    // longer silence shows that the worker and the server do not keep answering each other.
    const SILENCE: Duration = Duration::from_secs(17);
    const COUNTERS: &str =
        "SELECT pg_current_wal_insert_lsn(), pg_snapshot_xmax(pg_current_snapshot())";

    let cluster = Cluster::builder()
        .setting("autovacuum", "off")
        .setting("pg_cdc.purge_interval", "1s")
        .start();
    let mut db = subscribed(&cluster, &["t"]);
    write(&mut db, "INSERT INTO t VALUES (1)");
    consume(&mut db, "sub");

    let (mut last, mut since) = (db.value(COUNTERS), Instant::now());
    wait_until("the cluster to fall silent", || {
        let now = db.value(COUNTERS);
        if now != last {
            (last, since) = (now, Instant::now());
        }
        since.elapsed() > SILENCE
    });

    // The silence was not that of a dead worker.
    write(&mut db, "INSERT INTO t VALUES (2)");
    assert_eq!(db.changes("t_ct", "id"), ["I|1", "I|2"]);
}
