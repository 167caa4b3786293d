//! Records as `jsonb`, in a shape that other systems can write: see docs/lcrs.md.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::fields::{self, Field};
use super::kinds::Kind;
use super::record::Lcr;
use super::{arguments, attributes};
use crate::arguments::{Arguments, BAD_STREAMS_PARAMETER};
use crate::change::lcr::{AnyData, Side, Typed, Unit};
use crate::change::type_name;
use crate::pg::any::Any;
use crate::pg::call::{Call, export};
use crate::pg::text::oracle_name;
use crate::pg::types::{self, Type};
use crate::pg::{Error, Result};

export! {
    cdc_lcr_to_jsonb = to_jsonb,
    cdc_lcr_from_jsonb = from_jsonb,
}

const JSONB: Type = Type::plain(types::JSONBOID);

/// The keys of a group of values, and of their types.
type Group = (&'static str, &'static str);

const OLD: Group = ("old", "old_types");
const NEW: Group = ("new", "new_types");
const ATTRIBUTES: Group = ("extra_attributes", "extra_attribute_types");

/// Members stay unparsed, so that a number keeps all its digits.
type Object = BTreeMap<String, Box<RawValue>>;

/// Has the server turn `\u` escapes into its own encoding, and refuse those that text cannot hold.
pub fn resolve_escapes(json: String) -> Result<String> {
    match json.contains("\\u") {
        true => Ok(Any::read(JSONB, Some(&json))?.text()?.unwrap_or_default()),
        false => Ok(json),
    }
}

fn to_jsonb(call: &Call) -> Result<Any> {
    Any::read(JSONB, Lcr::argument(call, "anylcr")?.map(write).as_deref())
}

fn write(mut lcr: Lcr) -> String {
    let mut document = Map::new();
    for (name, field) in fields::all() {
        let Some(text) = field.text(&mut lcr) else { continue };
        let number =
            text.parse::<i64>().ok().filter(|_| matches!(field, Field::Scn | Field::CommitScn));
        document.insert(name.to_owned(), number.map_or_else(|| text.into(), Value::from));
    }
    write_group(&mut document, ATTRIBUTES, lcr.header().attributes.iter());
    if let Lcr::Row(lcr) = &lcr {
        for (group, units) in [(OLD, &lcr.old), (NEW, &lcr.new)] {
            write_group(
                &mut document,
                group,
                units.iter().map(|Unit { column, value }| (column, value)),
            );
        }
    }
    Value::from(document).to_string()
}

fn write_group<'a>(
    document: &mut Map<String, Value>,
    (values_key, types_key): Group,
    members: impl Iterator<Item = (&'a String, &'a Typed)>,
) {
    let (mut values, mut types) = (Map::new(), Map::new());
    for (name, value) in members {
        values.insert(name.clone(), value.text.clone().into());
        types.insert(name.clone(), value.type_name.clone().into());
    }
    if !values.is_empty() {
        document.insert(values_key.to_owned(), values.into());
        document.insert(types_key.to_owned(), types.into());
    }
}

fn from_jsonb(call: &Call) -> Result<Option<AnyData>> {
    let given = call.any("jsondat")?.text()?;
    given.map(|given| read(&given, arguments(call)).map(AnyData::from)).transpose()
}

fn read(given: &str, arguments: Arguments) -> Result<Lcr> {
    let mut document: Object = parse(given, "the document", "an object")?;
    document.retain(|_, member| member.get() != "null");
    let mut lcr = match document.contains_key("ddl_text") {
        true => Lcr::Ddl(Box::default()),
        false => Lcr::Row(Box::default()),
    };
    for (name, field) in fields::all() {
        if !field.belongs_to(&mut lcr) {
            continue;
        }
        let text = match document.remove(name).as_deref().map(scalar).transpose()? {
            Some((_, "jsonb")) => {
                return Err(malformed(format!("\"{name}\" must be a string or a number")));
            }
            Some((Some(text), _)) if field.is_name() && !text.is_empty() => {
                Some(oracle_name(&text))
            }
            other => other.and_then(|(text, _)| text),
        };
        field.set(&mut lcr, name, text.as_deref(), arguments)?;
    }
    for (name, value) in read_group(&mut document, ATTRIBUTES)? {
        attributes::set(lcr.header(), &name, Some(value))?;
    }
    if let Lcr::Row(lcr) = &mut lcr {
        for (group, side) in [(OLD, Side::Old), (NEW, Side::New)] {
            for (name, value) in read_group(&mut document, group)? {
                let column = arguments.parse_name(group.0, &oracle_name(&name), 1)?.concat();
                lcr.add_column(side, &column, value)?;
            }
        }
    }
    match document.keys().next() {
        Some(key) => Err(malformed(format!("unexpected key \"{key}\""))),
        None => Ok(lcr),
    }
}

fn read_group(
    document: &mut Object,
    (values_key, types_key): Group,
) -> Result<Vec<(String, Typed)>> {
    let values: Object = take(document, values_key, "an object")?;
    let types: BTreeMap<String, String> = take(document, types_key, "an object of strings")?;
    if let Some(name) = types.keys().find(|name| !values.contains_key(*name)) {
        return Err(malformed(format!(
            "\"{name}\" is in \"{types_key}\", but not in \"{values_key}\""
        )));
    }
    let read = |(name, member): (String, Box<RawValue>)| {
        let (text, implied) = scalar(&member)?;
        let type_name = match types.get(&name) {
            Some(given) => type_name::normalize(given)?,
            None => implied.to_owned(),
        };
        let value = Typed { type_name, text };
        if implied == "jsonb" && Kind::of_value(&value) != Some(Kind::Json) {
            return Err(malformed(format!(
                "\"{name}\" has type {}, and must be a string",
                value.type_name
            )));
        }
        Ok((name, value))
    };
    values.into_iter().map(read).collect()
}

/// A member's text, and the type that it has unless it is given one.
fn scalar(member: &RawValue) -> Result<(Option<String>, &'static str)> {
    let json = member.get();
    Ok(match json {
        "null" => (None, "text"),
        "true" => (Some("t".to_owned()), "boolean"),
        "false" => (Some("f".to_owned()), "boolean"),
        _ if json.starts_with('"') => (Some(serde_json::from_str(json)?), "text"),
        _ if json.starts_with(['{', '[']) => (Some(json.to_owned()), "jsonb"),
        _ => (Some(json.to_owned()), "numeric"),
    })
}

fn take<T: DeserializeOwned + Default>(
    document: &mut Object,
    key: &str,
    expected: &str,
) -> Result<T> {
    match document.remove(key) {
        Some(member) => parse(member.get(), &format!("\"{key}\""), expected),
        None => Ok(T::default()),
    }
}

fn parse<T: DeserializeOwned>(json: &str, what: &str, expected: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|_| malformed(format!("{what} must be {expected}")))
}

fn malformed(problem: String) -> Error {
    Error::invalid(format!("invalid logical change record in jsonb: {problem}"))
        .oracle(BAD_STREAMS_PARAMETER)
        .hint("Follow the shape that convert_lcr_to_jsonb gives.")
}
