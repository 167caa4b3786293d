//! Getting our workers out of a database that is to be dropped, renamed, moved or copied.
//!
//! A worker can be ended at any moment, and the next one goes on from its bookmark.

use std::time::{Duration, Instant};

use super::shared::{self, Seat};
use crate::pg::database::{Claim, Purpose};
use crate::pg::process::{self, Occupant};
use crate::pg::{Error, Result, SqlState, slot, wal};

/// What the kinds of all our jobs start with.
const KIND_PREFIX: &str = "pg_cdc ";
const POLL: Duration = Duration::from_millis(5);
const PATIENCE: Duration = Duration::from_secs(30);
/// As long as the server gives them.
const PATIENCE_WITH_SESSIONS: Duration = Duration::from_secs(5);

pub fn clear(claim: &Claim) -> Result<()> {
    match claim.purpose {
        Purpose::Drop if shared::seats_in(claim.database).any(Seat::is_remote) => {
            return Err(in_use(claim, "has a change set that captures from another server")
                .detail("The set's replication slot would be left at its source, and hold WAL there.")
                .hint("Connect to the database, and first drop the change tables of such sets with cdc_publish.drop_change_table."));
        }
        Purpose::Move => drain(claim)?,
        _ => {}
    }
    evict(claim, |_| true);
    Ok(())
}

fn in_use(claim: &Claim, how: &str) -> Error {
    Error::new(SqlState::ERRCODE_OBJECT_IN_USE, format!("database \"{}\" {how}", claim.name))
}

fn is_ours(occupant: &Occupant) -> bool {
    occupant.worker_type.as_ref().is_some_and(|kind| kind.starts_with(KIND_PREFIX))
}

/// Returns whether `condition` came true in time.
fn wait_until(patience: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !condition() {
        if began.elapsed() >= patience {
            return false;
        }
        process::wait(POLL);
    }
    true
}

/// Ends those of our workers whose process id is `chosen`. Returns whether they have gone; if not,
/// the server reports them.
fn evict(claim: &Claim, chosen: impl Fn(i32) -> bool) -> bool {
    let workers = || {
        let ours = process::occupants(claim.database).into_iter().filter(is_ours);
        ours.map(|worker| worker.pid).filter(|pid| chosen(*pid)).collect::<Vec<_>>()
    };
    let evicted = workers();
    if !evicted.is_empty() {
        // The launcher waits for the statement's lock, and then has the work taken up again.
        shared::request_supervision_of(claim.database, false);
    }
    evicted.into_iter().for_each(process::terminate);
    // DROP DATABASE looks for active slots before it waits for processes.
    wait_until(PATIENCE, || workers().is_empty())
}

/// The WAL names a table by its tablespace, so no change from before a move can be decoded after
/// it. Takes all of our slots past the last one.
fn drain(claim: &Claim) -> Result<()> {
    let slots = || slot::ours_in(claim.database);
    let seats = || {
        shared::seats_in(claim.database)
            .filter(|seat| !seat.is_remote() && seat.slot_id() > shared::NO_SLOT)
    };
    if slots().is_empty() {
        return Ok(());
    }
    if !wait_until(PATIENCE_WITH_SESSIONS, || {
        process::occupants(claim.database).iter().all(is_ours)
    }) {
        return Err(in_use(claim, "is being accessed by other users").hint("End their sessions."));
    }
    let is_unattended = || seats().filter(|seat| !seat.has_failed()).count() < slots().len();
    let catch_up = || {
        let end = wal::end();
        let has_ended = wait_until(PATIENCE, || {
            // A slot follows only a bookmark that has been flushed.
            wal::flush(wal::end());
            seats().for_each(|seat| seat.ask_for_bookmark(end));
            is_unattended()
                || seats().all(|seat| seat.delivered() >= end)
                    && slots().iter().all(|slot| slot.confirmed >= end)
        });
        has_ended && !is_unattended()
    };
    // The second round passes what the workers wrote in the first. Decoders skip its own bookmarks.
    if !is_unattended()
        && evict(claim, |pid| seats().all(|seat| seat.pid() != pid))
        && catch_up()
        && catch_up()
    {
        return Ok(());
    }
    Err(in_use(claim, "has a change set that has not caught up")
        .detail("Changes from before a move to another tablespace cannot be decoded after it.")
        .hint("Enable or recover its log-based change sets, call cdc_subscribe.wait_for_capture for each, and try again."))
}
