//! Arithmetic on LSNs and masks.

use crate::change::WideLsn;
use crate::pg::aggregate::{self, Operands};
use crate::pg::value::Value;
use crate::pg::{Error, Result, SqlState};
use crate::store::layout::mask_bit;

pub fn parse(bytes: &[u8]) -> Result<WideLsn> {
    WideLsn::from_bytes(bytes).ok_or_else(|| {
        Error::invalid(format!("an LSN has 10 bytes, and not {}", bytes.len()))
            .hint("Write the literal 0x00AB... as '\\x00AB...'.")
    })
}

pub fn add(operands: &Operands, step: i128) -> Result<Value<'static>> {
    let Some(lsn) = operands.bytes(0).map(parse).transpose()? else { return Ok(Value::NULL) };
    let sum = lsn.checked_add(step).ok_or_else(|| {
        Error::new(
            SqlState::ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE,
            format!("there is no LSN beyond {lsn}"),
        )
        .hint("sys.fn_cdc_get_min_lsn gives zero for a capture instance that you cannot read.")
    })?;
    Ok(aggregate::bytea(&sum.bytes()))
}

pub fn is_bit_set(operands: &Operands) -> Result<Value<'static>> {
    let Some((position, mask)) = operands.integer(0).zip(operands.bytes(1)) else {
        return Ok(Value::NULL);
    };
    let is_set = position > 0 && {
        let (from_end, bit) = mask_bit(position as usize);
        mask.iter().nth_back(from_end).is_some_and(|byte| byte & bit != 0)
    };
    Ok(i32::from(is_set).into())
}
