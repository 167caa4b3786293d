//! The parcels of an apply, as the transactions that one of its workers is to apply next.

use super::batch::Transactions;
use super::turn;
use crate::catalog::parcels::{self, Stored};
use crate::change::lcr::SourceTransaction;
use crate::parcel::{PART_SIZE, Part, Unpacker};
use crate::pg::lock::Mode;
use crate::pg::{Result, memory};
use crate::rules::capture::Visit;

/// Each takes a lock.
const MOST_PARCELS: usize = 32;

struct Opened {
    number: i64,
    first: Part,
    has_more_parts: bool,
}

pub struct Backlog<'a> {
    apply: i32,
    unpacker: &'a mut Unpacker,
    parcels: Vec<Opened>,
    /// For each transaction, the place of its parcel and its own in that.
    places: Vec<(usize, usize)>,
    most: usize,
}

impl<'a> Backlog<'a> {
    /// Takes up to `most` of the first transactions that none of the `workers` has.
    pub fn claim(
        apply: i32,
        workers: usize,
        most: usize,
        unpacker: &'a mut Unpacker,
    ) -> Result<Self> {
        let (mut ahead, mut own, mut count) = (Vec::new(), Vec::new(), 0);
        for (number, transactions) in parcels::heads(apply, (workers * MOST_PARCELS) as i32)? {
            let fits =
                own.is_empty() || own.len() < MOST_PARCELS && count + transactions as usize <= most;
            if fits && turn::key(apply, number).try_lock(Mode::Exclusive) {
                own.push(number);
                count += transactions as usize;
            } else if own.is_empty() {
                ahead.push(number);
            } else {
                break;
            }
        }
        turn::begin(apply, ahead);
        let mut backlog = Self { apply, unpacker, parcels: Vec::new(), places: Vec::new(), most };
        let found = if own.is_empty() { Vec::new() } else { parcels::first_parts(apply, &own)? };
        for Stored { mark, done, packed, .. } in found {
            let first = backlog.unpacker.open(&packed.data)?;
            let left = done as usize..first.transactions.len();
            backlog.places.extend(left.map(|index| (backlog.parcels.len(), index)));
            backlog.parcels.push(Opened {
                number: mark.number,
                first,
                has_more_parts: packed.label.continues,
            });
        }
        Ok(backlog)
    }

    pub fn is_empty(&self) -> bool {
        self.parcels.is_empty()
    }

    /// Removes the first `count` transactions.
    pub fn remove(&self, count: usize) -> Result<()> {
        let (whole, done) = self.places.get(count).copied().unwrap_or((self.parcels.len(), 0));
        let numbers: Vec<_> = self.parcels.iter().map(|parcel| parcel.number).collect();
        parcels::remove(self.apply, &numbers[..whole])?;
        if done > 0 { parcels::set_done(self.apply, numbers[whole], done as i32) } else { Ok(()) }
    }

    fn transaction(&self, index: usize) -> &SourceTransaction {
        let (parcel, own) = self.places[index];
        &self.parcels[parcel].first.transactions[own]
    }
}

impl Transactions for Backlog<'_> {
    fn count(&self) -> usize {
        self.places.len().min(self.most)
    }

    fn commit_scn(&self, index: usize) -> Option<i64> {
        self.transaction(index).commit_scn
    }

    fn describe(&self, index: usize) -> SourceTransaction {
        self.transaction(index).clone()
    }

    fn replay(&mut self, index: usize, visit: Visit) -> Result<()> {
        let (parcel, own) = self.places[index];
        let Opened { number, first, has_more_parts } = &self.parcels[parcel];
        first.replay(own, visit)?;
        let mut last = has_more_parts.then_some(0);
        while let Some(after) = last.take() {
            let next = memory::briefly(|| {
                parcels::parts_after(self.apply, (*number, after), PART_SIZE as i64)
            })?;
            for Stored { part, packed, .. } in
                next.iter().filter(|next| next.mark.number == *number)
            {
                memory::briefly(|| self.unpacker.open(&packed.data))?.replay(0, visit)?;
                last = Some(*part);
            }
        }
        Ok(())
    }
}
