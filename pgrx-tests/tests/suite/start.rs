//! Once the creation of a change table has committed without a warning, nothing is missed.

use std::fs;

use pg_cdc_tests::{Background, Cluster, Session, wait_until};

use crate::scene::{SLOTS, WORKERS, create_tables, subscribed, write};

#[test]
fn the_whole_set_up_fits_in_one_transaction() {
    let cluster = Cluster::builder().start_empty();
    let (mut db, mut application) = (cluster.connect(), cluster.connect());
    db.run("BEGIN; CREATE EXTENSION pg_cdc");
    create_tables(&mut db, &["t"]);
    db.capture("s", &["t"]);
    db.subscribe("sub", "s", &["t"]);
    db.run("INSERT INTO t VALUES (0); COMMIT");
    write(&mut application, "INSERT INTO t VALUES (1)");

    assert_eq!(db.warnings().len(), 0);
    db.extend_window("sub");
    assert_eq!(db.changes("sub_t", "id"), ["I|1"]);
}

fn assert_undone_set_up_leaves_nothing(begin: &str, undo: &str) {
    let cluster = Cluster::with_cdc();
    let mut db = cluster.connect();
    create_tables(&mut db, &["undone"]);
    db.run(begin);
    db.capture("undone", &["undone"]);
    db.run(undo);

    // By the time a later set is capturing, the launcher has had its chance to go wrong.
    subscribed(&cluster, &["t"]).wait_for_capture("s");
    assert_eq!(db.int(SLOTS), 1);
    assert_eq!(db.count(WORKERS), 1);
    assert_eq!(db.count("cdc_monitor.change_sets WHERE set_name = 'undone'"), 0);
    assert_eq!(
        db.rows("SELECT relname, relreplident FROM pg_class WHERE relname LIKE 'undone%'"),
        ["undone|d"]
    );
}

#[test]
fn a_rollback_leaves_nothing() {
    assert_undone_set_up_leaves_nothing("BEGIN", "ROLLBACK");
}

#[test]
fn a_rollback_to_a_savepoint_leaves_nothing() {
    assert_undone_set_up_leaves_nothing("BEGIN; SAVEPOINT p", "ROLLBACK TO p; COMMIT");
}

#[test]
fn a_disabled_set_warns_and_later_catches_up() {
    let cluster = Cluster::with_cdc();
    let mut db = cluster.connect();
    create_tables(&mut db, &["t"]);
    db.create_set("paused");
    db.publish("paused", "t");
    db.subscribe("sub", "paused", &["t"]);

    // First as a set that was never enabled, then as one that was disabled again.
    for id in 1..=2 {
        db.run(&format!("INSERT INTO t VALUES ({id})"));
        cluster.restart();
        db = cluster.connect();
        db.extend_window("sub");
        let warnings = db.warnings();
        assert_eq!(warnings.len(), 1, "{warnings:#?}");
        warnings[0].assert_mentions("paused");
        assert_eq!(db.count("sub_t"), 0);

        db.enable_set("paused");
        db.wait_for_capture("paused");
        db.extend_window("sub");
        assert_eq!(db.warnings().len(), 0);
        assert_eq!(db.changes("sub_t", "id"), [format!("I|{id}")]);
        db.purge_window("sub");
        db.disable_set("paused");
    }
}

/// A set-up that is about to commit, and an unrelated writer that its slot must wait for.
fn set_up_behind_a_writer(cluster: &Cluster) -> (Session, Session) {
    let (mut db, mut writer) = (cluster.connect(), cluster.connect());
    create_tables(&mut db, &["t", "unrelated"]);
    writer.run("BEGIN; INSERT INTO unrelated VALUES (1)");
    db.run("BEGIN");
    db.capture("s", &["t"]);
    db.notices();
    (db, writer)
}

#[test]
fn p3_an_open_writer_delays_the_commit_and_is_named() {
    let cluster = Cluster::with_cdc();
    let (mut db, mut writer) = set_up_behind_a_writer(&cluster);
    db.run_blocked("COMMIT", &writer.pid().to_string(), move || {
        // This would deadlock if the waiting commit still held its lock on the source.
        writer.run("SET lock_timeout = '1min'; LOCK t IN ROW EXCLUSIVE MODE; COMMIT");
    });
    assert_eq!(db.warnings().len(), 0);

    write(&mut db, "INSERT INTO t VALUES (1)");
    assert_eq!(db.changes("t_ct", "id"), ["I|1"]);
}

#[test]
fn p3_cancelling_the_wait_warns_and_the_set_starts_later() {
    let cluster = Cluster::with_cdc();
    let (mut db, mut writer) = set_up_behind_a_writer(&cluster);
    let cancel = format!("SELECT pg_cancel_backend({})", db.pid());
    let mut writer = db.run_blocked("COMMIT", &writer.pid().to_string(), || {
        cluster.connect().run(&cancel);
        writer
    });
    assert_eq!(db.warnings().len(), 1);
    db.wait_for_state("s", "starting");

    writer.run("COMMIT");
    db.wait_for_state("s", "capturing");
    write(&mut db, "INSERT INTO t VALUES (1)");
    assert_eq!(db.changes("t_ct", "id"), ["I|1"]);
}

#[test]
fn a_set_up_cannot_be_prepared() {
    let cluster = Cluster::builder().setting("max_prepared_transactions", "1").start();
    let mut db = cluster.connect();
    create_tables(&mut db, &["t"]);
    db.run("BEGIN");
    db.capture("s", &["t"]);
    db.error("PREPARE TRANSACTION 'p'").assert_code("0A000");

    assert_eq!(db.count("pg_prepared_xacts"), 0);
    assert_eq!(db.value("SELECT to_regclass('t_ct')"), "NULL");
    assert_eq!(db.int(SLOTS), 0);
}

#[test]
fn the_wait_for_a_source_lock_is_bounded() {
    let cluster = Cluster::builder().setting("pg_cdc.lock_timeout", "100ms").start();
    let (mut db, mut writer) = (subscribed(&cluster, &["t"]), cluster.connect());
    // With the identity already right, only the lock against writers is left to wait for.
    db.run("CREATE TABLE busy (id int); ALTER TABLE busy REPLICA IDENTITY FULL");
    writer.run("BEGIN; INSERT INTO busy VALUES (1)");
    db.error("SELECT cdc_publish.create_change_table('public', 'busy_ct', 's', 'public', 'busy')")
        .assert_code("55P03")
        .assert_mentions("busy");
}

#[test]
fn a_table_added_under_load_gets_whole_transactions() {
    let cluster = Cluster::builder()
        // Each transaction below is then streamed before it commits.
        .setting("logical_decoding_work_mem", "64kB")
        .setting("pg_cdc.lock_timeout", "1min")
        .start();
    let mut db = subscribed(&cluster, &["t"]);
    db.run("CREATE TABLE added (xid bigint DEFAULT txid_current(), n int)");
    db.run("ALTER TABLE added REPLICA IDENTITY FULL");
    let half = "INSERT INTO added (n) SELECT generate_series(1, 500);\n";
    let script = format!("BEGIN;\n{half}INSERT INTO t VALUES (1);\n{half}COMMIT;\n");
    fs::write(cluster.directory().join("load.sql"), script).unwrap();

    let mut pgbench = cluster.command("pgbench");
    let load = Background::spawn(pgbench.args(["-n", "-c3", "-R100", "-T600", "-f", "load.sql"]));
    let more_transactions = |db: &mut Session| {
        let goal = db.count("t") + 30;
        wait_until("more transactions", || db.count("t") >= goal);
    };
    more_transactions(&mut db);
    db.publish("s", "added");
    let first_promised = db.int("SELECT txid_current()");
    more_transactions(&mut db);
    drop(load);
    db.wait_for_value(
        "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'",
        "0",
    );
    db.wait_for_capture("s");

    assert_eq!(db.rows("SELECT DISTINCT count(*) FROM added_ct GROUP BY xid"), ["1000"]);
    assert_eq!(
        db.count(&format!("added_ct WHERE xid > {first_promised}")),
        db.count(&format!("added WHERE xid > {first_promised}"))
    );
    assert_eq!(db.count("t_ct"), db.count("t"));
}
