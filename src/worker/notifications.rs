//! Telling a set's listeners, from a worker, that there is something to read.
//!
//! Each notification has a transaction of its own, since a full queue fails the commit.

use std::time::{Duration, Instant};

use crate::catalog::sets::ChangeSet;
use crate::pg::{Error, Local, Result, error, notify, setting, xact};

/// Another sender keeps the queue locked while its commit waits for a standby.
const LOCK_TIMEOUT: &str = "100ms";
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// The channel of a set that this worker has stopped.
static STOPPED: Local<Option<String>> = Local::new(None);

/// A new one starts by telling of the rows that are there, in case the last worker did not get to.
#[derive(Default)]
pub struct Notifier {
    told_through: i64,
    failed: Option<Instant>,
}

impl Notifier {
    /// Whether the listeners are to be told now of the rows through `cscn`.
    pub fn is_due(&self, set: &ChangeSet, cscn: i64) -> bool {
        set.notifies
            && cscn > self.told_through
            && self.failed.is_none_or(|failed| failed.elapsed() >= RETRY_AFTER)
    }

    /// Called outside a transaction. Of a run of failures, only the first is logged.
    pub fn tell(&mut self, set: &ChangeSet, cscn: i64) {
        match send(&set.channel) {
            Ok(()) => *self = Self { told_through: cscn, failed: None },
            Err(error) if self.failed.replace(Instant::now()).is_none() => error.warn(),
            Err(_) => {}
        }
    }
}

/// Called in the transaction that stops the set. The worker calls [`tell_of_stop`] as it leaves.
pub fn note_stop(set: &ChangeSet) {
    STOPPED.replace(set.notifies.then(|| set.channel.clone()));
}

pub fn tell_of_stop() {
    STOPPED.take().inspect(|channel| tell(channel));
}

/// Tries once, outside a transaction.
pub fn tell(channel: &str) {
    send(channel).unwrap_or_else(Error::warn);
}

fn send(channel: &str) -> Result<()> {
    let sent = error::catch(|| {
        xact::run(|| {
            setting::with(&[(c"lock_timeout", LOCK_TIMEOUT)], || {
                notify::lock_queue();
                notify::send(channel);
                Ok(())
            })
        })
    });
    sent.map_err(|error| {
        xact::abort();
        error.detail(format!("While notifying channel \"{channel}\". Capture goes on."))
    })
}
