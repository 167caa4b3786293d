//! Choosing the rows that have to go for a set to fit its `max_size`.
//!
//! A segment counts with the size of its files. Where that is too coarse, or may include deleted
//! rows, its rows are measured instead. So only the segments at either end are read.

use std::cmp::Reverse;

use crate::catalog::tables::ChangeTable;
use crate::catalog::{segments, subscriptions};
use crate::pg::{Oid, Result};
use crate::store::rows::{self, Range};
use crate::store::segments::size;

/// A segment of more than this part of the limit is not given up whole.
const LARGE_SEGMENT_DIVISOR: i64 = 4;
/// Rows are measured in runs, one from each table making about this part of the limit.
const RUN_DIVISOR: i64 = 32;

/// The order in which rows go: first those that all subscribers have released, oldest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_needed: bool,
    cscn: i64,
}

/// Consecutive rows of one segment.
#[derive(Clone, Copy)]
struct Piece<'a> {
    table: &'a ChangeTable,
    segment: Oid,
    range: Range,
    is_needed: bool,
    bytes: i64,
    basis: Basis,
}

/// Where a piece's size comes from.
#[derive(Clone, Copy)]
enum Basis {
    /// The files of a closed segment of modest size, all of which is in the piece.
    Files,
    /// The files of any other segment.
    UpperBound,
    Rows,
}

impl Piece<'_> {
    fn rank(&self, cscn: i64) -> Rank {
        Rank { is_needed: self.is_needed, cscn }
    }

    fn end(&self) -> Rank {
        self.rank(self.range.through)
    }

    /// Whether measuring its rows could spare some of those up to `cut`.
    fn is_too_rough(&self, cut: Rank) -> bool {
        match self.basis {
            Basis::Files => self.rank(self.range.after) < cut && cut < self.end(),
            Basis::UpperBound => cut <= self.end(),
            Basis::Rows => false,
        }
    }
}

/// For each table, the `cscn$` through which it must be purged for the rows in `range` to fit.
pub fn excess(all: &[ChangeTable], range: Range, max_size: i64) -> Result<Vec<i64>> {
    let (mut pieces, mut released, mut on_disk) = (Vec::new(), Vec::new(), 0);
    for table in all {
        let done = subscriptions::released_through(table.id)?.unwrap_or(0);
        released.push(done);
        for segment in segments::of(table.id)? {
            let bytes = size(segment.relation) as i64;
            on_disk += bytes;
            let after = segment.after.max(table.purged_through).max(range.after);
            let through = segment.through.unwrap_or(i64::MAX).min(range.through);
            for (is_needed, range) in [
                (false, Range { after, through: through.min(done) }),
                (true, Range { after: after.max(done), through }),
            ] {
                let is_whole =
                    (range.after, Some(range.through)) == (segment.after, segment.through);
                let is_modest = bytes <= max_size / LARGE_SEGMENT_DIVISOR;
                let basis = if is_whole && is_modest { Basis::Files } else { Basis::UpperBound };
                let segment = segment.relation;
                if range.after < range.through {
                    pieces.push(Piece { table, segment, range, is_needed, bytes, basis });
                }
            }
        }
    }
    let run = (max_size / RUN_DIVISOR / all.len().max(1) as i64).max(1);
    let cut = if on_disk > max_size { find_cut(pieces, max_size, run)? } else { None };
    let limit = |released: i64| match cut {
        Some(Rank { is_needed: true, cscn }) => cscn.max(released),
        Some(Rank { is_needed: false, cscn }) => cscn.min(released),
        None => 0,
    };
    Ok(released.into_iter().map(limit).collect())
}

/// The end of the last piece that has to go. `None` if they all fit.
fn find_cut(mut pieces: Vec<Piece>, max_size: i64, run: i64) -> Result<Option<Rank>> {
    loop {
        pieces.sort_by_key(|piece| Reverse(piece.end()));
        let mut kept = 0;
        let first_to_go = pieces.iter().find(|piece| {
            kept += piece.bytes;
            kept > max_size
        });
        let Some(cut) = first_to_go.map(Piece::end) else { return Ok(None) };
        let Some(index) = pieces.iter().position(|piece| piece.is_too_rough(cut)) else {
            return Ok(Some(cut));
        };
        let rough = pieces.remove(index);
        let mut after = rough.range.after;
        for (through, bytes) in rows::measure(rough.table, rough.segment, rough.range, run)? {
            let range = Range { after, through };
            pieces.push(Piece { range, bytes, basis: Basis::Rows, ..rough });
            after = through;
        }
    }
}
