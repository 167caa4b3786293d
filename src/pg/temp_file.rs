//! The server's temporary files, which obey `temp_file_limit`.
//!
//! Pieces are compressed, which costs less than the kernel's finding pages for them.
//!
//! Unbuffered, unlike a `BufFile`: callers write large pieces, and after a write that failed in a
//! savepoint nothing must be left that would fail the commit too.

use pgrx::pg_sys;

use super::Local;
use super::error::{Error, Result, SqlState};

/// The most that one call of the server's is given.
const MOST_AT_ONCE: usize = 64 * 1024 * 1024;
/// A longer piece holds a huge value, which is not worth a second copy in memory.
const LONGEST_PACKED: usize = 1024 * 1024;

static PACKED: Local<Vec<u8>> = Local::new(Vec::new());

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    /// The owner is dropped, at the latest, by a callback at the end of the top-level transaction.
    Transaction,
    /// Such a file is always in the database's own tablespace.
    Process,
    /// The owner is dropped within the running statement, or else the server closes the file.
    Statement,
}

/// Where a piece is.
pub struct Place {
    offset: u64,
    pub length: usize,
    /// Its length in the file, if it is compressed.
    packed: Option<usize>,
}

pub struct TempFile {
    file: pg_sys::File,
    length: u64,
    lifetime: Lifetime,
}

impl TempFile {
    pub fn new(lifetime: Lifetime) -> Self {
        // SAFETY: the file belongs to an owner that lasts as long as `lifetime`.
        let file = unsafe {
            let owner = pg_sys::CurrentResourceOwner;
            if lifetime != Lifetime::Process {
                pg_sys::PrepareTempTablespaces();
            }
            if lifetime == Lifetime::Transaction {
                pg_sys::CurrentResourceOwner = pg_sys::TopTransactionResourceOwner;
            }
            let file = pg_sys::OpenTemporaryFile(lifetime == Lifetime::Process);
            pg_sys::CurrentResourceOwner = owner;
            file
        };
        Self { file, length: 0, lifetime }
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<Place> {
        let (offset, length, mut buffer) = (self.length, bytes.len(), PACKED.take());
        let packed = (length <= LONGEST_PACKED)
            .then(|| {
                buffer
                    .resize(buffer.len().max(lz4_flex::block::get_maximum_output_size(length)), 0);
                lz4_flex::block::compress_into(bytes, &mut buffer).ok()
            })
            .flatten();
        self.write(packed.map_or(bytes, |packed| &buffer[..packed]))?;
        PACKED.replace(buffer);
        Ok(Place { offset, length, packed })
    }

    /// `bytes` has the piece's length.
    pub fn read(&mut self, place: &Place, bytes: &mut [u8]) -> Result<()> {
        let Some(packed) = place.packed else { return self.fill(place.offset, bytes) };
        let mut buffer = PACKED.take();
        buffer.resize(buffer.len().max(packed), 0);
        self.fill(place.offset, &mut buffer[..packed])?;
        lz4_flex::block::decompress_into(&buffer[..packed], bytes)
            .map_err(|cause| failure("read", std::io::Error::other(cause)))?;
        PACKED.replace(buffer);
        Ok(())
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let start = self.length;
        for (piece, offset) in bytes.chunks(MOST_AT_ONCE).zip((start..).step_by(MOST_AT_ONCE)) {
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
        Ok(())
    }

    fn fill(&mut self, start: u64, bytes: &mut [u8]) -> Result<()> {
        for (piece, offset) in bytes.chunks_mut(MOST_AT_ONCE).zip((start..).step_by(MOST_AT_ONCE)) {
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
