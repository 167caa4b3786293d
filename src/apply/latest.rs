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
use crate::catalog::{applying, paths};
use crate::change::Ending;
use crate::change::lcr::{Header, RowLcr, Stamp, Unit};
use crate::pg::relation::{self, Relation};
use crate::pg::row::Column;
use crate::pg::trigger::Firing;
use crate::pg::types::{BOOLOID, BPCHAROID, NUMERICOID};
use crate::pg::{Error, Local, Oid, Result};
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
    Some(key_of(table)?).filter(|key| !key.is_empty() && key.iter().all(suits)).ok_or_else(|| {
        Error::wrong_state(format!("the latest commit cannot win in table {}", relation::display(table.oid())))
            .hint("Give it a primary key of numbers, text with a deterministic collation, dates, timestamps, uuid, bytea, booleans or enums.")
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
    for step in steps(lcr, &key) {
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
        forced.iter().try_for_each(|forced| statement::execute(forced, user, tuning))?;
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
