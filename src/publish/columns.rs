//! Which columns a publisher asks for.

use crate::arguments::{Arguments, ListItem, column_types};
use crate::pg::row::Column;
use crate::pg::{Error, Result, SqlState};
use crate::store::layout::Control;

const FLAGS: [(&str, &[Control]); 9] = [
    ("rs_id", &[Control::Rsid]),
    ("row_id", &[Control::RowId]),
    ("user_id", &[Control::Username]),
    ("timestamp", &[Control::Timestamp]),
    ("object_id", &[Control::ObjectId]),
    ("source_colmap", &[Control::SourceColmap]),
    ("target_colmap", &[Control::TargetColmap]),
    ("ddl_markers", &[Control::DdlOperation, Control::DdlText, Control::DdlObject]),
    ("context", &[Control::Context]),
];

/// The control columns whose flags are on. A NULL flag is off, unless it is in `on_by_default`.
pub fn flagged_controls(arguments: Arguments, on_by_default: &[&str]) -> Result<Vec<Control>> {
    let mut controls = Vec::new();
    for (flag, columns) in FLAGS {
        if arguments.flag(flag)?.unwrap_or(on_by_default.contains(&flag)) {
            controls.extend(columns);
        }
    }
    Ok(controls)
}

/// Checks that a table of this mode can have the control columns.
pub fn check_controls(controls: &[Control], is_synchronous: bool) -> Result<()> {
    for (control, flag, oracle) in
        [(Control::SourceColmap, "source_colmap", 31416), (Control::ObjectId, "object_id", 31471)]
    {
        if controls.contains(&control) && !is_synchronous {
            return Err(Error::unsupported(format!(
                "{flag} is available only in a synchronous change set"
            ))
            .oracle(oracle)
            .hint(format!("Pass {flag} => 'N'.")));
        }
    }
    if controls.contains(&Control::ObjectId) {
        Error::remark(
            "object_id gives a column sys_nc_oid$ that is always NULL, since PostgreSQL has no object tables",
        )
        .notice();
    }
    Ok(())
}

pub fn refuse_control(name: &str) -> Result<()> {
    match Control::named(name) {
        None => Ok(()),
        Some(_) => Err(Error::new(SqlState::ERRCODE_RESERVED_NAME, format!("\"{name}\" is the name of a control column"))
            .oracle(31417)
            .hint("Control columns are chosen with flags. List the source's other columns, or rename this one.")),
    }
}

/// The source's columns that `list` names, or without one all of them.
pub fn select(
    table: &str,
    available: Vec<Column>,
    list: Option<&[ListItem]>,
) -> Result<Vec<Column>> {
    let missing = |what: String| {
        Error::new(SqlState::ERRCODE_UNDEFINED_COLUMN, format!("table {table} has no {what}"))
            .oracle(31467)
            .hint("List columns of the source. A name is folded to lower case unless it is in double quotes.")
    };
    let Some(list) = list else {
        available.iter().try_for_each(|column| refuse_control(&column.name))?;
        return if available.is_empty() {
            Err(missing("columns".to_owned()))
        } else {
            Ok(available)
        };
    };
    let pick = |item: &ListItem| {
        refuse_control(&item.name)?;
        let column = available.iter().find(|column| column.name == item.name);
        let column = column.ok_or_else(|| missing(format!("column \"{}\"", item.name)))?;
        item.rest.as_deref().map_or(Ok(()), |declared| column_types::check(column, declared))?;
        Ok(column.clone())
    };
    list.iter().map(pick).collect()
}
