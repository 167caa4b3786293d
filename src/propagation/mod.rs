//! Propagation: what a source and a destination say to each other, and what each does about it.
//!
//! The destination stores each parcel together with the mark of the last one that it has. The source
//! removes a parcel only after that has committed, and asks for the mark whenever it connects.

pub mod arrival;
mod destination;
pub mod instantiation;
pub mod mail;

use serde::{Deserialize, Serialize};

pub use self::destination::Destination;
use crate::apply::tuning::Floor;
use crate::catalog::parcels::{Label, Mark};
use crate::pg::Timestamp;
use crate::pg::text::QualifiedName;

#[derive(Serialize, Deserialize)]
pub struct Request {
    /// Tells the propagation from any other.
    pub path: String,
    pub source: Identity,
    pub queue: QualifiedName,
    pub action: Action,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Identity {
    pub name: String,
    pub id: String,
}

#[derive(Serialize, Deserialize)]
pub enum Action {
    /// Needs no queue, and changes nothing.
    Introduce,
    /// Asks for the place of the database behind one of the destination's links.
    Reach(String),
    /// How the applies are doing. It changes nothing, and waits for nothing.
    Look,
    /// With a time, tells that all which committed before it has been sent.
    Report(Option<Timestamp>),
    /// The parts come beside the request, one after another, each with its length here.
    Deliver { previous: Option<Mark>, last: Mark, parts: Vec<(Label, usize)> },
    /// Records a step of an instantiation, and with it where the applies are to start.
    Step { number: i64, floors: Option<(Vec<QualifiedName>, Floor)> },
}

#[derive(Serialize, Deserialize)]
pub struct Introduction {
    pub identity: Identity,
    /// Tells it from a copy.
    pub place: Vec<String>,
    pub user: String,
    pub has_queue: bool,
    /// Whether the source's name stands for another database there.
    pub is_name_taken: bool,
    pub may_be_renamed: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub last: Option<Mark>,
    pub step: i64,
    pub applies: Vec<Progress>,
    /// Entries for tracked records.
    pub trail: serde_json::Value,
}

/// How an apply of the destination's queue is doing.
#[derive(Serialize, Deserialize)]
pub struct Progress {
    pub name: String,
    pub is_enabled: bool,
    pub problem: Option<String>,
    pub errors: usize,
    pub has_messages: bool,
    /// The numbers of its first and last parcels.
    pub span: (Option<i64>, Option<i64>),
    /// For how long the first has been there.
    pub waited_seconds: f64,
    pub first_time: Option<Timestamp>,
}
