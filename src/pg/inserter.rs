//! Appending rows to a table in batches, as COPY does.

use std::ffi::CStr;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Oid};

use super::error::{Error, Result};
use super::lock::{self, Mode};
use super::memory::{self, Arena};
use super::relation::Relation;
use super::value::Value;
use super::{role, row, wal};

const BATCH_ROWS: usize = 400;
const BATCH_BYTES: usize = 64 * 1024;
/// After this many batches the rows go through a ring of buffers, which spares the cache.
const BATCHES_BEFORE_RING: usize = 64;
const INTEGER_MINMAX_FAMILY: Oid = Oid::from_u32(4054);

/// Checks constraints and maintains indexes with the rights of the table's owner. Fires no
/// triggers. Must be finished, or dropped on the way to an abort.
pub struct Inserter {
    table: Relation,
    estate: *mut pg_sys::EState,
    target: *mut pg_sys::ResultRelInfo,
    slots: Vec<*mut pg_sys::TupleTableSlot>,
    used_slots: usize,
    used_bytes: usize,
    batches: usize,
    ring: pg_sys::BulkInsertState,
    /// Whether nothing but block-range indexes on the rising column hangs on the table.
    is_plain: bool,
    /// The block that the table's rows ended in before ours, and the one that they end in now.
    blocks: Option<(u32, u32)>,
    batch_memory: Arena,
}

impl Inserter {
    /// The caller has the table locked, and adds rows in the order of the column `rising`.
    pub fn open(table: Relation, rising: &CStr) -> Result<Self> {
        if !table.is_plain_table() {
            return Err(Error::internal("rows can be appended only to a plain table"));
        }
        let is_plain = is_plain(&table, rising);
        // SAFETY: the executor state that a logical replication worker sets up, in its own memory.
        unsafe {
            let estate = pg_sys::CreateExecutorState();
            let target = memory::within((*estate).es_query_cxt, || {
                let target = pg_sys::palloc0(size_of::<pg_sys::ResultRelInfo>()).cast();
                pg_sys::InitResultRelInfo(target, table.raw, 0, null_mut(), 0);
                target
            });
            let inserter = Self {
                table,
                estate,
                target,
                slots: Vec::new(),
                used_slots: 0,
                used_bytes: 0,
                batches: 0,
                ring: null_mut(),
                is_plain,
                blocks: None,
                batch_memory: Arena::for_transaction(),
            };
            inserter.as_owner(|| {
                memory::within((*estate).es_query_cxt, || pg_sys::ExecOpenIndices(target, false));
                Ok(())
            })?;
            Ok(inserter)
        }
    }

    pub fn table(&self) -> &Relation {
        &self.table
    }

    /// For steps that may run users' code.
    fn as_owner(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.is_plain {
            return work();
        }
        role::run_as(self.table.owner(), || {
            // SAFETY: functions in SQL need a snapshot; an abort pops it after unwinding.
            unsafe {
                pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
                let result = work();
                pg_sys::PopActiveSnapshot();
                result
            }
        })
    }

    /// Adds a row, asking `value_at` for each position of the table.
    #[inline]
    pub fn push<'a>(&mut self, mut value_at: impl FnMut(usize) -> Result<Value<'a>>) -> Result<()> {
        // SAFETY: each value's type is checked against its column, and the slot copies them all.
        unsafe {
            if self.used_slots == self.slots.len() {
                let create = || {
                    pg_sys::table_slot_create(self.table.raw, &raw mut (*self.estate).es_tupleTable)
                };
                self.slots.push(memory::within((*self.estate).es_query_cxt, create));
            }
            let slot = self.slots[self.used_slots];
            for (position, attribute) in
                row::attributes((*slot).tts_tupleDescriptor).iter().enumerate()
            {
                let value = value_at(position)?;
                if !value.is_null() {
                    if value.type_oid != attribute.atttypid {
                        return Err(Error::internal("a value does not have its column's type"));
                    }
                    self.used_bytes += match attribute.attlen {
                        -1 if pgrx::varatt_is_1b_e(value.datum.cast_mut_ptr()) => BATCH_BYTES,
                        -1 => pgrx::varsize_any(value.datum.cast_mut_ptr()),
                        length => length.max(0) as usize,
                    };
                }
                *(*slot).tts_values.add(position) = value.datum;
                *(*slot).tts_isnull.add(position) = value.is_null();
            }
            pg_sys::ExecMaterializeSlot(pg_sys::ExecStoreVirtualTuple(slot));
        }
        self.used_slots += 1;
        // A value held by pointer fills the batch, so it is stored while the pointer holds.
        if self.used_slots == BATCH_ROWS || self.used_bytes >= BATCH_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let count = std::mem::take(&mut self.used_slots);
        self.used_bytes = 0;
        if count == 0 {
            return Ok(());
        }
        self.batches += 1;
        // SAFETY: the first `count` slots hold rows of the table.
        unsafe {
            if self.batches == BATCHES_BEFORE_RING {
                self.ring =
                    memory::within((*self.estate).es_query_cxt, || pg_sys::GetBulkInsertState());
            }
            let batch = &self.slots[..count];
            self.as_owner(|| self.batch_memory.run(|| self.store(batch)))?;
            let starts_block = (*batch[0]).tts_tid.ip_posid == 1;
            let first = block_of(batch[0]).saturating_sub(starts_block.into());
            let last = block_of(batch[count - 1]);
            self.blocks = Some((self.blocks.map_or(first, |(first, _)| first), last));
            for slot in batch {
                pg_sys::ExecClearTuple(*slot);
            }
            if let Some(context) = (*self.estate).es_per_tuple_exprcontext.as_ref() {
                pg_sys::MemoryContextReset(context.ecxt_per_tuple_memory);
            }
        }
        self.batch_memory.reset();
        Ok(())
    }

    unsafe fn store(&self, batch: &[*mut pg_sys::TupleTableSlot]) -> Result<()> {
        // SAFETY: the steps of `CopyMultiInsertBufferFlush`.
        unsafe {
            if !(*(*self.table.raw).rd_att).constr.is_null() {
                for slot in batch {
                    pg_sys::ExecConstraints(self.target, *slot, self.estate);
                }
            }
            wal::with_origin(wal::CAPTURE_ORIGIN, || {
                let (slots, command) =
                    (batch.as_ptr().cast_mut(), pg_sys::GetCurrentCommandId(true));
                pg_sys::table_multi_insert(
                    self.table.raw,
                    slots,
                    batch.len() as i32,
                    command,
                    0,
                    self.ring,
                );
            });
            for (i, slot) in batch.iter().enumerate() {
                // A block's first and last new rows have its lowest and highest new values.
                let is_inside_block = (1..batch.len() - 1).contains(&i)
                    && block_of(batch[i - 1]) == block_of(*slot)
                    && block_of(batch[i + 1]) == block_of(*slot);
                if !(self.is_plain && is_inside_block) {
                    self.index(*slot)?;
                }
            }
        }
        Ok(())
    }

    unsafe fn index(&self, slot: *mut pg_sys::TupleTableSlot) -> Result<()> {
        let (target, estate) = (self.target, self.estate);
        // SAFETY: the row has been stored, and the indexes are open.
        let undecided = unsafe {
            #[cfg(feature = "pg15")]
            let list = pg_sys::ExecInsertIndexTuples(
                target,
                slot,
                estate,
                false,
                false,
                null_mut(),
                null_mut(),
            );
            #[cfg(not(feature = "pg15"))]
            let list = pg_sys::ExecInsertIndexTuples(
                target,
                slot,
                estate,
                false,
                false,
                null_mut(),
                null_mut(),
                false,
            );
            super::oids(list)
        };
        // Deferring a check takes a trigger; here it counts at once.
        undecided.first().map_or(Ok(()), |index| {
            Err(Error::new(
                super::SqlState::ERRCODE_UNIQUE_VIOLATION,
                format!(
                    "a change row conflicts with another in index {}",
                    super::relation::display(*index)
                ),
            ))
        })
    }

    /// Stores what is left and closes the table. Returns from where to where in the table's file
    /// the rows went, in bytes.
    pub fn finish(mut self) -> Result<std::ops::Range<u64>> {
        self.flush()?;
        // SAFETY: undoes `open`.
        unsafe {
            if !self.ring.is_null() {
                pg_sys::FreeBulkInsertState(self.ring);
            }
            let full_ranges = self.full_ranges();
            pg_sys::ExecCloseIndices(self.target);
            pg_sys::ExecResetTupleTable((*self.estate).es_tupleTable, false);
            pg_sys::FreeExecutorState(self.estate);
            self.summarize(&full_ranges)?;
        }
        let (first, last) = self.blocks.unwrap_or_default();
        let offset = |block| u64::from(block) * u64::from(pg_sys::BLCKSZ);
        Ok(offset(first)..offset(last))
    }

    /// The block ranges that these rows have filled, for each block-range index.
    unsafe fn full_ranges(&self) -> Vec<(Oid, u32)> {
        const DEFAULT_BLOCKS_PER_RANGE: u32 = 128;
        let Some((first, last)) = self.blocks else { return Vec::new() };
        let mut ranges = Vec::new();
        // SAFETY: the indexes are open; a block-range index's options start with the range's size.
        unsafe {
            for i in 0..(*self.target).ri_NumIndices as usize {
                let index = &**(*self.target).ri_IndexRelationDescs.add(i);
                if (*index.rd_rel).relam == pg_sys::BRIN_AM_OID {
                    let options = index.rd_options.cast::<[u32; 2]>().as_ref();
                    let size = options.map_or(DEFAULT_BLOCKS_PER_RANGE, |[_, size]| *size);
                    let starts = (first / size..last / size).map(|range| range * size);
                    ranges.extend(starts.map(|start| (index.rd_id, start)));
                }
            }
        }
        ranges
    }

    /// A range that is not summarized is read by every query, so this does not wait for VACUUM.
    /// If a VACUUM has the lock, the work is left to it.
    fn summarize(&self, ranges: &[(Oid, u32)]) -> Result<()> {
        if ranges.is_empty() || !lock::try_relation(self.table.oid(), Mode::ShareUpdateExclusive) {
            return Ok(());
        }
        role::run_as(self.table.owner(), || {
            for (index, block) in ranges {
                let arguments = [Some((*index).into()), Some(i64::from(*block).into())];
                // SAFETY: the function takes an index and a block number.
                unsafe {
                    pgrx::direct_function_call_as_datum(pg_sys::brin_summarize_range, &arguments)
                };
            }
            Ok(())
        })?;
        lock::release_relation(self.table.oid(), Mode::ShareUpdateExclusive);
        Ok(())
    }
}

unsafe fn block_of(slot: *mut pg_sys::TupleTableSlot) -> u32 {
    // SAFETY: the slot is live.
    let block = unsafe { (*slot).tts_tid.ip_blkid };
    u32::from(block.bi_hi) << 16 | u32::from(block.bi_lo)
}

fn is_plain(table: &Relation, rising: &CStr) -> bool {
    // SAFETY: the table is open and locked, and each index while it is looked at.
    unsafe {
        let columns = (*table.raw).rd_att;
        (*columns).constr.is_null()
            && super::oids(pg_sys::RelationGetIndexList(table.raw)).into_iter().all(|oid| {
                let index = pg_sys::index_open(oid, Mode::RowExclusive as i32);
                let definition = &*(*index).rd_index;
                let column = usize::try_from(*definition.indkey.values.as_ptr() - 1).ok();
                let is_plain = definition.indnatts == 1
                    && *(*index).rd_opfamily == INTEGER_MINMAX_FAMILY
                    && column.is_some_and(|column| {
                        row::is_named(&row::attributes(columns)[column], rising)
                    })
                    && pg_sys::heap_attisnull(
                        (*index).rd_indextuple,
                        pg_sys::Anum_pg_index_indpred as i32,
                        null_mut(),
                    );
                pg_sys::index_close(index, pg_sys::NoLock as i32);
                is_plain
            })
    }
}
