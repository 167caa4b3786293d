//! Which of its source's tables a set reads.

use crate::catalog::remote::{self, RemoteTable};
use crate::catalog::sets::ChangeSet;
use crate::catalog::{downstream, processes};
use crate::change::layout::Layout;
use crate::pg::text::QualifiedName;
use crate::pg::{Oid, Result, relation};
use crate::remote::Server;
use crate::remote::publication::Steps;
use crate::remote::table::{self, Description};
use crate::rules::Client;

/// Checks that the set could publish the table.
pub fn check(set: &ChangeSet, server: &mut Server, table: &Description) -> Result<()> {
    let has_extension = server.has_extension()?;
    table.check_capturable(&server.label, has_extension)?;
    Steps::plan(server, set.publication.as_deref().unwrap_or_default(), table)?
        .check_allowed(server, table)
}

/// What the set knows of a table that it has yet to publish.
pub fn unpublished(
    set: &ChangeSet,
    name: &QualifiedName,
    table: &Description,
) -> Result<RemoteTable> {
    Ok(RemoteTable {
        oid: table.oid,
        first_name: name.clone(),
        is_displaced: false,
        membership: None,
        key: table.key_columns.clone(),
        key_since: None,
        has_deferrable_key: table.has_deferrable_key,
        layout: Layout::new(name.clone(), table.columns.clone()),
        identities: remote::former_identities(set, table.oid)?,
        has_notes: None,
    })
}

/// The tables that a downstream capture's rules may take.
pub fn wanted(capture: &Client, server: &mut Server) -> Result<Vec<(Oid, QualifiedName)>> {
    let mut wanted = Vec::new();
    for (table, name) in table::all(server)? {
        if !relation::is_system_schema(&name.schema) && capture.may_take(&name)? {
            wanted.push((table, name));
        }
    }
    Ok(wanted)
}

/// Has a downstream capture read those of the tables that it does not. If they are `late`, they
/// get a marker for what they have had so far.
pub fn take_in(
    set: &ChangeSet,
    server: &mut Server,
    wanted: &[(Oid, QualifiedName)],
    late: bool,
) -> Result<()> {
    let current = downstream::tables(set.id)?;
    for (oid, name) in
        wanted.iter().filter(|(oid, _)| current.iter().all(|known| known.source != *oid))
    {
        let Some(table) = table::describe(server, *oid)? else { continue };
        check(set, server, &table).map_err(|cause| {
            cause.detail(format!(
                "The rules of capture \"{}\" take table {name}; a negative rule can leave it out.",
                set.name
            ))
        })?;
        if remote::find_table(set.id, *oid)?.is_none() {
            let membership = late.then(String::new);
            remote::save_table(
                set.id,
                &RemoteTable { membership, ..unpublished(set, name, &table)? },
            )?;
        }
        downstream::add(set.id, *oid)?;
    }
    Ok(())
}

/// Looks for tables that have come under a downstream capture's rules.
pub(super) fn follow(set: &ChangeSet, server: &mut Server) -> Result<()> {
    let Some(capture) = processes::find_by_id(set.id)? else { return Ok(()) };
    let wanted = wanted(&Client::load(capture)?, server)?;
    take_in(set, server, &wanted, true)
}
