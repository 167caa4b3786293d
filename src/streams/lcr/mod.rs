//! `cdc_streams`: the methods of ANYDATA and of logical change records.

mod anydata;
mod attributes;
mod columns;
mod fields;
mod hex;
mod json;
mod kinds;
mod record;
mod row_text;
mod xml;

use serde::de::DeserializeOwned;

use crate::arguments::{Arguments, Family};
use crate::change::lcr::{AnyData, DdlLcr, RowLcr};
use crate::pg::call::{Call, export};
use crate::pg::{Error, Result, SqlState};

export! {
    cdc_anydata_in = read::<AnyData>,
    cdc_row_record_in = read::<RowLcr>,
    cdc_ddl_record_in = read::<DdlLcr>,
}

fn arguments(call: &Call) -> Arguments<'_> {
    Arguments::new(call, Family::Streams)
}

fn read<T: DeserializeOwned>(call: &Call) -> Result<Option<T>> {
    let given = call.get::<String>("input")?.map(json::resolve_escapes).transpose()?;
    given.map(|given| serde_json::from_str(&given)).transpose().map_err(|cause| {
        Error::new(
            SqlState::ERRCODE_INVALID_TEXT_REPRESENTATION,
            format!("invalid input for a type of cdc_streams: {cause}"),
        )
        .hint("Make the value with one of the convert or construct functions in cdc_streams.")
    })
}
