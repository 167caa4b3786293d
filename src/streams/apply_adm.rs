//! `cdc_apply_adm`: apply processes, and what they are told about tables and rules.

use super::access::{self, arguments, invalid, is_true, object_name, refuse_link};
use super::cutover::Patience;
use super::processes::{self, alter_option, named};
use super::rule_adm;
use crate::apply::tuning::{self, Floor, Tuning};
use crate::arguments::Arguments;
use crate::catalog::applying::{self, ANY_APPLY, Place, Topic};
use crate::catalog::paths;
use crate::catalog::processes::{Kind, Process};
use crate::pg::call::Call;
use crate::pg::relation::{self, Relation};
use crate::pg::text::QualifiedName;
use crate::pg::{Error, Result, SqlState, role};
use crate::rules::message::{TRUNCATE, UNSEEN_CHANGE};

const NAME: &str = "apply_name";
const LINK: &str = "apply_database_link";
const APPLY: [Kind; 1] = [Kind::Apply];
const IDLE_PARAMETERS: [&str; 7] = [
    "_hash_table_size",
    "allow_duplicate_rows",
    "commit_serialization",
    "startup_seconds",
    "trace_level",
    "txn_lcr_spill_threshold",
    "write_alert_log",
];

fn take_options(arguments: Arguments, process: &mut Process) -> Result<()> {
    processes::take_rule_sets(arguments, process)?;
    let settings = &mut process.settings;
    for (parameter, handler) in [
        ("message_handler", &mut settings.message_handler),
        ("ddl_handler", &mut settings.ddl_handler),
        ("precommit_handler", &mut settings.precommit_handler),
    ] {
        alter_option(
            arguments,
            &format!("remove_{parameter}"),
            access::routine(arguments, parameter, 1)?,
            handler,
        )?;
    }
    alter_option(
        arguments,
        "remove_apply_tag",
        super::session::tag(arguments, "apply_tag")?,
        &mut settings.tag,
    )
}

pub fn create(call: &Call) -> Result<()> {
    let arguments = arguments(call);
    refuse_link(arguments, LINK)?;
    let user = access::user(arguments, "apply_user")?;
    let mut process = processes::draft(
        arguments.name(NAME)?,
        Kind::Apply,
        &arguments.owned_name("queue_name")?,
        user,
    )?;
    process.settings.tag = None;
    process.settings.takes_captured = is_true(arguments, "apply_captured")?;
    process.settings.source_database = access::database_name(arguments, "source_database")?;
    take_options(arguments, &mut process)?;
    processes::create(process).map(drop)
}

pub fn alter(call: &Call) -> Result<()> {
    let arguments = arguments(call);
    let (_, mut process) = named(arguments, NAME, &APPLY)?;
    take_options(arguments, &mut process)?;
    if let Some((user, queue)) =
        access::user(arguments, "apply_user")?.zip(process.settings.queue.as_ref())
    {
        processes::usable_queue(queue, process.kind, user)?;
        process.user = user;
    }
    processes::save(&process)
}

pub fn start(call: &Call) -> Result<()> {
    processes::start(arguments(call), NAME, Kind::Apply)
}

pub fn stop(call: &Call) -> Result<()> {
    processes::stop(arguments(call), NAME, Kind::Apply)
}

pub fn remove(call: &Call) -> Result<()> {
    processes::remove_named(call, NAME, &APPLY)
}

pub fn set_parameter(call: &Call) -> Result<()> {
    processes::set_parameter(
        arguments(call),
        named(arguments(call), NAME, &APPLY)?.1,
        &["disable_on_error", "parallelism"],
        &IDLE_PARAMETERS,
    )
}

pub fn set_for_all(
    topic: Topic,
    table: &QualifiedName,
    qualifier: &str,
    value: Option<&impl serde::Serialize>,
) -> Result<()> {
    applying::set(&Place { topic, table, qualifier, apply: ANY_APPLY }, role::current(), value)
}

/// For a table, a schema or the database, by which parameter the call has.
pub fn set_instantiation_scn(call: &Call) -> Result<()> {
    let arguments = arguments(call);
    refuse_link(arguments, LINK)?;
    let database = arguments.required(
        "source_database_name",
        access::database_name(arguments, "source_database_name")?,
    )?;
    let scn = arguments.whole_number("instantiation_scn", i64::MAX, 23605)?;
    if database == paths::global_name()? && scn > Some(super::session::scn()?) {
        return Err(invalid(
            "instantiation_scn is in the future, and would have changes skipped",
            "Pass one from cdc_flashback.get_system_change_number.",
        ));
    }
    let scope = match () {
        _ if call.has("source_object_name") => object_name(arguments, "source_object_name")?,
        _ if call.has("source_schema_name") => {
            QualifiedName { schema: arguments.name("source_schema_name")?, name: String::new() }
        }
        _ => QualifiedName { schema: String::new(), name: String::new() },
    };
    let recursive = call.has("recursive") && is_true(arguments, "recursive")?;
    tuning::set_floor(
        &database,
        &scope,
        scn.map(|scn| Floor { scn, unseen: None }).as_ref(),
        recursive,
    )
}

pub fn set_dml_handler(call: &Call) -> Result<()> {
    let arguments = arguments(call);
    refuse_link(arguments, LINK)?;
    arguments.keyword("object_type", &[("TABLE", ())], 23606)?;
    let operations =
        ["INSERT", "UPDATE", "DELETE", "LOB_UPDATE", TRUNCATE, UNSEEN_CHANGE, "DEFAULT"]
            .map(|name| (name, name));
    let operation = arguments
        .required("operation_name", arguments.keyword("operation_name", &operations, 23605)?)?;
    if operation == "LOB_UPDATE" || arguments.optional("assemble_lobs")? == Some(false) {
        Error::remark("large values come whole, in the records of inserts and updates").notice();
    }
    let (topic, inputs) = if is_true(arguments, "error_handler")? {
        (Topic::ErrorHandler, 4)
    } else {
        (Topic::DmlHandler, 1)
    };
    let handler = access::routine(arguments, "user_procedure", inputs)?;
    let apply = arguments.text(NAME)?.map(|_| named(arguments, NAME, &APPLY)).transpose()?;
    let (table, apply) =
        (&object_name(arguments, "object_name")?, apply.map_or(ANY_APPLY, |(set, _)| set.id));
    // An operation has one handler, of either kind.
    for own in [Topic::DmlHandler, Topic::ErrorHandler] {
        applying::set(
            &Place { topic: own, table, qualifier: operation, apply },
            role::current(),
            handler.as_ref().filter(|_| own == topic),
        )?;
    }
    Ok(())
}

fn columns_of(table: &QualifiedName) -> Result<Vec<String>> {
    let found = relation::find_qualified(table)
        .inspect(|table| crate::pg::lock::relation(*table, crate::pg::lock::Mode::AccessShare));
    let open = found.and_then(Relation::open).ok_or_else(|| {
        Error::new(SqlState::ERRCODE_UNDEFINED_TABLE, format!("table {table} does not exist"))
            .oracle(23606)
            .hint("Name the target table.")
    })?;
    Ok(open.columns().into_iter().map(|column| column.name).collect())
}

/// The names in `column_list` or `column_table`, of which a call has one.
pub fn column_names(arguments: Arguments) -> Result<Option<Vec<String>>> {
    let parameter =
        if arguments.call().has("column_table") { "column_table" } else { "column_list" };
    let given = match arguments.call().type_of(parameter)? != crate::pg::types::TEXTOID {
        true => arguments
            .optional::<Vec<Option<String>>>(parameter)?
            .map(|names| names.into_iter().flatten().collect::<Vec<_>>().join(",")),
        false => arguments.text("column_list")?,
    };
    let Some(given) = given.filter(|given| !given.is_empty()) else { return Ok(None) };
    if given == "*" {
        return Ok(Some(Vec::new()));
    }
    let items = arguments.parse_column_list("column_list", &given)?.into_iter();
    let names = items.map(|item| match item.rest {
        None => Ok(item.name),
        Some(rest) => Err(invalid(
            format!("the list of columns has \"{rest}\" after a name"),
            "Separate the columns with commas.",
        )),
    });
    names.collect::<Result<_>>().map(Some)
}

/// The same for an existing table, where `*` stands for all.
pub fn target_columns(arguments: Arguments) -> Result<(QualifiedName, Option<Vec<String>>)> {
    refuse_link(arguments, LINK)?;
    let table = object_name(arguments, "object_name")?;
    let Some(names) = column_names(arguments)? else { return Ok((table, None)) };
    let all = columns_of(&table)?;
    match names.iter().find(|name| !all.contains(name)) {
        None => Ok((table, Some(if names.is_empty() { all } else { names }))),
        Some(name) => Err(Error::new(
            SqlState::ERRCODE_UNDEFINED_COLUMN,
            format!("table {table} has no column \"{name}\""),
        )
        .oracle(23607)
        .hint("A name is folded to lower case unless it is in double quotes.")),
    }
}

pub fn set_key_columns(call: &Call) -> Result<()> {
    let (table, names) = target_columns(arguments(call))?;
    set_for_all(Topic::Key, &table, "", names.as_ref())
}

pub fn compare_old_values(call: &Call) -> Result<()> {
    let arguments = arguments(call);
    let (table, names) = target_columns(arguments)?;
    let names = arguments.required("column_list", names)?;
    let choices: [(_, &[_]); 3] =
        [("UPDATE", &["UPDATE"]), ("DELETE", &["DELETE"]), ("*", &["UPDATE", "DELETE"])];
    for operation in arguments.keyword("operation", &choices, 23605)?.unwrap_or(&["UPDATE"]) {
        let mut uncompared =
            Tuning::load(ANY_APPLY, role::current())?.uncompared(&table, operation)?;
        uncompared.retain(|name| !names.contains(name));
        uncompared.extend(
            names
                .iter()
                .filter(|_| {
                    arguments.optional("compare").is_ok_and(|compare| compare == Some(false))
                })
                .cloned(),
        );
        set_for_all(
            Topic::Uncompared,
            &table,
            operation,
            Some(&uncompared).filter(|names| !names.is_empty()),
        )?;
    }
    Ok(())
}

pub fn set_enqueue_destination(call: &Call) -> Result<()> {
    const QUEUE: &str = "destination_queue_name";
    let arguments = arguments(call);
    let destination = arguments.text(QUEUE)?.map(|_| arguments.owned_name(QUEUE)).transpose()?;
    destination.iter().try_for_each(|name| {
        processes::usable_queue(name, Kind::Capture, role::current()).map(drop)
    })?;
    rule_adm::alter_named(arguments, |rule| {
        rule.definition.destination = destination;
        Ok(())
    })
}

pub fn set_execute(call: &Call) -> Result<()> {
    rule_adm::alter_named(arguments(call), |rule| {
        rule.definition.skips_execution = call.get("execute")? == Some(false);
        Ok(())
    })
}

/// Returns once everything that committed before the call has been applied, or is in the error queue.
pub fn wait_for_apply(call: &Call) -> Result<()> {
    let process = processes::find(&arguments(call).name(NAME)?, &APPLY)?;
    access::check_acts_for(process.user, &process)?;
    Patience::of(call)?.wait_for(&process)
}
