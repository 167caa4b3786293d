//! The server's callbacks at the end of a transaction and on changes to its catalog.

use std::ffi::c_void;

use pgrx::pg_sys::SysCacheIdentifier::{AUTHMEMROLEMEM, AUTHOID, DATABASEOID};
use pgrx::pg_sys::{self, Datum, Oid, XactEvent};

use super::Local;
use super::error::{Result, boundary};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Commit,
    Prepare,
}

#[derive(Clone, Copy)]
pub struct Hooks {
    /// The transaction can still write, or fail.
    pub before_end: fn(Ending) -> Result<()>,
    /// The commit is visible to others, and its locks are still held.
    pub committed: fn(),
    /// The commit's locks have been released too.
    pub released: fn(),
    /// The transaction has been rolled back or prepared.
    pub abandoned: fn(),
    /// A subtransaction, and so every later one, has been rolled back.
    pub rolled_back_to: fn(u32),
    /// RESET ALL is about to run.
    pub resetting: fn() -> Result<()>,
    /// A relation's definition or who may use it may have changed; with `None`, any relation's.
    /// This comes at almost any moment, and must not use the server.
    pub invalidated: fn(Option<Oid>),
}

static HOOKS: Local<Option<Hooks>> = Local::new(None);

pub fn install(hooks: Hooks) {
    HOOKS.replace(Some(hooks));
    // SAFETY: registers callbacks that stay valid, since libraries are never unloaded.
    unsafe {
        pg_sys::RegisterXactCallback(Some(on_transaction), std::ptr::null_mut());
        pg_sys::RegisterSubXactCallback(Some(on_subtransaction), std::ptr::null_mut());
        pg_sys::RegisterResourceReleaseCallback(Some(on_release), std::ptr::null_mut());
        pg_sys::CacheRegisterRelcacheCallback(Some(on_invalidation), Datum::null());
        for cache in [AUTHOID, AUTHMEMROLEMEM, DATABASEOID] {
            pg_sys::CacheRegisterSyscacheCallback(
                cache as i32,
                Some(on_role_change),
                Datum::null(),
            );
        }
    }
    super::event::track_statements();
}

pub(super) fn before_reset() -> Result<()> {
    HOOKS.get().map_or(Ok(()), |hooks| (hooks.resetting)())
}

/// # Safety
/// Called from a callback that owns nothing.
unsafe fn notify(call: impl FnOnce(Hooks)) {
    // SAFETY: as the caller promises.
    unsafe {
        boundary(|| {
            HOOKS.get().map(call);
            Ok(())
        });
    }
}

unsafe extern "C-unwind" fn on_transaction(event: XactEvent::Type, _: *mut c_void) {
    let before_end = |ending| HOOKS.get().map_or(Ok(()), |hooks| (hooks.before_end)(ending));
    // SAFETY: the frame owns nothing.
    unsafe {
        match event {
            XactEvent::XACT_EVENT_PRE_COMMIT => boundary(|| before_end(Ending::Commit)),
            XactEvent::XACT_EVENT_PRE_PREPARE => boundary(|| before_end(Ending::Prepare)),
            XactEvent::XACT_EVENT_COMMIT => notify(|hooks| (hooks.committed)()),
            XactEvent::XACT_EVENT_ABORT | XactEvent::XACT_EVENT_PREPARE => {
                super::event::forget_statements(0);
                notify(|hooks| (hooks.abandoned)());
            }
            _ => {}
        }
    }
}

unsafe extern "C-unwind" fn on_subtransaction(
    event: pg_sys::SubXactEvent::Type,
    subtransaction: u32,
    _: u32,
    _: *mut c_void,
) {
    if event == pg_sys::SubXactEvent::SUBXACT_EVENT_ABORT_SUB {
        super::event::forget_statements(subtransaction);
        // SAFETY: the frame owns nothing.
        unsafe { notify(|hooks| (hooks.rolled_back_to)(subtransaction)) }
    }
}

unsafe extern "C-unwind" fn on_release(
    phase: pg_sys::ResourceReleasePhase::Type,
    is_commit: bool,
    is_top_level: bool,
    _: *mut c_void,
) {
    // SAFETY: the frame owns nothing. The owner being released is the current one.
    unsafe {
        if phase == pg_sys::ResourceReleasePhase::RESOURCE_RELEASE_AFTER_LOCKS
            && is_commit
            && is_top_level
            && pg_sys::CurrentResourceOwner == pg_sys::TopTransactionResourceOwner
        {
            notify(|hooks| (hooks.released)());
        }
    }
}

unsafe extern "C-unwind" fn on_invalidation(_: Datum, relation: Oid) {
    // SAFETY: the frame owns nothing.
    unsafe { notify(|hooks| (hooks.invalidated)((relation != Oid::INVALID).then_some(relation))) }
}

/// These are the caches that the server's own record of role memberships depends on.
unsafe extern "C-unwind" fn on_role_change(_: Datum, _: i32, _: u32) {
    // SAFETY: the frame owns nothing.
    unsafe { notify(|hooks| (hooks.invalidated)(None)) }
}

/// Names the function that runs when the library is loaded.
macro_rules! export_init {
    ($function:path) => {
        #[allow(unsafe_code)]
        const _: () = {
            pgrx::pg_module_magic!();

            #[unsafe(no_mangle)]
            unsafe extern "C-unwind" fn _PG_init() {
                // SAFETY: only the server calls this, and the frame owns nothing.
                unsafe { $crate::pg::error::boundary($function) }
            }
        };
    };
}
pub(crate) use export_init;
