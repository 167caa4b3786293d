//! The tables that windows are merged into, and how far each has got.

use super::{execute, query, query_one, query_optional};
use crate::change::Operation;
use crate::pg::datum::{Keyword, stored_as_keyword};
use crate::pg::spi::record;
use crate::pg::{Oid, Result, Timestamp};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Mirror,
    SoftDelete,
    History,
}

impl Keyword for Method {
    const ALL: &[(&str, Self)] =
        &[("mirror", Self::Mirror), ("soft_delete", Self::SoftDelete), ("history", Self::History)];
}

stored_as_keyword!(Method);

record! {
    pub struct MergeTarget {
        pub handle: i32,
        pub table_id: i32,
        pub relation: Oid,
        pub method: Method,
        /// It has all changes up to this `cscn$`, which after a seeding is beyond the window.
        pub merged_through: i64,
        /// When its rows were last replaced. No later version starts before that.
        pub not_before: Option<Timestamp>,
        /// The last key that was known, which outlasts the source.
        pub key: Option<Vec<String>>,
        /// The view's columns at the last merge, and their types.
        pub names: Vec<String>,
        pub types: Vec<String>,
        /// Whether the last merge left rows in it. If they are gone, someone has emptied it.
        pub had_rows: bool,
    }
}

/// A target stays a table's own through a change of name on either side.
pub fn find(handle: i32, table: i32, schema: Oid) -> Result<Option<MergeTarget>> {
    query_optional(
        "SELECT m.* FROM cdc_internal.merge_target m JOIN pg_class c ON c.oid = m.relation
         WHERE handle = $1 AND table_id = $2 AND c.relnamespace = $3",
        &[&handle, &table, &schema],
    )
}

/// The state of whichever source has the table as its target.
pub fn holder_of(relation: Oid) -> Result<Option<MergeTarget>> {
    query_optional("SELECT * FROM cdc_internal.merge_target WHERE relation = $1", &[&relation])
}

pub fn forget(relation: Oid) -> Result<()> {
    execute("DELETE FROM cdc_internal.merge_target WHERE relation = $1", &[&relation])
}

/// Writes nothing if nothing has changed.
pub fn save(target: &MergeTarget) -> Result<()> {
    execute(
        "INSERT INTO cdc_internal.merge_target (handle, table_id, relation, method, merged_through, not_before, key, names, types, had_rows)
         SELECT $1, $2, $3::regclass, $4, $5, $6, $7, $8, $9, $10
         EXCEPT SELECT * FROM cdc_internal.merge_target WHERE (handle, table_id) = ($1, $2)
         ON CONFLICT (handle, table_id, relation) DO UPDATE SET merged_through = $5, not_before = $6, key = $7, names = $8, types = $9, had_rows = $10",
        &[&target.handle, &target.table_id, &target.relation, &target.method, &target.merged_through, &target.not_before, &target.key, &target.names, &target.types, &target.had_rows],
    )
}

record! {
    /// A place at which a change table's rows do not just follow from those before.
    pub struct Break {
        pub cscn: i64,
        /// Zero for a load.
        pub rsid: i64,
        /// What an `X` row says. `None` where the rows that follow are all that the source has.
        pub loss: Option<String>,
        /// Whether it is the `X` row of the source's being dropped.
        pub is_drop: bool,
    }
}

/// In order.
pub fn breaks(table: i32, after: i64, through: i64) -> Result<Vec<Break>> {
    query(
        "SELECT cscn, rsid, CASE operation WHEN 'X' THEN cause END AS loss,
                operation = 'X' AND EXISTS (
                    SELECT FROM cdc_internal.ddl_history h WHERE (h.table_id, h.cscn, h.operation) = ($1, m.cscn, $4)) AS is_drop
         FROM cdc_internal.marker m
         WHERE table_id = $1 AND cscn > $2 AND cscn <= $3
         UNION SELECT cscn, 0, NULL, false FROM cdc_internal.load WHERE table_id = $1 AND cscn > $2 AND cscn <= $3
         ORDER BY 1, 2",
        &[&table, &after, &through, &(Operation::Drop as i32)],
    )
}

pub fn is_altered_after(table: i32, cscn: i64) -> Result<bool> {
    query_one(
        "SELECT EXISTS (SELECT FROM cdc_internal.ddl_history WHERE table_id = $1 AND cscn > $2 AND operation = $3)",
        &[&table, &cscn, &(Operation::Alter as i32)],
    )
}

/// The type that a column's initial value was written in, if that is one of the server's own.
pub fn initial_type(table: i32, column: &str) -> Result<Option<String>> {
    query_one(
        "SELECT initial_type FROM cdc_internal.change_column WHERE table_id = $1 AND name = $2",
        &[&table, &column],
    )
}

pub fn has_comment(table: Oid, comment: &str) -> Result<bool> {
    query_one("SELECT obj_description($1, 'pg_class') IS NOT DISTINCT FROM $2", &[&table, &comment])
}

record! {
    pub struct Index {
        pub relation: Oid,
        pub name: String,
        pub is_primary: bool,
        pub columns: Vec<String>,
    }
}

/// The table's indexes whose names start with `prefix`.
pub fn indexes(table: Oid, prefix: &str) -> Result<Vec<Index>> {
    query(
        "SELECT c.oid AS relation, c.relname::text AS name, indisprimary AS is_primary,
                ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = $1 AND attnum = ANY (indkey)) AS columns
         FROM pg_index JOIN pg_class c ON c.oid = indexrelid WHERE indrelid = $1 AND starts_with(c.relname, $2)",
        &[&table, &prefix],
    )
}

/// Whether any of the tables has a foreign key to another.
pub fn are_linked(tables: &[Oid]) -> Result<bool> {
    query_one(
        "WITH member AS (SELECT root, coalesce(relid, root) AS relation FROM unnest($1) root LEFT JOIN pg_partition_tree(root) ON true)
         SELECT EXISTS (SELECT FROM pg_constraint JOIN member one ON one.relation = conrelid JOIN member other ON other.relation = confrelid
                        WHERE one.root <> other.root)",
        &[&tables],
    )
}

pub fn have_triggers(tables: &[Oid]) -> Result<bool> {
    query_one(
        "SELECT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = ANY ($1) AND NOT tgisinternal)",
        &[&super::sources::trees(tables)?],
    )
}

/// The columns that cannot be written.
pub fn generated_columns(table: Oid) -> Result<Vec<String>> {
    query("SELECT attname FROM pg_attribute WHERE attrelid = $1 AND attgenerated <> ''", &[&table])
}

/// Whether a row of the table can be found by an index on one of these columns.
pub fn is_indexed(table: Oid, columns: &[String]) -> Result<bool> {
    query_one(
        "SELECT EXISTS (SELECT FROM pg_index JOIN pg_attribute ON (attrelid, attnum) = (indrelid, indkey[0])
                        WHERE indrelid = $1 AND indisvalid AND attname = ANY ($2))",
        &[&table, &columns],
    )
}
