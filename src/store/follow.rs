//! Following a source's columns: a change table gains the new ones, and changes type with them.

use super::definition::{self, NewColumn};
use super::layout::Control;
use super::rows::{self, Range};
use super::target::{Field, Target};
use super::{owner_of, retyping, rights, views};
use crate::catalog::tables::{self, ChangeColumn};
use crate::catalog::{sets, subscriptions};
use crate::change::SourceColumns;
use crate::pg::lock::Mode;
use crate::pg::row::Column;
use crate::pg::text::{self, MAX_NAME_LENGTH, quote_identifier};
use crate::pg::types::Type;
use crate::pg::{Error, Result, SqlState, relation, setting, xact};
use crate::settings;

/// What a change table lacks for the rows of one shape.
#[derive(Default)]
pub struct Plan {
    /// Source columns, each under the name that it is to have.
    added: Vec<Column>,
    /// Columns whose own source column is gone, and that a new one of the same name takes over.
    adopted: Vec<Column>,
    /// Columns of the change table, each with its source's type.
    retyped: Vec<(Column, Type)>,
}

impl Plan {
    /// `None` if the table can stay as it is.
    pub fn new(target: &Target, fields: &[Field], source: &SourceColumns) -> Result<Option<Self>> {
        let mut plan = Self::default();
        if target.table.has_all_columns && !sets::get(target.table.set_id)?.stop_on_ddl {
            plan.find_new_columns(target, source)?;
        }
        for field in fields {
            let Field::Data { source_number, column } = field else { continue };
            let adopter = plan.adopted.iter().find(|adopter| adopter.name == column.name);
            let now = adopter.or(source.find(*source_number).map(|(now, _)| now));
            if let Some(now) =
                now.filter(|now| retyping::is_outgrown(column.data_type, now.data_type))
            {
                plan.retyped.push((column.clone(), now.data_type));
            }
        }
        let is_empty = plan.added.is_empty() && plan.adopted.is_empty() && plan.retyped.is_empty();
        Ok((!is_empty).then_some(plan))
    }

    fn find_new_columns(&mut self, target: &Target, source: &SourceColumns) -> Result<()> {
        let owner = owner_of(target.table.relation)?;
        let is_gone = relation::owner_of(target.source).is_none();
        for (column, _) in &source.columns {
            // Behind a backlog, the column and its type may have come and gone.
            if target.source_numbers().any(|known| known == column.number)
                || !column.data_type.exists()
                || !is_gone && !rights::may_read_column(owner, target.source, column.number)
            {
                continue;
            }
            let is_orphan = |known: &ChangeColumn| {
                known.source_number.is_some_and(|number| source.find(number).is_none())
            };
            match target.columns.iter().find(|known| known.name == column.name) {
                Some(known) if is_orphan(known) => self.adopted.push(column.clone()),
                None if Control::named(&column.name).is_none() => self.added.push(column.clone()),
                _ => self.added.push(Column { name: spare_name(column), ..column.clone() }),
            }
        }
        Ok(())
    }

    /// Alters the table, which the caller does not have open. `time_zone` is that of the session
    /// that altered the source, in which old values are converted too.
    pub fn apply(self, target: &Target, time_zone: Option<&str>) -> Result<()> {
        let table = &target.table;
        let formats = [
            (c"TimeZone", time_zone.unwrap_or("UTC")),
            (c"DateStyle", "ISO"),
            (c"extra_float_digits", "1"),
        ];
        let followed = xact::attempt(|| {
            settings::with_lock_timeout(|| {
                table.key().lock(Mode::Exclusive);
                definition::lock(table)?;
                table.announce();
                for column in &self.adopted {
                    tables::rebind_column(table.id, &column.name, column.number)?;
                }
                for (column, new) in &self.retyped {
                    setting::with(&formats, || retype(target, column, *new))?;
                }
                add(target, self.added)
            })
        });
        followed.map_err(|cause| {
            let hint = match cause.state {
                _ if cause.is_transient() => "End the transactions that are reading the change table or its views.",
                SqlState::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST | SqlState::ERRCODE_FEATURE_NOT_SUPPORTED => {
                    "Drop what depends on the column or on a subscriber view of it, and create that again afterwards."
                }
                _ => cause.hint.as_deref().unwrap_or("Remove the cause."),
            };
            let name = relation::display(table.relation);
            let error = Error::new(cause.state, format!("change table {name} cannot follow its source: {cause}")).hint(hint);
            cause.detail.iter().fold(error, Error::detail)
        })
    }
}

/// For a column whose own name the change table has for another.
fn spare_name(column: &Column) -> String {
    let name = format!("{}${}", column.name, column.number);
    match text::to_server(&name).len() <= MAX_NAME_LENGTH {
        true => name,
        false => format!("column${}", column.number),
    }
}

fn add(target: &Target, columns: Vec<Column>) -> Result<()> {
    if columns.is_empty() {
        return Ok(());
    }
    let names: Vec<_> = columns.iter().map(|column| column.name.clone()).collect();
    // The source's older rows did not have the columns either, so no subscription need start later.
    definition::add_columns(
        &target.table,
        &columns.into_iter().map(NewColumn::Data).collect::<Vec<_>>(),
        0,
    )?;
    let mut subscribed =
        subscriptions::of_table(target.table.id)?.into_iter().filter(|view| view.has_all_columns);
    subscribed.try_for_each(|subscribed| views::extend(&target.table, subscribed, &names))
}

fn retype(target: &Target, column: &Column, new: Type) -> Result<()> {
    let (name, current) = (quote_identifier(&column.name), column.data_type);
    for candidate in retyping::candidates(current, new) {
        // Types with no cast between them, such as two enums, may still agree on their text.
        for via in ["", "::text"] {
            let converted = format!("{name}{via}::{candidate}");
            let is_spoiled =
                format!("{converted}{via}::{current}::text IS DISTINCT FROM {name}::text");
            if retyping::holds(candidate, current) || spares_all_rows(target, &is_spoiled)? {
                return definition::retype_column(
                    &target.table,
                    &column.name,
                    candidate,
                    &converted,
                );
            }
        }
    }
    if retyping::holds(current, new) {
        return Ok(());
    }
    Err(Error::new(
        SqlState::ERRCODE_DATATYPE_MISMATCH,
        format!("column \"{}\" has values of type {current} that type {new} cannot hold", column.name),
    )
    .hint("Purge the change table's rows, or drop the column with cdc_publish.alter_change_table and add it again."))
}

fn spares_all_rows(target: &Target, is_spoiled: &str) -> Result<bool> {
    match xact::attempt(|| rows::any(target.table.relation, Range::ALL, is_spoiled)) {
        Err(error) if error.is_transient() => Err(error),
        found => Ok(found.is_ok_and(|found| !found)),
    }
}
