//! Server processes: this one, background workers, and waiting.

use std::ffi::c_char;
use std::time::Duration;

use pgrx::pg_sys::{self, Datum, Oid};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::{Error, Result, boundary};
use super::{Local, ffi, memory, slot, text};

pub fn database() -> Oid {
    // SAFETY: reads a variable of the process.
    unsafe { pg_sys::MyDatabaseId }
}

pub fn pid() -> i32 {
    // SAFETY: reads a variable of the process.
    unsafe { pg_sys::MyProcPid }
}

/// In seconds since 1970.
pub fn start_time() -> i64 {
    // SAFETY: reads a variable of the process.
    unsafe { pg_sys::MyStartTime }
}

/// Whether `shared_preload_libraries` is loading the library into a server that may start workers.
pub fn is_preloading() -> bool {
    // SAFETY: reads variables of the process.
    unsafe { pg_sys::process_shared_preload_libraries_in_progress && !pg_sys::IsBinaryUpgrade }
}

static IS_WORKER: Local<bool> = Local::new(false);

/// Whether this is one of our background workers.
pub fn is_worker() -> bool {
    IS_WORKER.get()
}

/// The databases that accept connections. Works in a process that is connected to none.
pub fn databases() -> Vec<Oid> {
    const INVALID_DATABASE_LIMIT: i32 = -2;
    let mut databases = Vec::new();
    // SAFETY: the scan of the logical replication launcher, over a shared catalog.
    unsafe {
        let catalog =
            pg_sys::table_open(pg_sys::DatabaseRelationId, pg_sys::AccessShareLock as i32);
        let scan = pg_sys::table_beginscan_catalog(catalog, 0, std::ptr::null_mut());
        loop {
            let row = pg_sys::heap_getnext(scan, pg_sys::ScanDirection::ForwardScanDirection);
            if row.is_null() {
                break;
            }
            let database = &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_database>(row);
            if database.datallowconn && database.datconnlimit != INVALID_DATABASE_LIMIT {
                databases.push(database.oid);
            }
        }
        pg_sys::table_endscan(scan);
        pg_sys::table_close(catalog, pg_sys::AccessShareLock as i32);
    }
    databases
}

/// Identifies a process to [`wake`]. Zero stands for none.
pub type Address = u32;

fn all_processes() -> *mut [pg_sys::PGPROC] {
    // SAFETY: the array is in shared memory, with `allProcCount` entries.
    unsafe {
        let global = &*pg_sys::ProcGlobal;
        std::ptr::slice_from_raw_parts_mut(global.allProcs, global.allProcCount as usize)
    }
}

fn process_at(address: Address) -> Option<*mut pg_sys::PGPROC> {
    let index = (address as usize).checked_sub(1).filter(|index| *index < all_processes().len())?;
    Some(all_processes().cast::<pg_sys::PGPROC>().wrapping_add(index))
}

pub fn address() -> Address {
    // SAFETY: this process's entry is in the array.
    unsafe { pg_sys::MyProc.offset_from(all_processes().cast()) as Address + 1 }
}

/// Ends the process's current or next [`wait`].
pub fn wake(address: Address) {
    if let Some(process) = process_at(address) {
        // SAFETY: any entry's latch may be set at any time.
        unsafe { pg_sys::SetLatch(&raw mut (*process).procLatch) }
    }
}

/// Asks a process to exit, as `pg_terminate_backend` does.
pub fn terminate(pid: i32) {
    // SAFETY: signals only a process of this server.
    unsafe {
        if !pg_sys::BackendPidGetProc(pid).is_null() {
            ffi::kill(pid, pg_sys::SIGTERM as i32);
        }
    }
}

pub struct Occupant {
    pub pid: i32,
    /// `None` unless it is a background worker.
    pub worker_type: Option<String>,
}

/// The processes that are connected to a database, but for autovacuum's.
pub fn occupants(database: Oid) -> Vec<Occupant> {
    let all = (1..).map_while(process_at);
    // SAFETY: reads shared memory that is never unmapped. An unused entry keeps its last process's
    // fields, so each is looked up again among the live ones. The type is in a static buffer.
    all.filter_map(|process| unsafe {
        let pid = (&raw const (*process).pid).read_volatile();
        let flags = u32::from((&raw const (*process).statusFlags).read_volatile());
        let is_there = (&raw const (*process).databaseId).read_volatile() == database
            && flags & pg_sys::PROC_IS_AUTOVACUUM == 0
            && pg_sys::BackendPidGetProc(pid) == process;
        is_there.then(|| Occupant {
            pid,
            worker_type: text::from_c(pg_sys::GetBackgroundWorkerTypeByPid(pid)),
        })
    })
    .collect()
}

/// The transaction that a process is waiting for, and its process unless it is prepared.
pub fn awaited_transaction(address: Address) -> Option<(u32, Option<i32>)> {
    // SAFETY: reads shared memory that is never unmapped. A stale answer only mislabels a notice.
    unsafe {
        let tag = (&raw const (*process_at(address)?).waitLock).read_volatile().as_ref()?.tag;
        (u32::from(tag.locktag_type) == pg_sys::LockTagType::LOCKTAG_TRANSACTION).then(|| {
            let pid = pg_sys::BackendXidGetPid(tag.locktag_field1.into());
            (tag.locktag_field1, (pid != 0).then_some(pid))
        })
    }
}

/// Sleeps until woken, until a socket has one of its events, or for `timeout`. Returns whether it was
/// the socket.
pub(super) fn wait_on(socket: Option<(i32, u32)>, timeout: Duration) -> bool {
    let events = pg_sys::WL_LATCH_SET | pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH;
    let milliseconds = timeout.as_micros().div_ceil(1000).min(i32::MAX as u128) as _;
    // SAFETY: the latch is this process's own.
    unsafe {
        let (latch, reason) = (pg_sys::MyLatch, pg_sys::PG_WAIT_EXTENSION);
        let happened = match socket {
            None => pg_sys::WaitLatch(latch, events as i32, milliseconds, reason),
            Some((socket, own)) => pg_sys::WaitLatchOrSocket(
                latch,
                (events | own) as i32,
                socket,
                milliseconds,
                reason,
            ),
        };
        pg_sys::ResetLatch(latch);
        socket.is_some_and(|(_, own)| happened as u32 & own != 0)
    }
}

/// Sleeps until woken, or for `timeout`, and then serves interrupts.
pub fn wait(timeout: Duration) {
    wait_on(None, timeout);
    pg_sys::check_for_interrupts!();
}

pub fn check_for_interrupts() {
    pg_sys::check_for_interrupts!();
}

/// Like [`wait`], after a commit, when an error is no longer possible. Returns false if the user
/// wants to stop waiting.
pub fn wait_after_commit(timeout: Duration) -> bool {
    wait_on(None, timeout);
    // SAFETY: treats the interrupts as the wait for a synchronous standby does. DROP DATABASE
    // waits for the barrier, and may itself be what we wait for.
    unsafe {
        if pg_sys::ProcSignalBarrierPending != 0 {
            pg_sys::ProcessProcSignalBarrier();
        }
        let is_cancelled = (&raw mut pg_sys::QueryCancelPending).replace(0) != 0;
        !is_cancelled && pg_sys::ProcDiePending == 0
    }
}

/// In a worker: rereads the configuration files if the server was asked to. Returns whether it did.
pub fn reload_settings() -> bool {
    // SAFETY: what every server process does between transactions.
    unsafe {
        let is_asked = (&raw mut pg_sys::ConfigReloadPending).replace(0) != 0;
        if is_asked {
            pg_sys::ProcessConfigFile(pg_sys::GucContext::PGC_SIGHUP);
        }
        is_asked
    }
}

/// Sets the worker's `query` in `pg_stat_activity`.
pub fn report_activity(activity: &str) {
    // SAFETY: the server copies the string.
    unsafe {
        pg_sys::pgstat_report_activity(
            pg_sys::BackendState::STATE_RUNNING,
            text::c_string(activity).as_ptr(),
        );
    }
}

/// In a worker that is idle: passes on the counts of rows that its last transactions held back.
pub fn report_statistics() {
    // SAFETY: called between transactions.
    unsafe { pg_sys::pgstat_report_stat(true) };
}

/// Has `action` run when the process exits, for whatever reason, after its slot is released.
pub fn on_exit(action: fn()) {
    static ACTION: Local<Option<fn()>> = Local::new(None);

    unsafe extern "C-unwind" fn run(_: i32, _: Datum) {
        // SAFETY: the frame owns nothing.
        unsafe {
            boundary(|| {
                slot::release();
                ACTION.take().inspect(|action| action());
                Ok(())
            });
        }
    }

    ACTION.replace(Some(action));
    // SAFETY: registers a callback.
    unsafe { pg_sys::before_shmem_exit(Some(run), Datum::null()) }
}

/// What a background worker is to do. It reaches the worker as JSON of at most 127 bytes.
pub trait Job: Serialize + DeserializeOwned {
    /// The `backend_type` in `pg_stat_activity`.
    fn kind(&self) -> &'static str;
    /// With `None` the worker sees only the shared catalogs.
    fn database(&self) -> Option<Oid>;
    fn run(self) -> Result<()>;
}

fn describe(job: &impl Job) -> Result<pg_sys::BackgroundWorker> {
    fn fill(field: &mut [c_char], text: &[u8]) -> Result<()> {
        if text.len() >= field.len() {
            return Err(Error::internal("a worker's description is too long"));
        }
        field[..text.len()].copy_from_slice(bytemuck::cast_slice(text));
        Ok(())
    }

    let mut worker = pg_sys::BackgroundWorker {
        bgw_flags: (pg_sys::BGWORKER_SHMEM_ACCESS | pg_sys::BGWORKER_BACKEND_DATABASE_CONNECTION)
            as i32,
        bgw_start_time: pg_sys::BgWorkerStartTime::BgWorkerStart_RecoveryFinished,
        bgw_restart_time: pg_sys::BGW_NEVER_RESTART,
        ..Default::default()
    };
    fill(&mut worker.bgw_name, job.kind().as_bytes())?;
    fill(&mut worker.bgw_type, job.kind().as_bytes())?;
    fill(&mut worker.bgw_library_name, slot::PLUGIN.to_bytes())?;
    fill(&mut worker.bgw_function_name, b"pg_cdc_worker_main")?;
    fill(&mut worker.bgw_extra, &serde_json::to_vec(job)?)?;
    Ok(worker)
}

/// Registers a worker that runs for as long as the server does. Only while preloading.
pub fn register(job: &impl Job) -> Result<()> {
    let mut worker = describe(job)?;
    worker.bgw_restart_time = 1;
    // SAFETY: the server copies the description.
    unsafe { pg_sys::RegisterBackgroundWorker(&mut worker) };
    Ok(())
}

/// A worker that this process started, whose stopping wakes this process if it is a worker too.
pub struct Worker(*mut pg_sys::BackgroundWorkerHandle);

impl Worker {
    /// `None` if all of `max_worker_processes` are taken.
    pub fn start(job: &impl Job) -> Result<Option<Self>> {
        let mut worker = describe(job)?;
        // A backend has no use for the signal.
        worker.bgw_notify_pid = if is_worker() { pid() } else { 0 };
        let mut handle = std::ptr::null_mut();
        // SAFETY: the server copies the description; the handle lives until it is dropped.
        let is_started = unsafe {
            memory::within(pg_sys::TopMemoryContext, || {
                pg_sys::RegisterDynamicBackgroundWorker(&mut worker, &mut handle)
            })
        };
        Ok(is_started.then(|| Self(handle)))
    }

    pub fn has_stopped(&self) -> bool {
        // SAFETY: the handle is live.
        unsafe {
            pg_sys::GetBackgroundWorkerPid(self.0, &mut 0) == pg_sys::BgwHandleStatus::BGWH_STOPPED
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // SAFETY: the handle is ours; the worker goes on without it.
        unsafe { pg_sys::pfree(self.0.cast()) }
    }
}

/// # Safety
/// Called by the server, as a worker's main function.
#[doc(hidden)]
pub unsafe fn run_job<J: Job>() {
    // SAFETY: the start of any background worker; the frame owns nothing.
    unsafe {
        boundary(|| {
            IS_WORKER.replace(true);
            ffi::pqsignal(pg_sys::SIGTERM as i32, ffi::unguarded::die);
            ffi::pqsignal(pg_sys::SIGHUP as i32, ffi::unguarded::SignalHandlerForConfigReload);
            pg_sys::BackgroundWorkerUnblockSignals();
            let extra = std::ffi::CStr::from_ptr((*pg_sys::MyBgworkerEntry).bgw_extra.as_ptr());
            let job: J = serde_json::from_slice(extra.to_bytes())?;
            let database = job.database().unwrap_or(Oid::INVALID);
            pg_sys::BackgroundWorkerInitializeConnectionByOid(database, Oid::INVALID, 0);
            job.run()
        });
    }
}

/// Names the library's one [`Job`] type.
macro_rules! export_job {
    ($job:ty) => {
        #[allow(unsafe_code)]
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn pg_cdc_worker_main(_: pgrx::pg_sys::Datum) {
            // SAFETY: only the server calls this.
            unsafe { $crate::pg::process::run_job::<$job>() }
        }
    };
}
pub(crate) use export_job;
