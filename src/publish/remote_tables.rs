//! The publisher's side of a change table whose source is on another server. It only looks: the
//! set's worker changes the source, after the commit.

use super::change_sources;
use super::tables::{Request, Selection};
use crate::catalog::remote::{self, ChangeSource};
use crate::catalog::sets::{self, ChangeSet};
use crate::catalog::{downstream, tables};
use crate::pg::lock::Mode;
use crate::pg::spi::Sees;
use crate::pg::text::QualifiedName;
use crate::pg::{Error, Oid, Result, xact};
use crate::remote::table::{self, Description};
use crate::remote::{Link, Server};
use crate::rules::Client;
use crate::store::layout::Control;
use crate::subscribe::lookup;
use crate::worker::prerequisites;
use crate::worker::remote::coverage;

/// Checks a request for a new change table, and returns its source with what it selects. The
/// request's own `source` is not used.
pub fn add(
    set: &mut ChangeSet,
    name: &QualifiedName,
    request: &Request,
) -> Result<(Oid, Selection)> {
    prerequisites::check_preloaded()?;
    let mut server = Link::to_primary(&remote::source_of(set)?)?.connect()?;
    let table = table::find(&mut server, name)?;
    if set.slot_id.is_none() {
        claim_slot(set, &mut server)?;
    }
    let publication = set.publication.clone().unwrap_or_default();
    let others: Vec<_> =
        tables::in_set(set.id)?.iter().filter_map(|other| other.remote_source).collect();
    let relatives = table.members.iter().map(|member| &member.oid).chain(&table.ancestors);
    if relatives.into_iter().any(|relative| *relative != table.oid && others.contains(relative)) {
        return Err(Error::unsupported(format!(
            "change set \"{}\" already has a partition of {name}, or a table that it is part of",
            set.name
        ))
        .oracle(31409)
        .hint("Capture the two in different change sets."));
    }
    let has_extension = server.has_extension()?;
    coverage::check(set, &mut server, &table)?;

    if !others.contains(&table.oid) {
        let has_run =
            set.is_enabled && sets::progress(set.id, Sees::Latest)?.slot_id == set.slot_id;
        if set.first_scn.is_some() && (has_run || !table.publications.contains(&publication)) {
            let reason = if has_run {
                "The set is already capturing."
            } else {
                "It was not prepared with cdc_capture_adm.prepare_table_instantiation."
            };
            Error::remark(format!("table {name} is not captured from first_scn, but from now"))
                .detail(reason)
                .warn();
        }
        remote::save_table(set.id, &coverage::unpublished(set, name, &table)?)?;
    }
    Ok((table.oid, select(set, &table, request, has_extension)?))
}

/// After a change to a downstream capture or its rules.
pub fn review(capture: &Client) -> Result<()> {
    let mut set = sets::lock(capture.process.id, Mode::Exclusive)?;
    let mut server = Link::to_primary(&remote::source_of(&set)?)?.connect()?;
    let wanted = coverage::wanted(capture, &mut server)?;
    if set.slot_id.is_none() && !wanted.is_empty() {
        claim_slot(&mut set, &mut server)?;
    }
    coverage::take_in(&set, &mut server, &wanted, false)?;
    for known in remote::tables(set.id)? {
        // One that has been dropped or renamed there may still have changes on their way.
        if wanted.iter().all(|(oid, _)| *oid != known.oid)
            && !capture.may_take(&known.layout.name)?
        {
            downstream::remove(set.id, known.oid)?;
        }
    }
    Ok(())
}

/// The same for columns that are added to a change table.
pub fn extend(set: &ChangeSet, request: &Request) -> Result<Selection> {
    let mut server = Link::to_primary(&remote::source_of(set)?)?.connect()?;
    let table = table::describe(&mut server, request.source)?
        .ok_or_else(|| lookup::no_such_source("of this change table"))?;
    let has_extension = server.has_extension()?;
    table.check_capturable(&server.label, has_extension)?;
    select(set, &table, request, has_extension)
}

fn select(
    set: &ChangeSet,
    table: &Description,
    request: &Request,
    has_extension: bool,
) -> Result<Selection> {
    let name = &table.name;
    if !has_extension
        && [Control::Username, Control::Context]
            .iter()
            .any(|control| request.controls.contains(control))
    {
        return Err(Error::unsupported("user_id and context need the extension at the source")
            .oracle(31409)
            .hint("Have a superuser run there: CREATE EXTENSION pg_cdc; or pass 'N' for both."));
    }
    let is_wanted = |column: &str| {
        request.list.as_ref().is_none_or(|list| list.iter().any(|item| item.name == column))
    };
    let is_sent = |column: &str| table.columns.iter().any(|sent| sent.name == column);
    if let Some((column, _)) =
        table.generated.iter().find(|(column, _)| is_wanted(column) && !is_sent(column))
    {
        return Err(Error::unsupported(format!(
            "the source cannot send generated column \"{column}\" of {name}"
        ))
        .detail("PostgreSQL publishes generated columns from version 18.")
        .oracle(31486)
        .hint("List the other columns in column_type_list."));
    }

    // The stream may have given a column another number than the catalog has.
    let known = remote::find_table(set.id, table.oid)?
        .map(|known| known.layout.columns)
        .unwrap_or_default();
    let mut sent = table.columns.clone();
    for column in &mut sent {
        column.number = known
            .iter()
            .find(|known| known.name == column.name)
            .map_or(column.number, |known| known.number);
        if column.own_type().is_none() && is_wanted(&column.name) {
            let (schema, type_name) = (&column.type_schema, &column.type_name);
            Error::remark(format!("column \"{}\" is kept as text, since its type {schema}.{type_name} has no counterpart here", column.name)).notice();
        }
    }
    let renumber = |number: &i16| {
        table
            .columns
            .iter()
            .zip(&sent)
            .find(|(column, _)| column.number == *number)
            .map(|(_, sent)| sent.number)
    };
    let key = table.key_columns.as_ref().and_then(|key| key.iter().map(renumber).collect());
    request.select_from(name, sent.iter().map(|column| column.here()).collect(), key)
}

/// The names of a publication and a slot.
fn own_names(set: &ChangeSet) -> Result<(String, String)> {
    let name = remote::name_at_source(&set.name)?;
    Ok((name.clone(), format!("{name}_{}", xact::top_id())))
}

/// Readies a set for a new slot after a gap. The source may be a new cluster, if pg_upgrade has made
/// it: then the tables still have their OIDs.
pub fn reconnect(set: &mut ChangeSet) -> Result<()> {
    remote::lock_sources(Mode::Exclusive);
    let source = remote::source_of(set)?;
    let mut server = Link { identity: None, ..Link::to_primary(&source)? }.connect()?;
    let identity = Some(server.identity()?);
    if identity != source.identity {
        for known in remote::tables(set.id)? {
            if table::find(&mut server, &known.layout.name)?.oid != known.oid {
                return Err(Error::wrong_state(format!(
                    "{} is not the database that the change source was made for",
                    server.label
                ))
                .oracle(31485)
                .hint("Create a new change source, and change tables with an initial load."));
            }
        }
        remote::update_source(&ChangeSource { identity, ..source })?;
    }
    if set.remote_slot.is_none() {
        (set.publication, set.remote_slot) = Some(own_names(set)?).unzip();
    }
    set.first_scn = None;
    Ok(())
}

/// Names the set's slot and publication. The first set on a source gets those of its reservation.
fn claim_slot(set: &mut ChangeSet, server: &mut Server) -> Result<()> {
    remote::lock_sources(Mode::Exclusive);
    let source = remote::source_of(set)?;
    let slot_id = xact::top_id() as i64;
    set.first_scn = source.first_scn.filter(|_| !source.is_claimed);
    let (publication, slot) = match set.first_scn {
        Some(first_scn) => {
            remote::update_source(&ChangeSource { is_claimed: true, ..source })?;
            let name = change_sources::reservation(server, first_scn)?;
            (name.clone(), name)
        }
        None => {
            if source.first_scn.is_some() {
                Error::remark(format!("change set \"{}\" does not start from first_scn, which another set has taken", set.name))
                    .hint("Reserve another position, and give it with cdc_publish.alter_autolog_change_source.")
                    .warn();
            }
            own_names(set)?
        }
    };
    (set.slot_id, set.publication, set.remote_slot) =
        (Some(slot_id), Some(publication), Some(slot));
    sets::update(set)
}
