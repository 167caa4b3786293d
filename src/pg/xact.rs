//! Transactions and snapshots.

use pgrx::pg_sys;

use super::error::{self, Result};

/// A transaction id as the WAL has it.
pub type Xid = u32;

/// Runs `work` in a transaction of a worker. After an error the worker must [`abort`].
pub fn run<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    // SAFETY: workers call this outside any transaction.
    unsafe {
        let context = pg_sys::CurrentMemoryContext;
        pg_sys::SetCurrentStatementStartTimestamp();
        pg_sys::StartTransactionCommand();
        let value = work()?;
        pg_sys::CommitTransactionCommand();
        pg_sys::MemoryContextSwitchTo(context);
        pg_sys::pgstat_report_stat(false);
        Ok(value)
    }
}

/// Cleans up in a worker after an error, wherever it came from.
pub fn abort() {
    // SAFETY: the steps of the server's own error recovery.
    unsafe {
        pg_sys::MemoryContextSwitchTo(pg_sys::TopMemoryContext);
        pg_sys::AbortOutOfAnyTransaction();
        pg_sys::LWLockReleaseAll();
    }
}

/// Runs `work` in a subtransaction, which is rolled back if it fails.
pub fn attempt<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    // SAFETY: the sequence that PL/pgSQL uses for a block with an exception handler.
    unsafe {
        let (context, owner) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        pg_sys::BeginInternalSubTransaction(std::ptr::null());
        pg_sys::MemoryContextSwitchTo(context);
        let result = error::catch(work);
        pg_sys::MemoryContextSwitchTo(context);
        match result {
            Ok(_) => pg_sys::ReleaseCurrentSubTransaction(),
            Err(_) => pg_sys::RollbackAndReleaseCurrentSubTransaction(),
        }
        pg_sys::MemoryContextSwitchTo(context);
        pg_sys::CurrentResourceOwner = owner;
        result
    }
}

/// Runs `work` in a subtransaction that is always rolled back, which frees its locks and its memory.
pub fn tentatively<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    // SAFETY: as in `attempt`, but `work` allocates in the subtransaction's context.
    unsafe {
        let (context, owner) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        pg_sys::BeginInternalSubTransaction(std::ptr::null());
        let result = error::catch(work);
        pg_sys::MemoryContextSwitchTo(context);
        pg_sys::RollbackAndReleaseCurrentSubTransaction();
        pg_sys::MemoryContextSwitchTo(context);
        pg_sys::CurrentResourceOwner = owner;
        result
    }
}

/// The 64-bit id of the current top-level transaction, which gets one if it has none.
pub fn top_id() -> u64 {
    // SAFETY: called inside a transaction.
    unsafe { pg_sys::GetTopFullTransactionId().value }
}

/// The id of the current subtransaction, which gets one if it has none.
pub fn current_id() -> Xid {
    // SAFETY: called inside a transaction.
    unsafe { pg_sys::GetCurrentTransactionId().into() }
}

/// Whether the transaction has written anything.
pub fn has_id() -> bool {
    // SAFETY: reads a variable of the process.
    unsafe { pg_sys::GetTopFullTransactionIdIfAny().value != 0 }
}

/// Lets new snapshots see what this transaction has written so far.
pub fn show_own_changes() {
    // SAFETY: called inside a transaction.
    unsafe { pg_sys::CommandCounterIncrement() }
}

/// Raises the server's error if the transaction is read-only, as all are on a standby.
pub fn check_writable(command: &std::ffi::CStr) {
    // SAFETY: reads a variable of the process.
    unsafe { pg_sys::PreventCommandIfReadOnly(command.as_ptr()) }
}

/// The 64-bit form of an id that was assigned in the past.
pub fn widen(xid: Xid) -> u64 {
    // SAFETY: reads shared memory under its lock.
    let next = unsafe { pg_sys::ReadNextFullTransactionId().value };
    next - u64::from((next as u32).wrapping_sub(xid))
}

/// Numbers the subtransactions of one transaction in the order in which they began.
pub fn subtransaction() -> u32 {
    // SAFETY: reads a variable of the process.
    unsafe { pg_sys::GetCurrentSubTransactionId() }
}

/// Whether the transaction may go on for any time after this call: in a transaction block, or
/// inside a function or a DO block. Those always put their name on the stack of error contexts.
pub fn may_stay_open() -> bool {
    // SAFETY: the stack's entries are in live frames.
    unsafe {
        let innermost = pg_sys::error_context_stack.as_ref();
        let of_client =
            super::ffi::unguarded::ParamsErrorCallback as unsafe extern "C-unwind" fn(_);
        let is_nested = innermost
            .and_then(|context| context.callback)
            .is_some_and(|callback| !std::ptr::fn_addr_eq(callback, of_client));
        is_nested || is_in_block()
    }
}

pub fn is_in_block() -> bool {
    // SAFETY: reads a variable of the process.
    unsafe { pg_sys::IsTransactionBlock() }
}

/// Runs `work` even if the transaction has been made read-only since it wrote.
pub fn while_writable<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: swaps a variable of the process, which the next transaction sets anew.
    unsafe {
        let was_read_only = (&raw mut pg_sys::XactReadOnly).replace(false);
        let result = work();
        pg_sys::XactReadOnly = was_read_only;
        result
    }
}

/// Whether all statements of the transaction share one snapshot.
pub fn keeps_snapshot() -> bool {
    // SAFETY: reads a variable of the process.
    unsafe { pg_sys::XactIsoLevel >= pg_sys::XACT_REPEATABLE_READ as i32 }
}

/// Whether commits return before they are flushed.
pub fn commits_asynchronously() -> bool {
    // SAFETY: reads a setting of the process.
    unsafe { pg_sys::synchronous_commit == pg_sys::SyncCommitLevel::SYNCHRONOUS_COMMIT_OFF as i32 }
}

/// Runs `work` with a snapshot for any function in SQL that it reaches.
pub fn with_snapshot<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: an abort pops the snapshot after unwinding.
    unsafe {
        pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
        let result = work();
        pg_sys::PopActiveSnapshot();
        result
    }
}

/// Catches up with the catalog changes that others have committed.
pub fn accept_invalidations() {
    // SAFETY: allowed anywhere inside a transaction.
    unsafe { pg_sys::AcceptInvalidationMessages() }
}

/// What was committed at one moment. Must be dropped before its transaction ends.
pub struct Snapshot(pub(super) pg_sys::Snapshot);

impl Snapshot {
    pub fn latest() -> Self {
        // SAFETY: registering makes a copy that stays until it is dropped.
        Self(unsafe { pg_sys::RegisterSnapshot(pg_sys::GetLatestSnapshot()) })
    }

    /// The first 64-bit id that had not been assigned, and the earlier ones that were running.
    pub fn unseen(&self) -> (u64, Vec<u64>) {
        // SAFETY: the snapshot is registered, and has `xcnt` ids.
        unsafe {
            let snapshot = &*self.0;
            let running =
                (0..snapshot.xcnt as usize).map(|at| widen((*snapshot.xip.add(at)).into()));
            (widen(snapshot.xmax.into()), running.collect())
        }
    }

    /// Whether the transaction had ended at that moment.
    pub fn has_ended(&self, xid: Xid) -> bool {
        // SAFETY: the snapshot is registered.
        unsafe { !pg_sys::XidInMVCCSnapshot(xid.into(), self.0) }
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: registered in `latest`, with the same resource owner.
            unsafe { pg_sys::UnregisterSnapshot(self.0) }
        }
    }
}
