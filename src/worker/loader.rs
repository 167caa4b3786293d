//! Serves the load requests of a synchronous set, in a worker of its own: in the publisher's
//! transaction it would run with the source's writers locked out. It also follows the columns that a
//! DDL statement's own commit could not.

use std::time::Duration;

use super::{Job, notifications};
use crate::catalog::tables::ChangeTable;
use crate::catalog::{self, loads, segments, tables};
use crate::pg::lock::{self, Key, Mode};
use crate::pg::process::{self, Worker};
use crate::pg::xact::{self, Snapshot};
use crate::pg::{Result, SqlState, error, relation, setting};
use crate::store::load::{self, Members};
use crate::store::segments::{Growth, pause_writers, resume_writers};
use crate::store::{follow, positions};

const PAUSE: Duration = Duration::from_millis(100);

/// Held for as long as a loader of the set runs.
pub(super) fn key(set: i32) -> Key {
    Key { class: 3, id: set as u64 }
}

pub(super) fn job(set: i32) -> Job {
    Job::Load { database: process::database(), set }
}

/// Starts a loader for a set that has requests, unless one is running. A crash or a shortage of
/// workers can leave requests behind, and without preloading only callers can notice.
pub fn revive(set: i32) -> Result<()> {
    if !lock::held_in_class(key(set).class).iter().any(|held| held.id == key(set).id) {
        Worker::start(&job(set))?;
    }
    Ok(())
}

/// The set's tables that need a loader.
pub fn due(set: i32) -> Result<Vec<ChangeTable>> {
    let pending = loads::pending(set)?;
    let mut all = tables::in_set(set)?;
    all.retain(|table| {
        table.obstacle.is_some() && table.live_source().is_some()
            || pending.iter().any(|request| request.table_id == table.id)
    });
    Ok(all)
}

pub(super) fn run(set: i32) -> Result<()> {
    xact::run(|| {
        key(set).lock_for_process();
        Ok(())
    })?;
    let mut failed = Vec::new();
    loop {
        let due = xact::run(|| if catalog::is_installed() { due(set) } else { Ok(Vec::new()) })?;
        let Some(table) = due.into_iter().find(|table| !failed.contains(&table.id)) else {
            return Ok(());
        };
        let last =
            xact::run(|| loads::pending(set))?.iter().map(|request| request.id).max().unwrap_or(0);
        // Following locks the table's writers out, so it must not last as long as the load.
        let served = error::catch(|| {
            xact::run(|| follow(table.id))?;
            xact::run(|| try_load(table.id))
        });
        xact::abort();
        match served {
            Ok(Some(grown)) => {
                table.channel.as_deref().into_iter().for_each(notifications::tell);
                super::housekeeper::tend(grown);
            }
            Ok(None) => process::wait(PAUSE),
            Err(error) if error.state == SqlState::ERRCODE_LOCK_NOT_AVAILABLE => {
                process::wait(PAUSE)
            }
            Err(error) => {
                xact::run(|| loads::set_error(table.id, last, &error.with_remedy()))?;
                failed.push(table.id);
                error.warn();
            }
        }
    }
}

fn follow(table: i32) -> Result<()> {
    let Some(source) = tables::find(table)?.and_then(|table| table.live_source()) else {
        return Ok(());
    };
    // The application's commits queue behind these waits.
    setting::with(&[(c"lock_timeout", "20ms")], || {
        lock::relation(source, Mode::AccessShare);
        follow::catch_up(table)
    })
}

/// `None` if the table or its source is busy.
fn try_load(table: i32) -> Result<Option<Vec<Growth>>> {
    let Some(table) = tables::find(table)? else { return Ok(None) };
    let Some(source) = table.live_source() else {
        return loads::cancel(table.id).map(|()| Some(Vec::new()));
    };
    if !loads::pending(table.set_id)?.iter().any(|request| request.table_id == table.id) {
        return Ok(Some(Vec::new()));
    }
    process::report_activity(&format!("loading {}", relation::display(table.relation)));
    let Some(members) = Members::try_lock(source)? else { return Ok(None) };

    // With writers paused, the snapshot and the position are of one instant.
    let tail = segments::tail(table.id)?.relation;
    let is_locked = lock::try_relation(tail, Mode::RowExclusive) && pause_writers(tail)?;
    if !is_locked || segments::tail(table.id)?.relation != tail {
        return Ok(None);
    }
    let snapshot = Snapshot::latest();
    if !members.are_all()? {
        return Ok(None);
    }
    let mut requests = loads::pending(table.set_id)?;
    requests.retain(|request| request.table_id == table.id);
    let (position, last_rsid) = positions::claim(&[table.set_id], members.most_rows() + 1)?;
    resume_writers(tail);

    Ok(Some(
        load::run(table.id, &requests, &mut members.seen_by(&snapshot), position, last_rsid)?.1,
    ))
}
