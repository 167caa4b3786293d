//! Keeping a paused set's changes in a table, so that its slot can move on.

use std::collections::VecDeque;
use std::rc::Rc;

use super::delivery::{BUSY_PAUSE, Delivery, Feed, Outcome, Reading, is_within_dates};
use super::duty::Assignment;
use super::shared::Seat;
use crate::catalog::parked::{self, Part};
use crate::catalog::sets::{self, Progress};
use crate::catalog::tables;
use crate::change::Commit;
use crate::pg::spi::Sees;
use crate::pg::tape::Player;
use crate::pg::{Error, Lsn, Result, process, xact};
use crate::reader::record::{Decoder, Encoder};
use crate::reader::{Queue, Transaction};
use crate::store::Target;

fn set_parked_bytes(set: i32, parked_bytes: Option<i64>) -> Result<()> {
    xact::run(|| {
        sets::save_progress(set, &Progress { parked_bytes, ..sets::progress(set, Sees::Latest)? })
    })
}

/// Has the set's next workers park, until it runs again.
pub fn begin(set: &sets::ChangeSet) -> Result<()> {
    Error::remark(format!("change set \"{}\" holds more WAL than pg_cdc.max_held_wal", set.name))
        .detail("Its changes are parked in a table until it runs again.")
        .warn();
    set_parked_bytes(set.id, Some(0))
}

/// Returns the length of the transactions' records.
pub fn park(
    set: &sets::ChangeSet,
    targets: &[Rc<Target>],
    batch: &mut [Transaction],
    player: &mut Player,
) -> Result<i64> {
    let names =
        targets.iter().map(|target| Ok((target.source, tables::source_name(target.table.id)?)));
    let (mut encoder, mut bytes) = (Encoder::new(names.collect::<Result<_>>()?), 0);
    for Transaction { commit, changes } in batch.iter_mut().filter(|one| is_within_dates(set, one))
    {
        let mut parts = 0;
        encoder.encode(changes, player, &mut |part| {
            (parts, bytes) = (parts + 1, bytes + part.len() as i64);
            parked::add(set.id, commit, parts, part)
        })?;
    }
    Ok(bytes)
}

/// Delivers what is parked, for as long as the set runs.
pub fn unpark(seat: &'static Seat, assignment: Assignment) -> Result<()> {
    let (set, end) = (assignment.set.id, assignment.progress.bookmark);
    let feed = ParkedFeed { set, end, position: Lsn::default(), queue: Queue::default() };
    match Delivery::new(seat, assignment, feed).run()? {
        Outcome::Restart => set_parked_bytes(set, None).and_then(|()| xact::run(parked::shrink)),
        _ => Ok(()),
    }
}

struct ParkedFeed {
    set: i32,
    /// Where the slot takes over.
    end: Lsn,
    position: Lsn,
    queue: Queue,
}

impl ParkedFeed {
    fn fill_queue(&mut self) -> Result<()> {
        let mut parts = Parts { set: self.set, last: (self.position, 0), fetched: VecDeque::new() };
        let mut decoder = Decoder::new();
        while let Some(first) = parts.peek()? {
            let commit = Commit {
                position: first.position,
                time: first.commit_time,
                xid: first.xid.map(|xid| xid as u64),
            };
            self.position = commit.position;
            if self.queue.is_full() {
                return Ok(());
            }
            let changes = decoder.decode(&mut || parts.next_of(commit.position))?;
            self.queue.push(Transaction { commit, changes });
        }
        self.position = self.end;
        Ok(())
    }
}

impl Feed for ParkedFeed {
    fn read(&mut self) -> Result<Reading> {
        if self.position < self.end {
            xact::run(|| self.fill_queue())?;
        }
        Ok(if self.queue.waiting().is_empty() { Reading::Restart } else { Reading::Partial })
    }

    fn queue_and_upkeep(&mut self) -> (&mut Queue, impl FnMut() -> Result<()>) {
        (&mut self.queue, || Ok(()))
    }

    fn position(&self) -> Lsn {
        self.position
    }

    fn rest(&mut self, _: bool, _: bool) {
        process::wait(BUSY_PAUSE);
    }
}

/// A set's parts, in order.
struct Parts {
    set: i32,
    last: (Lsn, i32),
    fetched: VecDeque<Part>,
}

impl Parts {
    fn peek(&mut self) -> Result<Option<&Part>> {
        if self.fetched.is_empty() {
            self.fetched = parked::after(self.set, self.last)?.into();
            self.last = self.fetched.back().map_or(self.last, |last| (last.position, last.part));
        }
        Ok(self.fetched.front())
    }

    fn next_of(&mut self, position: Lsn) -> Result<Option<Vec<u8>>> {
        self.peek()?;
        Ok(self.fetched.pop_front_if(|part| part.position == position).map(|part| part.record))
    }
}
