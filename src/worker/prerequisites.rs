//! What log-based capture needs of the server.

use std::ffi::CStr;

use super::shared;
use crate::catalog::sets::ChangeSet;
use crate::pg::text::quote_literal;
use crate::pg::{Error, Result, SqlState, setting, slot};

const LIBRARY: &str = "pg_cdc";

/// For capture from this server's own WAL.
pub fn check_settings() -> Result<()> {
    check(true, true)
}

/// The same for a worker, which is retried until the setting is back.
pub fn await_settings() -> Result<()> {
    check_settings().map_err(|error| {
        Error::new(SqlState::ERRCODE_INSUFFICIENT_RESOURCES, &error.message)
            .hint(error.hint.clone().unwrap_or_default())
    })
}

pub fn no_free_worker() -> Error {
    Error::new(SqlState::ERRCODE_CONFIGURATION_LIMIT_EXCEEDED, "no background worker is free").hint(
        format!(
            "Run ALTER SYSTEM SET max_worker_processes = {}; and restart the server.",
            setting::max_worker_processes() + 8
        ),
    )
}

/// For capture from another server.
pub fn check_preloaded() -> Result<()> {
    check(false, false)
}

pub fn check_for(set: &ChangeSet) -> Result<()> {
    check(!set.is_remote, !set.is_remote)
}

/// For reserving a position on behalf of another server.
pub fn check_reservable() -> Result<()> {
    check(true, false).and_then(|()| check_free_slot())
}

/// Names every missing setting at once, since most take a restart.
fn check(decodes: bool, uses_plugin: bool) -> Result<()> {
    let with_library = |name: &CStr, libraries: Vec<String>| {
        let others = libraries.iter().map(String::as_str).filter(|library| *library != LIBRARY);
        let libraries: Vec<_> = others.chain([LIBRARY]).map(quote_literal).collect();
        let name = name.to_string_lossy();
        (format!("{LIBRARY} in {name}"), format!("{name} = {}", libraries.join(", ")))
    };
    let mut missing = Vec::new();
    if decodes && setting::get(c"wal_level").as_deref() != Some("logical") {
        missing.push(("wal_level = logical".to_owned(), "wal_level = logical".to_owned()));
    }
    if shared::desk().is_none() {
        let name = c"shared_preload_libraries";
        missing.push(with_library(name, setting::list(name).unwrap_or_default()));
    }
    let needs_restart = !missing.is_empty();
    let name = c"output_plugin_libraries";
    if let Some(allowed) = setting::list(name)
        .filter(|allowed| uses_plugin && !allowed.iter().any(|library| library == LIBRARY))
    {
        missing.push(with_library(name, allowed));
    }
    if missing.is_empty() {
        return Ok(());
    }
    let (needs, fixes): (Vec<_>, Vec<_>) =
        missing.into_iter().map(|(need, fix)| (need, format!("ALTER SYSTEM SET {fix};"))).unzip();
    let finally =
        if needs_restart { "and restart the server." } else { "SELECT pg_reload_conf();" };
    Err(Error::wrong_state(format!("log-based capture needs {}", needs.join(" and ")))
        .detail("Synchronous capture, on sync_source, needs no setting.")
        .hint(format!("As a superuser, run: {} {finally}", fixes.join(" "))))
}

pub fn check_free_slot() -> Result<()> {
    if slot::free_count() > 0 {
        return Ok(());
    }
    let most: u32 = setting::get(c"max_replication_slots")
        .and_then(|most| most.parse().ok())
        .unwrap_or_default();
    Err(Error::new(
        SqlState::ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
        "all replication slots are in use",
    )
    .detail("Each log-based change set that has change tables takes one.")
    .hint(format!(
        "Run ALTER SYSTEM SET max_replication_slots = {}; and restart the server.",
        most + 10
    )))
}
