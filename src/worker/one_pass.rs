//! Having a disabled set catch up once. The caller's transaction cannot enable it and then wait, so a
//! worker does that, with a stop at the end of the log.

use std::time::{Duration, Instant};

use super::{Job, prerequisites, shared, waiting};
use crate::catalog::sets::{self, ChangeSet};
use crate::catalog::{self, parked};
use crate::pg::lock::Mode;
use crate::pg::process::{self, Worker};
use crate::pg::spi::Sees;
use crate::pg::{Lsn, Result, wal, xact};

const POLL: Duration = Duration::from_millis(5);

pub fn runs_on(set: &ChangeSet) -> bool {
    set.is_enabled && set.stop_position.is_none()
}

/// The set, enabled until it has all that has committed by now.
pub fn until_now(set: ChangeSet) -> ChangeSet {
    ChangeSet { is_enabled: true, stop_position: Some(Lsn(wal::end().0 - 1)), ..set }
}

pub fn begin(set: i32) -> Result<()> {
    wal::flush(wal::end());
    xact::run(|| {
        let set = sets::lock(set, Mode::Exclusive)?;
        match runs_on(&set) || waiting::stop_error(&set)?.is_some() {
            true => Ok(()),
            false => sets::update(&until_now(set)),
        }
    })?;
    shared::request_supervision(false);
    Ok(())
}

/// Returns once everything that committed before the call is in the change tables.
pub fn catch_up(set: &ChangeSet, timeout: Duration) -> Result<()> {
    if runs_on(set) || set.slot_id.is_none() || !set.wants_slot() || wal::is_in_recovery() {
        return waiting::for_capture(set, timeout);
    }
    if catalog::is_announced(set.id) {
        return Err(waiting::not_committed(set));
    }
    prerequisites::check_for(set)?;
    let (began, target, mut worker) = (Instant::now(), wal::end(), None::<Worker>);
    while began.elapsed() < timeout {
        if worker.as_ref().is_none_or(Worker::has_stopped) {
            let set = sets::get(set.id)?;
            waiting::stop_error(&set)?.map_or(Ok(()), Err)?;
            if runs_on(&set) || set.slot_id.is_none() || !set.wants_slot() {
                return waiting::for_capture(&set, timeout.saturating_sub(began.elapsed()));
            }
            if !set.is_enabled && has_delivered(set.id, target)? {
                return Ok(());
            }
            // Someone else may have stopped the last pass.
            if !set.is_enabled {
                let started =
                    Worker::start(&Job::Pass { database: process::database(), set: set.id })?;
                worker = Some(started.ok_or_else(prerequisites::no_free_worker)?);
            }
        }
        process::wait(POLL);
    }
    Err(waiting::timed_out(set)?)
}

fn has_delivered(set: i32, target: Lsn) -> Result<bool> {
    let bookmark = sets::progress(set, Sees::Latest)?.bookmark;
    Ok(parked::first(set)?.unwrap_or(bookmark) >= target)
}
