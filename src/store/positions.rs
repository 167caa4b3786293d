//! Which commit positions a set has written, and which can still come.
//!
//! A synchronous transaction has no commit LSN yet when it writes its rows. It registers as in
//! flight, with a lock that lasts through PREPARE, and only then claims a position in the WAL. So
//! whoever reads the end of the WAL and then the locks has seen every position that can still
//! appear below that end.

use crate::catalog::sets;
use crate::pg::lock::{self, Held, Key, Mode};
use crate::pg::spi::Sees;
use crate::pg::{Lsn, Result, wal};

pub const RSIDS_PER_BYTE: u64 = 64;
/// How far `cscn$` jumps where a set's positions start anew. A consumer may have seen values that
/// came after the dump or the backup.
pub const LEAP: i64 = 1 << 40;

/// A set, as far as its positions go.
#[derive(Clone, Copy)]
pub struct Clock {
    pub set: i32,
    pub is_synchronous: bool,
    pub offset: i64,
}

impl From<&sets::ChangeSet> for Clock {
    fn from(set: &sets::ChangeSet) -> Self {
        Self { set: set.id, is_synchronous: set.is_synchronous, offset: set.cscn_offset }
    }
}

impl From<&crate::catalog::tables::ChangeTable> for Clock {
    fn from(table: &crate::catalog::tables::ChangeTable) -> Self {
        Self { set: table.set_id, is_synchronous: table.is_synchronous, offset: table.cscn_offset }
    }
}

/// Sets that share a class only wait for each other's commits.
fn lock_class(set: i32) -> u16 {
    0x4000 | (set as u16 & 0x3fff)
}

/// Gives the current transaction a position in synchronous `sets`, and `count` values of `rsid$`
/// after the one returned. They come from the bytes of WAL that it claims.
pub fn claim(sets: &[i32], count: u64) -> Result<(Lsn, i64)> {
    let before = wal::end();
    for set in sets {
        Key { class: lock_class(*set), id: before.0 }.lock(Mode::Share);
    }
    let position = wal::claim_positions(count.div_ceil(RSIDS_PER_BYTE))?;
    Ok((position, (position.0 * RSIDS_PER_BYTE - count) as i64))
}

/// The transactions that have claimed a position in a synchronous set and not yet ended. Each
/// `id` is a position before the one claimed.
pub fn in_flight(set: i32) -> Vec<Held> {
    lock::held_in_class(lock_class(set))
}

impl Clock {
    pub fn cscn(self, position: Lsn) -> i64 {
        position.0 as i64 + self.offset
    }

    /// No row has a higher `cscn$`, if the caller has locked writers out, and all later rows will.
    pub fn high_water(self) -> Result<i64> {
        match self.is_synchronous {
            true => Ok(self.cscn(wal::end())),
            false => self.settled(Sees::Latest),
        }
    }

    /// Every transaction with a `cscn$` up to here has ended. In a log-based set its rows are also
    /// visible as `sees` says; in a synchronous one, to any snapshot taken from now on.
    pub fn settled(self, sees: Sees) -> Result<i64> {
        if !self.is_synchronous {
            return Ok(sets::progress(self.set, sees)?.last_cscn);
        }
        let end = wal::end();
        Ok(self.cscn(in_flight(self.set).iter().map(|held| Lsn(held.id)).fold(end, Lsn::min)))
    }
}
