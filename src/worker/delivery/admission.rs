//! Which of the decoded transactions may be written.

use std::rc::Rc;
use std::time::Duration;

use crate::catalog::sets::ChangeSet;
use crate::pg::{Error, Lsn, Timestamp, relation};
use crate::reader::Transaction;
use crate::store::Target;

/// A commit's time is read this long, at most, before its record is in the WAL.
const COMMIT_TIME_SLACK: Duration = Duration::from_secs(1);

/// Why a set goes no further.
pub enum Halt {
    /// The DDL that is next, and its position.
    Ddl(Error, Lsn),
    Scheduled,
    EndDate,
}

/// How many of the waiting transactions can be written now, and what stops the set after them.
pub fn admit(
    set: &ChangeSet,
    targets: &[Rc<Target>],
    waiting: &[Transaction],
) -> (usize, Option<Halt>) {
    for (count, transaction) in waiting.iter().enumerate() {
        let commit = &transaction.commit;
        if set.stop_position.is_some_and(|stop| stop < commit.position)
            || set.stop_time.is_some_and(|stop| stop < commit.time)
        {
            return (count, Some(Halt::Scheduled));
        }
        // Following may fail, and that must not undo what came before.
        if count > 0 && transaction.changes.events().any(|event| event.reshapes) {
            return (count, None);
        }
        if let Some(error) = stopping_ddl(set, targets, transaction) {
            return (count, Some(Halt::Ddl(error, commit.position)));
        }
    }
    (waiting.len(), None)
}

/// What stops a set that has written everything up to `position`, the head of the log at `time`.
pub fn halt_at_head(set: &ChangeSet, position: Lsn, time: Timestamp) -> Option<Halt> {
    let has_passed =
        |limit: Option<Timestamp>| limit.is_some_and(|limit| limit.plus(COMMIT_TIME_SLACK) < time);
    if has_passed(set.end_date) {
        return Some(Halt::EndDate);
    }
    (has_passed(set.stop_time) || set.stop_position.is_some_and(|stop| stop < position))
        .then_some(Halt::Scheduled)
}

pub fn is_within_dates(set: &ChangeSet, transaction: &Transaction) -> bool {
    let time = transaction.commit.time;
    set.begin_date.is_none_or(|begin| begin <= time) && set.end_date.is_none_or(|end| time <= end)
}

fn stopping_ddl(
    set: &ChangeSet,
    targets: &[Rc<Target>],
    transaction: &Transaction,
) -> Option<Error> {
    let commit = &transaction.commit;
    if !set.stop_on_ddl || commit.position <= set.ddl_passed || !is_within_dates(set, transaction) {
        return None;
    }
    transaction.changes.events().find_map(|event| {
        let stops = |target: &&Rc<Target>| {
            target.is_concerned_by(event) && target.takes(commit) && target.stops_at(event)
        };
        let target = targets.iter().find(stops)?;
        let source = match target.local_source().and_then(relation::name_of) {
            Some(name) => format!("table {name}"),
            None => format!("the source of {}", relation::display(target.table.relation)),
        };
        let message =
            format!("DDL on {source} at position {}: {}", commit.position, event.statement);
        let hint = "Adjust the change tables with cdc_publish.alter_change_table, if they need it.";
        Some(Error::wrong_state(message).hint(hint))
    })
}
