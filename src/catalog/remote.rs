//! Change sources on other servers, and what the sets on them have there.

use serde::{Deserialize, Serialize};

use super::sets::ChangeSet;
use super::{execute, query, query_one, query_optional};
use crate::change::layout::Layout;
use crate::pg::datum::{Keyword, stored_as_keyword};
use crate::pg::lock::{Key, Mode};
use crate::pg::spi::record;
use crate::pg::text::QualifiedName;
use crate::pg::{Lsn, Oid, Result};

/// Oracle's `source_type`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Synchronous,
    HotLog,
    Distributed,
    AutoLog,
    AutoLogOnline,
}

impl Keyword for Kind {
    const ALL: &[(&str, Self)] = &[
        ("SYNCHRONOUS", Self::Synchronous),
        ("HOTLOG", Self::HotLog),
        ("DISTRIBUTED HOTLOG", Self::Distributed),
        ("AUTOLOG", Self::AutoLog),
        ("AUTOLOG ONLINE", Self::AutoLogOnline),
    ];
}

stored_as_keyword!(Kind);

record! {
    #[derive(Clone)]
    pub struct ChangeSource {
        pub name: String,
        pub description: Option<String>,
        pub kind: Kind,
        /// `None` for the predefined sources, as is `link`.
        pub publisher: Option<Oid>,
        pub link: Option<String>,
        pub standby: Option<String>,
        /// The link without its secrets.
        pub label: Option<String>,
        /// The source's cluster and database, which a link must still lead to.
        pub identity: Option<String>,
        pub first_scn: Option<i64>,
        /// Whether a set has taken the reservation at `first_scn`.
        pub is_claimed: bool,
        pub is_enabled: bool,
    }
}

pub fn find_source(name: &str) -> Result<Option<ChangeSource>> {
    query_optional("SELECT * FROM cdc_internal.change_source WHERE name = $1", &[&name])
}

pub fn source_of(set: &ChangeSet) -> Result<ChangeSource> {
    query_one("SELECT * FROM cdc_internal.change_source WHERE name = $1", &[&set.source_name])
}

/// Held exclusively to change a remote source, and shared to rely on one. Sources change rarely, so
/// one lock does for all.
pub fn lock_sources(mode: Mode) {
    Key { class: 4, id: 0 }.lock(mode);
}

/// Returns false if the name is taken.
pub fn insert_source(source: &ChangeSource) -> Result<bool> {
    let added: Option<bool> = query_optional(
        "INSERT INTO cdc_internal.change_source (name, description, kind, publisher, link, standby, label, first_scn, is_enabled, identity)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) ON CONFLICT DO NOTHING RETURNING true",
        &[&source.name, &source.description, &source.kind, &source.publisher, &source.link, &source.standby, &source.label, &source.first_scn, &source.is_enabled, &source.identity],
    )?;
    Ok(added.is_some())
}

pub fn update_source(source: &ChangeSource) -> Result<()> {
    let changed: Vec<i32> = query(
        "WITH source AS (
             UPDATE cdc_internal.change_source SET description = $2, first_scn = $3, is_claimed = $4, is_enabled = $5, identity = $6 WHERE name = $1)
         UPDATE cdc_internal.change_set SET is_source_enabled = $5 WHERE source_name = $1 AND is_source_enabled <> $5 RETURNING id",
        &[&source.name, &source.description, &source.first_scn, &source.is_claimed, &source.is_enabled, &source.identity],
    )?;
    changed.into_iter().for_each(|set| super::announce(set, false));
    Ok(())
}

pub fn delete_source(name: &str) -> Result<()> {
    execute("DELETE FROM cdc_internal.change_source WHERE name = $1", &[&name])
}

/// A name for the set's objects at its source. It is the same at each try, since someone may have to
/// create the publication by hand, and differs between staging databases.
pub fn name_at_source(set: &str) -> Result<String> {
    query_one(
        "SELECT 'pg_cdc_' || left(encode(sha256(textsend(concat_ws(' ', system_identifier, d.oid, $1))), 'hex'), 20)
         FROM pg_control_system(), pg_database d WHERE datname = current_database()",
        &[&set],
    )
}

/// Whether a server and a database are our own. Copies of a cluster share its identifier, so the
/// server is known by when it started.
pub fn is_this_database(started: &str, database: &str) -> Result<bool> {
    query_one(
        "SELECT extract(epoch FROM pg_postmaster_start_time())::text = $1 AND current_database() = $2",
        &[&started, &database],
    )
}

/// A table in a set's publication.
#[derive(Clone, Serialize, Deserialize)]
pub struct RemoteTable {
    pub oid: Oid,
    /// The name that it was first captured under, and whether another table has taken that.
    pub first_name: QualifiedName,
    pub is_displaced: bool,
    /// Its place in the publication, as last seen. `None` until it has one.
    pub membership: Option<String>,
    /// The numbers of its key's columns, as last seen.
    pub key: Option<Vec<i16>>,
    /// A position in the source's log by which it had that key, if it has had another.
    pub key_since: Option<u64>,
    pub has_deferrable_key: bool,
    /// As of the set's bookmark.
    pub layout: Layout,
    /// The table and partitions that we gave REPLICA IDENTITY FULL, each with what it had.
    pub identities: Vec<(Oid, String)>,
    /// Whether the extension at the source adds statement notes. `None` if it has not been asked
    /// for anything.
    pub has_notes: Option<bool>,
}

pub fn tables(set: i32) -> Result<Vec<RemoteTable>> {
    let all: Vec<String> = query(
        "SELECT state::text FROM cdc_internal.remote_table WHERE set_id = $1 ORDER BY oid",
        &[&set],
    )?;
    all.iter().map(|json| Ok(serde_json::from_str(json)?)).collect()
}

/// Those that a change table or a downstream capture reads.
pub fn used_tables(set: i32) -> Result<Vec<Oid>> {
    query(
        "SELECT remote_source FROM cdc_internal.change_table WHERE set_id = $1 AND remote_source IS NOT NULL
         UNION SELECT source FROM cdc_internal.downstream_table WHERE set_id = $1",
        &[&set],
    )
}

pub fn find_table(set: i32, oid: Oid) -> Result<Option<RemoteTable>> {
    let json: Option<String> = query_optional(
        "SELECT state::text FROM cdc_internal.remote_table WHERE set_id = $1 AND oid = $2",
        &[&set, &oid],
    )?;
    json.map(|json| Ok(serde_json::from_str(&json)?)).transpose()
}

/// The identities that any set on the same change source has replaced in the table.
pub fn former_identities(set: &ChangeSet, oid: Oid) -> Result<Vec<(Oid, String)>> {
    let json: String = query_one(
        "SELECT coalesce(json_agg(DISTINCT identity), '[]')::text
         FROM cdc_internal.remote_table t JOIN cdc_internal.change_set s ON s.id = t.set_id,
              jsonb_array_elements(t.state::jsonb -> 'identities') identity
         WHERE s.source_name = $1 AND t.oid = $2",
        &[&set.source_name, &oid],
    )?;
    Ok(serde_json::from_str(&json)?)
}

/// Also gives its change tables the table's name.
pub fn save_table(set: i32, table: &RemoteTable) -> Result<()> {
    let name = &table.layout.name;
    execute(
        "WITH names AS (
             UPDATE cdc_internal.change_table SET source_schema = $4, source_name = $5
             WHERE set_id = $1 AND remote_source = $2 AND (source_schema, source_name) <> ($4, $5))
         INSERT INTO cdc_internal.remote_table (set_id, oid, state) VALUES ($1, $2, $3::json)
         ON CONFLICT (set_id, oid) DO UPDATE SET state = excluded.state",
        &[&set, &table.oid, &serde_json::to_string(table)?, &name.schema, &name.name],
    )
}

pub fn delete_table(set: i32, oid: Oid) -> Result<()> {
    execute("DELETE FROM cdc_internal.remote_table WHERE set_id = $1 AND oid = $2", &[&set, &oid])
}

/// The `start_position` of a change table whose source has yet to be published.
pub const NOT_STARTED: Lsn = Lsn(i64::MAX as u64);

pub fn start_table(table: i32, position: Lsn) -> Result<()> {
    execute(
        "UPDATE cdc_internal.change_table SET start_position = $2 WHERE id = $1",
        &[&table, &position],
    )
}

record! {
    /// What a set that has given up its slot still has at its source.
    pub struct Leftover {
        pub id: i64,
        pub source_name: String,
        pub publisher: Oid,
        pub link: String,
        pub standby: Option<String>,
        pub identity: String,
        pub error: Option<String>,
        pub publication: String,
        pub slot: String,
        /// A JSON array of [`RemoteTable`].
        pub tables: String,
        pub created_by: i64,
    }
}

pub fn leave_behind(set: &ChangeSet) -> Result<()> {
    execute(
        "WITH tables AS (DELETE FROM cdc_internal.remote_table WHERE set_id = $1 RETURNING state)
         INSERT INTO cdc_internal.leftover (source_name, publisher, link, standby, identity, label, publication, slot, tables, created_by)
         SELECT name, publisher, link, standby, identity, label, $3, $4, to_json(ARRAY(TABLE tables))::text, pg_current_xact_id()::text::int8
         FROM cdc_internal.change_source WHERE name = $2 AND $3 IS NOT NULL",
        &[&set.id, &set.source_name, &set.publication, &set.remote_slot],
    )
}

pub fn leftovers() -> Result<Vec<Leftover>> {
    query("SELECT * FROM cdc_internal.leftover ORDER BY id", &[])
}

pub fn delete_leftover(id: i64) -> Result<()> {
    execute("DELETE FROM cdc_internal.leftover WHERE id = $1", &[&id])
}

pub fn set_leftover_error(id: i64, error: &str) -> Result<()> {
    execute(
        "UPDATE cdc_internal.leftover SET error = $2 WHERE id = $1 AND error IS DISTINCT FROM $2",
        &[&id, &error],
    )
}
