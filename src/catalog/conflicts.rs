//! The log of resolved conflicts, and the versions of rows by which the latest commit wins.

use super::{execute, query_one, query_optional};
use crate::change::lcr::{RowLcr, Stamp};
use crate::pg::{Oid, Result, Timestamp, wal, xact};

pub struct Resolution<'a> {
    pub lcr: &'a RowLcr,
    pub conflict: &'a str,
    pub method: &'a str,
    pub has_record_won: Option<bool>,
    /// As text, before the resolution.
    pub row: Option<&'a str>,
}

/// The latest 100,000 are kept. `user` may see the entry.
pub fn log(apply: Option<&str>, user: Oid, resolution: &Resolution) -> Result<()> {
    let Resolution { lcr, conflict, method, has_record_won, row } = resolution;
    execute(
        "WITH added AS (
             INSERT INTO cdc_internal.conflict (apply_name, owner, conflict, method, has_record_won, target_row, record)
             VALUES ($1, $2, $3, $4, $5, $6, $7) RETURNING id)
         DELETE FROM cdc_internal.conflict WHERE id IN (
             SELECT id FROM cdc_internal.conflict WHERE id <= (SELECT id - 100000 FROM added) FOR UPDATE SKIP LOCKED)",
        &[&apply, &user, conflict, method, has_record_won, row, &serde_json::to_string(lcr)?],
    )
}

/// Locks a key's version for this transaction, which has changed its row.
pub fn touch(table: Oid, key: &[u8]) -> Result<()> {
    wal::unseen_by_capture(|| {
        execute(
            "INSERT INTO cdc_internal.row_version AS v VALUES ($1, $2, '-infinity', '', $3)
             ON CONFLICT (relation, key) DO UPDATE SET writer = $3 WHERE v.writer IS NULL",
            &[&table, &key, &(xact::top_id() as i64)],
        )
    })
}

/// Gives the versions that this transaction has touched a time that is later than any of theirs,
/// whatever other servers' clocks have said. `None` if there are none.
pub fn stamp_touched(origin: &str) -> Result<Option<Timestamp>> {
    wal::unseen_by_capture(|| {
        query_one(
            "WITH stamped AS (
                 UPDATE cdc_internal.row_version SET origin = $2, writer = NULL, time = (
                     SELECT greatest(clock_timestamp(), max(time) + '1 microsecond') FROM cdc_internal.row_version WHERE writer = $1)
                 WHERE writer = $1 RETURNING time)
             SELECT max(time) FROM stamped",
            &[&(xact::top_id() as i64), &origin],
        )
    })
}

/// The database in which a key was last changed.
pub fn origin(table: Oid, key: &[u8]) -> Result<Option<String>> {
    query_optional(
        "SELECT origin FROM cdc_internal.row_version WHERE (relation, key) = ($1, $2)",
        &[&table, &key],
    )
}

/// Locks a key's version, and gives it `stamp` unless it has a later one. Returns whether it did.
pub fn claim(table: Oid, key: &[u8], stamp: &Stamp) -> Result<bool> {
    let won: Option<bool> = wal::unseen_by_capture(|| {
        query_optional(
            "INSERT INTO cdc_internal.row_version AS v VALUES ($1, $2, $3, $4)
             ON CONFLICT (relation, key) DO UPDATE SET time = $3, origin = $4
             WHERE (v.time, v.origin) <= (excluded.time, excluded.origin) RETURNING true",
            &[&table, &key, &stamp.time, &stamp.origin],
        )
    })?;
    Ok(won.is_some())
}

/// Those from before a time, and those of tables that no longer have the trigger.
pub fn forget_versions(before: Timestamp, trigger: &str) -> Result<()> {
    wal::unseen_by_capture(|| {
        execute(
            "DELETE FROM cdc_internal.row_version WHERE ctid = ANY (ARRAY(
                 SELECT ctid FROM cdc_internal.row_version
                 WHERE time < $1 OR relation NOT IN (SELECT tgrelid FROM pg_trigger WHERE starts_with(tgname, $2))
                 LIMIT 10000000 FOR UPDATE SKIP LOCKED))",
            &[&before, &trigger],
        )
    })
}
