//! Creating subscriptions, adding tables to them, activating and dropping them.

use super::lookup;
use crate::arguments::{Arguments, Family};
use crate::catalog::subscriptions::{self, SubscribedTable, Subscription};
use crate::catalog::tables::{self, ChangeColumn, ChangeTable};
use crate::catalog::{limits, sets};
use crate::pg::call::Call;
use crate::pg::condition::{self, Condition};
use crate::pg::lock::{self, Mode};
use crate::pg::relation::Relation;
use crate::pg::text::QualifiedName;
use crate::pg::{Error, Result, SqlState, relation, role};
use crate::store::layout::Control;
use crate::store::{net, views};
use crate::worker::waiting;

fn check_not_reserved(name: &str) -> Result<()> {
    match name.to_ascii_lowercase().starts_with("cdc$") {
        false => Ok(()),
        true => {
            Err(Error::new(SqlState::ERRCODE_RESERVED_NAME, format!("name \"{name}\" is reserved"))
                .oracle(31510)
                .hint("Choose a name that does not start with CDC$."))
        }
    }
}

pub fn create(call: &Call) -> Result<()> {
    let arguments = Arguments::new(call, Family::Subscription);
    let (set_name, description) = (arguments.name("change_set_name")?, arguments.description()?);
    let (name, handles_markers) =
        (arguments.name("subscription_name")?, arguments.is_on("handles_markers")?);
    check_not_reserved(&name)?;
    let set = lookup::set(&set_name, 31415)?;
    lookup::check_not_ended(&set)?;
    match subscriptions::insert(
        &name,
        set.id,
        role::current(),
        description.as_deref(),
        handles_markers,
    )? {
        true => Ok(()),
        false => Err(Error::new(
            SqlState::ERRCODE_DUPLICATE_OBJECT,
            format!("subscription \"{name}\" already exists"),
        )
        .oracle(31506)
        .hint("Choose another name. Names are shared by all subscribers in the database.")),
    }
}

fn inactive_subscription(arguments: Arguments) -> Result<Subscription> {
    let subscription = lookup::subscription(arguments)?;
    if subscription.is_active {
        return Err(Error::wrong_state(format!(
            "subscription \"{}\" is already active",
            subscription.name
        ))
        .oracle(31426)
        .hint("To read other tables, create another subscription."));
    }
    lookup::check_not_ended(&sets::get(subscription.set_id)?)?;
    Ok(subscription)
}

pub fn subscribe_to_source(call: &Call) -> Result<()> {
    let arguments = Arguments::new(call, Family::Subscription);
    let name = QualifiedName {
        schema: arguments.name("source_schema")?,
        name: arguments.name("source_table")?,
    };
    let subscription = inactive_subscription(arguments)?;
    if sets::get(subscription.set_id)?.is_remote {
        return subscribe(
            arguments,
            &subscription,
            tables::of_remote_source(subscription.set_id, &name)?,
            &format!("table {name}"),
        );
    }
    let source = relation::find_qualified(&name).ok_or_else(|| {
        Error::new(SqlState::ERRCODE_UNDEFINED_TABLE, format!("source table {name} does not exist"))
            .oracle(31432)
            .hint("See the published tables in cdc_dictionary.all_source_tables.")
    })?;
    subscribe(arguments, &subscription, tables::of_source(source)?, &format!("table {name}"))
}

pub fn subscribe_to_publication(call: &Call) -> Result<()> {
    let arguments = Arguments::new(call, Family::Subscription);
    let id = arguments.required(
        "publication_id",
        arguments.whole_number("publication_id", i32::MAX.into(), 31409)?,
    )?;
    let subscription = inactive_subscription(arguments)?;
    subscribe(
        arguments,
        &subscription,
        tables::find(id as i32)?.into_iter().collect(),
        &format!("publication id {id}"),
    )
}

/// Subscribes to the first of `candidates` that will do. `what` describes them.
fn subscribe(
    arguments: Arguments,
    subscription: &Subscription,
    candidates: Vec<ChangeTable>,
    what: &str,
) -> Result<()> {
    let list = wanted_columns(arguments)?;
    let readable = readable_in_set(subscription, candidates, what)?;

    let mut fitting = Vec::new();
    for table in readable {
        table.key().lock(Mode::Share);
        let columns = tables::columns(table.id)?;
        let has = |name: &String| columns.iter().any(|column| column.name == *name);
        if list.iter().flatten().all(has) {
            fitting.push((table, columns));
        }
    }
    if fitting.is_empty() {
        return Err(Error::new(
            SqlState::ERRCODE_UNDEFINED_COLUMN,
            format!(
                "no change table for {what} has all of the columns {}",
                list.unwrap_or_default().join(", ")
            ),
        )
        .oracle(31428)
        .hint("See the published columns in cdc_dictionary.all_published_columns."));
    }
    if list.is_none() {
        fitting.sort_by_key(|(_, columns)| std::cmp::Reverse(data_columns(columns).len()));
    }
    let taken: Vec<_> = subscriptions::tables(subscription.handle)?
        .iter()
        .filter_map(|table| table.table_id)
        .collect();
    let (table, columns) =
        fitting.into_iter().find(|(table, _)| !taken.contains(&table.id)).ok_or_else(|| {
            Error::new(
                SqlState::ERRCODE_DUPLICATE_OBJECT,
                format!("subscription \"{}\" already has {what}", subscription.name),
            )
            .oracle(31427)
            .hint("List all the columns that you need in one call.")
        })?;

    let mut subscribed = with_columns(subscription, &table, &columns, list);
    if let Some(given) = arguments.text("row_filter")? {
        check_replayable(&table, "row_filter")?;
        (subscribed.row_filter, subscribed.filter_columns) =
            row_filter(&table, &given).map(|(sql, read)| (Some(sql), read))?;
    }
    if arguments.text("net_view")?.is_some() {
        check_replayable(&table, "net_view")?;
        let QualifiedName { schema, name } = view_name(arguments, "net_view")?;
        (subscribed.net_schema, subscribed.net_name) = (Some(schema), Some(name));
        if net::key_of(&table, &subscribed.columns)?.is_none() {
            return Err(Error::wrong_state(format!(
                "net_view needs a key, and the subscribed columns of {what} have none"
            ))
            .oracle(31409)
            .hint("Give the source a primary key, and publish and list all of its columns."));
        }
    }
    views::create(role::current(), &view_name(arguments, "subscriber_view")?, &table, subscribed)
}

/// A table of the subscription's, with the listed columns or else all, and no view yet.
pub fn with_columns(
    subscription: &Subscription,
    table: &ChangeTable,
    columns: &[ChangeColumn],
    list: Option<Vec<String>>,
) -> SubscribedTable {
    let mut controls: Vec<_> =
        columns.iter().filter_map(|column| Control::named(&column.name)).collect();
    controls.sort_by_key(|control| control.order_in_view());
    let has_all_columns = list.is_none();
    let data = list.unwrap_or_else(|| data_columns(columns));
    let columns = controls.iter().map(|control| control.name().to_owned()).chain(data).collect();
    SubscribedTable {
        handle: subscription.handle,
        table_id: Some(table.id),
        columns,
        has_all_columns,
        ..Default::default()
    }
}

/// Refuses a table whose rows cannot be put in order and paired, which `what` needs.
pub fn check_replayable(table: &ChangeTable, what: &str) -> Result<()> {
    let has_rsid =
        tables::columns(table.id)?.iter().any(|column| column.name == Control::Rsid.name());
    match has_rsid && table.keeps_old && table.keeps_new {
        true => Ok(()),
        false => Err(Error::wrong_state(format!(
            "{what} needs rsid$ and both images in change table {}",
            relation::display(table.relation)
        ))
        .oracle(31409)
        .hint("Have it published with rs_id => 'Y' and capture_values => 'both'.")),
    }
}

/// The filter as SQL, and the columns that it reads.
fn row_filter(table: &ChangeTable, given: &str) -> Result<(String, Vec<String>)> {
    let refuse = |state, cause: &str| {
        Error::new(state, format!("invalid row_filter: {cause}"))
            .oracle(31409)
            .hint("Give an immutable condition on the published columns, without a subquery.")
    };
    lock::relation(table.relation, Mode::AccessShare);
    let open = Relation::open(table.relation)
        .ok_or_else(|| Error::wrong_state("the change table has been dropped"))?;
    let Condition { sql, columns } =
        condition::parse(&open, given).map_err(|cause| refuse(cause.state, &cause.message))?;
    let published: Vec<_> = open
        .columns()
        .into_iter()
        .filter(|column| Control::named(&column.name).is_none())
        .collect();
    let name =
        |number: &i16| Some(published.iter().find(|column| column.number == *number)?.name.clone());
    let read = columns.iter().map(name).collect::<Option<_>>();
    Ok((
        sql,
        read.ok_or_else(|| {
            refuse(
                SqlState::ERRCODE_INVALID_COLUMN_REFERENCE,
                "it reads more than the source's columns",
            )
        })?,
    ))
}

fn data_columns(columns: &[ChangeColumn]) -> Vec<String> {
    columns
        .iter()
        .filter(|column| column.source_number.is_some())
        .map(|column| column.name.clone())
        .collect()
}

/// Control columns may be listed, but every view has them anyway.
fn wanted_columns(arguments: Arguments) -> Result<Option<Vec<String>>> {
    let Some(list) = arguments.column_choice("column_list")? else { return Ok(None) };
    if let Some((name, rest)) = list.iter().find_map(|item| Some((&item.name, item.rest.as_ref()?)))
    {
        return Err(Error::new(
            SqlState::ERRCODE_SYNTAX_ERROR,
            format!("unexpected \"{rest}\" after \"{name}\" in parameter \"column_list\""),
        )
        .oracle(31409)
        .hint("Give only the columns' names, with commas between them."));
    }
    Ok(Some(
        list.into_iter()
            .map(|item| item.name)
            .filter(|name| Control::named(name).is_none())
            .collect(),
    ))
}

fn view_name(arguments: Arguments, parameter: &str) -> Result<QualifiedName> {
    let (schema, name) = arguments.qualified_name(parameter)?;
    check_not_reserved(&name)?;
    let role = role::quoted_name(role::current());
    let no_schema = |message: String, schema: &str| {
        Error::new(SqlState::ERRCODE_INVALID_SCHEMA_NAME, message)
            .oracle(31409)
            .hint(format!("Have one made: CREATE SCHEMA {schema} AUTHORIZATION {role};"))
    };
    let schema = schema.or_else(relation::current_schema).ok_or_else(|| {
        no_schema(format!("there is no schema to create view \"{name}\" in"), &role)
    })?;
    if schema.starts_with("pg_") {
        return Err(no_schema(
            format!("a subscriber view cannot be in schema \"{schema}\""),
            &role,
        ));
    }
    let oid = relation::find_schema(&schema).ok_or_else(|| {
        no_schema(
            format!("schema \"{schema}\" does not exist"),
            &crate::pg::text::quote_identifier(&schema),
        )
    })?;
    lookup::check_may_create(oid, &schema)?;
    let view = QualifiedName { schema, name };
    match relation::find_qualified(&view) {
        None => Ok(view),
        Some(_) => Err(Error::new(
            SqlState::ERRCODE_DUPLICATE_TABLE,
            format!("relation {view} already exists"),
        )
        .oracle(31430)
        .hint("Choose another name for the subscriber view.")),
    }
}

fn readable_in_set(
    subscription: &Subscription,
    mut candidates: Vec<ChangeTable>,
    what: &str,
) -> Result<Vec<ChangeTable>> {
    let (set, role) = (sets::get(subscription.set_id)?, role::current());
    let is_elsewhere = !candidates.is_empty();
    candidates.retain(|table| table.set_id == set.id);
    let Some(first) = candidates.first().map(|table| table.relation) else {
        return Err(Error::new(
            SqlState::ERRCODE_UNDEFINED_OBJECT,
            format!("change set \"{}\" has no change table for {what}", set.name),
        )
        .oracle(if is_elsewhere && set.is_synchronous { 31431 } else { 31466 })
        .hint("See the published tables and their sets in cdc_dictionary.all_published_columns."));
    };
    candidates.retain(|table| role::may_select(role, table.relation));
    if candidates.is_empty() {
        let table = relation::display(first);
        return Err(Error::denied(format!("permission denied for change table {table}"))
            .oracle(31466)
            .hint(format!(
                "Have its publisher run: GRANT SELECT ON {table} TO {};",
                role::quoted_name(role)
            )));
    }
    for table in &candidates {
        if let Some((schema, name)) =
            relation::schema_of(table.relation).zip(relation::name_of(table.relation))
        {
            lookup::check_may_use(role, schema, &name.schema)?;
        }
    }
    Ok(candidates)
}

pub fn activate(call: &Call) -> Result<()> {
    let subscription = inactive_subscription(Arguments::new(call, Family::Subscription))?;
    if let Some(error) = waiting::stop_error(&sets::get(subscription.set_id)?)? {
        return Err(error);
    }
    start_where_whole(&subscription)
}

/// Only for a subscription that has lost rows: any other would get some a second time.
pub fn reset(call: &Call) -> Result<()> {
    let subscription = lookup::subscription(Arguments::new(call, Family::Subscription))?;
    if limits::overrun(subscription.handle)?.is_none() {
        return Err(Error::wrong_state(format!(
            "subscription \"{}\" has not lost any changes",
            subscription.name
        ))
        .hint("Call this after cdc_subscribe.extend_window has reported a loss."));
    }
    start_where_whole(&subscription)
}

/// Has the next window start where all of the subscription's tables and columns are whole.
fn start_where_whole(subscription: &Subscription) -> Result<()> {
    subscriptions::activate(subscription.handle, lock_where_whole(subscription)?)
}

/// The `cscn$` after which they are, and stay so until we commit.
pub(super) fn lock_where_whole(subscription: &Subscription) -> Result<i64> {
    // A purge either ends before we look, or starts after we commit and sees us.
    lookup::tables(subscription)?.iter().for_each(|table| table.key().lock(Mode::Share));
    let tables = lookup::tables(subscription)?;
    let mut start = tables.iter().map(|table| table.purged_through).max().ok_or_else(|| {
        Error::wrong_state(format!("subscription \"{}\" has no tables", subscription.name))
            .oracle(31409)
            .hint("Call cdc_subscribe.subscribe first.")
    })?;
    for (table, subscribed) in tables.iter().zip(subscriptions::tables(subscription.handle)?) {
        let columns = tables::columns(table.id)?.into_iter();
        let read = columns.filter(|column| {
            column.source_number.is_some() && subscribed.columns.contains(&column.name)
        });
        start = read.map(|column| column.added_after).fold(start, i64::max);
    }
    Ok(start)
}

pub fn drop_own(call: &Call) -> Result<()> {
    remove(&lookup::subscription(Arguments::new(call, Family::Subscription))?, false)
}

/// With `cascade`, what depends on its views goes too: a subscriber cannot hold a publisher up.
pub fn remove(subscription: &Subscription, cascade: bool) -> Result<()> {
    subscriptions::tables(subscription.handle)?
        .iter()
        .try_for_each(|table| views::remove(table, cascade))?;
    subscriptions::delete(subscription.handle)
}
