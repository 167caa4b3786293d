//! Faults S1 to S4: DDL that changes contents, comes between changes, or would blind capture.

use std::thread;

use pg_cdc_tests::{Session, server_major};

use super::fixture::{Mode, SET, TABLE_T, captured, next_window, start};
use super::partitions::PARTITIONED_T;
use super::replay::Replica;

in_both_modes!(
    s1_a_rewrite_that_alters_values_is_marked,
    s1_a_rewrite_that_alters_nothing_captured_gives_nothing,
    s2_a_detached_partition_is_marked_and_let_go,
    s2_a_cancelled_concurrent_detach_is_marked,
    s2_history_can_be_managed_on_the_target,
    s2_an_automatic_refresh_takes_the_place_of_the_marker,
    s3_ddl_and_dml_interleave,
    s4_capture_keeps_its_footing,
    s4_a_renamed_table_or_schema_is_still_captured,
    s4_a_swap_by_two_renames_is_marked_and_reported,
    s4_a_recreated_table_is_captured_after_a_refresh,
    s4_a_refresh_finds_the_table_that_a_migration_has_swapped_in,
    s4_a_source_dropped_as_it_is_published_leaves_no_load_waiting,
    each_ddl_is_in_the_history_with_its_own_text,
);

fn markers(db: &mut Session) -> i64 {
    db.wait_for_capture(SET);
    db.count("t_ct WHERE operation$ = 'X'")
}

fn s1_a_rewrite_that_alters_values_is_marked(mode: Mode) {
    let (_cluster, mut db) =
        start("CREATE TABLE t (id int, v numeric(5,2)); INSERT INTO t VALUES (1, 1.25)");
    mode.capture(&mut db, &["t"]);
    let mut statements = vec![
        "ALTER TABLE t ALTER v TYPE numeric(5,2) USING v * 2",
        "ALTER TABLE t ALTER v TYPE numeric(5,0)",
        "ALTER TABLE t ADD r float8 DEFAULT random()",
        "ALTER TABLE t ADD s int GENERATED ALWAYS AS IDENTITY",
        "ALTER TABLE t ADD g int GENERATED ALWAYS AS (id + 1) STORED",
    ];
    if server_major() >= 17 {
        statements.push("ALTER TABLE t ALTER g SET EXPRESSION AS (id + 2)");
    }
    for (statement, expected) in statements.into_iter().zip(1..) {
        db.run(statement);
        assert_eq!(markers(&mut db), expected, "{statement}");
    }
}

fn s1_a_rewrite_that_alters_nothing_captured_gives_nothing(mode: Mode) {
    let (_cluster, mut db) = start(
        "CREATE TABLE t (id int PRIMARY KEY, v text, other int, g int GENERATED ALWAYS AS (other + 1) STORED, w int);
         INSERT INTO t VALUES (1, repeat('x', 100000), 1)",
    );
    mode.capture_t_with(&mut db, "'id, v, g'");
    for statement in [
        "VACUUM FULL t",
        "CLUSTER t USING t_pkey",
        "ALTER TABLE t ALTER id TYPE bigint",
        "ALTER TABLE t ALTER w TYPE int USING 5",
        "ALTER TABLE t ADD r float8 DEFAULT random()",
        "ALTER TABLE t RENAME other TO another",
    ] {
        db.run(statement);
        assert_eq!(captured(&mut db, "t_ct", "id"), [""; 0], "{statement}");
    }
    db.run("DELETE FROM t");
    assert_eq!(captured(&mut db, "t_ct", "id, length(v)"), ["D|1|100000"]);
}

fn s2_a_detached_partition_is_marked_and_let_go(mode: Mode) {
    let (_cluster, mut db) = start(PARTITIONED_T);
    mode.capture(&mut db, &["t"]);
    db.run("CREATE TABLE high (LIKE t); ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20)");
    db.run("INSERT INTO t VALUES (1), (10)");
    db.run("ALTER TABLE t DETACH PARTITION low");
    db.run("ALTER TABLE t DETACH PARTITION high CONCURRENTLY");
    db.run("INSERT INTO low VALUES (2); INSERT INTO high VALUES (11); TRUNCATE high");
    assert_eq!(captured(&mut db, "t_ct", "id"), ["I|1", "I|10", "X|NULL", "X|NULL"]);
    assert_eq!(
        db.rows("SELECT relreplident, (SELECT count(*) FROM pg_trigger WHERE tgrelid = c.oid) FROM pg_class c WHERE relname IN ('low', 'high')"),
        ["d|0", "d|0"]
    );
}

fn s2_a_cancelled_concurrent_detach_is_marked(mode: Mode) {
    let (cluster, mut db) = start(PARTITIONED_T);
    mode.capture(&mut db, &["t"]);
    db.run("INSERT INTO t VALUES (1)");
    let (mut reader, mut detacher) = (cluster.connect(), cluster.connect());
    reader.run("BEGIN; SELECT FROM t");
    let pid = detacher.pid();
    thread::scope(|scope| {
        scope.spawn(|| {
            detacher
                .error("ALTER TABLE t DETACH PARTITION low CONCURRENTLY")
                .assert_code("57014")
                .code
                .clone()
        });
        db.wait_for_value("SELECT count(*) FROM pg_inherits WHERE inhdetachpending", "1");
        db.run(&format!("SELECT pg_cancel_backend({pid})"));
    });
    reader.run("COMMIT");
    db.run("INSERT INTO low VALUES (2)");
    assert_eq!(captured(&mut db, "t_ct", "id"), ["I|1", "X|NULL"]);
}

fn s2_history_can_be_managed_on_the_target(mode: Mode) {
    let (_cluster, mut db) = start(&format!(
        "{PARTITIONED_T} CREATE TABLE mid PARTITION OF t FOR VALUES FROM (10) TO (20); CREATE TABLE rest PARTITION OF t DEFAULT"
    ));
    mode.capture_t_with(&mut db, "on_content_change => ' Keep_History '");
    db.run("INSERT INTO t VALUES (1), (10), (20)");
    db.run("TRUNCATE low; ALTER TABLE t DETACH PARTITION mid; DROP TABLE rest");
    assert_eq!(markers(&mut db), 0);
    // Rows that arrive unseen are still a gap.
    db.run("ALTER TABLE t ATTACH PARTITION mid FOR VALUES FROM (10) TO (20)");
    assert_eq!(markers(&mut db), 1);
    db.run("SELECT cdc_publish.alter_change_table('public', 't_ct', on_content_change => 'mark')");
    db.run("DROP TABLE mid");
    assert_eq!(markers(&mut db), 2);
}

fn s2_an_automatic_refresh_takes_the_place_of_the_marker(mode: Mode) {
    let (_cluster, mut db) = start(&format!(
        "{PARTITIONED_T} CREATE TABLE high (LIKE t); INSERT INTO high VALUES (10, 'a')"
    ));
    mode.capture_t_with(&mut db, "on_content_change => 'refresh'");
    let mut replica = Replica::new(&mut db, "r", &["t"]);
    for statement in [
        "ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20)",
        "ALTER TABLE t ALTER v TYPE text USING v || id",
        "TRUNCATE low",
        "ALTER TABLE t DETACH PARTITION high",
    ] {
        mode.with_backlog(&mut db, |db| {
            db.run("INSERT INTO t VALUES (1, 'b') ON CONFLICT DO NOTHING");
            db.run(&format!("{statement}; UPDATE t SET v = v || '!'"));
            db.run("UPDATE t SET v = v || '?'");
        });
        replica.advance(&mut db);
        replica.assert_replays(&mut db);
    }
    assert_eq!(markers(&mut db), 0);
}

fn s3_ddl_and_dml_interleave(mode: Mode) {
    const STEPS: [&str; 9] = [
        "INSERT INTO t VALUES (1, 'a')",
        "ALTER TABLE t ADD n smallint",
        "INSERT INTO t VALUES (2, 'b', 2)",
        "ALTER TABLE t ALTER n TYPE bigint",
        "UPDATE t SET n = 9000000000 WHERE id = 1",
        "ALTER TABLE t DROP v",
        "INSERT INTO t VALUES (3, 3)",
        "ALTER TABLE t DROP n",
        "DELETE FROM t WHERE id = 2",
    ];
    for in_one_transaction in [false, true] {
        let (cluster, mut db) = start(TABLE_T);
        mode.capture(&mut db, &["t"]);
        db.subscribe("r", SET, &["t"]);
        mode.with_backlog(&mut db, |db| {
            match in_one_transaction {
                true => db.run(&STEPS.join(";")),
                false => STEPS.iter().for_each(|step| db.run(step)),
            }
            // Capture goes back to before the DDL, with today's catalog long past it.
            db.run("VACUUM pg_attribute, pg_class");
            cluster.crash();
            *db = cluster.connect();
        });
        next_window(&mut db, "r");
        assert_eq!(
            db.changes("r_t", "id, v, n"),
            [
                "I|1|a|NULL",
                "I|2|b|2",
                "UO|1|a|NULL",
                "UN|1|a|9000000000",
                "I|3|NULL|3",
                "D|2|NULL|NULL"
            ]
            .map(|row| mode.spell(row))
        );
    }
}

fn s4_capture_keeps_its_footing(mode: Mode) {
    let (_cluster, mut db) = start(&format!("{PARTITIONED_T} CREATE TABLE u (id int PRIMARY KEY)"));
    mode.capture(&mut db, &["t", "u"]);
    let mut refused = vec![
        "ALTER TABLE u SET UNLOGGED",
        "ALTER TABLE low SET UNLOGGED",
        "CREATE UNLOGGED TABLE high PARTITION OF t DEFAULT",
        "CREATE TABLE heir () INHERITS (u)",
        "SET session_replication_role = replica; ALTER TABLE u SET UNLOGGED",
    ];
    refused.extend(match mode {
        Mode::LogBased => [
            "ALTER TABLE u REPLICA IDENTITY DEFAULT",
            "ALTER TABLE u REPLICA IDENTITY USING INDEX u_pkey",
            "ALTER TABLE low REPLICA IDENTITY NOTHING",
        ],
        Mode::Synchronous => [
            "DROP TRIGGER cdc$insert ON u",
            "DROP TRIGGER cdc$truncate ON low",
            "ALTER TRIGGER cdc$update ON u RENAME TO mine",
        ],
    });
    for statement in refused {
        assert!(!db.error(statement).hint.is_empty(), "{statement}");
    }
    db.run("ALTER TABLE u DISABLE TRIGGER ALL; INSERT INTO u VALUES (1); DELETE FROM u");
    assert_eq!(captured(&mut db, "u_ct", "id"), ["I|1", "D|1"]);
}

fn s4_a_renamed_table_or_schema_is_still_captured(mode: Mode) {
    let (_cluster, mut db) = start(TABLE_T);
    mode.capture(&mut db, &["t"]);
    mode.with_backlog(&mut db, |db| {
        db.run("ALTER TABLE t RENAME TO u; INSERT INTO u VALUES (1)");
        db.run("CREATE SCHEMA a; ALTER TABLE u SET SCHEMA a; INSERT INTO a.u VALUES (2)");
        db.run("ALTER SCHEMA a RENAME TO b; INSERT INTO b.u VALUES (3)");
    });
    assert_eq!(captured(&mut db, "t_ct", "id"), ["I|1", "I|2", "I|3"]);
    assert_eq!(
        db.value("SELECT source_schema, source_table, finding FROM cdc_monitor.change_tables"),
        "b|u|NULL"
    );
}

fn s4_a_swap_by_two_renames_is_marked_and_reported(mode: Mode) {
    let (_cluster, mut db) = start(&format!("{TABLE_T}; CREATE TABLE rebuilt (LIKE t)"));
    mode.capture(&mut db, &["t"]);
    db.run("ALTER TABLE t RENAME TO retired; ALTER TABLE rebuilt RENAME TO t");
    db.run("INSERT INTO t VALUES (1); CREATE TABLE unrelated ()");
    assert_eq!(captured(&mut db, "t_ct", "id"), ["X|NULL"]);
    assert_eq!(
        db.count("cdc_monitor.change_tables WHERE finding LIKE '%public.t' AND remedy <> ''"),
        1
    );
}

fn s4_a_recreated_table_is_captured_after_a_refresh(mode: Mode) {
    let (_cluster, mut db) = start("CREATE TABLE t (id int, gone int, v text)");
    mode.capture(&mut db, &["t"]);
    db.run("INSERT INTO t VALUES (1, 1, 'a')");
    db.run("DROP TABLE t; CREATE TABLE t (v text, n int, id bigint); INSERT INTO t VALUES ('b', 5, 9000000000)");
    assert_eq!(captured(&mut db, "t_ct", "id"), ["I|1", "X|NULL"]);
    assert_eq!(db.count("cdc_monitor.change_tables WHERE finding LIKE '%dropped%'"), 1);

    db.run("SELECT cdc_publish.refresh_change_table('public', 't_ct')");
    db.wait_for_capture(SET);
    db.run("DELETE FROM t");
    assert_eq!(
        captured(&mut db, "t_ct", "id, gone, v, n")[2..],
        ["T|NULL|NULL|NULL|NULL", "I|9000000000|NULL|b|5", "D|9000000000|NULL|b|5"]
    );
    assert_eq!(db.count("cdc_monitor.change_tables WHERE finding IS NOT NULL"), 0);
}

fn each_ddl_is_in_the_history_with_its_own_text(mode: Mode) {
    let (_cluster, mut db) = start(PARTITIONED_T);
    mode.capture_t_with(&mut db, "ddl_markers => 'Y'");
    db.run("SELECT 'a secret'; ALTER TABLE t ALTER v SET DEFAULT 'x'; SELECT 1");
    db.run("DO $$ BEGIN EXECUTE 'ALTER TABLE t RENAME ' || 'v TO w'; END $$");
    db.run("CREATE TABLE rest PARTITION OF t DEFAULT");
    db.run("DROP TABLE rest");
    db.wait_for_capture(SET);
    let expected = [
        "Alter Table|ALTER TABLE t ALTER v SET DEFAULT 'x'",
        "Alter Table|ALTER TABLE t RENAME v TO w",
        "Add Partition|CREATE TABLE rest PARTITION OF t DEFAULT",
        "Drop Partition|DROP TABLE rest",
    ];
    assert_eq!(
        db.rows("SELECT operation, statement FROM cdc_monitor.ddl_history ORDER BY rsid"),
        expected
    );
    assert_eq!(
        db.rows("SELECT cdc_publish.get_ddloper(ddloper$), ddldesc$ FROM t_ct WHERE operation$ = 'DD' ORDER BY rsid$"),
        expected
    );
}

fn s4_a_refresh_finds_the_table_that_a_migration_has_swapped_in(mode: Mode) {
    let (_cluster, mut db) = start(&format!("{TABLE_T}; INSERT INTO t VALUES (1, 'a')"));
    mode.capture_t_with(&mut db, "'id, v', on_content_change => 'refresh'");
    db.run("ALTER TABLE t RENAME v TO w; CREATE TABLE rebuilt AS SELECT w, 2 AS id FROM t");
    db.run("ALTER TABLE t ALTER id TYPE bigint USING 0; ALTER TABLE t RENAME TO retired; ALTER TABLE rebuilt RENAME TO t");
    assert_eq!(markers(&mut db), 1, "the automatic refresh does not hide the swap");
    db.run("DROP TABLE retired");
    db.wait_for_capture(SET);
    db.run("SELECT cdc_publish.refresh_change_table('public', 't_ct')");
    assert_eq!(captured(&mut db, "t_ct", "id, v").last().unwrap(), "I|2|a");
}

fn s4_a_source_dropped_as_it_is_published_leaves_no_load_waiting(mode: Mode) {
    let (_cluster, mut db) = start(TABLE_T);
    db.run("BEGIN");
    mode.capture_t_with(&mut db, "initial_load => 'Y'");
    db.run(&format!("DROP TABLE t; {TABLE_T}; INSERT INTO t VALUES (1); COMMIT"));
    db.wait_for_capture(SET);
    db.run("SELECT cdc_publish.refresh_change_table('public', 't_ct')");
    assert_eq!(captured(&mut db, "t_ct", "id").last().unwrap(), "I|1");
}
