//! Appending rows to a table in batches, as COPY does.

use std::ops::Range;

use pgrx::pg_sys::{self, Oid};

use super::error::{Error, Result};
use super::indexing::{self, Indexing};
use super::memory::Arena;
use super::relation::Relation;
use super::value::Value;
use super::{row, wal};

const BATCH_ROWS: usize = 400;
const BATCH_BYTES: usize = 64 * 1024;
/// After this many batches the rows go through a ring of buffers, which spares the cache.
const BATCHES_BEFORE_RING: usize = 64;

/// Checks constraints and maintains indexes with the rights of the table's owner. Fires no
/// triggers. It can serve one transaction after another, until the table is invalidated.
pub struct Inserter {
    table: Oid,
    /// A copy, which the slots can keep beyond a transaction.
    columns: pg_sys::TupleDesc,
    slot_kind: *const pg_sys::TupleTableSlotOps,
    slots: Vec<*mut pg_sys::TupleTableSlot>,
    plan: indexing::Plan,
    run: Option<Run>,
    slot_memory: Arena,
    batch_memory: Arena,
}

/// The part that lasts from the first row of a transaction to [`Inserter::finish`].
struct Run {
    table: Relation,
    indexing: Indexing,
    used_slots: usize,
    used_bytes: usize,
    batches: usize,
    ring: pg_sys::BulkInsertState,
    /// The block that the table's rows ended in before ours, and the one that they end in now.
    blocks: Option<Range<u32>>,
}

impl Inserter {
    /// Rows are to be added in the order of the column `rising`.
    pub fn new(table: &Relation, rising: &str) -> Result<Self> {
        if !table.is_plain_table() {
            return Err(Error::internal("rows can be appended only to a plain table"));
        }
        let slot_memory = Arena::for_process();
        // SAFETY: the table is open.
        let (columns, slot_kind) = unsafe {
            let copy = || pg_sys::CreateTupleDescCopy((*table.raw).rd_att);
            (slot_memory.run(copy), pg_sys::table_slot_callbacks(table.raw))
        };
        Ok(Self {
            table: table.oid(),
            columns,
            slot_kind,
            slots: Vec::new(),
            plan: indexing::Plan::of(table, rising),
            run: None,
            slot_memory,
            batch_memory: Arena::for_process(),
        })
    }

    /// Whether it holds too little memory to be worth freeing.
    pub fn is_small(&self) -> bool {
        self.slots.len() <= BATCH_ROWS / 10
    }

    #[cold]
    fn begin(&mut self) -> Result<&mut Run> {
        let table =
            Relation::open(self.table).ok_or_else(|| Error::internal("a segment is gone"))?;
        // SAFETY: the table is open. Without this, autovacuum would never hear of the rows.
        unsafe { pg_sys::pgstat_init_relation(table.raw) };
        let indexing = self.plan.open(&table)?;
        let ring = std::ptr::null_mut();
        Ok(self.run.insert(Run {
            table,
            indexing,
            used_slots: 0,
            used_bytes: 0,
            batches: 0,
            ring,
            blocks: None,
        }))
    }

    /// Adds a row, asking `value_at` for each position. The caller has the table locked.
    #[inline]
    pub fn push<'a>(&mut self, mut value_at: impl FnMut(usize) -> Value<'a>) -> Result<()> {
        let index = self.run.as_ref().map_or(0, |run| run.used_slots);
        let mut bytes = 0;
        // SAFETY: each value's type is checked against its column, and the slot copies them all.
        unsafe {
            if index == self.slots.len() {
                let create = || pg_sys::MakeSingleTupleTableSlot(self.columns, self.slot_kind);
                self.slots.push(self.slot_memory.run(create));
            }
            let slot = self.slots[index];
            for (position, attribute) in row::attributes(self.columns).iter().enumerate() {
                let value = value_at(position);
                if !value.is_null() {
                    if value.type_oid != attribute.atttypid {
                        return Err(Error::internal("a value does not have its column's type"));
                    }
                    bytes += match attribute.attlen {
                        // It fills the batch, and so is stored while the pointer holds.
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
        let run = match &mut self.run {
            Some(run) => run,
            None => self.begin()?,
        };
        run.used_slots += 1;
        run.used_bytes += bytes;
        if run.used_slots == BATCH_ROWS || run.used_bytes >= BATCH_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let Some(run) = self.run.as_mut().filter(|run| run.used_slots > 0) else { return Ok(()) };
        let batch = &self.slots[..std::mem::take(&mut run.used_slots)];
        run.used_bytes = 0;
        run.batches += 1;
        // SAFETY: the steps of `CopyMultiInsertBufferFlush`, on slots that hold rows of the table.
        unsafe {
            if run.batches == BATCHES_BEFORE_RING {
                run.ring = super::memory::within(pg_sys::TopTransactionContext, || {
                    pg_sys::GetBulkInsertState()
                });
            }
            let insert = || {
                let (slots, command) =
                    (batch.as_ptr().cast_mut(), pg_sys::GetCurrentCommandId(true));
                pg_sys::table_multi_insert(
                    run.table.raw,
                    slots,
                    batch.len() as i32,
                    command,
                    0,
                    run.ring,
                );
            };
            self.batch_memory.run(|| {
                run.indexing
                    .around(&run.table, batch, || wal::with_origin(wal::CAPTURE_ORIGIN, insert))
            })?;

            let starts_block = (*batch[0]).tts_tid.ip_posid == 1;
            let first = indexing::block_of(batch[0]).saturating_sub(starts_block.into());
            let first = run.blocks.as_ref().map_or(first, |blocks| blocks.start);
            run.blocks = Some(first..indexing::block_of(batch[batch.len() - 1]));
            for slot in batch {
                pg_sys::ExecClearTuple(*slot);
            }
        }
        self.batch_memory.reset();
        Ok(())
    }

    /// Stores what is left, and lets go of what belongs to the transaction. Returns from where to
    /// where in the table's file the rows went, in bytes.
    pub fn finish(&mut self) -> Result<Range<u64>> {
        self.flush()?;
        let Some(run) = self.run.take() else { return Ok(0..0) };
        if !run.ring.is_null() {
            // SAFETY: the ring is this run's.
            unsafe { pg_sys::FreeBulkInsertState(run.ring) };
        }
        run.indexing.close();
        let blocks = run.blocks.unwrap_or_default();
        let offset = |block| u64::from(block) * u64::from(pg_sys::BLCKSZ);
        Ok(offset(blocks.start)..offset(blocks.end))
    }
}
