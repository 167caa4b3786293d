//! Text in the database's encoding, and names.
//!
//! In a database that is not UTF-8 a `String` holds one `char` for each byte. That loses nothing,
//! even in SQL_ASCII, and ASCII stays itself in every server encoding. Code that handles users'
//! text therefore gives a meaning to ASCII characters only.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char};

use pgrx::pg_sys;

use super::datum::{FromSql, SqlType};
use super::error::{self, Result};

/// The longest name, in bytes.
pub const MAX_NAME_LENGTH: usize = pg_sys::NAMEDATALEN as usize - 1;

fn is_utf8() -> bool {
    // SAFETY: reads a setting of the process.
    unsafe { pg_sys::GetDatabaseEncoding() == pg_sys::pg_enc::PG_UTF8 as i32 }
}

pub fn from_server(bytes: &[u8]) -> String {
    if bytes.is_ascii() || is_utf8() {
        String::from_utf8_lossy(bytes).into_owned()
    } else {
        bytes.iter().copied().map(char::from).collect()
    }
}

pub fn to_server(text: &str) -> Cow<'_, [u8]> {
    if text.is_ascii() || is_utf8() {
        Cow::Borrowed(text.as_bytes())
    } else {
        text.chars().map(|c| u8::try_from(c).unwrap_or(b'?')).collect()
    }
}

pub(super) fn c_string(text: &str) -> CString {
    // Text from the server never holds a NUL.
    CString::new(to_server(text)).unwrap_or_default()
}

/// # Safety
/// `text` is null or a C string.
pub(super) unsafe fn from_c(text: *const c_char) -> Option<String> {
    // SAFETY: as the caller promises.
    (!text.is_null()).then(|| from_server(unsafe { CStr::from_ptr(text) }.to_bytes()))
}

pub(super) fn from_name(name: &pg_sys::NameData) -> String {
    // SAFETY: a name ends with a NUL.
    unsafe { from_c(name.data.as_ptr()) }.unwrap_or_default()
}

pub fn to_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn character_count(text: &str) -> usize {
    // SAFETY: the string outlives the call.
    unsafe { pg_sys::pg_mbstrlen(c_string(text).as_ptr()) as usize }
}

pub fn quote_identifier(name: &str) -> String {
    let name = c_string(name);
    // SAFETY: the result is `name` or a new string, and is copied at once.
    unsafe { from_c(pg_sys::quote_identifier(name.as_ptr())) }.unwrap_or_default()
}

/// A plain name in upper case and any other in double quotes, so that either reads back as itself.
pub fn oracle_name(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| c.is_ascii_lowercase() || c == '_')
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "_$".contains(c));
    match is_plain {
        true => name.to_ascii_uppercase(),
        false => format!("\"{}\"", name.replace('"', "\"\"")),
    }
}

/// The names, quoted and with commas between them.
pub fn quote_list<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    names.into_iter().map(|name| quote_identifier(name)).collect::<Vec<_>>().join(", ")
}

pub fn quote_literal(text: &str) -> String {
    // SAFETY: the string outlives the call, which returns a new one.
    unsafe { from_c(pg_sys::quote_literal_cstr(c_string(text).as_ptr())) }.unwrap_or_default()
}

/// Splits a dotted name by the server's rules for identifiers, without cutting long parts.
pub fn parse_name(text: &str) -> Result<Vec<String>> {
    error::catch(|| {
        let arguments = [Some(text.datum()), Some(true.datum())];
        // SAFETY: `parse_ident` takes text and a boolean, and returns an array of text.
        unsafe {
            let parts = pgrx::direct_function_call_as_datum(pg_sys::parse_ident, &arguments);
            Vec::<String>::from_sql(parts, pg_sys::TEXTARRAYOID)
        }
    })
}

/// A schema and a name in it. Displays as SQL.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct QualifiedName {
    pub schema: String,
    pub name: String,
}

impl std::fmt::Display for QualifiedName {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}.{}", quote_identifier(&self.schema), quote_identifier(&self.name))
    }
}
