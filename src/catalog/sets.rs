//! Change sources, change sets, and how their capture is doing.

use super::{execute, query, query_one, query_optional, query_seeing};
use crate::pg::datum::{Keyword, stored_as_keyword};
use crate::pg::lock::{Key, Mode};
use crate::pg::spi::{Sees, record};
use crate::pg::{Error, Lsn, Oid, Result, Timestamp, process, wal};

/// Why a log-based set is between two slots.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interruption {
    /// Changes are missing, and the publisher has yet to say what to do.
    Gap,
    /// The next slot starts with a refresh of every table.
    Refresh,
    /// The next slot starts with an `X` row in every table.
    Marker,
    /// For a dump or an upgrade. Local sources cannot be written.
    Suspension,
    /// They can be again once the next slot has started.
    Resumption,
}

impl Keyword for Interruption {
    const ALL: &[(&str, Self)] = &[
        ("gap", Self::Gap),
        ("refresh", Self::Refresh),
        ("marker", Self::Marker),
        ("suspension", Self::Suspension),
        ("resumption", Self::Resumption),
    ];
}

stored_as_keyword!(Interruption);

/// Whose layout a set's change tables have, and whose calls manage it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Vendor {
    Oracle,
    SqlServer,
    /// A process, which has no change tables.
    Streams,
}

impl Keyword for Vendor {
    const ALL: &[(&str, Self)] =
        &[("oracle", Self::Oracle), ("sql_server", Self::SqlServer), ("streams", Self::Streams)];
}

stored_as_keyword!(Vendor);

record! {
    #[derive(Clone)]
    pub struct ChangeSet {
        pub id: i32,
        pub name: String,
        pub description: Option<String>,
        /// `None` for the predefined set.
        pub publisher: Option<Oid>,
        pub vendor: Vendor,
        pub is_synchronous: bool,
        pub source_name: String,
        pub is_remote: bool,
        pub is_enabled: bool,
        pub is_source_enabled: bool,
        /// The names of a remote set's objects at its source, while it has a `slot_id`.
        pub publication: Option<String>,
        pub remote_slot: Option<String>,
        /// The reserved position that a remote set starts from.
        pub first_scn: Option<i64>,
        pub has_ended: bool,
        pub stop_on_ddl: bool,
        /// DDL that committed at or before this position no longer stops the set.
        pub ddl_passed: Lsn,
        pub begin_date: Option<Timestamp>,
        pub end_date: Option<Timestamp>,
        /// A scheduled stop: the set is disabled before the first transaction after either.
        pub stop_position: Option<Lsn>,
        pub stop_time: Option<Timestamp>,
        /// Added to a position to give a `cscn$`.
        pub cscn_offset: i64,
        /// Set while the set should have a slot. Each slot gets a new one.
        pub slot_id: Option<i64>,
        pub interruption: Option<Interruption>,
        /// Whether it sends a NOTIFY on `channel` when there is something to read.
        pub notifies: bool,
        pub channel: String,
    }
}

impl ChangeSet {
    pub fn is_running(&self) -> bool {
        self.is_enabled && self.is_source_enabled && self.wants_slot()
    }

    /// Whether it has a slot, or gets one, for as long as it has change tables.
    pub fn wants_slot(&self) -> bool {
        !matches!(self.interruption, Some(Interruption::Gap | Interruption::Suspension))
    }

    pub fn is_closing_gap(&self) -> bool {
        matches!(self.interruption, Some(Interruption::Refresh | Interruption::Marker))
    }

    /// The name of a local set's slot. The database is in the name so that a copy of it can never take the original's slot.
    pub fn slot_name(&self) -> Option<String> {
        Some(format!(
            "pg_cdc_{}_{}_{}",
            process::database().to_u32(),
            self.id,
            self.slot_id.filter(|_| !self.is_remote && self.wants_slot())?
        ))
    }

    /// For messages.
    pub fn label(&self) -> String {
        let noun = if self.vendor == Vendor::Streams { "Streams process" } else { "change set" };
        format!("{noun} \"{}\"", self.name)
    }

    pub fn announce(&self) {
        super::announce(self.id, self.is_synchronous);
    }
}

pub fn all() -> Result<Vec<ChangeSet>> {
    query("SELECT * FROM cdc_internal.change_set ORDER BY id", &[])
}

pub fn find(name: &str) -> Result<Option<ChangeSet>> {
    query_optional("SELECT * FROM cdc_internal.change_set WHERE name = $1", &[&name])
}

/// The set of the capture instances, if the database is enabled for them.
pub fn of_instances() -> Result<Option<ChangeSet>> {
    let sql = "SELECT * FROM cdc_internal.change_set WHERE vendor = 'sql_server'";
    Ok(query_seeing(Sees::LatestWithinStatement, sql, &[])?.pop())
}

pub fn find_by_id(id: i32) -> Result<Option<ChangeSet>> {
    query_optional("SELECT * FROM cdc_internal.change_set WHERE id = $1", &[&id])
}

/// The set of something that exists.
pub fn get(id: i32) -> Result<ChangeSet> {
    find_by_id(id)?.ok_or_else(|| Error::wrong_state("the change set has been dropped"))
}

/// Keeps others from changing the set's row, and reads it again. `Share` only keeps it there.
pub fn lock(id: i32, mode: Mode) -> Result<ChangeSet> {
    key(id).lock(mode);
    get(id)
}

pub fn key(id: i32) -> Key {
    Key { class: 1, id: id as u64 }
}

pub struct NewSet<'a> {
    pub name: &'a str,
    pub source: &'a str,
    pub publisher: Oid,
    pub vendor: Vendor,
    pub is_synchronous: bool,
    pub begin_date: Option<Timestamp>,
    pub end_date: Option<Timestamp>,
    pub cscn_offset: i64,
}

/// `None` if the name is taken.
pub fn insert(set: &NewSet) -> Result<Option<ChangeSet>> {
    query_optional(
        "WITH added AS (
             INSERT INTO cdc_internal.change_set
                 (name, source_name, publisher, is_synchronous, is_enabled, begin_date, end_date, cscn_offset,
                  is_remote, is_source_enabled, vendor)
             SELECT $1, name, $3, $4, $4, $5, $6, $7, link IS NOT NULL, is_enabled, $8
             FROM cdc_internal.change_source WHERE name = $2
             ON CONFLICT (name) DO NOTHING RETURNING *
         ), progress AS (INSERT INTO cdc_internal.progress (set_id) SELECT id FROM added)
         SELECT * FROM added",
        &[&set.name, &set.source, &set.publisher, &set.is_synchronous, &set.begin_date, &set.end_date, &set.cscn_offset, &set.vendor],
    )
}

/// Stores the changeable fields of a set that the caller has locked.
pub fn update(set: &ChangeSet) -> Result<()> {
    set.announce();
    execute(
        "UPDATE cdc_internal.change_set
         SET description = $2, is_enabled = $3, has_ended = $4, stop_on_ddl = $5, ddl_passed = $6, slot_id = $7,
             stop_position = $8, stop_time = $9, publication = $10, remote_slot = $11, first_scn = $12,
             interruption = $13, cscn_offset = $14, notifies = $15,
             status_changed = CASE WHEN is_enabled = $3 THEN status_changed ELSE now() END
         WHERE id = $1",
        &[&set.id, &set.description, &set.is_enabled, &set.has_ended, &set.stop_on_ddl, &set.ddl_passed, &set.slot_id, &set.stop_position, &set.stop_time, &set.publication, &set.remote_slot, &set.first_scn, &set.interruption, &set.cscn_offset, &set.notifies],
    )
}

/// Has the set's slot removed, once the caller has stored the set and committed.
pub fn give_up_slot(set: &mut ChangeSet) -> Result<()> {
    if set.is_remote && set.slot_id.is_some() {
        super::remote::leave_behind(set)?;
    }
    (set.slot_id, set.publication, set.remote_slot, set.first_scn) = (None, None, None, None);
    set.interruption = None;
    super::parked::remove_all(set.id)
}

pub fn delete(set: &ChangeSet) -> Result<()> {
    set.announce();
    execute(
        "WITH progress AS (DELETE FROM cdc_internal.progress WHERE set_id = $1),
              tracking AS (DELETE FROM cdc_internal.tracking WHERE set_id = $1),
              problem AS (DELETE FROM cdc_internal.problem WHERE set_id = $1)
         DELETE FROM cdc_internal.change_set WHERE id = $1",
        &[&set.id],
    )
}

/// Sets the retention to an interval, or with `None` to for ever. Returns false for a negative one.
pub fn set_retention(set: i32, interval: Option<&str>) -> Result<bool> {
    query_one(
        "UPDATE cdc_internal.change_set SET retention = $2::interval WHERE id = $1
         RETURNING coalesce(now() - retention <= now(), true)",
        &[&set, &interval],
    )
}

/// The commit time up to which rows are past the set's retention. `None` if none ever are.
pub fn retention_cutoff(set: i32) -> Result<Option<Timestamp>> {
    query_one("SELECT now() - retention FROM cdc_internal.change_set WHERE id = $1", &[&set])
}

record! {
    /// Committed together with the change rows.
    #[derive(Clone, Copy)]
    pub struct Progress {
        /// The slot that `bookmark` is a position of.
        pub slot_id: Option<i64>,
        /// Every transaction that committed before here has been delivered or parked.
        pub bookmark: Lsn,
        pub last_cscn: i64,
        pub last_rsid: i64,
        pub last_commit_time: Option<Timestamp>,
        /// Everything that committed before this time has been delivered.
        pub complete_at: Option<Timestamp>,
        /// Set from when parking begins until all that was parked has been delivered.
        pub parked_bytes: Option<i64>,
        /// The timeline of a remote source's `bookmark`.
        pub timeline: Option<i32>,
    }
}

pub fn progress(set: i32, sees: Sees) -> Result<Progress> {
    query_seeing(sees, "SELECT * FROM cdc_internal.progress WHERE set_id = $1", &[&set])?
        .pop()
        .ok_or_else(|| Error::wrong_state("the change set has been dropped"))
}

pub fn save_progress(set: i32, progress: &Progress) -> Result<()> {
    wal::unseen_by_capture(|| {
        execute(
            "UPDATE cdc_internal.progress
         SET slot_id = $2, bookmark = $3, last_cscn = $4, last_rsid = $5, last_commit_time = $6,
             complete_at = $7, parked_bytes = $8, timeline = $9
         WHERE set_id = $1",
            &[
                &set,
                &progress.slot_id,
                &progress.bookmark,
                &progress.last_cscn,
                &progress.last_rsid,
                &progress.last_commit_time,
                &progress.complete_at,
                &progress.parked_bytes,
                &progress.timeline,
            ],
        )
    })
}

record! {
    /// Why a set is not capturing.
    pub struct Problem {
        /// Whether the set waits for its publisher. Otherwise it is being retried.
        pub has_stopped: bool,
        pub message: String,
        pub remedy: Option<String>,
        /// The position of the DDL that stopped it.
        pub ddl_position: Option<Lsn>,
        /// Why a set that has stopped cannot be watched, or cannot park.
        pub later_error: Option<String>,
    }
}

pub fn problem(set: i32) -> Result<Option<Problem>> {
    query_optional("SELECT * FROM cdc_internal.problem WHERE set_id = $1", &[&set])
}

/// Returns how many times in a row the set has failed.
pub fn report_problem(
    set: i32,
    error: &Error,
    has_stopped: bool,
    ddl_position: Option<Lsn>,
) -> Result<i32> {
    query_one(
        "INSERT INTO cdc_internal.problem AS earlier
             (set_id, has_stopped, sqlstate, message, detail, remedy, ddl_position)
         VALUES ($1, $2, $3, $4, $5, $6, $7)
         ON CONFLICT (set_id) DO UPDATE
         SET has_stopped = $2, sqlstate = $3, message = $4, detail = $5, remedy = $6, ddl_position = $7,
             failures = earlier.failures + 1, happened = now(), later_error = NULL
         RETURNING failures",
        &[&set, &has_stopped, &error.code(), &error.message, &error.detail, &error.hint, &ddl_position],
    )
}

/// The same for a set that has stopped, whose cause stays.
pub fn report_later_error(set: i32, error: &Error) -> Result<i32> {
    let failures = query_optional(
        "UPDATE cdc_internal.problem SET later_error = $2, failures = failures + 1 WHERE set_id = $1 RETURNING failures",
        &[&set, &error.with_remedy()],
    )?;
    Ok(failures.unwrap_or(0))
}

/// Forgets the errors that were being retried.
pub fn clear_failures(set: i32) -> Result<()> {
    execute(
        "WITH later AS (
             UPDATE cdc_internal.problem SET later_error = NULL, failures = 1 WHERE set_id = $1 AND later_error IS NOT NULL)
         DELETE FROM cdc_internal.problem WHERE set_id = $1 AND NOT has_stopped",
        &[&set],
    )
}

pub fn clear_problem(set: i32) -> Result<()> {
    execute("DELETE FROM cdc_internal.problem WHERE set_id = $1", &[&set])
}
