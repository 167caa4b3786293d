//! Brings one database's workers and slots in line with its catalog, and exits.

use super::remote::cleanup;
use super::shared::{self, Finding, NO_SLOT};
use super::{Job, adoption, duty, prerequisites};
use crate::catalog::sets::{self, ChangeSet};
use crate::catalog::{self, tables};
use crate::pg::process::{self, Worker};
use crate::pg::spi;
use crate::pg::{Result, setting, slot, wal, xact};

pub fn run() -> Result<()> {
    // Other databases are waiting their turn, and in a deadlock with a session it is we who give way.
    let patience = setting::milliseconds(c"deadlock_timeout").as_millis().clamp(2, 1000) / 2;
    setting::set_for_process(c"lock_timeout", &patience.to_string());
    let ticket = shared::current_ticket();
    let finding = xact::run(|| {
        let is_installed = catalog::is_installed() && adoption::ensure_unless_restored()?;
        let all = if is_installed { sets::all()? } else { Vec::new() };
        remove_leftovers(&all);
        for set in &all {
            if let Some(slot_id) = spi::at_one_moment(|| review(set.id, ticket))? {
                start_worker(set, slot_id)?;
            }
        }
        if is_installed {
            super::consuming::supervise()?;
        }
        let has_reservations = super::reservations::supervise(is_installed)?;
        let has_leftovers = is_installed && cleanup::supervise(ticket)?;
        Ok(if has_reservations || has_leftovers || is_installed && tables::exist()? {
            Finding::ChangeTables
        } else {
            Finding::NoChangeTables
        })
    })?;
    shared::desk().inspect(|desk| desk.report(finding));
    Ok(())
}

/// Returns the set's `slot_id` if it lacks a capture worker.
fn review(set: i32, ticket: u64) -> Result<Option<i64>> {
    let Some(set) = sets::find_by_id(set)? else { return Ok(None) };
    if set.is_synchronous && !super::loader::due(set.id)?.is_empty() {
        super::loader::revive(set.id)?;
    }
    if !set.is_synchronous && !duty::is_starting(&set)? {
        shared::settle(set.id, ticket);
    }
    let is_lacking =
        shared::find_seat(set.id, set.slot_id).is_none() && duty::of(set.id)?.is_some();
    Ok(set.slot_id.filter(|_| is_lacking))
}

fn start_worker(set: &ChangeSet, slot_id: i64) -> Result<()> {
    if Worker::start(&Job::Capture { database: process::database(), set: set.id, slot_id })?
        .is_some()
    {
        return Ok(());
    }
    shared::request_supervision(true);
    let error = prerequisites::no_free_worker();
    if sets::problem(set.id)?
        .is_none_or(|known| !known.has_stopped && known.message != error.message)
    {
        sets::report_problem(set.id, &error, false, None)?;
    }
    Ok(())
}

fn remove_leftovers(sets: &[ChangeSet]) {
    for seat in shared::seats() {
        if !sets.iter().any(|set| {
            (set.id, set.slot_id.unwrap_or(NO_SLOT)) == (seat.set(), seat.slot_id().max(NO_SLOT))
        }) {
            // A worker leaves by itself and calls us back, unless it is held up creating its slot.
            match process::awaited_transaction(seat.address()) {
                Some(_) => process::terminate(seat.pid()),
                None => seat.tell_of_change(),
            }
        }
    }
    let wanted: Vec<_> = sets.iter().filter_map(ChangeSet::slot_name).collect();
    for leftover in slot::ours().iter().filter(|slot| !wanted.contains(&slot.name)) {
        match leftover.is_active {
            true => shared::request_supervision(true),
            false => {
                // Not on the word of a commit that a crash could undo.
                wal::flush(wal::end());
                slot::drop(&leftover.name);
            }
        }
    }
}
