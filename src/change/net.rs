//! What a run of changes to a table with a key comes to, for each key.
//!
//! An insert or an after image adds a row under its key, and a delete or a before image removes one.
//! Only these facts are kept, in little enough room to sort quickly. Keys go by a fingerprint of 128
//! bits, made with a secret that users cannot aim at.

use std::hash::{BuildHasher, Hasher, RandomState};

use bytemuck::{Pod, Zeroable};
use siphasher::sip128::{Hasher128, SipHasher13};

use crate::pg::temp_file::{Lifetime, Place, TempFile};
use crate::pg::{Error, Result, SqlState};

/// More steps than this go to a temporary file, in buckets that are resolved one by one.
const STEPS_IN_MEMORY: usize = 64 * 1024 * 1024 / size_of::<Step>();
const BUCKETS: usize = 256;
/// A plan has to fit in a value.
const MOST_KEYS: usize = 130_000_000;

/// What a change row is to the net changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Net {
    Insert,
    Update,
    Delete,
    /// The last truncation, or the last `X` row after it.
    Marker,
}

/// A change row's place in replay order. The two rows of an update share an `rsid$`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct Ordinal(u64);

impl Ordinal {
    pub fn new(rsid: i64, adds: bool) -> Self {
        Self((rsid as u64) << 1 | u64::from(adds))
    }

    fn adds(self) -> bool {
        self.0 & 1 == 1
    }

    fn entry(self, net: Net) -> u64 {
        self.0 << 2 | net as u64
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Step {
    key: [u64; 2],
    ordinal: Ordinal,
    transaction: i64,
    image: u64,
}

/// Takes the change rows in any order.
pub struct Netting {
    hasher: SipHasher13,
    steps: Vec<Step>,
    spilled: Option<(TempFile, Vec<Vec<Place>>)>,
    truncation: Option<Ordinal>,
    loss: Option<Ordinal>,
}

impl Default for Netting {
    fn default() -> Self {
        let secret = RandomState::new();
        let hasher = SipHasher13::new_with_keys(secret.hash_one(0), secret.hash_one(1));
        Self { hasher, steps: Vec::new(), spilled: None, truncation: None, loss: None }
    }
}

fn bucket_of(step: &Step) -> usize {
    (step.key[0] >> (u64::BITS - BUCKETS.ilog2())) as usize
}

fn sort(steps: &mut [Step]) {
    steps.sort_unstable_by(|a, b| {
        a.key[0].cmp(&b.key[0]).then_with(|| (a.key[1], a.ordinal).cmp(&(b.key[1], b.ordinal)))
    });
}

impl Netting {
    pub fn add_truncation(&mut self, at: Ordinal) {
        self.truncation = self.truncation.max(Some(at));
    }

    pub fn add_loss(&mut self, at: Ordinal) {
        self.loss = self.loss.max(Some(at));
    }

    /// Under a deferrable constraint, a transaction can have two rows with one key. Only their
    /// `image`s tell which of them it removes.
    #[inline]
    pub fn add_row<'a>(
        &mut self,
        ordinal: Ordinal,
        transaction: i64,
        key: impl Iterator<Item = Option<&'a [u8]>>,
        image: Option<&[u8]>,
    ) -> Result<()> {
        let mut hasher = self.hasher;
        for value in key {
            hasher.write_u32(value.map_or(u32::MAX, |value| value.len() as u32));
            hasher.write(value.unwrap_or_default());
        }
        let (key, image) =
            (hasher.finish128(), image.map_or(0, |image| self.hasher.hash(image).h1));
        self.steps.try_reserve(1).map_err(|_| Error::out_of_memory())?;
        self.steps.push(Step { key: [key.h1, key.h2], ordinal, transaction, image });
        if self.steps.len() == STEPS_IN_MEMORY { self.spill() } else { Ok(()) }
    }

    fn spill(&mut self) -> Result<()> {
        let (file, buckets) = self.spilled.get_or_insert_with(|| {
            (TempFile::new(Lifetime::Statement), (0..BUCKETS).map(|_| Vec::new()).collect())
        });
        self.steps.sort_unstable_by_key(bucket_of);
        for piece in self.steps.chunk_by(|a, b| bucket_of(a) == bucket_of(b)) {
            buckets[bucket_of(&piece[0])].push(file.append(bytemuck::cast_slice(piece))?);
        }
        self.steps.clear();
        Ok(())
    }

    /// The plan: which rows stand for their keys, for [`look_up`].
    pub fn finish(mut self) -> Result<Vec<u8>> {
        self.loss = self.loss.filter(|loss| Some(*loss) > self.truncation);
        let mut plan: Vec<_> =
            self.truncation.iter().chain(&self.loss).map(|at| at.entry(Net::Marker)).collect();
        if self.spilled.is_some() {
            self.spill()?;
        }
        self.resolve(&mut plan)?;
        if let Some((mut file, buckets)) = self.spilled.take() {
            for pieces in buckets {
                for piece in pieces {
                    let (start, count) = (self.steps.len(), piece.length / size_of::<Step>());
                    self.steps.try_reserve(count).map_err(|_| Error::out_of_memory())?;
                    self.steps.resize(start + count, Step::zeroed());
                    file.read(&piece, bytemuck::cast_slice_mut(&mut self.steps[start..]))?;
                }
                self.resolve(&mut plan)?;
            }
        }
        plan.sort_unstable();
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(size_of_val(&plan[..])).map_err(|_| Error::out_of_memory())?;
        bytes.extend_from_slice(bytemuck::cast_slice(&plan));
        Ok(bytes)
    }

    /// Adds the keys of the steps in memory to the plan.
    fn resolve(&mut self, plan: &mut Vec<u64>) -> Result<()> {
        crate::pg::process::check_for_interrupts();
        self.steps.retain(|step| Some(step.ordinal) > self.truncation);
        sort(&mut self.steps);
        let mut live = Vec::new();
        for steps in self.steps.chunk_by(|a, b| a.key == b.key) {
            let (entry, is_consistent) = replay(steps, &mut live);
            // Where rows are missing, the rest need not add up.
            if !is_consistent && self.loss.is_none() {
                return Err(Error::new(
                    SqlState::ERRCODE_CARDINALITY_VIOLATION,
                    "the window has two rows with one key",
                )
                .hint("If the source's key has changed, read this window from the plain view."));
            }
            plan.try_reserve(1).map_err(|_| Error::out_of_memory())?;
            plan.extend(entry);
        }
        self.steps.clear();
        match plan.len() <= MOST_KEYS {
            true => Ok(()),
            false => Err(Error::new(
                SqlState::ERRCODE_PROGRAM_LIMIT_EXCEEDED,
                format!("more than {MOST_KEYS} keys have changed in the window"),
            )
            .hint("Give extend_window a max_rows.")),
        }
    }
}

/// What the steps of one key come to, and whether they are possible. `live` is working memory.
fn replay(steps: &[Step], live: &mut Vec<Step>) -> (Option<u64>, bool) {
    live.clear();
    let (mut had_row, mut may_have_row, mut is_consistent, mut last_removal) =
        (false, true, true, None);
    for step in steps {
        // Between transactions a key has at most one row.
        may_have_row &= live.first().is_none_or(|added| added.transaction == step.transaction);
        if step.ordinal.adds() {
            live.push(*step);
            continue;
        }
        last_removal = Some(step.ordinal);
        match live.iter().position(|added| added.image == step.image) {
            Some(index) => _ = live.remove(index),
            None if may_have_row => (had_row, may_have_row) = (true, false),
            None => is_consistent &= live.pop().is_some(),
        }
    }
    let entry = match live.last() {
        Some(added) => Some(added.ordinal.entry(if had_row { Net::Update } else { Net::Insert })),
        None => last_removal.filter(|_| had_row).map(|removal| removal.entry(Net::Delete)),
    };
    (entry, is_consistent && live.len() <= 1)
}

#[inline]
pub fn look_up(plan: &[u8], row: Ordinal) -> Option<Net> {
    let entries = plan.as_chunks().0;
    let index =
        entries.binary_search_by_key(&row.0, |entry| u64::from_ne_bytes(*entry) >> 2).ok()?;
    Some(
        [Net::Insert, Net::Update, Net::Delete, Net::Marker]
            [(u64::from_ne_bytes(entries[index]) & 3) as usize],
    )
}
