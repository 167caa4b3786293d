//! `cdc_streams_messaging`: the short way to an anydata queue.

use std::rc::Rc;

use super::aq::{self, options};
use crate::arguments::{Arguments, BAD_STREAMS_PARAMETER, Family};
use crate::catalog::processes::{self, Kind};
use crate::catalog::queues::{Delivery, Privilege};
use crate::change::lcr::AnyData;
use crate::pg::call::{Call, export};
use crate::pg::datum::DeclaredType;
use crate::pg::{Error, Local, Result, role};
use crate::queue::message::Properties;
use crate::queue::reader::{self, Action, Navigation, Request};
use crate::queue::writer;
use crate::rules::Client;
use crate::rules::message::Message;
use crate::worker::synchronous;

export! {
    cdc_messaging_enqueue = enqueue,
    cdc_messaging_dequeue = dequeue,
}

const ACTIONS: &[(&str, Action)] =
    &[("REMOVE", Action::Remove), ("LOCKED", Action::Lock), ("BROWSE", Action::Browse)];
const NAVIGATIONS: &[(&str, Navigation)] = &[
    ("FIRST MESSAGE", Navigation::FirstMessage),
    ("NEXT MESSAGE", Navigation::NextMessage),
    ("NEXT TRANSACTION", Navigation::NextTransaction),
];

fn enqueue(call: &Call) -> Result<Option<Vec<u8>>> {
    let queue = aq::open_for(call, Privilege::Enqueue)?;
    let payload =
        Arguments::new(call, Family::Streams).required("payload", call.get("payload")?)?;
    let places =
        writer::enqueue(&queue, Delivery::Persistent, &[(Properties::default(), payload)])?;
    Ok(places.first().map(|place| place.to_id()))
}

fn dequeue(call: &Call) -> Result<Option<AnyData>> {
    let arguments = Arguments::new(call, Family::Streams);
    let name = arguments.name("streams_name")?;
    let mut request = Request::new(
        arguments
            .keyword("dequeue_mode", ACTIONS, BAD_STREAMS_PARAMETER)?
            .unwrap_or(Action::Remove),
        arguments
            .keyword("navigation", NAVIGATIONS, BAD_STREAMS_PARAMETER)?
            .unwrap_or(Navigation::NextMessage),
        options::limit("wait", call.get("wait")?)?,
    );
    let open = || {
        let queue = aq::open_for(call, Privilege::Dequeue)?;
        queue.check_payload_type(AnyData::oid())?;
        let consumer = queue.consumer(&name)?;
        if let Some(user) = consumer.client_user.filter(|user| !role::acts_for(*user)) {
            return Err(Error::denied(format!(
                "permission denied for messaging client \"{name}\""
            ))
            .oracle(1031)
            .hint(format!("Dequeue as its user, {}.", role::quoted_name(user))));
        }
        let consumer = consumer.id;
        Ok((queue, consumer))
    };
    loop {
        let (queue, consumer) = open()?;
        let message = reader::dequeue((queue.clone(), consumer), open, &request)?.pop();
        let message = message.ok_or_else(|| reader::no_more_messages(&queue))?;
        let Some(payload) = message.payload.to()? else { return Ok(None) };
        if let Some(admitted) = admit(queue.id, &name, payload)? {
            return Ok(Some(admitted));
        }
        // Only a caller who is within a transaction is told of its end.
        request.stops_at_end &= request.navigation == Navigation::NextMessage;
        request.navigation = Navigation::NextMessage;
    }
}

/// A messaging client, and the configuration that it was read from.
type Known = (String, u64, Option<Rc<Client>>);

static LAST_CLIENT: Local<Option<Known>> = Local::new(None);

/// What a consumer's rules make of a message. With `None` the message is passed over.
fn admit(queue: i32, consumer: &str, payload: AnyData) -> Result<Option<AnyData>> {
    let generation = synchronous::follow_configuration();
    let client = match LAST_CLIENT.get() {
        Some((name, known, client)) if (name.as_str(), known) == (consumer, generation) => client,
        _ => {
            let client = processes::find(consumer)?.map(Client::load).transpose()?.map(Rc::new);
            LAST_CLIENT.replace(Some((consumer.to_owned(), generation, client.clone())));
            client
        }
    };
    let Some(client) = client.filter(|client| client.process.queue_id == queue) else {
        return Ok(Some(payload));
    };
    if client.process.kind == Kind::Apply {
        return Err(Error::wrong_state(format!("the message is for {}", client.process))
            .hint("Dequeue as a subscriber or a messaging client."));
    }
    client.judge(Message::Full(payload))?.map(|(message, _)| message.into_full()).transpose()
}
