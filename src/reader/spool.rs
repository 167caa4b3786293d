//! The changes of one transaction, kept until it ends.

use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::notes::Note;
use crate::change::{Change, Contents, Ending, Event, Operation, Shape};
use crate::pg::decoding::Images;
use crate::pg::tape::{self, Entry, Lifetime, Player, Tape};
use crate::pg::xact::Xid;
use crate::pg::{Oid, Result, relation};

/// Each change is tagged with its subtransaction.
pub struct Spool {
    tape: Tape<Shape>,
    /// Sorted. Where it is set, only changes with these tags count.
    survivors: Option<Vec<Xid>>,
    /// Copies of the events on the tape.
    events: Vec<(Xid, Event)>,
    /// The same for endings.
    endings: Vec<(Xid, Ending)>,
    count: u64,
}

/// A place that a spool can go back to.
#[derive(Clone, Copy)]
pub struct Mark {
    tape: tape::Mark,
    events: usize,
    endings: usize,
    count: u64,
}

impl Spool {
    pub fn new(lifetime: Lifetime) -> Self {
        Self {
            tape: Tape::new(lifetime),
            survivors: None,
            events: Vec::new(),
            endings: Vec::new(),
            count: 0,
        }
    }

    pub fn push_row(&mut self, tag: Xid, shape: &Rc<Shape>, images: &Images) -> Result<()> {
        self.count += 1;
        self.tape.push_rows(tag, shape, images)
    }

    pub fn push_note(&mut self, tag: Xid, note: Note, shape: Option<&Rc<Shape>>) -> Result<()> {
        self.tape.push_note(tag, shape, &note.to_bytes()?)?;
        self.count += u64::from(matches!(
            note,
            Note::Event(_) | Note::Ddl(_) | Note::End(Ending::Creation(..))
        ));
        match note {
            Note::Event(event) => self.events.push((tag, event)),
            Note::End(ending) => self.endings.push((tag, ending)),
            Note::Statement(_) | Note::Ddl(_) => {}
        }
        Ok(())
    }

    /// Records one TRUNCATE. `tables` are the emptied tables, each after a source that it is in.
    pub fn push_truncations(&mut self, tag: Xid, tables: Vec<(Oid, Oid)>) -> Result<()> {
        let emptied: FxHashSet<Oid> = tables.iter().map(|(_, table)| *table).collect();
        let mut reported = FxHashSet::default();
        for (source, table) in tables.into_iter().filter(|(source, _)| reported.insert(*source)) {
            let (operation, contents, named) = match emptied.contains(&source) {
                true => (Operation::Truncate, Contents::Emptied, source),
                false => (Operation::TruncatePartition, Contents::PartitionRemoved, table),
            };
            let statement = format!("TRUNCATE {}", relation::display(named));
            self.push_note(
                tag,
                Note::Event(Event::local(source, operation, statement, contents)),
                None,
            )?;
        }
        Ok(())
    }

    /// Records a change whose old row is not whole in the log.
    pub fn push_unreadable(&mut self, tag: Xid, source: Oid) -> Result<()> {
        let is_known = |(by, event): &(Xid, Event)| {
            *by == tag && event.source == source && event.operation == Operation::Skip
        };
        if self.events.iter().any(is_known) {
            return Ok(());
        }
        let cause = "rows were changed without REPLICA IDENTITY FULL".to_owned();
        self.push_note(
            tag,
            Note::Event(Event::local(source, Operation::Skip, cause, Contents::Unknown)),
            None,
        )
    }

    /// How many rows and events there are, at most.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// In bytes.
    pub fn size(&self) -> usize {
        self.tape.size()
    }

    /// The captured tables that the changes concern, perhaps with repeats.
    pub fn sources(&self) -> impl Iterator<Item = Oid> {
        let of_rows = self.tape.shapes().iter().flat_map(|shape| &shape.sources);
        of_rows.map(|columns| columns.source).chain(self.events().map(|event| event.source))
    }

    pub fn events(&self) -> impl Iterator<Item = &Event> {
        let kept = self.events.iter().filter(|(tag, _)| survives(self.survivors.as_deref(), *tag));
        kept.map(|(_, event)| event)
    }

    /// What each [`Change::End`] will have.
    pub fn endings(&self) -> Vec<Ending> {
        let kept = self.endings.iter().filter(|(tag, _)| survives(self.survivors.as_deref(), *tag));
        kept.map(|(_, ended)| ended.clone()).collect()
    }

    pub fn rest(&mut self) -> Result<()> {
        self.tape.rest()
    }

    pub fn clear(&mut self) {
        self.tape.clear();
        self.events.clear();
        self.endings.clear();
        (self.survivors, self.count) = (None, 0);
    }

    pub fn mark(&self) -> Mark {
        Mark {
            tape: self.tape.mark(),
            events: self.events.len(),
            endings: self.endings.len(),
            count: self.count,
        }
    }

    pub fn rewind(&mut self, mark: Mark) {
        self.tape.rewind(mark.tape);
        self.events.truncate(mark.events);
        self.endings.truncate(mark.endings);
        self.count = mark.count;
    }

    pub fn keep_only(&mut self, mut survivors: Vec<Xid>) {
        survivors.sort_unstable();
        self.survivors = Some(survivors);
    }

    pub fn replay(
        &mut self,
        player: &mut Player,
        mut visit: impl FnMut(Change) -> Result<()>,
    ) -> Result<()> {
        let survivors = self.survivors.as_deref();
        self.tape.play(
            player,
            |tag| survives(survivors, tag),
            |entry| {
                visit(match entry {
                    Entry::Rows { shape, old, new } => Change::Row { shape, old, new },
                    Entry::Note { shape, content } => match Note::from_bytes(content)? {
                        Note::Statement(statement) => Change::Statement(statement),
                        Note::Event(event) => Change::Event { event, shape },
                        Note::Ddl(lcr) => Change::Ddl(lcr),
                        Note::End(ending) => Change::End(ending),
                    },
                })
            },
        )
    }
}

fn survives(survivors: Option<&[Xid]>, tag: Xid) -> bool {
    survivors.is_none_or(|survivors| survivors.binary_search(&tag).is_ok())
}
