//! What the triggers on a source table do when they fire.

use super::sources;
use crate::catalog::serving;
use crate::catalog::sources as known;
use crate::change::{Contents, Event, Operation};
use crate::pg::call::Call;
use crate::pg::trigger::Firing;
use crate::pg::{Oid, Result};
use crate::reader::{notes, trigger};
use crate::store::triggers::{
    NO_TRUNCATE, SUSPENDED, SUSPENDED_TRUNCATE, TRUNCATE, TRUNCATE_PART, TRUNCATED_PART,
};
use crate::worker::synchronous;

pub fn on_trigger(firing: &Firing) -> Result<()> {
    match firing.trigger.as_str() {
        TRUNCATE => synchronous::expect_truncation(&firing.table),
        TRUNCATE_PART => report_truncated_part(firing.table.oid()),
        TRUNCATED_PART => {
            notes::end_truncation();
            Ok(())
        }
        NO_TRUNCATE => Err(super::instances::truncation_refusal(firing.table.oid())),
        SUSPENDED | SUSPENDED_TRUNCATE => Err(super::suspension::refusal(firing.table.oid())),
        _ => notes::log_statement(),
    }
}

/// A table's trigger fires before those of its partitions.
fn report_truncated_part(table: Oid) -> Result<()> {
    for source in known::containing(&[table])? {
        if serving::is_served(source)? && notes::begin_truncation(source) && source != table {
            let event =
                sources::describe(source, Operation::TruncatePartition, Contents::PartitionRemoved);
            notes::log_event(Event { is_for_staging: true, ..event })?;
        }
    }
    Ok(())
}

pub fn on_truncated(_: &Call) -> Result<bool> {
    trigger::record_truncations().map(|()| false)
}
