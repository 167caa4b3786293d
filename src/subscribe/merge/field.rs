//! The published columns that a merge reads, and what they are at the source.

use super::query;
use crate::catalog::subscriptions::SubscribedTable;
use crate::catalog::tables::{self, ChangeColumn, ChangeTable};
use crate::catalog::{merges, remote, sources};
use crate::pg::lock::{self, Mode};
use crate::pg::relation::Relation;
use crate::pg::row::Column;
use crate::pg::text::{quote_identifier, quote_literal};
use crate::pg::{Oid, Result, types, xact};

/// What a column has in the source's rows that are older than it.
#[derive(PartialEq, Eq)]
pub enum Initial {
    Null,
    /// As SQL.
    Value(String),
    /// Its text can no longer be read, as after an enum's label is renamed.
    Lost,
}

pub struct Field {
    /// As it is in the change table.
    pub column: Column,
    pub known: ChangeColumn,
    /// Its name in the source, unless it has been dropped there.
    pub source_name: Option<String>,
    /// Whether the view and the target have it.
    pub is_merged: bool,
    pub initial: Initial,
}

impl Field {
    pub fn name(&self) -> String {
        quote_identifier(&self.column.name)
    }

    pub fn type_sql(&self) -> String {
        format!("{}{}", self.column.data_type, types::collate_clause(self.column.collation))
    }
}

pub fn columns_of(relation: Oid) -> Vec<Column> {
    lock::relation(relation, Mode::AccessShare);
    Relation::open(relation).map(|open| open.columns()).unwrap_or_default()
}

/// The number and name of each of the source's columns.
fn source_columns(table: &ChangeTable) -> Result<Option<Vec<(i16, String)>>> {
    Ok(match (table.live_source(), table.remote_source) {
        (Some(source), _) => Some(
            sources::definitions(source)?
                .into_iter()
                .map(|column| (column.number, column.name))
                .collect(),
        ),
        (_, Some(source)) => remote::find_table(table.set_id, source)?.map(|known| {
            known.layout.columns.into_iter().map(|column| (column.number, column.name)).collect()
        }),
        _ => None,
    })
}

fn initial(table: &ChangeTable, known: &ChangeColumn, column: &Column) -> Result<Initial> {
    let Some(stored) = &known.initial_value else { return Ok(Initial::Null) };
    // Until it is rewritten the source has the value too, and there it follows a renamed label.
    let present = match table.live_source().zip(known.source_number) {
        Some((source, number)) => sources::missing_value(source, number)?,
        None => None,
    };
    // The text of a real is another number as a double precision.
    let via = merges::initial_type(table.id, &known.name)?.filter(|_| present.is_none());
    let value = format!(
        "{}{}::{}",
        quote_literal(present.as_ref().unwrap_or(stored)),
        via.map(|via| format!("::{via}")).unwrap_or_default(),
        column.data_type
    );
    match xact::attempt(|| query::<()>(&format!("SELECT {value}"))) {
        Ok(_) => Ok(Initial::Value(value)),
        Err(error) if error.is_transient() => Err(error),
        Err(_) => Ok(Initial::Lost),
    }
}

/// Those that the view shows or filters by.
pub fn all(table: &ChangeTable, subscribed: &SubscribedTable) -> Result<Vec<Field>> {
    let (columns, known, in_source) =
        (columns_of(table.relation), tables::columns(table.id)?, source_columns(table)?);
    let field = |name: &String| {
        let known = known.iter().find(|known| known.name == *name)?.clone();
        let number = known.source_number?;
        let source_name = match &in_source {
            Some(all) => {
                all.iter().find(|(other, _)| *other == number).map(|(_, name)| name.clone())
            }
            None => Some(name.clone()),
        };
        let column = columns.iter().find(|column| column.name == *name)?.clone();
        let is_merged = subscribed.columns.contains(name);
        Some(initial(table, &known, &column).map(|initial| Field {
            column,
            known,
            source_name,
            is_merged,
            initial,
        }))
    };
    let only_filtered =
        subscribed.filter_columns.iter().filter(|name| !subscribed.columns.contains(name));
    subscribed.columns.iter().chain(only_filtered).filter_map(field).collect()
}
