//! What readers produce and sinks consume: committed transactions, and the changes in them.

mod ending;
mod event;
pub mod layout;
pub mod lcr;
pub mod lcr_columns;
mod masks;
pub mod net;
pub mod retyping;
mod shape;
pub mod type_name;
mod wide_lsn;

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use crate::pg::row::Row;
use crate::pg::{Lsn, Timestamp};

pub use ending::Ending;
pub use event::{Contents, Event, Operation};
pub use shape::{Shape, SourceColumns};
pub use wide_lsn::WideLsn;

#[derive(Clone, Copy)]
pub struct Commit {
    /// Unique to the transaction, and rising in replay order.
    pub position: Lsn,
    pub time: Timestamp,
    /// `None` for a load, which is no transaction of the source's.
    pub xid: Option<u64>,
}

pub enum Change<'a> {
    /// An insert has only `new`, and a delete only `old`. The images are whole.
    Row {
        shape: &'a Rc<Shape>,
        old: Option<Row<'a>>,
        new: Option<Row<'a>>,
    },
    /// Applies to the changes that follow it in its transaction.
    Statement(Statement),
    /// `shape` is the source's after the event, if the source is still there.
    Event {
        event: Event,
        shape: Option<&'a Rc<Shape>>,
    },
    /// A statement on any object, for Streams.
    Ddl(Box<lcr::DdlLcr>),
    End(Ending),
}

/// What the WAL does not tell about a change.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Statement {
    pub time: Timestamp,
    pub user: String,
    pub context: Option<String>,
    /// The process's id, and the second in which it started.
    pub session: (i32, i64),
}
