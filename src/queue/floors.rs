//! How far a process may skip at the start of a lane.
//!
//! Consumed messages keep their index entries until a vacuum, and that waits for the oldest
//! snapshot. So each process remembers a position below which all rows are gone for good. It stops
//! at any row that an open transaction is adding or deleting, so a late commit is never skipped.

use std::collections::BTreeMap;

use super::message::Place;
use super::store::{self, PLAIN_LANE, Store};
use crate::pg::{Local, Result, wal, xact};

/// After so many looks at a lane and messages taken from it, its floor is raised.
const STRIDE: usize = 64;

/// The table, the consumer, and whether it is the head. Only one group at a time has a floor.
type Key = (u32, i32, bool);

struct Floors {
    settled: BTreeMap<Key, Place>,
    /// Those that rest on this transaction's own deletions, with their subtransactions.
    tentative: Vec<(u32, Key, Place)>,
    /// What is left of each stride.
    credit: BTreeMap<Key, usize>,
}

static FLOORS: Local<Floors> =
    Local::new(Floors { settled: BTreeMap::new(), tentative: Vec::new(), credit: BTreeMap::new() });

fn key(store: &Store, consumer: i32, lane: i64) -> Key {
    (store.oid.to_u32(), consumer, store::group_of(lane).is_none())
}

/// The head has none where priorities count, since a message can then arrive before any other.
pub fn of_head(store: &Store, consumer: i32) -> Result<i64> {
    match store.queue.table.is_by_priority {
        true => Ok(0),
        false => of(store, consumer, PLAIN_LANE),
    }
}

/// Where to start in the plain lane, or in a group's.
pub fn of(store: &Store, consumer: i32, lane: i64) -> Result<i64> {
    let key @ (.., is_head) = key(store, consumer, lane);
    let (known, is_due) = FLOORS.with(|floors| {
        let tentative = floors.tentative.iter().rfind(|(_, other, _)| *other == key);
        let known = tentative.map(|(.., place)| place).or(floors.settled.get(&key)).copied();
        let credit = floors.credit.entry(key).or_default();
        *credit = credit.saturating_sub(1);
        (known, *credit == 0)
    });
    let floor = known.filter(|known| known.lane == lane).map_or(0, |known| known.position);
    if !is_due || wal::is_in_recovery() {
        return Ok(floor);
    }
    let end = match is_head {
        true => store.end_of_head()?,
        false => Some(i64::MAX),
    };
    let Some(end) = end else { return Ok(floor) };
    let position = match store.first_remaining(store::lane(consumer, lane, floor))? {
        Some(first) => first.min(end),
        None if is_head => end,
        None => floor,
    };
    record(key, Place { lane, position });
    Ok(position)
}

fn record(key: Key, floor: Place) {
    let subtransaction = xact::has_id().then(xact::subtransaction);
    FLOORS.with(|floors| {
        floors.credit.insert(key, STRIDE);
        match subtransaction {
            None => drop(floors.settled.insert(key, floor)),
            Some(current) => {
                // What began after the current one has ended, and now shares its fate.
                floors.tentative.retain(|(made_in, other, _)| *other != key || *made_in < current);
                floors.tentative.push((current, key, floor));
            }
        }
    });
}

/// Counts messages that were taken from a lane.
pub fn charge(store: &Store, consumer: i32, lane: i64, count: usize) {
    FLOORS.with(|floors| {
        let credit = floors.credit.entry(key(store, consumer, lane)).or_default();
        *credit = credit.saturating_sub(count);
    });
}

pub fn settle() {
    FLOORS.with(|Floors { settled, tentative, .. }| {
        settled.extend(tentative.drain(..).map(|(_, key, floor)| (key, floor)));
    });
}

pub fn roll_back_to(subtransaction: u32) {
    FLOORS.with(|Floors { tentative, credit, .. }| {
        while let Some((_, key, _)) = tentative.pop_if(|(made_in, ..)| *made_in >= subtransaction) {
            credit.remove(&key);
        }
    });
}
