//! One round of log-based capture: decode, then write what has committed along with the bookmark.

mod admission;
mod loading;

use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::FxHashSet;

use self::admission::{Halt, is_within_dates};
use super::shared::Seat;
use super::{capture, housekeeper};
use crate::catalog::sets::{self, ChangeSet, Progress};
use crate::catalog::{loads, tables};
use crate::pg::decoding::Decoder;
use crate::pg::lock::{self, Mode};
use crate::pg::tape::Player;
use crate::pg::xact;
use crate::pg::{Lsn, Oid, Result, Timestamp, wal};
use crate::reader::local::{LocalReader, Transaction};
use crate::store::positions::Clock;
use crate::store::segments::Growth;
use crate::store::{Target, writer};

/// The most WAL that is read in a round, or passed over without a bookmark.
const STRIDE: u64 = 16 * 1024 * 1024;

pub enum Outcome {
    /// There is more to read.
    Behind,
    /// The next transaction cannot be written yet.
    Held,
    CaughtUp {
        has_moved: bool,
    },
    /// The set has been disabled, stopped or dropped.
    Finished,
}

pub struct Delivery {
    seat: &'static Seat,
    set: ChangeSet,
    /// The seat's generation when `set` and `targets` were read.
    generation: Option<u64>,
    targets: Vec<Rc<Target>>,
    has_old_problem: bool,
    is_load_due: bool,
    progress: Progress,
    /// Bookmarks that the slot has yet to follow, each after the end of the commit that saved it.
    unconfirmed: VecDeque<(Lsn, Lsn)>,
    decoder: Decoder,
    reader: LocalReader,
    player: Player,
}

/// What one of our transactions did.
struct Written {
    transactions: usize,
    grown: Vec<Growth>,
    halt: Option<Halt>,
}

impl Delivery {
    pub fn new(seat: &'static Seat, set: ChangeSet, progress: Progress, decoder: Decoder) -> Self {
        Self {
            seat,
            set,
            generation: None,
            targets: Vec::new(),
            has_old_problem: false,
            is_load_due: false,
            progress,
            // The slot may have been behind the bookmark when the last worker left.
            unconfirmed: [(wal::end(), progress.bookmark)].into(),
            decoder,
            reader: LocalReader::default(),
            player: Player::default(),
        }
    }

    /// Goes on towards `limit`, which was the end of the flushed WAL at or after `now`.
    pub fn advance(&mut self, limit: Lsn, now: Timestamp) -> Result<Outcome> {
        // A table is announced before its writers are let in again, so every table that has
        // changes to capture before `limit` is known after this.
        if !self.reload()? {
            return Ok(Outcome::Finished);
        }
        let begun = self.decoder.position();
        let is_through = self.decoder.decode(limit, STRIDE, &mut self.reader)?;
        let waiting = self.reader.committed().len();
        if (waiting > 0 || self.is_bookmark_due())
            && let Some(halt) = self.commit(Self::try_write)?
        {
            return self.halt(halt);
        }
        if is_through && self.is_load_due && !self.is_stale() {
            self.commit(Self::try_load)?;
        }
        self.confirm();
        let left = self.reader.committed().len();
        if left > 0 || is_through && self.is_load_due {
            return Ok(if (1..waiting).contains(&left) { Outcome::Behind } else { Outcome::Held });
        }
        if (is_through || waiting > 0) && std::mem::take(&mut self.has_old_problem) {
            self.decoder.leave();
            xact::run(|| sets::clear_problem(self.set.id))?;
        }
        self.seat.set_delivered(if is_through { limit } else { self.decoder.position() });
        if !is_through || self.is_stale() {
            return Ok(Outcome::Behind);
        }
        match admission::halt_at_head(&self.set, limit, now) {
            Some(halt) => self.halt(halt),
            None => Ok(Outcome::CaughtUp { has_moved: self.decoder.position() > begun }),
        }
    }

    fn is_stale(&self) -> bool {
        self.generation != Some(self.seat.generation())
    }

    /// Rereads the configuration if it has changed. Returns whether to go on.
    fn reload(&mut self) -> Result<bool> {
        if !self.is_stale() {
            return Ok(true);
        }
        self.generation = Some(self.seat.generation());
        self.decoder.leave();
        xact::run(|| {
            let Some(set) = capture::own_set(self.seat)?.filter(|set| set.is_enabled) else {
                return Ok(false);
            };
            self.targets = Target::load_all(tables::in_set(set.id)?)?;
            self.reader.set_sources(self.targets.iter().map(|target| target.source));
            self.has_old_problem = sets::problem(set.id)?.is_some();
            self.is_load_due = !loads::pending(set.id)?.is_empty();
            self.set = set;
            Ok(true)
        })
    }

    /// Whether enough WAL has gone by that the slot should let go of it.
    fn is_bookmark_due(&self) -> bool {
        let passed = self.decoder.position().bytes_after(self.progress.bookmark);
        passed >= STRIDE
            || passed > 0 && self.unconfirmed.is_empty() && self.decoder.reclaimable() >= STRIDE
    }

    fn confirm(&mut self) {
        let flushed = wal::flushed();
        while let Some((_, bookmark)) =
            self.unconfirmed.pop_front_if(|(saved, _)| *saved <= flushed)
        {
            self.decoder.confirm(bookmark);
        }
    }

    /// Runs one of our transactions, and lets go of what it has delivered.
    fn commit(&mut self, work: fn(&mut Self) -> Result<Option<Written>>) -> Result<Option<Halt>> {
        self.decoder.leave();
        let before = self.progress.bookmark;
        let Some(written) = xact::run(|| work(self))? else { return Ok(None) };
        if self.progress.bookmark > before {
            self.unconfirmed.push_back((wal::last_commit(), self.progress.bookmark));
        }
        self.reader.release(written.transactions);
        self.seat.set_delivered(self.progress.bookmark);
        housekeeper::tend(written.grown);
        Ok(written.halt)
    }

    /// `None` if a change table is locked.
    fn try_write(&mut self) -> Result<Option<Written>> {
        let (count, halt) = admission::admit(&self.set, &self.targets, self.reader.committed());
        let Some(targets) = self.lock_targets(count) else { return Ok(None) };
        let grown = self.write_rows(count, &targets)?;
        if count > 0 || self.bookmark_after(0) > self.progress.bookmark {
            self.save_progress(count)?;
        }
        Ok(Some(Written { transactions: count, grown, halt }))
    }

    fn bookmark_after(&mut self, count: usize) -> Lsn {
        let next = self.reader.committed().get(count).map(|next| next.commit.position);
        self.progress.bookmark.max(next.unwrap_or(self.decoder.position()))
    }

    /// Records that the first `count` transactions have been written.
    fn save_progress(&mut self, count: usize) -> Result<()> {
        self.progress.bookmark = self.bookmark_after(count);
        sets::save_progress(self.set.id, &self.progress)
    }

    /// Locks the tables that the first `count` transactions go to. It does not wait: holding some
    /// and waiting for others could make a publisher's transaction the victim of a deadlock.
    fn lock_targets(&mut self, count: usize) -> Option<Vec<Rc<Target>>> {
        let batch = &self.reader.committed()[..count];
        let sources: FxHashSet<Oid> =
            batch.iter().flat_map(|transaction| transaction.changes.sources()).collect();
        let targets: Vec<_> = self
            .targets
            .iter()
            .filter(|target| sources.contains(&target.source))
            .cloned()
            .collect();
        let are_locked =
            targets.iter().all(|target| lock::try_relation(target.tail, Mode::RowExclusive));
        (are_locked && !self.is_stale()).then_some(targets)
    }

    fn write_rows(&mut self, count: usize, targets: &[Rc<Target>]) -> Result<Vec<Growth>> {
        let Self { set, progress, reader, player, .. } = self;
        writer::write(targets, progress.last_rsid, |writer| {
            let batch = reader.committed()[..count].iter_mut();
            for Transaction { commit, changes } in
                batch.filter(|transaction| is_within_dates(set, transaction))
            {
                writer.begin(*commit);
                changes.replay(player, |change| writer.write(change))?;
                if writer.last_rsid() > progress.last_rsid {
                    progress.last_rsid = writer.last_rsid();
                    progress.last_cscn = Clock::from(&*set).cscn(commit.position);
                    progress.last_commit_time = Some(commit.time);
                }
            }
            Ok(())
        })
    }

    fn halt(&mut self, halt: Halt) -> Result<Outcome> {
        self.decoder.leave();
        xact::run(|| {
            let mut set = sets::lock(self.set.id, Mode::Exclusive)?;
            match halt {
                // The publisher may have changed their mind; the next round will tell.
                _ if self.is_stale() => return Ok(Outcome::Behind),
                Halt::Ddl(error, position) => {
                    return capture::stop(set.id, &error, Some(position))
                        .map(|()| Outcome::Finished);
                }
                Halt::Scheduled => (set.stop_position, set.stop_time) = (None, None),
                Halt::EndDate => (set.has_ended, set.slot_id) = (true, None),
            }
            sets::update(&ChangeSet { is_enabled: false, ..set })?;
            Ok(Outcome::Finished)
        })
    }
}
