//! Enforcing a set's `max_age` and `max_size`, whatever its subscribers and its retention say.

mod size;

use super::positions::Clock;
use super::purge;
use super::rows::{self, Range};
use crate::catalog::limits::{self, Limits, Overrun};
use crate::catalog::subscriptions;
use crate::catalog::tables::{self, ChangeTable};
use crate::pg::lock::Mode;
use crate::pg::spi::Sees;
use crate::pg::text::{quote_identifier, quote_literal};
use crate::pg::{Error, Result, Timestamp, relation};

/// Purges all of the set's tables together, or leaves them for the next round if one is busy.
pub fn enforce(limits: &Limits) -> Result<()> {
    let mut all = Vec::new();
    for table in tables::in_set(limits.set_id)? {
        if !table.key().try_lock(Mode::Exclusive) {
            return Ok(());
        }
        all.extend(tables::find(table.id)?);
    }
    let Some(clock) = all.first().map(Clock::from) else { return Ok(()) };
    let settled = clock.settled(Sees::Latest)?;
    let aged = limits.cutoff.map_or(Ok(0), |cutoff| aged_through(&all, settled, cutoff))?;
    let excess = match limits.max_size {
        Some(max_size) => size::excess(&all, Range { after: aged, through: settled }, max_size)?,
        None => vec![0; all.len()],
    };

    let mut purges = Vec::new();
    for (table, excess) in all.into_iter().zip(excess) {
        // Ending at a real row keeps those who have read it from seeming to have lost any.
        let doomed = Range { after: table.purged_through, through: aged.max(excess) };
        let last = rows::last(&table, doomed)?.unwrap_or(doomed.after);
        purges.push((table, last));
    }
    let mut whole = Vec::new();
    for subscription in subscriptions::in_set(limits.set_id)? {
        if limits::overrun(subscription.handle)?.is_none() {
            whole.push(subscription.handle);
        }
    }
    purge::regardless(purges)?;
    for handle in whole {
        if let Some(overrun) = limits::overrun(handle)? {
            overrun_error(&overrun).warn();
        }
    }
    Ok(())
}

/// The position before the first transaction, in any of the tables, that committed after `cutoff`.
fn aged_through(all: &[ChangeTable], settled: i64, cutoff: Timestamp) -> Result<i64> {
    all.iter().try_fold(settled, |through, table| {
        rows::end_at_time(table, Range { after: table.purged_through, through }, cutoff)
    })
}

/// Fails if the subscription has lost rows.
pub fn check_not_overrun(handle: i32) -> Result<()> {
    limits::overrun(handle)?.map_or(Ok(()), |overrun| Err(overrun_error(&overrun)))
}

fn overrun_error(Overrun { subscription, relation, through }: &Overrun) -> Error {
    Error::wrong_state(format!(
        "subscription \"{subscription}\" has lost changes to its change set's max_age or max_size"
    ))
    .detail(format!(
        "Change table {} was purged through cscn$ {through} before the subscription was done with it.",
        relation::display(*relation)
    ))
    .hint(format!(
        "Run SELECT cdc_subscribe.reset_subscription({}); and reload what you load from it.",
        quote_literal(&quote_identifier(subscription))
    ))
}
