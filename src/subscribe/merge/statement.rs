//! The statements that write targets.
//!
//! One statement removes, then updates, then inserts, in as many tables as it is given. The server
//! checks foreign keys at its end, so they hold whichever way they run, cycles included.

use super::field::{Field, Initial};
use super::target::Target;
use super::{key, query};
use crate::catalog::merges::{self, Break, Method};
use crate::pg::relation::{self, Relation};
use crate::pg::spi::{self, Sql};
use crate::pg::text::{quote_identifier, quote_list};
use crate::pg::xact::Snapshot;
use crate::pg::{Error, Result, SqlState, Timestamp, error, setting};
use crate::store::rows::{self, Range};
use crate::store::{net, views};

const CONTROLS: [&str; 4] = ["operation$", "cscn$", "commit_timestamp$", "rsid$"];
pub const ADDS: &str = r#"n."operation$" IN ('I', 'UN')"#;
const DELETED: &str = r#"CASE n."operation$" WHEN 'D' THEN n."commit_timestamp$" END"#;

/// A query for a target's changes, with [`CONTROLS`] and its merged fields. Where there is a key,
/// they are net changes: where past rows are kept, for each transaction.
pub struct Rows {
    sql: String,
    /// Whether the planner must not be left to take them for a few.
    is_many: bool,
}

fn join(items: impl IntoIterator<Item = String>, separator: &str) -> String {
    items.into_iter().collect::<Vec<_>>().join(separator)
}

/// A query for the change rows in the range that follow `reset`, its last truncation or load.
pub fn changes(target: &Target, range: Range, reset: Option<&Break>) -> String {
    let value = |field: &Field| match (field.known.added_at, &field.initial) {
        (Some(rsid), Initial::Value(value)) => {
            format!(r#"CASE WHEN "rsid$" < {rsid} THEN {value} ELSE {0} END AS {0}"#, field.name())
        }
        _ => field.name(),
    };
    format!(
        r#"SELECT {}, {} FROM {} WHERE "cscn$" > {} AND "cscn$" <= {} AND "rsid$" > {}"#,
        quote_list(&CONTROLS.map(str::to_owned)),
        join(target.merged().map(value), ", "),
        relation::display(target.view),
        reset.map_or(range.after, |reset| reset.cscn - 1),
        range.through,
        reset.map_or(0, |reset| reset.rsid),
    )
}

impl Rows {
    pub fn of_changes(target: &Target, range: Range, reset: Option<&Break>) -> Result<Self> {
        let mut sql = changes(target, range, reset);
        if let Some(mut key) = target.state.key.clone() {
            key.extend((target.state.method != Method::Mirror).then(|| "cscn$".to_owned()));
            let mut columns = CONTROLS.map(str::to_owned).to_vec();
            columns.extend(target.merged().map(|field| field.column.name.clone()));
            sql = net::query(&target.table, &format!("({sql})"), &columns, &key);
        }
        // It would scan a small target for each row, while the rows make it large.
        let is_small =
            Relation::open(target.state.relation).is_some_and(|open| open.size() < 1 << 20);
        Ok(Self { sql, is_many: is_small && rows::exceed(target.table.relation, range, 1000)? })
    }

    /// `source` is a query with all of the target's fields.
    pub fn of_source(target: &Target, source: &str) -> Result<Self> {
        let sql = format!(
            r#"SELECT 'I'::character(2) AS "operation$", 0 AS "cscn$", NULL::timestamptz AS "commit_timestamp$", 0 AS "rsid$", {}
               FROM ({source}) AS source WHERE {}"#,
            join(target.merged().map(Field::name), ", "),
            views::row_filter(&target.table, &target.subscribed)?.as_deref().unwrap_or("true"),
        );
        Ok(Self { sql, is_many: true })
    }
}

#[derive(Default)]
pub struct Batch {
    /// The name and the query of each table's rows.
    inputs: Vec<(String, String)>,
    /// In the order in which they are to run.
    writes: Vec<String>,
    shuns_loops: bool,
}

impl Batch {
    /// With `replaced_at`, the rows are all that the target is to have from that time.
    pub fn add(
        &mut self,
        target: &mut Target,
        rows: &Rows,
        replaced_at: Option<Timestamp>,
    ) -> Result<()> {
        target.state.not_before = target.state.not_before.max(replaced_at);
        let writer = Writer {
            target,
            input: format!(r#""rows${}""#, self.inputs.len()),
            replaces: replaced_at.is_some(),
        };
        let (input, writes) = match (&target.state.key, target.state.method) {
            (None, _) => writer.without_key(&rows.sql),
            (Some(key), Method::History) => writer.history(&rows.sql, key),
            (Some(key), _) => writer.mirror(&rows.sql, key),
        };
        let key = target.state.key.as_deref().unwrap_or_default();
        self.shuns_loops |=
            rows.is_many || writer.replaces || !merges::is_indexed(target.state.relation, key)?;
        self.inputs.push((writer.input, input));
        self.writes.extend(writes);
        Ok(())
    }

    /// Returns how many rows it wrote.
    pub fn run(self, snapshot: Option<&Snapshot>) -> Result<i64> {
        if self.writes.is_empty() {
            return Ok(0);
        }
        let inputs =
            self.inputs.iter().map(|(name, sql)| format!("{name} AS MATERIALIZED ({sql})"));
        let writes = self
            .writes
            .iter()
            .enumerate()
            .map(|(number, sql)| format!(r#""write${number}" AS ({sql} RETURNING 1)"#));
        let counts = (0..self.writes.len())
            .map(|number| format!(r#"(SELECT pg_catalog.count(*) FROM "write${number}")"#));
        let sql =
            format!("WITH {} SELECT {}", join(inputs.chain(writes), ", "), join(counts, " + "));
        let settings =
            [(c"enable_nestloop", if self.shuns_loops { "off" } else { "on" }), (c"jit", "off")];
        let count = setting::with(&settings, || {
            error::catch(|| {
                snapshot.map_or_else(
                    || query(&sql),
                    |snapshot| spi::query_under(snapshot, Sql::Built(&sql)),
                )
            })
        });
        Ok(count.map_err(with_remedy)?.pop().unwrap_or(0))
    }
}

fn with_remedy(error: Error) -> Error {
    match error.state {
        SqlState::ERRCODE_UNIQUE_VIOLATION | SqlState::ERRCODE_EXCLUSION_VIOLATION => error.hint(
            "Values can pass from one row to another in a window, so a target's constraints other than its source's key must be DEFERRABLE. Make this one so, or drop it.",
        ),
        _ => error,
    }
}

/// In what it writes, `t` is a row of the target and `n` one of the input. Each method gives the
/// input's query and the writes.
struct Writer<'a> {
    target: &'a Target,
    input: String,
    replaces: bool,
}

impl Writer<'_> {
    /// A row as text, in the change table's types. A dropped column's values no longer count.
    fn image(&self, row: &str) -> String {
        let live = self.target.merged().filter(|field| field.source_name.is_some());
        let values =
            live.map(|field| format!("{row}.{}::{}", field.name(), field.column.data_type));
        format!(r#"ROW({})::text COLLATE "C""#, join(values, ", "))
    }

    fn is_same(&self) -> String {
        format!("{} = {}", self.image("t"), self.image("n"))
    }

    /// When the rows were last replaced, as SQL.
    fn not_before(&self) -> String {
        format!("'{}'::timestamptz", self.target.state.not_before.unwrap_or(Timestamp::BEGINNING))
    }

    /// `extra` are further columns, each with its value.
    fn insert(&self, extra: &[(&str, &str)], condition: &str) -> String {
        let names = || self.target.merged().map(Field::name);
        format!(
            "INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM {} n WHERE {condition}",
            self.target.name(),
            join(names().chain(extra.iter().map(|(name, _)| quote_identifier(name))), ", "),
            join(
                names()
                    .map(|name| format!("n.{name}"))
                    .chain(extra.iter().map(|(_, value)| (*value).to_owned())),
                ", "
            ),
            self.input,
        )
    }

    fn mirror(&self, rows: &str, key: &[String]) -> (String, Vec<String>) {
        let Self { target, input, replaces } = self;
        let (table, matches, is_soft) =
            (target.name(), key::matches(target, "n"), target.state.method == Method::SoftDelete);
        // Keys such as 1.0 and 1.00 are two to the net changes, and one to the target.
        let is_loose = |field: &Field| {
            key.contains(&field.column.name)
                && !field.column.data_type.has_exact_equality(field.column.collation)
        };
        let rows = match is_soft || target.merged().any(is_loose) {
            true => format!(
                "SELECT DISTINCT ON ({0}) * FROM ({rows}) n ORDER BY {0}, {1} {ADDS} DESC",
                quote_list(key),
                if is_soft { r#""cscn$" DESC,"# } else { "" }
            ),
            // In the index's order, its look-ups cost less than the sort.
            false if !replaces => format!("{rows} ORDER BY {}", quote_list(key)),
            false => rows.to_owned(),
        };
        let changing =
            target.merged().filter(|field| !key.contains(&field.column.name) || is_loose(field));
        let mut assignments: Vec<_> =
            changing.map(|field| format!("{0} = n.{0}", field.name())).collect();
        let is_gone = format!("NOT EXISTS (SELECT FROM {input} n WHERE {ADDS} AND {matches})");
        let mut writes = Vec::from_iter(match (is_soft, replaces) {
            (false, false) => Some(format!(
                r#"DELETE FROM {table} t USING {input} n WHERE n."operation$" = 'D' AND {matches}"#
            )),
            (false, true) => Some(format!("DELETE FROM {table} t WHERE {is_gone}")),
            (true, false) => None,
            (true, true) => Some(format!(
                r#"UPDATE {table} t SET "deleted$" = {} WHERE "deleted$" IS NULL AND {is_gone}"#,
                self.not_before()
            )),
        });
        let mut is_updated = if *replaces {
            format!("{ADDS} AND NOT ({})", self.is_same())
        } else {
            ADDS.to_owned()
        };
        if is_soft {
            assignments.push(format!(r#""deleted$" = {DELETED}"#));
            is_updated += &if *replaces {
                format!(r#" OR {ADDS} AND t."deleted$" IS NOT NULL"#)
            } else {
                r#" OR n."operation$" = 'D'"#.to_owned()
            };
            is_updated = format!("({is_updated}) AND {}", self.stands_for_key());
        }
        if !assignments.is_empty() {
            writes.push(format!(
                "UPDATE {table} t SET {} FROM {input} n WHERE ({is_updated}) AND {matches}",
                assignments.join(", ")
            ));
        }
        let is_new = format!("NOT EXISTS (SELECT FROM {table} t WHERE {matches})");
        writes.push(match is_soft {
            true => self.insert(
                &[("deleted$", DELETED)],
                &format!(r#"n."operation$" IN ('I', 'UN', 'D') AND {is_new}"#),
            ),
            false => self.insert(&[], &format!("{ADDS} AND {is_new}")),
        });
        (rows, writes)
    }

    /// Rows that were deleted under a former key can share the present one. Of those that do, this
    /// holds for one: the live row, or else the last deleted, at best with the input's values.
    fn stands_for_key(&self) -> String {
        let rank = |row: &str| {
            let is_same = match self.replaces {
                true => format!("{} = {},", self.image(row), self.image("n")),
                false => String::new(),
            };
            format!(
                r#"(coalesce({row}."deleted$", 'infinity'), {is_same} {row}.tableoid, {row}.ctid)"#
            )
        };
        format!(
            "NOT EXISTS (SELECT FROM {} o WHERE {} AND (o.tableoid, o.ctid) <> (t.tableoid, t.ctid) AND {} > {})",
            self.target.name(),
            key::matches(self.target, "o"),
            rank("o"),
            rank("t")
        )
    }

    fn history(&self, rows: &str, key: &[String]) -> (String, Vec<String>) {
        let (table, input, not_before) = (self.target.name(), &self.input, self.not_before());
        let is_current = format!(r#"t."valid_to$" IS NULL AND {}"#, key::matches(self.target, "n"));
        let close = |time: &str| {
            format!(r#"UPDATE {table} t SET "valid_to$" = greatest({time}, t."valid_from$")"#)
        };
        if self.replaces {
            let is_kept = format!("{is_current} AND {}", self.is_same());
            let writes = vec![
                format!(
                    r#"{} WHERE t."valid_to$" IS NULL AND NOT EXISTS (SELECT FROM {input} n WHERE {ADDS} AND {is_kept})"#,
                    close(&not_before)
                ),
                self.insert(
                    &[("valid_from$", &not_before)],
                    &format!("{ADDS} AND NOT EXISTS (SELECT FROM {table} t WHERE {is_kept})"),
                ),
            ];
            return (rows.to_owned(), writes);
        }
        let time = format!(r#"greatest("commit_timestamp$", {not_before})"#);
        let versions = format!(
            r#"SELECT *, {time} AS "from$", pg_catalog.lead({time}) OVER keys AS "to$", pg_catalog.row_number() OVER keys AS "number$"
               FROM ({rows}) n WHERE "operation$" <> 'X' WINDOW keys AS (PARTITION BY {} ORDER BY "cscn$", {ADDS})"#,
            quote_list(key)
        );
        let writes = vec![
            format!(
                r#"{} FROM {input} n WHERE n."number$" = 1 AND {is_current}"#,
                close(r#"n."from$""#)
            ),
            self.insert(&[("valid_from$", r#"n."from$""#), ("valid_to$", r#"n."to$""#)], ADDS),
        ];
        (versions, writes)
    }

    /// Equal rows cannot be told apart, so only how many there are of each counts.
    fn without_key(&self, rows: &str) -> (String, Vec<String>) {
        let (table, input) = (self.target.name(), &self.input);
        let counted = format!(
            r#"SELECT *, pg_catalog.sum(CASE WHEN {ADDS} THEN 1 ELSE -1 END) OVER images AS "gain$", pg_catalog.row_number() OVER images AS "number$"
               FROM (SELECT *, {} AS "image$" FROM ({rows}) n WHERE "operation$" NOT IN ('T', 'X', 'DD')) n
               WINDOW images AS (PARTITION BY "image$" ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)"#,
            self.image("n")
        );
        let has_losses = format!(r#"EXISTS (SELECT FROM {input} WHERE "gain$" < 0)"#);
        let delete = match self.replaces {
            true => format!("DELETE FROM {table}"),
            false => format!(
                r#"DELETE FROM {table} t USING (
                       SELECT t.tableoid AS part, t.ctid AS place, pg_catalog.row_number() OVER (PARTITION BY n."image$") + n."gain$" AS surplus
                       FROM {table} t JOIN {input} n ON n."gain$" < 0 AND n."number$" = 1 AND n."image$" = {}) found
                   WHERE {has_losses} AND found.surplus <= 0 AND (t.tableoid, t.ctid) = (found.part, found.place)"#,
                self.image("t")
            ),
        };
        (counted, vec![delete, self.insert(&[], r#"n."number$" <= n."gain$""#)])
    }
}
