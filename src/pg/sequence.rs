//! Our own sequences, used whatever the current role's rights are.

use pgrx::pg_sys::{self, Oid};

use super::datum::SqlType;
use super::error::Result;
use super::{ffi, role};

/// Like `nextval`, and so it changes the session's `lastval()`.
pub fn next(sequence: Oid) -> i64 {
    // SAFETY: anything but a sequence is an ordinary error.
    unsafe { ffi::nextval_internal(sequence, false) }
}

/// The highest number that has been handed out, or zero.
pub fn last(sequence: Oid) -> Result<i64> {
    role::run_as(role::BOOTSTRAP_SUPERUSER, || Ok(read(sequence)))
}

/// Like [`next`], but leaves `lastval()` alone. The caller has a lock that keeps others from doing
/// the same.
pub fn next_unnoticed(sequence: Oid) -> Result<i64> {
    role::run_as(role::BOOTSTRAP_SUPERUSER, || {
        let next = read(sequence) + 1;
        let arguments = [Some(sequence.datum()), Some(next.datum())];
        // SAFETY: `setval` takes a relation and a bigint.
        unsafe { pgrx::direct_function_call_as_datum(pg_sys::setval_oid, &arguments) };
        Ok(next)
    })
}

fn read(sequence: Oid) -> i64 {
    let arguments = [Some(sequence.datum())];
    // SAFETY: the function takes a relation, and returns a bigint or NULL.
    unsafe { pgrx::direct_function_call_as_datum(pg_sys::pg_sequence_last_value, &arguments) }
        .map_or(0, |last| last.value() as i64)
}
