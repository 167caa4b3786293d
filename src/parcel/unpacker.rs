//! Reading parcels. They may come from another server, so nothing in them is taken on trust.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;

use bytes::Buf;
use serde::de::DeserializeOwned;

use super::{FULL, Form, HEADER, NULL, ROW, UNCHANGED, damaged};
use crate::change::lcr::{Header, SourceTransaction};
use crate::pg::memory::Arena;
use crate::pg::row::RowType;
use crate::pg::wire::{Encoding, RowReader, Sent, Values};
use crate::pg::{Result, Timestamp, memory};
use crate::rules::capture::Visit;
use crate::rules::message::{Images, Message, Outline};

const MOST_REMEMBERED: usize = 10_000;

#[inline]
fn take_value<'a>(input: &mut &'a [u8]) -> Result<Sent<'a>> {
    match input.try_get_i32().map_err(|_| damaged())? {
        NULL => Ok(Sent::Null),
        UNCHANGED => Ok(Sent::Unchanged),
        length => input.split_off(..length as usize).map(Sent::Binary).ok_or_else(damaged),
    }
}

fn take_item<'a>(input: &mut &'a [u8]) -> Result<Option<&'a [u8]>> {
    Ok(match take_value(input)? {
        Sent::Binary(bytes) => Some(bytes),
        _ => None,
    })
}

fn take_number(input: &mut &[u8]) -> Result<Option<i64>> {
    let bytes = take_item(input)?.map(|bytes| bytes.try_into().map_err(|_| damaged()));
    Ok(bytes.transpose()?.map(i64::from_be_bytes))
}

fn take_text(input: &mut &[u8], encoding: Encoding) -> Result<Option<String>> {
    take_item(input)?.map(|bytes| encoding.read(bytes)).transpose()
}

fn take_json<T: DeserializeOwned>(input: &mut &[u8], encoding: Encoding) -> Result<T> {
    Ok(serde_json::from_str(&take_text(input, encoding)?.ok_or_else(damaged)?)?)
}

/// How the rows of one form are read.
struct Reading {
    outline: Rc<Outline>,
    row_type: RowType,
    reader: RefCell<RowReader>,
}

impl Reading {
    fn of(Form { lcr, types }: Form) -> Result<Self> {
        const MOST_COLUMNS: usize = 1600;
        let has_place =
            |unit| Outline::position(unit).is_some_and(|position| position < types.len());
        let sides = match lcr.header.command_type.as_str() {
            "INSERT" => (true, false),
            "DELETE" => (false, true),
            _ => (false, false),
        };
        let is_sound = types.len() <= MOST_COLUMNS
            && sides == (lcr.old.is_empty(), lcr.new.is_empty())
            && lcr.old.iter().chain(&lcr.new).all(has_place)
            && types.iter().all(|one| one.is_portable());
        let row_type = RowType::of_types(is_sound.then_some(types).ok_or_else(damaged)?);
        Ok(Self { outline: Outline::new(lcr), reader: RowReader::new(&row_type).into(), row_type })
    }
}

/// Keeps the forms that it has met, and with them what rules have made of those.
#[derive(Default)]
pub struct Unpacker(HashMap<String, Rc<Reading>>);

pub struct Part {
    bytes: Vec<u8>,
    encoding: Encoding,
    readings: Vec<Rc<Reading>>,
    /// Whether it has messages that no outline describes.
    pub has_full: bool,
    pub transactions: Vec<SourceTransaction>,
    /// Where each one's entries are.
    places: Vec<Range<usize>>,
}

impl Unpacker {
    pub fn open(&mut self, data: &[u8]) -> Result<Part> {
        let bytes = super::decompress(data)?;
        let input = &mut &bytes[..];
        let encoding = Encoding::named(&take_text(input, Encoding::here())?.unwrap_or_default())?;
        let has_full = input.try_get_u8().map_err(|_| damaged())? != 0;
        if self.0.len() > MOST_REMEMBERED {
            self.0.clear();
        }
        let mut readings = Vec::new();
        for _ in 0..input.try_get_u32().map_err(|_| damaged())? {
            let json = take_text(input, encoding)?.ok_or_else(damaged)?;
            if !self.0.contains_key(&json) {
                self.0.insert(json.clone(), Rc::new(Reading::of(serde_json::from_str(&json)?)?));
            }
            readings.push(Rc::clone(&self.0[&json]));
        }
        let (mut transactions, mut places) = (Vec::new(), Vec::new());
        while !input.is_empty() {
            transactions.push(SourceTransaction {
                source_database: take_text(input, encoding)?,
                source_id: take_text(input, encoding)?,
                commit_scn: take_number(input)?,
                commit_time: take_number(input)?.map(Timestamp),
            });
            let length = take_item(input)?.ok_or_else(damaged)?.len();
            let end = bytes.len() - input.len();
            places.push(end - length..end);
        }
        Ok(Part { bytes, encoding, readings, has_full, transactions, places })
    }
}

impl Part {
    pub fn outlines(&self) -> impl Iterator<Item = &Rc<Outline>> {
        self.readings.iter().map(|reading| &reading.outline)
    }

    /// Shows `visit` the messages of one of its transactions.
    pub fn replay(&self, index: usize, visit: Visit) -> Result<()> {
        let (transaction, place) =
            self.transactions.get(index).zip(self.places.get(index)).ok_or_else(damaged)?;
        let input = &mut &self.bytes[place.clone()];
        let (mut arena, mut values) = (Arena::for_transaction(), <[Values; 2]>::default());
        let (mut sent, mut exact): ([Vec<Sent>; 2], Option<Header>) = Default::default();
        while let Ok(kind) = input.try_get_u8() {
            match kind {
                FULL => memory::briefly(|| visit(Message::Full(take_json(input, self.encoding)?)))?,
                HEADER => exact = Some(take_json(input, self.encoding)?),
                ROW => {
                    let form =
                        input.try_get_u32().ok().and_then(|at| self.readings.get(at as usize));
                    let (form, number) = form.zip(input.try_get_u64().ok()).ok_or_else(damaged)?;
                    let Reading { outline, row_type, reader } = &**form;
                    for (side, units) in sent.iter_mut().zip([&outline.lcr.old, &outline.lcr.new]) {
                        side.clear();
                        for _ in row_type.types().iter().filter(|_| !units.is_empty()) {
                            side.push(take_value(input)?);
                        }
                    }
                    let images =
                        sent.each_ref().map(|side| Some(&side[..]).filter(|side| !side.is_empty()));
                    let [old, new] = self.encoding.within(|| {
                        reader.borrow_mut().checked_rows(row_type, images, &mut values, &arena)
                    })?;
                    let exact = exact.take();
                    let complete = |header: &mut Header| {
                        header.place(transaction, number);
                        if let Some(exact) = exact.clone() {
                            (header.source_time, header.stamp) = (exact.source_time, exact.stamp);
                            header.attributes = exact.attributes;
                        }
                    };
                    let images = Images {
                        old,
                        new,
                        arena: &arena,
                        number,
                        is_plain: exact.is_none(),
                        complete: &complete,
                    };
                    visit(Message::Outlined(Rc::clone(outline), images))?;
                    arena.reset();
                }
                _ => return Err(damaged()),
            }
        }
        Ok(())
    }
}
