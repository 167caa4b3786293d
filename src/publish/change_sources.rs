//! Change sources. The two that exist are predefined, and can be neither altered nor dropped.

use crate::arguments::{Arguments, Family};
use crate::catalog::sets;
use crate::pg::call::Call;
use crate::pg::{Error, Result, SqlState};

pub fn is_synchronous(name: &str) -> Result<bool> {
    sets::source_is_synchronous(name)?.ok_or_else(|| {
        Error::new(
            SqlState::ERRCODE_UNDEFINED_OBJECT,
            format!("change source \"{name}\" does not exist"),
        )
        .oracle(31401)
        .hint("Use hotlog_source for log-based capture, or sync_source for synchronous capture.")
    })
}

pub fn alter_or_drop(call: &Call) -> Result<()> {
    let name = Arguments::new(call, Family::Set).name("change_source_name")?;
    is_synchronous(&name)?;
    Err(Error::unsupported(format!(
        "change source \"{name}\" is predefined, and cannot be altered or dropped"
    ))
    .oracle(31504)
    .hint("Alter or drop its change sets instead."))
}
