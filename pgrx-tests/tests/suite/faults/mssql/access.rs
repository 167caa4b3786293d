//! Who may manage capture instances, and who may read them.

use pg_cdc_tests::{Cluster, DATABASE, Session};

use super::{MAX, MIN, SCAN, assert_msg, call, changes, enable, enabled, high_end};
use crate::faults::fixture::{TABLE_T, add_user};

#[track_caller]
fn assert_reads(user: &mut Session, range: (&str, &str), may_read: bool) {
    let view = user
        .value("SELECT oid::regclass FROM pg_class WHERE relkind = 'v' AND relname ~ '^cdc[$]'");
    for relation in
        [call("all", range.0, range.1, "all"), call("net", range.0, range.1, "all"), view]
    {
        match may_read {
            true => assert_eq!(user.count(&relation), 1),
            false => {
                _ = assert_msg(user, 229, &format!("SELECT * FROM {relation}")).assert_code("42501")
            }
        }
    }
    assert_eq!(
        user.value(&format!(r"SELECT {MIN} > '\x00000000000000000000', sys.fn_cdc_get_column_ordinal('public_t', 'v') IS NOT NULL")),
        if may_read { "t|t" } else { "f|f" }
    );
    for relation in
        ["sys.sp_cdc_help_change_data_capture()", "cdc.change_tables", "cdc.index_columns"]
    {
        assert_eq!(user.count(relation), may_read.into(), "{relation}");
    }
    user.error("TABLE cdc.public_t_ct").assert_code("42501");
}

#[test]
fn reading_takes_the_columns_and_the_gating_role() {
    let (cluster, mut db) =
        enabled(Cluster::builder(), "CREATE TABLE t (id int PRIMARY KEY, v text, secret text)");
    db.run("SELECT sys.sp_cdc_enable_table('public', 't', role_name => 'Gate', captured_column_list => 'id, v')");
    db.run("INSERT INTO t VALUES (1)");
    let high = high_end(&mut db);
    let mut user = add_user(&cluster, "ann");
    for (change, may_read) in [
        ("SELECT", false),
        ("GRANT gate TO ann", false),
        ("GRANT SELECT (id) ON t TO ann", false),
        ("GRANT SELECT (v) ON t TO ann", true),
        ("ALTER TABLE t ENABLE ROW LEVEL SECURITY", false),
        ("ALTER TABLE t DISABLE ROW LEVEL SECURITY", true),
        ("REVOKE gate FROM ann", false),
        ("GRANT gate TO ann; ALTER TABLE t DROP v", false),
        ("GRANT SELECT ON t TO ann", true),
        ("DROP ROLE gate", false),
    ] {
        db.run(change);
        println!("{change}");
        assert_reads(&mut user, (&high, &high), may_read);
    }
    assert_eq!(
        user.value(&format!(
            "SELECT sys.fn_cdc_map_time_to_lsn('largest less than', now()) <= {MAX}"
        )),
        "t"
    );
    db.run("GRANT SELECT ON cdc.public_t_ct TO ann");
    assert_eq!(user.count("cdc.public_t_ct"), 1);
}

#[test]
fn managing_takes_the_databases_owner() {
    let (cluster, mut db) = enabled(Cluster::builder(), "CREATE TABLE others (id int)");
    let (mut owner, mut user) = (add_user(&cluster, "olga"), add_user(&cluster, "ann"));
    db.run(&format!("ALTER DATABASE {DATABASE} OWNER TO olga"));
    owner.run(TABLE_T);
    for call in ["enable_db()", "disable_db()"] {
        assert_msg(&mut owner, 22902, &format!("SELECT sys.sp_cdc_{call}"));
    }
    owner.error(&enable("others", "")).assert_code("42501");
    assert_msg(
        &mut owner,
        22938,
        "SELECT sys.sp_cdc_enable_table('public', 't', role_name => 'gate')",
    )
    .assert_hint("CREATE ROLE gate");
    owner.run(&enable("t", ""));
    owner.run("INSERT INTO t VALUES (1); ALTER TABLE t ALTER id TYPE bigint");
    assert_eq!(changes(&mut owner, "id"), ["2|1"]);
    assert_eq!(owner.count("sys.sp_cdc_help_jobs()"), 2);
    assert!(owner.count("sys.dm_cdc_log_scan_sessions") > 1);

    for call in [
        "enable_table('public', 't', 'mine', role_name => NULL)",
        "disable_table('public', 't', 'all')",
        "scan()",
        "stop_job()",
        "change_job('cleanup', retention => 1)",
        "help_jobs()",
        "cleanup_change_table('public_t', NULL)",
    ] {
        assert_msg(&mut user, 22904, &format!("SELECT sys.sp_cdc_{call}"));
    }
    for view in ["sys.dm_cdc_log_scan_sessions", "sys.dm_cdc_errors"] {
        user.error(&format!("TABLE {view}")).assert_code("42501");
    }

    // Owning the database is no way round a table's grants.
    db.run(&enable("others", ""));
    db.run(SCAN);
    assert_msg(
        &mut owner,
        229,
        &format!("SELECT cdc.fn_cdc_get_all_changes_public_others({MAX}, {MAX}, 'all')"),
    );
}

#[test]
fn a_callers_function_sees_no_row_before_the_gate() {
    let (cluster, mut db) = super::tracking_t();
    db.run("INSERT INTO t VALUES (1, 'secret')");
    let high = high_end(&mut db);
    let mut user = add_user(&cluster, "ann");
    user.run("CREATE FUNCTION tell(v text) RETURNS boolean COST 0.0001 LANGUAGE plpgsql AS 'BEGIN RAISE NOTICE ''%'', v; RETURN true; END'");
    assert_msg(
        &mut user,
        229,
        &format!("SELECT FROM {} WHERE tell(v)", call("all", &high, &high, "all")),
    );
    assert!(user.notices().is_empty());
}
