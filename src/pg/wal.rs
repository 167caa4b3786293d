//! Positions in the WAL, and the records that we add to it.
//!
//! Our records carry one of two replication origins. The server hands out origin ids from 1
//! upwards and SQL can use only those, so the two highest need no catalog entry, cannot be dropped
//! or run out, and cannot be put on a record by a user.

use pgrx::pg_sys;

use super::error::{Error, Result, SqlState};
use super::ffi;

/// On the rows that capture writes, so that no decoder has to keep them.
pub(super) const CAPTURE_ORIGIN: u16 = u16::MAX - 1;
/// On our logical messages, which tells them from forgeries.
pub(super) const MESSAGE_ORIGIN: u16 = u16::MAX - 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lsn(pub u64);

impl Lsn {
    pub fn bytes_after(self, earlier: Lsn) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl std::fmt::Display for Lsn {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

pub fn is_in_recovery() -> bool {
    // SAFETY: reads shared memory.
    unsafe { pg_sys::RecoveryInProgress() }
}

/// The end of the last record that was begun. Not for a standby.
pub fn end() -> Lsn {
    // SAFETY: reads shared memory and a setting.
    let (next, segment_size) = unsafe { (pg_sys::GetXLogInsertRecPtr(), pg_sys::wal_segment_size) };
    // The next record starts after a page's header, which cannot be flushed before it is written.
    let header = match next % segment_size as u64 >= u64::from(pg_sys::XLOG_BLCKSZ) {
        true => size_of::<pg_sys::XLogPageHeaderData>(),
        false => size_of::<pg_sys::XLogLongPageHeaderData>(),
    } as u64;
    Lsn(if next % u64::from(pg_sys::XLOG_BLCKSZ) == header { next - header } else { next })
}

pub fn flushed() -> Lsn {
    // SAFETY: reads shared memory.
    Lsn(unsafe { pg_sys::GetFlushRecPtr(std::ptr::null_mut()) })
}

pub fn flush(through: Lsn) {
    // SAFETY: a position beyond the end is an ordinary error.
    unsafe { pg_sys::XLogFlush(through.0) }
}

/// The end of the last commit record that this process wrote.
pub fn last_commit() -> Lsn {
    // SAFETY: reads a variable of the process.
    Lsn(unsafe { pg_sys::XactLastCommitEnd })
}

/// Runs `work` with `origin` on the records that it writes, but not on the commit or the abort. The
/// server would crash there, as the origin has no state to advance.
pub(super) fn with_origin<T>(origin: u16, work: impl FnOnce() -> T) -> T {
    unsafe extern "C-unwind" fn restore(_: i32, former: pg_sys::Datum) {
        // SAFETY: sets a variable of the process.
        unsafe { pg_sys::replorigin_session_origin = former.value() as u16 }
    }

    struct Restore(pg_sys::Datum);

    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the callback is the last one registered.
            unsafe {
                restore(0, self.0);
                pg_sys::cancel_before_shmem_exit(Some(restore), self.0);
            }
        }
    }

    // SAFETY: as in `PG_ENSURE_ERROR_CLEANUP`, the callback covers a FATAL error, which does not unwind.
    let _restore = unsafe {
        let former = pg_sys::replorigin_session_origin.into();
        pg_sys::before_shmem_exit(Some(restore), former);
        pg_sys::replorigin_session_origin = origin;
        Restore(former)
    };
    work()
}

/// Runs `work`, whose row changes our decoders pass over without looking their tables up.
pub fn unseen_by_capture<T>(work: impl FnOnce() -> T) -> T {
    with_origin(CAPTURE_ORIGIN, work)
}

/// Whether the WAL up to here is flushed, and with the standbys that slots fail over to.
pub fn is_durable(through: Lsn) -> bool {
    // SAFETY: reads shared memory under its locks.
    #[cfg(any(feature = "pg17", feature = "pg18"))]
    if !unsafe { pg_sys::StandbySlotsHaveCaughtup(through.0, pg_sys::DEBUG1 as i32) } {
        return false;
    }
    through <= flushed()
}

/// Logs the running transactions, which gives slots a later place to restart from.
pub fn log_running_transactions() {
    // SAFETY: what the background writer does, outside any transaction.
    unsafe { pg_sys::LogStandbySnapshot() };
}

/// Adds a message to the current transaction, which our decoder gets in order with the rows.
pub fn emit_message(prefix: &str, content: &[u8]) {
    let prefix = super::text::c_string(prefix);
    // SAFETY: the server copies the content.
    with_origin(MESSAGE_ORIGIN, || unsafe {
        ffi::LogLogicalMessage(prefix.as_ptr(), content.as_ptr().cast(), content.len(), true, false)
    });
}

/// Claims `count` consecutive positions by writing a record that long, and returns the one after
/// them. No other claim gets any of them, and every later claim gets higher ones.
pub fn claim_positions(count: u64) -> Result<Lsn> {
    const MOST: u64 = 1_000_000_000;
    const XLOG_NOOP: u8 = 0x20;
    if count > MOST {
        return Err(Error::new(
            SqlState::ERRCODE_PROGRAM_LIMIT_EXCEEDED,
            "too many rows for one transaction in a synchronous change set",
        )
        .hint("Split the transaction, or use a change set on hotlog_source."));
    }
    // SAFETY: the padding outlives the insertion.
    unsafe {
        let length = count.max(1);
        let padding = pg_sys::palloc0(length as usize);
        ffi::XLogBeginInsert();
        ffi::XLogRegisterData(padding.cast(), length as u32);
        let end = ffi::XLogInsert(pg_sys::RmgrIds::RM_XLOG_ID as u8, XLOG_NOOP);
        pg_sys::pfree(padding);
        Ok(Lsn(end))
    }
}
