//! Things that happen to a source other than row changes.

use serde::{Deserialize, Serialize};

use super::layout::Layout;
use crate::pg::text::QualifiedName;
use crate::pg::{Oid, relation};

#[derive(Clone, Serialize, Deserialize)]
pub struct Event {
    pub source: Oid,
    /// That of a source in this database, at the time.
    pub name: Option<QualifiedName>,
    pub operation: Operation,
    pub statement: String,
    /// Whether the source's columns changed.
    pub reshapes: bool,
    pub contents: Contents,
    /// The session's, which a change of type may have converted values in.
    pub time_zone: Option<String>,
    /// The one change table that it concerns, if not all of the source's.
    pub only_table: Option<i32>,
    /// The one Streams capture that it concerns, which reads the source under this name from here on.
    pub only_capture: Option<i32>,
    /// The number and name of each column after it, if it reshapes. A staging server needs them.
    pub columns: Vec<(i16, String)>,
    /// The columns that it added, each with the value that older rows have there, as text.
    pub added: Vec<(i16, Option<String>)>,
    /// The columns whose type it changed.
    pub retyped: Vec<i16>,
    /// Those of them that were strings, and have only been read as the new type, each with whether
    /// that is a string too.
    pub reread: Vec<(i16, bool)>,
    /// A remote source's layout after it, where the stream has shown a new one.
    pub layout: Option<Box<Layout>>,
    /// Whether it only brings the layout for DDL that another event has reported.
    pub is_implied: bool,
    /// Whether only other servers need it, as the local reader sees the same in the log.
    pub is_for_staging: bool,
    /// Whether its statement does the same to the contents of a copy of the source.
    pub is_repeatable: bool,
}

impl Event {
    /// For a source in this database.
    pub fn local(source: Oid, operation: Operation, statement: String, contents: Contents) -> Self {
        Self {
            name: relation::name_of(source),
            ..Self::new(source, operation, statement, contents)
        }
    }

    pub fn new(source: Oid, operation: Operation, statement: String, contents: Contents) -> Self {
        Self {
            source,
            name: None,
            operation,
            statement,
            reshapes: false,
            contents,
            time_zone: None,
            only_table: None,
            only_capture: None,
            columns: Vec::new(),
            added: Vec::new(),
            retyped: Vec::new(),
            reread: Vec::new(),
            layout: None,
            is_implied: false,
            is_for_staging: false,
            is_repeatable: false,
        }
    }
}

/// What happened to the source's rows without any row change to show it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Contents {
    Unchanged,
    Emptied,
    /// The columns with these numbers got new values.
    Recomputed(Vec<i16>),
    PartitionRemoved,
    Unknown,
}

/// The values are those of `ddloper$`. Only `DropPartition`'s is known to be Oracle's.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Operation {
    Alter = 1,
    Rename = 2,
    Truncate = 4,
    Drop = 8,
    /// Another table took the source's name.
    Displace = 16,
    AddPartition = 32,
    AttachPartition = 64,
    DetachPartition = 128,
    TruncatePartition = 256,
    DropPartition = 512,
    /// Changes were left out.
    Skip = 1024,
}

impl Operation {
    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(operation, _)| *operation == self).map_or("", |(_, name)| name)
    }

    pub const NAMES: [(Self, &str); 11] = [
        (Self::Alter, "Alter Table"),
        (Self::Rename, "Rename Table"),
        (Self::Truncate, "Truncate Table"),
        (Self::Drop, "Drop Table"),
        (Self::Displace, "Replace Table"),
        (Self::AddPartition, "Add Partition"),
        (Self::AttachPartition, "Attach Partition"),
        (Self::DetachPartition, "Detach Partition"),
        (Self::TruncatePartition, "Truncate Partition"),
        (Self::DropPartition, "Drop Partition"),
        (Self::Skip, "Skip Changes"),
    ];
}
