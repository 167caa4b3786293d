//! The two ends of propagations, and the name that other databases know this one by.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::parcels::Mark;
use super::{execute, query, query_one, query_optional};
use crate::pg::spi::record;
use crate::pg::{Oid, Result, Timestamp, wal};

pub fn global_name() -> Result<String> {
    query_one("SELECT name FROM cdc_internal.global_name", &[])
}

pub fn set_global_name(name: &str) -> Result<()> {
    execute(
        "WITH former AS (DELETE FROM cdc_internal.given_name WHERE name <> $1)
         INSERT INTO cdc_internal.given_name VALUES ($1) ON CONFLICT DO NOTHING",
        &[&name],
    )
}

/// Tells this database from others of the same name.
pub fn database_id() -> Result<String> {
    query_one("SELECT id::text FROM cdc_internal.home", &[])
}

pub fn random_id() -> Result<String> {
    query_one("SELECT gen_random_uuid()::text", &[])
}

/// The last parcel that a propagation knows its destination to have.
pub fn confirmed(propagation: i32) -> Result<Option<Mark>> {
    query_optional(
        "SELECT number, created FROM cdc_internal.outbound WHERE process_id = $1 AND number IS NOT NULL",
        &[&propagation],
    )
}

pub fn add_outbound(propagation: i32) -> Result<()> {
    execute("INSERT INTO cdc_internal.outbound (process_id) VALUES ($1)", &[&propagation])
}

pub fn confirm(propagation: i32, mark: Mark) -> Result<()> {
    wal::unseen_by_capture(|| {
        execute(
            "UPDATE cdc_internal.outbound SET number = $2, created = $3 WHERE process_id = $1",
            &[&propagation, &mark.number, &mark.created],
        )
    })
}

/// What committed here before `applied_through` has been applied there.
pub fn save_heartbeat(
    propagation: i32,
    applied_through: Timestamp,
    report: &impl Serialize,
) -> Result<()> {
    let report = serde_json::to_string(report)?;
    wal::unseen_by_capture(|| {
        execute(
            "UPDATE cdc_internal.outbound SET heard = now(), applied_through = $2, report = $3::json WHERE process_id = $1",
            &[&propagation, &applied_through, &report],
        )
    })
}

pub fn add_instantiation(propagation: i32, request: &impl Serialize) -> Result<()> {
    execute(
        "INSERT INTO cdc_internal.instantiation VALUES ($1, nextval('cdc_internal.parcel_number'), $2::json)",
        &[&propagation, &serde_json::to_string(request)?],
    )
}

/// The oldest, with its id.
pub fn next_instantiation<T: DeserializeOwned>(propagation: i32) -> Result<Option<(i64, T)>> {
    let found: Option<(i64, String)> = query_optional(
        "SELECT id, request::text FROM cdc_internal.instantiation WHERE process_id = $1 ORDER BY id LIMIT 1",
        &[&propagation],
    )?;
    found.map(|(id, json)| Ok((id, serde_json::from_str(&json)?))).transpose()
}

pub fn remove_instantiation(propagation: i32, id: i64) -> Result<()> {
    execute(
        "DELETE FROM cdc_internal.instantiation WHERE (process_id, id) = ($1, $2)",
        &[&propagation, &id],
    )
}

record! {
    /// A propagation that leads here.
    pub struct Inbound {
        pub path: String,
        pub queue_id: i32,
        pub sender: Oid,
        pub source_database: String,
        pub source_id: String,
        /// The last parcel that has arrived.
        pub number: Option<i64>,
        pub created: Option<Timestamp>,
        /// The number and the part under which its last part was stored here.
        pub own_number: i64,
        pub own_part: i32,
        /// The last step of an instantiation that has been done.
        pub step: i64,
        /// What committed at the source before this time has arrived.
        pub complete_at: Option<Timestamp>,
    }
}

pub fn lock_inbound(path: &str) -> Result<Option<Inbound>> {
    query_optional("SELECT * FROM cdc_internal.inbound WHERE path = $1 FOR UPDATE", &[&path])
}

pub fn all_inbound() -> Result<Vec<Inbound>> {
    query("SELECT * FROM cdc_internal.inbound", &[])
}

pub fn save_inbound(inbound: &Inbound) -> Result<()> {
    let Inbound {
        path,
        queue_id,
        sender,
        source_database,
        source_id,
        number,
        created,
        own_number,
        own_part,
        step,
        complete_at,
    } = inbound;
    wal::unseen_by_capture(|| {
        execute(
            "INSERT INTO cdc_internal.inbound VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, now())
             ON CONFLICT (path) DO UPDATE SET (sender, source_id, number, created, own_number, own_part, step, complete_at, heard)
                                            = ($3, $5, $6, $7, $8, $9, $10, $11, now())",
            &[path, queue_id, sender, source_database, source_id, number, created, own_number, own_part, step, complete_at],
        )
    })
}

pub fn remove_inbound(queue: i32) -> Result<()> {
    execute("DELETE FROM cdc_internal.inbound WHERE queue_id = $1", &[&queue])
}
