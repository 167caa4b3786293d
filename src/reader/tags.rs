//! A session's tag, which marks its changes so that rules can tell them from others.
//!
//! The log gets a note when a tag ends, for the changes since the note before. That needs no trigger
//! to see a transaction's first change, and costs those without a tag nothing.

use super::notes;
use crate::change::Ending;
use crate::pg::{Result, setting, text};
use crate::settings;

pub fn current() -> Option<Vec<u8>> {
    let text = settings::tag()?;
    let pairs = text
        .as_bytes()
        .chunks(2)
        .map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok());
    pairs.collect()
}

/// A rollback undoes it, as it does the note.
pub fn set(tag: Option<&[u8]>) -> Result<()> {
    let former = current();
    if former.as_deref() != tag {
        notes::end(Ending::Tag(former))?;
        setting::set_for_process(c"pg_cdc.tag", &text::to_hex(tag.unwrap_or_default()));
    }
    Ok(())
}

pub fn end_transaction() -> Result<()> {
    current().map_or(Ok(()), |tag| notes::end(Ending::Tag(Some(tag))))
}
