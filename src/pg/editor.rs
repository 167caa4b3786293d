//! Changing single rows of a plain table without the planner, as a logical replication worker does.

use std::cell::RefCell;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Oid, TupleTableSlot};

use super::error::{Error, Result};
use super::finder::Finder;
use super::relation::Relation;
use super::types::Type;
use super::value::Value;
use super::{ffi, indexing, memory, role, row, text};

/// What it takes to feed a column.
pub struct Field {
    pub name: String,
    pub data_type: Type,
    /// Whether leaving it out of an insert gives it anything but NULL.
    pub has_default: bool,
    pub is_key: bool,
}

/// Must be dropped before its transaction or subtransaction ends.
pub struct Editor {
    table: Relation,
    /// Whose rights its constraints and indexes run with.
    role: Oid,
    estate: *mut pg_sys::EState,
    target: *mut pg_sys::ResultRelInfo,
    /// By the primary key.
    finder: RefCell<Option<Finder>>,
    given: *mut TupleTableSlot,
    found: *mut TupleTableSlot,
}

/// The values of a row, by the positions of their columns.
pub type Values<'a, 'v> = &'a dyn Fn(usize) -> Option<Value<'v>>;

impl Relation {
    /// Whether nothing but its constraints and indexes, and triggers whose names have a given start, acts when a row changes.
    pub fn is_inert(&self, but_for: Option<&str>) -> bool {
        let class = self.class();
        // SAFETY: the relation is open.
        unsafe {
            let idle: &[u8] = if super::deferred::are_checks_off() { b"DO" } else { b"DR" };
            self.is_plain_table()
                && !self.has_deferrable_keys()
                && !(class.relhasrules || class.relrowsecurity || class.relhassubclass)
                && super::trigger::triggers((*self.raw).trigdesc).iter().all(|trigger| {
                    idle.contains(&(trigger.tgenabled as u8))
                        || text::from_c(trigger.tgname)
                            .zip(but_for)
                            .is_some_and(|(name, start)| name.starts_with(start))
                })
                && row::attributes((*self.raw).rd_att).iter().all(|column| column.attgenerated == 0)
        }
    }
}

impl Editor {
    /// `None` unless the table is inert. The caller has it locked, and has checked the privileges.
    pub fn open(table: Relation, role: Oid) -> Option<Self> {
        if !table.is_inert(None) {
            return None;
        }
        // SAFETY: the executor state that a logical replication worker sets up, in its own memory.
        role::switch_to(role, || unsafe {
            let estate =
                memory::within(pg_sys::CurTransactionContext, || pg_sys::CreateExecutorState());
            memory::within((*estate).es_query_cxt, || {
                let target: *mut pg_sys::ResultRelInfo =
                    pg_sys::palloc0(size_of::<pg_sys::ResultRelInfo>()).cast();
                pg_sys::InitResultRelInfo(target, table.raw, 0, null_mut(), 0);
                (*target).ri_TrigDesc = null_mut();
                pg_sys::ExecOpenIndices(target, false);
                let is_key = |index: &&pg_sys::Relation| {
                    let definition = &*(***index).rd_index;
                    definition.indisprimary
                        && definition.indimmediate
                        && definition.indisvalid
                        && (*(***index).rd_rel).relam == pg_sys::BTREE_AM_OID
                };
                let indexes = match (*target).ri_NumIndices {
                    0 => &[][..],
                    count => {
                        std::slice::from_raw_parts((*target).ri_IndexRelationDescs, count as usize)
                    }
                };
                let finder = indexes
                    .iter()
                    .find(is_key)
                    .map(|index| Finder::begin(table.raw, *index))
                    .into();
                let [given, found] = [(); 2].map(|()| {
                    pg_sys::table_slot_create(table.raw, &raw mut (*estate).es_tupleTable)
                });
                Some(Self { table, role, estate, target, finder, given, found })
            })
        })
    }

    /// By position. `None` for a dropped column.
    pub fn fields(&self) -> Vec<Option<Field>> {
        let finder = self.finder.borrow();
        // SAFETY: the table is open.
        unsafe {
            let fields = row::attributes((*self.table.raw).rd_att).iter().map(|column| {
                let data_type = Type { oid: column.atttypid, modifier: column.atttypmod };
                (!column.attisdropped).then(|| Field {
                    name: text::from_name(&column.attname),
                    data_type,
                    has_default: column.atthasdef
                        || column.attidentity != 0
                        || data_type != data_type.base(),
                    is_key: finder
                        .iter()
                        .any(|finder| finder.positions.contains(&(column.attnum as usize - 1))),
                })
            });
            fields.collect()
        }
    }

    /// Puts `values` in the slot for given rows. Those that it lacks come from `rest`, or are NULL.
    unsafe fn fill(&self, values: Values, rest: Option<*mut TupleTableSlot>) -> Result<()> {
        // SAFETY: each value's type is checked against its column. `rest` has all its values at hand.
        unsafe {
            let slot = pg_sys::ExecClearTuple(self.given);
            for (position, column) in row::attributes((*self.table.raw).rd_att).iter().enumerate() {
                let (datum, is_null) = match (values(position), rest) {
                    (Some(value), _) if !value.is_null() && value.type_oid != column.atttypid => {
                        return Err(Error::internal("a value does not have its column's type"));
                    }
                    (Some(value), _) => (value.datum, value.is_null()),
                    (None, Some(rest)) if !column.attisdropped => {
                        (*(*rest).tts_values.add(position), *(*rest).tts_isnull.add(position))
                    }
                    (None, _) => (pg_sys::Datum::null(), true),
                };
                (*(*slot).tts_values.add(position), *(*slot).tts_isnull.add(position)) =
                    (datum, is_null);
            }
            pg_sys::ExecStoreVirtualTuple(slot);
            Ok(())
        }
    }

    /// Runs one change, in memory that is then freed, and makes it visible to the next.
    fn change<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the executor's state is live.
        unsafe {
            if (*self.estate).es_per_tuple_exprcontext.is_null() {
                pg_sys::MakePerTupleExprContext(self.estate);
            }
            let memory = (*(*self.estate).es_per_tuple_exprcontext).ecxt_per_tuple_memory;
            let result = role::switch_to(self.role, || memory::within(memory, work));
            pg_sys::ExecClearTuple(self.given);
            pg_sys::ExecClearTuple(self.found);
            pg_sys::MemoryContextReset(memory);
            pg_sys::CommandCounterIncrement();
            result
        }
    }

    pub fn insert(&self, new: Values) -> Result<()> {
        // SAFETY: the slot has a row of the table's.
        self.change(|| unsafe {
            self.fill(new, None)?;
            pg_sys::ExecSimpleRelationInsert(self.target, self.estate, self.given);
            Ok(())
        })
    }

    /// Finds the row with the key in `old`. Returns whether it has all of those values, bit
    /// for bit.
    unsafe fn find(&self, old: Values) -> Result<bool> {
        // SAFETY: the slots are of the table.
        unsafe {
            self.fill(old, None)?;
            if !self
                .finder
                .borrow_mut()
                .as_mut()
                .is_some_and(|finder| finder.find(self.given, self.found))
            {
                return Ok(false);
            }
            let columns = row::attributes((*self.table.raw).rd_att);
            pg_sys::slot_getallattrs(self.found);
            Ok(columns.iter().enumerate().all(|(position, column)| {
                let (datum, is_null) = (
                    *(*self.found).tts_values.add(position),
                    *(*self.found).tts_isnull.add(position),
                );
                old(position).is_none_or(|value| {
                    value.is_null() == is_null
                        && (is_null
                            || ffi::datum_image_eq(
                                value.datum,
                                datum,
                                column.attbyval,
                                column.attlen.into(),
                            ))
                })
            }))
        }
    }

    /// Does nothing, and returns false, unless the row is there just as `old` has it, key included.
    /// Without `new`, it is deleted.
    pub fn replace(&self, old: Values, new: Option<Values>) -> Result<bool> {
        // SAFETY: the slots have rows of the table's.
        self.change(|| unsafe {
            Ok(self.find(old)?
                && match new {
                    Some(new) => self.fill(new, Some(self.found)).map(|()| self.update())?,
                    None => self.delete(),
                })
        })
    }

    /// Replaces the found row with the given one, unless another transaction has changed it first.
    /// Unlike `ExecSimpleRelationUpdate` it needs no lock beforehand, which would be logged.
    unsafe fn update(&self) -> bool {
        let Self { target, estate, given, found, .. } = *self;
        let (table, mut failure, mut lock, mut indexes) =
            (self.table.raw, Default::default(), 0, Default::default());
        // SAFETY: the steps of that function, for a table without triggers or generated columns.
        unsafe {
            pg_sys::CheckCmdReplicaIdentity(table, pg_sys::CmdType::CMD_UPDATE);
            if !(*(*table).rd_att).constr.is_null() {
                pg_sys::ExecConstraints(target, given, estate);
            }
            if self.table.class().relispartition {
                pg_sys::ExecPartitionCheck(target, given, estate, true);
            }
            let (row, command) = (&raw mut (*found).tts_tid, pg_sys::GetCurrentCommandId(true));
            let result = pg_sys::table_tuple_update(
                table,
                row,
                given,
                command,
                null_mut(),
                null_mut(),
                true,
                &mut failure,
                &mut lock,
                &mut indexes,
            );
            if result == pg_sys::TM_Result::TM_Ok {
                indexing::insert_entries(target, given, estate, Some(indexes));
                self.finder
                    .borrow_mut()
                    .iter_mut()
                    .for_each(|finder| finder.remember((*given).tts_tid));
            }
            result == pg_sys::TM_Result::TM_Ok
        }
    }

    /// Deletes the found row, in the same way.
    unsafe fn delete(&self) -> bool {
        let (table, mut failure) = (self.table.raw, Default::default());
        // SAFETY: the slot has a row of the table's.
        unsafe {
            pg_sys::CheckCmdReplicaIdentity(table, pg_sys::CmdType::CMD_DELETE);
            let (row, command) =
                (&raw mut (*self.found).tts_tid, pg_sys::GetCurrentCommandId(true));
            pg_sys::table_tuple_delete(
                table,
                row,
                command,
                null_mut(),
                null_mut(),
                true,
                &mut failure,
                false,
            ) == pg_sys::TM_Result::TM_Ok
        }
    }
}

impl Drop for Editor {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: undoes `open`.
            unsafe {
                self.finder.take().into_iter().for_each(|finder| finder.end());
                pg_sys::ExecCloseIndices(self.target);
                pg_sys::ExecResetTupleTable((*self.estate).es_tupleTable, false);
                pg_sys::FreeExecutorState(self.estate);
            }
        }
    }
}
