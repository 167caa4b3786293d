//! Removing what dropped sets have left at their sources.

use crate::catalog::remote::{self, Leftover, RemoteTable};
use crate::catalog::sets::ChangeSet;
use crate::pg::lock::{self, Key, Mode};
use crate::pg::process::{self, Worker};
use crate::pg::{Error, Result, error, wal, xact};
use crate::remote::{Link, Server, publication, slots};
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
        if let Err(error) = error::catch(|| remove(|leftover| leftover.id == id, true)) {
            xact::abort();
            xact::run(|| remote::set_leftover_error(id, &error.message))?;
        }
    }
    shared::settle(CLEANUP, ticket);
    Ok(())
}

/// With `insists`, it is an error that something is left for its owner to remove.
pub(super) fn remove(is_chosen: impl Fn(&Leftover) -> bool, insists: bool) -> Result<()> {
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
            let denied = leftover.map_or(Ok(Vec::new()), |leftover| remove_one(&leftover))?;
            if insists && !denied.is_empty() {
                return Err(Error::denied(format!(
                    "the owner has to run there: {};",
                    denied.join("; ")
                )));
            }
            remote::delete_leftover(id)
        })?;
    }
    Ok(())
}

/// Removes the slots of a set that has no more use for them. Needs a transaction.
pub fn remove_slots(set: &ChangeSet) -> Result<()> {
    let source = remote::source_of(set)?;
    let slot = set.remote_slot.as_deref().unwrap_or_default();
    remove_from_both(&Link::to_primary(&source)?, Link::to_standby(&source), slot, |_| Ok(()))
}

/// Either server may be gone, and the other must not hold WAL for that.
fn remove_from_both<T>(
    primary: &Link,
    standby: Option<Link>,
    slot: &str,
    then: impl FnOnce(&mut Server) -> Result<T>,
) -> Result<T> {
    let remove_slot = |link: &Link| {
        let mut server = link.connect()?;
        slots::remove(&mut server, slot).map(|()| server)
    };
    let on_standby = standby.map(|standby| xact::attempt(|| remove_slot(&standby).map(drop)));
    let result = then(&mut remove_slot(primary)?)?;
    on_standby.transpose().map(|_| result)
}

fn remove_one(leftover: &Leftover) -> Result<Vec<String>> {
    let link = |given: &String| Link {
        given: given.clone(),
        role: leftover.publisher,
        identity: Some(leftover.identity.clone()),
    };
    remove_from_both(
        &link(&leftover.link),
        leftover.standby.as_ref().map(link),
        &leftover.slot,
        |primary| {
            let mut denied = Vec::new();
            for table in serde_json::from_str::<Vec<RemoteTable>>(&leftover.tables)? {
                denied.extend(publication::remove_table(primary, &leftover.publication, &table)?);
            }
            denied.extend(publication::remove(primary, &leftover.publication)?);
            Ok(denied)
        },
    )
}
