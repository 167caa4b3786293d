//! `cdc_streams_adm`'s calls that give a rule its transformations.

use super::access::{self, arguments, invalid, object_name};
use super::{apply_adm, rule_adm};
use crate::arguments::Arguments;
use crate::catalog::rules::{Action, Transformation};
use crate::change::lcr::{AnyData, Side};
use crate::pg::Result;
use crate::pg::call::Call;
use crate::pg::datum::Keyword;
use crate::rules::transform;

fn side(arguments: Arguments) -> Result<Side> {
    arguments.required("value_type", arguments.keyword("value_type", Side::ALL, 23605)?)
}

/// Adds the action to the rule, or removes it.
fn change(arguments: Arguments, action: Action) -> Result<()> {
    let step = arguments.whole_number("step_number", i64::MAX, 23605)?.unwrap_or(0);
    let is_adding =
        arguments.keyword("operation", &[("ADD", true), ("REMOVE", false)], 23605)?.unwrap_or(true);
    rule_adm::alter_named(arguments, |rule| {
        if let Action::AddColumn { function: Some(function), .. } = &action
            && is_adding
        {
            transform::compute(rule, function)?;
        }
        let (all, given) = (&mut rule.definition.transformations, Transformation { step, action });
        match (all.iter().position(|own| *own == given), is_adding) {
            (None, true) => all.push(given),
            (Some(index), false) => _ = all.remove(index),
            (Some(_), true) => {
                return Err(invalid("the rule has this transformation already", "Add each once."));
            }
            (None, false) => {
                return Err(invalid(
                    "the rule has no such transformation",
                    "Pass the arguments that it was added with; see cdc_dictionary.dba_streams_transformations.",
                ));
            }
        }
        all.sort_by_key(|own| (own.step, own.action.precedence()));
        Ok(())
    })
}

pub fn rename_schema(call: &Call) -> Result<()> {
    let arguments = arguments(call);
    change(
        arguments,
        Action::RenameSchema {
            from: arguments.name("from_schema_name")?,
            to: arguments.name("to_schema_name")?,
        },
    )
}

pub fn rename_table(call: &Call) -> Result<()> {
    let arguments = arguments(call);
    change(
        arguments,
        Action::RenameTable {
            from: object_name(arguments, "from_table_name")?,
            to: object_name(arguments, "to_table_name")?,
        },
    )
}

pub fn rename_column(call: &Call) -> Result<()> {
    let arguments = arguments(call);
    let (from, to) = (arguments.name("from_column_name")?, arguments.name("to_column_name")?);
    change(
        arguments,
        Action::RenameColumn {
            table: object_name(arguments, "table_name")?,
            from,
            to,
            side: side(arguments)?,
        },
    )
}

pub fn delete_column(call: &Call) -> Result<()> {
    let arguments = arguments(call);
    let (table, column) = (object_name(arguments, "table_name")?, arguments.name("column_name")?);
    change(arguments, Action::DeleteColumn { table, column, side: side(arguments)? })
}

pub fn keep_columns(call: &Call) -> Result<()> {
    let arguments = arguments(call);
    let columns = arguments.required(
        "column_list",
        apply_adm::column_names(arguments)?.filter(|names| !names.is_empty()),
    )?;
    change(
        arguments,
        Action::KeepColumns {
            table: object_name(arguments, "table_name")?,
            columns,
            side: side(arguments)?,
        },
    )
}

pub fn add_column(call: &Call) -> Result<()> {
    const FUNCTION: &str = "column_function";
    let arguments = arguments(call);
    let (value, function) = match call
        .has(FUNCTION)
        .then(|| arguments.required(FUNCTION, arguments.text(FUNCTION)?))
        .transpose()?
    {
        None => match arguments.required("column_value", arguments.optional("column_value")?)? {
            AnyData::Value(value) => (Some(value), None),
            _ => {
                return Err(invalid(
                    "a change record cannot be a column's value",
                    "Pass another column_value.",
                ));
            }
        },
        Some(name) => (
            None,
            Some(match name.to_ascii_uppercase().as_str() {
                "SYSDATE" | "SYSTIMESTAMP" => "pg_catalog.clock_timestamp()".to_owned(),
                _ => format!("{}()", object_name(arguments, FUNCTION)?),
            }),
        ),
    };
    let (table, column) = (object_name(arguments, "table_name")?, arguments.name("column_name")?);
    change(arguments, Action::AddColumn { table, column, value, function, side: side(arguments)? })
}

pub fn set_function(call: &Call) -> Result<()> {
    rule_adm::alter_named(arguments(call), |rule| {
        rule.definition.function = access::routine(arguments(call), "transform_function", 1)?;
        Ok(())
    })
}
