//! The worker of an apply that has stored transactions: a backlog, or its queue's messages.

use std::rc::Rc;
use std::time::Duration;

use super::Job;
use super::delivery::BUSY_PAUSE;
use super::shared::{self, NO_SLOT, Seat};
use crate::apply::Apply;
use crate::apply::batch::{self, MOST_TRANSACTIONS, Transactions};
use crate::apply::stored::{self, Store};
use crate::catalog::applying::{self, StoredTransaction};
use crate::catalog::processes::{self, Kind, Process};
use crate::catalog::{self, sets};
use crate::pg::lock::Mode;
use crate::pg::process::{self, Worker};
use crate::pg::{Error, Result, error, spi, xact};
use crate::queue;
use crate::rules::capture::Visit;
use crate::rules::message::Message;

/// A delayed message becomes ready without a commit.
const IDLE: Duration = Duration::from_secs(1);

fn needs_worker(process: &Process) -> Result<bool> {
    Ok(process.kind == Kind::Apply
        && process.is_enabled
        && (!process.settings.takes_captured || applying::has_backlog(process.id)?))
}

pub fn supervise() -> Result<()> {
    for process in processes::all()? {
        if shared::find_seat(process.id, Some(NO_SLOT)).is_none()
            && needs_worker(&process)?
            && Worker::start(&Job::Apply { database: process::database(), set: process.id })?
                .is_none()
        {
            shared::request_supervision(true);
            sets::report_problem(process.id, &super::prerequisites::no_free_worker(), false, None)?;
        }
    }
    Ok(())
}

pub fn run(set: i32) -> Result<()> {
    let Some(seat) = shared::take_seat(set, NO_SLOT)? else { return Ok(()) };
    let result = error::catch(|| work(seat));
    xact::abort();
    if let Err(error) = result {
        let generation = seat.generation();
        let failures = xact::run(|| match () {
            _ if !catalog::is_installed() || processes::find_by_id(set)?.is_none() => Ok(None),
            _ if error.is_transient() => sets::report_problem(set, &error, false, None).map(Some),
            _ => batch::abort(
                set,
                error.clone(),
                error.hint.as_deref().unwrap_or("Remove the cause."),
            )
            .map(|()| None),
        })?;
        seat.set_failed();
        failures.inspect(|failures| super::capture::back_off(seat, generation, *failures));
    }
    shared::leave_seat(false);
    Ok(())
}

fn work(seat: &Seat) -> Result<()> {
    loop {
        seat.set_fresh();
        let load = || match catalog::is_installed()
            .then(|| processes::find_by_id(seat.set()))
            .transpose()?
            .flatten()
        {
            Some(process) if needs_worker(&process)? => Apply::load(process).map(Some),
            _ => Ok(None),
        };
        let Some(apply) = xact::run(|| spi::at_one_moment(load))? else { return Ok(()) };
        process::report_activity(&format!("applying for {}", apply.process()));
        let mut caution = Caution::default();
        while !seat.is_stale() {
            process::reload_settings();
            seat.set_listening(true);
            match commit_step(seat, &apply, &mut caution)? {
                None => process::wait(BUSY_PAUSE),
                Some(0) if apply.process().settings.takes_captured => return Ok(()),
                Some(0) => {
                    process::wait(IDLE);
                    // Any commit in the database wakes us.
                    process::wait(BUSY_PAUSE);
                }
                Some(_) => shared::tell_others_of_commit(),
            }
        }
    }
}

struct Backlog(Vec<StoredTransaction>);

impl Transactions for Backlog {
    fn count(&self) -> usize {
        self.0.len()
    }

    fn commit_scn(&self, index: usize) -> Option<i64> {
        self.0[index].commit_scn
    }

    fn describe(&self, index: usize) -> StoredTransaction {
        self.0[index].clone()
    }

    fn replay(&mut self, index: usize, visit: Visit) -> Result<()> {
        stored::replay(self.0[index].id, |_, stored| visit(Message::Full(stored.message)))
    }
}

/// How the transaction is found that a foreign server refuses only at commit.
#[derive(Default)]
struct Caution {
    /// How many transactions are yet to be committed one by one.
    singly: usize,
    /// Why the first could not be.
    refusal: Option<Error>,
}

/// Returns how many transactions it dealt with, or `None` if it has to be called again.
fn commit_step(seat: &Seat, apply: &Rc<Apply>, caution: &mut Caution) -> Result<Option<usize>> {
    let (is_refusing, mut count) = (caution.refusal.is_some(), None);
    let committed =
        error::catch(|| xact::run(|| step(seat, apply, caution).inspect(|done| count = *done)));
    match (committed, count) {
        (Err(error), Some(count @ 1..)) if !error.is_transient() && !is_refusing => {
            xact::abort();
            *caution = Caution { singly: count, refusal: (count == 1).then_some(error) };
            Ok(None)
        }
        (committed, _) => committed,
    }
}

fn step(seat: &Seat, apply: &Rc<Apply>, caution: &mut Caution) -> Result<Option<usize>> {
    let process = apply.process();
    if !sets::key(process.id).try_lock(Mode::Share) || seat.is_stale() {
        return Ok(None);
    }
    if !process.settings.takes_captured && !applying::has_backlog(process.id)? {
        // Committed first, so that a batch that fails is the same when it is tried again.
        return fetch(process).map(Some);
    }
    let most = if caution.singly > 0 { 1 } else { MOST_TRANSACTIONS as i32 };
    let mut backlog = Backlog(applying::backlog(process.id, most)?);
    if backlog.0.is_empty() {
        return Ok(Some(0));
    }
    caution.singly = caution.singly.saturating_sub(1);
    sets::clear_failures(process.id)?;
    let outcome = match caution.refusal.take() {
        Some(error) => batch::refuse(apply, &mut backlog, error)?,
        None => batch::run(apply, &mut backlog)?,
    };
    if let Some(hindrance) = outcome.hindrance.filter(|_| outcome.done == 0) {
        return Err(hindrance);
    }
    backlog.0[..outcome.done]
        .iter()
        .try_for_each(|transaction| applying::remove(transaction.id))?;
    Ok(Some(backlog.0.len()))
}

/// Moves transactions from the queue to the backlog, where one that fails can be read again. Returns how many.
fn fetch(process: &Process) -> Result<usize> {
    let queue = queue::get(process.queue_id)?;
    if !queue.may_dequeue(process.user)? {
        return Err(Error::denied(format!(
            "the user of {process} may not dequeue from {}",
            queue.name
        ))
        .hint("Grant that with cdc_aqadm.grant_queue_privilege."));
    }
    for count in 0..MOST_TRANSACTIONS {
        let blank = StoredTransaction {
            id: 0,
            process_id: process.id,
            source_database: None,
            source_id: None,
            commit_scn: None,
            commit_time: None,
        };
        let mut store = Store::new(blank);
        let is_taken = queue.take_transaction(&process.name, &mut |message| {
            if let Some(header) = message.header() {
                let own = &mut store.transaction;
                (own.source_database, own.source_id) =
                    (header.source_database.clone(), header.transaction_id.clone());
                (own.commit_scn, own.commit_time) = (header.commit_scn, header.commit_time);
            }
            store.push(&message.into())
        })?;
        if store.finish()?.is_none() && !is_taken {
            return Ok(count);
        }
    }
    Ok(MOST_TRANSACTIONS)
}
