//! A row record as an SQL statement.
//!
//! Literals have no casts, so they take their columns' types, and the type names that the record
//! carries never become code.

use super::kinds::Kind;
use crate::arguments::BAD_STREAMS_PARAMETER;
use crate::change::lcr::{RowLcr, Unit};
use crate::change::type_name;
use crate::pg::call::{Call, export};
use crate::pg::text::{quote_identifier, quote_list, quote_literal};
use crate::pg::{Error, Result};

export! {
    cdc_lcr_get_row_text = get_row_text,
    cdc_lcr_get_where_clause = get_where_clause,
}

fn get_row_text(call: &Call) -> Result<Option<String>> {
    call.get("self")?.as_ref().map(statement).transpose()
}

fn get_where_clause(call: &Call) -> Result<Option<String>> {
    call.get("self")?.as_ref().map(where_clause).transpose()
}

fn statement(lcr: &RowLcr) -> Result<String> {
    let header = &lcr.header;
    let name =
        header.object_name.as_ref().ok_or_else(|| lacks("an object name", "set_object_name"))?;
    let parts = header.object_owner.iter().chain([name]).map(|part| quote_identifier(part));
    let table = parts.collect::<Vec<_>>().join(".");
    match header.command_type.as_str() {
        "INSERT" if lcr.new.is_empty() => Ok(format!("INSERT INTO {table} DEFAULT VALUES")),
        "INSERT" => {
            let columns = quote_list(lcr.new.iter().map(|unit| &unit.column));
            Ok(format!(
                "INSERT INTO {table} ({columns}) VALUES ({})",
                join(&lcr.new, literal, ", ")
            ))
        }
        "UPDATE" => {
            let condition = where_clause(lcr)?;
            // An update that changed nothing has no new values, and SET needs one.
            let units = if lcr.new.is_empty() { &lcr.old } else { &lcr.new };
            let assign =
                |unit: &Unit| format!("{} = {}", quote_identifier(&unit.column), literal(unit));
            Ok(format!("UPDATE {table} SET {} {condition}", join(units, assign, ", ")))
        }
        "DELETE" => Ok(format!("DELETE FROM {table} {}", where_clause(lcr)?)),
        _ => Err(lacks("a command type", "set_command_type")),
    }
}

fn where_clause(lcr: &RowLcr) -> Result<String> {
    let units = if lcr.header.command_type == "INSERT" { &lcr.new } else { &lcr.old };
    match units.is_empty() {
        true => Err(lacks("the values that find its row", "add_column")),
        false => Ok(format!("WHERE {}", join(units, comparison, " AND "))),
    }
}

fn comparison(unit: &Unit) -> String {
    let (column, value) = (quote_identifier(&unit.column), literal(unit));
    match type_name::base_type(&unit.value.type_name) {
        _ if unit.value.text.is_none() => format!("{column} IS NULL"),
        Some(found) if !found.has_equality_operator() => format!("{column}::text = {value}"),
        // The operator would take the literal for a `record` or an `oid`; CASE gives it the column's type.
        Some(found) if b"CN".contains(&found.category()) && Kind::of(found).is_none() => {
            format!("{column} = CASE WHEN false THEN {column} ELSE {value} END")
        }
        _ => format!("{column} = {value}"),
    }
}

fn literal(unit: &Unit) -> String {
    unit.value.text.as_deref().map_or_else(|| "NULL".to_owned(), quote_literal)
}

fn join(units: &[Unit], write: impl Fn(&Unit) -> String, separator: &str) -> String {
    units.iter().map(write).collect::<Vec<_>>().join(separator)
}

fn lacks(what: &str, remedy: &str) -> Error {
    Error::wrong_state(format!("the record lacks {what}"))
        .oracle(BAD_STREAMS_PARAMETER)
        .hint(format!("Call {remedy} first."))
}
