//! Reading and editing the columns of a row record, for its methods and for transformations.

use super::lcr::{RowLcr, Side, Typed, Unit};
use crate::pg::{Error, Result, SqlState};

/// Oracle's number for a column that a record lacks, or has already.
pub const BAD_COLUMN: u32 = 23607;

impl RowLcr {
    /// With `use_old`, the old value stands in for a missing new one. `Both` always does that.
    pub fn value(&self, side: Side, column: &str, use_old: bool) -> Option<&Typed> {
        let unit = match side {
            Side::Old => find(&self.old, column),
            Side::New if !use_old => find(&self.new, column),
            Side::New | Side::Both => find(&self.new, column).or_else(|| find(&self.old, column)),
        };
        unit.map(|unit| &unit.value)
    }

    /// Fails, and changes nothing, if the column is there.
    pub fn add_column(&mut self, side: Side, column: &str, value: Typed) -> Result<()> {
        if self.lists_mut(side).any(|list| find(list, column).is_some()) {
            return Err(duplicate(column));
        }
        for list in self.lists_mut(side) {
            list.push(Unit { column: column.to_owned(), value: value.clone() });
        }
        Ok(())
    }

    /// Whether the column was there.
    pub fn delete_column(&mut self, side: Side, column: &str) -> bool {
        let mut was_there = false;
        for list in self.lists_mut(side) {
            was_there |= find(list, column).is_some();
            list.retain(|unit| unit.column != column);
        }
        was_there
    }

    /// Whether the column was there. Fails, and changes nothing, if its new name is taken.
    pub fn rename_column(&mut self, side: Side, from: &str, to: &str) -> Result<bool> {
        let has = |column| move |list: &mut Vec<Unit>| find(list, column).is_some();
        if !self.lists_mut(side).any(has(from)) {
            return Ok(false);
        }
        if from != to && self.lists_mut(side).any(has(to)) {
            return Err(duplicate(to));
        }
        for unit in self.lists_mut(side).flatten().filter(|unit| unit.column == from) {
            unit.column = to.to_owned();
        }
        Ok(true)
    }

    pub fn lists_mut(&mut self, side: Side) -> impl Iterator<Item = &mut Vec<Unit>> {
        let old = (side != Side::New).then_some(&mut self.old);
        old.into_iter().chain((side != Side::Old).then_some(&mut self.new))
    }
}

fn find<'a>(list: &'a [Unit], column: &str) -> Option<&'a Unit> {
    list.iter().find(|unit| unit.column == column)
}

fn duplicate(column: &str) -> Error {
    Error::new(
        SqlState::ERRCODE_DUPLICATE_COLUMN,
        format!("the record already has a value for column \"{column}\""),
    )
    .oracle(BAD_COLUMN)
    .hint("Name each column once; set_value changes a value, and delete_column removes one.")
}
