//! What code in a session or a handler asks of Streams: tags, SCNs, and executing a record.

use super::access::{arguments, invalid};
use crate::apply::tuning::Tuning;
use crate::apply::{self, statement};
use crate::arguments::Arguments;
use crate::catalog::applying::ANY_APPLY;
use crate::catalog::processes;
use crate::change::lcr::{DdlLcr, RowLcr};
use crate::pg::call::Call;
use crate::pg::datum::Numeric;
use crate::pg::text::oracle_name;
use crate::pg::{Error, Result, role, wal};
use crate::reader::tags;

const LONGEST_TAG: usize = 2000;

pub fn tag(arguments: Arguments, parameter: &str) -> Result<Option<Vec<u8>>> {
    match arguments.optional::<Vec<u8>>(parameter)? {
        Some(tag) if tag.len() > LONGEST_TAG => {
            Err(invalid("the tag is too long", format!("Use at most {LONGEST_TAG} bytes.")))
        }
        tag => Ok(tag.filter(|tag| !tag.is_empty())),
    }
}

pub fn set_tag(call: &Call) -> Result<()> {
    tags::set(tag(arguments(call), "tag")?.as_deref())
}

pub fn get_tag(_: &Call) -> Result<Option<Vec<u8>>> {
    Ok(tags::current())
}

/// Every transaction that has committed has this or a lower one, and every later one a higher.
pub fn scn() -> Result<i64> {
    if wal::is_in_recovery() {
        return Err(
            Error::wrong_state("a standby has no SCN of its own").hint("Call this on the primary.")
        );
    }
    Ok(wal::end().0 as i64 - 1 + processes::scn_offset()?)
}

pub fn system_change_number(_: &Call) -> Result<Numeric> {
    crate::worker::adoption::ensure_unless_restored()?;
    Ok(Numeric(scn()?.to_string()))
}

pub fn streams_name(_: &Call) -> Result<Option<String>> {
    Ok(apply::running().map(|apply| oracle_name(&apply.process().name)))
}

pub fn streams_type(_: &Call) -> Result<Option<&'static str>> {
    Ok(apply::running()
        .map(|_| if crate::pg::process::is_worker() { "APPLY" } else { "ERROR_EXECUTION" }))
}

/// In a handler, the record is executed as the apply would have.
pub fn execute_row(call: &Call) -> Result<()> {
    let lcr: RowLcr = arguments(call).required("self", call.get("self")?)?;
    match apply::running() {
        Some(apply) => statement::execute(&lcr, Some(role::current()), &apply.tuning),
        None => statement::execute(&lcr, None, &Tuning::load(ANY_APPLY, role::current())?),
    }
}

pub fn execute_ddl(call: &Call) -> Result<()> {
    let lcr: DdlLcr = arguments(call).required("self", call.get("self")?)?;
    apply::execute_ddl(&lcr, apply::running().map(|_| role::current()))
}
