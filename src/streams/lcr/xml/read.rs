//! From XML to a record. The parser sees real Unicode, and all that leaves it is converted back.

use roxmltree::{Document, Node};

use super::{ATTRIBUTES, COLUMNS, Form, INSTANCE, List, ORACLE, OURS, describe};
use crate::arguments::{Arguments, BAD_STREAMS_PARAMETER};
use crate::change::lcr::Typed;
use crate::change::type_name;
use crate::pg::{Error, Result, SqlState, unicode};
use crate::streams::lcr::fields::{self, FURTHER_FIELDS, ORACLE_FIELDS};
use crate::streams::lcr::record::Lcr;
use crate::streams::lcr::{attributes, columns, hex};

pub fn document(given: &str, arguments: Arguments) -> Result<Lcr> {
    let given = unicode::from_text(given);
    // The parser refuses a DTD, and with it all entities but the five of XML itself.
    let document = Document::parse(&given).map_err(|cause| malformed(&cause.to_string()))?;
    let root = document.root_element();
    let mut lcr = match (root.tag_name().namespace(), root.tag_name().name()) {
        (Some(ORACLE), "ROW_LCR") => Lcr::Row(Box::default()),
        (Some(ORACLE), "DDL_LCR") => Lcr::Ddl(Box::default()),
        _ => {
            return Err(malformed(&format!(
                "the root must be ROW_LCR or DDL_LCR in namespace {ORACLE}"
            )));
        }
    };
    let mut children = Children::of(root)?;
    for (namespace, fields) in [(ORACLE, &ORACLE_FIELDS[..]), (OURS, &FURTHER_FIELDS)] {
        for (name, field) in fields {
            if field.belongs_to(&mut lcr) {
                field.set(&mut lcr, name, children.text(namespace, name)?.as_deref(), arguments)?;
            }
        }
    }
    if let Lcr::Row(lcr) = &mut lcr {
        for (side, names) in &COLUMNS {
            for (name, value) in list(&mut children, names)? {
                let column = arguments.parse_name(names.name, &name, 1)?.concat();
                lcr.add_column(*side, &column, value)?;
            }
        }
    }
    for (name, value) in list(&mut children, &ATTRIBUTES)? {
        attributes::set(lcr.header(), &name, Some(value))?;
    }
    children.finish()?;
    Ok(lcr)
}

/// The elements in another that have yet to be read. None may be left over.
struct Children<'a>(Vec<Node<'a, 'a>>);

impl<'a> Children<'a> {
    fn of(parent: Node<'a, 'a>) -> Result<Self> {
        let has_words = |node: Node| node.text().is_some_and(|text| !text.trim_ascii().is_empty());
        match parent.children().filter(Node::is_text).any(has_words) {
            true => Err(malformed(&format!("unexpected text in <{}>", parent.tag_name().name()))),
            false => Ok(Self(parent.children().filter(Node::is_element).collect())),
        }
    }

    fn take(&mut self, namespace: &str, name: &str) -> Option<Node<'a, 'a>> {
        let index = self.0.iter().position(|node| node.has_tag_name((namespace, name)))?;
        Some(self.0.remove(index))
    }

    fn require(&mut self, name: &str) -> Result<Node<'a, 'a>> {
        self.take(ORACLE, name).ok_or_else(|| malformed(&format!("<{name}> is missing")))
    }

    fn text(&mut self, namespace: &str, name: &str) -> Result<Option<String>> {
        self.take(namespace, name).map_or(Ok(None), text)
    }

    fn finish(self) -> Result<()> {
        self.0.first().map_or(Ok(()), |node| Err(unexpected(*node)))
    }
}

fn list(parent: &mut Children, names: &List) -> Result<Vec<(String, Typed)>> {
    let Some(list) = parent.take(ORACLE, names.list) else { return Ok(Vec::new()) };
    let mut items = Children::of(list)?;
    let mut values = Vec::new();
    while let Some(item) = items.take(ORACLE, names.item) {
        let mut parts = Children::of(item)?;
        let name = text(parts.require(names.name)?)?.unwrap_or_default();
        values.push((name, value(parts.require(names.data)?)?));
        for (field, whole) in columns::LOB_FIELDS {
            let given = fields::keywords(&parts.text(ORACLE, field)?.unwrap_or_default());
            if !["", "NOT A LOB", "NOT A LONG"].contains(&&*given) && whole != Some(&given) {
                return Err(columns::no_pieces(&format!("{field} is {given}")));
            }
        }
        parts.finish()?;
    }
    items.finish()?;
    Ok(values)
}

fn value(data: Node) -> Result<Typed> {
    let [node] = Children::of(data)?.0[..] else {
        return Err(malformed(&format!("<{}> must hold one element", data.tag_name().name())));
    };
    let known =
        describe(node.tag_name().name()).filter(|_| node.tag_name().namespace() == Some(ORACLE));
    let (form, implied) = known.ok_or_else(|| unexpected(node))?;
    let type_name = match (node.attribute((OURS, "type")), node.attribute((OURS, "quoted_type"))) {
        (Some(given), _) => type_name::normalize(&unicode::to_text(given)?)?,
        (None, Some(given)) => type_name::normalize(&unicode::to_text(&unquote(given)?)?)?,
        (None, None) => implied.to_owned(),
    };
    let text = match form {
        _ if is_set(node, INSTANCE, "nil") => None,
        Form::Text => text(node)?,
        Form::Number => non_blank(text(node)?),
        Form::Hex => text(node)?.map(|digits| bytea(digits.trim_ascii())).transpose()?,
        Form::Moment => moment(node)?,
    };
    Ok(Typed { type_name, text })
}

fn bytea(digits: &str) -> Result<String> {
    let bytes = hex::decode(digits)
        .ok_or_else(|| malformed("<raw> must hold pairs of hexadecimal digits"))?;
    Ok(format!("\\x{}", hex::encode(&bytes).to_ascii_lowercase()))
}

fn moment(node: Node) -> Result<Option<String>> {
    let mut parts = Children::of(node)?;
    let value = non_blank(text(parts.require("value")?)?);
    let format = non_blank(parts.text(ORACLE, "format")?);
    parts.finish()?;
    match format {
        Some(format) if value.is_some() && !is_iso_order(&format) => {
            Err(Error::unsupported(format!("date format \"{format}\" is not supported"))
                .oracle(BAD_STREAMS_PARAMETER)
                .hint(
                    "Write the date as YYYY-MM-DD HH24:MI:SS.FF TZH:TZM, or as the start of that.",
                ))
        }
        _ => Ok(value),
    }
}

/// Whether dates in one of Oracle's formats are as the server reads them in any session.
fn is_iso_order(format: &str) -> bool {
    let format = format.to_ascii_uppercase().replace('/', "-").replace("\"T\"", " ");
    let time = format.trim_start_matches('S').strip_prefix("YYYY-MM-DD");
    time.is_some_and(|time| {
        let zone =
            time.strip_prefix(" HH24:MI:SS").or(time.strip_prefix(" HH24:MI")).unwrap_or(time);
        let digits = zone.strip_prefix(".FF").or(zone.strip_prefix("XFF"));
        let zone =
            digits.map_or(zone, |rest| rest.trim_start_matches(|c: char| c.is_ascii_digit()));
        ["", "TZH:TZM", "TZR"].contains(&zone.trim_ascii())
    })
}

fn text(node: Node) -> Result<Option<String>> {
    if let Some(child) = node.first_element_child() {
        return Err(unexpected(child));
    }
    if is_set(node, INSTANCE, "nil") {
        return Ok(None);
    }
    let text: String =
        node.children().filter(Node::is_text).filter_map(|node| node.text()).collect();
    let text = if is_set(node, OURS, "quoted") { unquote(&text)? } else { text };
    unicode::to_text(&text).map(Some)
}

fn unquote(quoted: &str) -> Result<String> {
    serde_json::from_str(quoted).map_err(|_| malformed("quoted text must be a JSON string"))
}

fn non_blank(text: Option<String>) -> Option<String> {
    text.map(|text| text.trim_ascii().to_owned()).filter(|text| !text.is_empty())
}

fn is_set(node: Node, namespace: &str, attribute: &str) -> bool {
    matches!(node.attribute((namespace, attribute)), Some("true" | "1"))
}

fn unexpected(node: Node) -> Error {
    malformed(&format!("unexpected element <{}>", node.tag_name().name()))
}

fn malformed(problem: &str) -> Error {
    let problem = unicode::to_text(problem).unwrap_or_default();
    Error::new(
        SqlState::ERRCODE_INVALID_XML_DOCUMENT,
        format!("invalid logical change record in XML: {problem}"),
    )
    .oracle(BAD_STREAMS_PARAMETER)
    .hint("Follow the shape that convert_lcr_to_xml gives.")
}
