//! `cdc_capture_adm`'s calls for capture processes.

use super::access::{self, arguments, invalid, is_true};
use super::processes::{self, draft, named};
use crate::arguments::Arguments;
use crate::catalog::processes::{self as catalog, Kind, Process};
use crate::catalog::{paths, remote, sets, sources};
use crate::pg::call::Call;
use crate::pg::datum::Numeric;
use crate::pg::spi::Sees;
use crate::pg::text::QualifiedName;
use crate::pg::{Error, Result, Timestamp, database, link, relation, role, text};
use crate::publish::{change_sources, coverage};
use crate::remote::Link;
use crate::rules::capture::{ROW_ID, STATEMENT_ATTRIBUTES, THREAD};

const NAME: &str = "capture_name";
const EITHER: [Kind; 2] = [Kind::Capture, Kind::SyncCapture];
const IDLE_PARAMETERS: [&str; 6] = [
    "_checkpoint_frequency",
    "_sga_size",
    "parallelism",
    "startup_seconds",
    "trace_level",
    "write_alert_log",
];

/// Gives a downstream capture its change source, and the name that its records have.
fn connect(process: &mut Process, link: String) -> Result<()> {
    link::hide_statement();
    let source = change_sources::draft(
        processes::source_of(&process.name),
        remote::Kind::AutoLogOnline,
        link,
        process.user,
    );
    let link = Link::to_primary(&source)?;
    let mut server = link.connect()?;
    let name = match link.is_connection_string() {
        true => server.value("current_database()")?,
        false => text::parse_name(&link.given)?.join("."),
    };
    if name == paths::global_name()? {
        return Err(invalid(
            format!("the source has this database's name, \"{name}\""),
            "Pass a foreign server, whose name the records then have. Or call cdc_streams_adm.set_global_name.",
        ));
    }
    (process.settings.source_database, process.settings.first_scn) =
        (Some(name), server.head()?.0 as i64 - 1);
    change_sources::create(&source)
}

fn not_downstream(what: &str) -> Error {
    Error::unsupported(format!("{what} is not available for a downstream capture"))
        .hint("Leave it out, or capture at the source.")
}

/// `lowest` is the first SCN that the capture can still deliver.
fn take_options(arguments: Arguments, process: &mut Process, lowest: i64) -> Result<()> {
    processes::take_rule_sets(arguments, process)?;
    if is_true(arguments, "use_database_link")? && !process.is_downstream() {
        return Err(invalid(
            "use_database_link is for a downstream capture",
            "Leave it out, or create a capture with a link as its source_database.",
        ));
    }
    let settings = &mut process.settings;
    for parameter in ["first_scn", "start_scn"] {
        let Some(scn) = arguments.whole_number(parameter, i64::MAX, 26666)? else { continue };
        if scn < lowest {
            return Err(invalid(
                format!("{parameter} is below {lowest}, from where the capture has the log"),
                "Leave it out, or pass a later one.",
            ));
        }
        settings.start_scn = scn;
    }
    if let Some(time) = arguments.optional::<Timestamp>("start_time")? {
        if time < Timestamp::of_transaction() {
            return Err(invalid("start_time has passed", "Leave it out, or pass a later one."));
        }
        settings.start_time = Some(time);
    }
    if let Some(Numeric(days)) = arguments.optional("checkpoint_retention_time")?
        && settings.checkpoint_retention_time.replace(days.clone()).unwrap_or("60".to_owned())
            != days
    {
        Error::remark("checkpoint_retention_time has no effect: a capture keeps only its position")
            .notice();
    }
    Ok(())
}

fn draft_named(arguments: Arguments, kind: Kind) -> Result<Process> {
    draft(
        arguments.name(NAME)?,
        kind,
        &arguments.owned_name("queue_name")?,
        access::user(arguments, "capture_user")?,
    )
}

pub fn create(call: &Call) -> Result<()> {
    let arguments = arguments(call);

    if arguments.keyword("logfile_assignment", &[("implicit", false), ("explicit", true)], 23605)?
        == Some(true)
    {
        return Err(Error::unsupported("a capture cannot be given log files")
            .hint("Leave logfile_assignment out."));
    }
    let mut process = draft_named(arguments, Kind::Capture)?;
    let own_names = [paths::global_name()?, database::current_name()];
    if access::database_name(arguments, "source_database")?
        .is_some_and(|name| !own_names.contains(&name))
    {
        connect(&mut process, arguments.text("source_database")?.unwrap_or_default())?;
    }
    let lowest = process.settings.first_scn;
    take_options(arguments, &mut process, lowest)?;
    processes::create(process).map(drop)
}

pub fn create_synchronous(call: &Call) -> Result<()> {
    let arguments = arguments(call);
    arguments.owned_name("rule_set_name")?;
    let mut process = draft_named(arguments, Kind::SyncCapture)?;
    processes::take_rule_sets(arguments, &mut process)?;
    processes::create(process).map(drop)
}

pub fn alter(call: &Call) -> Result<()> {
    let arguments = arguments(call);
    let (set, mut process) = named(arguments, NAME, &EITHER)?;
    let lowest = process.settings.first_scn.max(sets::progress(set.id, Sees::Latest)?.last_cscn);
    take_options(arguments, &mut process, lowest)?;
    if let Some((user, queue)) =
        access::user(arguments, "capture_user")?.zip(process.settings.queue.as_ref())
    {
        if process.is_downstream() {
            return Err(not_downstream("another capture_user"));
        }
        processes::usable_queue(queue, process.kind, user)?;
        process.user = user;
    }
    processes::save(&process)
}

pub fn start(call: &Call) -> Result<()> {
    processes::start(arguments(call), NAME, Kind::Capture)
}

pub fn stop(call: &Call) -> Result<()> {
    processes::stop(arguments(call), NAME, Kind::Capture)
}

pub fn remove(call: &Call) -> Result<()> {
    processes::remove_named(call, NAME, &EITHER)
}

pub fn set_parameter(call: &Call) -> Result<()> {
    processes::set_parameter(
        arguments(call),
        named(arguments(call), NAME, &[Kind::Capture])?.1,
        &[],
        &IDLE_PARAMETERS,
    )
}

pub fn include_extra_attribute(call: &Call) -> Result<()> {
    let arguments = arguments(call);
    let (_, mut process) = named(arguments, NAME, &EITHER)?;
    let choices: Vec<_> =
        STATEMENT_ATTRIBUTES.into_iter().chain([ROW_ID, THREAD]).map(|name| (name, name)).collect();
    let name = arguments
        .required("attribute_name", arguments.keyword("attribute_name", &choices, 23605)?)?;
    if process.is_downstream() && name != THREAD {
        return Err(not_downstream(&format!("the attribute {name}")));
    }
    match arguments.optional("include")?.unwrap_or(true) {
        true => process.settings.attributes.insert(name.to_owned()),
        false => process.settings.attributes.remove(name),
    };
    processes::save(&process)
}

/// Rules prepare their tables. This tries again for those that could not be.
pub fn prepare(call: &Call) -> Result<()> {
    crate::publish::serving::check_logging(arguments(call))?;
    coverage::review_own()
}

/// A table is prepared for as long as rules take it.
pub fn abort(call: &Call) -> Result<()> {
    let arguments = arguments(call);
    let table =
        call.has("table_name").then(|| access::object_name(arguments, "table_name")).transpose()?;
    let schema = call.has("schema_name").then(|| arguments.name("schema_name")).transpose()?;
    let is_meant = |name: &QualifiedName| {
        table.as_ref().is_none_or(|table| table == name)
            && schema.as_ref().is_none_or(|schema| *schema == name.schema)
    };
    for capture in catalog::all()?.iter().filter(|process| role::acts_for(process.user)) {
        if let Some(name) =
            sources::of_set(capture.id)?.into_iter().filter_map(relation::name_of).find(is_meant)
        {
            return Err(Error::wrong_state(format!(
                "the rules of {capture} still take table {name}"
            ))
            .hint(
                "Remove them with cdc_streams_adm.remove_rule, which also undoes the preparation.",
            ));
        }
    }
    Ok(())
}

/// For a script that is about to add rules for several busy tables.
pub fn lock_sources(call: &Call) -> Result<()> {
    let mut tables = Vec::new();
    for scope in super::propagation_adm::scopes(arguments(call))? {
        for table in super::resolution::tables_within(&scope)? {
            tables.extend(sources::readers(table)?.is_empty().then_some(table));
        }
    }
    crate::store::locking::for_capture(&tables, false)
}
