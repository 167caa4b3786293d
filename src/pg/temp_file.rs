//! The server's temporary files, which obey `temp_tablespaces` and `temp_file_limit`.

use pgrx::pg_sys;

use super::error::{Error, Result, SqlState};
use super::memory;

const SEEK_SET: i32 = 0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    /// The owner is dropped, at the latest, by a callback at the end of the top-level transaction.
    Transaction,
    Process,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Offset {
    file: i32,
    byte: pg_sys::off_t,
}

pub(super) struct TempFile {
    file: *mut pg_sys::BufFile,
    end: Offset,
    lifetime: Lifetime,
}

impl TempFile {
    pub fn new(lifetime: Lifetime) -> Self {
        // SAFETY: the file and its memory belong to owners that last as long as `lifetime`.
        let file = unsafe {
            let owner = pg_sys::CurrentResourceOwner;
            let context = match lifetime {
                Lifetime::Process => pg_sys::TopMemoryContext,
                Lifetime::Transaction => {
                    pg_sys::CurrentResourceOwner = pg_sys::TopTransactionResourceOwner;
                    pg_sys::TopTransactionContext
                }
            };
            let file = memory::within(context, || {
                pg_sys::BufFileCreateTemp(lifetime == Lifetime::Process)
            });
            pg_sys::CurrentResourceOwner = owner;
            file
        };
        Self { file, end: Offset::default(), lifetime }
    }

    fn seek(&mut self, to: Offset) -> Result<()> {
        // SAFETY: the file is open.
        match unsafe { pg_sys::BufFileSeek(self.file, to.file, to.byte, SEEK_SET) } {
            0 => Ok(()),
            _ => Err(Error::new(SqlState::ERRCODE_IO_ERROR, "could not seek in a temporary file")),
        }
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<Offset> {
        let start = self.end;
        self.seek(start)?;
        // SAFETY: the file is open, and the bytes are only read.
        unsafe {
            pg_sys::BufFileWrite(self.file, bytes.as_ptr() as _, bytes.len());
            pg_sys::BufFileTell(self.file, &mut self.end.file, &mut self.end.byte);
        }
        // Seeking away writes the buffer out, so that closing has nothing left that could fail.
        self.seek(Offset::default())?;
        Ok(start)
    }

    pub fn read(&mut self, from: Offset, bytes: &mut [u8]) -> Result<()> {
        self.seek(from)?;
        // SAFETY: the file is open, and there is room for what is asked.
        match unsafe { pg_sys::BufFileRead(self.file, bytes.as_mut_ptr().cast(), bytes.len()) } {
            count if count == bytes.len() => Ok(()),
            _ => Err(Error::new(SqlState::ERRCODE_IO_ERROR, "a temporary file ends too early")),
        }
    }
}

impl Drop for TempFile {
    fn drop(&mut self) {
        // SAFETY: the file is open until its transaction's resources are released, which an abort
        // does for us.
        unsafe {
            let is_ours = self.lifetime == Lifetime::Process || pg_sys::IsTransactionState();
            if is_ours && !std::thread::panicking() {
                pg_sys::BufFileClose(self.file);
            }
        }
    }
}
