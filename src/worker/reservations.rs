//! The slots of reserved positions: making them, and ending those that nobody has claimed.

use super::Job;
use super::shared;
use crate::catalog::serving;
use crate::pg::lock::{Key, Mode};
use crate::pg::process::{self, Worker};
use crate::pg::spi::{self, Sees, Sql};
use crate::pg::text::quote_identifier;
use crate::pg::{Error, Result, slot, wal, xact};

const CREATING: Key = Key { class: 5, id: 0 };

/// Part of the supervisor's visit. Returns whether any reservation is still unclaimed.
pub fn supervise(is_installed: bool) -> Result<bool> {
    let all = if is_installed { serving::reservations()? } else { Vec::new() };
    let unclaimed = || all.iter().filter(|one| one.claimed_by.is_none());
    for expired in unclaimed().filter(|one| one.seconds_left <= 0) {
        // Our event trigger forgets the reservation, and the next visit drops its slot.
        spi::query::<()>(
            Sees::Latest,
            Sql::Built(&format!("DROP PUBLICATION {}", quote_identifier(&expired.name))),
            &[],
        )?;
        Error::remark(format!(
            "the position reserved at first_scn {} has expired unclaimed",
            expired.first_scn
        ))
        .warn();
    }
    if unclaimed().any(|one| one.seconds_left <= super::launcher::ROUND.as_secs() as i64) {
        shared::request_supervision(true);
    }
    if all.iter().any(|one| !one.has_slot) && CREATING.try_lock(Mode::Exclusive) {
        Worker::start(&Job::Reserve { database: process::database() })?;
    }
    let prefix = serving::name_prefix();
    for slot in
        slot::in_database().iter().filter(|slot| slot.name.starts_with(&prefix) && !slot.is_active)
    {
        if all.iter().all(|one| one.name != slot.name) {
            wal::flush(wal::end());
            slot::drop(&slot.name);
        }
    }
    Ok(unclaimed().next().is_some())
}

pub fn create_slots() -> Result<()> {
    let all = xact::run(|| {
        CREATING.lock_for_process();
        serving::reservations()
    })?;
    for reservation in all.iter().filter(|one| !one.has_slot) {
        if slot::find(&reservation.name).is_none() {
            let create =
                Sql::Constant("SELECT FROM pg_create_logical_replication_slot($1, 'pgoutput')");
            xact::run(|| spi::query::<()>(Sees::Latest, create, &[&reservation.name]))?;
        }
        xact::run(|| serving::record_slot(reservation.first_scn))?;
    }
    Ok(())
}
