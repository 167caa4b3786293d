//! Creating and loading a destination's tables while they are being written.
//!
//! The rows are those of a snapshot. The destination is given that snapshot, and skips exactly the
//! transactions that it sees.

use serde::{Deserialize, Serialize};

use super::{Action, Destination};
use crate::apply::tuning::{Floor, Unseen};
use crate::catalog::blueprints::{self, Piece};
use crate::catalog::{processes, sources};
use crate::change::Change;
use crate::pg::client::Client as Connection;
use crate::pg::lock::{self, Mode};
use crate::pg::memory::Arena;
use crate::pg::relation::{self, Relation};
use crate::pg::spi;
use crate::pg::text::{self, QualifiedName, quote_list, quote_literal};
use crate::pg::xact::Snapshot;
use crate::pg::{Error, Oid, Result, SqlState, setting, wal};
use crate::remote::Server;
use crate::rules::Client;
use crate::store::load::{Members, Rows};
use crate::store::rights;

/// The load is tagged as applied changes are, and triggers are as under an apply.
const BEGIN: &str = "BEGIN; SET LOCAL check_function_bodies = off; SET LOCAL session_replication_role = replica; SET LOCAL pg_cdc.lock_timeout = '1min'";

#[derive(Serialize, Deserialize)]
pub struct Instantiation {
    /// An empty name stands for a schema, and an empty schema for the database.
    pub scopes: Vec<QualifiedName>,
    /// Otherwise the tables are there and alike, and all changes that are sent count.
    pub loads: bool,
    /// Run at the destination: in a transaction of its own, and at the end of the load's.
    pub first_script: Option<String>,
    pub last_script: Option<String>,
}

pub fn is_within(scopes: &[QualifiedName], name: &QualifiedName) -> bool {
    let has = |scope: &QualifiedName| {
        scope.schema.is_empty()
            || scope.schema == name.schema && (scope.name.is_empty() || scope.name == name.name)
    };
    !relation::is_system_schema(&name.schema) && scopes.iter().any(has)
}

/// The tables within the scopes that a propagation's rules take.
pub fn tables(client: &Client, scopes: &[QualifiedName]) -> Result<Vec<Oid>> {
    let mut tables = Vec::new();
    for table in processes::capturable(None)? {
        let name = relation::name_of(table).filter(|name| is_within(scopes, name));
        tables.extend(name.map_or(Ok(false), |name| client.may_take(&name))?.then_some(table));
    }
    Ok(tables)
}

/// The schemas that are whole within the scopes.
pub fn schemas(scopes: &[QualifiedName]) -> Result<Vec<String>> {
    let is_whole = |schema: &String| {
        is_within(scopes, &QualifiedName { schema: schema.clone(), name: String::new() })
    };
    Ok(blueprints::schemas()?.into_iter().filter(is_whole).collect())
}

fn advise(error: Error) -> Error {
    match error.hint.is_some() && error.state != SqlState::ERRCODE_UNDEFINED_FUNCTION || error.is_transient() {
        true => error,
        false => error.hint("Create at the destination what the tables need, or leave the table out with a negative rule of the propagation's."),
    }
}

impl Instantiation {
    /// Creates what is missing for the tables, and checks that those which are there are empty.
    /// Returns the statements that follow the load.
    fn create(
        &self,
        client: &Client,
        server: &mut Server<Connection>,
        tables: &[Oid],
    ) -> Result<Vec<String>> {
        let replicated =
            self::tables(client, &[QualifiedName { schema: String::new(), name: String::new() }])?;
        let pieces =
            blueprints::of(tables, &schemas(&self.scopes)?, client.process.user, &replicated)?;
        let mut needed = Vec::new();
        for pieces in pieces.chunks(1000) {
            let conditions: Vec<_> = pieces.iter().map(|piece| piece.is_needed.as_str()).collect();
            let answers: Vec<bool> = server.value(&format!("ARRAY[{}]", conditions.join(", ")))?;
            needed.extend(
                pieces
                    .iter()
                    .zip(answers)
                    .filter_map(|(piece, is_needed)| is_needed.then_some(piece)),
            );
        }
        let (last, first): (Vec<&Piece>, Vec<_>) =
            needed.into_iter().partition(|piece| piece.follows_load);
        first.iter().try_for_each(|piece| server.run(&piece.sql)).map_err(advise)?;
        for name in tables.iter().map(|table| relation::display(*table)) {
            if server.value(&format!("EXISTS (SELECT FROM {name})"))? {
                return Err(Error::wrong_state(format!("table {name} at {} already has rows", server.label))
                    .hint("Empty it. If the two tables are alike, and stay so for now, pass instantiation => cdc_streams_adm.instantiation_none()."));
            }
        }
        Ok(last.into_iter().map(|piece| piece.sql.clone()).collect())
    }

    /// Finds out now, and without effect, what would keep the tables from being made.
    pub fn rehearse(&self, client: &Client, destination: &mut Destination) -> Result<()> {
        let (server, tables) = (destination.server()?, tables(client, &self.scopes)?);
        if self.loads {
            tables.iter().try_for_each(|table| {
                rights::check(client.process.user, *table, None::<[i16; 0]>)
            })?;
            server.run(BEGIN)?;
            self.create(client, server, &tables)?
                .iter()
                .try_for_each(|statement| server.run(statement))?;
            return server.run("ROLLBACK");
        }
        for name in tables.into_iter().map(relation::display) {
            if server.value(&format!("to_regclass({}) IS NULL", quote_literal(&name)))? {
                return Err(Error::new(
                    SqlState::ERRCODE_UNDEFINED_TABLE,
                    format!("table {name} does not exist at {}", server.label),
                )
                .hint(
                    "Create it there, or leave instantiation out to have it created and loaded.",
                ));
            }
        }
        Ok(())
    }

    /// Does the steps that the destination has not recorded. `go_on` fails if it should not.
    pub fn run(
        &self,
        id: i64,
        client: &Client,
        destination: &mut Destination,
        go_on: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        // The queue may only come with the first step.
        let done = if destination.introduce()?.has_queue { destination.report()?.step } else { 0 };
        let [first, last] = [2 * id, 2 * id + 1];
        if done < first {
            let server = destination.server()?;
            server.run("BEGIN")?;
            self.first_script.iter().try_for_each(|script| server.run(script))?;
            destination.ask::<()>(Action::Step { number: first, floors: None }, &[])?;
            destination.server()?.run("COMMIT")?;
        }
        if done < last {
            let server = destination.server()?;
            server.run(&format!("{BEGIN}; SELECT cdc_streams.set_tag('\\x00')"))?;
            let floor = if self.loads {
                self.load(client, server, go_on).map_err(advise)?
            } else {
                Floor::default()
            };
            self.last_script.iter().try_for_each(|script| server.run(script))?;
            destination.ask::<()>(
                Action::Step { number: last, floors: Some((self.scopes.clone(), floor)) },
                &[],
            )?;
            destination.server()?.run("COMMIT")?;
            destination.server()?.run("SELECT cdc_streams.set_tag(NULL)")?;
        }
        Ok(())
    }

    fn load(
        &self,
        client: &Client,
        server: &mut Server<Connection>,
        go_on: &dyn Fn() -> Result<()>,
    ) -> Result<Floor> {
        let changed = || {
            Error::new(
                SqlState::ERRCODE_T_R_SERIALIZATION_FAILURE,
                "the tables were changed as their load began",
            )
        };
        let tables = tables(client, &self.scopes)?;
        let mut locked = Vec::new();
        for table in &tables {
            lock::all_relations(&sources::attached(*table)?, Mode::AccessShare);
            locked.push(Members::try_lock(*table)?.ok_or_else(changed)?);
            rights::check(client.process.user, *table, None::<[i16; 0]>)?;
        }
        let snapshot = Snapshot::latest();
        let (next, running) = snapshot.unseen();
        let floor = Floor {
            scn: wal::end().0 as i64 - 1 + processes::scn_offset()?,
            unseen: Some(Unseen { next, running }),
        };
        // The destination must not have what a crash here would undo.
        wal::flush(wal::end());
        let rest = spi::at_moment_of(&snapshot, || {
            let are_same = locked
                .iter()
                .try_fold(self::tables(client, &self.scopes)? == tables, |same, members| {
                    Ok::<_, Error>(same && members.are_all()?)
                });
            if are_same? { self.create(client, server, &tables) } else { Err(changed()) }
        })?;
        for members in &locked {
            setting::with(&setting::FIXED_FORMATS, || copy(members, &snapshot, server, go_on))?;
        }
        rest.iter().try_for_each(|statement| go_on().and_then(|()| server.run(statement)))?;
        tables
            .iter()
            .try_for_each(|table| server.run(&format!("ANALYZE {}", relation::display(*table))))?;
        Ok(floor)
    }
}

fn copy(
    members: &Members,
    snapshot: &Snapshot,
    server: &mut Server<Connection>,
    go_on: &dyn Fn() -> Result<()>,
) -> Result<()> {
    const BUFFER_SIZE: usize = 256 * 1024;
    let Some(table) = Relation::open(members.source) else { return Ok(()) };
    let (generated, mut columns) = (table.generated_columns(), table.columns());
    columns.retain(|column| !generated.contains(&column.name));
    let list =
        Some(quote_list(columns.iter().map(|column| &column.name))).filter(|list| !list.is_empty());
    let list = list.map(|list| format!("({list})")).unwrap_or_default();
    server.run(&format!("COPY {} {list} FROM STDIN", relation::display(members.source)))?;
    let (mut buffer, mut arena) = (Vec::new(), Arena::for_transaction());
    members.seen_by(snapshot).each(&mut |change| {
        let Change::Row { shape, new: Some(row), .. } = change else { return Ok(()) };
        let positions =
            columns.iter().filter_map(|column| shape.sources.first()?.find(column.number));
        for (index, (_, position)) in positions.enumerate() {
            buffer.extend((index > 0).then_some(b'\t'));
            match row.get(*position, &arena).to_text(&arena) {
                None => buffer.extend(br"\N"),
                Some(value) => text::to_server(&value).iter().for_each(|byte| match byte {
                    b'\\' => buffer.extend(br"\\"),
                    b'\t' => buffer.extend(br"\t"),
                    b'\n' => buffer.extend(br"\n"),
                    b'\r' => buffer.extend(br"\r"),
                    _ => buffer.push(*byte),
                }),
            }
        }
        buffer.push(b'\n');
        arena.reset();
        if buffer.len() >= BUFFER_SIZE {
            go_on().and_then(|()| server.with(|connection| connection.copy(&buffer)))?;
            buffer.clear();
        }
        Ok(())
    })?;
    server.with(|connection| connection.copy(&buffer).and_then(|()| connection.end_copy()))
}
