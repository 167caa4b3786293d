//! The loop of log-based capture: read, then write what has committed along with the bookmark.

mod admission;
mod heartbeat;
mod meter;
pub mod streams;

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use rustc_hash::FxHashSet;

use self::admission::Halt;
pub use self::admission::{admit, is_within_dates};
use self::heartbeat::Heartbeat;
use self::meter::Meter;
use self::streams::Sink;
use super::duty::{self, Assignment, Duty};
use super::gap::Gap;
use super::notifications::{self, Notifier};
use super::scans::{self, Scan};
use super::shared::Seat;
use super::{capture, housekeeper, parking};
use crate::catalog::sets::{self, ChangeSet, Progress};
use crate::catalog::{loads, parked, remote, tables};
use crate::pg::lock::{self, Mode};
use crate::pg::tape::Player;
use crate::pg::{Lsn, Oid, Result, Timestamp, process, spi, wal, xact};
use crate::reader::{Queue, Transaction};
use crate::settings;
use crate::store::load::{self, Rows};
use crate::store::positions::Clock;
use crate::store::segments::Growth;
use crate::store::{Target, writer};

/// The most WAL that is passed over without a bookmark.
pub const STRIDE: u64 = 16 * 1024 * 1024;
/// In changes.
const UPKEEP_INTERVAL: u64 = 128;
/// While a standby is away, the last of this many waiting bookmarks is replaced by the next.
const MOST_UNCONFIRMED: usize = 1024;
pub const BUSY_PAUSE: Duration = Duration::from_millis(10);

/// A reader of a log, with its slot.
pub trait Feed: Sized {
    /// Chooses how far the next [`Self::read`] goes, before the configuration is looked at.
    fn aim(&mut self) {}
    /// In a transaction, whenever the configuration has been read.
    fn configure(&mut self, _: &ChangeSet, _: &[Rc<Target>]) -> Result<()> {
        Ok(())
    }
    fn read(&mut self) -> Result<Reading>;
    /// Called before each of our own transactions.
    fn leave(&mut self) {}
    /// The queue, and something to call every so often while it is being written.
    fn queue_and_upkeep(&mut self) -> (&mut Queue, impl FnMut() -> Result<()>);
    fn queue(&mut self) -> &mut Queue {
        self.queue_and_upkeep().0
    }
    /// Everything that committed before here has been read. It may start out before the bookmark.
    fn position(&self) -> Lsn;
    /// Where the log ended at some time, if reading has got there.
    fn head(&self) -> Option<(Lsn, Timestamp)> {
        None
    }
    /// In a transaction: how many of the waiting transactions may be written now.
    fn ready_count(&mut self, most: usize) -> usize {
        self.queue().waiting().len().min(most)
    }
    /// Whether a bookmark would do the slot good, however little has been read since the last.
    fn wants_bookmark(&mut self) -> bool {
        false
    }
    /// Lets the slot give up what came before a position.
    fn confirm(&mut self, _: Lsn) -> Result<()> {
        Ok(())
    }
    fn is_time_to_load(&self, is_through: bool) -> bool {
        is_through
    }
    /// In a transaction that has not written: serves requests for loads, if this is the moment.
    fn try_load(_: &mut Delivery<Self>) -> Result<Option<Written>> {
        Ok(None)
    }
    /// Sleeps until there may be more to do.
    fn rest(&mut self, is_held: bool, has_moved: bool);
}

pub enum Reading {
    /// There is more to read.
    Partial,
    /// There is nothing more for now, and nothing can still commit before this position.
    Through(Lsn),
    /// A new feed has to take over from the bookmark.
    Restart,
}

pub enum Outcome {
    Behind,
    /// The next transaction cannot be written yet.
    Held,
    CaughtUp,
    Restart,
    /// The set needs another duty, or none.
    Finished,
    /// More is parked than may be.
    Overflow,
}

impl Outcome {
    pub fn gap(&self) -> Result<(), Gap> {
        match self {
            Self::Overflow => {
                Err(Gap("its parked changes outgrew pg_cdc.max_parked_size".to_owned()))
            }
            _ => Ok(()),
        }
    }
}

pub struct Delivery<F> {
    seat: &'static Seat,
    duty: Duty,
    pub set: ChangeSet,
    is_configured: bool,
    pub targets: Vec<Rc<Target>>,
    /// What a Streams capture has instead of targets.
    sink: Option<Rc<Sink>>,
    has_old_problem: bool,
    is_load_due: bool,
    pub progress: Progress,
    /// The feed has no more for us before here. For a slot, it is the one in `progress`.
    bookmark: Lsn,
    /// Bookmarks that the slot has yet to follow, each after the end of the commit that saved it.
    unconfirmed: VecDeque<(Lsn, Lsn)>,
    pub feed: F,
    player: Player,
    meter: Meter,
    notifier: Notifier,
    heartbeat: Heartbeat,
}

/// What one of our transactions did.
pub struct Written {
    transactions: usize,
    grown: Vec<Growth>,
    halt: Option<Halt>,
}

impl<F: Feed> Delivery<F> {
    pub fn new(
        seat: &'static Seat,
        Assignment { set, progress, duty }: Assignment,
        feed: F,
    ) -> Self {
        let bookmark = if duty == Duty::Unpark { feed.position() } else { progress.bookmark };
        seat.set_delivered(bookmark);
        Self {
            seat,
            duty,
            bookmark,
            meter: Meter::new(progress.last_rsid),
            set,
            is_configured: false,
            targets: Vec::new(),
            sink: None,
            has_old_problem: false,
            is_load_due: false,
            progress,
            // The slot may have been behind the bookmark when the last worker left.
            unconfirmed: [(wal::end(), bookmark)].into(),
            feed,
            player: Player::default(),
            notifier: Notifier::default(),
            heartbeat: Heartbeat::new(),
        }
    }

    /// Returns one of the outcomes that end it.
    pub fn run(&mut self) -> Result<Outcome> {
        loop {
            process::reload_settings();
            let begun = self.feed.position();
            let outcome = self.advance()?;
            self.notify();
            self.seat.set_pace(self.meter.read(self.progress.last_rsid), self.progress.complete_at);
            match outcome {
                Outcome::Behind => {}
                Outcome::Held => self.feed.rest(true, false),
                Outcome::CaughtUp if self.feed.position() > begun => self.feed.rest(false, true),
                Outcome::CaughtUp => {
                    process::report_statistics();
                    self.feed.rest(false, false);
                }
                end => return Ok(end),
            }
        }
    }

    fn advance(&mut self) -> Result<Outcome> {
        self.feed.aim();
        if !self.reload()? {
            return Ok(Outcome::Finished);
        }
        let is_parking = self.duty == Duty::Park;
        if is_parking
            && settings::is_too_much_parked(self.progress.parked_bytes.unwrap_or(0) as u64)
        {
            self.feed.leave();
            return Ok(Outcome::Overflow);
        }
        let through = match self.feed.read()? {
            Reading::Partial => None,
            Reading::Through(position) => Some(position),
            Reading::Restart => return Ok(Outcome::Restart),
        };
        let waiting = self.feed.queue().waiting().len();
        if (waiting > 0 || self.is_bookmark_due())
            && let Some(halt) = match self.sink.clone() {
                _ if is_parking => self.commit(Self::try_park)?,
                Some(sink) => self.stream(&sink).map(|()| None)?,
                None => self.commit(Self::try_write)?,
            }
        {
            return self.halt(halt);
        }
        let is_loading = self.is_load_due && self.feed.is_time_to_load(through.is_some());
        if is_loading && !self.is_stale() {
            self.commit(F::try_load)?;
        }
        self.confirm()?;
        let left = self.feed.queue().waiting().len();
        if left > 0 || is_loading && self.is_load_due {
            return Ok(if (1..waiting).contains(&left) { Outcome::Behind } else { Outcome::Held });
        }
        if (through.is_some() || waiting > 0) && std::mem::take(&mut self.has_old_problem) {
            self.feed.leave();
            xact::run(|| sets::clear_failures(self.set.id))?;
        }
        if through.is_some() && self.is_heartbeat_due() {
            self.commit(Self::try_heartbeat)?;
        }
        if through.is_some() && waiting == 0 && !is_parking {
            let through = Clock::from(&self.set).cscn(self.feed.position());
            scans::record(
                &self.set,
                Scan { from: through, through, empty_scans: 1, ..Scan::default() },
            );
        }
        self.seat.set_delivered(through.unwrap_or(self.feed.position()));
        if through.is_none() || self.is_stale() {
            return Ok(Outcome::Behind);
        }
        let head = self.feed.head().filter(|_| !is_parking);
        self.progress.complete_at = self.progress.complete_at.max(head.map(|(_, time)| time));
        match head.and_then(|(position, time)| admission::halt_at_head(&self.set, position, time)) {
            Some(halt) if !self.heartbeat.is_awaited() => self.halt(halt),
            _ => Ok(Outcome::CaughtUp),
        }
    }

    pub fn is_stale(&self) -> bool {
        !self.is_configured || self.seat.is_stale()
    }

    /// Rereads the configuration if it has changed. Returns whether to go on.
    fn reload(&mut self) -> Result<bool> {
        if !self.is_stale() {
            return Ok(true);
        }
        self.is_configured = true;
        self.seat.set_fresh();
        self.feed.leave();
        xact::run(|| {
            spi::at_one_moment(|| {
                let Some(Assignment { set, .. }) =
                    duty::of_seat(self.seat)?.filter(|now| now.duty == self.duty)
                else {
                    self.save_complete_at()?;
                    return Ok(false);
                };
                self.targets = Target::load_all(|| tables::in_set(set.id))?;
                self.sink = Sink::load(&set)?.map(Rc::new);
                self.feed.configure(&set, &self.targets)?;
                self.heartbeat.configure(&set)?;
                self.has_old_problem = sets::problem(set.id)?.is_some();
                self.is_load_due =
                    self.duty == Duty::Deliver && !loads::pending(set.id)?.is_empty();
                self.set = set;
                Ok(true)
            })
        })
    }

    /// An idle set saves no progress, and its lag would seem to date from when it last did.
    fn save_complete_at(&self) -> Result<()> {
        match capture::own_set(self.seat)? {
            Some(_) => sets::save_progress(self.set.id, &self.progress),
            None => Ok(()),
        }
    }

    /// Whether enough WAL has gone by that the slot should let go of it.
    fn is_bookmark_due(&mut self) -> bool {
        let asked = self.seat.asked_bookmark();
        if self.bookmark < asked && asked <= self.feed.position() {
            return true;
        }
        let passed = self.feed.position().bytes_after(self.bookmark);
        passed >= STRIDE || passed > 0 && self.unconfirmed.is_empty() && self.feed.wants_bookmark()
    }

    fn confirm(&mut self) -> Result<()> {
        let durable = std::iter::from_fn(|| {
            self.unconfirmed.pop_front_if(|(saved, _)| wal::is_durable(*saved))
        });
        durable.last().map_or(Ok(()), |(_, bookmark)| self.feed.confirm(bookmark))
    }

    /// Runs one of our transactions, and lets go of what it has delivered.
    fn commit(&mut self, work: fn(&mut Self) -> Result<Option<Written>>) -> Result<Option<Halt>> {
        self.feed.leave();
        let (before, rsid_before, began) =
            (self.bookmark, self.progress.last_rsid, Timestamp::now());
        let Some(written) = xact::run(|| work(self))? else { return Ok(None) };
        if self.bookmark > before {
            self.unconfirmed.truncate(MOST_UNCONFIRMED - 1);
            self.unconfirmed.push_back((wal::last_commit(), self.bookmark));
        }
        if written.transactions > 0 && self.duty != Duty::Park {
            let scan = self.scan_of(written.transactions, before);
            scans::record(
                &self.set,
                Scan { began: began.0, changes: self.progress.last_rsid - rsid_before, ..scan },
            );
        }
        self.feed.queue().release(written.transactions);
        self.seat.set_delivered(self.bookmark);
        self.notify();
        housekeeper::tend(written.grown);
        Ok(written.halt)
    }

    /// Describes the first `count` waiting transactions, which were read from `from` on.
    fn scan_of(&mut self, count: usize, from: Lsn) -> Scan {
        let (clock, batch) = (Clock::from(&self.set), &self.feed.queue().waiting()[..count]);
        Scan {
            from: clock.cscn(from),
            through: clock.cscn(self.bookmark),
            transactions: count as i64,
            schema_changes: batch
                .iter()
                .flat_map(|transaction| transaction.changes.events())
                .count() as i64,
            first_commit: clock.cscn(batch[0].commit.position),
            last_commit: clock.cscn(batch[count - 1].commit.position),
            last_commit_time: batch[count - 1].commit.time.0,
            ..Scan::default()
        }
    }

    fn notify(&mut self) {
        if self.notifier.is_due(&self.set, self.progress.last_cscn) {
            self.feed.leave();
            self.notifier.tell(&self.set, self.progress.last_cscn);
        }
    }

    /// `None` if a change table is locked.
    fn try_write(&mut self) -> Result<Option<Written>> {
        let ready = self.feed.ready_count(usize::MAX);
        let (count, halt) = admit(&self.set, &self.targets, &self.feed.queue().waiting()[..ready]);
        let Some(grown) = self.write_rows(count)? else { return Ok(None) };
        self.save_progress(count)?;
        Ok(Some(Written { transactions: count, grown, halt }))
    }

    /// `None` if a publisher is changing the set.
    fn try_park(&mut self) -> Result<Option<Written>> {
        if !sets::key(self.set.id).try_lock(Mode::Share) || self.is_stale() {
            return Ok(None);
        }
        let count = self.feed.ready_count(usize::MAX);
        let batch = &mut self.feed.queue().waiting()[..count];
        save_layouts(self.set.id, batch)?;
        let bytes = parking::park(&self.set, &self.targets, batch, &mut self.player)?;
        self.progress.parked_bytes = self.progress.parked_bytes.map(|before| before + bytes);
        self.save_progress(count)?;
        Ok(Some(Written { transactions: count, grown: Vec::new(), halt: None }))
    }

    fn bookmark_after(&mut self, count: usize) -> Lsn {
        let next = self.feed.queue().waiting().get(count).map(|next| next.commit.position);
        self.bookmark.max(next.unwrap_or(self.feed.position()))
    }

    /// Records that the first `count` transactions have been written.
    fn save_progress(&mut self, count: usize) -> Result<()> {
        let bookmark = self.bookmark_after(count);
        if count == 0 && bookmark == self.bookmark {
            return Ok(());
        }
        self.bookmark = bookmark;
        if self.duty == Duty::Unpark {
            let bytes = parked::remove_before(self.set.id, bookmark)?;
            self.progress.parked_bytes = self.progress.parked_bytes.map(|before| before - bytes);
        } else {
            self.progress.bookmark = bookmark;
        }
        sets::save_progress(self.set.id, &self.progress)
    }

    /// Writes the first `count` transactions, unless one of their tables is locked. It does not wait:
    /// holding some and waiting for others could make a publisher the victim of a deadlock.
    pub fn write_rows(&mut self, count: usize) -> Result<Option<Vec<Growth>>> {
        let batch = &self.feed.queue().waiting()[..count];
        let sources: FxHashSet<Oid> =
            batch.iter().flat_map(|transaction| transaction.changes.sources()).collect();
        let events = batch.iter().flat_map(|transaction| transaction.changes.events());
        let reshaped: Vec<_> =
            events.filter(|event| event.reshapes).map(|event| event.source).collect();
        let targets: Vec<_> = self
            .targets
            .iter()
            .filter(|target| sources.contains(&target.source))
            .cloned()
            .collect();
        let is_locked = |target: &Rc<Target>| {
            (!reshaped.contains(&target.source) || target.table.key().try_lock(Mode::Exclusive))
                && lock::try_relation(target.tail, Mode::RowExclusive)
        };
        if !targets.iter().all(is_locked) || self.is_stale() {
            return Ok(None);
        }
        let Self { set, progress, feed, player, .. } = self;
        let (queue, mut upkeep) = feed.queue_and_upkeep();
        let (batch, mut changes_seen) = (&mut queue.waiting()[..count], 0_u64);
        save_layouts(set.id, batch)?;
        let grown = writer::write(&targets, progress.last_rsid, |writer| {
            for Transaction { commit, changes } in
                batch.iter_mut().filter(|transaction| is_within_dates(set, transaction))
            {
                writer.begin(*commit);
                progress.complete_at = progress.complete_at.max(Some(commit.time));
                changes.replay(player, |change| {
                    changes_seen += 1;
                    if changes_seen.is_multiple_of(UPKEEP_INTERVAL) {
                        upkeep()?;
                    }
                    writer.write(change)
                })?;
                if writer.last_rsid() > progress.last_rsid {
                    progress.last_rsid = writer.last_rsid();
                    progress.last_cscn = Clock::from(&*set).cscn(commit.position);
                    progress.last_commit_time = Some(commit.time);
                }
            }
            Ok(())
        })?;
        Ok(Some(grown))
    }

    /// Serves a table's requests with `rows`, which are the source's just before `next`.
    pub fn load(&mut self, table: i32, next: Lsn, rows: &mut impl Rows) -> Result<Vec<Growth>> {
        // Records are aligned, so no commit has this position.
        let position = Lsn(next.0 - 1);
        let mut requests = loads::pending(self.set.id)?;
        requests.retain(|request| request.table_id == table);
        let (last_rsid, grown) =
            load::run(table, &requests, rows, position, self.progress.last_rsid)?;
        if last_rsid > self.progress.last_rsid || !requests.is_empty() {
            self.progress.last_rsid = last_rsid;
            self.progress.last_cscn = Clock::from(&self.set).cscn(position);
        }
        Ok(grown)
    }

    /// Ends a transaction that has written `count` transactions and then some loads.
    pub fn finish_loads(&mut self, count: usize, grown: Vec<Growth>) -> Result<Written> {
        self.bookmark = self.bookmark_after(count);
        self.progress.bookmark = self.bookmark;
        sets::save_progress(self.set.id, &self.progress)?;
        self.is_load_due = !loads::pending(self.set.id)?.is_empty();
        Ok(Written { transactions: count, grown, halt: None })
    }

    fn halt(&mut self, halt: Halt) -> Result<Outcome> {
        self.feed.leave();
        xact::run(|| {
            let mut set = sets::lock(self.set.id, Mode::Exclusive)?;
            match halt {
                // The publisher may have changed their mind; the next round will tell.
                _ if self.is_stale() => return Ok(Outcome::Behind),
                Halt::Ddl(error, position) => {
                    return capture::stop(set.id, &error, Some(position))
                        .map(|()| Outcome::Finished);
                }
                Halt::Scheduled => {
                    self.save_progress(0)?;
                    (set.stop_position, set.stop_time) = (None, None);
                }
                Halt::EndDate => {
                    set.has_ended = true;
                    sets::give_up_slot(&mut set)?;
                }
            }
            notifications::note_stop(&set);
            sets::update(&ChangeSet { is_enabled: false, ..set })?;
            Ok(Outcome::Finished)
        })
    }
}

/// A remote stream that starts after the batch needs its tables as they were then.
fn save_layouts(set: i32, batch: &[Transaction]) -> Result<()> {
    for event in batch.iter().flat_map(|transaction| transaction.changes.events()) {
        if let Some(layout) = event.layout.as_deref()
            && let Some(known) = remote::find_table(set, event.source)?
        {
            remote::save_table(set, &remote::RemoteTable { layout: layout.clone(), ..known })?;
        }
    }
    Ok(())
}
