//! Rust values as SQL values, for arguments, results and queries.

use std::time::Duration;

use pgrx::pg_sys::{self, Datum, Oid};
use serde::{Deserialize, Serialize};

use super::error::{Error, Result};
use super::{Lsn, setting, text};

/// A `timestamptz`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Timestamp(pub i64);

impl Timestamp {
    pub const BEGINNING: Self = Self(i64::MIN);

    pub fn now() -> Self {
        // SAFETY: reads the clock.
        Self(unsafe { pg_sys::GetCurrentTimestamp() })
    }

    pub fn of_transaction() -> Self {
        // SAFETY: reads a variable of the process.
        Self(unsafe { pg_sys::GetCurrentTransactionStartTimestamp() })
    }

    pub fn of_statement() -> Self {
        // SAFETY: reads a variable of the process.
        Self(unsafe { pg_sys::GetCurrentStatementStartTimestamp() })
    }

    pub fn is_finite(self) -> bool {
        ![i64::MIN, i64::MAX].contains(&self.0)
    }

    pub fn plus(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration.as_micros().try_into().unwrap_or(i64::MAX)))
    }
}

/// In a form that means the same in any session.
impl std::fmt::Display for Timestamp {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        // SAFETY: the value is of the type.
        let write = || Ok(unsafe { output(self.datum(), Self::OID) });
        f.write_str(&setting::with(&setting::FIXED_FORMATS, write).unwrap_or_default())
    }
}

/// A `numeric`, as text.
pub struct Numeric(pub String);

/// A Rust type whose values are values of one SQL type.
pub trait SqlType {
    const OID: Oid;

    /// Allocates in the current memory context where the type is passed by reference.
    fn datum(&self) -> Datum;
}

/// A value or NULL, with its type.
pub trait ToSql {
    fn to_sql(&self) -> (Oid, Option<Datum>);
}

pub trait FromSql: Sized {
    /// # Safety
    /// `datum` is NULL or a value of the type `type_oid`.
    unsafe fn from_sql(datum: Option<Datum>, type_oid: Oid) -> Result<Self>;
}

impl<T: SqlType> ToSql for T {
    fn to_sql(&self) -> (Oid, Option<Datum>) {
        (T::OID, Some(self.datum()))
    }
}

/// A Rust type that always stands for one SQL type, which need not be built in.
pub trait DeclaredType: ToSql {
    fn oid() -> Oid;
}

impl<T: SqlType> DeclaredType for T {
    fn oid() -> Oid {
        T::OID
    }
}

impl<T: DeclaredType> ToSql for Option<T> {
    fn to_sql(&self) -> (Oid, Option<Datum>) {
        self.as_ref().map_or_else(|| (T::oid(), None), T::to_sql)
    }
}

impl ToSql for () {
    fn to_sql(&self) -> (Oid, Option<Datum>) {
        (pg_sys::VOIDOID, Some(Datum::from(0)))
    }
}

impl<T: FromSql> FromSql for Option<T> {
    unsafe fn from_sql(datum: Option<Datum>, type_oid: Oid) -> Result<Self> {
        // SAFETY: the caller's promise holds for `T` too.
        datum.map(|_| unsafe { T::from_sql(datum, type_oid) }).transpose()
    }
}

impl<T: SqlType + ?Sized> SqlType for &T {
    const OID: Oid = T::OID;

    fn datum(&self) -> Datum {
        T::datum(self)
    }
}

fn expect(datum: Option<Datum>, actual: Oid, expected: &[Oid]) -> Result<Datum> {
    datum.filter(|_| expected.contains(&actual)).ok_or_else(|| {
        Error::internal(format!("expected a value of type {expected:?}, got NULL or {actual:?}"))
    })
}

/// Types passed by value: the SQL types that can be read as each, and the two conversions.
macro_rules! by_value {
    ($($type:ty: $oid:ident $(| $other:ident)*, $into:expr, $from:expr;)*) => {$(
        impl SqlType for $type {
            const OID: Oid = pg_sys::$oid;

            fn datum(&self) -> Datum {
                let convert: fn(Self) -> Datum = $into;
                convert(*self)
            }
        }

        impl FromSql for $type {
            unsafe fn from_sql(datum: Option<Datum>, type_oid: Oid) -> Result<Self> {
                let convert: fn(usize) -> Self = $from;
                let datum = expect(datum, type_oid, &[pg_sys::$oid $(, pg_sys::$other)*])?;
                Ok(convert(datum.value()))
            }
        }
    )*};
}

by_value! {
    bool: BOOLOID, Datum::from, |bits| bits != 0;
    i16: INT2OID, Datum::from, |bits| bits as i16;
    i32: INT4OID, Datum::from, |bits| bits as i32;
    i64: INT8OID, Datum::from, |bits| bits as i64;
    Oid: OIDOID | REGCLASSOID | REGROLEOID | REGTYPEOID | REGCOLLATIONOID,
        Datum::from, |bits| Oid::from(bits as u32);
    Lsn: PG_LSNOID, |lsn| lsn.0.into(), |bits| Lsn(bits as u64);
    Timestamp: TIMESTAMPTZOID, |time| time.0.into(), |bits| Timestamp(bits as i64);
}

impl SqlType for str {
    const OID: Oid = pg_sys::TEXTOID;

    fn datum(&self) -> Datum {
        // SAFETY: the string outlives the call.
        unsafe { pg_sys::cstring_to_text(text::c_string(self).as_ptr()) }.into()
    }
}

impl SqlType for String {
    const OID: Oid = pg_sys::TEXTOID;

    fn datum(&self) -> Datum {
        self.as_str().datum()
    }
}

impl FromSql for String {
    unsafe fn from_sql(datum: Option<Datum>, type_oid: Oid) -> Result<Self> {
        let datum =
            expect(datum, type_oid, &[pg_sys::TEXTOID, pg_sys::NAMEOID, pg_sys::CSTRINGOID])?;
        // SAFETY: the type has been checked.
        Ok(unsafe { output(datum, type_oid) })
    }
}

impl SqlType for [u8] {
    const OID: Oid = pg_sys::BYTEAOID;

    fn datum(&self) -> Datum {
        // SAFETY: `text` has the layout of `bytea`, and the call copies the bytes.
        unsafe { pg_sys::cstring_to_text_with_len(self.as_ptr().cast(), self.len() as i32) }.into()
    }
}

impl SqlType for Vec<u8> {
    const OID: Oid = pg_sys::BYTEAOID;

    fn datum(&self) -> Datum {
        self.as_slice().datum()
    }
}

impl FromSql for Vec<u8> {
    unsafe fn from_sql(datum: Option<Datum>, type_oid: Oid) -> Result<Self> {
        let datum = expect(datum, type_oid, &[pg_sys::BYTEAOID])?;
        // SAFETY: the type has been checked.
        Ok(unsafe { pgrx::varlena_to_byte_slice(pg_sys::pg_detoast_datum(datum.cast_mut_ptr())) }
            .to_vec())
    }
}

impl SqlType for Numeric {
    const OID: Oid = pg_sys::NUMERICOID;

    fn datum(&self) -> Datum {
        // SAFETY: the function is the type's own, and checks its input.
        unsafe {
            pg_sys::OidInputFunctionCall(
                pg_sys::F_NUMERIC_IN.into(),
                text::c_string(&self.0).as_ptr().cast_mut(),
                Oid::INVALID,
                -1,
            )
        }
    }
}

impl FromSql for Numeric {
    unsafe fn from_sql(datum: Option<Datum>, type_oid: Oid) -> Result<Self> {
        let datum = expect(datum, type_oid, &[pg_sys::NUMERICOID])?;
        // SAFETY: the type has been checked.
        Ok(Self(unsafe { output(datum, type_oid) }))
    }
}

/// An `interval`, with months of 30 days. A negative one is zero.
impl FromSql for Duration {
    unsafe fn from_sql(datum: Option<Datum>, type_oid: Oid) -> Result<Self> {
        let datum = expect(datum, type_oid, &[pg_sys::INTERVALOID])?;
        // SAFETY: the type has been checked.
        let interval = unsafe { &*datum.cast_mut_ptr::<pg_sys::Interval>() };
        let days = i128::from(interval.month) * 30 + i128::from(interval.day);
        let micros = days * 86_400_000_000 + i128::from(interval.time);
        Ok(Self::from_micros(micros.clamp(0, i64::MAX.into()) as u64))
    }
}

/// # Safety
/// `datum` is a value of the type `type_oid`.
pub(super) unsafe fn output(datum: Datum, type_oid: Oid) -> String {
    let (mut function, mut is_varlena) = (Oid::INVALID, false);
    // SAFETY: the function is the type's own.
    unsafe {
        pg_sys::getTypeOutputInfo(type_oid, &mut function, &mut is_varlena);
        text::from_c(pg_sys::OidOutputFunctionCall(function, datum)).unwrap_or_default()
    }
}

/// Length, whether it is passed by value, and alignment.
pub(super) fn storage_of(type_oid: Oid) -> (i32, bool, std::ffi::c_char) {
    let (mut length, mut by_value, mut alignment) = (0, false, 0);
    // SAFETY: a catalog look-up into three variables.
    unsafe { pg_sys::get_typlenbyvalalign(type_oid, &mut length, &mut by_value, &mut alignment) };
    (length.into(), by_value, alignment)
}

macro_rules! arrays {
    ($($type:ty: $oid:ident),*) => {$(
        impl SqlType for [$type] {
            const OID: Oid = pg_sys::$oid;

            fn datum(&self) -> Datum {
                let mut elements: Vec<Datum> = self.iter().map(SqlType::datum).collect();
                let (length, by_value, alignment) = storage_of(<$type>::OID);
                let count = elements.len() as i32;
                // SAFETY: the elements are of the type described.
                unsafe {
                    pg_sys::construct_array(
                        elements.as_mut_ptr(), count, <$type>::OID, length, by_value, alignment,
                    )
                }
                .into()
            }
        }

        impl SqlType for Vec<$type> {
            const OID: Oid = pg_sys::$oid;

            fn datum(&self) -> Datum {
                self.as_slice().datum()
            }
        }
    )*};
}

arrays!(i16: INT2ARRAYOID, i32: INT4ARRAYOID, i64: INT8ARRAYOID, Oid: OIDARRAYOID, String: TEXTARRAYOID, Vec<u8>: BYTEAARRAYOID);

impl<T: FromSql> FromSql for Vec<T> {
    unsafe fn from_sql(datum: Option<Datum>, type_oid: Oid) -> Result<Self> {
        // SAFETY: a type with an element type is an array of it, and is read as one.
        unsafe {
            let element = pg_sys::get_element_type(type_oid);
            let datum = datum
                .filter(|_| element != Oid::INVALID)
                .ok_or_else(|| Error::internal("expected an array"))?;
            let (length, by_value, alignment) = storage_of(element);
            let (mut values, mut nulls, mut count) =
                (std::ptr::null_mut(), std::ptr::null_mut(), 0);
            pg_sys::deconstruct_array(
                pg_sys::pg_detoast_datum(datum.cast_mut_ptr()).cast(),
                element,
                length,
                by_value,
                alignment,
                &mut values,
                &mut nulls,
                &mut count,
            );
            (0..count as usize)
                .map(|i| T::from_sql((!*nulls.add(i)).then(|| *values.add(i)), element))
                .collect()
        }
    }
}

/// An enum that is stored as one of a few words.
pub trait Keyword: Copy + PartialEq + 'static {
    const ALL: &[(&str, Self)];
}

/// Lets a [`Keyword`] be a parameter and a column.
macro_rules! stored_as_keyword {
    ($type:ty) => {
        #[allow(unsafe_code)]
        const _: () = {
            use $crate::pg::datum::{FromSql, Keyword, SqlType};
            use $crate::pg::{Error, Oid, Result};

            impl SqlType for $type {
                const OID: Oid = str::OID;

                fn datum(&self) -> pgrx::pg_sys::Datum {
                    Self::ALL
                        .iter()
                        .find(|(_, value)| value == self)
                        .map_or("", |(word, _)| word)
                        .datum()
                }
            }

            impl FromSql for $type {
                unsafe fn from_sql(
                    datum: Option<pgrx::pg_sys::Datum>,
                    type_oid: Oid,
                ) -> Result<Self> {
                    // SAFETY: as the caller promises.
                    let stored = unsafe { String::from_sql(datum, type_oid) }?;
                    let found = Self::ALL.iter().find(|(word, _)| *word == stored);
                    found
                        .map(|(_, value)| *value)
                        .ok_or_else(|| Error::internal("unknown keyword in the catalog"))
                }
            }
        };
    };
}
pub(crate) use stored_as_keyword;

/// A type in `cdc_streams` that is laid out as `text`.
#[doc(hidden)]
pub fn streams_type(name: &str) -> Oid {
    super::types::find("cdc_streams", name).unwrap_or(Oid::INVALID)
}

/// Lets a Rust type be the values of such a type, as JSON.
macro_rules! stored_as_json {
    ($type:ty, $name:literal) => {
        #[allow(unsafe_code)]
        const _: () = {
            use pgrx::pg_sys::{Datum, TEXTOID};
            use $crate::pg::datum::{FromSql, SqlType, ToSql, streams_type};
            use $crate::pg::{Error, Oid, Result};

            impl ToSql for $type {
                fn to_sql(&self) -> (Oid, Option<Datum>) {
                    (streams_type($name), serde_json::to_string(self).ok().map(|json| json.datum()))
                }
            }

            impl $crate::pg::datum::DeclaredType for $type {
                fn oid() -> Oid {
                    streams_type($name)
                }
            }

            impl FromSql for $type {
                unsafe fn from_sql(datum: Option<Datum>, type_oid: Oid) -> Result<Self> {
                    if type_oid != streams_type($name) {
                        return Err(Error::internal(concat!("expected a value of type ", $name)));
                    }
                    // SAFETY: the type has been checked, and has the layout of `text`.
                    Ok(serde_json::from_str(&unsafe { String::from_sql(datum, TEXTOID) }?)?)
                }
            }
        };
    };
}
pub(crate) use stored_as_json;
