//! Source tables: taking one on, letting it go, and telling what a DDL statement did to one.

use crate::catalog::sources::{self, Definition};
use crate::catalog::{serving, tables};
use crate::change::retyping;
use crate::change::{Contents, Event, Operation};
use crate::pg::relation::{self, Relation};
use crate::pg::text::QualifiedName;
use crate::pg::{Error, Oid, Result, SqlState, event, role, setting};
use crate::reader::notes;
use crate::store::{footing, rows};
use crate::subscribe::lookup;
use crate::worker::synchronous;

/// Finds a relation that the caller can name, and that is not ours or the server's.
pub fn find(name: &QualifiedName) -> Result<Oid> {
    let refuse = |what: &str| {
        Error::new(
            SqlState::ERRCODE_WRONG_OBJECT_TYPE,
            format!("{name} cannot be captured, since it is {what}"),
        )
        .oracle(31409)
        .hint("Capture one of the application's permanent tables.")
    };
    if relation::is_system_schema(&name.schema) {
        return Err(refuse("in a system schema"));
    }
    let schema = relation::find_schema(&name.schema).ok_or_else(|| {
        Error::new(
            SqlState::ERRCODE_INVALID_SCHEMA_NAME,
            format!("source schema \"{}\" does not exist", name.schema),
        )
        .oracle(31418)
        .hint("A name is folded to lower case unless it is in double quotes.")
    })?;
    lookup::check_may_use(role::current(), schema, &name.schema)?;
    let source = relation::find(schema, &name.name)
        .ok_or_else(|| lookup::no_such_source(&name.to_string()))?;
    match tables::owning(&[source])?.is_empty() {
        true => Ok(source),
        false => Err(refuse("a change table")),
    }
}

/// Readies a locked source for its change tables, after one has been made or altered.
pub fn adopt(source: Oid) -> Result<()> {
    sources::save_definitions(source, &sources::present_definitions(source)?)?;
    sources::note_deferrable_key(source)?;
    sources::update_members(source)?;
    footing::adjust(&sources::members(source)?)
}

/// Takes off a source what a change table that is gone needed.
pub fn release(source: Oid) -> Result<()> {
    let members = sources::members(source)?;
    if sources::readers(source)?.is_empty() && !serving::is_served(source)? {
        sources::remove(source)?;
    }
    footing::adjust(&members)
}

/// Sends an event to the source's change tables, in order with the transaction's changes.
pub fn report(source: Oid, operation: Operation, contents: Contents) -> Result<()> {
    send(describe(source, operation, contents))
}

pub fn describe(source: Oid, operation: Operation, contents: Contents) -> Event {
    let statement = event::statement_text().unwrap_or_else(|| operation.name().to_owned());
    Event::local(source, operation, statement, contents)
}

pub fn send(event: Event) -> Result<()> {
    let readers = sources::readers(event.source)?;
    if readers.iter().any(|reader| reader.is_suspended) {
        return Err(super::suspension::refusal(event.source));
    }
    super::instances::refuse_unseen_changes(&event)?;
    if readers.iter().any(|reader| !reader.is_synchronous) || serving::is_served(event.source)? {
        notes::log_event(event.clone())?;
    }
    if readers.iter().any(|reader| reader.is_synchronous) {
        synchronous::capture_event(event)?;
    }
    Ok(())
}

/// What only the statement itself tells about its effect.
#[derive(Default)]
pub struct Hints {
    /// Whether it names the source or one of its partitions.
    pub is_named: bool,
    pub is_renamed: bool,
    /// The columns in an `ALTER COLUMN ... USING`.
    pub recomputed: Vec<String>,
    pub has_using_clause: bool,
    /// Whether it wrote a value of its own into each row of a new column.
    pub fills_new_columns: bool,
    /// Whether a partition that has left was reported when the statement began.
    pub has_reported_detach: bool,
}

/// Compares a source with what was last seen of it, keeps it ready, and reports the difference.
pub fn review(source: Oid, hints: &Hints) -> Result<()> {
    super::instances::defend_keys(source, &[])?;
    sources::note_deferrable_key(source)?;
    let (added, removed) = sources::update_members(source)?;
    let (detached, dropped): (Vec<_>, Vec<_>) =
        removed.iter().partition(|table| relation::name_of(**table).is_some());
    footing::adjust(&[added.as_slice(), &detached].concat())?;
    let has_rows = |tables: &[Oid]| {
        tables.iter().filter_map(|table| Relation::open(*table)).any(|table| table.size() > 0)
    };

    let (before, after) = (sources::definitions(source)?, sources::present_definitions(source)?);
    let reshapes = before != after;
    if reshapes {
        sources::save_definitions(source, &after)?;
    }
    let mut recomputed = recomputed_columns(&before, &after, hints);
    if !recomputed.is_empty() && !has_rows(&sources::members(source)?) {
        recomputed.clear();
    }

    let (operation, contents) = match () {
        _ if !dropped.is_empty() => (Operation::DropPartition, Contents::PartitionRemoved),
        _ if !detached.is_empty() && hints.has_reported_detach => return Ok(()),
        _ if !detached.is_empty() && are_empty(&detached)? => {
            (Operation::DetachPartition, Contents::Unchanged)
        }
        _ if !detached.is_empty() => (Operation::DetachPartition, Contents::PartitionRemoved),
        _ if has_rows(&added) => (Operation::AttachPartition, Contents::Unknown),
        _ if !added.is_empty() => (Operation::AddPartition, Contents::Unchanged),
        _ if !recomputed.is_empty() => (Operation::Alter, Contents::Recomputed(recomputed)),
        _ if hints.is_renamed => (Operation::Rename, Contents::Unchanged),
        _ if hints.is_named || reshapes => (Operation::Alter, Contents::Unchanged),
        _ => return Ok(()),
    };
    // Only the server's own conversion is known to have used the session's time zone.
    let time_zone = setting::get(c"TimeZone").filter(|_| reshapes && hints.recomputed.is_empty());
    let new = after.iter().filter(|now| before.iter().all(|then| then.number != now.number));
    let added = new
        .map(|new| Ok((new.number, sources::missing_value(source, new.number)?)))
        .collect::<Result<_>>()?;
    let (mut retyped, mut reread) = (Vec::new(), Vec::new());
    for now in &after {
        let then =
            before.iter().find(|then| then.number == now.number && then.data_type != now.data_type);
        let Some(then) = then else { continue };
        retyped.push(now.number);
        let is_reread = !hints.recomputed.contains(&now.name)
            && retyping::only_rereads(then.data_type, now.data_type, hints.has_using_clause);
        reread.extend(
            is_reread
                .then_some((now.number, now.data_type.category() == then.data_type.category())),
        );
    }
    let is_made_up = |now: &Definition| {
        hints.fills_new_columns
            && now.generation.is_none()
            && before.iter().all(|then| then.number != now.number)
    };
    let is_repeatable = operation != Operation::Alter
        || hints.recomputed.is_empty() && !after.iter().any(is_made_up);
    let columns =
        after.into_iter().filter(|_| reshapes).map(|column| (column.number, column.name)).collect();

    send(Event {
        is_repeatable,
        reshapes,
        time_zone,
        columns,
        added,
        retyped,
        reread,
        ..describe(source, operation, contents)
    })
}

/// For tables that the statement has locked.
fn are_empty(tables: &[Oid]) -> Result<bool> {
    tables.iter().try_fold(true, |so_far, table| Ok(so_far && rows::is_empty(*table)?))
}

/// The columns whose values in existing rows no change table can work out.
fn recomputed_columns(before: &[Definition], after: &[Definition], hints: &Hints) -> Vec<i16> {
    let is_recomputed =
        |now: &&Definition| match before.iter().find(|then| then.number == now.number) {
            None => hints.fills_new_columns || now.generation.is_some(),
            Some(then) => {
                let is_renaming =
                    before.iter().zip(after).any(|(a, b)| a.number == b.number && a.name != b.name);
                hints.recomputed.contains(&now.name)
                || !retyping::keeps_values(then.data_type, now.data_type)
                // The expression is compared as text, which a renamed column changes too.
                || now.generation.is_some() && now.generation != then.generation && !is_renaming
            }
        };
    after.iter().filter(is_recomputed).map(|column| column.number).collect()
}
