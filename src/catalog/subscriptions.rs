//! Subscriptions, their windows and their views.

use super::{execute, query, query_one, query_optional, query_seeing};
use crate::pg::spi::{Sees, record};
use crate::pg::{Oid, Result};

record! {
    pub struct Subscription {
        pub handle: i32,
        pub name: String,
        pub set_id: i32,
        pub subscriber: Oid,
        pub is_active: bool,
        pub handles_markers: bool,
        /// The window is the rows with `low < cscn$ <= high`.
        pub low: i64,
        pub high: i64,
        /// The markers up to this `cscn$` no longer stop the window.
        pub accepted_through: i64,
    }
}

pub fn find(name: &str) -> Result<Option<Subscription>> {
    query_optional("SELECT * FROM cdc_internal.subscription WHERE name = $1", &[&name])
}

/// Reads the subscription for an update, under the caller's isolation level.
pub fn lock(handle: i32) -> Result<Option<Subscription>> {
    let sql = "SELECT * FROM cdc_internal.subscription WHERE handle = $1 FOR NO KEY UPDATE";
    Ok(query_seeing(Sees::Transaction, sql, &[&handle])?.pop())
}

pub fn in_set(set: i32) -> Result<Vec<Subscription>> {
    query("SELECT * FROM cdc_internal.subscription WHERE set_id = $1 ORDER BY handle", &[&set])
}

/// Returns false if the name is taken.
pub fn insert(
    name: &str,
    set: i32,
    subscriber: Oid,
    description: Option<&str>,
    handles_markers: bool,
) -> Result<bool> {
    let added: Option<i32> = query_optional(
        "INSERT INTO cdc_internal.subscription (name, set_id, subscriber, description, handles_markers)
         SELECT $1, id, $3, $4, $5 FROM cdc_internal.change_set WHERE id = $2 FOR KEY SHARE
         ON CONFLICT (name) DO NOTHING RETURNING handle",
        &[&name, &set, &subscriber, &description, &handles_markers],
    )?;
    super::sets::get(set).map(|_| added.is_some())
}

pub fn delete(handle: i32) -> Result<()> {
    execute(
        "WITH tables AS (DELETE FROM cdc_internal.subscribed_table WHERE handle = $1),
              merges AS (DELETE FROM cdc_internal.merge_target WHERE handle = $1)
         DELETE FROM cdc_internal.subscription WHERE handle = $1",
        &[&handle],
    )
}

pub fn activate(handle: i32, start: i64) -> Result<()> {
    execute(
        "UPDATE cdc_internal.subscription SET is_active = true, low = $2, high = $2 WHERE handle = $1",
        &[&handle, &start],
    )
}

pub fn set_high(handle: i32, high: i64) -> Result<()> {
    execute(
        "UPDATE cdc_internal.subscription SET high = $2, last_extended = clock_timestamp() WHERE handle = $1",
        &[&handle, &high],
    )
}

pub fn set_low(handle: i32, low: i64) -> Result<()> {
    execute(
        "UPDATE cdc_internal.subscription SET low = $2, last_purged = clock_timestamp() WHERE handle = $1",
        &[&handle, &low],
    )
}

/// Empties the window at `start`. The markers after it have to be accepted again.
pub fn rewind(handle: i32, start: i64) -> Result<()> {
    execute(
        "UPDATE cdc_internal.subscription SET low = $2, high = $2, accepted_through = least(accepted_through, $2)
         WHERE handle = $1",
        &[&handle, &start],
    )
}

pub fn accept_through(handle: i32, cscn: i64) -> Result<()> {
    execute(
        "UPDATE cdc_internal.subscription SET accepted_through = $2 WHERE handle = $1",
        &[&handle, &cscn],
    )
}

/// The window as the calling statement sees it.
pub fn window(handle: i32) -> Result<Option<(i64, i64)>> {
    let sql = "SELECT low, high FROM cdc_internal.subscription WHERE handle = $1";
    Ok(query_seeing(Sees::Statement, sql, &[&handle])?.pop())
}

/// How far a table has been purged, and how often it has been rewritten.
pub fn removals(table: i32, sees: Sees) -> Result<Option<(i64, i32)>> {
    let sql = "SELECT coalesce(through, 0), rewrites
               FROM cdc_internal.change_table LEFT JOIN cdc_internal.purged ON table_id = id WHERE id = $1";
    Ok(query_seeing(sees, sql, &[&table])?.pop())
}

/// The `cscn$` through which all active subscriptions to a table are done. `None` if it has none.
pub fn released_through(table: i32) -> Result<Option<i64>> {
    query_one(
        "SELECT min(s.low) FROM cdc_internal.subscription s JOIN cdc_internal.subscribed_table v USING (handle)
         WHERE v.table_id = $1 AND s.is_active",
        &[&table],
    )
}

record! {
    /// One change table in one subscription.
    #[derive(Clone, Default)]
    pub struct SubscribedTable {
        pub id: i32,
        pub handle: i32,
        /// `None` once the publisher has dropped it.
        pub table_id: Option<i32>,
        /// `None` once someone has dropped it.
        pub view: Option<Oid>,
        /// The view's columns in order, control columns included.
        pub columns: Vec<String>,
        /// Whether the subscriber asked for all columns.
        pub has_all_columns: bool,
        /// A condition in SQL as it was first written, and the columns that it reads.
        pub row_filter: Option<String>,
        pub filter_columns: Vec<String>,
        /// It rests on `view`, and exists while the source has a key.
        pub net_view: Option<Oid>,
        /// The name to create it under. `None` if none is wanted.
        pub net_schema: Option<String>,
        pub net_name: Option<String>,
        pub net_key: Option<Vec<String>>,
        /// Rows up to this `cscn$` need not obey it. `None` while it is the key that was subscribed to.
        pub net_key_since: Option<i64>,
    }
}

impl SubscribedTable {
    /// Those that depend on others come first.
    pub fn views(&self) -> impl Iterator<Item = Oid> + use<> {
        self.net_view.into_iter().chain(self.view)
    }
}

pub fn tables(handle: i32) -> Result<Vec<SubscribedTable>> {
    query(
        "SELECT * FROM cdc_internal.subscribed_table WHERE handle = $1 ORDER BY table_id",
        &[&handle],
    )
}

pub fn of_table(table: i32) -> Result<Vec<SubscribedTable>> {
    query(
        "SELECT * FROM cdc_internal.subscribed_table WHERE table_id = $1 ORDER BY handle",
        &[&table],
    )
}

/// The columns that the subscription's views should have and do not, by the views' ids: a control
/// column that all of the window has, and in a view of all columns one that the source has gained.
pub fn lacking_columns(handle: i32) -> Result<Vec<(i32, Vec<String>)>> {
    query(
        "SELECT v.id, array_agg(c.name ORDER BY c.id)
         FROM cdc_internal.subscription s
              JOIN cdc_internal.subscribed_table v USING (handle)
              JOIN cdc_internal.change_column c USING (table_id)
         WHERE s.handle = $1 AND c.name <> ALL (v.columns)
           AND CASE WHEN c.source_number IS NULL THEN c.added_after <= s.low ELSE v.has_all_columns AND c.added_after = 0 END
         GROUP BY v.id",
        &[&handle],
    )
}

/// Ignores `table.id`.
pub fn add_table(table: &SubscribedTable) -> Result<()> {
    execute(
        "INSERT INTO cdc_internal.subscribed_table
             (handle, table_id, view, columns, has_all_columns, row_filter, filter_columns, net_view, net_schema, net_name, net_key)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)",
        &[&table.handle, &table.table_id, &table.view, &table.columns, &table.has_all_columns, &table.row_filter, &table.filter_columns, &table.net_view, &table.net_schema, &table.net_name, &table.net_key],
    )
}

pub fn update_table(table: &SubscribedTable) -> Result<()> {
    execute(
        "UPDATE cdc_internal.subscribed_table SET view = $2, columns = $3, net_view = $4, net_key = $5, net_key_since = $6 WHERE id = $1",
        &[
            &table.id,
            &table.view,
            &table.columns,
            &table.net_view,
            &table.net_key,
            &table.net_key_since,
        ],
    )
}

/// Also forgets merge targets. Returns the subscriptions that have lost a subscriber view.
pub fn forget_views(dropped: &[Oid]) -> Result<Vec<i32>> {
    execute(
        "WITH merges AS (DELETE FROM cdc_internal.merge_target WHERE relation = ANY ($1))
         UPDATE cdc_internal.subscribed_table SET net_view = NULL, net_name = NULL WHERE net_view = ANY ($1)",
        &[&dropped],
    )?;
    query(
        "UPDATE cdc_internal.subscribed_table SET view = NULL WHERE view = ANY ($1) RETURNING handle",
        &[&dropped],
    )
}

record! {
    pub struct Marker {
        pub cscn: i64,
        pub rsid: i64,
        pub operation: String,
        pub cause: String,
        pub relation: Oid,
    }
}

/// The `T` and `X` rows of the first transaction after `after` that has any in the subscription.
pub fn next_markers(handle: i32, after: i64) -> Result<Vec<Marker>> {
    query(
        "SELECT m.*, t.relation
         FROM cdc_internal.subscribed_table v JOIN cdc_internal.change_table t ON t.id = v.table_id
              JOIN cdc_internal.marker m USING (table_id)
         WHERE v.handle = $1 AND m.cscn = (
             SELECT min((SELECT min(cscn) FROM cdc_internal.marker WHERE table_id = own.table_id AND cscn > $2))
             FROM cdc_internal.subscribed_table own WHERE own.handle = $1)
         ORDER BY m.rsid",
        &[&handle, &after],
    )
}
