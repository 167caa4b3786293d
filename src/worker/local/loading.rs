//! Loads in a local log-based set.
//!
//! A snapshot sees the transactions that had left the server's list of running ones, which is
//! nearly the order of the WAL. So the worker takes one, decodes on to the head of the log, and puts
//! the load just before the first transaction on the source that the snapshot does not see. In the
//! rare case that it sees a later one, the worker tries again. Nobody is locked out.

use rustc_hash::FxHashSet;

use super::LocalFeed;
use crate::catalog::loads;
use crate::pg::lock::{self, Mode};
use crate::pg::xact::Snapshot;
use crate::pg::{Lsn, Oid, Result, relation, wal};
use crate::store::load::Members;
use crate::store::positions::Clock;
use crate::worker::delivery::{Delivery, Feed, STRIDE, Written, admit};

/// Also writes the transactions before the loads.
pub fn try_load(delivery: &mut Delivery<LocalFeed>) -> Result<Option<Written>> {
    let pending = loads::pending(delivery.set.id)?;
    let mut tables = Vec::new();
    for target in delivery
        .targets
        .iter()
        .filter(|target| pending.iter().any(|request| request.table_id == target.table.id))
    {
        let members = Members::try_lock(target.source)?
            .filter(|_| lock::try_relation(target.tail, Mode::RowExclusive));
        // Where the source is gone, capture is about to hear of it and cancel the request.
        let Some(members) = members.filter(|_| relation::owner_of(target.source).is_some()) else {
            return Ok(None);
        };
        tables.push((target.table.id, members));
    }
    let snapshot = Snapshot::latest();
    let head = wal::end();
    for (_, members) in &tables {
        if !members.are_all()? {
            return Ok(None);
        }
    }
    wal::flush(head);
    let is_through = !delivery.is_stale() && {
        let feed = &mut delivery.feed;
        feed.decoder.decode(head, STRIDE, &mut feed.reader)?
    };
    delivery.feed.leave();
    let sources = tables.iter().map(|(_, members)| members.source).collect();
    let Some((count, next)) = find_cut(delivery, &sources, &snapshot).filter(|_| is_through) else {
        return Ok(None);
    };
    let Some(mut grown) = delivery.write_rows(count)? else { return Ok(None) };
    for (table, members) in &tables {
        grown.extend(delivery.load(*table, next, &mut members.seen_by(&snapshot))?);
    }
    delivery.finish_loads(count, grown).map(Some)
}

/// How many of the waiting transactions come before the load, and the position after it.
fn find_cut(
    delivery: &mut Delivery<LocalFeed>,
    sources: &FxHashSet<Oid>,
    snapshot: &Snapshot,
) -> Option<(usize, Lsn)> {
    let (head, ready) = (delivery.feed.position(), delivery.feed.ready_count(usize::MAX));
    let waiting = &*delivery.feed.queue().waiting();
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
        && count <= ready
        && admit(&delivery.set, &delivery.targets, &waiting[..count]).0 == count
        && Clock::from(&delivery.set).cscn(next) - 1 > delivery.progress.last_cscn;
    is_clean.then_some((count, next))
}
