//! Replication slots, as seen from outside the process that holds one.

use pgrx::pg_sys::{self, Oid};

use super::{Lsn, text, wal};

/// The library's name, and so the output plugin's.
pub(super) const PLUGIN: &std::ffi::CStr = c"pg_cdc";

pub struct Slot {
    pub name: String,
    /// Whether its creation is complete.
    pub is_ready: bool,
    pub is_active: bool,
    /// Whether it uses our plugin.
    pub is_ours: bool,
    pub is_invalidated: bool,
    pub database: Oid,
    pub confirmed: Lsn,
    restart: Lsn,
}

impl Slot {
    /// How much WAL it holds, in bytes.
    pub fn held(&self) -> u64 {
        if self.is_ready && !self.is_invalidated { wal::end().bytes_after(self.restart) } else { 0 }
    }
}

fn all() -> &'static [pg_sys::ReplicationSlot] {
    // SAFETY: where there is a control structure, it has `max_replication_slots` entries.
    unsafe {
        match pg_sys::ReplicationSlotCtl.is_null() {
            true => &[],
            false => std::slice::from_raw_parts(
                (*pg_sys::ReplicationSlotCtl).replication_slots.as_ptr(),
                pg_sys::max_replication_slots as usize,
            ),
        }
    }
}

pub fn in_database() -> Vec<Slot> {
    of(super::process::database())
}

fn of(database: Oid) -> Vec<Slot> {
    in_cluster().into_iter().filter(|slot| slot.database == database).collect()
}

/// Needs no transaction.
pub fn in_cluster() -> Vec<Slot> {
    all()
        .iter()
        .filter_map(|slot| {
            let mutex = (&raw const slot.mutex).cast_mut();
            // SAFETY: the fields are copied under the slot's spinlock, as the server's view does.
            let (in_use, pid, data) = unsafe {
                pg_sys::SpinLockAcquire(mutex);
                let copy = (slot.in_use, slot.active_pid, slot.data);
                pg_sys::SpinLockRelease(mutex);
                copy
            };
            #[cfg(feature = "pg15")]
            let is_invalidated = data.invalidated_at != 0;
            #[cfg(not(feature = "pg15"))]
            let is_invalidated =
                data.invalidated != pg_sys::ReplicationSlotInvalidationCause::RS_INVAL_NONE;
            in_use.then(|| Slot {
                is_invalidated,
                database: data.database,
                restart: Lsn(data.restart_lsn),
                is_ours: text::from_name(&data.plugin).as_bytes() == PLUGIN.to_bytes(),
                name: text::from_name(&data.name),
                is_ready: data.persistency == pg_sys::ReplicationSlotPersistency::RS_PERSISTENT,
                is_active: pid != 0,
                confirmed: Lsn(data.confirmed_flush),
            })
        })
        .collect()
}

pub fn ours() -> Vec<Slot> {
    ours_in(super::process::database())
}

pub fn ours_in(database: Oid) -> Vec<Slot> {
    of(database).into_iter().filter(|slot| slot.is_ours).collect()
}

pub fn find(name: &str) -> Option<Slot> {
    in_database().into_iter().find(|slot| slot.name == name)
}

/// How many more slots the server has room for, at this moment.
pub fn free_count() -> usize {
    all().iter().filter(|slot| !slot.in_use).count()
}

/// Fails if the slot is in use.
pub fn drop(name: &str) {
    // SAFETY: the caller holds no slot.
    unsafe { pg_sys::ReplicationSlotDrop(text::c_string(name).as_ptr(), true) }
}

/// Lets go of this process's slot, if it holds one. An unfinished slot is dropped.
pub fn release() {
    // SAFETY: called after any decoder has been dropped.
    unsafe {
        if !pg_sys::MyReplicationSlot.is_null() {
            pg_sys::ReplicationSlotRelease();
        }
    }
}
