//! Keeping the source's order among the workers of one apply.
//!
//! A worker may change rows before those ahead of it have committed, but commits after them. That is
//! safe where a record finds its row just as it expects, and nothing else acts: had an earlier
//! transaction yet to change that row, it would wait for us, and one of the two would start again.
//! Anything else waits for its turn first.

use crate::catalog::parcels;
use crate::pg::lock::{Key, Mode};
use crate::pg::{Error, Local, Result, SqlState};

/// The apply, and the parcels that other workers have to commit first.
static AHEAD: Local<Option<(i32, Vec<i64>)>> = Local::new(None);

/// Held by the worker that has the parcel.
pub fn key(apply: i32, parcel: i64) -> Key {
    Key { class: 31, id: (apply as u64) << 44 ^ parcel as u64 }
}

pub fn begin(apply: i32, ahead: Vec<i64>) {
    AHEAD.replace((!ahead.is_empty()).then_some((apply, ahead)));
}

pub fn is_early() -> bool {
    AHEAD.with(|ahead| ahead.is_some())
}

/// Returns whether it had to wait.
pub fn wait() -> Result<bool> {
    let Some((apply, ahead)) = AHEAD.get() else { return Ok(false) };
    for key in ahead.iter().rev().map(|parcel| key(apply, *parcel)) {
        key.lock(Mode::Share);
        key.unlock(Mode::Share);
    }
    if parcels::any_remains(apply, &ahead)? {
        return Err(Error::new(
            SqlState::ERRCODE_T_R_SERIALIZATION_FAILURE,
            "an earlier transaction has yet to be applied",
        ));
    }
    AHEAD.take();
    Ok(true)
}
