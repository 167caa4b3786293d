//! Enabling and disabling tables.

use super::arguments::{self, Parameters};
use super::{SUCCESS, access, jobs};
use crate::catalog::instances::{self, Index, Instance};
use crate::catalog::sets::{self, Vendor};
use crate::catalog::sources as known;
use crate::catalog::tables::{self, ChangeTable};
use crate::pg::call::Call;
use crate::pg::lock::{self, Mode};
use crate::pg::relation::{self, Relation};
use crate::pg::row::Column;
use crate::pg::text::{self, MAX_NAME_LENGTH, QualifiedName, quote_identifier};
use crate::pg::{Error, Oid, Result, SqlState, Timestamp, error, role};
use crate::publish::tables::Request;
use crate::publish::{self, sources};
use crate::store::definition::{self, NewColumn};
use crate::store::functions::SCHEMA;
use crate::store::layout::Control;
use crate::store::positions::Clock;
use crate::store::{self, footing, functions};
use crate::worker::waiting;

const MOST_PER_TABLE: usize = 2;
/// What a table can have, less the metadata columns.
const MOST_COLUMNS: usize = 1600 - 6;
const LONGEST_NAME: usize = MAX_NAME_LENGTH - functions::ALL_CHANGES.len();
/// The default of `role_name`, which may be NULL but may not be left out.
const NOT_GIVEN: &str = "(required)";

pub fn find_source(name: &QualifiedName) -> Result<Oid> {
    if name.schema == SCHEMA {
        return Err(Error::invalid(format!("a table in schema \"{SCHEMA}\" cannot be captured"))
            .sql_server(22974)
            .hint("Capture one of the application's tables."));
    }
    sources::find(name).map_err(|error| match error.state {
        SqlState::ERRCODE_INVALID_SCHEMA_NAME | SqlState::ERRCODE_UNDEFINED_TABLE => {
            error.sql_server(22931)
        }
        _ => error,
    })
}

pub fn not_enabled(source: &QualifiedName) -> Error {
    Error::wrong_state(format!("table {source} is not enabled for change data capture"))
        .sql_server(22985)
        .hint("See the enabled tables in cdc.change_tables.")
}

fn instance_name(parameters: Parameters, source: &QualifiedName) -> Result<String> {
    let given = parameters.name("capture_instance", 22932).map_err(|error| match error.state {
        SqlState::ERRCODE_NAME_TOO_LONG => {
            too_long(&parameters.text("capture_instance").unwrap_or_default())
        }
        _ => error,
    })?;
    let name = given.unwrap_or_else(|| format!("{}_{}", source.schema, source.name));
    if text::to_server(&name).len() > LONGEST_NAME {
        return Err(too_long(&name));
    }
    if name.eq_ignore_ascii_case("all") {
        return Err(Error::invalid("a capture instance cannot be called \"all\"")
            .sql_server(22932)
            .hint("sys.sp_cdc_disable_table takes that for every instance. Choose another name."));
    }
    let is_taken =
        instances::find(&name)?.is_some() || relation::find_qualified(&table_name(&name)).is_some();
    match is_taken {
        false => Ok(name),
        true => Err(Error::new(
            SqlState::ERRCODE_DUPLICATE_OBJECT,
            format!("capture instance \"{name}\" already exists"),
        )
        .sql_server(22926)
        .hint("Pass another capture_instance.")),
    }
}

fn too_long(name: &str) -> Error {
    Error::new(
        SqlState::ERRCODE_NAME_TOO_LONG,
        format!("capture instance name \"{name}\" is too long"),
    )
    .sql_server(22927)
    .hint(format!(
        "Pass a capture_instance of at most {LONGEST_NAME} bytes, so that its functions' names fit."
    ))
}

fn table_name(instance: &str) -> QualifiedName {
    QualifiedName { schema: SCHEMA.to_owned(), name: format!("{instance}_ct") }
}

fn gating_role(parameters: Parameters) -> Result<Option<String>> {
    match parameters.raw::<String>("role_name")?.as_deref().map(str::trim_ascii) {
        Some(NOT_GIVEN) => Err(Error::new(
            SqlState::ERRCODE_NULL_VALUE_NOT_ALLOWED,
            "parameter \"role_name\" must be given",
        )
        .sql_server(201)
        .hint("Pass the role that readers must be members of, or role_name => NULL for none.")),
        Some("") => Err(Error::invalid("parameter \"role_name\" is empty")
            .sql_server(22907)
            .hint("Pass a role's name, or NULL for none.")),
        _ => parameters.name("role_name", 22938),
    }
}

fn create_role(name: &str) -> Result<()> {
    let create = format!("CREATE ROLE {}", quote_identifier(name));
    error::catch(|| store::run_ddl(role::current(), &create)).map_err(|cause| {
        Error::new(cause.state, format!("could not create gating role \"{name}\": {cause}"))
            .sql_server(22938)
            .hint(format!("Choose another, or have a superuser run: {create};"))
    })
}

/// SQL Server's default filegroup is the database's own tablespace.
fn tablespace(parameters: Parameters) -> Result<Option<String>> {
    match parameters.name("filegroup_name", 22973)? {
        Some(name) if relation::has_tablespace(&name) => Ok(Some(name)),
        Some(name) if name != "primary" => Err(Error::new(
            SqlState::ERRCODE_UNDEFINED_OBJECT,
            format!("tablespace \"{name}\" does not exist"),
        )
        .sql_server(22973)
        .hint("Pass a tablespace as the filegroup_name, or NULL for the default.")),
        _ => Ok(None),
    }
}

/// The named index, or else the primary key.
fn key_index(source: Oid, name: Option<&str>) -> Result<Option<Index>> {
    let mut all = instances::indexes(source)?.into_iter();
    let Some(name) = name else { return Ok(all.find(|index| index.is_primary)) };
    let refuse = |state, problem: &str, number| {
        Err(Error::new(state, format!("index \"{name}\" of table {} {problem}", relation::display(source)))
            .sql_server(number)
            .hint("Name a unique index of the table's, on columns that are NOT NULL, with no expression or condition."))
    };
    match all.find(|index| index.name == name) {
        None => refuse(SqlState::ERRCODE_UNDEFINED_OBJECT, "does not exist", 22928),
        Some(index) if !index.is_unique => {
            refuse(SqlState::ERRCODE_WRONG_OBJECT_TYPE, "is not a key", 22929)
        }
        Some(index) if index.is_nullable => {
            refuse(SqlState::ERRCODE_WRONG_OBJECT_TYPE, "has a column that can be NULL", 22838)
        }
        index => Ok(index),
    }
}

/// Locks out the source's writers, and gives the columns to capture in the source's order.
fn lock_source(parameters: Parameters, source: Oid) -> Result<Vec<Column>> {
    let (caller, name) = (role::current(), relation::display(source));
    if !role::may_add_trigger(caller, source) {
        return Err(Error::denied(format!("permission denied for table {name}"))
            .detail("A capture instance refuses TRUNCATE and some DDL on its source.")
            .hint(format!(
                "Have the table's owner run: GRANT TRIGGER ON {name} TO {};",
                role::quoted_name(caller)
            )));
    }
    footing::with_lock_timeout(source, || {
        lock::relation(source, Mode::AccessShare);
        Ok(())
    })?;
    let available = Relation::open(source).map(|open| open.columns()).unwrap_or_default();
    lock::release_relation(source, Mode::AccessShare);
    let list = parameters.column_list(&available)?;
    let mut columns = Request { source, list, controls: Vec::new(), is_synchronous: false }
        .lock_source(caller)?
        .columns;
    columns.sort_by_key(|column| column.number);
    if columns.len() > MOST_COLUMNS {
        return Err(Error::new(
            SqlState::ERRCODE_TOO_MANY_COLUMNS,
            format!("a capture instance can have at most {MOST_COLUMNS} columns"),
        )
        .sql_server(22925)
        .hint("Divide the table's columns between two instances, with captured_column_list."));
    }
    match columns.iter().find(|column| Vendor::SqlServer.control(&column.name).is_some()) {
        None => Ok(columns),
        Some(column) => Err(Error::new(
            SqlState::ERRCODE_RESERVED_NAME,
            format!("\"{}\" is the name of a metadata column", column.name),
        )
        .sql_server(22975)
        .hint("Pass the other columns as the captured_column_list, or rename this one.")),
    }
}

/// Net changes need the key's columns. Without them, a key is of use only if it is captured.
fn check_key(
    key: Option<Index>,
    columns: &[Column],
    supports_net_changes: bool,
) -> Result<Option<Index>> {
    let is_captured = |key: &Index| {
        key.columns.iter().all(|number| columns.iter().any(|column| column.number == *number))
    };
    match key {
        Some(key) if is_captured(&key) => Ok(Some(key)),
        _ if !supports_net_changes => Ok(None),
        Some(key) => {
            Err(Error::invalid(format!("net changes need every column of index \"{}\"", key.name))
                .sql_server(22943)
                .hint("Add them to the captured_column_list, or pass supports_net_changes => 0."))
        }
        None => Err(Error::wrong_state("net changes need a key, and the table has no primary key")
            .sql_server(22939)
            .hint("Pass the index_name of a unique index, or supports_net_changes => 0.")),
    }
}

fn layout(columns: Vec<Column>) -> Vec<NewColumn> {
    use Control::{CommandId, EndLsn, OperationNumber, Seqval, StartLsn, UpdateMask};
    let first = [StartLsn, EndLsn, Seqval, OperationNumber, UpdateMask].map(NewColumn::Control);
    first
        .into_iter()
        .chain(columns.into_iter().map(NewColumn::Data))
        .chain([NewColumn::Control(CommandId)])
        .collect()
}

pub fn enable(call: &Call) -> Result<i32> {
    let parameters = Parameters::of(call);
    let source_name = parameters.source()?;
    let (role_name, tablespace) = (gating_role(parameters)?, tablespace(parameters)?);
    let index_name = parameters.name("index_name", 22928)?;
    let net_changes = parameters.bit("supports_net_changes")?;
    let allows_switch = parameters.bit("allow_partition_switch")?.unwrap_or(false);
    if parameters.bit("enable_extended_ddl_handling")? == Some(true) {
        return Err(Error::unsupported("enable_extended_ddl_handling is not available").hint(
            "Pass 0, and enable a second capture instance when the table has gained columns.",
        ));
    }

    let mut set = sets::lock(access::own_set(22901)?.id, Mode::Exclusive)?;
    publish::gaps::check_uninterrupted(&set)?;
    let source = find_source(&source_name)?;
    if publish::instances::of_source(source)?.len() >= MOST_PER_TABLE {
        return Err(Error::new(
            SqlState::ERRCODE_PROGRAM_LIMIT_EXCEEDED,
            format!("table {source_name} already has two capture instances"),
        )
        .sql_server(22962)
        .hint("Disable one of them first, with sys.sp_cdc_disable_table."));
    }
    let name = instance_name(parameters, &source_name)?;
    if tables::in_set(set.id)?.is_empty() {
        set = jobs::add_missing(set)?;
    }
    publish::tables::claim_slot(&mut set)?;
    let columns = lock_source(parameters, source)?;
    let key = key_index(source, index_name.as_deref())?;
    let supports_net_changes = net_changes.unwrap_or(key.is_some());
    let key = check_key(key, &columns, supports_net_changes || index_name.is_some())?;
    role_name.as_deref().filter(|gate| role::find(gate).is_none()).map_or(Ok(()), create_role)?;

    let mut table = ChangeTable {
        source: Some(source),
        skips_unchanged: true,
        allows_switch,
        key_columns: key.as_ref().map(|key| key.columns.clone()).unwrap_or_default(),
        ..ChangeTable::new(&set)
    };
    definition::create(
        &mut table,
        &table_name(&name),
        &source_name,
        &layout(columns),
        tablespace.as_deref(),
    )?;
    let (low, index_name) =
        (Clock::from(&table).cscn(table.start_position), key.map(|key| key.name));
    instances::insert(&Instance {
        table_id: table.id,
        relation: table.relation,
        source: table.source,
        name,
        supports_net_changes,
        role_name,
        index_name,
        tablespace,
        low,
        start: low,
        is_starting: false,
        created: Timestamp::now(),
    })?;
    functions::create(&table)?;
    sources::adopt(source)?;

    if allows_switch && known::members(source)?.len() > 1 {
        Error::remark(format!("the rows of partitions that are attached to {source_name} or leave it will not be captured"))
            .sql_server(22855)
            .warn();
    }
    if !set.is_enabled {
        waiting::stop_error(&set)?
            .unwrap_or_else(|| waiting::disabled_error(&set))
            .without_oracle()
            .warn();
    }
    Ok(SUCCESS)
}

pub fn disable(call: &Call) -> Result<i32> {
    let parameters = Parameters::of(call);
    let (source_name, given) = (parameters.source()?, parameters.text("capture_instance")?);
    sets::lock(access::own_set(22901)?.id, Mode::Exclusive)?;
    let mut all = publish::instances::of_source(find_source(&source_name)?)?;
    if all.is_empty() {
        return Err(not_enabled(&source_name));
    }
    if !given.eq_ignore_ascii_case("all") {
        let named = arguments::find_instance(&given)?.map(|instance| instance.table_id);
        all.retain(|table| Some(table.id) == named);
    }
    if all.is_empty() {
        return Err(Error::new(
            SqlState::ERRCODE_UNDEFINED_OBJECT,
            format!("table {source_name} has no capture instance \"{given}\""),
        )
        .sql_server(22960)
        .hint("Pass one that sys.sp_cdc_help_change_data_capture lists for it, or 'all'."));
    }
    all.iter().try_for_each(|table| publish::instances::remove(table, false)).map(|()| SUCCESS)
}
