//! Reading a large window and purging many rows, against the same with a plain table.

use pg_cdc_tests::{Cluster, Session};

use crate::{ROUNDS, Size, drain, median, merge, seconds, tuned};

pub fn run(size: Size) {
    read(size);
    purge(size);
}

/// A subscription `s` whose window has `rows` changes, and a table `plain` with the same rows.
fn start(rows: u32) -> (Cluster, Session) {
    let cluster = tuned(Cluster::builder()).start();
    let mut db = cluster.connect();
    db.run("CREATE TABLE t (id int, balance bigint, note text)");
    db.capture("s", &["t"]);
    db.subscribe("s", "s", &["t"]);
    db.run(&format!(
        "DO $$ BEGIN FOR i IN 1..100 LOOP INSERT INTO t SELECT n, n, 'a note' FROM generate_series(1, {rows} / 100) n; COMMIT; END LOOP; END $$"
    ));
    db.wait_for_capture("s");
    db.extend_window("s");
    drain::stop(&mut db, "s");
    db.run("CREATE TABLE plain AS TABLE s_t");
    assert_eq!(db.count("plain"), db.count("s_t"));
    (cluster, db)
}

fn read(size: Size) {
    let (_cluster, mut db) = start(size.rows());
    println!("\nReading a window of {} rows, in seconds", size.rows());
    println!("{:30}{:>10}{:>10}{:>10}{:>8}", "", "window", "table", "speed-up", "goal");
    for (name, query) in [
        ("copied out", "COPY (TABLE #) TO '/dev/null'"),
        ("summed", "SELECT operation$, sum(balance) FROM # GROUP BY 1"),
        ("only scanned", "EXPLAIN (ANALYZE, TIMING OFF) TABLE #"),
    ] {
        merge::compare(&mut db, name, 1.0 / 1.2, |_| {
            ["s_t", "plain"].map(|relation| query.replace('#', relation))
        });
    }
}

fn purge(size: Size) {
    let rows = size.of(10_000_000);
    let round = |_| {
        let (_cluster, mut db) = start(rows);
        db.run("CHECKPOINT");
        let ours = seconds(|| {
            db.purge_window("s");
            db.purge_set("s");
        });
        let left =
            "SELECT coalesce(sum(pg_relation_size(relid)), 0) FROM pg_partition_tree('t_ct')";
        assert_eq!(db.int(left), 0, "rows are left, dead or alive");
        db.run("CHECKPOINT");
        let peer =
            seconds(|| ["DELETE FROM plain", "VACUUM plain"].iter().for_each(|sql| db.run(sql)));
        (ours, peer)
    };
    let (ours, peer) = (0..ROUNDS).map(round).unzip();
    let (ours, peer) = (median(ours), median(peer));
    println!(
        "Purging {rows} rows: {ours:.3} s, DELETE and VACUUM {peer:.3} s, speed-up {:.0} (goal: 20)",
        peer / ours
    );
}
