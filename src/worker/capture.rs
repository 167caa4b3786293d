//! The life of a capture worker: its slot, its loop, and its failures.
//!
//! The slot is confirmed only up to a bookmark that has been flushed, so a slot ahead of its
//! bookmark always means that changes are missing.

use std::time::{Duration, Instant};

use super::delivery::{Delivery, Outcome};
use super::shared::{self, Seat};
use crate::catalog::sets::{self, ChangeSet, Progress};
use crate::catalog::{self};
use crate::pg::decoding::{self, Decoder};
use crate::pg::lock::Mode;
use crate::pg::spi::Sees;
use crate::pg::{Error, Lsn, Result, Timestamp, error, process, setting, slot, wal, xact};

/// The server hands over a transaction in pieces of this size. Small ones stay in the processor's
/// cache, and bound the worker's memory.
const MOST_DECODING_MEMORY_KB: i32 = 4096;
/// Under load, commits gather for this long, so that each of our transactions takes many.
const GATHER: Duration = Duration::from_millis(5);
const BUSY_PAUSE: Duration = Duration::from_millis(10);
/// Commits in other databases do not wake us, but the slot has to follow them too.
const IDLE: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

pub fn run(set: i32, slot_id: i64) -> Result<()> {
    let Some(seat) = shared::take_seat(set, slot_id)? else { return Ok(()) };
    let memory = setting::logical_decoding_work_mem().min(MOST_DECODING_MEMORY_KB);
    setting::set_for_process(c"logical_decoding_work_mem", &memory.to_string());
    let result = error::catch(|| capture(seat));
    xact::abort();
    decoding::forget_history();
    slot::release();
    if let Err(error) = result {
        fail(seat, error)?;
    }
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
    let Some((set, slot_name)) =
        xact::run(|| own_set(seat))?.and_then(|set| Some((set.clone(), set.slot_name()?)))
    else {
        return Ok(());
    };
    process::report_activity(&format!("capturing change set {}", set.name));
    let progress = establish_slot(&set, &slot_name)?;
    if !set.is_enabled {
        return Ok(());
    }
    let decoder = xact::run(|| Decoder::start(&slot_name, progress.bookmark))?;
    // Only now is the slot ours, and safe from being moved.
    if slot::find(&slot_name).is_none_or(|slot| slot.confirmed > progress.bookmark) {
        return Err(gap(&slot_name, "was advanced or replaced by someone else"));
    }
    let mut delivery = Delivery::new(seat, set, progress, decoder);
    loop {
        process::reload_settings();
        if seat.take_unflushed() {
            wal::flush(wal::end());
        }
        let (now, limit) = (Timestamp::now(), wal::flushed());
        match delivery.advance(limit, now)? {
            Outcome::Finished => return Ok(()),
            Outcome::Behind => {}
            Outcome::Held => process::wait(BUSY_PAUSE),
            Outcome::CaughtUp { has_moved: true } => process::wait(GATHER),
            Outcome::CaughtUp { has_moved: false } => listen(seat, limit),
        }
    }
}

/// Sleeps until a commit after `limit`, or for a while.
fn listen(seat: &Seat, limit: Lsn) {
    seat.set_listening(true);
    if seat.take_unflushed() {
        wal::flush(wal::end());
    }
    if wal::flushed() == limit {
        process::wait(IDLE);
    }
    seat.set_listening(false);
}

fn establish_slot(set: &ChangeSet, name: &str) -> Result<Progress> {
    let mut progress = xact::run(|| sets::progress(set.id, Sees::Latest))?;
    if progress.slot_id == set.slot_id {
        return slot::find(name).map(|_| progress).ok_or_else(|| gap(name, "no longer exists"));
    }
    // A slot that is there without a bookmark was made just before a crash, and never used.
    if slot::find(name).is_none() {
        xact::run(|| {
            super::prerequisites::check_settings()?;
            decoding::create_slot(name);
            Ok(())
        })?;
        decoding::forget_history();
    }
    progress.slot_id = set.slot_id;
    progress.bookmark = slot::find(name).ok_or_else(|| gap(name, "no longer exists"))?.confirmed;
    xact::run(|| {
        sets::clear_problem(set.id)?;
        sets::save_progress(set.id, &progress)
    })?;
    wal::flush(wal::last_commit());
    Ok(progress)
}

fn gap(slot: &str, what: &str) -> Error {
    Error::wrong_state(format!("replication slot \"{slot}\" {what}, so changes are missing")).hint(
        "Drop the set's change tables and create them again, then reload what is fed from them.",
    )
}

/// Stops the set until its publisher recovers it. `ddl` is the position of the DDL that is the cause.
pub fn stop(set: i32, error: &Error, ddl: Option<Lsn>) -> Result<()> {
    let mut set = sets::lock(set, Mode::Exclusive)?;
    let name = crate::pg::text::quote_literal(&crate::pg::text::quote_identifier(&set.name));
    let remove_ddl = if ddl.is_some() { ", remove_ddl => 'Y'" } else { "" };
    let resume = format!(
        "SELECT cdc_publish.alter_change_set({name}, recover_after_error => 'Y'{remove_ddl}, enable_capture => 'Y');"
    );
    let remedy = format!(
        "{} Then resume with: {resume}",
        error.hint.as_deref().unwrap_or("Remove the cause.")
    );
    let error = error.clone().hint(remedy);
    sets::report_problem(set.id, &error, true, ddl)?;
    set.is_enabled = false;
    sets::update(&set)?;
    error.detail(format!("Change set \"{}\" has stopped.", set.name)).warn();
    Ok(())
}

/// Records the error. After a transient one, waits before leaving the seat to a new worker.
fn fail(seat: &Seat, error: Error) -> Result<()> {
    let generation = seat.generation();
    let failures = xact::run(|| match own_set(seat)? {
        None => Ok(None),
        Some(set) if error.is_transient() => {
            error.clone().detail(format!("Change set \"{}\" will be retried.", set.name)).warn();
            sets::report_problem(set.id, &error, false, None).map(Some)
        }
        Some(set) => stop(set.id, &error, None).map(|()| None),
    })?;
    seat.set_failed();
    if let Some(failures) = failures {
        let until = Instant::now()
            + LONGEST_BACKOFF.min(Duration::from_millis(100 << failures.clamp(0, 16)));
        while Instant::now() < until
            && seat.generation() == generation
            && !process::reload_settings()
        {
            process::wait(until.saturating_duration_since(Instant::now()));
        }
    }
    Ok(())
}
