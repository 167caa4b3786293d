//! Queue tables. Here one is only the settings that its queues share.

use super::{arguments, check_owner, check_queue_owner, flag, owner_for, queues::drop_locked};
use crate::catalog::queues::{self, Delivery, QueueTable};
use crate::change::lcr::AnyData;
use crate::pg::call::Call;
use crate::pg::datum::DeclaredType;
use crate::pg::spi::record;
use crate::pg::text::QualifiedName;
use crate::pg::types::{self, Type};
use crate::pg::{Error, Oid, Result, SqlState, composite};
use crate::queue::conditions::{self, Condition};
use crate::queue::{self, ALTERING, USING, admin};
use crate::streams::aq::{self, options};

pub fn create(call: &Call) -> Result<()> {
    let name = arguments(call).new_owned_name("queue_table")?;
    let payload_type = payload_type(call)?;
    let is_anydata = payload_type == AnyData::oid();
    let (is_by_priority, is_by_commit) = order(call)?;
    if is_anydata && is_by_priority {
        return Err(Error::unsupported("an anydata queue cannot be sorted by priority")
            .detail("Its transactions are applied in the order of their commits.")
            .hint("Leave sort_list out."));
    }
    let groupings = &[(0, "none", false), (1, "transactional", true)];
    let is_grouped =
        options::constant("message_grouping", call.get("message_grouping")?, groupings)?;
    let table = QueueTable {
        payload_type,
        is_by_priority,
        is_by_commit: is_by_commit || is_grouped || is_anydata,
        is_grouped,
        has_subscribers: flag(call, "multiple_consumers")?,
        ..for_streams(&name)
    };
    add(&table, arguments(call).text("comment")?.as_deref()).map(drop)
}

/// The kind that `set_up_queue` makes.
pub fn for_streams(name: &QualifiedName) -> QueueTable {
    QueueTable {
        id: 0,
        schema: name.schema.clone(),
        name: name.name.clone(),
        owner: owner_for(name),
        payload_type: AnyData::oid(),
        is_by_priority: false,
        is_by_commit: true,
        is_grouped: true,
        has_subscribers: true,
    }
}

pub fn name_of(table: &QueueTable) -> QualifiedName {
    QualifiedName { schema: table.schema.clone(), name: table.name.clone() }
}

pub fn add(table: &QueueTable, comment: Option<&str>) -> Result<QueueTable> {
    queues::add_table(table, comment)?.ok_or_else(|| {
        let message = format!("queue table {} already exists", name_of(table));
        Error::new(SqlState::ERRCODE_DUPLICATE_OBJECT, message)
            .oracle(24001)
            .hint("Choose another name, or drop that queue table.")
    })
}

fn payload_type(call: &Call) -> Result<Oid> {
    const PARAMETER: &str = "queue_payload_type";
    let given = arguments(call).required(PARAMETER, arguments(call).text(PARAMETER)?)?;
    let folded = given.to_ascii_lowercase();
    let oid = match folded.strip_prefix("sys.").unwrap_or(&folded) {
        "raw" => Some(types::BYTEAOID),
        "xmltype" => Some(types::XMLOID),
        "json" => Some(types::JSONBOID),
        "anydata" => Some(AnyData::oid()),
        _ => Type::parse(&given).ok().map(|parsed| parsed.oid),
    };
    let known = [types::BYTEAOID, types::XMLOID, types::JSONBOID, AnyData::oid()];
    oid.filter(|oid| known.contains(oid) || composite::is_composite(*oid)).ok_or_else(|| {
        Error::invalid(format!("\"{given}\" is not a type that a queue can hold"))
            .oracle(24000)
            .hint(
                "Pass 'RAW', 'SYS.XMLTYPE', 'JSON', 'SYS.ANYDATA' or the name of a composite type.",
            )
    })
}

/// Whether it is by priority, and whether by commit.
fn order(call: &Call) -> Result<(bool, bool)> {
    let Some(given) = arguments(call).text("sort_list")? else { return Ok((false, false)) };
    let folded = given.to_ascii_lowercase();
    match folded.split(',').map(str::trim_ascii).collect::<Vec<_>>()[..] {
        // No two messages have the same place in time, so what follows a time decides nothing.
        ["enq_time"] | ["enq_time", "priority"] => Ok((false, false)),
        ["commit_time"] | ["commit_time", "priority"] => Ok((false, true)),
        ["priority"] | ["priority", "enq_time"] => Ok((true, false)),
        ["priority", "commit_time"] => Ok((true, true)),
        _ => Err(options::invalid("sort_list", given)
            .hint("Pass 'ENQ_TIME' or 'COMMIT_TIME', with or without 'PRIORITY,' before it.")),
    }
}

/// Locks the caller's queue table of that name, if there is one.
pub fn find_own(name: &QualifiedName) -> Result<Option<QueueTable>> {
    let table = queues::lock_table(name)?;
    table.iter().try_for_each(|table| check_owner(table.owner, "queue table", name))?;
    Ok(table)
}

pub fn open_own(call: &Call) -> Result<QueueTable> {
    let name = arguments(call).owned_name("queue_table")?;
    find_own(&name)?.ok_or_else(|| {
        Error::new(SqlState::ERRCODE_UNDEFINED_OBJECT, format!("queue table {name} does not exist"))
            .oracle(24002)
            .hint("Create it with cdc_aqadm.create_queue_table.")
    })
}

pub fn remove(call: &Call) -> Result<()> {
    let table = open_own(call)?;
    let ids = queues::in_table(table.id)?;
    if !ids.is_empty() && !flag(call, "force")? {
        let message = format!("queue table {} still has queues", name_of(&table));
        return Err(Error::new(SqlState::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST, message)
            .oracle(24012)
            .hint("Drop them first, or pass force => true."));
    }
    for id in ids {
        check_queue_owner(&queue::get(id)?)?;
        drop_locked(&*queue::open(id, ALTERING)?, false)?;
    }
    queues::remove_table(table.id)
}

record! {
    #[derive(Default)]
    struct PurgeOptions {
        block: Option<bool>,
        delivery_mode: Option<i32>,
    }
}

pub fn purge(call: &Call) -> Result<()> {
    let table = open_own(call)?;
    let given: PurgeOptions = aq::fields(call, "purge_options")?;
    let wanted = options::constant("delivery_mode", given.delivery_mode, options::DELIVERIES)?;
    let prepare = |text: String| Condition::new(&text, &conditions::PURGE, table.payload_type);
    let condition = arguments(call).text("purge_condition")?.map(prepare).transpose()?;
    for id in queues::in_table(table.id)? {
        check_queue_owner(&queue::get(id)?)?;
        let queue = queue::open(id, if given.block == Some(true) { ALTERING } else { USING })?;
        for delivery in [Delivery::Persistent, Delivery::Buffered] {
            if wanted.includes(delivery) {
                admin::purge(&queue, delivery, condition.as_ref())?;
            }
        }
    }
    Ok(())
}
