//! The synchronous reader: what triggers report in a backend, kept until its transaction ends.

use std::rc::Rc;

use super::notes::{Note, StatementTracker};
use super::spool::{Mark, Spool};
use crate::change::{Event, Shape};
use crate::pg::decoding::Images;
use crate::pg::tape::Lifetime;
use crate::pg::{Local, Oid, Result, xact};

struct Pending {
    spool: Spool,
    /// Where each subtransaction that wrote began, in rising order.
    savepoints: Vec<(u32, Mark)>,
    statements: StatementTracker,
    /// What a running TRUNCATE is about to empty: its subtransaction, a source, and a table in it.
    truncating: Vec<(u32, Oid, Oid)>,
}

static PENDING: Local<Option<Box<Pending>>> = Local::new(None);
/// An empty one, whose memory the next transaction uses.
static SPARE: Local<Option<Box<Pending>>> = Local::new(None);

/// A rollback removes changes from the spool, so they need no tag.
const UNTAGGED: u32 = 0;

fn record(with_statement: bool, push: impl FnOnce(&mut Pending) -> Result<()>) -> Result<()> {
    PENDING.with(|pending| {
        let pending = pending.get_or_insert_with(|| {
            SPARE.take().unwrap_or_else(|| {
                Box::new(Pending {
                    spool: Spool::new(Lifetime::Transaction),
                    savepoints: Vec::new(),
                    statements: StatementTracker::NEW,
                    truncating: Vec::new(),
                })
            })
        });
        let subtransaction = xact::subtransaction();
        if pending.savepoints.last().is_none_or(|(last, _)| *last < subtransaction) {
            pending.savepoints.push((subtransaction, pending.spool.mark()));
        }
        if with_statement && let Some(note) = pending.statements.next_note() {
            pending.spool.push_note(UNTAGGED, note, None)?;
        }
        push(pending)
    })
}

pub fn record_row(shape: &Rc<Shape>, images: &Images, with_statement: bool) -> Result<()> {
    record(with_statement, |pending| pending.spool.push_row(UNTAGGED, shape, images))
}

/// Notes that `table`, which is `source` or a partition of it, is about to be emptied.
pub fn expect_truncation(source: Oid, table: Oid) -> Result<()> {
    record(false, |pending| {
        pending.truncating.push((xact::subtransaction(), source, table));
        Ok(())
    })
}

/// Records the expected truncations, which have now happened.
pub fn record_truncations() -> Result<()> {
    if PENDING.with(|pending| pending.as_ref().is_none_or(|pending| pending.truncating.is_empty()))
    {
        return Ok(());
    }
    record(true, |pending| {
        let all = std::mem::take(&mut pending.truncating);
        let tables = all.iter().map(|(_, source, table)| (*source, *table));
        pending.spool.push_truncations(UNTAGGED, tables.collect())
    })
}

pub fn record_event(event: Event, shape: Option<&Rc<Shape>>) -> Result<()> {
    record(true, |pending| pending.spool.push_note(UNTAGGED, Note::Event(event), shape))
}

pub(super) fn record_ending(ending: &crate::change::Ending) -> Result<()> {
    match PENDING.with(|pending| pending.is_some()) {
        true => record(false, |pending| {
            pending.spool.push_note(UNTAGGED, Note::End(ending.clone()), None)
        }),
        false => Ok(()),
    }
}

/// Forgets what `subtransaction` and later ones recorded.
pub fn roll_back_to(subtransaction: u32) {
    PENDING.with(|pending| {
        let Some(pending) = pending else { return };
        let first = pending.savepoints.partition_point(|(began, _)| *began < subtransaction);
        if let Some((_, mark)) = pending.savepoints.get(first) {
            pending.spool.rewind(*mark);
            pending.savepoints.truncate(first);
            pending.statements = StatementTracker::NEW;
            pending.truncating.retain(|(began, ..)| *began < subtransaction);
        }
    });
}

/// Has `deliver` write what the transaction has recorded. Code on a change table, run as that is
/// written, could itself change a source, so there may be more afterwards.
pub fn drain(mut deliver: impl FnMut(&mut Spool) -> Result<()>) -> Result<()> {
    while let Some(mut pending) = PENDING.take() {
        if pending.spool.count() > 0 {
            deliver(&mut pending.spool)?;
        }
        pending.spool.clear();
        pending.savepoints.clear();
        pending.statements = StatementTracker::NEW;
        pending.truncating.clear();
        SPARE.replace(Some(pending));
    }
    Ok(())
}

pub fn discard() {
    PENDING.take();
}
