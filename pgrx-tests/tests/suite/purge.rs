//! Purge never takes a row that someone still needs, and takes the rest a segment at a time.

use pg_cdc_tests::{Cluster, Session, wait_until};

use crate::scene::{consume, create_tables, subscribed, write};

const SEGMENTS: &str = "pg_inherits WHERE inhparent = 't_ct'::regclass";

#[test]
fn every_purge_waits_for_the_slowest_subscription() {
    let cluster = Cluster::with_cdc();
    let mut db = subscribed(&cluster, &["t"]);
    db.subscribe("slow", "s", &["t"]);
    for call in ["purge()", "purge_change_set('s')", "purge_change_table('public', 't_ct')"] {
        let purged = |db: &mut Session| {
            db.run(&format!("SELECT cdc_publish.{call}"));
            db.changes("t_ct", "id")
        };
        write(&mut db, "INSERT INTO t VALUES (1)");
        consume(&mut db, "sub");
        assert_eq!(purged(&mut db), ["I|1"], "{call}, before the extend");

        db.extend_window("slow");
        write(&mut db, "INSERT INTO t VALUES (2)");
        consume(&mut db, "sub");
        assert_eq!(purged(&mut db), ["I|1", "I|2"], "{call}, with a window");

        db.purge_window("slow");
        assert_eq!(purged(&mut db), ["I|2"], "{call}, after the window");
        consume(&mut db, "slow");
        assert_eq!(purged(&mut db).len(), 0, "{call}, at the end");
    }
}

#[test]
fn a_dropped_subscription_holds_nothing_back() {
    let cluster = Cluster::with_cdc();
    let mut db = subscribed(&cluster, &["t"]);
    write(&mut db, "INSERT INTO t VALUES (1)");
    assert_eq!(db.count("t_ct"), 1);
    db.run("SELECT cdc_subscribe.drop_subscription('sub')");
    db.purge_set("s");
    assert_eq!(db.count("t_ct"), 0);
}

#[test]
fn the_automatic_purge_takes_only_what_is_read_and_old() {
    let cluster = Cluster::builder().setting("pg_cdc.purge_interval", "1s").start();
    let mut db = cluster.connect();
    // Each name is that of a table, its set and its subscription. The last is the control.
    let cases = [
        ("unsubscribed", "'1 second'"),
        ("unread", "'1 second'"),
        ("young", "'1 hour'"),
        ("audit", "'forever'"),
        ("expired", "'1 second'"),
    ];
    for (name, retention) in cases {
        create_tables(&mut db, &[name]);
        db.capture(name, &[name]);
        db.run(&format!("SELECT cdc_publish.alter_change_set('{name}', retention => {retention})"));
        if name != "unsubscribed" {
            db.subscribe(name, name, &[name]);
        }
    }

    // When the control has been emptied twice, a whole pass has seen the others' first rows.
    for _ in 0..2 {
        for (name, _) in cases {
            db.run(&format!("INSERT INTO {name} VALUES (1)"));
            db.wait_for_capture(name);
        }
        for name in ["young", "audit", "expired"] {
            consume(&mut db, name);
        }
        db.wait_for_value("SELECT count(*) FROM expired_ct", "0");
    }
    let left = cases.map(|(name, _)| db.count(&format!("{name}_ct")));
    assert_eq!(left, [2, 2, 2, 2, 0]);

    db.purge_set("audit");
    assert_eq!(db.count("audit_ct"), 0, "a call ignores the retention");
}

/// Writes `batches` times 2,000 rows. Each batch is more than the smallest segment holds.
fn fill_segments(db: &mut Session, batches: u32) {
    for _ in 0..batches {
        write(db, "INSERT INTO t SELECT generate_series(1, 2000)");
    }
}

#[test]
fn purge_drops_whole_segments() {
    let cluster = Cluster::builder()
        .setting("pg_cdc.segment_size", "64kB")
        // Deleted rows must stay in sight, as wasted space.
        .setting("autovacuum", "off")
        .start();
    let mut db = subscribed(&cluster, &["t"]);
    // A segment is closed after its rows are delivered, and only if nobody is reading.
    fill_segments(&mut db, 6);
    wait_until("six full segments", || db.count(SEGMENTS) == 7);
    db.extend_window("sub");
    fill_segments(&mut db, 2);
    wait_until("eight full segments", || db.count(SEGMENTS) == 9);
    assert_eq!(db.count("sub_t"), 12_000);
    let largest = db.int(&format!("SELECT max(pg_relation_size(inhrelid)) FROM {SEGMENTS}"));
    let total = format!("SELECT coalesce(sum(pg_relation_size(inhrelid)), 0) FROM {SEGMENTS}");

    db.purge_window("sub");
    db.purge_set("s");
    assert_eq!(db.count("t_ct"), 4_000);
    wait_until("only the unread rows to take space", || db.int(&total) <= 2 * largest);

    // The newest segment may stay, to be written to.
    consume(&mut db, "sub");
    db.purge_set("s");
    assert_eq!(db.count("t_ct"), 0);
    wait_until("one segment at most", || db.count(SEGMENTS) <= 1);

    fill_segments(&mut db, 1);
    db.extend_window("sub");
    assert_eq!(db.count("sub_t"), 2_000);
}
