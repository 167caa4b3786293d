//! Controlled stops, after IBM's procedures for DDL: at the DDL, on schedule, and past a backlog.

use pg_cdc_tests::{Cluster, Session};

use super::fixture::{
    Mode, SET, TABLE_T, alter_t_ct, assert_ora, captured, column_names, recover, start,
    wait_for_stop,
};
use super::partitions::PARTITIONED_T;

fn stopping_on_ddl(schema: &str, options: &str) -> (Cluster, Session) {
    let (cluster, mut db) = start(schema);
    Mode::LogBased.create_set(&mut db, SET, ", stop_on_ddl => 'Y'");
    db.run(&super::fixture::create_table("t_ct", "t", options));
    (cluster, db)
}

#[test]
fn a_planned_change_stops_at_the_head_of_the_log() {
    let (_cluster, mut db) = stopping_on_ddl(TABLE_T, "");
    Mode::LogBased.with_backlog(&mut db, |db| {
        db.run("INSERT INTO t VALUES (1)");
        db.run("SELECT cdc_publish.schedule_stop('s')");
        db.run("INSERT INTO t VALUES (2)");
    });
    db.wait_for_state(SET, "disabled");
    assert_eq!(db.changes("t_ct", "id"), ["I|1"]);
    db.enable_set(SET);
    assert_eq!(captured(&mut db, "t_ct", "id"), ["I|1", "I|2"]);

    // With nothing after it, too.
    db.run("SELECT cdc_publish.schedule_stop('s')");
    db.wait_for_state(SET, "disabled");
}

#[test]
fn a_stop_can_be_scheduled_for_a_time_or_a_position() {
    let (_cluster, mut db) = start(TABLE_T);
    Mode::LogBased.create_set(&mut db, SET, ", start_cscn => 1e15");
    db.publish(SET, "t");
    let position = "stop_cscn => (SELECT pg_current_wal_insert_lsn() - '0/0' - 1 + cscn_offset FROM cdc_internal.change_set WHERE name = 's')";
    for (stop, ids) in [("stop_time => clock_timestamp()", [1, 2]), (position, [3, 4])] {
        Mode::LogBased.with_backlog(&mut db, |db| {
            db.run(&format!("INSERT INTO t VALUES ({})", ids[0]));
            db.run(&format!("SELECT cdc_publish.schedule_stop('s', {stop})"));
            db.run(&format!("INSERT INTO t VALUES ({})", ids[1]));
        });
        db.wait_for_state(SET, "disabled");
        assert_eq!(db.int("SELECT max(id) FROM t_ct"), ids[0]);
    }
    db.enable_set(SET);
    db.run("SELECT cdc_publish.schedule_stop('s', now() + '100 ms')");
    db.wait_for_state(SET, "disabled");
    assert_eq!(db.count("t_ct"), 4);
    db.run("SELECT cdc_publish.create_change_set('own', NULL, 'sync_source')");
    assert_ora(&mut db, 31508, "SELECT cdc_publish.schedule_stop('own')");
}

#[test]
fn unplanned_ddl_between_changes_needs_no_refresh_even_after_a_crash() {
    let (cluster, mut db) = stopping_on_ddl(TABLE_T, "");
    for statement in [
        "INSERT INTO t VALUES (1, 'a')",
        "ALTER TABLE t ADD n int",
        "INSERT INTO t VALUES (2, 'b', 2)",
        "ALTER TABLE t DROP v",
        "INSERT INTO t VALUES (3, 3)",
    ] {
        db.run(statement);
    }
    let cause = wait_for_stop(&mut db);
    assert!(cause.contains("public.t at position 0/") && cause.contains("ADD n int"), "{cause}");
    cluster.crash();
    let mut db = cluster.connect();
    wait_for_stop(&mut db);
    assert_eq!(db.changes("t_ct", "id"), ["I|1"]);

    db.run(&alter_t_ct("add", "'n'", &[]));
    recover(&mut db, 'Y');
    assert!(wait_for_stop(&mut db).contains("DROP v"));
    recover(&mut db, 'Y');
    assert_eq!(captured(&mut db, "t_ct", "id, v, n"), ["I|1|a|NULL", "I|2|b|2", "I|3|NULL|3"]);
}

#[test]
fn a_column_out_of_scope_stops_the_set_and_stays_out() {
    let (_cluster, mut db) = stopping_on_ddl(TABLE_T, "");
    db.run("ALTER TABLE t ADD unwanted int; INSERT INTO t VALUES (1)");
    wait_for_stop(&mut db);
    recover(&mut db, 'Y');
    assert_eq!(captured(&mut db, "t_ct", "id"), ["I|1"]);
    assert!(column_names(&mut db, "t_ct").ends_with(" id v"));
}

#[test]
fn a_change_of_format_stops_the_set_and_is_then_followed() {
    let (_cluster, mut db) = stopping_on_ddl("CREATE TABLE t (v varchar(2))", "");
    db.run("INSERT INTO t VALUES ('ab')");
    db.run("ALTER TABLE t ALTER v TYPE varchar(4); INSERT INTO t VALUES ('abcd')");
    wait_for_stop(&mut db);
    recover(&mut db, 'Y');
    assert_eq!(captured(&mut db, "t_ct", "v"), ["I|ab", "I|abcd"]);
}

#[test]
fn statements_that_change_neither_shape_nor_contents_never_stop_a_set() {
    let (_cluster, mut db) =
        stopping_on_ddl(&format!("{PARTITIONED_T} INSERT INTO t VALUES (1)"), "");
    for statement in [
        "ANALYZE t",
        "CREATE INDEX i ON low (v)",
        "REINDEX TABLE low",
        "CLUSTER low USING i",
        "DROP INDEX i",
        "VACUUM FULL t",
        "COMMENT ON COLUMN t.v IS 'a value'",
        "GRANT SELECT ON t TO PUBLIC",
        "BEGIN; LOCK t; COMMIT",
        "ALTER TABLE low SET (fillfactor = 50)",
        "ALTER TABLE t ADD CHECK (id > 0), ALTER v SET DEFAULT 'x'",
        "CREATE TABLE mid PARTITION OF t FOR VALUES FROM (10) TO (20)",
        "CREATE TABLE rest (LIKE t INCLUDING ALL); ALTER TABLE t ATTACH PARTITION rest DEFAULT",
    ] {
        db.run(statement);
    }
    db.run("INSERT INTO t VALUES (10), (20)");
    assert_eq!(captured(&mut db, "t_ct", "id"), ["I|10", "I|20"]);
}

#[test]
fn a_removed_partition_stops_a_set_unless_history_is_managed_on_the_target() {
    let schema = format!("{PARTITIONED_T} CREATE TABLE rest PARTITION OF t DEFAULT");
    let (_cluster, mut db) = stopping_on_ddl(&schema, "");
    db.run("TRUNCATE low");
    assert!(wait_for_stop(&mut db).contains("TRUNCATE public.low"));
    db.run("SELECT cdc_publish.alter_change_table('public', 't_ct', on_content_change => 'keep_history')");
    recover(&mut db, 'Y');
    db.run("DROP TABLE low");
    db.run("INSERT INTO t VALUES (1)");
    assert_eq!(captured(&mut db, "t_ct", "id"), ["I|1"]);
}

#[test]
fn marking_the_capture_point_skips_one_tables_backlog() {
    let (_cluster, mut db) = start(TABLE_T);
    Mode::LogBased.capture(&mut db, &["t"]);
    db.run("SELECT cdc_publish.create_change_table('public', 'other_ct', 's', 'public', 't')");
    Mode::LogBased.with_backlog(&mut db, |db| {
        db.run("INSERT INTO t VALUES (1); ALTER TABLE t ADD n int");
        db.run("SELECT cdc_publish.mark_capture_point('public', 't_ct')");
        db.run("INSERT INTO t VALUES (2, 'b', 3)");
    });
    assert_eq!(captured(&mut db, "t_ct", "id, n"), ["X|NULL|NULL", "I|2|3"]);
    assert_eq!(captured(&mut db, "other_ct", "id"), ["I|1", "I|2"]);

    db.run(
        "SELECT cdc_publish.create_change_table('public', 'sync_ct', 'sync_set', 'public', 't')",
    );
    assert_ora(&mut db, 31508, "SELECT cdc_publish.mark_capture_point('public', 'sync_ct')");
}
