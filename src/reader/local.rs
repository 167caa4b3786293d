//! The reader of this server's WAL.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::notes::{Message, Note};
use super::{Queue, Spool, Transaction, shapes};
use crate::change::{Commit, Shape};
use crate::pg::decoding::{Author, Committed, Consumer, Images};
use crate::pg::relation::Relation;
use crate::pg::tape::Lifetime;
use crate::pg::xact::{self, Xid};
use crate::pg::{Oid, Result};

#[derive(Default)]
pub struct LocalReader {
    sources: FxHashSet<Oid>,
    /// For Streams, all tables that are known. Rules may take any other from its first change.
    known: Option<FxHashSet<Oid>>,
    /// The tables that transactions have brought under a rule, which they announce only afterwards.
    arrived: FxHashSet<Oid>,
    open: FxHashMap<Xid, Spool>,
    pub queue: Queue,
}

impl LocalReader {
    pub fn set_sources(&mut self, sources: impl Iterator<Item = Oid>, known: Option<Vec<Oid>>) {
        self.known = known.map(FxHashSet::from_iter);
        self.sources = sources.collect();
        if self.open.is_empty() && self.queue.waiting().is_empty() {
            self.arrived.clear();
        }
        shapes::forget(None);
    }

    fn is_source(&self, table: Oid) -> bool {
        self.sources.contains(&table)
            || self.arrived.contains(&table)
            || self.known.as_ref().is_some_and(|known| !known.contains(&table))
    }

    fn shape(&self, table: &Relation) -> Result<Option<Rc<Shape>>> {
        shapes::of(table, |candidate| Ok(self.is_source(candidate)))
    }

    fn spool(&mut self, top: Xid) -> &mut Spool {
        self.open.entry(top).or_insert_with(|| Spool::new(Lifetime::Process))
    }
}

impl Consumer for LocalReader {
    fn row(&mut self, by: Author, table: &Relation, images: Option<Images>) -> Result<()> {
        let Some(shape) = self.shape(table)? else { return Ok(()) };
        let spool = self.spool(by.top);
        if let Some(images) = images {
            return spool.push_row(by.sub, &shape, &images);
        }
        // Only DDL that ran with event triggers off can have let this happen.
        shape.sources.iter().try_for_each(|columns| spool.push_unreadable(by.sub, columns.source))
    }

    fn truncate(&mut self, by: Author, tables: &[Relation]) -> Result<()> {
        let lineages = tables
            .iter()
            .flat_map(|table| table.lineage().into_iter().map(|above| (above, table.oid())));
        let captured: Vec<_> = lineages.filter(|(above, _)| self.is_source(*above)).collect();
        self.spool(by.top).push_truncations(by.sub, captured)
    }

    fn message(&mut self, top: Xid, content: &[u8]) -> Result<()> {
        let Message { subtransaction, note } = Message::from_bytes(content)?;
        let shape = match &note {
            Note::Ddl(_) | Note::End(_) if self.known.is_none() => return Ok(()),
            Note::Event(event) if event.only_capture.is_some() && self.known.is_some() => {
                self.arrived.insert(event.source);
                shapes::forget(None);
                None
            }
            Note::Event(event) if event.is_for_staging || !self.is_source(event.source) => {
                return Ok(());
            }
            Note::Event(event) if event.reshapes => match Relation::open(event.source) {
                Some(source) => self.shape(&source)?,
                None => None,
            },
            _ => None,
        };
        self.spool(top).push_note(subtransaction, note, shape.as_ref())
    }

    fn pause(&mut self, top: Xid) -> Result<()> {
        self.open.get_mut(&top).map_or(Ok(()), Spool::rest)
    }

    fn commit(&mut self, Committed { xid, lsn, time, survivors }: Committed) {
        let Some(mut changes) = self.open.remove(&xid) else {
            return;
        };
        if let Some(survivors) = survivors {
            changes.keep_only(survivors);
        }
        let commit = Commit { position: lsn, time, xid: Some(xact::widen(xid)) };
        self.queue.push(Transaction { commit, changes });
    }

    fn abort(&mut self, top: Xid) {
        self.open.remove(&top);
    }

    fn is_full(&self) -> bool {
        self.queue.is_full()
    }
}
