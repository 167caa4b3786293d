//! `cdc_apply_adm`'s calls that say how conflicts are resolved.

use super::access::{self, arguments, invalid, object_name};
use super::apply_adm::{set_for_all, target_columns};
use crate::apply::conflict::{Group, Method};
use crate::apply::latest::{self, TRIGGER};
use crate::apply::tuning::Tuning;
use crate::catalog::applying::{self, ANY_APPLY, Topic};
use crate::catalog::processes;
use crate::pg::call::Call;
use crate::pg::datum::Keyword;
use crate::pg::lock::Mode;
use crate::pg::relation::{self, Relation};
use crate::pg::text::{QualifiedName, quote_identifier};
use crate::pg::{Error, Oid, Result, role, xact};
use crate::propagation::instantiation::is_within;
use crate::store::{self, footing, locking};

pub fn set_update_handler(call: &Call) -> Result<()> {
    let arguments = arguments(call);
    let (table, columns) = target_columns(arguments)?;
    let (method, resolution_column) = (
        arguments.keyword("method_name", Method::ALL, 23605)?,
        arguments.name("resolution_column")?,
    );
    let tuning = Tuning::load(ANY_APPLY, role::current())?;
    let mut groups = tuning.groups(&table)?;
    groups.retain(|group| group.resolution_column != resolution_column);
    if let Some(method) = method {
        let columns = arguments.required("column_list", columns)?;
        if !columns.contains(&resolution_column) {
            return Err(Error::invalid(format!(
                "column_list lacks the resolution column \"{resolution_column}\""
            ))
            .oracle(23608)
            .hint("Add it."));
        }
        let primary =
            || relation::find_qualified(&table).map_or(Ok(Vec::new()), applying::primary_key);
        let key = tuning.key(&table)?.map_or_else(primary, Ok)?;
        let is_taken = |name: &&String| {
            key.contains(name) || groups.iter().any(|group| group.columns.contains(name))
        };
        if let Some(name) = columns.iter().find(is_taken) {
            return Err(invalid(
                format!("column \"{name}\" is in the key, or has another handler"),
                "Leave it out of column_list.",
            ));
        }
        groups.push(Group { method, resolution_column, columns });
    }
    set_for_all(Topic::Groups, &table, "", Some(&groups).filter(|groups| !groups.is_empty()))
}

/// Gives a table its trigger, or takes it away.
fn switch(table: Oid, is_on: bool) -> Result<()> {
    let (name, owner) = (relation::display(table), store::owner_of(table)?);
    let Some(open) = Relation::open(table) else { return Ok(()) };
    let statement = match (open.trigger_named(TRIGGER), is_on) {
        (Some((trigger, _)), false) => {
            format!("DROP TRIGGER {} ON {name}", quote_identifier(&trigger))
        }
        (None, true) => {
            latest::checked_key_of(&open)?;
            // A table that is attached as a partition gets its parent's too.
            let trigger = format!("\"{TRIGGER}_{}\"", table.to_u32());
            format!(
                "CREATE TRIGGER {trigger} AFTER INSERT OR UPDATE OR DELETE ON {name} FOR EACH ROW EXECUTE FUNCTION cdc_internal.on_row_change();
                 ALTER TABLE {name} ENABLE ALWAYS TRIGGER {trigger}"
            )
        }
        _ => return Ok(()),
    };
    drop(open);
    footing::with_lock_timeout(table, || store::run_ddl(owner, &statement))
}

fn is_resolved(table: Oid) -> bool {
    Relation::open(table).is_some_and(|open| open.trigger_named(TRIGGER).is_some())
}

fn switch_all(mut tables: Vec<Oid>, is_on: bool) -> Result<()> {
    xact::tentatively(|| {
        tables.retain(|table| is_resolved(*table) != is_on);
        Ok(())
    })?;
    let mode = if is_on { Mode::ShareRowExclusive } else { Mode::AccessExclusive };
    locking::together(tables.iter().map(|table| (*table, mode)).collect())?;
    for table in tables {
        switch(table, is_on)?;
        // A table that has been a partition can have several.
        while !is_on && is_resolved(table) {
            switch(table, false)?;
        }
    }
    Ok(())
}

fn has_suitable_key(table: Oid) -> bool {
    Relation::open(table).is_some_and(|open| latest::checked_key_of(&open).is_ok())
}

pub fn tables_within(scope: &QualifiedName) -> Result<Vec<Oid>> {
    let is_meant = |table: &Oid| {
        relation::name_of(*table).is_some_and(|name| is_within(std::slice::from_ref(scope), &name))
    };
    Ok(processes::capturable(None)?.into_iter().filter(is_meant).collect())
}

/// For a table, a schema or the database, by which parameter the call has.
pub fn set_method(call: &Call) -> Result<()> {
    let arguments = arguments(call);
    let is_on = arguments.keyword("method_name", &[("LATEST_COMMIT", ())], 23605)?.is_some();
    let scope = match () {
        _ if call.has("table_name") => object_name(arguments, "table_name")?,
        _ if call.has("schema_name") => {
            QualifiedName { schema: arguments.name("schema_name")?, name: String::new() }
        }
        _ => QualifiedName { schema: String::new(), name: String::new() },
    };
    super::streams_adm::check_exists(&scope)?;
    let mut tables = Vec::new();
    for table in tables_within(&scope)? {
        let name = relation::display(table);
        if is_on && scope.name.is_empty() && !has_suitable_key(table) {
            Error::remark(format!(
                "conflicts in table {name} are not resolved, since it lacks a suitable primary key"
            ))
            .notice();
            continue;
        }
        access::check_acts_for(store::owner_of(table)?, format!("table {name}"))?;
        tables.push(table);
    }
    switch_all(tables, is_on)?;
    if scope.name.is_empty() {
        set_for_all(Topic::Latest, &scope, "", is_on.then_some(&true))
    } else {
        Ok(())
    }
}

/// After DDL that has made or altered a table, which may be in such a schema.
pub fn follow(table: Oid) -> Result<()> {
    let (Some(name), Some(owner)) = (relation::name_of(table), relation::owner_of(table)) else {
        return Ok(());
    };
    let covers = |(maker, scope): &(Oid, QualifiedName)| {
        is_within(std::slice::from_ref(scope), &name) && role::has_rights_of(*maker, owner)
    };
    if applying::places(Topic::Latest)?.iter().any(covers)
        && !processes::capturable(Some(&[table]))?.is_empty()
        && has_suitable_key(table)
    {
        switch(table, true)?;
    }
    Ok(())
}

/// From the caller's tables.
pub fn remove_all() -> Result<()> {
    let mut tables = processes::capturable(None)?;
    tables.retain(|table| relation::owner_of(*table).is_some_and(role::acts_for));
    switch_all(tables, false)?;
    applying::places(Topic::Latest)?
        .iter()
        .try_for_each(|(_, scope)| set_for_all(Topic::Latest, scope, "", None::<&bool>))
}
