//! The shape of a table's rows at one moment.

use serde::{Deserialize, Serialize};

use crate::pg::Oid;
use crate::pg::relation::{self, Relation};
use crate::pg::row::{Column, RowType};
use crate::pg::text::QualifiedName;
use crate::pg::types::Type;

/// How to read the rows of a table or partition, and which captured tables they belong to.
pub struct Shape {
    row_type: RowType,
    pub sources: Vec<SourceColumns>,
}

/// A captured table's columns, in the order of their numbers, each with its position in the rows.
/// The two differ where the rows are a partition's.
#[derive(Clone, Serialize, Deserialize)]
pub struct SourceColumns {
    pub source: Oid,
    pub name: Option<QualifiedName>,
    pub columns: Vec<(Column, usize)>,
}

impl Shape {
    /// `sources` are `table` itself or partitioned tables above it.
    pub fn of(table: &Relation, sources: &[Oid]) -> Self {
        let own = table.columns();
        let locate = |(guess, column): (usize, Column)| {
            let same_name = |candidate: &&Column| candidate.name == column.name;
            let found = own.get(guess).filter(same_name).or_else(|| own.iter().find(same_name))?;
            Some((column, found.number as usize - 1))
        };
        let sources =
            sources.iter().copied().filter_map(Relation::open).map(|source| SourceColumns {
                source: source.oid(),
                name: relation::name_of(source.oid()),
                columns: source.columns().into_iter().enumerate().filter_map(locate).collect(),
            });
        Self { row_type: RowType::of(table), sources: sources.collect() }
    }

    /// The shape of a remote source's rows, which have just these columns.
    pub fn of_columns(source: Oid, name: QualifiedName, columns: Vec<Column>) -> Self {
        let types = columns.iter().map(|column| column.data_type).collect();
        let mut columns: Vec<_> = columns.into_iter().zip(0..).collect();
        columns.sort_by_key(|(column, _)| column.number);
        Self::of_types(types, vec![SourceColumns { source, name: Some(name), columns }])
    }

    /// For rows that are no table's, and have values of these types.
    pub fn of_types(types: Vec<Type>, sources: Vec<SourceColumns>) -> Self {
        Self { row_type: RowType::of_types(types), sources }
    }
}

impl AsRef<RowType> for Shape {
    fn as_ref(&self) -> &RowType {
        &self.row_type
    }
}

impl SourceColumns {
    pub fn find(&self, number: i16) -> Option<&(Column, usize)> {
        let index = self.columns.binary_search_by_key(&number, |(column, _)| column.number);
        self.columns.get(index.ok()?)
    }
}
