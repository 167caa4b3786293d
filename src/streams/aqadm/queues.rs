//! Creating, starting, stopping and dropping queues.

use super::{arguments, check_queue_owner, consumers, flag, open_own, owner_for, tables};
use crate::catalog::queues::{self, Grant, Privilege, QueueTable};
use crate::change::lcr::AnyData;
use crate::pg::call::Call;
use crate::pg::datum::DeclaredType;
use crate::pg::text::{self, QualifiedName};
use crate::pg::{Error, Result};
use crate::queue::{self, ADJUSTING, ALTERING, Queue, USING, admin};
use crate::streams::aq::options;
use crate::streams::processes;

pub fn create(call: &Call) -> Result<()> {
    let name = arguments(call).new_owned_name("queue_name")?;
    let types = &[(0, "normal_queue", false), (1, "exception_queue", true)];
    if options::constant("queue_type", call.get("queue_type")?, types)? {
        return Err(Error::unsupported("exception queues are not supported")
            .hint("Leave the queue out. Expired messages are discarded."));
    }
    add(call, &name, &tables::open_own(call)?).map(drop)
}

fn add(call: &Call, name: &QualifiedName, table: &QueueTable) -> Result<i32> {
    admin::create(name, owner_for(name), table, arguments(call).text("comment")?.as_deref())
}

pub fn start(call: &Call) -> Result<()> {
    let queue = open_own(call, ADJUSTING)?;
    let (enqueue, dequeue) = (flag(call, "enqueue")?, flag(call, "dequeue")?);
    admin::switch(&queue, queue.is_enqueue_on || enqueue, queue.is_dequeue_on || dequeue)
}

pub fn stop(call: &Call) -> Result<()> {
    let waits = flag(call, "wait")?;
    let mut queue = open_own(call, if waits { ALTERING } else { USING })?;
    if !waits {
        if !queue::key(queue.id).try_lock(ALTERING) {
            return Err(queue.in_use().oracle(24203));
        }
        queue = queue::open(queue.id, ALTERING)?;
    }
    let (enqueue, dequeue) = (flag(call, "enqueue")?, flag(call, "dequeue")?);
    admin::switch(&queue, queue.is_enqueue_on && !enqueue, queue.is_dequeue_on && !dequeue)
}

pub fn remove(call: &Call) -> Result<()> {
    let queue = open_own(call, ALTERING)?;
    if queue.is_enqueue_on || queue.is_dequeue_on {
        let name = text::quote_literal(&queue.name.to_string());
        return Err(Error::wrong_state(format!("queue {} has not been stopped", queue.name))
            .oracle(24011)
            .hint(format!("Run SELECT cdc_aqadm.stop_queue({name}) first.")));
    }
    drop_locked(&queue, false)
}

pub fn drop_locked(queue: &Queue, cascade: bool) -> Result<()> {
    processes::release_queue(queue, cascade)?;
    admin::remove(queue)
}

/// As in Oracle, it uses a queue table and a queue that are already there.
pub fn set_up(call: &Call) -> Result<()> {
    let name = arguments(call).new_owned_name("queue_name")?;
    let id = match queue::find(&name)? {
        Some(queue) => check_queue_owner(&queue).map(|()| queue.id)?,
        None => {
            let table_name = arguments(call).new_owned_name("queue_table")?;
            let create = || tables::add(&tables::for_streams(&table_name), None);
            add(call, &name, &tables::find_own(&table_name)?.map_or_else(create, Ok)?)?
        }
    };
    let queue = queue::open(id, ADJUSTING)?;
    if !queue.holds_anydata() || !queue.table.has_subscribers {
        let table = tables::name_of(&queue.table);
        return Err(Error::wrong_state(format!("queue table {table} is not one for Streams"))
            .detail("It must hold anydata, for several consumers.")
            .hint("Choose other names for the queue and its table."));
    }
    if arguments(call).text("queue_user")?.is_some() {
        let grantee = consumers::grantee(call, "queue_user")?;
        for privilege in [Privilege::Enqueue, Privilege::Dequeue] {
            admin::grant(&queue, &Grant { grantee, privilege, is_grantable: false })?;
        }
    }
    admin::switch(&queue, true, true)
}

pub fn remove_anydata(call: &Call) -> Result<()> {
    let queue = open_own(call, ALTERING)?;
    queue
        .check_payload_type(AnyData::oid())
        .map_err(|error| error.hint("Use cdc_aqadm.drop_queue."))?;
    tear_down(&queue, flag(call, "cascade")?, flag(call, "drop_unused_queue_table")?)
}

pub fn tear_down(queue: &Queue, cascade: bool, drops_unused_table: bool) -> Result<()> {
    drop_locked(queue, cascade)?;
    if drops_unused_table
        && let Some(table) = tables::find_own(&tables::name_of(&queue.table))?
        && queues::in_table(table.id)?.is_empty()
    {
        queues::remove_table(table.id)?;
    }
    Ok(())
}
