//! The constraints and indexes of a table that rows are appended to.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Oid, TupleTableSlot};

use super::error::{Error, Result, SqlState};
use super::lock::{self, Mode};
use super::relation::{self, Relation};
use super::{memory, role, row};

/// `integer_minmax_ops` and `bytea_minmax_ops`.
const MINMAX_FAMILIES: [Oid; 2] = [Oid::from_u32(4054), Oid::from_u32(4064)];

/// What hangs on a table.
#[derive(Clone, Copy)]
pub(super) enum Plan {
    /// Only a block-range index on the rising column, which needs few of the rows and no executor.
    Ranges { index: Oid, column: usize },
    /// Anything else, which may run users' code.
    General,
}

pub(super) enum Indexing {
    Ranges { index: Relation, column: usize },
    General { estate: *mut pg_sys::EState, target: *mut pg_sys::ResultRelInfo },
}

fn open_index(index: Oid) -> Result<Relation> {
    lock::relation(index, Mode::RowExclusive);
    Relation::open(index).ok_or_else(|| Error::internal("an index is gone"))
}

fn indexes_of(table: &Relation) -> Vec<Oid> {
    // SAFETY: returns a list of OIDs.
    unsafe { super::oids(pg_sys::RelationGetIndexList(table.raw)) }
}

impl Plan {
    pub fn of(table: &Relation, rising: &str) -> Self {
        let [oid] = indexes_of(table)[..] else { return Self::General };
        let Ok(index) = open_index(oid) else { return Self::General };
        // SAFETY: both relations are open.
        unsafe {
            let (columns, index) = ((*table.raw).rd_att, &*index.raw);
            let definition = &*index.rd_index;
            let is_simple = (*columns).constr.is_null()
                && definition.indisready
                && definition.indnatts == 1
                && MINMAX_FAMILIES.contains(&*index.rd_opfamily)
                && pg_sys::heap_attisnull(
                    index.rd_indextuple,
                    pg_sys::Anum_pg_index_indpred as i32,
                    null_mut(),
                );
            usize::try_from(*definition.indkey.values.as_ptr() - 1)
                .ok()
                .filter(|column| {
                    is_simple && row::is_named(&row::attributes(columns)[*column], rising)
                })
                .map_or(Self::General, |column| Self::Ranges { index: oid, column })
        }
    }

    pub fn open(self, table: &Relation) -> Result<Indexing> {
        if let Self::Ranges { index, column } = self {
            return Ok(Indexing::Ranges { index: open_index(index)?, column });
        }
        // SAFETY: the executor state that a logical replication worker sets up, in its own memory.
        as_owner(table, || unsafe {
            let estate =
                memory::within(pg_sys::TopTransactionContext, || pg_sys::CreateExecutorState());
            memory::within((*estate).es_query_cxt, || {
                let target = pg_sys::palloc0(size_of::<pg_sys::ResultRelInfo>()).cast();
                pg_sys::InitResultRelInfo(target, table.raw, 0, null_mut(), 0);
                pg_sys::ExecOpenIndices(target, false);
                Ok(Indexing::General { estate, target })
            })
        })
    }
}

fn as_owner<T>(table: &Relation, work: impl FnOnce() -> Result<T>) -> Result<T> {
    role::run_as(table.owner(), || super::xact::with_snapshot(work))
}

impl Indexing {
    /// Checks the rows, has `insert` store them, and indexes them.
    ///
    /// # Safety
    /// The slots hold rows of `table`, which this was opened for.
    pub unsafe fn around(
        &self,
        table: &Relation,
        batch: &[*mut TupleTableSlot],
        insert: impl FnOnce(),
    ) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe {
            match *self {
                Self::Ranges { ref index, column } => {
                    insert();
                    extend_ranges(table, index, column, batch);
                    Ok(())
                }
                Self::General { estate, target } => as_owner(table, || {
                    if !(*(*table.raw).rd_att).constr.is_null() {
                        batch
                            .iter()
                            .for_each(|slot| pg_sys::ExecConstraints(target, *slot, estate));
                    }
                    insert();
                    batch.iter().try_for_each(|slot| index_row(target, *slot, estate))?;
                    if let Some(context) = (*estate).es_per_tuple_exprcontext.as_ref() {
                        pg_sys::MemoryContextReset(context.ecxt_per_tuple_memory);
                    }
                    Ok(())
                }),
            }
        }
    }

    pub fn close(self) {
        if let Self::General { estate, target } = self {
            // SAFETY: undoes `open`.
            unsafe {
                pg_sys::ExecCloseIndices(target);
                pg_sys::FreeExecutorState(estate);
            }
        }
    }
}

/// A block's first and last new rows have its lowest and highest new values.
unsafe fn extend_ranges(
    table: &Relation,
    index: &Relation,
    column: usize,
    batch: &[*mut TupleTableSlot],
) {
    // SAFETY: the rows have been stored. The access method uses `info` only to cache its state.
    unsafe {
        let mut info =
            pg_sys::IndexInfo { ii_Context: pg_sys::CurrentMemoryContext, ..Default::default() };
        for block in batch.chunk_by(|a, b| block_of(*a) == block_of(*b)) {
            let mut previous = None;
            for slot in [block[0], block[block.len() - 1]] {
                let mut is_null = false;
                let mut value = pg_sys::slot_getattr(slot, column as i32 + 1, &mut is_null);
                if previous.replace(value) != Some(value) {
                    let (row, check) =
                        (&raw mut (*slot).tts_tid, pg_sys::IndexUniqueCheck::UNIQUE_CHECK_NO);
                    pg_sys::index_insert(
                        index.raw,
                        &mut value,
                        &mut is_null,
                        row,
                        table.raw,
                        check,
                        false,
                        &mut info,
                    );
                }
            }
        }
        #[cfg(any(feature = "pg17", feature = "pg18"))]
        pg_sys::index_insert_cleanup(index.raw, &mut info);
    }
}

/// Which indexes an updated row needs new entries in.
#[cfg(feature = "pg15")]
type Stale = bool;
#[cfg(not(feature = "pg15"))]
type Stale = pg_sys::TU_UpdateIndexes::Type;

/// Returns the deferrable indexes in which the row may have a conflict. An inserted row has no `update`.
///
/// # Safety
/// The row has been stored, and the indexes are open.
pub(super) unsafe fn insert_entries(
    target: *mut pg_sys::ResultRelInfo,
    slot: *mut TupleTableSlot,
    estate: *mut pg_sys::EState,
    update: Option<Stale>,
) -> *mut pg_sys::List {
    // SAFETY: as the caller promises.
    unsafe {
        if update == Some(Stale::default()) || (*target).ri_NumIndices == 0 {
            return null_mut();
        }
        pg_sys::ExecInsertIndexTuples(
            target,
            slot,
            estate,
            update.is_some(),
            false,
            null_mut(),
            null_mut(),
            #[cfg(not(feature = "pg15"))]
            (update == Some(pg_sys::TU_UpdateIndexes::TU_Summarizing)),
        )
    }
}

unsafe fn index_row(
    target: *mut pg_sys::ResultRelInfo,
    slot: *mut TupleTableSlot,
    estate: *mut pg_sys::EState,
) -> Result<()> {
    // SAFETY: the row has been stored, and the indexes are open.
    let undecided = unsafe { super::oids(insert_entries(target, slot, estate, None)) };
    // Deferring a check takes a trigger; here it counts at once.
    undecided.first().map_or(Ok(()), |index| {
        let message =
            format!("a change row conflicts with another in index {}", relation::display(*index));
        Err(Error::new(SqlState::ERRCODE_UNIQUE_VIOLATION, message))
    })
}

/// # Safety
/// The slot is live.
pub(super) unsafe fn block_of(slot: *mut TupleTableSlot) -> u32 {
    // SAFETY: as the caller promises.
    let block = unsafe { (*slot).tts_tid.ip_blkid };
    u32::from(block.bi_hi) << 16 | u32::from(block.bi_lo)
}

/// Summarizes the full block ranges of a table's block-range indexes, from `offset` bytes on. The
/// last range is left open, since each insert into a summarized one has to update it. Does nothing
/// if a VACUUM, which does the same, has the lock.
pub fn summarize(table: Oid, offset: u64) -> Result<()> {
    const DEFAULT_BLOCKS_PER_RANGE: u32 = 128;
    let locked =
        lock::try_relation(table, Mode::ShareUpdateExclusive).then(|| Relation::open(table));
    let Some(table) = locked.flatten() else { return Ok(()) };
    let first = (offset / u64::from(pg_sys::BLCKSZ)) as u32;
    // SAFETY: the relations are open; a block-range index's options start with the range's size.
    as_owner(&table, || unsafe {
        let end =
            pg_sys::RelationGetNumberOfBlocksInFork(table.raw, pg_sys::ForkNumber::MAIN_FORKNUM);
        for index in indexes_of(&table) {
            let index = open_index(index)?;
            if index.class().relam == pg_sys::BRIN_AM_OID {
                let options = (*index.raw).rd_options.cast::<[u32; 2]>().as_ref();
                let size = options.map_or(DEFAULT_BLOCKS_PER_RANGE, |[_, size]| *size);
                for range in first / size..end.saturating_sub(1) / size {
                    let arguments =
                        [Some(index.oid().into()), Some(i64::from(range * size).into())];
                    pgrx::direct_function_call_as_datum(pg_sys::brin_summarize_range, &arguments);
                }
            }
        }
        Ok(())
    })
}
