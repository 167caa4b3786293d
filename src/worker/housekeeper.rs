//! Closes full segments and runs the automatic purge in one database, and exits.

use crate::catalog::{self, tables};
use crate::pg::{Result, error, process, relation, xact};
use crate::settings;
use crate::store::{purge, segments};

pub fn run(purge: bool) -> Result<()> {
    let all = xact::run(|| if catalog::is_installed() { tables::all() } else { Ok(Vec::new()) })?;
    for table in all {
        let kept = error::catch(|| {
            xact::run(|| {
                process::report_activity(&format!("tending {}", relation::display(table.relation)));
                settings::with_lock_timeout(|| {
                    if purge {
                        purge::by_retention(table.id)?;
                    }
                    segments::roll_if_full(table.id)
                })
            })
        });
        // One table's trouble must not keep the others from being purged.
        if let Err(error) = kept {
            xact::abort();
            error
                .detail(format!("While purging the change table with publication id {}.", table.id))
                .warn();
        }
    }
    Ok(())
}

pub fn tend(growth: segments::Growth) -> Result<()> {
    xact::run(|| settings::with_lock_timeout(|| segments::tend(growth)))
}
