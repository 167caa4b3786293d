//! Creating, altering and dropping change sources. The two on this database are predefined.

use crate::arguments::{Arguments, Family};
use crate::catalog::remote::{self, ChangeSource, Kind};
use crate::catalog::sets;
use crate::pg::call::Call;
use crate::pg::lock::Mode;
use crate::pg::text::quote_literal;
use crate::pg::{Error, Oid, Result, SqlState, link, role};
use crate::remote::{Link, Server};

pub fn find(name: &str) -> Result<ChangeSource> {
    remote::find_source(name)?.ok_or_else(|| {
        Error::new(SqlState::ERRCODE_UNDEFINED_OBJECT, format!("change source \"{name}\" does not exist"))
            .oracle(31401)
            .hint("Use hotlog_source for log-based capture, or sync_source for synchronous capture, or create one for another server.")
    })
}

/// A remote source lends its publisher's connection, so it is theirs alone.
pub fn check_publisher(source: &ChangeSource) -> Result<()> {
    match source.publisher.filter(|publisher| !role::acts_for(*publisher)) {
        None => Ok(()),
        Some(publisher) => Err(Error::denied(format!(
            "must be the publisher of change source \"{}\"",
            source.name
        ))
        .hint(format!(
            "Act as role {}, or create a change source of your own.",
            role::quoted_name(publisher)
        ))),
    }
}

fn lock_own(arguments: Arguments) -> Result<ChangeSource> {
    let name = arguments.name("change_source_name")?;
    if find(&name).and_then(|source| check_publisher(&source).map(|()| source))?.publisher.is_none()
    {
        return Err(Error::unsupported(format!(
            "change source \"{name}\" is predefined, and cannot be altered or dropped"
        ))
        .oracle(31504)
        .hint("Alter or drop its change sets instead."));
    }
    remote::lock_sources(Mode::Exclusive);
    find(&name)
}

fn describe(arguments: Arguments, kind: Kind) -> Result<ChangeSource> {
    link::hide_statement();
    let (name, description) = (arguments.name("change_source_name")?, arguments.description()?);
    let given = arguments.required("source_database", arguments.text("source_database")?)?;
    Ok(ChangeSource { description, ..draft(name, kind, given, role::current()) })
}

pub fn draft(name: String, kind: Kind, given: String, publisher: Oid) -> ChangeSource {
    let label = Link { given: given.clone(), role: publisher, identity: None }.label();
    ChangeSource {
        name,
        description: None,
        kind,
        publisher: Some(publisher),
        link: Some(given),
        standby: None,
        label: Some(label),
        identity: None,
        first_scn: None,
        is_claimed: false,
        is_enabled: kind != Kind::Distributed,
    }
}

pub fn create(source: &ChangeSource) -> Result<()> {
    let duplicate = || {
        Error::new(
            SqlState::ERRCODE_DUPLICATE_OBJECT,
            format!("change source \"{}\" already exists", source.name),
        )
        .oracle(31436)
        .hint("Choose another name.")
    };
    if remote::find_source(&source.name)?.is_some() {
        return Err(duplicate());
    }
    let mut server = Link::to_primary(source)?.connect()?;
    let (identity, database): (_, String) =
        (server.identity()?, server.value("current_database()")?);
    let refuse = |problem: &str, oracle, hint: &str| {
        Err(Error::wrong_state(format!(
            "{} {problem}",
            source.label.as_deref().unwrap_or_default()
        ))
        .oracle(oracle)
        .hint(hint))
    };
    let started: String = server.value("extract(epoch FROM pg_postmaster_start_time())::text")?;
    if remote::is_this_database(&started, &database)? {
        return refuse("is this database", 31480, "Use hotlog_source.");
    }
    if server.value("pg_is_in_recovery()")? {
        return refuse(
            "is a standby",
            31485,
            "Name its primary, and for an AutoLog source the standby as standby_database.",
        );
    }
    if server.value("current_setting('wal_level') <> 'logical'")? {
        return refuse(
            "needs wal_level = logical",
            31485,
            "Have a superuser run there: ALTER SYSTEM SET wal_level = logical; and restart it.",
        );
    }
    if let Some(standby) = Link::to_standby(source) {
        check_standby(&mut server, &standby, &identity, source.kind)?;
    }
    check_first_scn(&mut server, source.first_scn)?;
    let is_new =
        remote::insert_source(&ChangeSource { identity: Some(identity), ..source.clone() })?;
    is_new.then_some(()).ok_or_else(duplicate)
}

fn check_standby(primary: &mut Server, standby: &Link, identity: &str, kind: Kind) -> Result<()> {
    const OLDEST_DECODING_STANDBY: u32 = 16;
    if primary.version < OLDEST_DECODING_STANDBY {
        return Err(Error::unsupported(format!(
            "a standby of PostgreSQL {} cannot decode",
            primary.version
        ))
        .oracle(31484)
        .hint("Leave standby_database out, or upgrade the source to version 16."));
    }
    let mut standby = standby.connect()?;
    if standby.identity()? != identity || !standby.value::<bool>("pg_is_in_recovery()")? {
        return Err(Error::wrong_state(format!(
            "{} is not a standby of {}",
            standby.label, primary.label
        ))
        .oracle(31485)
        .hint("Name the same database on a physical standby."));
    }
    let needed = ["pg_log_standby_snapshot()", "pg_switch_wal()"];
    for function in &needed[..if kind == Kind::AutoLog { 2 } else { 1 }] {
        if !primary.value::<bool>(&format!(
            "has_function_privilege({}, 'EXECUTE')",
            quote_literal(function)
        ))? {
            let role: String = primary.value("quote_ident(current_user)")?;
            return Err(Error::denied(format!(
                "role {role} may not call {function} at {}",
                primary.label
            ))
            .detail("Creating a slot on the standby takes it.")
            .hint(format!(
                "Have a superuser run there: GRANT EXECUTE ON FUNCTION {function} TO {role};"
            )));
        }
    }
    Ok(())
}

/// Returns the name of the reservation at `first_scn`, which must be free.
pub fn reservation(server: &mut Server, first_scn: i64) -> Result<String> {
    let free = format!(
        "(SELECT slot_name FROM cdc_monitor.reservations WHERE first_scn = {first_scn} AND state = 'reserved')"
    );
    let name: Option<String> = if server.has_extension()? { server.value(&free)? } else { None };
    name.ok_or_else(|| {
        Error::invalid(format!("first_scn {first_scn} is not a position that is reserved at {}", server.label))
            .oracle(31497)
            .hint("Pass what cdc_capture_adm.build() has returned there, or NULL to capture from each change table's creation.")
    })
}

fn check_first_scn(server: &mut Server, first_scn: Option<i64>) -> Result<()> {
    first_scn.map(|first_scn| reservation(server, first_scn)).transpose().map(drop)
}

pub fn create_hotlog(call: &Call) -> Result<()> {
    create(&describe(Arguments::new(call, Family::Set), Kind::Distributed)?)
}

pub fn create_autolog(call: &Call) -> Result<()> {
    let arguments = Arguments::new(call, Family::Set);
    let mut source = describe(arguments, Kind::AutoLog)?;
    if arguments.is_on("online_log")? {
        source.kind = Kind::AutoLogOnline;
    }
    source.first_scn = arguments.whole_number("first_scn", i64::MAX, 31497)?;
    source.standby = arguments.text("standby_database")?;
    create(&source)
}

/// Returns whether the call changes the description.
fn alter_description(arguments: Arguments, source: &mut ChangeSource) -> Result<bool> {
    let change = arguments.new_description()?;
    Ok(change.map(|description| source.description = description).is_some())
}

fn wrong_kind(source: &ChangeSource, wanted: &str, oracle: u32, other_call: &str) -> Error {
    Error::new(
        SqlState::ERRCODE_WRONG_OBJECT_TYPE,
        format!("change source \"{}\" is not {wanted} source", source.name),
    )
    .oracle(oracle)
    .hint(format!("Use cdc_publish.{other_call}."))
}

pub fn alter_hotlog(call: &Call) -> Result<()> {
    let arguments = Arguments::new(call, Family::Set);
    let mut source = lock_own(arguments)?;
    if source.kind != Kind::Distributed {
        return Err(wrong_kind(&source, "a HotLog", 31481, "alter_autolog_change_source"));
    }
    let enable = arguments.flag("enable_source")?;
    if !alter_description(arguments, &mut source)? && enable.is_none() {
        return Err(Error::invalid(format!(
            "nothing to change in change source \"{}\"",
            source.name
        ))
        .oracle(31455)
        .hint("Pass description, remove_description or enable_source."));
    }
    remote::update_source(&ChangeSource {
        is_enabled: enable.unwrap_or(source.is_enabled),
        ..source
    })
}

pub fn alter_autolog(call: &Call) -> Result<()> {
    let arguments = Arguments::new(call, Family::Set);
    let mut source = lock_own(arguments)?;
    if source.kind == Kind::Distributed {
        return Err(wrong_kind(&source, "an AutoLog", 31501, "alter_hotlog_change_source"));
    }
    alter_description(arguments, &mut source)?;
    let first_scn = arguments.whole_number("first_scn", i64::MAX, 31497)?;
    if first_scn.is_some() && first_scn != source.first_scn {
        check_first_scn(&mut Link::to_primary(&source)?.connect()?, first_scn)?;
        (source.first_scn, source.is_claimed) = (first_scn, false);
    }
    remote::update_source(&source)
}

pub fn remove(call: &Call) -> Result<()> {
    let source = lock_own(Arguments::new(call, Family::Set))?;
    if let Some(set) = sets::all()?.iter().find(|set| set.source_name == source.name) {
        return Err(Error::new(
            SqlState::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST,
            format!("change source \"{}\" still has change set \"{}\"", source.name, set.name),
        )
        .oracle(31406)
        .hint("Drop its change sets first."));
    }
    // A worker removes what can still be reached. The rest is given up.
    let leftovers: Vec<_> = remote::leftovers()?
        .into_iter()
        .filter(|leftover| leftover.source_name == source.name)
        .collect();
    let links = || Link::to_primary(&source).into_iter().chain(Link::to_standby(&source));
    let failure = leftovers
        .first()
        .and_then(|_| links().find_map(|link| crate::pg::xact::attempt(|| link.connect()).err()));
    for leftover in &leftovers {
        let Some(cause) =
            failure.as_ref().map(|failure| &failure.message).or(leftover.error.as_ref())
        else {
            continue;
        };
        let (slot, publication) = (&leftover.slot, &leftover.publication);
        let places: Vec<_> = links().map(|link| link.label()).collect();
        Error::remark(format!("replication slot \"{slot}\" and publication \"{publication}\" are left at {}", places.join(" and ")))
            .detail(cause.clone())
            .hint(format!("Remove what is there with: SELECT pg_drop_replication_slot('{slot}'); DROP PUBLICATION {publication};"))
            .warn();
        remote::delete_leftover(leftover.id)?;
    }
    remote::delete_source(&source.name)
}
