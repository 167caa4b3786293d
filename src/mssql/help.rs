//! The calls that describe capture instances, jobs and scans.

use super::arguments::{self, Parameters};
use super::{access, instances};
use crate::catalog::instances::{self as catalog, Instance};
use crate::catalog::sets;
use crate::pg::call::Call;
use crate::pg::result_set::ResultSet;
use crate::pg::{Error, Oid, Result, SqlState, role};
use crate::publish;
use crate::worker::scans;

pub fn instances(call: &Call) -> Result<ResultSet> {
    let parameters = Parameters::of(call);
    access::enabled_set(22901)?;
    let is_given = |parameter| parameters.raw::<String>(parameter).map(|given| given.is_some());
    let source: Option<Oid> = match (is_given("source_schema")?, is_given("source_name")?) {
        (false, false) => None,
        (true, true) => {
            let name = parameters.source()?;
            let source = instances::find_source(&name)?;
            if publish::instances::of_source(source)?.is_empty() {
                return Err(instances::not_enabled(&name));
            }
            Some(source)
        }
        _ => {
            return Err(Error::invalid("source_schema and source_name go together")
                .sql_server(22972)
                .hint("Pass both, or neither for all tables."));
        }
    };
    let sql = "SELECT * FROM cdc_internal.mssql_help WHERE $1 IS NULL OR source_object_id OPERATOR(pg_catalog.=) $1 ORDER BY 1, 2, 3";
    ResultSet::of_query(call, sql, &[&source])
}

fn named_instance(call: &Call) -> Result<Instance> {
    access::enabled_set(22901)?;
    let parameters = Parameters::of(call);
    let name = parameters.text("capture_instance")?;
    access::readable_instance(parameters)?.ok_or_else(|| {
        Error::new(
            SqlState::ERRCODE_UNDEFINED_OBJECT,
            format!("capture instance \"{name}\" does not exist, or you may not read it"),
        )
        .sql_server(22981)
        .hint("See yours with sys.sp_cdc_help_change_data_capture.")
    })
}

pub fn columns(call: &Call) -> Result<ResultSet> {
    let sql = "SELECT * FROM cdc_internal.mssql_column_help WHERE capture_instance OPERATOR(pg_catalog.=) $1 ORDER BY column_ordinal";
    ResultSet::of_query(call, sql, &[&named_instance(call)?.name])
}

pub fn ddl_history(call: &Call) -> Result<ResultSet> {
    let sql = "SELECT source_schema, source_table, capture_instance, required_column_update, ddl_command, ddl_lsn, ddl_time
               FROM cdc_internal.mssql_ddl_help WHERE capture_instance OPERATOR(pg_catalog.=) $1 ORDER BY rsid";
    ResultSet::of_query(call, sql, &[&named_instance(call)?.name])
}

pub fn jobs(call: &Call) -> Result<ResultSet> {
    access::own_set(22901)?;
    ResultSet::of_query(call, "TABLE cdc_internal.mssql_job_help ORDER BY job_type", &[])
}

/// A column that has been renamed in the source goes by either name.
pub fn column_ordinal(call: &Call) -> Result<Option<i32>> {
    let instance = access::readable_instance(Parameters::of(call))?;
    let Some((instance, given)) = instance.zip(call.get::<String>("column_name")?) else {
        return Ok(None);
    };
    let columns = catalog::column_names(instance.table_id)?;
    let position = |name: String| {
        let own = columns.iter().position(|(own, _)| *own == name);
        own.or_else(|| columns.iter().position(|(_, in_source)| in_source.as_ref() == Some(&name)))
    };
    Ok(arguments::spellings(&given).find_map(position).map(|index| index as i32 + 1))
}

/// As JSON.
pub fn scans(_: &Call) -> Result<String> {
    if !role::acts_for(role::DATABASE_OWNER) && !role::acts_for(role::MONITOR) {
        return Err(Error::denied("permission denied to see the state of change data capture")
            .sql_server(297)
            .hint("Be the database's owner, or a member of pg_monitor."));
    }
    Ok(serde_json::to_string(&sets::of_instances()?.map_or(Vec::new(), |set| scans::of(set.id)))?)
}
