//! A set, its change tables and a subscription to them, in one call. The steps are the public
//! calls, made with the publisher's own rights.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use crate::arguments::{Arguments, Family};
use crate::catalog::sets::{self, ChangeSet};
use crate::catalog::subscriptions::{self, SubscribedTable};
use crate::catalog::{tables, tracking};
use crate::pg::call::Call;
use crate::pg::lock::{Key, Mode};
use crate::pg::result_set::ResultSet;
use crate::pg::spi::{self, Parameters, Sees, Sql};
use crate::pg::text::{self, MAX_NAME_LENGTH, QualifiedName, quote_identifier};
use crate::pg::{Error, Oid, Result, SqlState, relation, role, xact};
use crate::store::{locking, views};
use crate::subscribe::{self, lookup};

fn call(sql: &'static str, parameters: Parameters) -> Result<()> {
    spi::query::<()>(Sees::Transaction, Sql::Constant(sql), parameters).map(drop)
}

/// Locks the caller's tracking set of that name, if there is one.
fn find(name: &str) -> Result<Option<ChangeSet>> {
    let Some(set) = sets::find(name)? else { return Ok(None) };
    match tracking::view_schema(set.id)? {
        Some(_) => super::sets::lock_own(&set).map(Some),
        None => Err(Error::new(
            SqlState::ERRCODE_DUPLICATE_OBJECT,
            format!("change set \"{name}\" was not made by cdc_publish.track"),
        )
        .hint("Choose another name, or use the calls for change sets.")),
    }
}

/// Locks the caller's set for a new change table. The application's DDL adds tables to a tracking
/// set, so there the mode keeps out everyone but others who add, unless the set needs a slot.
pub fn lock_for_adding(set: &ChangeSet) -> Result<ChangeSet> {
    if set.slot_id.is_some()
        && set.publisher.is_some_and(role::acts_for)
        && tracking::view_schema(set.id)?.is_some()
    {
        let set = sets::lock(set.id, Mode::RowExclusive)?;
        if set.slot_id.is_some() {
            return Ok(set);
        }
    }
    super::sets::lock_own(set)
}

/// Whether the name is free, and no open transaction is about to give it to another table's view.
fn reserve(name: &QualifiedName) -> bool {
    let id = BuildHasherDefault::<DefaultHasher>::new().hash_one((&name.schema, &name.name));
    let is_free = || relation::find_qualified(name).is_none();
    is_free() && Key { class: 16, id }.try_lock(Mode::Exclusive) && is_free()
}

/// Runs `add` on the set, which it first makes if need be, and returns all of its views.
fn with_set(caller: &Call, add: impl FnOnce(&ChangeSet) -> Result<()>) -> Result<ResultSet> {
    let name = Arguments::new(caller, Family::Subscription).name("subscription_name")?;
    let set = match find(&name)? {
        Some(set) => set,
        None => create(&name)?,
    };
    add(&set)?;
    let views = "SELECT source, view, net_view FROM cdc_internal.view_info WHERE subscription_name OPERATOR(pg_catalog.=) $1 ORDER BY id";
    ResultSet::of_query(caller, views, &[&name])
}

fn create(name: &str) -> Result<ChangeSet> {
    let schema = relation::current_schema().ok_or_else(|| {
        let role = role::quoted_name(role::current());
        Error::new(
            SqlState::ERRCODE_INVALID_SCHEMA_NAME,
            "there is no schema to create the views in",
        )
        .hint(format!("Have one made: CREATE SCHEMA {role} AUTHORIZATION {role};"))
    })?;
    let quoted = quote_identifier(name);
    call("SELECT cdc_publish.create_change_set($1, NULL, 'hotlog_source')", &[&quoted])?;
    call("SELECT cdc_publish.alter_change_set($1, enable_capture => 'Y')", &[&quoted])?;
    call(
        "SELECT cdc_subscribe.create_subscription($1, NULL, $1, handles_markers => 'Y')",
        &[&quoted],
    )?;
    subscriptions::activate(lookup::any_subscription(name)?.handle, 0)?;
    let set = lookup::set(name, 31410)?;
    tracking::add(set.id, &schema).map(|()| set)
}

/// The first name for the source's view that is free, along with those that are made from it.
fn free_name(set: &ChangeSet, source: &QualifiedName) -> Result<QualifiedName> {
    let schema = tracking::view_schema(set.id)?.unwrap_or_default();
    let (plain, long) = (
        format!("{}_{}", set.name, source.name),
        format!("{}_{}_{}", set.name, source.schema, source.name),
    );
    let numbered = (2..).map(|number| format!("{plain}_{number}"));
    let is_free = |name: &String| {
        ["", "_ct", "_net"].iter().all(|suffix| {
            reserve(&QualifiedName { schema: schema.clone(), name: format!("{name}{suffix}") })
        })
    };
    let name = [plain.clone(), long].into_iter().chain(numbered).find(is_free).unwrap_or_default();
    match text::to_server(&name).len() + "_net".len() <= MAX_NAME_LENGTH {
        true => Ok(QualifiedName { schema, name }),
        false => Err(Error::new(
            SqlState::ERRCODE_NAME_TOO_LONG,
            format!("name \"{name}_net\" is too long"),
        )
        .hint(
            "Choose a shorter subscription_name, or name the change table and the views yourself.",
        )),
    }
}

/// With `loads`, the rows that the source has by now become changes too.
fn add_table(set: &ChangeSet, source: Oid, loads: bool) -> Result<()> {
    let is_ours = |table: &tables::ChangeTable| table.set_id == set.id && !table.is_source_dropped;
    if tables::of_source(source)?.iter().any(is_ours) {
        return Ok(());
    }
    let source_name = relation::name_of(source)
        .ok_or_else(|| lookup::no_such_source(&relation::display(source)))?;
    let view = free_name(set, &source_name)?;
    let names = [
        &view.schema,
        &format!("{}_ct", view.name),
        &set.name,
        &source_name.schema,
        &source_name.name,
    ]
    .map(|name| quote_identifier(name));
    call(
        "SELECT cdc_publish.create_change_table($1, $2, $3, $4, $5, initial_load => $6)",
        &[&names[0], &names[1], &names[2], &names[3], &names[4], &if loads { "Y" } else { "N" }],
    )?;
    // It is not locked: the application's DDL must not wait for a subscriber's load.
    let subscription = subscriptions::find(&set.name)?
        .filter(|found| found.set_id == set.id && role::acts_for(found.subscriber));
    let subscription = subscription.ok_or_else(|| {
        Error::wrong_state(format!("subscription \"{}\" has been dropped", set.name))
            .hint("Call cdc_publish.untrack, and track the tables again.")
    })?;
    for table in tables::of_source(source)?.into_iter().filter(is_ours) {
        let all = subscribe::with_columns(&subscription, &table, &tables::columns(table.id)?, None);
        let subscribed = SubscribedTable {
            net_schema: Some(view.schema.clone()),
            net_name: Some(format!("{}_net", view.name)),
            ..all
        };
        views::create(role::current(), &view, &table, subscribed)?;
    }
    Ok(())
}

fn add_tables(set: &ChangeSet, mut sources: Vec<Oid>) -> Result<()> {
    let tracked: Vec<_> =
        tables::in_set(set.id)?.iter().filter_map(|table| table.live_source()).collect();
    sources.retain(|source| !tracked.contains(source));
    locking::for_capture(&sources, false)?;
    sources.into_iter().try_for_each(|source| add_table(set, source, false))
}

pub fn track(caller: &Call) -> Result<ResultSet> {
    let arguments = Arguments::new(caller, Family::Subscription);
    let given: Option<Vec<Option<Oid>>> = arguments.optional("tables")?;
    let sources: Option<Vec<_>> =
        given.filter(|given| !given.is_empty()).and_then(|given| given.into_iter().collect());
    let sources = arguments.required("tables", sources)?;
    with_set(caller, |set| add_tables(set, sources))
}

pub fn track_schema(caller: &Call) -> Result<ResultSet> {
    let schema = Arguments::new(caller, Family::Subscription).name("schema_name")?;
    let found = relation::find_schema(&schema).filter(|_| !relation::is_system_schema(&schema));
    let found = found.ok_or_else(|| {
        Error::new(SqlState::ERRCODE_INVALID_SCHEMA_NAME, format!("there is no schema \"{schema}\" that can be tracked"))
            .oracle(31418)
            .hint("Name one of the application's schemas. A name is folded to lower case unless it is in double quotes.")
    })?;
    lookup::check_may_use(role::current(), found, &schema)?;
    with_set(caller, |set| {
        tracking::add_schema(set.id, &schema)?;
        // Even if the schema is empty, or the application's first CREATE TABLE would lock the set.
        lookup::check_not_ended(set).and_then(|()| super::tables::claim_slot(&mut set.clone()))?;
        add_tables(set, tracking::untracked_in(set.id, &schema)?)
    })
}

/// Takes in the tables that DDL has just put in a tracked schema. Log-based capture starts after
/// this transaction, so a load brings what it writes.
pub fn take_in(tables: &[Oid]) -> Result<()> {
    for (set, table) in tracking::untracked_among(tables)? {
        let set = sets::get(set)?;
        let publisher = set.publisher.unwrap_or(Oid::INVALID);
        match xact::attempt(|| role::run_as(publisher, || add_table(&set, table, true))) {
            Err(cause) if cause.state != SqlState::ERRCODE_QUERY_CANCELED => {
                Error::remark(format!("change set \"{}\" tracks the schema of table {}, but cannot capture it", set.name, relation::display(table)))
                    .detail(cause.with_remedy())
                    .hint("Remove the cause, and have the set's publisher call cdc_publish.track_schema again.")
                    .warn();
            }
            added => added?,
        }
    }
    Ok(())
}

pub fn untrack(caller: &Call) -> Result<()> {
    let name = Arguments::new(caller, Family::Subscription).name("subscription_name")?;
    let set = find(&name)?.map_or_else(|| lookup::set(&name, 31410), Ok)?;
    if subscriptions::find(&name)?.is_some_and(|found| found.set_id == set.id) {
        subscribe::remove_subscription(&lookup::any_subscription(&name)?, false)?;
    }
    let all = tables::in_set(set.id)?;
    locking::for_release(all.iter().filter_map(|table| table.live_source()))?;
    for table in all.iter().filter_map(|table| relation::name_of(table.relation)) {
        call(
            "SELECT cdc_publish.drop_change_table($1, $2, 'N')",
            &[&quote_identifier(&table.schema), &quote_identifier(&table.name)],
        )?;
    }
    call("SELECT cdc_publish.drop_change_set($1)", &[&quote_identifier(&name)])
}
