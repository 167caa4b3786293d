//! Letting the latest commit win, so that databases that change the same rows end up alike.
//!
//! Each key has a version: the stamp of its last change, which outlives a deleted row. A record is
//! applied only if its stamp is no earlier. Local changes get theirs by a trigger, as they commit.

use std::hash::{Hash, Hasher};

use siphasher::sip128::{Hasher128, SipHasher13};

use super::conflict::{CHANGED, EXISTING, Executor, MISSING};
use super::statement::{self, Found};
use super::tuning::Tuning;
use super::{target, turn};
use crate::catalog::conflicts::{self, Resolution};
use crate::catalog::{applying, paths, statements};
use crate::change::Ending;
use crate::change::lcr::{Header, RowLcr, Stamp, Typed, Unit};
use crate::pg::relation::{self, Relation};
use crate::pg::row::Column;
use crate::pg::trigger::Firing;
use crate::pg::types::{BOOLOID, BPCHAROID, NUMERICOID};
use crate::pg::{Error, Local, Oid, Result, SqlState, xact};
use crate::reader::notes;
use crate::settings;

/// A table is resolved in this way for as long as it has a trigger whose name starts so.
pub const TRIGGER: &str = "cdc$version";
const METHOD: &str = "LATEST_COMMIT";

/// The table that a record is being applied to, which has its own stamp.
static RESOLVING: Local<Option<Oid>> = Local::new(None);
static HAS_TOUCHED: Local<bool> = Local::new(false);

/// The columns of the primary key, in the order of their names.
fn key_of(table: &Relation) -> Result<Vec<Column>> {
    let (names, mut columns) = (applying::primary_key(table.oid())?, table.columns());
    columns.retain(|column| names.contains(&column.name));
    columns.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(columns)
}

/// Fails unless equal keys have the same digest.
pub fn checked_key_of(table: &Relation) -> Result<Vec<Column>> {
    let suits = |Column { data_type, collation, .. }: &Column| {
        data_type.has_exact_equality(*collation)
            || [BOOLOID, BPCHAROID, NUMERICOID].contains(&data_type.oid)
            || data_type.category() == b'E'
    };
    // Two rows can have one such key for a while, and a record could not tell them apart.
    let is_deferrable =
        table.has_deferrable_keys() && applying::is_primary_key_deferrable(table.oid())?;
    Some(key_of(table)?).filter(|key| !key.is_empty() && !is_deferrable && key.iter().all(suits)).ok_or_else(|| {
        Error::wrong_state(format!("the latest commit cannot win in table {}", relation::display(table.oid())))
            .hint("Give it a primary key that is not deferrable, of numbers, text with a deterministic collation, dates, timestamps, uuid, bytea, booleans or enums.")
    })
}

fn digest<'a>(key: &[Column], texts: impl Iterator<Item = Option<&'a str>>) -> [u8; 16] {
    let mut hasher = SipHasher13::new();
    for (column, text) in key.iter().zip(texts) {
        let text = match (column.data_type.oid, text.unwrap_or_default()) {
            (NUMERICOID, text) if text.contains('.') => {
                text.trim_end_matches('0').trim_end_matches('.')
            }
            (BPCHAROID, text) => text.trim_end_matches(' '),
            (_, text) => text,
        };
        hasher.write(text.as_bytes());
        0_u8.hash(&mut hasher);
    }
    hasher.finish128().as_bytes()
}

fn root_of(table: &Relation) -> Oid {
    table.lineage().pop().unwrap_or(table.oid())
}

/// The trigger's function.
pub fn on_change(firing: &Firing) -> Result<()> {
    let root = root_of(&firing.table);
    if RESOLVING.get() == Some(root) {
        return Ok(());
    }
    let key = key_of(&firing.table)?;
    let rows = firing.texts(&key)?;
    let mut digests: Vec<_> =
        rows.iter().map(|row| digest(&key, row.iter().map(Option::as_deref))).collect();
    digests.dedup();
    HAS_TOUCHED.replace(true);
    digests.iter().try_for_each(|digest| conflicts::touch(root, digest))
}

/// Stamps this transaction's own changes so far.
pub fn stamp_own_changes() -> Result<()> {
    if !HAS_TOUCHED.get() || !crate::catalog::is_installed() {
        return Ok(());
    }
    let origin = paths::global_name()?;
    let time = conflicts::stamp_touched(&origin)?;
    time.map_or(Ok(()), |time| notes::end(Ending::Stamp(Stamp { time, origin })))
}

pub fn end_transaction() {
    HAS_TOUCHED.take();
}

fn stamp_of(header: &Header) -> Option<Stamp> {
    let of_commit =
        || Some(Stamp { time: header.commit_time?, origin: header.source_database.clone()? });
    header.stamp.clone().or_else(of_commit)
}

/// The record's table and stamp, if the latest commit wins there. A record that no capture has made
/// is as a local change.
pub(super) fn resolved_table(lcr: &RowLcr) -> Result<Option<(Oid, Vec<Column>, Stamp)>> {
    let is_for_a_row = ["INSERT", "UPDATE", "DELETE"].contains(&lcr.header.command_type.as_str());
    let Some(stamp) = stamp_of(&lcr.header).filter(|_| is_for_a_row) else { return Ok(None) };
    let name = target::name_in(&lcr.header);
    let table = target::open(&name)?;
    match table.trigger_named(TRIGGER) {
        None => Ok(None),
        Some((trigger, false)) => {
            Err(Error::wrong_state(format!("table {name} does not record when its rows change"))
                .hint(format!("Run: ALTER TABLE {name} ENABLE ALWAYS TRIGGER \"{trigger}\";")))
        }
        Some(_) if stamp.time < settings::row_version_horizon() => Err(Error::wrong_state(
            format!("the change to table {name} is older than pg_cdc.row_version_retention"),
        )
        .detail("A later change to its row may have been forgotten.")
        .hint(
            "Call cdc_apply_adm.delete_error, and bring the tables in step with cdc_comparison.",
        )),
        Some(_) => Ok(Some((root_of(&table), checked_key_of(&table)?, stamp))),
    }
}

/// What a record does under one key. One that changes the key has two.
struct Step {
    key: [u8; 16],
    /// Finds the row, and tells how it differs from what the record expects.
    probe: RowLcr,
    expects_row: bool,
    /// The row afterwards.
    image: Option<Vec<Unit>>,
}

impl Step {
    fn conflict(&self, found: Option<&Found>) -> Option<&'static str> {
        match (self.expects_row, found) {
            (true, None) => Some(MISSING),
            (true, Some(found)) => (!found.differing.is_empty()).then_some(CHANGED),
            (false, found) => found.map(|_| EXISTING),
        }
    }

    /// A record from before its database had a column does not have it, and there the row has got that
    /// column's initial value. If it wins over another database's change, the row gets that here too.
    fn widen(&mut self, root: Oid, stamp: &Stamp) -> Result<()> {
        let table = target::open(&target::name_in(&self.probe.header))?;
        let (mut lacking, generated) = (table.columns(), table.generated_columns());
        let Some(image) = &mut self.image else { return Ok(()) };
        lacking.retain(|column| {
            !generated.contains(&column.name) && image.iter().all(|unit| unit.column != column.name)
        });
        if lacking.is_empty()
            || conflicts::origin(root, &self.key)?.is_none_or(|origin| origin == stamp.origin)
        {
            return Ok(());
        }
        let initial = statements::initial_values(table.oid())?;
        for Column { name, data_type, .. } in lacking {
            let text = initial.iter().find(|one| one.name == name).map(|one| one.value.clone());
            let unit = Unit {
                column: name,
                value: Typed { type_name: data_type.without_modifier().to_string(), text },
            };
            self.probe.old.push(unit.clone());
            image.push(unit);
        }
        Ok(())
    }

    /// The record that has this effect on whatever is there.
    fn forced(&self, key: &[Column], has_row: bool) -> Option<RowLcr> {
        let is_key = |unit: &&Unit| key.iter().any(|column| column.name == unit.column);
        let old = || self.probe.old.iter().filter(is_key).cloned().collect();
        let (command, old, new) = match (&self.image, has_row) {
            (None, false) => return None,
            (None, true) => ("DELETE", old(), Vec::new()),
            (Some(image), false) => ("INSERT", Vec::new(), image.clone()),
            (Some(image), true) => {
                ("UPDATE", old(), image.iter().filter(|unit| !is_key(unit)).cloned().collect())
            }
        };
        Some(RowLcr {
            header: Header { command_type: command.to_owned(), ..self.probe.header.clone() },
            old,
            new,
        })
    }
}

fn steps(lcr: &RowLcr, key: &[Column]) -> Vec<Step> {
    let step = |units: &[Unit], expects_row, image| {
        let text = |column: &Column| {
            units.iter().find(|unit| unit.column == column.name)?.value.text.as_deref()
        };
        let probe = RowLcr { header: lcr.header.clone(), old: units.to_vec(), new: Vec::new() };
        Step { key: digest(key, key.iter().map(text)), probe, expects_row, image }
    };
    let image = lcr.new_image();
    let (before, after) = (step(&lcr.old, true, None), step(&image, false, Some(image.clone())));
    match lcr.header.command_type.as_str() {
        "INSERT" => vec![after],
        "DELETE" => vec![before],
        _ if before.key == after.key => vec![Step { image: after.image, ..before }],
        _ => vec![before, after],
    }
}

pub(super) fn execute(
    executor: Executor,
    lcr: &RowLcr,
    (root, key, stamp): (Oid, Vec<Column>, Stamp),
) -> Result<()> {
    struct Restore(Option<Oid>);

    impl Drop for Restore {
        fn drop(&mut self) {
            RESOLVING.replace(self.0);
        }
    }

    stamp_own_changes()?;
    // Whole rows win, so only the primary key counts, and every column is compared.
    let (user, tuning) = (executor.user(), &Tuning::default());
    let mut verdicts = Vec::new();
    for mut step in steps(lcr, &key) {
        step.widen(root, &stamp)?;
        // Writers lock the row before its version.
        let inspect = || statement::inspect(&step.probe, user, tuning, &[]);
        let mut found = inspect()?;
        if step.conflict(found.as_ref()).is_some() && turn::wait()? {
            found = inspect()?;
        }
        let has_won = conflicts::claim(root, &step.key, &stamp)?;
        let found = if found.is_some() { found } else { inspect()? };
        verdicts.push((
            step.conflict(found.as_ref()).or((!has_won).then_some(CHANGED)),
            has_won,
            found,
            step,
        ));
    }
    let _restore = Restore(RESOLVING.replace(Some(root)));
    if verdicts.iter().all(|(conflict, ..)| conflict.is_none()) {
        statement::execute(lcr, user, tuning)?;
        verdicts.clear();
    }
    for (conflict, has_won, found, step) in verdicts {
        let forced = step.forced(&key, found.is_some()).filter(|_| has_won);
        match forced.map(|forced| xact::attempt(|| statement::execute(&forced, user, tuning))) {
            // Only an insert can give such a column its value.
            Some(Err(error)) if error.state == SqlState::ERRCODE_GENERATED_ALWAYS => {
                let removal =
                    Step { image: None, probe: step.probe.clone(), ..step }.forced(&key, true);
                removal
                    .iter()
                    .chain(&step.forced(&key, false))
                    .try_for_each(|part| statement::execute(part, user, tuning))?;
            }
            executed => executed.unwrap_or(Ok(()))?,
        }
        if let Some(conflict) = conflict {
            let row = found.as_ref().map(|found| &*found.row);
            executor.log(&Resolution {
                lcr,
                conflict,
                method: METHOD,
                has_record_won: Some(has_won),
                row,
            })?;
        }
    }
    notes::end(Ending::Stamp(stamp))
}
