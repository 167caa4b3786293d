//! Checking the deferrable keys of applied rows at the end of their source transaction.

use crate::pg::deferred::{self, RowAddress};
use crate::pg::relation::Relation;
use crate::pg::{Local, Oid, Result, role};

static UNCHECKED: Local<Vec<(Oid, RowAddress)>> = Local::new(Vec::new());

/// Whether the rows that `role` writes have to be [`note`]d. A partition can have keys of its own.
pub fn are_unchecked(table: &Relation, role: Oid) -> bool {
    let may_hide_some = || table.is_partitioned() && role::may_select(role, table.oid());
    deferred::are_checks_off() && (table.has_deferrable_keys() || may_hide_some())
}

pub fn note(rows: Vec<(Oid, RowAddress)>) {
    let has_keys = |(table, _): &(Oid, _)| {
        Relation::open(*table).is_some_and(|table| table.has_deferrable_keys())
    };
    let rows: Vec<_> = rows.into_iter().filter(has_keys).collect();
    UNCHECKED.with(|unchecked| unchecked.extend(rows));
}

pub fn forget() {
    UNCHECKED.take();
}

pub fn check() -> Result<()> {
    UNCHECKED.take().into_iter().try_for_each(|(table, row)| {
        Relation::open(table).map_or(Ok(()), |table| table.check_deferrable_keys(row))
    })
}
