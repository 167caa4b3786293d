//! `cdc_capture_adm`, and what else a staging database asks of this one as its source.

use super::sources;
use crate::arguments::{Arguments, Family};
use crate::catalog::serving;
use crate::pg::call::Call;
use crate::pg::datum::Numeric;
use crate::pg::text::{QualifiedName, quote_identifier};
use crate::pg::{Error, Oid, Result, SqlState, relation, role, wal};
use crate::settings;
use crate::store::{self, footing, run_ddl};
use crate::worker::prerequisites;

/// Whoever can create a slot can hold WAL and read all of it anyway.
fn check_replication() -> Result<()> {
    match role::may_replicate() {
        true => Ok(()),
        false => Err(Error::denied("only a role with the REPLICATION attribute can do this").hint(
            format!(
                "Have a superuser run: ALTER ROLE {} REPLICATION;",
                role::quoted_name(role::current())
            ),
        )),
    }
}

/// A worker makes the slot after the commit, since it must not start before its publication.
pub fn build(_: &Call) -> Result<Numeric> {
    check_replication()?;
    prerequisites::check_reservable()?;
    let taken = serving::reservations()?.last().map_or(0, |last| last.first_scn);
    let first_scn = (wal::end().0 as i64).max(taken + 1);
    let name = format!("{}{first_scn}", serving::name_prefix());
    let generated =
        if cfg!(feature = "pg18") { ", publish_generated_columns = stored" } else { "" };
    let create =
        format!("CREATE PUBLICATION {name} WITH (publish_via_partition_root = true{generated})");
    run_ddl(role::BOOTSTRAP_SUPERUSER, &create)?;
    serving::reserve(first_scn, &name, settings::reservation_timeout().as_secs() as i64)?;
    Ok(Numeric(first_scn.to_string()))
}

fn lock(source: Oid) -> Result<()> {
    let mode = footing::lock_needed(source, false)?;
    footing::with_lock_timeout(source, || relation::lock_tree(source, mode))?;
    footing::lock_needed(source, false).map(drop)
}

pub fn check_logging(arguments: Arguments) -> Result<()> {
    let levels = [("KEYS", false), ("ALL", false), ("NONE", true)];
    if arguments.keyword("supplemental_logging", &levels, 31409)? == Some(true) {
        Error::remark("supplemental_logging has no effect: whole rows are always logged").notice();
    }
    Ok(())
}

pub fn prepare_table(call: &Call) -> Result<()> {
    let arguments = Arguments::new(call, Family::Table);
    let (schema, name) = arguments.qualified_name("table_name")?;
    check_logging(arguments)?;
    let schema = arguments.required("table_name", schema.or_else(relation::current_schema))?;
    let source = sources::find(&QualifiedName { schema, name })?;
    let free = serving::reservations()?
        .into_iter()
        .rfind(|one| one.claimed_by.is_none() && one.seconds_left > 0);
    if free.is_none() && relation::has_extension(c"pg_cdc_streams") {
        // A capture's rules do the rest.
        return footing::lock_needed(source, false).and_then(|_| super::coverage::review_own());
    }
    if !role::acts_for(store::owner_of(source)?) {
        return Err(Error::denied(format!("must be owner of table {}", relation::display(source)))
            .hint("Have its owner make this call."));
    }
    let reservation = free.ok_or_else(|| {
        Error::wrong_state("no position is reserved").hint("Call cdc_capture_adm.build first.")
    })?;
    lock(source)?;
    if !serving::is_published(source, &reservation.name)? {
        let add = format!(
            "ALTER PUBLICATION {} ADD TABLE {}",
            quote_identifier(&reservation.name),
            relation::display(source)
        );
        run_ddl(role::BOOTSTRAP_SUPERUSER, &add)?;
    }
    // Nobody knows yet which control columns the change table will have.
    serving::serve(source, &reservation.name, true)?;
    sources::adopt(source)
}

pub fn claim_reservation(call: &Call) -> Result<()> {
    check_replication()?;
    let first_scn = call.get("first_scn")?.unwrap_or_default();
    let name = serving::claim(first_scn, &call.get::<String>("claimant")?.unwrap_or_default())?
        .ok_or_else(|| {
            Error::new(
                SqlState::ERRCODE_UNDEFINED_OBJECT,
                format!("the reservation at {first_scn} has expired, or is another's"),
            )
            .oracle(31497)
        })?;
    let give = format!(
        "ALTER PUBLICATION {} OWNER TO {}",
        quote_identifier(&name),
        role::quoted_name(role::current())
    );
    run_ddl(role::BOOTSTRAP_SUPERUSER, &give)
}

/// Has a published table treated as a source: its DDL is reported, and its footing defended.
pub fn serve(call: &Call) -> Result<()> {
    check_replication()?;
    let (source, publication) = (
        call.get("source")?.unwrap_or(Oid::INVALID),
        call.get::<String>("publication")?.unwrap_or_default(),
    );
    if !serving::is_published(source, &publication)? {
        return Err(Error::wrong_state(format!(
            "table {} is not in publication \"{publication}\"",
            relation::display(source)
        )));
    }
    lock(source)?;
    serving::serve(source, &publication, call.get("needs_notes")?.unwrap_or(false))?;
    sources::adopt(source)
}

pub fn message_token(_: &Call) -> Result<String> {
    check_replication()?;
    serving::token()
}
