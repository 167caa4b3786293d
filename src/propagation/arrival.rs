//! The destination's end of a propagation. It runs as the link's role.

use super::{Action, Identity, Introduction, Progress, Report, Request, mail};
use crate::apply::tuning::{self, Tuning};
use crate::catalog::applying::ANY_APPLY;
use crate::catalog::parcels::{self, Label, Mark, Packed};
use crate::catalog::paths::{self, Inbound};
use crate::catalog::processes::{self, Kind, Process};
use crate::catalog::queues::Privilege;
use crate::catalog::{applying, sets, trails};
use crate::pg::lock::Mode;
use crate::pg::spi::{self, Sees, Sql};
use crate::pg::{Error, Result, SqlState, Timestamp, role};
use crate::queue::{self, Queue};
use crate::remote::Link;

/// Tells a running database from any other, also before it has an [`Identity`].
const PLACE: &str =
    "ARRAY[extract(epoch FROM pg_postmaster_start_time())::text, current_database()::text]";

pub fn place() -> Result<Vec<String>> {
    let sql = format!("SELECT {PLACE}");
    Ok(role::run_as(role::current(), || spi::query(Sees::Transaction, Sql::Built(&sql), &[]))?
        .pop()
        .unwrap_or_default())
}

pub fn identity() -> Result<Identity> {
    Ok(Identity { name: paths::global_name()?, id: paths::database_id()? })
}

/// Whether another database's name stands for a third one here.
pub fn has_namesake(other: &Identity) -> Result<bool> {
    Ok(paths::all_inbound()?
        .iter()
        .any(|known| known.source_database == other.name && known.source_id != other.id))
}

fn is_name_taken(other: &Identity) -> Result<bool> {
    Ok(other.name == paths::global_name()? || has_namesake(other)?)
}

pub fn name_is_taken(name: &str) -> Error {
    Error::new(SqlState::ERRCODE_DUPLICATE_OBJECT, format!("the destination knows another database by the name \"{name}\""))
        .hint("Give the source another with cdc_streams_adm.set_global_name, before it has a capture or a propagation.")
}

/// Whether nothing has gone by this database's name yet.
pub fn may_be_renamed() -> Result<bool> {
    Ok(processes::all()?.iter().all(|one| !one.kind.captures() && one.kind != Kind::Propagation))
}

/// Returns the answer in JSON.
pub fn serve(request: Request, data: &[u8], is_local: bool) -> Result<String> {
    let Request { path, source, queue: name, action } = request;
    let (sender, queue) = (role::current(), queue::find(&name)?);
    if let Action::Reach(link) = action {
        let link = Link { given: link, role: sender, identity: None };
        return Ok(link.connect_plainly()?.value::<serde_json::Value>(PLACE)?.to_string());
    }
    if matches!(action, Action::Introduce) {
        return Ok(serde_json::to_string(&Introduction {
            identity: identity()?,
            place: place()?,
            user: role::name(sender),
            has_queue: queue.is_some(),
            is_name_taken: !is_local && is_name_taken(&source)?,
            may_be_renamed: may_be_renamed()?,
        })?);
    }
    let queue = queue.ok_or_else(|| {
        Error::new(SqlState::ERRCODE_UNDEFINED_OBJECT, format!("queue {name} does not exist"))
            .oracle(24010)
            .hint("Create it at the destination.")
    })?;
    if matches!(action, Action::Look) {
        return Ok(serde_json::to_string(&progress(&queue)?)?);
    }
    let known = paths::lock_inbound(&path)?;
    let is_own = known
        .as_ref()
        .is_none_or(|known| role::acts_for(known.sender) && known.queue_id == queue.id);
    if !is_own || !queue.may_enqueue(sender)? {
        return Err(Error::denied(format!("permission denied for queue {name}"))
            .oracle(1031)
            .hint(format!(
                "Have its owner call cdc_aqadm.grant_queue_privilege for role {}.",
                role::quoted_name(sender)
            )));
    }
    let mut inbound = match known {
        Some(known) => Inbound { source_id: source.id, ..known },
        None if !is_local && is_name_taken(&source)? => return Err(name_is_taken(&source.name)),
        None => {
            // The queue's applies keep their workers from now on.
            processes::announce()?;
            Inbound {
                path,
                queue_id: queue.id,
                sender,
                source_database: source.name,
                source_id: source.id,
                number: None,
                created: None,
                own_number: 0,
                own_part: 0,
                step: 0,
                complete_at: None,
            }
        }
    };
    let mut answer = serde_json::Value::Null;
    match action {
        Action::Introduce | Action::Reach(_) | Action::Look => {}
        Action::Report(complete_at) => {
            inbound.complete_at = complete_at.or(inbound.complete_at);
            answer = serde_json::to_value(report(
                &queue,
                &inbound,
                complete_at.is_some() && !is_local,
            )?)?;
        }
        Action::Deliver { previous, last, parts } => {
            if previous != last_of(&inbound) {
                return Err(Error::new(
                    SqlState::ERRCODE_T_R_SERIALIZATION_FAILURE,
                    "another connection has delivered for this propagation",
                ));
            }
            deliver(&queue, &mut inbound, parts, data)?;
            (inbound.number, inbound.created) = (Some(last.number), Some(last.created));
        }
        Action::Step { number, floors } => {
            inbound.step = number;
            if let Some((scopes, floor)) = floors {
                let (source, known) = (&inbound.source_database, Tuning::load(ANY_APPLY, sender)?);
                // Without a load, what an earlier one has covered stays covered.
                let set = |scope| match floor.unseen.is_some()
                    || known.floor(source, scope)?.is_none()
                {
                    true => tuning::set_floor(source, scope, Some(&floor), floor.unseen.is_some()),
                    false => Ok(()),
                };
                scopes.iter().try_for_each(set)?;
            }
        }
    }
    paths::save_inbound(&inbound).map(|()| answer.to_string())
}

fn last_of(inbound: &Inbound) -> Option<Mark> {
    inbound.number.zip(inbound.created).map(|(number, created)| Mark { number, created })
}

fn progress(queue: &Queue) -> Result<Vec<Progress>> {
    let progress = |apply: &Process| {
        // In the order in which messages move on.
        let has_messages = !apply.settings.takes_captured && queue.has_messages(&apply.name)?;
        let (span, oldest) = (parcels::span(apply.id)?, parcels::oldest(apply.id)?);
        Ok(Progress {
            name: apply.name.clone(),
            errors: applying::errors(apply.id)?.len(),
            problem: sets::problem(apply.id)?
                .filter(|_| role::acts_for(apply.user))
                .map(|problem| problem.message),
            is_enabled: sets::get(apply.id)?.is_enabled,
            has_messages,
            span,
            waited_seconds: oldest
                .map_or(0.0, |(stored, _)| (Timestamp::now().0 - stored.0) as f64 / 1e6),
            first_time: oldest.map(|(_, committed)| committed),
        })
    };
    let all = processes::of_queue(queue.id)?;
    let may_see = |one: &Process| {
        role::acts_for(one.user) || queue.allows(role::current(), Privilege::Enqueue)
    };
    let applies = all.iter().filter(|one| one.kind == Kind::Apply && may_see(one));
    applies.map(progress).collect()
}

fn report(queue: &Queue, inbound: &Inbound, has_trail: bool) -> Result<Report> {
    let trail = has_trail.then(|| trails::take_news(&inbound.source_database, role::current()));
    Ok(Report {
        last: last_of(inbound),
        step: inbound.step,
        applies: progress(queue)?,
        trail: trail.transpose()?.unwrap_or_default(),
    })
}

/// Locks the processes that get the queue's captured records. A record can be any change, or any
/// statement, so the sender must have their rights.
fn recipients(queue: &Queue) -> Result<Vec<i64>> {
    let mut all = processes::of_queue(queue.id)?;
    all.retain(Process::gets_captured);
    all.iter().for_each(|one| sets::key(one.id).lock(Mode::Share));
    let mut ids = Vec::new();
    for one in
        processes::of_queue(queue.id)?.iter().filter(|now| all.iter().any(|one| one.id == now.id))
    {
        if !role::acts_for(one.user) {
            return Err(Error::denied(format!("permission denied for {one}")).oracle(1031).hint(
                format!(
                    "Have the link connect as role {}, or as a member of it.",
                    role::quoted_name(one.user)
                ),
            ));
        }
        if one.kind == Kind::Propagation {
            parcels::lock_lane(one.id);
        }
        ids.push(one.id.into());
    }
    match ids.is_empty() {
        false => Ok(ids),
        true => Err(Error::wrong_state(format!("queue {} has no process for captured records", queue.name))
            .hint("Create an apply for it at the destination, with apply_captured. The records wait until then.")),
    }
}

fn deliver(
    queue: &Queue,
    inbound: &mut Inbound,
    parts: Vec<(Label, usize)>,
    mut data: &[u8],
) -> Result<()> {
    let has_records = parts.iter().any(|(label, _)| !label.is_mail);
    let recipients = has_records.then(|| recipients(queue)).transpose()?.unwrap_or_default();
    let mut last = (inbound.own_number, inbound.own_part);
    for (label, length) in parts {
        let part = data.split_off(..length).ok_or_else(crate::parcel::damaged)?;
        match label.is_mail {
            true => mail::deliver(queue, part)?,
            false => parcels::add(&recipients, &mut last, &Packed { label, data: part.to_vec() })?,
        }
    }
    (inbound.own_number, inbound.own_part) = last;
    Ok(())
}
