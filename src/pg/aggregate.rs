//! Functions that are called for each of many rows, aggregates among them. Their arguments go by
//! position, and may be of any type.

use std::ffi::c_void;

use pgrx::pg_sys::{self, Datum};

use super::datum::{self, SqlType};
use super::error::{Error, Result, boundary};
use super::value::Value;

/// The arguments of one call, less an aggregate's state.
pub struct Operands<'a> {
    values: &'a [pg_sys::NullableDatum],
    /// For each, its length and whether it is passed by value.
    storage: &'a [(i32, bool)],
}

impl Operands<'_> {
    /// # Safety
    /// `info` is the server's, and its function uses `fn_extra` for nothing else.
    unsafe fn of(info: pg_sys::FunctionCallInfo, skipped: usize) -> Self {
        // SAFETY: the cache has an entry for each argument, and lives as long as the function's.
        unsafe {
            let (function, count) = ((*info).flinfo, (*info).nargs as usize);
            if (*function).fn_extra.is_null() {
                let cache = pg_sys::MemoryContextAlloc(
                    (*function).fn_mcxt,
                    count * size_of::<(i32, bool)>(),
                );
                for index in 0..count {
                    let (length, by_value, _) =
                        datum::storage_of(pg_sys::get_fn_expr_argtype(function, index as i32));
                    cache.cast::<(i32, bool)>().add(index).write((length, by_value));
                }
                (*function).fn_extra = cache;
            }
            let storage = std::slice::from_raw_parts((*function).fn_extra.cast(), count);
            Self { values: &(*info).args.as_slice(count)[skipped..], storage: &storage[skipped..] }
        }
    }

    pub fn count(&self) -> usize {
        self.values.len()
    }

    /// An `integer` or a `bigint`.
    #[inline]
    pub fn integer(&self, index: usize) -> Option<i64> {
        self.values.get(index).filter(|value| !value.isnull).map(|value| value.value.value() as i64)
    }

    /// The bytes of a value of any type, uncompressed and without a header.
    #[inline]
    pub fn bytes(&self, index: usize) -> Option<&[u8]> {
        let datum = &self.values.get(index).filter(|value| !value.isnull)?.value;
        // SAFETY: the value is stored as its type says, and lasts for the call.
        Some(unsafe {
            match self.storage[index] {
                (length, true) => {
                    let padding = if cfg!(target_endian = "big") {
                        size_of::<Datum>() - length as usize
                    } else {
                        0
                    };
                    std::slice::from_raw_parts(
                        std::ptr::from_ref(datum).cast::<u8>().add(padding),
                        length as usize,
                    )
                }
                (-1, _) => {
                    let value = datum.cast_mut_ptr::<pg_sys::varlena>();
                    let is_toasted = pgrx::varatt_is_1b_e(value) || pgrx::varatt_is_4b_c(value);
                    pgrx::varlena_to_byte_slice(if is_toasted {
                        pg_sys::pg_detoast_datum(value)
                    } else {
                        value
                    })
                }
                (..0, _) => std::ffi::CStr::from_ptr(datum.cast_mut_ptr()).to_bytes(),
                (length, _) => std::slice::from_raw_parts(datum.cast_mut_ptr(), length as usize),
            }
        })
    }
}

/// A result for [`per_row`].
pub fn bytea(content: &[u8]) -> Value<'static> {
    // SAFETY: the server frees the copy only when it is done with the call's result.
    unsafe { Value::new(content.datum(), pg_sys::BYTEAOID) }
}

/// Adapts a function whose results are constants, or are made in the current memory context.
///
/// # Safety
/// `info` is the server's, and the caller owns nothing.
pub unsafe fn per_row(
    info: pg_sys::FunctionCallInfo,
    function: fn(&Operands) -> Result<Value<'static>>,
) -> Datum {
    // SAFETY: as the caller promises.
    unsafe {
        boundary(|| {
            let result = function(&Operands::of(info, 0))?;
            (*info).isnull = result.is_null();
            Ok(result.datum)
        })
    }
}

/// An aggregate's state, which goes when the server frees the aggregate's memory.
#[repr(C)]
struct State<S> {
    callback: pg_sys::MemoryContextCallback,
    value: Option<S>,
}

unsafe extern "C-unwind" fn free<S>(state: *mut c_void) {
    // SAFETY: made in `step`, and freed once. The server has unlinked the callback.
    drop(unsafe { Box::from_raw(state.cast::<State<S>>()) });
}

/// # Safety
/// The first argument is NULL or a state of this type.
unsafe fn state_of<'a, S: Default>(info: pg_sys::FunctionCallInfo) -> Result<&'a mut State<S>> {
    // SAFETY: only an aggregate passes a state; a new one is handed to its memory context.
    unsafe {
        let given = (*info).args.as_slice(1)[0];
        if !given.isnull {
            return Ok(&mut *given.value.cast_mut_ptr());
        }
        let mut context = std::ptr::null_mut();
        if pg_sys::AggCheckCallContext(info, &mut context) != pg_sys::AGG_CONTEXT_AGGREGATE as i32 {
            return Err(Error::unsupported(
                "this function can be called only by a plain aggregate",
            ));
        }
        let state = Box::into_raw(Box::new(State {
            callback: Default::default(),
            value: Some(S::default()),
        }));
        (*state).callback.func = Some(free::<S>);
        (*state).callback.arg = state.cast();
        pg_sys::MemoryContextRegisterResetCallback(context, &raw mut (*state).callback);
        Ok(&mut *state)
    }
}

/// Adapts a transition function.
///
/// # Safety
/// `info` is the server's, and the caller owns nothing.
pub unsafe fn step<S: Default>(
    info: pg_sys::FunctionCallInfo,
    function: fn(&mut S, &Operands) -> Result<()>,
) -> Datum {
    // SAFETY: the aggregate's two functions have the same state.
    unsafe {
        boundary(|| {
            let state = state_of::<S>(info)?;
            state.value.as_mut().map_or(Ok(()), |value| function(value, &Operands::of(info, 1)))?;
            Ok(std::ptr::from_mut(state).into())
        })
    }
}

/// Adapts a final function that gives `bytea`.
///
/// # Safety
/// As for [`step`].
pub unsafe fn finish<S: Default>(
    info: pg_sys::FunctionCallInfo,
    function: fn(S) -> Result<Vec<u8>>,
) -> Datum {
    // SAFETY: the aggregate's two functions have the same state.
    unsafe {
        boundary(|| {
            Ok(function(state_of::<S>(info)?.value.take().unwrap_or_default())?.as_slice().datum())
        })
    }
}
