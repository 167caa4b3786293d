//! DDL on a table that has a capture instance.

use pg_cdc_tests::Cluster;

use super::{MAX, MIN, SCAN, assert_msg, call, changes, enable, enabled, tracking, tracking_t};
use crate::faults::fixture::{add_user, column_names};

const PARTITIONED: &str = "
    CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id);
    CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (10);
    CREATE TABLE t2 (id int PRIMARY KEY); INSERT INTO t2 VALUES (15)";
const ATTACH: &str = "ALTER TABLE t ATTACH PARTITION t2 FOR VALUES FROM (10) TO (20)";

#[test]
fn an_instance_keeps_its_columns() {
    let (_cluster, mut db) = tracking(
        "CREATE TABLE t (id int PRIMARY KEY, a int, b int); INSERT INTO t VALUES (1, 1, 1)",
    );
    let columns = column_names(&mut db, "cdc.public_t_ct");
    for statement in [
        "ALTER TABLE t ADD c float8 NOT NULL DEFAULT random()",
        "ALTER TABLE t RENAME a TO z",
        "UPDATE t SET z = 2",
        "ALTER TABLE t DROP b",
        "ALTER TABLE t ADD b int DEFAULT 9",
        "ALTER TABLE t RENAME TO u; CREATE TABLE t (id int)",
        "INSERT INTO u VALUES (2, 5); UPDATE u SET z = 6 WHERE id = 2; INSERT INTO t VALUES (3)",
    ] {
        db.run(statement);
    }
    assert_eq!(
        changes(&mut db, "__$update_mask, id, a, b"),
        [
            r"3|\x02|1|1|1",
            r"4|\x02|1|2|1",
            r"2|\x07|2|5|NULL",
            r"3|\x02|2|5|NULL",
            r"4|\x02|2|6|NULL"
        ]
    );
    assert_eq!(column_names(&mut db, "cdc.public_t_ct"), columns);
    assert_eq!(db.value("SELECT sys.fn_cdc_get_column_ordinal('public_t', 'a'), sys.fn_cdc_get_column_ordinal('public_t', 'z')"), "2|2");
    assert_eq!(
        db.rows("SELECT source_table, required_column_update, ddl_command, sys.fn_cdc_map_lsn_to_time(ddl_lsn) >= ddl_time
                 FROM sys.sp_cdc_get_ddl_history('public_t') LIMIT 2"),
        ["u|0|ALTER TABLE t ADD c float8 NOT NULL DEFAULT random()|t", "u|0|ALTER TABLE t RENAME a TO z|t"]
    );
}

#[test]
fn narrowing_and_incompatible_types_do_not_stall_capture() {
    let (_cluster, mut db) =
        tracking("CREATE TABLE t (id int PRIMARY KEY, s varchar(20), n bigint, x text, other int)");
    db.run("INSERT INTO t VALUES (1, 'a long old value', 5000000000, 'no number'); UPDATE t SET s = 'a', n = 1, x = '7'");
    db.run("ALTER TABLE t ALTER s TYPE varchar(3); ALTER TABLE t ALTER n TYPE smallint, ALTER x TYPE int USING x::int");
    db.run("INSERT INTO t VALUES (2, 'b', 2, 8)");
    let rows = changes(&mut db, "s, n, x");
    assert_eq!([&rows[0], &rows[3]], ["2|a long old value|5000000000|no number", "2|b|2|8"]);
    assert_eq!(db.rows("SELECT required_column_update FROM cdc.ddl_history"), ["1", "1"]);
    assert_eq!(db.count("cdc_monitor.health_check()"), 0);
}

#[test]
fn widening_changes_the_table_and_the_functions() {
    let (_cluster, mut db) = tracking("CREATE TABLE t (id int PRIMARY KEY, s varchar(2))");
    db.run("INSERT INTO t VALUES (1, 'a')");
    db.run(&format!("CREATE VIEW mine AS SELECT s FROM {}", call("all", MIN, MAX, "all")));
    db.run("ALTER TABLE t ALTER s TYPE varchar(9); INSERT INTO t VALUES (2, 'wide')");
    db.run(SCAN);
    assert_eq!(db.rows("TABLE mine"), ["a", "wide"]);

    db.run("ALTER TABLE t ALTER id TYPE bigint; INSERT INTO t VALUES (5000000000)");
    db.error(SCAN).assert_hint("query function").assert_hint("sp_cdc_start_job");
    assert_eq!(
        db.value(
            "SELECT count(*), bool_and(error_message LIKE '%cannot follow%') FROM sys.dm_cdc_errors"
        ),
        "1|t"
    );
    assert_eq!(
        db.value(
            "SELECT failed_sessions_count FROM sys.dm_cdc_log_scan_sessions WHERE session_id = 0"
        ),
        "1"
    );
    db.run("DROP VIEW mine; SELECT sys.sp_cdc_start_job()");
    assert_eq!(
        changes(&mut db, "id, pg_typeof(id)"),
        ["2|1|bigint", "2|2|bigint", "2|5000000000|bigint"]
    );
    assert_eq!(db.count(&call("net", MIN, MAX, "all")), 3);
}

#[test]
fn what_would_change_contents_unseen_is_refused() {
    let (_cluster, mut db) = enabled(
        Cluster::builder(),
        "CREATE TABLE above (id int PRIMARY KEY);
         CREATE TABLE t (id int PRIMARY KEY REFERENCES above, n numeric(5, 2), s text, hidden int);
         INSERT INTO above VALUES (1); INSERT INTO t VALUES (1, 1.25, 'abc', 1)",
    );
    db.run(&enable("t", ", captured_column_list => 'id, n, s'"));
    for statement in [
        "TRUNCATE t",
        "TRUNCATE above CASCADE",
        "SET LOCAL session_replication_role = replica; TRUNCATE t",
        "ALTER TABLE t DISABLE TRIGGER ALL; TRUNCATE t",
    ] {
        assert_msg(&mut db, 4711, statement).assert_code("55000");
    }
    for alteration in [
        "n TYPE numeric(5, 0)",
        "n TYPE numeric(5, 2) USING n * 2",
        "s TYPE varchar(1) USING s::varchar(1)",
    ] {
        db.error(&format!("ALTER TABLE t ALTER {alteration}"))
            .assert_code("55000")
            .assert_hint("sp_cdc_disable_table");
    }
    db.error("ALTER TABLE t SET UNLOGGED");
    db.run("ALTER TABLE t ALTER hidden TYPE int USING hidden + 1");
    db.run("VACUUM FULL t");
    assert_eq!(changes(&mut db, "id"), [""; 0]);
    db.run("SELECT sys.sp_cdc_disable_table('public', 't', 'ALL'); TRUNCATE t");
}

#[test]
fn partitions_come_and_go_only_if_that_was_allowed() {
    let (_cluster, mut db) = tracking(PARTITIONED);
    assert_eq!(db.value("SELECT partition_switch FROM cdc.change_tables"), "0");
    db.run("CREATE TABLE t3 PARTITION OF t FOR VALUES FROM (20) TO (30)");
    db.run("INSERT INTO t VALUES (1); UPDATE t SET id = 21");
    assert_msg(&mut db, 22842, ATTACH);
    for statement in [
        "ALTER TABLE t DETACH PARTITION t3",
        "ALTER TABLE t DETACH PARTITION t3 CONCURRENTLY",
        "DROP TABLE t3",
    ] {
        assert_msg(&mut db, 22843, statement).assert_hint("allow_partition_switch");
    }
    assert_msg(&mut db, 4711, "TRUNCATE t3");
    assert_eq!(changes(&mut db, "id"), ["2|1", "1|1", "2|21"]);

    db.run("SELECT sys.sp_cdc_disable_table('public', 't', 'public_t')");
    db.run(&enable("t", ", allow_partition_switch => 1"));
    assert_eq!(db.warnings().len(), 1);
    db.run(&format!("{ATTACH}; ALTER TABLE t DETACH PARTITION t3; TRUNCATE t3; DELETE FROM t"));
    assert_eq!(changes(&mut db, "id"), ["1|15"]);
    assert_msg(&mut db, 4711, "TRUNCATE t2");
}

#[test]
fn the_key_stays() {
    let (_cluster, mut db) = enabled(
        Cluster::builder(),
        "CREATE TABLE t (id int PRIMARY KEY, code int NOT NULL); CREATE UNIQUE INDEX t_code ON t (code); CREATE INDEX spare ON t (id)",
    );
    db.run(&enable("t", ", supports_net_changes => 0"));
    db.run(&enable("t", ", capture_instance => 'by_code', index_name => 't_code'"));
    for statement in [
        "ALTER TABLE t DROP CONSTRAINT t_pkey",
        "ALTER TABLE t DROP id",
        "DROP INDEX t_code",
        "DROP INDEX CONCURRENTLY public.t_code",
        "ALTER TABLE t ALTER code DROP NOT NULL",
    ] {
        assert_msg(&mut db, 22979, statement);
    }
    db.run("REINDEX TABLE CONCURRENTLY t");
    db.run("DROP INDEX IF EXISTS spare, missing; CREATE UNIQUE INDEX successor ON t (code); DROP INDEX t_code");
    db.run("INSERT INTO t VALUES (1, 1); UPDATE t SET code = 2");
    assert_eq!(changes(&mut db, "code"), ["2|1", "3|1", "4|2"]);
    assert_eq!(
        db.rows("SELECT __$operation FROM cdc.by_code_ct ORDER BY __$seqval, 1"),
        ["2", "1", "2"]
    );
}

#[test]
fn dropping_the_table_drops_its_instances() {
    let (_cluster, mut db) = tracking_t();
    db.run("CREATE SCHEMA s; CREATE TABLE s.u (id int); SELECT sys.sp_cdc_enable_table('s', 'u', role_name => NULL)");
    db.run("INSERT INTO t VALUES (1); INSERT INTO s.u VALUES (1); DROP SCHEMA s CASCADE");
    assert_eq!(changes(&mut db, "id"), ["2|1"]);
    assert_eq!(db.rows("SELECT capture_instance FROM cdc.change_tables"), ["public_t"]);
    db.run("DROP TABLE t");
    for rest in [
        "pg_class WHERE relnamespace = 'cdc'::regnamespace AND relname ~ '_ct$|[$]'",
        "pg_proc WHERE pronamespace = 'cdc'::regnamespace",
        "cdc.lsn_time_mapping",
        "cdc.cdc_jobs",
        "pg_replication_slots",
        "cdc_monitor.health_check()",
    ] {
        assert_eq!(db.count(rest), 0, "{rest}");
    }
}

#[test]
fn values_outlive_their_type() {
    let (_cluster, mut db) =
        tracking("CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (id int PRIMARY KEY, m mood)");
    db.run("INSERT INTO t VALUES (1, 'ok')");
    db.run(SCAN);
    db.run("ALTER TABLE t DROP m; DROP TYPE mood; INSERT INTO t VALUES (2)");
    assert_eq!(changes(&mut db, "id, m"), ["2|1|ok", "2|2|NULL"]);
}

#[test]
fn a_column_that_goes_with_its_schema_leaves_a_gap_and_working_functions() {
    let (_cluster, mut db) = tracking(
        "CREATE SCHEMA s; CREATE TYPE s.mood AS ENUM ('ok'); CREATE TABLE t (id int PRIMARY KEY, m s.mood)",
    );
    db.run("INSERT INTO t VALUES (1, 'ok')");
    db.run(SCAN);
    db.run("DROP SCHEMA s CASCADE");
    db.run("INSERT INTO t VALUES (2)");
    assert_eq!(changes(&mut db, "id"), ["2|2"]);
}

#[test]
fn a_key_can_be_narrowed_and_not_respelled() {
    let (_cluster, mut db) =
        tracking("CREATE TABLE t (id varchar(9) PRIMARY KEY); INSERT INTO t VALUES ('01')");
    db.error("ALTER TABLE t ALTER id TYPE int USING id::int").assert_code("55000");
    db.run("ALTER TABLE t ALTER id TYPE varchar(2); DELETE FROM t");
    assert_eq!(changes(&mut db, "id"), ["1|01"]);
}

#[test]
fn an_emptied_partition_can_leave() {
    let (_cluster, mut db) = tracking(PARTITIONED);
    db.run("INSERT INTO t VALUES (1)");
    db.run("DELETE FROM t1; ALTER TABLE t DETACH PARTITION t1; DROP TABLE t1");
    assert_eq!(changes(&mut db, "id"), ["2|1", "1|1"]);
}

#[test]
fn other_objects_do_not_hold_the_application_up() {
    let (cluster, mut db) = tracking("CREATE TABLE t (id int PRIMARY KEY, v varchar(2))");
    let mut user = add_user(&cluster, "ann");
    user.run(r#"CREATE TEMP VIEW nosy AS TABLE cdc."cdc$1""#);
    db.run("ALTER TABLE cdc.public_t_ct SET SCHEMA public");
    db.run("ALTER TABLE t ALTER v TYPE varchar(9); INSERT INTO t VALUES (1, 'wide')");
    assert_eq!(changes(&mut db, "v"), ["2|wide"]);
    db.run(&format!(
        "CREATE VIEW a AS TABLE public_t_ct; CREATE VIEW b AS SELECT * FROM {}",
        call("all", MIN, MAX, "all")
    ));
    db.error("SELECT sys.sp_cdc_disable_table('public', 't', 'all')").assert_code("2BP01");
    db.run("DROP TABLE t; SELECT sys.sp_cdc_disable_db()");
}

#[test]
fn enabling_takes_over_no_function() {
    let (_cluster, mut db) = enabled(Cluster::builder(), "CREATE TABLE t (id int)");
    db.run(
        "CREATE FUNCTION cdc.fn_cdc_get_all_changes_public_t(from_lsn bytea, to_lsn bytea, row_filter_option text)
         RETURNS TABLE (__$start_lsn bytea, __$seqval bytea, __$operation int, __$update_mask bytea, id int) LANGUAGE plpgsql AS 'BEGIN END'",
    );
    db.error(&enable("t", "")).assert_code("42723");
}
