//! A change table as a writer needs it.

use std::collections::HashMap;

use super::layout::Control;
use super::rights;
use crate::catalog::segments;
use crate::catalog::sets::Vendor;
use crate::catalog::tables::{self, ChangeColumn, ChangeTable, OnContentChange};
use crate::change::{Commit, Contents, Event, Operation};
use crate::pg::relation::{self, Relation};
use crate::pg::row::Column;
use crate::pg::{Error, Oid, Result, spi};

/// Holds until the table is announced to have changed.
pub struct Target {
    pub table: ChangeTable,
    pub source: Oid,
    /// The segment to write to. A writer locks it, and then makes sure that nothing was announced.
    pub tail: Oid,
    pub(super) columns: Vec<ChangeColumn>,
    controls: Vec<Control>,
}

/// What belongs at one position of the tail's rows.
pub enum Field {
    Control(Control),
    Data { source_number: i16, column: Column },
    Dropped,
}

impl Target {
    /// The tables that `find` gives, less those that have nothing more to capture. It takes no
    /// locks, so it reads them all as of one moment.
    pub fn load_all<T: IntoIterator<Item = ChangeTable>>(
        find: impl FnOnce() -> Result<T>,
    ) -> Result<Vec<std::rc::Rc<Self>>> {
        spi::at_one_moment(|| {
            let live: Vec<_> = find()?
                .into_iter()
                .filter_map(|table| Some((table.source.or(table.remote_source)?, table)))
                .collect();
            let ids: Vec<_> = live.iter().map(|(_, table)| table.id).collect();
            let (mut columns, tails) =
                (tables::columns_of_all(&ids)?, HashMap::<_, _>::from_iter(segments::tails(&ids)?));
            let load = |(source, table): (Oid, ChangeTable)| {
                let tail = *tails
                    .get(&table.id)
                    .ok_or_else(|| Error::internal("a change table has no segment"))?;
                let columns = columns.remove(&table.id).unwrap_or_default();
                let controls = columns
                    .iter()
                    .filter_map(|column| table.vendor.control(&column.name))
                    .collect();
                Ok(Self { table, source, tail, columns, controls }.into())
            };
            live.into_iter().map(load).collect()
        })
    }

    pub fn has(&self, control: Control) -> bool {
        self.controls.contains(&control)
    }

    pub fn needs_statements(&self) -> bool {
        Control::FROM_STATEMENT.iter().any(|control| self.has(*control))
    }

    /// Whether the transaction is one to capture. The one that made a log-based table is not: the
    /// reader may have been past its changes before the table was there.
    pub fn takes(&self, commit: &Commit) -> bool {
        self.table.is_synchronous
            || commit.xid.is_none()
            || commit.position >= self.table.start_position
                && (self.table.remote_source.is_some()
                    || commit.xid != Some(self.table.created_by as u64))
    }

    pub fn is_concerned_by(&self, event: &Event) -> bool {
        event.source == self.source
            && event.only_capture.is_none()
            && event.only_table.is_none_or(|only| only == self.table.id)
    }

    /// Whether a set with `stop_on_ddl` stops at an event of this table's.
    pub fn stops_at(&self, event: &Event) -> bool {
        event.operation != Operation::Skip
            && !event.is_implied
            && (event.reshapes || self.changes_contents(event))
    }

    /// Whether the event changes what replaying this table's rows should give.
    pub fn changes_contents(&self, event: &Event) -> bool {
        use Operation::{AttachPartition, DetachPartition, DropPartition};
        let is_instance = self.table.vendor == Vendor::SqlServer;
        let is_switch =
            matches!(event.operation, AttachPartition | DetachPartition | DropPartition);
        match &event.contents {
            Contents::Unchanged => false,
            _ if is_switch && self.table.allows_switch => false,
            // An instance follows its table, and not the name.
            _ if is_instance && event.operation == Operation::Displace => false,
            // A remote table gains a column only with its first row after the DDL.
            Contents::Recomputed(_)
                if self.table.remote_source.is_some() && self.table.follows_columns() =>
            {
                true
            }
            Contents::Recomputed(numbers) => {
                // A key that is spelled otherwise from now on would be another key.
                let is_kept = |own| {
                    event.reread.iter().any(|(number, is_string)| {
                        *number == own && (*is_string || !self.table.key_columns.contains(&own))
                    })
                };
                self.source_numbers()
                    .any(|own| numbers.contains(&own) && !(is_instance && is_kept(own)))
            }
            Contents::PartitionRemoved => {
                self.table.on_content_change != OnContentChange::KeepHistory
            }
            Contents::Emptied | Contents::Unknown => true,
        }
    }

    pub(super) fn source_numbers(&self) -> impl Iterator<Item = i16> {
        self.columns.iter().filter_map(|column| column.source_number)
    }

    pub(super) fn fields(&self, tail: &Relation) -> Vec<Field> {
        let mut fields = Vec::new();
        for column in tail.columns() {
            fields.resize_with(column.number as usize - 1, || Field::Dropped);
            let known = self.columns.iter().find(|known| known.name == column.name);
            fields.push(
                match (
                    self.table.vendor.control(&column.name),
                    known.and_then(|known| known.source_number),
                ) {
                    (Some(control), _) => Field::Control(control),
                    (None, Some(source_number)) => Field::Data { source_number, column },
                    (None, None) => Field::Dropped,
                },
            );
        }
        fields
    }

    /// The source, if it is a table of this database that still exists.
    pub fn local_source(&self) -> Option<Oid> {
        self.table.source.filter(|source| relation::owner_of(*source).is_some())
    }

    /// Checks that the table's owner may still read what is about to be written.
    pub fn check_rights(&self) -> Result<()> {
        if self.local_source().is_none() {
            return Ok(());
        }
        let columns = self.source_numbers().chain(self.table.key_columns.iter().copied());
        let columns = (!self.has(Control::SourceColmap)).then_some(columns);
        rights::check(super::owner_of(self.table.relation)?, self.source, columns)
    }
}
