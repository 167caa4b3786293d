//! The capture job, which is the set's being enabled, and the clean-up job, which the housekeeper runs.

use super::arguments::Parameters;
use super::{SUCCESS, access};
use crate::catalog::instances::{self, Job, JobType};
use crate::catalog::sets::{self, ChangeSet};
use crate::pg::call::Call;
use crate::pg::datum::Keyword;
use crate::pg::lock::Mode;
use crate::pg::{Error, Result, SqlState};
use crate::publish;
use crate::store::cleanup;
use crate::worker::{one_pass, prerequisites};

const LONGEST_POLLING_INTERVAL: i64 = 86_399;
const LONGEST_RETENTION: i64 = 52_594_800;

pub const CAPTURE: Job = Job {
    job_type: JobType::Capture,
    maxtrans: 500,
    maxscans: 10,
    continuous: 1,
    pollinginterval: 5,
    retention: 0,
    threshold: 0,
};
pub const CLEANUP: Job = Job {
    job_type: JobType::Cleanup,
    maxtrans: 0,
    maxscans: 0,
    continuous: 0,
    pollinginterval: 0,
    retention: 3 * 24 * 60,
    threshold: 5000,
};

fn has_no_effect(parameter: &str, reason: &str) {
    Error::remark(format!("{parameter} has no effect: {reason}")).notice();
}

/// `job` with the capture job's parameters that are given.
pub fn with_scan_settings(parameters: Parameters, job: Job) -> Result<Job> {
    let most = i64::from(i32::MAX);
    let interval = parameters.number("pollinginterval", 0..=LONGEST_POLLING_INTERVAL, 22990)?;
    let continuous = parameters.bit("continuous").map_err(|error| error.sql_server(22998))?;
    let has_interval = interval.is_some_and(|interval| interval > 0);
    if continuous == Some(false) && has_interval {
        return Err(Error::invalid("a pollinginterval needs continuous => 1")
            .sql_server(22999)
            .hint("Leave one of them out."));
    }
    let continuous = continuous.or(has_interval.then_some(true)).map_or(job.continuous, i64::from);
    let new = Job {
        maxtrans: parameters.number("maxtrans", 1..=most, 22991)?.unwrap_or(job.maxtrans),
        maxscans: parameters.number("maxscans", 1..=most, 22970)?.unwrap_or(job.maxscans),
        continuous,
        pollinginterval: interval.unwrap_or(job.pollinginterval) * continuous,
        ..job
    };
    for (parameter, is_changed) in
        [("maxtrans", new.maxtrans != job.maxtrans), ("maxscans", new.maxscans != job.maxscans)]
    {
        is_changed.then(|| has_no_effect(parameter, "capture sizes its own batches"));
    }
    if has_interval && new.pollinginterval != job.pollinginterval {
        has_no_effect("pollinginterval", "capture wakes at each commit");
    }
    Ok(new)
}

pub fn threshold(parameters: Parameters, current: i64) -> Result<i64> {
    let new = parameters.number("threshold", 1..=i64::MAX, 22850)?.unwrap_or(current);
    if new != current {
        has_no_effect("threshold", "clean-up drops whole segments");
    }
    Ok(new)
}

fn with_settings(parameters: Parameters, job: Job) -> Result<Job> {
    let has = |parameter| parameters.raw::<i64>(parameter).map(|given| given.is_some());
    let (is_foreign, number, own) = match job.job_type {
        JobType::Capture => (
            has("retention")? || has("threshold")?,
            22995,
            "maxtrans, maxscans, continuous and pollinginterval",
        ),
        JobType::Cleanup => (
            has("maxtrans")?
                || has("maxscans")?
                || has("pollinginterval")?
                || parameters.bit("continuous")?.is_some(),
            22996,
            "retention and threshold",
        ),
    };
    if is_foreign {
        return Err(Error::invalid("a parameter is one of the other job's")
            .sql_server(number)
            .hint(format!("Pass the job_type. This job has only {own}.")));
    }
    match job.job_type {
        JobType::Capture => with_scan_settings(parameters, job),
        JobType::Cleanup => Ok(Job {
            retention: parameters
                .number("retention", 1..=LONGEST_RETENTION, 22994)?
                .unwrap_or(job.retention),
            threshold: threshold(parameters, job.threshold)?,
            ..job
        }),
    }
}

/// The locked set, the type of job that the call names, and that job if it exists.
fn find(parameters: Parameters) -> Result<(ChangeSet, JobType, Option<Job>)> {
    let set = sets::lock(access::own_set(22901)?.id, Mode::Exclusive)?;
    // A scan in this transaction would wait for the lock.
    set.announce();
    let job_type = parameters
        .0
        .keyword("job_type", JobType::ALL, 0)
        .map_err(|error| error.sql_server(22992))?;
    let job_type = parameters.required("job_type", job_type)?;
    Ok((set, job_type, instances::job(job_type)?))
}

fn existing(call: &Call) -> Result<(ChangeSet, Job)> {
    let (set, _, job) = find(Parameters::of(call))?;
    let job = job.ok_or_else(|| {
        Error::new(SqlState::ERRCODE_UNDEFINED_OBJECT, "the database has no job of this type")
            .sql_server(22997)
            .hint("Both come with the first capture instance. To add one, call sys.sp_cdc_add_job.")
    })?;
    Ok((set, job))
}

/// For the first capture instance.
pub fn add_missing(mut set: ChangeSet) -> Result<ChangeSet> {
    if instances::job(JobType::Cleanup)?.is_none() {
        instances::save_job(&CLEANUP)?;
    }
    if instances::job(JobType::Capture)?.is_none() {
        instances::save_job(&CAPTURE)?;
        (set.is_enabled, set.stop_position) = (true, None);
        sets::update(&set)?;
    }
    Ok(set)
}

fn run(mut set: ChangeSet, job: &Job) -> Result<()> {
    if job.job_type == JobType::Cleanup {
        return cleanup::run_job();
    }
    publish::sets::resolve_stop(&mut set, true, false)?;
    prerequisites::check_for(&set)?;
    sets::update(&match job.continuous {
        0 => one_pass::until_now(set),
        _ => ChangeSet { is_enabled: true, stop_position: None, ..set },
    })
}

fn halt(set: ChangeSet, job: &Job) -> Result<()> {
    match job.job_type {
        JobType::Capture => {
            sets::update(&ChangeSet { is_enabled: false, stop_position: None, ..set })
        }
        JobType::Cleanup => Ok(()),
    }
}

pub fn add(call: &Call) -> Result<i32> {
    let parameters = Parameters::of(call);
    let (set, job_type, None) = find(parameters)? else {
        return Err(Error::new(
            SqlState::ERRCODE_DUPLICATE_OBJECT,
            "the database already has a job of this type",
        )
        .hint("Alter it with sys.sp_cdc_change_job."));
    };
    let job =
        with_settings(parameters, if job_type == JobType::Capture { CAPTURE } else { CLEANUP })?;
    instances::save_job(&job)?;
    match parameters.bit("start_job")?.unwrap_or(true) {
        true => run(set, &job)?,
        false => halt(set, &job)?,
    }
    Ok(SUCCESS)
}

pub fn change(call: &Call) -> Result<i32> {
    instances::save_job(&with_settings(Parameters::of(call), existing(call)?.1)?).map(|()| SUCCESS)
}

pub fn start(call: &Call) -> Result<i32> {
    let (set, job) = existing(call)?;
    run(set, &job).map(|()| SUCCESS)
}

pub fn stop(call: &Call) -> Result<i32> {
    let (set, job) = existing(call)?;
    if job.job_type == JobType::Cleanup {
        Error::remark("the clean-up job will still run at its next turn")
            .hint("To keep changes, raise its retention, or drop it with sys.sp_cdc_drop_job.")
            .notice();
    }
    halt(set, &job).map(|()| SUCCESS)
}

pub fn remove(call: &Call) -> Result<i32> {
    let (set, job) = existing(call)?;
    halt(set, &job)?;
    instances::delete_job(job.job_type).map(|()| SUCCESS)
}
