//! Loads across a link.
//!
//! A temporary slot comes with a snapshot that sees exactly the transactions before its position.
//! The stream is delivered up to there, and then the rows are copied under that snapshot.

use std::time::Duration;

use super::feed::RemoteFeed;
use crate::catalog::loads;
use crate::change::Change;
use crate::pg::link::Received;
use crate::pg::lock::{self, Mode};
use crate::pg::memory::Arena;
use crate::pg::text::quote_identifier;
use crate::pg::wire::Values;
use crate::pg::{Error, Lsn, Oid, Result, SqlState, role, xact};
use crate::reader::remote::{Table, protocol};
use crate::remote::table::{self, Description};
use crate::remote::{Server, snapshot};
use crate::store::load::Rows;
use crate::worker::delivery::{Delivery, Feed, Written};

pub struct PendingLoad {
    /// In a transaction that has the snapshot.
    server: Server,
    pub position: Lsn,
    /// The change tables, each with its source as the snapshot sees it.
    tables: Vec<(i32, Description)>,
}

pub fn try_load(delivery: &mut Delivery<RemoteFeed>) -> Result<Option<Written>> {
    let Some(mut load) = delivery.feed.load.take() else {
        delivery.feed.load = Some(begin(delivery)?);
        return Ok(None);
    };
    let is_next = delivery
        .feed
        .queue()
        .waiting()
        .first()
        .is_none_or(|next| next.commit.position >= load.position);
    let mut targets = delivery
        .targets
        .iter()
        .filter(|target| load.tables.iter().any(|(id, _)| *id == target.table.id));
    if !is_next
        || !targets.all(|target| lock::try_relation(target.tail, Mode::RowExclusive))
        || delivery.is_stale()
    {
        delivery.feed.load = Some(load);
        return Ok(None);
    }
    let publisher = delivery.feed.source.definition.publisher.unwrap_or(Oid::INVALID);
    let mut grown = Vec::new();
    for (id, description) in &load.tables {
        let Some(known) = delivery.feed.reader.table(description.oid) else { continue };
        let today = || {
            Ok(description
                .columns
                .iter()
                .map(|column| (column.number, column.name.clone()))
                .collect())
        };
        let (layout, _) = known.layout.succeeded_by(
            known.layout.name.clone(),
            description.columns.clone(),
            delivery.feed.reader.is_served(),
            today,
        )?;
        let mut rows = Copy {
            server: &mut load.server,
            name: &description.name,
            table: Table::new(description.oid, layout),
            publisher,
        };
        grown.extend(delivery.load(*id, load.position, &mut rows)?);
    }
    delivery.finish_loads(0, grown).map(Some)
}

fn begin(delivery: &mut Delivery<RemoteFeed>) -> Result<PendingLoad> {
    let (mut server, position) = snapshot::take(&delivery.feed.source.definition, &delivery.set)?;
    let (pending, mut tables) = (loads::pending(delivery.set.id)?, Vec::new());
    for target in delivery
        .targets
        .iter()
        .filter(|target| pending.iter().any(|request| request.table_id == target.table.id))
    {
        let Some(table) = table::describe(&mut server, target.source)? else {
            loads::cancel(target.table.id)?;
            continue;
        };
        snapshot::hold(&mut server, &table)?;
        tables.push((target.table.id, table));
    }
    Ok(PendingLoad { server, position, tables })
}

struct Copy<'a> {
    server: &'a mut Server,
    name: &'a str,
    table: Table,
    publisher: Oid,
}

impl Rows for Copy<'_> {
    fn shape(&self) -> Result<std::rc::Rc<crate::change::Shape>> {
        Ok(self.table.shape.clone())
    }

    fn each(&mut self, visit: &mut dyn FnMut(Change) -> Result<()>) -> Result<()> {
        let Table { layout, shape, reader, .. } = &self.table;
        let is_text: Vec<_> = layout.columns.iter().map(|column| !column.is_portable()).collect();
        let list = layout.columns.iter().zip(&is_text).map(|(column, is_text)| {
            match (quote_identifier(&column.name), is_text) {
                (name, true) => {
                    format!("CASE WHEN num_nonnulls({name}) = 1 THEN format('%s', {name}) END")
                }
                (name, false) => name,
            }
        });
        self.server.run(&format!(
            "COPY (SELECT {} FROM {}) TO STDOUT (FORMAT binary)",
            list.collect::<Vec<_>>().join(", "),
            self.name
        ))?;
        let (mut values, mut arena, mut reader) =
            (Values::default(), Arena::for_transaction(), reader.borrow_mut());
        let connection = &mut self.server.connection;
        let mut is_complete = false;
        loop {
            match connection.receive()? {
                Received::NothingYet => connection.wait(Duration::from_secs(1)),
                Received::End if is_complete => return Ok(()),
                Received::End => {
                    return Err(Error::new(
                        SqlState::ERRCODE_CONNECTION_FAILURE,
                        "the source broke a load off",
                    ));
                }
                Received::Data(data) => {
                    let Some(sent) = protocol::copied_row(data, &is_text)? else {
                        is_complete = true;
                        continue;
                    };
                    let (reader, values, arena_in_use) = (&mut *reader, &mut values, &arena);
                    let read = move || {
                        let values = values;
                        reader.row((**shape).as_ref(), &sent, values, arena_in_use)
                    };
                    // Only a type that is not built in can run a user's code.
                    let row = match is_text.contains(&true) {
                        true => xact::with_snapshot(|| role::run_as(self.publisher, read))?,
                        false => read()?,
                    };
                    visit(Change::Row { shape, old: None, new: Some(row) })?;
                    arena.reset();
                }
            }
        }
    }
}
