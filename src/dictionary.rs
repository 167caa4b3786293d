//! The functions behind the views in `cdc_dictionary` and `cdc_monitor`.

use crate::catalog::loads;
use crate::pg::call::{Call, export};
use crate::pg::{Lsn, Oid, Result, relation, role};
use crate::worker::shared;

export! {
    cdc_source_position = source_position,
    cdc_worker_pid = worker_pid,
    cdc_rows_loaded = rows_loaded,
    cdc_oracle_name = oracle_name,
    cdc_delivered_position = delivered_position,
}

/// A plain name in upper case and any other in double quotes, so that either reads back as itself.
fn oracle_name(call: &Call) -> Result<Option<String>> {
    Ok(call.get::<String>("name")?.map(|name| {
        let is_plain = name.starts_with(|c: char| c.is_ascii_lowercase() || c == '_')
            && name
                .chars()
                .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "_$".contains(c));
        match is_plain {
            true => name.to_ascii_uppercase(),
            false => format!("\"{}\"", name.replace('"', "\"\"")),
        }
    }))
}

fn seat(call: &Call) -> Result<Option<&'static shared::Seat>> {
    let (set, slot_id) = (call.get("set_id")?, call.get("slot_id")?);
    Ok(set.and_then(|set| shared::find_seat(set, slot_id)))
}

fn worker_pid(call: &Call) -> Result<Option<i32>> {
    Ok(seat(call)?.map(shared::Seat::pid))
}

/// How far a set's worker has got, which between bookmarks is ahead of the catalog.
fn delivered_position(call: &Call) -> Result<Option<Lsn>> {
    Ok(seat(call)?.map(shared::Seat::delivered))
}

/// The end of a remote source's log, when its worker last looked.
fn source_position(call: &Call) -> Result<Option<Lsn>> {
    Ok(seat(call)?.map(shared::Seat::head).filter(|head| *head > Lsn::default()))
}

/// The server shows another process's progress only to those who may watch it.
fn rows_loaded(call: &Call) -> Result<Option<i64>> {
    const PG_MONITOR: Oid = Oid::from_u32(3373);
    let may_see = |table: &Oid| {
        relation::owner_of(*table).is_some()
            && (role::may_select(role::current(), *table) || role::acts_for(PG_MONITOR))
    };
    call.get("change_table")?.filter(may_see).map_or(Ok(None), loads::rows_so_far)
}
