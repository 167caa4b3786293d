//! The transactions of paused sets that have been moved out of the WAL.

use super::{execute, query, query_one};
use crate::change::Commit;
use crate::pg::lock::{self, Mode};
use crate::pg::spi::record;
use crate::pg::{Lsn, Result, Timestamp, wal};

record! {
    /// A piece of one transaction's record.
    pub struct Part {
        pub position: Lsn,
        pub part: i32,
        pub commit_time: Timestamp,
        pub xid: Option<i64>,
        pub record: Vec<u8>,
    }
}

pub fn add(set: i32, commit: &Commit, part: i32, record: &[u8]) -> Result<()> {
    wal::unseen_by_capture(|| {
        execute(
            "INSERT INTO cdc_internal.parked (set_id, position, part, commit_time, xid, record) VALUES ($1, $2, $3, $4, $5, $6)",
            &[
                &set,
                &commit.position,
                &part,
                &commit.time,
                &commit.xid.map(|xid| xid as i64),
                &record,
            ],
        )
    })
}

/// The next few parts after a transaction's position and a part's number.
pub fn after(set: i32, (position, part): (Lsn, i32)) -> Result<Vec<Part>> {
    query(
        "SELECT * FROM cdc_internal.parked WHERE set_id = $1 AND (position, part) > ($2, $3) ORDER BY position, part LIMIT 64",
        &[&set, &position, &part],
    )
}

pub fn first(set: i32) -> Result<Option<Lsn>> {
    query_one("SELECT min(position) FROM cdc_internal.parked WHERE set_id = $1", &[&set])
}

pub fn remove_all(set: i32) -> Result<()> {
    remove_before(set, Lsn(u64::MAX)).map(drop)
}

/// Gives back the space of a table that is empty and not in use. VACUUM never shrinks the index.
pub fn shrink() -> Result<()> {
    let table = query_one("SELECT 'cdc_internal.parked'::regclass", &[])?;
    match lock::try_relation(table, Mode::AccessExclusive)
        && query_one("SELECT NOT EXISTS (TABLE cdc_internal.parked)", &[])?
    {
        true => wal::unseen_by_capture(|| execute("TRUNCATE cdc_internal.parked", &[])),
        false => Ok(()),
    }
}

/// Returns the length of the records.
pub fn remove_before(set: i32, position: Lsn) -> Result<i64> {
    wal::unseen_by_capture(|| {
        query_one(
            "WITH gone AS (DELETE FROM cdc_internal.parked WHERE set_id = $1 AND position < $2 RETURNING length(record))
             SELECT coalesce(sum(length), 0) FROM gone",
            &[&set, &position],
        )
    })
}
