//! Loading a source's rows into a change table, all at one position.

use std::rc::Rc;

use super::positions::Clock;
use super::rows::{self, Range};
use super::segments::Growth;
use super::{Target, writer};
use crate::catalog::loads::{self, Request};
use crate::catalog::{sources, tables};
use crate::change::{Change, Commit, Shape};
use crate::pg::lock::{self, Mode};
use crate::pg::scan::{self, Progress};
use crate::pg::xact::Snapshot;
use crate::pg::{Lsn, Oid, Result, Timestamp, relation};

/// The tables that hold a source's rows, locked against being emptied or rewritten.
pub struct Members(Vec<Oid>);

impl Members {
    /// `None` if someone has one of them locked, or has just changed which they are.
    pub fn try_lock(source: Oid) -> Result<Option<Self>> {
        let members = Self(sources::attached(source)?);
        let are_locked =
            members.0.iter().all(|table| lock::try_relation(*table, Mode::AccessShare));
        Ok(are_locked.then_some(members))
    }

    /// Whether they are still all: attaching a partition does not wait for our locks.
    pub fn are_all_of(&self, source: Oid) -> Result<bool> {
        Ok(sources::attached(source)? == self.0)
    }

    /// At most how many rows there are.
    pub fn most_rows(&self) -> u64 {
        self.0
            .iter()
            .filter_map(|table| relation::Relation::open(*table))
            .map(|table| scan::most_rows(&table))
            .sum()
    }
}

/// Where a load stands in its set's stream: `snapshot` sees exactly the source transactions
/// before `position`.
pub struct Cut<'a> {
    pub position: Lsn,
    pub last_rsid: i64,
    pub snapshot: &'a Snapshot,
}

/// Serves `requests` for one table, whose tail the caller has locked. Returns the last `rsid$`.
pub fn run(
    table: i32,
    requests: &[Request],
    members: &Members,
    cut: &Cut,
) -> Result<(i64, Vec<Growth>)> {
    let Some(target) = Target::load_all(tables::find(table)?.into_iter().collect())?
        .pop()
        .filter(|target| !target.table.is_source_dropped)
    else {
        loads::cancel(table)?;
        return Ok((cut.last_rsid, Vec::new()));
    };
    target.check_rights()?;
    let (table, source) = (&target.table, super::open(target.source)?);
    let commit = Commit { position: cut.position, time: Timestamp::now(), xid: None };
    let cscn = Clock::from(table).cscn(cut.position);

    // No window has shown these changes, which have nothing to apply to; the load contains them.
    if let Some(from) = requests.iter().filter_map(|request| request.supersedes_from).min() {
        rows::delete_changes(table.relation, Range { after: from - 1, through: cscn })?;
    }

    let (mut count, mut last_rsid) = (0, cut.last_rsid);
    let progress = Progress::start(table.relation);
    let grown = writer::write(std::slice::from_ref(&target), cut.last_rsid, |writer| {
        writer.begin(commit);
        writer.follow(&Shape::of(&source, &[target.source]))?;
        if !requests.iter().any(|request| request.is_initial) {
            writer.write_truncation("the change table was refreshed")?;
        }
        for member in &members.0 {
            let member = super::open(*member)?;
            let shape = Rc::new(Shape::of(&member, &[target.source]));
            scan::each_row(&member, (*shape).as_ref(), cut.snapshot, |row| {
                count += 1;
                progress.count_rows(count);
                writer.write(Change::Row { shape: &shape, old: None, new: Some(row) })
            })?;
        }
        last_rsid = writer.last_rsid();
        Ok(())
    })?;
    progress.end();
    loads::complete(requests, cscn, count)?;
    Ok((last_rsid, grown))
}
