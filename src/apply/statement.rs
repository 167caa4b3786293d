//! Executing a row record as an SQL statement, which suits any table or view.

use super::tuning::Tuning;
use super::{keys, target};
use crate::catalog::applying;
use crate::change::lcr::{RowLcr, Typed, Unit};
use crate::change::lcr_columns::BAD_COLUMN;
use crate::change::type_name;
use crate::pg::datum::ToSql;
use crate::pg::relation::Relation;
use crate::pg::row::Column;
use crate::pg::spi::{self, Parameters, Sees, Sql};
use crate::pg::text::{QualifiedName, quote_identifier, quote_literal};
use crate::pg::types::{NUMERICOID, Type};
use crate::pg::{Error, Oid, Result, SqlState, any, role, setting};
use crate::rules::message::{CAUSE, SOURCE_TABLE, TRUNCATE, UNSEEN_CHANGE};

/// The settings under which a value's text would be read otherwise than it was written.
const INPUT_FORMATS: [(&std::ffi::CStr, &str); 4] = [
    (c"IntervalStyle", "postgres"),
    (c"lc_monetary", "C"),
    any::INPUT_FORMATS[0],
    any::INPUT_FORMATS[1],
];

pub const CHANGED_ROW: u32 = 26786;
pub const MISSING_ROW: u32 = 26787;

struct Builder<'a> {
    name: &'a QualifiedName,
    /// Without one, statements run as any of the caller's.
    role: Option<Oid>,
    columns: Vec<Column>,
    generated: Vec<String>,
    values: Vec<&'a Option<String>>,
}

impl<'a> Builder<'a> {
    fn new(
        name: &'a QualifiedName,
        table: &Relation,
        user: Option<Oid>,
        command: &str,
    ) -> Result<Self> {
        let role = user.map(|user| target::writer(user, table, command)).transpose()?;
        Ok(Self {
            name,
            role,
            columns: table.columns(),
            generated: table.generated_columns(),
            values: Vec::new(),
        })
    }

    fn column(&self, unit: &Unit) -> Result<&Column> {
        self.columns.iter().find(|column| column.name == unit.column).ok_or_else(|| {
            Error::new(
                SqlState::ERRCODE_UNDEFINED_COLUMN,
                format!("table {} has no column \"{}\"", self.name, unit.column),
            )
            .oracle(BAD_COLUMN)
            .hint("Add the column, or have a transformation delete it from the records.")
        })
    }

    /// A value in the column's type, short of its length or precision. Of other types, only the
    /// server's own are read as such: whoever made the record chose the name.
    fn value(&mut self, Typed { type_name, text }: &'a Typed, to: Type) -> String {
        self.values.push(text);
        let own = type_name::base_type(type_name)
            .filter(|own| own.is_built_in() && own.oid != to.oid && own.has_assignment_cast(to));
        let via = own.map(|own| format!("::{own}")).unwrap_or_default();
        format!("${}{via}::{}", self.values.len(), to.without_modifier())
    }

    /// The quoted name and the value of each column that can be written.
    fn assignments(&mut self, units: &'a [Unit]) -> Result<(Vec<String>, Vec<String>)> {
        let mut all = (Vec::new(), Vec::new());
        for unit in units {
            let to = self.column(unit)?.data_type;
            if !self.generated.contains(&unit.column) {
                all.extend([(quote_identifier(&unit.column), self.value(&unit.value, to))]);
            }
        }
        Ok(all)
    }

    /// With `exactly`, values that are equal but differ, as '1 mon' and '30 days', do not match.
    /// Numbers do at any scale, since records from elsewhere may have another.
    fn matches(&mut self, units: &[&'a Unit], exactly: bool) -> Result<String> {
        let mut parts = vec!["true".to_owned()];
        for unit in units {
            let (&Column { data_type: to, collation, .. }, name) =
                (self.column(unit)?, quote_identifier(&unit.column));
            if unit.value.text.is_none() {
                parts.push(format!("{name} IS NOT DISTINCT FROM NULL"));
                continue;
            }
            let value = format!("{}::{to}", self.value(&unit.value, to));
            if to.has_equality_operator() {
                parts.push(format!("{name} {} {value}", to.equality()));
            }
            if !to.has_equality_operator()
                || exactly && to.oid != NUMERICOID && !to.has_exact_equality(collation)
            {
                parts.push(same_text(&name, &value));
            }
        }
        Ok(parts.join(" AND "))
    }

    /// An ORDER BY that puts a row first whose numbers have the same scales too.
    fn preference(&mut self, units: &[&'a Unit]) -> Result<String> {
        let mut parts = Vec::new();
        for unit in units {
            let to = self.column(unit)?.data_type;
            if to == Type::plain(NUMERICOID) && unit.value.text.is_some() {
                parts
                    .push(same_text(&quote_identifier(&unit.column), &self.value(&unit.value, to)));
            }
        }
        Ok(if parts.is_empty() {
            String::new()
        } else {
            format!("ORDER BY {} DESC", parts.join(" AND "))
        })
    }

    /// Returns how many rows the statement had.
    fn run(&mut self, sql: &str) -> Result<u64> {
        self.with_values(|values| spi::count(Sql::Cached(sql), values))
    }

    /// The same for an INSERT or an UPDATE.
    fn write(&mut self, table: &Relation, sql: &str) -> Result<u64> {
        if !self.role.is_some_and(|role| keys::are_unchecked(table, role)) {
            return self.run(sql);
        }
        let sql = format!("{sql} RETURNING tableoid, ctid");
        let rows =
            self.with_values(|values| spi::query(Sees::Transaction, Sql::Cached(&sql), values))?;
        let count = rows.len() as u64;
        keys::note(rows);
        Ok(count)
    }

    fn with_values<T>(&mut self, work: impl FnOnce(Parameters) -> Result<T>) -> Result<T> {
        let values = std::mem::take(&mut self.values);
        let values: Vec<&dyn ToSql> = values.into_iter().map(|value| value as _).collect();
        let run = || setting::with(&INPUT_FORMATS, || work(&values));
        match self.role {
            Some(role) => role::run_as(role, run),
            None => run(),
        }
    }
}

fn same_text(column: &str, value: &str) -> String {
    format!(
        "{column}::pg_catalog.text COLLATE pg_catalog.\"C\" OPERATOR(pg_catalog.=) {value}::pg_catalog.text"
    )
}

/// For FROM. A table's children have records of their own.
fn alone(table: &Relation, name: &QualifiedName) -> String {
    if table.is_plain_table() { format!("ONLY {name}") } else { name.to_string() }
}

fn conflict(lcr: &RowLcr, name: &QualifiedName, key: &[&Unit], exists: bool) -> Error {
    let shown = key.iter().map(|unit| {
        format!(
            "{} = {}",
            quote_identifier(&unit.column),
            unit.value.text.as_deref().unwrap_or("NULL")
        )
    });
    let (problem, state, number) = match exists {
        true => (
            "has other values than the source's had",
            SqlState::ERRCODE_TRIGGERED_DATA_CHANGE_VIOLATION,
            CHANGED_ROW,
        ),
        false => ("does not exist", SqlState::ERRCODE_NO_DATA_FOUND, MISSING_ROW),
    };
    Error::new(
        state,
        format!(
            "the row to {} in table {name} {problem}",
            lcr.header.command_type.to_ascii_lowercase()
        ),
    )
    .detail(format!("Its key is {}.", shown.collect::<Vec<_>>().join(", ")))
    .oracle(number)
    .hint("Mend the row or the record, and call cdc_apply_adm.execute_error.")
}

/// The old values by which a record's row is found, whether they are a key, and those that are compared.
fn old_values<'a>(
    lcr: &'a RowLcr,
    table: &Relation,
    builder: &Builder,
    tuning: &Tuning,
) -> Result<(Vec<&'a Unit>, bool, Vec<&'a Unit>)> {
    let (name, command) = (builder.name, lcr.header.command_type.as_str());
    let names = tuning.key(name)?.map_or_else(|| applying::primary_key(table.oid()), Ok)?;
    let is_generated =
        |unit: &&Unit| builder.generated.contains(&unit.column) && !names.contains(&unit.column);
    let (key, others): (Vec<_>, Vec<_>) = lcr
        .old
        .iter()
        .filter(|unit| !is_generated(unit))
        .partition(|unit| names.is_empty() || names.contains(&unit.column));
    if key.len() < names.len().max(1) {
        return Err(Error::invalid(format!(
            "the record lacks the old values of the key of table {name}"
        ))
        .oracle(26688)
        .hint("Give it those, or name other columns with cdc_apply_adm.set_key_columns."));
    }
    let uncompared = tuning.uncompared(name, command)?;
    let compared: Vec<_> =
        others.into_iter().filter(|unit| !uncompared.contains(&unit.column)).collect();
    Ok((key, !names.is_empty(), compared))
}

/// A row as it is.
#[derive(serde::Deserialize)]
pub struct Found {
    /// The columns in which it does not have the record's old values.
    pub differing: Vec<String>,
    /// The sign of each ranked value's difference from its column's. `None` if either is NULL.
    pub ranks: Vec<Option<i8>>,
    pub row: String,
}

/// Locks the row that has a record's key.
pub fn inspect(
    lcr: &RowLcr,
    user: Option<Oid>,
    tuning: &Tuning,
    ranked: &[Unit],
) -> Result<Option<Found>> {
    let name = &target::name_in(&lcr.header);
    let table = target::open(name)?;
    let mut builder = Builder::new(name, &table, user, "UPDATE")?;
    let (key, is_key, compared) = old_values(lcr, &table, &builder, tuning)?;
    let (mut differing, mut ranks) = (Vec::new(), Vec::new());
    for unit in compared {
        let matches = builder.matches(&[unit], true)?;
        differing.push(format!(
            "CASE WHEN ({matches}) IS NOT TRUE THEN {} END",
            quote_literal(&unit.column)
        ));
    }
    for unit in ranked {
        let (value, column) = (
            builder.value(&unit.value, builder.column(unit)?.data_type),
            quote_identifier(&unit.column),
        );
        ranks.push(format!(
            "({value} > {column})::pg_catalog.int4 - ({value} < {column})::pg_catalog.int4"
        ));
    }
    let sql = format!(
        "SELECT pg_catalog.json_build_object('differing', pg_catalog.array_remove(ARRAY[{}]::pg_catalog.text[], NULL),
                    'ranks', ARRAY[{}]::pg_catalog.int4[], 'row', ROW(target.*)::pg_catalog.text)::pg_catalog.text
         FROM {} AS target WHERE {} LIMIT 1 FOR NO KEY UPDATE",
        differing.join(", "),
        ranks.join(", "),
        alone(&table, name),
        builder.matches(&key, !is_key)?,
    );
    let mut found = builder
        .with_values(|values| spi::query::<String>(Sees::Transaction, Sql::Cached(&sql), values))?;
    Ok(found.pop().as_deref().map(serde_json::from_str).transpose()?)
}

fn change_row<'a>(
    lcr: &'a RowLcr,
    table: &Relation,
    mut builder: Builder<'a>,
    tuning: &Tuning,
) -> Result<()> {
    let (name, command) = (builder.name, lcr.header.command_type.as_str());
    let (key, is_key, compared) = old_values(lcr, table, &builder, tuning)?;
    let from = alone(table, name);
    let mut condition =
        format!("{} AND {}", builder.matches(&key, !is_key)?, builder.matches(&compared, true)?);
    if !is_key && table.has_row_addresses() {
        // Of equal rows, any will do.
        let order = builder.preference(&key)?;
        condition = format!(
            "(tableoid, ctid) = (SELECT tableoid, ctid FROM {from} WHERE {condition} {order} LIMIT 1 FOR UPDATE)"
        );
    }
    let (columns, values) =
        builder.assignments(if command == "UPDATE" { &lcr.new } else { &[] })?;
    let list: Vec<_> =
        columns.iter().zip(values).map(|(column, value)| format!("{column} = {value}")).collect();
    let count = match command {
        "DELETE" => builder.run(&format!("DELETE FROM {from} WHERE {condition}")),
        _ if list.is_empty() => builder.run(&format!("SELECT FROM {from} WHERE {condition}")),
        _ => builder
            .write(table, &format!("UPDATE {from} SET {} WHERE {condition}", list.join(", "))),
    };
    match count? {
        1 => Ok(()),
        0 => {
            let sql =
                format!("SELECT FROM {from} WHERE {} LIMIT 1", builder.matches(&key, !is_key)?);
            Err(conflict(lcr, name, &key, builder.run(&sql)? > 0))
        }
        count => Err(Error::new(
            SqlState::ERRCODE_CARDINALITY_VIOLATION,
            format!("the record matches {count} rows of table {name}"),
        )
        .oracle(1422)
        .hint("Name columns that tell its rows apart, with cdc_apply_adm.set_key_columns.")),
    }
}

/// `user` is an apply's, and otherwise the record is executed as any statement of the caller's.
pub fn execute(lcr: &RowLcr, user: Option<Oid>, tuning: &Tuning) -> Result<()> {
    let (name, command) = (&target::name_in(&lcr.header), lcr.header.command_type.as_str());
    let attribute = |name: &str| {
        lcr.header.attributes.get(name).and_then(|value| value.text.clone()).unwrap_or_default()
    };
    if command == UNSEEN_CHANGE
        || command == TRUNCATE
            && attribute(SOURCE_TABLE) == name.to_string()
            && super::is_from_here(&lcr.header)?
    {
        return Err(Error::wrong_state(format!("the contents of table {} changed in a way that cannot be applied", attribute(SOURCE_TABLE)))
            .detail(format!("The cause: {}.", attribute(CAUSE)))
            .hint("Bring the target in step by hand, and call cdc_apply_adm.execute_error with a procedure that skips this record, or delete_error."));
    }
    let table = target::open(name)?;
    let mut builder = Builder::new(name, &table, user, command)?;
    match command {
        "UPDATE" | "DELETE" => change_row(lcr, &table, builder, tuning),
        "INSERT" => {
            let sql = match builder.assignments(&lcr.new)? {
                (columns, _) if columns.is_empty() => format!("INSERT INTO {name} DEFAULT VALUES"),
                (columns, values) => format!(
                    "INSERT INTO {name} ({}) OVERRIDING SYSTEM VALUE VALUES ({})",
                    columns.join(", "),
                    values.join(", ")
                ),
            };
            builder.write(&table, &sql).map(drop)
        }
        TRUNCATE => {
            // Foreign keys would refuse it for one table at a time, and do not act in an apply.
            let verb =
                if applying::is_referenced(table.oid())? { "DELETE FROM" } else { "TRUNCATE" };
            let sql = format!("{verb} {}", alone(&table, name));
            drop(table);
            keys::check()?;
            builder.run(&sql).map(drop)
        }
        _ => Err(Error::unsupported(format!(
            "a record with the command {command} cannot be executed"
        ))
        .hint("Set its command type to INSERT, UPDATE or DELETE.")),
    }
}
