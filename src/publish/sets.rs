//! Creating, altering and dropping change sets.

use crate::arguments::{Arguments, Family};
use crate::catalog::remote::{self, Kind};
use crate::catalog::sets::{self, ChangeSet, NewSet, Vendor};
use crate::catalog::{subscriptions, tables};
use crate::pg::call::Call;
use crate::pg::lock::Mode;
use crate::pg::text::{quote_identifier, quote_literal};
use crate::pg::{Error, Lsn, Result, SqlState, Timestamp, error, relation, role, wal};
use crate::remote::Link;
use crate::subscribe::lookup;
use crate::worker::{prerequisites, waiting};

/// Leaves room for all the WAL that a server can write.
const HIGHEST_START_CSCN: i64 = i64::MAX / 2;

pub fn create(call: &Call) -> Result<()> {
    let arguments = Arguments::new(call, Family::Set);
    let name = arguments.name("change_set_name")?;
    let description = arguments.description()?;
    let source = arguments.name("change_source_name")?;
    let stop_on_ddl = arguments.is_on("stop_on_ddl")?;
    let notify = arguments.flag("notify")?;
    let (begin_date, end_date) =
        (arguments.optional("begin_date")?, arguments.optional("end_date")?);
    let start_cscn = arguments.whole_number("start_cscn", HIGHEST_START_CSCN, 31408)?;

    let mut found = super::change_sources::find(&source)?;
    if found.link.is_some() {
        super::change_sources::check_publisher(&found)?;
        remote::lock_sources(Mode::Share);
        found = super::change_sources::find(&source)?;
    }
    let is_synchronous = found.kind == Kind::Synchronous;
    if is_synchronous {
        refuse_if_synchronous(&name, stop_on_ddl, "stop_on_ddl")?;
        if begin_date.is_some() || end_date.is_some() {
            return Err(Error::unsupported(
                "a synchronous change set cannot have a begin_date or an end_date",
            )
            .oracle(31487)
            .hint("Leave the dates out, or create the set on hotlog_source."));
        }
    } else {
        check_dates(begin_date, end_date)?;
    }

    let lowest = if found.link.is_some() { 0 } else { wal::end().0 };
    let cscn_offset = start_cscn.map_or(0, |start| (start + 1 - lowest as i64).max(0));
    let publisher = role::current();
    let new = NewSet {
        name: &name,
        source: &source,
        publisher,
        vendor: Vendor::Oracle,
        is_synchronous,
        begin_date,
        end_date,
        cscn_offset,
    };
    let set = sets::insert(&new)?.ok_or_else(|| {
        Error::new(
            SqlState::ERRCODE_DUPLICATE_OBJECT,
            format!("change set \"{name}\" already exists"),
        )
        .oracle(31437)
        .hint("Choose another name.")
    })?;
    if !is_synchronous {
        prerequisites::check_for(&set)?;
    }
    apply_retention(arguments, &set)?;
    super::limits::apply(arguments, &set)?;
    // NOTIFY serialises commits, which in a synchronous set are the application's.
    let notifies = notify.unwrap_or(!is_synchronous);
    sets::update(&ChangeSet { description, stop_on_ddl, notifies, ..set })
}

fn check_dates(begin: Option<Timestamp>, end: Option<Timestamp>) -> Result<()> {
    if !begin.into_iter().chain(end).all(Timestamp::is_finite) {
        return Err(Error::invalid("begin_date and end_date cannot be infinite")
            .oracle(31503)
            .hint("Pass NULL for no limit."));
    }
    match end {
        Some(end) if begin.is_some_and(|begin| end <= begin) => {
            Err(Error::invalid("end_date must be later than begin_date")
                .oracle(31407)
                .hint("Give a later end_date, or none."))
        }
        Some(end) if end <= Timestamp::now() => Err(Error::invalid("end_date has already passed")
            .detail("Capture starts when a change table is created, so the set would stay empty.")
            .oracle(31503)
            .hint("Give a later end_date, or none.")),
        _ => Ok(()),
    }
}

pub fn refuse_if_synchronous(set: &str, is_asked: bool, what: &str) -> Result<()> {
    match is_asked {
        true => Err(Error::unsupported(format!(
            "{what} is not available in synchronous change set \"{set}\""
        ))
        .oracle(31508)
        .hint("Use a change set on hotlog_source.")),
        false => Ok(()),
    }
}

fn apply_retention(arguments: Arguments, set: &ChangeSet) -> Result<()> {
    let Some(given) = arguments.text("retention")? else { return Ok(()) };
    let squeezed: String = given.split_ascii_whitespace().collect();
    let is_for_ever =
        ["forever", "infinity"].iter().any(|word| word.eq_ignore_ascii_case(&squeezed));
    match error::catch(|| sets::set_retention(set.id, (!is_for_ever).then_some(&given))) {
        Ok(true) => Ok(()),
        Err(error) if !error.code().starts_with("22") => Err(error),
        _ => Err(Error::invalid(format!("invalid value for parameter \"retention\": \"{given}\""))
            .oracle(31409)
            .hint("Pass an interval that is not negative, such as '3 days', or 'forever'.")),
    }
}

/// Locks a set that the caller may change.
pub fn lock_own(set: &ChangeSet) -> Result<ChangeSet> {
    let publisher = set.publisher.ok_or_else(|| {
        Error::unsupported(format!(
            "change set \"{}\" is predefined, and cannot be altered or dropped",
            set.name
        ))
        .oracle(31505)
        .hint("Create a change set of your own on sync_source.")
    })?;
    check_publisher(set, publisher)?;
    sets::lock(set.id, Mode::Exclusive)
}

pub fn check_publisher(set: &ChangeSet, publisher: crate::pg::Oid) -> Result<()> {
    match role::acts_for(publisher) {
        true => Ok(()),
        false => {
            Err(Error::denied(format!("must be the publisher of change set \"{}\"", set.name))
                .hint(format!(
                    "Act as role {}, or create a change set of your own.",
                    role::quoted_name(publisher)
                )))
        }
    }
}

pub fn alter(call: &Call) -> Result<()> {
    let arguments = Arguments::new(call, Family::Set);
    let name = arguments.name("change_set_name")?;
    let description = arguments.new_description()?;
    let (enable, stop_on_ddl) = (arguments.flag("enable_capture")?, arguments.flag("stop_on_ddl")?);
    let (recover, remove_ddl) =
        (arguments.is_on("recover_after_error")?, arguments.is_on("remove_ddl")?);
    if remove_ddl && !recover {
        return Err(Error::invalid("remove_ddl needs recover_after_error")
            .oracle(31409)
            .hint("Pass recover_after_error => 'Y' too."));
    }

    let mut set = lock_own(&lookup::set(&name, 31410)?)?;
    if set.is_synchronous {
        refuse_if_synchronous(&name, enable == Some(false), "disabling capture")?;
        refuse_if_synchronous(&name, stop_on_ddl == Some(true), "stop_on_ddl")?;
        refuse_if_synchronous(&name, recover, "recover_after_error")?;
    }
    if let Some(description) = description {
        set.description = description;
    }
    set.stop_on_ddl = stop_on_ddl.unwrap_or(set.stop_on_ddl);
    set.notifies = arguments.flag("notify")?.unwrap_or(set.notifies);
    if recover || enable == Some(true) {
        resolve_stop(&mut set, recover, remove_ddl)?;
    }
    if enable == Some(true) && !set.is_synchronous {
        lookup::check_not_ended(&set)?;
        prerequisites::check_for(&set)?;
    }
    set.is_enabled = enable.unwrap_or(set.is_enabled);
    if enable == Some(false) {
        (set.stop_position, set.stop_time) = (None, None);
    }
    apply_retention(arguments, &set)?;
    super::limits::apply(arguments, &set)?;
    sets::update(&set)
}

/// With neither a time nor a position, the stop is at the head of the log.
pub fn schedule_stop(call: &Call) -> Result<()> {
    let arguments = Arguments::new(call, Family::Set);
    let name = arguments.name("change_set_name")?;
    let stop_time: Option<Timestamp> = arguments.optional("stop_time")?;
    let stop_cscn = arguments.whole_number("stop_cscn", i64::MAX, 31408)?;
    let set = lock_own(&lookup::set(&name, 31410)?)?;
    refuse_if_synchronous(&name, set.is_synchronous, "schedule_stop")?;
    lookup::check_not_ended(&set)?;
    let stop_position = match stop_cscn {
        Some(cscn) => Some(Lsn((cscn - set.cscn_offset).max(0) as u64)),
        // A transaction that commits from now on has at least this position.
        None if stop_time.is_some() => None,
        None if set.is_remote => {
            Some(Lsn(Link::to_primary(&remote::source_of(&set)?)?.connect()?.head()?.0 - 1))
        }
        None => Some(Lsn(wal::end().0 - 1)),
    };
    sets::update(&ChangeSet { stop_position, stop_time, ..set })
}

/// Clears what has stopped the set, or fails if the caller has not asked for that.
pub fn resolve_stop(set: &mut ChangeSet, recover: bool, remove_ddl: bool) -> Result<()> {
    let Some(problem) = sets::problem(set.id)?.filter(|problem| problem.has_stopped) else {
        return Ok(());
    };
    super::gaps::check_uninterrupted(set)?;
    match problem.ddl_position {
        Some(position) if remove_ddl => set.ddl_passed = position,
        Some(_) if set.stop_on_ddl || !recover => {
            return Err(Error::wrong_state(format!(
                "change set \"{}\" is stopped at {}",
                set.name, problem.message
            ))
            .oracle(31468)
            .hint(problem.remedy.unwrap_or_default()));
        }
        _ if !recover => return waiting::stop_error(set)?.map_or(Ok(()), Err),
        _ => {}
    }
    sets::clear_problem(set.id)
}

pub fn remove(call: &Call) -> Result<()> {
    let name = Arguments::new(call, Family::Set).name("change_set_name")?;
    let set = lock_own(&lookup::set(&name, 31410)?)?;
    if let Some(table) = tables::in_set(set.id)?.first() {
        let name = relation::name_of(table.relation);
        let [schema, table_name] = name
            .map(|name| [name.schema, name.name])
            .unwrap_or_default()
            .map(|part| quote_literal(&quote_identifier(&part)));
        return Err(Error::new(
            SqlState::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST,
            format!("change set \"{}\" still has change table {}", set.name, relation::display(table.relation)),
        )
        .oracle(31411)
        .hint(format!("Drop its change tables first: SELECT cdc_publish.drop_change_table({schema}, {table_name}, 'N');")));
    }
    // This waits for subscriptions that are being created.
    sets::delete(&set)?;
    // With the tables gone, these have no views and nothing to read.
    for subscription in subscriptions::in_set(set.id)? {
        subscriptions::delete(subscription.handle)?;
        Error::remark(format!(
            "dropping subscription \"{}\" along with its change set",
            subscription.name
        ))
        .notice();
    }
    Ok(())
}

/// A publisher can drop anyone's subscription to their own set or their own tables.
pub fn drop_subscription(call: &Call) -> Result<()> {
    let name = Arguments::new(call, Family::Subscription).name("subscription_name")?;
    let subscription = lookup::any_subscription(&name)?;
    let owners: Vec<_> = match sets::get(subscription.set_id)?.publisher {
        Some(publisher) => vec![publisher],
        None => {
            let tables = lookup::live_tables(&subscription)?;
            tables.iter().filter_map(|table| relation::owner_of(table.relation)).collect()
        }
    };
    let is_publisher = !owners.is_empty() && owners.into_iter().all(role::acts_for);
    if !is_publisher && !role::acts_for(subscription.subscriber) {
        return Err(Error::denied(format!(
            "must be the publisher of what subscription \"{name}\" reads"
        ))
        .hint("Have its subscriber or a superuser drop it."));
    }
    crate::subscribe::remove_subscription(&subscription, true)
}
