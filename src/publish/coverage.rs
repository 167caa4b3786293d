//! Which tables the captures of Streams read: those that their rules may take.

use super::sources;
use super::tables::Request;
use crate::catalog::processes::{self, CapturedTable, Kind, Process};
use crate::catalog::sets;
use crate::catalog::sources as known;
use crate::pg::event::Command;
use crate::pg::lock::Mode;
use crate::pg::relation::{self, Relation};
use crate::pg::{Error, Lsn, Oid, Result, SqlState, error, role, wal, xact};
use crate::rules::Client;
use crate::store::footing;

/// With `is_new`, this transaction has made the table, and is captured too.
fn add(capture: &Process, source: Oid, is_new: bool) -> Result<()> {
    let is_synchronous = capture.kind == Kind::SyncCapture;
    role::run_as(capture.user, || {
        Request { source, list: Some(Vec::new()), controls: Vec::new(), is_synchronous }
            .lock_source(capture.user)
    })?;
    crate::store::rights::check(capture.user, source, None::<[i16; 0]>)?;
    let added_by = (!is_new && !is_synchronous).then(|| xact::top_id() as i64);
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

fn release(capture: &Process, source: Oid) -> Result<()> {
    processes::end_table(capture.id, source)?;
    processes::announce()?;
    footing::with_lock_timeout(source, || sources::release(source))
}

fn wanted(client: &Client, among: Option<&[Oid]>) -> Result<Vec<Oid>> {
    let mut wanted = Vec::new();
    for table in processes::capturable(among)? {
        if let Some(name) =
            relation::name_of(table).filter(|name| !sources::is_system_schema(&name.schema))
        {
            wanted.extend(client.may_take(&name)?.then_some(table));
        }
    }
    Ok(wanted)
}

/// After a change to a capture or its rules.
pub fn review(capture: &Process) -> Result<()> {
    let (wanted, current) =
        (wanted(&Client::load(capture.clone())?, None)?, known::of_set(capture.id)?);
    for source in &wanted {
        let ready = match current.contains(source) {
            // It may need other triggers now.
            true => error::catch(|| {
                footing::with_lock_timeout(*source, || footing::adjust(&known::members(*source)?))
            }),
            false => error::catch(|| add(capture, *source, false)),
        };
        ready.map_err(|cause| {
            cause.detail(format!(
                "The rules of {capture} take table {}; a negative rule can leave it out.",
                relation::display(*source)
            ))
        })?;
    }
    current
        .iter()
        .filter(|source| !wanted.contains(source))
        .try_for_each(|source| release(capture, *source))?;
    processes::clear_misses(capture.id, None)
}

pub fn review_users_of(rule_sets: &[i32]) -> Result<()> {
    let uses = |process: &Process| {
        [process.rule_set, process.negative_rule_set]
            .iter()
            .flatten()
            .any(|set| rule_sets.contains(set))
    };
    processes::all()?
        .iter()
        .filter(|process| process.kind.captures() && uses(process))
        .try_for_each(review)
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
    known::of_set(capture.id)?.into_iter().try_for_each(|source| release(capture, source))
}

/// The tables that a statement may have brought under a rule, or taken from one. `None` for any.
fn concerned<'a>(command: &Command, named: &'a [Oid]) -> Option<&'a [Oid]> {
    let is_partitioned =
        |table: &Oid| Relation::open(*table).is_some_and(|table| !table.is_plain_table());
    let moves_others = command.tag == "ALTER SCHEMA"
        || command.tag == "ALTER TABLE" && named.iter().any(is_partitioned);
    (!moves_others).then_some(named)
}

/// After DDL that has made or changed the `named` tables. It goes on whatever happens here.
pub fn follow(command: &Command, named: &[Oid]) -> Result<()> {
    let among = concerned(command, named);
    for capture in processes::all()?
        .into_iter()
        .filter(|process| process.kind.captures() && among != Some(&[]))
    {
        let wanted = wanted(&Client::load(capture.clone())?, among)?;
        let mut current = known::of_set(capture.id)?;
        current.retain(|table| among.is_none_or(|among| among.contains(table)));
        processes::clear_misses(capture.id, among)?;
        for table in current.iter().filter(|_| command.renames()) {
            // The server does not tell of a new name for a table's schema or its parent.
            known::members(*table)?.into_iter().for_each(relation::invalidate);
        }
        current
            .iter()
            .filter(|table| !wanted.contains(table))
            .try_for_each(|table| release(&capture, *table))?;
        for table in wanted.iter().filter(|table| !current.contains(table)) {
            match xact::attempt(|| add(&capture, *table, !command.tag.starts_with("ALTER"))) {
                Err(cause) if cause.state != SqlState::ERRCODE_QUERY_CANCELED => {
                    processes::add_miss(capture.id, *table, &cause.with_remedy())?;
                    Error::remark(format!("the rules of {capture} take table {}, but it cannot be captured", relation::display(*table)))
                        .detail(cause.with_remedy())
                        .hint("Remove the cause, and have its user call cdc_capture_adm.prepare_global_instantiation.")
                        .warn();
                }
                added => added?,
            }
        }
    }
    Ok(())
}
