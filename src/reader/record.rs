//! A transaction's changes as a record: bytes that can be read with no catalog of their time.
//!
//! A record is a series of entries, each a letter and then its items. An item is a length and as many
//! bytes, or -1 for NULL. A shape is a [`Description`] in JSON, and comes before its first use. A note
//! has its shape's number or -1, and is JSON. A row has its shape's number, and then the old values,
//! the new ones or both, each as a table stores it.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Spool;
use super::notes::Note;
use crate::change::{Change, Event, Shape, SourceColumns};
use crate::pg::decoding::Images;
use crate::pg::memory::Arena;
use crate::pg::stored::RowBuilder;
use crate::pg::tape::{Lifetime, Player};
use crate::pg::text::QualifiedName;
use crate::pg::types::{self, Type};
use crate::pg::{Error, Oid, Result};

/// A record is stored in parts of at most this many bytes.
const PART: usize = 256 * 1024;

const SHAPE: u8 = b'S';
const NOTE: u8 = b'N';
const INSERT: u8 = b'I';
const UPDATE: u8 = b'U';
const DELETE: u8 = b'D';

/// Tables and types go by OID, which a change of name leaves alone, and have their names beside.
#[derive(Serialize, Deserialize)]
struct Description {
    types: Vec<(Oid, String)>,
    sources: Vec<SourceColumns>,
}

/// Writes the records of many transactions, within one of ours.
pub struct Encoder {
    names: FxHashMap<Oid, QualifiedName>,
    /// Each entry holds its shape, so that no other can get the same address.
    descriptions: FxHashMap<*const Shape, (Rc<Shape>, Vec<u8>)>,
    arena: Arena,
}

struct Output<'a> {
    part: Vec<u8>,
    store: &'a mut dyn FnMut(&[u8]) -> Result<()>,
}

impl Output<'_> {
    fn put(&mut self, mut bytes: &[u8]) -> Result<()> {
        while let Some(head) = bytes.split_off(..PART - self.part.len()) {
            self.part.extend_from_slice(head);
            (self.store)(&self.part)?;
            self.part.clear();
        }
        self.part.extend_from_slice(bytes);
        Ok(())
    }

    fn put_number(&mut self, number: Option<usize>) -> Result<()> {
        self.put(&number.map_or(-1, |number| number as i32).to_be_bytes())
    }

    fn put_item(&mut self, item: Option<&[u8]>) -> Result<()> {
        self.put_number(item.map(<[u8]>::len))?;
        self.put(item.unwrap_or_default())
    }
}

impl Encoder {
    /// `names` are those of the sources.
    pub fn new(names: FxHashMap<Oid, QualifiedName>) -> Self {
        Self { names, descriptions: FxHashMap::default(), arena: Arena::for_transaction() }
    }

    fn describe(&mut self, shape: &Rc<Shape>) -> Result<&[u8]> {
        if !self.descriptions.contains_key(&Rc::as_ptr(shape)) {
            let types =
                (**shape).as_ref().types().iter().map(|oid| (*oid, Type::plain(*oid).to_string()));
            let named = |columns: &SourceColumns| SourceColumns {
                name: columns.name.clone().or_else(|| self.names.get(&columns.source).cloned()),
                ..columns.clone()
            };
            let description = Description {
                types: types.collect(),
                sources: shape.sources.iter().map(named).collect(),
            };
            self.descriptions
                .insert(Rc::as_ptr(shape), (Rc::clone(shape), serde_json::to_vec(&description)?));
        }
        Ok(&self.descriptions[&Rc::as_ptr(shape)].1)
    }

    /// Gives `store` the parts of the record, in order.
    pub fn encode(
        &mut self,
        changes: &mut Spool,
        player: &mut Player,
        store: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut output = Output { part: Vec::new(), store };
        let mut numbers = FxHashMap::default();
        changes.replay(player, |change| {
            let (kind, shape, note, rows) = match change {
                Change::Row { shape, old: None, new } => (INSERT, Some(shape), None, [None, new]),
                Change::Row { shape, old, new: None } => (DELETE, Some(shape), None, [old, None]),
                Change::Row { shape, old, new } => (UPDATE, Some(shape), None, [old, new]),
                Change::Statement(statement) => {
                    (NOTE, None, Some(Note::Statement(statement)), [None; 2])
                }
                Change::Ddl(lcr) => (NOTE, None, Some(Note::Ddl(lcr)), [None; 2]),
                Change::End(ending) => (NOTE, None, Some(Note::End(ending)), [None; 2]),
                // A layout is for the stream, which will have moved on.
                Change::Event { event, shape } => {
                    (NOTE, shape, Some(Note::Event(Event { layout: None, ..event })), [None; 2])
                }
            };
            if let Some(shape) = shape.filter(|shape| !numbers.contains_key(&Rc::as_ptr(shape))) {
                numbers.insert(Rc::as_ptr(shape), numbers.len());
                output.put(&[SHAPE])?;
                output.put_item(Some(self.describe(shape)?))?;
            }
            output.put(&[kind])?;
            output.put_number(shape.map(|shape| numbers[&Rc::as_ptr(shape)]))?;
            if let Some(note) = note {
                output.put_item(Some(&note.to_bytes()?))?;
            }
            let width = shape.map_or(0, |shape| (**shape).as_ref().types().len());
            for row in rows.into_iter().flatten() {
                (0..width).try_for_each(|position| {
                    output.put_item(row.stored(position, &self.arena).as_deref())
                })?;
            }
            self.arena.reset();
            Ok(())
        })?;
        if output.part.is_empty() { Ok(()) } else { (output.store)(&output.part) }
    }
}

/// A shape, and for each position whether its type has been dropped.
type Known = Rc<(Rc<Shape>, Vec<bool>)>;

/// Reads the records of many transactions, within one of ours.
pub struct Decoder {
    /// By their descriptions.
    shapes: FxHashMap<Vec<u8>, Known>,
    arena: Arena,
}

struct Input<'a> {
    part: Vec<u8>,
    taken: usize,
    fetch: &'a mut dyn FnMut() -> Result<Option<Vec<u8>>>,
}

fn damaged() -> Error {
    Error::new(crate::pg::SqlState::ERRCODE_DATA_CORRUPTED, "a record of changes is damaged")
}

impl Input<'_> {
    fn has_more(&mut self) -> Result<bool> {
        if self.taken == self.part.len() {
            (self.part, self.taken) = ((self.fetch)()?.unwrap_or_default(), 0);
        }
        Ok(!self.part.is_empty())
    }

    fn take(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(length).map_err(|_| Error::out_of_memory())?;
        while bytes.len() < length {
            self.has_more()?.then_some(()).ok_or_else(damaged)?;
            let count = (length - bytes.len()).min(self.part.len() - self.taken);
            bytes.extend_from_slice(&self.part[self.taken..][..count]);
            self.taken += count;
        }
        Ok(bytes)
    }

    fn take_number(&mut self) -> Result<Option<usize>> {
        let bytes = self.take(4)?.try_into().map_err(|_| damaged())?;
        Ok(usize::try_from(i32::from_be_bytes(bytes)).ok())
    }

    fn take_item(&mut self) -> Result<Option<Vec<u8>>> {
        self.take_number()?.map(|length| self.take(length)).transpose()
    }
}

impl Decoder {
    pub fn new() -> Self {
        Self { shapes: FxHashMap::default(), arena: Arena::for_transaction() }
    }

    fn shape(&mut self, json: Vec<u8>) -> Result<Known> {
        if let Some(known) = self.shapes.get(&json) {
            return Ok(Rc::clone(known));
        }
        let Description { types, sources } = serde_json::from_slice(&json)?;
        // Of a value whose type is gone, a writer asks only whether there was one.
        let (types, are_gone) = types
            .into_iter()
            .map(|(oid, _)| match Type::plain(oid).exists() {
                true => (Type::plain(oid), false),
                false => (Type::plain(types::BOOLOID), true),
            })
            .unzip();
        let shape = Shape::of_types(types, sources);
        Ok(Rc::clone(self.shapes.entry(json).or_insert(Rc::new((Rc::new(shape), are_gone)))))
    }

    /// `fetch` gives the parts of one record, in order.
    pub fn decode(&mut self, fetch: &mut dyn FnMut() -> Result<Option<Vec<u8>>>) -> Result<Spool> {
        let mut input = Input { part: Vec::new(), taken: 0, fetch };
        let (mut spool, mut shapes) = (Spool::new(Lifetime::Process), Vec::new());
        while input.has_more()? {
            let kind = input.take(1)?[0];
            if kind == SHAPE {
                shapes.push(self.shape(input.take_item()?.ok_or_else(damaged)?)?);
                continue;
            }
            let known = input
                .take_number()?
                .map(|number| shapes.get(number).ok_or_else(damaged))
                .transpose()?;
            if kind == NOTE {
                let note = Note::from_bytes(&input.take_item()?.ok_or_else(damaged)?)?;
                spool.push_note(0, note, known.map(|known| &known.0))?;
                continue;
            }
            let (shape, are_gone) = &**known.ok_or_else(damaged)?;
            let mut read = |is_new| {
                let (mut row, row_type) = (RowBuilder::default(), (**shape).as_ref());
                for is_gone in are_gone {
                    let value = input.take_item()?;
                    let value = value
                        .as_deref()
                        .map(|value| if *is_gone { &[0; size_of::<usize>()] } else { value });
                    row.push(row_type, value, is_new, &self.arena)?;
                }
                row.finish(row_type, &self.arena)
            };
            let old = (kind != INSERT).then(|| read(false)).transpose()?;
            let new = (kind != DELETE).then(|| read(true)).transpose()?;
            spool.push_row(0, shape, &Images { old, new })?;
            self.arena.reset();
        }
        Ok(spool)
    }
}
