//! The ends of what a capture instance has, and the ranges that its functions accept.

use super::arguments::Parameters;
use super::{access, lsns};
use crate::catalog::commits;
use crate::catalog::instances::{self, Instance};
use crate::change::WideLsn;
use crate::pg::call::Call;
use crate::pg::{Error, Result, Timestamp};
use crate::store::rows;

const ALL_CHANGES_OPTIONS: [&str; 2] = ["all", "all update old"];
const NET_CHANGES_OPTIONS: [&str; 3] = ["all", "all with mask", "all with merge"];

/// In lower case, with single spaces.
fn words(text: &str) -> String {
    text.split_ascii_whitespace().collect::<Vec<_>>().join(" ").to_ascii_lowercase()
}

fn lsn(call: &Call, parameter: &str) -> Result<Option<WideLsn>> {
    call.get::<Vec<u8>>(parameter)?.map(|bytes| lsns::parse(&bytes)).transpose()
}

pub fn min_lsn(call: &Call) -> Result<Option<Vec<u8>>> {
    let lsn = match access::readable_instance(Parameters::of(call))? {
        None => Some(WideLsn::ZERO),
        Some(instance) => (!instance.is_starting).then(|| WideLsn::of_commit(instance.start)),
    };
    Ok(lsn.map(|lsn| lsn.bytes().into()))
}

pub fn max_lsn(_: &Call) -> Result<Option<Vec<u8>>> {
    match commits::last()? {
        None => access::enabled_set(208).map(|_| None),
        Some(last) => Ok(Some(last.lsn.bytes().into())),
    }
}

/// An instance's first low end is no transaction's, and counts as the time when it was made.
pub fn lsn_to_time(call: &Call) -> Result<Option<Timestamp>> {
    let Some(lsn) = lsn(call, "lsn_value")? else { return Ok(None) };
    if let Some(entry) = commits::at(lsn)? {
        return Ok(Some(entry.time));
    }
    let mut all = instances::all()?.into_iter();
    Ok(all
        .find(|instance| WideLsn::of_commit(instance.low) == lsn)
        .map(|instance| instance.created))
}

pub fn time_to_lsn(call: &Call) -> Result<Option<Vec<u8>>> {
    let given =
        call.get::<String>("relational_operator")?.zip(call.get::<Timestamp>("tracking_time")?);
    let Some((operator, time)) = given else { return Ok(None) };
    let from = || commits::first_where(|other| other >= time);
    let after = || commits::first_where(|other| other > time);
    let last_before = |entry: Option<commits::Entry>| {
        entry.map_or_else(commits::last, |entry| commits::before(entry.lsn))
    };
    let found = match words(&operator).as_str() {
        "smallest greater than or equal" => from()?,
        "smallest greater than" => after()?,
        "largest less than" => last_before(from()?)?,
        "largest less than or equal" => last_before(after()?)?,
        _ => {
            Error::remark(format!("unknown relational_operator \"{operator}\""))
                .hint("Pass 'largest less than' or 'smallest greater than', with or without ' or equal'.")
                .warn();
            None
        }
    };
    Ok(found.map(|entry| entry.lsn.bytes().into()))
}

/// Checks the arguments of a query function, and returns its option.
pub fn check(call: &Call) -> Result<String> {
    let instance = access::gated_instance(call)?;
    let options: &[&str] = match call.get("is_net")? {
        Some(true) => &NET_CHANGES_OPTIONS,
        _ => &ALL_CHANGES_OPTIONS,
    };
    let given = call.get::<String>("row_filter_option")?;
    let option = given.as_deref().map(words).filter(|option| options.contains(&option.as_str()));
    let option = option.ok_or_else(|| {
        let given = given.map_or("NULL".to_owned(), |given| format!("\"{given}\""));
        refusal(
            format!("invalid row_filter_option: {given}"),
            &format!("Pass '{}'.", options.join("' or '")),
        )
    })?;
    check_bounds(&instance, lsn(call, "from_lsn")?, lsn(call, "to_lsn")?)?;
    rows::check_still_visible(instance.table_id, i64::MAX)?;
    Ok(option)
}

fn refusal(message: String, hint: &str) -> Error {
    Error::invalid(message).sql_server(313).hint(hint)
}

fn check_bounds(instance: &Instance, from: Option<WideLsn>, to: Option<WideLsn>) -> Result<()> {
    const NO_LSN: &str = "sys.fn_cdc_map_time_to_lsn gives NULL where no transaction qualifies, and sys.fn_cdc_get_max_lsn before the first scan.";
    const RELOAD: &str = "Load the table anew, and go on from sys.fn_cdc_get_min_lsn.";
    if instance.is_starting {
        return Err(refusal(
            format!("capture instance \"{}\" has no low end yet", instance.name),
            "Call sys.sp_cdc_scan, or try again in a moment.",
        ));
    }
    let from = from.ok_or_else(|| refusal("from_lsn is NULL".to_owned(), NO_LSN))?;
    let to = to.ok_or_else(|| refusal("to_lsn is NULL".to_owned(), NO_LSN))?;
    let (name, low) = (&instance.name, WideLsn::of_commit(instance.start));
    let high = commits::last()?.map_or(WideLsn::ZERO, |last| last.lsn);
    if from < WideLsn::of_commit(instance.low) {
        let message =
            format!("from_lsn {from} is below the low end of capture instance \"{name}\", {low}");
        return Err(refusal(
            message,
            &format!("Changes before there have been cleaned up, or were never captured. {RELOAD}"),
        ));
    }
    if to > high {
        return Err(refusal(
            format!("to_lsn {to} is above the high end, {high}"),
            "Pass at most sys.fn_cdc_get_max_lsn().",
        ));
    }
    if from > to {
        return Err(refusal(
            format!("from_lsn {from} is above to_lsn {to}"),
            "Nothing new has been captured. Skip the call, or try again later.",
        ));
    }
    let loss = if from < low {
        instances::last_loss(instance.table_id, from.cscn(), to.cscn())?
    } else {
        None
    };
    match loss.map(|(cscn, cause)| (WideLsn::of_commit(cscn), cause)).filter(|(at, _)| from <= *at)
    {
        None => Ok(()),
        Some((at, cause)) => Err(Error::invalid(format!(
            "from_lsn {from} is before {at}, where capture instance \"{name}\" lacks changes"
        ))
        .detail(format!("The cause: {cause}."))
        .sql_server(313)
        .hint(RELOAD)),
    }
}
