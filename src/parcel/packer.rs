//! Making parcels of messages.

use std::rc::Rc;

use bytes::BufMut;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::{FULL, Form, HEADER, MOST_TRANSACTIONS, NULL, PART_SIZE, ROW, UNCHANGED};
use crate::catalog::parcels::{Label, Packed};
use crate::change::lcr::{Header, RowLcr, SourceTransaction};
use crate::pg::row::Row;
use crate::pg::types::{TEXTOID, Type};
use crate::pg::wire::{Encoding, Sender};
use crate::pg::{Result, memory, setting, text};
use crate::rules::message::{Images, Message, Outline};

fn put_item(output: &mut Vec<u8>, item: Option<&[u8]>) {
    output.put_i32(item.map_or(NULL, |item| item.len() as i32));
    output.put_slice(item.unwrap_or_default());
}

fn put_json(output: &mut Vec<u8>, value: &impl Serialize) -> Result<()> {
    put_item(output, Some(&text::to_server(&serde_json::to_string(value)?)));
    Ok(())
}

/// How the rows of one outline are written.
struct Plan {
    number: u32,
    /// The position of each value. Those without a sender go as text.
    columns: Vec<(usize, Option<Sender>)>,
}

impl Plan {
    /// `None` unless the outline's two sides have the same columns.
    fn of(outline: &Outline, row: Row, number: u32) -> Option<(Self, Form)> {
        let RowLcr { old, new, .. } = &outline.lcr;
        let units = if old.is_empty() { new } else { old };
        (!units.is_empty() && (new.is_empty() || new == units)).then_some(())?;
        let positions: Vec<_> = units.iter().map(Outline::position).collect::<Option<_>>()?;
        let columns: Vec<_> =
            positions.iter().map(|at| (*at, Sender::of(row.type_at(*at)))).collect();
        let mut lcr = outline.lcr.clone();
        for (position, unit) in lcr.old.iter_mut().enumerate().chain(lcr.new.iter_mut().enumerate())
        {
            *unit = Outline::unit(&unit.column, unit.value.type_name.clone(), position);
        }
        let carrier = |(position, sender): &(_, Option<_>)| match sender {
            Some(_) => row.type_at(*position),
            None => Type::plain(TEXTOID),
        };
        let types = columns.iter().map(carrier).collect();
        Some((Self { number, columns }, Form { lcr, types }))
    }

    fn put_row(&mut self, output: &mut Vec<u8>, Images { old, new, arena, .. }: Images) {
        for (row, before) in [(old, None), (new, old)] {
            let Some(row) = row else { continue };
            for (position, sender) in &mut self.columns {
                let value = row.get(*position, arena);
                match sender {
                    _ if before.is_some_and(|before| !before.differs(row, *position, arena)) => {
                        output.put_i32(UNCHANGED)
                    }
                    Some(sender) => put_item(output, sender.send(value, arena)),
                    None => put_item(
                        output,
                        value.to_text(arena).as_deref().map(text::to_server).as_deref(),
                    ),
                }
            }
        }
    }
}

/// Collects transactions, or fragments of one, into parts.
#[derive(Default)]
pub struct PartBuilder {
    /// Each entry holds its outline, so that no other can get the same address.
    plans: FxHashMap<*const Outline, (Rc<Outline>, Option<Plan>)>,
    forms: Vec<u8>,
    form_count: u32,
    has_full: bool,
    /// The fragments that have been closed.
    fragments: Vec<u8>,
    label: Label,
    entries: Vec<u8>,
}

impl PartBuilder {
    #[inline]
    pub fn push(&mut self, message: Message) -> Result<()> {
        if let Message::Outlined(outline, images) = &message
            && let Some(row) = images.old.or(images.new)
        {
            if !self.plans.contains_key(&Rc::as_ptr(outline)) {
                let (plan, form) = Plan::of(outline, row, self.form_count).unzip();
                form.iter().try_for_each(|form| put_json(&mut self.forms, form))?;
                self.form_count += u32::from(plan.is_some());
                self.plans.insert(Rc::as_ptr(outline), (Rc::clone(outline), plan));
            }
            if let Some((_, Some(plan))) = self.plans.get_mut(&Rc::as_ptr(outline)) {
                let entries = &mut self.entries;
                if !images.is_plain {
                    let mut header = Header::default();
                    (images.complete)(&mut header);
                    entries.put_u8(HEADER);
                    put_json(entries, &header)?;
                }
                entries.put_u8(ROW);
                entries.put_u32(plan.number);
                entries.put_u64(images.number);
                let has_text = plan.columns.iter().any(|(_, sender)| sender.is_none());
                let mut put = || {
                    Encoding::here().within(|| plan.put_row(entries, *images));
                    Ok(())
                };
                return if has_text { setting::with(&setting::FIXED_FORMATS, put) } else { put() };
            }
        }
        self.has_full = true;
        self.entries.put_u8(FULL);
        memory::briefly(|| put_json(&mut self.entries, &message.into_full()?))
    }

    pub fn has_open_entries(&self) -> bool {
        !self.entries.is_empty()
    }

    /// Makes a fragment of the messages since the last.
    pub fn close(&mut self, transaction: &SourceTransaction) {
        let SourceTransaction { source_database, source_id, commit_scn, commit_time } = transaction;
        for name in [source_database, source_id] {
            put_item(&mut self.fragments, name.as_deref().map(text::to_server).as_deref());
        }
        for number in [*commit_scn, commit_time.map(|time| time.0)] {
            put_item(
                &mut self.fragments,
                number.map(i64::to_be_bytes).as_ref().map(|bytes| &bytes[..]),
            );
        }
        put_item(&mut self.fragments, Some(&self.entries));
        self.entries.clear();
        if self.label.transactions == 0 {
            (self.label.first_scn, self.label.first_time) = (*commit_scn, *commit_time);
        }
        self.label.transactions += 1;
    }

    /// Makes a part of the fragments that have been closed.
    pub fn take(&mut self, continues: bool) -> Result<Packed> {
        let mut bytes = Vec::with_capacity(64 + self.forms.len() + self.fragments.len());
        put_item(&mut bytes, Some(Encoding::here().name().as_bytes()));
        bytes.put_u8(self.has_full.into());
        bytes.put_u32(self.form_count);
        bytes.put_slice(&self.forms);
        bytes.append(&mut self.fragments);
        self.has_full &= self.has_open_entries();
        let label = Label { continues, ..std::mem::take(&mut self.label) };
        Ok(Packed { label, data: super::compress(&bytes)? })
    }
}

/// Cuts a stream of transactions into parcels, and gives `store` their parts in order.
pub struct Packer<S> {
    builder: PartBuilder,
    store: S,
    /// The transaction that is being added, once it has had a message.
    open: Option<SourceTransaction>,
    /// Whether parts of it have been stored.
    is_split: bool,
}

impl<S: FnMut(Packed) -> Result<()>> Packer<S> {
    pub fn new(store: S) -> Self {
        Self { builder: PartBuilder::default(), store, open: None, is_split: false }
    }

    #[inline]
    pub fn push(&mut self, message: Message) -> Result<()> {
        if self.builder.entries.len() >= PART_SIZE {
            self.flush()?;
            self.open.iter().for_each(|open| self.builder.close(open));
            self.flush()?;
            self.is_split = true;
        }
        if self.open.is_none() {
            self.open = Some(message.transaction());
        }
        self.builder.push(message)
    }

    pub fn end_transaction(&mut self) -> Result<()> {
        self.open.take().inspect(|open| self.builder.close(open));
        let PartBuilder { fragments, label, .. } = &self.builder;
        if self.is_split
            || fragments.len() >= PART_SIZE
            || label.transactions as usize == MOST_TRANSACTIONS
        {
            self.flush()?;
        }
        self.is_split = false;
        Ok(())
    }

    /// Stores the transactions that have ended.
    pub fn flush(&mut self) -> Result<()> {
        match self.builder.label.transactions {
            0 => Ok(()),
            _ => (self.store)(self.builder.take(self.is_split)?),
        }
    }
}
