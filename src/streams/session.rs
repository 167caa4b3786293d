//! What code in a session or a handler asks of Streams: tags, SCNs, and executing a record.

use super::access::{arguments, invalid};
use crate::apply::conflict::Executor;
use crate::apply::tuning::Tuning;
use crate::apply::{self, statement};
use crate::arguments::Arguments;
use crate::catalog::applying::ANY_APPLY;
use crate::catalog::processes;
use crate::change::lcr::{DdlLcr, RowLcr};
use crate::pg::call::Call;
use crate::pg::datum::Numeric;
use crate::pg::text::oracle_name;
use crate::pg::{Error, Result, role, setting, wal};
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
    let (running, own) = (apply::running(), || Tuning::load(ANY_APPLY, role::current()));
    let own = running.is_none().then(own).transpose()?.unwrap_or_default();
    let apply = running.as_ref().map(|apply| (&*apply.process().name, role::current()));
    let tuning = running.as_ref().map_or(&own, |apply| &apply.tuning);
    match call.get("conflict_resolution")? {
        Some(true) => Executor { apply, tuning }.execute(&lcr),
        _ => statement::execute(&lcr, apply.map(|(_, user)| user), tuning),
    }
}

pub fn set_tracking(call: &Call) -> Result<()> {
    if arguments(call).whole_number("actions", 3, 23605)?.is_some_and(|actions| actions != 2) {
        Error::remark(
            "actions has no effect: the entries are in cdc_dictionary.v$streams_message_tracking",
        )
        .notice();
    }
    setting::set_for_process(
        c"pg_cdc.tracking_label",
        &arguments(call).text("tracking_label")?.unwrap_or_default(),
    );
    Ok(())
}

pub fn get_tracking(_: &Call) -> Result<Option<String>> {
    Ok(crate::settings::tracking_label())
}

pub fn execute_ddl(call: &Call) -> Result<()> {
    let lcr: DdlLcr = arguments(call).required("self", call.get("self")?)?;
    apply::ddl::execute(&lcr, apply::running().map(|_| role::current()))
}
