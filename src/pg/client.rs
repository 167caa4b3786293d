//! Ordinary connections to other servers, which need no REPLICATION and take binary parameters.

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr::null;
use std::time::Duration;

use pgrx::pg_sys::{self, Oid};

use super::error::{Error, Result};
use super::link::{CONNECT_TIMEOUT, Options, Rows, Transport, libpq, lost, with_timeout};
use super::{Local, process, text};

type Handle = *mut c_void;
type Strings = *const *const c_char;

macro_rules! functions {
    ($($field:ident = $name:literal: fn($($argument:ty),*) $(-> $result:ty)?;)*) => {
        #[derive(Clone, Copy)]
        struct Libpq {
            $($field: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        fn pq() -> Libpq {
            static LOADED: Local<Option<Libpq>> = Local::new(None);
            // SAFETY: the signatures are those of libpq-fe.h.
            let all = LOADED.get().unwrap_or_else(|| unsafe { Libpq { $($field: libpq($name),)* } });
            LOADED.replace(Some(all));
            all
        }
    };
}

functions! {
    start = c"PQconnectStartParams": fn(Strings, Strings, c_int) -> Handle;
    poll = c"PQconnectPoll": fn(Handle) -> c_int;
    status = c"PQstatus": fn(Handle) -> c_int;
    finish = c"PQfinish": fn(Handle);
    socket = c"PQsocket": fn(Handle) -> c_int;
    error = c"PQerrorMessage": fn(Handle) -> *const c_char;
    used_password = c"PQconnectionUsedPassword": fn(Handle) -> c_int;
    set_nonblocking = c"PQsetnonblocking": fn(Handle, c_int) -> c_int;
    send = c"PQsendQuery": fn(Handle, *const c_char) -> c_int;
    send_with = c"PQsendQueryParams": fn(Handle, *const c_char, c_int, *const Oid, Strings, *const c_int, *const c_int, c_int) -> c_int;
    put_data = c"PQputCopyData": fn(Handle, *const c_char, c_int) -> c_int;
    put_end = c"PQputCopyEnd": fn(Handle, *const c_char) -> c_int;
    flush = c"PQflush": fn(Handle) -> c_int;
    consume = c"PQconsumeInput": fn(Handle) -> c_int;
    is_busy = c"PQisBusy": fn(Handle) -> c_int;
    result = c"PQgetResult": fn(Handle) -> Handle;
    result_status = c"PQresultStatus": fn(Handle) -> c_int;
    field = c"PQresultErrorField": fn(Handle, c_int) -> *const c_char;
    rows = c"PQntuples": fn(Handle) -> c_int;
    columns = c"PQnfields": fn(Handle) -> c_int;
    is_null = c"PQgetisnull": fn(Handle, c_int, c_int) -> c_int;
    value = c"PQgetvalue": fn(Handle, c_int, c_int) -> *const c_char;
    clear = c"PQclear": fn(Handle);
}

const CONNECTION_BAD: c_int = 1;
const POLLING_FAILED: c_int = 0;
const POLLING_READING: c_int = 1;
const POLLING_WRITING: c_int = 2;
const POLLING_OK: c_int = 3;
const COPY_OUT: c_int = 3;
const COPY_IN: c_int = 4;
const FATAL_ERROR: c_int = 7;
/// Only interrupts and the socket end a wait.
const NAP: Duration = Duration::from_secs(10);

pub struct Client(Handle);

impl Transport for Client {
    fn open(options: &Options) -> Result<Self> {
        let own = [
            ("fallback_application_name", "pg_cdc".to_owned()),
            ("client_encoding", super::wire::Encoding::here().name()),
        ];
        let all = options.iter().map(|(keyword, value)| (keyword.as_str(), value));
        let (keywords, values): (Vec<_>, Vec<_>) = all
            .chain(own.iter().map(|(keyword, value)| (*keyword, value)))
            .map(|(keyword, value)| (text::c_string(keyword), text::c_string(value)))
            .unzip();
        let list = |all: &[CString]| -> Vec<_> {
            all.iter().map(|one| one.as_ptr()).chain([null()]).collect()
        };
        // SAFETY: both lists end with a null pointer. libpq's functions cope with a null handle.
        with_timeout(CONNECT_TIMEOUT, || unsafe {
            let client = Self((pq().start)(list(&keywords).as_ptr(), list(&values).as_ptr(), 0));
            let is_bad = (pq().status)(client.0) == CONNECTION_BAD;
            let mut state = if is_bad { POLLING_FAILED } else { POLLING_WRITING };
            while state != POLLING_OK {
                let event = match state {
                    POLLING_FAILED => return Err(client.broken()),
                    POLLING_READING => pg_sys::WL_SOCKET_READABLE,
                    _ => pg_sys::WL_SOCKET_WRITEABLE,
                };
                if client.wait(event)? {
                    state = (pq().poll)(client.0);
                }
            }
            client.check((pq().set_nonblocking)(client.0, 1) == 0).map(|()| client)
        })
    }

    fn used_password(&self) -> bool {
        // SAFETY: the connection is open.
        unsafe { (pq().used_password)(self.0) != 0 }
    }

    fn query(&mut self, sql: &str, _: usize) -> Result<Rows> {
        // SAFETY: libpq copies the text.
        self.check(unsafe { (pq().send)(self.0, text::c_string(sql).as_ptr()) } == 1)?;
        self.flush()?;
        self.finish()
    }
}

impl Client {
    fn broken(&self) -> Error {
        // SAFETY: the text belongs to the connection, and is copied.
        let message = unsafe { text::from_c((pq().error)(self.0)) }.unwrap_or_default();
        lost(message.trim_ascii().to_owned())
    }

    fn check(&self, is_done: bool) -> Result<()> {
        if is_done { Ok(()) } else { Err(self.broken()) }
    }

    /// Returns whether the socket is ready.
    fn wait(&self, events: u32) -> Result<bool> {
        // SAFETY: the connection is open.
        let socket = unsafe { (pq().socket)(self.0) };
        self.check(socket >= 0)?;
        let is_ready = process::wait_on(Some((socket, events)), NAP);
        process::check_for_interrupts();
        Ok(is_ready)
    }

    fn take_input(&self, events: u32) -> Result<()> {
        self.wait(events)?;
        // SAFETY: the connection is open.
        self.check(unsafe { (pq().consume)(self.0) } == 1)
    }

    fn flush(&self) -> Result<()> {
        loop {
            // SAFETY: the connection is open.
            match unsafe { (pq().flush)(self.0) } {
                1 => self.take_input(pg_sys::WL_SOCKET_READABLE | pg_sys::WL_SOCKET_WRITEABLE)?,
                result => return self.check(result == 0),
            }
        }
    }

    /// Starts one statement, whose `$1` is text and whose `$2`, if there is one, is bytea.
    pub fn start(&mut self, sql: &str, given: &str, bytes: Option<&[u8]>) -> Result<()> {
        let given = text::to_server(given);
        let all: Vec<&[u8]> = [&*given].into_iter().chain(bytes).collect();
        let values: Vec<_> = all.iter().map(|value| value.as_ptr().cast::<c_char>()).collect();
        let lengths = all.iter().map(|value| c_int::try_from(value.len()));
        let lengths: Vec<_> =
            lengths.collect::<Result<_, _>>().map_err(|_| Error::out_of_memory())?;
        let (types, are_binary) = ([pg_sys::TEXTOID, pg_sys::BYTEAOID], [1, 1]);
        // SAFETY: each array has an entry for every parameter, and libpq copies them.
        let sent = unsafe {
            (pq().send_with)(
                self.0,
                text::c_string(sql).as_ptr(),
                all.len() as c_int,
                types.as_ptr(),
                values.as_ptr(),
                lengths.as_ptr(),
                are_binary.as_ptr(),
                0,
            )
        };
        self.check(sent == 1).and_then(|()| self.flush())
    }

    /// Waits for what has been started, and returns the rows of its last statement.
    pub fn finish(&mut self) -> Result<Rows> {
        let mut outcome = Ok(Vec::new());
        // SAFETY: each result is read within its bounds, and then freed.
        unsafe {
            loop {
                while (pq().is_busy)(self.0) != 0 {
                    if let Err(cause) = self.take_input(pg_sys::WL_SOCKET_READABLE) {
                        return outcome.and(Err(cause));
                    }
                }
                let result = (pq().result)(self.0);
                if result.is_null() {
                    return outcome;
                }
                let status = (pq().result_status)(result);
                let value = |row, column| match (pq().is_null)(result, row, column) {
                    0 => text::from_c((pq().value)(result, row, column)),
                    _ => None,
                };
                let row = |row| (0..(pq().columns)(result)).map(|at| value(row, at)).collect();
                outcome = outcome.and_then(|_| match status {
                    FATAL_ERROR => Err(self.error_of(result)),
                    _ => Ok((0..(pq().rows)(result)).map(row).collect()),
                });
                (pq().clear)(result);
                if [COPY_IN, COPY_OUT].contains(&status) {
                    return outcome;
                }
            }
        }
    }

    /// # Safety
    /// `result` is live.
    unsafe fn error_of(&self, result: Handle) -> Error {
        // SAFETY: the texts belong to the result, and are copied.
        let field = |code: u8| unsafe { text::from_c((pq().field)(result, code.into())) };
        let Some(code) = field(b'C') else { return self.broken() };
        let state = code
            .bytes()
            .rev()
            .fold(0, |state, digit| state << 6 | i32::from(digit.wrapping_sub(b'0') & 63));
        let error = Error::new(state.into(), field(b'M').unwrap_or_default());
        field(b'H')
            .into_iter()
            .fold(field(b'D').into_iter().fold(error, Error::detail), Error::hint)
    }

    /// Feeds a `COPY FROM STDIN`.
    pub fn copy(&mut self, data: &[u8]) -> Result<()> {
        for piece in data.chunks(1 << 20) {
            // SAFETY: libpq copies the bytes.
            let queued =
                unsafe { (pq().put_data)(self.0, piece.as_ptr().cast(), piece.len() as c_int) };
            self.check(queued == 1).and_then(|()| self.flush())?;
        }
        Ok(())
    }

    pub fn end_copy(&mut self) -> Result<()> {
        // SAFETY: the connection is open.
        self.check(unsafe { (pq().put_end)(self.0, null()) } == 1)?;
        self.flush()?;
        self.finish().map(drop)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // SAFETY: closes a socket and frees memory, which is fine while unwinding too.
        unsafe { (pq().finish)(self.0) }
    }
}
