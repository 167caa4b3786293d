//! The two tables that hold all messages, persistent and buffered.
//!
//! A row's key is its consumer, a lane and a position. The lanes of the head are priorities. In a
//! queue that is ordered by commit, the head's rows stand for transactions, and each transaction's
//! messages have a lane of their own beyond the head.

use std::ops::RangeInclusive;

use super::Queue;
use super::message::{Kind, Place, Properties};
use crate::catalog::queues::Delivery;
use crate::pg::blob::Blob;
use crate::pg::keyed::{KeyedTable, Scan, Span};
use crate::pg::lock::{Key, Mode};
use crate::pg::value::{Bytes, Value};
use crate::pg::xact::{self, Snapshot};
use crate::pg::{Error, Oid, Result, Timestamp, relation, sequence};

const HEAD: RangeInclusive<i64> = i32::MIN as i64..=i32::MAX as i64;
/// The only lane of the head where priorities do not count.
pub(super) const PLAIN_LANE: i64 = 0;
pub(super) const ALL: RangeInclusive<i64> = i64::MIN..=i64::MAX;

/// How many positions one number from the sequence stands for.
const BLOCK: i64 = 256;

const LANE: usize = 0;
const POSITION: usize = 1;
const ENQUEUED_AT: usize = 2;
const CONSUMER: usize = 3;
const PRIORITY: usize = 4;
const MEMBERS: usize = 5;
const READY_AT: usize = 6;
const EXPIRES_AT: usize = 7;
const CORRELATION: usize = 8;
const FIRST_PAYLOAD: usize = 9;
const COLUMNS: usize = FIRST_PAYLOAD + Kind::Composite as usize + 1;

#[derive(Clone, Copy)]
pub(super) struct Storage {
    persistent: Oid,
    buffered: Oid,
    positions: Oid,
    transactions: Oid,
}

impl Storage {
    pub fn find() -> Result<Self> {
        let find = |name| {
            let found = relation::find_schema("cdc_internal").and_then(|s| relation::find(s, name));
            found.ok_or_else(|| Error::internal(format!("cdc_internal.{name} is missing")))
        };
        Ok(Self {
            persistent: find("queue_message")?,
            buffered: find("buffered_message")?,
            positions: find("queue_position")?,
            transactions: find("queue_transaction")?,
        })
    }

    /// Rising positions for messages in the head.
    pub fn next_positions(self) -> impl Iterator<Item = i64> {
        let firsts = std::iter::repeat_with(move || sequence::next(self.positions) * BLOCK);
        firsts.flat_map(|first| first..first + BLOCK)
    }

    /// A position in the order of commits. It is drawn at an application's commit too, which must
    /// not change its `lastval()`.
    pub fn next_commit(self) -> Result<i64> {
        const DRAWING: Key = Key { class: 22, id: 0 };
        DRAWING.lock(Mode::Exclusive);
        let next = xact::while_writable(|| sequence::next_unnoticed(self.transactions));
        DRAWING.unlock(Mode::Exclusive);
        next
    }

    pub fn next_group_lane(self) -> Result<i64> {
        Ok(HEAD.end() + self.next_commit()?)
    }
}

/// The number of the transaction whose messages are in a lane, unless that is of the head.
pub fn group_of(lane: i64) -> Option<i64> {
    (lane > *HEAD.end()).then(|| lane - HEAD.end())
}

/// One queue's messages in one of the tables.
pub(super) struct Store<'a> {
    pub queue: &'a Queue,
    pub delivery: Delivery,
    pub oid: Oid,
    table: KeyedTable,
}

/// A consumer's copy of a message, on its way in.
pub(super) struct Copy<'a> {
    pub consumer: i32,
    pub place: Place,
    pub properties: &'a Properties,
    pub correlation: Option<&'a Bytes>,
    pub payload: &'a Blob,
}

/// The row of the head that stands for a transaction.
#[derive(Clone, Copy)]
pub(super) struct Group {
    pub place: Place,
    pub members: i64,
}

impl<'a> Store<'a> {
    pub fn open(queue: &'a Queue, delivery: Delivery, writes: bool) -> Result<Self> {
        let oid = match delivery {
            Delivery::Buffered => queue.storage.buffered,
            _ => queue.storage.persistent,
        };
        let mode = if writes { Mode::RowExclusive } else { Mode::AccessShare };
        Ok(Self { queue, delivery, oid, table: KeyedTable::open(oid, mode)? })
    }

    pub fn has_groups(&self) -> bool {
        self.queue.table.is_by_commit && self.delivery == Delivery::Persistent
    }

    pub fn head_lane(&self, priority: i32) -> i64 {
        if self.queue.table.is_by_priority { priority.into() } else { PLAIN_LANE }
    }

    fn gate(&self) -> Key {
        Key { class: 21, id: self.queue.id as u64 }
    }

    /// Runs `work`, which draws positions in the head and stores rows at them.
    pub fn extend_head<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.gate().lock(Mode::Share);
        let result = work();
        self.gate().unlock(Mode::Share);
        result
    }

    /// A position below which the head will get no more rows, unless it is getting some right now.
    pub fn end_of_head(&self) -> Result<Option<i64>> {
        let Storage { positions, transactions, .. } = self.queue.storage;
        let end = match self.has_groups() {
            true => sequence::last(transactions)? + 1,
            false => (sequence::last(positions)? + 1) * BLOCK,
        };
        Ok(self.gate().try_lock(Mode::Exclusive).then(|| {
            self.gate().unlock(Mode::Exclusive);
            end
        }))
    }

    pub fn insert<'b>(&self, copies: impl Iterator<Item = Copy<'b>>) -> Result<()> {
        let time = |time: Option<Timestamp>| time.map_or(Value::NULL, Value::from);
        self.table.insert(copies.map(|copy| {
            let mut row = new_row(copy.consumer, copy.place, copy.properties.enqueued_at);
            row[PRIORITY] = copy.properties.priority.into();
            row[READY_AT] = time(copy.properties.ready_at);
            row[EXPIRES_AT] = time(copy.properties.expires_at);
            row[CORRELATION] = copy.correlation.map_or(Value::NULL, Bytes::value);
            row[FIRST_PAYLOAD + self.queue.kind as usize] = copy.payload.value();
            row
        }))
    }

    pub fn insert_group(&self, consumer: i32, group: Group) -> Result<()> {
        let mut row = new_row(consumer, group.place, Timestamp::now());
        row[MEMBERS] = group.members.into();
        self.table.insert([row].into_iter())
    }

    pub fn scan<'b>(&'b self, snapshot: &'b Snapshot, span: Span) -> Rows<'b> {
        Rows { scan: self.table.scan(snapshot, span), queue: self.queue }
    }

    /// The row at a place, if there is one.
    pub fn at<'b>(
        &'b self,
        snapshot: &'b Snapshot,
        consumer: i32,
        place: Place,
    ) -> Option<Rows<'b>> {
        let Place { lane, position } = place;
        let mut rows = self.scan(snapshot, Span(consumer, lane..=lane, position..=position));
        rows.scan.advance().then_some(rows)
    }

    /// The first position in a span whose row is not gone for good.
    pub fn first_remaining(&self, span: Span) -> Result<Option<i64>> {
        self.table.first_remaining(span, POSITION)
    }

    /// What follows a place in the head, or all of it, given the floor of the plain lane.
    pub fn head(&self, consumer: i32, after: Option<Place>, floor: i64) -> Vec<Span> {
        let next = after.map_or(floor, |after| floor.max(after.position.saturating_add(1)));
        match after {
            _ if !self.queue.table.is_by_priority => vec![lane(consumer, PLAIN_LANE, next)],
            None => vec![Span(consumer, HEAD, ALL)],
            Some(after) => vec![
                lane(consumer, after.lane, next),
                Span(consumer, after.lane + 1..=*HEAD.end(), ALL),
            ],
        }
    }
}

/// A lane from a position on.
pub(super) fn lane(consumer: i32, lane: i64, from: i64) -> Span {
    Span(consumer, lane..=lane, from..=i64::MAX)
}

/// Sees the latest commits at any isolation level, and all that this transaction has done.
pub(super) fn snapshot() -> Snapshot {
    xact::show_own_changes();
    Snapshot::latest()
}

fn new_row<'a>(consumer: i32, place: Place, time: Timestamp) -> [Value<'a>; COLUMNS] {
    let mut row = [Value::NULL; COLUMNS];
    row[CONSUMER] = consumer.into();
    row[LANE] = place.lane.into();
    row[POSITION] = place.position.into();
    row[ENQUEUED_AT] = time.into();
    row
}

/// A scan, and the row that it is at.
pub(super) struct Rows<'a> {
    pub scan: Scan<'a>,
    queue: &'a Queue,
}

impl Rows<'_> {
    pub fn place(&self) -> Result<Place> {
        Ok(Place { lane: self.scan.get(LANE)?, position: self.scan.get(POSITION)? })
    }

    /// `None` if the row is a message.
    pub fn group(&self) -> Result<Option<Group>> {
        let place = self.place()?;
        Ok(self.scan.get::<Option<i64>>(MEMBERS)?.map(|members| Group { place, members }))
    }

    pub fn properties(&self) -> Result<Properties> {
        Ok(Properties {
            priority: self.scan.get(PRIORITY)?,
            correlation: self.scan.get(CORRELATION)?,
            enqueued_at: self.scan.get(ENQUEUED_AT)?,
            ready_at: self.scan.get(READY_AT)?,
            expires_at: self.scan.get(EXPIRES_AT)?,
        })
    }

    pub fn payload(&self) -> Result<Blob> {
        self.queue.unpack(self.scan.blob(FIRST_PAYLOAD + self.queue.kind as usize)?)
    }
}
