//! Locking several sources while the application is writing to them in an order of its own.

use std::time::{Duration, Instant};

use super::{footing, rights};
use crate::pg::lock::Mode;
use crate::pg::{Oid, Result, SqlState, relation, role, setting, xact};
use crate::settings;

/// Takes all the locks or none. It holds some while it waits for another only for less than
/// `deadlock_timeout`, and then starts again with that one, so neither side is taken for deadlocked.
pub fn together(mut wanted: Vec<(Oid, Mode)>) -> Result<()> {
    if wanted.len() < 2 {
        return Ok(());
    }
    let patience = settings::with_lock_timeout(|| Ok(setting::milliseconds(c"lock_timeout")))?;
    let (brief, began) = (setting::milliseconds(c"deadlock_timeout") / 10, Instant::now());
    loop {
        let (start, mut busy) = (Instant::now(), 0);
        let mut take_all = || {
            wanted.iter().enumerate().try_for_each(|(index, (source, mode))| {
                busy = index;
                let wait = brief
                    .min((5 * brief).saturating_sub(start.elapsed()))
                    .max(Duration::from_millis(1));
                let (wait, lock) =
                    (wait.as_millis().to_string(), || relation::lock_tree(*source, *mode));
                footing::with_lock_timeout(*source, || {
                    if index == 0 {
                        lock()
                    } else {
                        setting::with(&[(c"lock_timeout", &wait)], lock)
                    }
                })
            })
        };
        match xact::attempt(&mut take_all) {
            Err(error)
                if error.state == SqlState::ERRCODE_LOCK_NOT_AVAILABLE
                    && busy > 0
                    && (patience.is_zero() || began.elapsed() < patience) =>
            {
                wanted[..=busy].rotate_right(1)
            }
            taken => return taken,
        }
    }
}

/// Takes the locks that the caller needs to start capturing the sources. One who is going to be
/// refused gets none, and meets the cause afterwards.
pub fn for_capture(sources: &[Oid], is_synchronous: bool) -> Result<()> {
    let need = |source: &Oid| {
        rights::check(role::current(), *source, None::<[i16; 0]>)?;
        Ok((*source, footing::lock_needed(*source, is_synchronous)?))
    };
    match xact::tentatively(|| sources.iter().filter(|_| sources.len() > 1).map(need).collect()) {
        Err(error) if error.state == SqlState::ERRCODE_QUERY_CANCELED => Err(error),
        wanted => together(wanted.unwrap_or_default()),
    }
}

/// Takes the locks for undoing what capture has done to the sources.
pub fn for_release(sources: impl IntoIterator<Item = Oid>) -> Result<()> {
    let mut wanted = Vec::new();
    for source in sources {
        wanted.extend(footing::has_additions(source)?.then_some((source, Mode::AccessExclusive)));
    }
    together(wanted)
}
