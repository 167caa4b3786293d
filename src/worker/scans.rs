//! What SQL Server calls scans: the transactions in which capture instances are written. Shared
//! memory has the latest, and their totals.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI64, AtomicU64};

use bytemuck::{Pod, Zeroable};
use serde::Serialize;

use super::shared;
use crate::catalog::instances;
use crate::catalog::sets::{ChangeSet, Vendor};
use crate::pg::{Error, Result, Timestamp, process};

const KEPT: usize = 32;
const FIELDS: usize = size_of::<Scan>() / size_of::<i64>();

/// Times are as in a [`Timestamp`], positions are values of `cscn$`, and zero is for none.
#[derive(Clone, Copy, Default, Pod, Zeroable, Serialize)]
#[repr(C)]
pub struct Scan {
    pub id: i64,
    pub began: i64,
    pub ended: i64,
    pub from: i64,
    pub through: i64,
    pub transactions: i64,
    pub changes: i64,
    pub schema_changes: i64,
    pub first_commit: i64,
    pub last_commit: i64,
    pub last_commit_time: i64,
    /// From the last commit to the end of the scan that wrote it.
    pub latency: i64,
    pub empty_scans: i64,
    pub errors: i64,
}

impl Scan {
    fn followed_by(self, next: Self) -> Self {
        let first = |own, other| if own == 0 { other } else { own };
        Self {
            id: self.id,
            began: first(self.began, next.began),
            ended: next.ended,
            from: first(self.from, next.from),
            through: self.through.max(next.through),
            transactions: self.transactions + next.transactions,
            changes: self.changes + next.changes,
            schema_changes: self.schema_changes + next.schema_changes,
            first_commit: first(self.first_commit, next.first_commit),
            last_commit: self.last_commit.max(next.last_commit),
            last_commit_time: self.last_commit_time.max(next.last_commit_time),
            latency: if next.transactions > 0 { next.latency } else { self.latency },
            empty_scans: self.empty_scans + next.empty_scans,
            errors: self.errors + next.errors,
        }
    }
}

/// It has one writer. A reader may get a mixture of two scans.
#[derive(Zeroable)]
struct Cell([AtomicI64; FIELDS]);

impl Cell {
    fn get(&self) -> Scan {
        bytemuck::cast(self.0.each_ref().map(|field| field.load(SeqCst)))
    }

    fn set(&self, scan: Scan) {
        let values: [i64; FIELDS] = bytemuck::cast(scan);
        self.0.iter().zip(values).for_each(|(field, value)| field.store(value, SeqCst));
    }
}

/// It outlasts the set's workers, until another set needs the room.
#[derive(Zeroable)]
pub struct Log {
    /// The database and the set.
    owner: AtomicU64,
    last_id: AtomicI64,
    total: Cell,
    latest: [Cell; KEPT],
}

fn owner(set: i32) -> u64 {
    u64::from(process::database().to_u32()) << 32 | u64::from(set as u32)
}

fn find(set: i32) -> Option<&'static Log> {
    shared::scan_logs().find(|log| log.owner.load(SeqCst) == owner(set))
}

fn claim(set: i32) -> Option<&'static Log> {
    let log = shared::scan_logs().min_by_key(|log| log.total.get().ended)?;
    log.owner.store(owner(set), SeqCst);
    log.last_id.store(0, SeqCst);
    log.latest.iter().chain([&log.total]).for_each(|cell| cell.set(Scan::default()));
    Some(log)
}

/// Adds a scan that has just ended, and returns its number. A run of empty ones has one.
pub fn record(set: &ChangeSet, scan: Scan) -> i64 {
    let log = (set.vendor == Vendor::SqlServer).then(|| find(set.id).or_else(|| claim(set.id)));
    let Some(log) = log.flatten() else { return 0 };
    let now = Timestamp::now().0;
    let latency = if scan.transactions > 0 { now - scan.last_commit_time } else { 0 };
    let scan =
        Scan { began: if scan.began == 0 { now } else { scan.began }, ended: now, latency, ..scan };
    let cell = |id: i64| &log.latest[id as usize % KEPT];
    let last = cell(log.last_id.load(SeqCst)).get();
    let merged = match scan.empty_scans > 0 && last.empty_scans > 0 {
        true => last.followed_by(scan),
        false => Scan { id: log.last_id.fetch_add(1, SeqCst) + 1, ..scan },
    };
    cell(merged.id).set(merged);
    log.total.set(log.total.get().followed_by(scan));
    merged.id
}

pub fn record_failure(set: &ChangeSet, error: &Error) -> Result<()> {
    match set.vendor {
        Vendor::Oracle | Vendor::Streams => Ok(()),
        Vendor::SqlServer => instances::add_scan_error(
            set.id,
            record(set, Scan { errors: 1, ..Scan::default() }),
            error,
        ),
    }
}

/// The totals, with the number zero, and then the latest scans.
pub fn of(set: i32) -> Vec<Scan> {
    let cells = find(set).into_iter().flat_map(|log| log.latest.iter().chain([&log.total]));
    let mut scans: Vec<_> = cells.map(Cell::get).filter(|scan| scan.ended != 0).collect();
    scans.sort_by_key(|scan| scan.id);
    scans
}
