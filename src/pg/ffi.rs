//! Server functions that pgrx does not bind.

#![allow(non_snake_case)]

use std::ffi::{c_char, c_int};

use pgrx::pg_sys::{
    self, Datum, LOCKMODE, List, LogicalDecodingContext, Oid, XLogReaderState, XLogRecPtr,
};

/// In `TimeoutId`. Any value from it on asks for a new time-out, and each version has ten of them.
pub const USER_TIMEOUT: c_int = 20;

/// In `RawParseMode`.
pub const RAW_PARSE_PLPGSQL_EXPR: c_int = 2;

/// Declares functions behind pgrx's guard, which turns their errors into unwinding.
macro_rules! guarded {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        pub unsafe fn $name($($argument: $type),*) $(-> $result)? {
            unsafe extern "C-unwind" {
                fn $name($($argument: $type),*) $(-> $result)?;
            }
            // SAFETY: the closure owns nothing that a jump out of it would leak.
            unsafe { pg_sys::ffi::pg_guard_ffi_boundary(|| $name($($argument),*)) }
        }
    )*};
}

guarded! {
    fn LogicalDecodingProcessRecord(context: *mut LogicalDecodingContext, record: *mut XLogReaderState);
    fn RegisterTimeout(id: c_int, handler: extern "C" fn()) -> c_int;
    fn enable_timeout_after(id: c_int, milliseconds: c_int);
    fn disable_timeout(id: c_int, keep_indicator: bool);
    fn get_timeout_indicator(id: c_int, reset: bool) -> bool;
    fn XLogBeginInsert();
    fn XLogRegisterData(data: *const c_char, length: u32);
    fn XLogInsert(resource_manager: u8, info: u8) -> XLogRecPtr;
    fn datumCopy(value: Datum, by_value: bool, length: c_int) -> Datum;
    fn datum_image_eq(left: Datum, right: Datum, by_value: bool, length: c_int) -> bool;
    fn find_all_inheritors(parent: Oid, mode: LOCKMODE, parent_counts: *mut *mut List) -> *mut List;
    fn toast_flatten_tuple(tuple: pg_sys::HeapTuple, columns: pg_sys::TupleDesc) -> pg_sys::HeapTuple;
    fn detoast_external_attr(value: *mut pg_sys::varlena) -> *mut pg_sys::varlena;
    fn raw_parser(text: *const c_char, mode: c_int) -> *mut List;
    fn nextval_internal(sequence: Oid, check_permissions: bool) -> i64;
    fn get_partition_ancestors(relation: Oid) -> *mut List;
    fn Async_Notify(channel: *const c_char, payload: *const c_char);
    fn SetTuplestoreDestReceiverParams(
        receiver: *mut pg_sys::DestReceiver, store: *mut pg_sys::Tuplestorestate, context: pg_sys::MemoryContext,
        detoast: bool, columns: pg_sys::TupleDesc, mismatch_message: *const c_char
    );
}

// Before version 17 the function has no `flush`; the C calling convention ignores the extra one.
guarded! {
    fn LogLogicalMessage(
        prefix: *const c_char, message: *const c_char, size: usize, transactional: bool, flush: bool
    ) -> XLogRecPtr;
}

unsafe extern "C" {
    #[cfg_attr(any(feature = "pg17", feature = "pg18"), link_name = "pg_char_to_encoding_private")]
    pub fn pg_char_to_encoding(name: *const c_char) -> c_int;
    #[cfg_attr(any(feature = "pg17", feature = "pg18"), link_name = "pg_encoding_to_char_private")]
    pub fn pg_encoding_to_char(encoding: c_int) -> *const c_char;
    pub fn kill(pid: c_int, signal: c_int) -> c_int;
    #[cfg_attr(feature = "pg18", link_name = "pqsignal_be")]
    pub fn pqsignal(signal: c_int, handler: unsafe extern "C-unwind" fn(c_int));
}

/// Functions without the guard, for frames that own nothing. Their errors keep every field, which
/// a passage through Rust would not.
pub mod unguarded {
    use super::{c_char, c_int, pg_sys};

    unsafe extern "C-unwind" {
        pub fn ThrowErrorData(error: *mut pg_sys::ErrorData);
        pub fn MemoryContextAllocZero(context: pg_sys::MemoryContext, size: usize) -> *mut u8;
        pub fn standard_ExecutorStart(query: *mut pg_sys::QueryDesc, flags: c_int);
        pub fn ParamsErrorCallback(argument: *mut std::ffi::c_void);
        pub fn die(signal: c_int);
        pub fn SignalHandlerForConfigReload(signal: c_int);
        pub fn wal_segment_open(
            state: *mut pg_sys::XLogReaderState,
            segment: pg_sys::XLogSegNo,
            timeline: *mut pg_sys::TimeLineID,
        );
        pub fn wal_segment_close(state: *mut pg_sys::XLogReaderState);
        pub fn read_local_xlog_page(
            state: *mut pg_sys::XLogReaderState,
            page: pg_sys::XLogRecPtr,
            length: c_int,
            record: pg_sys::XLogRecPtr,
            buffer: *mut c_char,
        ) -> c_int;
        pub fn standard_ProcessUtility(
            statement: *mut pg_sys::PlannedStmt,
            query: *const c_char,
            read_only_tree: bool,
            context: pg_sys::ProcessUtilityContext::Type,
            parameters: pg_sys::ParamListInfo,
            environment: *mut pg_sys::QueryEnvironment,
            destination: *mut pg_sys::DestReceiver,
            completion: *mut pg_sys::QueryCompletion,
        );
    }
}
