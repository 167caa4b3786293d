//! Using a table of our own through its primary key, without the planner or the executor.
//!
//! The key is an integer and two bigints. No privileges or constraints are checked and no triggers
//! fire, as with the system catalogs.

use std::ops::RangeInclusive;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, Oid, TM_Result};

use super::blob::Blob;
use super::datum::FromSql;
use super::error::{Error, Result};
use super::lock::Mode;
use super::memory::Arena;
use super::value::Value;
use super::xact::Snapshot;
use super::{oids, row, types};

const BATCH_ROWS: usize = 256;

/// The keys with this first part, a second part in the range, and a third in the other.
pub struct Span(pub i32, pub RangeInclusive<i64>, pub RangeInclusive<i64>);

pub struct KeyedTable {
    table: pg_sys::Relation,
    /// Those that take new rows. There is a second during REINDEX CONCURRENTLY.
    indexes: Vec<pg_sys::Relation>,
    key: pg_sys::Relation,
    mode: Mode,
    /// The lock is kept only for a table that has been changed, so that a poller holds none.
    is_changed: std::cell::Cell<bool>,
}

impl KeyedTable {
    pub fn open(oid: Oid, mode: Mode) -> Result<Self> {
        // SAFETY: the relations are locked and pinned until the result is dropped.
        unsafe {
            let table = pg_sys::table_open(oid, mode as i32);
            let list = pg_sys::RelationGetIndexList(table);
            let (all, key_oid) = (oids(list), (*table).rd_pkindex);
            pg_sys::list_free(list);
            let indexes: Vec<_> =
                all.into_iter().map(|index| pg_sys::index_open(index, mode as i32)).collect();
            let key = indexes.iter().copied().find(|index| (**index).rd_id == key_oid);
            let opened = Self {
                table,
                indexes,
                key: key.unwrap_or(null_mut()),
                mode,
                is_changed: false.into(),
            };
            let has_key = key.is_some_and(|key| {
                let parts = row::attributes((*key).rd_att).iter().map(|part| part.atttypid);
                parts.eq([types::INT4OID, types::INT8OID, types::INT8OID])
            });
            match has_key && opened.indexes.iter().all(|index| is_plain(*index)) {
                true => Ok(opened),
                false => Err(Error::wrong_state(format!(
                    "the indexes of {} have been changed",
                    super::relation::display(oid)
                ))
                .hint("Keep its primary key, and only B-tree indexes on plain columns.")),
            }
        }
    }

    /// Adds rows, whose keys the caller knows to be new.
    pub fn insert<'a, const N: usize>(
        &self,
        rows: impl Iterator<Item = [Value<'a>; N]>,
    ) -> Result<()> {
        self.is_changed.set(true);
        let mut rows = rows.peekable();
        while rows.peek().is_some() {
            Arena::for_transaction().run(|| {
                let batch = rows.by_ref().take(BATCH_ROWS).map(|values| self.slot_of(&values));
                let mut slots = batch.collect::<Result<Vec<_>>>()?;
                // SAFETY: the slots hold rows of the table.
                unsafe { self.store(&mut slots) };
                Ok::<_, Error>(())
            })?;
        }
        Ok(())
    }

    /// In the current memory context. It refers to the values.
    fn slot_of(&self, values: &[Value]) -> Result<*mut pg_sys::TupleTableSlot> {
        // SAFETY: the table is open, and each value's type is checked against its column.
        unsafe {
            let columns = row::attributes((*self.table).rd_att);
            let fits = |(value, column): (&Value, &pg_sys::FormData_pg_attribute)| {
                value.type_oid == column.atttypid || value.is_null() && !column.attnotnull
            };
            if columns.len() != values.len() || !values.iter().zip(columns).all(fits) {
                return Err(Error::internal("a row does not fit its table"));
            }
            let slot = pg_sys::table_slot_create(self.table, null_mut());
            for (position, value) in values.iter().enumerate() {
                *(*slot).tts_values.add(position) = value.datum;
                *(*slot).tts_isnull.add(position) = value.is_null();
            }
            Ok(pg_sys::ExecStoreVirtualTuple(slot))
        }
    }

    /// Stores the rows and their index entries, and drops the slots.
    ///
    /// # Safety
    /// The slots hold rows of the table.
    unsafe fn store(&self, slots: &mut [*mut pg_sys::TupleTableSlot]) {
        // SAFETY: the steps of `CatalogTuplesMultiInsertWithInfo`. A B-tree needs no `IndexInfo`.
        unsafe {
            let command = pg_sys::GetCurrentCommandId(true);
            match slots {
                [slot] => pg_sys::table_tuple_insert(self.table, *slot, command, 0, null_mut()),
                _ => {
                    let (first, count) = (slots.as_mut_ptr(), slots.len() as i32);
                    pg_sys::table_multi_insert(self.table, first, count, command, 0, null_mut());
                }
            }
            let mut values = [Datum::null(); pg_sys::INDEX_MAX_KEYS as usize];
            let mut nulls = [false; pg_sys::INDEX_MAX_KEYS as usize];
            for slot in slots.iter().copied() {
                for index in self.indexes.iter().filter(|index| (*(***index).rd_index).indisready) {
                    for (part, column) in columns_of(*index).iter().enumerate() {
                        values[part] =
                            pg_sys::slot_getattr(slot, (*column).into(), &mut nulls[part]);
                    }
                    pg_sys::index_insert(
                        *index,
                        values.as_mut_ptr(),
                        nulls.as_mut_ptr(),
                        &raw mut (*slot).tts_tid,
                        self.table,
                        pg_sys::IndexUniqueCheck::UNIQUE_CHECK_NO,
                        false,
                        null_mut(),
                    );
                }
                pg_sys::ExecDropSingleTupleTableSlot(slot);
            }
        }
    }

    /// The rows that `snapshot` sees, in the order of their keys.
    pub fn scan<'a>(&'a self, snapshot: &'a Snapshot, span: Span) -> Scan<'a> {
        // SAFETY: the result borrows the snapshot.
        unsafe { Scan::begin(self, snapshot.0, span) }
    }

    /// A bigint column of the first row that anyone may see now or later: also one that another
    /// transaction is adding or deleting, but none that this one has deleted.
    pub fn first_remaining(&self, span: Span, column: usize) -> Result<Option<i64>> {
        let mut dirty = pg_sys::SnapshotData {
            snapshot_type: pg_sys::SnapshotType::SNAPSHOT_DIRTY,
            ..Default::default()
        };
        // SAFETY: the scan is dropped before the snapshot.
        let mut scan = unsafe { Scan::begin(self, &raw mut dirty, span) };
        scan.advance().then(|| scan.get(column)).transpose()
    }
}

impl Drop for KeyedTable {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let released = if self.is_changed.get() { 0 } else { self.mode as i32 };
            // SAFETY: opened in `open`, with that lock.
            unsafe {
                self.indexes.iter().for_each(|index| pg_sys::index_close(*index, released));
                pg_sys::table_close(self.table, released);
            }
        }
    }
}

/// # Safety
/// The index is open for `'a`.
unsafe fn columns_of<'a>(index: pg_sys::Relation) -> &'a [i16] {
    // SAFETY: the vector has an entry for each of the index's columns.
    unsafe { (*(*index).rd_index).indkey.values.as_slice((*(*index).rd_index).indnatts as usize) }
}

/// Whether it is a B-tree without expressions.
///
/// # Safety
/// The index is open.
unsafe fn is_plain(index: pg_sys::Relation) -> bool {
    // SAFETY: as the caller promises.
    unsafe {
        (*(*index).rd_rel).relam == pg_sys::BTREE_AM_OID
            && columns_of(index).iter().all(|column| *column > 0)
            && pg_sys::RelationGetIndexPredicate(index).is_null()
    }
}

pub struct Scan<'a> {
    table: &'a KeyedTable,
    scan: pg_sys::IndexScanDesc,
    slot: *mut pg_sys::TupleTableSlot,
    snapshot: pg_sys::Snapshot,
    has_row: bool,
}

impl<'a> Scan<'a> {
    /// # Safety
    /// The snapshot outlives the result.
    unsafe fn begin(table: &'a KeyedTable, snapshot: pg_sys::Snapshot, span: Span) -> Self {
        let Span(first, second, third) = span;
        let mut bounds = vec![(1, pg_sys::BTEqualStrategyNumber, pg_sys::F_INT4EQ, first.into())];
        for (part, range) in [(2, second), (3, third)] {
            let (low, high): (Datum, Datum) = ((*range.start()).into(), (*range.end()).into());
            // A B-tree descends only by the parts up to the first that is not given exactly.
            if low == high {
                bounds.push((part, pg_sys::BTEqualStrategyNumber, pg_sys::F_INT8EQ, low));
                continue;
            }
            if *range.start() > i64::MIN {
                bounds.push((part, pg_sys::BTGreaterEqualStrategyNumber, pg_sys::F_INT8GE, low));
            }
            if *range.end() < i64::MAX {
                bounds.push((part, pg_sys::BTLessEqualStrategyNumber, pg_sys::F_INT8LE, high));
            }
        }
        let mut keys = vec![pg_sys::ScanKeyData::default(); bounds.len()];
        let count = keys.len() as i32;
        // SAFETY: the keys have the types that `open` has checked, and the scan copies them.
        unsafe {
            for (key, (part, strategy, function, value)) in keys.iter_mut().zip(bounds) {
                pg_sys::ScanKeyInit(key, part, strategy as u16, function.into(), value);
            }
            let scan = super::finder::begin_scan(table.table, table.key, snapshot, count);
            pg_sys::index_rescan(scan, keys.as_mut_ptr(), count, null_mut(), 0);
            let slot = pg_sys::table_slot_create(table.table, null_mut());
            Self { table, scan, slot, snapshot, has_row: false }
        }
    }

    /// Goes to the next row, if there is one. Must not be called again after there was none.
    pub fn advance(&mut self) -> bool {
        super::process::check_for_interrupts();
        // SAFETY: the scan is open, and the slot is of its table.
        unsafe {
            let forward = pg_sys::ScanDirection::ForwardScanDirection;
            self.has_row = pg_sys::index_getnext_slot(self.scan, forward, self.slot);
            if self.has_row {
                pg_sys::slot_getallattrs(self.slot);
            }
        }
        self.has_row
    }

    fn field(&self, position: usize) -> Result<(Option<Datum>, &pg_sys::FormData_pg_attribute)> {
        // SAFETY: the slot holds a row, with all its values taken out.
        unsafe {
            let column = row::attributes((*self.slot).tts_tupleDescriptor).get(position);
            let column = column.filter(|_| self.has_row);
            let column = column.ok_or_else(|| Error::internal("a scan has no such value"))?;
            let is_null = *(*self.slot).tts_isnull.add(position);
            Ok(((!is_null).then(|| *(*self.slot).tts_values.add(position)), column))
        }
    }

    pub fn get<T: FromSql>(&self, position: usize) -> Result<T> {
        let (datum, column) = self.field(position)?;
        // SAFETY: the value is of its column's type.
        unsafe { T::from_sql(datum, column.atttypid) }
    }

    /// Like [`Self::get`], without a look-up of the type.
    pub fn blob(&self, position: usize) -> Result<Blob> {
        match self.field(position)? {
            (datum, column) if column.attlen == -1 => {
                // SAFETY: the value is of its column's type, whose length is variable.
                Ok(unsafe { Blob::copy(datum, column.atttypid) })
            }
            _ => Err(Error::internal("expected a column of variable length")),
        }
    }

    /// Locks the current row, unless another transaction has locked or deleted it.
    pub fn try_lock(&self) -> bool {
        // SAFETY: the steps of `ExecLockRows` with SKIP LOCKED, on the row that the scan is at.
        self.has_row
            && unsafe {
                let spare = pg_sys::table_slot_create(self.table.table, null_mut());
                let result = pg_sys::table_tuple_lock(
                    self.table.table,
                    &raw mut (*self.slot).tts_tid,
                    self.snapshot,
                    spare,
                    pg_sys::GetCurrentCommandId(true),
                    pg_sys::LockTupleMode::LockTupleExclusive,
                    pg_sys::LockWaitPolicy::LockWaitSkip,
                    0,
                    &mut Default::default(),
                );
                pg_sys::ExecDropSingleTupleTableSlot(spare);
                self.note(result)
            }
    }

    /// Deletes the current row, unless another transaction has locked or deleted it. Its values can
    /// still be read.
    pub fn try_delete(&self) -> bool {
        // SAFETY: deletes the row that the scan is at.
        let delete = |waits| unsafe {
            pg_sys::table_tuple_delete(
                self.table.table,
                &raw mut (*self.slot).tts_tid,
                pg_sys::GetCurrentCommandId(true),
                self.snapshot,
                null_mut(),
                waits,
                &mut Default::default(),
                false,
            )
        };
        self.has_row
            && match delete(false) {
                // The lock that is in the way may be this transaction's own.
                TM_Result::TM_BeingModified => self.try_lock() && self.note(delete(true)),
                result => self.note(result),
            }
    }

    fn note(&self, result: TM_Result::Type) -> bool {
        let is_done = result == TM_Result::TM_Ok;
        self.table.is_changed.set(self.table.is_changed.get() || is_done);
        is_done
    }
}

impl Drop for Scan<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: both were made in `begin`.
            unsafe {
                pg_sys::ExecDropSingleTupleTableSlot(self.slot);
                pg_sys::index_endscan(self.scan);
            }
        }
    }
}
