//! Who may use a queue: its subscribers, and the roles that have privileges on it.

use super::{arguments, check_queue_owner, flag, open_own};
use crate::arguments::BAD_STREAMS_PARAMETER;
use crate::catalog::queues::{self, Consumer, Grant, Privilege};
use crate::pg::call::Call;
use crate::pg::spi::record;
use crate::pg::{Error, Oid, Result, SqlState, role, types};
use crate::queue::{ADJUSTING, ALTERING, Queue, admin};
use crate::streams::aq::{self, options};

record! {
    #[derive(Default)]
    struct Agent {
        name: Option<String>,
        address: Option<String>,
        protocol: Option<crate::pg::datum::Numeric>,
    }
}

/// From a name or an agent.
fn subscriber(call: &Call) -> Result<String> {
    const PARAMETER: &str = "subscriber";
    if call.type_of(PARAMETER)? == types::TEXTOID {
        return arguments(call).name(PARAMETER);
    }
    let agent: Agent = aq::fields(call, PARAMETER)?;
    if agent.address.is_some_and(|address| !address.is_empty())
        || agent.protocol.is_some_and(|protocol| protocol.0 != "0")
    {
        return Err(Error::unsupported("a subscriber cannot have an address or a protocol")
            .hint("Give only its name."));
    }
    options::consumer_name(PARAMETER, &arguments(call).required(PARAMETER, agent.name)?)
}

pub fn add(call: &Call) -> Result<()> {
    if arguments(call).text("transformation")?.is_some() {
        return Err(Error::unsupported("a subscriber cannot have a transformation")
            .hint("Transform the payload after dequeuing it."));
    }
    let consumer = Consumer {
        id: 0,
        name: Some(subscriber(call)?),
        rule: arguments(call).text("rule")?,
        delivery: options::constant(
            "delivery_mode",
            call.get("delivery_mode")?,
            options::DELIVERIES,
        )?,
        client_user: None,
    };
    admin::add_consumer(&*open_own(call, ALTERING)?, &consumer)
}

pub fn remove(call: &Call) -> Result<()> {
    let (name, queue) = (subscriber(call)?, open_own(call, ALTERING)?);
    let consumer = queue.consumer(&name)?;
    if consumer.client_user.is_some() {
        return Err(Error::wrong_state(format!(
            "\"{name}\" is a Streams client, not a subscriber"
        ))
        .hint("Drop the apply process or the messaging client."));
    }
    admin::remove_consumer(&queue, consumer)
}

pub fn grantee(call: &Call, parameter: &str) -> Result<Oid> {
    let name = arguments(call).name(parameter)?;
    (name == "public").then_some(queues::PUBLIC).or_else(|| role::find(&name)).ok_or_else(|| {
        Error::new(SqlState::ERRCODE_UNDEFINED_OBJECT, format!("role \"{name}\" does not exist"))
            .oracle(1917)
            .hint("Name a role, or PUBLIC.")
    })
}

fn privileges(call: &Call) -> Result<&'static [Privilege]> {
    const CHOICES: &[(&str, &[Privilege])] = &[
        ("ENQUEUE", &[Privilege::Enqueue]),
        ("DEQUEUE", &[Privilege::Dequeue]),
        ("ALL", &[Privilege::Enqueue, Privilege::Dequeue]),
    ];
    let given = arguments(call).keyword("privilege", CHOICES, BAD_STREAMS_PARAMETER)?;
    arguments(call).required("privilege", given)
}

pub fn grant(call: &Call) -> Result<()> {
    let (privileges, grantee) = (privileges(call)?, grantee(call, "grantee")?);
    let is_grantable = flag(call, "grant_option")?;
    let check = |queue: &Queue| match privileges
        .iter()
        .all(|privilege| queue.may_grant(role::current(), *privilege))
    {
        true => Ok(()),
        false => check_queue_owner(queue),
    };
    let queue = aq::open(call, ADJUSTING, check)?;
    privileges.iter().try_for_each(|&privilege| {
        admin::grant(&queue, &Grant { grantee, privilege, is_grantable })
    })
}

pub fn revoke(call: &Call) -> Result<()> {
    let (privileges, grantee) = (privileges(call)?, grantee(call, "grantee")?);
    let queue = open_own(call, ADJUSTING)?;
    privileges.iter().try_for_each(|privilege| admin::revoke(&queue, grantee, *privilege))
}
