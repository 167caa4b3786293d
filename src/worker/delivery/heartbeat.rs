//! Moves the high end of capture instances where no captured transaction does.

use std::time::Instant;

use super::{Delivery, Duty, Feed, Written};
use crate::catalog::instances::{self, Instance};
use crate::catalog::sets::{self, ChangeSet, Vendor};
use crate::change::{Commit, WideLsn};
use crate::pg::lock::{self, Mode};
use crate::pg::{Lsn, Result, wal};
use crate::settings;
use crate::store::positions::Clock;
use crate::store::{commits, rows};

pub struct Heartbeat {
    /// The highest of the low ends. Until the high end gets there, an instance has no valid range.
    floor: i64,
    /// The instances that get their low ends with the first heartbeat from the floor on.
    starting: Vec<Instance>,
    /// The high end, and since when it has been there.
    last: (i64, Instant),
}

impl Heartbeat {
    pub fn new() -> Self {
        Self { floor: 0, starting: Vec::new(), last: (0, Instant::now()) }
    }

    pub fn configure(&mut self, set: &ChangeSet) -> Result<()> {
        if set.vendor == Vendor::SqlServer {
            let (all, now) = (instances::all()?, Clock::from(set).cscn(just_before(wal::end())));
            self.floor = all
                .iter()
                .map(|one| if one.is_starting { now } else { one.start })
                .max()
                .unwrap_or(0);
            self.starting = all.into_iter().filter(|one| one.is_starting).collect();
            self.is_awaited().then(|| wal::flush(wal::end()));
        }
        Ok(())
    }

    pub fn is_awaited(&self) -> bool {
        !self.starting.is_empty()
    }
}

/// Records are aligned, so no commit has this position. Loads and gaps have the next two.
fn just_before(position: Lsn) -> Lsn {
    Lsn(position.0.saturating_sub(3))
}

impl<F: Feed> Delivery<F> {
    /// Called when all that has been read has been written.
    pub(super) fn is_heartbeat_due(&mut self) -> bool {
        let (high, next) = (
            self.progress.last_cscn,
            Clock::from(&self.set).cscn(just_before(self.feed.position())),
        );
        if self.set.vendor != Vendor::SqlServer || self.duty != Duty::Deliver || next <= high {
            return false;
        }
        if self.heartbeat.last.0 != high {
            self.heartbeat.last = (high, Instant::now());
        }
        let Heartbeat { floor, starting, .. } = &self.heartbeat;
        next >= *floor && (high < *floor || !starting.is_empty())
            || self.heartbeat.last.1.elapsed() >= settings::heartbeat_interval()
    }

    pub(super) fn try_heartbeat(&mut self) -> Result<Option<Written>> {
        // Whoever drops an instance takes these locks in this order.
        if !self
            .heartbeat
            .starting
            .iter()
            .all(|one| lock::try_relation(one.relation, Mode::AccessShare))
        {
            return Ok(None);
        }
        commits::lock()?;
        let Some((_, time)) = self.feed.head().filter(|_| !self.is_stale()) else {
            return Ok(None);
        };
        let (clock, position) = (Clock::from(&self.set), just_before(self.feed.position()));
        commits::record(clock, &[Commit { position, time, xid: None }])?;
        if clock.cscn(position) >= self.heartbeat.floor {
            for instance in std::mem::take(&mut self.heartbeat.starting) {
                let first =
                    rows::first_lsn(instance.relation)?.and_then(|lsn| WideLsn::from_bytes(&lsn));
                instances::raise_low(
                    instance.table_id,
                    first.map_or(clock.cscn(position), WideLsn::cscn),
                )?;
                instances::set_starting(instance.table_id, false)?;
            }
        }
        self.bookmark = self.bookmark_after(0);
        (self.progress.bookmark, self.progress.last_cscn) = (self.bookmark, clock.cscn(position));
        sets::save_progress(self.set.id, &self.progress)?;
        Ok(Some(Written { transactions: 0, grown: Vec::new(), halt: None }))
    }
}
