//! What happens at the end of every transaction.

use std::time::{Duration, Instant};

use super::remote::cleanup::CLEANUP;
use super::{Job, duty, loader, shared, synchronous};
use crate::apply::latest;
use crate::catalog::sets::{self, ChangeSet, Vendor};
use crate::catalog::{self, instances, remote, serving, sources, tables};
use crate::pg::hooks::{self, Ending, Hooks};
use crate::pg::process::Worker;
use crate::pg::{Error, Local, Lsn, Result, process, slot, wal, xact};
use crate::reader::{notes, tags, trigger};
use crate::{change, queue, settings};

const POLL: Duration = Duration::from_millis(5);
/// How long a worker may take to appear, or a slot to go.
const PATIENCE: Duration = Duration::from_secs(10);
const BLOCKER_NOTICE_AFTER: Duration = Duration::from_secs(1);

/// The slots that this transaction's commit waits for.
#[derive(Default)]
struct Awaited {
    starting: Vec<ChangeSet>,
    leaving: Vec<String>,
    reserving: Vec<String>,
    /// Whether a remote source is to be rid of something.
    is_cleaning: bool,
    ticket: u64,
}

static AWAITED: Local<Option<Awaited>> = Local::new(None);
/// The workers to start once this transaction has committed.
static ERRANDS: Local<Vec<Job>> = Local::new(Vec::new());
static LAST_TOLD: Local<Lsn> = Local::new(Lsn(0));

pub fn install() {
    hooks::install(Hooks {
        before_end,
        committed,
        released,
        abandoned: || {
            trigger::discard();
            AWAITED.take();
            ERRANDS.take();
            forget_from(0);
        },
        rolled_back_to: |subtransaction| {
            trigger::roll_back_to(subtransaction);
            forget_from(subtransaction);
        },
        resetting: || tags::set(None),
        invalidated: |relation| {
            synchronous::invalidate(relation);
            queue::invalidate(relation);
        },
    });
}

/// Has a worker do `job` after this transaction, if one is free. That needs no preloading.
pub(super) fn start_afterwards(job: Job) {
    ERRANDS.with(|errands| errands.push(job));
}

fn forget_from(subtransaction: u32) {
    if subtransaction == 0 {
        latest::end_transaction();
    }
    notes::reset();
    catalog::retract(subtransaction);
    queue::roll_back_to(subtransaction);
}

fn before_end(ending: Ending) -> Result<()> {
    latest::stamp_own_changes()?;
    settings::tracking_label().map_or(Ok(()), |label| notes::end(change::Ending::Label(label)))?;
    trigger::drain(|spool| synchronous::deliver(spool, ending))?;
    latest::stamp_own_changes()?;
    tags::end_transaction()?;
    queue::before_end()?;
    if catalog::announcements().iter().all(|set| set.is_synchronous) || process::is_worker() {
        return Ok(());
    }
    if ending == Ending::Prepare {
        return Err(Error::unsupported(
            "cannot PREPARE a transaction that has changed a log-based change set",
        )
        .hint("Change the set in a transaction of its own."));
    }
    if shared::desk().is_none() {
        return Ok(());
    }
    let all = if catalog::is_installed() { sets::all()? } else { Vec::new() };
    let wanted: Vec<_> = all.iter().filter_map(ChangeSet::slot_name).collect();
    let leaving = slot::ours()
        .into_iter()
        .map(|slot| slot.name)
        .filter(|name| !wanted.contains(name))
        .collect();
    let mut starting = Vec::new();
    for set in all.into_iter().filter(|set| catalog::is_announced(set.id)) {
        if set.vendor == Vendor::SqlServer {
            hold_back_new_instances(&set)?;
        }
        if duty::is_starting(&set)? {
            starting.push(set);
        }
    }
    let mut awaited = Awaited { starting, leaving, ..Awaited::default() };
    if catalog::is_installed() {
        awaited.is_cleaning = remote::leftovers()?
            .iter()
            .any(|leftover| leftover.created_by as u64 == xact::top_id());
        let reservations = serving::reservations()?.into_iter();
        let made = reservations
            .filter(|one| !one.has_slot && catalog::is_announced(serving::RESERVATIONS));
        awaited.reserving = made.map(|one| one.name).collect();
    }
    AWAITED.replace(Some(awaited));
    Ok(())
}

/// This transaction's changes are not captured for them, so it must not be within their ranges.
fn hold_back_new_instances(set: &ChangeSet) -> Result<()> {
    for table in
        tables::in_set(set.id)?.iter().filter(|table| table.created_by as u64 == xact::top_id())
    {
        if sources::have_rows_changed_here(&table.source.map_or(Ok(Vec::new()), sources::members)?)?
        {
            instances::set_starting(table.id, true)?;
        }
    }
    Ok(())
}

fn committed() {
    queue::committed();
    AWAITED.with(|awaited| {
        awaited.iter_mut().for_each(|awaited| awaited.ticket = shared::draw_ticket())
    });
    let announcements = catalog::announcements();
    let mut loading: Vec<_> = announcements
        .iter()
        .filter(|one| one.is_synchronous && one.requests_load)
        .map(|one| one.set)
        .collect();
    loading.dedup();
    loading.into_iter().map(loader::job).for_each(start_afterwards);
    if !announcements.is_empty() {
        shared::seats()
            .filter(|seat| catalog::is_announced(seat.set()))
            .for_each(shared::Seat::tell_of_change);
        if !process::is_worker() || catalog::is_announced(serving::RESERVATIONS) {
            shared::request_supervision(false);
        }
    }
    forget_from(0);
    ERRANDS.take().iter().for_each(|job| drop(Worker::start(job)));
    let has_written = LAST_TOLD.replace(wal::last_commit()) != wal::last_commit();
    if has_written && !process::is_worker() {
        shared::seats().for_each(|seat| seat.tell_of_commit(xact::commits_asynchronously()));
    }
}

/// The locks are gone, so those whom the worker waits for are not waiting for us. The commit is
/// done, so nothing here may fail.
fn released() {
    let Some(Awaited { starting, leaving, reserving, is_cleaning, ticket }) = AWAITED.take() else {
        return;
    };
    let mut is_patient = true;
    for set in &starting {
        if let Err(cause) = await_slot(set, ticket, &mut is_patient) {
            Error::remark(format!("change set \"{}\" has not started capturing", set.name))
                .detail(format!("{cause} Changes that commit before it starts are not captured."))
                .hint("Watch its state in cdc_monitor.change_sets, or call cdc_subscribe.wait_for_capture.")
                .warn();
        }
    }
    for name in &reserving {
        let mut last_seen = Instant::now();
        while is_patient && !is_ready(name) && last_seen.elapsed() < PATIENCE {
            last_seen = slot::find(name).map_or(last_seen, |_| Instant::now());
            is_patient = process::wait_after_commit(POLL);
        }
        if !is_ready(name) {
            Error::remark("the position has not been reserved yet")
                .detail("Changes that commit before it is are not kept.")
                .hint("Watch its state in cdc_monitor.reservations.")
                .warn();
        }
    }
    let began = Instant::now();
    let is_left = || {
        slot::ours().iter().any(|slot| leaving.contains(&slot.name))
            || is_cleaning && !shared::is_settled(CLEANUP, ticket)
    };
    while is_patient && began.elapsed() < PATIENCE && is_left() {
        is_patient = process::wait_after_commit(POLL);
    }
}

fn is_ready(slot: &str) -> bool {
    slot::find(slot).is_some_and(|slot| slot.is_ready)
}

fn await_slot(set: &ChangeSet, ticket: u64, is_patient: &mut bool) -> Result<(), &'static str> {
    let name = set.slot_name().unwrap_or_default();
    let began = Instant::now();
    let mut last_seen = began;
    let mut named = None;
    // The slot is not all that a remote set needs, or one that was interrupted.
    let has_more_steps = set.is_remote || set.interruption.is_some();
    while !(if has_more_steps { shared::is_settled(set.id, ticket) } else { is_ready(&name) }) {
        if !*is_patient {
            return Err("The wait for its replication slot was cancelled.");
        }
        match shared::find_seat(set.id, set.slot_id) {
            Some(seat) if seat.has_failed() => return Err("Its worker has failed."),
            Some(seat) => {
                last_seen = Instant::now();
                let blocker = process::awaited_transaction(seat.address());
                if let Some((xid, pid)) =
                    blocker.filter(|_| began.elapsed() >= BLOCKER_NOTICE_AFTER && blocker != named)
                {
                    let who = pid.map_or(format!("prepared transaction {xid}"), |pid| {
                        format!("transaction {xid} of process {pid}")
                    });
                    Error::remark(format!("change set \"{}\" is waiting for {who} to end", set.name))
                        .detail("A replication slot can start only when every transaction that was writing has ended.")
                        .notice();
                    named = blocker;
                }
            }
            None if last_seen.elapsed() >= PATIENCE => return Err("No worker is running for it."),
            None => {}
        }
        *is_patient = process::wait_after_commit(POLL);
    }
    Ok(())
}
