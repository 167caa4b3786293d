//! The type names that values carry.
//!
//! Anyone can write one, so they do not go to the server's parser, which would run the named
//! type's modifier function, and fail for a type that has gone.

use crate::pg::text::{self, QualifiedName, oracle_name};
use crate::pg::types::{self, Type};
use crate::pg::{Error, Result, SqlState};

pub const BAD_STREAMS_PARAMETER: u32 = 23605;
const CATALOG: &str = "pg_catalog";

/// The SQL standard's names, and the catalog's for the same types.
const SPELLINGS: [(&str, &str); 16] = [
    ("bigint", "int8"),
    ("bit varying", "varbit"),
    ("boolean", "bool"),
    ("char", "bpchar"),
    ("character", "bpchar"),
    ("character varying", "varchar"),
    ("decimal", "numeric"),
    ("double precision", "float8"),
    ("int", "int4"),
    ("integer", "int4"),
    ("real", "float4"),
    ("smallint", "int2"),
    ("time with time zone", "timetz"),
    ("time without time zone", "time"),
    ("timestamp with time zone", "timestamptz"),
    ("timestamp without time zone", "timestamp"),
];

pub struct TypeName {
    name: QualifiedName,
    is_array: bool,
}

impl TypeName {
    /// A name without a schema is a built-in one, whatever the `search_path`.
    pub fn parse(given: &str) -> Option<Self> {
        let given = given.trim_ascii();
        let element = given.strip_suffix("[]");
        let given = element.unwrap_or(given);
        let words = given.split_ascii_whitespace().collect::<Vec<_>>().join(" ");
        let mut parts = match SPELLINGS.iter().find(|(sql, _)| sql.eq_ignore_ascii_case(&words)) {
            Some((_, name)) => vec![(*name).to_owned()],
            None => text::parse_name(given).ok().filter(|parts| parts.len() <= 2)?,
        };
        let name = parts.pop()?;
        let schema = parts.pop().unwrap_or_else(|| CATALOG.to_owned());
        Some(Self { name: QualifiedName { schema, name }, is_array: element.is_some() })
    }

    pub fn find(&self) -> Option<Type> {
        let found = Type::plain(types::find(&self.name.schema, &self.name.name)?);
        if self.is_array { found.array() } else { Some(found) }
    }

    /// The catalog's name of a built-in type other than an array.
    pub fn built_in(&self) -> Option<&str> {
        (self.name.schema == CATALOG && !self.is_array).then_some(&self.name.name)
    }

    /// Oracle's name for the type if it has one, or else as the dictionary shows names.
    pub fn for_oracle(&self) -> String {
        let name = match self.built_in() {
            Some("int2" | "int4" | "int8" | "numeric") => "NUMBER",
            Some("float4") => "BINARY_FLOAT",
            Some("float8") => "BINARY_DOUBLE",
            Some("text" | "varchar" | "name") => "VARCHAR2",
            Some("bpchar") => "CHAR",
            Some("bytea") => "RAW",
            Some("date") => "DATE",
            Some("timestamp") => "TIMESTAMP",
            Some("timestamptz") => "TIMESTAMP_WITH_TIMEZONE",
            Some("xml") => "XMLTYPE",
            _ => {
                let QualifiedName { schema, name } = &self.name;
                return format!("{}.{}{}", oracle_name(schema), oracle_name(name), self.suffix());
            }
        };
        format!("SYS.{name}")
    }

    fn suffix(&self) -> &str {
        if self.is_array { "[]" } else { "" }
    }
}

/// The type that a value names, or its base type, if this database has it.
pub fn base_type(given: &str) -> Option<Type> {
    TypeName::parse(given)?.find().map(Type::base)
}

/// The spelling that values carry, for a name in a document. It may be another database's type.
pub fn normalize(given: &str) -> Result<String> {
    let normal = TypeName::parse(given).and_then(|parsed| match parsed.find() {
        Some(found) => Some(found.to_string()),
        None if parsed.name.schema == CATALOG => None,
        None => Some(format!("{}{}", parsed.name, parsed.suffix())),
    });
    normal.ok_or_else(|| {
        Error::new(SqlState::ERRCODE_UNDEFINED_OBJECT, format!("invalid type name \"{given}\""))
            .oracle(BAD_STREAMS_PARAMETER)
            .hint(
                "Name a built-in type, or a type with its schema, without a length or a precision.",
            )
    })
}
