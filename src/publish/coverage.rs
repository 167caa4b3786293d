//! Which tables the captures of Streams read: those that their rules may take.

use super::sources;
use super::tables::Request;
use crate::catalog::processes::{self, CapturedTable, Kind, Process};
use crate::catalog::sets;
use crate::catalog::sources as known;
use crate::change::{Contents, Event, Operation};
use crate::pg::event::Command;
use crate::pg::lock::Mode;
use crate::pg::relation::{self, Relation};
use crate::pg::text::QualifiedName;
use crate::pg::{Error, Lsn, Oid, Result, SqlState, error, role, wal, xact};
use crate::reader::notes;
use crate::rules::Client;
use crate::store::{footing, locking};
use crate::worker::synchronous;

/// With `at_once`, the rest of this transaction is captured too.
fn add(capture: &Process, source: Oid, at_once: bool) -> Result<()> {
    let is_synchronous = capture.kind == Kind::SyncCapture;
    role::run_as(capture.user, || {
        Request { source, list: Some(Vec::new()), controls: Vec::new(), is_synchronous }
            .lock_source(capture.user)
    })?;
    crate::store::rights::check(capture.user, source, None::<[i16; 0]>)?;
    let added_by = (!at_once && !is_synchronous).then(|| xact::top_id() as i64);
    processes::add_table(
        capture.id,
        &CapturedTable {
            source,
            start_position: if is_synchronous { Lsn::default() } else { wal::end() },
            added_by,
            end_position: None,
        },
    )?;
    processes::announce()?;
    sources::adopt(source)
}

/// Returns whether the capture has had records under the table's name before.
fn take_name(capture: &Process, source: Oid) -> Result<bool> {
    relation::name_of(source)
        .map_or(Ok(false), |name| processes::take_name(capture.id, source, &name))
}

/// Tells the capture that DDL has given it a table under a name, and whether its targets may lack
/// some of that table's rows or have another's.
fn report_arrival(
    capture: &Process,
    command: &Command,
    source: Oid,
    has_unseen_rows: bool,
) -> Result<()> {
    let contents = if take_name(capture, source)? || has_unseen_rows {
        Contents::Unknown
    } else {
        Contents::Unchanged
    };
    let event = Event {
        only_capture: Some(capture.id),
        is_repeatable: !has_unseen_rows || command.detaches(),
        ..sources::describe(source, Operation::Rename, contents)
    };
    if capture.kind == Kind::SyncCapture {
        synchronous::capture_event(event)
    } else {
        notes::log_event(event)
    }
}

fn has_rows(source: Oid) -> Result<bool> {
    Ok(known::members(source)?.into_iter().filter_map(Relation::open).any(|table| table.size() > 0))
}

fn release(capture: &Process, source: Oid) -> Result<()> {
    processes::end_table(capture.id, source)?;
    processes::announce()?;
    footing::with_lock_timeout(source, || sources::release(source))
}

fn release_together(capture: &Process, sources: Vec<Oid>) -> Result<()> {
    let mut unshared = Vec::new();
    for source in &sources {
        unshared.extend((known::readers(*source)?.len() <= 1).then_some(*source));
    }
    locking::for_release(unshared)?;
    sources.into_iter().try_for_each(|source| release(capture, source))
}

fn candidates(among: Option<&[Oid]>) -> Result<Vec<(Oid, QualifiedName)>> {
    let named = processes::capturable(among)?
        .into_iter()
        .filter_map(|table| Some((table, relation::name_of(table)?)));
    Ok(named.filter(|(_, name)| !relation::is_system_schema(&name.schema)).collect())
}

fn wanted(capture: &Process, among: Option<&[Oid]>) -> Result<Vec<Oid>> {
    let (client, mut wanted) = (Client::load_about(capture.clone(), among)?, Vec::new());
    for (table, name) in candidates(among)? {
        wanted.extend(client.may_take(&name)?.then_some(table));
    }
    Ok(wanted)
}

/// After a change to a capture or its rules.
pub fn review(capture: &Process) -> Result<()> {
    review_among(capture, None)
}

/// The tables that a capture reads, of those in `among`.
fn current(capture: &Process, among: Option<&[Oid]>) -> Result<Vec<Oid>> {
    let mut current = known::of_set(capture.id)?;
    current.retain(|table| among.is_none_or(|among| among.contains(table)));
    Ok(current)
}

fn review_among(capture: &Process, among: Option<&[Oid]>) -> Result<()> {
    if capture.is_downstream() {
        return super::remote_tables::review(&Client::load(capture.clone())?);
    }
    let (wanted, current) = (wanted(capture, among)?, current(capture, among)?);
    let new: Vec<_> = wanted.iter().copied().filter(|source| !current.contains(source)).collect();
    role::run_as(capture.user, || locking::for_capture(&new, capture.kind == Kind::SyncCapture))?;
    for source in &wanted {
        let ready = match current.contains(source) {
            // It may need other triggers now.
            true => error::catch(|| {
                footing::with_lock_timeout(*source, || footing::adjust(&known::members(*source)?))
            }),
            false => error::catch(|| {
                add(capture, *source, false).and_then(|()| take_name(capture, *source)).map(drop)
            }),
        };
        ready.map_err(|cause| {
            cause.detail(format!(
                "The rules of {capture} take table {}; a negative rule can leave it out.",
                relation::display(*source)
            ))
        })?;
    }
    release_together(
        capture,
        current.into_iter().filter(|source| !wanted.contains(source)).collect(),
    )?;
    processes::clear_misses(capture.id, among)
}

pub fn review_users_of(rule_sets: &[i32]) -> Result<()> {
    review_users_among(rule_sets, None)
}

/// The same after a change that concerns only some tables.
pub fn review_users_among(rule_sets: &[i32], among: Option<&[Oid]>) -> Result<()> {
    let uses = |process: &Process| {
        [process.rule_set, process.negative_rule_set]
            .iter()
            .flatten()
            .any(|set| rule_sets.contains(set))
    };
    processes::all()?
        .iter()
        .filter(|process| process.kind.captures() && uses(process))
        .try_for_each(|capture| review_among(capture, among))
}

/// Tries again for the tables that the caller's captures could not read.
pub fn review_own() -> Result<()> {
    for capture in processes::all()?
        .iter()
        .filter(|process| process.kind.captures() && role::acts_for(process.user))
    {
        sets::key(capture.id).lock(Mode::Exclusive);
        processes::find_by_id(capture.id)?.iter().try_for_each(review)?;
    }
    Ok(())
}

pub fn release_all(capture: &Process) -> Result<()> {
    release_together(capture, known::of_set(capture.id)?)
}

/// The tables that a statement may have brought under a rule, or taken from one. `None` for any.
fn concerned<'a>(command: &Command, named: &'a [Oid]) -> Option<&'a [Oid]> {
    let is_partitioned =
        |table: &Oid| Relation::open(*table).is_some_and(|table| table.is_partitioned());
    let moves_others = command.tag == "ALTER SCHEMA"
        || command.tag == "ALTER TABLE" && named.iter().any(is_partitioned);
    (!moves_others).then_some(named)
}

/// After DDL that has made or changed the `named` tables. It goes on whatever happens here.
pub fn follow(command: &Command, named: &[Oid]) -> Result<()> {
    let among = concerned(command, named);
    let captures = processes::all()?.into_iter().filter(|process| {
        process.kind.captures() && !process.is_downstream() && among != Some(&[])
    });
    captures.into_iter().try_for_each(|capture| follow_for(&capture, command, among))
}

fn follow_for(capture: &Process, command: &Command, among: Option<&[Oid]>) -> Result<()> {
    let current = current(capture, among)?;
    processes::clear_misses(capture.id, among)?;
    let wanted = match xact::attempt(|| wanted(capture, among)) {
        Ok(wanted) => wanted,
        Err(cause) => {
            let others = candidates(among)?
                .into_iter()
                .map(|(table, _)| table)
                .filter(|table| !current.contains(table));
            others.into_iter().try_for_each(|table| report_miss(capture, table, &cause))?;
            current.clone()
        }
    };
    for table in current.iter().copied() {
        if !wanted.contains(&table) {
            if command.renames() {
                Error::remark(format!(
                    "{capture} no longer takes table {}",
                    relation::display(table)
                ))
                .detail("Rules go by names.")
                .hint("Add rules for the new name, and bring its targets in step.")
                .warn();
            }
            release(capture, table)?;
        } else if command.renames()
            && processes::last_name(capture.id, table)? != relation::name_of(table)
        {
            // The server does not tell of a new name for a table's schema or its parent.
            known::members(table)?.into_iter().for_each(relation::invalidate);
            report_arrival(capture, command, table, false)?;
        }
    }
    for table in wanted.into_iter().filter(|table| !current.contains(table)) {
        let take_in = || {
            add(capture, table, true)?;
            report_arrival(
                capture,
                command,
                table,
                command.tag.starts_with("ALTER") && has_rows(table)?,
            )
        };
        xact::attempt(take_in).or_else(|cause| report_miss(capture, table, &cause))?;
    }
    Ok(())
}

fn report_miss(capture: &Process, table: Oid, cause: &Error) -> Result<()> {
    if cause.state == SqlState::ERRCODE_QUERY_CANCELED {
        return Err(cause.clone());
    }
    Error::remark(format!(
        "the rules of {capture} take table {}, but it cannot be captured",
        relation::display(table)
    ))
    .detail(cause.with_remedy())
    .hint("Remove the cause, and have its user call cdc_capture_adm.prepare_global_instantiation.")
    .warn();
    processes::add_miss(capture.id, table, &cause.with_remedy())
}
