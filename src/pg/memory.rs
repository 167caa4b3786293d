//! Memory contexts.

use pgrx::pg_sys;

/// Runs `work` with `context` current.
///
/// # Safety
/// `context` is live.
pub(super) unsafe fn within<T>(context: pg_sys::MemoryContext, work: impl FnOnce() -> T) -> T {
    // SAFETY: after unwinding, whoever handles the error chooses a context again.
    unsafe {
        let previous = pg_sys::MemoryContextSwitchTo(context);
        let result = work();
        pg_sys::MemoryContextSwitchTo(previous);
        result
    }
}

/// Runs `work`, and frees what the server has allocated for it.
pub fn briefly<T>(work: impl FnOnce() -> T) -> T {
    Arena::for_transaction().run(work)
}

/// Server memory that is freed all at once.
pub struct Arena {
    context: pg_sys::MemoryContext,
    outlives_transaction: bool,
}

impl Arena {
    /// For an owner that is dropped before the current transaction ends.
    pub fn for_transaction() -> Self {
        // SAFETY: the context is live inside a transaction.
        Self::new(unsafe { pg_sys::CurTransactionContext }, false)
    }

    pub(super) fn for_process() -> Self {
        // SAFETY: the context is always live.
        Self::new(unsafe { pg_sys::TopMemoryContext }, true)
    }

    fn new(parent: pg_sys::MemoryContext, outlives_transaction: bool) -> Self {
        let first_block = match outlives_transaction {
            true => pg_sys::ALLOCSET_SMALL_INITSIZE,
            false => pg_sys::ALLOCSET_DEFAULT_INITSIZE,
        };
        // SAFETY: the name is static, as the server requires.
        let context = unsafe {
            pg_sys::AllocSetContextCreateInternal(
                parent,
                c"pg_cdc".as_ptr(),
                0,
                first_block as usize,
                pg_sys::ALLOCSET_DEFAULT_MAXSIZE as usize,
            )
        };
        Self { context, outlives_transaction }
    }

    pub(super) fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        // SAFETY: the context lives as long as `self`.
        unsafe { within(self.context, work) }
    }

    pub fn reset(&mut self) {
        // SAFETY: values in the context borrow `self`, so none is left.
        unsafe {
            if !(*self.context).isReset {
                pg_sys::MemoryContextReset(self.context);
            }
        }
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        if self.outlives_transaction || !std::thread::panicking() {
            // SAFETY: the context is ours, and `run` has switched away from it unless unwinding.
            unsafe {
                if pg_sys::CurrentMemoryContext == self.context {
                    pg_sys::MemoryContextSwitchTo((*self.context).parent);
                }
                pg_sys::MemoryContextDelete(self.context);
            }
        }
    }
}
