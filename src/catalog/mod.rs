//! Typed access to the tables in `cdc_internal`.
//!
//! Users have no rights on them: every statement here runs as the superuser, with a pinned
//! `search_path`, and the callers check privileges. Unless a function says otherwise it sees the
//! latest committed state at any isolation level, as the server does with its own catalog.

pub mod applying;
pub mod blueprints;
pub mod commits;
pub mod comparisons;
pub mod conflicts;
pub mod downstream;
pub mod home;
pub mod instances;
pub mod limits;
pub mod loads;
pub mod merges;
pub mod parcels;
pub mod parked;
pub mod paths;
pub mod processes;
pub mod queues;
pub mod remote;
pub mod routines;
pub mod rules;
pub mod segments;
pub mod serving;
pub mod sets;
pub mod sources;
pub mod statements;
pub mod subscriptions;
pub mod tables;
pub mod tracking;
pub mod trails;

use crate::pg::spi::{self, FromRow, Parameters, Sees, Sql};
use crate::pg::{Error, Local, Oid, Result, relation, role, xact};

fn query_seeing<T: FromRow>(
    sees: Sees,
    sql: &'static str,
    parameters: Parameters,
) -> Result<Vec<T>> {
    role::run_as(role::BOOTSTRAP_SUPERUSER, || spi::query(sees, Sql::Constant(sql), parameters))
}

fn query<T: FromRow>(sql: &'static str, parameters: Parameters) -> Result<Vec<T>> {
    query_seeing(Sees::Latest, sql, parameters)
}

fn query_optional<T: FromRow>(sql: &'static str, parameters: Parameters) -> Result<Option<T>> {
    Ok(query(sql, parameters)?.pop())
}

fn query_one<T: FromRow>(sql: &'static str, parameters: Parameters) -> Result<T> {
    query_optional(sql, parameters)?
        .ok_or_else(|| Error::internal("a row of pg_cdc's catalog is missing"))
}

fn execute(sql: &'static str, parameters: Parameters) -> Result<()> {
    query::<()>(sql, parameters).map(drop)
}

pub fn is_installed() -> bool {
    relation::has_extension(c"pg_cdc")
}

pub fn extension_owner() -> Result<Oid> {
    query_one("SELECT extowner FROM pg_extension WHERE extname = 'pg_cdc'", &[])
}

/// The relation whose invalidation tells backends that the configuration has changed.
pub fn bell() -> Option<Oid> {
    relation::find(relation::find_schema("cdc_internal")?, "change_table")
}

/// A set that this transaction has changed.
#[derive(Clone, Copy)]
pub struct Announcement {
    pub set: i32,
    pub is_synchronous: bool,
    /// Whether a synchronous set has work for a loader.
    pub requests_load: bool,
    subtransaction: u32,
}

static ANNOUNCED: Local<Vec<Announcement>> = Local::new(Vec::new());

/// Has whoever captures for a set reload its configuration once this transaction commits.
pub fn announce(set: i32, is_synchronous: bool) {
    if is_synchronous {
        bell().into_iter().for_each(relation::invalidate);
    }
    if !is_announced(set) {
        record(set, is_synchronous, false);
    }
}

/// Has every backend reload, and a supervisor look at the database.
pub fn announce_adoption() {
    const NO_SET: i32 = 0;
    announce(NO_SET, true);
}

/// Whether a pg_dump is connected. Dropping a table that it has listed but not locked would fail it.
pub fn is_being_dumped() -> Result<bool> {
    query_one(
        "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'pg_dump' AND datname = current_database())",
        &[],
    )
}

/// Whether the process, or the one that holds `key`, waits for this one, if only through others.
pub fn blocks(pid: Option<i32>, key: crate::pg::lock::Key) -> Result<bool> {
    query_one(
        "WITH RECURSIVE waiter (pid) AS (
             SELECT $1 UNION SELECT l.pid FROM pg_locks l JOIN pg_database d ON d.oid = l.database
                             WHERE locktype = 'userlock' AND granted AND datname = current_database() AND (objsubid, objid::int8) = ($2, $3)
             UNION SELECT blocker FROM waiter, unnest(pg_blocking_pids(pid)) AS blocker)
         SELECT EXISTS (SELECT FROM waiter WHERE pg_backend_pid() = ANY (pg_blocking_pids(pid)))",
        &[&pid, &i32::from(key.class), &(key.id as i64)],
    )
}

fn announce_load(set: i32, is_synchronous: bool) {
    record(set, is_synchronous, true);
}

fn record(set: i32, is_synchronous: bool, requests_load: bool) {
    let subtransaction = xact::subtransaction();
    ANNOUNCED
        .with(|all| all.push(Announcement { set, is_synchronous, requests_load, subtransaction }));
}

pub fn announcements() -> Vec<Announcement> {
    ANNOUNCED.get()
}

pub fn is_announced(set: i32) -> bool {
    ANNOUNCED.with(|all| all.iter().any(|announcement| announcement.set == set))
}

/// Forgets what `subtransaction` and later ones announced.
pub fn retract(subtransaction: u32) {
    ANNOUNCED.with(|all| all.retain(|announcement| announcement.subtransaction < subtransaction));
}
