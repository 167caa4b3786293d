//! Exactly once and in commit order, across a link that breaks.

use pg_cdc_tests::pgbench::TABLES;
use pg_cdc_tests::{Background, Cluster, wait_until};

use super::super::fixture::{SET, TABLE_T};
use super::super::replay::Replica;
use super::{Pair, plain_source};

fn pgbench_pair(far: Cluster) -> Pair {
    far.pgbench(&["-iq"]);
    Pair::of(far, "DELETE FROM pgbench_accounts WHERE aid % 10 > 0")
}

fn load(pair: &Pair) -> Background {
    Background::spawn(pair.far.command("pgbench").args(["-n", "-c3", "-T600"]))
}

fn await_transactions(pair: &mut Pair) {
    let goal = pair.source.count("pgbench_history") + rand::random_range(1..500);
    wait_until("more transactions", || pair.source.count("pgbench_history") >= goal);
}

fn await_rest(pair: &mut Pair) {
    pair.source.wait_for_value(
        "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'",
        "0",
    );
}

pub fn assert_replay_holds_through_kills(far: Cluster, kills: u32) {
    let mut pair = pgbench_pair(far);
    let mut replica = pair.capture(&TABLES);
    for round in 0..kills {
        let _pgbench = load(&pair);
        // Some kills come while capture is still recovering, and some in full flow.
        if round % 2 == 0 {
            pair.db.wait_for_capture(SET);
        }
        await_transactions(&mut pair);
        replica.advance(&mut pair.db);
        match round % 3 {
            0 => pair.far.crash(),
            1 => pair.staging.crash(),
            _ => pair.source.run("SELECT pg_terminate_backend(pid) FROM pg_stat_replication"),
        }
        pair.reconnect();
    }
    await_rest(&mut pair);
    pair.assert_replays(&mut replica);
}

#[test]
fn o5_replay_holds_while_source_staging_and_connection_are_killed() {
    assert_replay_holds_through_kills(plain_source().start_empty(), 18);
}

#[test]
fn o5_a_writer_blocked_past_wal_sender_timeout_repeats_nothing() {
    let mut pair =
        Pair::of(plain_source().setting("wal_sender_timeout", "1s").start_empty(), TABLE_T);
    let mut replica = pair.capture(&["t"]);
    pair.replay_each(&mut replica, &["INSERT INTO t VALUES (1)"]);
    let mut blocker = pair.staging.connect();
    blocker.run("BEGIN; LOCK cdc_internal.progress");
    pair.source.run("INSERT INTO t VALUES (2)");
    wait_until("the time-out", || pair.far.log().contains("replication timeout"));
    blocker.run("COMMIT");
    pair.replay_each(&mut replica, &["INSERT INTO t VALUES (3)"]);
}

#[test]
fn o6_asynchronous_commits_survive_a_crash_of_either_end() {
    let lazy = [("synchronous_commit", "off"), ("wal_writer_delay", "10s")];
    let mut pair = Pair::start(TABLE_T);
    for cluster in [&pair.far, &pair.staging] {
        lazy.iter().for_each(|(name, value)| cluster.configure(name, value));
        cluster.restart();
    }
    pair.reconnect();
    let mut replica = pair.capture(&["t"]);
    pair.db.run("CHECKPOINT");
    for id in 1..=4 {
        pair.source.run(&format!("INSERT INTO t VALUES ({id})"));
        assert_eq!(pair.captured("id").len(), id);
        [&pair.far, &pair.staging][id % 2].crash();
        pair.reconnect();
    }
    pair.assert_replays(&mut replica);
    assert_eq!(replica.count("t"), 4);
}

#[test]
fn o8_rolled_back_savepoints_leave_the_rest() {
    let mut pair = Pair::of(
        plain_source().setting("logical_decoding_work_mem", "64kB").start_empty(),
        TABLE_T,
    );
    let mut replica = pair.capture(&["t"]);
    let fill = |from: i32| {
        format!("INSERT INTO t SELECT n, 'x' FROM generate_series({from}, {from} + 2999) n")
    };
    pair.replay_each(
        &mut replica,
        &[
            &format!(
                "BEGIN; {}; SAVEPOINT a; {}; ROLLBACK TO a; {}; COMMIT",
                fill(0),
                fill(3000),
                fill(6000)
            ),
            &format!("BEGIN; {}; ROLLBACK", fill(3000)),
            &format!(
                "BEGIN; SAVEPOINT a; ALTER TABLE t ADD n int; {}; ROLLBACK TO a; {}; COMMIT",
                fill(3000),
                fill(9000)
            ),
            "DO $$ BEGIN FOR n IN 20001..30000 LOOP BEGIN
             INSERT INTO t VALUES (n); IF n % 3 = 0 THEN RAISE EXCEPTION 'no'; END IF;
         EXCEPTION WHEN OTHERS THEN END; END LOOP; END $$",
        ],
    );
    assert_eq!(replica.count("t"), 9000 + 6666);
    assert!(pair.source.int("SELECT stream_txns FROM pg_stat_replication_slots") > 0);
}

#[test]
fn o10_a_load_under_pgbench_leaves_no_gap() {
    let mut pair = pgbench_pair(plain_source().start_empty());
    let mut replica = pair.capture(&TABLES);
    let pgbench = load(&pair);
    await_transactions(&mut pair);
    let mut open = pair.far.connect();
    open.run("BEGIN; INSERT INTO pgbench_tellers VALUES (99, 1, 0)");
    for table in TABLES {
        pair.db.run(&format!("SELECT cdc_publish.refresh_change_table('public', '{table}_ct')"));
    }
    pair.source.wait_for_value("SELECT count(*) FROM pg_replication_slots WHERE temporary", "1");
    open.run("COMMIT");
    pair.db.wait_for_capture(SET);
    await_transactions(&mut pair);
    drop(pgbench);
    await_rest(&mut pair);
    pair.assert_replays(&mut replica);
    assert_eq!(pair.db.count("pgbench_tellers_ct WHERE operation$ = 'T'"), 1);
}

#[test]
fn an_initial_load_brings_the_rows_that_were_there() {
    let mut pair = Pair::start(&format!(
        "{TABLE_T}; INSERT INTO t SELECT n, nullif(n % 3, 0) FROM generate_series(1, 5000) n"
    ));
    pair.db.run(&super::super::fixture::create_table("t_ct", "t", "initial_load => 'Y'"));
    let mut replica =
        Replica::copy(&mut pair.source, "r", &["t"]).subscribe(&mut pair.db).emptied();
    pair.db.enable_set(SET);
    pair.db.wait_for_capture(SET);
    pair.replay_each(&mut replica, &["DELETE FROM t WHERE id < 10"]);
}
