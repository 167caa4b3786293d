//! `cdc_aq`: enqueuing and dequeuing.

pub mod options;

use std::rc::Rc;

use self::options::{DequeueOptions, EnqueueOptions, GivenProperties};
use crate::arguments::{Arguments, Family};
use crate::catalog::queues::{self, Privilege};
use crate::pg::blob::Blob;
use crate::pg::call::{Call, Record, export};
use crate::pg::composite::{Composite, Records};
use crate::pg::lock::Mode;
use crate::pg::spi::FromRow;
use crate::pg::{Error, Result, role, text, wal, xact};
use crate::queue::message::{Message, Properties};
use crate::queue::{self, Queue, reader, writer};

export! {
    cdc_aq_enqueue = enqueue,
    cdc_aq_enqueue_array = enqueue_array,
    cdc_aq_dequeue = dequeue,
    cdc_aq_dequeue_array = dequeue_array,
    cdc_may_see_queue = may_see,
    cdc_buffered_count = buffered_count,
}

/// Locks the queue that the parameter `queue_name` names, if `check` lets the caller.
pub fn open(call: &Call, mode: Mode, check: impl Fn(&Queue) -> Result<()>) -> Result<Rc<Queue>> {
    const PARAMETER: &str = "queue_name";
    let arguments = Arguments::new(call, Family::Streams);
    let typed: String = arguments.required(PARAMETER, call.get(PARAMETER)?)?;
    queue::open_named(&typed, || arguments.owned_name(PARAMETER), mode, check)
}

/// The same for a caller who is to enqueue or dequeue.
pub fn open_for(call: &Call, privilege: Privilege) -> Result<Rc<Queue>> {
    if privilege == Privilege::Enqueue {
        xact::check_writable(c"enqueue");
    }
    open(call, queue::USING, |queue| {
        if queue.allows(role::current(), privilege) {
            return Ok(());
        }
        let word = if privilege == Privilege::Enqueue { "ENQUEUE" } else { "DEQUEUE" };
        let [name, caller] = [queue.name.to_string(), role::quoted_name(role::current())]
            .map(|name| text::quote_literal(&name));
        Err(Error::denied(format!("permission denied for queue {}", queue.name)).oracle(1031).hint(
            format!("Its owner can run SELECT cdc_aqadm.grant_queue_privilege('{word}', {name}, {caller})."),
        ))
    })
}

/// A composite argument. NULL stands for one whose fields are all NULL.
pub fn fields<T: FromRow + Default>(call: &Call, parameter: &str) -> Result<T> {
    Ok(call.get(parameter)?.map(|Composite(fields)| fields).unwrap_or_default())
}

fn enqueue(call: &Call) -> Result<Option<Vec<u8>>> {
    let queue = open_for(call, Privilege::Enqueue)?;
    let payload_type = call.type_of("payload")?;
    queue.check_payload_type(payload_type)?;
    let properties = fields::<GivenProperties>(call, "message_properties")?.check()?;
    let payload = call.get("payload")?.unwrap_or(Blob::null(payload_type));
    Ok(send(call, &queue, &[(properties, payload)])?.pop())
}

fn enqueue_array(call: &Call) -> Result<Vec<Vec<u8>>> {
    let queue = open_for(call, Privilege::Enqueue)?;
    let arguments = Arguments::new(call, Family::Streams);
    arguments.required("payload_array", call.is_given("payload_array")?.then_some(()))?;
    queue.check_payload_type(call.type_of("payload_array")?)?;
    let payloads = call.blobs("payload_array")?;
    let count = array_size(call)?.unwrap_or(payloads.len());
    let given: Option<Vec<Option<Composite<GivenProperties>>>> =
        call.get("message_properties_array")?;
    let check = |given: Option<Composite<GivenProperties>>| {
        given.map(|given| given.0).unwrap_or_default().check()
    };
    let properties = match given {
        Some(given) => given.into_iter().map(check).collect::<Result<_>>()?,
        None => vec![Properties::default(); payloads.len()],
    };
    if count > payloads.len() || count > properties.len() {
        return Err(Error::invalid(format!("an array has fewer than {count} elements"))
            .oracle(25326)
            .hint("Pass a payload for each message, and properties for each or for none."));
    }
    send(call, &queue, &properties.into_iter().zip(payloads).take(count).collect::<Vec<_>>())
}

fn send(call: &Call, queue: &Queue, messages: &[(Properties, Blob)]) -> Result<Vec<Vec<u8>>> {
    let delivery = fields::<EnqueueOptions>(call, "enqueue_options")?.check()?;
    Ok(writer::enqueue(queue, delivery, messages)?.into_iter().map(|place| place.to_id()).collect())
}

fn array_size(call: &Call) -> Result<Option<usize>> {
    let check = |size: i32| {
        usize::try_from(size).ok().filter(|size| *size > 0).ok_or_else(|| {
            options::invalid("array_size", size).hint("Pass a number greater than zero.")
        })
    };
    call.get("array_size")?.map(check).transpose()
}

fn dequeue(call: &Call) -> Result<Record> {
    let (queue, mut messages) = receive(call, None)?;
    let message = messages.pop().ok_or_else(|| reader::no_more_messages(&queue))?;
    let properties = options::describe(options::properties_type()?, &message)?;
    call.record(&[&properties, &message.payload, &message.place.to_id()])
}

fn dequeue_array(call: &Call) -> Result<Records> {
    let most = Arguments::new(call, Family::Streams).required("array_size", array_size(call)?)?;
    let (mut records, properties_type) = (Records::new(call), options::properties_type()?);
    for message in receive(call, Some(most))?.1 {
        let properties = options::describe(properties_type, &message)?;
        records.push(&[&properties, &message.payload, &message.place.to_id()])?;
    }
    Ok(records)
}

fn receive(call: &Call, array_size: Option<usize>) -> Result<(Rc<Queue>, Vec<Message>)> {
    let options: DequeueOptions = fields(call, "dequeue_options")?;
    let name = options.consumer()?;
    let open = || {
        let queue = open_for(call, Privilege::Dequeue)?;
        queue.check_payload_type(call.type_of("payload")?)?;
        let consumer = subscriber(&queue, name.as_deref())?;
        Ok((queue, consumer))
    };
    let (queue, consumer) = open()?;
    let mut request = options.into_request(&queue)?;
    if let Some(most) = array_size {
        (request.most, request.stops_at_end) = (most, false);
    }
    Ok((queue.clone(), reader::dequeue((queue, consumer), open, &request)?))
}

/// The id of the consumer that a dequeuer may read as.
fn subscriber(queue: &Queue, name: Option<&str>) -> Result<i32> {
    let Some(name) = name else {
        let only = queue.find_consumer(None).filter(|_| !queue.table.has_subscribers);
        return only.map(|only| only.id).ok_or_else(|| {
            Error::invalid(format!("queue {} has several consumers, and none is named", queue.name))
                .oracle(25231)
                .hint("Pass cdc_aq.dequeue_options_t(consumer_name => ...).")
        });
    };
    queue.check_has_subscribers()?;
    let consumer = queue.consumer(name)?;
    match consumer.client_user {
        None => Ok(consumer.id),
        Some(_) => {
            Err(Error::wrong_state(format!("\"{name}\" is a Streams client, not a subscriber"))
                .hint("A messaging client reads with cdc_streams_messaging.dequeue."))
        }
    }
}

fn may_see(call: &Call) -> Result<bool> {
    let queue = call.get("queue_id")?.map_or(Ok(None), queue::look_up)?;
    Ok(queue.is_some_and(|queue| {
        let privileges = [Privilege::Enqueue, Privilege::Dequeue];
        role::acts_for(role::MONITOR)
            || privileges.into_iter().any(|privilege| queue.allows(role::current(), privilege))
    }))
}

fn buffered_count(call: &Call) -> Result<Option<i64>> {
    match call.get("queue_id")? {
        Some(queue) if may_see(call)? && !wal::is_in_recovery() => {
            queues::buffered_count(queue, call.get("consumer_id")?)
        }
        _ => Ok(None),
    }
}
