//! The parameters that limit what a change set keeps.

use crate::arguments::Arguments;
use crate::catalog::limits;
use crate::catalog::sets::ChangeSet;
use crate::pg::{Error, Result, error};

type Store = fn(i32, Option<&str>) -> Result<bool>;

/// Each parameter, how it is stored, and what it takes.
const PARAMETERS: [(&str, Store, &str); 2] = [
    ("max_age", limits::set_max_age, "a positive interval, such as '7 days'"),
    ("max_size", limits::set_max_size, "a positive size, such as '10 GB'"),
];

/// Stores those that the caller has given, in a set that it has locked.
pub fn apply(arguments: Arguments, set: &ChangeSet) -> Result<()> {
    for (parameter, store, expected) in PARAMETERS {
        let Some(given) = arguments.text(parameter)? else { continue };
        let limit = (!given.eq_ignore_ascii_case("none")).then_some(given.as_str());
        let cause = match error::catch(|| store(set.id, limit)) {
            Ok(true) => continue,
            Ok(false) => "It is not above zero.".to_owned(),
            Err(error) if error.code().starts_with("22") => format!("It cannot be read: {error}."),
            Err(error) => return Err(error),
        };
        return Err(Error::invalid(format!(
            "invalid value for parameter \"{parameter}\": \"{given}\""
        ))
        .detail(cause)
        .oracle(31409)
        .hint(format!("Pass {expected}, or 'none'.")));
    }
    Ok(())
}
