//! Changing single rows of a plain table without the planner, as a logical replication worker does.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Oid, TupleTableSlot};

use super::error::{Error, Result};
use super::relation::Relation;
use super::types::Type;
use super::value::Value;
use super::{ffi, memory, role, row, text};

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
    key_index: Oid,
    given: *mut TupleTableSlot,
    found: *mut TupleTableSlot,
}

/// The values of a row, by the positions of their columns.
pub type Values<'a, 'v> = &'a dyn Fn(usize) -> Option<Value<'v>>;

impl Relation {
    /// Whether nothing but its constraints and indexes acts when a row changes.
    fn is_inert(&self) -> bool {
        let class = self.class();
        // SAFETY: the relation is open.
        unsafe {
            let idle: &[u8] = if super::deferred::are_checks_off() { b"DO" } else { b"DR" };
            self.is_plain_table()
                && !self.has_deferrable_keys()
                && !(class.relhasrules || class.relrowsecurity || class.relhassubclass)
                && super::trigger::triggers((*self.raw).trigdesc)
                    .iter()
                    .all(|trigger| idle.contains(&(trigger.tgenabled as u8)))
                && row::attributes((*self.raw).rd_att).iter().all(|column| column.attgenerated == 0)
        }
    }
}

impl Editor {
    /// `None` unless the table is inert. The caller has it locked, and has checked the privileges.
    pub fn open(table: Relation, role: Oid) -> Option<Self> {
        if !table.is_inert() {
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
                        && !definition.indisexclusion
                };
                let indexes = match (*target).ri_NumIndices {
                    0 => &[][..],
                    count => {
                        std::slice::from_raw_parts((*target).ri_IndexRelationDescs, count as usize)
                    }
                };
                let key_index =
                    indexes.iter().find(is_key).map_or(Oid::INVALID, |index| (**index).rd_id);
                let [given, found] = [(); 2].map(|()| {
                    pg_sys::table_slot_create(table.raw, &raw mut (*estate).es_tupleTable)
                });
                Some(Self { table, role, estate, target, key_index, given, found })
            })
        })
    }

    /// By position. `None` for a dropped column.
    pub fn fields(&self) -> Vec<Option<Field>> {
        // SAFETY: the table is open, and so is its key's index.
        unsafe {
            let key = Relation::open(self.key_index)
                .filter(|_| self.key_index != Oid::INVALID)
                .map_or(Vec::new(), |index| {
                    let definition = &*(*index.raw).rd_index;
                    definition.indkey.values.as_slice(definition.indnkeyatts as usize).to_vec()
                });
            let fields = row::attributes((*self.table.raw).rd_att).iter().map(|column| {
                let data_type = Type { oid: column.atttypid, modifier: column.atttypmod };
                (!column.attisdropped).then(|| Field {
                    name: text::from_name(&column.attname),
                    data_type,
                    has_default: column.atthasdef
                        || column.attidentity != 0
                        || data_type != data_type.base(),
                    is_key: key.contains(&column.attnum),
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

    /// Finds and locks the row with the key in `old`. Returns whether it has all of those values, bit
    /// for bit.
    unsafe fn find(&self, old: Values) -> Result<bool> {
        // SAFETY: the index is the table's key, whose columns are checked to have values.
        unsafe {
            self.fill(old, None)?;
            let columns = row::attributes((*self.table.raw).rd_att);
            let lacks_a_value = |(position, column): (usize, &pg_sys::FormData_pg_attribute)| {
                column.attnotnull
                    && *(*self.given).tts_isnull.add(position)
                    && old(position).is_some()
            };
            let lock = pg_sys::LockTupleMode::LockTupleNoKeyExclusive;
            if self.key_index == Oid::INVALID
                || columns.iter().enumerate().any(lacks_a_value)
                || !pg_sys::RelationFindReplTupleByIndex(
                    self.table.raw,
                    self.key_index,
                    lock,
                    self.given,
                    self.found,
                )
            {
                return Ok(false);
            }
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
        // SAFETY: the slots have rows of the table's. Only triggers would use the last state.
        self.change(|| unsafe {
            if !self.find(old)? {
                return Ok(false);
            }
            match new {
                Some(new) => {
                    self.fill(new, Some(self.found))?;
                    pg_sys::ExecSimpleRelationUpdate(
                        self.target,
                        self.estate,
                        null_mut(),
                        self.found,
                        self.given,
                    );
                }
                None => pg_sys::ExecSimpleRelationDelete(
                    self.target,
                    self.estate,
                    null_mut(),
                    self.found,
                ),
            }
            Ok(true)
        })
    }
}

impl Drop for Editor {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: undoes `open`.
            unsafe {
                pg_sys::ExecCloseIndices(self.target);
                pg_sys::ExecResetTupleTable((*self.estate).es_tupleTable, false);
                pg_sys::FreeExecutorState(self.estate);
            }
        }
    }
}
