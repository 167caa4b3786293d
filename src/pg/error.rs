//! Errors and messages, and their passage between Rust and the server.

use std::ffi::c_char;
use std::panic::{AssertUnwindSafe, Location};

use pgrx::PgTryBuilder;
use pgrx::pg_sys::{self, panic::CaughtError};

pub use pgrx::PgSqlErrorCode as SqlState;

use super::{Local, ffi, text};

pub(super) static HIDES_CONTEXT: Local<bool> = Local::new(false);

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the server would call an `ereport`: raised when returned, or sent as a message.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .0.message)]
pub struct Error(Box<Report>);

#[derive(Clone, Debug)]
pub struct Report {
    pub state: SqlState,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    location: &'static Location<'static>,
}

impl std::ops::Deref for Error {
    type Target = Report;

    fn deref(&self) -> &Report {
        &self.0
    }
}

impl Error {
    #[track_caller]
    pub fn new(state: SqlState, message: impl Into<String>) -> Self {
        let location = Location::caller();
        Self(Box::new(Report {
            state,
            message: message.into(),
            detail: None,
            hint: None,
            location,
        }))
    }

    #[track_caller]
    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(SqlState::ERRCODE_INTERNAL_ERROR, message)
    }

    #[track_caller]
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(SqlState::ERRCODE_INVALID_PARAMETER_VALUE, message)
    }

    #[track_caller]
    pub fn denied(message: impl Into<String>) -> Self {
        Self::new(SqlState::ERRCODE_INSUFFICIENT_PRIVILEGE, message)
    }

    #[track_caller]
    pub fn wrong_state(message: impl Into<String>) -> Self {
        Self::new(SqlState::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, message)
    }

    #[track_caller]
    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new(SqlState::ERRCODE_FEATURE_NOT_SUPPORTED, message)
    }

    #[track_caller]
    pub fn out_of_memory() -> Self {
        Self::new(SqlState::ERRCODE_OUT_OF_MEMORY, "out of memory")
    }

    /// A message that is not about an error.
    #[track_caller]
    pub fn remark(message: impl Into<String>) -> Self {
        Self::new(SqlState::ERRCODE_SUCCESSFUL_COMPLETION, message)
    }

    /// Adds a sentence to the detail.
    pub fn detail(mut self, sentence: impl Into<String>) -> Self {
        let sentence = sentence.into();
        self.0.detail = Some(match self.0.detail.take() {
            Some(earlier) => format!("{earlier} {sentence}"),
            None => sentence,
        });
        self
    }

    /// For one that another server has raised.
    pub fn at(mut self, place: &str) -> Self {
        self.0.message = format!("at {place}: {}", self.0.message);
        self
    }

    /// Puts Oracle's number for this error at the start of the detail.
    pub fn oracle(self, number: u32) -> Self {
        self.numbered(format!("ORA-{number:05}"))
    }

    /// The number in the detail, or Oracle's for one of the server's errors.
    pub fn oracle_number(&self) -> Option<i32> {
        let own = self
            .detail
            .as_deref()
            .and_then(|detail| detail.strip_prefix("ORA-")?.get(..5)?.parse().ok());
        own.or(match self.state {
            SqlState::ERRCODE_UNIQUE_VIOLATION => Some(1),
            SqlState::ERRCODE_NOT_NULL_VIOLATION => Some(1400),
            SqlState::ERRCODE_CHECK_VIOLATION => Some(2290),
            SqlState::ERRCODE_FOREIGN_KEY_VIOLATION => Some(2291),
            SqlState::ERRCODE_STRING_DATA_RIGHT_TRUNCATION => Some(12899),
            SqlState::ERRCODE_INSUFFICIENT_PRIVILEGE => Some(1031),
            _ => None,
        })
    }

    /// Takes Oracle's number out of the detail.
    pub fn without_oracle(mut self) -> Self {
        self.0.detail = self.0.detail.take().and_then(|detail| match detail.starts_with("ORA-") {
            true => detail.split_once(": ").map(|(_, rest)| rest.to_owned()),
            false => Some(detail),
        });
        self
    }

    /// Puts SQL Server's number there instead.
    pub fn sql_server(self, number: u32) -> Self {
        self.without_oracle().numbered(format!("Msg {number}"))
    }

    fn numbered(mut self, number: String) -> Self {
        self.0.detail = Some(match self.0.detail.take() {
            Some(detail) => format!("{number}: {detail}"),
            None => number,
        });
        self
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    /// The five characters of the SQLSTATE.
    pub fn code(&self) -> String {
        // SAFETY: returns a static buffer.
        unsafe { text::from_c(pg_sys::unpack_sql_state(self.state as i32)) }.unwrap_or_default()
    }

    /// Whether it may pass by itself: a lost connection, a rolled-back transaction, a shortage, an
    /// operator's action, a system error or a lock.
    pub fn is_transient(&self) -> bool {
        ["08", "40", "53", "57", "58"].iter().any(|class| self.code().starts_with(class))
            || [SqlState::ERRCODE_LOCK_NOT_AVAILABLE, SqlState::ERRCODE_OBJECT_IN_USE]
                .contains(&self.state)
    }

    /// The message and the hint, for a place that has room for one text.
    pub fn with_remedy(&self) -> String {
        self.hint.iter().fold(self.message.clone(), |message, hint| format!("{message}. {hint}"))
    }

    pub fn notice(self) {
        self.send(pg_sys::NOTICE);
    }

    pub fn warn(mut self) {
        if self.state == SqlState::ERRCODE_SUCCESSFUL_COMPLETION {
            self.0.state = SqlState::ERRCODE_WARNING;
        }
        self.send(pg_sys::WARNING);
    }

    fn send(self, level: u32) {
        // SAFETY: below ERROR the call copies the report and returns, and the contexts are put back.
        unsafe {
            let contexts = pg_sys::error_context_stack;
            if HIDES_CONTEXT.get() {
                pg_sys::error_context_stack = std::ptr::null_mut();
            }
            pg_sys::ThrowErrorData(&mut self.into_error_data(level));
            pg_sys::error_context_stack = contexts;
        }
    }

    fn into_error_data(self, level: u32) -> pg_sys::ErrorData {
        let copy = |text: Option<&str>| -> *mut c_char {
            // SAFETY: the string outlives the call.
            text.map_or(std::ptr::null_mut(), |text| unsafe {
                pg_sys::pstrdup(text::c_string(text).as_ptr())
            })
        };
        pg_sys::ErrorData {
            elevel: level as i32,
            sqlerrcode: self.state as i32,
            message: copy(Some(&self.message)),
            detail: copy(self.detail.as_deref()),
            hint: copy(self.hint.as_deref()),
            filename: self.location.file_as_c_str().as_ptr(),
            lineno: self.location.line() as i32,
            ..Default::default()
        }
    }

    fn from_caught(caught: CaughtError) -> Self {
        let (CaughtError::PostgresError(report)
        | CaughtError::ErrorReport(report)
        | CaughtError::RustPanic { ereport: report, .. }) = caught;
        // pgrx has read the server's bytes as UTF-8, whatever they were.
        let restore = |text: &str| text::from_server(text.replace('\u{fffd}', "?").as_bytes());
        let mut error = Self::new(report.sql_error_code(), restore(report.message()));
        error.0.detail = report.detail().map(restore);
        error.0.hint = report.hint().map(restore);
        error
    }
}

/// We read only JSON that we wrote.
impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::internal(format!("malformed internal record: {error}"))
    }
}

/// Returns a server error like one of ours. Unless `work` holds no server resources, the caller
/// must go on to fail, or roll back.
pub fn catch<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    PgTryBuilder::new(AssertUnwindSafe(work))
        .catch_others(|caught| Err(Error::from_caught(caught)))
        .execute()
}

/// Runs `work` for a caller in C, raising its error as the server does.
///
/// # Safety
/// No Rust frame between here and the server owns anything.
#[doc(hidden)]
pub unsafe fn boundary<T>(work: impl FnOnce() -> Result<T>) -> T {
    let mut error = match catch(work) {
        Ok(value) => return value,
        Err(error) => error.into_error_data(pg_sys::PGERROR),
    };
    // SAFETY: nothing is left to drop, and at ERROR the call does not return.
    unsafe {
        ffi::unguarded::ThrowErrorData(&mut error);
        std::hint::unreachable_unchecked()
    }
}
