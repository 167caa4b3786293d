//! Readers turn what happens to source tables into spooled transactions.

pub mod local;
pub mod notes;
mod queue;
pub mod record;
pub mod remote;
pub mod shapes;
mod spool;
pub mod tags;
pub mod trigger;

pub use queue::{Queue, Transaction};
pub use spool::Spool;
