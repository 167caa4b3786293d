//! Replication slots on other servers.

use std::time::Duration;

use serde::Deserialize;

use super::{Link, Server};
use crate::pg::text::{quote_identifier, quote_literal};
use crate::pg::{Error, Lsn, Result, process};

const POLL: Duration = Duration::from_millis(100);

#[derive(Deserialize)]
pub struct Slot {
    /// Zero while it is being created.
    pub confirmed: u64,
    /// Its `catalog_xmin`.
    pub horizon: Option<u32>,
    pub is_invalidated: bool,
    /// The end of the server's log, unless it is a standby.
    pub end: Option<u64>,
}

pub fn find(server: &mut Server, name: &str) -> Result<Option<Slot>> {
    server.value(&format!(
        "(SELECT json_build_object('confirmed', coalesce(confirmed_flush_lsn - '0/0', 0), 'horizon', catalog_xmin::text::int8,
                                   'is_invalidated', wal_status IS NOT DISTINCT FROM 'lost',
                                   'end', CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_flush_lsn() - '0/0' END)
          FROM pg_replication_slots WHERE slot_name = {})",
        quote_literal(name)
    ))
}

pub enum Kind {
    /// From version 17 it fails over.
    OnPrimary,
    OnStandby,
    /// Temporary, and gives its snapshot to the transaction.
    ForLoad,
}

/// Returns where the slot starts.
pub fn create(server: &mut Server, name: &str, kind: Kind) -> Result<Lsn> {
    let options = match kind {
        Kind::OnPrimary if server.version >= 17 => {
            "LOGICAL pgoutput (SNAPSHOT 'nothing', FAILOVER)"
        }
        Kind::OnPrimary | Kind::OnStandby => "LOGICAL pgoutput (SNAPSHOT 'nothing')",
        Kind::ForLoad => "TEMPORARY LOGICAL pgoutput (SNAPSHOT 'use')",
    };
    let command = format!("CREATE_REPLICATION_SLOT {} {options}", quote_identifier(name));
    let start = server.field(&command, 4, 1)?;
    server.parse_position(&start)
}

/// Creates the slot unless it is there, and returns its position.
pub fn ensure(server: &mut Server, name: &str) -> Result<Lsn> {
    match find(server, name)? {
        Some(Slot { confirmed: 0, .. }) => Err(Error::new(
            crate::pg::SqlState::ERRCODE_OBJECT_IN_USE,
            format!("replication slot \"{name}\" at {} is still being created", server.label),
        )),
        Some(slot) => Ok(Lsn(slot.confirmed)),
        None => create(server, name, Kind::OnPrimary),
    }
}

/// The same on a standby, where it has to wait for the primary to log its running transactions.
pub fn ensure_on_standby(
    standby: &mut Server,
    name: &str,
    primary: &Link,
    is_archive_fed: bool,
) -> Result<Lsn> {
    if find(standby, name)?.is_some() {
        return ensure(standby, name);
    }
    let switch = if is_archive_fed { ", pg_switch_wal()" } else { "" };
    let mut primary = primary.connect()?;
    // The slot must not start before the publication, or before the slot that guards its catalog.
    let head = primary.head()?;
    primary.call(&format!("SELECT (1, 1 {switch})"))?;
    while standby.position("pg_last_wal_replay_lsn()")?.is_some_and(|replayed| replayed < head) {
        process::wait(POLL);
    }
    // The call below blocks this process. A COPY returns to us with its first rows and goes on
    // running, until we disconnect; each row is long enough to be sent at once.
    primary.run(&format!(
        "COPY (SELECT repeat(' ', 9000), CASE WHEN n > 1 THEN (pg_sleep(0.02 * n * n), pg_log_standby_snapshot() {switch})::text END
               FROM generate_series(1, 20) n) TO STDOUT"
    ))?;
    create(standby, name, Kind::OnStandby)
}

pub fn remove(server: &mut Server, name: &str) -> Result<()> {
    await_release(server, name)?;
    match find(server, name)? {
        Some(_) => server.run(&format!("DROP_REPLICATION_SLOT {}", quote_identifier(name))),
        None => Ok(()),
    }
}

/// Gives the process that served our last connection a moment to let go of the slot.
pub fn await_release(server: &mut Server, name: &str) -> Result<()> {
    let is_active = format!(
        "EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = {} AND active)",
        quote_literal(name)
    );
    let began = std::time::Instant::now();
    while server.value(&is_active)? && began.elapsed() < 20 * POLL {
        process::wait(POLL / 10);
    }
    Ok(())
}

pub fn advance(server: &mut Server, name: &str, to: Lsn) -> Result<()> {
    let name = quote_literal(name);
    server.call(&format!(
        "SELECT pg_replication_slot_advance(slot_name, '{to}') FROM pg_replication_slots
         WHERE slot_name = {name} AND confirmed_flush_lsn < '{to}'"
    ))
}
