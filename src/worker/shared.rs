//! Shared memory: a seat for each capture worker, and requests to the launcher. It holds only
//! hints and progress; the catalog has the truth.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicI64, AtomicU8, AtomicU32, AtomicU64};

use bytemuck::Zeroable;

use super::scans;
use crate::pg::process::{self, Address};
use crate::pg::{Error, Local, Lsn, Oid, Result, Timestamp, setting, shmem};

pub struct Area;

impl shmem::Layout for Area {
    type Header = Desk;
    type Element = Seat;

    fn length() -> usize {
        setting::max_worker_processes()
    }
}

/// Where the launcher is reached.
#[derive(Zeroable)]
pub struct Desk {
    launcher: AtomicU32,
    /// Databases to supervise: an OID shifted left, and a bit for "after a pause". Zero is free.
    requests: [AtomicU64; 32],
    /// A request found no room, so every database needs a visit.
    has_overflowed: AtomicBool,
    last_finding: AtomicU8,
    /// Whether the last supervisor found no worker free.
    pub is_short_of_workers: AtomicBool,
    tickets: AtomicU64,
    /// For some sets, the last ticket by which they were settled, after their database and id.
    settled: [[(AtomicU64, AtomicU64); 32]; 32],
}

/// What the supervisor found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Finding {
    NoChangeTables = 1,
    ChangeTables = 2,
}

pub fn desk() -> Option<&'static Desk> {
    shmem::get::<Area>().map(|(desk, _)| desk)
}

/// Asks for a supervisor in the current database.
pub fn request_supervision(after_pause: bool) {
    request_supervision_of(process::database(), after_pause);
}

pub fn request_supervision_of(database: Oid, after_pause: bool) {
    let Some(desk) = desk() else { return };
    let request = u64::from(database.to_u32()) << 1 | u64::from(after_pause);
    let is_filed = desk.requests.iter().any(|place| {
        match place.compare_exchange(0, request, SeqCst, SeqCst) {
            Ok(_) => true,
            Err(other) => other == request,
        }
    });
    if !is_filed {
        desk.has_overflowed.store(true, SeqCst);
    }
    process::wake(desk.launcher.load(SeqCst));
}

/// A number that a committed transaction draws, to wait with for work at a remote source.
pub fn draw_ticket() -> u64 {
    desk().map_or(0, |desk| desk.tickets.fetch_add(1, SeqCst) + 1)
}

/// Whoever reads the catalog from now on sees the transactions that have drawn up to this ticket.
pub fn current_ticket() -> u64 {
    desk().map_or(0, |desk| desk.tickets.load(SeqCst))
}

/// Where two sets share a place, the worst is a needless warning.
fn place_of(set: i32) -> Option<(u64, &'static (AtomicU64, AtomicU64))> {
    let database = process::database().to_u32();
    let place = &desk()?.settled[database as usize % 32][set as usize % 32];
    Some((u64::from(database) << 32 | u64::from(set as u32), place))
}

/// Tells the holders of tickets up to `ticket` that the set's source needs no more work.
pub fn settle(set: i32, ticket: u64) {
    if let Some((key, (owner, settled))) = place_of(set) {
        if owner.load(SeqCst) != key {
            settled.store(0, SeqCst);
            owner.store(key, SeqCst);
        }
        settled.fetch_max(ticket, SeqCst);
    }
}

pub fn is_settled(set: i32, ticket: u64) -> bool {
    place_of(set).is_some_and(|(key, (owner, settled))| {
        owner.load(SeqCst) == key && settled.load(SeqCst) >= ticket
    })
}

impl Desk {
    pub fn attend(&self) {
        self.launcher.store(process::address(), SeqCst);
    }

    /// Each database, and whether it is to be visited after a pause.
    pub fn take_requests(&self) -> Vec<(Oid, bool)> {
        let requests =
            self.requests.iter().map(|place| place.swap(0, SeqCst)).filter(|request| *request != 0);
        requests.map(|request| (Oid::from((request >> 1) as u32), request & 1 == 1)).collect()
    }

    pub fn take_overflow(&self) -> bool {
        self.has_overflowed.swap(false, SeqCst)
    }

    pub fn report(&self, finding: Finding) {
        self.last_finding.store(finding as u8, SeqCst);
    }

    /// `None` if the supervisor failed.
    pub fn take_finding(&self) -> Option<Finding> {
        let reported = self.last_finding.swap(0, SeqCst);
        [Finding::NoChangeTables, Finding::ChangeTables]
            .into_iter()
            .find(|finding| *finding as u8 == reported)
    }
}

#[derive(Zeroable)]
pub struct Seat {
    /// Zero while the seat is free.
    pid: AtomicI32,
    /// Set last and cleared first: the other fields count only while it is set.
    database: AtomicU32,
    set: AtomicI32,
    slot_id: AtomicI64,
    address: AtomicU32,
    /// Whether the set has a slot on another server.
    is_remote: AtomicBool,
    /// Counts the commits that changed the set.
    generation: AtomicU64,
    /// The count when the worker last read the configuration.
    generation_read: AtomicU64,
    /// Everything that committed up to here is in the change tables.
    delivered: AtomicU64,
    /// Someone is waiting for the bookmark to get here.
    asked_bookmark: AtomicU64,
    /// Whether the worker is asleep until the next commit.
    is_listening: AtomicBool,
    /// Whether a commit is waiting for someone to flush it.
    has_unflushed: AtomicBool,
    has_failed: AtomicBool,
    /// Counts the requests for the end of a remote source's log, and those that `head` answers.
    questions: AtomicU64,
    answered: AtomicU64,
    head: AtomicU64,
    /// How much WAL a remote source keeps for the set.
    held: AtomicU64,
    /// The bits of a number of changes a second.
    rate: AtomicU64,
    complete_at: AtomicI64,
    /// Not this worker's: there are only as many.
    scan_log: scans::Log,
}

/// The `slot_id` in the seat of the first worker of an apply or a propagation.
pub const NO_SLOT: i64 = 0;

/// The same for any of its workers.
pub fn seat_id(index: usize) -> i64 {
    NO_SLOT - index as i64
}

static OWN_SEAT: Local<Option<&'static Seat>> = Local::new(None);

/// The seats of the current database's workers.
pub fn seats() -> impl Iterator<Item = &'static Seat> {
    seats_in(process::database())
}

pub fn seats_in(database: Oid) -> impl Iterator<Item = &'static Seat> {
    let database = database.to_u32();
    let all = shmem::get::<Area>().map_or(&[][..], |(_, seats)| seats);
    all.iter().filter(move |seat| database != 0 && seat.database.load(SeqCst) == database)
}

/// For a worker that has changed users' tables. Its commits are not flushed.
pub fn tell_others_of_commit() {
    seats().filter(|seat| seat.pid() != process::pid()).for_each(|seat| seat.tell_of_commit(true));
}

pub fn scan_logs() -> impl Iterator<Item = &'static scans::Log> {
    shmem::get::<Area>().into_iter().flat_map(|(_, seats)| seats).map(|seat| &seat.scan_log)
}

pub fn find_seat(set: i32, slot_id: Option<i64>) -> Option<&'static Seat> {
    seats().find(|seat| (seat.set(), Some(seat.slot_id())) == (set, slot_id))
}

/// Seats this process until it exits. `None` if the set has a worker already.
pub fn take_seat(set: i32, slot_id: i64) -> Result<Option<&'static Seat>> {
    let claim = |seat: &&Seat| seat.pid.compare_exchange(0, process::pid(), SeqCst, SeqCst).is_ok();
    let seat = shmem::get::<Area>().and_then(|(_, seats)| seats.iter().find(claim));
    let seat = seat.ok_or_else(|| Error::internal("no seat is free for a capture worker"))?;
    seat.set.store(set, SeqCst);
    seat.slot_id.store(slot_id, SeqCst);
    seat.address.store(process::address(), SeqCst);
    seat.set_remote(false);
    seat.delivered.store(0, SeqCst);
    seat.set_fresh();
    seat.asked_bookmark.store(0, SeqCst);
    seat.set_head(Lsn::default(), seat.questions());
    seat.has_failed.store(false, SeqCst);
    seat.set_held(0);
    seat.set_pace(0.0, None);
    seat.database.store(process::database().to_u32(), SeqCst);
    OWN_SEAT.replace(Some(seat));
    process::on_exit(|| leave_seat(true));
    let is_alone =
        seats().filter(|other| (other.set(), other.slot_id()) == (set, slot_id)).count() == 1;
    Ok(is_alone.then_some(seat))
}

/// Frees this process's seat, and has a supervisor see whether another worker is needed.
pub fn leave_seat(after_pause: bool) {
    if let Some(seat) = OWN_SEAT.take() {
        seat.database.store(0, SeqCst);
        seat.pid.store(0, SeqCst);
        request_supervision(after_pause);
    }
}

impl Seat {
    pub fn set(&self) -> i32 {
        self.set.load(SeqCst)
    }

    pub fn slot_id(&self) -> i64 {
        self.slot_id.load(SeqCst)
    }

    pub fn pid(&self) -> i32 {
        self.pid.load(SeqCst)
    }

    pub fn address(&self) -> Address {
        self.address.load(SeqCst)
    }

    pub fn is_remote(&self) -> bool {
        self.is_remote.load(SeqCst)
    }

    pub fn set_remote(&self, is_remote: bool) {
        self.is_remote.store(is_remote, SeqCst);
    }

    pub fn wake(&self) {
        process::wake(self.address());
    }

    pub fn generation(&self) -> u64 {
        self.generation.load(SeqCst)
    }

    /// Called before the configuration is read.
    pub fn set_fresh(&self) {
        self.generation_read.store(self.generation(), SeqCst);
    }

    pub fn is_stale(&self) -> bool {
        self.generation_read.load(SeqCst) != self.generation()
    }

    pub fn tell_of_change(&self) {
        self.generation.fetch_add(1, SeqCst);
        self.wake();
    }

    /// Runs at every commit in the database, so it writes only where it must.
    pub fn tell_of_commit(&self, is_unflushed: bool) {
        if is_unflushed && !self.has_unflushed.load(SeqCst) {
            self.has_unflushed.store(true, SeqCst);
        }
        if self.is_listening.load(SeqCst) && self.is_listening.swap(false, SeqCst) {
            self.wake();
        }
    }

    pub fn set_listening(&self, is_listening: bool) {
        self.is_listening.store(is_listening, SeqCst);
    }

    pub fn has_unflushed(&self) -> bool {
        self.has_unflushed.load(SeqCst)
    }

    pub fn take_unflushed(&self) -> bool {
        self.has_unflushed.swap(false, SeqCst)
    }

    pub fn delivered(&self) -> Lsn {
        Lsn(self.delivered.load(SeqCst))
    }

    pub fn set_delivered(&self, position: Lsn) {
        self.delivered.fetch_max(position.0, SeqCst);
    }

    pub fn ask_for_bookmark(&self, position: Lsn) {
        self.asked_bookmark.store(position.0, SeqCst);
        self.wake();
    }

    pub fn asked_bookmark(&self) -> Lsn {
        Lsn(self.asked_bookmark.load(SeqCst))
    }

    /// Returns the question's number.
    pub fn ask_for_head(&self) -> u64 {
        let number = self.questions.fetch_add(1, SeqCst) + 1;
        self.wake();
        number
    }

    pub fn questions(&self) -> u64 {
        self.questions.load(SeqCst)
    }

    pub fn answered(&self) -> u64 {
        self.answered.load(SeqCst)
    }

    pub fn head(&self) -> Lsn {
        Lsn(self.head.load(SeqCst))
    }

    pub fn set_head(&self, head: Lsn, answered: u64) {
        self.head.store(head.0, SeqCst);
        self.answered.store(answered, SeqCst);
    }

    pub fn held(&self) -> u64 {
        self.held.load(SeqCst)
    }

    pub fn set_held(&self, bytes: u64) {
        self.held.store(bytes, SeqCst);
    }

    /// Changes a second, and the time before which everything has been delivered.
    pub fn pace(&self) -> (f64, Option<Timestamp>) {
        let time = Some(self.complete_at.load(SeqCst)).filter(|time| *time != 0);
        (f64::from_bits(self.rate.load(SeqCst)), time.map(Timestamp))
    }

    pub fn set_pace(&self, rate: f64, complete_at: Option<Timestamp>) {
        self.rate.store(rate.to_bits(), SeqCst);
        self.complete_at.store(complete_at.map_or(0, |time| time.0), SeqCst);
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.load(SeqCst)
    }

    pub fn set_failed(&self) {
        self.has_failed.store(true, SeqCst);
    }
}
