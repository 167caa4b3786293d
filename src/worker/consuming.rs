//! What the workers of applies and propagations have in common: starting, idling and failing.

use std::time::Duration;

use super::shared::{self, Seat};
use super::{Job, applying, prerequisites, propagating};
use crate::catalog::processes::{self, Kind, Process};
use crate::catalog::{self, parcels, paths, sets};
use crate::pg::process::{self, Worker};
use crate::pg::{Result, error, xact};

/// A delayed message becomes ready without a commit.
const IDLE: Duration = Duration::from_secs(1);
/// Any commit in the database wakes an idle worker, so it lets some gather.
const GATHER: Duration = Duration::from_millis(2);

/// How many workers a process needs. An apply that is fed in a capture's worker needs none.
pub(super) fn needed(process: &Process) -> Result<usize> {
    Ok(match process.kind {
        _ if !process.is_enabled => 0,
        Kind::Propagation => 1,
        Kind::Apply if is_resident(process)? || parcels::exist(process.id)? => {
            process.parallelism()
        }
        _ => 0,
    })
}

/// Whether an apply's workers stay while it has nothing to do.
pub(super) fn is_resident(apply: &Process) -> Result<bool> {
    Ok(!apply.settings.takes_captured
        || apply.parallelism() > 1
        || paths::all_inbound()?.iter().any(|inbound| inbound.queue_id == apply.queue_id))
}

pub fn supervise() -> Result<()> {
    for process in processes::all()? {
        for index in 0..needed(&process)? {
            let (database, set) = (process::database(), process.id);
            let job = match process.kind {
                Kind::Propagation => Job::Propagate { database, set },
                _ => Job::Apply { database, set, index },
            };
            if shared::find_seat(set, Some(shared::seat_id(index))).is_none()
                && Worker::start(&job)?.is_none()
            {
                shared::request_supervision(true);
                sets::report_problem(set, &prerequisites::no_free_worker(), false, None)?;
                break;
            }
        }
    }
    Ok(())
}

/// The worker's process, unless that no longer needs it.
pub(super) fn own_process(seat: &Seat, index: usize) -> Result<Option<Process>> {
    match catalog::is_installed().then(|| processes::find_by_id(seat.set())).transpose()?.flatten()
    {
        Some(process) if index < needed(&process)? => Ok(Some(process)),
        _ => Ok(None),
    }
}

pub(super) fn rest() {
    process::report_statistics();
    process::wait(IDLE);
    process::wait(GATHER);
}

pub fn apply(set: i32, index: usize) -> Result<()> {
    run(set, index, |seat| applying::work(seat, index))
}

pub fn propagate(set: i32) -> Result<()> {
    run(set, 0, propagating::work)
}

fn run(set: i32, index: usize, work: impl FnOnce(&Seat) -> Result<()>) -> Result<()> {
    let Some(seat) = shared::take_seat(set, shared::seat_id(index))? else { return Ok(()) };
    let result = error::catch(|| work(seat));
    xact::abort();
    if let Err(error) = result {
        let generation = seat.generation();
        let failures = xact::run(|| match own_process(seat, index)? {
            None => Ok(None),
            // Its causes are mostly at the destination, where nobody would think of starting it again.
            Some(process) if error.is_transient() || process.kind == Kind::Propagation => {
                sets::report_problem(set, &error, false, None).map(Some)
            }
            Some(process) => {
                let remedy = error.hint.as_deref().unwrap_or("Remove the cause.");
                processes::abort(&process, &error, remedy).map(|()| None)
            }
        })?;
        seat.set_failed();
        seat.set_listening(false);
        failures.inspect(|failures| super::capture::back_off(seat, generation, *failures));
    }
    shared::leave_seat(false);
    Ok(())
}
