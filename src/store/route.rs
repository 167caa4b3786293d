//! From the rows of one shape to the rows of one change table.

use super::follow;
use super::layout::{self, ColumnMap, Control};
use super::target::{Field, Target};
use crate::change::{SourceColumns, retyping};
use crate::pg::Result;
use crate::pg::memory::Arena;
use crate::pg::row::{Column, Row};
use crate::pg::types::Type;
use crate::pg::value::{Bytes, Value};

/// Where one value of a change row comes from.
#[derive(Clone, Copy)]
pub enum Step {
    Control(Control),
    /// A position in the source row.
    Copy(usize),
    /// The same, for a column that has kept a wider type than its source's.
    Convert(usize, Type),
    /// A column that the source does not have, or not at this moment.
    Absent,
    Dropped,
}

impl Step {
    fn position(self) -> Option<usize> {
        match self {
            Self::Copy(position) | Self::Convert(position, _) => Some(position),
            _ => None,
        }
    }
}

pub struct Route {
    steps: Vec<Step>,
    /// The source's columns that the table has not been able to follow, with their positions.
    lost: Vec<(Column, usize)>,
    /// The positions of the key's columns, for `row_id$`.
    key: Option<Vec<usize>>,
    /// Whether any of its values is made from text, which depends on the session's settings.
    pub uses_text: bool,
    has_target_map: bool,
    /// The number and the position of each of the source's columns, for `source_colmap$`.
    source_map: Option<Vec<(i16, usize)>>,
    mask: Option<Mask>,
}

/// What it takes to write `__$update_mask`.
struct Mask {
    /// The position of each captured column that the source has.
    columns: Vec<Option<usize>>,
    key: Vec<usize>,
    full: Bytes,
}

/// The control values that are computed from a change's images.
#[derive(Default)]
pub struct Maps {
    pub target: Option<Bytes>,
    pub source: Option<Bytes>,
}

impl Route {
    /// Without `source`, the route of marker rows, which have no values of their own.
    pub fn new(target: &Target, fields: &[Field], source: Option<&SourceColumns>) -> Result<Self> {
        let find = |number| source.and_then(|source| source.find(number));
        let wanted = source.map(|source| follow::new_columns(target, source)).transpose()?;
        let mut lost: Vec<_> = wanted.into_iter().flatten().cloned().collect();
        let mut step = |field: &Field| match field {
            Field::Control(control) => Step::Control(*control),
            Field::Dropped => Step::Dropped,
            Field::Data { source_number, column: Column { data_type: own, .. } } => {
                match find(*source_number) {
                    None => Step::Absent,
                    Some((from, position))
                        if !from.is_readable() || !retyping::holds(*own, from.data_type) =>
                    {
                        lost.push((from.clone(), *position));
                        Step::Absent
                    }
                    Some((from, position)) if from.data_type.oid == own.oid => {
                        Step::Copy(*position)
                    }
                    Some((_, position)) => Step::Convert(*position, *own),
                }
            }
        };
        let steps: Vec<_> = fields.iter().map(&mut step).collect();
        let key = target.table.key_columns.iter().map(|number| {
            find(*number).filter(|(column, _)| column.is_readable()).map(|(_, position)| *position)
        });
        let numbered = |source: &SourceColumns| {
            source.columns.iter().map(|(column, position)| (column.number, *position)).collect()
        };
        let mask = target.has(Control::UpdateMask).then(|| {
            let data =
                steps.iter().filter(|step| !matches!(step, Step::Control(_) | Step::Dropped));
            let columns: Vec<_> = data.map(|step| step.position()).collect();
            let full = layout::update_mask(columns.iter().map(|_| true));
            Mask { columns, key: key.clone().flatten().collect(), full }
        });
        Ok(Self {
            mask,
            uses_text: target.has(Control::RowId)
                || steps.iter().any(|step| matches!(step, Step::Convert(..))),
            steps,
            lost,
            key: target.has(Control::RowId).then(|| key.collect()).flatten(),
            has_target_map: target.has(Control::TargetColmap),
            source_map: source.filter(|_| target.has(Control::SourceColmap)).map(numbered),
        })
    }

    /// A column that has a value in one of the rows, and no place for it in the change table.
    #[inline]
    pub fn loss(&self, rows: [Option<Row>; 2], arena: &Arena) -> Option<&Column> {
        let has_value =
            |position| rows.iter().flatten().any(|row| !row.get(position, arena).is_null());
        self.lost.iter().find(|(_, position)| has_value(*position)).map(|(column, _)| column)
    }

    #[inline]
    pub fn step(&self, position: usize) -> Step {
        self.steps.get(position).copied().unwrap_or(Step::Dropped)
    }

    /// Whether the change is an update that leaves every captured column and `row_id$` as they were.
    pub fn is_unchanged(&self, old: Option<Row>, new: Option<Row>, arena: &Arena) -> bool {
        let Some((old, new)) = old.zip(new) else { return false };
        let captured = self.steps.iter().filter_map(|step| step.position());
        captured
            .chain(self.lost.iter().map(|(_, position)| *position))
            .chain(self.key.iter().flatten().copied())
            .all(|position| !old.differs(new, position, arena))
    }

    /// In an insert or a delete, every column counts as changed.
    pub fn maps(&self, old: Option<Row>, new: Option<Row>, arena: &Arena) -> Maps {
        let is_changed =
            |position| old.zip(new).is_none_or(|(old, new)| old.differs(new, position, arena));
        let target = self.has_target_map.then(|| {
            let live = || self.steps.iter().filter(|step| !matches!(step, Step::Dropped));
            let mut map = ColumnMap::new(live().count());
            for (step, number) in live().zip(1..) {
                match *step {
                    Step::Control(_) => map.set(number),
                    Step::Copy(position) | Step::Convert(position, _) if is_changed(position) => {
                        map.set(number)
                    }
                    _ => {}
                }
            }
            Bytes::bytea(map.bytes())
        });
        let source = self.source_map.as_ref().map(|columns| {
            let mut map = ColumnMap::new(columns.last().map_or(0, |(number, _)| *number as usize));
            for (number, _) in columns.iter().filter(|(_, position)| is_changed(*position)) {
                map.set(*number as usize);
            }
            Bytes::bytea(map.bytes())
        });
        Maps { target, source }
    }

    /// The `__$update_mask` of inserts and deletes.
    pub fn full_mask(&self) -> Option<&Bytes> {
        self.mask.as_ref().map(|mask| &mask.full)
    }

    /// That of an update, unless it changes the key and so is a delete and an insert.
    pub fn update_mask(&self, old: Row, new: Row, arena: &Arena) -> Option<Bytes> {
        let differs = |position: &usize| old.differs(new, *position, arena);
        let mask = self.mask.as_ref().filter(|mask| !mask.key.iter().any(differs))?;
        Some(layout::update_mask(
            mask.columns.iter().map(|column| column.as_ref().is_some_and(differs)),
        ))
    }

    pub fn row_id(&self, row: Row, arena: &Arena) -> Option<Bytes> {
        let fields: Vec<Value> =
            self.key.as_ref()?.iter().map(|position| row.get(*position, arena)).collect();
        Value::key_text(&fields, arena).map(|text| Bytes::text(&text))
    }
}
