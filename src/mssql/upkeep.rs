//! Doing by hand what the jobs do.

use std::time::{Duration, Instant};

use super::arguments::{self, Parameters};
use super::{SUCCESS, access, jobs, lsns};
use crate::catalog::commits;
use crate::catalog::instances::{self, Instance, Job};
use crate::catalog::sets;
use crate::change::WideLsn;
use crate::pg::call::Call;
use crate::pg::{Error, Result, SqlState, process, xact};
use crate::store::cleanup;
use crate::worker::{one_pass, waiting};

pub fn scan(call: &Call) -> Result<i32> {
    let parameters = Parameters::of(call);
    let set = access::own_set(22901)?;
    let settings = jobs::with_scan_settings(
        parameters,
        Job { continuous: 0, pollinginterval: 0, ..jobs::CAPTURE },
    )?;
    if settings.continuous == 1 {
        Error::remark("the scan returns when capture has caught up")
            .hint("It is the capture job that runs on; see sys.sp_cdc_start_job.")
            .notice();
    }
    let (began, timeout) =
        (Instant::now(), parameters.required("timeout", parameters.raw("timeout")?)?);
    let lacks_range = || {
        let (all, high) =
            (instances::all()?, commits::last_written()?.map_or(0, |last| last.lsn.cscn()));
        Ok::<_, Error>(all.iter().any(|instance| instance.is_starting || instance.start > high))
    };
    one_pass::catch_up(&set, timeout)?;
    // The worker may have caught up an instant before it heard of a new instance.
    while lacks_range()?
        && sets::find_by_id(set.id)?.is_some_and(|now| now.is_running() && now.slot_id.is_some())
        && !crate::catalog::is_announced(set.id)
    {
        if began.elapsed() >= timeout {
            return Err(waiting::timed_out(&set)?);
        }
        process::wait(Duration::from_millis(1));
    }
    Ok(SUCCESS)
}

/// The `cscn$` of the first transaction that is to stay.
fn checked_mark(instance: &Instance, given: WideLsn) -> Result<i64> {
    let low = WideLsn::of_commit(instance.low);
    let hint =
        "Pass a value that sys.fn_cdc_map_time_to_lsn gives, from sys.fn_cdc_get_min_lsn on.";
    if given == low || given == WideLsn::of_commit(instance.start) {
        return Ok(given.cscn());
    }
    let entry = commits::at(given)?.ok_or_else(|| {
        Error::invalid(format!("low_water_mark {given} is not in cdc.lsn_time_mapping"))
            .sql_server(22964)
            .hint(hint)
    })?;
    if given < low {
        let message = format!(
            "low_water_mark {given} is below the low end of capture instance \"{}\", {low}",
            instance.name
        );
        return Err(Error::invalid(message).sql_server(22957).hint(hint));
    }
    Ok(cleanup::mark_at(entry.time)?.unwrap_or(entry).lsn.cscn())
}

/// Returns whether the rows could not be removed. The low end stays raised.
pub fn clean_up(call: &Call) -> Result<i32> {
    let parameters = Parameters::of(call);
    access::own_set(22910)?;
    let name = parameters.text("capture_instance")?;
    let instance = arguments::find_instance(&name)?.ok_or_else(|| {
        Error::new(
            SqlState::ERRCODE_UNDEFINED_OBJECT,
            format!("capture instance \"{name}\" does not exist"),
        )
        .sql_server(22920)
        .hint("See the instances in cdc.change_tables.")
    })?;
    jobs::threshold(parameters, jobs::CLEANUP.threshold)?;
    let given = parameters
        .raw::<Vec<u8>>("low_water_mark")?
        .map(|bytes| lsns::parse(&bytes))
        .transpose()?;
    let mark = given.map_or(Ok(instance.low), |given| checked_mark(&instance, given))?;
    cleanup::raise_low_end(instance.table_id, mark)?;
    match xact::attempt(|| cleanup::purge(&[instance.table_id])) {
        Err(cause) if cause.state != SqlState::ERRCODE_QUERY_CANCELED => {
            Error::remark(format!(
                "could not remove the rows of capture instance \"{}\": {cause}",
                instance.name
            ))
            .hint("Remove the cause, and call this again with low_water_mark => NULL.")
            .warn();
            Ok(1)
        }
        purged => purged.map(|()| SUCCESS),
    }
}
