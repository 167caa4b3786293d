//! A record of either kind, as the argument or the result of a method.

use super::anydata;
use crate::arguments::BAD_STREAMS_PARAMETER;
use crate::change::lcr::{AnyData, DdlLcr, Header, RowLcr};
use crate::pg::any::Any;
use crate::pg::call::{Call, Record};
use crate::pg::{Error, Result, SqlState};

pub enum Lcr {
    Row(Box<RowLcr>),
    Ddl(Box<DdlLcr>),
}

impl Lcr {
    /// An argument that is a record, or an `anydata` that must hold one.
    pub fn argument(call: &Call, parameter: &str) -> Result<Option<Self>> {
        match anydata::wrap(call.any(parameter)?)? {
            None => Ok(None),
            Some(AnyData::Row(lcr)) => Ok(Some(Self::Row(lcr))),
            Some(AnyData::Ddl(lcr)) => Ok(Some(Self::Ddl(lcr))),
            Some(AnyData::Value(value)) => Err(Error::new(
                SqlState::ERRCODE_DATATYPE_MISMATCH,
                format!("a value of type {} is not a logical change record", value.type_name),
            )
            .oracle(BAD_STREAMS_PARAMETER)
            .hint("Test the type with gettypename first.")),
        }
    }

    pub fn header(&mut self) -> &mut Header {
        match self {
            Self::Row(lcr) => &mut lcr.header,
            Self::Ddl(lcr) => &mut lcr.header,
        }
    }

    pub fn to_any(&self) -> Any {
        match self {
            Self::Row(lcr) => Any::of(&**lcr),
            Self::Ddl(lcr) => Any::of(&**lcr),
        }
    }
}

impl From<Lcr> for AnyData {
    fn from(lcr: Lcr) -> Self {
        match lcr {
            Lcr::Row(lcr) => Self::Row(lcr),
            Lcr::Ddl(lcr) => Self::Ddl(lcr),
        }
    }
}

/// A setter: gives `self` back, changed.
pub fn edit(call: &Call, change: impl FnOnce(&mut Lcr) -> Result<()>) -> Result<Record> {
    let mut lcr = Lcr::argument(call, "self")?.ok_or_else(null_self)?;
    change(&mut lcr)?;
    call.record(&[&lcr.to_any()])
}

/// A setter that only row records have.
pub fn edit_row(call: &Call, change: fn(&Call, &mut RowLcr) -> Result<()>) -> Result<Record> {
    let mut lcr = call.get("self")?.ok_or_else(null_self)?;
    change(call, &mut lcr)?;
    call.record(&[&lcr])
}

fn null_self() -> Error {
    Error::new(SqlState::ERRCODE_NULL_VALUE_NOT_ALLOWED, "cannot change a record that is NULL")
        .oracle(30625)
        .hint("Fill the variable first, with getobject or a construct function.")
}
