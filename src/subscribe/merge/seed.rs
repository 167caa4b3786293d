//! Copying sources into targets, at a position that the windows can go on from.
//!
//! Nothing is written to the change tables, so no other subscriber notices.

use std::time::Duration;

use super::field::Field;
use super::key;
use super::statement::{Batch, Rows};
use super::target::{Standing, Target};
use crate::catalog::sets::ChangeSet;
use crate::catalog::{merges, remote, segments, sources};
use crate::pg::lock::Mode;
use crate::pg::spi::{self, Sees, Sql};
use crate::pg::text::quote_identifier;
use crate::pg::xact::{Snapshot, Xid};
use crate::pg::{Error, Oid, Result, SqlState, Timestamp, process, relation, role};
use crate::remote::{Server, snapshot, table};
use crate::store::positions::Clock;
use crate::store::rows::{self, Range};
use crate::store::segments::{pause_writers, resume_writers};
use crate::subscribe::lookup;
use crate::worker::waiting;

const PATIENCE: Duration = Duration::from_secs(600);
const TRIES: usize = 200;
const PAUSE: Duration = Duration::from_millis(25);

pub fn wait_for_capture(set: &ChangeSet) -> Result<()> {
    waiting::for_capture(set, PATIENCE)
}

/// Replaces the targets' rows with their sources'. Returns how many rows it wrote.
pub fn run(set: &ChangeSet, mut targets: Vec<&mut Target>) -> Result<i64> {
    if targets.is_empty() {
        return Ok(0);
    }
    let (cut, snapshot, queries) =
        if set.is_remote { fetch(set, &targets)? } else { look_at(set, &targets)? };
    let (mut batch, now, mut written) = (Batch::default(), Timestamp::now(), 0);
    let relations: Vec<_> = targets.iter().map(|target| target.state.relation).collect();
    let are_linked = merges::are_linked(&relations)? || merges::have_triggers(&relations)?;
    for (target, query) in targets.iter_mut().zip(queries) {
        // Nobody knows since when the first rows have been as they are.
        let time = if target.standing == Standing::Empty { Timestamp::BEGINNING } else { now };
        key::settle(target, now)?;
        batch.add(target, &Rows::of_source(target, &query)?, Some(time))?;
        target.state.merged_through = cut;
        // Planning one statement takes time with the square of its tables.
        if !are_linked {
            written += std::mem::take(&mut batch).run(snapshot.as_ref())?;
        }
    }
    written += batch.run(snapshot.as_ref())?;
    for target in targets.iter().filter(|_| set.is_remote) {
        super::run(&format!("DROP TABLE {}", copy_of(target)))?;
    }
    Ok(written)
}

/// The last `cscn$` whose changes the sources have, the snapshot to read them under, and a query for each.
type Seeds = (i64, Option<Snapshot>, Vec<String>);

fn source_value(field: &Field) -> String {
    field.source_name.as_deref().map_or_else(|| "NULL".to_owned(), quote_identifier)
}

/// A select list that gives the target's fields from `values`.
fn as_fields(target: &Target, value: impl Fn(usize, &Field) -> String) -> String {
    let list = target.fields.iter().enumerate().map(|(index, field)| {
        format!("{}::{} AS {}", value(index, field), field.type_sql(), field.name())
    });
    list.collect::<Vec<_>>().join(", ")
}

fn cannot_read(source: &str, remedy: &str) -> Error {
    Error::denied(format!("permission denied to copy the rows of {source}")).hint(format!(
        "{remedy} Or have its publisher call cdc_publish.refresh_change_table, and merge a window that has the refresh."
    ))
}

fn look_at(set: &ChangeSet, targets: &[&mut Target]) -> Result<Seeds> {
    let (mut queries, written) = (Vec::new(), sources::written_here()?);
    for target in targets {
        let source = target.table.live_source().unwrap_or(Oid::INVALID);
        let (name, caller) = (relation::display(source), role::current());
        let mut read = target
            .fields
            .iter()
            .filter(|field| field.source_name.is_some())
            .filter_map(|field| field.known.source_number);
        if role::is_filtered(caller, source)
            || !read.all(|column| crate::store::rights::may_read_column(caller, source, column))
        {
            return Err(cannot_read(&name, "Get SELECT on it, with no row security."));
        }
        relation::lock_tree(source, Mode::AccessShare)?;
        if sources::members(source)?.iter().any(|table| written.contains(table)) {
            return Err(Error::wrong_state(format!(
                "table {name} cannot be copied in a transaction that has changed it"
            ))
            .hint("Commit first."));
        }
        queries.push(format!(
            "SELECT {} FROM {name}",
            as_fields(target, |_, field| source_value(field))
        ));
    }
    for _ in 0..TRIES {
        wait_for_capture(set)?;
        let found = if set.is_synchronous {
            cut_between_writers(set, targets)?
        } else {
            cut_in_the_log(set, targets)?
        };
        if let Some((cut, snapshot)) = found {
            return Ok((cut, Some(snapshot), queries));
        }
        process::wait(PAUSE);
    }
    Err(Error::new(
        SqlState::ERRCODE_LOCK_NOT_AVAILABLE,
        "there was no moment between commits at which to copy the sources",
    )
    .hint("Try again. A prepared transaction or a VACUUM of the change tables may be in the way."))
}

fn cut_between_writers(
    set: &ChangeSet,
    targets: &[&mut Target],
) -> Result<Option<(i64, Snapshot)>> {
    let mut paused = Vec::new();
    for target in targets {
        let tail = segments::tail(target.table.id)?.relation;
        if !pause_writers(tail)? {
            break;
        }
        paused.push(tail);
    }
    let cut = (paused.len() == targets.len())
        .then(|| Ok((Clock::from(set).high_water()?, Snapshot::latest())));
    paused.into_iter().for_each(resume_writers);
    cut.transpose()
}

/// Transactions become visible in nearly the order of the log. `None` if these did not.
fn cut_in_the_log(set: &ChangeSet, targets: &[&mut Target]) -> Result<Option<(i64, Snapshot)>> {
    let (after, snapshot) = (Clock::from(set).settled(Sees::Latest)?, Snapshot::latest());
    wait_for_capture(set)?;
    let range = Range { after, through: Clock::from(set).settled(Sees::Latest)? };
    let (mut last_seen, mut cut) = (after, range.through);
    for target in targets {
        for (cscn, xid) in rows::transactions(target.table.relation, range)? {
            match xid.is_some_and(|xid| snapshot.has_ended(xid as Xid)) {
                true => last_seen = last_seen.max(cscn),
                false => cut = cut.min(cscn - 1),
            }
        }
    }
    Ok((last_seen <= cut).then_some((cut, snapshot)))
}

fn copy_of(target: &Target) -> String {
    format!(r#"pg_temp."cdc$seed{}""#, target.table.id)
}

/// Brings a remote source's rows into temporary tables.
fn fetch(set: &ChangeSet, targets: &[&mut Target]) -> Result<Seeds> {
    let source = remote::source_of(set)?;
    if !source.publisher.is_some_and(role::acts_for) {
        return Err(cannot_read(
            &format!("change source \"{}\"", source.name),
            "Act as its publisher.",
        ));
    }
    let (mut server, position) = snapshot::take(&source, set)?;
    targets.iter().try_for_each(|target| fetch_one(&mut server, target))?;
    let queries = targets.iter().map(|target| format!("TABLE {}", copy_of(target)));
    Ok((Clock::from(set).cscn(position) - 1, None, queries.collect()))
}

fn fetch_one(server: &mut Server, target: &Target) -> Result<()> {
    let source = table::describe(server, target.table.remote_source.unwrap_or(Oid::INVALID))?;
    let source = source.ok_or_else(|| lookup::no_such_source(&format!("of {}", target.name())))?;
    snapshot::hold(server, &source)?;
    let list: Vec<_> = target.fields.iter().map(source_value).collect();
    server.run(&format!(
        "DECLARE seed NO SCROLL CURSOR FOR SELECT {} FROM {}",
        list.join(", "),
        source.name
    ))?;
    let values = as_fields(target, |index, _| format!("(value ->> {index})"));
    let select =
        |rows: &str| format!("SELECT {values} FROM pg_catalog.jsonb_array_elements({rows}::jsonb)");
    super::run(&format!("CREATE TABLE {} AS {}", copy_of(target), select("'[]'")))?;
    let insert = format!("INSERT INTO {} {}", copy_of(target), select("$1"));
    loop {
        let rows = crate::pg::memory::briefly(|| server.query("FETCH 500 FROM seed", list.len()))?;
        if rows.is_empty() {
            return server.run("CLOSE seed");
        }
        spi::query::<()>(
            Sees::Transaction,
            Sql::Built(&insert),
            &[&serde_json::to_string(&rows)?],
        )?;
    }
}
