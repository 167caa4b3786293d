//! The columns of a table on another server, and their types here.

use serde::{Deserialize, Serialize};

use crate::pg::row::Column;
use crate::pg::text::QualifiedName;
use crate::pg::types::{self, Type};
use crate::pg::{Oid, Result};

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemoteColumn {
    /// Stays the same through a change of name. The stream has only names.
    pub number: i16,
    pub name: String,
    /// The name of its type, or of a domain's base type.
    pub type_schema: String,
    pub type_name: String,
    pub modifier: i32,
}

impl RemoteColumn {
    /// The type of the same name here. An OID alias is of no use here, as its values name things
    /// that are there. Nor is a user's type that is made of others, which could round or reorder.
    pub fn own_type(&self) -> Option<Type> {
        let is_alias =
            self.is_built_in() && self.type_name.trim_start_matches('_').starts_with("reg");
        let oid = types::find(&self.type_schema, &self.type_name).filter(|_| !is_alias)?;
        let base = Type::plain(oid).base().oid;
        if !self.is_built_in() && !Type::plain(base).is_atomic() {
            return None;
        }
        Some(Type { oid: base, modifier: if base == oid { self.modifier } else { -1 } })
    }

    fn is_built_in(&self) -> bool {
        self.type_schema == "pg_catalog"
    }

    /// Whether its binary form means the same on both servers.
    pub fn is_portable(&self) -> bool {
        self.own_type().is_some_and(Type::is_portable)
    }

    /// A column whose type is missing here is kept as text.
    pub fn here(&self) -> Column {
        let data_type = self.own_type().unwrap_or(Type::plain(types::TEXTOID));
        Column {
            number: self.number,
            name: self.name.clone(),
            data_type,
            collation: Oid::INVALID,
            makeup: Vec::new(),
        }
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub name: QualifiedName,
    pub columns: Vec<RemoteColumn>,
    /// The highest number that a column has had.
    last_number: i16,
    /// The `attnum` of each column, by its name, where that is known.
    attnums: Numbers,
    /// What the extension at the source last said the columns are.
    told: Numbers,
}

type Numbers = Vec<(i16, String)>;

fn number_of(all: &Numbers, name: &str) -> Option<i16> {
    all.iter().find(|(_, other)| other == name).map(|(number, _)| *number)
}

fn name_of(all: &Numbers, number: i16) -> Option<&str> {
    all.iter().find(|(other, _)| *other == number).map(|(_, name)| name.as_str())
}

fn numbers(columns: &[RemoteColumn]) -> Numbers {
    columns.iter().map(|column| (column.number, column.name.clone())).collect()
}

impl Layout {
    /// The columns' numbers are their `attnum`s.
    pub fn new(name: QualifiedName, columns: Vec<RemoteColumn>) -> Self {
        let last_number = columns.last().map_or(0, |last| last.number);
        Self { name, last_number, attnums: numbers(&columns), told: Vec::new(), columns }
    }

    pub fn told(&self, told: Numbers) -> Self {
        Self { told, ..self.clone() }
    }

    /// The layout with another name and other columns, which get their numbers here, and whether a
    /// name may now stand for another column. `today` gives what the source's catalog has now.
    pub fn succeeded_by(
        &self,
        name: QualifiedName,
        mut columns: Vec<RemoteColumn>,
        is_served: bool,
        today: impl FnOnce() -> Result<Numbers>,
    ) -> Result<(Self, bool)> {
        let known = if self.told.is_empty() { numbers(&self.columns) } else { self.told.clone() };
        let told: Option<Vec<_>> =
            columns.iter().map(|column| number_of(&known, &column.name)).collect();
        let (attnums, is_doubtful) = match told.filter(|_| is_served) {
            Some(told) => {
                columns.iter_mut().zip(told).for_each(|(column, number)| column.number = number);
                (numbers(&columns), false)
            }
            None => self.infer(&mut columns, &today()?),
        };
        let last_number =
            columns.iter().map(|column| column.number).fold(self.last_number, i16::max);
        Ok((Self { name, columns, last_number, attnums, told: self.told.clone() }, is_doubtful))
    }

    /// Numbers the columns `now` with only today's catalog to go by, which may be later or earlier.
    /// A name keeps its number, and a column counts as renamed only if the catalog proves it.
    fn infer(&self, now: &mut [RemoteColumn], today: &Numbers) -> (Numbers, bool) {
        let (before, names) = (numbers(&self.columns), numbers(now));
        let is_present = |name: &str| number_of(&names, name).is_some();
        let (mut last, mut attnums, mut is_doubtful) = (self.last_number, Vec::new(), false);
        for column in now.iter_mut() {
            let (then, current) =
                (number_of(&self.attnums, &column.name), number_of(today, &column.name));
            let former_name = current.and_then(|attnum| name_of(&self.attnums, attnum));
            let renamed = former_name
                .filter(|name| !is_present(name))
                .and_then(|name| number_of(&before, name));
            is_doubtful |= then.zip(current).is_some_and(|(then, current)| then != current);
            column.number = number_of(&before, &column.name).or(renamed).unwrap_or_else(|| {
                last = current.filter(|attnum| *attnum > last).unwrap_or(last + 1);
                last
            });
            attnums.extend(current.or(then).map(|attnum| (attnum, column.name.clone())));
        }
        let has_new = last > self.last_number;
        // One that is gone may have been renamed after all.
        is_doubtful |= before.iter().any(|(number, name)| {
            let is_alive = number_of(&self.attnums, name)
                .is_some_and(|attnum| name_of(today, attnum).is_some());
            !now.iter().any(|column| column.number == *number) && (is_alive || has_new)
        });
        let place =
            |column: &RemoteColumn| before.iter().position(|(number, _)| *number == column.number);
        is_doubtful |= !now.iter().map(|column| place(column).unwrap_or(usize::MAX)).is_sorted();
        (attnums, is_doubtful)
    }
}
