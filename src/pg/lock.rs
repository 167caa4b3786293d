//! Heavyweight locks: on relations, databases and things of our own. They last until the transaction
//! ends, unless a function says otherwise.

use pgrx::pg_sys::{self, Oid};

#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Mode {
    AccessShare = pg_sys::AccessShareLock,
    RowExclusive = pg_sys::RowExclusiveLock,
    ShareUpdateExclusive = pg_sys::ShareUpdateExclusiveLock,
    Share = pg_sys::ShareLock,
    ShareRowExclusive = pg_sys::ShareRowExclusiveLock,
    Exclusive = pg_sys::ExclusiveLock,
    AccessExclusive = pg_sys::AccessExclusiveLock,
}

pub fn relation(relation: Oid, mode: Mode) {
    // SAFETY: any OID can be locked.
    unsafe { pg_sys::LockRelationOid(relation, mode as i32) }
}

pub fn try_relation(relation: Oid, mode: Mode) -> bool {
    // SAFETY: any OID can be locked.
    unsafe { pg_sys::ConditionalLockRelationOid(relation, mode as i32) }
}

/// Locks all the relations, waiting only while it holds none of them. Whatever order others take
/// them in, that cannot deadlock.
pub fn all_relations(relations: &[Oid], mode: Mode) {
    let mut busy = None;
    loop {
        busy.inspect(|busy| relation(*busy, mode));
        let taken = relations.iter().take_while(|other| try_relation(**other, mode)).count();
        busy.inspect(|busy| release_relation(*busy, mode));
        busy = relations.get(taken).copied();
        if busy.is_none() {
            return;
        }
        relations[..taken].iter().for_each(|other| release_relation(*other, mode));
    }
}

/// Gives up a lock early, where nothing was changed under it.
pub fn release_relation(relation: Oid, mode: Mode) {
    // SAFETY: the server only warns about a lock that is not held.
    unsafe { pg_sys::UnlockRelationOid(relation, mode as i32) }
}

/// The lock that a process takes as it connects, and that keeps it from connecting.
pub fn database(database: Oid, mode: Mode) {
    // SAFETY: any OID can be locked.
    unsafe { pg_sys::LockSharedObject(pg_sys::DatabaseRelationId, database, 0, mode as i32) }
}

pub fn try_database(database: Oid, mode: Mode) -> bool {
    // `ConditionalLockSharedObject` is not in every version.
    let tag = pg_sys::LOCKTAG {
        locktag_field1: Oid::INVALID.to_u32(),
        locktag_field2: pg_sys::DatabaseRelationId.to_u32(),
        locktag_field3: database.to_u32(),
        locktag_field4: 0,
        locktag_type: pg_sys::LockTagType::LOCKTAG_OBJECT as u8,
        locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
    };
    // SAFETY: the server copies the tag.
    let result = unsafe { pg_sys::LockAcquire(&tag, mode as i32, false, true) };
    result != pg_sys::LockAcquireResult::LOCKACQUIRE_NOT_AVAIL
}

pub fn release_database(database: Oid, mode: Mode) {
    // SAFETY: the server only warns about a lock that is not held.
    unsafe { pg_sys::UnlockSharedObject(pg_sys::DatabaseRelationId, database, 0, mode as i32) }
}

/// Something of our own in the current database. SQL cannot take these locks, which `pg_locks`
/// shows as `userlock`.
#[derive(Clone, Copy)]
pub struct Key {
    pub class: u16,
    pub id: u64,
}

impl Key {
    fn tag(self) -> pg_sys::LOCKTAG {
        pg_sys::LOCKTAG {
            locktag_field1: super::process::database().to_u32(),
            locktag_field2: (self.id >> 32) as u32,
            locktag_field3: self.id as u32,
            locktag_field4: self.class,
            locktag_type: pg_sys::LockTagType::LOCKTAG_USERLOCK as u8,
            locktag_lockmethodid: pg_sys::USER_LOCKMETHOD as u8,
        }
    }

    pub fn lock(self, mode: Mode) {
        self.acquire(mode, false, false);
    }

    pub fn try_lock(self, mode: Mode) -> bool {
        self.acquire(mode, false, true)
    }

    /// Undoes one [`Self::lock`] or successful [`Self::try_lock`] of this subtransaction.
    pub fn unlock(self, mode: Mode) {
        // SAFETY: the server only warns about a lock that is not held.
        unsafe { pg_sys::LockRelease(&self.tag(), mode as i32, false) };
    }

    /// Locks exclusively until the process exits.
    pub fn lock_for_process(self) {
        self.acquire(Mode::Exclusive, true, false);
    }

    fn acquire(self, mode: Mode, for_process: bool, give_up: bool) -> bool {
        // SAFETY: the server copies the tag.
        unsafe {
            let result = pg_sys::LockAcquire(&self.tag(), mode as i32, for_process, give_up);
            pg_sys::AcceptInvalidationMessages();
            result != pg_sys::LockAcquireResult::LOCKACQUIRE_NOT_AVAIL
        }
    }
}

/// A lock on a [`Key`] that some transaction has.
pub struct Held {
    pub id: u64,
    pub is_prepared: bool,
}

pub fn held_in_class(class: u16) -> Vec<Held> {
    let wanted = Key { class, id: 0 }.tag();
    // SAFETY: the result is a private copy of the lock table, with `nelements` entries.
    let locks = unsafe {
        let data = &*pg_sys::GetLockStatusData();
        std::slice::from_raw_parts(data.locks, data.nelements as usize)
    };
    let identity =
        |tag: &pg_sys::LOCKTAG| (tag.locktag_type, tag.locktag_field1, tag.locktag_field4);
    locks
        .iter()
        .filter(|lock| identity(&lock.locktag) == identity(&wanted))
        .map(|lock| Held {
            id: u64::from(lock.locktag.locktag_field2) << 32
                | u64::from(lock.locktag.locktag_field3),
            is_prepared: lock.pid == 0,
        })
        .collect()
}
