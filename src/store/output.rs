//! One change table, open for writing.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::follow::{Occasion, Plan};
use super::layout::Control;
use super::positions::Clock;
use super::route::{Maps, Route, Step};
use super::segments::Growth;
use super::target::{Field, Target};
use crate::catalog::loads;
use crate::catalog::sets::Vendor;
use crate::catalog::tables::{self, OnContentChange};
use crate::change::{Commit, Contents, Event, Operation, Shape, SourceColumns, WideLsn};
use crate::pg::inserter::Inserter;
use crate::pg::memory::Arena;
use crate::pg::row::Row;
use crate::pg::value::{Bytes, ShortBytea, Value};
use crate::pg::{Error, Local, Lsn, Oid, Result, SqlState, Timestamp};

/// The control values that come from the transaction and the statement.
pub struct Stamp {
    pub commit: Commit,
    pub rsid: i64,
    /// What that was when the transaction began.
    pub rsid_before: i64,
    pub statement: Option<Author>,
}

pub struct Author {
    pub time: Timestamp,
    pub name: String,
    pub user: Bytes,
    pub context: Option<Bytes>,
}

/// What is particular to one change row.
pub struct Line<'a> {
    pub operation: Value<'a>,
    pub row: Option<Row<'a>>,
    pub maps: &'a Maps,
    pub mask: Option<&'a Bytes>,
    pub ddl: Option<(Operation, &'a Bytes)>,
}

pub struct Output {
    pub target: Rc<Target>,
    fields: Vec<Field>,
    inserter: Inserter,
    /// Each entry holds its shape, so that no other can get the same address.
    routes: FxHashMap<*const Shape, (Rc<Shape>, Rc<Route>)>,
    /// Why a synchronous table's owner may not have the changes. A log-based set would stop and lose
    /// nothing, but here the application must go on.
    refusal: Option<Error>,
    /// The last transaction that got an `X` row for what was left out of it.
    last_loss: Option<Lsn>,
    /// [`Idle::invalidations`] when it was last opened. While that stands, so do everyone's rights.
    invalidations: Option<u64>,
}

/// A backend that captures synchronously writes a few rows at a time, again and again. It keeps
/// its outputs, by their tails' OIDs.
struct Idle {
    outputs: BTreeMap<u32, Box<Output>>,
    invalidations: u64,
}

static IDLE: Local<Idle> = Local::new(Idle { outputs: BTreeMap::new(), invalidations: 0 });

/// Forgets what is kept about a relation that has changed, or with `None` about all.
pub fn forget(relation: Option<Oid>) {
    IDLE.with(|idle| {
        idle.invalidations += 1;
        match relation {
            Some(relation) => drop(idle.outputs.remove(&relation.to_u32())),
            None => idle.outputs.clear(),
        }
    });
}

impl Output {
    fn new(target: Rc<Target>) -> Result<Self> {
        let tail = super::open(target.tail)?;
        Ok(Self {
            fields: target.fields(&tail),
            inserter: Inserter::new(&tail, target.table.vendor.position().name())?,
            target,
            routes: FxHashMap::default(),
            refusal: None,
            last_loss: None,
            invalidations: None,
        })
    }

    pub fn open(target: &Rc<Target>) -> Result<Box<Self>> {
        let (kept, invalidations) =
            IDLE.with(|idle| (idle.outputs.remove(&target.tail.to_u32()), idle.invalidations));
        let mut output = match kept.filter(|kept| Rc::ptr_eq(&kept.target, target)) {
            Some(kept) => kept,
            None => Box::new(Self::new(Rc::clone(target))?),
        };
        if output.invalidations.replace(invalidations) != Some(invalidations) {
            match target.check_rights() {
                Err(error) if target.table.is_synchronous => output.refusal = Some(error),
                checked => checked?,
            }
        }
        Ok(output)
    }

    pub fn finish(mut self: Box<Self>) -> Result<Option<Growth>> {
        let growth = Growth::of(&self.target.table, self.target.tail, self.inserter.finish()?);
        if self.target.table.is_synchronous && self.refusal.is_none() && self.inserter.is_small() {
            IDLE.with(|idle| {
                if Some(idle.invalidations) == self.invalidations {
                    idle.outputs.insert(self.target.tail.to_u32(), self);
                }
            });
        }
        Ok(growth)
    }

    /// The route for a change, unless it must not be written. What is left out gets an `X` row.
    #[inline]
    pub fn route(
        &mut self,
        shape: &Rc<Shape>,
        source: &SourceColumns,
        rows: [Option<Row>; 2],
        stamp: &mut Stamp,
        arena: &Arena,
    ) -> Result<Option<Rc<Route>>> {
        if let Some(error) = &self.refusal {
            return self
                .report_loss(
                    &format!("changes were left out: {}", error.with_remedy()),
                    stamp,
                    arena,
                )
                .map(|()| None);
        }
        let route = match self.routes.get(&Rc::as_ptr(shape)) {
            Some((_, route)) => Rc::clone(route),
            None => self.find_route(shape, source)?,
        };
        if let Some(column) = route.loss(rows, arena) {
            let reason = match column.is_readable() {
                true => "the change table could not follow it; see cdc_monitor.change_tables",
                false => "their type has been dropped or redefined",
            };
            self.report_loss(
                &format!("values of column \"{}\" were left out: {reason}", column.name),
                stamp,
                arena,
            )?;
        }
        Ok(Some(route))
    }

    fn find_route(&mut self, shape: &Rc<Shape>, source: &SourceColumns) -> Result<Rc<Route>> {
        // No event tells of DDL in the transaction that made the table, or of a column that the
        // publisher has added in a later type than the backlog has.
        if !self.target.table.is_synchronous {
            self.follow(source, Occasion::Rows)?;
        }
        let route = Rc::new(Route::new(&self.target, &self.fields, Some(source))?);
        self.routes.retain(|_, (known, _)| Rc::strong_count(known) > 1);
        self.routes.insert(Rc::as_ptr(shape), (Rc::clone(shape), Rc::clone(&route)));
        Ok(route)
    }

    /// The `cscn$` and `rsid$` of a row with this stamp.
    #[inline]
    fn place(&self, stamp: &Stamp) -> (i64, i64) {
        let table = &self.target.table;
        (Clock::from(table).cscn(stamp.commit.position), stamp.rsid + table.rsid_offset)
    }

    #[inline]
    pub fn push(&mut self, route: &Route, line: &Line, stamp: &Stamp, arena: &Arena) -> Result<()> {
        let (cscn, rsid) = self.place(stamp);
        let [start_lsn, seqval] = [WideLsn::of_commit(cscn), WideLsn::of_change(rsid)]
            .map(|lsn| ShortBytea::new(lsn.bytes()));
        let row_id = line.row.and_then(|row| route.row_id(row, arena));
        let (xid, author) = (stamp.commit.xid, stamp.statement.as_ref());
        let bytes = |bytes| Option::map_or(bytes, Value::NULL, Bytes::value);
        self.inserter.push(|position| match route.step(position) {
            Step::Copy(position) => line.row.map_or(Value::NULL, |row| row.get(position, arena)),
            Step::Convert(position, to) => {
                line.row.map_or(Value::NULL, |row| row.get(position, arena).convert(to, arena))
            }
            Step::Absent | Step::Dropped => Value::NULL,
            Step::Control(control) => match control {
                Control::Operation | Control::OperationNumber => line.operation,
                Control::Cscn => cscn.into(),
                Control::CommitTimestamp => stamp.commit.time.into(),
                Control::XidUsn => xid.map_or(Value::NULL, |xid| ((xid >> 32) as i32).into()),
                Control::XidSlt => {
                    xid.map_or(Value::NULL, |xid| i32::from((xid >> 16) as u16).into())
                }
                Control::XidSeq => xid.map_or(Value::NULL, |xid| i32::from(xid as u16).into()),
                Control::Rsid => rsid.into(),
                Control::RowId => bytes(row_id.as_ref()),
                Control::Username => bytes(author.map(|author| &author.user)),
                Control::Timestamp => author.map_or(stamp.commit.time, |author| author.time).into(),
                Control::Context => bytes(author.and_then(|author| author.context.as_ref())),
                Control::SourceColmap => bytes(line.maps.source.as_ref()),
                Control::TargetColmap => bytes(line.maps.target.as_ref()),
                Control::DdlOperation => {
                    line.ddl.map_or(Value::NULL, |(kind, _)| (kind as i32).into())
                }
                Control::DdlText => bytes(line.ddl.map(|(_, text)| text)),
                Control::StartLsn => start_lsn.value(),
                Control::Seqval => seqval.value(),
                Control::UpdateMask => bytes(line.mask),
                Control::CommandId => {
                    i32::try_from(stamp.rsid - stamp.rsid_before).unwrap_or(i32::MAX).into()
                }
                Control::ObjectId | Control::DdlObject | Control::EndLsn => Value::NULL,
            },
        })
    }

    fn push_marker(
        &mut self,
        code: &str,
        ddl: Option<&Event>,
        stamp: &Stamp,
        arena: &Arena,
    ) -> Result<()> {
        let route = Route::new(&self.target, &self.fields, None)?;
        let text = ddl.map(|event| Bytes::text(&event.statement));
        let code = Bytes::character(&format!("{code:2}"));
        let line = Line {
            operation: code.value(),
            mask: None,
            row: None,
            maps: &route.maps(None, None, arena),
            ddl: ddl.map(|event| event.operation).zip(text.as_ref()),
        };
        self.push(&route, &line, stamp, arena)
    }

    /// Writes a `T` or an `X` row, at which windows stop. A capture instance has no such rows: its
    /// low end moves past the place, and its functions refuse a range that has it.
    fn push_break(&mut self, code: &str, cause: &str, stamp: &Stamp, arena: &Arena) -> Result<()> {
        tables::add_marker(self.target.table.id, self.place(stamp), code, cause)?;
        if self.target.table.vendor == Vendor::SqlServer {
            self.target.table.announce();
            return Ok(());
        }
        self.push_marker(code, None, stamp, arena)
    }

    /// Once in a transaction.
    fn report_loss(&mut self, cause: &str, stamp: &mut Stamp, arena: &Arena) -> Result<()> {
        if self.last_loss.replace(stamp.commit.position) != Some(stamp.commit.position) {
            self.push_break("X", cause, stamp, arena)?;
            stamp.rsid += 1;
        }
        Ok(())
    }

    /// Writes a `T` row before a load.
    pub fn write_truncation(
        &mut self,
        cause: &str,
        stamp: &mut Stamp,
        arena: &Arena,
    ) -> Result<()> {
        stamp.rsid += 1;
        self.push_break("T", cause, stamp, arena)
    }

    /// Alters the change table, if it must, to take rows with the source's columns. Returns whether
    /// one of its columns now stands for another of the source's.
    pub fn follow(&mut self, source: &SourceColumns, occasion: Occasion) -> Result<bool> {
        let Some(plan) = Plan::new(&self.target, &self.fields, source, occasion)? else {
            return Ok(false);
        };
        let replaces_a_column = plan.replaces_a_column();
        self.inserter.finish()?;
        match plan.apply(&self.target, occasion) {
            // The application must go on. A worker tries again.
            Err(error)
                if self.target.table.is_synchronous
                    && error.state != SqlState::ERRCODE_QUERY_CANCELED =>
            {
                tables::set_obstacle(&self.target.table, Some(&error.with_remedy()))?;
            }
            applied => applied?,
        }
        let reloaded = Target::load_all(|| tables::find(self.target.table.id))?.pop();
        let fresh = Self::new(reloaded.ok_or_else(|| Error::internal("a change table is gone"))?)?;
        *self = Self { refusal: self.refusal.take(), last_loss: self.last_loss, ..fresh };
        Ok(replaces_a_column)
    }

    /// `source` is the source's columns after the event, if it changed them.
    pub fn write_event(
        &mut self,
        event: &Event,
        source: Option<&SourceColumns>,
        stamp: &mut Stamp,
        arena: &Arena,
    ) -> Result<()> {
        // The extension at a source and our own audit may both report a drop.
        if event.operation == Operation::Drop
            && self.target.table.remote_source.is_some()
            && tables::find(self.target.table.id)?.is_some_and(|table| table.is_source_dropped)
        {
            return Ok(());
        }
        let occasion = Occasion::Ddl { time_zone: event.time_zone.as_deref() };
        let replaces_a_column = source.map_or(Ok(false), |source| self.follow(source, occasion))?;
        let target = Rc::clone(&self.target);
        let (table, commit) = (&target.table, stamp.commit);
        let cscn = Clock::from(table).cscn(commit.position);
        stamp.rsid += 1;
        for (number, value) in &event.added {
            tables::set_initial_value(table.id, *number, self.place(stamp).1, value.as_deref())?;
        }
        if event.is_implied {
            return if replaces_a_column {
                self.push_break("X", &event.statement, stamp, arena)
            } else {
                Ok(())
            };
        }
        let user = stamp.statement.as_ref().map(|author| author.name.as_str());
        tables::add_history(table.id, self.place(stamp), commit.time, user, event)?;
        if target.has(Control::DdlOperation) {
            self.push_marker("DD", Some(event), stamp, arena)?;
        }

        // A load cannot bring back a dropped source, and is not what skipping asks for.
        let is_reloadable =
            ![Operation::Drop, Operation::Displace, Operation::Skip].contains(&event.operation);
        stamp.rsid += 1;
        if event.contents == Contents::Emptied {
            self.push_break("T", &event.statement, stamp, arena)?;
        } else if replaces_a_column || target.changes_contents(event) {
            match table.on_content_change {
                OnContentChange::Refresh if is_reloadable => {
                    loads::request(table, false, Some(cscn))?
                }
                _ => self.push_break("X", &event.statement, stamp, arena)?,
            }
        }
        if event.operation == Operation::Drop {
            loads::cancel(table.id)?;
            tables::detach_source(table)?;
        }
        Ok(())
    }
}
