//! Applying a window to tables of the subscriber's, with the caller's rights.

mod breaks;
mod claims;
mod columns;
mod field;
mod key;
mod seed;
mod statement;
mod target;

use self::statement::{Batch, Rows};
use self::target::Target;
use super::lookup;
use super::windows::{self, Extension};
use crate::arguments::{Arguments, Family};
use crate::catalog::merges::{self, Method};
use crate::catalog::sets::{self, ChangeSet};
use crate::catalog::subscriptions::{self, Subscription};
use crate::pg::call::Call;
use crate::pg::datum::Keyword;
use crate::pg::spi::{self, FromRow, Sees, Sql};
use crate::pg::{Error, Oid, Result, SqlState, Timestamp, error, relation, setting, xact};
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
    let request = Request::of(arguments)?;
    setting::with(&FORMATS, || {
        Plan::make(&request, || lookup::subscription(arguments))?.run(&request)
    })
}

pub fn load_window(call: &Call) -> Result<bool> {
    let arguments = Arguments::new(call, Family::Subscription);
    let (request, max_rows) = (Request::of(arguments)?, windows::max_rows(arguments)?);
    let mut has_gained = false;
    let extend = || {
        let extension = Extension { upper_bound: None, max_rows, passes_markers: true };
        has_gained = windows::extend_by(lookup::subscription(arguments)?, extension)?;
        lookup::subscription(arguments)
    };
    setting::with(&FORMATS, || Plan::make(&request, extend)?.run(&request))?;
    windows::purge_all(lookup::subscription(arguments)?).map(|()| has_gained)
}

/// A subscription's targets, in shape for its window.
struct Plan {
    subscription: Subscription,
    set: ChangeSet,
    targets: Vec<Target>,
    /// For each target.
    needs_seed: Vec<bool>,
}

impl Plan {
    /// A seed waits for capture, and capture may need the locks that planning takes. So a plan
    /// that has a seed is rolled back, and made again once capture has caught up.
    fn make(request: &Request, mut lock: impl FnMut() -> Result<Subscription>) -> Result<Self> {
        let mut awaited = None;
        let first = xact::attempt(|| {
            let plan = Self::new(request, lock()?)?;
            if plan.set.is_remote || !plan.needs_seed.contains(&true) {
                return Ok(plan);
            }
            awaited = Some(plan.set);
            Err(Error::remark("a seed has to wait for capture"))
        });
        let Some(set) = awaited else { return first };
        seed::wait_for_capture(&set)?;
        Self::new(request, lock()?)
    }

    fn new(request: &Request, subscription: Subscription) -> Result<Self> {
        lookup::check_active(&subscription)?;
        limits::check_not_overrun(subscription.handle)?;
        let mut tables: Vec<_> = lookup::tables(&subscription)?
            .into_iter()
            .zip(subscriptions::tables(subscription.handle)?)
            .collect();
        // A table that was made again under its name takes the target from the dropped one.
        tables.sort_by_key(|(table, _)| table.is_source_dropped);
        let (mut targets, mut needs_seed) = (Vec::new(), Vec::new());
        for (table, subscribed) in tables {
            if let Some(mut target) = Target::open(request, &subscription, table, subscribed)? {
                needs_seed.push(breaks::needs_seed(&mut target, &subscription, request.reseeds)?);
                targets.push(target);
            }
        }
        Ok(Self { set: sets::get(subscription.set_id)?, subscription, targets, needs_seed })
    }

    /// Returns how many rows it wrote.
    fn run(self, request: &Request) -> Result<i64> {
        let Self { subscription: Subscription { high, .. }, set, mut targets, needs_seed } = self;
        for target in targets.iter().filter(|target| !target.has_source()) {
            if breaks::is_dropped_by(target, high)? {
                Error::remark(format!("the source of table {} has been dropped", target.name()))
                    .detail("The table gets its last changes, and then stays as it is.")
                    .notice();
            }
        }
        // Foreign keys hold only between tables that are as of one moment.
        let are_linked = merges::are_linked(
            &targets.iter().map(|target| target.state.relation).collect::<Vec<_>>(),
        )?;
        let seeds_all = are_linked && needs_seed.contains(&true);
        let seeded = targets
            .iter_mut()
            .zip(needs_seed)
            .filter(|(target, needs_seed)| *needs_seed || seeds_all && target.has_source());
        let mut written = seed::run(&set, seeded.map(|(target, _)| target).collect())?;

        let group_size =
            if are_linked && request.method != Method::History { targets.len() } else { 1 };
        for group in targets.chunks_mut(group_size) {
            written += apply_or_seed(&set, group, high, request.reseeds)?;
        }
        targets.iter_mut().try_for_each(Target::save)?;
        Ok(written)
    }
}

/// Netting the changes can find that a key had two rows, where no DDL gave a reason to look.
fn apply_or_seed(set: &ChangeSet, group: &mut [Target], high: i64, reseeds: bool) -> Result<i64> {
    let work = || apply(group, high);
    let applied = if reseeds { xact::attempt(work) } else { error::catch(work) };
    match (applied, &*group) {
        (Err(cause), [first, ..]) if cause.state == SqlState::ERRCODE_CARDINALITY_VIOLATION => {
            if !reseeds {
                return Err(breaks::error(first, breaks::BROKEN_KEY));
            }
            for target in group.iter_mut() {
                target.state.merged_through = target.state.merged_through.max(high);
            }
            seed::run(set, group.iter_mut().filter(|target| target.has_source()).collect())
        }
        (applied, _) => applied,
    }
}

/// Brings the targets up to `high`, each step in one statement.
fn apply(group: &mut [Target], high: i64) -> Result<i64> {
    let mut ends = vec![high];
    // Where past rows are kept, those from before a truncation count too.
    for target in group.iter().filter(|target| target.state.method != Method::Mirror) {
        let resets =
            breaks::resets(target, Range { after: target.state.merged_through, through: high })?;
        ends.extend(resets.iter().flat_map(|reset| [reset.cscn - 1, reset.cscn]));
    }
    ends.sort_unstable();
    let mut written = 0;
    for through in ends {
        let mut batch = Batch::default();
        for target in group.iter_mut().filter(|target| target.state.merged_through < through) {
            let range = Range {
                after: std::mem::replace(&mut target.state.merged_through, through),
                through,
            };
            let reset = breaks::resets(target, range)?.pop();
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
