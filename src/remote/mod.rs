//! Other servers: reaching one, asking about its tables, and what we put there and take away.

mod link;
pub mod publication;
pub mod slots;
pub mod snapshot;
pub mod table;

pub use link::{LONGEST_SILENCE, Link, Server};
