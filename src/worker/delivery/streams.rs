//! The sink of a Streams capture: the applies of its queue.
//!
//! An apply that is running and has no backlog gets the changes here, in the commit that saves the
//! bookmark. Only for the others are they stored.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::{Delivery, Feed, Written};
use crate::apply::batch::{self, MOST_TRANSACTIONS, Transactions};
use crate::apply::{Apply, target};
use crate::catalog::applying::{self, StoredTransaction};
use crate::catalog::processes::{self, Kind};
use crate::catalog::sets::{self, ChangeSet, Vendor};
use crate::catalog::sources;
use crate::change::{Commit, Contents, Event, Operation};
use crate::pg::lock::Mode;
use crate::pg::tape::{Lifetime, Player};
use crate::pg::{Error, Oid, Result, database, setting};
use crate::reader::notes::Note;
use crate::reader::{Spool, Transaction};
use crate::rules::capture::{self, Capture, Visit};
use crate::worker::shared::{self, NO_SLOT};

pub struct Sink {
    capture: Capture,
    applies: Vec<Rc<Apply>>,
    /// The running applies that have been left something since their workers were last looked for.
    behind: RefCell<Vec<i32>>,
}

impl Sink {
    pub fn load(set: &ChangeSet) -> Result<Option<Self>> {
        let found = (set.vendor == Vendor::Streams).then(|| processes::find_by_id(set.id));
        let Some(process) = found.transpose()?.flatten() else { return Ok(None) };
        target::IS_SHARING.replace(true);
        let mut applies = processes::of_queue(process.queue_id)?;
        applies.retain(|other| other.kind == Kind::Apply && other.settings.takes_captured);
        let applies = applies.into_iter().map(Apply::load).collect::<Result<_>>()?;
        Ok(Some(Self { capture: Capture::load(process)?, applies, behind: RefCell::default() }))
    }

    fn deliver(&self, batch: &mut Batch, may_apply: bool) -> Result<()> {
        if self.applies.is_empty() {
            return batch.keep_from(0, self.capture.client.process.id).map(drop);
        }
        for apply in &self.applies {
            let process = apply.process();
            let is_ready = may_apply && process.is_enabled && !applying::has_backlog(process.id)?;
            // What would hold the capture up is left to the apply's own worker.
            let run = || setting::with(&[(c"lock_timeout", "1s")], || batch::run(apply, batch));
            let done = is_ready.then(run).transpose()?.map_or(0, |outcome| outcome.done);
            if batch.keep_from(done, process.id)? && process.is_enabled {
                self.behind.borrow_mut().push(process.id);
            }
        }
        Ok(())
    }

    /// Whether it is better to wait for the applies' workers than to add to their backlogs, which
    /// are slower to apply and might never end.
    fn is_catching_up(&self) -> Result<bool> {
        let mut is_any = false;
        for process in
            self.applies.iter().map(|apply| apply.process()).filter(|process| process.is_enabled)
        {
            let is_at_work =
                shared::find_seat(process.id, Some(NO_SLOT)).is_some_and(|seat| !seat.has_failed());
            if !is_at_work || !applying::has_backlog(process.id)? {
                return Ok(false);
            }
            is_any = true;
        }
        Ok(is_any)
    }

    /// Leaves the applies a record for each table. The worker is about to exit, which has theirs started.
    pub fn mark_gap(&self, commit: Commit, cause: &str) -> Result<()> {
        let mut changes = Spool::new(Lifetime::Transaction);
        for source in sources::of_set(self.capture.client.process.id)? {
            let event = Event::local(source, Operation::Skip, cause.to_owned(), Contents::Unknown);
            changes.push_note(0, Note::Event(event), None)?;
        }
        let transactions = &mut [Transaction { commit, changes }];
        self.deliver(
            &mut Batch { capture: &self.capture, transactions, player: &mut Player::default() },
            false,
        )
    }
}

struct Batch<'a> {
    capture: &'a Capture,
    transactions: &'a mut [Transaction],
    player: &'a mut Player,
}

impl Batch<'_> {
    /// Returns whether any had something to keep.
    fn keep_from(&mut self, first: usize, process: i32) -> Result<bool> {
        (first..self.count())
            .try_fold(false, |any, index| Ok::<_, Error>(batch::keep(self, index, process)? || any))
    }
}

impl Transactions for Batch<'_> {
    fn count(&self) -> usize {
        self.transactions.len()
    }

    fn commit_scn(&self, index: usize) -> Option<i64> {
        Some(self.capture.scn(&self.transactions[index].commit))
    }

    fn describe(&self, index: usize) -> StoredTransaction {
        let commit = self.transactions[index].commit;
        StoredTransaction {
            id: 0,
            process_id: 0,
            source_database: Some(database::current_name()),
            source_id: commit.xid.map(capture::transaction_id),
            commit_scn: self.commit_scn(index),
            commit_time: Some(commit.time),
        }
    }

    fn replay(&mut self, index: usize, visit: Visit) -> Result<()> {
        let Transaction { commit, changes } = &mut self.transactions[index];
        self.capture.replay(*commit, changes, self.player, None, visit)
    }
}

impl<F: Feed> Delivery<F> {
    /// Delivers what is ready, in as many of our transactions as that takes.
    pub(super) fn stream(&mut self, sink: &Sink) -> Result<()> {
        loop {
            let waiting = self.feed.queue().waiting().len();
            self.commit(Self::try_stream)?;
            if sink
                .behind
                .take()
                .iter()
                .any(|apply| shared::find_seat(*apply, Some(NO_SLOT)).is_none())
            {
                shared::request_supervision(false);
            }
            let done = waiting - self.feed.queue().waiting().len();
            if done > 0 {
                shared::tell_others_of_commit();
            }
            if done < MOST_TRANSACTIONS {
                return Ok(());
            }
        }
    }

    /// `None` while someone is changing one of the processes.
    fn try_stream(&mut self) -> Result<Option<Written>> {
        let Some(sink) = self.sink.clone() else { return Ok(None) };
        let mut ids = sink.applies.iter().map(|apply| apply.process().id).chain([self.set.id]);
        if !ids.all(|id| sets::key(id).try_lock(Mode::Share))
            || self.is_stale()
            || sink.is_catching_up()?
        {
            return Ok(None);
        }
        let count = self.feed.ready_count(MOST_TRANSACTIONS);
        let transactions = &mut self.feed.queue().waiting()[..count];
        if let Some(last) = transactions.last().map(|last| last.commit) {
            let sources: FxHashSet<Oid> =
                transactions.iter().flat_map(|transaction| transaction.changes.sources()).collect();
            sink.capture.check_rights(sources.into_iter())?;
            let changes: u64 =
                transactions.iter().map(|transaction| transaction.changes.count()).sum();
            sink.deliver(
                &mut Batch { capture: &sink.capture, transactions, player: &mut self.player },
                true,
            )?;
            self.progress.last_rsid += changes as i64;
            (self.progress.last_cscn, self.progress.last_commit_time) =
                (sink.capture.scn(&last), Some(last.time));
            self.progress.complete_at = self.progress.complete_at.max(Some(last.time));
        }
        // The reader keeps the changes of any table that is newer than its configuration.
        self.is_configured &= !sink.capture.has_met_a_stranger();
        self.save_progress(count)?;
        Ok(Some(Written { transactions: count, grown: Vec::new(), halt: None }))
    }
}
