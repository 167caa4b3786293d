//! Running the statement of a DDL record.

use std::collections::BTreeMap;
use std::ffi::CStr;

use super::keys;
use crate::catalog::statements;
use crate::change::lcr::DdlLcr;
use crate::pg::relation::{self, Relation};
use crate::pg::spi::{self, Sees, Sql};
use crate::pg::text::{QualifiedName, quote_identifier};
use crate::pg::{Error, Local, Oid, Result, any, error, role, setting};
use crate::rules::condition;

/// Those that a statement takes along from its source.
pub const SETTINGS: [&CStr; 8] = [
    c"TimeZone",
    c"DateStyle",
    c"IntervalStyle",
    c"extra_float_digits",
    c"bytea_output",
    c"array_nulls",
    c"standard_conforming_strings",
    c"check_function_bodies",
];

/// The table that the running statement adds columns to, and what its source's older rows have in them.
static INITIAL_VALUES: Local<Option<(Oid, BTreeMap<String, String>)>> = Local::new(None);
/// The tables whose indexes have been built on other values.
static MISINDEXED: Local<Vec<Oid>> = Local::new(Vec::new());

fn new_initial_values(lcr: &DdlLcr) -> Option<(Oid, BTreeMap<String, String>)> {
    let mut values = Some(lcr.initial_values.clone()).filter(|values| !values.is_empty())?;
    let table = relation::find_qualified(&QualifiedName {
        schema: lcr.base_table_owner.clone()?,
        name: lcr.base_table_name.clone()?,
    })?;
    crate::pg::lock::relation(table, crate::pg::lock::Mode::AccessShare);
    Relation::open(table)?.columns().iter().for_each(|column| drop(values.remove(&column.name)));
    Some((table, values))
}

/// A default such as `now()` has another value here. This runs as an ALTER TABLE ends, before anyone
/// is told of its columns.
pub fn take_initial_values() -> Result<()> {
    let Some((table, wanted)) = INITIAL_VALUES.take() else { return Ok(()) };
    for own in statements::initial_values(table)? {
        if let Some(value) = wanted.get(&own.name).filter(|value| **value != own.value) {
            setting::with(&[&setting::FIXED_FORMATS[..], &any::INPUT_FORMATS].concat(), || {
                relation::set_initial_value(own.relation, &own.name, value);
                Ok(())
            })?;
            MISINDEXED.with(|tables| tables.extend(own.is_indexed.then_some(own.relation)));
        }
    }
    Ok(())
}

/// `user` is an apply's. A captured statement gets no more rights than whoever ran it had.
pub fn execute(lcr: &DdlLcr, user: Option<Oid>) -> Result<()> {
    let path = lcr.search_path.clone().or(lcr.current_schema.as_deref().map(quote_identifier));
    let mut settings = Vec::from_iter(path.as_deref().map(|path| (c"search_path", path)));
    settings.extend(
        SETTINGS.iter().filter_map(|name| Some((*name, &**lcr.settings.get(name.to_str().ok()?)?))),
    );
    // That needs transactions of its own, and the apply's order holds back the writers that matter.
    let text = match lcr.header.command_type.as_str() {
        "CREATE INDEX" | "DROP INDEX" | "ALTER TABLE" | "REINDEX" => {
            condition::without_word(&lcr.text, "concurrently")
        }
        _ => lcr.text.clone(),
    };
    let run = || {
        let run = |sql: &str| spi::query::<()>(Sees::Transaction, Sql::Built(sql), &[]).map(drop);
        INITIAL_VALUES.replace(new_initial_values(lcr));
        let result = error::catch(|| setting::with(&settings, || run(&text)));
        let (_, misindexed) = (INITIAL_VALUES.take(), MISINDEXED.take());
        result?;
        misindexed
            .into_iter()
            .try_for_each(|table| run(&format!("REINDEX TABLE {}", relation::display(table))))
    };
    let Some(user) = user else { return run() };
    keys::check()?;
    match lcr.logon_user.as_deref().and_then(role::find) {
        Some(author) if role::has_rights_of(author, user) => role::run_as(user, run),
        Some(author) if role::has_rights_of(user, author) => role::run_as(author, run),
        _ if lcr.is_trusted => role::run_as(user, run),
        _ => Err(Error::denied(format!(
            "role {} cannot run a statement for its logon_user \"{}\"",
            role::quoted_name(user),
            lcr.logon_user.as_deref().unwrap_or_default()
        ))
        .hint(
            "Create that role here, and make the apply user a member of it. Or use a ddl_handler.",
        )),
    }
}
