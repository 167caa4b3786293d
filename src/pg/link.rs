//! Replication connections to other servers, through the server's own `libpqwalreceiver`.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::time::Duration;

use pgrx::pg_sys::{self, Oid, WalRcvExecStatus, ffi::pg_guard_ffi_boundary as guarded};

use super::datum::FromSql;
use super::error::{self, Error, Result, SqlState};
use super::{Local, ffi, memory, text};

const MODULE: &CStr = c"libpqwalreceiver";
/// libpq applies no `connect_timeout` to connections that are made without blocking.
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// Keywords and values of a libpq connection string.
pub type Options = Vec<(String, String)>;

pub type Rows = Vec<Vec<Option<String>>>;

/// A connection of either kind.
pub trait Transport: Sized {
    fn open(options: &Options) -> Result<Self>;
    /// Whether the other server asked for a password.
    fn used_password(&self) -> bool;
    /// Runs statements, and returns the rows of the last, which has `width` columns. One that starts
    /// a COPY or a stream returns at once. Needs a transaction.
    fn query(&mut self, sql: &str, width: usize) -> Result<Rows>;
}

/// libpq's `PQconninfoOption`.
#[repr(C)]
struct OptionEntry {
    keyword: *const c_char,
    _defaults: [*const c_char; 2],
    value: *const c_char,
    _display: [*const c_char; 2],
    _size: c_int,
}

/// A function of the libpq that the module is linked with.
///
/// # Safety
/// `F` is a pointer to a function of its signature.
pub(super) unsafe fn libpq<F>(name: &CStr) -> F {
    // SAFETY: a missing symbol is an ordinary error.
    unsafe {
        std::mem::transmute_copy(&pg_sys::load_external_function(
            MODULE.as_ptr(),
            name.as_ptr(),
            true,
            null_mut(),
        ))
    }
}

/// Every keyword that libpq knows, each with its value in `string`. `None` if that is malformed.
/// The reason is not told, since it could quote a password.
pub fn parse(string: &str) -> Option<Vec<(String, Option<String>)>> {
    // SAFETY: the array ends with an entry that has no keyword, and is freed after it is copied.
    unsafe {
        let parse: extern "C" fn(*const c_char, *mut *mut c_char) -> *mut OptionEntry =
            libpq(c"PQconninfoParse");
        let free: extern "C" fn(*mut OptionEntry) = libpq(c"PQconninfoFree");
        let entries = parse(text::c_string(string).as_ptr(), null_mut());
        (!entries.is_null()).then(|| {
            let all = (0..).map(|i| &*entries.add(i));
            let all = all
                .map_while(|entry| Some((text::from_c(entry.keyword)?, text::from_c(entry.value))))
                .collect();
            free(entries);
            all
        })
    }
}

/// The options of a foreign server and then of `role`'s mapping for it. `None` if there is no such
/// server; an error if the role may not use it.
pub fn server_options(name: &str, role: Oid) -> Result<Option<Options>> {
    // SAFETY: catalog look-ups, which return lists of options with string values.
    error::catch(|| unsafe {
        let Some(server) =
            pg_sys::GetForeignServerByName(text::c_string(name).as_ptr(), true).as_ref()
        else {
            return Ok(None);
        };
        #[cfg(feature = "pg15")]
        let right =
            pg_sys::pg_foreign_server_aclcheck(server.serverid, role, pg_sys::ACL_USAGE as _);
        #[cfg(not(feature = "pg15"))]
        let right = pg_sys::object_aclcheck(
            pg_sys::ForeignServerRelationId,
            server.serverid,
            role,
            pg_sys::ACL_USAGE as _,
        );
        if right != pg_sys::AclResult::ACLCHECK_OK {
            pg_sys::aclcheck_error(
                right,
                pg_sys::ObjectType::OBJECT_FOREIGN_SERVER,
                server.servername,
            );
        }
        let lists = [server.options, (*pg_sys::GetUserMapping(role, server.serverid)).options];
        let all = lists.into_iter().flat_map(|list| super::pointers::<pg_sys::DefElem>(list));
        Ok(all
            .map(|option| {
                text::from_c((*option).defname).zip(text::from_c(pg_sys::defGetString(option)))
            })
            .collect())
    })
}

pub fn is_postgres_fdw(server: &str) -> bool {
    // SAFETY: catalog look-ups.
    unsafe {
        let server = pg_sys::GetForeignServerByName(text::c_string(server).as_ptr(), false);
        text::from_c((*pg_sys::GetForeignDataWrapper((*server).fdwid)).fdwname).as_deref()
            == Some("postgres_fdw")
    }
}

/// Keeps the client's statement, which may hold a password, out of the log of any error.
pub fn hide_statement() {
    // SAFETY: the server sets the variable for each statement, and copes with its being null.
    unsafe { pg_sys::debug_query_string = std::ptr::null() }
}

pub enum Received<'a> {
    Data(&'a [u8]),
    NothingYet,
    End,
}

pub struct Connection {
    raw: *mut pg_sys::WalReceiverConn,
    socket: c_int,
}

fn functions() -> pg_sys::WalReceiverFunctionsType {
    // SAFETY: loading the module fills the table in.
    unsafe {
        if pg_sys::WalReceiverFunctions.is_null() {
            pg_sys::load_file(MODULE.as_ptr(), false);
        }
        *pg_sys::WalReceiverFunctions
    }
}

pub(super) fn lost(message: String) -> Error {
    Error::new(SqlState::ERRCODE_CONNECTION_FAILURE, message)
}

fn provided<F>(function: Option<F>) -> Result<F> {
    function.ok_or_else(|| Error::internal("libpqwalreceiver lacks a function"))
}

/// Cancels `work`, which waits for another server, if it takes too long.
pub fn with_timeout<T>(limit: Duration, work: impl FnOnce() -> Result<T>) -> Result<T> {
    static TIMEOUT: Local<Option<c_int>> = Local::new(None);

    extern "C" fn cancel() {
        // SAFETY: what the server's own handlers of time-outs do; the caller sets the latch.
        unsafe { (pg_sys::QueryCancelPending, pg_sys::InterruptPending) = (1, 1) }
    }

    // SAFETY: the timer is registered once, and stopped before anything else happens.
    unsafe {
        let timeout =
            TIMEOUT.get().unwrap_or_else(|| ffi::RegisterTimeout(ffi::USER_TIMEOUT, cancel));
        TIMEOUT.replace(Some(timeout));
        ffi::enable_timeout_after(timeout, limit.as_millis() as c_int);
        let result = error::catch(work);
        ffi::disable_timeout(timeout, true);
        match (ffi::get_timeout_indicator(timeout, true), result) {
            (true, Err(_)) => Err(lost("the server does not answer".to_owned())),
            (true, connected) => {
                pg_sys::QueryCancelPending = 0;
                connected
            }
            (false, result) => result,
        }
    }
}

impl Transport for Connection {
    /// The connection takes SQL as well as replication commands.
    fn open(options: &Options) -> Result<Self> {
        let quote = |value: &str| value.replace('\\', "\\\\").replace('\'', "\\'");
        let string: Vec<_> = options
            .iter()
            .map(|(keyword, value)| format!("{keyword}='{}'", quote(value)))
            .collect();
        let (string, name) = (text::c_string(&string.join(" ")), c"pg_cdc".as_ptr());
        let connect = provided(functions().walrcv_connect)?;
        let mut problem = null_mut();
        // SAFETY: the connection is made in memory that lasts until it is dropped.
        with_timeout(CONNECT_TIMEOUT, || unsafe {
            let raw = memory::within(pg_sys::TopMemoryContext, || {
                #[cfg(feature = "pg15")]
                return guarded(|| connect(string.as_ptr(), true, name, &mut problem));
                #[cfg(feature = "pg16")]
                return guarded(|| connect(string.as_ptr(), true, false, name, &mut problem));
                #[cfg(any(feature = "pg17", feature = "pg18"))]
                return guarded(|| connect(string.as_ptr(), true, true, false, name, &mut problem));
            });
            match raw.is_null() {
                true => Err(lost(text::from_c(problem).unwrap_or_default())),
                false => Ok(Self { raw, socket: -1 }),
            }
        })
    }

    fn used_password(&self) -> bool {
        // SAFETY: in every version, the module's structure starts with libpq's.
        unsafe {
            let used: extern "C" fn(*mut c_void) -> c_int = libpq(c"PQconnectionUsedPassword");
            used(*self.raw.cast::<*mut c_void>()) != 0
        }
    }

    fn query(&mut self, sql: &str, width: usize) -> Result<Rows> {
        let (execute, sql, types) =
            (provided(functions().walrcv_exec)?, text::c_string(sql), vec![pg_sys::TEXTOID; width]);
        // SAFETY: the result has `width` columns of text, which are copied before it is freed.
        unsafe {
            let result =
                &*guarded(|| execute(self.raw, sql.as_ptr(), width as c_int, types.as_ptr()));
            if result.status == WalRcvExecStatus::WALRCV_ERROR {
                let message = text::from_c(result.err).unwrap_or_default();
                return Err(match result.sqlstate {
                    0 => lost(message),
                    state => Error::new(state.into(), message),
                });
            }
            let mut rows = Vec::new();
            if !result.tuplestore.is_null() {
                let slot = pg_sys::MakeSingleTupleTableSlot(
                    result.tupledesc,
                    &raw const pg_sys::TTSOpsMinimalTuple,
                );
                while pg_sys::tuplestore_gettupleslot(result.tuplestore, true, false, slot) {
                    let field = |number| {
                        let mut is_null = false;
                        let datum = pg_sys::slot_getattr(slot, number, &mut is_null);
                        Option::<String>::from_sql((!is_null).then_some(datum), pg_sys::TEXTOID)
                    };
                    rows.push((1..=width as i32).map(field).collect::<Result<_>>()?);
                }
                pg_sys::ExecDropSingleTupleTableSlot(slot);
                pg_sys::tuplestore_end(result.tuplestore);
            }
            Ok(rows)
        }
    }
}

impl Connection {
    /// The next message of a COPY or a stream, without waiting.
    pub fn receive(&mut self) -> Result<Received<'_>> {
        let (receive, mut data) = (provided(functions().walrcv_receive)?, null_mut());
        // SAFETY: the buffer stays until the next call, which the borrow rules out.
        unsafe {
            Ok(match guarded(|| receive(self.raw, &mut data, &mut self.socket)) {
                0 => Received::NothingYet,
                length if length < 0 => Received::End,
                length => Received::Data(std::slice::from_raw_parts(data.cast(), length as usize)),
            })
        }
    }

    pub fn send(&mut self, message: &[u8]) -> Result<()> {
        let send = provided(functions().walrcv_send)?;
        // SAFETY: the message is copied.
        unsafe { guarded(|| send(self.raw, message.as_ptr().cast(), message.len() as c_int)) };
        Ok(())
    }

    /// After [`Received::NothingYet`], sleeps until there is more, the process is woken, or `timeout`.
    pub fn wait(&self, timeout: Duration) {
        let socket = (self.socket >= 0).then_some((self.socket, pg_sys::WL_SOCKET_READABLE));
        super::process::wait_on(socket, timeout);
        pg_sys::check_for_interrupts!();
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: closes a socket and frees memory, which is fine while unwinding too.
        functions().walrcv_disconnect.inspect(|disconnect| unsafe { disconnect(self.raw) });
    }
}
