//! Parcels: transactions in a compact form that any server can read, for an apply or a propagation.
//!
//! A parcel is one part with many transactions, or one transaction in many parts. A part is
//! compressed, and describes itself. An item is a length and as many bytes, or a negative length.
//!
//! | Thing | Made of |
//! |---|---|
//! | Part | The encoding's name, whether it has full messages, a count of forms, the forms, and fragments |
//! | Form | A [`Form`] in JSON |
//! | Fragment | Its transaction's database, id, SCN and time, and its entries as one item |
//! | Entry | A letter, and then a message in JSON, the next row's header in JSON, or a row |
//! | Row | Its form's number, its own, and then its old values, its new ones or both |

mod packer;
mod unpacker;

use serde::{Deserialize, Serialize};

pub use self::packer::{Packer, PartBuilder};
pub use self::unpacker::{Part, Unpacker};
use crate::change::lcr::RowLcr;
use crate::pg::types::Type;
use crate::pg::{Error, Result, SqlState};

/// Rows that one transaction updates again and again cannot be pruned, and get slow to find.
pub const MOST_TRANSACTIONS: usize = 128;
/// A part is closed once it has this many bytes.
pub const PART_SIZE: usize = 256 * 1024;

const FULL: u8 = b'F';
const HEADER: u8 = b'H';
const ROW: u8 = b'R';

const NULL: i32 = -1;
const UNCHANGED: i32 = -2;

/// An outline, and the types that its values travel in: their own in binary, or else `text`.
#[derive(Serialize, Deserialize)]
struct Form {
    lcr: RowLcr,
    types: Vec<Type>,
}

pub fn damaged() -> Error {
    Error::new(SqlState::ERRCODE_DATA_CORRUPTED, "a parcel of changes is damaged")
}

pub fn compress(bytes: &[u8]) -> Result<Vec<u8>> {
    const LARGEST_VALUE: usize = 1000 << 20;
    let fits = |bytes: &[u8]| bytes.len() <= LARGEST_VALUE;
    let compressed =
        (bytes.len() <= i32::MAX as usize).then(|| lz4_flex::block::compress_prepend_size(bytes));
    compressed.filter(|compressed| fits(compressed)).ok_or_else(|| {
        Error::new(SqlState::ERRCODE_PROGRAM_LIMIT_EXCEEDED, "a message is too large to be stored")
            .hint("Leave its table or its largest column out, with a rule or a transformation.")
    })
}

pub fn decompress(bytes: &[u8]) -> Result<Vec<u8>> {
    // LZ4 cannot do better than this, so a few bytes cannot ask for much memory.
    const BEST_RATIO: usize = 256;
    let (size, rest) = bytes.split_first_chunk().ok_or_else(damaged)?;
    let size =
        Some(u32::from_le_bytes(*size) as usize).filter(|size| size / BEST_RATIO <= rest.len());
    lz4_flex::block::decompress(rest, size.ok_or_else(damaged)?).map_err(|_| damaged())
}
