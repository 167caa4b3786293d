//! Values of variable length whose type is known only at run time.

use pgrx::pg_sys::{self, Datum, Oid};

use super::call::Call;
use super::datum::{self, FromSql, ToSql};
use super::error::{Error, Result};
use super::value::Value;
use super::{ffi, memory, text};

/// Such a value or NULL, whole and in Rust's memory.
#[derive(Clone)]
pub struct Blob {
    type_oid: Oid,
    /// The server's length word, then the content. Empty for NULL.
    words: Vec<u64>,
}

impl Blob {
    pub const fn null(type_oid: Oid) -> Self {
        Self { type_oid, words: Vec::new() }
    }

    pub fn of(value: &impl ToSql) -> Result<Self> {
        memory::briefly(|| {
            let (type_oid, datum) = value.to_sql();
            // SAFETY: `ToSql` gives a value with its type.
            unsafe { Self::from_sql(datum, type_oid) }
        })
    }

    pub fn to<T: FromSql>(&self) -> Result<T> {
        // SAFETY: the words are a value of the type, and the result is a copy.
        memory::briefly(|| unsafe { T::from_sql(self.borrowed(), self.type_oid) })
    }

    pub fn type_oid(&self) -> Oid {
        self.type_oid
    }

    fn borrowed(&self) -> Option<Datum> {
        (!self.words.is_empty()).then(|| self.words.as_ptr().into())
    }

    pub fn value(&self) -> Value<'_> {
        // SAFETY: the words are a value of the type, and the result borrows them.
        self.borrowed().map_or(Value::NULL, |datum| unsafe { Value::new(datum, self.type_oid) })
    }

    /// As a value of another type, by way of its text. That can run the checks of domains.
    pub fn convert(&self, to: Oid) -> Result<Self> {
        let Some(datum) = self.borrowed() else { return Ok(Self::null(to)) };
        let (mut input, mut parameter) = (Oid::INVALID, Oid::INVALID);
        // SAFETY: the functions are the types' own, and the result is copied.
        memory::briefly(|| unsafe {
            let text = text::c_string(&datum::output(datum, self.type_oid));
            pg_sys::getTypeInputInfo(to, &mut input, &mut parameter);
            let read = pg_sys::OidInputFunctionCall(input, text.as_ptr().cast_mut(), parameter, -1);
            Self::from_sql(Some(read), to)
        })
    }

    /// # Safety
    /// `datum` is NULL or a value of the type `type_oid`, whose length is variable.
    pub(super) unsafe fn copy(datum: Option<Datum>, type_oid: Oid) -> Self {
        let Some(datum) = datum else { return Self::null(type_oid) };
        // SAFETY: as the caller promises; the words have room for the whole value.
        unsafe {
            let whole = pg_sys::pg_detoast_datum(datum.cast_mut_ptr());
            let length = pgrx::varsize_any(whole);
            let mut words = vec![0_u64; length.div_ceil(8)];
            words.as_mut_ptr().cast::<u8>().copy_from(whole.cast(), length);
            if whole != datum.cast_mut_ptr() {
                pg_sys::pfree(whole.cast());
            }
            Self { type_oid, words }
        }
    }
}

impl FromSql for Blob {
    unsafe fn from_sql(datum: Option<Datum>, type_oid: Oid) -> Result<Self> {
        // SAFETY: a catalog look-up, which shows that the length is variable.
        unsafe {
            match pg_sys::get_typlen(type_oid) {
                -1 => Ok(Self::copy(datum, type_oid)),
                _ => Err(Error::internal("expected a type of variable length")),
            }
        }
    }
}

impl ToSql for Blob {
    fn to_sql(&self) -> (Oid, Option<Datum>) {
        // SAFETY: the words are a value of variable length.
        let copy = |datum| unsafe { ffi::datumCopy(datum, false, -1) };
        (self.type_oid, self.borrowed().map(copy))
    }
}

impl Call {
    /// Whether an argument of any type is not NULL.
    pub fn is_given(&self, name: &str) -> Result<bool> {
        Ok(self.argument(name)?.1.is_some())
    }

    /// The type of an `anyelement` argument, or of the elements of an `anyarray`.
    pub fn type_of(&self, name: &str) -> Result<Oid> {
        match self.argument(name)? {
            // SAFETY: an array starts with a header that has its elements' type.
            (pg_sys::ANYARRAYOID, Some(array)) => Ok(unsafe {
                (*pg_sys::pg_detoast_datum(array.cast_mut_ptr()).cast::<pg_sys::ArrayType>())
                    .elemtype
            }),
            (type_oid, _) => Ok(type_oid),
        }
    }

    /// The elements of an `anyarray` argument.
    pub fn blobs(&self, name: &str) -> Result<Vec<Blob>> {
        let Some(array) = self.argument(name)?.1 else { return Ok(Vec::new()) };
        // SAFETY: the array is of the type that its header gives.
        unsafe { Vec::from_sql(Some(array), pg_sys::get_array_type(self.type_of(name)?)) }
    }
}
