//! `cdc_propagation_adm`: propagations from queue to queue.

use super::access::{self, arguments, invalid, is_true};
use super::processes::{self, named};
use crate::arguments::Arguments;
use crate::catalog::home::{self, Origin};
use crate::catalog::paths;
use crate::catalog::processes::{self as catalog, Address, Kind, Process};
use crate::pg::call::Call;
use crate::pg::text::QualifiedName;
use crate::pg::{Error, Result, SqlState, link, role, xact};
use crate::propagation::instantiation::Instantiation;
use crate::propagation::{Destination, arrival};
use crate::remote::Link;
use crate::rules::Client;
use crate::worker::{adoption, waiting};

pub const NAME: &str = "propagation_name";
pub const PROPAGATION: [Kind; 1] = [Kind::Propagation];

pub fn address(queue: QualifiedName, link: Option<String>) -> Result<Address> {
    link::hide_statement();
    let label =
        link.clone().map(|given| Link { given, role: role::current(), identity: None }.label());
    Ok(Address {
        queue,
        link,
        label,
        path: paths::random_id()?,
        database: None,
        is_maintained: false,
    })
}

/// For a parameter in the form `queue@link`.
pub fn address_in(arguments: Arguments, parameter: &str) -> Result<Address> {
    link::hide_statement();
    let given = arguments.required(parameter, arguments.text(parameter)?)?;
    let is_outside_quotes =
        |(at, _): &(usize, _)| given[..*at].matches('"').count().is_multiple_of(2);
    let at = given.match_indices('@').find(is_outside_quotes).map(|(at, _)| at);
    let (queue, link) = at.map_or((&*given, None), |at| {
        (&given[..at], Some(given[at + 1..].trim_ascii().to_owned()))
    });
    let mut parts = arguments.parse_name(parameter, queue, 2)?;
    let name = parts.pop().unwrap_or_default();
    address(
        QualifiedName { schema: parts.pop().unwrap_or_else(|| role::name(role::current())), name },
        link,
    )
}

impl Address {
    pub fn is_same_place(&self, other: &Self) -> bool {
        (&self.queue, &self.label) == (&other.queue, &other.label)
    }
}

/// Checks a new propagation's destination. One that is away, or lacks its queue, may yet come.
pub(super) fn prepare(process: &mut Process) -> Result<()> {
    let address = process.address()?.clone();
    let leads_there =
        |other: &Process| other.address().is_ok_and(|other| other.is_same_place(&address));
    if let Some(other) = catalog::of_queue(process.queue_id)?.into_iter().find(leads_there) {
        return Err(Error::new(
            SqlState::ERRCODE_DUPLICATE_OBJECT,
            format!("{other} already leads from that queue to that one"),
        )
        .oracle(26665)
        .hint("Add your rules to it."));
    }
    if address.link.is_none() && process.settings.queue.as_ref() == Some(&address.queue) {
        return Err(invalid(
            "a propagation cannot lead to its own queue",
            "Name another queue, or a database link.",
        ));
    }
    match xact::attempt(|| Destination::of(process)?.introduce()) {
        Ok(there) if there.is_name_taken => {
            return Err(arrival::name_is_taken(&paths::global_name()?));
        }
        Ok(there) => {
            if !there.has_queue && !super::maintain::is_running() {
                Error::remark(format!("queue {} does not exist at the destination", address.queue))
                    .detail("Messages wait until it does.")
                    .warn();
            }
            process.settings.address =
                Some(Address { database: Some(there.identity.name), ..address });
        }
        Err(error) if error.is_transient() => {
            error.detail("Messages wait until it can be reached.").warn()
        }
        Err(error) => return Err(error),
    }
    Ok(())
}

fn draft(name: String, queue: &QualifiedName, address: Address) -> Result<Process> {
    let mut process = processes::draft(name, Kind::Propagation, queue, None)?;
    process.settings.address = Some(address);
    Ok(process)
}

pub fn check_queue_to_queue(arguments: Arguments) -> Result<()> {
    if arguments.call().has("queue_to_queue")
        && arguments.optional("queue_to_queue")? == Some(false)
    {
        Error::remark("queue_to_queue has no effect: each propagation has its own connection")
            .notice();
    }
    Ok(())
}

pub fn create(call: &Call) -> Result<()> {
    let arguments = arguments(call);
    let address =
        address(arguments.owned_name("destination_queue")?, arguments.text("destination_dblink")?)?;
    check_queue_to_queue(arguments)?;
    if call.is_given("original_propagation_name")? || call.is_given("auto_merge_threshold")? {
        return Err(Error::unsupported("streams are not split or merged")
            .hint("Leave original_propagation_name and auto_merge_threshold out. A destination that is down holds up no other."));
    }
    let mut process =
        draft(arguments.name(NAME)?, &arguments.owned_name("source_queue")?, address)?;
    processes::take_rule_sets(arguments, &mut process)?;
    processes::create(process).map(drop)
}

pub fn alter(call: &Call) -> Result<()> {
    link::hide_statement();
    let arguments = arguments(call);
    let (_, mut process) = named(arguments, NAME, &PROPAGATION)?;
    processes::take_rule_sets(arguments, &mut process)?;
    if let Some(link) = arguments.text("destination_dblink")? {
        let former = process.address()?.clone();
        let Address { link, label, .. } = address(former.queue.clone(), Some(link))?;
        process.settings.address = Some(Address { link, label, ..former });
        Destination::of(&process)?;
    }
    processes::save(&process)
}

pub fn start(call: &Call) -> Result<()> {
    processes::start(arguments(call), NAME, Kind::Propagation)
}

pub fn stop(call: &Call) -> Result<()> {
    processes::stop(arguments(call), NAME, Kind::Propagation)
}

pub fn remove(call: &Call) -> Result<()> {
    processes::remove_named(call, NAME, &PROPAGATION)
}

/// The queue that `cdc_aqadm`'s calls name, and where its messages go.
fn schedule_of(arguments: Arguments) -> Result<(QualifiedName, Address)> {
    const TO: &str = "destination_queue";
    let queue = arguments.owned_name("queue_name")?;
    let to = arguments.text(TO)?.map_or_else(|| Ok(queue.clone()), |_| arguments.owned_name(TO))?;
    Ok((queue, address(to, arguments.text("destination")?)?))
}

pub fn schedule(call: &Call) -> Result<()> {
    let (queue, address) = schedule_of(arguments(call))?;
    for parameter in ["start_time", "duration", "next_time"] {
        if call.is_given(parameter)? {
            return Err(Error::unsupported(format!(
                "{parameter} is not available: a propagation runs all the time"
            ))
            .hint(
                "Leave it out, and use cdc_propagation_adm.stop_propagation and start_propagation.",
            ));
        }
    }
    if call.is_given("latency")? {
        Error::remark("latency has no effect: a message is sent as soon as it is committed")
            .notice();
    }
    processes::create(draft(processes::make_up_name(Kind::Propagation)?, &queue, address)?)
        .map(drop)
}

pub fn unschedule(call: &Call) -> Result<()> {
    let (queue, address) = schedule_of(arguments(call))?;
    let is_meant = |one: &Process| {
        one.settings.queue.as_ref() == Some(&queue)
            && one.address().is_ok_and(|own| own.is_same_place(&address))
    };
    match catalog::all()?.into_iter().find(is_meant) {
        Some(process) => processes::remove(&process, false),
        None => Err(invalid(
            format!("queue {queue} has no propagation to there"),
            "See cdc_dictionary.dba_propagation.",
        )),
    }
}

/// The tables, the schemas, or with neither the database.
pub fn scopes(arguments: Arguments) -> Result<Vec<QualifiedName>> {
    let mut scopes = Vec::new();
    for (parameter, parts) in [("table_names", 2), ("schema_names", 1)] {
        for mut name in arguments
            .call()
            .has(parameter)
            .then(|| arguments.names(parameter, parts))
            .transpose()?
            .unwrap_or_default()
        {
            let table = if parts == 2 { name.pop() } else { None };
            let schema =
                name.pop().or_else(crate::pg::relation::current_schema).unwrap_or_default();
            let scope = QualifiedName { schema, name: table.unwrap_or_default() };
            super::streams_adm::check_exists(&scope)?;
            scopes.push(scope);
        }
    }
    Ok(if scopes.is_empty() {
        vec![QualifiedName { schema: String::new(), name: String::new() }]
    } else {
        scopes
    })
}

pub fn instantiate(call: &Call) -> Result<()> {
    link::hide_statement();
    let arguments = arguments(call);
    let (_, mut process) = named(arguments, NAME, &PROPAGATION)?;
    let request = Instantiation {
        scopes: scopes(arguments)?,
        loads: is_true(arguments, "load")?,
        first_script: arguments.text("first_script")?,
        last_script: arguments.text("last_script")?,
    };
    request.rehearse(&Client::load(process.clone())?, &mut Destination::of(&process)?)?;
    process
        .settings
        .address
        .iter_mut()
        .for_each(|address| address.is_maintained |= request.first_script.is_some());
    paths::add_instantiation(process.id, &request)?;
    processes::save(&process)
}

pub fn set_global_name(call: &Call) -> Result<()> {
    let arguments = arguments(call);
    let name =
        arguments.required("global_name", access::database_name(arguments, "global_name")?)?;
    if name != paths::global_name()? && !arrival::may_be_renamed()? {
        return Err(Error::wrong_state("other databases may know this one by its name")
            .hint("Drop its captures and propagations first."));
    }
    paths::set_global_name(&name)
}

/// What a propagation calls at its destination.
pub fn receive(call: &Call) -> Result<String> {
    link::hide_statement();
    if home::origin()? == Origin::Restored {
        return Err(Error::wrong_state(
            "capture has not been resumed since the database was restored",
        )
        .hint(waiting::RESUME_HINT));
    }
    adoption::ensure()?;
    let request = serde_json::from_str(&call.get::<String>("request")?.unwrap_or_default())?;
    arrival::serve(request, &call.get::<Vec<u8>>("data")?.unwrap_or_default(), false)
}
