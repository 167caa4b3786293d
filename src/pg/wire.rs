//! Rows from the values that another server has sent.

use pgrx::pg_sys::{self, Datum, Oid};

use super::error::{Error, Result, SqlState};
use super::memory::Arena;
use super::row::{Fields, Row, RowType, Tuple, attributes};

#[derive(Clone, Copy)]
pub enum Sent<'a> {
    Null,
    /// The same as in the old row.
    Unchanged,
    Text(&'a [u8]),
    Binary(&'a [u8]),
}

/// Reads the rows of one [`RowType`]. A type's input function can run its owner's code, in a
/// domain's constraint, so the caller chooses the role.
pub struct RowReader {
    /// For each column, its text and binary input functions, and their parameter.
    inputs: Vec<(pg_sys::FmgrInfo, Option<pg_sys::FmgrInfo>, Oid)>,
    _function_memory: Arena,
}

/// The values of one row, which last until their arena is reset.
#[derive(Default)]
pub struct Values {
    fields: Fields,
    /// The input functions want a terminated copy, and may scribble on it.
    copy: Vec<u8>,
}

impl RowReader {
    pub fn new(row_type: &RowType) -> Self {
        let memory = Arena::for_process();
        // SAFETY: catalog look-ups. The functions keep their state in `memory`.
        let inputs = unsafe { attributes(row_type.columns) }.iter().map(|attribute| unsafe {
            let find = |kind| {
                let (mut parameter, mut function) = (Oid::INVALID, Oid::INVALID);
                pg_sys::get_type_io_data(
                    attribute.atttypid,
                    kind,
                    &mut 0,
                    &mut false,
                    &mut 0,
                    &mut 0,
                    &mut parameter,
                    &mut function,
                );
                let mut info = pg_sys::FmgrInfo::default();
                if function != Oid::INVALID {
                    memory.run(|| pg_sys::fmgr_info(function, &mut info));
                }
                (info, parameter)
            };
            let ((text, parameter), (binary, _)) = (
                find(pg_sys::IOFuncSelector::IOFunc_input),
                find(pg_sys::IOFuncSelector::IOFunc_receive),
            );
            (text, binary.fn_addr.map(|_| binary), parameter)
        });
        Self { inputs: inputs.collect(), _function_memory: memory }
    }

    /// Fills `values`, and shows `then` the row. Modifiers are not applied: the values have been
    /// through them at the source.
    fn read(&mut self, sent: &[Sent], old: Option<&Fields>, values: &mut Values) -> Result<()> {
        let malformed = || {
            Error::new(
                SqlState::ERRCODE_PROTOCOL_VIOLATION,
                "the source sent a row that does not fit its table",
            )
        };
        if sent.len() != self.inputs.len() {
            return Err(malformed());
        }
        let Values { fields, copy } = values;
        fields.datums.clear();
        fields.nulls.clear();
        for (position, (value, (text, binary, parameter))) in
            sent.iter().zip(&mut self.inputs).enumerate()
        {
            if let Sent::Text(bytes) | Sent::Binary(bytes) = value {
                copy.clear();
                copy.try_reserve(bytes.len() + 1).map_err(|_| Error::out_of_memory())?;
                copy.extend_from_slice(bytes);
                copy.push(0);
            }
            // SAFETY: each function is its column's own, and checks its input.
            let datum = unsafe {
                match value {
                    Sent::Null => None,
                    Sent::Unchanged => old
                        .map(|old| (!old.nulls[position]).then(|| old.datums[position]))
                        .ok_or_else(malformed)?,
                    Sent::Text(_) => Some(pg_sys::InputFunctionCall(
                        text,
                        copy.as_mut_ptr().cast(),
                        *parameter,
                        -1,
                    )),
                    Sent::Binary(bytes) => {
                        let len = bytes.len() as i32;
                        let mut buffer = pg_sys::StringInfoData {
                            data: copy.as_mut_ptr().cast(),
                            len,
                            maxlen: len + 1,
                            cursor: 0,
                        };
                        let datum = pg_sys::ReceiveFunctionCall(
                            binary.as_mut().ok_or_else(malformed)?,
                            &mut buffer,
                            *parameter,
                            -1,
                        );
                        Some((buffer.cursor == len).then_some(datum).ok_or_else(malformed)?)
                    }
                }
            };
            fields.datums.push(datum.unwrap_or(Datum::null()));
            fields.nulls.push(datum.is_none());
        }
        copy.shrink_to(64 * 1024);
        Ok(())
    }

    /// `row_type` is the one that this was made for.
    pub fn row<'a>(
        &mut self,
        row_type: &'a RowType,
        sent: &[Sent],
        values: &'a mut Values,
        arena: &'a Arena,
    ) -> Result<Row<'a>> {
        arena.run(|| self.read(sent, None, values))?;
        Ok(Row { fields: &values.fields, row_type })
    }

    /// The stored form of an old and a new row.
    pub fn tuples<'a>(
        &mut self,
        row_type: &'a RowType,
        [old, new]: [Option<&[Sent]>; 2],
        [old_values, new_values]: &mut [Values; 2],
        arena: &'a Arena,
    ) -> Result<[Option<Tuple<'a>>; 2]> {
        arena.run(|| {
            old.map(|sent| self.read(sent, None, old_values)).transpose()?;
            new.map(|sent| self.read(sent, old.map(|_| &old_values.fields), new_values))
                .transpose()?;
            Ok([(old, old_values), (new, new_values)].map(|(sent, Values { fields, .. })| {
                // SAFETY: the fields have just been read for this descriptor; the tuple is in `arena`.
                sent.map(|_| unsafe {
                    let tuple = &*pg_sys::heap_form_tuple(
                        row_type.columns,
                        fields.datums.as_mut_ptr(),
                        fields.nulls.as_mut_ptr(),
                    );
                    Tuple::new(tuple.t_data, tuple.t_len, row_type.columns)
                })
            }))
        })
    }
}
