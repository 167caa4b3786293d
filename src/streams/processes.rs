//! What the processes of Streams have in common: making, finding and dropping them.

use super::access::{self, arguments, invalid, is_true};
use super::rule_adm;
use crate::arguments::Arguments;
use crate::catalog::processes::{self, Kind, Process, Settings};
use crate::catalog::sets::{self, ChangeSet, NewSet, Vendor};
use crate::catalog::{applying, parcels, paths, remote, rules};
use crate::pg::call::Call;
use crate::pg::lock::Mode;
use crate::pg::text::QualifiedName;
use crate::pg::{Error, Oid, Result, SqlState, role};
use crate::publish::{self, coverage};
use crate::queue::{self, Queue};
use crate::worker::prerequisites;

/// Finds a queue that `user` may use as such a process does.
pub fn usable_queue(name: &QualifiedName, kind: Kind, user: Oid) -> Result<Queue> {
    let suits = |queue: &Queue| kind == Kind::Propagation || queue.holds_anydata();
    let queue = queue::find(name)?.filter(suits).ok_or_else(|| {
        Error::new(
            SqlState::ERRCODE_UNDEFINED_OBJECT,
            format!(
                "there is no queue {name}{}",
                if kind == Kind::Propagation { "" } else { " of anydata" }
            ),
        )
        .oracle(24010)
        .hint("Create it with cdc_streams_adm.set_up_queue.")
    })?;
    match if kind.captures() { queue.may_enqueue(user)? } else { queue.may_dequeue(user)? } {
        true => Ok(queue),
        false => Err(Error::denied(format!("permission denied for queue {name}"))
            .oracle(1031)
            .hint(format!(
                "Have its owner call cdc_aqadm.grant_queue_privilege for role {}.",
                role::quoted_name(user)
            ))),
    }
}

/// A process that is yet to be created, with the defaults.
pub fn draft(
    name: String,
    kind: Kind,
    queue: &QualifiedName,
    user: Option<Oid>,
) -> Result<Process> {
    let user = user.unwrap_or_else(role::current);
    let first_scn = super::session::scn()?;
    let settings = Settings {
        queue: Some(queue.clone()),
        first_scn,
        tag: (kind == Kind::Apply).then(|| vec![0]),
        ..Settings::default()
    };
    let is_enabled = matches!(kind, Kind::SyncCapture | Kind::Dequeue | Kind::Propagation);
    let queue_id = usable_queue(queue, kind, user)?.id;
    Ok(Process {
        id: 0,
        name,
        is_enabled,
        kind,
        queue_id,
        user,
        rule_set: None,
        negative_rule_set: None,
        settings,
    })
}

pub fn make_up_name(kind: Kind) -> Result<String> {
    Ok(format!("{}${}", kind.noun().replace(' ', "_"), rules::next_number()?))
}

/// The name of the change source of a downstream capture.
pub fn source_of(capture: &str) -> String {
    format!("{capture}$source")
}

fn is_consumer(process: &Process) -> bool {
    !process.kind.captures() && !process.settings.takes_captured
}

pub fn create(mut process: Process) -> Result<Process> {
    if [Kind::Apply, Kind::Propagation].contains(&process.kind) || process.is_downstream() {
        prerequisites::check_preloaded()?;
    }
    if process.kind == Kind::Propagation {
        super::propagation_adm::prepare(&mut process)?;
    }
    let source =
        if process.is_downstream() { source_of(&process.name) } else { "hotlog_source".to_owned() };
    let new = NewSet {
        name: &process.name,
        source: &source,
        publisher: process.user,
        vendor: Vendor::Streams,
        is_synchronous: false,
        begin_date: None,
        end_date: None,
        cscn_offset: 0,
    };
    let set = sets::insert(&new)?.ok_or_else(|| {
        Error::new(
            SqlState::ERRCODE_DUPLICATE_OBJECT,
            format!("there already is a process or a change set \"{}\"", process.name),
        )
        .oracle(26665)
        .hint("Choose another name.")
    })?;
    process.id = set.id;
    let mut set = ChangeSet { is_enabled: process.is_enabled, ..set };
    if process.kind == Kind::Propagation {
        paths::add_outbound(process.id)?;
    }
    if process.kind == Kind::Capture && !process.is_downstream() {
        publish::tables::claim_slot(&mut set)?;
    }
    if process.is_enabled {
        sets::update(&set)?;
    }
    if is_consumer(&process) {
        queue::get(process.queue_id)?.add_consumer(&process.name, process.user)?;
    }
    if process.gets_captured() {
        // The lock keeps a capture from storing more for nobody.
        for capture in processes::of_queue(process.queue_id)?
            .iter()
            .filter(|other| other.kind == Kind::Capture)
        {
            sets::lock(capture.id, Mode::Exclusive)?;
            parcels::hand_over(capture.id, process.id)?;
        }
    }
    save(&process).map(|()| process)
}

/// Stores a process, and has a capture read the tables that its rules now take.
pub fn save(process: &Process) -> Result<()> {
    processes::save(process)?;
    if process.kind.captures() { coverage::review(process) } else { Ok(()) }
}

/// Locks a process that the caller may change, and reads it again.
pub fn lock(process: &Process) -> Result<(ChangeSet, Process)> {
    access::check_acts_for(process.user, process)?;
    let set = sets::lock(process.id, Mode::Exclusive)?;
    Ok((
        set,
        processes::find_by_id(process.id)?
            .ok_or_else(|| Error::wrong_state(format!("{process} has been dropped")))?,
    ))
}

pub fn find(name: &str, kinds: &[Kind]) -> Result<Process> {
    processes::find(name)?.filter(|process| kinds.contains(&process.kind)).ok_or_else(|| {
        Error::new(
            SqlState::ERRCODE_UNDEFINED_OBJECT,
            format!("{} \"{name}\" does not exist", kinds[0].noun()),
        )
        .oracle(26701)
        .hint("See the processes in cdc_monitor.streams.")
    })
}

/// Finds and locks the process that a parameter names.
pub fn named(
    arguments: Arguments,
    parameter: &str,
    kinds: &[Kind],
) -> Result<(ChangeSet, Process)> {
    lock(&find(&arguments.name(parameter)?, kinds)?)
}

/// Applies the parameters that set a value or remove it.
pub fn alter_option<T>(
    arguments: Arguments,
    removal: &str,
    given: Option<T>,
    value: &mut Option<T>,
) -> Result<()> {
    match (given, arguments.call().has(removal) && is_true(arguments, removal)?) {
        (Some(_), true) => {
            return Err(invalid(format!("{removal} goes with a new value"), "Pass one of them."));
        }
        (None, false) => {}
        (given, _) => *value = given,
    }
    Ok(())
}

pub fn take_rule_sets(arguments: Arguments, process: &mut Process) -> Result<()> {
    let named = |parameter: &str| match arguments
        .call()
        .has(parameter)
        .then(|| arguments.text(parameter))
        .transpose()?
        .flatten()
    {
        Some(_) => rule_adm::own_set(&arguments.owned_name(parameter)?).map(Some),
        None => Ok(None),
    };
    alter_option(arguments, "remove_rule_set", named("rule_set_name")?, &mut process.rule_set)?;
    alter_option(
        arguments,
        "remove_negative_rule_set",
        named("negative_rule_set_name")?,
        &mut process.negative_rule_set,
    )
}

pub fn start(arguments: Arguments, parameter: &str, kind: Kind) -> Result<()> {
    let (mut set, _) = named(arguments, parameter, &[kind])?;
    publish::sets::resolve_stop(&mut set, true, false)?;
    if kind == Kind::Capture {
        prerequisites::check_for(&set)
    } else {
        prerequisites::check_preloaded()
    }?;
    sets::update(&ChangeSet { is_enabled: true, ..set })?;
    processes::announce()
}

/// Waiting for the lock lets the batch in hand finish. `force` ends the workers instead.
pub fn stop(arguments: Arguments, parameter: &str, kind: Kind) -> Result<()> {
    let process = find(&arguments.name(parameter)?, &[kind])?;
    access::check_acts_for(process.user, &process)?;
    if is_true(arguments, "force")? && !sets::key(process.id).try_lock(Mode::Exclusive) {
        let workers = processes::of_queue(process.queue_id)?;
        let is_involved = |id| {
            workers
                .iter()
                .any(|other| other.id == id && (id == process.id || other.kind == Kind::Capture))
        };
        crate::worker::shared::seats()
            .filter(|seat| is_involved(seat.set()))
            .for_each(|seat| crate::pg::process::terminate(seat.pid()));
    }
    sets::update(&ChangeSet { is_enabled: false, ..lock(&process)?.0 })?;
    processes::announce()
}

pub fn remove(process: &Process, drops_rule_sets: bool) -> Result<()> {
    let (mut set, process) = lock(process)?;
    if !applying::errors(process.id)?.is_empty() {
        return Err(Error::new(
            SqlState::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST,
            format!("{process} has transactions in its error queue"),
        )
        .oracle(26693)
        .hint("Execute them, or call cdc_apply_adm.delete_all_errors."));
    }
    if is_consumer(&process) {
        queue::get(process.queue_id)?.remove_consumer(&process.name)?;
    }
    coverage::release_all(&process)?;
    sets::give_up_slot(&mut set)?;
    if process.is_downstream() {
        remote::delete_source(&set.source_name)?;
    }
    processes::delete(process.id)?;
    sets::delete(&set)?;
    for rule_set in
        process.rule_set.into_iter().chain(process.negative_rule_set).filter(|_| drops_rule_sets)
    {
        if rule_adm::users_of(rule_set)?.is_empty()
            && role::acts_for(rules::get_set(rule_set)?.creator)
        {
            rule_adm::remove_set(rule_set, true)?;
        }
    }
    Ok(())
}

pub fn remove_named(call: &Call, parameter: &str, kinds: &[Kind]) -> Result<()> {
    let arguments = arguments(call);
    remove(&find(&arguments.name(parameter)?, kinds)?, is_true(arguments, "drop_unused_rule_sets")?)
}

/// For a queue that is about to be dropped.
pub fn release_queue(queue: &Queue, cascade: bool) -> Result<()> {
    for process in processes::of_queue(queue.id)? {
        if !cascade {
            return Err(Error::new(
                SqlState::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST,
                format!("{process} uses queue {}", queue.name),
            )
            .hint("Drop it first, or call cdc_streams_adm.remove_queue with cascade => true."));
        }
        remove(&process, false)?;
    }
    paths::remove_inbound(queue.id)
}

/// `idle` are the parameters that mean nothing here.
pub fn set_parameter(
    arguments: Arguments,
    mut process: Process,
    effective: &[&str],
    idle: &[&str],
) -> Result<()> {
    let name = arguments.required("parameter", arguments.text("parameter")?)?.to_ascii_lowercase();
    let value = match () {
        _ if effective.contains(&name.as_str()) && name == "parallelism" => {
            let parse = |given: String| {
                given
                    .parse()
                    .ok()
                    .filter(|count| (1..=64).contains(count))
                    .map(|count: u8| count.to_string())
            };
            let count = arguments.text("value")?.map(parse);
            count
                .map(|count| {
                    count.ok_or_else(|| {
                        invalid("invalid parallelism", "Pass a whole number from 1 to 64.")
                    })
                })
                .transpose()?
        }
        _ if effective.contains(&name.as_str()) => {
            arguments.flag("value")?.map(|is_on| if is_on { "Y" } else { "N" }.to_owned())
        }
        _ if idle.contains(&name.as_str()) => {
            Error::remark(format!("parameter {name} has no effect")).notice();
            arguments.text("value")?
        }
        _ => {
            return Err(Error::invalid(format!("{process} has no parameter \"{name}\""))
                .oracle(26667)
                .hint(format!("Pass one of {}.", [effective, idle].concat().join(", "))));
        }
    };
    match value {
        Some(value) => process.settings.parameters.insert(name, value),
        None => process.settings.parameters.remove(&name),
    };
    processes::save(&process)
}
