//! Writes committed changes into change tables, for every reader.

use std::rc::Rc;
use std::sync::LazyLock;

use super::commits;
use super::follow::Occasion;
use super::layout::OperationNumber;
use super::output::{Author, Line, Output, Stamp};
use super::positions::Clock;
use super::route::{Maps, Route};
use super::segments::Growth;
use super::target::Target;
use crate::catalog::sets::Vendor;
use crate::change::{Change, Commit, Event, Shape, Statement};
use crate::pg::memory::Arena;
use crate::pg::row::Row;
use crate::pg::setting::{FIXED_FORMATS, Scope};
use crate::pg::value::Bytes;
use crate::pg::{Oid, Result, Timestamp};

/// Gives `work` a writer for `targets`, whose tails the caller has locked. `last_rsid` is the
/// number before the first one to use.
pub fn write(
    targets: &[Rc<Target>],
    last_rsid: i64,
    work: impl FnOnce(&mut Writer) -> Result<()>,
) -> Result<Vec<Growth>> {
    let mut writer = Writer::open(targets, last_rsid)?;
    work(&mut writer)?;
    writer.end_transaction();
    if let Some((clock, written)) =
        writer.commits.as_ref().filter(|(_, written)| !written.is_empty())
    {
        commits::record(*clock, written)?;
    }
    writer.formats.into_iter().for_each(Scope::end);
    writer.outputs.into_iter().filter_map(|output| output.finish().transpose()).collect()
}

pub struct Writer {
    /// In the order of their sources. Boxed, since they outlive the writer.
    #[allow(clippy::vec_box)]
    outputs: Vec<Box<Output>>,
    stamp: Stamp,
    arena: Arena,
    /// Set from the first value that is made from text.
    formats: Option<Scope>,
    /// For capture instances: the transactions that have had something for them.
    commits: Option<(Clock, Vec<Commit>)>,
}

/// The values of `operation$` for row changes.
struct Codes {
    insert: Bytes,
    delete: Bytes,
    before: Bytes,
    synchronous_before: Bytes,
    after: Bytes,
}

static CODES: LazyLock<Codes> = LazyLock::new(|| Codes {
    insert: Bytes::character("I "),
    delete: Bytes::character("D "),
    before: Bytes::character("UO"),
    synchronous_before: Bytes::character("UU"),
    after: Bytes::character("UN"),
});

/// The outputs that get a source's changes in a transaction.
fn outputs_of(
    outputs: &mut [Box<Output>],
    source: Oid,
    commit: Commit,
) -> impl Iterator<Item = &mut Box<Output>> {
    let first = outputs.partition_point(|output| output.target.source.to_u32() < source.to_u32());
    let of_source =
        outputs[first..].iter_mut().take_while(move |output| output.target.source == source);
    of_source.filter(move |output| output.target.takes(&commit))
}

impl Writer {
    fn open(targets: &[Rc<Target>], last_rsid: i64) -> Result<Self> {
        let mut outputs = targets.iter().map(Output::open).collect::<Result<Vec<_>>>()?;
        outputs.sort_by_key(|output| output.target.source.to_u32());
        let commit =
            Commit { position: Default::default(), time: Timestamp::of_statement(), xid: None };
        Ok(Self {
            outputs,
            stamp: Stamp { commit, rsid: last_rsid, rsid_before: last_rsid, statement: None },
            commits: targets
                .first()
                .filter(|target| target.table.vendor == Vendor::SqlServer)
                .map(|target| (Clock::from(&target.table), Vec::new())),
            arena: Arena::for_transaction(),
            formats: None,
        })
    }

    /// Starts the next source transaction.
    pub fn begin(&mut self, commit: Commit) {
        self.end_transaction();
        self.stamp.commit = commit;
        self.stamp.statement = None;
    }

    fn end_transaction(&mut self) {
        let has_written =
            std::mem::replace(&mut self.stamp.rsid_before, self.stamp.rsid) < self.stamp.rsid;
        if let Some((_, written)) = self.commits.as_mut().filter(|_| has_written) {
            written.push(self.stamp.commit);
        }
    }

    /// A row change takes one number, and a marker row another.
    pub fn last_rsid(&self) -> i64 {
        self.stamp.rsid
    }

    pub fn write(&mut self, change: Change) -> Result<()> {
        match change {
            Change::Row { shape, old, new } => self.write_row(shape, old, new)?,
            Change::Event { event, shape } => self.write_event(&event, shape)?,
            Change::Ddl(_) | Change::End(_) => {}
            Change::Statement(Statement { time, user, context, .. }) => {
                let context = context.as_deref().map(Bytes::text);
                self.stamp.statement =
                    Some(Author { time, user: Bytes::text(&user), name: user, context });
            }
        }
        self.arena.reset();
        Ok(())
    }

    fn write_row(&mut self, shape: &Rc<Shape>, old: Option<Row>, new: Option<Row>) -> Result<()> {
        let Self { outputs, stamp, arena, formats, .. } = self;
        let rsid = stamp.rsid + 1;
        for source in &shape.sources {
            for output in outputs_of(outputs, source.source, stamp.commit) {
                let last_used = stamp.rsid;
                stamp.rsid = last_used.max(rsid);
                let Some(route) = output.route(shape, source, [old, new], stamp, arena)? else {
                    continue;
                };
                if output.target.table.skips_unchanged && route.is_unchanged(old, new, arena) {
                    // Callers tell by the number whether rows were written. An `X` row has moved it on.
                    if stamp.rsid == rsid {
                        stamp.rsid = last_used;
                    }
                    continue;
                }
                if formats.is_none() && route.uses_text {
                    *formats = Some(Scope::begin(&FIXED_FORMATS));
                }
                match output.target.table.vendor {
                    Vendor::Oracle | Vendor::Streams => {
                        push_for_oracle(output, &route, [old, new], stamp, arena)?
                    }
                    Vendor::SqlServer => {
                        push_for_sql_server(output, &route, [old, new], stamp, arena)?
                    }
                }
            }
        }
        Ok(())
    }

    fn write_event(&mut self, event: &Event, shape: Option<&Rc<Shape>>) -> Result<()> {
        let Self { outputs, stamp, arena, .. } = self;
        let source = shape
            .and_then(|shape| shape.sources.iter().find(|columns| columns.source == event.source));
        outputs_of(outputs, event.source, stamp.commit)
            .filter(|output| output.target.is_concerned_by(event))
            .try_for_each(|output| output.write_event(event, source, stamp, arena))
    }

    /// Has the tables follow a shape, before a load.
    pub fn follow(&mut self, shape: &Shape) -> Result<()> {
        for source in &shape.sources {
            outputs_of(&mut self.outputs, source.source, self.stamp.commit).try_for_each(
                |output| output.follow(source, Occasion::Ddl { time_zone: None }).map(drop),
            )?;
        }
        Ok(())
    }

    /// Gives every table a `T` row, before a load.
    pub fn write_truncation(&mut self, cause: &str) -> Result<()> {
        self.outputs
            .iter_mut()
            .try_for_each(|output| output.write_truncation(cause, &mut self.stamp, &self.arena))
    }
}

#[inline]
fn push_for_oracle(
    output: &mut Output,
    route: &Route,
    [old, new]: [Option<Row>; 2],
    stamp: &Stamp,
    arena: &Arena,
) -> Result<()> {
    let (table, codes) = (&output.target.table, &*CODES);
    let before = if table.is_synchronous { &codes.synchronous_before } else { &codes.before };
    let images = match (old, new) {
        (Some(_), Some(_)) => [
            (before, old.filter(|_| table.keeps_old)),
            (&codes.after, new.filter(|_| table.keeps_new)),
        ],
        _ => [(&codes.delete, old), (&codes.insert, new)],
    };
    let maps = &route.maps(old, new, arena);
    for (code, row) in images.into_iter().filter(|(_, row)| row.is_some()) {
        output.push(
            route,
            &Line { operation: code.value(), row, maps, mask: None, ddl: None },
            stamp,
            arena,
        )?;
    }
    Ok(())
}

#[inline]
fn push_for_sql_server(
    output: &mut Output,
    route: &Route,
    [old, new]: [Option<Row>; 2],
    stamp: &Stamp,
    arena: &Arena,
) -> Result<()> {
    use OperationNumber::{After, Before, Delete, Insert};
    let of_update = old.zip(new).and_then(|(old, new)| route.update_mask(old, new, arena));
    let operations = if of_update.is_some() { [Before, After] } else { [Delete, Insert] };
    let (maps, mask) = (&Maps::default(), of_update.as_ref().or(route.full_mask()));
    for (operation, row) in operations.into_iter().zip([old, new]).filter(|(_, row)| row.is_some())
    {
        output.push(
            route,
            &Line { operation: operation.into(), row, maps, mask, ddl: None },
            stamp,
            arena,
        )?;
    }
    Ok(())
}
