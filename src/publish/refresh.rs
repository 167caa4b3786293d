//! The publisher's ways to bring a change table back in step with its source.

use super::sources;
use super::tables::{Request, find_own, lock_definition};
use crate::arguments::{Arguments, Family};
use crate::catalog::tables::{self, ChangeTable};
use crate::catalog::{loads, sets};
use crate::change::{Contents, Event, Operation};
use crate::pg::call::Call;
use crate::pg::relation::{self, Relation};
use crate::pg::{Error, Oid, Result, wal, xact};
use crate::reader::notes;
use crate::store::layout::Control;
use crate::store::positions::Clock;
use crate::store::{self, Target, definition};
use crate::subscribe::lookup;

pub fn refresh(call: &Call) -> Result<()> {
    let mut table = lock_definition(&find_own(Arguments::new(call, Family::Table), 31421)?)?;
    lookup::check_not_ended(&sets::get(table.set_id)?)?;
    if table.live_source().or(table.remote_source).is_some() {
        Target::load_all(|| tables::find(table.id))?
            .iter()
            .try_for_each(|target| target.check_rights())?;
        loads::clear_error(table.id)?;
        return loads::request(&table, false, None);
    }
    refuse_if_remote(
        &sets::get(table.set_id)?,
        "tying a change table to a new source",
        "Drop the change table, and create it again.",
    )?;
    rebind(&mut table)?;
    loads::request(&table, false, Some(Clock::from(&table).high_water()? + 1))
}

fn refuse_if_remote(set: &sets::ChangeSet, what: &str, hint: &str) -> Result<()> {
    match set.is_remote {
        false => Ok(()),
        true => Err(Error::unsupported(format!(
            "{what} is not available in change set \"{}\", whose source is remote",
            set.name
        ))
        .hint(hint)),
    }
}

/// Points a table whose source was dropped at the table that now has the name, column by name.
fn rebind(table: &mut ChangeTable) -> Result<()> {
    if table.source.is_some() {
        return Err(Error::wrong_state(format!(
            "change table {} has yet to get the last changes of its dropped source",
            relation::display(table.relation)
        ))
        .hint(
            "Let its set catch up first, and wait for that with cdc_subscribe.wait_for_capture.",
        ));
    }
    let source: Oid = sources::find(&tables::source_name(table.id)?)?;
    let known = tables::columns(table.id)?;
    let controls = known.iter().filter_map(|column| Control::named(&column.name)).collect();
    // The rights on its columns are checked below, once they are known.
    let request =
        Request { source, list: Some(Vec::new()), controls, is_synchronous: table.is_synchronous };
    table.key_columns = request.lock_source(store::owner_of(table.relation)?)?.key_columns;
    definition::lock(table)?;

    let columns = Relation::open(source).map(|source| source.columns()).unwrap_or_default();
    for column in known.iter().filter(|column| column.source_number.is_some()) {
        let named = |name: &String| columns.iter().find(|now| now.name == *name);
        let found = column.last_name.iter().chain([&column.name]).find_map(named);
        if found.is_none() && column.last_name.is_some() {
            Error::remark(format!(
                "the new source has no column \"{}\", which will be NULL",
                column.name
            ))
            .warn();
        }
        // No column has the number zero.
        let number = found.map_or(0, |now| now.number);
        tables::rebind_column(table.id, &column.name, number)?;
    }
    table.excluded_columns.clear();
    (table.source, table.is_source_dropped) = (Some(source), false);
    (table.start_position, table.created_by) = (wal::end(), xact::top_id() as i64);
    tables::update(table)?;
    Target::load_all(|| tables::find(table.id))?
        .iter()
        .try_for_each(|target| target.check_rights())?;
    sources::adopt(source)
}

/// Skips the changes that have not been captured yet, and says so with an `X` row.
pub fn mark_capture_point(call: &Call) -> Result<()> {
    let mut table = lock_definition(&find_own(Arguments::new(call, Family::Table), 31421)?)?;
    let set = sets::get(table.set_id)?;
    super::sets::refuse_if_synchronous(&set.name, set.is_synchronous, "mark_capture_point")?;
    refuse_if_remote(&set, "mark_capture_point", "Use cdc_publish.refresh_change_table.")?;
    lookup::check_not_ended(&set)?;
    let source =
        table.live_source().ok_or_else(|| lookup::no_such_source("of this change table"))?;
    // The transaction that made the table is not captured, and has nothing to skip.
    if table.created_by as u64 == xact::top_id() {
        return Ok(());
    }
    table.start_position = wal::end();
    tables::update(&table)?;
    // The skipped transactions may have changed the source's columns too.
    let cause = "changes were skipped by cdc_publish.mark_capture_point".to_owned();
    let event = Event::new(source, Operation::Skip, cause, Contents::Unknown);
    notes::log_event(Event { reshapes: true, only_table: Some(table.id), ..event })
}
