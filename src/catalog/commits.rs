//! The time of each transaction that capture instances have, behind `cdc.lsn_time_mapping`.
//!
//! Times never fall as positions rise, so one index serves to search by either. All but
//! [`last_written`] see what the calling statement does.

use super::{execute, query, query_one, query_seeing};
use crate::change::WideLsn;
use crate::pg::spi::{FromRow, ResultRow, Sees};
use crate::pg::{Oid, Result, Timestamp, wal};

#[derive(Clone, Copy)]
pub struct Entry {
    pub lsn: WideLsn,
    pub time: Timestamp,
}

impl FromRow for Entry {
    fn from_row(row: &ResultRow) -> Result<Self> {
        let lsn = WideLsn::from_bytes(&row.named::<Vec<u8>>("lsn")?).unwrap_or(WideLsn::ZERO);
        Ok(Self { lsn, time: row.named("time")? })
    }
}

const LAST: &str = "SELECT * FROM cdc_internal.commit_time ORDER BY lsn DESC LIMIT 1";

pub fn table() -> Result<Oid> {
    query_one("SELECT 'cdc_internal.commit_time'::regclass", &[])
}

pub fn last_written() -> Result<Option<Entry>> {
    Ok(query(LAST, &[])?.pop())
}

pub fn last() -> Result<Option<Entry>> {
    Ok(query_seeing(Sees::Statement, LAST, &[])?.pop())
}

fn find(sql: &'static str, lsn: WideLsn) -> Result<Option<Entry>> {
    Ok(query_seeing(Sees::Statement, sql, &[&lsn.bytes().as_slice()])?.pop())
}

pub fn at(lsn: WideLsn) -> Result<Option<Entry>> {
    find("SELECT * FROM cdc_internal.commit_time WHERE lsn = $1", lsn)
}

pub fn before(lsn: WideLsn) -> Result<Option<Entry>> {
    find("SELECT * FROM cdc_internal.commit_time WHERE lsn < $1 ORDER BY lsn DESC LIMIT 1", lsn)
}

/// The first whose time `is_late`, which must hold for all later times too.
pub fn first_where(is_late: impl Fn(Timestamp) -> bool) -> Result<Option<Entry>> {
    let sql = "SELECT * FROM cdc_internal.commit_time WHERE lsn >= $1 ORDER BY lsn LIMIT 1";
    let Some(mut best) = last()?.filter(|last| is_late(last.time)) else { return Ok(None) };
    let mut unsearched = 0..best.lsn.cscn();
    while !unsearched.is_empty() {
        let middle = unsearched.start.midpoint(unsearched.end);
        match find(sql, WideLsn::of_commit(middle))?.unwrap_or(best) {
            found if is_late(found.time) => (best, unsearched.end) = (found, middle),
            found => unsearched.start = found.lsn.cscn() + 1,
        }
    }
    Ok(Some(best))
}

pub fn remove_before(lsn: WideLsn) -> Result<()> {
    wal::unseen_by_capture(|| {
        execute("DELETE FROM cdc_internal.commit_time WHERE lsn < $1", &[&lsn.bytes().as_slice()])
    })
}
