//! This database as the source of another: reserved positions, and the tables that are read.

use super::{execute, query, query_one, query_optional};
use crate::pg::spi::record;
use crate::pg::{Local, Oid, Result, process};

/// Stands for the reservations where a set's id is announced.
pub const RESERVATIONS: i32 = -1;

record! {
    pub struct Reservation {
        pub first_scn: i64,
        /// Of both its slot and its publication.
        pub name: String,
        pub has_slot: bool,
        pub claimed_by: Option<String>,
        /// Until it expires, if it is not claimed.
        pub seconds_left: i64,
    }
}

pub fn name_prefix() -> String {
    format!("pg_cdc_reserved_{}_", process::database().to_u32())
}

pub fn reservations() -> Result<Vec<Reservation>> {
    query(
        "SELECT *, ceil(extract(epoch FROM expires - clock_timestamp()))::int8 AS seconds_left
         FROM cdc_internal.reservation ORDER BY first_scn",
        &[],
    )
}

pub fn reserve(first_scn: i64, name: &str, seconds: i64) -> Result<()> {
    super::announce(RESERVATIONS, false);
    execute(
        "INSERT INTO cdc_internal.reservation (first_scn, name, expires) VALUES ($1, $2, now() + $3 * interval '1 s')",
        &[&first_scn, &name, &seconds],
    )
}

pub fn record_slot(first_scn: i64) -> Result<()> {
    execute(
        "UPDATE cdc_internal.reservation SET has_slot = true WHERE first_scn = $1",
        &[&first_scn],
    )
}

/// Returns its name, unless it has expired or is another's.
pub fn claim(first_scn: i64, claimant: &str) -> Result<Option<String>> {
    query_optional(
        "UPDATE cdc_internal.reservation SET claimed_by = $2
         WHERE first_scn = $1 AND (claimed_by = $2 OR claimed_by IS NULL AND expires > clock_timestamp()) RETURNING name",
        &[&first_scn, &claimant],
    )
}

pub fn is_published(table: Oid, publication: &str) -> Result<bool> {
    query_one(
        "SELECT EXISTS (SELECT FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid WHERE r.prrelid = $1 AND p.pubname = $2)",
        &[&table, &publication],
    )
}

pub fn serve(source: Oid, publication: &str, needs_notes: bool) -> Result<()> {
    execute(
        "INSERT INTO cdc_internal.served_table (source, publication, needs_notes) VALUES ($1, $2, $3)
         ON CONFLICT (source, publication) DO UPDATE SET needs_notes = $3",
        &[&source, &publication, &needs_notes],
    )
}

pub fn is_served(source: Oid) -> Result<bool> {
    query_one("SELECT EXISTS (SELECT FROM cdc_internal.served_table WHERE source = $1)", &[&source])
}

/// Forgets what is no longer published. Returns the tables concerned.
pub fn prune() -> Result<Vec<Oid>> {
    let ended: Vec<i64> = query(
        "DELETE FROM cdc_internal.reservation WHERE name NOT IN (SELECT pubname FROM pg_publication) RETURNING first_scn",
        &[],
    )?;
    if !ended.is_empty() {
        super::announce(RESERVATIONS, false);
    }
    query(
        "DELETE FROM cdc_internal.served_table s WHERE NOT EXISTS (
             SELECT FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid
             WHERE r.prrelid = s.source AND p.pubname = s.publication)
         RETURNING source",
        &[],
    )
}

/// A secret of this database's, by which a remote reader knows our messages from forgeries. Only
/// those who can read the WAL ever see it.
pub fn token() -> Result<String> {
    static KNOWN: Local<Option<(Option<Oid>, String)>> = Local::new(None);
    let installation = super::bell();
    if let Some((_, token)) = KNOWN.get().filter(|(of, _)| *of == installation) {
        return Ok(token);
    }
    let token: String = query_one("SELECT token::text FROM cdc_internal.secret", &[])?;
    KNOWN.replace(Some((installation, token.clone())));
    Ok(token)
}
