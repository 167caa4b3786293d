//! The event trigger that puts DDL statements in the log for captures.

use crate::apply::ddl::SETTINGS;
use crate::catalog::processes::{self, Kind};
use crate::catalog::{blueprints, home, statements};
use crate::change::Ending;
use crate::change::lcr::{DdlLcr, Header};
use crate::pg::event::{self, Command};
use crate::pg::{Result, relation, role, setting};
use crate::reader::notes;
use crate::store;

pub fn on_event(command: &Command) -> Result<()> {
    // A DROP has no commands to list, and anything else that drops something does.
    let is_drop = command.tag.starts_with("DROP");
    if is_drop != (command.event == "sql_drop")
        || store::runs_own_ddl()
        || home::origin()? != home::Origin::Here
    {
        return Ok(());
    }
    if command.detaches() {
        processes::capturable(None)?.into_iter().try_for_each(super::resolution::follow)?;
    } else if command.tag.ends_with(" TABLE") && !is_drop {
        statements::made_or_altered()?
            .iter()
            .find_map(|object| object.table)
            .map_or(Ok(()), super::resolution::follow)?;
    }
    if !processes::all()?
        .iter()
        .any(|process| process.kind == Kind::Capture && !process.is_downstream())
    {
        return Ok(());
    }
    let Some(text) = event::statement_text() else { return Ok(()) };
    let mut objects =
        if is_drop { statements::dropped()? } else { statements::made_or_altered()? }.into_iter();
    // Objects outside schemas include user mappings and subscriptions, whose text has passwords.
    let Some(object) = objects.find(|object| {
        object.schema.as_ref().is_some_and(|schema| !relation::is_system_schema(schema))
    }) else {
        return Ok(());
    };
    let base_table = object
        .table
        .and_then(relation::name_of)
        .map(|table| (table.schema, table.name))
        .or(object.schema.clone().zip(object.table_name));
    let (base_table_owner, base_table_name) = base_table.unzip();
    let widened = object.table.filter(|_| command.adds_a_default());
    let initial_values = widened.map(statements::initial_values).transpose()?.unwrap_or_default();
    let initial_values =
        initial_values.into_iter().map(|initial| (initial.name, initial.value)).collect();
    let mut lcr = DdlLcr {
        header: Header {
            command_type: command.tag.clone(),
            object_owner: object.schema,
            object_name: object.name,
            ..Header::default()
        },
        object_type: Some(object.kind.to_ascii_uppercase()),
        text,
        logon_user: Some(role::name(role::current())),
        current_schema: relation::current_schema(),
        search_path: Some(super::access::search_path()),
        settings: SETTINGS
            .iter()
            .filter_map(|name| Some((name.to_string_lossy().into_owned(), setting::get(name)?)))
            .collect(),
        initial_values,
        is_trusted: false,
        base_table_owner,
        base_table_name,
    };
    // Its query could give other rows elsewhere, and its own come as records.
    match object
        .table
        .filter(|_| ["CREATE TABLE AS", "SELECT INTO"].contains(&command.tag.as_str()))
    {
        Some(table) => {
            (lcr.header.command_type, lcr.text) =
                ("CREATE TABLE".to_owned(), blueprints::bare_table(table)?);
            notes::log_statement()?;
            notes::end(Ending::Creation(table, lcr.into()))
        }
        None => notes::log_ddl(lcr),
    }
}
