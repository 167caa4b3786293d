//! What no rows can show arrives as a marker, or stops the set.

use super::fixture::{
    Mode, SET, TABLE_T, assert_ora, captured, next_window, recover, start, wait_for_stop,
};
use super::partitions::PARTITIONED_T;

in_both_modes!(
    v10_truncate_keeps_its_place_and_must_be_accepted,
    v10_truncate_by_cascade,
    v10_truncate_in_replica_role,
    v10_changes_that_no_rows_show_give_an_x_row,
);

fn v10_truncate_keeps_its_place_and_must_be_accepted(mode: Mode) {
    let (_cluster, mut db) = start(TABLE_T);
    mode.capture(&mut db, &["t"]);
    db.subscribe("r", SET, &["t"]);
    db.run("BEGIN; INSERT INTO t VALUES (1); SAVEPOINT a; TRUNCATE t; ROLLBACK TO a; COMMIT");
    db.run("INSERT INTO t VALUES (2); TRUNCATE t; INSERT INTO t VALUES (3)");
    assert_eq!(next_window(&mut db, "r"), ["I|1"]);
    db.purge_window("r");
    db.error("SELECT cdc_subscribe.extend_window('r')")
        .assert_code("55000")
        .assert_hint("cdc_subscribe.accept_marker");
    db.run("SELECT cdc_subscribe.accept_marker('r')");
    assert_eq!(next_window(&mut db, "r"), ["I|2", "T|NULL", "I|3"]);

    // Accepting one marker does not accept the next.
    db.run("TRUNCATE t");
    db.wait_for_capture(SET);
    db.error("SELECT cdc_subscribe.extend_window('r')").assert_code("55000");
}

fn v10_truncate_by_cascade(mode: Mode) {
    let (_cluster, mut db) = start(
        "CREATE TABLE parent (id int PRIMARY KEY);
         CREATE TABLE t (id int PRIMARY KEY REFERENCES parent);
         CREATE TABLE child (id int REFERENCES t) PARTITION BY LIST (id);
         CREATE TABLE one PARTITION OF child FOR VALUES IN (1);
         CREATE TABLE rest PARTITION OF child DEFAULT",
    );
    mode.capture(&mut db, &["t", "child"]);
    db.run("INSERT INTO parent VALUES (1); INSERT INTO t VALUES (1); INSERT INTO child VALUES (1)");
    db.run("TRUNCATE parent CASCADE");
    for table in ["t_ct", "child_ct"] {
        assert_eq!(captured(&mut db, table, "id"), ["I|1", "T|NULL"], "{table}");
    }
}

fn v10_truncate_in_replica_role(mode: Mode) {
    let (cluster, mut db) = start(TABLE_T);
    mode.capture(&mut db, &["t"]);
    cluster.connect().run(
        "SET session_replication_role = replica;
         INSERT INTO t VALUES (1); TRUNCATE t; INSERT INTO t VALUES (2)",
    );
    assert_eq!(captured(&mut db, "t_ct", "id"), ["I|1", "T|NULL", "I|2"]);
}

fn v10_changes_that_no_rows_show_give_an_x_row(mode: Mode) {
    let (_cluster, mut db) = start(&format!(
        "{PARTITIONED_T}
         CREATE TABLE high (LIKE t);
         INSERT INTO high VALUES (10, 'a');
         CREATE TABLE rest PARTITION OF t DEFAULT;
         INSERT INTO t VALUES (1, 'a'), (-1, 'a')"
    ));
    mode.capture(&mut db, &["t"]);
    db.subscribe("r", SET, &["t"]);
    let mut expected = Vec::new();
    for statement in [
        "ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20)",
        "ALTER TABLE t DETACH PARTITION high",
        "DROP TABLE rest",
        "ALTER TABLE t ALTER v TYPE text USING upper(v)",
        "TRUNCATE low",
        "DROP TABLE t",
    ] {
        db.run(statement);
        expected.push("X|NULL");
        assert_eq!(captured(&mut db, "t_ct", "id"), expected, "{statement}");
    }
    db.error("SELECT cdc_subscribe.extend_window('r')").assert_hint("cdc_subscribe.accept_marker");
}

#[test]
fn stop_on_ddl_stops_before_each_statement_until_it_is_removed() {
    let (_cluster, mut db) = start(TABLE_T);
    Mode::LogBased.create_set(&mut db, SET, ", stop_on_ddl => 'Y'");
    db.publish(SET, "t");
    db.subscribe("r", SET, &["t"]);
    db.run("ANALYZE t; LOCK t; GRANT SELECT ON t TO PUBLIC; COMMENT ON TABLE t IS 'harmless'");
    db.run("INSERT INTO t VALUES (1)");
    db.wait_for_capture(SET);
    Mode::LogBased.with_backlog(&mut db, |db| {
        db.run("INSERT INTO t VALUES (2); ALTER TABLE t ADD extra int");
        db.run("INSERT INTO t VALUES (3); TRUNCATE t");
        db.run("INSERT INTO t VALUES (4)");
    });

    for delivered in [&["I|1"][..], &["I|1", "I|2"]] {
        wait_for_stop(&mut db);
        assert_eq!(db.changes("t_ct", "id"), delivered);
        assert_eq!(
            db.value(
                "SELECT capture_enabled, capture_error FROM cdc_dictionary.change_sets
                 WHERE set_name = 'S'"
            ),
            "N|Y"
        );
        // What came before the stop can still be loaded, once.
        db.extend_window("r");
        assert_eq!(db.changes("r_t", "id"), delivered[delivered.len() - 1..]);
        db.purge_window("r");
        assert_ora(&mut db, 31514, "SELECT cdc_subscribe.extend_window('r')");
        assert_ora(&mut db, 31514, "SELECT cdc_subscribe.purge_window('r')");
        let enable = "SELECT cdc_publish.alter_change_set('s', enable_capture => 'Y')";
        assert_ora(&mut db, 31468, enable);
        recover(&mut db, 'Y');
    }
    assert_eq!(captured(&mut db, "t_ct", "id"), ["I|1", "I|2", "I|3", "T|NULL", "I|4"]);
}

#[test]
fn ddl_markers_carry_the_statement() {
    let (_cluster, mut db) = start(TABLE_T);
    Mode::LogBased.capture_t_with(&mut db, "ddl_markers => 'Y'");
    db.run("INSERT INTO t VALUES (1)");
    db.run("BEGIN; ALTER TABLE t ADD undone int; ROLLBACK");
    db.run("ALTER TABLE t ADD extra int");
    db.run("INSERT INTO t VALUES (2)");
    assert_eq!(
        captured(&mut db, "t_ct", "id, ddldesc$, ddloper$ IS NOT NULL"),
        ["I|1|NULL|f", "DD|NULL|ALTER TABLE t ADD extra int|t", "I|2|NULL|f"]
    );
}
