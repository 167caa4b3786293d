//! Enqueuing, and giving a transaction's messages their place when it commits.

use super::message::{Place, Properties};
use super::store::{Copy, Group, Store};
use super::{Queue, cache, conditions};
use crate::catalog::queues::Delivery;
use crate::pg::blob::Blob;
use crate::pg::value::Bytes;
use crate::pg::{Error, Local, Result, xact};

/// What this transaction has put into queues that are ordered by commit.
struct Open {
    lane: i64,
    last_position: i64,
    recipients: Vec<Recipient>,
}

#[derive(Clone)]
struct Recipient {
    queue: i32,
    consumer: i32,
    /// That of its first message.
    priority: i32,
    subtransaction: u32,
    is_placed: bool,
}

static OPEN: Local<Option<Open>> = Local::new(None);
/// Whether the end of the transaction has begun, so that nobody will call [`seal`] again.
static IS_SEALED: Local<bool> = Local::new(false);

/// Adds messages to a queue that the caller has locked, and returns their places.
pub fn enqueue(
    queue: &Queue,
    delivery: Delivery,
    messages: &[(Properties, Blob)],
) -> Result<Vec<Place>> {
    if !queue.is_enqueue_on {
        return Err(queue.stopped("enqueuing").oracle(25207));
    }
    // Rules run users' code, so they are done with before a position is drawn.
    let mut addressed = Vec::with_capacity(messages.len());
    let mut stored = Vec::with_capacity(messages.len());
    for (index, (properties, payload)) in messages.iter().enumerate() {
        queue.check_payload_type(payload.type_oid())?;
        let before = addressed.len();
        for (consumer, rule) in &queue.consumers {
            if consumer.delivery.includes(delivery)
                && rule
                    .as_ref()
                    .map_or(Ok(true), |rule| rule.admits(queue, consumer, properties, payload))?
                && conditions::suits_client(queue, consumer, properties, payload)?
            {
                addressed.push((index, consumer.id));
            }
        }
        // A capture process must not stop at a change that nobody wants.
        if addressed.len() == before && !(queue.holds_anydata() && delivery == Delivery::Persistent)
        {
            return Err(no_recipients(queue));
        }
        stored.push((queue.pack(payload)?, properties.correlation.as_deref().map(Bytes::text)));
    }

    let store = Store::open(queue, delivery, true)?;
    let insert = |places: Vec<Place>| {
        let copies = addressed.iter().map(|&(index, consumer)| {
            let ((properties, payload), (packed, correlation)) = (&messages[index], &stored[index]);
            let (payload, correlation) = (packed.as_ref().unwrap_or(payload), correlation.as_ref());
            Copy { consumer, place: places[index], properties, correlation, payload }
        });
        store.insert(copies).map(|()| places)
    };
    if !store.has_groups() {
        let place = |((properties, _), position): (&(Properties, _), _)| Place {
            lane: store.head_lane(properties.priority),
            position,
        };
        let places = messages.iter().zip(queue.storage.next_positions()).map(place);
        return store.extend_head(|| insert(places.collect()));
    }
    let places = insert(join_group(queue, messages, &addressed)?)?;
    if IS_SEALED.get() {
        seal()?;
    }
    Ok(places)
}

fn no_recipients(queue: &Queue) -> Error {
    Error::wrong_state(format!("no subscriber of queue {} takes the message", queue.name))
        .oracle(24033)
        .hint("Add one with cdc_aqadm.add_subscriber, with a rule and a delivery_mode that fit.")
}

/// The places for more messages of this transaction.
fn join_group(
    queue: &Queue,
    messages: &[(Properties, Blob)],
    addressed: &[(usize, i32)],
) -> Result<Vec<Place>> {
    let lane = own_lane().map_or_else(|| queue.storage.next_group_lane(), Ok)?;
    let subtransaction = xact::subtransaction();
    OPEN.with(|open| {
        let open = open.get_or_insert(Open { lane, last_position: 0, recipients: Vec::new() });
        for &(index, consumer) in addressed {
            if !open.recipients.iter().any(|known| known.consumer == consumer) {
                let (queue, priority) = (queue.id, messages[index].0.priority);
                let is_placed = false;
                open.recipients.push(Recipient {
                    queue,
                    consumer,
                    priority,
                    subtransaction,
                    is_placed,
                });
            }
        }
        let place = |_| {
            open.last_position += 1;
            Place { lane, position: open.last_position }
        };
        Ok(messages.iter().map(place).collect())
    })
}

/// The lane of this transaction's messages.
pub(super) fn own_lane() -> Option<i64> {
    OPEN.with(|open| open.as_ref().map(|open| open.lane))
}

pub(super) fn seal() -> Result<()> {
    IS_SEALED.replace(true);
    place_group()
}

/// Has later messages make a group of their own. One that began outside the current subtransaction
/// stays open, since a rollback would take its place away.
pub fn end_group() -> Result<()> {
    let is_ours = |open: &Open| {
        open.recipients.iter().all(|one| one.subtransaction >= xact::subtransaction())
    };
    if OPEN.with(|open| open.as_ref().is_some_and(is_ours)) {
        place_group()?;
        OPEN.take();
    }
    Ok(())
}

/// Puts the group into the head of each consumer that has messages in it. Whatever the transaction
/// has seen committed is then before it.
fn place_group() -> Result<()> {
    let Some(members) = own_lane() else { return Ok(()) };
    let unplaced: Vec<_> = OPEN.with(|open| {
        let all = open.iter_mut().flat_map(|open| &mut open.recipients);
        all.filter_map(|one| (!std::mem::replace(&mut one.is_placed, true)).then(|| one.clone()))
            .collect()
    });
    for recipients in unplaced.chunk_by(|one, other| one.queue == other.queue) {
        // The transaction may have dropped the queue, or a consumer.
        let Some(queue) = cache::look_up(recipients[0].queue)? else { continue };
        let remains = |one: &&Recipient| queue.consumers().any(|known| known.id == one.consumer);
        let store = Store::open(&queue, Delivery::Persistent, true)?;
        store.extend_head(|| {
            let position = queue.storage.next_commit()?;
            recipients.iter().filter(remains).try_for_each(|recipient| {
                let place = Place { lane: store.head_lane(recipient.priority), position };
                store.insert_group(recipient.consumer, Group { place, members })
            })
        })?;
    }
    Ok(())
}

/// With zero, the transaction is over.
pub(super) fn roll_back_to(subtransaction: u32) {
    if subtransaction == 0 {
        OPEN.take();
        IS_SEALED.take();
    }
    OPEN.with(|open| {
        if let Some(open) = open {
            open.recipients.retain(|recipient| recipient.subtransaction < subtransaction);
        }
    });
}
