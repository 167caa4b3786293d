//! A worker of an apply that has parcels, or takes its queue's messages.

use std::rc::Rc;

use super::consuming;
use super::delivery::BUSY_PAUSE;
use super::shared::{self, Seat};
use crate::apply::backlog::Backlog;
use crate::apply::batch::{self, Transactions};
use crate::apply::{Apply, turn};
use crate::catalog::processes::Process;
use crate::catalog::{parcels, sets};
use crate::change::lcr::AnyData;
use crate::parcel::{MOST_TRANSACTIONS, Packer, Unpacker};
use crate::pg::lock::Mode;
use crate::pg::{Error, Result, SqlState, error, process, setting, spi, xact};
use crate::queue;
use crate::rules::message::Message;

const LONGEST_WARINESS: u32 = 256;

pub(super) fn work(seat: &Seat, index: usize) -> Result<()> {
    // Of an apply and the application, it is the apply that can start again.
    let patience = setting::milliseconds(c"deadlock_timeout").as_millis();
    setting::set_for_process(c"deadlock_timeout", "10ms");
    loop {
        seat.set_fresh();
        let load = || {
            let own = consuming::own_process(seat, index)?;
            own.map(|own| Ok((consuming::is_resident(&own)?, Apply::load(own)?))).transpose()
        };
        let Some((is_resident, apply)) = xact::run(|| spi::at_one_moment(load))? else {
            return Ok(());
        };
        process::report_activity(&format!("applying for {}", apply.process()));
        let mut worker = Worker {
            seat,
            index,
            apply,
            lock_timeout: (patience / 2).max(1).to_string(),
            unpacker: Unpacker::default(),
            caution: Caution::default(),
            has_old_problem: true,
        };
        while !seat.is_stale() {
            process::reload_settings();
            seat.set_listening(true);
            match worker.commit_step()? {
                Step::Again => process::wait(BUSY_PAUSE / 10),
                Step::Idle if is_resident => consuming::rest(),
                Step::Idle => return Ok(()),
                Step::Done => shared::tell_others_of_commit(),
            }
        }
    }
}

enum Step {
    Again,
    Idle,
    Done,
}

#[derive(Default)]
struct Caution {
    /// How many transactions are yet to be committed one by one: to find the one that a foreign
    /// server refuses only at commit, or to wait for a lock without holding others' rows.
    singly: usize,
    /// Why the first could not be.
    refusal: Option<Error>,
    /// For how many batches it does not start early, and for how many after the next time that fails.
    wary: u32,
    wariness: u32,
    /// How many transactions the step has, whether it has started early, and whether it has only to commit.
    attempt: (usize, bool, bool),
}

struct Worker<'a> {
    seat: &'a Seat,
    index: usize,
    apply: Rc<Apply>,
    lock_timeout: String,
    unpacker: Unpacker,
    caution: Caution,
    has_old_problem: bool,
}

impl Worker<'_> {
    fn commit_step(&mut self) -> Result<Step> {
        const CONTENTION: [SqlState; 3] = [
            SqlState::ERRCODE_LOCK_NOT_AVAILABLE,
            SqlState::ERRCODE_T_R_DEADLOCK_DETECTED,
            SqlState::ERRCODE_T_R_SERIALIZATION_FAILURE,
        ];
        let is_refusing = self.caution.refusal.is_some();
        let committed = error::catch(|| xact::run(|| self.step()));
        let caution = &mut self.caution;
        let (count, is_early, is_applied) = std::mem::take(&mut caution.attempt);
        match committed {
            Ok(step) => {
                caution.wariness /= if is_early { 2 } else { 1 };
                return Ok(step);
            }
            Err(error) if CONTENTION.contains(&error.state) && (is_early || turn::is_early()) => {
                caution.wariness = (4 * caution.wariness).clamp(1, LONGEST_WARINESS);
                caution.wary = caution.wariness;
            }
            Err(error) if CONTENTION.contains(&error.state) && count > 1 => caution.singly = count,
            Err(error) if error.state == SqlState::ERRCODE_T_R_DEADLOCK_DETECTED => {
                caution.wary += 1
            }
            Err(error) if is_applied && !error.is_transient() && !is_refusing => {
                (caution.singly, caution.refusal) = (count, (count == 1).then_some(error));
            }
            Err(error) => return Err(error),
        }
        xact::abort();
        Ok(Step::Again)
    }

    fn step(&mut self) -> Result<Step> {
        let Self { apply, caution, .. } = self;
        let process = apply.process();
        let most = if caution.singly > 0 { 1 } else { MOST_TRANSACTIONS };
        let mut backlog =
            Backlog::claim(process.id, process.parallelism(), most, &mut self.unpacker)?;
        let fetches = backlog.is_empty() && !process.settings.takes_captured && self.index == 0;
        if backlog.is_empty() && !fetches {
            return Ok(Step::Idle);
        }
        if !fetches && (caution.wary > 0 || caution.singly > 0) {
            turn::wait()?;
            caution.wary = caution.wary.saturating_sub(1);
        }
        if !sets::key(process.id).try_lock(Mode::Share) || self.seat.is_stale() {
            return Ok(Step::Again);
        }
        if fetches {
            // Committed first, so that a batch that fails is the same when it is tried again.
            return Ok(if fetch(process)? > 0 { Step::Done } else { Step::Idle });
        }
        apply.settle_in();
        caution.attempt = (backlog.count(), turn::is_early(), false);
        caution.singly = caution.singly.saturating_sub(1);
        let timeout =
            if backlog.count() > 1 || turn::is_early() { &self.lock_timeout } else { "0" };
        let outcome =
            setting::with(&[(c"lock_timeout", timeout)], || match caution.refusal.take() {
                Some(error) => batch::refuse(apply, &mut backlog, error),
                None => batch::run(apply, &mut backlog),
            })?;
        if let Some(hindrance) = outcome.hindrance.filter(|_| outcome.done == 0) {
            return Err(hindrance);
        }
        if std::mem::take(&mut self.has_old_problem) {
            sets::clear_failures(process.id)?;
        }
        backlog.remove(outcome.done)?;
        caution.attempt.2 = true;
        Ok(Step::Done)
    }
}

/// Moves transactions from the queue to parcels, where one that fails can be read again. Returns how many.
fn fetch(process: &Process) -> Result<usize> {
    let (queue, mut last, mut count) = (queue::for_consumer(process)?, (0, 0), 0);
    let mut packer = Packer::new(|part| parcels::add(&[process.id.into()], &mut last, &part));
    while count < MOST_TRANSACTIONS * process.parallelism()
        && queue.take_transaction(&process.name, &mut |_, payload| {
            payload
                .to::<Option<AnyData>>()?
                .map_or(Ok(()), |message| packer.push(Message::Full(message)))
        })?
    {
        packer.end_transaction()?;
        count += 1;
    }
    packer.flush().map(|()| count)
}
