//! Initial loads and refreshes.

use std::process::Stdio;

use pg_cdc_tests::pgbench::TABLES;
use pg_cdc_tests::{Cluster, Session, wait_until};

use super::fixture::{
    Mode, SET, TABLE_T, add_publisher, captured, create_table, next_window, start, start_with,
};
use super::partitions::PARTITIONED_T;
use super::replay::Replica;

in_both_modes!(
    an_initial_load_is_one_position_that_can_be_told_from_inserts,
    a_refresh_comes_after_a_t_row,
    a_rolled_back_request_loads_nothing,
    o10_loads_under_pgbench_leave_no_gap,
    o10_a_load_blocks_no_writer_shows_progress_and_survives_a_crash,
);

const REFRESH: &str = "SELECT cdc_publish.refresh_change_table('public', 't_ct')";

fn an_initial_load_is_one_position_that_can_be_told_from_inserts(mode: Mode) {
    let (_cluster, mut db) = start(&format!(
        "{PARTITIONED_T}
         CREATE TABLE rest (v text, id int NOT NULL); ALTER TABLE t ATTACH PARTITION rest DEFAULT;
         INSERT INTO t SELECT id, (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 1000) n) FROM unnest('{{1,20}}'::int[]) id;
         ALTER TABLE t ADD n int DEFAULT 7"
    ));
    mode.capture_t_with(&mut db, "initial_load => 'y'");
    db.subscribe("r", SET, &["t"]);
    db.wait_for_capture(SET);
    db.run("INSERT INTO t VALUES (3, 'c', 8)");
    db.run("DELETE FROM t WHERE id = 20");
    db.run("VACUUM t");
    next_window(&mut db, "r");
    assert_eq!(
        db.changes("r_t", "id, length(v), n, cscn$ IN (SELECT cscn FROM cdc_monitor.loads)"),
        ["I|1|32000|7|t", "I|20|32000|7|t", "I|3|1|8|f", "D|20|32000|7|f"]
    );
    assert_eq!(
        db.value("SELECT state, is_initial, rows_loaded FROM cdc_monitor.loads"),
        "done|t|2"
    );
}

fn a_refresh_comes_after_a_t_row(mode: Mode) {
    let (_cluster, mut db) = start(&format!("{TABLE_T}; INSERT INTO t VALUES (1)"));
    mode.capture(&mut db, &["t"]);
    db.subscribe("r", SET, &["t"]);
    mode.with_backlog(&mut db, |db| {
        db.run("INSERT INTO t VALUES (2)");
        db.run(REFRESH);
    });
    assert_eq!(next_window(&mut db, "r"), ["I|2"]);
    db.error("SELECT cdc_subscribe.extend_window('r')").assert_mentions("refreshed");
    db.run("SELECT cdc_subscribe.accept_marker('r')");
    assert_eq!(next_window(&mut db, "r"), ["I|2", "T|NULL", "I|1", "I|2"]);
}

fn a_rolled_back_request_loads_nothing(mode: Mode) {
    let (_cluster, mut db) = start(&format!("{TABLE_T}; INSERT INTO t VALUES (1)"));
    mode.capture(&mut db, &["t"]);
    db.run(&format!(
        "BEGIN; SAVEPOINT a; {REFRESH}; ROLLBACK TO a; INSERT INTO t VALUES (2); COMMIT"
    ));
    assert_eq!(captured(&mut db, "t_ct", "id"), ["I|2"]);
}

/// The replay is strict: a change that a load misses or repeats breaks it.
fn o10_loads_under_pgbench_leave_no_gap(mode: Mode) {
    let (cluster, mut db) = start("CREATE TABLE anchor (n int)");
    cluster.pgbench(&["-iq"]);
    db.run("DELETE FROM pgbench_accounts WHERE aid > 1000");
    let script = cluster.directory().join("script");
    std::fs::write(
        &script,
        "\\set a random(1, 1000)\n\\set t random(1, 10)\n\\set d random(-99, 99)\nBEGIN;
         UPDATE pgbench_accounts SET abalance = abalance + :d WHERE aid = :a;
         UPDATE pgbench_tellers SET tbalance = tbalance + :d WHERE tid = :t;
         INSERT INTO pgbench_history VALUES (:t, 1, :a, :d, now()); COMMIT;",
    )
    .unwrap();
    mode.capture(&mut db, &["anchor"]);
    let mut pgbench = cluster.command("pgbench");
    let mut pgbench = pgbench
        .args(["-n", "-c", "4", "-T", "120", "-f"])
        .arg(script)
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    db.wait_for_value("SELECT count(*) > 100 FROM pgbench_history", "t");
    for table in TABLES {
        db.run(&create_table(&format!("{table}_ct"), table, "initial_load => 'Y'"));
    }
    let mut replica = Replica::empty(&mut db, "r", &TABLES);
    let mut straddler = cluster.connect();
    for round in 0..10 {
        straddler.run(&format!("BEGIN; INSERT INTO pgbench_accounts VALUES (-{round}, 1, 0)"));
        for table in TABLES {
            db.run(&format!("SELECT cdc_publish.refresh_change_table('public', '{table}_ct')"));
        }
        replica.advance(&mut db);
        db.wait_for_capture(SET);
        straddler.run("COMMIT");
        replica.advance(&mut db);
    }
    pgbench.kill().unwrap();
    pgbench.wait().unwrap();
    db.wait_for_value(
        "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'",
        "0",
    );
    replica.assert_replays(&mut db);
}

/// Makes writing the row with id 5000 wait for an advisory lock, which the result holds.
fn hold_up_load(cluster: &Cluster, db: &mut Session) -> Session {
    db.run(
        "CREATE FUNCTION gate(id int) RETURNS bool LANGUAGE sql
             RETURN CASE WHEN id = 5000 THEN pg_advisory_xact_lock_shared(1)::text = '' ELSE true END;
         ALTER TABLE t_ct ADD CHECK (gate(id))",
    );
    let mut gate = cluster.connect();
    gate.run("SELECT pg_advisory_lock(1)");
    gate
}

fn o10_a_load_blocks_no_writer_shows_progress_and_survives_a_crash(mode: Mode) {
    let (cluster, mut db) = start("CREATE TABLE anchor (n int)");
    let mut publisher = add_publisher(&cluster, "publisher");
    publisher.run(&format!("{TABLE_T}; INSERT INTO t SELECT generate_series(1, 6000)"));
    mode.capture(&mut publisher, &["t"]);
    let _gate = hold_up_load(&cluster, &mut db);
    let mut replica = Replica::empty(&mut db, "r", &["t"]);
    publisher.run(REFRESH);
    db.wait_for_value(
        "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted",
        "1",
    );
    assert_eq!(
        publisher.value("SELECT state, rows_loaded BETWEEN 4000 AND 6000 FROM cdc_monitor.loads"),
        "running|t"
    );
    db.run("SET lock_timeout = '10s'; INSERT INTO t VALUES (0)");
    assert_eq!(db.count("t_ct WHERE id > 0"), 0);

    cluster.crash();
    let mut db = cluster.connect();
    replica.assert_replays(&mut db);
    assert_eq!(db.count("t_ct WHERE id > 0"), 6000);
    assert_eq!(db.count("t_ct WHERE operation$ = 'T'"), 1);
}

#[test]
fn a_window_waits_for_an_initial_load() {
    let (cluster, mut db) = start(&format!("{TABLE_T}; INSERT INTO t VALUES (5000)"));
    Mode::Synchronous.create_set(&mut db, SET, "");
    db.run(&format!("BEGIN; {}", create_table("t_ct", "t", "initial_load => 'Y'")));
    let gate = hold_up_load(&cluster, &mut db);
    db.subscribe("r", SET, &["t"]);
    db.run("INSERT INTO t VALUES (1); COMMIT");
    db.extend_window("r");
    assert!(db.notices().iter().any(|notice| notice.mentions("being loaded")));
    assert_eq!(db.count("r_t"), 0);
    drop(gate);
    assert_eq!(next_window(&mut db, "r"), ["I|5000", "I|1"]);
}

#[test]
fn a_synchronous_load_needs_no_setting_and_reports_its_failure() {
    let (_cluster, mut db) =
        start_with(Cluster::stock(), &format!("{TABLE_T}; INSERT INTO t VALUES (1)"));
    Mode::Synchronous.capture(&mut db, &["t"]);
    db.run("ALTER TABLE t_ct ADD CONSTRAINT picky CHECK (id > 1)");
    db.run(REFRESH);
    wait_until("the load to fail", || {
        db.count("cdc_monitor.change_tables WHERE finding LIKE '%picky%'") == 1
    });
    db.error("SELECT cdc_subscribe.wait_for_capture('s')").assert_mentions("picky");
    assert_eq!(db.count("t_ct"), 0);

    // In one transaction, or a loader that is trying again could serve the first request alone.
    db.run(&format!("ALTER TABLE t_ct DROP CONSTRAINT picky; {REFRESH}"));
    assert_eq!(captured(&mut db, "t_ct", "id"), ["T|NULL", "I|1"]);
}
