//! One round of log-based capture: decode, then write what has committed along with the bookmark.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::capture;
use super::shared::Seat;
use crate::catalog::sets::{self, ChangeSet, Progress};
use crate::catalog::tables;
use crate::pg::decoding::Decoder;
use crate::pg::lock::{self, Mode};
use crate::pg::tape::Player;
use crate::pg::xact::{self, Snapshot};
use crate::pg::{Error, Lsn, Oid, Result, Timestamp, relation, wal};
use crate::reader::local::{LocalReader, Transaction};
use crate::store::positions::Clock;
use crate::store::segments::Growth;
use crate::store::{Target, segments, writer};

/// The most WAL that is read in a round, or passed over without a bookmark.
const STRIDE: u64 = 16 * 1024 * 1024;
/// A commit's time is read this long, at most, before its record is in the WAL.
const COMMIT_TIME_SLACK: Duration = Duration::from_secs(1);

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
    progress: Progress,
    /// Bookmarks that the slot has yet to follow, each after the end of the commit that saved it.
    unconfirmed: VecDeque<(Lsn, Lsn)>,
    decoder: Decoder,
    reader: LocalReader,
    player: Player,
}

/// What one of our transactions did.
#[derive(Default)]
struct Written {
    transactions: usize,
    grown: Vec<Growth>,
    /// The DDL that is next, and its position.
    stop: Option<(Error, Lsn)>,
}

impl Delivery {
    pub fn new(seat: &'static Seat, set: ChangeSet, progress: Progress, decoder: Decoder) -> Self {
        Self {
            seat,
            set,
            generation: None,
            targets: Vec::new(),
            has_old_problem: false,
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
        let written = match waiting > 0 || self.is_bookmark_due() {
            true => self.write()?,
            false => Written::default(),
        };
        self.reader.release(written.transactions);
        self.confirm();
        if let Some((error, position)) = written.stop {
            xact::run(|| capture::stop(self.set.id, &error, Some(position)))?;
            return Ok(Outcome::Finished);
        }
        for growth in written.grown {
            xact::run(|| segments::tend(growth))?;
        }
        if let Some(next) = self.reader.committed().first() {
            self.seat.set_delivered(next.commit.position);
            return Ok(Outcome::Held);
        }
        if (is_through || waiting > 0) && std::mem::take(&mut self.has_old_problem) {
            self.decoder.leave();
            xact::run(|| sets::clear_problem(self.set.id))?;
        }
        self.seat.set_delivered(if is_through { limit } else { self.decoder.position() });
        if !is_through {
            return Ok(Outcome::Behind);
        }
        if self.set.end_date.is_some_and(|end| end.plus(COMMIT_TIME_SLACK) < now) {
            self.end()?;
            return Ok(Outcome::Finished);
        }
        Ok(Outcome::CaughtUp { has_moved: self.decoder.position() > begun })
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

    fn write(&mut self) -> Result<Written> {
        self.decoder.leave();
        let before = self.progress.bookmark;
        let written = xact::run(|| {
            let (count, stop) = self.deliverable();
            let Some(targets) = self.lock_targets(count) else { return Ok(Written::default()) };
            let grown = self.write_rows(count, &targets)?;
            let next = self.reader.committed().get(count).map(|next| next.commit.position);
            self.progress.bookmark = before.max(next.unwrap_or(self.decoder.position()));
            if self.progress.bookmark > before {
                sets::save_progress(self.set.id, &self.progress)?;
            }
            Ok(Written { transactions: count, grown, stop: stop.zip(next) })
        })?;
        if self.progress.bookmark > before {
            self.unconfirmed.push_back((wal::last_commit(), self.progress.bookmark));
        }
        Ok(written)
    }

    /// How many of the waiting transactions can be written, and the DDL that stops the next one.
    fn deliverable(&mut self) -> (usize, Option<Error>) {
        // A commit is in the WAL before it is visible, and for long if a standby is slow to answer.
        let snapshot = Snapshot::latest();
        let waiting = self.reader.committed();
        for (count, transaction) in waiting.iter().enumerate() {
            if !snapshot.has_ended(transaction.commit.xid as u32) {
                return (count, None);
            }
            if let Some(error) = stopping_ddl(&self.set, &self.targets, transaction) {
                return (count, Some(error));
            }
        }
        (waiting.len(), None)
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

    /// Ends a set that has passed its `end_date`. It gives up its slot.
    fn end(&mut self) -> Result<()> {
        self.decoder.leave();
        xact::run(|| {
            let set = sets::lock(self.set.id, Mode::Exclusive)?;
            sets::update(&ChangeSet { is_enabled: false, has_ended: true, slot_id: None, ..set })
        })
    }
}

fn is_within_dates(set: &ChangeSet, transaction: &Transaction) -> bool {
    let time = transaction.commit.time;
    set.begin_date.is_none_or(|begin| begin <= time) && set.end_date.is_none_or(|end| time <= end)
}

fn stopping_ddl(
    set: &ChangeSet,
    targets: &[Rc<Target>],
    transaction: &Transaction,
) -> Option<Error> {
    let commit = &transaction.commit;
    if !set.stop_on_ddl || commit.position <= set.ddl_passed || !is_within_dates(set, transaction) {
        return None;
    }
    transaction.changes.events().filter(|event| event.is_significant()).find_map(|event| {
        let target =
            targets.iter().find(|target| target.source == event.source && target.takes(commit))?;
        let source = relation::name_of(event.source).map(|name| format!("table {name}"));
        let source = source.unwrap_or_else(|| {
            format!("the source of {}", relation::display(target.table.relation))
        });
        let message =
            format!("DDL on {source} at position {}: {}", commit.position, event.statement);
        Some(
            Error::wrong_state(message).hint(
                "Adjust the change tables with cdc_publish.alter_change_table, if they need it.",
            ),
        )
    })
}
