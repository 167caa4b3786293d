//! Applying a window to tables of the subscriber's, with the caller's rights.

mod seed;
mod statement;
mod target;

use self::statement::{Batch, Rows};
use self::target::{Standing, Target};
use super::lookup;
use super::windows::{self, Extension};
use crate::arguments::{Arguments, Family};
use crate::catalog::merges::{self, Break, Method};
use crate::catalog::subscriptions::{self, Subscription};
use crate::catalog::tables;
use crate::pg::call::Call;
use crate::pg::datum::Keyword;
use crate::pg::spi::{self, FromRow, Sees, Sql};
use crate::pg::{Error, Oid, Result, SqlState, Timestamp, relation, setting};
use crate::store::limits;
use crate::store::rows::{self, Range};

/// Values pass through text in images and initial values.
const FORMATS: [(&std::ffi::CStr, &str); 3] =
    [(c"extra_float_digits", "1"), (c"IntervalStyle", "postgres"), (c"lc_monetary", "C")];

fn query<T: FromRow>(sql: &str) -> Result<Vec<T>> {
    spi::query(Sees::Transaction, Sql::Built(sql), &[])
}

fn run(sql: &str) -> Result<()> {
    query::<()>(sql).map(drop)
}

struct Request {
    schema: Oid,
    schema_name: String,
    method: Method,
    reseeds: bool,
}

impl Request {
    fn of(arguments: Arguments) -> Result<Self> {
        let schema_name = arguments.name("target_schema")?;
        let schema = relation::find_schema(&schema_name).ok_or_else(|| {
            Error::new(SqlState::ERRCODE_INVALID_SCHEMA_NAME, format!("schema \"{schema_name}\" does not exist"))
                .hint("Create the target schema first. A name is folded to lower case unless it is in double quotes.")
        })?;
        let method = arguments.keyword("method", Method::ALL, 31409)?.unwrap_or(Method::Mirror);
        Ok(Self { schema, schema_name, method, reseeds: arguments.is_on("reseed")? })
    }
}

pub fn merge_window(call: &Call) -> Result<i64> {
    let arguments = Arguments::new(call, Family::Subscription);
    let (request, subscription) = (Request::of(arguments)?, lookup::subscription(arguments)?);
    setting::with(&FORMATS, || merge(&request, &subscription))
}

pub fn load_window(call: &Call) -> Result<bool> {
    let arguments = Arguments::new(call, Family::Subscription);
    let (request, max_rows) = (Request::of(arguments)?, windows::max_rows(arguments)?);
    let extension = Extension { upper_bound: None, max_rows, passes_markers: true };
    let has_gained = windows::extend_by(lookup::subscription(arguments)?, extension)?;
    let subscription = lookup::subscription(arguments)?;
    setting::with(&FORMATS, || merge(&request, &subscription))?;
    windows::purge_all(subscription).map(|()| has_gained)
}

fn merge(request: &Request, subscription: &Subscription) -> Result<i64> {
    lookup::check_active(subscription)?;
    limits::check_not_overrun(subscription.handle)?;
    let mut targets = open_targets(request, subscription)?;
    let mut is_seeded = Vec::new();
    for target in &targets {
        is_seeded.push(needs_seed(target, subscription, request.reseeds)?);
    }
    // Foreign keys hold only between tables that are as of one moment.
    let are_linked = merges::are_linked(
        &targets.iter().map(|target| target.state.relation).collect::<Vec<_>>(),
    )?;
    let seeds_all = are_linked && is_seeded.contains(&true);
    let seeded = targets
        .iter_mut()
        .zip(is_seeded)
        .filter(|(target, is_seeded)| *is_seeded || seeds_all && target.has_source());
    let mut written = seed::run(subscription, seeded.map(|(target, _)| target).collect())?;

    let group_size =
        if are_linked && request.method != Method::History { targets.len() } else { 1 };
    for group in targets.chunks_mut(group_size) {
        written += apply(group, subscription.high)?;
    }
    targets.iter_mut().try_for_each(Target::save)?;
    Ok(written)
}

fn open_targets(request: &Request, subscription: &Subscription) -> Result<Vec<Target>> {
    let (all, mut targets) = (lookup::tables(subscription)?, Vec::<Target>::new());
    let names =
        all.iter().map(|table| tables::source_name(table.id)).collect::<Result<Vec<_>>>()?;
    for (index, (table, subscribed)) in
        all.into_iter().zip(subscriptions::tables(subscription.handle)?).enumerate()
    {
        // A table that was made again under its name takes the target over.
        if table.is_source_dropped && names[index + 1..].contains(&names[index]) {
            continue;
        }
        let Some(target) =
            Target::open(request, subscription, table, subscribed, &names[index].name)?
        else {
            continue;
        };
        if targets.iter().any(|other| other.state.relation == target.state.relation) {
            return Err(Error::new(SqlState::ERRCODE_DUPLICATE_TABLE, format!("two tables of the subscription would be merged into {}", target.name()))
                .hint("Subscribe to sources of the same name separately, and merge them into different schemas."));
        }
        targets.push(target);
    }
    Ok(targets)
}

fn breaks(target: &Target, after: i64, through: i64) -> Result<Vec<Break>> {
    merges::breaks(target.table.id, after, through)
}

/// Whether the window cannot bring the target in step with its source.
fn needs_seed(target: &Target, subscription: &Subscription, reseeds: bool) -> Result<bool> {
    let (table, merged_through) = (&target.table, target.state.merged_through);
    let skipped = Range { after: merged_through, through: subscription.low };
    let cause = match breaks(target, merged_through.max(subscription.low), subscription.high)?.pop()
    {
        Some(Break { loss: None, .. }) => return Ok(false),
        _ if target.standing != Standing::InStep => return Ok(target.has_source()),
        Some(Break { loss: Some(cause), .. }) => {
            format!("Its change table has an X row ({cause}).")
        }
        None if skipped.after < skipped.through
            && (table.purged_through > merged_through || rows::exist(table.relation, skipped)?) =>
        {
            "A window was purged without being merged into it.".to_owned()
        }
        None => return Ok(false),
    };
    if !reseeds {
        return Err(Error::wrong_state(format!("the window cannot bring {} in step with its source", target.name()))
            .detail(cause)
            .hint("Pass reseed => 'Y', which copies the source again, or leaves the table as it is if the source has been dropped."));
    }
    Ok(target.has_source())
}

/// Brings the targets up to `high`, each step in one statement.
fn apply(group: &mut [Target], high: i64) -> Result<i64> {
    let mut ends = vec![high];
    if let [target] = &*group
        && target.state.method == Method::History
    {
        // The versions from before a truncation count too.
        let resets = breaks(target, target.state.merged_through, high)?
            .into_iter()
            .filter(|one| one.loss.is_none());
        ends.splice(0..0, resets.flat_map(|reset| [reset.cscn - 1, reset.cscn]));
    }
    let mut written = 0;
    for through in ends {
        let mut batch = Batch::default();
        for target in group.iter_mut().filter(|target| target.state.merged_through < through) {
            let range = Range {
                after: std::mem::replace(&mut target.state.merged_through, through),
                through,
            };
            let reset =
                breaks(target, range.after, through)?.into_iter().rfind(|one| one.loss.is_none());
            if reset.is_some() || rows::exist(target.table.relation, range)? {
                let replaced_at =
                    reset.as_ref().map(|reset| time_of(target, reset.cscn)).transpose()?;
                let rows = Rows::of_changes(target, range, reset.as_ref())?;
                batch.add(target, &rows, replaced_at)?;
            }
        }
        written += batch.run(None)?;
    }
    Ok(written)
}

fn time_of(target: &Target, cscn: i64) -> Result<Timestamp> {
    let found = rows::first_commit_time(&target.table, Range { after: cscn - 1, through: cscn })?;
    Ok(found.unwrap_or_else(Timestamp::now))
}
