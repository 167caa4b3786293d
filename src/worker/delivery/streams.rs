//! The sink of a Streams capture: the applies and the propagations of its queue.
//!
//! An apply that is running and has no backlog gets the changes here, in the commit that saves the
//! bookmark. The others get parcels, at a cost that does not depend on how they are doing.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::{Delivery, Feed, Written};
use crate::apply::batch::{self, Transactions};
use crate::apply::{Apply, target};
use crate::catalog::processes::{self, Kind, Process};
use crate::catalog::sets::{self, ChangeSet, Vendor};
use crate::catalog::{parcels, sources};
use crate::change::lcr::SourceTransaction;
use crate::change::{Commit, Contents, Event, Operation};
use crate::parcel::{MOST_TRANSACTIONS, Packer};
use crate::pg::lock::Mode;
use crate::pg::tape::{Lifetime, Player};
use crate::pg::{Oid, Result, setting, xact};
use crate::reader::notes::Note;
use crate::reader::{Spool, Transaction};
use crate::rules::capture::{Capture, Visit};
use crate::worker::shared::{self, NO_SLOT};

pub struct Sink {
    capture: Capture,
    applies: Vec<Rc<Apply>>,
    /// Those that always have workers of their own.
    others: Vec<Process>,
    /// The running processes that have been left something since their workers were last looked for.
    behind: RefCell<Vec<i32>>,
}

impl Sink {
    pub fn load(set: &ChangeSet) -> Result<Option<Self>> {
        let found = (set.vendor == Vendor::Streams).then(|| processes::find_by_id(set.id));
        let Some(process) = found.transpose()?.flatten() else { return Ok(None) };
        target::IS_SHARING.replace(true);
        let all = processes::of_queue(process.queue_id)?.into_iter().filter(Process::gets_captured);
        let (applies, others): (Vec<_>, _) =
            all.partition(|one| one.kind == Kind::Apply && one.parallelism() == 1);
        let applies = applies.into_iter().map(Apply::load).collect::<Result<_>>()?;
        Ok(Some(Self {
            capture: Capture::load(process)?,
            applies,
            others,
            behind: RefCell::default(),
        }))
    }

    /// Whether it has only parcels to make.
    fn only_stores(&self) -> bool {
        self.applies.iter().all(|apply| !apply.process().is_enabled)
    }

    fn deliver(&self, batch: &mut Batch, may_apply: bool) -> Result<()> {
        // Who gets parcels, by the first transaction that goes into them.
        let mut storing = BTreeMap::<usize, Vec<&Process>>::new();
        for apply in &self.applies {
            let process = apply.process();
            let is_ready = may_apply && process.is_enabled && !parcels::exist(process.id)?;
            // What would hold the capture up is left to the apply's own worker.
            let run = || {
                apply.settle_in();
                setting::with(&[(c"lock_timeout", "1s")], || batch::run(apply, batch))
            };
            let done = is_ready.then(run).transpose()?.map_or(0, |outcome| outcome.done);
            storing.entry(done).or_default().push(process);
        }
        for other in &self.others {
            if other.kind == Kind::Propagation {
                parcels::lock_lane(other.id);
            }
            storing.entry(0).or_default().push(other);
        }
        if storing.is_empty() {
            storing.insert(0, vec![&self.capture.client.process]);
        }
        for (first, processes) in storing {
            if batch.store_from(first, &processes)? {
                let running = processes.iter().filter(|one| one.is_enabled && one.gets_captured());
                self.behind.borrow_mut().extend(running.map(|one| one.id));
            }
        }
        Ok(())
    }

    /// Leaves the applies a record for each table. The worker is about to exit, which has theirs started.
    pub fn mark_gap(&self, commit: Commit, cause: &str) -> Result<()> {
        let mut changes = Spool::new(Lifetime::Transaction);
        let local = sources::of_set(self.capture.client.process.id)?.into_iter();
        let local = local.map(|source| {
            Event::local(source, Operation::Skip, cause.to_owned(), Contents::Unknown)
        });
        let remote = self.capture.remote_names.keys();
        for event in local.chain(remote.map(|source| {
            Event::new(*source, Operation::Skip, cause.to_owned(), Contents::Unknown)
        })) {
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
    /// Returns whether there was anything to store.
    fn store_from(&mut self, first: usize, processes: &[&Process]) -> Result<bool> {
        let (ids, mut last): (Vec<i64>, _) =
            (processes.iter().map(|one| one.id.into()).collect(), (0, 0));
        let mut packer = Packer::new(|part| parcels::add(&ids, &mut last, &part));
        for index in first..self.count() {
            xact::with_snapshot(|| self.replay(index, &mut |message| packer.push(message)))?;
            packer.end_transaction()?;
        }
        packer.flush()?;
        Ok(last != (0, 0))
    }
}

impl Transactions for Batch<'_> {
    fn count(&self) -> usize {
        self.transactions.len()
    }

    fn commit_scn(&self, index: usize) -> Option<i64> {
        Some(self.capture.scn(&self.transactions[index].commit))
    }

    fn describe(&self, index: usize) -> SourceTransaction {
        self.capture.describe(&self.transactions[index].commit)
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
        let all = sink.applies.iter().map(|apply| apply.process()).chain(&sink.others);
        let mut ids = all.map(|one| one.id).chain([self.set.id]);
        if !ids.all(|id| sets::key(id).try_lock(Mode::Share)) || self.is_stale() {
            return Ok(None);
        }
        let count =
            self.feed.ready_count(MOST_TRANSACTIONS * if sink.only_stores() { 8 } else { 1 });
        let transactions = &mut self.feed.queue().waiting()[..count];
        super::save_layouts(self.set.id, transactions)?;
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
