//! Finding where a range of several change tables passes a number of rows, at a cost that follows
//! that number and not the range.

use super::rows::{self, Range};
use crate::catalog::tables::ChangeTable;
use crate::pg::Result;

/// Rows are counted in at most this many slices at a time, however many transactions they are in.
const SLICES: i64 = 4096;

/// The `cscn$` of the first transaction that takes the range past `most` rows.
pub fn first_excess(tables: &[ChangeTable], mut range: Range, most: i64) -> Result<Option<i64>> {
    // Any `most + 1` rows of one table are too many, and a table's first ones give a close bound.
    let (mut bound, mut sampled) = (None, 0);
    for table in tables {
        let (count, last) = rows::sample(table.relation, range, most.saturating_add(1))?;
        sampled += count;
        if let Some(last) = last.filter(|_| count > most) {
            (bound, range.through) = (Some(last), last - 1);
        }
    }
    match sampled > most {
        true => Ok(narrow(tables, range, most)?.or(bound)),
        false => Ok(None),
    }
}

/// The same, by counting all of the range, and then again the slice that has the excess.
fn narrow(tables: &[ChangeTable], mut range: Range, mut room: i64) -> Result<Option<i64>> {
    while range.after < range.through {
        let width = (range.through - range.after - 1) / SLICES + 1;
        let mut slices = Vec::new();
        for table in tables {
            slices.extend(rows::count_by_slice(table.relation, range, width)?);
        }
        slices.sort_unstable();
        let mut excess = None;
        for parts in slices.chunk_by(|left, right| left.0 == right.0) {
            let count: i64 = parts.iter().map(|(_, count)| count).sum();
            if count > room {
                excess = Some(range.after + parts[0].0 * width);
                break;
            }
            room -= count;
        }
        let Some(after) = excess else { break };
        range = Range { after, through: range.through.min(after + width) };
        if width == 1 {
            return Ok(Some(range.through));
        }
    }
    Ok(None)
}
