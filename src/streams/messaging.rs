//! `cdc_streams_messaging`: the short way to an anydata queue.

use super::aq::{self, options};
use crate::arguments::{Arguments, BAD_STREAMS_PARAMETER, Family};
use crate::catalog::processes::Kind;
use crate::catalog::queues::{Delivery, Privilege};
use crate::change::lcr::AnyData;
use crate::pg::call::{Call, export};
use crate::pg::datum::DeclaredType;
use crate::pg::{Error, Result, role};
use crate::queue::message::Properties;
use crate::queue::reader::{self, Action, Navigation, Request};
use crate::queue::writer;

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
    let (queue, consumer) = open()?;
    request.client = queue.client(queue.consumer(&name)?).cloned();
    if let Some(apply) = request
        .client
        .as_ref()
        .map(|client| &client.process)
        .filter(|process| process.kind != Kind::Dequeue)
    {
        return Err(Error::wrong_state(format!("the messages are for {apply}"))
            .hint("Dequeue as a subscriber or a messaging client."));
    }
    let message = reader::dequeue((queue.clone(), consumer), open, &request)?.pop();
    message.ok_or_else(|| reader::no_more_messages(&queue))?.payload.to()
}
