//! From a record to XML.

use super::{ATTRIBUTES, COLUMNS, Form, INSTANCE, List, ORACLE, OURS, describe};
use crate::change::lcr::{Side, Typed};
use crate::change::type_name::TypeName;
use crate::pg::text::oracle_name;
use crate::pg::unicode;
use crate::streams::lcr::fields::{FURTHER_FIELDS, Field, ORACLE_FIELDS};
use crate::streams::lcr::hex;
use crate::streams::lcr::record::Lcr;

pub fn document(mut lcr: Lcr) -> String {
    let mut content = fields(&mut lcr, &ORACLE_FIELDS, "");
    if let Lcr::Row(lcr) = &lcr {
        for (side, names) in &COLUMNS {
            let units = if *side == Side::Old { &lcr.old } else { &lcr.new };
            content +=
                &list(names, units.iter().map(|unit| (oracle_name(&unit.column), &unit.value)));
        }
    }
    let attributes = lcr.header().attributes.iter();
    content +=
        &list(&ATTRIBUTES, attributes.map(|(name, value)| (name.to_ascii_uppercase(), value)));
    content += &fields(&mut lcr, &FURTHER_FIELDS, "pg:");
    let root = if matches!(lcr, Lcr::Row(_)) { "ROW_LCR" } else { "DDL_LCR" };
    let namespaces = format!(r#" xmlns="{ORACLE}" xmlns:xsi="{INSTANCE}" xmlns:pg="{OURS}""#);
    let document = element(root, &namespaces, &content);
    // Refuses bytes that are not characters, which only SQL_ASCII lets in.
    unicode::from_text(&document);
    document
}

fn fields(lcr: &mut Lcr, fields: &[(&str, Field)], prefix: &str) -> String {
    let write = |(name, field): &(&str, Field)| {
        Some(leaf(&format!("{prefix}{name}"), "", Some(&field.shown(lcr)?)))
    };
    fields.iter().filter_map(write).collect()
}

fn list<'a>(names: &List, items: impl Iterator<Item = (String, &'a Typed)>) -> String {
    let write = |(name, data): (String, &Typed)| {
        let content = leaf(names.name, "", Some(&name)) + &element(names.data, "", &value(data));
        element(names.item, "", &content)
    };
    let content: String = items.map(write).collect();
    if content.is_empty() { content } else { element(names.list, "", &content) }
}

fn value(value: &Typed) -> String {
    let text = value.text.as_deref();
    let is_hex = |text: &str| text.starts_with("\\x") && hex::decode(text).is_some();
    let name = match TypeName::parse(&value.type_name).as_ref().and_then(TypeName::built_in) {
        Some("int2" | "int4" | "int8" | "numeric") => "number",
        Some("float4") => "binary_float",
        Some("float8") => "binary_double",
        Some("bpchar") => "char",
        Some("bytea") if text.is_none_or(is_hex) => "raw",
        Some("date") => "date",
        Some("timestamp") => "timestamp",
        Some("timestamptz") => "timestamp_tz",
        _ => "varchar2",
    };
    let (form, implied) = describe(name).unwrap_or((Form::Text, ""));
    let attributes = match value.type_name == implied {
        true => String::new(),
        false if value.type_name.contains(is_forbidden) => {
            format!(r#" pg:quoted_type="{}""#, escape(&quote(&value.type_name), true))
        }
        false => format!(r#" pg:type="{}""#, escape(&value.type_name, true)),
    };
    match form {
        Form::Moment => element(name, &attributes, &leaf("value", "", text)),
        Form::Hex => {
            let digits = text.map(|text| text.trim_start_matches("\\x").to_ascii_uppercase());
            leaf(name, &attributes, digits.as_deref())
        }
        Form::Text | Form::Number => leaf(name, &attributes, text),
    }
}

fn element(name: &str, attributes: &str, content: &str) -> String {
    format!("<{name}{attributes}>{content}</{name}>")
}

fn leaf(name: &str, attributes: &str, text: Option<&str>) -> String {
    match text {
        None => format!(r#"<{name}{attributes} xsi:nil="true"/>"#),
        Some(text) if text.contains(is_forbidden) => element(
            name,
            &format!(r#"{attributes} pg:quoted="true""#),
            &escape(&quote(text), false),
        ),
        Some(text) => element(name, attributes, &escape(text, false)),
    }
}

/// XML 1.0 has no way to write these, not even by number.
fn is_forbidden(character: char) -> bool {
    matches!(character, '\0'..='\x08' | '\x0b' | '\x0c' | '\x0e'..='\x1f' | '\u{fffe}' | '\u{ffff}')
}

/// As a JSON string, without any such character.
fn quote(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted.replace('\u{fffe}', "\\ufffe").replace('\u{ffff}', "\\uffff")
}

fn escape(text: &str, is_attribute: bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '&' => escaped += "&amp;",
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '"' if is_attribute => escaped += "&quot;",
            // A parser would change these blanks into others.
            '\r' => escaped += "&#13;",
            '\n' if is_attribute => escaped += "&#10;",
            '\t' if is_attribute => escaped += "&#9;",
            _ => escaped.push(character),
        }
    }
    escaped
}
