//! Values as the bytes that a table has for them, and rows made of such bytes again.
//!
//! That is exact, runs nobody's code, and holds through the changes to a type that a table does.

use std::borrow::Cow;

use pgrx::pg_sys::{self, Datum, vartag_external::VARTAG_INDIRECT};

use super::error::{Error, Result};
use super::ffi;
use super::memory::Arena;
use super::row::{Fields, Row, RowType, Tuple, attributes};

impl<'a> Row<'a> {
    /// `None` for NULL. A compressed value stays so.
    pub fn stored(self, position: usize, arena: &'a Arena) -> Option<Cow<'a, [u8]>> {
        let datum = Some(self.get(position, arena)).filter(|value| !value.is_null())?.datum;
        // SAFETY: the value is of the attribute's type, and lives as long as the row or the arena.
        unsafe {
            let attribute = &attributes(self.row_type.columns)[position];
            let (start, length) = match attribute.attlen {
                _ if attribute.attbyval => {
                    return Some(datum.value().to_ne_bytes().to_vec().into());
                }
                length @ 0.. => (datum.cast_mut_ptr(), length as usize),
                _ => {
                    let whole = arena.run(|| ffi::detoast_external_attr(datum.cast_mut_ptr()));
                    (whole.cast(), pgrx::varsize_any(whole))
                }
            };
            Some(std::slice::from_raw_parts(start, length).into())
        }
    }
}

/// Collects the values of one row, which last until their arena is reset.
#[derive(Default)]
pub struct RowBuilder(Fields);

impl RowBuilder {
    /// Adds the next value. Only its length can be checked, so `bytes` must come from
    /// [`Row::stored`] by way of a place that only a superuser can write.
    ///
    /// Like decoding, it holds a new row's long values by pointer: together they may exceed a tuple.
    pub fn push(
        &mut self,
        row_type: &RowType,
        bytes: Option<&[u8]>,
        is_new: bool,
        arena: &Arena,
    ) -> Result<()> {
        let misfit = || Error::internal("a stored value does not fit its type");
        // SAFETY: the copy is aligned and has room for any header, and its length is its type's.
        let datum = bytes.map(|bytes| unsafe {
            let attribute =
                attributes(row_type.columns).get(self.0.datums.len()).ok_or_else(misfit)?;
            if attribute.attbyval {
                return Ok(usize::from_ne_bytes(bytes.try_into().map_err(|_| misfit())?).into());
            }
            let copy = arena.run(|| pg_sys::palloc(bytes.len().max(4))).cast::<u8>();
            copy.write_bytes(0, 4);
            copy.copy_from(bytes.as_ptr(), bytes.len());
            let length = usize::try_from(attribute.attlen).ok().or_else(|| {
                (!pgrx::varatt_is_1b_e(copy.cast())).then(|| pgrx::varsize_any(copy.cast()))
            });
            match length.filter(|length| *length == bytes.len()).ok_or_else(misfit)? {
                length if is_new && length > pg_sys::BLCKSZ as usize => Ok(pointer_to(copy, arena)),
                _ => Ok(Datum::from(copy)),
            }
        });
        let datum = Option::<Result<Datum>>::transpose(datum)?;
        self.0.datums.push(datum.unwrap_or(Datum::null()));
        self.0.nulls.push(datum.is_none());
        Ok(())
    }

    pub fn finish<'a>(&mut self, row_type: &'a RowType, arena: &'a Arena) -> Result<Tuple<'a>> {
        let Fields { mut datums, mut nulls } = std::mem::take(&mut self.0);
        if datums.len() != row_type.types().len() {
            return Err(Error::internal("a stored row does not fit its description"));
        }
        // SAFETY: there is a value of its type for each column; the tuple is in `arena`.
        Ok(arena.run(|| unsafe {
            let tuple = &*pg_sys::heap_form_tuple(
                row_type.columns,
                datums.as_mut_ptr(),
                nulls.as_mut_ptr(),
            );
            Tuple::new(tuple.t_data, tuple.t_len, row_type.columns)
        }))
    }
}

/// An indirect TOAST pointer.
fn pointer_to(value: *const u8, arena: &Arena) -> Datum {
    const EXTERNAL: u8 = if cfg!(target_endian = "big") { 0x80 } else { 0x01 };
    // SAFETY: there is room for the two bytes of the header and an unaligned pointer.
    unsafe {
        let pointer = arena.run(|| pg_sys::palloc(2 + size_of::<*const u8>())).cast::<u8>();
        pointer.copy_from([EXTERNAL, VARTAG_INDIRECT as u8].as_ptr(), 2);
        pointer.add(2).cast::<*const u8>().write_unaligned(value);
        pointer.into()
    }
}
