//! Rows of a table, and the description that is needed to read them.

use std::cell::OnceCell;
use std::marker::PhantomData;

use pgrx::pg_sys::{self, Datum, Oid};
use serde::{Deserialize, Serialize};

use super::memory::Arena;
use super::relation::Relation;
use super::types::{self, Type};
use super::value::Value;
use super::{ffi, text};

/// # Safety
/// `columns` is live for `'a`.
pub(super) unsafe fn attributes<'a>(
    columns: pg_sys::TupleDesc,
) -> &'a [pg_sys::FormData_pg_attribute] {
    // SAFETY: a descriptor has `natts` attributes; from version 18, after as many compact ones.
    unsafe {
        let count = (*columns).natts as usize;
        #[cfg(not(feature = "pg18"))]
        let first = (*columns).attrs.as_ptr();
        #[cfg(feature = "pg18")]
        let first = (*columns).compact_attrs.as_ptr().add(count).cast();
        std::slice::from_raw_parts(first, count)
    }
}

/// A column that has not been dropped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub number: i16,
    pub name: String,
    /// For a domain, its base type.
    pub data_type: Type,
    pub collation: Oid,
    pub makeup: Vec<types::Field>,
}

impl Column {
    /// Whether values that were stored when this was read can be read now.
    pub fn is_readable(&self) -> bool {
        self.data_type.exists() && !self.makeup.iter().any(|field| field.has_changed_type())
    }
}

impl Relation {
    /// Whether a row that has a value in every column fits on a page, once all that can be TOASTed
    /// has been. Values of variable length are counted at their shortest.
    pub fn has_room_for_rows(&self) -> bool {
        const PAGE_OVERHEAD: usize = 32;
        // SAFETY: an open relation has its descriptor.
        let attributes = unsafe { attributes((*self.raw).rd_att) };
        let header = (23 + attributes.len().div_ceil(8)).next_multiple_of(8);
        let live = attributes.iter().filter(|attribute| !attribute.attisdropped);
        let size = live.fold(header, |size, attribute| {
            match (usize::try_from(attribute.attlen), attribute.attalign as u8) {
                (Ok(length), b'd') => size.next_multiple_of(8) + length,
                (Ok(length), b'i') => size.next_multiple_of(4) + length,
                (Ok(length), b's') => size.next_multiple_of(2) + length,
                (Ok(length), _) => size + length,
                (Err(_), _) => size + 1,
            }
        });
        size <= pg_sys::BLCKSZ as usize - PAGE_OVERHEAD
    }

    /// The names of the columns that no statement can set.
    pub fn generated_columns(&self) -> Vec<String> {
        // SAFETY: an open relation has its descriptor.
        let attributes = unsafe { attributes((*self.raw).rd_att) };
        attributes
            .iter()
            .filter(|column| column.attgenerated != 0)
            .map(|column| text::from_name(&column.attname))
            .collect()
    }

    pub fn columns(&self) -> Vec<Column> {
        // SAFETY: an open relation has its descriptor.
        let attributes = unsafe { attributes((*self.raw).rd_att) }.to_vec();
        let live = attributes.iter().filter(|attribute| !attribute.attisdropped);
        live.map(|attribute| Column {
            number: attribute.attnum,
            name: text::from_name(&attribute.attname),
            data_type: Type { oid: attribute.atttypid, modifier: attribute.atttypmod }.base(),
            collation: attribute.attcollation,
            makeup: Type::plain(attribute.atttypid).makeup(),
        })
        .collect()
    }
}

/// A stored row, not yet taken apart.
#[derive(Clone, Copy)]
pub struct Tuple<'a> {
    pub(super) header: pg_sys::HeapTupleHeader,
    pub(super) length: u32,
    pub(super) columns: pg_sys::TupleDesc,
    bytes: PhantomData<&'a ()>,
}

impl Tuple<'_> {
    /// # Safety
    /// The bytes are a row that `columns` describes, and both outlive the result.
    pub(super) unsafe fn new(
        header: pg_sys::HeapTupleHeader,
        length: u32,
        columns: pg_sys::TupleDesc,
    ) -> Self {
        Self { header, length, columns, bytes: PhantomData }
    }

    pub(super) fn has_external_values(self) -> bool {
        // SAFETY: a row starts with its header.
        u32::from(unsafe { (*self.header).t_infomask }) & pg_sys::HEAP_HASEXTERNAL != 0
    }
}

/// A private copy of a table's descriptor: it reads rows after the table has changed or gone.
pub struct RowType {
    pub(super) columns: pg_sys::TupleDesc,
    table: Oid,
    types: Vec<Oid>,
    /// The positions and expressions of virtual generated columns, which rows hold as NULL.
    computed: Vec<(usize, *mut pg_sys::Expr)>,
    evaluator: OnceCell<Evaluator>,
    arena: Arena,
}

struct Evaluator {
    context: *mut pg_sys::ExprContext,
    expressions: Vec<*mut pg_sys::ExprState>,
}

impl RowType {
    pub fn of(table: &Relation) -> Self {
        const VIRTUAL: u8 = b'v';
        let arena = Arena::for_process();
        // SAFETY: the descriptor, with its defaults and missing values, is copied into the arena.
        unsafe {
            let columns = arena.run(|| pg_sys::CreateTupleDescCopyConstr((*table.raw).rd_att));
            let types = attributes(columns).iter().map(|attribute| match attribute.attisdropped {
                true => Oid::INVALID,
                false => pg_sys::getBaseType(attribute.atttypid),
            });
            let computed = attributes(columns)
                .iter()
                .enumerate()
                .filter(|(_, attribute)| attribute.attgenerated as u8 == VIRTUAL)
                .map(|(position, attribute)| {
                    let build = || pg_sys::build_column_default(table.raw, attribute.attnum.into());
                    (position, arena.run(build).cast())
                });
            let (types, computed) = (types.collect(), computed.collect());
            Self { columns, table: table.oid(), types, computed, evaluator: OnceCell::new(), arena }
        }
    }

    /// For rows that are no table's. The types are not domains.
    pub fn of_types(types: Vec<Type>) -> Self {
        let arena = Arena::for_process();
        // SAFETY: the descriptor is made in the arena, with an entry for each of its columns.
        let columns = arena.run(|| unsafe {
            let columns = pg_sys::CreateTemplateTupleDesc(types.len() as i32);
            for (Type { oid, modifier }, number) in types.iter().zip(1..) {
                pg_sys::TupleDescInitEntry(columns, number, c"value".as_ptr(), *oid, *modifier, 0);
            }
            columns
        });
        Self {
            columns,
            table: Oid::INVALID,
            types: types.iter().map(|one| one.oid).collect(),
            computed: Vec::new(),
            evaluator: OnceCell::new(),
            arena,
        }
    }

    /// By position: base types for domains, and invalid for dropped columns.
    pub fn types(&self) -> &[Oid] {
        &self.types
    }

    /// The server allows only built-in functions and types in these expressions, so no user's code
    /// runs here.
    fn evaluator(&self) -> &Evaluator {
        // SAFETY: all state is made in the arena, from expressions over this descriptor.
        self.evaluator.get_or_init(|| unsafe {
            self.arena.run(|| {
                let context = pg_sys::CreateStandaloneExprContext();
                (*context).ecxt_scantuple = pg_sys::MakeSingleTupleTableSlot(
                    self.columns,
                    &raw const pg_sys::TTSOpsVirtual,
                );
                let expressions = self.computed.iter().map(|(_, expression)| {
                    pg_sys::ExecInitExpr(
                        pg_sys::expression_planner(*expression),
                        std::ptr::null_mut(),
                    )
                });
                Evaluator { context, expressions: expressions.collect() }
            })
        })
    }
}

/// Room for the values of one row.
#[derive(Default)]
pub(super) struct Fields {
    pub datums: Vec<Datum>,
    pub nulls: Vec<bool>,
}

impl Fields {
    pub fn fill(&mut self, tuple: Tuple) {
        let mut data = pg_sys::HeapTupleData {
            t_len: tuple.length,
            t_data: tuple.header,
            ..Default::default()
        };
        // SAFETY: the arrays have room for every column of the tuple's own descriptor.
        unsafe {
            let count = (*tuple.columns).natts as usize;
            self.datums.resize(count, Datum::null());
            self.nulls.resize(count, true);
            pg_sys::heap_deform_tuple(
                &mut data,
                tuple.columns,
                self.datums.as_mut_ptr(),
                self.nulls.as_mut_ptr(),
            );
        }
    }

    /// The positions of the values that are stored outside the row, with their pointers.
    ///
    /// # Safety
    /// The fields were filled from a live tuple that `columns` describes.
    pub unsafe fn external(
        &self,
        columns: pg_sys::TupleDesc,
    ) -> Vec<(usize, *mut pg_sys::varattrib_1b_e)> {
        // SAFETY: a value of variable length starts with a header that tells its form.
        unsafe {
            let candidates = attributes(columns).iter().enumerate();
            candidates
                .filter(|(i, attribute)| {
                    attribute.attlen == -1 && !attribute.attisdropped && !self.nulls[*i]
                })
                .map(|(i, _)| (i, self.datums[i].cast_mut_ptr::<pg_sys::varattrib_1b_e>()))
                .filter(|(_, pointer)| pgrx::varatt_is_1b_e(pointer.cast()))
                .collect()
        }
    }
}

/// A row that has been taken apart.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub(super) fields: &'a Fields,
    pub(super) row_type: &'a RowType,
}

impl<'a> Row<'a> {
    #[inline]
    pub fn get(self, position: usize, arena: &'a Arena) -> Value<'a> {
        if !self.row_type.computed.is_empty()
            && let Some(index) = self.row_type.computed.iter().position(|(at, _)| *at == position)
        {
            return self.compute(index, position, arena);
        }
        match self.fields.nulls[position] {
            true => Value::NULL,
            // SAFETY: the field was read with this descriptor.
            false => unsafe {
                Value::new(self.fields.datums[position], self.row_type.types[position])
            },
        }
    }

    pub fn type_at(self, position: usize) -> Type {
        // SAFETY: the row type owns its descriptor.
        let attribute = unsafe { &attributes(self.row_type.columns)[position] };
        Type { oid: attribute.atttypid, modifier: attribute.atttypmod }.base()
    }

    fn compute(self, index: usize, position: usize, arena: &'a Arena) -> Value<'a> {
        let evaluator = self.row_type.evaluator();
        let (count, mut is_null) = (self.fields.datums.len(), false);
        // SAFETY: the slot has this row's descriptor, and the result is in `arena` or in the row.
        unsafe {
            let slot = pg_sys::ExecClearTuple((*evaluator.context).ecxt_scantuple);
            (*slot).tts_values.copy_from(self.fields.datums.as_ptr(), count);
            (*slot).tts_isnull.copy_from(self.fields.nulls.as_ptr(), count);
            (*slot).tts_tableOid = self.row_type.table;
            pg_sys::ExecStoreVirtualTuple(slot);
            let datum = arena.run(|| {
                pg_sys::ExecEvalExpr(evaluator.expressions[index], evaluator.context, &mut is_null)
            });
            if is_null { Value::NULL } else { Value::new(datum, self.row_type.types[position]) }
        }
    }

    /// Whether `other`, a row of the same type, has another value at `position`.
    pub fn differs(self, other: Row<'a>, position: usize, arena: &'a Arena) -> bool {
        let (mine, theirs) = (self.get(position, arena), other.get(position, arena));
        if mine.type_oid != theirs.type_oid || mine.is_null() || mine.datum == theirs.datum {
            return mine.type_oid != theirs.type_oid;
        }
        // SAFETY: both are values of the attribute's type.
        arena.run(|| unsafe {
            let attribute = &attributes(self.row_type.columns)[position];
            !ffi::datum_image_eq(
                mine.datum,
                theirs.datum,
                attribute.attbyval,
                attribute.attlen.into(),
            )
        })
    }
}

/// Whether the attribute is called `name`.
pub(super) fn is_named(attribute: &pg_sys::FormData_pg_attribute, name: &str) -> bool {
    text::from_name(&attribute.attname) == name
}
