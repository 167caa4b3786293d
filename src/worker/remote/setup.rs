//! Bringing a set's source in line with its change tables. Each step can be repeated after a crash.

use super::{Source, audit, cleanup};
use crate::catalog::downstream;
use crate::catalog::remote::{self, Kind, NOT_STARTED, RemoteTable};
use crate::catalog::sets::{self, ChangeSet};
use crate::catalog::tables::{self, ChangeTable};
use crate::pg::lock::Mode;
use crate::pg::spi::{self, Sees};
use crate::pg::text::quote_literal;
use crate::pg::{Lsn, Result, wal, xact};
use crate::remote::publication::{self, Steps};
use crate::remote::{Link, Server, slots, table};
use crate::store::Target;
use crate::worker::capture;
use crate::worker::gap::{self, Gap};
use crate::worker::shared::{self, Seat};

/// A table of the publication, and the change tables that it feeds.
struct Published {
    known: RemoteTable,
    users: Vec<ChangeTable>,
    /// Where a downstream capture reads it from.
    captured_from: Option<Lsn>,
    needs_notes: bool,
}

impl Published {
    fn all_of(set: i32) -> Result<Vec<Self>> {
        let (targets, known, captured) = spi::at_one_moment(|| {
            (Target::load_all(|| tables::in_set(set)), remote::tables(set), downstream::tables(set))
        });
        let (targets, captured) = (targets?, captured?);
        let published = known?.into_iter().map(|known| {
            let users = || targets.iter().filter(|target| target.source == known.oid);
            Self {
                users: users().map(|target| target.table.clone()).collect(),
                needs_notes: users().any(|target| target.needs_statements()),
                captured_from: captured
                    .iter()
                    .find(|one| one.source == known.oid)
                    .map(|one| one.start_position),
                known,
            }
        });
        Ok(published.collect())
    }

    fn is_unused(&self) -> bool {
        self.users.is_empty() && self.captured_from.is_none()
    }

    fn is_due(&self) -> bool {
        self.is_unused()
            || self.captured_from == Some(NOT_STARTED)
            || self.users.iter().any(|table| table.start_position == NOT_STARTED)
            || self.known.has_notes.is_some_and(|has_notes| has_notes != self.needs_notes)
    }
}

/// Whether the source has yet to be changed for the set's tables, as far as the catalog tells.
pub fn is_due(set: &ChangeSet) -> Result<bool> {
    Ok(Published::all_of(set.id)?.iter().any(Published::is_due))
}

pub(super) fn bring_in_line(seat: &Seat, source: &mut Source) -> Result<()> {
    let ticket = shared::current_ticket();
    let Some(set) = xact::run(|| capture::own_set(seat))? else { return Ok(()) };
    let publication = set.publication.clone().unwrap_or_default();
    let is_new = xact::run(|| sets::progress(set.id, Sees::Latest))?.slot_id != set.slot_id;
    if set.is_closing_gap() {
        xact::run(|| forget_source(&set))?;
    }
    if is_new {
        // An earlier slot of the set had a publication of the same name.
        cleanup::remove(|leftover| leftover.publication == publication, false)?;
    }
    if let Some(first_scn) = set.first_scn.filter(|_| is_new) {
        xact::run(|| {
            let claimant = quote_literal(&remote::name_at_source(&set.name)?);
            source.ask(|server| {
                server.call(&format!(
                    "SELECT cdc_internal.claim_reservation({first_scn}, {claimant})"
                ))
            })
        })?;
    }

    let has_extension = xact::run(|| source.ask(Server::has_extension))?;
    for table in xact::run(|| Published::all_of(set.id))? {
        if table.is_unused() {
            xact::run(|| {
                source.ask(|server| publication::remove_table(server, &publication, &table.known))
            })?;
            xact::run(|| {
                sets::lock(set.id, Mode::Exclusive)?;
                let is_used = remote::used_tables(set.id)?.contains(&table.known.oid);
                if is_used { Ok(()) } else { remote::delete_table(set.id, table.known.oid) }
            })?;
        } else if table.is_due() || has_extension && table.known.has_notes.is_none() {
            publish(&set, source, table, has_extension)?;
        }
    }

    if is_new {
        gap::take_up_slot(seat, xact::run(|| create_slots(&set, source))?)?;
    }
    wal::flush(wal::last_commit());
    shared::settle(set.id, ticket);
    Ok(())
}

/// After a gap the slot is of no use, and the publication may be gone or be another.
fn forget_source(set: &ChangeSet) -> Result<()> {
    cleanup::remove_slots(set)?;
    tables::restart(set.id, NOT_STARTED)?;
    remote::tables(set.id)?.into_iter().try_for_each(|known| {
        remote::save_table(set.id, &RemoteTable { membership: None, ..known })
    })
}

fn publish(
    set: &ChangeSet,
    source: &mut Source,
    table: Published,
    has_extension: bool,
) -> Result<()> {
    let Published { mut known, users, needs_notes, .. } = table;
    let publication = set.publication.as_deref().unwrap_or_default();
    // A table that has been dropped is reported once the stream runs.
    let mut start = Lsn::default();
    if let Some(table) = xact::run(|| source.ask(|server| table::describe(server, known.oid)))? {
        let steps = xact::run(|| source.ask(|server| Steps::plan(server, publication, &table)))?;
        if !steps.identities.is_empty() {
            known.identities.extend(steps.identities.iter().cloned());
            xact::run(|| remote::save_table(set.id, &known))?;
        }
        let is_prepared = set.first_scn.is_some()
            && table.publications.iter().any(|other| other == publication)
            && users.iter().all(|user| user.start_position == NOT_STARTED);
        let notes = has_extension.then_some(needs_notes);
        let position =
            xact::run(|| source.ask(|server| steps.run(server, publication, &table, notes)))?;
        start = if is_prepared { start } else { position };
        if known.membership.is_none() {
            let standing =
                xact::run(|| source.ask(|server| audit::standing(server, publication, &known)))?;
            known.membership =
                Some(standing.map(|standing| standing.membership).unwrap_or_default());
        }
    }
    known.has_notes = has_extension.then_some(needs_notes);
    xact::run(|| {
        remote::save_table(set.id, &known)?;
        downstream::start(set.id, known.oid, start)?;
        let mut waiting = users.iter().filter(|user| user.start_position == NOT_STARTED);
        waiting.try_for_each(|user| remote::start_table(user.id, start))
    })
}

/// Whether the primary would vacuum away catalog rows that the standby's slot needs, unless a slot
/// of ours there holds them.
pub(super) fn needs_guard(standby: &mut Server, kind: Kind) -> Result<bool> {
    let is_heard = "current_setting('hot_standby_feedback')::bool AND current_setting('primary_slot_name') <> ''";
    Ok(kind == Kind::AutoLog || !standby.value::<bool>(is_heard)?)
}

/// Returns where capture starts.
fn create_slots(set: &ChangeSet, source: &mut Source) -> Result<Lsn> {
    let (name, definition) =
        (set.remote_slot.as_deref().unwrap_or_default(), source.definition.clone());
    let mut on_primary = || {
        source.ask(|server| match slots::find(server, name)? {
            None if set.first_scn.is_some() => Err(Gap::missing_slot(name).error(set)),
            _ => slots::ensure(server, name),
        })
    };
    let Some(standby) = Link::to_standby(&definition) else { return on_primary() };
    let mut standby = standby.connect()?;
    let is_on_both = set.first_scn.is_some() || needs_guard(&mut standby, definition.kind)?;
    let on_primary = is_on_both.then(on_primary).transpose()?;
    let on_standby = slots::ensure_on_standby(
        &mut standby,
        name,
        &Link::to_primary(&definition)?,
        definition.kind == Kind::AutoLog,
    )?;
    // The changes between a reserved position and the standby's slot are read from the primary.
    Ok(on_primary.filter(|_| set.first_scn.is_some()).unwrap_or(on_standby))
}
