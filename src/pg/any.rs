//! Arguments and results whose type is known only at run time.

use std::ffi::CStr;

use pgrx::pg_sys::{self, Datum, Oid};

use super::call::{self, Call};
use super::datum::{self, FromSql, SqlType, ToSql};
use super::error::{Error, Result};
use super::setting::{self, FIXED_FORMATS};
use super::types::{self, Type};
use super::{row, text};

/// Settings that change how text is read, but not how it is written.
pub const INPUT_FORMATS: [(&CStr, &str); 2] = [(c"array_nulls", "on"), (c"xmloption", "content")];

/// Common types whose text no setting changes. Changing the settings costs more than they do.
const UNFORMATTED: [Oid; 8] = [
    types::BOOLOID,
    types::BPCHAROID,
    types::INT2OID,
    types::INT4OID,
    types::INT8OID,
    types::NUMERICOID,
    types::TEXTOID,
    types::VARCHAROID,
];

/// A value or NULL, of any type. It is in the memory of the current call, and is not to be kept.
#[derive(Clone, Copy)]
pub struct Any {
    type_oid: Oid,
    datum: Option<Datum>,
}

impl Call {
    /// The argument called `name`, which has a type even if it is NULL.
    pub fn any(&self, name: &str) -> Result<Any> {
        self.argument(name).map(|(type_oid, datum)| Any { type_oid, datum })
    }

    pub fn result_type(&self) -> Type {
        // SAFETY: the call is the server's.
        Type::plain(unsafe { call::result_type(self.info) })
    }
}

impl Any {
    pub fn of(value: &dyn ToSql) -> Self {
        let (type_oid, datum) = value.to_sql();
        Self { type_oid, datum }
    }

    /// A document that the caller has made well-formed. Works on a server without libxml too.
    pub fn xml(document: Option<&str>) -> Self {
        Self { type_oid: types::XMLOID, datum: document.map(SqlType::datum) }
    }

    pub fn data_type(self) -> Type {
        Type::plain(self.type_oid)
    }

    /// The value, with a domain taken for its base type.
    pub fn get<T: FromSql>(self) -> Result<Option<T>> {
        // SAFETY: a value of a domain is one of its base type.
        unsafe { Option::<T>::from_sql(self.datum, self.data_type().base().oid) }
    }

    /// The value's text in [`FIXED_FORMATS`].
    pub fn text(self) -> Result<Option<String>> {
        match UNFORMATTED.contains(&self.type_oid) {
            true => self.text_with(&[]),
            false => self.text_with(&FIXED_FORMATS),
        }
    }

    pub fn text_with(self, settings: &[(&CStr, &str)]) -> Result<Option<String>> {
        // SAFETY: the value is of the type.
        let write = || Ok(self.datum.map(|datum| unsafe { datum::output(datum, self.type_oid) }));
        setting::with(settings, write)
    }

    /// Reads what [`Self::text`] writes. This runs the type's input function and domain checks.
    pub fn read(wanted: Type, given: Option<&str>) -> Result<Self> {
        match UNFORMATTED.contains(&wanted.oid) {
            true => Self::read_with(wanted, given, &[]),
            false => Self::read_with(wanted, given, &[&FIXED_FORMATS[..], &INPUT_FORMATS].concat()),
        }
    }

    pub fn read_with(
        wanted: Type,
        given: Option<&str>,
        settings: &[(&CStr, &str)],
    ) -> Result<Self> {
        let base = wanted.base();
        let read = |given| {
            let (mut function, mut parameter) = (Oid::INVALID, Oid::INVALID);
            let given = text::c_string(given);
            // SAFETY: the function is the type's own, and gets a copy that it may point into.
            unsafe {
                pg_sys::getTypeInputInfo(base.oid, &mut function, &mut parameter);
                let given = pg_sys::pstrdup(given.as_ptr());
                pg_sys::OidInputFunctionCall(function, given, parameter, base.modifier)
            }
        };
        let datum = setting::with(settings, || Ok(given.map(read)))?;
        if base.oid != wanted.oid {
            // A check may rely on the session's settings, so it runs after ours have ended.
            // SAFETY: the value is of the domain's base type; the call needs no cache.
            unsafe {
                pg_sys::domain_check(
                    datum.unwrap_or(Datum::null()),
                    datum.is_none(),
                    wanted.oid,
                    std::ptr::null_mut(),
                    std::ptr::null_mut(),
                );
            }
        }
        Ok(Self { type_oid: wanted.oid, datum })
    }

    /// A field of a composite value, unless either is NULL.
    pub fn field<T: FromSql>(self, name: &str) -> Result<Option<T>> {
        let Some(datum) = self.datum else { return Ok(None) };
        // SAFETY: the look-up fails unless the type is composite; the field is read as its own type.
        unsafe {
            let columns = pg_sys::lookup_rowtype_tupdesc_copy(self.type_oid, -1);
            let column = row::attributes(columns)
                .iter()
                .find(|column| row::is_named(column, name))
                .ok_or_else(|| Error::internal(format!("a type lacks field \"{name}\"")))?;
            let mut is_null = false;
            let tuple = pg_sys::pg_detoast_datum(datum.cast_mut_ptr()).cast();
            let value = pg_sys::GetAttributeByNum(tuple, column.attnum, &mut is_null);
            Option::<T>::from_sql((!is_null).then_some(value), column.atttypid)
        }
    }

    pub fn composite(type_oid: Oid, fields: &[&dyn ToSql]) -> Result<Self> {
        let fields: Vec<_> = fields.iter().map(|field| Self::of(*field)).collect();
        let mut nulls: Vec<_> = fields.iter().map(|field| field.datum.is_none()).collect();
        let mut datums: Vec<_> =
            fields.iter().map(|field| field.datum.unwrap_or(Datum::null())).collect();
        // SAFETY: the values are checked against the descriptor.
        unsafe {
            let columns = pg_sys::lookup_rowtype_tupdesc_copy(type_oid, -1);
            let declared = row::attributes(columns).iter().map(|column| column.atttypid);
            if !declared.eq(fields.iter().map(|field| field.type_oid)) {
                return Err(Error::internal("a type has other fields"));
            }
            let tuple = pg_sys::heap_form_tuple(columns, datums.as_mut_ptr(), nulls.as_mut_ptr());
            Ok(Self { type_oid, datum: Some(pg_sys::HeapTupleHeaderGetDatum((*tuple).t_data)) })
        }
    }

    /// An array, or NULL. `type_oid` may be a domain, whose checks are not run.
    pub fn array(type_oid: Oid, elements: Option<&[Self]>) -> Result<Self> {
        let Some(elements) = elements else { return Ok(Self { type_oid, datum: None }) };
        let mismatch = || Error::internal("an array type has other elements");
        let element = Type::plain(type_oid).base().element().ok_or_else(mismatch)?.oid;
        let datums = elements.iter().map(|value| value.datum.filter(|_| value.type_oid == element));
        let mut datums: Vec<_> = datums.collect::<Option<_>>().ok_or_else(mismatch)?;
        let (length, by_value, alignment) = datum::storage_of(element);
        let count = datums.len() as i32;
        // SAFETY: the elements have been checked to be of the type described.
        let array = unsafe {
            pg_sys::construct_array(
                datums.as_mut_ptr(),
                count,
                element,
                length,
                by_value,
                alignment,
            )
        };
        Ok(Self { type_oid, datum: Some(array.into()) })
    }
}

impl ToSql for Any {
    fn to_sql(&self) -> (Oid, Option<Datum>) {
        (self.type_oid, self.datum)
    }
}

impl FromSql for Any {
    unsafe fn from_sql(datum: Option<Datum>, type_oid: Oid) -> Result<Self> {
        Ok(Self { type_oid, datum })
    }
}
