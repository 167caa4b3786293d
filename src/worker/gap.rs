//! Where one slot of a set ends and the next begins.

use super::capture;
use super::delivery::streams::Sink;
use super::remote::cleanup;
use super::shared::Seat;
use crate::catalog::sets::{self, ChangeSet, Interruption, Progress, Vendor};
use crate::catalog::{loads, processes, sources, tables};
use crate::change::{Change, Commit, Contents, Event, Operation};
use crate::pg::lock::{self, Mode};
use crate::pg::spi::Sees;
use crate::pg::text::{quote_identifier, quote_literal};
use crate::pg::{Error, Lsn, Result, Timestamp, wal, xact};
use crate::settings;
use crate::store::positions::{Clock, LEAP};
use crate::store::{Target, footing, writer};

const GAP: &str = "changes are missing, as there was a gap in capture";

/// Why changes are missing.
pub struct Gap(pub String);

impl Gap {
    pub fn missing_slot(slot: &str) -> Self {
        Self(format!("replication slot \"{slot}\" no longer exists"))
    }

    /// Whether a slot that exists can still give everything from `bookmark` on.
    pub fn check_slot(
        slot: &str,
        is_invalidated: bool,
        confirmed: Lsn,
        bookmark: Lsn,
    ) -> Result<(), Self> {
        let fate = match () {
            _ if is_invalidated => "has been invalidated",
            _ if confirmed > bookmark => "was advanced or replaced",
            _ => return Ok(()),
        };
        Err(Self(format!("replication slot \"{slot}\" {fate}")))
    }

    pub fn error(&self, set: &ChangeSet) -> Error {
        let name = quote_literal(&quote_identifier(&set.name));
        Error::wrong_state(format!("{}, so changes are missing", self.0)).hint(match set.vendor {
            Vendor::Oracle => format!(
                "To reload the change tables, run: SELECT cdc_publish.recover_gap({name}); To mark the gap with an X row instead, add method => 'marker'."
            ),
            Vendor::Streams => format!(
                "To go on, with an UNSEEN CHANGE record for each table, run: SELECT cdc_publish.recover_gap({name}, 'marker'); Then instantiate the targets anew."
            ),
            Vendor::SqlServer => format!(
                "To go on with the low ends after the gap, run: SELECT cdc_publish.recover_gap({name}, 'marker'); Then load the consumers anew."
            ),
        })
    }

    /// Stops the worker's set, and gives up its slot. A remote one gets only one try: if someone has
    /// it in use, they may be the original that this server is a copy of.
    pub fn declare(mut self, seat: &Seat) -> Result<()> {
        let own = || Ok(capture::own_set(seat)?.filter(ChangeSet::wants_slot));
        if let Some(set) = xact::run(own)?.filter(|set| set.is_remote)
            && let Err(cause) = xact::run(|| Ok(xact::attempt(|| cleanup::remove_slots(&set))))?
        {
            let slot = set.remote_slot.unwrap_or_default();
            self.0 += &format!(" (slot \"{slot}\" may still hold WAL at the source: {cause})");
        }
        xact::run(|| {
            sets::key(seat.set()).lock(Mode::Exclusive);
            let Some(set) = own()? else { return Ok(()) };
            let error = self.error(&set);
            capture::stop_with(
                ChangeSet { interruption: Some(Interruption::Gap), ..set },
                error,
                None,
            )
        })
    }
}

/// Records that the set's new slot starts at `start`, and closes what was between it and the last.
pub fn take_up_slot(seat: &Seat, start: Lsn) -> Result<()> {
    xact::run(|| {
        let Some(set) = capture::own_set(seat)? else { return Ok(()) };
        let mut progress = Progress {
            slot_id: set.slot_id,
            bookmark: start,
            complete_at: Some(Timestamp::now()),
            parked_bytes: None,
            timeline: None,
            ..sets::progress(set.id, Sees::Latest)?
        };
        if set.interruption.is_some() || Clock::from(&set).cscn(start) <= progress.last_cscn {
            let set = sets::lock(set.id, Mode::Exclusive)?;
            if set.slot_id != progress.slot_id {
                return Ok(());
            }
            settings::with_lock_timeout(|| start_anew(set, &mut progress))?;
        }
        sets::clear_failures(set.id)?;
        sets::save_progress(set.id, &progress)
    })?;
    wal::flush(wal::last_commit());
    Ok(())
}

/// The slot's positions may be those of another log.
fn start_anew(mut set: ChangeSet, progress: &mut Progress) -> Result<()> {
    let interruption = set.interruption.take();
    set.cscn_offset = set.cscn_offset.max(progress.last_cscn + LEAP - progress.bookmark.0 as i64);
    (set.ddl_passed, set.stop_position) = Default::default();
    sets::update(&set)?;
    if interruption.is_some() {
        tables::restart(set.id, Lsn::default())?;
    }
    if set.vendor == Vendor::Streams
        && !set.is_remote
        && progress.bookmark.0 as i64 + processes::scn_offset()? <= progress.last_cscn
    {
        processes::lift_scns(progress.bookmark, LEAP)?;
    }
    match interruption {
        Some(Interruption::Resumption) => sources::of_set(set.id)?
            .into_iter()
            .try_for_each(|source| footing::adjust(&sources::members(source)?)),
        Some(method) => {
            tables::in_set(set.id)?.iter().for_each(|table| table.key().lock(Mode::Share));
            close(&set, progress, method == Interruption::Refresh)
        }
        None => Ok(()),
    }
}

/// Gives each table a refresh or an `X` row. A source may have been dropped in the gap.
fn close(set: &ChangeSet, progress: &mut Progress, refreshes: bool) -> Result<()> {
    let (loaded, marked): (Vec<_>, Vec<_>) = Target::load_all(|| tables::in_set(set.id))?
        .into_iter()
        .partition(|target| refreshes && !target.table.is_source_dropped);
    // Records are aligned, so no commit has this position, and a load comes after it.
    let commit =
        Commit { position: Lsn(progress.bookmark.0 - 2), time: Timestamp::now(), xid: None };
    if let Some(sink) = Sink::load(set)? {
        return sink.mark_gap(commit, GAP);
    }
    let cscn = Clock::from(set).cscn(commit.position);
    loaded.iter().try_for_each(|target| loads::request(&target.table, false, Some(cscn)))?;
    marked.iter().for_each(|target| lock::relation(target.tail, Mode::RowExclusive));
    writer::write(&marked, progress.last_rsid, |writer| {
        writer.begin(commit);
        for target in &marked {
            let (operation, cause) = match target.table.is_source_dropped {
                true => (Operation::Drop, "the table has been dropped"),
                false => (Operation::Skip, GAP),
            };
            let event = Event::new(target.source, operation, cause.to_owned(), Contents::Unknown);
            writer.write(Change::Event {
                event: Event { only_table: Some(target.table.id), ..event },
                shape: None,
            })?;
        }
        (progress.last_rsid, progress.last_cscn) = (writer.last_rsid(), cscn);
        Ok(())
    })
    .map(drop)
}
