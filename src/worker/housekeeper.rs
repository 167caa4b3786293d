//! The upkeep of change tables, which is never worth stopping for: what fails is tried again later.

use crate::catalog::{self, tables};
use crate::pg::{Result, error, process, relation, xact};
use crate::settings;
use crate::store::purge;
use crate::store::segments::{self, Growth};

/// Closes full segments and runs the automatic purge in one database.
pub fn run(purge: bool) -> Result<()> {
    let all = xact::run(|| if catalog::is_installed() { tables::all() } else { Ok(Vec::new()) })?;
    for table in all {
        attempt(table.id, || {
            process::report_activity(&format!("tending {}", relation::display(table.relation)));
            if purge {
                purge::by_retention(table.id)?;
            }
            segments::roll_if_full(table.id)
        });
    }
    Ok(())
}

pub fn tend(grown: impl IntoIterator<Item = Growth>) {
    grown.into_iter().for_each(|growth| attempt(growth.table, || segments::tend(growth)));
}

/// Runs `work` in a transaction of its own.
fn attempt(table: i32, work: impl FnOnce() -> Result<()>) {
    if let Err(error) = error::catch(|| xact::run(|| settings::with_lock_timeout(work))) {
        xact::abort();
        error
            .detail(format!(
                "While purging or starting a segment of the change table with pub_id {table}."
            ))
            .warn();
    }
}
