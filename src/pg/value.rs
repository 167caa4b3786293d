//! Single values of any type, on their way from a source row to a change row.

use std::marker::PhantomData;

use pgrx::pg_sys::{self, Datum, Oid};

use super::datum::{self, SqlType};
use super::memory::Arena;
use super::types::Type;
use super::{Timestamp, text};

/// A value that knows its type, so that it cannot be stored as another. It borrows its bytes.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub(super) datum: Datum,
    /// Invalid for NULL.
    pub(super) type_oid: Oid,
    bytes: PhantomData<&'a ()>,
}

impl<'a> Value<'a> {
    pub const NULL: Self =
        Self { datum: Datum::null(), type_oid: Oid::INVALID, bytes: PhantomData };

    /// # Safety
    /// `datum` is a value of the type `type_oid` for as long as `'a`.
    pub(super) unsafe fn new(datum: Datum, type_oid: Oid) -> Self {
        Self { datum, type_oid, bytes: PhantomData }
    }

    pub fn is_null(self) -> bool {
        self.type_oid == Oid::INVALID
    }

    /// The value as the type's output function gives it under the current settings.
    pub fn to_text(self, arena: &Arena) -> Option<String> {
        // SAFETY: a value is of its type.
        (!self.is_null()).then(|| arena.run(|| unsafe { datum::output(self.datum, self.type_oid) }))
    }

    /// The value as one of another type, by way of its text. Neither type's functions may be a
    /// user's, so the other is not a domain, and has none inside it.
    pub fn convert(self, to: Type, arena: &'a Arena) -> Self {
        if self.is_null() {
            return self;
        }
        let (mut output, mut input, mut parameter) = (Oid::INVALID, Oid::INVALID, Oid::INVALID);
        // SAFETY: the functions are the types' own, and the result is in `arena`.
        arena.run(|| unsafe {
            pg_sys::getTypeOutputInfo(self.type_oid, &mut output, &mut false);
            pg_sys::getTypeInputInfo(to.oid, &mut input, &mut parameter);
            let text = pg_sys::OidOutputFunctionCall(output, self.datum);
            Self::new(pg_sys::OidInputFunctionCall(input, text, parameter, to.modifier), to.oid)
        })
    }

    /// The text of a key's only field, or of a record of several.
    pub fn key_text(fields: &[Value], arena: &Arena) -> Option<String> {
        match fields {
            [] => None,
            [only] => only.to_text(arena),
            _ => Value::record(fields, arena).to_text(arena),
        }
    }

    /// A `record` of `fields`.
    pub fn record(fields: &[Value], arena: &'a Arena) -> Self {
        let mut datums: Vec<_> = fields.iter().map(|field| field.datum).collect();
        let mut nulls: Vec<_> = fields.iter().map(|field| field.is_null()).collect();
        // SAFETY: the descriptor is made from the fields' own types; the record is in `arena`.
        arena.run(|| unsafe {
            let columns = pg_sys::CreateTemplateTupleDesc(fields.len() as i32);
            for (field, number) in fields.iter().zip(1..) {
                let type_oid = if field.is_null() { pg_sys::TEXTOID } else { field.type_oid };
                pg_sys::TupleDescInitEntry(columns, number, c"key".as_ptr(), type_oid, -1, 0);
            }
            let columns = pg_sys::BlessTupleDesc(columns);
            let tuple = pg_sys::heap_form_tuple(columns, datums.as_mut_ptr(), nulls.as_mut_ptr());
            Self::new(pg_sys::HeapTupleHeaderGetDatum((*tuple).t_data), pg_sys::RECORDOID)
        })
    }
}

macro_rules! from_plain {
    ($($type:ty),*) => {$(
        impl From<$type> for Value<'_> {
            fn from(value: $type) -> Self {
                // SAFETY: the type is passed by value.
                unsafe { Self::new(value.datum(), <$type>::OID) }
            }
        }
    )*};
}

from_plain!(i32, i64, Timestamp);

/// A `text`, `char(n)` or `bytea` value in Rust's memory.
#[derive(Clone)]
pub struct Bytes {
    /// The server's length word, then the content.
    words: Vec<u32>,
    type_oid: Oid,
}

impl Bytes {
    pub fn text(content: &str) -> Self {
        Self::new(&text::to_server(content), pg_sys::TEXTOID)
    }

    pub fn character(content: &str) -> Self {
        Self::new(&text::to_server(content), pg_sys::BPCHAROID)
    }

    pub fn bytea(content: &[u8]) -> Self {
        Self::new(content, pg_sys::BYTEAOID)
    }

    fn new(content: &[u8], type_oid: Oid) -> Self {
        let mut words = vec![0; 1 + content.len().div_ceil(4)];
        bytemuck::cast_slice_mut(&mut words[1..])[..content.len()].copy_from_slice(content);
        // SAFETY: the first word is there for the length.
        unsafe { pgrx::set_varsize_4b(words.as_mut_ptr().cast(), content.len() as i32 + 4) };
        Self { words, type_oid }
    }

    pub fn value(&self) -> Value<'_> {
        // SAFETY: the words are a value of the type, and the result borrows them.
        unsafe { Value::new(self.words.as_ptr().into(), self.type_oid) }
    }
}

/// A `bytea` of a few bytes, on the stack.
#[repr(C)]
pub struct ShortBytea<const N: usize> {
    header: u8,
    content: [u8; N],
}

impl<const N: usize> ShortBytea<N> {
    #[inline]
    pub fn new(content: [u8; N]) -> Self {
        const { assert!(N < 127) };
        let mut header = 0;
        // SAFETY: a short header is one byte.
        unsafe { pgrx::set_varsize_short((&raw mut header).cast(), N as i32 + 1) };
        Self { header, content }
    }

    #[inline]
    pub fn value(&self) -> Value<'_> {
        // SAFETY: the struct is laid out as such a value, and the result borrows it.
        unsafe { Value::new(std::ptr::from_ref(self).into(), pg_sys::BYTEAOID) }
    }
}
