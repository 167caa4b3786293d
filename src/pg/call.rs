//! Functions that SQL calls. Their declarations are in `sql/`; arguments are found by name and
//! checked by type, so a declaration and its Rust function cannot disagree quietly.

use pgrx::pg_sys::{self, Datum, Oid};

use super::datum::{FromSql, ToSql};
use super::error::{self, Error, Result};
use super::text;

/// The arguments of one call.
pub struct Call {
    pub(super) info: pg_sys::FunctionCallInfo,
    arguments: Vec<(String, Oid, Option<Datum>)>,
}

impl Call {
    /// The argument called `name`, unless it is NULL.
    pub fn get<T: FromSql>(&self, name: &str) -> Result<Option<T>> {
        let (_, type_oid, datum) =
            self.arguments.iter().find(|(candidate, ..)| candidate == name).ok_or_else(|| {
                Error::internal(format!("the declaration lacks parameter \"{name}\""))
            })?;
        // SAFETY: the server passes values of the declared types.
        unsafe { Option::<T>::from_sql(*datum, *type_oid) }
    }
}

/// # Safety
/// `info` is the server's, and the caller owns nothing.
#[doc(hidden)]
pub unsafe fn invoke<T: ToSql>(
    info: pg_sys::FunctionCallInfo,
    function: fn(&Call) -> Result<T>,
) -> Datum {
    // SAFETY: input parameters come first in every declaration, so names and arguments line up.
    unsafe {
        error::boundary(|| {
            let oid = (*(*info).flinfo).fn_oid;
            let row =
                pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::PROCOID as i32, oid.into());
            let (mut types, mut names, mut modes) = Default::default();
            pg_sys::get_func_arg_info(row, &mut types, &mut names, &mut modes);
            pg_sys::ReleaseSysCache(row);
            let arguments = (*info).args.as_slice((*info).nargs as usize).iter().enumerate();
            let arguments = arguments.filter(|_| !names.is_null()).map(|(i, argument)| {
                let name = text::from_c(*names.add(i)).unwrap_or_default();
                (name, *types.add(i), (!argument.isnull).then_some(argument.value))
            });
            let (type_oid, result) =
                function(&Call { info, arguments: arguments.collect() })?.to_sql();
            if type_oid != pg_sys::get_func_rettype(oid) {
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
