//! What DDL may not do to the source of a capture instance, whose rows have no markers to tell of it.

use super::tables::{discard, lock_definition};
use crate::catalog::instances;
use crate::catalog::sets::{self, Vendor};
use crate::catalog::tables::{self, ChangeTable};
use crate::change::{Contents, Event, Operation};
use crate::pg::lock::Mode;
use crate::pg::{Error, Oid, Result, SqlState, error, relation};
use crate::settings;
use crate::store::Target;

const DISABLE_FIRST: &str =
    "call sys.sp_cdc_disable_table first, and load the table anew afterwards";

/// The change tables of a source's instances.
pub fn of_source(source: Oid) -> Result<Vec<ChangeTable>> {
    let all = tables::of_source(source)?.into_iter();
    Ok(all.filter(|table| table.vendor == Vendor::SqlServer).collect())
}

fn name_of(table: &ChangeTable) -> Result<String> {
    Ok(instances::of_table(table.id)?.map(|instance| instance.name).unwrap_or_default())
}

pub fn truncation_refusal(table: Oid) -> Error {
    Error::wrong_state(format!(
        "cannot truncate table {}, since it is enabled for change data capture",
        relation::display(table)
    ))
    .sql_server(4711)
    .hint(format!("Use DELETE. Or {DISABLE_FIRST}."))
}

pub fn refuse_unseen_changes(event: &Event) -> Result<()> {
    if [Operation::Drop, Operation::Skip].contains(&event.operation) {
        return Ok(());
    }
    let all = Target::load_all(|| of_source(event.source))?;
    let Some(target) = all.iter().find(|target| target.changes_contents(event)) else {
        return Ok(());
    };
    let error = Error::wrong_state(format!(
        "this statement could change rows of table {} without capture instance \"{}\" seeing it",
        relation::display(event.source),
        name_of(&target.table)?
    ));
    Err(match (&event.contents, event.operation) {
        (Contents::Recomputed(_), _) => error.hint(format!(
            "Add a column and UPDATE it, or leave out USING and choose a type that rounds nothing. Or {DISABLE_FIRST}."
        )),
        (_, operation) => error
            .sql_server(if operation == Operation::AttachPartition { 22842 } else { 22843 })
            .hint("Attach or detach the partition while it is empty, not CONCURRENTLY, and drop it afterwards. Or enable the table with allow_partition_switch => 1."),
    })
}

/// Fails if one of the source's instances has lost its key, or would without the `leaving` indexes.
pub fn defend_keys(source: Oid, leaving: &[Oid]) -> Result<()> {
    for table in of_source(source)?.iter().filter(|table| !table.key_columns.is_empty()) {
        let holds = |index: &instances::Index| {
            let is_within_key =
                index.columns.iter().all(|column| table.key_columns.contains(column));
            is_within_key && index.is_unique && !index.is_nullable && !leaving.contains(&index.oid)
        };
        if !instances::indexes(source)?.iter().any(holds) {
            let message = format!(
                "capture instance \"{}\" needs the key of table {}",
                name_of(table)?,
                relation::display(source)
            );
            return Err(Error::new(SqlState::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST, message)
                .sql_server(22979)
                .hint(format!("Keep a unique index on its columns, and keep them NOT NULL. Or {DISABLE_FIRST}.")));
        }
    }
    Ok(())
}

pub fn remove(table: &ChangeTable, cascade: bool) -> Result<()> {
    sets::lock(table.set_id, Mode::Exclusive)?;
    discard(&lock_definition(table)?, cascade)
}

/// The application's statement must go on, so views of the instance go too.
pub fn remove_with_source(table: &ChangeTable) -> Result<()> {
    let name = name_of(table)?;
    Error::remark(format!("dropping capture instance \"{name}\" along with its source")).notice();
    error::catch(|| settings::with_lock_timeout(|| remove(table, true))).map_err(|error| match error.state {
        SqlState::ERRCODE_LOCK_NOT_AVAILABLE => Error::new(error.state, format!("could not lock capture instance \"{name}\" in time, to drop it"))
            .hint("Try again when the transactions that have read it have ended, or raise pg_cdc.lock_timeout."),
        _ => error,
    })
}
