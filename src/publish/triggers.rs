//! The triggers that capture puts on a source table and on each of its partitions.

use super::sources;
use crate::catalog::serving;
use crate::catalog::sources::{self as known, Footing};
use crate::change::{Contents, Event, Operation};
use crate::pg::call::Call;
use crate::pg::trigger::Firing;
use crate::pg::{Oid, Result};
use crate::reader::{notes, trigger};
use crate::worker::synchronous;

pub struct Trigger {
    pub name: &'static str,
    /// Such as `AFTER INSERT`.
    pub timing: &'static str,
    /// Such as `FOR EACH ROW`.
    pub scope: &'static str,
    pub is_needed: fn(&Footing) -> bool,
}

const TRUNCATE: &str = "cdc$truncate";
const TRUNCATE_PART: &str = "cdc$truncate_part";
const TRUNCATED_PART: &str = "cdc$truncated_part";

/// Row triggers go on the partitions themselves, so that the rows arrive unconverted.
pub const ALL: [Trigger; 9] = [
    Trigger {
        name: "cdc$insert",
        timing: "AFTER INSERT",
        scope: "FOR EACH ROW WHEN (cdc_internal.capture_row(NEW.tableoid, NULL, NEW.*))",
        is_needed: captures_rows,
    },
    Trigger {
        name: "cdc$update",
        timing: "AFTER UPDATE",
        scope: "FOR EACH ROW WHEN (cdc_internal.capture_row(NEW.tableoid, OLD.*, NEW.*))",
        is_needed: captures_rows,
    },
    Trigger {
        name: "cdc$delete",
        timing: "AFTER DELETE",
        scope: "FOR EACH ROW WHEN (cdc_internal.capture_row(OLD.tableoid, OLD.*, NULL))",
        is_needed: captures_rows,
    },
    // The first tells which table; the second, the moment between users' BEFORE and AFTER triggers.
    Trigger {
        name: TRUNCATE,
        timing: "BEFORE TRUNCATE",
        scope: "FOR EACH STATEMENT",
        is_needed: |table| table.needs_triggers,
    },
    Trigger {
        name: "cdc$truncated",
        timing: "AFTER TRUNCATE",
        scope: "FOR EACH STATEMENT WHEN (cdc_internal.capture_truncations())",
        is_needed: |table| table.needs_triggers,
    },
    // A publication leaves out the truncation of a partition.
    Trigger {
        name: TRUNCATE_PART,
        timing: "BEFORE TRUNCATE",
        scope: "FOR EACH STATEMENT",
        is_needed: |table| table.is_served_in_parts,
    },
    Trigger {
        name: TRUNCATED_PART,
        timing: "AFTER TRUNCATE",
        scope: "FOR EACH STATEMENT",
        is_needed: |table| table.is_served_in_parts,
    },
    // A statement trigger would miss rows that come through a parent, or from a subscription.
    Trigger {
        name: "cdc$statement",
        timing: "BEFORE INSERT OR UPDATE OR DELETE",
        scope: "FOR EACH ROW",
        is_needed: |table| table.needs_notes && table.kind == "r",
    },
    Trigger {
        name: "cdc$statement_truncate",
        timing: "BEFORE TRUNCATE",
        scope: "FOR EACH STATEMENT",
        is_needed: |table| table.needs_notes,
    },
];

fn captures_rows(table: &Footing) -> bool {
    table.needs_triggers && table.kind == "r"
}

pub fn on_trigger(firing: &Firing) -> Result<()> {
    match firing.trigger.as_str() {
        TRUNCATE => synchronous::expect_truncation(&firing.table),
        TRUNCATE_PART => report_truncated_part(firing.table.oid()),
        TRUNCATED_PART => {
            notes::end_truncation();
            Ok(())
        }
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
