//! Waiting until a window can be extended.
//!
//! This polls, since a synchronous set may have no shared memory to be woken through.

use std::time::{Duration, Instant};

use super::lookup;
use super::windows::Window;
use crate::arguments::{Arguments, Family};
use crate::pg::call::Call;
use crate::pg::spi::Sees;
use crate::pg::{Error, Result, process, wal, xact};
use crate::store::limits;
use crate::store::positions::Clock;
use crate::store::rows::Range;
use crate::worker::waiting;

/// How often the end of the WAL is looked at, which nothing can arrive without moving.
const TICK: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// While others keep the WAL busy, the pause is so many times as long as a probe takes.
const PAUSE_PER_PROBE: u32 = 20;
const LONGEST_BUSY_PAUSE: Duration = Duration::from_millis(250);

pub fn wait_for_changes(call: &Call) -> Result<bool> {
    let arguments = Arguments::new(call, Family::Subscription);
    let timeout: Duration = arguments.required("timeout", arguments.optional("timeout")?)?;
    if wal::is_in_recovery() {
        return Err(Error::wrong_state("cannot wait for changes on a standby")
            .hint("Call it on the primary."));
    }
    let began = Instant::now();
    let (mut end, mut moved) = (wal::end(), began);
    let mut searched = None;
    loop {
        let probed = Instant::now();
        if xact::tentatively(|| probe(arguments, &mut searched))? {
            return Ok(true);
        }
        if began.elapsed() >= timeout {
            return Ok(false);
        }
        let shortest = LONGEST_BUSY_PAUSE.min(probed.elapsed() * PAUSE_PER_PROBE);
        loop {
            process::wait(TICK.min(timeout.saturating_sub(began.elapsed())));
            if wal::end() != end {
                (end, moved) = (wal::end(), Instant::now());
            }
            // A commit shows some time after its record, so probes thin out and never cease.
            let pause = (moved.elapsed() / 2).clamp(shortest, LONGEST_PAUSE);
            if probed.elapsed() >= pause || began.elapsed() >= timeout {
                break;
            }
        }
    }
}

/// Whether there are rows to extend over, a marker being one. It sees the latest commits at any
/// isolation level. `searched` is the range that the last probe found empty.
fn probe(arguments: Arguments, searched: &mut Option<Range>) -> Result<bool> {
    let window = Window::of(lookup::unlocked_subscription(arguments)?)?;
    let (set, high) = (&window.set, window.subscription.high);
    limits::check_not_overrun(window.subscription.handle)?;
    waiting::hurry(set);
    // Looked at first, since rows can come just before a stop.
    let stop = waiting::stop_error(set)?;
    let mut range = Range { after: high, through: Clock::from(set).settled(Sees::Latest)? };
    let loading = window.cut_before_loads(&mut range, Sees::Latest)?;
    let known = searched.replace(range).filter(|known| known.after == high);
    if window
        .has_rows(Range { after: known.map_or(high, |known| known.through.max(high)), ..range })?
    {
        return Ok(true);
    }
    if loading.is_some() {
        waiting::check_loads(set)?;
    }
    stop.map_or(Ok(false), Err)
}
