//! The life of a capture worker: its start and its failures.
//!
//! The slot is confirmed only up to a bookmark that has been flushed, so a slot ahead of its
//! bookmark always means that changes are missing.

use std::time::{Duration, Instant};

use super::duty::{self, Assignment, Duty};
use super::gap::Gap;
use super::shared::{self, Seat};
use super::{notifications, parking, scans};
use crate::catalog;
use crate::catalog::sets::{self, ChangeSet, Vendor};
use crate::pg::lock::Mode;
use crate::pg::{Error, Lsn, Result, decoding, error, process, slot, xact};
use crate::settings;

const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

pub fn run(set: i32, slot_id: i64) -> Result<()> {
    let Some(seat) = shared::take_seat(set, slot_id)? else { return Ok(()) };
    let result = error::catch(|| capture(seat));
    xact::abort();
    decoding::forget_history();
    slot::release();
    if let Err(error) = result {
        fail(seat, error)?;
    }
    notifications::tell_of_stop();
    shared::leave_seat(false);
    Ok(())
}

/// The worker's set, unless it is gone or has moved on to another slot.
pub fn own_set(seat: &Seat) -> Result<Option<ChangeSet>> {
    let set = if catalog::is_installed() { sets::find_by_id(seat.set())? } else { None };
    Ok(set.filter(|set| set.slot_id == Some(seat.slot_id())))
}

/// Returns when there is nothing more for this worker to do.
fn capture(seat: &'static Seat) -> Result<()> {
    let Some(assignment) = xact::run(|| duty::of_seat(seat))? else { return Ok(()) };
    seat.set_remote(assignment.set.is_remote);
    let doing = match assignment.duty {
        Duty::Deliver => "capturing",
        Duty::Park => "parking the changes of",
        Duty::Unpark => "delivering the parked changes of",
        Duty::Attend => "watching",
    };
    process::report_activity(&format!("{doing} change set {}", assignment.set.name));
    let ended = match assignment.duty {
        Duty::Unpark => parking::unpark(seat, assignment).map(Ok),
        _ if assignment.set.is_remote => super::remote::capture(seat, assignment),
        _ => super::local::capture(seat, assignment),
    };
    decoding::forget_history();
    slot::release();
    ended?.or_else(|gap| gap.declare(seat))
}

/// Stops the set until its publisher recovers it. `ddl` is the position of the DDL that is the cause.
pub fn stop(set: i32, error: &Error, ddl: Option<Lsn>) -> Result<()> {
    let set = sets::lock(set, Mode::Exclusive)?;
    let name = crate::pg::text::quote_literal(&crate::pg::text::quote_identifier(&set.name));
    let remove_ddl = if ddl.is_some() { ", remove_ddl => 'Y'" } else { "" };
    let resume = match set.vendor {
        Vendor::Oracle => format!(
            "SELECT cdc_publish.alter_change_set({name}, recover_after_error => 'Y'{remove_ddl}, enable_capture => 'Y');"
        ),
        Vendor::Streams => format!("SELECT cdc_capture_adm.start_capture({name});"),
        Vendor::SqlServer => "SELECT sys.sp_cdc_start_job();".to_owned(),
    };
    let remedy = format!(
        "{} Then resume with: {resume}",
        error.hint.as_deref().unwrap_or("Remove the cause.")
    );
    stop_with(set, error.clone().hint(remedy), ddl)
}

/// The same for a locked set, and an error that has the whole remedy.
pub fn stop_with(mut set: ChangeSet, error: Error, ddl: Option<Lsn>) -> Result<()> {
    sets::report_problem(set.id, &error, true, ddl)?;
    scans::record_failure(&set, &error)?;
    set.is_enabled = false;
    notifications::note_stop(&set);
    sets::update(&set)?;
    error.detail(format!("Change set \"{}\" has stopped.", set.name)).warn();
    Ok(())
}

/// Records the error. Returns how many times in a row the set has failed, if it is to be retried.
fn report(seat: &Seat, error: &Error) -> Result<Option<i32>> {
    let Some(set) = own_set(seat)? else { return Ok(None) };
    let retry =
        || error.clone().detail(format!("Change set \"{}\" will be retried.", set.name)).warn();
    if sets::problem(set.id)?.is_some_and(|problem| problem.has_stopped) {
        retry();
        return sets::report_later_error(set.id, error).map(Some);
    }
    if error.is_transient() {
        retry();
        scans::record_failure(&set, error)?;
        return sets::report_problem(set.id, error, false, None).map(Some);
    }
    // A publisher's change may have been the cause, or the cure. The next worker will tell.
    sets::key(set.id).lock(Mode::Exclusive);
    if !seat.is_stale() {
        stop(set.id, error, None)?;
    }
    Ok(None)
}

/// Where parking fails, the WAL that is held instead counts as parked.
fn is_past_the_cap(seat: &Seat) -> Result<bool> {
    let Some(Assignment { set, progress, duty: Duty::Park }) = duty::of_seat(seat)? else {
        return Ok(false);
    };
    let held =
        set.slot_name().and_then(|name| slot::find(&name)).map_or(seat.held(), |slot| slot.held());
    Ok(settings::is_too_much_parked(
        settings::excess_wal(held) + progress.parked_bytes.unwrap_or(0) as u64,
    ) && sets::problem(set.id)?.is_some_and(|problem| problem.later_error.is_some()))
}

/// After an error that is retried, waits before leaving the seat to a new worker.
fn fail(seat: &Seat, error: Error) -> Result<()> {
    let generation = seat.generation();
    if xact::run(|| is_past_the_cap(seat))? {
        return Gap(format!(
            "its WAL outgrew pg_cdc.max_parked_size, and could not be parked ({error})"
        ))
        .declare(seat);
    }
    let failures = xact::run(|| report(seat, &error))?;
    seat.set_failed();
    failures.inspect(|failures| back_off(seat, generation, *failures));
    Ok(())
}

/// Ends early if the set has changed since `generation`, or the settings do.
pub fn back_off(seat: &Seat, generation: u64, failures: i32) {
    let until =
        Instant::now() + LONGEST_BACKOFF.min(Duration::from_millis(100 << failures.clamp(0, 16)));
    while Instant::now() < until && seat.generation() == generation && !process::reload_settings() {
        process::wait(until.saturating_duration_since(Instant::now()));
    }
}
