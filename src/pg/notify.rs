//! NOTIFY.

use super::lock::{self, Mode};
use super::{Oid, ffi, text};

/// Notifies a channel, with no payload, when the transaction commits. It can then not be prepared.
pub fn send(channel: &str) {
    // SAFETY: the server checks the name's length, and copies both strings.
    unsafe { ffi::Async_Notify(text::c_string(channel).as_ptr(), c"".as_ptr()) }
}

/// Takes the lock that the commit of a transaction that notifies would wait for.
pub fn lock_queue() {
    lock::database(Oid::INVALID, Mode::AccessExclusive);
}
