//! The columns of a table on another server, and their types here.

use serde::{Deserialize, Serialize};

use crate::pg::row::Column;
use crate::pg::text::QualifiedName;
use crate::pg::types::{self, Type};
use crate::pg::{Oid, Result};

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemoteColumn {
    /// Its `attnum`, as far as can be told: the stream has only names.
    pub number: i16,
    pub name: String,
    /// The name of its type, or of a domain's base type.
    pub type_schema: String,
    pub type_name: String,
    pub modifier: i32,
}

impl RemoteColumn {
    /// The type of the same name here. An OID alias is of no use here, as its values name things
    /// that are there.
    pub fn own_type(&self) -> Option<Type> {
        let is_alias =
            self.is_built_in() && self.type_name.trim_start_matches('_').starts_with("reg");
        let oid = types::find(&self.type_schema, &self.type_name).filter(|_| !is_alias)?;
        let base = Type::plain(oid).base().oid;
        Some(Type { oid: base, modifier: if base == oid { self.modifier } else { -1 } })
    }

    fn is_built_in(&self) -> bool {
        self.type_schema == "pg_catalog"
    }

    /// Whether its binary form means the same on both servers.
    pub fn is_portable(&self) -> bool {
        self.is_built_in() && !self.type_name.ends_with("aclitem") && self.own_type().is_some()
    }

    /// A column whose type is missing here is kept as text.
    pub fn here(&self) -> Column {
        let data_type = self.own_type().unwrap_or(Type::plain(types::TEXTOID));
        Column { number: self.number, name: self.name.clone(), data_type, collation: Oid::INVALID }
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub name: QualifiedName,
    pub columns: Vec<RemoteColumn>,
    /// The highest number that a column has had.
    last_number: i16,
}

impl Layout {
    pub fn new(name: QualifiedName, columns: Vec<RemoteColumn>) -> Self {
        Self { name, last_number: columns.last().map_or(0, |last| last.number), columns }
    }

    /// The layout with another name and other columns, which get their numbers here. `current`
    /// is asked only if their names have changed.
    pub fn succeeded_by(
        &self,
        name: QualifiedName,
        mut columns: Vec<RemoteColumn>,
        current: impl FnOnce() -> Result<Vec<(i16, String)>>,
    ) -> Result<Self> {
        let has_same_names = columns
            .iter()
            .map(|column| &column.name)
            .eq(self.columns.iter().map(|column| &column.name));
        number(
            &mut columns,
            &self.columns,
            self.last_number,
            &if has_same_names { Vec::new() } else { current()? },
        );
        let last_number =
            columns.iter().map(|column| column.number).fold(self.last_number, i16::max);
        Ok(Self { name, columns, last_number })
    }
}

/// Gives the columns `now`, in their order, the numbers that they had `before`, and new ones the
/// numbers after `last`. `current` is what the source's catalog has today, by number and name.
///
/// New columns come last, so a strange name before a known one is a renamed column. At the end it
/// may be either, and counts as renamed if the old column still exists.
fn number(
    now: &mut [RemoteColumn],
    before: &[RemoteColumn],
    mut last: i16,
    current: &[(i16, String)],
) {
    let is_alive =
        |column: &RemoteColumn| current.iter().any(|(number, _)| *number == column.number);
    let today =
        |name: &str| current.iter().find(|(_, current)| current == name).map(|(number, _)| *number);
    // Where today's catalog has just these names, it has the answer.
    if now.iter().map(|column| &column.name).eq(current.iter().map(|(_, name)| name))
        && !before.iter().map(|column| &column.name).eq(now.iter().map(|column| &column.name))
    {
        now.iter_mut().for_each(|column| column.number = today(&column.name).unwrap_or_default());
        return;
    }
    let mut rest = before;
    for index in 0..now.len() {
        let later = &now[index + 1..];
        let is_kept = |old: &RemoteColumn| later.iter().any(|column| column.name == old.name);
        let by_name = rest.iter().position(|old| old.name == now[index].name);
        let by_name =
            by_name.filter(|found| !rest[..*found].iter().any(|old| is_kept(old) && is_alive(old)));
        let vanished = rest.iter().take_while(|old| !is_kept(old)).count();
        let by_place = rest[..vanished]
            .iter()
            .position(is_alive)
            .or((vanished > 0 && vanished < rest.len()).then_some(0));
        match by_name.or(by_place) {
            Some(found) => (now[index].number, rest) = (rest[found].number, &rest[found + 1..]),
            None => {
                last = today(&now[index].name).filter(|number| *number > last).unwrap_or(last + 1);
                (now[index].number, rest) = (last, &[]);
            }
        }
    }
}
