//! Changing queues. The caller has each locked.

use super::Queue;
use super::conditions::{Condition, Rule};
use super::message::{Kind, State};
use super::store::{self, ALL, Store};
use crate::catalog::queues::{self, Consumer, Delivery, Grant, Privilege, QueueTable};
use crate::pg::keyed::Span;
use crate::pg::text::{self, QualifiedName};
use crate::pg::{Error, Oid, Result, SqlState};

/// Makes a change that every process is to hear of.
fn announced<T>(change: Result<T>) -> Result<T> {
    change.inspect(|_| queues::announce())
}

/// Returns the id of the new queue, which is stopped.
pub fn create(
    name: &QualifiedName,
    owner: Oid,
    table: &QueueTable,
    comment: Option<&str>,
) -> Result<i32> {
    let id = queues::add(name, owner, table.id, comment)?.ok_or_else(|| {
        Error::new(SqlState::ERRCODE_DUPLICATE_OBJECT, format!("queue {name} already exists"))
            .oracle(24006)
            .hint("Choose another name, or drop that queue.")
    })?;
    announced(add_nameless_consumer(id, table).map(|()| id))
}

/// For a queue that keeps its messages while it has no subscriber.
fn add_nameless_consumer(queue: i32, table: &QueueTable) -> Result<()> {
    let delivery = match Kind::of(table.payload_type) {
        _ if !table.has_subscribers => Delivery::Either,
        Kind::AnyData => Delivery::Persistent,
        _ => return Ok(()),
    };
    queues::add_consumer(
        queue,
        &Consumer { id: 0, name: None, rule: None, delivery, client_user: None },
    )
}

pub fn remove(queue: &Queue) -> Result<()> {
    for consumer in queues::consumers(queue.id)? {
        queues::remove_consumer(consumer.id)?;
    }
    announced(queues::remove(queue.id))
}

pub fn switch(queue: &Queue, is_enqueue_on: bool, is_dequeue_on: bool) -> Result<()> {
    announced(queues::switch(queue.id, is_enqueue_on, is_dequeue_on))
}

pub fn grant(queue: &Queue, grant: &Grant) -> Result<()> {
    announced(queues::grant(queue.id, grant))
}

pub fn revoke(queue: &Queue, grantee: Oid, privilege: Privilege) -> Result<()> {
    announced(queues::revoke(queue.id, grantee, privilege))
}

pub fn add_consumer(queue: &Queue, consumer: &Consumer) -> Result<()> {
    queue.check_has_subscribers()?;
    if let Some(Consumer { name: Some(name), .. }) = queue.find_consumer(consumer.name.as_deref()) {
        return Err(Error::new(
            SqlState::ERRCODE_DUPLICATE_OBJECT,
            format!("\"{name}\" is already a consumer of queue {}", queue.name),
        )
        .oracle(24034)
        .hint("Choose another name, or remove that consumer."));
    }
    if let Some(rule) = &consumer.rule {
        Rule::new(rule.clone()).check(queue)?;
    }
    announced(queues::add_consumer(queue.id, consumer))
}

pub fn remove_consumer(queue: &Queue, consumer: &Consumer) -> Result<()> {
    queues::remove_consumer(consumer.id)?;
    if queue.consumers.len() == 1 {
        add_nameless_consumer(queue.id, &queue.table)?;
    }
    announced(Ok(()))
}

/// Removes the messages that meet a condition, but for those that another transaction has.
pub fn purge(queue: &Queue, delivery: Delivery, condition: Option<&Condition>) -> Result<()> {
    let store = Store::open(queue, delivery, true)?;
    for consumer in queue.consumers() {
        let snapshot = store::snapshot();
        let mut rows = store.scan(&snapshot, Span(consumer.id, ALL, ALL));
        while rows.scan.advance() {
            let meets = |condition: &Condition| {
                let properties = rows.properties()?;
                let state = match properties.state() {
                    State::Delayed => "WAIT",
                    State::Ready => "READY",
                    State::Expired => "EXPIRED",
                };
                let extras = [Some(state), Some(&*queue.name.name), consumer.name.as_deref()];
                condition.holds(&properties, &rows.payload()?, &extras)
            };
            if rows.group()?.is_none() && condition.map_or(Ok(true), meets)? {
                rows.scan.try_delete();
            }
        }
        if store.has_groups() {
            super::groups::remove_emptied(&store, consumer.id)?;
        }
    }
    Ok(())
}

impl Queue {
    pub fn check_has_subscribers(&self) -> Result<()> {
        match self.table.has_subscribers {
            true => Ok(()),
            false => Err(Error::wrong_state(format!("queue {} has a single consumer", self.name))
                .oracle(24039)
                .hint("Name no consumer, or use a queue table with multiple_consumers => true.")),
        }
    }

    pub(super) fn check_dequeue_is_on(&self) -> Result<()> {
        match self.is_dequeue_on {
            true => Ok(()),
            false => Err(self.stopped("dequeuing").oracle(25226)),
        }
    }

    pub(super) fn stopped(&self, activity: &str) -> Error {
        let name = text::quote_literal(&self.name.to_string());
        Error::wrong_state(format!("queue {} is stopped for {activity}", self.name))
            .hint(format!("Its owner can run SELECT cdc_aqadm.start_queue({name})."))
    }

    pub fn in_use(&self) -> Error {
        Error::new(
            SqlState::ERRCODE_OBJECT_IN_USE,
            format!("another transaction is using queue {}", self.name),
        )
        .hint("Try again when it has ended.")
    }
}
