//! Change tables, their columns, and the markers and DDL recorded for them.

use std::collections::HashMap;

use super::sets::{ChangeSet, Vendor};
use super::{execute, query, query_one, query_optional};
use crate::change::Event;
use crate::pg::datum::{Keyword, stored_as_keyword};
use crate::pg::lock::Key;
use crate::pg::spi::record;
use crate::pg::text::QualifiedName;
use crate::pg::{Lsn, Oid, Result, Timestamp, wal, xact};

/// What a change table does when its source's contents change without change rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnContentChange {
    Mark,
    Refresh,
    /// Like `Mark`, but rows that leave with a partition are passed over.
    KeepHistory,
}

impl Keyword for OnContentChange {
    const ALL: &[(&str, Self)] =
        &[("mark", Self::Mark), ("refresh", Self::Refresh), ("keep_history", Self::KeepHistory)];
}

stored_as_keyword!(OnContentChange);

record! {
    #[derive(Clone)]
    pub struct ChangeTable {
        /// Oracle's publication id.
        pub id: i32,
        pub set_id: i32,
        pub vendor: Vendor,
        pub is_synchronous: bool,
        pub cscn_offset: i64,
        /// Added to each `rsid$` of a synchronous set, which come from positions too.
        pub rsid_offset: i64,
        pub relation: Oid,
        /// `None` once capture has come to the source's being dropped.
        pub source: Option<Oid>,
        /// Takes the place of `source` where that is on another server.
        pub remote_source: Option<Oid>,
        pub is_source_dropped: bool,
        pub keeps_old: bool,
        pub keeps_new: bool,
        /// Whether an update that changes nothing that it captures is left out.
        pub skips_unchanged: bool,
        /// Whether it was made for all of the source's columns.
        pub has_all_columns: bool,
        /// The numbers of the source's columns that its publisher has dropped from it.
        pub excluded_columns: Vec<i16>,
        pub stop_on_ddl: bool,
        /// Why a synchronous table has yet to follow its source's columns.
        pub obstacle: Option<String>,
        pub on_content_change: OnContentChange,
        /// Whether a capture instance lets partitions come and go with their rows.
        pub allows_switch: bool,
        /// The numbers of the source's columns that make `row_id$`, or a capture instance's key.
        pub key_columns: Vec<i16>,
        /// For its segments, each `name=value`.
        pub storage_parameters: Vec<String>,
        /// Log-based capture takes the transactions that commit from here on, but for `created_by`.
        pub start_position: Lsn,
        pub created_by: i64,
        /// No row after this `cscn$` has been purged.
        pub purged_through: i64,
        /// The limit on its whole set, in bytes.
        pub max_size: Option<i64>,
        /// Its set's channel, if the set notifies.
        pub channel: Option<String>,
    }
}

impl ChangeTable {
    /// One that is yet to be created and given a source, and that starts after this transaction.
    pub fn new(set: &ChangeSet) -> Self {
        Self {
            id: 0,
            set_id: set.id,
            vendor: set.vendor,
            is_synchronous: set.is_synchronous,
            cscn_offset: set.cscn_offset,
            rsid_offset: 0,
            relation: Oid::INVALID,
            source: None,
            remote_source: None,
            is_source_dropped: false,
            keeps_old: true,
            keeps_new: true,
            skips_unchanged: false,
            has_all_columns: false,
            excluded_columns: Vec::new(),
            stop_on_ddl: set.stop_on_ddl,
            obstacle: None,
            on_content_change: OnContentChange::Mark,
            allows_switch: false,
            key_columns: Vec::new(),
            storage_parameters: Vec::new(),
            start_position: if set.is_remote { super::remote::NOT_STARTED } else { wal::end() },
            created_by: xact::top_id() as i64,
            purged_through: 0,
            max_size: None,
            channel: None,
        }
    }

    /// Held exclusively to purge or redefine the table, and shared to start relying on its rows.
    pub fn key(&self) -> Key {
        Key { class: 2, id: self.id as u64 }
    }

    pub fn announce(&self) {
        super::announce(self.set_id, self.is_synchronous);
    }

    /// Whether it gains the columns that its source does.
    pub fn follows_columns(&self) -> bool {
        self.has_all_columns && !self.stop_on_ddl
    }

    /// The source, unless it has been dropped.
    pub fn live_source(&self) -> Option<Oid> {
        self.source.filter(|_| !self.is_source_dropped)
    }
}

macro_rules! tables_where {
    ($condition:literal) => {
        concat!(
            "SELECT t.*, s.vendor, s.is_synchronous, s.cscn_offset, s.rsid_offset, s.stop_on_ddl, s.max_size,
                    coalesce(p.through, 0) AS purged_through, CASE WHEN s.notifies THEN s.channel END AS channel
             FROM cdc_internal.change_table t JOIN cdc_internal.change_set s ON s.id = t.set_id
             LEFT JOIN cdc_internal.purged p ON p.table_id = t.id
             WHERE ",
            $condition,
            " ORDER BY t.id"
        )
    };
}

/// Whether anything is captured, here or from here.
pub fn exist() -> Result<bool> {
    query_one(
        "SELECT EXISTS (SELECT FROM cdc_internal.change_table) OR EXISTS (SELECT FROM cdc_internal.source)
             OR EXISTS (SELECT FROM cdc_internal.tracking) OR EXISTS (SELECT FROM cdc_internal.process)",
        &[],
    )
}

pub fn all() -> Result<Vec<ChangeTable>> {
    query(tables_where!("true"), &[])
}

pub fn find(id: i32) -> Result<Option<ChangeTable>> {
    query_optional(tables_where!("t.id = $1"), &[&id])
}

pub fn in_set(set: i32) -> Result<Vec<ChangeTable>> {
    query(tables_where!("t.set_id = $1"), &[&set])
}

pub fn of_source(source: Oid) -> Result<Vec<ChangeTable>> {
    query(tables_where!("t.source = $1"), &[&source])
}

pub fn of_remote_source(set: i32, name: &QualifiedName) -> Result<Vec<ChangeTable>> {
    query(
        tables_where!("t.set_id = $1 AND t.source_schema = $2 AND t.source_name = $3"),
        &[&set, &name.schema, &name.name],
    )
}

pub fn subscribed_by(handle: i32) -> Result<Vec<ChangeTable>> {
    query(
        tables_where!(
            "t.id IN (SELECT table_id FROM cdc_internal.subscribed_table WHERE handle = $1)"
        ),
        &[&handle],
    )
}

/// The change tables that are among `relations`, or have a segment there.
pub fn owning(relations: &[Oid]) -> Result<Vec<ChangeTable>> {
    query(
        tables_where!(
            "t.id = ANY (ARRAY(SELECT id FROM cdc_internal.change_table WHERE relation = ANY ($1)
                               UNION ALL SELECT table_id FROM cdc_internal.segment WHERE relation = ANY ($1)))"
        ),
        &[&relations],
    )
}

/// Ignores `table.id`, and returns the one assigned.
pub fn insert(table: &ChangeTable, source_name: &QualifiedName) -> Result<i32> {
    table.announce();
    query_one(
        "INSERT INTO cdc_internal.change_table
             (set_id, relation, source, source_schema, source_name, keeps_old, keeps_new, has_all_columns,
              key_columns, storage_parameters, start_position, created_by, on_content_change, remote_source,
              skips_unchanged, allows_switch)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16) RETURNING id",
        &[
            &table.set_id,
            &table.relation,
            &table.source,
            &source_name.schema,
            &source_name.name,
            &table.keeps_old,
            &table.keeps_new,
            &table.has_all_columns,
            &table.key_columns,
            &table.storage_parameters,
            &table.start_position,
            &table.created_by,
            &table.on_content_change,
            &table.remote_source,
            &table.skips_unchanged,
            &table.allows_switch,
        ],
    )
}

/// Stores the changeable fields of a table that the caller has locked.
pub fn update(table: &ChangeTable) -> Result<()> {
    table.announce();
    execute(
        "UPDATE cdc_internal.change_table
         SET excluded_columns = $2, key_columns = $3, on_content_change = $4, source = $5,
             is_source_dropped = $6, created_by = $8, skips_unchanged = $9,
             start_position = CASE WHEN remote_source IS NULL THEN $7 ELSE start_position END
         WHERE id = $1",
        &[
            &table.id,
            &table.excluded_columns,
            &table.key_columns,
            &table.on_content_change,
            &table.source,
            &table.is_source_dropped,
            &table.start_position,
            &table.created_by,
            &table.skips_unchanged,
        ],
    )
}

pub fn delete(table: &ChangeTable) -> Result<()> {
    table.announce();
    execute("WITH columns AS (DELETE FROM cdc_internal.change_column WHERE table_id = $1),
              segments AS (DELETE FROM cdc_internal.segment WHERE table_id = $1),
              markers AS (DELETE FROM cdc_internal.marker WHERE table_id = $1),
              loads AS (DELETE FROM cdc_internal.load WHERE table_id = $1),
              history AS (DELETE FROM cdc_internal.ddl_history WHERE table_id = $1),
              instance AS (DELETE FROM cdc_internal.capture_instance WHERE table_id = $1),
              merges AS (DELETE FROM cdc_internal.merge_target WHERE table_id = $1),
              purged AS (DELETE FROM cdc_internal.purged WHERE table_id = $1),
              views AS (UPDATE cdc_internal.subscribed_table SET table_id = NULL WHERE table_id = $1)
         DELETE FROM cdc_internal.change_table WHERE id = $1", &[&table.id])
}

/// Has the set's tables take all that a new slot gives from `position` on.
pub fn restart(set: i32, position: Lsn) -> Result<()> {
    execute(
        "WITH captured AS (UPDATE cdc_internal.captured_table SET start_position = $2, added_by = NULL WHERE set_id = $1),
              downstream AS (UPDATE cdc_internal.downstream_table SET start_position = $2 WHERE set_id = $1)
         UPDATE cdc_internal.change_table SET start_position = $2, created_by = 0 WHERE set_id = $1",
        &[&set, &position],
    )
}

/// From here on the source's OID could be another table's.
pub fn detach_source(table: &ChangeTable) -> Result<()> {
    table.announce();
    execute(
        "UPDATE cdc_internal.change_table SET source = NULL, remote_source = NULL, is_source_dropped = true WHERE id = $1",
        &[&table.id],
    )
}

/// The name that the table's source has, or last had.
pub fn source_name(table: i32) -> Result<QualifiedName> {
    let sql = "SELECT source_schema, source_name FROM cdc_internal.change_table WHERE id = $1";
    query_one(sql, &[&table]).map(|(schema, name)| QualifiedName { schema, name })
}

/// Notes that the table's rows have been written anew, which hides them from older snapshots.
pub fn count_rewrite(table: i32) -> Result<()> {
    execute("UPDATE cdc_internal.change_table SET rewrites = rewrites + 1 WHERE id = $1", &[&table])
}

pub fn set_obstacle(table: &ChangeTable, obstacle: Option<&str>) -> Result<()> {
    if table.obstacle.as_deref() == obstacle {
        return Ok(());
    }
    if obstacle.is_some() {
        super::announce_load(table.set_id, table.is_synchronous);
    }
    table.announce();
    execute(
        "UPDATE cdc_internal.change_table SET obstacle = $2 WHERE id = $1",
        &[&table.id, &obstacle],
    )
}

/// No row that has been purged committed later.
pub fn latest_purged_commit(table: i32) -> Result<Option<Timestamp>> {
    query_optional("SELECT latest_commit FROM cdc_internal.purged WHERE table_id = $1", &[&table])
}

pub fn record_purge(table: i32, through: i64, latest_commit: Timestamp) -> Result<()> {
    execute(
        "WITH markers AS (DELETE FROM cdc_internal.marker WHERE table_id = $1 AND cscn <= $2),
              loads AS (DELETE FROM cdc_internal.load WHERE table_id = $1 AND cscn <= $2)
         INSERT INTO cdc_internal.purged VALUES ($1, $2, $3)
         ON CONFLICT (table_id) DO UPDATE
         SET through = greatest(purged.through, $2), latest_commit = greatest(purged.latest_commit, $3)",
        &[&table, &through, &latest_commit],
    )
}

record! {
    #[derive(Clone)]
    pub struct ChangeColumn {
        pub name: String,
        /// The number of the source's column. `None` for a control column.
        pub source_number: Option<i16>,
        /// The name that the column had in a source that has been dropped.
        pub last_name: Option<String>,
        /// Rows up to this `cscn$` were captured without the column.
        pub added_after: i64,
        /// For a column that the source gained, if that was seen: the `rsid$` of the statement, and
        /// the value that the source's older rows have there.
        pub added_at: Option<i64>,
        pub initial_value: Option<String>,
    }
}

/// In the table's order.
pub fn columns(table: i32) -> Result<Vec<ChangeColumn>> {
    query("SELECT * FROM cdc_internal.change_column WHERE table_id = $1 ORDER BY id", &[&table])
}

/// The same for each of many tables.
pub fn columns_of_all(tables: &[i32]) -> Result<HashMap<i32, Vec<ChangeColumn>>> {
    const SQL: &str = "SELECT table_id AS key, * FROM cdc_internal.change_column WHERE table_id = ANY ($1) ORDER BY id";
    let mut all = HashMap::<_, Vec<_>>::new();
    for crate::pg::spi::Keyed(table, column) in query(SQL, &[&tables])? {
        all.entry(table).or_default().push(column);
    }
    Ok(all)
}

pub fn add_column(table: i32, column: &ChangeColumn) -> Result<()> {
    execute(
        "INSERT INTO cdc_internal.change_column (table_id, name, source_number, added_after)
         VALUES ($1, $2, $3, $4)",
        &[&table, &column.name, &column.source_number, &column.added_after],
    )
}

pub fn set_initial_value(
    table: i32,
    source_number: i16,
    rsid: i64,
    value: Option<&str>,
) -> Result<()> {
    execute(
        "UPDATE cdc_internal.change_column c SET added_at = $3, initial_value = $4, initial_type = (
             SELECT format_type(y.oid, a.atttypmod)
             FROM cdc_internal.change_table t JOIN pg_attribute a ON a.attrelid = t.relation JOIN pg_type y ON y.oid = a.atttypid
             WHERE t.id = $1 AND a.attname = c.name AND y.typnamespace = 'pg_catalog'::regnamespace)
         WHERE table_id = $1 AND source_number = $2",
        &[&table, &source_number, &rsid, &value],
    )
}

pub fn rebind_column(table: i32, name: &str, source_number: i16) -> Result<()> {
    execute(
        "UPDATE cdc_internal.change_column SET source_number = $3 WHERE table_id = $1 AND name = $2",
        &[&table, &name, &source_number],
    )
}

/// The change tables' columns that have one of the types or an array of it, by table id and name.
pub fn columns_of_types(types: &[Oid]) -> Result<Vec<(i32, String)>> {
    query(
        "SELECT t.id, a.attname
         FROM cdc_internal.change_table t JOIN pg_attribute a ON a.attrelid = t.relation JOIN pg_type y ON y.oid = a.atttypid
         WHERE y.oid = ANY ($1) OR y.typelem = ANY ($1) ORDER BY 1",
        &[&types],
    )
}

/// Whether casts among the types and text reach only a superuser's code: no constraint of a domain,
/// which can sit inside an array, a range or a composite type, and no user's cast.
pub fn convert_without_user_code(types: &[Oid]) -> Result<bool> {
    query_one(
        "SELECT NOT EXISTS (
             SELECT FROM pg_type y
             WHERE (y.oid = ANY ($1) OR y.typarray = ANY ($1)) AND y.typnamespace <> 'pg_catalog'::regnamespace
               AND (y.typtype NOT IN ('b', 'e') OR EXISTS (
                   SELECT FROM pg_cast c JOIN pg_proc p ON p.oid = c.castfunc JOIN pg_roles r ON r.oid = p.proowner
                   WHERE y.oid IN (c.castsource, c.casttarget) AND NOT r.rolsuper)))",
        &[&types],
    )
}

pub fn remove_column(table: i32, name: &str) -> Result<()> {
    execute(
        "WITH views AS (
             UPDATE cdc_internal.subscribed_table SET columns = array_remove(columns, $2) WHERE table_id = $1)
         DELETE FROM cdc_internal.change_column WHERE table_id = $1 AND name = $2",
        &[&table, &name],
    )
}

/// Notes a `T` or `X` row, so that a window can stop before it without a search. Of a transaction's
/// rows of one kind, the last counts.
pub fn add_marker(
    table: i32,
    (cscn, rsid): (i64, i64),
    operation: &str,
    cause: &str,
) -> Result<()> {
    execute(
        "INSERT INTO cdc_internal.marker (table_id, cscn, rsid, operation, cause) VALUES ($1, $2, $3, $4, $5)
         ON CONFLICT (table_id, cscn, operation) DO UPDATE SET rsid = $3, cause = $5",
        &[&table, &cscn, &rsid, &operation, &cause],
    )
}

pub fn add_history(
    table: i32,
    (cscn, rsid): (i64, i64),
    time: Timestamp,
    user: Option<&str>,
    event: &Event,
) -> Result<()> {
    execute(
        "INSERT INTO cdc_internal.ddl_history (table_id, cscn, rsid, commit_time, username, operation, statement, retypes)
         VALUES ($1, $2, $3, $4, $5, $6, $7,
                 EXISTS (SELECT FROM cdc_internal.change_column WHERE table_id = $1 AND source_number = ANY ($8)))",
        &[&table, &cscn, &rsid, &time, &user, &(event.operation as i32), &event.statement, &event.retyped],
    )
}

/// Keeps each table's latest thousand statements.
pub fn trim_history(table: i32) -> Result<()> {
    execute(
        "DELETE FROM cdc_internal.ddl_history WHERE table_id = $1 AND rsid <= (
             SELECT rsid FROM cdc_internal.ddl_history WHERE table_id = $1 ORDER BY rsid DESC OFFSET 1000 LIMIT 1)",
        &[&table],
    )
}
