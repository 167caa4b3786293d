//! Change tables: their layout, and writing, reading and purging them.

pub mod cleanup;
pub mod commits;
pub mod definition;
pub mod follow;
pub mod footing;
pub mod functions;
pub mod layout;
pub mod limits;
pub mod load;
pub mod locking;
pub mod net;
mod output;
pub mod positions;
pub mod purge;
pub mod quota;
pub mod rights;
mod route;
pub mod rows;
pub mod segments;
mod target;
pub mod triggers;
pub mod views;
pub mod writer;

use crate::pg::spi::{self, Sees, Sql};
use crate::pg::{Error, Local, Oid, Result, relation, role, setting};

pub use output::forget as forget_outputs;
pub use target::Target;

static RUNS_OWN_DDL: Local<bool> = Local::new(false);

/// Whether the DDL now running is ours, which our event triggers let through.
pub fn runs_own_ddl() -> bool {
    RUNS_OWN_DDL.get()
}

/// Runs DDL as `role`. Even reading a table's definition can run its owner's code, so DDL on a
/// user's table never runs with more rights than theirs.
pub fn run_ddl(role: Oid, sql: &str) -> Result<()> {
    struct Restore(bool);

    impl Drop for Restore {
        fn drop(&mut self) {
            RUNS_OWN_DDL.replace(self.0);
        }
    }

    let _restore = Restore(RUNS_OWN_DDL.replace(true));
    // Users' event triggers are not written for a pinned search_path, nor for our upkeep.
    setting::with(&[(c"session_replication_role", "replica")], || {
        role::run_as(role, || spi::query::<()>(Sees::Transaction, Sql::Built(sql), &[]).map(drop))
    })
}

pub fn owner_of(table: Oid) -> Result<Oid> {
    relation::owner_of(table).ok_or_else(|| gone(table))
}

fn gone(table: Oid) -> Error {
    Error::new(
        crate::pg::SqlState::ERRCODE_UNDEFINED_TABLE,
        format!("relation with OID {} has been dropped", table.to_u32()),
    )
}

fn open(table: Oid) -> Result<relation::Relation> {
    relation::Relation::open(table).ok_or_else(|| gone(table))
}
