//! Applying many source transactions in one of ours, and setting aside those that fail.

use std::rc::Rc;

use super::stored::Store;
use super::{Apply, Directives};
use crate::catalog::applying::{self, StoredMessage, StoredTransaction};
use crate::catalog::sets::{self, ChangeSet};
use crate::pg::lock::Mode;
use crate::pg::text::{quote_identifier, quote_literal};
use crate::pg::{Error, Result, memory, process, xact};
use crate::rules::capture::Visit;

/// Rows that one transaction updates again and again cannot be pruned, and get slow to find.
pub const MOST_TRANSACTIONS: usize = 128;

/// Source transactions that can be read any number of times.
pub trait Transactions {
    fn count(&self) -> usize;
    fn commit_scn(&self, index: usize) -> Option<i64>;
    fn describe(&self, index: usize) -> StoredTransaction;
    fn replay(&mut self, index: usize, visit: Visit) -> Result<()>;
}

/// Returns how many messages it applied. `number` is kept at that of the one that is being applied.
fn apply_range(
    apply: &Rc<Apply>,
    all: &mut impl Transactions,
    range: std::ops::Range<usize>,
    number: &mut Option<i64>,
) -> Result<i64> {
    apply.with_session(|session| {
        let mut total = 0;
        for index in range {
            let (commit_scn, mut count) = (all.commit_scn(index), 0);
            all.replay(index, &mut |message| {
                process::check_for_interrupts();
                *number = Some(count + 1);
                let Some((message, rule)) = session.admit(message, commit_scn, true)? else {
                    return Ok(());
                };
                count += 1;
                session.apply(message, Directives::of(rule.as_deref()))
            })?;
            *number = None;
            if count > 0 {
                session.finish(commit_scn)?;
            }
            total += count;
        }
        Ok(total)
    })
}

/// Keeps a transaction as it is, for `process`.
pub fn keep(all: &mut impl Transactions, index: usize, process: i32) -> Result<bool> {
    let mut store = Store::new(StoredTransaction { process_id: process, ..all.describe(index) });
    all.replay(index, &mut |message| {
        memory::briefly(|| {
            store.push(&StoredMessage {
                message: message.into_full()?,
                destination: None,
                skips_execution: false,
            })
        })
    })?;
    Ok(store.finish()?.is_some())
}

/// Puts what the apply's rules make of a transaction in the error queue.
fn set_aside(
    apply: &Rc<Apply>,
    all: &mut impl Transactions,
    index: usize,
    number: Option<i64>,
    error: &Error,
) -> Result<()> {
    let mut store =
        Store::new(StoredTransaction { process_id: apply.process().id, ..all.describe(index) });
    let commit_scn = all.commit_scn(index);
    apply.with_session(|session| {
        all.replay(index, &mut |message| {
            let Some((message, rule)) = session.admit(message, commit_scn, false)? else {
                return Ok(());
            };
            let Directives { destination, skips_execution } = Directives::of(rule.as_deref());
            store.push(&StoredMessage {
                message: message.into_full()?,
                destination: destination.cloned(),
                skips_execution,
            })
        })
    })?;
    store.finish()?.map_or(Ok(()), |id| applying::set_error(id, number, error))
}

pub fn abort(apply: i32, error: Error, remedy: &str) -> Result<()> {
    let set = sets::lock(apply, Mode::Exclusive)?;
    let name = quote_literal(&quote_identifier(&set.name));
    let remedy = format!("{remedy} Then run: SELECT cdc_apply_adm.start_apply({name});");
    sets::report_problem(set.id, &error.clone().hint(&remedy), true, None)?;
    Error::new(error.state, format!("apply \"{}\" has stopped: {error}", set.name))
        .hint(remedy)
        .warn();
    sets::update(&ChangeSet { is_enabled: false, ..set })?;
    crate::catalog::processes::announce()
}

/// Returns how many of the transactions it is done with. If not all, the apply has stopped.
pub fn run(apply: &Rc<Apply>, all: &mut impl Transactions) -> Result<usize> {
    let (id, count) = (apply.process().id, all.count());
    let (mut done, mut messages) = (0, 0);
    match (count > 1).then(|| xact::attempt(|| apply_range(apply, all, 0..count, &mut None))) {
        Some(Ok(applied)) => (done, messages) = (count, applied),
        Some(Err(error)) if error.is_transient() => return Err(error),
        _ => {}
    }
    while done < count {
        let mut number = None;
        let error = match xact::attempt(|| apply_range(apply, all, done..done + 1, &mut number)) {
            Ok(applied) => {
                (done, messages) = (done + 1, messages + applied);
                continue;
            }
            Err(error) if error.is_transient() => return Err(error),
            Err(error) => error,
        };
        let (error, remedy) = match xact::attempt(|| set_aside(apply, all, done, number, &error)) {
            Ok(()) => {
                done += 1;
                (
                    error,
                    "Its transaction is in cdc_dictionary.dba_apply_error, to be executed or deleted.",
                )
            }
            Err(cause) if cause.is_transient() => return Err(cause),
            Err(cause) => {
                abort(id, cause, "Mend the rule or the transformation.")?;
                break;
            }
        };
        if apply.process().disables_on_error() {
            abort(id, error, remedy)?;
            break;
        }
    }
    if let Some(last) = done.checked_sub(1) {
        applying::save_progress(id, &all.describe(last), messages)?;
    }
    Ok(done)
}
