//! What a log-based set needs of a worker. A worker has one duty, and leaves when that has changed.

use super::remote::setup;
use super::shared::Seat;
use crate::catalog;
use crate::catalog::sets::{self, ChangeSet, Progress};
use crate::pg::spi::{self, Sees};
use crate::pg::{Result, slot};
use crate::settings;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Duty {
    /// From the slot to the change tables.
    Deliver,
    /// From the slot to the parked changes, while the set is disabled or stopped.
    Park,
    /// From the parked changes to the change tables.
    Unpark,
    /// Creating or checking the slot of a set that is disabled or stopped.
    Attend,
}

/// A set as of one moment.
pub struct Assignment {
    pub set: ChangeSet,
    pub progress: Progress,
    pub duty: Duty,
}

pub fn of(set: i32) -> Result<Option<Assignment>> {
    spi::at_one_moment(|| {
        let found = if catalog::is_installed() { sets::find_by_id(set)? } else { None };
        let Some(set) = found.filter(|set| set.slot_id.is_some() && set.wants_slot()) else {
            return Ok(None);
        };
        let progress = sets::progress(set.id, Sees::Latest)?;
        let (has_slot, is_parking) =
            (progress.slot_id == set.slot_id, progress.parked_bytes.is_some());
        let duty = match () {
            _ if set.is_running() => Some(if is_parking { Duty::Unpark } else { Duty::Deliver }),
            _ if has_slot && is_parking => Some(Duty::Park),
            // Only a worker can look at a remote source.
            _ if has_slot => (set.is_remote || needs_attention(&set)).then_some(Duty::Attend),
            // What came before a gap is delivered before the gap is closed.
            _ if is_parking && set.is_closing_gap() => None,
            _ => sets::problem(set.id)?
                .is_none_or(|problem| !problem.has_stopped)
                .then_some(Duty::Attend),
        };
        Ok(duty.map(|duty| Assignment { set, progress, duty }))
    })
}

/// The same for a worker's own set, unless that has moved on to another slot.
pub fn of_seat(seat: &Seat) -> Result<Option<Assignment>> {
    Ok(of(seat.set())?.filter(|assignment| assignment.set.slot_id == Some(seat.slot_id())))
}

fn needs_attention(set: &ChangeSet) -> bool {
    set.slot_name()
        .and_then(|name| slot::find(&name))
        .is_none_or(|slot| !slot.is_ours || is_in_trouble(&slot))
}

pub fn is_in_trouble(slot: &slot::Slot) -> bool {
    slot.is_invalidated || settings::is_too_much_wal(slot.held())
}

/// Whether the set's slot, or its source, has yet to be made ready for its change tables.
pub fn is_starting(set: &ChangeSet) -> Result<bool> {
    Ok(set.slot_id.is_some()
        && set.wants_slot()
        && (sets::progress(set.id, Sees::Latest)?.slot_id != set.slot_id
            || set.is_remote && setup::is_due(set)?))
}
