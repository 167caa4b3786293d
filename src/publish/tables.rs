//! Creating, altering and dropping change tables.

use super::{columns, remote_tables, sources};
use crate::arguments::{Arguments, Family, ListItem};
use crate::catalog::sets::{self, ChangeSet, Vendor};
use crate::catalog::tables::{self, ChangeTable, OnContentChange};
use crate::catalog::{self, loads, subscriptions};
use crate::pg::call::Call;
use crate::pg::datum::Keyword;
use crate::pg::lock::{self, Mode};
use crate::pg::relation::{self, Relation};
use crate::pg::row::Column;
use crate::pg::text::{QualifiedName, quote_identifier};
use crate::pg::{Error, Oid, Result, SqlState, role, xact};
use crate::store::definition::{self, NewColumn};
use crate::store::layout::Control;
use crate::store::positions::Clock;
use crate::store::{self, footing, rights};
use crate::subscribe::lookup;
use crate::worker::prerequisites;

/// What a publisher asks to have captured.
pub struct Request {
    pub source: Oid,
    pub list: Option<Vec<ListItem>>,
    pub controls: Vec<Control>,
    pub is_synchronous: bool,
}

/// The source's part in a [`Request`].
pub struct Selection {
    pub columns: Vec<Column>,
    pub key_columns: Vec<i16>,
}

impl Request {
    /// Checks the request against the source, and locks out the source's writers until commit, so
    /// that no transaction is captured by half.
    pub fn lock_source(&self, publisher: Oid) -> Result<Selection> {
        // Someone who is going to be refused must not hold the application up first.
        let mode = footing::with_lock_timeout(self.source, || {
            lock::relation(self.source, Mode::AccessShare);
            self.select(publisher)?;
            let mode = footing::lock_needed(self.source, self.is_synchronous)?;
            lock::release_relation(self.source, Mode::AccessShare);
            Ok(mode)
        })?;
        footing::with_lock_timeout(self.source, || relation::lock_tree(self.source, mode))?;
        footing::lock_needed(self.source, self.is_synchronous)?;
        self.select(publisher)
    }

    /// What the request takes of a table's columns and its key.
    pub fn select_from(
        &self,
        table: &str,
        available: Vec<Column>,
        key: Option<Vec<i16>>,
    ) -> Result<Selection> {
        let columns = columns::select(table, available, self.list.as_deref())?;
        let key_columns = match self.controls.contains(&Control::RowId) {
            false => Vec::new(),
            true => key.ok_or_else(|| {
                Error::wrong_state(format!("row_id needs a key, and table {table} has none"))
                    .oracle(31409)
                    .hint("Give the table a primary key, or pass row_id => 'N'.")
            })?,
        };
        Ok(Selection { columns, key_columns })
    }

    fn select(&self, publisher: Oid) -> Result<Selection> {
        let table = relation::display(self.source);
        let available =
            Relation::open(self.source).ok_or_else(|| lookup::no_such_source(&table))?.columns();
        let selection =
            self.select_from(&table, available, catalog::sources::key_columns(self.source)?)?;
        let read = selection
            .columns
            .iter()
            .map(|column| column.number)
            .chain(selection.key_columns.iter().copied());
        rights::check(
            publisher,
            self.source,
            (!self.controls.contains(&Control::SourceColmap)).then_some(read),
        )?;
        // Whoever owns a synchronous change table can slow down or fail the source's writers.
        if self.is_synchronous && !role::may_add_trigger(publisher, self.source) {
            let publisher = role::quoted_name(publisher);
            return Err(Error::denied(format!("permission denied for table {table}"))
                .detail("Synchronous capture puts triggers on the source.")
                .hint(format!(
                    "Have the table's owner run: GRANT TRIGGER ON {table} TO {publisher};"
                )));
        }
        Ok(selection)
    }
}

fn owner_schema(name: &str) -> Result<Oid> {
    relation::find_schema(name).ok_or_else(|| {
        Error::new(
            SqlState::ERRCODE_INVALID_SCHEMA_NAME,
            format!("schema \"{name}\" does not exist"),
        )
        .detail("The parameter \"owner\" names the change table's schema.")
        .oracle(31422)
        .hint(format!(
            "Create it with: CREATE SCHEMA {} AUTHORIZATION {};",
            quote_identifier(name),
            role::quoted_name(role::current())
        ))
    })
}

fn table_name(arguments: Arguments) -> Result<QualifiedName> {
    Ok(QualifiedName {
        schema: arguments.name("owner")?,
        name: arguments.name("change_table_name")?,
    })
}

fn check_new_name(name: &QualifiedName) -> Result<()> {
    if relation::is_system_schema(&name.schema) {
        return Err(Error::denied(format!(
            "a change table cannot be in schema \"{}\"",
            name.schema
        ))
        .oracle(31447)
        .hint("Pass a schema of your own as the owner."));
    }
    lookup::check_may_create(owner_schema(&name.schema)?, &name.schema)?;
    match relation::find_qualified(name) {
        None => Ok(()),
        Some(_) => Err(Error::new(
            SqlState::ERRCODE_DUPLICATE_TABLE,
            format!("relation {name} already exists"),
        )
        .oracle(31438)
        .hint("Choose another name for the change table.")),
    }
}

pub fn create(call: &Call) -> Result<()> {
    let arguments = Arguments::new(call, Family::Table);
    let name = table_name(arguments)?;
    let set_name = arguments.name("change_set_name")?;
    let source_name = QualifiedName {
        schema: arguments.name("source_schema")?,
        name: arguments.name("source_table")?,
    };
    let list = arguments.column_choice("column_type_list")?;
    let images = [("OLD", (true, false)), ("NEW", (false, true)), ("BOTH", (true, true))];
    let (keeps_old, keeps_new) =
        arguments.keyword("capture_values", &images, 31451)?.unwrap_or((true, true));
    let controls = columns::flagged_controls(arguments, &["rs_id"])?;
    let options = arguments.options()?;
    let skips_unchanged = arguments.is_on("skip_unchanged")?;
    let initial_load = arguments.is_on("initial_load")?;
    let on_content_change = on_content_change(arguments)?.unwrap_or(OnContentChange::Mark);

    let set = lookup::set(&set_name, 31415)?;
    let mut set = match set.publisher {
        Some(_) => super::tracking::lock_for_adding(&set)?,
        None => set,
    };
    lookup::check_not_ended(&set)?;
    super::gaps::check_uninterrupted(&set)?;
    columns::check_controls(&controls, set.is_synchronous)?;
    check_new_name(&name)?;
    let mut request =
        Request { source: Oid::INVALID, list, controls, is_synchronous: set.is_synchronous };
    let (source, remote_source, Selection { columns, key_columns }) = if set.is_remote {
        let (source, selection) = remote_tables::add(&mut set, &source_name, &request)?;
        (None, Some(source), selection)
    } else {
        request.source = sources::find(&source_name)?;
        if !set.is_synchronous {
            claim_slot(&mut set)?;
        }
        (Some(request.source), None, request.lock_source(role::current())?)
    };

    let controls = Control::fixed(set.is_synchronous)
        .into_iter()
        .chain(request.controls)
        .map(NewColumn::Control);
    let columns: Vec<_> = controls.chain(columns.into_iter().map(NewColumn::Data)).collect();
    let mut table = ChangeTable {
        source,
        remote_source,
        keeps_old,
        keeps_new,
        skips_unchanged,
        on_content_change,
        has_all_columns: request.list.is_none(),
        key_columns,
        storage_parameters: options.storage_parameters,
        ..ChangeTable::new(&set)
    };
    definition::create(&mut table, &name, &source_name, &columns, options.tablespace.as_deref())?;
    if initial_load {
        loads::request(&table, true, Some(Clock::from(&table).high_water()? + 1))?;
    }
    source.map_or(Ok(()), sources::adopt)
}

fn on_content_change(arguments: Arguments) -> Result<Option<OnContentChange>> {
    arguments.keyword("on_content_change", OnContentChange::ALL, 31409)
}

/// A set holds WAL only while it has tables. Its worker makes the slot once we have committed.
pub fn claim_slot(set: &mut ChangeSet) -> Result<()> {
    prerequisites::check_settings()?;
    if set.slot_id.is_some() {
        return Ok(());
    }
    prerequisites::check_free_slot()?;
    set.slot_id = Some(xact::top_id() as i64);
    sets::update(set)
}

/// Finds a change table that the caller owns.
pub fn find_own(arguments: Arguments, not_a_change_table: u32) -> Result<ChangeTable> {
    let name = table_name(arguments)?;
    let missing = |what: &str, state, oracle| {
        Error::new(state, format!("{name} {what}"))
            .oracle(oracle)
            .hint("See the change tables in cdc_dictionary.change_tables.")
    };
    let relation = relation::find(owner_schema(&name.schema)?, &name.name)
        .ok_or_else(|| missing("does not exist", SqlState::ERRCODE_UNDEFINED_TABLE, 31421))?;
    let table = tables::owning(&[relation])?.pop().filter(|table| table.relation == relation);
    let table = table.ok_or_else(|| {
        missing("is not a change table", SqlState::ERRCODE_WRONG_OBJECT_TYPE, not_a_change_table)
    })?;
    lookup::check_vendor(table.vendor, &name.to_string())?;
    let owner = store::owner_of(relation)?;
    match role::acts_for(owner) {
        true => Ok(table),
        false => Err(Error::denied(format!("must be owner of change table {name}"))
            .hint(format!("Act as role {}.", role::quoted_name(owner)))),
    }
}

/// Locks the table against purges and new subscriptions, and reads it again.
pub fn lock_definition(table: &ChangeTable) -> Result<ChangeTable> {
    table.key().lock(Mode::Exclusive);
    tables::find(table.id)?
        .ok_or_else(|| Error::wrong_state("the change table has been dropped").oracle(31421))
}

pub fn alter(call: &Call) -> Result<()> {
    let arguments = Arguments::new(call, Family::Table);
    let is_adding = arguments.keyword("operation", &[("ADD", true), ("DROP", false)], 31454)?;
    let list = arguments.column_list("column_list")?.unwrap_or_default();
    let controls = columns::flagged_controls(arguments, &[])?;
    let on_content_change = on_content_change(arguments)?;
    let skips_unchanged = arguments.flag("skip_unchanged")?;
    let mut table = lock_definition(&find_own(arguments, 31421)?)?;
    table.skips_unchanged = skips_unchanged.unwrap_or(table.skips_unchanged);
    table.on_content_change = on_content_change.unwrap_or(table.on_content_change);
    let has_option = on_content_change.is_some() || skips_unchanged.is_some();
    if has_option && list.is_empty() && controls.is_empty() {
        return tables::update(&table);
    }
    let is_adding = arguments.required("operation", is_adding)?;
    list.iter().try_for_each(|item| columns::refuse_control(&item.name))?;
    let listed = list.iter().map(|item| item.name.as_str());
    let names: Vec<String> =
        controls.iter().map(|control| control.name()).chain(listed).map(str::to_owned).collect();
    if is_adding {
        refuse_orphans(&table, &names)?;
    }
    check_alteration(&table, &names, is_adding)?;

    if is_adding {
        columns::check_controls(&controls, table.is_synchronous)?;
        let source = table
            .live_source()
            .or(table.remote_source)
            .ok_or_else(|| lookup::no_such_source("of this change table"))?;
        let request =
            Request { source, list: Some(list), controls, is_synchronous: table.is_synchronous };
        let selection = match table.remote_source {
            Some(_) => {
                remote_tables::extend(&super::sets::lock_own(&sets::get(table.set_id)?)?, &request)?
            }
            None => request.lock_source(store::owner_of(table.relation)?)?,
        };
        definition::lock(&table)?;
        if request.controls.contains(&Control::RowId) {
            table.key_columns = selection.key_columns;
        }
        let controls = request.controls.into_iter().map(NewColumn::Control);
        let columns: Vec<_> =
            controls.chain(selection.columns.into_iter().map(NewColumn::Data)).collect();
        definition::add_columns(&table, &columns, Clock::from(&table).high_water()?.max(1))?;
    } else {
        lock_for_release(&table)?;
        let dropped =
            tables::columns(table.id)?.into_iter().filter(|column| names.contains(&column.name));
        table.excluded_columns.extend(dropped.filter_map(|column| column.source_number));
        if controls.contains(&Control::RowId) {
            table.key_columns.clear();
        }
        definition::drop_columns(&table, &names)?;
    }
    tables::update(&table)?;
    table.live_source().map_or(Ok(()), sources::adopt)
}

/// A column that the source has dropped and added again is another one.
fn refuse_orphans(table: &ChangeTable, names: &[String]) -> Result<()> {
    let Some(source) = table.live_source() else { return Ok(()) };
    lock::relation(source, Mode::AccessShare);
    let now = Relation::open(source).map(|source| source.columns()).unwrap_or_default();
    lock::release_relation(source, Mode::AccessShare);
    for known in tables::columns(table.id)?.iter().filter(|known| names.contains(&known.name)) {
        let is_gone = known
            .source_number
            .is_some_and(|number| now.iter().all(|column| column.number != number));
        if let Some(successor) = now.iter().find(|column| is_gone && column.name == known.name) {
            return Err(Error::new(
                SqlState::ERRCODE_DUPLICATE_COLUMN,
                format!(
                    "column \"{}\" of change table {} is that of a dropped column",
                    successor.name,
                    relation::display(table.relation)
                ),
            )
            .oracle(31403)
            .hint("Drop it first, with operation => 'DROP'."));
        }
    }
    Ok(())
}

fn check_alteration(table: &ChangeTable, names: &[String], is_adding: bool) -> Result<()> {
    let table_name = relation::display(table.relation);
    let present = tables::columns(table.id)?;
    let is_present = |name: &&String| present.iter().any(|column| column.name == **name);
    match names.iter().find(|name| is_present(name) == is_adding) {
        Some(name) if is_adding => Err(Error::new(
            SqlState::ERRCODE_DUPLICATE_COLUMN,
            format!("change table {table_name} already has column \"{name}\""),
        )
        .oracle(31403)
        .hint("Leave the column out, or pass 'N' for its flag.")),
        Some(name) => Err(Error::new(
            SqlState::ERRCODE_UNDEFINED_COLUMN,
            format!("change table {table_name} has no column \"{name}\""),
        )
        .oracle(31423)
        .hint("Leave the column out, or pass 'N' for its flag.")),
        None if names.is_empty() => {
            Err(Error::invalid(format!("nothing to change in change table {table_name}"))
                .oracle(31455)
                .hint("Give a column_list, or pass 'Y' for a control column's flag."))
        }
        None => Ok(()),
    }
}

/// Locks a table that is to capture less. The source comes first, as it does for the source's
/// writers, and only if something is to be taken off it.
fn lock_for_release(table: &ChangeTable) -> Result<()> {
    if let Some(source) = table.live_source()
        && footing::has_additions(source)?
    {
        footing::with_lock_timeout(source, || relation::lock_tree(source, Mode::AccessExclusive))?;
    }
    definition::lock(table)
}

pub fn remove(call: &Call) -> Result<()> {
    let arguments = Arguments::new(call, Family::Table);
    let force = arguments.is_on("force_flag")?;
    let table = find_own(arguments, 31441)?;
    if !table.is_synchronous {
        sets::lock(table.set_id, Mode::Exclusive)?;
    }
    let table = lock_definition(&table)?;
    if !force && !subscriptions::of_table(table.id)?.is_empty() {
        return Err(Error::new(
            SqlState::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST,
            format!("change table {} has subscribers", relation::display(table.relation)),
        )
        .oracle(31424)
        .hint("Drop their subscriptions first, or pass force_flag => 'Y'."));
    }
    discard(&table, false)
}

/// Drops a change table whose set and definition the caller has locked.
pub fn discard(table: &ChangeTable, cascade: bool) -> Result<()> {
    lock_for_release(table)?;
    definition::remove(table, cascade)?;
    forget(table)
}

/// Ends the capture of a change table that has been dropped.
pub fn forget(table: &ChangeTable) -> Result<()> {
    catalog::tracking::let_go_of(table.id)?;
    tables::delete(table)?;
    if !table.is_synchronous {
        let mut set = sets::lock(table.set_id, Mode::Exclusive)?;
        if tables::in_set(set.id)?.is_empty() {
            if set.vendor == Vendor::SqlServer {
                catalog::instances::clear()?;
            }
            sets::clear_problem(set.id)?;
            sets::give_up_slot(&mut set)?;
            sets::update(&set)?;
        }
    }
    table.live_source().map_or(Ok(()), sources::release)
}
