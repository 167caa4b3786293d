//! Removing the change rows that no active subscription still needs.
//!
//! Whole segments are dropped if nobody is reading the table, and the rest is deleted. Purge never
//! waits for a reader, and for a writer only a moment.

use super::positions::Clock;
use super::rows::{self, Range};
use super::segments::{lock_briefly, lock_out_readers, remove, roll, size};
use crate::catalog::segments::{self, Segment};
use crate::catalog::tables::{self, ChangeTable};
use crate::catalog::{loads, sets, subscriptions};
use crate::pg::lock::{self, Mode};
use crate::pg::spi::Sees;
use crate::pg::{Error, Result, Timestamp, xact};
use crate::settings;

/// A smaller tail is not worth replacing, and has its rows deleted.
const SMALLEST_DROPPED_TAIL: u64 = 1024 * 1024;

/// A purge that a publisher asked for. It takes all rows of a table that has no subscription.
/// Without `force`, a table that is being read is left alone.
pub fn on_request(
    requested: &[ChangeTable],
    through_time: Option<Timestamp>,
    force: bool,
) -> Result<()> {
    let mut plans = Vec::new();
    for table in requested {
        table.key().lock(Mode::Exclusive);
        let Some(table) = tables::find(table.id)? else { continue };
        trim_logs(table.id)?;
        let limit = match subscriptions::released_through(table.id)? {
            Some(released) => released,
            None => Clock::from(&table).settled(Sees::Latest)?,
        };
        plans.extend(Plan::begin(table, limit, through_time, force)?);
    }
    // The exclusive locks last until commit, so they come after all the slow work.
    finish(plans)?;
    // Where no worker is free, this is when a synchronous table gets new segments.
    let mut idle = requested.iter().filter(|_| !xact::may_stay_open());
    idle.try_for_each(|table| super::segments::roll_if_full(table.id))
}

/// The automatic purge, which spares a table with no subscription and rows within the retention.
pub fn by_retention(table: i32) -> Result<()> {
    let locked = tables::find(table)?.filter(|table| table.key().try_lock(Mode::Exclusive));
    let Some(table) = locked.map_or(Ok(None), |table| tables::find(table.id))? else {
        return Ok(());
    };
    trim_logs(table.id)?;
    match (subscriptions::released_through(table.id)?, sets::retention_cutoff(table.set_id)?) {
        (Some(limit), Some(cutoff)) => {
            Plan::begin(table, limit, Some(cutoff), true)?.map_or(Ok(()), |plan| finish(vec![plan]))
        }
        _ => Ok(()),
    }
}

/// Purges tables that the caller has locked, each through a `cscn$`, whoever still needs the rows.
pub fn regardless(purges: Vec<(ChangeTable, i64)>) -> Result<()> {
    let plans = purges.into_iter().map(|(table, limit)| Plan::begin(table, limit, None, true));
    finish(plans.filter_map(Result::transpose).collect::<Result<_>>()?)
}

/// Bounds the records of a table that do not go with its rows.
fn trim_logs(table: i32) -> Result<()> {
    tables::trim_history(table)?;
    loads::trim(table)
}

/// Drops all spent segments. Where one has to be deleted from instead, that is done with every
/// exclusive lock given back.
fn finish(mut plans: Vec<Plan>) -> Result<()> {
    while plans.iter().any(|plan| !plan.spent.is_empty()) {
        let mut busy = None;
        let dropped = xact::attempt(|| {
            for (number, plan) in plans.iter().enumerate() {
                if let Some(index) = plan.drop_spent()? {
                    busy = Some((number, index));
                    return Err(Error::internal("a segment is busy"));
                }
            }
            Ok(())
        });
        let Some((number, index)) = busy else { return dropped };
        let segment = plans[number].spent.remove(index);
        plans[number].delete_from(&segment)?;
    }
    Ok(())
}

struct Plan {
    table: ChangeTable,
    /// The last `cscn$` to remove.
    limit: i64,
    /// No row up to `limit` committed later.
    through_time: Option<Timestamp>,
    /// The segments that have nothing to keep.
    spent: Vec<Segment>,
}

impl Plan {
    /// Deletes from the segments that will stay.
    fn begin(
        table: ChangeTable,
        mut limit: i64,
        through_time: Option<Timestamp>,
        force: bool,
    ) -> Result<Option<Self>> {
        if let Some(time) = through_time {
            limit = rows::end_at_time(
                &table,
                Range { after: table.purged_through, through: limit },
                time,
            )?;
        }
        // Even trying an exclusive lock takes a transaction id and writes WAL.
        let all = segments::of(table.id)?;
        let has_spent =
            all.iter().any(|segment| segment.through.is_some_and(|through| through <= limit));
        if !has_spent
            && !rows::exist(table.relation, Range { after: table.purged_through, through: limit })?
        {
            return Ok(None);
        }
        let is_free = lock_out_readers(&table);
        if is_free {
            lock::release_relation(table.relation, Mode::AccessExclusive);
        } else if !force {
            return Ok(None);
        }
        let is_free = is_free && !crate::catalog::is_being_dumped()?;
        let mut plan = Self { table, limit, through_time, spent: Vec::new() };
        for segment in all.into_iter().filter(|segment| segment.after < limit) {
            match is_free && plan.is_spent(&segment)? {
                true => plan.spent.push(segment),
                false => plan.delete_from(&segment)?,
            }
        }
        Ok(Some(plan))
    }

    fn is_spent(&self, segment: &Segment) -> Result<bool> {
        let is_worth_it = match segment.through {
            Some(through) if through <= self.limit => return Ok(true),
            Some(_) => true,
            // Replacing the tail holds writers up until we commit.
            None => {
                !xact::may_stay_open()
                    && size(segment.relation) >= SMALLEST_DROPPED_TAIL.min(settings::segment_size())
            }
        };
        Ok(is_worth_it && !self.has_rows_to_keep(segment)?)
    }

    fn has_rows_to_keep(&self, segment: &Segment) -> Result<bool> {
        rows::exist(segment.relation, Range { after: self.limit, through: i64::MAX })
    }

    fn delete_from(&self, segment: &Segment) -> Result<()> {
        if self.limit <= self.table.purged_through {
            return Ok(());
        }
        let last = rows::delete(
            segment.relation,
            Range { after: self.table.purged_through, through: self.limit },
        )?;
        last.map_or(Ok(()), |(last, latest)| tables::record_purge(self.table.id, last, latest))
    }

    /// Drops the spent segments. Returns one that cannot be dropped after all, if there is one.
    fn drop_spent(&self) -> Result<Option<usize>> {
        for (index, segment) in self.spent.iter().enumerate() {
            let is_droppable = lock_out_readers(&self.table)
                && match segment.through {
                    Some(_) => lock_briefly(segment.relation, Mode::AccessExclusive)?,
                    None => roll(&self.table)? && !self.has_rows_to_keep(segment)?,
                };
            if !is_droppable {
                return Ok(Some(index));
            }
            // Reading the rows for their commit times would cost what dropping them saves.
            let closed = segments::closed(segment)?;
            tables::record_purge(
                self.table.id,
                segment.through.unwrap_or(i64::MAX).min(self.limit),
                self.through_time.map_or(closed, |time| time.min(closed)),
            )?;
            remove(segment)?;
        }
        Ok(None)
    }
}
