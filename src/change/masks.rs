//! The distinct values of `__$update_mask` among some rows, of which there are usually few.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::pg::{Error, Result, SqlState};

const MOST_BYTES: usize = 256 * 1024 * 1024;
/// What the map, the list and the allocator add to each mask.
const OVERHEAD: usize = 96;

#[derive(Default)]
pub struct Masks {
    numbers: FxHashMap<Rc<[u8]>, u32>,
    all: Vec<Rc<[u8]>>,
    width: usize,
    union: Vec<u8>,
}

impl Masks {
    pub const NONE: u32 = u32::MAX;

    #[inline]
    pub fn number(&mut self, mask: &[u8]) -> Result<u32> {
        if let Some(number) = self.numbers.get(mask) {
            return Ok(*number);
        }
        self.width = self.width.max(mask.len());
        if self.all.len() * (self.width + OVERHEAD) > MOST_BYTES {
            return Err(Error::new(
                SqlState::ERRCODE_PROGRAM_LIMIT_EXCEEDED,
                "the range has too many different update masks",
            )
            .hint("Read a shorter range, or do without the masks."));
        }
        let (mask, number) = (Rc::<[u8]>::from(mask), self.all.len() as u32);
        self.numbers.insert(Rc::clone(&mask), number);
        self.all.push(mask);
        Ok(number)
    }

    /// The number of the mask that has the bits of all of these.
    pub fn union(&mut self, numbers: impl Iterator<Item = u32>) -> Result<u32> {
        let mut union = std::mem::take(&mut self.union);
        union.clear();
        union.resize(self.width, 0);
        for mask in numbers.filter_map(|number| self.all.get(number as usize)) {
            union.iter_mut().rev().zip(mask.iter().rev()).for_each(|(all, one)| *all |= one);
        }
        let number = self.number(&union);
        self.union = union;
        number
    }

    /// The length of every union.
    pub fn width(&self) -> usize {
        self.width
    }

    pub fn write(&self, number: u32, to: &mut Vec<u8>) {
        to.extend_from_slice(&self.all[number as usize]);
    }
}
