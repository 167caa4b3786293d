//! Getting a change set going again after it has lost changes.

use super::remote_tables;
use crate::arguments::{Arguments, Family};
use crate::catalog::parked;
use crate::catalog::sets::{self, ChangeSet, Interruption, Vendor};
use crate::pg::call::Call;
use crate::pg::{Error, Result, xact};
use crate::subscribe::lookup;
use crate::worker::{prerequisites, waiting};

/// The set's worker does the rest, once it has a new slot.
pub fn recover(call: &Call) -> Result<()> {
    let arguments = Arguments::new(call, Family::Set);
    let name = arguments.name("change_set_name")?;
    let methods = [("refresh", Interruption::Refresh), ("marker", Interruption::Marker)];
    let method = arguments.keyword("method", &methods, 31409)?.unwrap_or(Interruption::Refresh);
    let mut set = super::sets::lock_own(&lookup::any_set(&name, 31410)?)?;
    super::sets::refuse_if_synchronous(&name, set.is_synchronous, "recover_gap")?;
    if set.vendor == Vendor::SqlServer && method == Interruption::Refresh {
        return Err(Error::unsupported("capture instances cannot be refreshed")
            .hint("Pass method => 'marker', which moves their low ends past the gap."));
    }
    if set.vendor == Vendor::Streams && method == Interruption::Refresh {
        return Err(Error::unsupported("a Streams capture cannot refresh its targets")
            .hint("Pass method => 'marker', and then instantiate them anew."));
    }
    let is_unguarded = set.interruption.is_none() || set.is_closing_gap();
    let has_failed = sets::problem(set.id)?.is_some_and(|problem| problem.ddl_position.is_none());
    if set.interruption != Some(Interruption::Gap)
        && !(is_unguarded && has_failed && set.slot_id.is_some())
    {
        return Err(Error::wrong_state(format!("change set \"{name}\" has no gap"))
            .hint("See its state in cdc_monitor.change_sets. To reload a table, call cdc_publish.refresh_change_table."));
    }
    prerequisites::check_for(&set)?;
    match set.is_remote {
        true => remote_tables::reconnect(&mut set)?,
        false => prerequisites::check_free_slot()?,
    }
    if set.interruption != Some(Interruption::Gap) {
        // What the set cannot get past may be among them.
        parked::remove_all(set.id)?;
    }
    sets::clear_problem(set.id)?;
    sets::update(&ChangeSet {
        slot_id: Some(xact::top_id() as i64),
        interruption: Some(method),
        is_enabled: true,
        ..set
    })
}

/// Refuses a set that is to have no slot for now.
pub fn check_uninterrupted(set: &ChangeSet) -> Result<()> {
    match set.wants_slot() {
        true => Ok(()),
        false => Err(waiting::stop_error(set)?.unwrap_or_else(|| waiting::disabled_error(set))),
    }
}
