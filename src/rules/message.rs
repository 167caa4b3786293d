//! What passes through rules: a message in full, or a captured row that has not been copied yet.

use std::cell::RefCell;
use std::rc::Rc;

use super::Verdict;
use crate::change::lcr::{AnyData, Header, RowLcr, SourceTransaction, Typed, Unit};
use crate::pg::memory::Arena;
use crate::pg::row::Row;
use crate::pg::{Result, setting};

/// Commands of our own in row records, which have no values.
pub const TRUNCATE: &str = "TRUNCATE";
/// The table's contents changed in a way that no row records show.
pub const UNSEEN_CHANGE: &str = "UNSEEN CHANGE";
/// Their attributes: the table's name at the source, and what happened there.
pub const SOURCE_TABLE: &str = "source_table";
pub const CAUSE: &str = "cause";
/// Set where the statement in `CAUSE` does the same to a copy of the table.
pub const REPEATABLE: &str = "repeatable";

/// What the records of one table's rows with one command and tag have in common.
pub struct Outline {
    /// Its values are the positions in the row, so that transformations work on it as on any record.
    pub lcr: RowLcr,
    /// What each client, by its id, does with such records.
    pub(super) verdicts: RefCell<Vec<(i32, Verdict)>>,
}

impl Outline {
    pub fn new(lcr: RowLcr) -> Rc<Self> {
        Rc::new(Self { lcr, verdicts: RefCell::default() })
    }

    pub fn unit(column: &str, type_name: String, position: usize) -> Unit {
        Unit {
            column: column.to_owned(),
            value: Typed { type_name, text: Some(position.to_string()) },
        }
    }

    pub fn position(unit: &Unit) -> Option<usize> {
        unit.value.text.as_ref()?.parse().ok()
    }
}

#[derive(Clone, Copy)]
pub struct Images<'a> {
    pub old: Option<Row<'a>>,
    pub new: Option<Row<'a>>,
    pub arena: &'a Arena,
    /// Its place in its transaction.
    pub number: u64,
    /// Whether that and its transaction are all that `complete` adds.
    pub is_plain: bool,
    /// Adds what is particular to this change to the outline's header.
    pub complete: &'a dyn Fn(&mut Header),
}

pub enum Message<'a> {
    Outlined(Rc<Outline>, Images<'a>),
    Full(AnyData),
}

impl Message<'_> {
    pub fn header(&self) -> Option<&Header> {
        match self {
            Self::Outlined(outline, _) => Some(&outline.lcr.header),
            Self::Full(data) => data.header(),
        }
    }

    pub fn transaction(&self) -> SourceTransaction {
        let mut header = self.header().cloned().unwrap_or_default();
        if let Self::Outlined(_, images) = self {
            (images.complete)(&mut header);
        }
        let Header { source_database, transaction_id, commit_scn, commit_time, .. } = header;
        SourceTransaction { source_database, source_id: transaction_id, commit_scn, commit_time }
    }

    pub fn into_full(self) -> Result<AnyData> {
        let (outline, Images { old, new, arena, complete, .. }) = match self {
            Self::Outlined(outline, images) => (outline, images),
            Self::Full(data) => return Ok(data),
        };
        let fill = |units: &[Unit], row: Option<Row>, before: Option<Row>| {
            let filled = units.iter().filter_map(|unit| {
                let (row, position) = row.zip(Outline::position(unit))?;
                before.is_none_or(|before| before.differs(row, position, arena)).then(|| {
                    let (type_name, text) =
                        (unit.value.type_name.clone(), row.get(position, arena).to_text(arena));
                    Unit { column: unit.column.clone(), value: Typed { type_name, text } }
                })
            });
            filled.collect()
        };
        setting::with(&setting::FIXED_FORMATS, || {
            let RowLcr { header, old: old_units, new: new_units } = &outline.lcr;
            let mut lcr = RowLcr {
                header: header.clone(),
                old: fill(old_units, old, None),
                new: fill(new_units, new, old),
            };
            complete(&mut lcr.header);
            Ok(AnyData::Row(lcr.into()))
        })
    }
}
