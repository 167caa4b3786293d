//! A sequence of row images and notes, in memory while it is short and in a temporary file after.
//!
//! Rows are kept as the server stored them. An entry is a header and its parts, each a length and
//! bytes padded to a word: a note's content; or the old image, the new image, and then the values
//! that the new image holds by pointer.

use std::rc::Rc;

use bytemuck::{Pod, Zeroable};
use pgrx::pg_sys::{self, vartag_external::VARTAG_INDIRECT};
use rustc_hash::FxHashMap;

use super::decoding::Images;
use super::error::{Error, Result};
use super::row::{Fields, Row, RowType, Tuple};
use super::temp_file::{Place, TempFile};

pub use super::temp_file::Lifetime;

const WORD: usize = size_of::<u64>();
/// Small enough to stay in the processor's cache between being read and being used.
const CHUNK_WORDS: usize = 256 * 1024 / WORD;
const NO_SHAPE: u32 = u32::MAX >> 1;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    tag: u32,
    /// The index of the shape, shifted left; the low bit is set for a note.
    shape_and_kind: u32,
}

pub enum Entry<'a, Shape> {
    Rows { shape: &'a Rc<Shape>, old: Option<Row<'a>>, new: Option<Row<'a>> },
    Note { shape: Option<&'a Rc<Shape>>, content: &'a [u8] },
}

/// A place between two entries.
#[derive(Clone, Copy)]
pub struct Mark {
    chunk: usize,
    word: usize,
}

/// Whole entries in the file.
struct Chunk {
    place: Place,
    /// How many of its words still count.
    words: usize,
}

/// `Shape` is the caller's description of a table, which the tape keeps alive.
pub struct Tape<Shape> {
    shapes: Vec<Rc<Shape>>,
    shape_indexes: FxHashMap<*const Shape, u32>,
    chunks: Vec<Chunk>,
    file: Option<TempFile>,
    buffer: Vec<u64>,
    lifetime: Lifetime,
}

fn reserve(buffer: &mut Vec<u64>, words: usize) -> Result<()> {
    // Rust's own answer to a failed allocation would take the whole server down.
    buffer.try_reserve(words).map_err(|_| {
        Error::out_of_memory()
            .detail(format!("Failed on a request of {} bytes for a captured row.", words * WORD))
    })
}

impl<Shape: AsRef<RowType>> Tape<Shape> {
    pub fn new(lifetime: Lifetime) -> Self {
        Self {
            shapes: Vec::new(),
            shape_indexes: FxHashMap::default(),
            chunks: Vec::new(),
            file: None,
            buffer: Vec::new(),
            lifetime,
        }
    }

    pub fn shapes(&self) -> &[Rc<Shape>] {
        &self.shapes
    }

    /// In bytes, in memory and in the file.
    pub fn size(&self) -> usize {
        WORD * (self.buffer.capacity() + self.chunks.iter().map(|chunk| chunk.words).sum::<usize>())
    }

    pub fn push_note(&mut self, tag: u32, shape: Option<&Rc<Shape>>, content: &[u8]) -> Result<()> {
        let index = shape.map_or(NO_SHAPE, |shape| self.index_of(shape));
        self.push(Header { tag, shape_and_kind: index << 1 | 1 }, &[content], &[])
    }

    pub fn push_rows(&mut self, tag: u32, shape: &Rc<Shape>, images: &Images) -> Result<()> {
        let row_type: &RowType = (**shape).as_ref();
        // SAFETY: a tuple's descriptor and bytes are live for as long as it is.
        let (parts, values) = unsafe {
            let mut tuples = images.old.iter().chain(&images.new);
            if tuples.any(|tuple| (*tuple.columns).tdtypeid != (*row_type.columns).tdtypeid)
                || images.old.is_some_and(Tuple::has_external_values)
            {
                return Err(Error::internal("a row does not fit its table's description"));
            }
            let bytes = |tuple: Tuple| {
                std::slice::from_raw_parts(tuple.header.cast(), tuple.length as usize)
            };
            let values =
                images.new.filter(|new| new.has_external_values()).map(|new| values_in_memory(new));
            ([images.old, images.new].map(|tuple| tuple.map_or(&[][..], bytes)), values)
        };
        let header = Header { tag, shape_and_kind: self.index_of(shape) << 1 };
        self.push(header, &parts, values.as_deref().unwrap_or_default())
    }

    fn index_of(&mut self, shape: &Rc<Shape>) -> u32 {
        *self.shape_indexes.entry(Rc::as_ptr(shape)).or_insert_with(|| {
            self.shapes.push(Rc::clone(shape));
            self.shapes.len() as u32 - 1
        })
    }

    fn push(&mut self, header: Header, parts: &[&[u8]], values: &[&[u8]]) -> Result<()> {
        let all = || parts.iter().chain(values);
        let words: usize = all().map(|part| 1 + part.len().div_ceil(WORD)).sum();
        reserve(&mut self.buffer, (2 + words).max(128))?;
        self.buffer.extend([bytemuck::cast(header), words as u64]);
        for part in all() {
            self.buffer.push(part.len() as u64);
            let start = self.buffer.len();
            self.buffer.resize(start + part.len().div_ceil(WORD), 0);
            bytemuck::cast_slice_mut(&mut self.buffer[start..])[..part.len()].copy_from_slice(part);
        }
        if self.buffer.len() >= CHUNK_WORDS {
            self.write_buffer()?;
            self.buffer.shrink_to(2 * CHUNK_WORDS);
        }
        Ok(())
    }

    fn write_buffer(&mut self) -> Result<()> {
        let file = self.file.get_or_insert_with(|| TempFile::new(self.lifetime));
        let place = file.append(bytemuck::cast_slice(&self.buffer))?;
        self.chunks.push(Chunk { place, words: self.buffer.len() });
        self.buffer.clear();
        Ok(())
    }

    /// Frees the memory of a tape that will not grow for a while.
    pub fn rest(&mut self) -> Result<()> {
        if self.buffer.len() > CHUNK_WORDS / 16 {
            self.write_buffer()?;
        }
        self.buffer.shrink_to_fit();
        Ok(())
    }

    /// Empties the tape for another use, keeping a little of its memory.
    pub fn clear(&mut self) {
        self.shapes.clear();
        self.shape_indexes.clear();
        self.chunks.clear();
        self.file = None;
        self.buffer.clear();
        self.buffer.shrink_to(CHUNK_WORDS / 16);
    }

    pub fn mark(&self) -> Mark {
        Mark { chunk: self.chunks.len(), word: self.buffer.len() }
    }

    /// Forgets the entries after `mark`, and with them any later mark.
    pub fn rewind(&mut self, mark: Mark) {
        match self.chunks.get_mut(mark.chunk) {
            Some(chunk) => {
                chunk.words = mark.word;
                self.chunks.truncate(mark.chunk + 1);
                self.buffer.clear();
            }
            None => self.buffer.truncate(mark.word),
        }
    }

    /// Shows `visit` the entries whose tags are `wanted`, in order.
    pub fn play(
        &mut self,
        player: &mut Player,
        wanted: impl Fn(u32) -> bool,
        mut visit: impl FnMut(Entry<Shape>) -> Result<()>,
    ) -> Result<()> {
        let mut chunk = Vec::new();
        if let Some(file) = &mut self.file {
            for Chunk { place, words } in &self.chunks {
                let more = (place.length / WORD).saturating_sub(chunk.len());
                reserve(&mut chunk, more)?;
                chunk.resize(place.length / WORD, 0);
                file.read(place, bytemuck::cast_slice_mut(&mut chunk))?;
                player.play(&mut chunk[..*words], &self.shapes, &wanted, &mut visit)?;
            }
        }
        player.play(&mut self.buffer, &self.shapes, &wanted, &mut visit)
    }
}

/// The values that decoding has put together from TOAST chunks, and left the row pointing to.
///
/// # Safety
/// The result must not outlive the tuple.
unsafe fn values_in_memory<'a>(tuple: Tuple) -> Vec<&'a [u8]> {
    let mut fields = Fields::default();
    fields.fill(tuple);
    // SAFETY: an indirect value holds an unaligned pointer to a whole one.
    unsafe {
        let external = fields.external(tuple.columns).into_iter();
        external
            .filter(|(_, pointer)| u32::from((**pointer).va_tag) == VARTAG_INDIRECT)
            .map(|(_, pointer)| {
                let value =
                    (*pointer).va_data.as_ptr().cast::<*const pg_sys::varlena>().read_unaligned();
                std::slice::from_raw_parts(value.cast(), pgrx::varsize_any(value))
            })
            .collect()
    }
}

/// Working memory for [`Tape::play`], to be used for one tape after another.
#[derive(Default)]
pub struct Player {
    old: Fields,
    new: Fields,
}

/// Splits the next part off `words`.
fn take_part<'a>(words: &mut &'a mut [u64]) -> &'a mut [u8] {
    let Some((length, rest)) = std::mem::take(words).split_first_mut() else {
        return &mut [];
    };
    let (part, rest) = rest.split_at_mut((*length as usize).div_ceil(WORD));
    *words = rest;
    &mut bytemuck::cast_slice_mut(part)[..*length as usize]
}

impl Player {
    fn play<Shape: AsRef<RowType>>(
        &mut self,
        mut words: &mut [u64],
        shapes: &[Rc<Shape>],
        wanted: &impl Fn(u32) -> bool,
        visit: &mut impl FnMut(Entry<Shape>) -> Result<()>,
    ) -> Result<()> {
        while let [header, length, rest @ ..] = words {
            let header: Header = bytemuck::cast(*header);
            let (mut parts, rest) = rest.split_at_mut(*length as usize);
            words = rest;
            if !wanted(header.tag) {
                continue;
            }
            pg_sys::check_for_interrupts!();
            let shape = shapes.get((header.shape_and_kind >> 1) as usize);
            match shape {
                Some(shape) if header.shape_and_kind & 1 == 0 => {
                    let row_type = (**shape).as_ref();
                    let (has_old, has_new) = self.read_images(&mut parts, row_type)?;
                    let old = has_old.then_some(Row { fields: &self.old, row_type });
                    let new = has_new.then_some(Row { fields: &self.new, row_type });
                    visit(Entry::Rows { shape, old, new })?;
                }
                _ => visit(Entry::Note { shape, content: take_part(&mut parts) })?,
            }
        }
        Ok(())
    }

    fn read_images(&mut self, parts: &mut &mut [u64], row_type: &RowType) -> Result<(bool, bool)> {
        // SAFETY: the parts are the aligned copies that `push_rows` made, of rows of this type and
        // of the values that the new one points to, in column order.
        unsafe {
            let [old, new] = [&mut self.old, &mut self.new].map(|fields| {
                let bytes = take_part(parts);
                (!bytes.is_empty())
                    .then(|| {
                        Tuple::new(bytes.as_mut_ptr().cast(), bytes.len() as u32, row_type.columns)
                    })
                    .inspect(|tuple| fields.fill(*tuple))
            });
            if new.is_some_and(Tuple::has_external_values) {
                for (position, pointer) in self.new.external(row_type.columns) {
                    if u32::from((*pointer).va_tag) == VARTAG_INDIRECT {
                        // Staying indirect lets a row's values add up to more than a tuple holds.
                        let value = take_part(parts).as_ptr();
                        (*pointer).va_data.as_mut_ptr().cast::<*const u8>().write_unaligned(value);
                    } else if old.is_some() && !self.old.nulls[position] {
                        // An unchanged TOASTed value is in the WAL only as part of the old image.
                        self.new.datums[position] = self.old.datums[position];
                    } else {
                        return Err(Error::internal("a TOASTed value is missing from the WAL"));
                    }
                }
            }
            Ok((old.is_some(), new.is_some()))
        }
    }
}
