//! What a run of changes to a table with a key comes to, for each key.
//!
//! An insert or an after image adds a row under its key, and a delete or a before image removes one.
//! Only these facts are kept, in little enough room to sort quickly. Keys go by a fingerprint of 96
//! bits, made with a secret that users cannot aim at.

use std::hash::{BuildHasher, Hasher, RandomState};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytemuck::{Pod, Zeroable};
use siphasher::sip128::{Hasher128, SipHasher13};

use super::masks::Masks;
use crate::pg::temp_file::{Lifetime, Place, TempFile};
use crate::pg::{Error, Result, SqlState};

/// More steps than this go to a temporary file, in buckets that are resolved one by one.
const STEPS_IN_MEMORY: usize = 64 * 1024 * 1024 / size_of::<Step>();
const BUCKETS: usize = 256;
/// A plan has to fit in a value.
const LARGEST_PLAN: usize = 1_040_000_100;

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
    key: u64,
    rest_of_key: u32,
    mask: u32,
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
    masks: Masks,
    /// For each net update, the union of its key's masks.
    net_masks: Vec<(Ordinal, u32)>,
}

/// What tells a change row from others, apart from its key.
pub struct Facts<'a> {
    pub ordinal: Ordinal,
    pub transaction: i64,
    /// Under a deferrable constraint, a transaction can have two rows with one key. Only their
    /// images tell which of them it removes.
    pub image: Option<&'a [u8]>,
    pub mask: Option<&'a [u8]>,
}

impl Default for Netting {
    fn default() -> Self {
        let secret = RandomState::new();
        let hasher = SipHasher13::new_with_keys(secret.hash_one(0), secret.hash_one(1));
        Self {
            hasher,
            steps: Vec::new(),
            spilled: None,
            truncation: None,
            loss: None,
            masks: Masks::default(),
            net_masks: Vec::new(),
        }
    }
}

fn bucket_of(step: &Step) -> usize {
    (step.key >> (u64::BITS - BUCKETS.ilog2())) as usize
}

fn sort(steps: &mut [Step]) {
    steps.sort_unstable_by(|a, b| {
        a.key.cmp(&b.key).then_with(|| (a.rest_of_key, a.ordinal).cmp(&(b.rest_of_key, b.ordinal)))
    });
}

impl Netting {
    pub fn add_truncation(&mut self, at: Ordinal) {
        self.truncation = self.truncation.max(Some(at));
    }

    pub fn add_loss(&mut self, at: Ordinal) {
        self.loss = self.loss.max(Some(at));
    }

    #[inline]
    pub fn add_row<'a>(
        &mut self,
        Facts { ordinal, transaction, image, mask }: Facts,
        key: impl Iterator<Item = Option<&'a [u8]>>,
    ) -> Result<()> {
        let mut hasher = self.hasher;
        for value in key {
            hasher.write_u32(value.map_or(u32::MAX, |value| value.len() as u32));
            hasher.write(value.unwrap_or_default());
        }
        let (key, image) =
            (hasher.finish128(), image.map_or(0, |image| self.hasher.hash(image).h1));
        self.steps.try_reserve(1).map_err(|_| Error::out_of_memory())?;
        let mask = mask.map_or(Ok(Masks::NONE), |mask| self.masks.number(mask))?;
        self.steps.push(Step {
            key: key.h1,
            rest_of_key: key.h2 as u32,
            mask,
            ordinal,
            transaction,
            image,
        });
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

    /// Which rows stand for their keys, as a [`Plan`] reads it.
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
        self.net_masks.sort_unstable();
        let (width, count) = (self.masks.width(), self.net_masks.len());
        let mut bytes = Vec::new();
        let size =
            size_of::<Header>() + size_of_val(&plan[..]) + count * (size_of::<Ordinal>() + width);
        if size > LARGEST_PLAN {
            return Err(too_many_keys());
        }
        bytes.try_reserve_exact(size).map_err(|_| Error::out_of_memory())?;
        bytes.extend_from_slice(bytemuck::bytes_of(&Header {
            entries: plan.len(),
            masks: count,
            width,
        }));
        bytes.extend_from_slice(bytemuck::cast_slice(&plan));
        bytes.extend(self.net_masks.iter().flat_map(|(ordinal, _)| ordinal.0.to_ne_bytes()));
        self.net_masks.iter().for_each(|(_, mask)| self.masks.write(*mask, &mut bytes));
        Ok(bytes)
    }

    /// Adds the keys of the steps in memory to the plan.
    fn resolve(&mut self, plan: &mut Vec<u64>) -> Result<()> {
        crate::pg::process::check_for_interrupts();
        self.steps.retain(|step| Some(step.ordinal) > self.truncation);
        sort(&mut self.steps);
        let mut live = Vec::new();
        for steps in self.steps.chunk_by(|a, b| (a.key, a.rest_of_key) == (b.key, b.rest_of_key)) {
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
            plan.extend(entry.map(|(ordinal, net)| ordinal.entry(net)));
            if let Some((ordinal, Net::Update)) = entry.filter(|_| steps[0].mask != Masks::NONE) {
                self.net_masks.try_reserve(1).map_err(|_| Error::out_of_memory())?;
                self.net_masks
                    .push((ordinal, self.masks.union(steps.iter().map(|step| step.mask))?));
            }
        }
        self.steps.clear();
        if size_of_val(&plan[..]) <= LARGEST_PLAN { Ok(()) } else { Err(too_many_keys()) }
    }
}

fn too_many_keys() -> Error {
    Error::new(
        SqlState::ERRCODE_PROGRAM_LIMIT_EXCEEDED,
        "too many keys have changed for their net changes",
    )
    .hint("Read a shorter range, or give extend_window a max_rows.")
}

/// What the steps of one key come to, and whether they are possible. `live` is working memory.
fn replay(steps: &[Step], live: &mut Vec<Step>) -> (Option<(Ordinal, Net)>, bool) {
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
        Some(added) => Some((added.ordinal, if had_row { Net::Update } else { Net::Insert })),
        None => last_removal.filter(|_| had_row).map(|removal| (removal, Net::Delete)),
    };
    (entry, is_consistent && live.len() <= 1)
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    entries: usize,
    masks: usize,
    width: usize,
}

type Word = [u8; 8];

/// After its header come the entries, the ordinals of the rows that have masks, and those masks.
pub struct Plan<'a> {
    entries: &'a [Word],
    masked: &'a [Word],
    masks: &'a [u8],
    width: usize,
}

impl<'a> Plan<'a> {
    #[inline]
    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        let (header, rest) = bytes.split_at_checked(size_of::<Header>())?;
        let Header { entries, masks: count, width } = bytemuck::pod_read_unaligned(header);
        let (entries, rest) = rest.split_at_checked(entries.checked_mul(size_of::<Word>())?)?;
        let (masked, masks) = rest.split_at_checked(count.checked_mul(size_of::<Word>())?)?;
        Some(Self { entries: entries.as_chunks().0, masked: masked.as_chunks().0, masks, width })
    }

    #[inline]
    pub fn net(&self, row: Ordinal) -> Option<Net> {
        static HINT: AtomicUsize = AtomicUsize::new(0);
        let entry = self.entries[search(self.entries, &HINT, row.0, |entry| entry >> 2)?];
        Some(
            [Net::Insert, Net::Update, Net::Delete, Net::Marker]
                [(u64::from_ne_bytes(entry) & 3) as usize],
        )
    }

    #[inline]
    pub fn mask(&self, row: Ordinal) -> Option<&'a [u8]> {
        static HINT: AtomicUsize = AtomicUsize::new(0);
        let index = search(self.masked, &HINT, row.0, |ordinal| ordinal)?;
        self.masks.get(index.checked_mul(self.width)?..)?.get(..self.width)
    }
}

/// Rows are looked up in nearly their order, so it first tries where the last search ended.
#[inline]
fn search(sorted: &[Word], hint: &AtomicUsize, wanted: u64, key: fn(u64) -> u64) -> Option<usize> {
    let key_at = |index: usize| sorted.get(index).map(|word| key(u64::from_ne_bytes(*word)));
    let is_place = |index: &usize| {
        index.checked_sub(1).is_none_or(|before| key_at(before).is_some_and(|other| other < wanted))
            && key_at(*index).is_none_or(|other| other >= wanted)
    };
    let last = hint.load(Relaxed);
    let place = [last, last + 1].into_iter().find(is_place);
    let place = place
        .unwrap_or_else(|| sorted.partition_point(|word| key(u64::from_ne_bytes(*word)) < wanted));
    hint.store(place, Relaxed);
    (key_at(place) == Some(wanted)).then_some(place)
}
