//! The control columns of a change table, in Oracle's layout and in SQL Server's.

use crate::catalog::sets::Vendor;
use crate::change::WideLsn;
use crate::pg::value::{Bytes, Value};
use crate::pg::{Oid, relation};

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
    StartLsn,
    EndLsn,
    Seqval,
    OperationNumber,
    UpdateMask,
    CommandId,
}

/// Each with its name and its type.
const CONTROLS: [(Control, &str, &str); 23] = [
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
    (Control::StartLsn, "__$start_lsn", "bytea"),
    (Control::EndLsn, "__$end_lsn", "bytea"),
    (Control::Seqval, "__$seqval", "bytea"),
    (Control::OperationNumber, "__$operation", "integer"),
    (Control::UpdateMask, "__$update_mask", "bytea"),
    (Control::CommandId, "__$command_id", "integer"),
];

/// The values of `__$operation`.
#[derive(Clone, Copy)]
pub enum OperationNumber {
    Delete = 1,
    Insert,
    Before,
    After,
    Merge,
}

impl From<OperationNumber> for Value<'_> {
    fn from(operation: OperationNumber) -> Self {
        (operation as i32).into()
    }
}

impl Vendor {
    /// That of a change table or a segment.
    pub fn of(relation: Oid) -> Self {
        match relation::first_column(relation).as_deref() == Some(Control::StartLsn.name()) {
            true => Self::SqlServer,
            false => Self::Oracle,
        }
    }

    pub fn control(self, name: &str) -> Option<Control> {
        let (oracle, sql_server) = CONTROLS.split_at(Control::StartLsn as usize);
        let own = if self == Self::Oracle { oracle } else { sql_server };
        own.iter().find(|(_, candidate, _)| *candidate == name).map(|(control, ..)| *control)
    }

    /// The column that change tables are partitioned by.
    pub fn position(self) -> Control {
        match self {
            Self::Oracle | Self::Streams => Control::Cscn,
            Self::SqlServer => Control::StartLsn,
        }
    }

    /// Gives `work` the value that this column has for a `cscn$`.
    pub fn with_position<T>(self, cscn: i64, work: impl FnOnce(Value) -> T) -> T {
        match self {
            Self::Oracle | Self::Streams => work(cscn.into()),
            Self::SqlServer => work(Bytes::bytea(&WideLsn::of_commit(cscn).bytes()).value()),
        }
    }

    /// The same as SQL, from an expression.
    pub fn position_sql(self, cscn: &str) -> String {
        match self {
            Self::Oracle | Self::Streams => cscn.to_owned(),
            Self::SqlServer => format!("cdc_internal.lsn_of({cscn})"),
        }
    }
}

impl Control {
    /// Those that only the backend making a change knows.
    pub const FROM_STATEMENT: [Self; 3] = [Self::Username, Self::Timestamp, Self::Context];

    /// Those that every change table has.
    pub fn fixed(is_synchronous: bool) -> Vec<Self> {
        let last = if is_synchronous { Self::CommitTimestamp } else { Self::XidSeq };
        CONTROLS.iter().map(|(control, ..)| *control).filter(|control| *control <= last).collect()
    }

    /// One of Oracle's.
    pub fn named(name: &str) -> Option<Self> {
        Vendor::Oracle.control(name)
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

/// Where `__$update_mask` has a column, counted from 1: its byte from the end, and its bit.
pub fn mask_bit(ordinal: usize) -> (usize, u8) {
    ((ordinal - 1) / 8, 1 << ((ordinal - 1) % 8))
}

pub fn update_mask(changed: impl ExactSizeIterator<Item = bool>) -> Bytes {
    let mut mask = vec![0; changed.len().div_ceil(8)];
    for (is_set, (from_end, bit)) in changed.zip((1..).map(mask_bit)) {
        mask[from_end] |= if is_set { bit } else { 0 };
    }
    mask.reverse();
    Bytes::bytea(&mask)
}
