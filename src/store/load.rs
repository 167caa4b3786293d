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

/// A source's rows at one moment.
pub trait Rows {
    /// The source's own, as opposed to a partition's.
    fn shape(&self) -> Result<Rc<Shape>>;
    /// Shows `visit` each row as an insert.
    fn each(&mut self, visit: &mut dyn FnMut(Change) -> Result<()>) -> Result<()>;
}

/// The tables that hold a local source's rows, locked against being emptied or rewritten.
pub struct Members {
    pub source: Oid,
    tables: Vec<Oid>,
}

impl Members {
    /// `None` if someone has one of them locked.
    pub fn try_lock(source: Oid) -> Result<Option<Self>> {
        let tables = sources::attached(source)?;
        let are_locked = tables.iter().all(|table| lock::try_relation(*table, Mode::AccessShare));
        Ok(are_locked.then_some(Self { source, tables }))
    }

    /// Whether they are still all: attaching a partition does not wait for our locks.
    pub fn are_all(&self) -> Result<bool> {
        Ok(sources::attached(self.source)? == self.tables)
    }

    /// At most how many rows there are.
    pub fn most_rows(&self) -> u64 {
        self.tables
            .iter()
            .filter_map(|table| relation::Relation::open(*table))
            .map(|table| scan::most_rows(&table))
            .sum()
    }

    pub fn seen_by<'a>(&'a self, snapshot: &'a Snapshot) -> impl Rows {
        (self, snapshot)
    }
}

impl Rows for (&Members, &Snapshot) {
    fn shape(&self) -> Result<Rc<Shape>> {
        Ok(Rc::new(Shape::of(&super::open(self.0.source)?, &[self.0.source])))
    }

    fn each(&mut self, visit: &mut dyn FnMut(Change) -> Result<()>) -> Result<()> {
        let (members, snapshot) = *self;
        for table in &members.tables {
            let table = super::open(*table)?;
            let shape = Rc::new(Shape::of(&table, &[members.source]));
            scan::each_row(&table, (*shape).as_ref(), snapshot, |row| {
                visit(Change::Row { shape: &shape, old: None, new: Some(row) })
            })?;
        }
        Ok(())
    }
}

/// Serves `requests` for one table, whose tail the caller has locked. `rows` are the result of
/// exactly the source transactions before `position`. Returns the last `rsid$`.
pub fn run(
    table: i32,
    requests: &[Request],
    rows: &mut impl Rows,
    position: Lsn,
    mut last_rsid: i64,
) -> Result<(i64, Vec<Growth>)> {
    let target = Target::load_all(|| tables::find(table))?.pop();
    let Some(target) =
        target.filter(|target| !target.table.is_source_dropped && !requests.is_empty())
    else {
        loads::cancel(table)?;
        return Ok((last_rsid, Vec::new()));
    };
    target.check_rights()?;
    let table = &target.table;
    let cscn = Clock::from(table).cscn(position);

    // No window has shown these changes, which have nothing to apply to; the load contains them.
    if let Some(from) = requests.iter().filter_map(|request| request.supersedes_from).min() {
        rows::delete_changes(table.relation, Range { after: from - 1, through: cscn })?;
    }

    let mut count = 0;
    let progress = Progress::start(table.relation);
    let grown = writer::write(std::slice::from_ref(&target), last_rsid, |writer| {
        writer.begin(Commit { position, time: Timestamp::now(), xid: None });
        writer.follow(&*rows.shape()?)?;
        if !requests.iter().any(|request| request.is_initial) {
            writer.write_truncation("the change table was refreshed")?;
        }
        rows.each(&mut |change| {
            count += 1;
            progress.count_rows(count);
            writer.write(change)
        })?;
        last_rsid = writer.last_rsid();
        Ok(())
    })?;
    progress.end();
    loads::complete(requests, cscn, count)?;
    Ok((last_rsid, grown))
}
