//! Taking whole transactions from a queue.

use super::message::Properties;
use super::store::{self, Group, Store};
use super::{Queue, floors};
use crate::catalog::queues::Delivery;
use crate::pg::blob::Blob;
use crate::pg::xact::Snapshot;
use crate::pg::{Result, memory};

/// How many messages are in memory at once.
const CHUNK: usize = 64;

type Chunk = Vec<(Properties, Blob)>;

/// Shows `visit` the transactions in order, and whether each still has messages, until it returns true.
fn find(
    store: &Store,
    snapshot: &Snapshot,
    consumer: i32,
    mut visit: impl FnMut(&store::Rows, bool) -> bool,
) -> Result<Option<Group>> {
    for span in store.head(consumer, None, floors::of_head(store, consumer)?) {
        let mut rows = store.scan(snapshot, span);
        while rows.scan.advance() {
            let Some(group) = rows.group()? else { continue };
            let mut members = store.scan(snapshot, store::lane(consumer, group.members, 0));
            if visit(&rows, members.scan.advance()) {
                return Ok(Some(group));
            }
        }
    }
    Ok(None)
}

pub fn has_any(queue: &Queue, consumer: i32) -> Result<bool> {
    let store = Store::open(queue, Delivery::Persistent, false)?;
    if !store.has_groups() {
        let (snapshot, mut spans) = (
            store::snapshot(),
            store.head(consumer, None, floors::of_head(&store, consumer)?).into_iter(),
        );
        return Ok(spans.any(|span| store.scan(&snapshot, span).scan.advance()));
    }
    Ok(find(&store, &store::snapshot(), consumer, |_, has_messages| has_messages)?.is_some())
}

/// The first few messages of a queue that does not know its transactions.
fn take_some(queue: &Queue, consumer: i32) -> Result<Chunk> {
    let (store, snapshot) = (Store::open(queue, Delivery::Persistent, true)?, store::snapshot());
    let mut chunk = Vec::new();
    for span in store.head(consumer, None, floors::of_head(&store, consumer)?) {
        let mut rows = store.scan(&snapshot, span);
        while chunk.len() < CHUNK && rows.scan.advance() {
            if rows.scan.try_delete() {
                chunk.push((rows.properties()?, rows.payload()?));
            }
        }
    }
    Ok(chunk)
}

/// Takes the first transaction whole, whatever delays and expirations its messages have.
pub fn take_first(
    queue: &Queue,
    consumer: i32,
    each: &mut dyn FnMut(Properties, Blob) -> Result<()>,
) -> Result<bool> {
    queue.check_dequeue_is_on()?;
    if !queue.table.is_by_commit {
        let chunk = memory::briefly(|| take_some(queue, consumer))?;
        let is_any = !chunk.is_empty();
        return chunk
            .into_iter()
            .try_for_each(|(properties, payload)| each(properties, payload))
            .map(|()| is_any);
    }
    let mut is_ours = false;
    let first = find(
        &Store::open(queue, Delivery::Persistent, true)?,
        &store::snapshot(),
        consumer,
        |rows, has_messages| {
            is_ours = rows.scan.try_delete();
            has_messages
        },
    )?;
    // Going past one that someone else has would break the order.
    let Some(group) = first.filter(|_| is_ours) else { return Ok(false) };
    let mut from = Some(0);
    while let Some(position) = from {
        let chunk;
        (chunk, from) = memory::briefly(|| take_chunk(queue, consumer, group.members, position))?;
        chunk.into_iter().try_for_each(|(properties, payload)| each(properties, payload))?;
    }
    Ok(true)
}

/// Returns where to go on too. Nothing stays open, since the messages are shown to users' code.
fn take_chunk(queue: &Queue, consumer: i32, lane: i64, from: i64) -> Result<(Chunk, Option<i64>)> {
    let (store, snapshot) = (Store::open(queue, Delivery::Persistent, true)?, store::snapshot());
    let mut rows = store.scan(&snapshot, store::lane(consumer, lane, from));
    let mut chunk = Vec::new();
    while rows.scan.advance() {
        if chunk.len() == CHUNK {
            return Ok((chunk, Some(rows.place()?.position)));
        }
        if !rows.scan.try_delete() {
            return Err(queue.in_use());
        }
        chunk.push((rows.properties()?, rows.payload()?));
    }
    Ok((chunk, None))
}

/// Removes the rows of transactions that have no messages left.
pub fn remove_emptied(store: &Store, consumer: i32) -> Result<()> {
    let remove = |rows: &store::Rows, has_messages: bool| {
        if !has_messages {
            rows.scan.try_delete();
        }
        false
    };
    find(store, &store::snapshot(), consumer, remove).map(drop)
}
