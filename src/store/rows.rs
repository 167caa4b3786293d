//! Questions about the rows of a change table. Ranges are of `cscn$`: after one, through another.
//!
//! Only those that purge and a change of type ask can be put to SQL Server's layout.

use crate::catalog::sets::Vendor;
use crate::catalog::tables::{self, ChangeTable};
use crate::catalog::{segments, subscriptions};
use crate::pg::lock::{self, Mode};
use crate::pg::spi::{self, FromRow, Parameters, Sees, Sql};
use crate::pg::text::quote_identifier;
use crate::pg::{Error, Oid, Result, SqlState, Timestamp, relation, role, setting};

#[derive(Clone, Copy)]
pub struct Range {
    pub after: i64,
    pub through: i64,
}

impl Range {
    pub const ALL: Self = Self { after: 0, through: i64::MAX };
}

/// Runs the statement that `sql` makes of "the relation's rows in the range", as the relation's
/// owner: even planning it can run their code. The range is `$1` and `$2`.
fn query<T: FromRow>(
    relation: Oid,
    range: Range,
    sees: Sees,
    sql: impl FnOnce(&str) -> String,
    more: Parameters,
) -> Result<Vec<T>> {
    lock::relation(relation, Mode::AccessShare);
    let vendor = Vendor::of(relation);
    let (name, position) =
        (relation::display(relation), quote_identifier(vendor.position().name()));
    let [after, through] = ["$1", "$2"].map(|bound| vendor.position_sql(bound));
    let sql = sql(&format!("{name} WHERE {position} > {after} AND {position} <= {through}"));
    let parameters = [&[&range.after as _, &range.through as _], more].concat();
    // The newest rows are at the end, where a scan that hopes for an early hit gets last.
    let settings = [(c"enable_seqscan", "off"), (c"jit", "off")];
    role::run_as(super::owner_of(relation)?, || {
        setting::with(&settings, || spi::query(sees, Sql::Built(&sql), &parameters))
    })
}

/// Fails if segments with rows after `after` have been dropped or rewritten since the statement's
/// snapshot was taken. It would find them empty.
pub fn check_still_visible(table: i32, after: i64) -> Result<()> {
    let (purged_through, rewrites) =
        subscriptions::removals(table, Sees::LatestWithinStatement)?.unwrap_or_default();
    let is_rewritten = rewrites > 0
        && subscriptions::removals(table, Sees::Statement)?
            .is_some_and(|(_, then)| then != rewrites);
    let fate = match (after < purged_through, is_rewritten) {
        (false, false) => return Ok(()),
        (true, _) => "purged",
        (_, true) => "rewritten for a change of type",
    };
    Err(Error::new(
        SqlState::ERRCODE_T_R_SERIALIZATION_FAILURE,
        format!("the window that this transaction sees has been {fate}"),
    )
    .hint("Start a new transaction."))
}

/// For any table.
pub fn is_empty(table: Oid) -> Result<bool> {
    let sql = format!("SELECT FROM ONLY {} LIMIT 1", relation::display(table));
    Ok(role::run_as(super::owner_of(table)?, || {
        spi::query::<()>(Sees::Latest, Sql::Built(&sql), &[])
    })?
    .is_empty())
}

pub fn first_lsn(table: Oid) -> Result<Option<Vec<u8>>> {
    let sql = |rows: &str| format!(r#"SELECT "__$start_lsn" FROM {rows} ORDER BY 1 LIMIT 1"#);
    Ok(query(table, Range::ALL, Sees::Latest, sql, &[])?.pop())
}

pub fn exist(relation: Oid, range: Range) -> Result<bool> {
    any(relation, range, "true")
}

/// Whether any of the rows meets an SQL condition.
pub fn any(relation: Oid, range: Range, condition: &str) -> Result<bool> {
    let found = query::<()>(
        relation,
        range,
        Sees::Latest,
        |rows| format!("SELECT FROM {rows} AND {condition} LIMIT 1"),
        &[],
    )?;
    Ok(!found.is_empty())
}

pub fn count(relation: Oid, range: Range) -> Result<i64> {
    let sql = |rows: &str| format!("SELECT count(*) FROM {rows}");
    Ok(query(relation, range, Sees::Latest, sql, &[])?.pop().unwrap_or(0))
}

/// Reads up to `most` rows as they are stored, which is nearly in order. Gives their number and
/// their highest `cscn$`.
pub fn sample(relation: Oid, range: Range, most: i64) -> Result<(i64, Option<i64>)> {
    let sql = |rows: &str| {
        format!(
            r#"SELECT count(*), max("cscn$") FROM (SELECT "cscn$" FROM {rows} LIMIT $3) sample"#
        )
    };
    Ok(query(relation, range, Sees::Latest, sql, &[&most])?.pop().unwrap_or_default())
}

/// Divides the range into slices of `width` positions. Gives the number, from 0, and the count of
/// each that has rows.
pub fn count_by_slice(relation: Oid, range: Range, width: i64) -> Result<Vec<(i64, i64)>> {
    let sql =
        |rows: &str| format!(r#"SELECT ("cscn$" - $1 - 1) / $3, count(*) FROM {rows} GROUP BY 1"#);
    query(relation, range, Sees::Latest, sql, &[&width])
}

/// When the first of the rows committed. It reads no further than their first segment.
pub fn first_commit_time(table: &ChangeTable, range: Range) -> Result<Option<Timestamp>> {
    let sql = |rows: &str| format!(r#"SELECT min("commit_timestamp$") FROM {rows}"#);
    for segment in segments_in(table, range)? {
        if let Some(Some(first)) = query(segment, range, Sees::Latest, sql, &[])?.pop() {
            return Ok(Some(first));
        }
    }
    Ok(None)
}

pub fn exceed(relation: Oid, range: Range, count: u32) -> Result<bool> {
    let sql = |rows: &str| format!("SELECT FROM {rows} OFFSET {count} LIMIT 1");
    Ok(!query::<()>(relation, range, Sees::Latest, sql, &[])?.is_empty())
}

/// The `cscn$` of each transaction in a log-based table, and the low half of its id. A load has none.
pub fn transactions(relation: Oid, range: Range) -> Result<Vec<(i64, Option<i64>)>> {
    let sql = |rows: &str| {
        format!(r#"SELECT DISTINCT "cscn$", "xidslt$"::int8 << 16 | "xidseq$" FROM {rows}"#)
    };
    query(relation, range, Sees::Latest, sql, &[])
}

/// Deletes the rows, and returns the highest `cscn$` among them and a time that none committed after.
pub fn delete(segment: Oid, range: Range) -> Result<Option<(i64, Timestamp)>> {
    let values = match Vendor::of(segment) {
        Vendor::Oracle | Vendor::Streams => r#""cscn$", "commit_timestamp$""#,
        Vendor::SqlServer => "$2, now()",
    };
    let sql = |rows: &str| {
        format!(
            "WITH gone (cscn, time) AS (DELETE FROM {rows} RETURNING {values})
             SELECT max(cscn), max(time) FROM gone HAVING count(*) > 0"
        )
    };
    Ok(query(segment, range, Sees::Latest, sql, &[])?.pop())
}

/// Deletes all of the rows but markers.
pub fn delete_changes(table: Oid, range: Range) -> Result<()> {
    let sql =
        |rows: &str| format!(r#"DELETE FROM {rows} AND "operation$" NOT IN ('DD', 'T', 'X')"#);
    query::<()>(table, range, Sees::Latest, sql, &[]).map(drop)
}

/// The segments that can have rows in the range, oldest first.
fn segments_in(table: &ChangeTable, range: Range) -> Result<Vec<Oid>> {
    // Keeps them in place.
    lock::relation(table.relation, Mode::AccessShare);
    let all = segments::of(table.id)?.into_iter();
    let overlapping = all.filter(|segment| {
        segment.after.max(range.after) < segment.through.unwrap_or(i64::MAX).min(range.through)
    });
    Ok(overlapping.map(|segment| segment.relation).collect())
}

/// The highest `cscn$` in the range that a row has.
pub fn last(table: &ChangeTable, range: Range) -> Result<Option<i64>> {
    for segment in segments_in(table, range)?.into_iter().rev() {
        let sql = |rows: &str| format!(r#"SELECT max("cscn$") FROM {rows}"#);
        if let Some(Some(last)) =
            query::<Option<i64>>(segment, range, Sees::Latest, sql, &[])?.pop()
        {
            return Ok(Some(last));
        }
    }
    Ok(None)
}

/// Divides a segment's rows into runs of whole transactions, of about `run` bytes. Gives each run's
/// last `cscn$` and its size as stored, oldest first.
pub fn measure(
    table: &ChangeTable,
    segment: Oid,
    range: Range,
    run: i64,
) -> Result<Vec<(i64, i64)>> {
    /// A tuple's header and its line pointer.
    const ROW_OVERHEAD: u32 = 28;
    // Asking for the size of a whole row would fetch its TOASTed values.
    let values: Vec<_> = tables::columns(table.id)?
        .iter()
        .map(|column| format!("coalesce(pg_column_size({}), 0)", quote_identifier(&column.name)))
        .collect();
    let sql = |rows: &str| {
        format!(
            r#"SELECT max(cscn), sum(bytes)::int8
               FROM (SELECT cscn, bytes, sum(bytes) OVER (ORDER BY cscn) AS total
                     FROM (SELECT "cscn$" AS cscn, sum({ROW_OVERHEAD}::int8 + {}) AS bytes
                           FROM {rows} GROUP BY 1) transactions) running
               GROUP BY div(total, $3) ORDER BY 1"#,
            values.join(" + ")
        )
    };
    query(segment, range, Sees::Latest, sql, &[&run])
}

/// How far the range goes before its first row that committed after `time`. Commit times need not
/// rise with `cscn$`.
pub fn end_at_time(table: &ChangeTable, range: Range, time: Timestamp) -> Result<i64> {
    for segment in segments_in(table, range)? {
        let sql =
            |rows: &str| format!(r#"SELECT min("cscn$") FROM {rows} AND "commit_timestamp$" > $3"#);
        if let Some(Some(first)) =
            query::<Option<i64>>(segment, range, Sees::Latest, sql, &[&time])?.pop()
        {
            return Ok(first - 1);
        }
    }
    Ok(range.through)
}

/// How far the range goes before its first committed row that the caller's snapshot is too old for.
pub fn end_of_visible(table: &ChangeTable, range: Range) -> Result<i64> {
    let ask = |sees, select: &str| {
        query::<i64>(
            table.relation,
            range,
            sees,
            |rows| format!("SELECT {select} FROM {rows} ORDER BY 1"),
            &[],
        )
    };
    if ask(Sees::Latest, "count(*)")? == ask(Sees::Transaction, "count(*)")? {
        return Ok(range.through);
    }
    let visible = ask(Sees::Transaction, r#"DISTINCT "cscn$""#)?;
    let mut committed = ask(Sees::Latest, r#"DISTINCT "cscn$""#)?.into_iter();
    Ok(committed
        .find(|cscn| visible.binary_search(cscn).is_err())
        .map_or(range.through, |first| first - 1))
}
