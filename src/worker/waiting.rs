//! Waiting for capture to catch up.

use std::time::{Duration, Instant};

use super::shared::Seat;
use super::{loader, prerequisites, shared};
use crate::catalog::sets::{self, ChangeSet, Interruption, Vendor};
use crate::catalog::{self, loads};
use crate::pg::spi::Sees;
use crate::pg::text::{quote_identifier, quote_literal};
use crate::pg::{Error, Lsn, Result, SqlState, process, relation, wal};
use crate::store::positions;

pub const RESUME_HINT: &str = "Have a superuser run: SELECT cdc_publish.resume_capture();";
const LONGEST_POLL: Duration = Duration::from_millis(20);
const BLOCKER_POLL: Duration = Duration::from_millis(200);

/// The error that tells a caller why a set has stopped, if it has.
pub fn stop_error(set: &ChangeSet) -> Result<Option<Error>> {
    Ok(sets::problem(set.id)?.filter(|problem| problem.has_stopped).map(|problem| {
        Error::wrong_state(format!("{} has stopped: {}", set.label(), problem.message))
            .oracle(31514)
            .hint(problem.remedy.unwrap_or_default())
    }))
}

pub fn disabled_error(set: &ChangeSet) -> Error {
    if set.interruption == Some(Interruption::Suspension) {
        return Error::wrong_state(format!("change set \"{}\" is suspended", set.name))
            .hint(RESUME_HINT);
    }
    if set.vendor == Vendor::SqlServer {
        return Error::wrong_state("the capture job is stopped")
            .hint("Run: SELECT sys.sp_cdc_start_job();");
    }
    if let Ok(Some(process)) = catalog::processes::find_by_id(set.id) {
        return Error::wrong_state(format!("{} is disabled", set.label()))
            .hint(format!("Run: {}", process.start_call()));
    }
    if set.is_enabled {
        let source = quote_literal(&quote_identifier(&set.source_name));
        return Error::wrong_state(format!("the change source of change set \"{}\" is disabled", set.name))
            .hint(format!("Have its publisher run: SELECT cdc_publish.alter_hotlog_change_source({source}, enable_source => 'Y');"));
    }
    Error::wrong_state(format!("change set \"{}\" is disabled", set.name))
        .detail("Its changes wait, and arrive when it is enabled.")
        .hint(format!(
            "Have its publisher run: SELECT cdc_publish.alter_change_set({}, enable_capture => 'Y');",
            quote_literal(&quote_identifier(&set.name))
        ))
}

/// Sees to it that a synchronous set's pending loads get done, and fails if one has failed.
pub fn check_loads(set: &ChangeSet) -> Result<()> {
    if !set.is_synchronous {
        return Ok(());
    }
    match loads::failure(set.id)? {
        None => loader::revive(set.id),
        Some((table, cause)) => Err(Error::wrong_state(format!(
            "change table {} could not be loaded",
            relation::display(table)
        ))
        .detail(cause)
        .hint("Have its publisher remove the cause, and call cdc_publish.refresh_change_table.")),
    }
}

/// Returns once everything that committed before the call can be in a window, and no load is due.
pub fn for_capture(set: &ChangeSet, timeout: Duration) -> Result<()> {
    if wal::is_in_recovery() {
        return Err(Error::wrong_state("cannot wait for capture on a standby")
            .hint("Call it on the primary."));
    }
    let began = Instant::now();
    let mut target = if set.is_remote { Target::Unknown } else { Target::Position(wal::end()) };
    if !set.is_synchronous {
        wal::flush(wal::end());
    } else if !loader::due(set.id)?.is_empty() {
        loader::revive(set.id)?;
    }
    let mut last_look = began;
    while !has_reached(set, &mut target)? {
        if last_look.elapsed() >= BLOCKER_POLL {
            check_not_blocking(set)?;
            last_look = Instant::now();
        }
        if began.elapsed() >= timeout {
            return Err(timed_out(set)?);
        }
        process::wait(LONGEST_POLL.min(began.elapsed() / 50).max(Duration::from_millis(1)));
    }
    Ok(())
}

/// A worker lets commits gather while nobody asks. This has one that is all but caught up deliver them
/// now, and waits a moment for that.
pub fn hurry(set: &ChangeSet) {
    const NEAR: u64 = 256 * 1024;
    const MOMENT: Duration = Duration::from_millis(4);
    let Some(seat) =
        shared::find_seat(set.id, set.slot_id).filter(|_| set.is_running() && !set.is_remote)
    else {
        return;
    };
    let (began, target) = (Instant::now(), wal::flushed());
    let behind = target.bytes_after(seat.delivered());
    if behind > 0 || seat.has_unflushed() {
        seat.wake();
    }
    if behind < NEAR {
        while seat.delivered() < target && began.elapsed() < MOMENT {
            // A latch cannot wait for less than a millisecond.
            std::thread::sleep(MOMENT / 100);
        }
    }
}

pub fn timed_out(set: &ChangeSet) -> Result<Error> {
    let problem = sets::problem(set.id)?
        .map(|problem| format!("It is being retried after: {}.", problem.message));
    let message = format!("timed out waiting for {} to catch up", set.label());
    Ok(Error::new(SqlState::ERRCODE_QUERY_CANCELED, message)
        .detail(problem.unwrap_or_else(|| "It is still working through its backlog.".to_owned()))
        .hint(match set.vendor {
            Vendor::Streams => "See its state and lag in cdc_monitor.streams.",
            _ => "See its state and lag in cdc_monitor.change_sets.",
        }))
}

/// The server cannot see this deadlock, since we poll.
fn check_not_blocking(set: &ChangeSet) -> Result<()> {
    let worker = shared::find_seat(set.id, set.slot_id).map(Seat::pid);
    match catalog::blocks(worker, loader::key(set.id))? {
        false => Ok(()),
        true => Err(Error::new(
            SqlState::ERRCODE_LOCK_NOT_AVAILABLE,
            format!(
                "change set \"{}\" is waiting for a lock that this transaction holds",
                set.name
            ),
        )
        .hint("Try again in a new transaction, before it reads the set's views or change tables.")),
    }
}

/// The end of the source's log when the wait began. Only its worker can ask a remote source.
enum Target {
    Unknown,
    Asked { worker: i32, question: u64 },
    Position(Lsn),
}

impl Target {
    fn is_delivered(&mut self, seat: &Seat) -> bool {
        match *self {
            Self::Position(position) => return seat.delivered() >= position,
            Self::Asked { worker, question } if worker == seat.pid() => {
                if seat.answered() >= question {
                    *self = Self::Position(seat.head());
                }
            }
            _ => *self = Self::Asked { worker: seat.pid(), question: seat.ask_for_head() },
        }
        false
    }
}

fn has_reached(set: &ChangeSet, target: &mut Target) -> Result<bool> {
    let is_loaded = loads::pending(set.id)?.is_empty();
    if !is_loaded && catalog::is_announced(set.id) {
        return Err(not_committed(set));
    }
    if set.is_synchronous {
        if !is_loaded {
            check_loads(set)?;
            return Ok(false);
        }
        // The rows are there, but an earlier transaction that is committing holds windows back.
        return Ok(positions::in_flight(set.id).iter().all(|held| {
            held.is_prepared || matches!(target, Target::Position(end) if held.id >= end.0)
        }));
    }
    let set = sets::get(set.id)?;
    if let Some(error) = stop_error(&set)? {
        return Err(error);
    }
    if set.has_ended {
        return Ok(true);
    }
    if !set.is_running() {
        return Err(disabled_error(&set));
    }
    if set.slot_id.is_none() {
        return Ok(true);
    }
    match shared::find_seat(set.id, set.slot_id) {
        // The worker may have been parking, or have asked for a load, so these are looked at last.
        Some(seat) if target.is_delivered(seat) => {
            let progress = sets::progress(set.id, Sees::Latest)?;
            return Ok(progress.parked_bytes.is_none() && loads::pending(set.id)?.is_empty());
        }
        Some(_) if set.is_remote => {}
        Some(seat) => seat.wake(),
        None if catalog::is_announced(set.id) => return Err(not_committed(&set)),
        None => {
            prerequisites::check_for(&set)?;
            shared::request_supervision(true);
        }
    }
    Ok(false)
}

pub fn not_committed(set: &ChangeSet) -> Error {
    Error::wrong_state(format!("{} is waiting for this transaction to commit", set.label()))
        .hint("Commit first.")
}
