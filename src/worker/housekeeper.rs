//! The upkeep of change tables, which is never worth stopping for: what fails is tried again later.

use super::Job;
use crate::catalog::{self, tables};
use crate::pg::process::Worker;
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

/// Capture does not wait while the rows of a huge transaction are read again for the index.
pub fn tend(grown: impl IntoIterator<Item = Growth>) {
    const HUGE: u64 = 64 * 1024 * 1024;
    for growth in grown {
        if growth.bytes >= HUGE {
            attempt(growth.table, || segments::roll_if_full(growth.table));
            if let Ok(Some(_)) = Worker::start(&Job::Tend { database: process::database(), growth })
            {
                continue;
            }
        }
        attempt(growth.table, || segments::tend(growth));
    }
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
