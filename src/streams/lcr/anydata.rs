//! Putting values into `anydata`, and getting them out.

use super::kinds::{self, Kind};
use crate::arguments::BAD_STREAMS_PARAMETER;
use crate::change::lcr::{AnyData, DdlLcr, RowLcr, Typed};
use crate::change::type_name::TypeName;
use crate::pg::any::Any;
use crate::pg::call::{Call, Record, export};
use crate::pg::datum::DeclaredType;
use crate::pg::types::Type;
use crate::pg::{Error, Result, SqlState};

export! {
    cdc_anydata_convert = convert,
    cdc_anydata_access = access,
    cdc_anydata_get_object = get_object,
    cdc_anydata_get_type_name = get_type_name,
    cdc_anydata_value_type = value_type,
    cdc_anydata_value_text = value_text,
}

export! {
    through get;
    cdc_anydata_get_number = Kind::Number,
    cdc_anydata_get_characters = Kind::Characters,
    cdc_anydata_get_moment = Kind::Moment,
    cdc_anydata_get_bytes = Kind::Bytes,
}

fn convert(call: &Call) -> Result<Option<AnyData>> {
    wrap(call.any("value")?)
}

/// A NULL keeps its type, unless that is one of ours.
pub fn wrap(value: Any) -> Result<Option<AnyData>> {
    let data_type = value.data_type();
    match data_type.base().oid {
        oid if oid == RowLcr::oid() => Ok(value.get()?.map(Box::new).map(AnyData::Row)),
        oid if oid == DdlLcr::oid() => Ok(value.get()?.map(Box::new).map(AnyData::Ddl)),
        oid if oid == AnyData::oid() => value.get(),
        _ if data_type.is_pseudo() => Err(Error::new(
            SqlState::ERRCODE_INDETERMINATE_DATATYPE,
            format!("a value of type {data_type} could not be read back"),
        )
        .oracle(BAD_STREAMS_PARAMETER)
        .hint("Cast it to a named type, such as a table's.")),
        _ => {
            let value = Typed { type_name: data_type.to_string(), text: value.text()? };
            Ok(Some(AnyData::Value(value)))
        }
    }
}

/// The `anydata` argument as a value of the type `wanted`.
fn unwrap(call: &Call, wanted: Type) -> Result<Any> {
    match call.get::<AnyData>(if call.has("source") { "source" } else { "self" })? {
        None => Any::read(wanted, None),
        Some(data) if wanted.oid == AnyData::oid() => Ok(Any::of(&data)),
        Some(AnyData::Row(lcr)) if wanted.oid == RowLcr::oid() => Ok(Any::of(&*lcr)),
        Some(AnyData::Ddl(lcr)) if wanted.oid == DdlLcr::oid() => Ok(Any::of(&*lcr)),
        Some(data) => kinds::read(&into_typed(data)?, wanted),
    }
}

fn into_typed(data: AnyData) -> Result<Typed> {
    let (oid, text) = match data {
        AnyData::Value(value) => return Ok(value),
        AnyData::Row(lcr) => (RowLcr::oid(), serde_json::to_string(&lcr)?),
        AnyData::Ddl(lcr) => (DdlLcr::oid(), serde_json::to_string(&lcr)?),
    };
    Ok(Typed { type_name: Type::plain(oid).to_string(), text: Some(text) })
}

/// What a column or an attribute is to hold.
pub fn plain_value(data: AnyData) -> Result<Typed> {
    match data {
        AnyData::Value(value) => Ok(value),
        _ => Err(Error::new(
            SqlState::ERRCODE_DATATYPE_MISMATCH,
            "a logical change record cannot be a value in another",
        )
        .oracle(BAD_STREAMS_PARAMETER)
        .hint("Pass convertobject(convert_lcr_to_jsonb(...)) instead.")),
    }
}

/// Every Access function, and the two that give records: the declared result is the wanted type.
fn access(call: &Call) -> Result<Any> {
    unwrap(call, call.result_type())
}

fn get_object(call: &Call) -> Result<Record> {
    call.record(&[&unwrap(call, call.any("value")?.data_type())?])
}

/// The variable may have any type of the kind, since CALL cannot assign through a cast.
fn get(call: &Call, kind: Kind) -> Result<Record> {
    let wanted = call.any("value")?.data_type();
    if Kind::of(wanted) != Some(kind) {
        return Err(Error::new(
            SqlState::ERRCODE_DATATYPE_MISMATCH,
            format!("cannot put {} into a variable of type {wanted}", kind.describe()),
        )
        .oracle(BAD_STREAMS_PARAMETER)
        .hint("Declare the variable with a type of that kind, or call getobject."));
    }
    get_object(call)
}

fn get_type_name(call: &Call) -> Result<Option<String>> {
    Ok(call.get("self")?.map(|data| match data {
        AnyData::Row(_) => "SYS.LCR$_ROW_RECORD".to_owned(),
        AnyData::Ddl(_) => "SYS.LCR$_DDL_RECORD".to_owned(),
        AnyData::Value(Typed { type_name, .. }) => {
            TypeName::parse(&type_name).map_or(type_name, |parsed| parsed.for_oracle())
        }
    }))
}

fn value_type(call: &Call) -> Result<Option<String>> {
    Ok(call.get("self")?.map(into_typed).transpose()?.map(|value| value.type_name))
}

fn value_text(call: &Call) -> Result<Option<String>> {
    Ok(call.get("self")?.map(into_typed).transpose()?.and_then(|value| value.text))
}
