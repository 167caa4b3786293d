//! Real Unicode, for a parser that needs it. Our other strings are as [`text`] describes.

use std::ffi::{CStr, CString};

use pgrx::pg_sys;

use super::error::{Error, Result};
use super::text;

const UTF8: i32 = pg_sys::pg_enc::PG_UTF8 as i32;

/// Raises the server's error for text that is not valid, as it can be in SQL_ASCII.
pub fn from_text(given: &str) -> String {
    let given = text::c_string(given);
    // SAFETY: the result is `given` or a new string, and is copied at once.
    unsafe {
        let converted = pg_sys::pg_server_to_any(given.as_ptr(), given.count_bytes() as i32, UTF8);
        CStr::from_ptr(converted).to_string_lossy().into_owned()
    }
}

/// Raises the server's error for a character that the database's encoding lacks.
pub fn to_text(given: &str) -> Result<String> {
    let given = CString::new(given).map_err(|_| Error::invalid("text cannot hold a zero byte"))?;
    // SAFETY: the result is `given` or a new string, and is copied at once.
    let converted = unsafe {
        text::from_c(pg_sys::pg_any_to_server(given.as_ptr(), given.count_bytes() as i32, UTF8))
    };
    Ok(converted.unwrap_or_default())
}
