//! Moving a subscription's window, and the bounds that its views read.

use std::time::Duration;

use super::lookup;
use crate::arguments::{Arguments, Family};
use crate::catalog::loads;
use crate::catalog::sets::{self, ChangeSet};
use crate::catalog::subscriptions::{self, Marker, Subscription};
use crate::catalog::tables::ChangeTable;
use crate::pg::call::Call;
use crate::pg::spi::Sees;
use crate::pg::text::{quote_identifier, quote_literal};
use crate::pg::{Error, Oid, Result, SqlState, Timestamp, relation, xact};
use crate::store::positions::Clock;
use crate::store::rows::{self, Range};
use crate::store::{limits, quota, views};
use crate::worker::waiting;

/// An active subscription.
pub(super) struct Window {
    pub subscription: Subscription,
    pub set: ChangeSet,
    pub tables: Vec<ChangeTable>,
}

/// How far a window is to be extended.
pub struct Extension {
    pub upper_bound: Option<Timestamp>,
    /// The most rows to add. One transaction passes whatever its size.
    pub max_rows: Option<i64>,
    /// As if the subscription handled markers.
    pub passes_markers: bool,
}

impl Window {
    pub fn of(subscription: Subscription) -> Result<Self> {
        lookup::check_active(&subscription)?;
        Ok(Self {
            set: sets::get(subscription.set_id)?,
            tables: lookup::tables(&subscription)?,
            subscription,
        })
    }

    pub fn has_rows(&self, range: Range) -> Result<bool> {
        for table in self.tables.iter().filter(|_| range.after < range.through) {
            if rows::exist(table.relation, range)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Cuts the range at the first transaction that committed after `time`.
    fn cut_at(&self, mut range: Range, time: Option<Timestamp>) -> Result<Range> {
        for (table, time) in self.tables.iter().filter_map(|table| Some((table, time?))) {
            range.through = rows::end_at_time(table, range, time)?;
        }
        Ok(range)
    }

    /// Cuts the range before the transaction that takes it past `most` rows, or after that one if
    /// nothing comes before it. A load and the stretch that waits for it count as one transaction.
    fn cut_after_rows(&self, range: Range, most: i64) -> Result<Range> {
        let Some(excess) = quota::first_excess(&self.tables, range, most)? else {
            return Ok(range);
        };
        let mut cut = Range { through: excess - 1, ..range };
        self.cut_before_loads(&mut cut, Sees::Transaction)?;
        if self.has_rows(cut)? {
            return Ok(cut);
        }
        let mut through = excess;
        while let Some(load) = loads::finishing(self.subscription.handle, through)? {
            through = load;
        }
        Ok(Range { through: through.min(range.through), ..range })
    }

    /// What lies beyond the window, is complete, is within `max_rows`, and can be seen by the caller.
    fn available(&self, max_rows: Option<i64>) -> Result<Range> {
        let settled = Clock::from(&self.set).settled(Sees::Transaction)?;
        let mut range = Range { after: self.subscription.high, through: settled };
        // First, since every other cut reads all of its range.
        if let Some(most) = max_rows.filter(|_| range.after < range.through) {
            range = self.cut_after_rows(range, most)?;
        }
        if self.set.is_synchronous && xact::keeps_snapshot() {
            for table in &self.tables {
                range.through = rows::end_of_visible(table, range)?;
            }
        }
        Ok(range)
    }

    /// Cuts the range before any changes that are of no use without a load that it does not reach.
    /// Returns the change table that is waiting for one.
    pub fn cut_before_loads(&self, range: &mut Range, sees: Sees) -> Result<Option<Oid>> {
        let mut waiting = None;
        while range.through > range.after
            && let Some((from, table)) =
                loads::unfinished_at(self.subscription.handle, range.through, sees)?
        {
            (range.through, waiting) = (from - 1, Some(table));
        }
        Ok(waiting)
    }

    fn complete_views(&self) -> Result<()> {
        let handle = self.subscription.handle;
        for (id, columns) in subscriptions::lacking_columns(handle)? {
            for subscribed in
                subscriptions::tables(handle)?.into_iter().filter(|subscribed| subscribed.id == id)
            {
                let table = self.tables.iter().find(|table| subscribed.table_id == Some(table.id));
                table.map_or(Ok(()), |table| views::extend(table, subscribed, &columns))?;
            }
        }
        views::follow_keys(handle, &self.tables)
    }

    /// The markers of the next transaction that the subscriber has to accept.
    fn next_markers(&self) -> Result<Vec<Marker>> {
        let Subscription { handle, handles_markers, high, accepted_through, .. } =
            self.subscription;
        match handles_markers {
            true => Ok(Vec::new()),
            false => subscriptions::next_markers(handle, high.max(accepted_through)),
        }
    }

    /// One call accepts all of a transaction's markers, so the error has to name them all.
    fn marker_error(&self, markers: &[Marker]) -> Error {
        let (mut findings, mut remedies, mut causes) = (Vec::new(), Vec::new(), Vec::new());
        for Marker { cscn, rsid, operation, cause, relation } in markers {
            let table = relation::display(*relation);
            let (finding, remedy) = match operation.as_str() {
                "T" => (
                    "was emptied",
                    format!(
                        "Empty what you load from {table}, and skip its rows before the T row."
                    ),
                ),
                _ => (
                    "changed in a way that no change rows show",
                    format!("Reload what you load from {table}."),
                ),
            };
            findings.push(format!("the source of change table {table} {finding}"));
            remedies.push(remedy);
            causes.push(format!(
                "{table} has operation$ '{operation}' at cscn$ {cscn}, rsid$ {rsid} ({cause})."
            ));
        }
        let name = quote_literal(&quote_identifier(&self.subscription.name));
        Error::wrong_state(findings.join(", and ")).detail(causes.join(" ")).hint(format!(
            "{} Then run: SELECT cdc_subscribe.accept_marker({name});",
            remedies.join(" ")
        ))
    }
}

pub fn max_rows(arguments: Arguments) -> Result<Option<i64>> {
    arguments.whole_number("max_rows", i64::MAX, 31409)
}

pub fn extend(call: &Call) -> Result<bool> {
    let arguments = Arguments::new(call, Family::Subscription);
    let extension = Extension {
        upper_bound: arguments.optional("upper_bound")?,
        max_rows: max_rows(arguments)?,
        passes_markers: false,
    };
    extend_by(lookup::subscription(arguments)?, extension)
}

/// Extends a subscription that the caller has just locked. Returns whether its window gained rows.
pub fn extend_by(subscription: Subscription, extension: Extension) -> Result<bool> {
    let Extension { upper_bound, max_rows, passes_markers } = extension;
    let window = Window::of(subscription)?;
    limits::check_not_overrun(window.subscription.handle)?;
    let set = &window.set;
    if set.is_synchronous && upper_bound.is_some() {
        return Err(Error::unsupported("upper_bound is not available in a synchronous change set")
            .oracle(31508)
            .hint("Leave it out."));
    }
    waiting::hurry(set);
    let mut range = window.cut_at(window.available(max_rows)?, upper_bound)?;
    let loading = window.cut_before_loads(&mut range, Sees::Transaction)?;
    let markers = if passes_markers { Vec::new() } else { window.next_markers()? };
    let marker = markers.first().filter(|marker| marker.cscn <= range.through);
    range.through = marker.map_or(range.through, |marker| marker.cscn - 1);
    if marker.is_some() {
        window.cut_before_loads(&mut range, Sees::Transaction)?;
    }

    // What came before a marker or a stop is delivered first; only then does the call fail.
    let stop = if set.is_enabled { None } else { waiting::stop_error(set)? };
    let obstacle = marker.map(|_| window.marker_error(&markers)).or(stop.clone());
    let has_rows = window.has_rows(range)?;
    if let Some(error) = obstacle.filter(|_| !has_rows) {
        return Err(error);
    }
    if !set.is_running() && !set.has_ended {
        stop.unwrap_or_else(|| waiting::disabled_error(set)).warn();
    }
    if let Some(table) = loading.filter(|_| upper_bound.is_none()) {
        waiting::check_loads(set)?;
        Error::remark(format!(
            "the window ends early, since change table {} is being loaded",
            relation::display(table)
        ))
        .hint("See cdc_monitor.loads, or wait with cdc_subscribe.wait_for_capture.")
        .notice();
    }
    window.complete_views()?;
    // A transaction that has the tables locked would not otherwise hear of a new segment.
    xact::accept_invalidations();
    let moves = has_rows || !set.is_synchronous && range.after < range.through;
    let high = if moves { range.through } else { range.after };
    subscriptions::set_high(window.subscription.handle, high).map(|()| has_rows)
}

pub fn purge(call: &Call) -> Result<()> {
    let arguments = Arguments::new(call, Family::Subscription);
    let lower_bound = arguments.optional("lower_bound")?;
    let subscription = lookup::subscription(arguments)?;
    match lower_bound {
        Some(_) => purge_through(subscription, lower_bound),
        None => purge_all(subscription),
    }
}

/// Empties the window of a subscription that the caller has locked, and read since it last moved.
pub fn purge_all(subscription: Subscription) -> Result<()> {
    purge_through(subscription, None)
}

fn purge_through(subscription: Subscription, lower_bound: Option<Timestamp>) -> Result<()> {
    let window = Window::of(subscription)?;
    let Subscription { handle, low, high, .. } = window.subscription;
    // The last window before a stop must still be one that can be loaded and purged.
    if let Some(error) = waiting::stop_error(&window.set)?.filter(|_| low == high) {
        return Err(error);
    }
    subscriptions::set_low(
        handle,
        window.cut_at(Range { after: low, through: high }, lower_bound)?.through.max(low),
    )?;
    window.complete_views()
}

/// Lets the window pass the next transaction that has a `T` or an `X` row.
pub fn accept_marker(call: &Call) -> Result<()> {
    let window = Window::of(lookup::subscription(Arguments::new(call, Family::Subscription))?)?;
    let marker = window.next_markers()?.pop().ok_or_else(|| {
        Error::wrong_state(format!(
            "no marker is in the way of subscription \"{}\"",
            window.subscription.name
        ))
        .hint("Call this after cdc_subscribe.extend_window has reported one.")
    })?;
    subscriptions::accept_through(window.subscription.handle, marker.cscn)
}

pub fn wait_for_capture(call: &Call) -> Result<()> {
    let arguments = Arguments::new(call, Family::Set);
    let set = lookup::any_set(&arguments.name("change_set_name")?, 31410)?;
    let timeout: Duration = arguments.required("timeout", arguments.optional("timeout")?)?;
    if !lookup::may_see(&set)? {
        return Err(Error::denied(format!("permission denied for change set \"{}\"", set.name))
            .hint("Have its publisher grant you SELECT on one of its change tables."));
    }
    waiting::for_capture(&set, timeout)
}

fn bounds(call: &Call) -> Result<(i64, i64)> {
    call.get("handle")?.map_or(Ok(None), subscriptions::window)?.ok_or_else(|| {
        Error::new(SqlState::ERRCODE_UNDEFINED_OBJECT, "this view's subscription does not exist")
            .oracle(31425)
            .hint("Drop the view, and subscribe again.")
    })
}

pub fn low(call: &Call) -> Result<i64> {
    let (low, high) = bounds(call)?;
    call.get("handle")?.map_or(Ok(()), limits::check_not_overrun)?;
    let Some(table) = call.get("table_id")?.filter(|_| low < high) else { return Ok(low) };
    rows::check_still_visible(table, low).map(|()| low)
}

pub fn high(call: &Call) -> Result<i64> {
    Ok(bounds(call)?.1)
}
