//! Moves the high end of capture instances where no captured transaction does.

use std::time::Instant;

use super::{Delivery, Duty, Feed, Written};
use crate::catalog::instances;
use crate::catalog::sets::{self, ChangeSet, Vendor};
use crate::change::Commit;
use crate::pg::{Lsn, Result};
use crate::settings;
use crate::store::commits;
use crate::store::positions::Clock;

pub struct Heartbeat {
    /// The highest of the low ends. Until the high end gets there, an instance has no valid range.
    floor: i64,
    /// The high end, and since when it has been there.
    last: (i64, Instant),
}

impl Heartbeat {
    pub fn new() -> Self {
        Self { floor: 0, last: (0, Instant::now()) }
    }

    pub fn configure(&mut self, set: &ChangeSet) -> Result<()> {
        if set.vendor == Vendor::SqlServer {
            self.floor = instances::all()?.iter().map(|instance| instance.start).max().unwrap_or(0);
        }
        Ok(())
    }
}

impl<F: Feed> Delivery<F> {
    /// Records are aligned, so no commit has this position. Loads and gaps have the next two.
    fn heartbeat_position(&self) -> Lsn {
        Lsn(self.feed.position().0.saturating_sub(3))
    }

    /// Called when all that has been read has been written.
    pub(super) fn is_heartbeat_due(&mut self) -> bool {
        let (high, next) =
            (self.progress.last_cscn, Clock::from(&self.set).cscn(self.heartbeat_position()));
        if self.set.vendor != Vendor::SqlServer || self.duty != Duty::Deliver || next <= high {
            return false;
        }
        if self.heartbeat.last.0 != high {
            self.heartbeat.last = (high, Instant::now());
        }
        (high + 1..=next).contains(&self.heartbeat.floor)
            || self.heartbeat.last.1.elapsed() >= settings::heartbeat_interval()
    }

    pub(super) fn try_heartbeat(&mut self) -> Result<Option<Written>> {
        commits::lock()?;
        let Some((_, time)) = self.feed.head().filter(|_| !self.is_stale()) else {
            return Ok(None);
        };
        let (clock, position) = (Clock::from(&self.set), self.heartbeat_position());
        commits::record(clock, &[Commit { position, time, xid: None }])?;
        self.bookmark = self.bookmark_after(0);
        (self.progress.bookmark, self.progress.last_cscn) = (self.bookmark, clock.cscn(position));
        sets::save_progress(self.set.id, &self.progress)?;
        Ok(Some(Written { transactions: 0, grown: Vec::new(), halt: None }))
    }
}
