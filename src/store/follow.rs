//! Following a source's columns: a change table gains the new ones, and changes type with them.

use super::definition::{self, NewColumn};
use super::layout::Control;
use super::rows::{self, Range};
use super::target::{Field, Target};
use super::{owner_of, rights, views};
use crate::catalog::subscriptions;
use crate::catalog::tables::{self, ChangeColumn, ChangeTable};
use crate::change::{Shape, SourceColumns, retyping};
use crate::pg::lock::Mode;
use crate::pg::row::Column;
use crate::pg::text::{self, MAX_NAME_LENGTH, quote_identifier};
use crate::pg::types::{self, Type};
use crate::pg::{Error, Oid, Result, SqlState, relation, setting, xact};
use crate::settings;

/// What a change table lacks for the rows of one shape.
#[derive(Default)]
pub(super) struct Plan {
    /// Source columns, each under the name that it is to have.
    added: Vec<Column>,
    /// Columns whose own source column is gone, and that a new one of the same name takes over.
    adopted: Vec<Column>,
    /// Columns of the change table, each with its source's type.
    retyped: Vec<(Column, Type)>,
}

/// When a table is compared with its source.
#[derive(Clone, Copy)]
pub enum Occasion<'a> {
    /// Rows have come, and only what they need is done.
    Rows,
    /// The source has been altered. Old values are converted in the time zone that its own were.
    Ddl { time_zone: Option<&'a str> },
}

/// The source's columns that the table is to have, and does not.
pub(super) fn new_columns<'a>(
    target: &Target,
    source: &'a SourceColumns,
) -> Result<Vec<&'a (Column, usize)>> {
    let table = &target.table;
    let is_known = |number| {
        table.excluded_columns.contains(&number)
            || target.source_numbers().any(|known| known == number)
    };
    let mut new: Vec<_> = source
        .columns
        .iter()
        .filter(|(column, _)| table.follows_columns() && !is_known(column.number))
        .collect();
    if !new.is_empty() && target.local_source().is_some() {
        let owner = owner_of(table.relation)?;
        new.retain(|(column, _)| rights::may_read_column(owner, target.source, column.number));
    }
    Ok(new)
}

impl Plan {
    /// `None` if the table can stay as it is. Behind a backlog, a type may have come and gone.
    pub fn new(
        target: &Target,
        fields: &[Field],
        source: &SourceColumns,
        occasion: Occasion,
    ) -> Result<Option<Self>> {
        let mut plan = Self::default();
        let is_orphan = |known: &ChangeColumn| {
            known.source_number.is_some_and(|number| source.find(number).is_none())
        };
        for (column, _) in
            new_columns(target, source)?.into_iter().filter(|(column, _)| column.is_readable())
        {
            match target.columns.iter().find(|known| known.name == column.name) {
                Some(known) if is_orphan(known) => plan.adopted.push(column.clone()),
                None if Control::named(&column.name).is_none() => plan.added.push(column.clone()),
                _ => plan.added.push(Column { name: spare_name(column), ..column.clone() }),
            }
        }
        for field in fields {
            let Field::Data { source_number, column } = field else { continue };
            let adopter = plan.adopted.iter().find(|adopter| adopter.name == column.name);
            let Some(now) = adopter.or(source.find(*source_number).map(|(now, _)| now)) else {
                continue;
            };
            let (current, new) = (column.data_type, now.data_type);
            let is_due = current != new
                && now.is_readable()
                && match occasion {
                    Occasion::Rows => !retyping::holds(current, new),
                    Occasion::Ddl { .. } => retyping::is_outgrown(current, new),
                };
            if is_due {
                plan.retyped.push((column.clone(), new));
            }
        }
        let is_empty = plan.added.is_empty() && plan.adopted.is_empty() && plan.retyped.is_empty();
        Ok((!is_empty).then_some(plan))
    }

    /// Whether a column is to get the values of another, which no change rows will show.
    pub fn replaces_a_column(&self) -> bool {
        !self.adopted.is_empty()
    }

    /// Alters the table, which the caller does not have open. After an error nothing has changed.
    pub fn apply(self, target: &Target, occasion: Occasion) -> Result<()> {
        let table = &target.table;
        let time_zone = match occasion {
            Occasion::Ddl { time_zone } => time_zone,
            Occasion::Rows => None,
        };
        // A publisher who has the key may be waiting for the tail, which a worker holds by now.
        if !table.is_synchronous && !table.key().try_lock(Mode::Exclusive) {
            let message =
                format!("change table {} is being changed", relation::display(table.relation));
            return Err(Error::new(SqlState::ERRCODE_LOCK_NOT_AVAILABLE, message));
        }
        alter(table, || {
            for column in &self.adopted {
                tables::rebind_column(table.id, &column.name, column.number)?;
            }
            for (column, new) in &self.retyped {
                retype(table, column, *new, time_zone)?;
            }
            add(table, self.added)
        })
    }
}

fn alter(table: &ChangeTable, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let altered = xact::attempt(|| {
        settings::with_lock_timeout(|| {
            table.key().lock(Mode::Exclusive);
            definition::lock(table)?;
            table.announce();
            setting::with(&setting::FIXED_FORMATS, work)
        })
    });
    altered.map_err(|cause| {
        let hint = match cause.state {
            _ if cause.is_transient() => "End the transactions that are reading the change table or its views.",
            SqlState::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST | SqlState::ERRCODE_FEATURE_NOT_SUPPORTED => {
                "Drop what depends on the column or on a subscriber view or a query function of it, and create that again afterwards."
            }
            _ => "Remove the cause, or drop the column with cdc_publish.alter_change_table.",
        };
        let name = relation::display(table.relation);
        let error = Error::new(cause.state, format!("change table {name} cannot follow its source: {cause}")).hint(hint);
        cause.detail.iter().fold(error, Error::detail)
    })
}

/// Brings a synchronous table in line with its source as that is now. The caller has the source locked.
pub fn catch_up(table: i32) -> Result<()> {
    for target in Target::load_all(|| tables::find(table))? {
        let shape = Shape::of(&super::open(target.source)?, &[target.source]);
        let fields = target.fields(&super::open(target.table.relation)?);
        for source in &shape.sources {
            let occasion = Occasion::Ddl { time_zone: None };
            Plan::new(&target, &fields, source, occasion)?
                .map_or(Ok(()), |plan| plan.apply(&target, occasion))?;
        }
        tables::set_obstacle(&target.table, None)?;
    }
    Ok(())
}

/// Turns the columns of types that are about to be dropped into text, which keeps their values.
pub fn let_go_of(dropped: &[Oid]) -> Result<()> {
    if dropped.is_empty() {
        return Ok(());
    }
    for (table, name) in tables::columns_of_types(dropped)? {
        if let Some(table) = tables::find(table)? {
            alter(&table, || turn_into_text(&table, &name))?;
        }
    }
    Ok(())
}

/// For a column whose own name the change table has for another.
fn spare_name(column: &Column) -> String {
    let name = format!("{}${}", column.name, column.number);
    match text::to_server(&name).len() <= MAX_NAME_LENGTH {
        true => name,
        false => format!("column${}", column.number),
    }
}

fn add(table: &ChangeTable, columns: Vec<Column>) -> Result<()> {
    if columns.is_empty() {
        return Ok(());
    }
    let names: Vec<_> = columns.iter().map(|column| column.name.clone()).collect();
    // The source's older rows did not have the columns either, so no subscription need start later.
    definition::add_columns(
        table,
        &columns.into_iter().map(NewColumn::Data).collect::<Vec<_>>(),
        0,
    )?;
    for subscribed in
        subscriptions::of_table(table.id)?.into_iter().filter(|view| view.has_all_columns)
    {
        // One subscriber's trouble must not stop the set. Their next window tries again, and tells them.
        let _ = xact::attempt(|| views::extend(table, subscribed, &names));
    }
    Ok(())
}

fn retype(table: &ChangeTable, column: &Column, new: Type, time_zone: Option<&str>) -> Result<()> {
    let (name, current) = (quote_identifier(&column.name), column.data_type);
    // Converting runs with the rights of the table's owner, so it must not reach a user's code.
    let is_safe =
        current.oid == new.oid || tables::convert_without_user_code(&[current.oid, new.oid])?;
    let is_known = |candidate: &Type| {
        is_safe && (time_zone.is_some() || !retyping::needs_time_zone(current, *candidate))
    };
    for candidate in retyping::candidates(current, new).into_iter().filter(is_known) {
        // Types with no cast between them, such as two enums, may still agree on their text.
        for via in ["", "::text"] {
            let converted = format!("{name}{via}::{candidate}");
            let is_spoiled =
                format!("{converted}{via}::{current}::text IS DISTINCT FROM {name}::text");
            let is_done = setting::with(&[(c"TimeZone", time_zone.unwrap_or("UTC"))], || {
                let is_lossless =
                    retyping::holds(candidate, current) || spares_all_rows(table, &is_spoiled)?;
                is_lossless
                    .then(|| definition::retype_column(table, &column.name, candidate, &converted))
                    .transpose()
            })?;
            if is_done.is_some() {
                return Ok(());
            }
        }
    }
    if retyping::holds(current, new) { Ok(()) } else { turn_into_text(table, &column.name) }
}

/// By the type's output function, since a cast could be a user's.
fn turn_into_text(table: &ChangeTable, column: &str) -> Result<()> {
    let name = quote_identifier(column);
    let converted = format!("CASE WHEN num_nonnulls({name}) = 1 THEN format('%s', {name}) END");
    definition::retype_column(table, column, Type::plain(types::TEXTOID), &converted)
}

fn spares_all_rows(table: &ChangeTable, is_spoiled: &str) -> Result<bool> {
    match xact::attempt(|| rows::any(table.relation, Range::ALL, is_spoiled)) {
        Err(error) if error.is_transient() => Err(error),
        found => Ok(found.is_ok_and(|found| !found)),
    }
}
