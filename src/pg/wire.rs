//! Values in the forms in which they pass between servers.

use pgrx::pg_sys::{self, Datum, Oid};

use super::error::{Error, Result, SqlState};
use super::memory::Arena;
use super::row::{Fields, Row, RowType, Tuple, attributes};
use super::types::Type;
use super::value::Value;
use super::{ffi, text};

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

    /// Fills `values`. Modifiers are applied only for a row type that is `checked`: in a stream, the
    /// values have been through them at the source.
    fn read(
        &mut self,
        sent: &[Sent],
        old: Option<&Fields>,
        checked: Option<&RowType>,
        values: &mut Values,
    ) -> Result<()> {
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
                let modifier =
                    checked.map_or(-1, |row_type| attributes(row_type.columns)[position].atttypmod);
                match value {
                    Sent::Null => None,
                    Sent::Unchanged => old
                        .map(|old| (!old.nulls[position]).then(|| old.datums[position]))
                        .ok_or_else(malformed)?,
                    Sent::Text(_) => Some(pg_sys::InputFunctionCall(
                        text,
                        copy.as_mut_ptr().cast(),
                        *parameter,
                        modifier,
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
                            modifier,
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
        arena.run(|| self.read(sent, None, None, values))?;
        Ok(Row { fields: &values.fields, row_type })
    }

    /// An old and a new row. The values that are sent for the new one are made to fit their modifiers.
    #[inline]
    pub fn checked_rows<'a>(
        &mut self,
        row_type: &'a RowType,
        [old, new]: [Option<&[Sent]>; 2],
        [old_values, new_values]: &'a mut [Values; 2],
        arena: &'a Arena,
    ) -> Result<[Option<Row<'a>>; 2]> {
        arena.run(|| {
            old.map(|sent| self.read(sent, None, None, old_values)).transpose()?;
            let before = old.map(|_| &old_values.fields);
            new.map(|sent| self.read(sent, before, Some(row_type), new_values)).transpose()
        })?;
        Ok([(old, &*old_values), (new, new_values)]
            .map(|(sent, values)| sent.map(|_| Row { fields: &values.fields, row_type })))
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
            old.map(|sent| self.read(sent, None, None, old_values)).transpose()?;
            new.map(|sent| self.read(sent, old.map(|_| &old_values.fields), None, new_values))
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

impl Type {
    /// Whether its binary form means the same on every server. An OID alias names things that are
    /// on one.
    pub fn is_portable(self) -> bool {
        let element = self.element().unwrap_or(self);
        self.is_built_in()
            && element.exists()
            && !element.is_pseudo()
            && super::types::built_in_name(element.oid).is_some_and(|found| {
                !["reg", "aclitem", "pg_", "gtsvector"]
                    .iter()
                    .any(|start| found.name.starts_with(start))
            })
    }
}

/// Writes the values of one type in their binary form.
pub struct Sender {
    type_oid: Oid,
    function: pg_sys::FmgrInfo,
    _function_memory: Arena,
}

impl Sender {
    /// `None` unless the type is portable.
    pub fn of(data_type: Type) -> Option<Self> {
        data_type.is_portable().then(|| {
            let (memory, mut function) = (Arena::for_process(), pg_sys::FmgrInfo::default());
            // SAFETY: catalog look-ups. The function keeps its state in `memory`.
            memory.run(|| unsafe {
                let mut oid = Oid::INVALID;
                pg_sys::getTypeBinaryOutputInfo(data_type.oid, &mut oid, &mut false);
                pg_sys::fmgr_info(oid, &mut function);
            });
            Self { type_oid: data_type.oid, function, _function_memory: memory }
        })
    }

    /// `None` for NULL. Text comes in the client encoding.
    #[inline]
    pub fn send<'a>(&mut self, value: Value, arena: &'a Arena) -> Option<&'a [u8]> {
        // SAFETY: the function is the value's type's, and its result is in `arena`.
        (value.type_oid == self.type_oid).then(|| unsafe {
            pgrx::varlena_to_byte_slice(
                arena.run(|| pg_sys::SendFunctionCall(&mut self.function, value.datum)),
            )
        })
    }
}

/// The encoding of the text in binary values.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Encoding(i32);

impl Encoding {
    pub fn here() -> Self {
        // SAFETY: reads a setting of the process.
        Self(unsafe { pg_sys::GetDatabaseEncoding() })
    }

    pub fn name(self) -> String {
        // SAFETY: returns a constant.
        unsafe { text::from_c(ffi::pg_encoding_to_char(self.0)) }.unwrap_or_default()
    }

    /// Fails for one that this database cannot convert from. Needs a transaction.
    pub fn named(name: &str) -> Result<Self> {
        // SAFETY: both functions refuse what is no encoding.
        let found = unsafe {
            Some(ffi::pg_char_to_encoding(text::c_string(name).as_ptr()))
                .filter(|number| *number >= 0 && pg_sys::PrepareClientEncoding(*number) == 0)
        };
        found.map(Self).ok_or_else(|| {
            Error::unsupported(format!(
                "text in {name} cannot be converted to {}",
                Self::here().name()
            ))
            .hint("Give one of the two databases the encoding UTF8.")
        })
    }

    /// Runs `work` with this as the client encoding.
    #[inline]
    pub fn within<T>(self, work: impl FnOnce() -> T) -> T {
        struct Restore(i32);

        impl Drop for Restore {
            fn drop(&mut self) {
                // SAFETY: it has been the client encoding, so its conversion is prepared.
                unsafe { pg_sys::SetClientEncoding(self.0) };
            }
        }

        // SAFETY: every `Encoding` has been prepared, or needs no conversion.
        let _restore = unsafe {
            Some(pg_sys::pg_get_client_encoding()).filter(|former| *former != self.0).map(
                |former| {
                    pg_sys::SetClientEncoding(self.0);
                    Restore(former)
                },
            )
        };
        work()
    }

    /// Checks the bytes, and converts them to this database's encoding.
    pub fn read(self, bytes: &[u8]) -> Result<String> {
        let length = i32::try_from(bytes.len()).map_err(|_| Error::out_of_memory())?;
        // SAFETY: the result is the input, or else a new string that is freed once it is copied.
        unsafe {
            let converted = pg_sys::pg_any_to_server(bytes.as_ptr().cast(), length, self.0);
            if converted.cast_const() == bytes.as_ptr().cast() {
                return Ok(text::from_server(bytes));
            }
            let text = text::from_c(converted).unwrap_or_default();
            pg_sys::pfree(converted.cast());
            Ok(text)
        }
    }
}
