//! Readers turn what happens to source tables into spooled transactions.

pub mod local;
pub mod notes;
pub mod shapes;
mod spool;
pub mod trigger;

pub use spool::Spool;
