//! A change table is partitioned by `cscn$` into segments, so that purge can drop whole ones.
//!
//! The last segment, the tail, has no upper bound: a writer always has a place for its rows and
//! never runs DDL. When the tail has grown it is closed and a new one begun, at a moment when
//! nobody is reading the table.

use serde::{Deserialize, Serialize};

use super::positions::Clock;
use super::{owner_of, run_ddl};
use crate::catalog::segments::{self, Segment};
use crate::catalog::tables::{self, ChangeTable};
use crate::pg::indexing;
use crate::pg::lock::{self, Mode};
use crate::pg::text::{QualifiedName, quote_identifier, quote_literal};
use crate::pg::{Error, Oid, Result, SqlState, relation, setting, xact};
use crate::settings;

/// Each time a table has this many more segments, the next ones are twice the size. A window's
/// query locks them all, so their number must grow slowly.
const SEGMENTS_PER_DOUBLING: usize = 32;

const STRIDES_PER_SEGMENT: u64 = 16;
/// Every query of a window reads what has been written since the last step.
const LONGEST_STEP: u64 = 512 * 1024;

/// Only dropping a segment gives space back, so a set's `max_size` must hold several.
const SEGMENTS_PER_MAX_SIZE: u64 = 8;
const SMALLEST_LIMITED_SEGMENT: u64 = 1024 * 1024;

/// The size at which the table's tail is closed, before any doubling.
fn full_size(table: &ChangeTable) -> u64 {
    let share = table.max_size.map_or(u64::MAX, |max_size| max_size as u64 / SEGMENTS_PER_MAX_SIZE);
    settings::segment_size().min(share.max(SMALLEST_LIMITED_SEGMENT))
}

/// Adds a tail for the rows after `after`. It stands beside its table, with the same owner, since
/// creating an index on the table takes rights on the schemas of all its partitions.
pub fn add(table: &ChangeTable, number: i32, after: i64) -> Result<()> {
    let parent = relation::name_of(table.relation).ok_or_else(|| super::gone(table.relation))?;
    let mut name = QualifiedName { name: format!("cdc${}_{number}", table.id), ..parent.clone() };
    while relation::find_qualified(&name).is_some() {
        name.name.push('_');
    }
    let parameters =
        table.storage_parameters.iter().filter_map(|parameter| parameter.split_once('='));
    let parameters: Vec<_> = parameters
        .map(|(key, value)| {
            let key: Vec<_> = key.split('.').map(quote_identifier).collect();
            format!("{} = {}", key.join("."), quote_literal(value))
        })
        .collect();
    let with = if parameters.is_empty() {
        String::new()
    } else {
        format!("WITH ({})", parameters.join(", "))
    };
    let owner = owner_of(table.relation)?;
    // Without an identity, purge's DELETE would fail under someone's FOR ALL TABLES publication.
    let sql = format!(
        "CREATE TABLE {name} PARTITION OF {parent} FOR VALUES FROM ({}) TO (MAXVALUE) USING heap {with}",
        table.vendor.position_sql(&(after + 1).to_string())
    );
    setting::with(&[(c"default_tablespace", "")], || run_ddl(owner, &sql))?;
    run_ddl(owner, &format!("ALTER TABLE {name} REPLICA IDENTITY FULL"))?;
    let relation = relation::find_qualified(&name)
        .ok_or_else(|| Error::internal("a new segment is missing"))?;
    // Default privileges would open a way to the rows that revoking on the table does not close.
    for grant in segments::grants(relation)? {
        run_ddl(owner, &format!("REVOKE ALL ON {name} FROM {}", grant.grantee))?;
    }
    segments::declare_order(relation, table.vendor.position().name())?;
    table.announce();
    segments::add(table.id, &Segment { relation, number, after, through: None })
}

/// In bytes. Zero for a segment that someone has locked to drop or change it.
pub fn size(segment: Oid) -> u64 {
    if !lock::try_relation(segment, Mode::AccessShare) {
        return 0;
    }
    let size = relation::Relation::open(segment).map_or(0, |segment| segment.size());
    lock::release_relation(segment, Mode::AccessShare);
    size
}

/// A table whose tail has grown enough to need [`tend`]ing.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Growth {
    pub table: i32,
    segment: Oid,
    /// Where the part that has not been tended starts, in bytes.
    from: u64,
    #[serde(skip)]
    pub bytes: u64,
}

impl Growth {
    /// Of the many writers to a tail, only the one that takes it past a step gets one.
    pub fn of(table: &ChangeTable, segment: Oid, written: std::ops::Range<u64>) -> Option<Self> {
        let stride = full_size(table) / STRIDES_PER_SEGMENT;
        let mut steps = [stride, stride.min(LONGEST_STEP)].into_iter();
        let step = steps.find(|step| written.start / step < written.end / step)?;
        // Two steps back makes up for a turn that was missed, and two strides for many.
        let from = (written.start / step).saturating_sub(2) * step;
        let bytes = written.end.saturating_sub(written.start);
        Some(Self { table: table.id, segment, from, bytes })
    }
}

/// Brings a segment's index up to date, since every query reads the blocks that it does not cover yet.
pub fn tend(growth: Growth) -> Result<()> {
    indexing::summarize(growth.segment, growth.from)?;
    roll_if_full(growth.table)
}

/// Closes the table's tail if it is full and nobody is using it.
pub fn roll_if_full(table: i32) -> Result<()> {
    let Some(table) = tables::find(table)? else { return Ok(()) };
    let all = segments::of(table.id)?;
    let doublings = (all.len() / SEGMENTS_PER_DOUBLING).min(24);
    let is_full =
        all.last().is_some_and(|tail| size(tail.relation) >= full_size(&table) << doublings);
    if !(is_full && table.key().try_lock(Mode::Exclusive) && lock_out_readers(&table)) {
        return Ok(());
    }
    // It may have been dropped before we had the lock.
    tables::find(table.id)?.map_or(Ok(false), |table| roll(&table)).map(drop)
}

/// Locks the table exclusively if that needs no waiting. Writers lock only the tail.
pub fn lock_out_readers(table: &ChangeTable) -> bool {
    lock::try_relation(table.relation, Mode::AccessExclusive)
}

/// Locks a segment, waiting only as long as it takes a writer to commit.
pub fn lock_briefly(segment: Oid, mode: Mode) -> Result<bool> {
    if lock::try_relation(segment, mode) {
        return Ok(true);
    }
    let locked = xact::attempt(|| {
        setting::with(&[(c"lock_timeout", "20ms")], || {
            lock::relation(segment, mode);
            Ok(())
        })
    });
    match locked {
        Err(error) if error.state == SqlState::ERRCODE_LOCK_NOT_AVAILABLE => Ok(false),
        locked => locked.map(|()| true),
    }
}

/// Keeps a synchronous table's writers out, if that takes only a moment. They hold its tail from
/// before they claim a position until they have committed.
pub fn pause_writers(tail: Oid) -> Result<bool> {
    // Waiting behind a VACUUM would only hold them up.
    if !lock::try_relation(tail, Mode::ShareUpdateExclusive) {
        return Ok(false);
    }
    let is_locked = lock_briefly(tail, Mode::Share)?;
    lock::release_relation(tail, Mode::ShareUpdateExclusive);
    Ok(is_locked)
}

pub fn resume_writers(tail: Oid) {
    lock::release_relation(tail, Mode::Share);
}

/// Closes the tail of a table whose readers are locked out, unless it is busy or new.
pub fn roll(table: &ChangeTable) -> Result<bool> {
    let tail = segments::tail(table.id)?;
    if !lock_briefly(tail.relation, Mode::AccessExclusive)? {
        return Ok(false);
    }
    let last = Clock::from(table).high_water()?;
    if last <= tail.after {
        return Ok(false);
    }
    table.vendor.with_position(last + 1, |bound| {
        relation::lower_upper_bound(table.relation, tail.relation, bound)
    });
    add(table, tail.number + 1, last)?;
    Ok(true)
}

/// Drops a closed segment that the caller has locked, along with its table.
pub fn remove(segment: &Segment) -> Result<()> {
    segments::remove(segment)?;
    run_ddl(
        owner_of(segment.relation)?,
        &format!("DROP TABLE {}", relation::display(segment.relation)),
    )
}
