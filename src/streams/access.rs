//! Who administers Streams, and whose objects they may touch.

use crate::arguments::{Arguments, BAD_STREAMS_PARAMETER, Family};
use crate::catalog::routines::Routine;
use crate::pg::call::Call;
use crate::pg::text::{QualifiedName, quote_identifier, quote_literal};
use crate::pg::{Error, Oid, Result, SqlState, relation, role, setting};
use crate::rules::routine::Callable;
use crate::store::run_ddl;

const ADMIN_SCHEMA: &str = "cdc_streams_adm";
const SCHEMAS: &str =
    "cdc_streams_adm, cdc_apply_adm, cdc_rule_adm, cdc_aqadm, cdc_propagation_adm, cdc_comparison";

pub fn arguments(call: &Call) -> Arguments<'_> {
    Arguments::new(call, Family::Streams)
}

pub fn invalid(message: impl Into<String>, hint: impl Into<String>) -> Error {
    Error::invalid(message).oracle(BAD_STREAMS_PARAMETER).hint(hint)
}

pub fn is_true(arguments: Arguments, parameter: &str) -> Result<bool> {
    Ok(arguments.optional(parameter)?.unwrap_or(false))
}

/// Refuses a parameter that asks for another database.
pub fn refuse_link(arguments: Arguments, parameter: &str) -> Result<()> {
    match arguments.text(parameter)? {
        None => Ok(()),
        Some(_) => Err(Error::unsupported(format!("{parameter} is not available"))
            .hint("Leave it out. To apply to another database, use a propagation, or make the target a foreign table.")),
    }
}

/// For the exports of every call that changes the configuration.
pub fn as_admin<T>(call: &Call, function: fn(&Call) -> Result<T>) -> Result<T> {
    let caller = role::current();
    if !relation::find_schema(ADMIN_SCHEMA)
        .is_some_and(|schema| role::may_use_schema(caller, schema))
    {
        let name = quote_literal(&role::quoted_name(caller));
        return Err(Error::denied("must be a Streams administrator").oracle(1031).hint(format!(
            "Have a superuser run: SELECT cdc_streams_auth.grant_admin_privilege({name});"
        )));
    }
    crate::worker::adoption::ensure()?;
    function(call)
}

pub fn check_acts_for(role: Oid, what: impl std::fmt::Display) -> Result<()> {
    match role::acts_for(role) {
        true => Ok(()),
        false => Err(Error::denied(format!("permission denied for {what}"))
            .oracle(1031)
            .hint(format!("Act as role {}.", role::quoted_name(role)))),
    }
}

pub fn find_role(name: &str) -> Result<Oid> {
    role::find(name).ok_or_else(|| {
        Error::new(SqlState::ERRCODE_UNDEFINED_OBJECT, format!("role \"{name}\" does not exist"))
            .oracle(1918)
            .hint("Create it first. A name is folded to lower case unless it is in double quotes.")
    })
}

/// The role that a parameter names, which the caller must act for.
pub fn user(arguments: Arguments, parameter: &str) -> Result<Option<Oid>> {
    let Some(name) = arguments.text(parameter)?.map(|_| arguments.name(parameter)).transpose()?
    else {
        return Ok(None);
    };
    let user = find_role(&name)?;
    check_acts_for(user, format!("role \"{name}\"")).map(|()| Some(user))
}

/// A table's or a routine's name, in the current schema unless it has one. It need not exist.
pub fn object_name(arguments: Arguments, parameter: &str) -> Result<QualifiedName> {
    let (schema, name) = arguments.qualified_name(parameter)?;
    let schema = schema.or_else(relation::current_schema);
    Ok(QualifiedName {
        schema: schema
            .ok_or_else(|| invalid(format!("{parameter} has no schema"), "Qualify the name."))?,
        name,
    })
}

/// The name of a database, which may have a domain.
pub fn database_name(arguments: Arguments, parameter: &str) -> Result<Option<String>> {
    let parse =
        |given: String| crate::pg::text::parse_name(&given).map_or(given, |parts| parts.join("."));
    Ok(arguments.text(parameter)?.map(parse))
}

pub fn search_path() -> String {
    let names: Vec<_> = relation::search_path().iter().map(|name| quote_identifier(name)).collect();
    Some(names.join(", "))
        .filter(|path| !path.is_empty())
        .or_else(|| setting::get(c"search_path"))
        .unwrap_or_default()
}

/// The routine that a parameter names, which must have as many input parameters.
pub fn routine(arguments: Arguments, parameter: &str, inputs: i32) -> Result<Option<Routine>> {
    if arguments.text(parameter)?.is_none() {
        return Ok(None);
    }
    let routine = Routine { name: object_name(arguments, parameter)?, search_path: search_path() };
    Callable::find(&routine, inputs).map(|_| Some(routine))
}

/// Returns the statements if it is told not to run them.
fn change_admin(
    call: &Call,
    does_it: &str,
    statements: fn(&str) -> [String; 2],
) -> Result<Option<String>> {
    let arguments = arguments(call);
    if arguments.text("file_name")?.or(arguments.text("directory_name")?).is_some() {
        Error::remark(format!("file_name and directory_name have no effect: with {does_it} => false, the script is the result")).notice();
    }
    let statements = statements(&role::quoted_name(find_role(&arguments.name("grantee")?)?));
    if arguments.optional(does_it)? == Some(false) {
        return Ok(Some(statements.map(|statement| statement + ";\n").concat()));
    }
    if !role::is_superuser(role::current()) {
        return Err(Error::denied("only a superuser can make or unmake a Streams administrator")
            .oracle(1031)
            .hint("Have a superuser make this call."));
    }
    statements.iter().try_for_each(|statement| run_ddl(role::current(), statement)).map(|()| None)
}

pub fn grant_admin(call: &Call) -> Result<Option<String>> {
    change_admin(call, "grant_privileges", |role| {
        [
            format!("GRANT USAGE ON SCHEMA {SCHEMAS} TO {role}"),
            format!("GRANT SET ON PARAMETER session_replication_role TO {role}"),
        ]
    })
}

pub fn revoke_admin(call: &Call) -> Result<Option<String>> {
    change_admin(call, "revoke_privileges", |role| {
        [
            format!("REVOKE USAGE ON SCHEMA {SCHEMAS} FROM {role}"),
            format!("REVOKE SET ON PARAMETER session_replication_role FROM {role}"),
        ]
    })
}
