//! The server's temporary files, which obey `temp_file_limit`.
//!
//! Unbuffered, unlike a `BufFile`: callers write large pieces, and after a write that failed in a
//! savepoint nothing must be left that would fail the commit too.

use pgrx::pg_sys;

use super::error::{Error, Result, SqlState};

/// The most that one call of the server's is given.
const PIECE: usize = 64 * 1024 * 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    /// The owner is dropped, at the latest, by a callback at the end of the top-level transaction.
    Transaction,
    /// Such a file is always in the database's own tablespace.
    Process,
}

pub(super) struct TempFile {
    file: pg_sys::File,
    length: u64,
    lifetime: Lifetime,
}

impl TempFile {
    pub fn new(lifetime: Lifetime) -> Self {
        // SAFETY: the file belongs to an owner that lasts as long as `lifetime`.
        let file = unsafe {
            let owner = pg_sys::CurrentResourceOwner;
            if lifetime == Lifetime::Transaction {
                pg_sys::PrepareTempTablespaces();
                pg_sys::CurrentResourceOwner = pg_sys::TopTransactionResourceOwner;
            }
            let file = pg_sys::OpenTemporaryFile(lifetime == Lifetime::Process);
            pg_sys::CurrentResourceOwner = owner;
            file
        };
        Self { file, length: 0, lifetime }
    }

    /// Returns the offset of the bytes.
    pub fn append(&mut self, bytes: &[u8]) -> Result<u64> {
        let start = self.length;
        for (piece, offset) in bytes.chunks(PIECE).zip((start..).step_by(PIECE)) {
            // SAFETY: the file is open, and the bytes are only read.
            let written = unsafe {
                pg_sys::FileWrite(
                    self.file,
                    piece.as_ptr() as _,
                    piece.len() as _,
                    offset as _,
                    pg_sys::PG_WAIT_EXTENSION,
                )
            };
            match usize::try_from(written) {
                Ok(written) if written == piece.len() => {}
                Ok(_) => return Err(failure("write", std::io::ErrorKind::StorageFull.into())),
                Err(_) => return Err(failure("write", std::io::Error::last_os_error())),
            }
        }
        self.length += bytes.len() as u64;
        Ok(start)
    }

    pub fn read(&mut self, start: u64, bytes: &mut [u8]) -> Result<()> {
        for (piece, offset) in bytes.chunks_mut(PIECE).zip((start..).step_by(PIECE)) {
            // SAFETY: the file is open, and there is room for what is asked.
            let read = unsafe {
                pg_sys::FileRead(
                    self.file,
                    piece.as_mut_ptr().cast(),
                    piece.len() as _,
                    offset as _,
                    pg_sys::PG_WAIT_EXTENSION,
                )
            };
            match usize::try_from(read) {
                Ok(read) if read == piece.len() => {}
                Ok(_) => return Err(failure("read", std::io::ErrorKind::UnexpectedEof.into())),
                Err(_) => return Err(failure("read", std::io::Error::last_os_error())),
            }
        }
        Ok(())
    }
}

fn failure(verb: &str, cause: std::io::Error) -> Error {
    let state = match cause.kind() {
        std::io::ErrorKind::StorageFull => SqlState::ERRCODE_DISK_FULL,
        _ => SqlState::ERRCODE_IO_ERROR,
    };
    Error::new(state, format!("could not {verb} a temporary file of captured changes: {cause}"))
        .hint("Check the disk that holds the database's temporary files.")
}

impl Drop for TempFile {
    fn drop(&mut self) {
        // SAFETY: the file is open until its transaction's resources are released, which an abort
        // does for us.
        unsafe {
            let is_ours = self.lifetime == Lifetime::Process || pg_sys::IsTransactionState();
            if is_ours && !std::thread::panicking() {
                pg_sys::FileClose(self.file);
            }
        }
    }
}
