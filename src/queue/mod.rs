//! Queues.

use crate::change::lcr::AnyData;
use crate::pg::text::QualifiedName;
use crate::pg::{Error, Oid, Result};

#[derive(Clone)]
pub struct Queue {
    pub id: i32,
    pub name: QualifiedName,
    pub owner: Oid,
}

fn missing<T>() -> Result<T> {
    Err(Error::unsupported("queues are not built yet"))
}

pub fn find(_name: &QualifiedName) -> Result<Option<Queue>> {
    missing()
}

pub fn get(_id: i32) -> Result<Queue> {
    missing()
}

impl Queue {
    pub fn holds_anydata(&self) -> bool {
        true
    }

    pub fn may_enqueue(&self, _role: Oid) -> Result<bool> {
        missing()
    }

    pub fn may_dequeue(&self, _role: Oid) -> Result<bool> {
        missing()
    }

    pub fn enqueue_any(&self, _payload: &AnyData) -> Result<()> {
        missing()
    }

    pub fn add_consumer(&self, _name: &str, _user: Oid) -> Result<()> {
        missing()
    }

    pub fn remove_consumer(&self, _name: &str) -> Result<()> {
        missing()
    }

    pub fn take_transaction(
        &self,
        _consumer: &str,
        _each: &mut dyn FnMut(AnyData) -> Result<()>,
    ) -> Result<bool> {
        missing()
    }

    pub fn has_messages(&self, _consumer: &str) -> Result<bool> {
        missing()
    }
}
