//! Writing the times of the transactions that capture instances have.

use crate::catalog::commits;
use crate::change::{Commit, WideLsn};
use crate::pg::inserter::Inserter;
use crate::pg::lock::{self, Mode};
use crate::pg::value::{ShortBytea, Value};
use crate::pg::{Oid, Result, Timestamp};

use super::positions::Clock;

/// Keeps the table from being emptied until we commit.
pub fn lock() -> Result<Oid> {
    commits::table().inspect(|table| lock::relation(*table, Mode::RowExclusive))
}

/// A transaction reads the clock before it gets its position, so a time may have to be raised to
/// the one before it.
pub fn record(clock: Clock, written: &[Commit]) -> Result<()> {
    let mut inserter = Inserter::new(&super::open(lock()?)?, "lsn")?;
    let mut time = commits::last_written()?.map_or(Timestamp::BEGINNING, |last| last.time);
    for commit in written {
        time = time.max(commit.time);
        let lsn = ShortBytea::new(WideLsn::of_commit(clock.cscn(commit.position)).bytes());
        let xid = commit.xid.map_or(Value::NULL, |xid| (xid as i64).into());
        inserter.push(|position| [time.into(), xid, lsn.value()][position])?;
    }
    inserter.finish().map(drop)
}
