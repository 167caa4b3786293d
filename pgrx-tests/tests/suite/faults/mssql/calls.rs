//! Enabling and disabling, with every parameter and every mistake.

use pg_cdc_tests::Cluster;

use super::{MAX, SCAN, assert_msg, changes, enable, enabled, tracking_t};
use crate::faults::fixture::{TABLE_T, start};

#[test]
fn a_database_is_enabled_once_and_disabled_whole() {
    let (_cluster, mut db) = start(TABLE_T);
    db.run("CREATE EXTENSION pg_cdc_mssql");
    for statement in [
        &enable("t", ""),
        SCAN,
        "SELECT sys.sp_cdc_help_jobs()",
        "SELECT sys.sp_cdc_help_change_data_capture()",
    ] {
        assert_msg(&mut db, 22901, statement);
    }
    assert_msg(&mut db, 208, &format!("SELECT {MAX}"));
    assert_msg(&mut db, 22910, "SELECT sys.sp_cdc_cleanup_change_table('x', NULL)");
    assert_msg(&mut db, 22906, "CREATE SCHEMA cdc; SELECT sys.sp_cdc_enable_db()");

    let set_up = format!("SELECT sys.sp_cdc_enable_db(); {}", enable("t", ""));
    db.run(&format!("BEGIN; {set_up}; ROLLBACK"));
    assert_eq!(db.count("pg_replication_slots"), 0);
    db.run(&set_up);
    db.run("SELECT sys.sp_cdc_enable_db(); INSERT INTO t VALUES (1)");
    assert!(db.notices().iter().any(|notice| notice.detail == "Msg 22905"));
    assert_eq!(changes(&mut db, "id"), ["2|1"]);

    db.error("DROP EXTENSION pg_cdc_mssql CASCADE").assert_hint("sp_cdc_disable_db");
    db.run("SELECT sys.sp_cdc_disable_db()");
    assert_eq!(db.value("SELECT to_regnamespace('cdc'), relreplident, (SELECT count(*) FROM pg_trigger) FROM pg_class WHERE relname = 't'"), "NULL|d|0");
    assert_eq!(db.count("pg_replication_slots"), 0);
    db.run(&set_up);
    assert_eq!(changes(&mut db, "id"), [""; 0]);
    db.run("DROP SCHEMA cdc CASCADE; TRUNCATE t; SELECT sys.sp_cdc_enable_db(); SELECT sys.sp_cdc_disable_db()");
    db.run("DROP EXTENSION pg_cdc_mssql");
}

#[test]
fn mistakes_get_their_numbers() {
    let (_cluster, mut db) = enabled(
        Cluster::builder(),
        r#"CREATE TABLE t (id int PRIMARY KEY, v text UNIQUE); CREATE INDEX plain ON t (id); CREATE TABLE keyless (id int);
           CREATE TABLE reserved (__$seqval int); CREATE TABLE a_table_whose_name_is_rather_too_long (id int)"#,
    );
    let long = "x".repeat(101);
    for (number, table, options) in [
        (22931, "missing", ""),
        (22963, "", ""),
        (22963, "t", ", capture_instance => ' '"),
        (22932, "t", ", capture_instance => 'two words'"),
        (22932, "t", ", capture_instance => 'all'"),
        (22927, "t", &format!(", capture_instance => '{long}'")),
        (22927, "t", &format!(", capture_instance => '{}'", &long[..41])),
        (22927, "a_table_whose_name_is_rather_too_long", ""),
        (22939, "keyless", ", supports_net_changes => 1"),
        (22928, "t", ", index_name => 'missing'"),
        (22929, "t", ", index_name => 'plain'"),
        (22838, "t", ", index_name => 't_v_key'"),
        (22930, "t", ", captured_column_list => 'id, w'"),
        (22930, "t", ", captured_column_list => 'id v'"),
        (22965, "t", ", captured_column_list => 'id, [v'"),
        (22965, "t", r#", captured_column_list => 'id, "v'"#),
        (22942, "t", ", captured_column_list => 'id, ID'"),
        (22943, "t", ", captured_column_list => 'v'"),
        (22975, "reserved", ""),
        (22973, "t", ", filegroup_name => 'missing'"),
    ] {
        assert_msg(&mut db, number, &enable(table, options));
    }
    db.error(&enable("t", ", supports_net_changes => 2")).assert_hint("0 or 1");
    db.error(&enable("t", ", enable_extended_ddl_handling => 1")).assert_code("0A000");
    db.run(&enable("t", ""));
    db.run(&enable("t", &format!(", capture_instance => '{}'", &long[..40])));
    for (number, call) in [
        (201, "enable_table('public', 'keyless')"),
        (22907, "enable_table('public', 'keyless', role_name => ' ')"),
        (22938, "enable_table('public', 'keyless', role_name => 'pg_mine')"),
        (22974, "enable_table('cdc', 'public_t_ct', role_name => NULL)"),
        (22926, "enable_table('public', 'keyless', 'PUBLIC_T', role_name => NULL)"),
        (22962, "enable_table('public', 't', 'third', role_name => NULL)"),
        (22963, "disable_table('public', 't', NULL)"),
        (22960, "disable_table('public', 't', 'other')"),
        (22985, "disable_table('public', 'keyless', 'all')"),
        (22972, "help_change_data_capture('public')"),
        (22985, "help_change_data_capture('public', 'keyless')"),
        (22981, "get_captured_columns('other')"),
        (22981, "get_ddl_history('other')"),
        (22920, "cleanup_change_table('other', NULL)"),
        (22850, "cleanup_change_table('public_t', NULL, 0)"),
        (22991, "scan(maxtrans => 0)"),
        (22970, "scan(maxscans => -1)"),
        (22998, "scan(continuous => 2)"),
        (22999, "scan(pollinginterval => 1)"),
        (22990, "change_job(pollinginterval => 86400)"),
        (22994, "change_job('cleanup', retention => 0)"),
        (22995, "change_job(retention => 5)"),
        (22996, "change_job('cleanup', maxtrans => 5)"),
        (22992, "change_job('other')"),
    ] {
        assert_msg(&mut db, number, &format!("SELECT sys.sp_cdc_{call}"));
    }
    assert_eq!(db.count("cdc.change_tables"), 2);
}

#[test]
fn odd_names_work_and_can_be_passed_back() {
    let (_cluster, mut db) = enabled(
        Cluster::builder(),
        r#"CREATE SCHEMA "My Schema";
           CREATE TABLE "My Schema"."it's $$" ("Id" int PRIMARY KEY, "a]b, c" varchar(7), low numeric(8, 3), from_lsn timestamp(2), skipped int)"#,
    );
    db.run(
        r#"SELECT sys.sp_cdc_enable_table(' "My Schema" ', '"it''s $$"', role_name => NULL, filegroup_name => 'PRIMARY',
               captured_column_list => E'[FROM_LSN],\n [a]]b, c] , "Id", LOW')"#,
    );
    db.run(r#"INSERT INTO "My Schema"."it's $$" VALUES (1, 'x', 1.5, '2020-01-01')"#);
    db.run(SCAN);
    for kind in ["all", "net"] {
        let read = format!(
            r#"SELECT "Id", "a]b, c", low, from_lsn FROM cdc.change_tables,
                   cdc."fn_cdc_get_{kind}_changes_My Schema_it's $$"(sys.fn_cdc_get_min_lsn(capture_instance), {MAX}, 'all')"#
        );
        assert_eq!(db.value(&read), "1|x|1.500|2020-01-01 00:00:00");
    }
    assert_eq!(
        db.value("SELECT capture_instance, supports_net_changes, index_column_list, captured_column_list FROM sys.sp_cdc_help_change_data_capture()"),
        "My Schema_it's $$|1|[Id]|[Id], [a]]b, c], [low], [from_lsn]"
    );
    assert_eq!(
        db.rows(
            "SELECT column_id, data_type, character_maximum_length, numeric_precision, numeric_scale, datetime_precision
             FROM cdc.change_tables, sys.sp_cdc_get_captured_columns(capture_instance)"
        ),
        [
            "1|integer|NULL|32|0|NULL",
            "2|character varying|7|NULL|NULL|NULL",
            "3|numeric|NULL|8|3|NULL",
            "4|timestamp without time zone|NULL|NULL|NULL|2"
        ]
    );
    assert_eq!(db.value("SELECT column_name, index_ordinal FROM cdc.index_columns"), "Id|1");
}

#[test]
fn a_filegroup_is_a_tablespace() {
    let (_cluster, mut db) =
        enabled(Cluster::builder().setting("allow_in_place_tablespaces", "on"), TABLE_T);
    db.run("CREATE TABLESPACE far LOCATION ''");
    db.run(&enable("t", ", filegroup_name => 'FAR'"));
    assert_eq!(db.value("SELECT filegroup_name FROM cdc.change_tables"), "far");
    assert_eq!(
        db.rows("SELECT DISTINCT tablespace FROM pg_tables WHERE schemaname = 'cdc'"),
        ["far"]
    );
}

#[test]
fn oracles_calls_leave_instances_alone() {
    let (_cluster, mut db) = tracking_t();
    db.capture("s", &["t"]);
    db.run("INSERT INTO t VALUES (1)");
    db.run(SCAN);
    db.wait_for_capture("s");
    assert_eq!(db.count("t_ct"), 1);
    for call in [
        "cdc_publish.drop_change_table('cdc', 'public_t_ct', 'Y')",
        "cdc_publish.alter_change_table('cdc', 'public_t_ct', 'DROP', 'v')",
        "cdc_publish.refresh_change_table('cdc', 'public_t_ct')",
        "cdc_publish.purge_change_set('sql_server')",
        "cdc_publish.alter_change_set('sql_server', max_age => '1 s')",
        "cdc_publish.create_change_table('public', 'x', 'sql_server', 'public', 't')",
        "cdc_subscribe.create_subscription('sql_server', NULL, 'r')",
    ] {
        db.error(&format!("SELECT {call}")).assert_mentions("pg_cdc_mssql");
    }
    db.run("SELECT cdc_publish.purge(); TABLE cdc_monitor.change_tables; TABLE cdc_monitor.change_sets");
    assert_eq!((db.count("t_ct"), db.count("cdc.public_t_ct")), (0, 1));
}
