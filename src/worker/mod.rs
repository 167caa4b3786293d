//! What moves changes from the readers to the store: background workers for log-based sets, and
//! the end of the writing transaction itself for synchronous ones.
//!
//! The launcher is connected to no database. It sends a short-lived supervisor into each that may
//! need attention, which starts that database's capture workers and drops its leftover slots, and
//! from time to time a housekeeper, which purges.

pub mod adoption;
mod applying;
mod capture;
mod commit;
mod consuming;
mod delivery;
mod duty;
mod eviction;
mod gap;
mod housekeeper;
mod launcher;
mod loader;
mod local;
mod notifications;
pub mod one_pass;
mod parking;
pub mod prerequisites;
mod propagating;
pub mod remote;
mod reservations;
pub mod scans;
pub mod shared;
mod supervisor;
pub mod synchronous;
pub mod waiting;

use serde::{Deserialize, Serialize};

use crate::pg::{self, Oid, Result, process, setting};
use crate::store::segments::Growth;

#[derive(Serialize, Deserialize)]
enum Job {
    Launch,
    Supervise { database: Oid },
    Capture { database: Oid, set: i32, slot_id: i64 },
    Apply { database: Oid, set: i32, index: usize },
    Propagate { database: Oid, set: i32 },
    KeepHouse { database: Oid, purge: bool },
    CleanUp { database: Oid },
    Reserve { database: Oid },
    Load { database: Oid, set: i32 },
    Tend { database: Oid, growth: Growth },
    Pass { database: Oid, set: i32 },
}

process::export_job!(Job);

impl process::Job for Job {
    fn kind(&self) -> &'static str {
        match self {
            Self::Launch => "pg_cdc launcher",
            Self::Supervise { .. } | Self::Pass { .. } => "pg_cdc supervisor",
            Self::CleanUp { .. } | Self::Reserve { .. } => "pg_cdc slot keeper",
            Self::Load { .. } => "pg_cdc loader",
            Self::Apply { .. } => "pg_cdc apply",
            Self::Propagate { .. } => "pg_cdc propagation",
            Self::Capture { .. } => "pg_cdc capture",
            Self::KeepHouse { .. } | Self::Tend { .. } => "pg_cdc housekeeper",
        }
    }

    fn database(&self) -> Option<Oid> {
        match *self {
            Self::Launch => None,
            Self::Supervise { database }
            | Self::Capture { database, .. }
            | Self::Apply { database, .. }
            | Self::Propagate { database, .. }
            | Self::Load { database, .. }
            | Self::Pass { database, .. }
            | Self::CleanUp { database }
            | Self::Reserve { database }
            | Self::KeepHouse { database, .. }
            | Self::Tend { database, .. } => Some(database),
        }
    }

    fn run(self) -> Result<()> {
        override_session_defaults();
        match self {
            Self::Launch => launcher::run(),
            Self::Supervise { .. } => supervisor::run(),
            Self::CleanUp { .. } => remote::cleanup::run(),
            Self::Reserve { .. } => reservations::create_slots(),
            Self::Apply { set, index, .. } => consuming::apply(set, index),
            Self::Propagate { set, .. } => consuming::propagate(set),
            Self::Load { set, .. } => loader::run(set),
            Self::Pass { set, .. } => one_pass::begin(set),
            Self::Capture { set, slot_id, .. } => capture::run(set, slot_id),
            Self::KeepHouse { purge, .. } => housekeeper::run(purge),
            Self::Tend { growth, .. } => {
                housekeeper::tend([growth]);
                Ok(())
            }
        }
    }
}

/// A database's owner can give it defaults that are meant for sessions.
fn override_session_defaults() {
    for (name, value) in [
        (c"search_path", "pg_catalog, pg_temp"),
        (c"default_transaction_isolation", "read committed"),
        (c"default_transaction_read_only", "off"),
        (c"lock_timeout", "0"),
        (c"transaction_timeout", "0"),
        (c"jit", "off"),
        (c"client_encoding", &pg::wire::Encoding::here().name()),
        (c"lc_monetary", "C"),
        // What a worker loses in a crash it does again, and it must not wait for a standby.
        (c"synchronous_commit", "off"),
    ] {
        if setting::get(name).is_some() {
            setting::set_for_process(name, value);
        }
    }
}

pub fn install() -> Result<()> {
    commit::install();
    pg::database::on_claim(eviction::clear);
    if process::is_preloading() {
        pg::shmem::request::<shared::Area>();
        process::register(&Job::Launch)?;
    }
    Ok(())
}
