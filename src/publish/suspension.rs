//! Carrying log-based capture through a dump or an upgrade, which no slot survives.

use std::time::Duration;

use crate::arguments::{Arguments, Family};
use crate::catalog::sets::{self, ChangeSet, Interruption};
use crate::catalog::sources;
use crate::pg::call::Call;
use crate::pg::lock::Mode;
use crate::pg::spi::Sees;
use crate::pg::{Error, Oid, Result, SqlState, relation, role, xact};
use crate::store::{footing, locking};
use crate::worker::{prerequisites, waiting};

fn check_superuser() -> Result<()> {
    match role::is_superuser(role::current()) {
        true => Ok(()),
        false => Err(Error::denied("only a superuser can suspend or resume capture")
            .hint("To pause one change set, disable it with cdc_publish.alter_change_set.")),
    }
}

/// A remote set keeps its slot, and only has to leave it alone.
pub fn suspend(call: &Call) -> Result<()> {
    let arguments = Arguments::new(call, Family::Set);
    let timeout: Duration = arguments.required("timeout", arguments.optional("timeout")?)?;
    check_superuser()?;
    let mut all = sets::all()?;
    all.retain(|set| set.slot_id.is_some() && set.wants_slot());
    let drain = |set: &ChangeSet| {
        let progress = sets::progress(set.id, Sees::Latest)?;
        let can_wait =
            set.is_remote && progress.parked_bytes.is_none() && progress.slot_id == set.slot_id;
        if can_wait { Ok(()) } else { waiting::for_capture(set, timeout) }
    };
    // The first wait is for the backlog, with the application still running.
    all.iter().try_for_each(drain)?;
    let locked = all.iter().map(|set| sources::of_set(set.id)).collect::<Result<Vec<_>>>()?;
    locking::together(
        locked.concat().into_iter().map(|source| (source, Mode::ShareRowExclusive)).collect(),
    )?;
    for source in locked.concat() {
        footing::with_lock_timeout(source, || {
            relation::lock_tree(source, Mode::ShareRowExclusive)
        })?;
    }
    all.iter().try_for_each(drain)?;
    for (drained, locked) in all.iter().zip(&locked) {
        let set = sets::lock(drained.id, Mode::Exclusive)?;
        if (set.slot_id, set.interruption) != (drained.slot_id, None)
            || sources::of_set(set.id)? != *locked
        {
            let message = format!("change set \"{}\" was changed meanwhile", set.name);
            return Err(
                Error::new(SqlState::ERRCODE_T_R_SERIALIZATION_FAILURE, message).hint("Try again.")
            );
        }
        sets::update(&ChangeSet { interruption: Some(Interruption::Suspension), ..set })?;
    }
    locked.concat().into_iter().try_for_each(|source| footing::adjust(&sources::members(source)?))
}

pub fn resume(_: &Call) -> Result<()> {
    check_superuser()?;
    for set in sets::all()? {
        let mut set = sets::lock(set.id, Mode::Exclusive)?;
        if set.interruption.take() != Some(Interruption::Suspension) {
            if let Some(error) = waiting::stop_error(&set)? {
                error.warn();
            }
            continue;
        }
        prerequisites::check_for(&set)?;
        if !set.is_remote {
            prerequisites::check_free_slot()?;
            (set.slot_id, set.interruption) =
                (Some(xact::top_id() as i64), Some(Interruption::Resumption));
        }
        sets::update(&set)?;
    }
    footing::adjust(&sources::strays()?)
}

pub fn refusal(table: Oid) -> Error {
    Error::wrong_state(format!(
        "table {} cannot be changed while its capture is suspended",
        relation::display(table)
    ))
    .hint(waiting::RESUME_HINT)
}
