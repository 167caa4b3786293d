//! The extra attributes of a record.

use super::fields::invalid;
use super::kinds::{self, Kind};
use super::record::{self, Lcr};
use super::{anydata, arguments};
use crate::change::lcr::{AnyData, Header, Typed};
use crate::pg::Result;
use crate::pg::any::Any;
use crate::pg::call::{Call, Record, export};

export! {
    cdc_lcr_get_extra_attribute = get_extra_attribute,
    cdc_lcr_set_extra_attribute = set_extra_attribute,
    cdc_lcr_get_thread_number = get_thread_number,
}

const ATTRIBUTES: [(&str, Kind); 6] = [
    ("row_id", Kind::Characters),
    ("serial#", Kind::Number),
    ("session#", Kind::Number),
    ("thread#", Kind::Number),
    ("tx_name", Kind::Characters),
    ("username", Kind::Characters),
];

fn find(given: &str) -> Result<(&'static str, Kind)> {
    let found = ATTRIBUTES.iter().find(|(name, _)| name.eq_ignore_ascii_case(given.trim_ascii()));
    found.copied().ok_or_else(|| {
        let names = ATTRIBUTES.map(|(name, _)| name).join(", ");
        invalid("attribute_name", given, &format!("Give one of {names}."))
    })
}

/// `None` removes the attribute.
pub fn set(header: &mut Header, name: &str, value: Option<Typed>) -> Result<()> {
    let (name, kind) = find(name)?;
    match value {
        None => header.attributes.remove(name),
        Some(value) if value.text.is_none() || Kind::of_value(&value) == Some(kind) => {
            header.attributes.insert(name.to_owned(), value)
        }
        Some(value) => {
            let hint =
                format!("Give {}, and not a value of type {}.", kind.describe(), value.type_name);
            return Err(invalid(name, &value.text.unwrap_or_default(), &hint));
        }
    };
    Ok(())
}

fn attribute_name(call: &Call) -> Result<String> {
    arguments(call).required("attribute_name", arguments(call).text("attribute_name")?)
}

fn take(call: &Call, name: &str) -> Result<Option<Typed>> {
    Ok(Lcr::argument(call, "self")?.and_then(|mut lcr| lcr.header().attributes.remove(name)))
}

fn get_extra_attribute(call: &Call) -> Result<Option<AnyData>> {
    let (name, _) = find(&attribute_name(call)?)?;
    Ok(take(call, name)?.map(AnyData::Value))
}

fn set_extra_attribute(call: &Call) -> Result<Record> {
    let value = call.get("attribute_value")?.map(anydata::plain_value).transpose()?;
    record::edit(call, |lcr| set(lcr.header(), &attribute_name(call)?, value))
}

fn get_thread_number(call: &Call) -> Result<Any> {
    match take(call, "thread#")?.filter(|value| value.text.is_some()) {
        Some(value) => kinds::read(&value, call.result_type()),
        None => Any::read(call.result_type(), None),
    }
}
