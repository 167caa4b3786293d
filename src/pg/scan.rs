//! Reading all rows of a table, and showing how far that has got.

use pgrx::pg_sys::{self, Oid};

use super::error::{Error, Result};
use super::relation::Relation;
use super::row::{Fields, Row, RowType, Tuple};
use super::xact::Snapshot;

/// Shows `visit` the rows that `snapshot` sees. A partitioned table has none of its own.
pub fn each_row(
    table: &Relation,
    row_type: &RowType,
    snapshot: &Snapshot,
    mut visit: impl FnMut(Row) -> Result<()>,
) -> Result<()> {
    if !table.is_plain_table() {
        return Ok(());
    }
    let mut fields = Fields::default();
    // SAFETY: a sequential scan. Each row is used while the slot holds it, and TOASTed values stay
    // readable as long as the snapshot is registered.
    unsafe {
        if (*row_type.columns).tdtypeid != table.class().reltype {
            return Err(Error::internal("a row type is not its table's"));
        }
        let scan = pg_sys::table_beginscan(table.raw, snapshot.0, 0, std::ptr::null_mut());
        let slot = pg_sys::table_slot_create(table.raw, std::ptr::null_mut());
        while pg_sys::table_scan_getnextslot(
            scan,
            pg_sys::ScanDirection::ForwardScanDirection,
            slot,
        ) {
            let mut is_copy = false;
            let tuple = pg_sys::ExecFetchSlotHeapTuple(slot, false, &mut is_copy);
            fields.fill(Tuple::new((*tuple).t_data, (*tuple).t_len, row_type.columns));
            visit(Row { fields: &fields, row_type })?;
            if is_copy {
                pg_sys::heap_freetuple(tuple);
            }
        }
        pg_sys::ExecDropSingleTupleTableSlot(slot);
        pg_sys::table_endscan(scan);
    }
    Ok(())
}

/// At most how many rows the table has.
pub fn most_rows(table: &Relation) -> u64 {
    /// A line pointer and an aligned header.
    const SMALLEST_ROW: u64 = 28;
    table.size() / SMALLEST_ROW
}

/// A row in `pg_stat_progress_copy`, which an abort removes.
pub struct Progress(());

impl Progress {
    pub fn start(table: Oid) -> Self {
        // SAFETY: changes this process's status entry.
        unsafe {
            pg_sys::pgstat_progress_start_command(
                pg_sys::ProgressCommandType::PROGRESS_COMMAND_COPY,
                table,
            )
        };
        Self(())
    }

    #[inline]
    pub fn count_rows(&self, count: i64) {
        if count % 256 == 1 {
            // SAFETY: changes this process's status entry.
            unsafe {
                pg_sys::pgstat_progress_update_param(
                    pg_sys::PROGRESS_COPY_TUPLES_PROCESSED as i32,
                    count,
                )
            }
        }
    }

    pub fn end(self) {
        // SAFETY: changes this process's status entry.
        unsafe { pg_sys::pgstat_progress_end_command() }
    }
}
