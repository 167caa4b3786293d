//! Requests to load a source's rows into a change table, and the loads that served them.

use super::tables::ChangeTable;
use super::{execute, query, query_one, query_optional, query_seeing};
use crate::pg::spi::{Sees, record};
use crate::pg::{Oid, Result, Timestamp};

record! {
    pub struct Request {
        pub id: i64,
        pub table_id: i32,
        /// Whether the table has had no rows yet, so that the load needs no `T` row before it.
        pub is_initial: bool,
        /// The table's changes from this `cscn$` on are of no use without the load. No window ends
        /// between here and the load, which removes them.
        pub supersedes_from: Option<i64>,
    }
}

pub fn request(table: &ChangeTable, is_initial: bool, supersedes_from: Option<i64>) -> Result<()> {
    super::announce_load(table.set_id, table.is_synchronous);
    execute(
        "INSERT INTO cdc_internal.load (table_id, is_initial, supersedes_from) VALUES ($1, $2, $3)",
        &[&table.id, &is_initial, &supersedes_from],
    )
}

/// The requests of a set that have not been served, in the order of their tables.
pub fn pending(set: i32) -> Result<Vec<Request>> {
    query(
        "SELECT l.* FROM cdc_internal.load l JOIN cdc_internal.change_table t ON t.id = l.table_id
         WHERE t.set_id = $1 AND l.cscn IS NULL ORDER BY l.table_id",
        &[&set],
    )
}

pub fn complete(requests: &[Request], cscn: i64, rows: i64) -> Result<()> {
    let ids: Vec<_> = requests.iter().map(|request| request.id).collect();
    execute(
        "UPDATE cdc_internal.load SET cscn = $2, rows = $3, finished = $4, error = NULL
         WHERE id = ANY ($1)",
        &[&ids, &cscn, &rows, &Timestamp::now()],
    )
}

/// Keeps the table's latest thousand plain refreshes that have been served, and as many that have
/// not: one load serves all that wait.
pub fn trim(table: i32) -> Result<()> {
    execute(
        "DELETE FROM cdc_internal.load WHERE id IN (
             SELECT id FROM (
                 SELECT id, row_number() OVER (PARTITION BY cscn IS NULL ORDER BY id DESC) AS age
                 FROM cdc_internal.load WHERE table_id = $1 AND NOT is_initial AND supersedes_from IS NULL) plain
             WHERE age > 1000)",
        &[&table],
    )
}

pub fn cancel(table: i32) -> Result<()> {
    execute("DELETE FROM cdc_internal.load WHERE table_id = $1 AND cscn IS NULL", &[&table])
}

/// Records why a synchronous table's load failed, for its requests up to `last`. Later ones may have come with the remedy.
pub fn set_error(table: i32, last: i64, error: &str) -> Result<()> {
    execute(
        "UPDATE cdc_internal.load SET error = $3 WHERE table_id = $1 AND id <= $2 AND cscn IS NULL AND error IS DISTINCT FROM $3",
        &[&table, &last, &error],
    )
}

pub fn clear_error(table: i32) -> Result<()> {
    execute(
        "UPDATE cdc_internal.load SET error = NULL WHERE table_id = $1 AND error IS NOT NULL",
        &[&table],
    )
}

/// A change table of the set whose load has failed, and why.
pub fn failure(set: i32) -> Result<Option<(Oid, String)>> {
    query_optional(
        "SELECT t.relation, l.error FROM cdc_internal.load l JOIN cdc_internal.change_table t ON t.id = l.table_id
         WHERE t.set_id = $1 AND l.error IS NOT NULL
           AND NOT EXISTS (SELECT FROM cdc_internal.load WHERE table_id = t.id AND id > l.id) LIMIT 1",
        &[&set],
    )
}

/// Where the first stretch begins that a subscription's window cannot end in at `through`, and the
/// change table that it is for.
pub fn unfinished_at(handle: i32, through: i64, sees: Sees) -> Result<Option<(i64, Oid)>> {
    let sql = "SELECT l.supersedes_from, t.relation
               FROM cdc_internal.subscribed_table v
                    JOIN cdc_internal.load l USING (table_id) JOIN cdc_internal.change_table t ON t.id = l.table_id
               WHERE v.handle = $1 AND l.supersedes_from <= $2 AND (l.cscn IS NULL OR l.cscn > $2)
               ORDER BY 1 LIMIT 1";
    Ok(query_seeing(sees, sql, &[&handle, &through])?.pop())
}

/// The `cscn$` of the last load that ends such a stretch, among those that have been served.
pub fn finishing(handle: i32, through: i64) -> Result<Option<i64>> {
    query_one(
        "SELECT max(l.cscn) FROM cdc_internal.subscribed_table v JOIN cdc_internal.load l USING (table_id)
         WHERE v.handle = $1 AND l.supersedes_from <= $2 AND l.cscn > $2",
        &[&handle, &through],
    )
}

/// The `cscn$` of each of the table's loads that has not been purged.
pub fn positions(table: i32) -> Result<Vec<i64>> {
    query(
        "SELECT DISTINCT cscn FROM cdc_internal.load WHERE table_id = $1 AND cscn IS NOT NULL",
        &[&table],
    )
}

/// How many rows the running load of a change table has written.
pub fn rows_so_far(relation: Oid) -> Result<Option<i64>> {
    query_one(
        "SELECT max(p.tuples_processed) FROM pg_stat_progress_copy p
         WHERE p.relid = $1 AND p.datname = current_database() AND p.command IS NULL",
        &[&relation],
    )
}
