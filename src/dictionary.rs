//! The functions behind the views in `cdc_dictionary` and `cdc_monitor`.

use std::sync::atomic::Ordering::SeqCst;

use serde_json::json;

use crate::catalog::sets::{ChangeSet, Vendor};
use crate::catalog::tables::{self, ChangeTable};
use crate::catalog::{loads, segments, sets, subscriptions};
use crate::pg::call::{Call, export};
use crate::pg::lock::{self, Mode};
use crate::pg::spi::{self, Sees, Sql};
use crate::pg::{Lsn, Oid, Result, Timestamp, relation, role, text, wal};
use crate::store;
use crate::store::rows::{self, Range};
use crate::subscribe::lookup;
use crate::worker::{prerequisites, shared};

export! {
    cdc_worker_status = worker_status,
    cdc_table_size = table_size,
    cdc_backlog_rows = backlog_rows,
    cdc_backlog_start = backlog_start,
    cdc_queue_backlogs = queue_backlogs,
    cdc_rows_loaded = rows_loaded,
    cdc_oracle_name = oracle_name,
}

fn oracle_name(call: &Call) -> Result<Option<String>> {
    Ok(call.get::<String>("name")?.as_deref().map(text::oracle_name))
}

/// What only shared memory knows of a log-based set, as JSON: how its worker is doing, or what the
/// server lacks for it to have one.
fn worker_status(call: &Call) -> Result<Option<String>> {
    let set = call.get("set_id")?.map_or(Ok(None), sets::find_by_id)?;
    let has_worker =
        |set: &ChangeSet| set.slot_id.is_some() || set.vendor == Vendor::Streams && set.is_enabled;
    let Some(set) = set.filter(|set| has_worker(set) && !wal::is_in_recovery()) else {
        return Ok(None);
    };
    if !role::acts_for(role::MONITOR) && !lookup::may_see(&set)? {
        return Ok(None);
    }
    let Some(seat) = shared::find_seat(set.id, set.slot_id.or(Some(shared::NO_SLOT))) else {
        if set.slot_id.is_none() {
            return Ok(None);
        }
        let is_short = shared::desk().is_some_and(|desk| desk.is_short_of_workers.load(SeqCst));
        let lack = prerequisites::check_for(&set)
            .err()
            .or_else(|| is_short.then(prerequisites::no_free_worker));
        return Ok(
            lack.map(|lack| json!({ "lack": lack.message, "remedy": lack.hint }).to_string())
        );
    };
    let known = |position: Lsn| (position > Lsn::default()).then(|| position.to_string());
    let (rate, complete_at) = seat.pace();
    let status = json!({
        "pid": seat.pid(),
        "delivered": known(seat.delivered()),
        "head": known(seat.head()),
        "held": known(seat.head()).map(|_| seat.held()),
        "rate": rate,
        "lag": complete_at.map(|time| (Timestamp::now().0 - time.0) as f64 / 1e6),
    });
    Ok(Some(status.to_string()))
}

/// As JSON, for the health check, which cannot name a view of another extension's.
fn queue_backlogs(_: &Call) -> Result<Option<String>> {
    const SQL: &str = "SELECT json_agg(backlog)::text FROM (
        SELECT format('%I.%I', queue_schema, queue_name) AS queue, quote_ident(consumer) AS consumer,
               date_trunc('second', clock_timestamp() - oldest_age) AS since, owner NOT IN (SELECT oid FROM pg_roles) AS is_orphan
        FROM cdc_monitor.queues) backlog";
    if !relation::has_extension(c"pg_cdc_streams") {
        return Ok(None);
    }
    Ok(role::run_as(role::current(), || spi::query(Sees::Statement, Sql::Constant(SQL), &[]))?
        .pop()
        .flatten())
}

fn may_watch(table: &Oid) -> bool {
    relation::owner_of(*table).is_some()
        && (role::may_select(role::current(), *table) || role::acts_for(role::MONITOR))
}

/// The server shows another process's progress only to those who may watch it.
fn rows_loaded(call: &Call) -> Result<Option<i64>> {
    call.get("change_table")?.filter(may_watch).map_or(Ok(None), loads::rows_so_far)
}

/// Unlike the server's functions for sizes, it waits for no lock.
fn table_size(call: &Call) -> Result<Option<i64>> {
    let table = call.get("table_id")?.map_or(Ok(None), tables::find)?;
    let Some(table) = table.filter(|table| may_watch(&table.relation)) else { return Ok(None) };
    Ok(Some(
        segments::of(table.id)?
            .iter()
            .map(|segment| store::segments::size(segment.relation) as i64)
            .sum(),
    ))
}

/// A subscription's tables and the rows that it has yet to purge. `None` while a table is locked.
fn backlog(call: &Call) -> Result<Option<(Vec<ChangeTable>, Range)>> {
    let subscription =
        call.get::<String>("subscription")?.map_or(Ok(None), |name| subscriptions::find(&name))?;
    let may_see = |subscriber| role::acts_for(subscriber) || role::acts_for(role::MONITOR);
    let Some(subscription) =
        subscription.filter(|found| found.is_active && may_see(found.subscriber))
    else {
        return Ok(None);
    };
    let tables = tables::subscribed_by(subscription.handle)?;
    let are_open = tables.iter().all(|table| {
        lock::try_relation(table.relation, Mode::AccessShare) && may_watch(&table.relation)
    });
    Ok(are_open.then_some((tables, Range { after: subscription.low, ..Range::ALL })))
}

fn backlog_rows(call: &Call) -> Result<Option<i64>> {
    let count = |(tables, range): (Vec<ChangeTable>, _)| {
        tables.iter().map(|table| rows::count(table.relation, range)).sum()
    };
    backlog(call)?.map(count).transpose()
}

fn backlog_start(call: &Call) -> Result<Option<Timestamp>> {
    let Some((tables, range)) = backlog(call)? else { return Ok(None) };
    let starts = tables.iter().map(|table| rows::first_commit_time(table, range));
    Ok(starts.collect::<Result<Vec<_>>>()?.into_iter().flatten().min())
}
