//! `remove_streams_configuration`.

use super::access::{self, arguments, is_true};
use super::{aqadm, maintain, processes, resolution, rule_adm};
use crate::apply::tuning;
use crate::catalog::processes::{self as catalog, Kind, Process};
use crate::catalog::{applying, paths, queues, rules};
use crate::pg::call::Call;
use crate::pg::text::{QualifiedName, quote_identifier, quote_literal};
use crate::pg::{Error, Result, SqlState, role, xact};
use crate::propagation::Destination;

fn own() -> Result<Vec<Process>> {
    Ok(catalog::all()?.into_iter().filter(|process| role::acts_for(process.user)).collect())
}

fn remove(process: &Process) -> Result<()> {
    processes::lock(process)?;
    applying::errors(process.id)?.into_iter().try_for_each(applying::remove)?;
    processes::remove(process, true)
}

/// Removes what leads to another database and from it, and the captures that only it had a use for.
fn remove_peer(name: &str) -> Result<()> {
    let inbound = paths::all_inbound()?;
    let is_fed_by_it = |queue: i32| {
        let mut sources = inbound.iter().filter(|one| one.queue_id == queue).peekable();
        sources.peek().is_some() && sources.all(|one| one.source_database == name)
    };
    for process in own()? {
        let leads_there =
            process.address().is_ok_and(|address| address.database.as_deref() == Some(name));
        if leads_there || process.kind == Kind::Apply && is_fed_by_it(process.queue_id) {
            remove(&process)?;
        }
        let left = catalog::of_queue(process.queue_id)?;
        if leads_there
            && left.iter().all(|other| other.kind == Kind::Capture && role::acts_for(other.user))
        {
            left.iter().try_for_each(remove)?;
        }
    }
    tuning::set_floor(
        name,
        &QualifiedName { schema: String::new(), name: String::new() },
        None,
        true,
    )?;
    if own()?.iter().any(|process| process.kind == Kind::Apply) {
        Ok(())
    } else {
        resolution::remove_all()
    }
}

fn remove_all() -> Result<()> {
    own()?.iter().try_for_each(remove)?;
    for set in rules::sets_by(role::current())? {
        if rule_adm::users_of(set)?.is_empty() {
            rule_adm::remove_set(set, true)?;
        }
    }
    rules::delete_unused_by(role::current())?;
    resolution::remove_all()?;
    applying::remove_settings(role::current())
}

pub fn run(call: &Call) -> Result<()> {
    let peer = access::database_name(arguments(call), "other_database")?;
    let mut maintained =
        if is_true(arguments(call), "at_destinations")? { own()? } else { Vec::new() };
    maintained.retain(|one| {
        one.address().is_ok_and(|to| to.is_maintained && (peer.is_none() || peer == to.database))
    });
    if !maintained.is_empty() && xact::is_in_block() {
        return Err(Error::new(
            SqlState::ERRCODE_ACTIVE_SQL_TRANSACTION,
            "what is removed at a destination cannot be rolled back",
        )
        .hint("Make the call outside a transaction block, or pass at_destinations => false."));
    }
    peer.as_deref().map_or_else(remove_all, remove_peer)?;
    for queue in queues::with_comment(maintain::MARK)? {
        if role::acts_for(crate::queue::get(queue)?.owner) && catalog::of_queue(queue)?.is_empty() {
            aqadm::tear_down(&*crate::queue::open(queue, crate::queue::ALTERING)?, false, true)?;
        }
    }
    let name = quote_literal(&quote_identifier(&paths::global_name()?));
    let sql = format!(
        "SELECT cdc_streams_adm.remove_streams_configuration({name}, at_destinations => false)"
    );
    for process in &maintained {
        if let Err(cause) = xact::attempt(|| Destination::of(process)?.server()?.run(&sql)) {
            Error::remark(format!("the other end of {process} is left as it is"))
                .detail(cause.with_remedy())
                .hint(format!("Run there: {sql};"))
                .warn();
        }
    }
    Ok(())
}
