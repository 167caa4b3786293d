//! Messages, and the forms that their payloads are stored in.

use super::Queue;
use crate::catalog::queues::Delivery;
use crate::change::lcr::AnyData;
use crate::pg::blob::Blob;
use crate::pg::datum::DeclaredType;
use crate::pg::types::{self, Type};
use crate::pg::{Error, Oid, Result, SqlState, Timestamp, any, error, role, setting};

/// In the order of the columns for payloads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Bytea,
    Xml,
    Jsonb,
    AnyData,
    /// Stored as text, which means the same after a dump.
    Composite,
}

impl Kind {
    pub fn of(payload_type: Oid) -> Self {
        match payload_type {
            types::BYTEAOID => Self::Bytea,
            types::XMLOID => Self::Xml,
            types::JSONBOID => Self::Jsonb,
            _ if payload_type == AnyData::oid() => Self::AnyData,
            _ => Self::Composite,
        }
    }
}

/// Where a message is among its consumer's, and its id.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub lane: i64,
    pub position: i64,
}

impl Place {
    pub fn to_id(self) -> Vec<u8> {
        [self.lane.to_be_bytes(), self.position.to_be_bytes()].concat()
    }

    pub fn from_id(id: &[u8]) -> Option<Self> {
        let (lane, position) = id.split_first_chunk()?;
        let position = i64::from_be_bytes(position.try_into().ok()?);
        Some(Self { lane: i64::from_be_bytes(*lane), position })
    }
}

#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Properties {
    pub priority: i32,
    pub correlation: Option<String>,
    pub enqueued_at: Timestamp,
    pub ready_at: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
}

impl Default for Properties {
    fn default() -> Self {
        let enqueued_at = Timestamp::now();
        Self { priority: 1, correlation: None, enqueued_at, ready_at: None, expires_at: None }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Delayed,
    Ready,
    Expired,
}

impl Properties {
    pub fn state(&self) -> State {
        if self.expires_at.is_some_and(|time| time <= Timestamp::now()) {
            State::Expired
        } else if self.ready_at.is_some_and(|time| time > Timestamp::now()) {
            State::Delayed
        } else {
            State::Ready
        }
    }
}

pub struct Message {
    pub place: Place,
    pub properties: Properties,
    pub delivery: Delivery,
    pub payload: Blob,
}

impl Queue {
    pub fn check_payload_type(&self, given: Oid) -> Result<()> {
        if given == self.table.payload_type {
            return Ok(());
        }
        let (given, wanted) = (Type::plain(given), Type::plain(self.table.payload_type));
        if !wanted.exists() {
            return Err(Error::new(
                SqlState::ERRCODE_UNDEFINED_OBJECT,
                format!("the payload type of queue {} has been dropped", self.name),
            )
            .hint("Drop its queue table, and create it again."));
        }
        Err(Error::new(
            SqlState::ERRCODE_DATATYPE_MISMATCH,
            format!("queue {} holds payloads of type {wanted}, not {given}", self.name),
        )
        .oracle(25215)
        .hint(format!(
            "Cast the payload to that type. To dequeue, pass payload => NULL::{wanted}."
        )))
    }

    /// The form in which a payload is stored, if that is another.
    pub(super) fn pack(&self, payload: &Blob) -> Result<Option<Blob>> {
        (self.kind == Kind::Composite).then(|| self.convert(payload, types::TEXTOID)).transpose()
    }

    pub(super) fn unpack(&self, stored: Blob) -> Result<Blob> {
        match self.kind {
            Kind::Composite => error::catch(|| self.convert(&stored, self.table.payload_type))
                .map_err(|cause| {
                    cause
                        .detail(format!(
                            "A message in queue {} no longer fits its type.",
                            self.name
                        ))
                        .hint("Undo the change to the type, or purge the queue.")
                }),
            _ => Ok(stored),
        }
    }

    /// The owner chose the type, so the checks of its domains run with the owner's rights.
    pub fn convert(&self, payload: &Blob, to: Oid) -> Result<Blob> {
        let formats = [&setting::FIXED_FORMATS[..], &any::INPUT_FORMATS].concat();
        role::run_as(self.owner, || setting::with(&formats, || payload.convert(to)))
    }
}
