//! Enabling and disabling a database.

use super::{SUCCESS, access};
use crate::catalog::sets::{self, ChangeSet, NewSet, Vendor};
use crate::catalog::{instances, tables};
use crate::pg::call::Call;
use crate::pg::lock::Mode;
use crate::pg::{Error, Result, SqlState, relation, role};
use crate::publish;
use crate::store::functions::SCHEMA;
use crate::store::run_ddl;
use crate::worker::prerequisites;

const SET: &str = "sql_server";
/// Each shows a view of the extension's.
const METADATA: [&str; 6] = [
    "change_tables",
    "captured_columns",
    "index_columns",
    "ddl_history",
    "lsn_time_mapping",
    "cdc_jobs",
];

fn taken(what: &str) -> Error {
    Error::new(SqlState::ERRCODE_DUPLICATE_OBJECT, format!("{what} already exists"))
        .sql_server(22906)
        .hint("Change data capture needs the name. Rename or drop what has it.")
}

pub fn enable(_: &Call) -> Result<i32> {
    access::check_sysadmin()?;
    match (sets::of_instances()?, relation::find_schema(SCHEMA)) {
        (Some(_), Some(_)) => {
            Error::remark("the database is already enabled for change data capture")
                .sql_server(22905)
                .notice();
            return Ok(SUCCESS);
        }
        (None, Some(_)) => return Err(taken(&format!("schema \"{SCHEMA}\""))),
        (None, None) => create_set()?,
        // Someone has dropped the schema.
        (Some(_), None) => {}
    }
    let mut statements = vec![
        format!("CREATE SCHEMA {SCHEMA}"),
        format!("GRANT USAGE ON SCHEMA {SCHEMA} TO PUBLIC"),
        format!("GRANT CREATE ON SCHEMA {SCHEMA} TO pg_database_owner"),
    ];
    for view in METADATA {
        statements.push(format!("CREATE VIEW {SCHEMA}.{view} AS TABLE cdc_internal.mssql_{view}"));
        statements.push(format!("GRANT SELECT ON {SCHEMA}.{view} TO PUBLIC"));
    }
    statements.iter().try_for_each(|statement| run_ddl(role::current(), statement))?;
    Ok(SUCCESS)
}

fn create_set() -> Result<()> {
    prerequisites::check_settings()?;
    let new = NewSet {
        name: SET,
        source: "hotlog_source",
        publisher: role::DATABASE_OWNER,
        vendor: Vendor::SqlServer,
        is_synchronous: false,
        begin_date: None,
        end_date: None,
        cscn_offset: 0,
    };
    let set = sets::insert(&new)?.ok_or_else(|| taken(&format!("change set \"{SET}\"")))?;
    sets::update(&ChangeSet {
        description: Some("the capture instances in schema cdc".to_owned()),
        notifies: true,
        ..set
    })
}

pub fn disable(_: &Call) -> Result<i32> {
    access::check_sysadmin()?;
    let Some(set) = sets::of_instances()? else {
        Error::remark("the database is not enabled for change data capture")
            .sql_server(22901)
            .notice();
        return Ok(SUCCESS);
    };
    let set = sets::lock(set.id, Mode::Exclusive)?;
    tables::in_set(set.id)?
        .iter()
        .try_for_each(|table| publish::instances::remove(table, false))?;
    instances::clear()?;
    sets::delete(&set)?;
    if relation::find_schema(SCHEMA).is_some() {
        // Not CASCADE: what users have put there, or built on it, is theirs to drop.
        let views = METADATA.map(|view| format!("{SCHEMA}.{view}")).join(", ");
        run_ddl(role::current(), &format!("DROP VIEW IF EXISTS {views}"))?;
        run_ddl(role::current(), &format!("DROP SCHEMA {SCHEMA}"))?;
    }
    Ok(SUCCESS)
}
