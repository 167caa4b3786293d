//! Loads in a log-based set.
//!
//! A snapshot sees the transactions that had left the server's list of running ones, which is
//! nearly the order of the WAL. So the worker takes one, decodes on to the head of the log, and puts
//! the load just before the first transaction on the source that the snapshot does not see. In the
//! rare case that it sees a later one, the worker tries again. Nobody is locked out.

use rustc_hash::FxHashSet;

use super::{Delivery, STRIDE, Written, admission};
use crate::catalog::loads;
use crate::pg::lock::{self, Mode};
use crate::pg::xact::Snapshot;
use crate::pg::{Lsn, Oid, Result, relation, wal};
use crate::store::load::{self, Cut, Members};
use crate::store::positions::Clock;

impl Delivery {
    /// Within a transaction that has not written yet, serves the requests for loads and writes the
    /// transactions before them. `None` if this is not the moment.
    pub(super) fn try_load(&mut self) -> Result<Option<Written>> {
        let pending = loads::pending(self.set.id)?;
        let mut tables = Vec::new();
        for target in self
            .targets
            .iter()
            .filter(|target| pending.iter().any(|request| request.table_id == target.table.id))
        {
            let members = Members::try_lock(target.source)?
                .filter(|_| lock::try_relation(target.tail, Mode::RowExclusive));
            // Where the source is gone, capture is about to hear of it and cancel the request.
            let Some(members) = members.filter(|_| relation::owner_of(target.source).is_some())
            else {
                return Ok(None);
            };
            tables.push((target.table.id, target.source, members));
        }
        let snapshot = Snapshot::latest();
        let head = wal::end();
        for (_, source, members) in &tables {
            if !members.are_all_of(*source)? {
                return Ok(None);
            }
        }
        wal::flush(head);
        let is_through = !self.is_stale() && self.decoder.decode(head, STRIDE, &mut self.reader)?;
        self.decoder.leave();
        let sources = tables.iter().map(|(_, source, _)| *source).collect();
        let Some((count, next)) = self.find_cut(&sources, &snapshot).filter(|_| is_through) else {
            return Ok(None);
        };
        let Some(targets) = self.lock_targets(count) else { return Ok(None) };

        let mut grown = self.write_rows(count, &targets)?;
        // Records are aligned, so no commit has this position.
        let position = Lsn(next.0 - 1);
        // The transactions just written may have added requests.
        let pending = loads::pending(self.set.id)?;
        for requests in pending.chunk_by(|a, b| a.table_id == b.table_id) {
            if let Some((table, _, members)) =
                tables.iter().find(|(table, ..)| *table == requests[0].table_id)
            {
                let cut = Cut { position, last_rsid: self.progress.last_rsid, snapshot: &snapshot };
                let (last_rsid, growth) = load::run(*table, requests, members, &cut)?;
                self.progress.last_rsid = last_rsid;
                self.progress.last_cscn = Clock::from(&self.set).cscn(position);
                grown.extend(growth);
            }
        }
        self.save_progress(count)?;
        self.is_load_due = !loads::pending(self.set.id)?.is_empty();
        Ok(Some(Written { transactions: count, grown, halt: None }))
    }

    /// How many of the waiting transactions come before the load, and the position after it.
    fn find_cut(&mut self, sources: &FxHashSet<Oid>, snapshot: &Snapshot) -> Option<(usize, Lsn)> {
        let head = self.decoder.position();
        let waiting = &*self.reader.committed();
        let on_sources = || {
            let all = waiting.iter().enumerate();
            all.filter(|(_, transaction)| {
                transaction.changes.sources().any(|source| sources.contains(&source))
            })
        };
        let count = on_sources()
            .find(|(_, transaction)| !transaction.is_seen_by(snapshot))
            .map_or(waiting.len(), |(index, _)| index);
        let next = waiting.get(count).map_or(head, |next| next.commit.position);
        let is_clean = !on_sources()
            .any(|(index, transaction)| index > count && transaction.is_seen_by(snapshot))
            && admission::admit(&self.set, &self.targets, &waiting[..count]).0 == count
            && Clock::from(&self.set).cscn(next) - 1 > self.progress.last_cscn;
        is_clean.then_some((count, next))
    }
}
