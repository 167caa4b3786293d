//! Queues: what the calls for them, capture and apply all use. Callers check privileges.
//!
//! Each consumer has its own copy of a message, as a row that is deleted when it is consumed. So
//! consumers never wait for each other, and there is no count to keep right.

pub mod admin;
mod cache;
pub mod conditions;
mod floors;
mod groups;
pub mod message;
pub mod reader;
pub mod store;
pub mod writer;

use std::rc::Rc;

pub use cache::{find, get, invalidate, look_up, open, open_named};

use self::conditions::Rule;
use self::message::{Kind, Properties};
use self::store::Storage;
use crate::catalog::processes::Process;
use crate::catalog::queues::{self, Consumer, Delivery, Grant, Privilege, QueueTable};
use crate::change::lcr::AnyData;
use crate::pg::blob::Blob;
use crate::pg::lock::{Key, Mode};
use crate::pg::text::QualifiedName;
use crate::pg::{Error, Oid, Result, SqlState, role};
use crate::rules::Client;

/// A queue's definition, as it was when it was looked up.
#[derive(Clone)]
pub struct Queue {
    pub id: i32,
    pub name: QualifiedName,
    pub owner: Oid,
    pub table: QueueTable,
    pub is_enqueue_on: bool,
    pub is_dequeue_on: bool,
    kind: Kind,
    consumers: Vec<(Consumer, Option<Rc<Rule>>)>,
    /// Its applies and messaging clients, with their rules.
    clients: Vec<Rc<Client>>,
    grants: Vec<Grant>,
    storage: Storage,
}

/// The mode in which a transaction has a queue locked once it has enqueued or dequeued.
pub const USING: Mode = Mode::RowExclusive;
/// The mode for a change that those transactions may go on through.
pub const ADJUSTING: Mode = Mode::ShareUpdateExclusive;
/// The mode for a change that waits for them.
pub const ALTERING: Mode = Mode::AccessExclusive;

pub fn key(id: i32) -> Key {
    Key { class: 20, id: id as u64 }
}

impl Queue {
    pub fn holds_anydata(&self) -> bool {
        self.kind == Kind::AnyData
    }

    pub fn may_enqueue(&self, role: Oid) -> Result<bool> {
        Ok(cache::current(self.id)?.allows(role, Privilege::Enqueue))
    }

    pub fn may_dequeue(&self, role: Oid) -> Result<bool> {
        Ok(cache::current(self.id)?.allows(role, Privilege::Dequeue))
    }

    pub fn allows(&self, role: Oid, privilege: Privilege) -> bool {
        role::has_rights_of(role, self.owner) || self.grants_to(role, privilege).next().is_some()
    }

    pub fn may_grant(&self, role: Oid, privilege: Privilege) -> bool {
        role::has_rights_of(role, self.owner)
            || self.grants_to(role, privilege).any(|grant| grant.is_grantable)
    }

    fn grants_to(&self, role: Oid, privilege: Privilege) -> impl Iterator<Item = &Grant> {
        self.grants.iter().filter(move |grant| {
            grant.privilege == privilege
                && (grant.grantee == queues::PUBLIC || role::has_rights_of(role, grant.grantee))
        })
    }

    /// With `None`, the one of a queue that has no subscribers.
    pub fn find_consumer(&self, name: Option<&str>) -> Option<&Consumer> {
        self.consumers().find(|consumer| consumer.name.as_deref() == name)
    }

    pub fn consumer(&self, name: &str) -> Result<&Consumer> {
        self.find_consumer(Some(name)).ok_or_else(|| {
            Error::new(
                SqlState::ERRCODE_UNDEFINED_OBJECT,
                format!("\"{name}\" is not a consumer of queue {}", self.name),
            )
            .oracle(24035)
            .hint("cdc_dictionary.dba_queue_subscribers lists the consumers.")
        })
    }

    pub fn client(&self, consumer: &Consumer) -> Option<&Rc<Client>> {
        self.clients.iter().find(|client| {
            consumer.client_user.is_some() && consumer.name.as_ref() == Some(&client.process.name)
        })
    }

    /// Whether anyone may enqueue who lacks the rights of `role`.
    pub fn has_enqueuers_beyond(&self, role: Oid) -> bool {
        let grantees = self
            .grants
            .iter()
            .filter(|grant| grant.privilege == Privilege::Enqueue)
            .map(|grant| grant.grantee);
        grantees
            .chain([self.owner])
            .any(|other| other == queues::PUBLIC || !role::has_rights_of(other, role))
    }

    fn consumers(&self) -> impl Iterator<Item = &Consumer> {
        self.consumers.iter().map(|(consumer, _)| consumer)
    }

    /// Adds a persistent message to the current transaction's group.
    pub fn enqueue_any(&self, payload: &AnyData) -> Result<()> {
        let messages = [(Properties::default(), Blob::of(payload)?)];
        writer::enqueue(&*open(self.id, USING)?, Delivery::Persistent, &messages).map(drop)
    }

    /// Adds the consumer for an apply process or a messaging client.
    pub fn add_consumer(&self, name: &str, user: Oid) -> Result<()> {
        let consumer = Consumer {
            id: 0,
            name: Some(name.to_owned()),
            rule: None,
            delivery: Delivery::Persistent,
            client_user: Some(user),
        };
        admin::add_consumer(&*open(self.id, ALTERING)?, &consumer)
    }

    /// Removes it and its messages, if it is there.
    pub fn remove_consumer(&self, name: &str) -> Result<()> {
        let queue = open(self.id, ALTERING)?;
        let consumer = queue.find_consumer(Some(name));
        consumer.map_or(Ok(()), |consumer| admin::remove_consumer(&queue, consumer))
    }

    /// Removes the messages of the transaction that committed first, and shows them to `each` in
    /// order. Returns false if there is none, or if another session is taking it.
    pub fn take_transaction(
        &self,
        consumer: &str,
        each: &mut dyn FnMut(Properties, Blob) -> Result<()>,
    ) -> Result<bool> {
        let queue = open(self.id, USING)?;
        groups::take_first(&queue, queue.consumer(consumer)?.id, each)
    }

    /// Whether a committed transaction waits for the consumer.
    pub fn has_messages(&self, consumer: &str) -> Result<bool> {
        let queue = cache::current(self.id)?;
        groups::has_any(&queue, queue.consumer(consumer)?.id)
    }
}

/// The queue of an apply or a propagation, whose user must still be allowed to dequeue.
pub fn for_consumer(process: &Process) -> Result<Queue> {
    let queue = get(process.queue_id)?;
    match queue.allows(process.user, Privilege::Dequeue) {
        true => Ok(queue),
        false => {
            Err(Error::denied(format!("the user of {process} may not dequeue from {}", queue.name))
                .hint("Grant that with cdc_aqadm.grant_queue_privilege."))
        }
    }
}

/// The transaction is about to be committed or prepared. It may still enqueue after this.
pub fn before_end() -> Result<()> {
    writer::seal()
}

pub fn committed() {
    writer::roll_back_to(0);
    floors::settle();
    reader::settle();
}

/// With zero, the whole transaction has been rolled back or prepared.
pub fn roll_back_to(subtransaction: u32) {
    writer::roll_back_to(subtransaction);
    floors::roll_back_to(subtransaction);
    reader::roll_back_to(subtransaction);
}
