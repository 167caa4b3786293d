//! Capture from this server's own WAL.

mod loading;

use std::rc::Rc;
use std::time::Duration;

use super::delivery::{BUSY_PAUSE, Delivery, Feed, Reading, STRIDE, Written};
use super::duty::{Assignment, Duty};
use super::gap::{self, Gap};
use super::shared::Seat;
use super::{parking, prerequisites};
use crate::catalog::processes;
use crate::catalog::sets::{ChangeSet, Vendor};
use crate::pg::decoding::{self, Decoder};
use crate::pg::xact::{self, Snapshot};
use crate::pg::{Lsn, Result, Timestamp, process, setting, slot, wal};
use crate::reader::Queue;
use crate::reader::local::LocalReader;
use crate::settings;
use crate::store::Target;

/// The server hands over a transaction in pieces of this size. Small ones stay in the processor's
/// cache, and bound the worker's memory.
const MOST_DECODING_MEMORY_KB: i32 = 4096;
/// Under load, commits gather for this long, so that each of our transactions takes many. A reader
/// cuts that short; an apply or a listener cannot, and gets the shorter time.
const GATHER: Duration = Duration::from_millis(40);
const BRIEF_GATHER: Duration = Duration::from_millis(5);
/// Commits in other databases do not wake us, but the slot has to follow them too.
const IDLE: Duration = Duration::from_secs(1);

/// Returns when there is nothing more for this worker to do.
pub fn capture(seat: &'static Seat, assignment: Assignment) -> Result<Result<(), Gap>> {
    let Assignment { set, progress, duty } = &assignment;
    let (name, bookmark) = (set.slot_name().unwrap_or_default(), progress.bookmark);
    xact::run(prerequisites::await_settings)?;
    if progress.slot_id != set.slot_id {
        return gap::take_up_slot(seat, create_slot(&name)?).map(Ok);
    }
    match check_slot(&name, bookmark) {
        Err(gap) => return Ok(Err(gap)),
        Ok(_) if *duty != Duty::Attend => {}
        Ok(slot) if settings::is_too_much_wal(slot.held()) => return parking::begin(set).map(Ok),
        Ok(_) => return Ok(Ok(())),
    }
    let memory = setting::logical_decoding_work_mem().min(MOST_DECODING_MEMORY_KB);
    setting::set_for_process(c"logical_decoding_work_mem", &memory.to_string());
    let decoder = xact::run(|| Decoder::start(&name, bookmark))?;
    // Only now is the slot ours, and safe from being moved.
    if let Err(gap) = check_slot(&name, bookmark) {
        return Ok(Err(gap));
    }
    let feed = LocalFeed {
        seat,
        decoder,
        reader: LocalReader::default(),
        limit: Lsn::default(),
        time: Timestamp::now(),
        last_nudge: Lsn::default(),
        gather: GATHER,
    };
    Ok(Delivery::new(seat, assignment, feed).run()?.gap())
}

/// Returns where the slot starts. One that is there already was made just before a crash.
fn create_slot(name: &str) -> Result<Lsn> {
    if slot::find(name).is_none() {
        xact::run(|| {
            prerequisites::check_free_slot()?;
            decoding::create_slot(name);
            Ok(())
        })?;
        decoding::forget_history();
    }
    Ok(slot::find(name).map(|slot| slot.confirmed).unwrap_or_default())
}

fn check_slot(name: &str, bookmark: Lsn) -> Result<slot::Slot, Gap> {
    let slot = slot::find(name).ok_or_else(|| Gap::missing_slot(name))?;
    let confirmed = if slot.is_ours { slot.confirmed } else { Lsn(u64::MAX) };
    Gap::check_slot(name, slot.is_invalidated, confirmed, bookmark).map(|()| slot)
}

pub struct LocalFeed {
    seat: &'static Seat,
    decoder: Decoder,
    reader: LocalReader,
    /// The end of the flushed WAL, at or after `time`.
    limit: Lsn,
    time: Timestamp,
    /// Where we last logged the running transactions.
    last_nudge: Lsn,
    gather: Duration,
}

impl LocalFeed {
    /// The decoder cannot see a commit that nobody has flushed.
    fn flush_for_others(&self) {
        if self.seat.take_unflushed() {
            wal::flush(wal::end());
        }
    }
}

impl Feed for LocalFeed {
    /// A table is announced before its writers are let in again, so the configuration that is read
    /// next has every table with changes to capture before the limit.
    fn aim(&mut self) {
        self.flush_for_others();
        (self.time, self.limit) = (Timestamp::now(), wal::flushed());
    }

    fn configure(&mut self, set: &ChangeSet, targets: &[Rc<Target>]) -> Result<()> {
        self.gather =
            if set.vendor != Vendor::Oracle || set.notifies { BRIEF_GATHER } else { GATHER };
        match set.vendor {
            Vendor::Streams => {
                let sources = processes::tables(set.id)?.into_iter().map(|table| table.source);
                self.reader.set_sources(sources, Some(processes::every_table()?));
            }
            _ => self.reader.set_sources(targets.iter().map(|target| target.source), None),
        }
        Ok(())
    }

    fn read(&mut self) -> Result<Reading> {
        let is_through = self.decoder.decode(self.limit, STRIDE, &mut self.reader)?;
        Ok(if is_through { Reading::Through(self.limit) } else { Reading::Partial })
    }

    fn leave(&mut self) {
        self.decoder.leave();
    }

    fn queue_and_upkeep(&mut self) -> (&mut Queue, impl FnMut() -> Result<()>) {
        (&mut self.reader.queue, || Ok(()))
    }

    fn position(&self) -> Lsn {
        self.decoder.position()
    }

    fn head(&self) -> Option<(Lsn, Timestamp)> {
        Some((self.limit, self.time))
    }

    /// A commit is in the WAL before it is visible, and for long if a standby is slow to answer.
    fn ready_count(&mut self, most: usize) -> usize {
        let snapshot = Snapshot::latest();
        self.queue()
            .waiting()
            .iter()
            .take(most)
            .take_while(|transaction| transaction.is_seen_by(&snapshot))
            .count()
    }

    fn wants_bookmark(&mut self) -> bool {
        self.decoder.reclaimable() >= STRIDE
    }

    fn confirm(&mut self, position: Lsn) -> Result<()> {
        self.decoder.confirm(position);
        // The server logs them only every 15 seconds, and never if it keeps crashing.
        if position.bytes_after(self.decoder.restart().max(self.last_nudge)) >= 2 * STRIDE {
            wal::log_running_transactions();
            self.last_nudge = wal::end();
        }
        Ok(())
    }

    fn try_load(delivery: &mut Delivery<Self>) -> Result<Option<Written>> {
        loading::try_load(delivery)
    }

    fn rest(&mut self, is_held: bool, has_moved: bool) {
        if is_held || has_moved {
            return process::wait(if is_held { BUSY_PAUSE } else { self.gather });
        }
        self.seat.set_listening(true);
        self.flush_for_others();
        if wal::flushed() == self.limit {
            process::wait(IDLE);
        }
        self.seat.set_listening(false);
    }
}
