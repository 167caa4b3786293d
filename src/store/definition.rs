//! Creating change tables, changing their columns, and dropping them.

use super::layout::Control;
use super::{functions, owner_of, run_ddl, segments, views};
use crate::catalog::tables::{self, ChangeColumn, ChangeTable};
use crate::catalog::{self, subscriptions};
use crate::pg::lock::{self, Mode};
use crate::pg::row::Column;
use crate::pg::text::{QualifiedName, quote_identifier};
use crate::pg::{Error, Oid, Result, SqlState, relation, role, types};

/// Small, since a window's query reads whole ranges.
const BLOCKS_PER_RANGE: u32 = 16;

/// A column to give a change table.
pub enum NewColumn {
    Control(Control),
    Data(Column),
}

impl NewColumn {
    pub fn name(&self) -> &str {
        match self {
            Self::Control(control) => control.name(),
            Self::Data(column) => &column.name,
        }
    }

    fn sql(&self) -> String {
        let name = quote_identifier(self.name());
        match self {
            Self::Control(control) => format!("{name} {}", control.sql_type()),
            Self::Data(column) => {
                format!("{name} {}{}", column.data_type, types::collate_clause(column.collation))
            }
        }
    }

    fn record(&self, table: i32, added_after: i64) -> Result<()> {
        let source_number = match self {
            Self::Control(_) => None,
            Self::Data(column) => Some(column.number),
        };
        tables::add_column(
            table,
            &ChangeColumn {
                name: self.name().to_owned(),
                source_number,
                last_name: None,
                added_after,
                added_at: None,
                initial_value: None,
            },
        )
    }
}

/// Creates the table as the current role, and fills in its `relation` and `id`.
pub fn create(
    table: &mut ChangeTable,
    name: &QualifiedName,
    source_name: &QualifiedName,
    columns: &[NewColumn],
    tablespace: Option<&str>,
) -> Result<()> {
    let list: Vec<_> = columns.iter().map(NewColumn::sql).collect();
    let tablespace =
        tablespace.map(|name| format!("TABLESPACE {}", quote_identifier(name))).unwrap_or_default();
    let (owner, position) = (role::current(), quote_identifier(table.vendor.position().name()));
    run_ddl(
        owner,
        &format!(
            "CREATE TABLE {name} ({}) PARTITION BY RANGE ({position}) {tablespace}",
            list.join(", ")
        ),
    )?;
    // Rows arrive in this order, so a block-range index finds a window and costs next to nothing.
    run_ddl(
        owner,
        &format!(
            "CREATE INDEX ON {name} USING brin ({position}) WITH (pages_per_range = {BLOCKS_PER_RANGE}) {tablespace}"
        ),
    )?;
    table.relation =
        relation::find_qualified(name).ok_or_else(|| Error::internal("a new table is missing"))?;
    check_width(table)?;
    table.id = tables::insert(table, source_name)?;
    columns.iter().try_for_each(|column| column.record(table.id, 0))?;
    segments::add(table, 1, 0)
}

/// A row that fits in the source must fit with its control columns too.
fn check_width(table: &ChangeTable) -> Result<()> {
    match super::open(table.relation)?.has_room_for_rows() {
        true => Ok(()),
        false => Err(Error::new(
            SqlState::ERRCODE_PROGRAM_LIMIT_EXCEEDED,
            format!(
                "the rows of change table {} would not fit on a page",
                relation::display(table.relation)
            ),
        )
        .hint("Divide the source's columns between two change tables.")),
    }
}

/// Locks out the table's readers and writers. The caller holds its key.
pub fn lock(table: &ChangeTable) -> Result<()> {
    let views =
        subscriptions::of_table(table.id)?.into_iter().flat_map(|subscribed| subscribed.views());
    let segments = catalog::segments::of(table.id)?.into_iter().map(|segment| segment.relation);
    let all: Vec<_> =
        views.chain(functions::view(table)?).chain([table.relation]).chain(segments).collect();
    crate::settings::with_lock_timeout(|| {
        lock::all_relations(&all, Mode::AccessExclusive);
        Ok(())
    })
}

fn alter(table: &ChangeTable, actions: impl Iterator<Item = String>) -> Result<()> {
    table.announce();
    let actions = actions.collect::<Vec<_>>().join(", ");
    run_ddl(
        owner_of(table.relation)?,
        &format!("ALTER TABLE {} {actions}", relation::display(table.relation)),
    )
}

/// A new subscription to one of these columns starts after `added_after`.
pub fn add_columns(table: &ChangeTable, columns: &[NewColumn], added_after: i64) -> Result<()> {
    alter(table, columns.iter().map(|column| format!("ADD {}", column.sql())))?;
    check_width(table)?;
    columns.iter().try_for_each(|column| column.record(table.id, added_after))
}

pub fn drop_columns(table: &ChangeTable, names: &[String]) -> Result<()> {
    views::rebuild_around(table, names, || {
        alter(table, names.iter().map(|name| format!("DROP {}", quote_identifier(name))))?;
        names.iter().try_for_each(|name| tables::remove_column(table.id, name))
    })
}

/// `converted` is the SQL for a value in the new type.
pub fn retype_column(
    table: &ChangeTable,
    name: &str,
    to: types::Type,
    converted: &str,
) -> Result<()> {
    let columns = super::open(table.relation)?.columns();
    let is_other_type = columns.iter().any(|own| own.name == name && own.data_type.oid != to.oid);
    let action = format!("ALTER {} TYPE {to} USING {converted}", quote_identifier(name));
    views::rebuild_around(table, &[name.to_owned()], || {
        functions::rebuild_around(table, is_other_type, || alter(table, std::iter::once(action)))?;
        tables::count_rewrite(table.id)
    })
}

/// Drops the table with its subscriber views or query functions. The catalog is the caller's to change.
pub fn remove(table: &ChangeTable, cascade: bool) -> Result<()> {
    let subscribed = subscriptions::of_table(table.id)?;
    subscribed.iter().try_for_each(|subscribed| views::remove(subscribed, true))?;
    subscriptions::forget_views(
        &subscribed.iter().flat_map(|table| table.views()).collect::<Vec<_>>(),
    )?;
    let behavior = if cascade { "CASCADE" } else { "RESTRICT" };
    functions::remove(table, behavior)?;
    run_ddl(
        owner_of(table.relation)?,
        &format!("DROP TABLE {} {behavior}", relation::display(table.relation)),
    )
}

/// Whether the table's columns and partitions are still the ones that the catalog lists.
pub fn is_intact(table: &ChangeTable) -> Result<bool> {
    let actual = super::open(table.relation)?.columns();
    let listed = tables::columns(table.id)?;
    Ok(actual.iter().map(|column| &column.name).eq(listed.iter().map(|column| &column.name))
        && catalog::segments::are_intact(table.id, table.relation)?)
}

/// Gives the segments their table's owner, which ALTER TABLE does not.
pub fn align_owners(table: &ChangeTable) -> Result<()> {
    let owner: Oid = owner_of(table.relation)?;
    for segment in catalog::segments::of(table.id)? {
        if owner_of(segment.relation)? != owner {
            relation::set_owner(segment.relation, owner);
        }
    }
    Ok(())
}
