//! Which tables the captures of Streams read: those that their rules may take.

use super::sources;
use super::tables::Request;
use crate::catalog::processes::{self, CapturedTable, Kind, Process};
use crate::catalog::sources as known;
use crate::pg::{Error, Oid, Result, SqlState, error, relation, role, wal, xact};
use crate::rules::Client;
use crate::store::footing;

/// With `is_new`, this transaction has made the table, and is captured too.
fn add(capture: &Process, source: Oid, is_new: bool) -> Result<()> {
    let is_synchronous = capture.kind == Kind::SyncCapture;
    role::run_as(capture.user, || Request { source, list: Some(Vec::new()), controls: Vec::new(), is_synchronous }.lock_source(capture.user))?;
    crate::store::rights::check(capture.user, source, None::<[i16; 0]>)?;
    let added_by = (!is_new && !is_synchronous).then(|| xact::top_id() as i64);
    processes::add_table(capture.id, &CapturedTable { source, start_position: wal::end(), added_by, end_position: None })?;
    processes::set_miss(capture.id, source, None)?;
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
        if let Some(name) = relation::name_of(table).filter(|name| !sources::is_system_schema(&name.schema)) {
            wanted.extend(client.may_take(&name)?.then_some(table));
        }
    }
    Ok(wanted)
}

pub fn current(capture: i32) -> Result<Vec<Oid>> {
    Ok(processes::tables(capture)?.iter().filter(|table| table.end_position.is_none()).map(|table| table.source).collect())
}

/// After a change to a capture or its rules.
pub fn review(capture: &Process) -> Result<()> {
    let (wanted, current) = (wanted(&Client::load(capture.clone())?, None)?, current(capture.id)?);
    for source in &wanted {
        let ready = match current.contains(source) {
            // It may need other triggers now.
            true => error::catch(|| footing::with_lock_timeout(*source, || footing::adjust(&known::members(*source)?))),
            false => error::catch(|| add(capture, *source, false)),
        };
        ready.map_err(|cause| cause.detail(format!("The rules of {capture} take table {}; a negative rule can leave it out.", relation::display(*source))))?;
    }
    current.iter().filter(|source| !wanted.contains(source)).try_for_each(|source| release(capture, *source))?;
    processes::clear_misses(capture.id)
}

pub fn review_users_of(rule_sets: &[i32]) -> Result<()> {
    let uses = |process: &Process| [process.rule_set, process.negative_rule_set].iter().flatten().any(|set| rule_sets.contains(set));
    processes::all()?.iter().filter(|process| process.kind.captures() && uses(process)).try_for_each(review)
}

pub fn release_all(capture: &Process) -> Result<()> {
    current(capture.id)?.into_iter().try_for_each(|source| release(capture, source))
}

/// After DDL that has made or renamed these tables. It goes on whatever happens here.
pub fn follow(tables: &[Oid], are_new: bool) -> Result<()> {
    for capture in processes::all()?.into_iter().filter(|process| process.kind.captures() && !tables.is_empty()) {
        let (client, current) = (Client::load(capture.clone())?, current(capture.id)?);
        for table in tables {
            let follow = || match (!wanted(&client, Some(&[*table]))?.is_empty(), current.contains(table)) {
                (true, false) => add(&capture, *table, are_new),
                (false, true) => release(&capture, *table),
                _ => processes::set_miss(capture.id, *table, None),
            };
            match xact::attempt(follow) {
                Err(cause) if cause.state != SqlState::ERRCODE_QUERY_CANCELED => {
                    processes::set_miss(capture.id, *table, Some(&cause.with_remedy()))?;
                    Error::remark(format!("the rules of {capture} take table {}, but it cannot be captured", relation::display(*table)))
                        .detail(cause.with_remedy())
                        .hint("Remove the cause, and have its user call cdc_capture_adm.prepare_global_instantiation.")
                        .warn();
                }
                followed => followed?,
            }
        }
    }
    Ok(())
}
