//! Streams' logical change records, and values that carry their type.
//!
//! Values are text in [`FIXED_FORMATS`](crate::pg::setting::FIXED_FORMATS), and types go by name. That
//! is exact, and means the same after a dump or on another server.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::pg::Timestamp;
use crate::pg::datum::{Keyword, stored_as_json};

/// A value or NULL.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Typed {
    /// As SQL that means the same under any `search_path`, without a length or a precision.
    #[serde(rename = "type")]
    pub type_name: String,
    pub text: Option<String>,
}

/// `cdc_streams.anydata`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AnyData {
    Value(Typed),
    Row(Box<RowLcr>),
    Ddl(Box<DdlLcr>),
}

/// What both kinds of record have. Names are the real ones, and not as the dictionary shows them.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Header {
    pub source_database: Option<String>,
    /// In upper case, such as `INSERT` or `ALTER TABLE`.
    pub command_type: String,
    pub object_owner: Option<String>,
    pub object_name: Option<String>,
    pub tag: Option<Vec<u8>>,
    pub transaction_id: Option<String>,
    pub scn: Option<i64>,
    pub commit_scn: Option<i64>,
    pub commit_time: Option<Timestamp>,
    pub source_time: Option<Timestamp>,
    pub position: Option<Vec<u8>>,
    /// The extra attributes, by their names in lower case.
    pub attributes: BTreeMap<String, Typed>,
    /// That of a row whose table is resolved by the latest commit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stamp: Option<Stamp>,
}

/// When and where a change was first committed. Of two changes to a row, the greater wins.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub time: Timestamp,
    pub origin: String,
}

/// What the records of one transaction have in common.
#[derive(Clone, Default)]
pub struct SourceTransaction {
    pub source_database: Option<String>,
    pub source_id: Option<String>,
    pub commit_scn: Option<i64>,
    pub commit_time: Option<Timestamp>,
}

/// The attribute of a record that is being tracked.
pub const TRACKING_LABEL: &str = "tracking_label";

impl Header {
    /// Makes it that of a transaction's change with this number.
    pub fn place(&mut self, transaction: &SourceTransaction, number: u64) {
        let &SourceTransaction { commit_scn, commit_time, .. } = transaction;
        self.transaction_id.clone_from(&transaction.source_id);
        (self.scn, self.commit_scn) = (commit_scn, commit_scn);
        (self.commit_time, self.source_time) = (commit_time, commit_time);
        self.position = commit_scn.map(|scn| [scn.to_be_bytes(), number.to_be_bytes()].concat());
    }

    pub fn label(&self) -> Option<&str> {
        self.attributes.get(TRACKING_LABEL)?.text.as_deref()
    }
}

impl RowLcr {
    /// All values of the row after an insert or an update.
    pub fn new_image(&self) -> Vec<Unit> {
        let is_kept = |old: &&Unit| self.new.iter().all(|new| new.column != old.column);
        self.old.iter().filter(is_kept).chain(&self.new).cloned().collect()
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Unit {
    pub column: String,
    pub value: Typed,
}

/// Which of a row record's lists of values is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    Old,
    New,
    Both,
}

impl Keyword for Side {
    const ALL: &[(&str, Self)] = &[("OLD", Self::Old), ("NEW", Self::New), ("*", Self::Both)];
}

/// `cdc_streams."lcr$_row_record"`. A captured update has every column's old value, and the new
/// values of those that changed.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RowLcr {
    pub header: Header,
    pub old: Vec<Unit>,
    pub new: Vec<Unit>,
}

/// `cdc_streams."lcr$_ddl_record"`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DdlLcr {
    pub header: Header,
    pub object_type: Option<String>,
    pub text: String,
    pub logon_user: Option<String>,
    pub current_schema: Option<String>,
    /// The whole `search_path` that a captured statement ran under.
    pub search_path: Option<String>,
    /// The other settings that decide what it means.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: BTreeMap<String, String>,
    /// For the columns that its table has gained, the text of the value that older rows have there.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub initial_values: BTreeMap<String, String>,
    /// Whether whoever ran it had the rights of the capture's user.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_trusted: bool,
    pub base_table_owner: Option<String>,
    pub base_table_name: Option<String>,
}

impl AnyData {
    pub fn header(&self) -> Option<&Header> {
        match self {
            Self::Value(_) => None,
            Self::Row(lcr) => Some(&lcr.header),
            Self::Ddl(lcr) => Some(&lcr.header),
        }
    }
}

stored_as_json!(AnyData, "anydata");
stored_as_json!(RowLcr, "lcr$_row_record");
stored_as_json!(DdlLcr, "lcr$_ddl_record");
