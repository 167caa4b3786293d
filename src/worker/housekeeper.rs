//! The upkeep of change tables, which is never worth stopping for: what fails is tried again later.

use super::Job;
use crate::catalog::sets::Vendor;
use crate::catalog::{self, limits, tables};
use crate::pg::process::Worker;
use crate::pg::{Result, error, process, relation, xact};
use crate::settings;
use crate::store::segments::{self, Growth};
use crate::store::{self, purge};

/// Closes full segments, runs the automatic purge and enforces the sets' limits in one database.
pub fn run(purge: bool) -> Result<()> {
    let (all, limited) = xact::run(|| match catalog::is_installed() {
        true => Ok((tables::all()?, limits::all()?)),
        false => Ok(Default::default()),
    })?;
    if purge && all.iter().any(|table| table.vendor == Vendor::SqlServer) {
        const TASK: &str = "cleaning up the capture instances";
        process::report_activity(TASK);
        attempt(TASK, store::cleanup::run_job);
    }
    attempt(
        "forgetting the tables that Streams no longer captures",
        || match catalog::is_installed() {
            true => catalog::processes::forget_ended_tables()
                .and_then(|()| catalog::processes::forget_names()),
            false => Ok(()),
        },
    );
    attempt("forgetting old versions of rows", || match purge && catalog::is_installed() {
        true => catalog::conflicts::forget_versions(
            settings::row_version_horizon(),
            crate::apply::latest::TRIGGER,
        ),
        false => Ok(()),
    });
    for table in all {
        attempt_on(table.id, || {
            process::report_activity(&format!("tending {}", relation::display(table.relation)));
            if purge {
                purge::by_retention(table.id)?;
            }
            segments::roll_if_full(table.id)
        });
    }
    for limits in limited {
        let task = format!("enforcing the limits of change set \"{}\"", limits.set_name);
        process::report_activity(&task);
        attempt(&task, || store::limits::enforce(&limits));
    }
    Ok(())
}

/// Capture does not wait while the rows of a huge transaction are read again for the index.
pub fn tend(grown: impl IntoIterator<Item = Growth>) {
    const HUGE: u64 = 64 * 1024 * 1024;
    for growth in grown {
        if growth.bytes >= HUGE {
            attempt_on(growth.table, || segments::roll_if_full(growth.table));
            if let Ok(Some(_)) = Worker::start(&Job::Tend { database: process::database(), growth })
            {
                continue;
            }
        }
        attempt_on(growth.table, || segments::tend(growth));
    }
}

fn attempt_on(table: i32, work: impl FnOnce() -> Result<()>) {
    attempt(
        &format!("purging or starting a segment of the change table with pub_id {table}"),
        work,
    );
}

/// Runs `work` in a transaction of its own.
fn attempt(task: &str, work: impl FnOnce() -> Result<()>) {
    if let Err(error) = error::catch(|| xact::run(|| settings::with_lock_timeout(work))) {
        xact::abort();
        error.detail(format!("While {task}.")).warn();
    }
}
