//! Values of composite types as arguments and results, and sets of rows as results.

use pgrx::pg_sys::{self, Datum, Oid};

use super::call::Call;
use super::datum::{FromSql, ToSql};
use super::error::{Error, Result};
use super::row;
use super::spi::{FromRow, Parameters, ResultRow};

pub fn is_composite(type_oid: Oid) -> bool {
    // SAFETY: a catalog look-up, which gives zero for a missing type.
    unsafe { pg_sys::get_typtype(type_oid) as u8 == pg_sys::TYPTYPE_COMPOSITE }
}

/// A value of a composite type, read as a query's row is.
pub struct Composite<T>(pub T);

impl<T: FromRow> FromSql for Composite<T> {
    unsafe fn from_sql(datum: Option<Datum>, type_oid: Oid) -> Result<Self> {
        let datum = datum.filter(|_| is_composite(type_oid));
        let datum = datum.ok_or_else(|| Error::internal("expected a composite value"))?;
        // SAFETY: such a value is a row of its type's descriptor, which is pinned while it is read.
        unsafe {
            let header = pg_sys::pg_detoast_datum(datum.cast_mut_ptr());
            let mut tuple = pg_sys::HeapTupleData {
                t_len: pgrx::varsize_any(header) as u32,
                t_data: header.cast(),
                ..Default::default()
            };
            let columns = pg_sys::lookup_rowtype_tupdesc(type_oid, -1);
            let read = T::from_row(&ResultRow { tuple: &raw mut tuple, columns });
            pg_sys::DecrTupleDescRefCount(columns);
            read.map(Self)
        }
    }
}

/// The values and NULL flags of a row.
///
/// # Safety
/// `columns` is live.
unsafe fn checked(
    columns: pg_sys::TupleDesc,
    fields: Parameters,
) -> Result<(Vec<Datum>, Vec<bool>)> {
    let (types, values): (Vec<_>, Vec<_>) = fields.iter().map(|field| field.to_sql()).unzip();
    // SAFETY: as the caller promises.
    if !unsafe { row::attributes(columns) }.iter().map(|column| column.atttypid).eq(types) {
        return Err(Error::internal("the declaration has other columns"));
    }
    Ok(values.iter().map(|value| (value.unwrap_or(Datum::null()), value.is_none())).unzip())
}

/// A value of a composite type, in the memory context that was current when it was formed.
pub struct Formed(Oid, Datum);

impl Formed {
    pub fn new(type_oid: Oid, fields: Parameters) -> Result<Self> {
        // SAFETY: the values are checked against the descriptor, which is pinned meanwhile.
        unsafe {
            let columns = pg_sys::lookup_rowtype_tupdesc(type_oid, -1);
            let formed = checked(columns, fields).map(|(mut values, mut nulls)| {
                let tuple =
                    pg_sys::heap_form_tuple(columns, values.as_mut_ptr(), nulls.as_mut_ptr());
                Self(type_oid, pg_sys::HeapTupleHeaderGetDatum((*tuple).t_data))
            });
            pg_sys::DecrTupleDescRefCount(columns);
            formed
        }
    }
}

impl ToSql for Formed {
    fn to_sql(&self) -> (Oid, Option<Datum>) {
        (self.0, Some(self.1))
    }
}

/// What a function returns that is declared `SETOF record`, with OUT parameters.
pub struct Records(*mut pg_sys::ReturnSetInfo);

impl Records {
    pub fn new(call: &Call) -> Self {
        // SAFETY: `info` is the running call's, and the server checks that it has a `ReturnSetInfo`.
        unsafe {
            pg_sys::InitMaterializedSRF(call.info, 0);
            Self((*call.info).resultinfo.cast())
        }
    }

    pub fn push(&mut self, fields: Parameters) -> Result<()> {
        // SAFETY: the values are checked against the descriptor, and the store copies them.
        unsafe {
            let result = &*self.0;
            let (mut values, mut nulls) = checked(result.setDesc, fields)?;
            pg_sys::tuplestore_putvalues(
                result.setResult,
                result.setDesc,
                values.as_mut_ptr(),
                nulls.as_mut_ptr(),
            );
        }
        Ok(())
    }
}

impl ToSql for Records {
    fn to_sql(&self) -> (Oid, Option<Datum>) {
        (pg_sys::RECORDOID, None)
    }
}
