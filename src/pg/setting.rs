//! The server's settings.

use std::ffi::CStr;
use std::time::Duration;

use pgrx::pg_sys;

use super::error::Result;
use super::text;

/// What makes a value's text the same whoever writes it.
pub const FIXED_FORMATS: [(&CStr, &str); 7] = [
    (c"DateStyle", "ISO"),
    (c"IntervalStyle", "postgres"),
    (c"TimeZone", "UTC"),
    (c"extra_float_digits", "1"),
    (c"bytea_output", "hex"),
    (c"lc_monetary", "C"),
    (c"search_path", "pg_catalog, pg_temp"),
];

/// The value of a setting, or `None` on a server that lacks it.
pub fn get(name: &CStr) -> Option<String> {
    // SAFETY: the result is copied at once.
    unsafe { text::from_c(pg_sys::GetConfigOption(name.as_ptr(), true, false)) }
}

/// The value of one whose unit is milliseconds.
pub fn milliseconds(name: &CStr) -> Duration {
    Duration::from_millis(get(name).and_then(|value| value.parse().ok()).unwrap_or(0))
}

/// The items of a setting that is a list of names.
pub fn list(name: &CStr) -> Option<Vec<String>> {
    let mut value = text::c_string(&get(name)?).into_bytes_with_nul();
    let mut items = std::ptr::null_mut();
    // SAFETY: the items point into `value`, and are copied while it lives.
    unsafe {
        pg_sys::SplitGUCList(value.as_mut_ptr().cast(), b',' as _, &mut items);
        super::pointers(items).into_iter().map(|item| text::from_c(item)).collect()
    }
}

fn set(name: &CStr, value: &str, action: pg_sys::GucAction::Type) {
    // SAFETY: the server copies both strings.
    unsafe {
        pg_sys::set_config_option(
            name.as_ptr(),
            text::c_string(value).as_ptr(),
            pg_sys::GucContext::PGC_SUSET,
            pg_sys::GucSource::PGC_S_SESSION,
            action,
            true,
            0,
            false,
        );
    }
}

/// Sets a value for the rest of a worker's life.
pub fn set_for_process(name: &CStr, value: &str) {
    set(name, value, pg_sys::GucAction::GUC_ACTION_SET);
}

/// A stretch with other values. Its end, or an abort, also undoes whatever was set during it.
#[must_use]
pub struct Scope(i32);

impl Scope {
    pub fn begin(values: &[(&CStr, &str)]) -> Self {
        // SAFETY: only counts.
        let level = unsafe { pg_sys::NewGUCNestLevel() };
        for (name, value) in values {
            set(name, value, pg_sys::GucAction::GUC_ACTION_SAVE);
        }
        Self(level)
    }

    pub fn end(self) {
        // SAFETY: closes the level that `begin` opened.
        unsafe { pg_sys::AtEOXact_GUC(false, self.0) }
    }
}

pub fn with<T>(values: &[(&CStr, &str)], work: impl FnOnce() -> Result<T>) -> Result<T> {
    let scope = Scope::begin(values);
    let result = work();
    scope.end();
    result
}

pub fn reserve_prefix(prefix: &'static CStr) {
    // SAFETY: the server copies the string.
    unsafe { pg_sys::MarkGUCPrefixReserved(prefix.as_ptr()) }
}

pub fn max_worker_processes() -> usize {
    // SAFETY: reads a setting of the process.
    unsafe { pg_sys::max_worker_processes as usize }
}

/// In kilobytes.
pub fn logical_decoding_work_mem() -> i32 {
    // SAFETY: reads a setting of the process.
    unsafe { pg_sys::logical_decoding_work_mem }
}
