//! Returning the rows of a query from a function that is declared `SETOF` or `TABLE`.

use pgrx::pg_sys::{self, Datum, Oid};

use super::call::Call;
use super::datum::ToSql;
use super::error::{Error, Result};
use super::spi::Parameters;
use super::{ffi, text};

/// What such a function returns, once the server has its rows.
pub struct ResultSet {
    row_type: Oid,
}

impl ToSql for ResultSet {
    fn to_sql(&self) -> (Oid, Option<Datum>) {
        (self.row_type, None)
    }
}

impl ResultSet {
    /// Runs a query with the current role and settings, once in a call. Its columns must have the
    /// declared types, and its rows spill to disk beyond `work_mem`. As in PL/pgSQL, it has the
    /// calling statement's snapshot unless the function is VOLATILE.
    pub fn of_query(call: &Call, sql: &str, parameters: Parameters) -> Result<Self> {
        // SAFETY: `info` is the running call's. `InitMaterializedSRF` checks that it has a
        // `ReturnSetInfo`, and makes a store that outlives SPI. The receiver checks the rows' types.
        unsafe {
            let function = (*(*call.info).flinfo).fn_oid;
            pg_sys::InitMaterializedSRF(call.info, pg_sys::MAT_SRF_USE_EXPECTED_DESC);
            let result = &*(*call.info).resultinfo.cast::<pg_sys::ReturnSetInfo>();

            pg_sys::SPI_connect();
            let receiver = pg_sys::CreateDestReceiver(pg_sys::CommandDest::DestTuplestore);
            ffi::SetTuplestoreDestReceiverParams(
                receiver,
                result.setResult,
                (*result.econtext).ecxt_per_query_memory,
                false,
                result.setDesc,
                c"the declaration has another result type".as_ptr(),
            );
            let options = pg_sys::SPIExecuteOptions {
                params: parameter_list(parameters),
                read_only: pg_sys::func_volatile(function) as u8 != pg_sys::PROVOLATILE_VOLATILE,
                must_return_tuples: true,
                dest: receiver,
                ..Default::default()
            };
            let status = pg_sys::SPI_execute_extended(text::c_string(sql).as_ptr(), &options);
            pg_sys::SPI_finish();
            match status {
                0.. => Ok(Self { row_type: pg_sys::get_func_rettype(function) }),
                _ => Err(Error::internal(format!("SPI failed with status {status}"))),
            }
        }
    }
}

/// In the current memory context.
fn parameter_list(parameters: Parameters) -> pg_sys::ParamListInfo {
    // SAFETY: the list has room for as many as were asked for.
    unsafe {
        let list = pg_sys::makeParamList(parameters.len() as i32);
        for (index, parameter) in parameters.iter().enumerate() {
            let (ptype, value) = parameter.to_sql();
            (*list).params.as_mut_ptr().add(index).write(pg_sys::ParamExternData {
                value: value.unwrap_or(Datum::null()),
                isnull: value.is_none(),
                pflags: pg_sys::PARAM_FLAG_CONST as u16,
                ptype,
            });
        }
        list
    }
}
