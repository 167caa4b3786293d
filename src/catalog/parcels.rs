//! The parcels that wait for applies and propagations. Each process takes its own by their numbers.

use serde::{Deserialize, Serialize};

use super::{execute, query, query_one, query_optional};
use crate::pg::lock::{Key, Mode};
use crate::pg::spi::record;
use crate::pg::{Result, Timestamp, wal};

record! {
    /// What is known of a part without opening it.
    #[derive(Clone, Default, Serialize, Deserialize)]
    pub struct Label {
        /// Whether it goes on with the transaction of the part before it.
        pub continues: bool,
        /// Whether it has messages for another queue's consumers, and not records for a process.
        pub is_mail: bool,
        pub transactions: i32,
        pub first_scn: Option<i64>,
        pub first_time: Option<Timestamp>,
    }
}

pub struct Packed {
    pub label: Label,
    pub data: Vec<u8>,
}

record! {
    /// Tells a parcel from any other, also after a restore has had its number drawn again.
    #[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
    pub struct Mark {
        pub number: i64,
        pub created: Timestamp,
    }
}

/// A part as it is stored.
pub struct Stored {
    pub mark: Mark,
    pub part: i32,
    /// How many of its transactions have been dealt with.
    pub done: i32,
    pub packed: Packed,
}

impl crate::pg::spi::FromRow for Stored {
    fn from_row(row: &crate::pg::spi::ResultRow) -> Result<Self> {
        let packed = Packed { label: Label::from_row(row)?, data: row.named("data")? };
        Ok(Self {
            mark: Mark::from_row(row)?,
            part: row.named("part")?,
            done: row.named("done")?,
            packed,
        })
    }
}

/// Has the numbers of a propagation's parcels rise in the order of their commits.
pub fn lock_lane(propagation: i32) {
    Key { class: 30, id: propagation as u64 }.lock(Mode::Exclusive);
}

/// Stores a part for each of the processes. `last` is the number and part of the one before it.
pub fn add(
    processes: &[i64],
    last: &mut (i64, i32),
    Packed { label, data }: &Packed,
) -> Result<()> {
    let Label { continues, is_mail, transactions, first_scn, first_time } = label;
    *last = wal::unseen_by_capture(|| {
        query_one(
            "WITH place (number, part) AS MATERIALIZED (
                 SELECT CASE WHEN $4 THEN $2 ELSE nextval('cdc_internal.parcel_number') END, CASE WHEN $4 THEN $3 + 1 ELSE 0 END),
             added AS (
                 INSERT INTO cdc_internal.parcel (process_id, number, part, is_mail, transactions, first_scn, first_time, data)
                 SELECT process, number, part, $5, $6, $7, $8, $9 FROM unnest($1) AS process, place)
             TABLE place",
            &[&processes, &last.0, &last.1, continues, is_mail, transactions, first_scn, first_time, data],
        )
    })?;
    Ok(())
}

/// The number of each of the first parcels, and how many transactions are left in it.
pub fn heads(process: i32, most: i32) -> Result<Vec<(i64, i32)>> {
    query(
        "SELECT number, transactions - done FROM cdc_internal.parcel WHERE process_id = $1 AND part = 0 ORDER BY number LIMIT $2",
        &[&process, &most],
    )
}

pub fn exist(process: i32) -> Result<bool> {
    Ok(!heads(process, 1)?.is_empty())
}

/// The numbers of the first and the last.
pub fn span(process: i32) -> Result<(Option<i64>, Option<i64>)> {
    query_one(
        "SELECT min(number), max(number) FROM cdc_internal.parcel WHERE process_id = $1",
        &[&process],
    )
}

/// When the first was stored, and when its first transaction committed.
pub fn oldest(process: i32) -> Result<Option<(Timestamp, Timestamp)>> {
    query_optional(
        "SELECT created, coalesce(first_time, created) FROM cdc_internal.parcel WHERE process_id = $1 ORDER BY number, part LIMIT 1",
        &[&process],
    )
}

/// Those of the parcels that are there: the first part of each, and whether it has more.
pub fn first_parts(process: i32, numbers: &[i64]) -> Result<Vec<Stored>> {
    query(
        "SELECT *, EXISTS (SELECT FROM cdc_internal.parcel WHERE (process_id, number, part) = ($1, p.number, 1)) AS continues
         FROM cdc_internal.parcel p WHERE process_id = $1 AND number = ANY ($2) AND part = 0 ORDER BY number",
        &[&process, &numbers],
    )
}

pub fn any_remains(process: i32, numbers: &[i64]) -> Result<bool> {
    query_one(
        "SELECT EXISTS (SELECT FROM cdc_internal.parcel WHERE process_id = $1 AND number = ANY ($2))",
        &[&process, &numbers],
    )
}

/// The next parts after a number and a part: at least one, and up to about `bytes`.
pub fn parts_after(process: i32, after: (i64, i32), bytes: i64) -> Result<Vec<Stored>> {
    query(
        "SELECT *, part > 0 AS continues FROM (
             SELECT *, sum(octet_length(data)) OVER (ORDER BY number, part) - octet_length(data) AS before FROM (
                 SELECT * FROM cdc_internal.parcel WHERE process_id = $1 AND (number, part) > ($2, $3) ORDER BY number, part LIMIT 64) next) summed
         WHERE before < $4 ORDER BY number, part",
        &[&process, &after.0, &after.1, &bytes],
    )
}

pub fn has(process: i32, mark: Mark) -> Result<bool> {
    query_one(
        "SELECT EXISTS (SELECT FROM cdc_internal.parcel WHERE (process_id, number, created) = ($1, $2, $3))",
        &[&process, &mark.number, &mark.created],
    )
}

pub fn set_done(process: i32, number: i64, done: i32) -> Result<()> {
    wal::unseen_by_capture(|| {
        execute(
            "UPDATE cdc_internal.parcel SET done = $3 WHERE (process_id, number, part) = ($1, $2, 0)",
            &[&process, &number, &done],
        )
    })
}

pub fn remove(process: i32, numbers: &[i64]) -> Result<()> {
    wal::unseen_by_capture(|| {
        execute(
            "DELETE FROM cdc_internal.parcel WHERE process_id = $1 AND number = ANY ($2)",
            &[&process, &numbers],
        )
    })
}

pub fn remove_through(process: i32, number: i64) -> Result<()> {
    wal::unseen_by_capture(|| {
        execute(
            "DELETE FROM cdc_internal.parcel WHERE process_id = $1 AND number <= $2",
            &[&process, &number],
        )
    })
}

pub fn hand_over(from: i32, to: i32) -> Result<()> {
    execute("UPDATE cdc_internal.parcel SET process_id = $2 WHERE process_id = $1", &[&from, &to])
}
