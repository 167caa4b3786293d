//! The types that a `column_type_list` declares. They select nothing and convert nothing: a change
//! table's column has its source's type. But a type of another kind shows a misunderstanding.

use crate::pg::row::Column;
use crate::pg::types::{self, Type};
use crate::pg::{Error, Oid, Result, SqlState};

/// A kind of type: letters of `pg_type.typcategory`, and single types besides.
struct Kind(&'static [u8], &'static [Oid]);

const NUMBER: Kind = Kind(b"N", &[]);
const CHARACTERS: Kind = Kind(b"SE", &[]);
const DOCUMENT: Kind = Kind(b"S", &[types::JSONOID, types::JSONBOID, types::XMLOID]);
const MOMENT: Kind = Kind(b"D", &[]);
const SPAN: Kind = Kind(b"T", &[]);
const BINARY: Kind = Kind(b"", &[types::BYTEAOID, types::UUIDOID]);

/// Oracle's types as their words, without the parts in parentheses.
const ORACLE_TYPES: [(&str, Kind); 18] = [
    ("number", NUMBER),
    ("float", NUMBER),
    ("binary_float", NUMBER),
    ("binary_double", NUMBER),
    ("varchar2", CHARACTERS),
    ("nvarchar2", CHARACTERS),
    ("varchar", CHARACTERS),
    ("char", CHARACTERS),
    ("clob", DOCUMENT),
    ("nclob", DOCUMENT),
    ("long", DOCUMENT),
    ("xmltype", DOCUMENT),
    ("timestamp with local time zone", MOMENT),
    ("interval day to second", SPAN),
    ("interval year to month", SPAN),
    ("raw", BINARY),
    ("long raw", BINARY),
    ("blob", BINARY),
];

fn oracle_kind(declared: &str) -> Option<&'static Kind> {
    let is_size = |size: &str| {
        let mut parts = size.split([',', ' ', '\t', '\r', '\n']).filter(|part| !part.is_empty());
        parts.all(|part| ["*", "byte", "char"].contains(&part) || part.parse::<i32>().is_ok())
    };
    let declared = declared.to_ascii_lowercase();
    let mut words = Vec::new();
    for (index, piece) in declared.split(['(', ')']).enumerate() {
        match index % 2 {
            0 => words.extend(piece.split_ascii_whitespace()),
            _ if is_size(piece) => {}
            _ => return None,
        }
    }
    ORACLE_TYPES.iter().find(|(name, _)| *name == words.join(" ")).map(|(_, kind)| kind)
}

pub fn check(column: &Column, declared: &str) -> Result<()> {
    const USER_DEFINED: u8 = b'U';
    let (actual, name) = (column.data_type, &column.name);
    let is_alike = match oracle_kind(declared) {
        Some(Kind(categories, others)) => {
            categories.contains(&actual.category()) || others.contains(&actual.oid)
        }
        None => {
            let declared = Type::parse(declared).map(Type::base).map_err(|error| {
                Error::new(error.state, format!("invalid type for column \"{name}\": {}", error.message))
                    .oracle(31409)
                    .hint("Give an Oracle type, a PostgreSQL type or only the column's name, and put commas between columns.")
            })?;
            let is_json =
                |candidate: Type| [types::JSONOID, types::JSONBOID].contains(&candidate.oid);
            declared.oid == actual.oid
                || is_json(declared) && is_json(actual)
                || match declared.category() {
                    USER_DEFINED => false,
                    b'S' => CHARACTERS.0.contains(&actual.category()),
                    category => category == actual.category(),
                }
        }
    };
    if is_alike {
        return Ok(());
    }
    Err(Error::new(
        SqlState::ERRCODE_DATATYPE_MISMATCH,
        format!("column \"{name}\" is declared as {declared}, but has type {actual} in the source"),
    )
    .oracle(31409)
    .hint("Declare a type of the source's kind, or give only the column's name."))
}
