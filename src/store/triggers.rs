//! The triggers that capture puts on a source table and on each of its partitions.

use crate::catalog::sources::Footing;

pub struct Trigger {
    pub name: &'static str,
    /// Such as `AFTER INSERT`.
    pub timing: &'static str,
    /// Such as `FOR EACH ROW`.
    pub scope: &'static str,
    pub is_needed: fn(&Footing) -> bool,
}

pub const TRUNCATE: &str = "cdc$truncate";
pub const TRUNCATE_PART: &str = "cdc$truncate_part";
pub const TRUNCATED_PART: &str = "cdc$truncated_part";
pub const NO_TRUNCATE: &str = "cdc$no_truncate";
pub const SUSPENDED: &str = "cdc$suspended";
pub const SUSPENDED_TRUNCATE: &str = "cdc$suspended_truncate";

/// Row triggers go on the partitions themselves, so that the rows arrive unconverted.
pub const ALL: [Trigger; 12] = [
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
    Trigger {
        name: NO_TRUNCATE,
        timing: "BEFORE TRUNCATE",
        scope: "FOR EACH STATEMENT",
        is_needed: |table| table.refuses_truncation,
    },
    Trigger {
        name: SUSPENDED,
        timing: "BEFORE INSERT OR UPDATE OR DELETE",
        scope: "FOR EACH ROW",
        is_needed: |table| table.is_suspended && table.kind == "r",
    },
    Trigger {
        name: SUSPENDED_TRUNCATE,
        timing: "BEFORE TRUNCATE",
        scope: "FOR EACH STATEMENT",
        is_needed: |table| table.is_suspended,
    },
];

fn captures_rows(table: &Footing) -> bool {
    table.needs_triggers && table.kind == "r"
}
