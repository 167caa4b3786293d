//! Functions that SQL calls. Their declarations are in `sql/`; arguments are found by name and
//! checked by type, so a declaration and its Rust function cannot disagree quietly.

use pgrx::pg_sys::{self, Datum, Oid};

use super::datum::{FromSql, ToSql};
use super::error::{self, Error, Result};
use super::{row, signature};

/// The arguments of one call.
pub struct Call {
    pub(super) info: pg_sys::FunctionCallInfo,
    arguments: Vec<(std::rc::Rc<str>, Oid, Option<Datum>)>,
}

impl Call {
    /// The argument called `name`, unless it is NULL.
    pub fn get<T: FromSql>(&self, name: &str) -> Result<Option<T>> {
        let (type_oid, datum) = self.argument(name)?;
        // SAFETY: the server passes values of the declared types.
        unsafe { Option::<T>::from_sql(datum, type_oid) }
    }

    /// Whether this overload has the input parameter.
    pub fn has(&self, name: &str) -> bool {
        self.arguments.iter().any(|(candidate, ..)| &**candidate == name)
    }

    pub(super) fn argument(&self, name: &str) -> Result<(Oid, Option<Datum>)> {
        let found = self.arguments.iter().find(|(candidate, ..)| &**candidate == name);
        let found = found.map(|(_, type_oid, datum)| (*type_oid, *datum));
        found.ok_or_else(|| Error::internal(format!("the declaration lacks parameter \"{name}\"")))
    }

    /// The result of a procedure, or of a function with several OUT parameters.
    pub fn record(&self, fields: &[&dyn ToSql]) -> Result<Record> {
        let (types, values): (Vec<_>, Vec<_>) = fields.iter().map(|field| field.to_sql()).unzip();
        let mut nulls: Vec<_> = values.iter().map(Option::is_none).collect();
        let mut datums: Vec<_> =
            values.iter().map(|value| value.unwrap_or(Datum::null())).collect();
        let (mut type_oid, mut columns) = (Oid::INVALID, std::ptr::null_mut());
        // SAFETY: the values are checked against the descriptor.
        unsafe {
            pg_sys::get_call_result_type(self.info, &mut type_oid, &mut columns);
            if columns.is_null()
                || !row::attributes(columns).iter().map(|column| column.atttypid).eq(types)
            {
                return Err(Error::internal("the declaration has other OUT parameters"));
            }
            let tuple = pg_sys::heap_form_tuple(
                pg_sys::BlessTupleDesc(columns),
                datums.as_mut_ptr(),
                nulls.as_mut_ptr(),
            );
            Ok(Record(type_oid, pg_sys::HeapTupleHeaderGetDatum((*tuple).t_data)))
        }
    }
}

pub struct Record(Oid, Datum);

impl ToSql for Record {
    fn to_sql(&self) -> (Oid, Option<Datum>) {
        (self.0, Some(self.1))
    }
}

/// # Safety
/// `info` is the server's.
pub(super) unsafe fn result_type(info: pg_sys::FunctionCallInfo) -> Oid {
    // SAFETY: catalog look-ups.
    unsafe {
        match pg_sys::get_func_rettype((*(*info).flinfo).fn_oid) {
            pg_sys::ANYELEMENTOID => pg_sys::get_fn_expr_rettype((*info).flinfo),
            declared => declared,
        }
    }
}

/// # Safety
/// `info` is the server's, and the caller owns nothing.
#[doc(hidden)]
pub unsafe fn invoke<T: ToSql>(
    info: pg_sys::FunctionCallInfo,
    function: fn(&Call) -> Result<T>,
) -> Datum {
    // SAFETY: the arguments line up with the declaration's input parameters.
    unsafe {
        error::boundary(|| {
            let declared = signature::inputs((*(*info).flinfo).fn_oid);
            let given = (*info).args.as_slice((*info).nargs as usize).iter().zip(0..);
            let arguments =
                declared.iter().zip(given).map(|((name, declared), (argument, position))| {
                    let type_oid = match *declared {
                        pg_sys::ANYELEMENTOID => {
                            pg_sys::get_fn_expr_argtype((*info).flinfo, position)
                        }
                        declared => declared,
                    };
                    (name.clone(), type_oid, (!argument.isnull).then_some(argument.value))
                });
            let (type_oid, result) =
                function(&Call { info, arguments: arguments.collect() })?.to_sql();
            if type_oid != result_type(info) {
                return Err(Error::internal("the declaration has another result type"));
            }
            (*info).isnull = result.is_none();
            Ok(result.unwrap_or(Datum::null()))
        })
    }
}

/// Exports `function` to SQL as `symbol`, through the adapter for its kind of function. With
/// `after`, another function runs first; with `through`, another is given the call and the function.
macro_rules! export {
    (after $first:path; $($symbol:ident = $function:path),* $(,)?) => {
        $($crate::pg::call::export!(
            @via $crate::pg::call::invoke, $symbol, |call| $first().and_then(|()| $function(call))
        );)*
    };
    (through $wrapper:path; $($symbol:ident = $function:path),* $(,)?) => {
        $($crate::pg::call::export!(@via $crate::pg::call::invoke, $symbol, |call| $wrapper(call, $function));)*
    };
    ($($symbol:ident = $function:path),* $(,)?) => {
        $($crate::pg::call::export!(@via $crate::pg::call::invoke, $symbol, $function);)*
    };
    (@via $adapter:path, $symbol:ident, $function:expr) => {
        #[allow(unsafe_code)]
        const _: () = {
            #[unsafe(export_name = stringify!($symbol))]
            unsafe extern "C-unwind" fn entry(
                info: pgrx::pg_sys::FunctionCallInfo,
            ) -> pgrx::pg_sys::Datum {
                // SAFETY: only the server calls this, and the frame owns nothing.
                unsafe { $adapter(info, $function) }
            }

            #[unsafe(export_name = concat!("pg_finfo_", stringify!($symbol)))]
            extern "C" fn version() -> &'static pgrx::pg_sys::Pg_finfo_record {
                &pgrx::pg_sys::Pg_finfo_record { api_version: 1 }
            }
        };
    };
}
pub(crate) use export;
