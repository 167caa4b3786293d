//! The event triggers: they report DDL on sources, and refuse DDL that would blind capture or break
//! a change table.

use super::instances;
use super::sources::{self, Hints};
use crate::catalog::sets::Vendor;
use crate::catalog::sources::{self as known, Dropped};
use crate::catalog::tables::{self, ChangeTable};
use crate::catalog::{self, serving, sets, subscriptions};
use crate::change::{Contents, Event, Operation};
use crate::pg::call::Call;
use crate::pg::event::Command;
use crate::pg::{Error, Local, Oid, Result, SqlState, relation, role};
use crate::store::{self, definition, follow, footing, functions};
use crate::worker::adoption;
use crate::worker::waiting::RESUME_HINT;

/// `AT_REWRITE_DEFAULT_VAL` and `AT_REWRITE_COLUMN_REWRITE`.
const REWRITES_FOR_DEFAULT: i32 = 2;
const REWRITES_COLUMN: i32 = 4;

/// The tables that the running ALTER TABLE has rewritten, each with the server's reasons.
static REWRITTEN: Local<Vec<(Oid, i32)>> = Local::new(Vec::new());

pub fn operation_name(call: &Call) -> Result<Option<String>> {
    Ok(call.get::<i32>("ddloper")?.map(|code| {
        let known = Operation::NAMES.iter().find(|(operation, _)| *operation as i32 == code);
        // The misspelling is Oracle's.
        known.map_or("Invalid value for DDLOPR$", |(_, name)| name).to_owned()
    }))
}

pub fn on_event(command: &Command) -> Result<()> {
    if store::runs_own_ddl() {
        return Ok(());
    }
    if command.event == "ddl_command_end" && command.tag == "CREATE TRIGGER" {
        refuse_imitation()?;
    }
    if command.event == "ddl_command_end" && command.adds_a_default() {
        crate::apply::ddl::take_initial_values()?;
    }
    if !adoption::ensure_unless_restored()? {
        return refuse_unless_restoring(command);
    }
    match command.event.as_str() {
        "ddl_command_start" => on_start(command),
        "ddl_command_end" if command.tag == "CREATE TRIGGER" => {
            footing::defend(&known::touched_tables()?)
        }
        "ddl_command_end" if command.tag.ends_with("PUBLICATION") => {
            serving::prune()?.into_iter().try_for_each(sources::release)?;
            footing::defend(&known::all_members()?)
        }
        _ if !tables::exist()? => Ok(()),
        "table_rewrite" => {
            let rewrite = known::rewritten_table()?;
            REWRITTEN.with(|rewritten| rewritten.push(rewrite));
            Ok(())
        }
        "sql_drop" => on_drop(command),
        _ => on_end(command),
    }
}

/// Until a restored catalog is adopted, refuses the DDL on our tables that no restore runs, and that
/// adoption could not tell from its result.
fn refuse_unless_restoring(command: &Command) -> Result<()> {
    let touched = match command.event.as_str() {
        "sql_drop" => known::dropped()?.iter().map(|object| object.relation).collect(),
        "table_rewrite" => vec![known::rewritten_table()?.0],
        "ddl_command_end" if command.renames() => {
            [known::touched_tables()?, known::renamed()?].concat()
        }
        _ => return Ok(()),
    };
    match known::containing(&touched)?.is_empty() && tables::owning(&touched)?.is_empty() {
        true => Ok(()),
        false => Err(Error::wrong_state("capture has not been resumed since the database was restored")
            .detail("Until it is, captured tables and change tables cannot be dropped, renamed or rewritten.")
            .hint(RESUME_HINT)),
    }
}

/// A superuser may be restoring a dump.
fn refuse_imitation() -> Result<()> {
    match known::imitated_trigger()? {
        Some(name) if !role::acts_for(role::BOOTSTRAP_SUPERUSER) => Err(Error::denied(format!(
            "trigger \"{name}\" has a name or a function that is reserved for pg_cdc"
        ))
        .hint("Choose a name that does not start with cdc$, and call nothing in cdc_internal.")),
        _ => Ok(()),
    }
}

/// Nobody would be left to remove them, and they would hold the sources' WAL for ever.
fn refuse_if_remote_slots() -> Result<()> {
    for leftover in catalog::remote::leftovers()? {
        let message =
            format!("replication slot \"{}\" has yet to be removed from its source", leftover.slot);
        match leftover.error {
            Some(cause) => Error::remark(message).detail(cause).warn(),
            None => {
                return Err(
                    Error::wrong_state(message).hint("Commit the drop of its change set first.")
                );
            }
        }
    }
    match sets::all()?.iter().find(|set| set.is_remote) {
        None => Ok(()),
        Some(set) => Err(Error::new(
            SqlState::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST,
            format!("change set \"{}\" has a source on another server", set.name),
        )
        .hint("Drop its change tables, the set and its change source first.")),
    }
}

fn on_start(command: &Command) -> Result<()> {
    REWRITTEN.take();
    let drops_our_owner = command.tag == "DROP OWNED"
        && command.dropped_owners().contains(&catalog::extension_owner()?);
    if command.tag == "DROP EXTENSION" || drops_our_owner {
        // If it is ours, there will be no event afterwards; our slots must go at commit.
        sets::all()?.iter().filter(|set| set.slot_id.is_some()).for_each(sets::ChangeSet::announce);
        if command.drops("pg_cdc") || drops_our_owner {
            refuse_if_remote_slots()?;
        }
    }
    if command.drops("pg_cdc_mssql") && !command.drops("pg_cdc") && sets::of_instances()?.is_some()
    {
        return Err(Error::new(
            SqlState::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST,
            "the database is enabled for change data capture",
        )
        .hint("Call sys.sp_cdc_disable_db first."));
    }
    if command.drops("pg_cdc_streams")
        && !command.drops("pg_cdc")
        && let Some(process) = catalog::processes::all()?.first()
    {
        return Err(Error::new(
            SqlState::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST,
            format!("{process} needs the extension"),
        )
        .hint("Drop the processes first, with cdc_streams_adm.remove_queue and cascade => true."));
    }
    let indexes = command.dropped_indexes();
    for table in catalog::instances::indexed_tables(&indexes)? {
        instances::defend_keys(table, &indexes)?;
    }
    follow::let_go_of(&command.dropped_types())?;
    // The partition is out as soon as the statement's first transaction commits, and the statement
    // may never get to its end.
    if let Some(partition) = command.concurrently_detached() {
        for source in
            known::containing(&[partition])?.into_iter().filter(|source| *source != partition)
        {
            sources::report(source, Operation::DetachPartition, Contents::PartitionRemoved)?;
        }
    }
    Ok(())
}

fn on_end(command: &Command) -> Result<()> {
    let named = known::touched_tables()?;
    if named.is_empty() && !command.tag.starts_with("ALTER") {
        return Ok(());
    }
    for table in tables::owning(&[named.as_slice(), &known::parents(&named)?].concat())? {
        if command.retypes_columns() || !definition::is_intact(&table)? {
            return Err(refuse_alteration(&table));
        }
        definition::align_owners(&table)?;
    }

    let reached = known::trees(&named)?;
    let renamed = if command.renames() || command.tag == "ALTER EXTENSION" {
        known::renamed()?
    } else {
        Vec::new()
    };
    let mut affected = known::containing(&reached)?;
    affected.extend(renamed.iter().filter(|source| !affected.contains(source)).collect::<Vec<_>>());
    let rewritten = REWRITTEN.take();
    for source in affected {
        let members = known::members(source)?;
        let was_rewritten = |reason| {
            rewritten
                .iter()
                .any(|(table, reasons)| reasons & reason != 0 && members.contains(table))
        };
        let is_renamed = renamed.contains(&source);
        if let Some(name) = relation::name_of(source).filter(|_| is_renamed) {
            known::save_name(source, &name)?;
        }
        let hints = Hints {
            is_named: command.tag == "ALTER TABLE"
                && named.iter().any(|table| members.contains(table)),
            is_renamed,
            recomputed: if was_rewritten(REWRITES_COLUMN) {
                command.recomputed_columns()
            } else {
                Vec::new()
            },
            has_using_clause: command.has_using_clause(),
            // A rewrite for any reason leaves no record of what a default has given.
            fills_new_columns: was_rewritten(if command.adds_a_default() {
                !0
            } else {
                REWRITES_FOR_DEFAULT
            }),
            has_reported_detach: command.concurrently_detached().is_some(),
        };
        sources::review(source, &hints)?;
    }
    footing::defend(&[reached, known::parents(&named)?].concat())?;
    for source in known::take_displaced()? {
        sources::report(source, Operation::Displace, Contents::Unknown)?;
    }
    super::tracking::take_in(&named)?;
    super::coverage::follow(command, &named)
}

fn refuse_alteration(table: &ChangeTable) -> Error {
    Error::new(
        SqlState::ERRCODE_WRONG_OBJECT_TYPE,
        format!("cannot change the columns or the segments of change table {}", relation::display(table.relation)),
    )
    .hint(match table.vendor {
        Vendor::Oracle | Vendor::Streams => "Use cdc_publish.alter_change_table to change its columns, and cdc_publish.purge_change_table to remove rows.",
        Vendor::SqlServer => "Enable another capture instance for other columns, and use sys.sp_cdc_cleanup_change_table to remove rows.",
    })
}

fn on_drop(command: &Command) -> Result<()> {
    let dropped = known::dropped()?;
    if dropped.is_empty() {
        return Ok(());
    }
    let all: Vec<_> = dropped.iter().map(|object| object.relation).collect();
    let (gone, damaged): (Vec<_>, Vec<_>) =
        all.iter().partition(|table| relation::name_of(**table).is_none());
    let bereft = subscriptions::forget_views(&gone)?;
    if command.tag == "DROP OWNED" {
        // Their role is about to go, and they would hold purge back for ever.
        bereft.into_iter().try_for_each(subscriptions::delete)?;
    }
    known::forget_identities(&gone)?;

    for table in tables::owning(&all)? {
        on_change_table_drop(command, &table, &dropped)?;
    }
    for source in known::containing(&all)? {
        if gone.contains(&source) {
            sources::report(source, Operation::Drop, Contents::Unknown)?;
            let orphans = instances::of_source(source)?;
            known::remove(source)?;
            orphans.iter().try_for_each(instances::remove_with_source)?;
        } else if command.tag != "ALTER TABLE" {
            sources::review(source, &Hints::default())?;
        }
    }
    footing::defend(&damaged)
}

/// A change table can go along with its schema or its owner, and a column along with its type.
fn on_change_table_drop(command: &Command, table: &ChangeTable, dropped: &[Dropped]) -> Result<()> {
    let own = || dropped.iter().filter(|object| object.relation == table.relation);
    if own().any(|object| object.is_whole) {
        if command.tag == "DROP TABLE" {
            return Err(Error::new(
                SqlState::ERRCODE_WRONG_OBJECT_TYPE,
                "a change table cannot be dropped with DROP TABLE",
            )
            .oracle(31496)
            .hint(match table.vendor {
                Vendor::Oracle | Vendor::Streams => "Use cdc_publish.drop_change_table.",
                Vendor::SqlServer => "Use sys.sp_cdc_disable_table.",
            }));
        }
        return super::tables::forget(table);
    }
    if command.tag != "ALTER TABLE" {
        table.announce();
        own()
            .filter_map(|object| object.column.as_deref())
            .try_for_each(|column| tables::remove_column(table.id, column))?;
        if own().any(|object| object.column.is_some()) {
            functions::rebuild_around(table, true, || Ok(()))?;
        }
    }
    if let Some(source) = table
        .live_source()
        .filter(|_| command.tag != "ALTER TABLE" && own().any(|object| object.column.is_some()))
    {
        sources::send(Event {
            only_table: Some(table.id),
            ..sources::describe(source, Operation::Skip, Contents::Unknown)
        })?;
    }
    match catalog::segments::are_intact(table.id, table.relation)? {
        true => Ok(()),
        false => Err(refuse_alteration(table).oracle(31496)),
    }
}
