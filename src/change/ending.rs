//! What is logged after the changes that it is about, so that sessions without it pay nothing.

use serde::{Deserialize, Serialize};

use super::lcr::{DdlLcr, Stamp};
use crate::pg::Oid;

#[derive(Clone, Serialize, Deserialize)]
pub enum Ending {
    /// That of the changes since the last of these.
    Tag(Option<Vec<u8>>),
    /// The same.
    Stamp(Stamp),
    /// The whole transaction is tracked under this label.
    Label(String),
    /// A table that was made with its rows. The statement comes before the first of them.
    Creation(Oid, Box<DdlLcr>),
}
