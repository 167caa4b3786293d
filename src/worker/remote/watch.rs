//! Looking at a source: how much WAL it keeps for a set, also while the set is paused.

use std::time::Duration;

use serde::Deserialize;

use super::{Source, audit, tap};
use crate::catalog::sets::{self, ChangeSet};
use crate::pg::text::quote_literal;
use crate::pg::{Lsn, Result, process, xact};
use crate::remote::Server;
use crate::settings;
use crate::worker::delivery::Outcome;
use crate::worker::duty::Assignment;
use crate::worker::gap::Gap;
use crate::worker::parking;
use crate::worker::shared::Seat;

pub const INTERVAL: Duration = Duration::from_secs(1);

/// The state of a source's primary.
#[derive(Deserialize)]
pub struct Survey {
    pub head: u64,
    pub next_xid: u64,
    /// By the set's slot, if it has one there.
    pub held: Option<u64>,
}

/// Also tells those who look at the seat.
pub fn survey(seat: &Seat, set: &ChangeSet, server: &mut Server) -> Result<Survey> {
    let survey: Survey = server.value(&format!(
        "json_build_object(
             'head', pg_current_wal_flush_lsn() - '0/0', 'next_xid', pg_snapshot_xmax(pg_current_snapshot())::text::int8,
             'held', (SELECT greatest(pg_current_wal_flush_lsn() - restart_lsn, 0) FROM pg_replication_slots WHERE slot_name = {}))",
        quote_literal(set.remote_slot.as_deref().unwrap_or_default()),
    ))?;
    seat.set_head(Lsn(survey.head), seat.answered());
    seat.set_held(survey.held.unwrap_or(0).max(Lsn(survey.head).bytes_after(seat.delivered())));
    Ok(survey)
}

/// Watches the source of a paused set, until that has changed or has to park.
pub fn run(
    seat: &Seat,
    source: &mut Source,
    assignment: &Assignment,
) -> Result<Result<Outcome, Gap>> {
    let (set, bookmark) = (&assignment.set, assignment.progress.bookmark);
    let slot = set.remote_slot.as_deref().filter(|_| source.definition.standby.is_none());
    let mut has_old_problem = true;
    seat.set_delivered(bookmark);
    while !seat.is_stale() {
        let checked = xact::run(|| {
            source.ask(|server| {
                survey(seat, set, server)?;
                audit::protect_writes(set, server)?;
                slot.map_or(Ok(Ok(())), |slot| tap::check_slot(server, slot, bookmark))
            })
        })?;
        if let Err(gap) = checked {
            return Ok(Err(gap));
        }
        if settings::is_too_much_wal(seat.held()) {
            return parking::begin(set).map(|()| Ok(Outcome::Finished));
        }
        if std::mem::take(&mut has_old_problem) {
            xact::run(|| sets::clear_failures(set.id))?;
        }
        process::wait(INTERVAL);
        process::reload_settings();
    }
    Ok(Ok(Outcome::Restart))
}
