//! `cdc_aqadm`, and the calls of `cdc_streams_adm` that make and drop queues.

mod consumers;
mod queues;
mod tables;

use std::rc::Rc;

pub use self::queues::tear_down;
use super::aq;
use crate::arguments::{Arguments, Family};
use crate::pg::call::{Call, export};
use crate::pg::lock::Mode;
use crate::pg::text::QualifiedName;
use crate::pg::{Error, Oid, Result, role};
use crate::queue::Queue;

export! {
    through procedure;
    cdc_create_queue_table = tables::create,
    cdc_drop_queue_table = tables::remove,
    cdc_purge_queue_table = tables::purge,
    cdc_create_queue = queues::create,
    cdc_drop_queue = queues::remove,
    cdc_start_queue = queues::start,
    cdc_stop_queue = queues::stop,
    cdc_set_up_queue = queues::set_up,
    cdc_remove_queue = queues::remove_anydata,
    cdc_add_subscriber = consumers::add,
    cdc_remove_subscriber = consumers::remove,
    cdc_grant_queue_privilege = consumers::grant,
    cdc_revoke_queue_privilege = consumers::revoke,
}

/// Oracle's parameters that mean nothing here, and why. They all default to NULL.
const WITHOUT_EFFECT: &[(&str, &str)] = &[
    ("auto_commit", "every call is part of its transaction"),
    ("compatible", "there is one format"),
    ("dependency_tracking", "Oracle only reserves it"),
    ("max_retries", "a message whose dequeue is rolled back always comes back"),
    ("non_repudiation", "messages are not signed"),
    ("primary_instance", "there is one instance"),
    ("queue_to_queue", "a subscriber is always local"),
    ("retention_time", "a consumed message is not kept"),
    ("retry_delay", "a message whose dequeue is rolled back comes back at once"),
    ("secondary_instance", "there is one instance"),
    ("secure", "every queue is closed to all but its owner and grantees"),
    ("storage_clause", "all queues share their storage"),
];

fn procedure(call: &Call, function: fn(&Call) -> Result<()>) -> Result<()> {
    crate::pg::xact::check_writable(c"a change to a queue");
    for (parameter, reason) in WITHOUT_EFFECT {
        if call.has(parameter) && call.is_given(parameter)? {
            Error::remark(format!("{parameter} has no effect: {reason}")).notice();
        }
    }
    function(call)
}

fn arguments(call: &Call) -> Arguments<'_> {
    Arguments::new(call, Family::Streams)
}

fn flag(call: &Call, parameter: &str) -> Result<bool> {
    arguments(call).required(parameter, call.get(parameter)?)
}

/// The role that a new name's first part stands for, if the caller acts for it, or else the caller.
fn owner_for(name: &QualifiedName) -> Oid {
    role::find(&name.schema).filter(|owner| role::acts_for(*owner)).unwrap_or_else(role::current)
}

fn check_owner(owner: Oid, kind: &str, name: &QualifiedName) -> Result<()> {
    match role::acts_for(owner) {
        true => Ok(()),
        false => Err(Error::denied(format!("must be owner of {kind} {name}"))
            .oracle(1031)
            .hint(format!("Call it as {}.", role::quoted_name(owner)))),
    }
}

fn check_queue_owner(queue: &Queue) -> Result<()> {
    check_owner(queue.owner, "queue", &queue.name)
}

fn open_own(call: &Call, mode: Mode) -> Result<Rc<Queue>> {
    aq::open(call, mode, check_queue_owner)
}
