//! Reading a value as the type that a caller asks for, which must be of the value's kind.

use crate::change::lcr::Typed;
use crate::change::type_name;
use crate::pg::any::Any;
use crate::pg::types::{self, Type};
use crate::pg::{Error, Result, SqlState};

/// Types whose values can be read as each other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Number,
    Characters,
    Moment,
    Bytes,
    Json,
}

impl Kind {
    pub fn of(data_type: Type) -> Option<Self> {
        let base = data_type.base();
        match base.oid {
            types::INT2OID | types::INT4OID | types::INT8OID => Some(Self::Number),
            types::NUMERICOID | types::FLOAT4OID | types::FLOAT8OID => Some(Self::Number),
            types::DATEOID | types::TIMESTAMPOID | types::TIMESTAMPTZOID => Some(Self::Moment),
            types::BYTEAOID => Some(Self::Bytes),
            types::JSONOID | types::JSONBOID => Some(Self::Json),
            _ => b"SE".contains(&base.category()).then_some(Self::Characters),
        }
    }

    pub fn of_value(value: &Typed) -> Option<Self> {
        type_name::base_type(&value.type_name).and_then(Self::of)
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Number => "a number",
            Self::Characters => "text",
            Self::Moment => "a date or a timestamp",
            Self::Bytes => "bytea",
            Self::Json => "JSON",
        }
    }
}

/// Runs the code of `wanted`, and of no type that only the value names.
pub fn read(value: &Typed, wanted: Type) -> Result<Any> {
    let text = value.text.as_deref();
    if value.type_name == wanted.to_string() {
        return Any::read(wanted, text);
    }
    let refusal = || mismatch(&value.type_name, wanted);
    let (from, to) = (type_name::base_type(&value.type_name).ok_or_else(refusal)?, wanted.base());
    if from.oid == to.oid {
        return Any::read(wanted, text);
    }
    match Kind::of(to).filter(|kind| Kind::of(from) == Some(*kind)).ok_or_else(refusal)? {
        Kind::Number if [types::INT2OID, types::INT4OID, types::INT8OID].contains(&to.oid) => {
            Any::read(wanted, text.map(without_zero_fraction))
        }
        // As a cast does, this goes by the session's time zone. `from` is one of three built-in types.
        Kind::Moment => {
            let local = Any::read(from, text)?.text_with(&[(c"DateStyle", "ISO")])?;
            Any::read_with(wanted, local.as_deref(), &[])
        }
        _ => Any::read(wanted, text),
    }
}

pub fn without_zero_fraction(number: &str) -> &str {
    match number.split_once('.') {
        Some((whole, fraction)) if fraction.bytes().all(|digit| digit == b'0') => whole,
        _ => number,
    }
}

pub fn mismatch(held: &str, wanted: impl std::fmt::Display) -> Error {
    Error::new(
        SqlState::ERRCODE_DATATYPE_MISMATCH,
        format!("cannot get a value of type {held} as {wanted}"),
    )
    .oracle(22626)
    .hint("Test the type with gettypename or value_type first. value_text gives any value as text.")
}
