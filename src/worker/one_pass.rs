//! Having a disabled set catch up once. The caller's transaction cannot enable it and then wait, so a
//! worker does that, with a stop at the end of the log.

use std::time::{Duration, Instant};

use super::{Job, prerequisites, shared, waiting};
use crate::catalog;
use crate::catalog::sets::{self, ChangeSet};
use crate::pg::lock::Mode;
use crate::pg::process::{self, Worker};
use crate::pg::{Lsn, Result, Timestamp, wal, xact};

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
    let (began, since) = (Instant::now(), Timestamp::now());
    let worker = Worker::start(&Job::Pass { database: process::database(), set: set.id })?;
    let worker = worker.ok_or_else(prerequisites::no_free_worker)?;
    while began.elapsed() < timeout {
        process::wait(POLL);
        if !worker.has_stopped() {
            continue;
        }
        let set = sets::get(set.id)?;
        waiting::stop_error(&set)?.map_or(Ok(()), Err)?;
        match set.is_enabled {
            true if set.stop_position.is_some() => {}
            false if sets::status_changed(set.id)? >= since => return Ok(()),
            _ => return waiting::for_capture(&set, timeout.saturating_sub(began.elapsed())),
        }
    }
    Err(waiting::timed_out(set)?)
}
