//! The clients of Streams: captures, propagations, applies and messaging clients. Each is also a change
//! set, which has its name, its publisher, whether it is enabled, and its progress.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::routines::Routine;
use super::sets::{self, ChangeSet};
use super::{execute, query, query_one, query_optional};
use crate::pg::datum::{Keyword, stored_as_keyword};
use crate::pg::lock::Mode;
use crate::pg::spi::{FromRow, ResultRow, record};
use crate::pg::text::{QualifiedName, quote_identifier, quote_literal};
use crate::pg::{Error, Lsn, Oid, Result, Timestamp};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Capture,
    SyncCapture,
    Propagation,
    Apply,
    Dequeue,
}

impl Keyword for Kind {
    const ALL: &[(&str, Self)] = &[
        ("capture", Self::Capture),
        ("sync_capture", Self::SyncCapture),
        ("propagation", Self::Propagation),
        ("apply", Self::Apply),
        ("dequeue", Self::Dequeue),
    ];
}

stored_as_keyword!(Kind);

impl Kind {
    pub fn captures(self) -> bool {
        matches!(self, Self::Capture | Self::SyncCapture)
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Capture => "capture",
            Self::SyncCapture => "synchronous capture",
            Self::Propagation => "propagation",
            Self::Apply => "apply",
            Self::Dequeue => "messaging client",
        }
    }
}

/// Where a propagation leads.
#[derive(Clone, Serialize, Deserialize)]
pub struct Address {
    pub queue: QualifiedName,
    /// `None` for this database.
    pub link: Option<String>,
    /// The link without its secrets.
    pub label: Option<String>,
    /// By which the destination knows the propagation.
    pub path: String,
    /// Its global name, once that is known.
    pub database: Option<String>,
    /// Whether its other end was set up from here.
    pub is_maintained: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub queue: Option<QualifiedName>,
    /// What `set_parameter` has been given.
    pub parameters: BTreeMap<String, String>,
    /// A capture has one only if it is downstream.
    pub source_database: Option<String>,
    pub address: Option<Address>,

    pub first_scn: i64,
    pub start_scn: i64,
    pub start_time: Option<Timestamp>,
    pub checkpoint_retention_time: Option<String>,
    pub attributes: BTreeSet<String>,
    /// Whether an apply gets what its queue's captures read from the log, or else what is enqueued.
    pub takes_captured: bool,
    pub tag: Option<Vec<u8>>,
    pub message_handler: Option<Routine>,
    pub ddl_handler: Option<Routine>,
    pub precommit_handler: Option<Routine>,
}

#[derive(Clone)]
pub struct Process {
    /// Its change set's.
    pub id: i32,
    pub name: String,
    pub is_enabled: bool,
    pub kind: Kind,
    pub queue_id: i32,
    /// Whose rights it has: its set's publisher.
    pub user: Oid,
    pub rule_set: Option<i32>,
    pub negative_rule_set: Option<i32>,
    pub settings: Settings,
}

impl Process {
    pub fn is_downstream(&self) -> bool {
        self.kind == Kind::Capture && self.settings.source_database.is_some()
    }

    /// The name that the records of the tables which it reads have.
    pub fn source_name(&self) -> Result<String> {
        self.settings
            .source_database
            .clone()
            .filter(|_| self.is_downstream())
            .map_or_else(super::paths::global_name, Ok)
    }

    /// Whether it gets what its queue's captures read from the log.
    pub fn gets_captured(&self) -> bool {
        self.settings.takes_captured || self.kind == Kind::Propagation
    }

    pub fn address(&self) -> Result<&Address> {
        self.settings
            .address
            .as_ref()
            .ok_or_else(|| Error::internal("a propagation has no destination"))
    }

    pub fn parallelism(&self) -> usize {
        self.settings
            .parameters
            .get("parallelism")
            .and_then(|given| given.parse().ok())
            .unwrap_or(1)
    }

    /// The statement that starts it.
    pub fn start_call(&self) -> String {
        let noun = self.kind.noun();
        format!(
            "SELECT cdc_{noun}_adm.start_{noun}({});",
            quote_literal(&quote_identifier(&self.name))
        )
    }

    pub fn disables_on_error(&self) -> bool {
        self.settings.parameters.get("disable_on_error").is_none_or(|value| value == "Y")
    }
}

impl std::fmt::Display for Process {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} \"{}\"", self.kind.noun(), self.name)
    }
}

impl FromRow for Process {
    fn from_row(row: &ResultRow) -> Result<Self> {
        Ok(Self {
            id: row.named("set_id")?,
            name: row.named("name")?,
            is_enabled: row.named("is_enabled")?,
            kind: row.named("kind")?,
            queue_id: row.named("queue_id")?,
            user: row.named("publisher")?,
            rule_set: row.named("rule_set")?,
            negative_rule_set: row.named("negative_rule_set")?,
            settings: serde_json::from_str(&row.named::<String>("json")?)?,
        })
    }
}

macro_rules! processes_where {
    ($condition:literal) => {
        concat!(
            "SELECT p.*, p.settings::text AS json, s.name, s.is_enabled, s.publisher
             FROM cdc_internal.process p JOIN cdc_internal.change_set s ON s.id = p.set_id WHERE ",
            $condition,
            " ORDER BY p.set_id"
        )
    };
}

pub fn all() -> Result<Vec<Process>> {
    query(processes_where!("true"), &[])
}

pub fn find(name: &str) -> Result<Option<Process>> {
    query_optional(processes_where!("s.name = $1"), &[&name])
}

pub fn find_by_id(id: i32) -> Result<Option<Process>> {
    query_optional(processes_where!("s.id = $1"), &[&id])
}

pub fn of_queue(queue: i32) -> Result<Vec<Process>> {
    query(processes_where!("p.queue_id = $1"), &[&queue])
}

/// Has every process read its configuration again, since they share rules and settings.
pub fn announce() -> Result<()> {
    super::queues::announce();
    all()?.iter().for_each(|process| super::announce(process.id, process.kind != Kind::Capture));
    Ok(())
}

pub fn save(process: &Process) -> Result<()> {
    let Process { id, kind, queue_id, user, rule_set, negative_rule_set, .. } = process;
    execute(
        "WITH publisher AS (UPDATE cdc_internal.change_set SET publisher = $4 WHERE id = $1)
         INSERT INTO cdc_internal.process VALUES ($1, $2, $3, $5, $6, $7::json) ON CONFLICT (set_id) DO UPDATE
         SET rule_set = $5, negative_rule_set = $6, settings = $7::json",
        &[id, kind, queue_id, user, rule_set, negative_rule_set, &serde_json::to_string(&process.settings)?],
    )?;
    announce()
}

/// Stops an apply or a propagation until it is started again.
pub fn abort(process: &Process, error: &Error, remedy: &str) -> Result<()> {
    let set = sets::lock(process.id, Mode::Exclusive)?;
    let remedy = format!("{remedy} Then run: {}", process.start_call());
    sets::report_problem(set.id, &error.clone().hint(&remedy), true, None)?;
    Error::new(error.state, format!("{process} has stopped: {error}")).hint(remedy).warn();
    sets::update(&ChangeSet { is_enabled: false, ..set })?;
    announce()
}

pub fn delete(process: i32) -> Result<()> {
    announce()?;
    execute(
        "WITH tables AS (DELETE FROM cdc_internal.captured_table WHERE set_id = $1),
              names AS (DELETE FROM cdc_internal.captured_name WHERE set_id = $1),
              misses AS (DELETE FROM cdc_internal.uncaptured_table WHERE set_id = $1),
              downstream AS (DELETE FROM cdc_internal.downstream_table WHERE set_id = $1),
              parcels AS (DELETE FROM cdc_internal.parcel WHERE process_id = $1),
              outbound AS (DELETE FROM cdc_internal.outbound WHERE process_id = $1),
              instantiations AS (DELETE FROM cdc_internal.instantiation WHERE process_id = $1),
              settings AS (DELETE FROM cdc_internal.apply_setting WHERE apply_id = $1),
              stored AS (DELETE FROM cdc_internal.stored_transaction WHERE process_id = $1 RETURNING id),
              messages AS (DELETE FROM cdc_internal.stored_message WHERE transaction_id IN (TABLE stored))
         DELETE FROM cdc_internal.process WHERE set_id = $1",
        &[&process],
    )
}

record! {
    #[derive(Clone, Copy)]
    pub struct CapturedTable {
        pub source: Oid,
        /// It is captured for the transactions that commit from here on, but for `added_by`.
        pub start_position: Lsn,
        pub added_by: Option<i64>,
        /// Set once it is no longer captured. The log may still have changes from before.
        pub end_position: Option<Lsn>,
    }
}

pub fn tables(capture: i32) -> Result<Vec<CapturedTable>> {
    let here = query("SELECT * FROM cdc_internal.captured_table WHERE set_id = $1", &[&capture])?;
    Ok([here, super::downstream::tables(capture)?].concat())
}

pub fn table(capture: i32, source: Oid) -> Result<Option<CapturedTable>> {
    query_optional(
        "SELECT * FROM cdc_internal.captured_table WHERE set_id = $1 AND source = $2",
        &[&capture, &source],
    )
}

pub fn add_table(capture: i32, table: &CapturedTable) -> Result<()> {
    execute(
        "INSERT INTO cdc_internal.captured_table (set_id, source, start_position, added_by) VALUES ($1, $2, $3, $4)
         ON CONFLICT (set_id, source) DO UPDATE SET end_position = NULL",
        &[&capture, &table.source, &table.start_position, &table.added_by],
    )
}

/// The name that a capture last knew a table by.
pub fn last_name(capture: i32, source: Oid) -> Result<Option<QualifiedName>> {
    let sql = "SELECT schema, name FROM cdc_internal.captured_name WHERE set_id = $1 AND source = $2 ORDER BY taken DESC LIMIT 1";
    Ok(query_optional(sql, &[&capture, &source])?
        .map(|(schema, name)| QualifiedName { schema, name }))
}

/// Returns whether the capture has had records under this name before.
pub fn take_name(capture: i32, source: Oid, name: &QualifiedName) -> Result<bool> {
    query_one(
        "WITH taken AS (
             INSERT INTO cdc_internal.captured_name VALUES ($1, $2, $3, $4)
             ON CONFLICT (set_id, schema, name) DO UPDATE SET source = $4, taken = excluded.taken)
         SELECT EXISTS (SELECT FROM cdc_internal.captured_name WHERE (set_id, schema, name) = ($1, $2, $3))",
        &[&capture, &name.schema, &name.name, &source],
    )
}

/// Keeps the latest 10,000 names that tables have given up.
pub fn forget_names() -> Result<()> {
    execute(
        "DELETE FROM cdc_internal.captured_name WHERE (set_id, schema, name) IN (
             SELECT set_id, schema, name FROM cdc_internal.captured_name
             WHERE NOT EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                               WHERE (c.oid, nspname, relname) = (source, schema, name))
             ORDER BY taken DESC OFFSET 10000)",
        &[],
    )
}

pub fn end_table(capture: i32, source: Oid) -> Result<()> {
    execute(
        "UPDATE cdc_internal.captured_table SET end_position = pg_current_wal_insert_lsn() WHERE set_id = $1 AND source = $2",
        &[&capture, &source],
    )
}

/// Forgets the tables that ended long enough ago for every transaction on them to be delivered.
pub fn forget_ended_tables() -> Result<()> {
    execute(
        "DELETE FROM cdc_internal.captured_table t USING cdc_internal.progress g JOIN cdc_internal.change_set s ON s.id = g.set_id
         WHERE s.id = t.set_id AND t.end_position IS NOT NULL AND g.parked_bytes IS NULL AND coalesce(
             (SELECT restart_lsn > t.end_position FROM pg_replication_slots WHERE starts_with(slot_name, 'pg_cdc_') AND database = current_database()
              AND slot_name LIKE '%\\_' || s.id || '\\_' || s.slot_id), s.slot_id IS NULL)",
        &[],
    )
}

/// Records why a table that the rules take is not captured.
pub fn add_miss(capture: i32, source: Oid, cause: &str) -> Result<()> {
    execute(
        "INSERT INTO cdc_internal.uncaptured_table VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
        &[&capture, &source, &cause],
    )
}

/// Among the tables, or with `None` among all.
pub fn clear_misses(capture: i32, among: Option<&[Oid]>) -> Result<()> {
    execute(
        "DELETE FROM cdc_internal.uncaptured_table WHERE set_id = $1 AND ($2 IS NULL OR source = ANY ($2))",
        &[&capture, &among],
    )
}

/// Those among the tables, or with `None` among all, that a rule could capture.
pub fn capturable(among: Option<&[Oid]>) -> Result<Vec<Oid>> {
    query(
        "SELECT c.oid FROM pg_class c
         WHERE ($1 IS NULL OR c.oid = ANY ($1)) AND relkind IN ('r', 'p') AND relpersistence = 'p' AND NOT relispartition
           AND NOT EXISTS (SELECT FROM cdc_internal.change_table WHERE relation = c.oid)
           AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_class'::regclass, c.oid, 'e'))
         ORDER BY 1",
        &[&among],
    )
}

pub fn every_table() -> Result<Vec<Oid>> {
    query("SELECT oid FROM pg_class WHERE relkind IN ('r', 'p')", &[])
}

/// Added to a position to give an SCN.
pub fn scn_offset() -> Result<i64> {
    query_one("SELECT coalesce(max(value), 0) FROM cdc_internal.scn_offset", &[])
}

/// For a catalog from another log: puts every SCN from `now` on a `leap` above those that it has.
pub fn lift_scns(now: Lsn, leap: i64) -> Result<()> {
    execute(
        "INSERT INTO cdc_internal.scn_offset SELECT max(scn) + $2 - ($1 - '0/0')::int8 FROM (
             SELECT value::text::int8 FROM cdc_internal.apply_setting WHERE kind = 'instantiation'
             UNION ALL SELECT greatest(last_cscn, (settings ->> 'start_scn')::int8, (settings ->> 'first_scn')::int8)
                       FROM cdc_internal.process JOIN cdc_internal.progress USING (set_id)) known (scn)
         HAVING max(scn) + $2 > $1 - '0/0' ON CONFLICT DO NOTHING",
        &[&now, &leap],
    )
}
