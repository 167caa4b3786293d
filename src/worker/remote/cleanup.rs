//! Removing what dropped sets have left at their sources.

use crate::catalog::remote::{self, Leftover, RemoteTable};
use crate::pg::lock::{self, Key, Mode};
use crate::pg::process::{self, Worker};
use crate::pg::{Result, error, wal, xact};
use crate::remote::{Link, publication, slots};
use crate::worker::{Job, shared};

/// Stands for the clean-up where a set's id is settled.
pub const CLEANUP: i32 = 0;

const CLEANER: Key = Key { class: 6, id: 0 };

/// Part of the supervisor's visit. Returns whether anything is left.
pub fn supervise(ticket: u64) -> Result<bool> {
    let is_due = !remote::leftovers()?.is_empty();
    if !is_due {
        shared::settle(CLEANUP, ticket);
    } else if !lock::held_in_class(CLEANER.class).is_empty()
        || Worker::start(&Job::CleanUp { database: process::database() })?.is_none()
    {
        shared::request_supervision(true);
    }
    Ok(is_due)
}

/// What fails is tried again at the supervisor's next visit.
pub fn run() -> Result<()> {
    let ticket = shared::current_ticket();
    let all = xact::run(|| {
        CLEANER.lock_for_process();
        remote::leftovers()
    })?;
    for id in all.iter().map(|leftover| leftover.id) {
        if let Err(error) = error::catch(|| remove(|leftover| leftover.id == id)) {
            xact::abort();
            xact::run(|| remote::set_leftover_error(id, &error.message))?;
        }
    }
    shared::settle(CLEANUP, ticket);
    Ok(())
}

pub(super) fn remove(is_chosen: impl Fn(&Leftover) -> bool) -> Result<()> {
    for id in xact::run(remote::leftovers)?
        .iter()
        .filter(|leftover| is_chosen(leftover))
        .map(|leftover| leftover.id)
    {
        xact::run(|| {
            Key { class: 7, id: id as u64 }.lock(Mode::Exclusive);
            // Not on the word of a commit that a crash could undo.
            wal::flush(wal::end());
            let leftover = remote::leftovers()?.into_iter().find(|leftover| leftover.id == id);
            leftover.map_or(Ok(()), |leftover| remove_one(&leftover))?;
            remote::delete_leftover(id)
        })?;
    }
    Ok(())
}

fn remove_one(leftover: &Leftover) -> Result<()> {
    let connect =
        |given: &String| Link { given: given.clone(), role: leftover.publisher }.connect();
    let mut primary = connect(&leftover.link)?;
    slots::remove(&mut primary, &leftover.slot)?;
    for table in serde_json::from_str::<Vec<RemoteTable>>(&leftover.tables)? {
        publication::remove_table(&mut primary, &leftover.publication, &table)?;
    }
    publication::remove(&mut primary, &leftover.publication)?;
    leftover
        .standby
        .as_ref()
        .map_or(Ok(()), |standby| slots::remove(&mut connect(standby)?, &leftover.slot))
}
