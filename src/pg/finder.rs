//! Finding rows by a unique B-tree, one after another, with one scan and no row locks.

use pgrx::pg_sys::{self, TupleTableSlot};

const REMEMBERED: usize = 1024;

pub(super) struct Finder {
    scan: pg_sys::IndexScanDesc,
    snapshot: pg_sys::Snapshot,
    keys: Vec<pg_sys::ScanKeyData>,
    /// The position in the table of each key's column.
    pub positions: Vec<usize>,
    memory: pg_sys::MemoryContext,
    /// Where we have put some rows, each with its key. The index leads there only past all the
    /// versions that this transaction has made. Empty unless the key is one value in a heap table.
    recent: Vec<Option<(usize, pg_sys::ItemPointerData)>>,
}

/// # Safety
/// The relations and the snapshot outlive the scan.
pub(super) unsafe fn begin_scan(
    table: pg_sys::Relation,
    index: pg_sys::Relation,
    snapshot: pg_sys::Snapshot,
    keys: i32,
) -> pg_sys::IndexScanDesc {
    // SAFETY: as the caller promises.
    unsafe {
        #[cfg(not(feature = "pg18"))]
        return pg_sys::index_beginscan(table, index, snapshot, keys, 0);
        #[cfg(feature = "pg18")]
        pg_sys::index_beginscan(table, index, snapshot, std::ptr::null_mut(), keys, 0)
    }
}

impl Finder {
    /// # Safety
    /// The index is a B-tree on columns of the table. They and the current memory context last until [`Self::end`].
    pub unsafe fn begin(table: pg_sys::Relation, index: pg_sys::Relation) -> Self {
        // SAFETY: each array of the index's has an entry for each key, and a B-tree's family has equality.
        unsafe {
            let definition = &*(*index).rd_index;
            let columns = definition.indkey.values.as_slice(definition.indnkeyatts as usize);
            let mut keys = vec![pg_sys::ScanKeyData::default(); columns.len()];
            for (part, key) in keys.iter_mut().enumerate() {
                let (family, input) =
                    (*(*index).rd_opfamily.add(part), *(*index).rd_opcintype.add(part));
                let equal = pg_sys::BTEqualStrategyNumber;
                let function = pg_sys::get_opcode(pg_sys::get_opfamily_member(
                    family,
                    input,
                    input,
                    equal as i16,
                ));
                pg_sys::ScanKeyInit(
                    key,
                    part as i16 + 1,
                    equal as u16,
                    function,
                    pg_sys::Datum::null(),
                );
                key.sk_collation = *(*index).rd_indcollation.add(part);
            }
            let snapshot: pg_sys::Snapshot =
                pg_sys::palloc0(size_of::<pg_sys::SnapshotData>()).cast();
            (*snapshot).snapshot_type = pg_sys::SnapshotType::SNAPSHOT_DIRTY;
            let is_simple = (*(*table).rd_rel).relam == pg_sys::HEAP_TABLE_AM_OID
                && matches!(super::row::attributes((*index).rd_att), [only] if only.attbyval);
            Self {
                recent: vec![None; if is_simple { REMEMBERED } else { 0 }],
                scan: begin_scan(table, index, snapshot, keys.len() as i32),
                snapshot,
                keys,
                positions: columns.iter().map(|number| *number as usize - 1).collect(),
                memory: pg_sys::CurrentMemoryContext,
            }
        }
    }

    /// Puts the row with the key of `given` in `found`. It may miss one that is being changed or
    /// find one whose key has been, and
    /// passes over one that another transaction has yet to commit.
    ///
    /// # Safety
    /// The slots are of the table, and `given` has all its values at hand.
    pub unsafe fn find(&mut self, given: *mut TupleTableSlot, found: *mut TupleTableSlot) -> bool {
        // SAFETY: as the caller promises. A scan keeps some of what it allocates.
        unsafe {
            for (key, position) in self.keys.iter_mut().zip(&self.positions) {
                if *(*given).tts_isnull.add(*position) {
                    return false;
                }
                key.sk_argument = *(*given).tts_values.add(*position);
            }
            if let Some(Some((key, mut row))) = self.recent.get(self.key() % REMEMBERED).copied()
                && key == self.key()
            {
                // As the index's way to the row would.
                let (table, block) = (
                    (*self.scan).heapRelation,
                    u32::from(row.ip_blkid.bi_hi) << 16 | u32::from(row.ip_blkid.bi_lo),
                );
                let buffer = pg_sys::ReadBuffer(table, block);
                pg_sys::heap_page_prune_opt(table, buffer);
                pg_sys::ReleaseBuffer(buffer);
                if pg_sys::table_tuple_fetch_row_version(table, &mut row, self.snapshot, found) {
                    return true;
                }
            }
            super::memory::within(self.memory, || {
                pg_sys::index_rescan(
                    self.scan,
                    self.keys.as_mut_ptr(),
                    self.keys.len() as i32,
                    std::ptr::null_mut(),
                    0,
                );
                pg_sys::index_getnext_slot(
                    self.scan,
                    pg_sys::ScanDirection::ForwardScanDirection,
                    found,
                ) && (*self.snapshot).xmin == pg_sys::InvalidTransactionId
            })
        }
    }

    fn key(&self) -> usize {
        self.keys.first().map_or(0, |key| key.sk_argument.value())
    }

    /// Tells where this transaction has put the row that was last found. It may have another key there.
    pub fn remember(&mut self, row: pg_sys::ItemPointerData) {
        let key = self.key();
        self.recent
            .get_mut(key % REMEMBERED)
            .into_iter()
            .for_each(|entry| *entry = Some((key, row)));
    }

    /// # Safety
    /// Its transaction has not failed.
    pub unsafe fn end(self) {
        // SAFETY: the scan is open.
        unsafe { pg_sys::index_endscan(self.scan) }
    }
}
