//! SQL Server's clean-up: raising the low ends of capture instances, and purging below them.

use super::purge;
use crate::catalog::commits::{self, Entry};
use crate::catalog::instances::{self, JobType};
use crate::catalog::tables;
use crate::pg::lock::Mode;
use crate::pg::{Result, Timestamp};

const MICROSECONDS_PER_MINUTE: i64 = 60_000_000;

/// The first transaction that committed at `time` or later. Those of one time stay together.
pub fn mark_at(time: Timestamp) -> Result<Option<Entry>> {
    commits::first_where(|other| other >= time)
}

/// Locks the table against other purges, and raises its low end to `mark` if that is higher.
pub fn raise_low_end(table: i32, mark: i64) -> Result<()> {
    tables::find(table)?.inspect(|table| table.key().lock(Mode::Exclusive));
    instances::raise_low(table, mark)
}

/// Removes the rows below the low ends of tables that the caller has locked.
pub fn purge(ids: &[i32]) -> Result<()> {
    let mut purges = Vec::new();
    for id in ids {
        let found = tables::find(*id)?.zip(instances::of_table(*id)?);
        purges.extend(found.map(|(table, instance)| (table, instance.low - 1)));
    }
    purge::regardless(purges)
}

/// What the clean-up job does, if there is one.
pub fn run_job() -> Result<()> {
    let Some(job) = instances::job(JobType::Cleanup)? else { return Ok(()) };
    let Some(newest) = commits::last()? else { return Ok(()) };
    let cutoff = Timestamp(newest.time.0 - job.retention * MICROSECONDS_PER_MINUTE);
    let mark = mark_at(cutoff)?.unwrap_or(newest).lsn;
    // With nothing to remove, a first transaction would become the low end for no reason.
    if commits::before(mark)?.is_none() {
        return Ok(());
    }
    let ids: Vec<_> = instances::all()?.iter().map(|instance| instance.table_id).collect();
    ids.iter().try_for_each(|id| raise_low_end(*id, mark.cscn()))?;
    commits::remove_before(mark)?;
    purge(&ids)
}
