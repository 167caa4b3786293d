//! Drives pg_cdc from outside, as a client of throw-away clusters.
//!
//! Capture only sees committed transactions, and many of its promises are about crashes, so it
//! cannot be tested from inside a backend. Helpers panic on whatever they do not expect; those
//! named `try_*` return the error instead.
//!
//! Environment variables say what to test. The Makefile sets them.
//!
//! - `PG_CONFIG`: the server's `pg_config`; by default, the one on `PATH`.
//! - `PG_CDC_STAGE`: where `make stage` put the extension; by default `target/stage/pg<major>`.
//! - `PG_CDC_PREVIOUS_STAGE`: the same for the previous release, if there is one.
//! - `OTHER_PG_CONFIG`: another major version, for the tests that are otherwise ignored.

mod cdc;
mod cluster;
pub mod cookbook;
mod installation;
pub mod pgbench;
mod process;
mod release;
mod repeat;
mod session;
mod wait;

pub use cluster::{Cluster, ClusterBuilder, DATABASE, SUPERUSER};
pub use installation::server_major;
pub use postgres::error::SqlState;
pub use process::{Background, Frozen, private_memory_kb};
pub use release::Release;
pub use repeat::repeat_through_crashes;
pub use session::{Report, Session, literal};
pub use wait::{DEADLINE, wait_for, wait_until};
