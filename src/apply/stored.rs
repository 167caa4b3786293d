//! The transactions in an apply's error queue.

use crate::catalog::applying::{self, StoredMessage};
use crate::change::lcr::SourceTransaction;
use crate::pg::{Result, memory};

const MOST_BUFFERED_BYTES: usize = 256 * 1024;

/// Stores one transaction, if it is given any messages.
pub struct Store {
    apply: i32,
    transaction: SourceTransaction,
    id: Option<i64>,
    stored: i64,
    buffer: Vec<String>,
    buffered_bytes: usize,
}

impl Store {
    pub fn new(apply: i32, transaction: SourceTransaction) -> Self {
        Self { apply, transaction, id: None, stored: 0, buffer: Vec::new(), buffered_bytes: 0 }
    }

    pub fn push(&mut self, message: &StoredMessage) -> Result<()> {
        let json = serde_json::to_string(message)?;
        self.buffered_bytes += json.len();
        self.buffer.push(json);
        if self.buffered_bytes >= MOST_BUFFERED_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        if self.buffer.is_empty() {
            return Ok(());
        }
        let id = self.id.map_or_else(|| applying::store(self.apply, &self.transaction), Ok)?;
        applying::store_messages(*self.id.insert(id), self.stored, &self.buffer)?;
        self.stored += self.buffer.len() as i64;
        self.buffer.clear();
        self.buffered_bytes = 0;
        Ok(())
    }

    /// Returns its id.
    pub fn finish(mut self) -> Result<Option<i64>> {
        self.flush()?;
        Ok(self.id)
    }
}

/// Gives `visit` each message with its number, from 1.
pub fn replay(
    transaction: i64,
    mut visit: impl FnMut(i64, StoredMessage) -> Result<()>,
) -> Result<()> {
    let mut last = 0;
    loop {
        let messages = applying::messages(transaction, last)?;
        if messages.is_empty() {
            return Ok(());
        }
        for (number, message) in messages {
            last = number;
            memory::briefly(|| visit(number, message))?;
        }
    }
}
