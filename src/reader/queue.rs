//! Committed transactions that are waiting for the writer.

use std::collections::VecDeque;

use super::Spool;
use crate::change::Commit;
use crate::pg::xact::{Snapshot, Xid};

/// Reading pauses for the writer when this many bytes are waiting.
const BATCH_BYTES: usize = 16 * 1024 * 1024;

pub struct Transaction {
    pub commit: Commit,
    pub changes: Spool,
}

impl Transaction {
    /// For a transaction of this server's.
    pub fn is_seen_by(&self, snapshot: &Snapshot) -> bool {
        self.commit.xid.is_none_or(|xid| snapshot.has_ended(xid as Xid))
    }
}

/// In commit order.
#[derive(Default)]
pub struct Queue {
    transactions: VecDeque<Transaction>,
    bytes: usize,
}

impl Queue {
    pub fn push(&mut self, transaction: Transaction) {
        if transaction.changes.count() > 0 {
            self.bytes += transaction.changes.size();
            self.transactions.push_back(transaction);
        }
    }

    pub fn waiting(&mut self) -> &mut [Transaction] {
        self.transactions.make_contiguous()
    }

    /// Forgets the first `count` transactions.
    pub fn release(&mut self, count: usize) {
        let released: usize =
            self.transactions.drain(..count).map(|done| done.changes.size()).sum();
        self.bytes =
            if self.transactions.is_empty() { 0 } else { self.bytes.saturating_sub(released) };
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= BATCH_BYTES
    }
}
