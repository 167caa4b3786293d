//! Taking over a catalog that was made elsewhere: by a restore, pg_upgrade or CREATE DATABASE.
//!
//! Nothing tells when a restore has ended, so a restored catalog is left alone until it is first used.

use super::gap::Gap;
use super::synchronous;
use crate::catalog::home::{self, Origin};
use crate::catalog::processes::Kind;
use crate::catalog::sets::{self, ChangeSet, Interruption};
use crate::catalog::sources::{self, Definition};
use crate::catalog::{self, processes, tables};
use crate::change::{Contents, Event, Operation};
use crate::pg::lock::{Key, Mode};
use crate::pg::spi::Sees;
use crate::pg::{Error, Oid, Result, relation, wal};
use crate::store::footing;
use crate::store::positions::{Clock, LEAP, RSIDS_PER_BYTE};
use crate::store::rows::{self, Range};

const ADOPTING: Key = Key { class: 8, id: 0 };

/// Called before the catalog is used.
pub fn ensure() -> Result<()> {
    match home::origin()? {
        Origin::Here => Ok(()),
        Origin::Unused => home::settle_here(),
        Origin::Restored | Origin::Copied => {
            ADOPTING.lock(Mode::Exclusive);
            match home::origin()? {
                Origin::Here => Ok(()),
                origin => adopt(origin),
            }
        }
    }
}

/// For those who also run during a restore. Returns whether the catalog can be used.
pub fn ensure_unless_restored() -> Result<bool> {
    match home::origin()? {
        Origin::Here => Ok(true),
        Origin::Copied => ensure().map(|()| true),
        Origin::Unused | Origin::Restored => Ok(false),
    }
}

fn adopt(origin: Origin) -> Result<()> {
    home::settle_here()?;
    let mut unguarded = Vec::new();
    for table in tables::all()?.iter().filter(|table| relation::owner_of(table.relation).is_none())
    {
        tables::delete(table)?;
    }
    for source in sources::all()? {
        let readers = sources::readers(source)?;
        if !take_over(source, readers.iter().any(|reader| reader.is_synchronous))? {
            unguarded.extend(readers.iter().map(|reader| reader.set_id));
        }
    }
    home::forget_former_ids()?;
    processes::lift_scns(wal::end(), LEAP)?;
    for set in sets::all()? {
        if set.is_synchronous {
            lift_positions(&set)?;
        } else if set.slot_id.is_some() && (unguarded.contains(&set.id) || !was_prepared(&set)?) {
            disown(&set, origin)?;
        }
    }
    for process in
        processes::all()?.iter().filter(|one| one.kind == Kind::Propagation && one.is_enabled)
    {
        let error = Error::wrong_state("the database has been restored, upgraded or copied");
        processes::abort(process, &error, "Make sure that the original no longer sends.")?;
    }
    catalog::announce_adoption();
    let members = sources::all_members()?;
    footing::adjust(&members).and_then(|()| footing::defend(&members))
}

/// A restore closes the holes that dropped columns have left, and gives types new OIDs. Returns
/// whether the source is as it was: only some of its DDL has been refused since the restore.
fn take_over(source: Oid, is_synchronous: bool) -> Result<bool> {
    let report = |operation, cause: &str| {
        let event = Event::local(source, operation, cause.to_owned(), Contents::Unknown);
        let event = Event { reshapes: operation != Operation::Drop, ..event };
        if is_synchronous { synchronous::capture_event(event) } else { Ok(()) }
    };
    if relation::owner_of(source).is_none() {
        report(Operation::Drop, "the table has been dropped")?;
        return sources::remove(source).map(|()| false);
    }
    let (then, now) = (sources::definitions(source)?, sources::present_definitions(source)?);
    let counterpart = |old: &Definition| now.iter().find(|new| new.name == old.name);
    let (old, new): (Vec<_>, Vec<_>) =
        then.iter().filter_map(|old| Some((old.number, counterpart(old)?.number))).unzip();
    home::renumber_columns(source, &old, &new)?;
    sources::save_definitions(source, &now)?;
    let (added, removed) = sources::update_members(source)?;
    let is_same = footing::is_undisturbed(&sources::members(source)?)?
        && added.is_empty()
        && removed.is_empty()
        && then.len() == now.len()
        && then.iter().all(|old| {
            counterpart(old).is_some_and(|new| old.data_type.may_be_restored_as(new.data_type))
        });
    if !is_same {
        report(Operation::Skip, "the table was altered after the database was restored")?;
    }
    Ok(is_same)
}

/// Its positions are those of this server's WAL, which may start far below the last one's.
fn lift_positions(set: &ChangeSet) -> Result<()> {
    let mut highest = home::highest_cscn(set.id)?;
    for table in tables::in_set(set.id)? {
        highest = rows::last(&table, Range { after: highest, ..Range::ALL })?.unwrap_or(highest);
    }
    let lift =
        if highest > 0 { (highest + LEAP - Clock::from(set).cscn(wal::end())).max(0) } else { 0 };
    home::raise_offsets(set.id, lift, lift * RSIDS_PER_BYTE as i64)
}

fn was_prepared(set: &ChangeSet) -> Result<bool> {
    Ok(set.interruption == Some(Interruption::Suspension)
        && sets::progress(set.id, Sees::Latest)?.parked_bytes.is_none())
}

fn disown(set: &ChangeSet, origin: Origin) -> Result<()> {
    let how = if origin == Origin::Restored { "restored" } else { "upgraded or copied" };
    let left = set.remote_slot.iter().map(|slot| {
        format!("Replication slot \"{slot}\" at its source is left to the original. If that is gone, drop the slot.")
    });
    let error = left.fold(Gap(format!("the database has been {how}")).error(set), Error::detail);
    sets::report_problem(set.id, &error, true, None)?;
    home::disown(set.id)
}
