//! SQL Server's capture instances, which are change tables with a name and a low end, and its jobs.

use super::{execute, query, query_optional, query_seeing};
use crate::pg::datum::{Keyword, stored_as_keyword};
use crate::pg::spi::{Sees, record};
use crate::pg::{Error, Oid, Result, Timestamp};

record! {
    pub struct Instance {
        pub table_id: i32,
        pub relation: Oid,
        pub source: Option<Oid>,
        pub name: String,
        pub supports_net_changes: bool,
        /// The gating role.
        pub role_name: Option<String>,
        pub index_name: Option<String>,
        pub tablespace: Option<String>,
        /// No row from this `cscn$` on has been cleaned up.
        pub low: i64,
        /// The same, but after the last place where changes are missing.
        pub start: i64,
        /// Whether it has no low end yet. That has to come after the transaction that made it, if
        /// that also changed the source, and only the worker can tell where that is.
        pub is_starting: bool,
        pub created: Timestamp,
    }
}

pub fn all() -> Result<Vec<Instance>> {
    query_seeing(Sees::LatestWithinStatement, "TABLE cdc_internal.instance ORDER BY table_id", &[])
}

pub fn find(name: &str) -> Result<Option<Instance>> {
    let sql = "SELECT * FROM cdc_internal.instance WHERE name = $1";
    Ok(query_seeing(Sees::LatestWithinStatement, sql, &[&name])?.pop())
}

pub fn of_table(table: i32) -> Result<Option<Instance>> {
    let sql = "SELECT * FROM cdc_internal.instance WHERE table_id = $1";
    Ok(query_seeing(Sees::LatestWithinStatement, sql, &[&table])?.pop())
}

pub fn insert(instance: &Instance) -> Result<()> {
    let Instance { table_id, name, supports_net_changes, role_name, index_name, .. } = instance;
    execute(
        "INSERT INTO cdc_internal.capture_instance VALUES ($1, $2, $3, $4, $5, $6, $7)",
        &[
            table_id,
            name,
            supports_net_changes,
            role_name,
            index_name,
            &instance.tablespace,
            &instance.low,
        ],
    )
}

/// The captured columns in order, each with the name that it now has in the source.
pub fn column_names(table: i32) -> Result<Vec<(String, Option<String>)>> {
    let sql = "SELECT c.name, a.attname
               FROM cdc_internal.change_column c JOIN cdc_internal.change_table t ON t.id = c.table_id
                    LEFT JOIN pg_attribute a ON (a.attrelid, a.attnum) = (t.source, c.source_number) AND NOT a.attisdropped
               WHERE t.id = $1 AND c.source_number IS NOT NULL ORDER BY c.id";
    query_seeing(Sees::LatestWithinStatement, sql, &[&table])
}

pub fn source_numbers(table: i32) -> Result<Vec<i16>> {
    let sql = "SELECT source_number FROM cdc_internal.change_column WHERE table_id = $1 AND source_number IS NOT NULL";
    query_seeing(Sees::LatestWithinStatement, sql, &[&table])
}

pub fn set_starting(table: i32, is_starting: bool) -> Result<()> {
    execute(
        "UPDATE cdc_internal.capture_instance SET is_starting = $2 WHERE table_id = $1",
        &[&table, &is_starting],
    )
}

pub fn raise_low(table: i32, low: i64) -> Result<()> {
    execute(
        "UPDATE cdc_internal.capture_instance SET low = $2 WHERE table_id = $1 AND low < $2",
        &[&table, &low],
    )
}

/// The last place between two `cscn$` where changes are missing, and why.
pub fn last_loss(table: i32, from: i64, through: i64) -> Result<Option<(i64, String)>> {
    let sql = "SELECT cscn, cause FROM cdc_internal.marker
               WHERE table_id = $1 AND cscn BETWEEN $2 AND $3 ORDER BY cscn DESC LIMIT 1";
    Ok(query_seeing(Sees::Statement, sql, &[&table, &from, &through])?.pop())
}

record! {
    pub struct Index {
        pub oid: Oid,
        pub name: String,
        pub columns: Vec<i16>,
        pub is_primary: bool,
        /// Whether its columns tell all of the table's rows apart, NULLs aside.
        pub is_unique: bool,
        pub is_nullable: bool,
    }
}

pub fn indexes(table: Oid) -> Result<Vec<Index>> {
    query(
        "SELECT c.oid, relname AS name, columns, indisprimary AS is_primary,
                indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL AS is_unique,
                EXISTS (SELECT FROM pg_attribute WHERE attrelid = $1 AND attnum = ANY (columns) AND NOT attnotnull) AS is_nullable
         FROM pg_index JOIN pg_class c ON c.oid = indexrelid, LATERAL (SELECT (indkey::int2[])[0:indnkeyatts - 1]) k (columns)
         WHERE indrelid = $1",
        &[&table],
    )
}

pub fn indexed_tables(indexes: &[Oid]) -> Result<Vec<Oid>> {
    query("SELECT DISTINCT indrelid FROM pg_index WHERE indexrelid = ANY ($1)", &[&indexes])
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JobType {
    Capture,
    Cleanup,
}

impl Keyword for JobType {
    const ALL: &[(&str, Self)] = &[("capture", Self::Capture), ("cleanup", Self::Cleanup)];
}

stored_as_keyword!(JobType);

record! {
    /// The settings of the other type of job are zero.
    #[derive(Clone, Copy)]
    pub struct Job {
        pub job_type: JobType,
        pub maxtrans: i64,
        pub maxscans: i64,
        pub continuous: i64,
        pub pollinginterval: i64,
        /// In minutes.
        pub retention: i64,
        pub threshold: i64,
    }
}

pub fn job(job_type: JobType) -> Result<Option<Job>> {
    query_optional("SELECT * FROM cdc_internal.job WHERE job_type = $1", &[&job_type])
}

pub fn save_job(job: &Job) -> Result<()> {
    let Job { job_type, maxtrans, maxscans, continuous, pollinginterval, retention, threshold } =
        job;
    execute(
        "INSERT INTO cdc_internal.job VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (job_type) DO UPDATE
         SET maxtrans = $2, maxscans = $3, continuous = $4, pollinginterval = $5, retention = $6, threshold = $7",
        &[job_type, maxtrans, maxscans, continuous, pollinginterval, retention, threshold],
    )
}

pub fn delete_job(job_type: JobType) -> Result<()> {
    execute("DELETE FROM cdc_internal.job WHERE job_type = $1", &[&job_type])
}

/// Removes what goes with the last instance.
pub fn clear() -> Result<()> {
    execute("DELETE FROM cdc_internal.job", &[])?;
    execute("TRUNCATE cdc_internal.commit_time", &[])
}

/// Keeps the latest 32.
pub fn add_scan_error(set: i32, session: i64, error: &Error) -> Result<()> {
    execute(
        "WITH added AS (
             INSERT INTO cdc_internal.scan_error SELECT clock_timestamp(), $2, last_cscn, $3 FROM cdc_internal.progress WHERE set_id = $1)
         DELETE FROM cdc_internal.scan_error
         WHERE happened <= (SELECT happened FROM cdc_internal.scan_error ORDER BY 1 DESC OFFSET 31 LIMIT 1)",
        &[&set, &session, &error.with_remedy()],
    )
}
