//! The methods that read and change the values in a row record.

use super::record::edit_row;
use super::{anydata, arguments};
use crate::arguments::BAD_STREAMS_PARAMETER;
use crate::change::lcr::{AnyData, RowLcr, Side, Typed, Unit};
use crate::change::lcr_columns::BAD_COLUMN;
use crate::pg::any::Any;
use crate::pg::call::{Call, export};
use crate::pg::datum::{Keyword, Numeric, streams_type};
use crate::pg::text::oracle_name;
use crate::pg::{Error, Result, SqlState};

export! {
    cdc_lcr_get_value = get_value,
    cdc_lcr_get_values = get_values,
    cdc_lcr_get_lob_information = get_lob_information,
    cdc_lcr_get_lob_extent = get_lob_extent,
}

export! {
    through edit_row;
    cdc_lcr_set_value = set_value,
    cdc_lcr_set_values = set_values,
    cdc_lcr_add_column = add_column,
    cdc_lcr_delete_column = delete_column,
    cdc_lcr_rename_column = rename_column,
    cdc_lcr_set_lob_field = set_lob_field,
}

/// Oracle's `NOT_A_LOB` and `NOT_A_LONG`.
const WHOLE: &str = "1";

/// The fields that describe a piece of a value, and what each may be for a whole one besides NULL.
pub const LOB_FIELDS: [(&str, Option<&str>); 4] = [
    ("lob_information", Some(WHOLE)),
    ("lob_offset", None),
    ("lob_operation_size", None),
    ("long_information", Some(WHOLE)),
];

pub fn no_pieces(what: &str) -> Error {
    Error::unsupported(format!("a record cannot hold a piece of a value: {what}"))
        .oracle(BAD_STREAMS_PARAMETER)
        .hint("Give the whole value in an INSERT or an UPDATE, as not_a_lob() and without an offset or a size.")
}

fn check_whole(field: impl Fn(&str) -> Result<Option<Numeric>>) -> Result<()> {
    LOB_FIELDS.into_iter().try_for_each(|(name, whole)| match field(name)? {
        Some(Numeric(given)) if Some(given.as_str()) != whole => {
            Err(no_pieces(&format!("{name} is {given}")))
        }
        _ => Ok(()),
    })
}

fn side_among(call: &Call, choices: &[(&str, Side)]) -> Result<Side> {
    let side = arguments(call).keyword("value_type", choices, BAD_STREAMS_PARAMETER)?;
    arguments(call).required("value_type", side)
}

fn one_side(call: &Call) -> Result<Side> {
    side_among(call, &[("OLD", Side::Old), ("NEW", Side::New)])
}

fn use_old(call: &Call) -> Result<bool> {
    let choices = [("Y", true), ("N", false)];
    Ok(arguments(call).keyword("use_old", &choices, BAD_STREAMS_PARAMETER)?.unwrap_or(true))
}

fn column_value(column: &str, data: Option<AnyData>) -> Result<Typed> {
    anydata::plain_value(data.ok_or_else(|| {
        Error::new(
            SqlState::ERRCODE_NULL_VALUE_NOT_ALLOWED,
            format!("the anydata for column \"{column}\" is NULL"),
        )
        .oracle(BAD_STREAMS_PARAMETER)
        .detail("A getter gives NULL for a column or an extra attribute that the record lacks.")
        .hint("To store a NULL, give it a type, as in convertvarchar2(NULL).")
    })?)
}

fn missing(column: &str, side: Side) -> Error {
    let which = match side {
        Side::Old => "old ",
        Side::New => "new ",
        Side::Both => "",
    };
    Error::new(
        SqlState::ERRCODE_UNDEFINED_COLUMN,
        format!("the record has no {which}value for column \"{column}\""),
    )
    .oracle(BAD_COLUMN)
    .hint("Test for it with get_value(..., use_old => 'N'), or add it with add_column. An update has new values only for the columns that changed.")
}

/// A `lcr$_row_list` argument. NULL is an empty one.
pub fn list(call: &Call, parameter: &str) -> Result<Vec<Unit>> {
    let arguments = arguments(call);
    let mut lcr = RowLcr::default();
    for unit in call.any(parameter)?.get::<Vec<Any>>()?.unwrap_or_default() {
        let given: String = arguments.required("column_name", unit.field("column_name")?)?;
        let column = arguments.parse_name("column_name", &given, 1)?.concat();
        check_whole(|name| unit.field(name))?;
        lcr.add_column(Side::New, &column, column_value(&column, unit.field("data")?)?)?;
    }
    Ok(lcr.new)
}

fn get_value(call: &Call) -> Result<Option<AnyData>> {
    let (side, column) = (one_side(call)?, arguments(call).name("column_name")?);
    let use_old = call.has("use_old") && use_old(call)?;
    let lcr = call.get::<RowLcr>("self")?;
    Ok(lcr.and_then(|lcr| lcr.value(side, &column, use_old).cloned()).map(AnyData::Value))
}

fn get_values(call: &Call) -> Result<Any> {
    let (side, use_old) = (one_side(call)?, use_old(call)?);
    let units = call.get::<RowLcr>("self")?.map(|lcr| match side {
        Side::Old => lcr.old,
        _ if use_old => overlay(lcr.old, lcr.new),
        _ => lcr.new,
    });
    let unit_type = streams_type("lcr$_row_unit");
    let to_sql = |Unit { column, value }| {
        let (whole, none) = (Numeric(WHOLE.to_owned()), None::<Numeric>);
        let (column, data) = (oracle_name(&column), AnyData::Value(value));
        Any::composite(unit_type, &[&column, &data, &whole, &none, &none, &whole])
    };
    let units = units.map(|units| units.into_iter().map(to_sql).collect::<Result<Vec<_>>>());
    Any::array(call.result_type().oid, units.transpose()?.as_deref())
}

/// The row after the change, with its columns in their old order.
fn overlay(mut row: Vec<Unit>, new: Vec<Unit>) -> Vec<Unit> {
    for unit in new {
        match row.iter_mut().find(|old| old.column == unit.column) {
            Some(old) => *old = unit,
            None => row.push(unit),
        }
    }
    row
}

fn get_lob_information(call: &Call) -> Result<Option<Numeric>> {
    Ok(get_value(call)?.map(|_| Numeric(WHOLE.to_owned())))
}

/// A whole value has no offset and no size, but the arguments are still checked.
fn get_lob_extent(call: &Call) -> Result<Option<Numeric>> {
    get_value(call).map(|_| None)
}

fn named_unit<'a>(call: &Call, lcr: &'a mut RowLcr) -> Result<&'a mut Unit> {
    let (side, column) = (one_side(call)?, arguments(call).name("column_name")?);
    let found = lcr.lists_mut(side).flatten().find(|unit| unit.column == column);
    found.ok_or_else(|| missing(&column, side))
}

fn set_value(call: &Call, lcr: &mut RowLcr) -> Result<()> {
    let unit = named_unit(call, lcr)?;
    unit.value = column_value(&unit.column, call.get("column_value")?)?;
    Ok(())
}

fn set_values(call: &Call, lcr: &mut RowLcr) -> Result<()> {
    let units = if one_side(call)? == Side::Old { &mut lcr.old } else { &mut lcr.new };
    *units = list(call, "value_list")?;
    Ok(())
}

fn add_column(call: &Call, lcr: &mut RowLcr) -> Result<()> {
    let column = arguments(call).name("column_name")?;
    lcr.add_column(one_side(call)?, &column, column_value(&column, call.get("column_value")?)?)
}

fn delete_column(call: &Call, lcr: &mut RowLcr) -> Result<()> {
    let (side, column) = (side_among(call, Side::ALL)?, arguments(call).name("column_name")?);
    lcr.delete_column(side, &column).then_some(()).ok_or_else(|| missing(&column, side))
}

fn rename_column(call: &Call, lcr: &mut RowLcr) -> Result<()> {
    let side = side_among(call, Side::ALL)?;
    let from = arguments(call).name("from_column_name")?;
    let to = arguments(call).name("to_column_name")?;
    lcr.rename_column(side, &from, &to)?.then_some(()).ok_or_else(|| missing(&from, side))
}

fn set_lob_field(call: &Call, lcr: &mut RowLcr) -> Result<()> {
    named_unit(call, lcr)?;
    check_whole(|name| if call.has(name) { call.get(name) } else { Ok(None) })
}
