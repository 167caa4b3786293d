//! The control columns of a change table.

use std::ffi::CStr;

/// The column that change tables are partitioned by.
pub const POSITION_COLUMN: &CStr = c"cscn$";

/// In the order in which a new change table has them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Control {
    Operation,
    Cscn,
    CommitTimestamp,
    XidUsn,
    XidSlt,
    XidSeq,
    Rsid,
    RowId,
    Username,
    Timestamp,
    ObjectId,
    SourceColmap,
    TargetColmap,
    DdlOperation,
    DdlText,
    DdlObject,
    Context,
}

/// Each with its name and its type.
const CONTROLS: [(Control, &str, &str); 17] = [
    (Control::Operation, "operation$", "character(2)"),
    (Control::Cscn, "cscn$", "bigint"),
    (Control::CommitTimestamp, "commit_timestamp$", "timestamptz"),
    (Control::XidUsn, "xidusn$", "integer"),
    (Control::XidSlt, "xidslt$", "integer"),
    (Control::XidSeq, "xidseq$", "integer"),
    (Control::Rsid, "rsid$", "bigint"),
    (Control::RowId, "row_id$", "text"),
    (Control::Username, "username$", "text"),
    (Control::Timestamp, "timestamp$", "timestamptz"),
    (Control::ObjectId, "sys_nc_oid$", "bytea"),
    (Control::SourceColmap, "source_colmap$", "bytea"),
    (Control::TargetColmap, "target_colmap$", "bytea"),
    (Control::DdlOperation, "ddloper$", "integer"),
    (Control::DdlText, "ddldesc$", "text"),
    (Control::DdlObject, "ddlpdobjn$", "bigint"),
    (Control::Context, "context$", "text"),
];

impl Control {
    /// Those that only the backend making a change knows.
    pub const FROM_STATEMENT: [Self; 3] = [Self::Username, Self::Timestamp, Self::Context];

    /// Those that every change table has.
    pub fn fixed(is_synchronous: bool) -> Vec<Self> {
        let last = if is_synchronous { Self::CommitTimestamp } else { Self::XidSeq };
        CONTROLS.iter().map(|(control, ..)| *control).filter(|control| *control <= last).collect()
    }

    pub fn named(name: &str) -> Option<Self> {
        CONTROLS.iter().find(|(_, candidate, _)| *candidate == name).map(|(control, ..)| *control)
    }

    pub fn name(self) -> &'static str {
        CONTROLS[self as usize].1
    }

    pub fn sql_type(self) -> &'static str {
        CONTROLS[self as usize].2
    }

    /// A view has the fixed columns first, and the others by name.
    pub fn order_in_view(self) -> (Self, &'static str) {
        (self.min(Self::Rsid), self.name())
    }
}

/// A bit for each column, from 1, where `get_bit` finds it.
pub struct ColumnMap(Vec<u8>);

impl ColumnMap {
    pub fn new(columns: usize) -> Self {
        Self(vec![0; columns / 8 + 1])
    }

    pub fn set(&mut self, number: usize) {
        self.0[number / 8] |= 1 << (number % 8);
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}
