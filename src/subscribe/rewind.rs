//! Moving a window back to changes that are still retained.

use super::subscriptions::lock_where_whole;
use super::windows::Window;
use crate::arguments::{Arguments, Family};
use crate::catalog::{subscriptions, tables};
use crate::pg::call::Call;
use crate::pg::{Error, Result, Timestamp};
use crate::store::limits;
use crate::store::rows::{self, Range};

enum Point {
    Position(i64),
    Time(Timestamp),
}

/// Where a point lies.
enum Place {
    /// Just after this `cscn$`.
    After(i64),
    /// At or before rows that may have been purged.
    Purged,
    Ahead,
}

pub fn rewind(call: &Call) -> Result<()> {
    let arguments = Arguments::new(call, Family::Subscription);
    let position = arguments.whole_number("to_cscn", i64::MAX, 31409)?;
    let point = match (position, arguments.optional("to_time")?) {
        (Some(cscn), None) => Point::Position(cscn),
        (None, Some(time)) => Point::Time(time),
        _ => {
            return Err(Error::invalid("rewind_window needs exactly one of to_cscn and to_time")
                .oracle(31409)
                .hint("Pass one of them."));
        }
    };
    let subscription = super::lookup::subscription(arguments)?;
    let whole = lock_where_whole(&subscription)?;
    let window = Window::of(subscription)?;
    let subscription = &window.subscription;
    limits::check_not_overrun(subscription.handle)?;
    let place = match point {
        Point::Position(cscn) => Place::After((cscn - 1).max(0)),
        Point::Time(time) => place_of(&window, time)?,
    };
    let (name, high) = (&subscription.name, subscription.high);
    match place {
        Place::After(start) if (whole..=high).contains(&start) => {
            subscriptions::rewind(subscription.handle, start)
        }
        Place::After(start) if start > high => Err(ahead_error(name, high)),
        Place::Ahead => Err(ahead_error(name, high)),
        Place::After(_) | Place::Purged => Err(Error::wrong_state(format!(
            "subscription \"{name}\" cannot be rewound that far"
        ))
        .detail("Changes from that point on may have been purged, or were captured without a subscribed column.")
        .hint(format!("The earliest position that is retained is to_cscn => {}.", whole + 1))),
    }
}

fn ahead_error(name: &str, high: i64) -> Error {
    Error::invalid(format!("that point is beyond the window of subscription \"{name}\"")).hint(
        format!("The latest position is to_cscn => {}. To go on, extend the window.", high + 1),
    )
}

/// Before the first transaction that committed at or after `time`. Commit times need not rise with
/// `cscn$`, so only what purge has recorded can tell that it took none of those.
fn place_of(window: &Window, time: Timestamp) -> Result<Place> {
    let (high, just_before) = (window.subscription.high, Timestamp(time.0.saturating_sub(1)));
    let mut start = i64::MAX;
    for table in &window.tables {
        if tables::latest_purged_commit(table.id)?.is_some_and(|latest| latest >= time) {
            return Ok(Place::Purged);
        }
        let retained = Range { after: table.purged_through, through: start };
        start = rows::end_at_time(table, retained, just_before)?;
    }
    if start <= high {
        return Ok(Place::After(start));
    }
    let is_ahead =
        time > Timestamp::now() || window.has_rows(Range { after: high, through: start })?;
    Ok(if is_ahead { Place::Ahead } else { Place::After(high) })
}
