//! SQL Server's change data capture. A source `t` has the capture instance `public_t`.

mod access;
mod calls;
mod changes;
mod ddl;
mod model;
mod ranges;
mod recovery;
mod upkeep;
mod walkthrough;

use pg_cdc_tests::{Cluster, ClusterBuilder, Report, Session};

use super::fixture::{TABLE_T, start_with};

const SCAN: &str = "SELECT sys.sp_cdc_scan()";
const MIN: &str = "sys.fn_cdc_get_min_lsn('public_t')";
const MAX: &str = "sys.fn_cdc_get_max_lsn()";

/// A database that is enabled, with no instance.
fn enabled(builder: ClusterBuilder, schema: &str) -> (Cluster, Session) {
    let (cluster, mut db) = start_with(builder, schema);
    db.run("CREATE EXTENSION pg_cdc_mssql; SELECT sys.sp_cdc_enable_db()");
    (cluster, db)
}

/// `options` follow the table's name, and start with a comma.
fn enable(table: &str, options: &str) -> String {
    format!("SELECT sys.sp_cdc_enable_table('public', '{table}', role_name => NULL{options})")
}

fn tracking_with(builder: ClusterBuilder, schema: &str) -> (Cluster, Session) {
    let (cluster, mut db) = enabled(builder, schema);
    db.run(&enable("t", ""));
    (cluster, db)
}

fn tracking(schema: &str) -> (Cluster, Session) {
    tracking_with(Cluster::builder(), schema)
}

fn tracking_t() -> (Cluster, Session) {
    tracking(TABLE_T)
}

/// A call of `public_t`'s function for "all" or "net" changes.
fn call(kind: &str, from: &str, to: &str, option: &str) -> String {
    format!("cdc.fn_cdc_get_{kind}_changes_public_t({from}, {to}, '{option}')")
}

/// Catches up, and gives the operation and these columns of all of `public_t`'s rows.
fn changes(db: &mut Session, columns: &str) -> Vec<String> {
    db.run(SCAN);
    db.rows(&format!(
        "SELECT __$operation, {columns} FROM {}",
        call("all", MIN, MAX, "all update old")
    ))
}

/// Catches up, and gives the high end as a literal.
fn high_end(db: &mut Session) -> String {
    db.run(SCAN);
    format!("'{}'::bytea", db.value(&format!("SELECT {MAX}")))
}

fn after(lsn: &str) -> String {
    format!("sys.fn_cdc_increment_lsn({lsn})")
}

/// The statement must fail with SQL Server's number, and a remedy.
#[track_caller]
fn assert_msg(db: &mut Session, number: u32, sql: &str) -> Report {
    let error = db.error(sql);
    assert_eq!(
        error.detail.split(':').next(),
        Some(&*format!("Msg {number}")),
        "{sql}: {error:#?}"
    );
    assert!(!error.hint.is_empty() && !error.mentions("ORA-"), "{error:#?}");
    error
}
