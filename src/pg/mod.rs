//! Safe wrappers over the server, and the differences between its versions. The only module that
//! may use `unsafe`.
//!
//! An error that the server raises unwinds as a panic, as everywhere in pgrx, and ours travel as
//! [`Result`]. Both become a server error again at an [`error::boundary`]. Destructors leave the
//! server's resources to transaction abort while unwinding.

#![allow(unsafe_code)]

pub mod aggregate;
pub mod any;
pub mod blob;
pub mod call;
pub mod client;
pub mod composite;
pub mod condition;
pub mod database;
pub mod datum;
pub mod decoding;
pub mod deferred;
pub mod editor;
pub mod error;
pub mod event;
mod ffi;
mod finder;
pub mod hooks;
pub mod indexing;
pub mod inserter;
pub mod keyed;
pub mod link;
mod local;
pub mod lock;
pub mod memory;
pub mod notify;
pub mod predicate;
pub mod process;
pub mod relation;
pub mod result_set;
pub mod role;
pub mod row;
pub mod scan;
pub mod sequence;
pub mod setting;
pub mod shmem;
mod signature;
pub mod slot;
pub mod spi;
pub mod stored;
pub mod tape;
pub mod temp_file;
pub mod text;
pub mod trigger;
mod type_facts;
pub mod types;
pub mod unicode;
pub mod value;
pub mod wal;
pub mod wire;
pub mod xact;

pub use datum::Timestamp;
pub use error::{Error, Result, SqlState};
pub use local::Local;
pub use pgrx::pg_sys::Oid;
pub use wal::Lsn;

/// The elements of a server list of pointers.
///
/// # Safety
/// `list` is NIL or a list of `T` pointers.
unsafe fn pointers<T>(list: *mut pgrx::pg_sys::List) -> Vec<*mut T> {
    // SAFETY: the caller names the kind of the cells.
    unsafe { cells(list).iter().map(|cell| cell.ptr_value.cast()).collect() }
}

/// The elements of a server list of OIDs.
///
/// # Safety
/// `list` is NIL or a list of OIDs.
unsafe fn oids(list: *mut pgrx::pg_sys::List) -> Vec<Oid> {
    // SAFETY: the caller names the kind of the cells.
    unsafe { cells(list).iter().map(|cell| cell.oid_value).collect() }
}

unsafe fn cells<'a>(list: *mut pgrx::pg_sys::List) -> &'a [pgrx::pg_sys::ListCell] {
    // SAFETY: a list other than NIL has `length` cells.
    unsafe {
        match list.as_ref() {
            Some(list) => std::slice::from_raw_parts(list.elements, list.length as usize),
            None => &[],
        }
    }
}
