//! A paused set's changes move from the WAL to a table, and from there to the change tables.

use pg_cdc_tests::{Background, Cluster, ClusterBuilder, Session, server_major, wait_until};

use super::fixture::{
    HEALTH, MARK_GAP, Mode, SET, TABLE_T, captured, commit_each, create_table, park, pause,
    recover, skip_wal, start, start_with, status, wait_for_stop,
};
use super::replay::Replica;

pub fn eager() -> ClusterBuilder {
    Cluster::builder().setting("pg_cdc.max_held_wal", "1MB")
}

fn paused(builder: ClusterBuilder, schema: &str) -> (Cluster, Session, Replica) {
    let (cluster, mut db) = start_with(builder, schema);
    db.capture(SET, &["t"]);
    let replica = Replica::new(&mut db, "r", &["t"]);
    pause(&mut db);
    (cluster, db, replica)
}

#[test]
fn a_disabled_set_lets_go_of_its_wal_and_loses_nothing() {
    let (cluster, mut db, mut replica) = paused(eager(), TABLE_T);
    commit_each(&mut db, 1..=200);
    db.run("UPDATE t SET v = 'a' WHERE id % 2 = 0; DELETE FROM t WHERE id % 3 = 0");
    let end = db.value("SELECT pg_current_wal_lsn()");
    wait_until("the slot to let go", || {
        park(&mut db);
        db.value(&format!("SELECT restart_lsn > '{end}' FROM pg_replication_slots")) == "t"
    });
    assert_eq!(db.value(&status("state, parked_bytes > 200000")), "disabled|t");
    assert_eq!(db.rows(HEALTH), ["warning|change set s"]);
    assert_eq!(db.count("t_ct"), 0);

    cluster.crash();
    let mut db = cluster.connect();
    db.run("UPDATE t SET v = 'b'");
    db.enable_set(SET);
    db.run("DELETE FROM t WHERE id < 100");
    replica.assert_replays(&mut db);
    assert_eq!(db.value(&status("parked_bytes")), "NULL");
    assert_eq!(db.count("cdc_internal.parked"), 0);
}

#[test]
fn delivering_what_was_parked_gives_its_space_back() {
    let (_cluster, mut db, mut replica) = paused(eager().setting("autovacuum", "off"), TABLE_T);
    commit_each(&mut db, 1..=1000);
    park(&mut db);
    let size = "SELECT pg_total_relation_size('cdc_internal.parked')";
    assert!(db.int(size) > 200_000);
    db.enable_set(SET);
    // A reader of the table would keep it as it is, and the monitor is one.
    wait_until("the table to shrink", || {
        db.value(
            "SELECT (pg_stat_file(pg_relation_filepath('cdc_internal.parked_pkey'), true)).size",
        ) == "8192"
    });
    replica.assert_replays(&mut db);
}

#[test]
fn nothing_is_parked_below_the_limit() {
    let (_cluster, mut db) = start(TABLE_T);
    db.capture(SET, &["t"]);
    pause(&mut db);
    commit_each(&mut db, 1..=3);
    skip_wal(&mut db, 2);
    assert_eq!(
        db.value(&status("wal_held_bytes > 16000000, parked_bytes, worker_pid")),
        "t|NULL|NULL"
    );
}

#[test]
fn parked_values_are_exact_through_changes_to_their_types() {
    let (_cluster, mut db, mut replica) = paused(
        eager(),
        "CREATE TYPE mood AS ENUM ('sad', 'ok'); CREATE TYPE pair AS (a int, m mood); CREATE DOMAIN short AS varchar(5);
         CREATE TABLE t (id int PRIMARY KEY, gone int, m mood, ms mood[], p pair, s short, f float8, n name, u uuid, big text, packed text)
             PARTITION BY RANGE (id);
         CREATE TABLE part PARTITION OF t DEFAULT; INSERT INTO t (id) VALUES (0); ALTER TABLE t DROP gone",
    );
    db.run(
        "INSERT INTO t SELECT n, 'sad', '{ok,NULL}', (1, 'ok')::pair, 'é', 0.1::float8 + 0.2, 'x', gen_random_uuid(),
                              (SELECT string_agg(md5(i::text), '') FROM generate_series(1, 30000) i), repeat('a', 100000)
         FROM generate_series(1, 3) n",
    );
    db.run("UPDATE t SET f = '-0'; UPDATE t SET big = big || 'x' WHERE id = 1; DELETE FROM t WHERE id = 2");
    park(&mut db);
    db.run("ALTER TYPE mood RENAME VALUE 'sad' TO 'glum'; ALTER TYPE mood RENAME TO feeling");
    db.enable_set(SET);
    replica.assert_replays(&mut db);
}

#[test]
fn ddl_and_authors_are_parked_in_their_places() {
    let (_cluster, mut db) =
        start_with(eager(), &format!("{TABLE_T}; CREATE TYPE brief AS ENUM ('x')"));
    Mode::LogBased.capture_t_with(&mut db, "user_id => 'Y'");
    pause(&mut db);
    db.run("INSERT INTO t VALUES (1)");
    db.run("ALTER TABLE t ADD n int DEFAULT 7; UPDATE t SET v = 'a'");
    db.run("ALTER TABLE t ADD b brief; INSERT INTO t VALUES (2, 'b', 2, 'x')");
    db.run("TRUNCATE t");
    park(&mut db);
    db.run("ALTER TABLE t DROP b; DROP TYPE brief");
    db.enable_set(SET);
    assert_eq!(
        captured(&mut db, "t_ct", "id, n, lower(username$)"),
        [
            "I|1|NULL|postgres",
            "UO|1|7|postgres",
            "UN|1|7|postgres",
            "X|NULL|NULL|postgres",
            "I|2|2|postgres",
            "T|NULL|NULL|postgres"
        ]
    );
}

#[test]
fn virtual_columns_are_parked_with_their_values() {
    let kind = if server_major() >= 18 { "VIRTUAL" } else { "STORED" };
    let schema = format!(
        "CREATE TABLE t (id int PRIMARY KEY, g text GENERATED ALWAYS AS (repeat('x', id)) {kind})"
    );
    let (_cluster, mut db, mut replica) = paused(eager(), &schema);
    db.run("INSERT INTO t VALUES (1), (20000); UPDATE t SET id = id + 1");
    park(&mut db);
    db.enable_set(SET);
    replica.assert_replays(&mut db);
}

#[test]
fn a_set_stopped_at_ddl_parks_and_stops_at_each_parked_statement() {
    let (_cluster, mut db) = start_with(eager(), TABLE_T);
    Mode::LogBased.create_set(&mut db, SET, ", stop_on_ddl => 'Y'");
    db.publish(SET, "t");
    for (id, column) in [(1, "first"), (2, "second")] {
        commit_each(&mut db, [id]);
        db.run(&format!("ALTER TABLE t ADD {column} int"));
    }
    commit_each(&mut db, [3]);
    for (column, delivered) in [("first", 1), ("second", 2)] {
        assert!(wait_for_stop(&mut db).contains(column));
        park(&mut db);
        assert!(wait_for_stop(&mut db).contains(column));
        assert_eq!(db.count("t_ct"), delivered);
        recover(&mut db, 'Y');
    }
    assert_eq!(captured(&mut db, "t_ct", "id"), ["I|1", "I|2", "I|3"]);
}

#[test]
fn a_table_added_while_parking_gets_only_later_changes() {
    let (_cluster, mut db, _) = paused(eager(), TABLE_T);
    commit_each(&mut db, [1]);
    park(&mut db);
    db.run(&create_table("later_ct", "t", ""));
    commit_each(&mut db, [2]);
    park(&mut db);
    db.enable_set(SET);
    assert_eq!(captured(&mut db, "later_ct", "id"), ["I|2"]);
    assert_eq!(captured(&mut db, "t_ct", "id"), ["I|1", "I|2"]);
}

#[test]
fn dropping_the_last_table_drops_what_is_parked() {
    let (_cluster, mut db, _) = paused(eager(), TABLE_T);
    commit_each(&mut db, [1]);
    park(&mut db);
    db.run("SELECT cdc_publish.drop_change_table('public', 't_ct', 'Y')");
    assert_eq!(db.count("cdc_internal.parked"), 0);
    assert_eq!(db.value(&status("state, parked_bytes")), "empty|NULL");
    db.publish(SET, "t");
    db.enable_set(SET);
    commit_each(&mut db, [2]);
    assert_eq!(captured(&mut db, "t_ct", "id"), ["I|2"]);
}

#[test]
fn the_cap_ends_parking_with_a_gap_after_what_was_parked() {
    let (_cluster, mut db, _) = paused(eager().setting("pg_cdc.max_parked_size", "1MB"), TABLE_T);
    db.run("INSERT INTO t SELECT n, repeat('x', 1000) FROM generate_series(1, 2000) n");
    skip_wal(&mut db, 1);
    assert!(wait_for_stop(&mut db).contains("max_parked_size"));
    db.wait_for_value("SELECT count(*) FROM pg_replication_slots", "0");
    commit_each(&mut db, [-1]);
    db.run(MARK_GAP);
    commit_each(&mut db, [-2]);
    let rows = captured(&mut db, "t_ct", "id");
    assert_eq!(rows[1999..], ["I|2000", "X|NULL", "I|-2"]);
}

#[test]
fn parking_and_delivering_are_exactly_once_through_crashes() {
    let cluster = Cluster::builder().setting("pg_cdc.max_held_wal", "0").start();
    cluster.pgbench(&["-iq"]);
    let tables = ["pgbench_tellers", "pgbench_history"];
    cluster.connect().capture(SET, &tables);
    let mut replica = Replica::new(&mut cluster.connect(), "r", &tables);
    for round in 0..6 {
        let mut db = cluster.connect();
        let _pgbench = Background::spawn(cluster.command("pgbench").args(["-n", "-c2", "-T600"]));
        db.disable_set(SET);
        let goal = db.int(&status("coalesce(parked_bytes, 0)")) + rand::random_range(1..300_000);
        db.wait_for_value(&status(&format!("parked_bytes > {goal}")), "t");
        if round % 2 == 1 {
            db.enable_set(SET);
        }
        cluster.crash();
    }
    replica.assert_replays(&mut cluster.connect());
}

#[test]
fn values_of_a_composite_type_that_was_redefined_are_marked_as_left_out() {
    for parks in [false, true] {
        let (_cluster, mut db, _) = paused(
            if parks { eager() } else { Cluster::builder() },
            &format!("{TABLE_T}; CREATE TYPE c AS (a int)"),
        );
        db.run("ALTER TABLE t ADD x c[]; INSERT INTO t VALUES (1, 'a', ARRAY[ROW(2147483644)::c]); ALTER TABLE t DROP x");
        if parks {
            park(&mut db);
        }
        db.run("ALTER TYPE c ALTER ATTRIBUTE a TYPE text");
        db.enable_set(SET);
        assert_eq!(captured(&mut db, "t_ct", "id, t_ct::text <> ''"), ["X|NULL|t", "I|1|t"]);
    }
}

#[test]
fn giving_up_a_backlog_gives_up_its_parked_part_too() {
    let (_cluster, mut db, _) = paused(eager(), TABLE_T);
    db.run("ALTER TABLE t_ct ADD CHECK (id < 100)");
    db.enable_set(SET);
    commit_each(&mut db, [500]);
    wait_for_stop(&mut db);
    park(&mut db);
    db.run(MARK_GAP);
    commit_each(&mut db, [1]);
    assert_eq!(captured(&mut db, "t_ct", "id"), ["X|NULL", "I|1"]);
}
