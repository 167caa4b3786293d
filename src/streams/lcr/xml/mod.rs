//! Records in Oracle's XML form. What that has no place for is in a namespace of ours.

mod read;
mod write;

use super::arguments;
use super::record::Lcr;
use crate::change::lcr::{AnyData, Side};
use crate::pg::Result;
use crate::pg::any::Any;
use crate::pg::call::{Call, export};

export! {
    cdc_lcr_to_xml = to_xml,
    cdc_lcr_from_xml = from_xml,
}

const ORACLE: &str = "http://xmlns.oracle.com/streams/schemas/lcr";
const INSTANCE: &str = "http://www.w3.org/2001/XMLSchema-instance";
const OURS: &str = "urn:pg_cdc:lcr";

/// The names of the elements of a list of named values.
struct List {
    list: &'static str,
    item: &'static str,
    name: &'static str,
    data: &'static str,
}

const COLUMNS: [(Side, List); 2] = [
    (Side::Old, List { list: "old_values", item: "old_value", name: "column_name", data: "data" }),
    (Side::New, List { list: "new_values", item: "new_value", name: "column_name", data: "data" }),
];

const ATTRIBUTES: List = List {
    list: "extra_attribute_values",
    item: "extra_attribute_value",
    name: "attribute_name",
    data: "attribute_value",
};

/// How an element holds its value.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Text,
    Number,
    Hex,
    /// In a child, `value`, which a `format` may follow.
    Moment,
}

/// The form of one of Oracle's elements for a value, and its type unless `pg:type` gives another.
fn describe(element: &str) -> Option<(Form, &'static str)> {
    Some(match element {
        "varchar2" | "nvarchar2" | "urowid" => (Form::Text, "text"),
        "char" | "nchar" => (Form::Text, "bpchar"),
        "number" => (Form::Number, "numeric"),
        "binary_float" => (Form::Number, "real"),
        "binary_double" => (Form::Number, "double precision"),
        "raw" => (Form::Hex, "bytea"),
        "date" | "timestamp" => (Form::Moment, "timestamp without time zone"),
        "timestamp_tz" | "timestamp_ltz" => (Form::Moment, "timestamp with time zone"),
        _ => return None,
    })
}

fn to_xml(call: &Call) -> Result<Any> {
    Ok(Any::xml(Lcr::argument(call, "anylcr")?.map(write::document).as_deref()))
}

fn from_xml(call: &Call) -> Result<Option<AnyData>> {
    let given = call.any("xmldat")?.text()?;
    given.map(|given| read::document(&given, arguments(call)).map(AnyData::from)).transpose()
}
