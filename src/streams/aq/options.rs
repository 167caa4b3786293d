//! The composite types of `cdc_aq`, and the numbers that its constants stand for.

use std::fmt::Display;
use std::time::Duration;

use crate::arguments::BAD_STREAMS_PARAMETER;
use crate::catalog::queues::Delivery;
use crate::pg::composite::Formed;
use crate::pg::spi::record;
use crate::pg::{Error, Local, Oid, Result, Timestamp, text, types};
use crate::queue::conditions::{self, Condition};
use crate::queue::message::{Message, Place, Properties};
use crate::queue::reader::{Action, Navigation, Request};
use crate::queue::{Queue, store};

/// `forever()` and `never()`.
const UNLIMITED: i32 = -1;

/// Each constant's number, function and meaning. The first is the default.
pub type Constants<T> = [(i32, &'static str, T)];

pub const DELIVERIES: &Constants<Delivery> = &[
    (1, "persistent", Delivery::Persistent),
    (2, "buffered", Delivery::Buffered),
    (3, "persistent_or_buffered", Delivery::Either),
];
const ACTIONS: &Constants<Action> = &[
    (3, "remove", Action::Remove),
    (1, "browse", Action::Browse),
    (2, "locked", Action::Lock),
    (4, "remove_nodata", Action::RemoveUnread),
];
const NAVIGATIONS: &Constants<Navigation> = &[
    (3, "next_message", Navigation::NextMessage),
    (1, "first_message", Navigation::FirstMessage),
    (2, "next_transaction", Navigation::NextTransaction),
];

pub fn invalid(name: &str, value: impl Display) -> Error {
    Error::invalid(format!("invalid value for \"{name}\": {value}")).oracle(BAD_STREAMS_PARAMETER)
}

pub fn constant<T: Copy>(name: &str, given: Option<i32>, constants: &Constants<T>) -> Result<T> {
    let found = constants.iter().find(|(number, ..)| given.is_none_or(|given| given == *number));
    found.map(|(.., meaning)| *meaning).ok_or_else(|| {
        let functions: Vec<_> = constants.iter().map(|(_, word, _)| format!("{word}()")).collect();
        invalid(name, given.unwrap_or_default())
            .hint(format!("Pass the value of {}.", functions.join(" or ")))
    })
}

/// A number of seconds, unless there is no limit.
pub fn limit(name: &str, given: Option<i32>) -> Result<Option<u32>> {
    given.filter(|given| *given != UNLIMITED).map(|given| seconds(name, given)).transpose()
}

fn seconds(name: &str, given: i32) -> Result<u32> {
    given.try_into().map_err(|_| invalid(name, given).hint("Pass a number of seconds."))
}

/// Oracle makes users of buffered messages ask for IMMEDIATE, so they are only told.
fn check_visibility(given: Option<i32>, delivery: Delivery) -> Result<()> {
    static IS_TOLD: Local<bool> = Local::new(false);
    if !constant("visibility", given, &[(2, "on_commit", false), (1, "immediate", true)])? {
        return Ok(());
    }
    if delivery == Delivery::Persistent {
        return Err(Error::unsupported("visibility IMMEDIATE is not supported")
            .hint("Leave it out, and make the call in a transaction of its own."));
    }
    if !IS_TOLD.replace(true) {
        Error::remark("visibility has no effect: buffered messages are transactional too").notice();
    }
    Ok(())
}

/// The name of a consumer, by the rules for identifiers.
pub fn consumer_name(field: &str, given: &str) -> Result<String> {
    match text::parse_name(given).as_deref() {
        Ok([name]) if text::to_server(name).len() <= text::MAX_NAME_LENGTH => Ok(name.clone()),
        _ => Err(invalid(field, given).hint(format!(
            "Give one name of at most {} bytes, in double quotes unless it is a plain one.",
            text::MAX_NAME_LENGTH
        ))),
    }
}

record! {
    #[derive(Default)]
    pub struct EnqueueOptions {
        visibility: Option<i32>,
        delivery_mode: Option<i32>,
    }
}

impl EnqueueOptions {
    pub fn check(self) -> Result<Delivery> {
        let delivery = constant("delivery_mode", self.delivery_mode, &DELIVERIES[..2])?;
        check_visibility(self.visibility, delivery).map(|()| delivery)
    }
}

record! {
    #[derive(Default)]
    pub struct DequeueOptions {
        consumer_name: Option<String>,
        dequeue_mode: Option<i32>,
        navigation: Option<i32>,
        visibility: Option<i32>,
        wait: Option<i32>,
        msgid: Option<Vec<u8>>,
        correlation: Option<String>,
        deq_condition: Option<String>,
        delivery_mode: Option<i32>,
    }
}

/// As in Oracle, an empty string is NULL.
fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

impl DequeueOptions {
    pub fn consumer(&self) -> Result<Option<String>> {
        given(&self.consumer_name).map(|name| consumer_name("consumer_name", name)).transpose()
    }

    pub fn into_request(self, queue: &Queue) -> Result<Request> {
        let delivery = constant("delivery_mode", self.delivery_mode, DELIVERIES)?;
        check_visibility(self.visibility, delivery)?;
        let place = |id: &[u8]| {
            Place::from_id(id).ok_or_else(|| {
                invalid("msgid", format!("{} bytes", id.len()))
                    .hint("Pass an id from enqueue or dequeue.")
            })
        };
        let prepare = |text| Condition::new(text, &conditions::MESSAGE, queue.table.payload_type);
        Ok(Request {
            delivery,
            id: self.msgid.as_deref().map(place).transpose()?,
            correlation: given(&self.correlation).map(str::to_owned),
            condition: given(&self.deq_condition).map(prepare).transpose()?,
            ..Request::new(
                constant("dequeue_mode", self.dequeue_mode, ACTIONS)?,
                constant("navigation", self.navigation, NAVIGATIONS)?,
                limit("wait", self.wait)?,
            )
        })
    }
}

record! {
    #[derive(Default)]
    pub struct GivenProperties {
        priority: Option<i32>,
        delay: Option<i32>,
        expiration: Option<i32>,
        correlation: Option<String>,
    }
}

impl GivenProperties {
    pub fn check(self) -> Result<Properties> {
        let defaults = Properties::default();
        let after =
            |start: Timestamp, seconds: u32| start.plus(Duration::from_secs(seconds.into()));
        let delay = seconds("delay", self.delay.unwrap_or(0))?;
        let ready_at = after(defaults.enqueued_at, delay);
        Ok(Properties {
            priority: self.priority.unwrap_or(defaults.priority),
            correlation: given(&self.correlation).map(str::to_owned),
            ready_at: (delay > 0).then_some(ready_at),
            expires_at: limit("expiration", self.expiration)?.map(|limit| after(ready_at, limit)),
            ..defaults
        })
    }
}

pub fn properties_type() -> Result<Oid> {
    types::find("cdc_aq", "message_properties_t")
        .ok_or_else(|| Error::internal("cdc_aq.message_properties_t is missing"))
}

/// A message's `message_properties_t`.
pub fn describe(properties_type: Oid, message: &Message) -> Result<Formed> {
    let Properties { priority, correlation, enqueued_at, ready_at, expires_at } =
        &message.properties;
    let between = |start: Timestamp, end: Timestamp| ((end.0 - start.0) / 1_000_000) as i32;
    let ready_at = ready_at.unwrap_or(*enqueued_at);
    let delay = between(*enqueued_at, ready_at);
    let expiration = expires_at.map_or(UNLIMITED, |end| between(ready_at, end));
    let group = store::group_of(message.place.lane).map(|number| number.to_string());
    let mode = DELIVERIES.iter().find(|(.., delivery)| *delivery == message.delivery);
    let mode = mode.map(|(number, ..)| *number);
    Formed::new(
        properties_type,
        &[priority, &delay, &expiration, correlation, enqueued_at, &group, &mode],
    )
}
