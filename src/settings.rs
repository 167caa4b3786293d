//! The `pg_cdc.*` settings.

use std::ffi::CString;
use std::time::Duration;

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};

use crate::pg::{self, Result};

static SEGMENT_SIZE: GucSetting<i32> = GucSetting::<i32>::new(128 * 1024);
static PURGE_INTERVAL: GucSetting<i32> = GucSetting::<i32>::new(3600);
static HEARTBEAT_INTERVAL: GucSetting<i32> = GucSetting::<i32>::new(300);
static LOCK_TIMEOUT: GucSetting<i32> = GucSetting::<i32>::new(5000);
static RESERVATION_TIMEOUT: GucSetting<i32> = GucSetting::<i32>::new(24 * 3600);
static MAX_HELD_WAL: GucSetting<i32> = GucSetting::<i32>::new(4 * 1024);
static MAX_PARKED_SIZE: GucSetting<i32> = GucSetting::<i32>::new(-1);
static ROW_VERSION_RETENTION: GucSetting<i32> = GucSetting::<i32>::new(30 * 24 * 3600);
static TRACKING_LABEL: GucSetting<Option<CString>> = GucSetting::<Option<CString>>::new(None);
static CONTEXT: GucSetting<Option<CString>> = GucSetting::<Option<CString>>::new(None);
static TAG: GucSetting<Option<CString>> = GucSetting::<Option<CString>>::new(None);

pub fn define() {
    GucRegistry::define_int_guc(
        c"pg_cdc.segment_size",
        c"Size at which a change table starts a new segment.",
        c"Purge drops whole segments, and deletes the rows of at most one.",
        &SEGMENT_SIZE,
        64,
        i32::MAX,
        GucContext::Sighup,
        GucFlags::UNIT_KB,
    );
    GucRegistry::define_int_guc(
        c"pg_cdc.purge_interval",
        c"Time between automatic purges.",
        c"",
        &PURGE_INTERVAL,
        1,
        i32::MAX,
        GucContext::Sighup,
        GucFlags::UNIT_S,
    );
    GucRegistry::define_int_guc(
        c"pg_cdc.heartbeat_interval",
        c"Time after which sys.fn_cdc_get_max_lsn moves on although nothing was captured.",
        c"",
        &HEARTBEAT_INTERVAL,
        1,
        i32::MAX,
        GucContext::Sighup,
        GucFlags::UNIT_S,
    );
    GucRegistry::define_int_guc(
        c"pg_cdc.lock_timeout",
        c"Longest wait for a lock that others would queue behind.",
        c"Applies where lock_timeout is not set. Zero waits for ever.",
        &LOCK_TIMEOUT,
        0,
        i32::MAX,
        GucContext::Userset,
        GucFlags::UNIT_MS,
    );
    GucRegistry::define_int_guc(
        c"pg_cdc.reservation_timeout",
        c"Time after which a position that cdc_capture_adm.build has reserved expires unclaimed.",
        c"A reservation holds WAL.",
        &RESERVATION_TIMEOUT,
        1,
        i32::MAX,
        GucContext::Suset,
        GucFlags::UNIT_S,
    );
    GucRegistry::define_int_guc(
        c"pg_cdc.max_held_wal",
        c"WAL that a disabled or stopped change set may hold before its changes are parked in a table.",
        c"-1 never parks.",
        &MAX_HELD_WAL, -1, i32::MAX, GucContext::Sighup, GucFlags::UNIT_MB,
    );
    GucRegistry::define_int_guc(
        c"pg_cdc.max_parked_size",
        c"Size of a change set's parked changes at which it gives up its slot, and so has a gap.",
        c"-1 sets no limit.",
        &MAX_PARKED_SIZE,
        -1,
        i32::MAX,
        GucContext::Sighup,
        GucFlags::UNIT_MB,
    );
    GucRegistry::define_string_guc(
        c"pg_cdc.context",
        c"Text recorded with this session's changes, in the column context$.",
        c"Names the end user or the request behind a connection pool.",
        &CONTEXT,
        GucContext::Userset,
        GucFlags::default(),
    );
    // A setting, so that a rollback undoes it.
    GucRegistry::define_string_guc(
        c"pg_cdc.tag",
        c"The session's Streams tag. Change it only with cdc_streams.set_tag.",
        c"",
        &TAG,
        GucContext::Suset,
        GucFlags::NO_SHOW_ALL,
    );
    GucRegistry::define_string_guc(
        c"pg_cdc.tracking_label",
        c"The label under which Streams tracks this session's changes.",
        c"",
        &TRACKING_LABEL,
        GucContext::Suset,
        GucFlags::NO_SHOW_ALL,
    );
    GucRegistry::define_int_guc(
        c"pg_cdc.row_version_retention",
        c"Time for which a row's last change is remembered, where the latest commit wins.",
        c"An older change from another database goes to the error queue.",
        &ROW_VERSION_RETENTION,
        1,
        i32::MAX,
        GucContext::Sighup,
        GucFlags::UNIT_S,
    );
    pg::setting::reserve_prefix(c"pg_cdc");
}

/// In bytes.
pub fn segment_size() -> u64 {
    SEGMENT_SIZE.get() as u64 * 1024
}

fn exceeds(bytes: u64, megabytes: &GucSetting<i32>) -> bool {
    u64::try_from(megabytes.get()).is_ok_and(|limit| bytes > limit << 20)
}

pub fn is_too_much_wal(bytes: u64) -> bool {
    exceeds(bytes, &MAX_HELD_WAL)
}

pub fn excess_wal(bytes: u64) -> u64 {
    bytes.saturating_sub((MAX_HELD_WAL.get().max(0) as u64) << 20)
}

pub fn is_too_much_parked(bytes: u64) -> bool {
    exceeds(bytes, &MAX_PARKED_SIZE)
}

pub fn purge_interval() -> Duration {
    Duration::from_secs(PURGE_INTERVAL.get() as u64)
}

pub fn heartbeat_interval() -> Duration {
    Duration::from_secs(HEARTBEAT_INTERVAL.get() as u64)
}

pub fn reservation_timeout() -> Duration {
    Duration::from_secs(RESERVATION_TIMEOUT.get() as u64)
}

pub fn context() -> Option<String> {
    pg::setting::get(c"pg_cdc.context").filter(|context| !context.is_empty())
}

/// In hexadecimal. Every commit asks.
pub fn tag() -> Option<String> {
    TAG.get().filter(|tag| !tag.is_empty())?.into_string().ok()
}

/// Every commit asks.
pub fn tracking_label() -> Option<String> {
    Some(pg::text::from_server(TRACKING_LABEL.get().filter(|label| !label.is_empty())?.as_bytes()))
}

/// The versions of rows from before this time may have been forgotten.
pub fn row_version_horizon() -> pg::Timestamp {
    pg::Timestamp(pg::Timestamp::now().0 - i64::from(ROW_VERSION_RETENTION.get()) * 1_000_000)
}

/// Runs `work` with a bound on its lock waits.
pub fn with_lock_timeout<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    match pg::setting::get(c"lock_timeout").as_deref() {
        Some("0") => pg::setting::with(&[(c"lock_timeout", &LOCK_TIMEOUT.get().to_string())], work),
        _ => work(),
    }
}
