//! Running SQL, with a choice of snapshot and with plans kept for constant statements.

use std::collections::BTreeMap;

use pgrx::pg_sys::{self, Datum, Oid};

use super::datum::{FromSql, ToSql};
use super::error::{Error, Result};
use super::xact::Snapshot;
use super::{Local, text};

pub type Parameters<'a> = &'a [&'a dyn ToSql];

/// Which data a statement sees.
#[derive(Clone, Copy)]
pub enum Sees {
    /// All that is committed now, at any isolation level, as with the system catalogs.
    Latest,
    /// What the caller's next statement would see.
    Transaction,
    /// What the calling statement sees. Reads only.
    Statement,
    /// Like `Latest`, but reads only, and is allowed inside a parallel query.
    LatestWithinStatement,
}

pub enum Sql<'a> {
    /// Planned once in a session.
    Constant(&'static str),
    Built(&'a str),
    /// Built, but likely to come again.
    Cached(&'a str),
}

/// One row of a result.
pub struct ResultRow {
    pub(super) tuple: pg_sys::HeapTuple,
    pub(super) columns: pg_sys::TupleDesc,
}

impl ResultRow {
    pub fn named<T: FromSql>(&self, name: &str) -> Result<T> {
        // SAFETY: the descriptor lives as long as the row.
        let columns = unsafe { super::row::attributes(self.columns) };
        let has_name = |column: &pg_sys::FormData_pg_attribute| {
            let own = column.attname.data.iter().map(|byte| *byte as u8);
            own.take(name.len() + 1).eq(name.bytes().chain([0]))
        };
        self.numbered(columns.iter().position(has_name).map_or(0, |index| index as i32 + 1))
    }

    fn numbered<T: FromSql>(&self, number: i32) -> Result<T> {
        let mut is_null = false;
        // SAFETY: the column exists, and its value is read as the type that it has.
        unsafe {
            if !(1..=(*self.columns).natts).contains(&number) {
                return Err(Error::internal("a query lacks an expected column"));
            }
            let datum = pg_sys::SPI_getbinval(self.tuple, self.columns, number, &mut is_null);
            T::from_sql((!is_null).then_some(datum), pg_sys::SPI_gettypeid(self.columns, number))
        }
    }
}

pub trait FromRow: Sized {
    fn from_row(row: &ResultRow) -> Result<Self>;
}

impl<T: FromSql> FromRow for T {
    fn from_row(row: &ResultRow) -> Result<Self> {
        row.numbered(1)
    }
}

impl FromRow for () {
    fn from_row(_: &ResultRow) -> Result<Self> {
        Ok(())
    }
}

impl<A: FromSql, B: FromSql> FromRow for (A, B) {
    fn from_row(row: &ResultRow) -> Result<Self> {
        Ok((row.numbered(1)?, row.numbered(2)?))
    }
}

/// A row with the value of its first column, which says what it belongs to.
pub struct Keyed<K, T>(pub K, pub T);

impl<K: FromSql, T: FromRow> FromRow for Keyed<K, T> {
    fn from_row(row: &ResultRow) -> Result<Self> {
        Ok(Self(row.numbered(1)?, T::from_row(row)?))
    }
}

/// Declares a struct whose fields are read from the columns of the same names.
macro_rules! record {
    ($(#[$meta:meta])* $vis:vis struct $name:ident {
        $($(#[$field_meta:meta])* $field_vis:vis $field:ident: $type:ty,)*
    }) => {
        $(#[$meta])*
        $vis struct $name {
            $($(#[$field_meta])* $field_vis $field: $type,)*
        }

        impl $crate::pg::spi::FromRow for $name {
            fn from_row(row: &$crate::pg::spi::ResultRow) -> $crate::pg::Result<Self> {
                Ok(Self { $($field: row.named(stringify!($field))?,)* })
            }
        }
    };
}
pub(crate) use record;

type PlanKey = (&'static str, Vec<u32>);

static PLANS: Local<BTreeMap<PlanKey, pg_sys::SPIPlanPtr>> = Local::new(BTreeMap::new());

const MOST_IDLE_PLANS: usize = 256;

type BuiltKey = (String, Vec<u32>);

/// The plans of [`Sql::Cached`] that are not running, and so can be freed.
static IDLE_PLANS: Local<BTreeMap<BuiltKey, Vec<pg_sys::SPIPlanPtr>>> = Local::new(BTreeMap::new());

/// With a key, it becomes idle when it is dropped.
struct Plan(pg_sys::SPIPlanPtr, Option<BuiltKey>);

impl Drop for Plan {
    fn drop(&mut self) {
        if let Some(key) = self.1.take() {
            IDLE_PLANS.with(|plans| plans.entry(key).or_default().push(self.0));
        }
    }
}

static MOMENT: Local<Option<pg_sys::Snapshot>> = Local::new(None);

/// Runs `work` with one snapshot for all its statements that see [`Sees::Latest`].
pub fn at_one_moment<T>(work: impl FnOnce() -> T) -> T {
    at_moment_of(&Snapshot::latest(), work)
}

pub fn at_moment_of<T>(snapshot: &Snapshot, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<pg_sys::Snapshot>);

    impl Drop for Restore {
        fn drop(&mut self) {
            MOMENT.replace(self.0);
        }
    }

    let _restore = Restore(MOMENT.replace(MOMENT.get().or(Some(snapshot.0))));
    work()
}

/// Runs a statement with the current role and `search_path`.
pub fn query<T: FromRow>(sees: Sees, sql: Sql, parameters: Parameters) -> Result<Vec<T>> {
    execute(sees, MOMENT.get(), sql, parameters).map(|(rows, _)| rows)
}

/// A `json` value.
pub struct Json(pub String);

impl FromSql for Json {
    unsafe fn from_sql(datum: Option<Datum>, type_oid: Oid) -> Result<Self> {
        let as_text = if type_oid == pg_sys::JSONOID { pg_sys::TEXTOID } else { Oid::INVALID };
        // SAFETY: `json` has the layout of `text`, and anything else is refused.
        unsafe { String::from_sql(datum, as_text) }.map(Self)
    }
}

/// Runs statements that have passwords. Their text is in the context of no message that our own
/// functions send from within them.
pub fn run_secretly(sql: &str) -> Result<()> {
    let former = super::error::HIDES_CONTEXT.replace(true);
    let result = super::error::catch(|| query::<()>(Sees::Transaction, Sql::Built(sql), &[]));
    super::error::HIDES_CONTEXT.replace(former);
    result.map(drop)
}

/// Like [`query`], for a statement whose result is how many rows it has changed or found.
pub fn count(sql: Sql, parameters: Parameters) -> Result<u64> {
    execute::<()>(Sees::Transaction, None, sql, parameters).map(|(_, count)| count)
}

/// The same for a statement that sees `snapshot`, and what this transaction has done since.
pub fn query_under<T: FromRow>(snapshot: &Snapshot, sql: Sql) -> Result<Vec<T>> {
    execute(Sees::Latest, Some(snapshot.0), sql, &[]).map(|(rows, _)| rows)
}

fn execute<T: FromRow>(
    sees: Sees,
    moment: Option<pg_sys::Snapshot>,
    sql: Sql,
    parameters: Parameters,
) -> Result<(Vec<T>, u64)> {
    // SAFETY: the plan and the arrays agree on the parameters; rows are copied before SPI ends.
    unsafe {
        pg_sys::SPI_connect();
        let (mut types, values): (Vec<Oid>, Vec<_>) = parameters.iter().map(|p| p.to_sql()).unzip();
        let nulls: Vec<u8> = values.iter().map(|v| if v.is_some() { b' ' } else { b'n' }).collect();
        let mut values: Vec<Datum> = values.iter().map(|v| v.unwrap_or(Datum::null())).collect();

        // Planning may need a snapshot, and there is none at commit or in a worker.
        let needs_snapshot = !pg_sys::ActiveSnapshotSet();
        if needs_snapshot {
            pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
        }
        let plan = plan(sql, &mut types);
        let (snapshot, read_only) = match sees {
            Sees::Latest => (moment.unwrap_or_else(|| pg_sys::GetLatestSnapshot()), false),
            Sees::Transaction => (std::ptr::null_mut(), false),
            Sees::Statement => (std::ptr::null_mut(), true),
            // For a relation that has no system cache, this is always a new snapshot.
            Sees::LatestWithinStatement => {
                (pg_sys::GetNonHistoricCatalogSnapshot(Oid::INVALID), true)
            }
        };
        let status = pg_sys::SPI_execute_snapshot(
            plan.0,
            values.as_mut_ptr(),
            nulls.as_ptr().cast(),
            snapshot,
            std::ptr::null_mut(),
            read_only,
            true,
            0,
        );
        let count = pg_sys::SPI_processed;
        let rows = match pg_sys::SPI_tuptable.as_ref() {
            _ if status < 0 => Err(Error::internal(format!("SPI failed with status {status}"))),
            None => Ok(Vec::new()),
            Some(table) => (0..table.numvals as usize)
                .map(|i| {
                    T::from_row(&ResultRow { tuple: *table.vals.add(i), columns: table.tupdesc })
                })
                .collect(),
        };
        if needs_snapshot {
            pg_sys::PopActiveSnapshot();
        }
        pg_sys::SPI_finish();
        rows.map(|rows| (rows, count))
    }
}

/// # Safety
/// SPI is connected.
unsafe fn plan(sql: Sql, types: &mut [Oid]) -> Plan {
    let prepare = |sql: &str, types: &mut [Oid]| {
        // SAFETY: the call copies the text and the types.
        unsafe {
            pg_sys::SPI_prepare(
                text::c_string(sql).as_ptr(),
                types.len() as i32,
                types.as_mut_ptr(),
            )
        }
    };
    let keep = |sql: &str, types: &mut [Oid]| {
        let plan = prepare(sql, types);
        // SAFETY: the plan has just been made.
        unsafe { pg_sys::SPI_keepplan(plan) };
        plan
    };
    let numbers = types.iter().map(|oid| oid.to_u32()).collect();
    match sql {
        Sql::Built(sql) => Plan(prepare(sql, types), None),
        Sql::Constant(sql) => {
            let key = (sql, numbers);
            let plan = PLANS.with(|plans| plans.get(&key).copied()).unwrap_or_else(|| {
                let plan = keep(sql, types);
                PLANS.with(|plans| plans.insert(key, plan));
                plan
            });
            Plan(plan, None)
        }
        Sql::Cached(sql) => {
            let key = (sql.to_owned(), numbers);
            let plan = IDLE_PLANS.with(|plans| plans.get_mut(&key)?.pop()).unwrap_or_else(|| {
                if IDLE_PLANS.with(|plans| plans.len() >= MOST_IDLE_PLANS) {
                    for plan in IDLE_PLANS.take().into_values().flatten() {
                        // SAFETY: nothing else refers to an idle plan.
                        unsafe { pg_sys::SPI_freeplan(plan) };
                    }
                }
                keep(sql, types)
            });
            Plan(plan, Some(key))
        }
    }
}
