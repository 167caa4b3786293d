//! Finding what a call names, with the errors for what is missing or not the caller's.

use crate::arguments::Arguments;
use crate::catalog::sets::{self, ChangeSet, Vendor};
use crate::catalog::subscriptions::{self, Subscription};
use crate::catalog::tables::{self, ChangeTable};
use crate::pg::text::quote_identifier;
use crate::pg::{Error, Oid, Result, SqlState, role};

/// A set in Oracle's layout. `oracle` is the number that the call has for a missing set.
pub fn set(name: &str, oracle: u32) -> Result<ChangeSet> {
    let set = any_set(name, oracle)?;
    check_vendor(set.vendor, &format!("change set \"{name}\"")).map(|()| set)
}

pub fn check_vendor(vendor: Vendor, what: &str) -> Result<()> {
    match vendor {
        Vendor::Oracle => Ok(()),
        Vendor::Streams => Err(Error::new(
            SqlState::ERRCODE_WRONG_OBJECT_TYPE,
            format!("{what} belongs to pg_cdc_streams"),
        )
        .hint("Use the functions in cdc_capture_adm and cdc_apply_adm.")),
        Vendor::SqlServer => Err(Error::new(
            SqlState::ERRCODE_WRONG_OBJECT_TYPE,
            format!("{what} belongs to pg_cdc_mssql"),
        )
        .hint(
            "Use the functions in schema sys, such as sp_cdc_start_job and sp_cdc_disable_table.",
        )),
    }
}

pub fn any_set(name: &str, oracle: u32) -> Result<ChangeSet> {
    sets::find(name)?.ok_or_else(|| {
        Error::new(
            SqlState::ERRCODE_UNDEFINED_OBJECT,
            format!("change set \"{name}\" does not exist"),
        )
        .oracle(oracle)
        .hint("See the change sets in cdc_dictionary.change_sets.")
    })
}

/// Whether the caller publishes the set, or may read from it.
pub fn may_see(set: &ChangeSet) -> Result<bool> {
    let may_read = |table: &ChangeTable| role::may_select(role::current(), table.relation);
    Ok(set.publisher.is_none_or(role::acts_for) || tables::in_set(set.id)?.iter().any(may_read))
}

pub fn check_not_ended(set: &ChangeSet) -> Result<()> {
    match set.has_ended {
        false => Ok(()),
        true => {
            Err(Error::wrong_state(format!("change set \"{}\" has passed its end_date", set.name))
                .oracle(31469)
                .hint("Create another change set."))
        }
    }
}

pub fn no_such_source(name: &str) -> Error {
    Error::new(SqlState::ERRCODE_UNDEFINED_TABLE, format!("source table {name} does not exist"))
        .oracle(31419)
        .hint(
            "Create the table first. A name is folded to lower case unless it is in double quotes.",
        )
}

fn check_schema_right(has_right: bool, right: &str, role: Oid, schema: &str) -> Result<()> {
    if has_right {
        return Ok(());
    }
    let (schema, role) = (quote_identifier(schema), role::quoted_name(role));
    let or_create = match right {
        "CREATE" => {
            format!(" Or have a schema made for you: CREATE SCHEMA {role} AUTHORIZATION {role};")
        }
        _ => String::new(),
    };
    Err(Error::denied(format!("permission denied for schema {schema}")).hint(format!(
        "Have its owner run: GRANT {right} ON SCHEMA {schema} TO {role};{or_create}"
    )))
}

pub fn check_may_use(role: Oid, schema: Oid, name: &str) -> Result<()> {
    check_schema_right(role::may_use_schema(role, schema), "USAGE", role, name)
}

pub fn check_may_create(schema: Oid, name: &str) -> Result<()> {
    let role = role::current();
    check_schema_right(role::may_create_in(role, schema), "CREATE", role, name)?;
    check_may_use(role, schema, name)
}

fn no_such_subscription(name: &str) -> Error {
    Error::new(
        SqlState::ERRCODE_UNDEFINED_OBJECT,
        format!("subscription \"{name}\" does not exist"),
    )
    .oracle(31425)
    .hint(
        "Only its creator can use a subscription. See yours in cdc_dictionary.user_subscriptions.",
    )
}

/// Finds and locks anyone's subscription.
pub fn any_subscription(name: &str) -> Result<Subscription> {
    lock(subscriptions::find(name)?.ok_or_else(|| no_such_subscription(name))?)
}

/// Finds and locks the caller's subscription.
pub fn subscription(arguments: Arguments) -> Result<Subscription> {
    lock(unlocked_subscription(arguments)?)
}

/// Finds the caller's subscription. Another's is as good as missing, as in Oracle.
pub fn unlocked_subscription(arguments: Arguments) -> Result<Subscription> {
    let name = arguments.name("subscription_name")?;
    let found = subscriptions::find(&name)?.filter(|found| role::acts_for(found.subscriber));
    found.ok_or_else(|| no_such_subscription(&name))
}

fn lock(found: Subscription) -> Result<Subscription> {
    subscriptions::lock(found.handle)?.ok_or_else(|| no_such_subscription(&found.name))
}

pub fn check_active(subscription: &Subscription) -> Result<()> {
    match subscription.is_active {
        true => Ok(()),
        false => {
            Err(Error::wrong_state(format!("subscription \"{}\" is not active", subscription.name))
                .oracle(31429)
                .hint("Call cdc_subscribe.activate_subscription first."))
        }
    }
}

/// The subscription's change tables, leaving out any that have been dropped.
pub fn live_tables(subscription: &Subscription) -> Result<Vec<ChangeTable>> {
    tables::subscribed_by(subscription.handle)
}

/// The subscription's change tables, none of which may have been dropped.
pub fn tables(subscription: &Subscription) -> Result<Vec<ChangeTable>> {
    let live = live_tables(subscription)?;
    if live.len() < subscriptions::tables(subscription.handle)?.len() {
        return Err(Error::wrong_state(format!(
            "a change table of subscription \"{}\" has been dropped",
            subscription.name
        ))
        .oracle(31509)
        .hint("Drop the subscription and create it again."));
    }
    Ok(live)
}
