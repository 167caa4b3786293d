//! Logical decoding inside a worker: the output plugin, and the loop that drives it.
//!
//! The decoder and the rest of the worker share the catalog caches but want them as of different
//! times, so the worker calls [`Decoder::leave`] before it looks at today's catalog, and holds no
//! relation open while it decodes.

use std::ffi::{c_char, c_int};
use std::ptr::null_mut;

use pgrx::pg_sys::{
    self, LogicalDecodingContext, ReorderBufferChange, ReorderBufferTXN, XLogRecPtr,
};

use super::error::{Error, Result, boundary};
use super::relation::Relation;
use super::row::Tuple;
use super::xact::{self, Xid};
use super::{Local, Lsn, Timestamp, ffi, memory, slot, text, wal};

/// A top-level transaction, and the subtransaction in it that made a change.
#[derive(Clone, Copy)]
pub struct Author {
    pub top: Xid,
    pub sub: Xid,
}

pub struct Committed {
    pub xid: Xid,
    /// The start of the commit record.
    pub lsn: Lsn,
    pub time: Timestamp,
    /// For a transaction that was handed over before its end: its own id, and those of the
    /// subtransactions that were not rolled back.
    pub survivors: Option<Vec<Xid>>,
}

/// Gets what is decoded. Its methods see the catalog as of the change, and must not write.
pub trait Consumer {
    /// An insert has only `new`, a delete only `old`. `None` stands for a change whose images are
    /// not whole in the WAL.
    fn row(&mut self, by: Author, table: &Relation, images: Option<Images>) -> Result<()>;
    fn truncate(&mut self, by: Author, tables: &[Relation]) -> Result<()>;
    /// A message from [`wal::emit_message`].
    fn message(&mut self, top: Xid, content: &[u8]) -> Result<()>;
    /// No more of this open transaction comes for now.
    fn pause(&mut self, top: Xid) -> Result<()>;
    fn commit(&mut self, commit: Committed);
    fn abort(&mut self, top: Xid);
    /// Whether decoding should stop after the current record.
    fn is_full(&self) -> bool;
}

pub struct Images<'a> {
    pub old: Option<Tuple<'a>>,
    pub new: Option<Tuple<'a>>,
}

/// The reader fails here instead of waiting for more WAL.
static LIMIT: Local<Lsn> = Local::new(Lsn(u64::MAX));

/// Creates a slot, which takes until every transaction that is writing has ended. Must run in a
/// transaction that has not written. From version 17 the slot fails over.
pub fn create_slot(name: &str) {
    LIMIT.replace(Lsn(u64::MAX));
    let name = text::c_string(name);
    let until_done = pg_sys::ReplicationSlotPersistency::RS_EPHEMERAL;
    // SAFETY: the steps of `pg_create_logical_replication_slot`.
    unsafe {
        pg_sys::CheckLogicalDecodingRequirements();
        #[cfg(any(feature = "pg15", feature = "pg16"))]
        pg_sys::ReplicationSlotCreate(name.as_ptr(), true, until_done, false);
        #[cfg(any(feature = "pg17", feature = "pg18"))]
        pg_sys::ReplicationSlotCreate(name.as_ptr(), true, until_done, false, true, false);
        let plugin = slot::PLUGIN.as_ptr();
        let context = pg_sys::CreateInitDecodingContext(
            plugin,
            null_mut(),
            false,
            0,
            &mut routine(),
            None,
            None,
            None,
        );
        pg_sys::DecodingContextFindStartpoint(context);
        pg_sys::FreeDecodingContext(context);
        pg_sys::ReplicationSlotPersist();
        pg_sys::ReplicationSlotRelease();
    }
}

fn routine() -> pg_sys::XLogReaderRoutine {
    pg_sys::XLogReaderRoutine {
        page_read: Some(read_page),
        segment_open: Some(ffi::unguarded::wal_segment_open),
        segment_close: Some(ffi::unguarded::wal_segment_close),
    }
}

unsafe extern "C-unwind" fn read_page(
    state: *mut pg_sys::XLogReaderState,
    page: XLogRecPtr,
    length: c_int,
    record: XLogRecPtr,
    buffer: *mut c_char,
) -> c_int {
    if page + length as u64 > LIMIT.get().0 {
        return -1;
    }
    // SAFETY: passes the server's arguments on.
    unsafe { ffi::unguarded::read_local_xlog_page(state, page, length, record, buffer) }
}

/// Holds the slot until the process ends or calls [`slot::release`].
pub struct Decoder {
    context: *mut LogicalDecodingContext,
    position: Lsn,
    caches_are_historic: bool,
}

impl Decoder {
    /// Prepares to decode the transactions that commit at or after `start`.
    ///
    /// Must run in a transaction. Outside one, the server would mark the process as a pure
    /// decoder and leave its writing transactions out of everyone's snapshots.
    pub fn start(slot: &str, start: Lsn) -> Result<Self> {
        let name = text::c_string(slot);
        // SAFETY: the steps of `pg_logical_slot_get_changes`, in memory that outlives the
        // transaction.
        unsafe {
            pg_sys::CheckLogicalDecodingRequirements();
            #[cfg(not(feature = "pg18"))]
            pg_sys::ReplicationSlotAcquire(name.as_ptr(), true);
            #[cfg(feature = "pg18")]
            pg_sys::ReplicationSlotAcquire(name.as_ptr(), true, true);
            let position = Lsn((*pg_sys::MyReplicationSlot).data.restart_lsn);
            if position == Lsn::default() {
                // It happened this moment; the next try finds the gap.
                return Err(Error::new(
                    super::SqlState::ERRCODE_OBJECT_IN_USE,
                    format!("replication slot \"{slot}\" has been invalidated"),
                ));
            }
            let context = memory::within(pg_sys::TopMemoryContext, || {
                pg_sys::CreateDecodingContext(
                    start.0,
                    null_mut(),
                    false,
                    &mut routine(),
                    None,
                    None,
                    None,
                )
            });
            if u32::from((*pg_sys::MyProc).statusFlags) & pg_sys::PROC_IN_LOGICAL_DECODING != 0 {
                return Err(Error::internal("the decoder was started outside a transaction"));
            }
            pg_sys::XLogBeginRead((*context).reader, position.0);
            Ok(Self { context, position, caches_are_historic: false })
        }
    }

    /// The end of the last record read. It starts out before `start`.
    pub fn position(&self) -> Lsn {
        self.position
    }

    /// Decodes the records that end at or before `limit`, which is flushed. Returns whether it got
    /// through them: it stops early when the consumer is full, or after `budget` bytes.
    pub fn decode(
        &mut self,
        limit: Lsn,
        budget: u64,
        mut consumer: &mut dyn Consumer,
    ) -> Result<bool> {
        LIMIT.replace(limit);
        let begun = self.position;
        // SAFETY: the context is live, and the callbacks use `consumer` only during this call.
        unsafe {
            let reader = (*self.context).reader;
            let (memory, owner) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
            let consumer = &raw mut consumer;
            (*self.context).output_writer_private = consumer.cast();
            let is_through = loop {
                if self.position >= limit {
                    break true;
                }
                if (*consumer).is_full() || self.position.bytes_after(begun) >= budget {
                    break false;
                }
                let mut problem = null_mut();
                let is_whole = !pg_sys::XLogReadRecord(reader, &mut problem).is_null();
                if let Some(problem) = text::from_c(problem) {
                    return Err(Error::new(
                        super::SqlState::ERRCODE_DATA_CORRUPTED,
                        format!("could not read the WAL at {}: {problem}", self.position),
                    ));
                }
                // The reader may have had more than `limit` in its buffer.
                if !is_whole || (*reader).EndRecPtr > limit.0 {
                    pg_sys::XLogBeginRead(reader, self.position.0);
                    break true;
                }
                if !self.caches_are_historic {
                    pg_sys::InvalidateSystemCaches();
                    self.caches_are_historic = true;
                }
                ffi::LogicalDecodingProcessRecord(self.context, reader);
                self.position = Lsn((*reader).EndRecPtr);
                pg_sys::check_for_interrupts!();
            };
            (*self.context).output_writer_private = null_mut();
            pg_sys::MemoryContextSwitchTo(memory);
            pg_sys::CurrentResourceOwner = owner;
            Ok(is_through)
        }
    }

    /// Readies the catalog caches for the present.
    pub fn leave(&mut self) {
        if std::mem::take(&mut self.caches_are_historic) {
            forget_history();
        }
    }

    /// Lets the slot give up what came before `position`.
    pub fn confirm(&mut self, position: Lsn) {
        // SAFETY: the slot is held.
        unsafe {
            pg_sys::LogicalConfirmReceivedLocation(position.0);
            pg_sys::ReplicationSlotMarkDirty();
        }
    }

    /// Where the WAL that the slot holds begins.
    pub fn restart(&self) -> Lsn {
        // SAFETY: the slot is held, and only its holder changes the field.
        Lsn(unsafe { (*pg_sys::MyReplicationSlot).data.restart_lsn })
    }

    /// How many bytes of WAL confirming the current position would give up.
    pub fn reclaimable(&self) -> u64 {
        // SAFETY: the slot is held, and only its holder changes these fields.
        let slot = unsafe { &*pg_sys::MyReplicationSlot };
        slot.candidate_restart_lsn.saturating_sub(slot.data.restart_lsn)
    }
}

/// Readies the catalog caches for the present, whatever state a decoder left them in.
pub fn forget_history() {
    // SAFETY: allowed at any time.
    unsafe { pg_sys::InvalidateSystemCaches() }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn _PG_output_plugin_init(callbacks: *mut pg_sys::OutputPluginCallbacks) {
    // SAFETY: the server passes a zeroed structure to fill.
    let callbacks = unsafe { &mut *callbacks };
    callbacks.startup_cb = Some(on_startup);
    callbacks.filter_by_origin_cb = Some(is_unwanted);
    callbacks.begin_cb = Some(on_begin);
    callbacks.change_cb = Some(on_row);
    callbacks.truncate_cb = Some(on_truncate);
    callbacks.message_cb = Some(on_message);
    callbacks.commit_cb = Some(on_commit::<false>);
    callbacks.stream_start_cb = Some(on_begin);
    callbacks.stream_change_cb = Some(on_row);
    callbacks.stream_truncate_cb = Some(on_truncate);
    callbacks.stream_message_cb = Some(on_message);
    callbacks.stream_stop_cb = Some(on_pause);
    callbacks.stream_abort_cb = Some(on_abort);
    callbacks.stream_commit_cb = Some(on_commit::<true>);
}

/// # Safety
/// Called from a callback that owns nothing.
unsafe fn consume(
    context: *mut LogicalDecodingContext,
    work: impl FnOnce(&mut dyn Consumer) -> Result<()>,
) {
    // SAFETY: the pointer is the one that `decode` set, or null while a slot is being created.
    unsafe {
        if let Some(consumer) =
            (*context).output_writer_private.cast::<&mut dyn Consumer>().as_mut()
        {
            boundary(|| work(*consumer));
        }
    }
}

unsafe extern "C-unwind" fn on_startup(
    _: *mut LogicalDecodingContext,
    options: *mut pg_sys::OutputPluginOptions,
    _: bool,
) {
    // SAFETY: the frame owns nothing.
    unsafe {
        (*options).output_type = pg_sys::OutputPluginOutputType::OUTPUT_PLUGIN_BINARY_OUTPUT;
        // Anyone else who read a slot would take changes away from its set.
        boundary(|| match super::process::is_worker() {
            true => Ok(()),
            false => Err(Error::unsupported("only pg_cdc's own workers can use its output plugin")
                .hint("Read the changes through a subscription.")),
        });
    }
}

unsafe extern "C-unwind" fn is_unwanted(context: *mut LogicalDecodingContext, origin: u16) -> bool {
    // SAFETY: the server asks about the record that the reader is on.
    let kind = unsafe { (*(*(*context).reader).record).header.xl_rmid };
    match u32::from(kind) {
        pg_sys::RmgrIds::RM_LOGICALMSG_ID => origin != wal::MESSAGE_ORIGIN,
        _ => origin == wal::CAPTURE_ORIGIN,
    }
}

unsafe extern "C-unwind" fn on_begin(_: *mut LogicalDecodingContext, _: *mut ReorderBufferTXN) {}

unsafe fn author(top: *mut ReorderBufferTXN, change: *mut ReorderBufferChange) -> Author {
    // SAFETY: a queued change points to its subtransaction.
    unsafe { Author { top: (*top).xid.into(), sub: (*(*change).txn).xid.into() } }
}

unsafe extern "C-unwind" fn on_row(
    context: *mut LogicalDecodingContext,
    top: *mut ReorderBufferTXN,
    table: pg_sys::Relation,
    change: *mut ReorderBufferChange,
) {
    use pg_sys::ReorderBufferChangeType::{
        REORDER_BUFFER_CHANGE_DELETE, REORDER_BUFFER_CHANGE_INSERT,
    };
    // SAFETY: the relation is open and the tuples are its rows, for the length of the callback.
    unsafe {
        consume(context, |consumer| {
            let (action, tuples) = ((*change).action, (*change).data.tp);
            let [old, new] = [tuples.oldtuple, tuples.newtuple].map(|tuple| {
                #[cfg(any(feature = "pg15", feature = "pg16"))]
                let tuple = tuple.as_ref().map(|buffer| &buffer.tuple);
                #[cfg(any(feature = "pg17", feature = "pg18"))]
                let tuple = tuple.as_ref();
                tuple.map(|tuple| Tuple::new(tuple.t_data, tuple.t_len, (*table).rd_att))
            });
            let table = Relation::borrowed(table);
            let is_whole = (action == REORDER_BUFFER_CHANGE_DELETE || new.is_some())
                && (action == REORDER_BUFFER_CHANGE_INSERT
                    || old.is_some() && table.logs_whole_rows());
            consumer.row(author(top, change), &table, is_whole.then_some(Images { old, new }))
        });
    }
}

unsafe extern "C-unwind" fn on_truncate(
    context: *mut LogicalDecodingContext,
    top: *mut ReorderBufferTXN,
    count: c_int,
    tables: *mut pg_sys::Relation,
    change: *mut ReorderBufferChange,
) {
    // SAFETY: the `count` relations are open for the length of the callback.
    unsafe {
        consume(context, |consumer| {
            let tables: Vec<_> =
                (0..count as usize).map(|i| Relation::borrowed(*tables.add(i))).collect();
            consumer.truncate(author(top, change), &tables)
        });
    }
}

unsafe extern "C-unwind" fn on_message(
    context: *mut LogicalDecodingContext,
    top: *mut ReorderBufferTXN,
    _: XLogRecPtr,
    _: bool,
    _: *const c_char,
    size: usize,
    content: *const c_char,
) {
    // SAFETY: only our messages pass `is_unwanted`, and they are all part of a transaction.
    unsafe {
        consume(context, |consumer| {
            consumer.message((*top).xid.into(), std::slice::from_raw_parts(content.cast(), size))
        });
    }
}

unsafe extern "C-unwind" fn on_pause(
    context: *mut LogicalDecodingContext,
    top: *mut ReorderBufferTXN,
) {
    // SAFETY: the transaction is live for the length of the callback.
    unsafe {
        consume(context, |consumer| consumer.pause((*top).xid.into()));
    }
}

unsafe extern "C-unwind" fn on_abort(
    context: *mut LogicalDecodingContext,
    transaction: *mut ReorderBufferTXN,
    _: XLogRecPtr,
) {
    // SAFETY: the transaction is live for the length of the callback.
    unsafe {
        consume(context, |consumer| {
            // The server does not report every subtransaction's abort; `survivors` is complete.
            if (*transaction).toptxn.is_null() {
                consumer.abort((*transaction).xid.into());
            }
            Ok(())
        });
    }
}

unsafe extern "C-unwind" fn on_commit<const STREAMED: bool>(
    context: *mut LogicalDecodingContext,
    top: *mut ReorderBufferTXN,
    lsn: XLogRecPtr,
) {
    // SAFETY: `subtxns` is a circular list of the `node` fields of live subtransactions.
    unsafe {
        consume(context, |consumer| {
            let xid: xact::Xid = (*top).xid.into();
            let survivors = STREAMED.then(|| {
                let mut survivors = vec![xid];
                let head = &raw mut (*top).subtxns.head;
                let mut node = (*head).next;
                while !node.is_null() && node != head {
                    let sub = node.byte_sub(std::mem::offset_of!(ReorderBufferTXN, node));
                    survivors.push((*sub.cast::<ReorderBufferTXN>()).xid.into());
                    node = (*node).next;
                }
                survivors
            });
            let time = Timestamp((*top).xact_time.commit_time);
            consumer.commit(Committed { xid, lsn: Lsn(lsn), time, survivors });
            Ok(())
        });
    }
}
