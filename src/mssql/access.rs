//! Who may do what. A superuser stands for sysadmin, and the database's owner for db_owner.

use super::arguments::{self, Parameters};
use crate::catalog::instances::{self, Instance};
use crate::catalog::sets::{self, ChangeSet};
use crate::pg::call::Call;
use crate::pg::{Error, Result, SqlState, relation, role};

pub fn check_sysadmin() -> Result<()> {
    match role::is_superuser(role::current()) {
        true => Ok(()),
        false => Err(Error::denied(
            "only a superuser can enable or disable a database for change data capture",
        )
        .sql_server(22902)
        .hint("Have a superuser make this call.")),
    }
}

/// `number` is that of the error for a database that is not enabled.
pub fn enabled_set(number: u32) -> Result<ChangeSet> {
    sets::of_instances()?.ok_or_else(|| {
        Error::wrong_state("the database is not enabled for change data capture")
            .sql_server(number)
            .hint("Have a superuser run: SELECT sys.sp_cdc_enable_db();")
    })
}

/// The same for a caller who has to be the database's owner.
pub fn own_set(number: u32) -> Result<ChangeSet> {
    match role::acts_for(role::DATABASE_OWNER) {
        true => enabled_set(number),
        false => Err(Error::denied("must be owner of the database")
            .sql_server(22904)
            .hint("Have the database's owner or a superuser make this call.")),
    }
}

/// The gating role only narrows: nobody reads here what they could not read in the source.
pub fn may_read(instance: &Instance) -> Result<bool> {
    let caller = role::current();
    if relation::owner_of(instance.relation).is_some_and(role::acts_for) {
        return Ok(true);
    }
    let Some(source) = instance.source.filter(|source| relation::owner_of(*source).is_some())
    else {
        return Ok(false);
    };
    let passes_gate = role::acts_for(role::DATABASE_OWNER)
        || instance
            .role_name
            .as_deref()
            .is_none_or(|gate| role::find(gate).is_some_and(role::acts_for));
    let may_select = |number: &i16| role::may_select_column(caller, source, *number) == Some(true);
    Ok(passes_gate
        && relation::schema_of(source).is_some_and(|schema| role::may_use_schema(caller, schema))
        && !role::is_filtered(caller, source)
        && (role::may_select(caller, source)
            || instances::source_numbers(instance.table_id)?.iter().all(may_select)))
}

/// The instance that a call names, if the caller may read it.
pub fn readable_instance(parameters: Parameters) -> Result<Option<Instance>> {
    let given = parameters.raw::<String>("capture_instance")?;
    let Some(instance) = given.map_or(Ok(None), |given| arguments::find_instance(&given))? else {
        return Ok(None);
    };
    Ok(may_read(&instance)?.then_some(instance))
}

fn by_id(call: &Call) -> Result<Option<Instance>> {
    call.get("table_id")?.map_or(Ok(None), instances::of_table)
}

pub fn is_readable(call: &Call) -> Result<bool> {
    by_id(call)?.map_or(Ok(false), |instance| may_read(&instance))
}

/// The instance that a query function is of, or the error for a caller who may not read it.
pub fn gated_instance(call: &Call) -> Result<Instance> {
    let instance = by_id(call)?.ok_or_else(|| {
        Error::new(SqlState::ERRCODE_UNDEFINED_OBJECT, "the capture instance does not exist")
            .sql_server(22920)
            .hint("See the instances in cdc.change_tables.")
    })?;
    if may_read(&instance)? {
        return Ok(instance);
    }
    let gate =
        instance.role_name.as_ref().map(|gate| format!(", and membership of role \"{gate}\""));
    Err(Error::denied(format!("permission denied for capture instance \"{}\"", instance.name))
        .sql_server(229)
        .hint(format!(
            "Get SELECT on every captured column of its source, with no row security{}.",
            gate.unwrap_or_default()
        )))
}

pub fn check_gate(call: &Call) -> Result<bool> {
    gated_instance(call).map(|_| true)
}
