//! Tests that are planned once and run on one set of values after another.

use pgrx::pg_sys::{self, Datum, Oid};

use super::datum::SqlType;
use super::error::{Error, Result};
use super::spi::Parameters;
use super::{memory, text, xact};

/// A query that gives one boolean. The server plans it again when something that it uses changes.
pub struct Predicate {
    plan: pg_sys::SPIPlanPtr,
    types: Vec<Oid>,
}

impl Predicate {
    pub fn prepare(sql: &str, mut types: Vec<Oid>) -> Result<Self> {
        // SAFETY: the call copies the text and the types; the plan is kept until it is dropped.
        xact::with_snapshot(|| unsafe {
            pg_sys::SPI_connect();
            let (sql, count) = (text::c_string(sql), types.len() as i32);
            let plan = pg_sys::SPI_prepare(sql.as_ptr(), count, types.as_mut_ptr());
            let is_kept = pg_sys::SPI_keepplan(plan) == 0;
            pg_sys::SPI_finish();
            is_kept.then(|| Self { plan, types }).ok_or_else(|| Error::internal("SPI made no plan"))
        })
    }

    /// Runs it with the current role and settings.
    pub fn holds(&self, parameters: Parameters) -> Result<bool> {
        memory::briefly(|| {
            let (types, values): (Vec<_>, Vec<_>) = parameters.iter().map(|p| p.to_sql()).unzip();
            if types != self.types {
                return Err(Error::internal("a predicate has other parameters"));
            }
            let (mut values, nulls): (Vec<_>, Vec<_>) = values
                .iter()
                .map(|value| value.map_or((Datum::null(), b'n'), |value| (value, b' ')))
                .unzip();
            // SAFETY: the values have the plan's types. The result is only compared with zero.
            xact::with_snapshot(|| unsafe {
                pg_sys::SPI_connect();
                let (values, nulls) = (values.as_mut_ptr(), nulls.as_ptr().cast());
                pg_sys::SPI_execute_plan(self.plan, values, nulls, true, 1);
                let table = pg_sys::SPI_tuptable.as_ref().filter(|table| table.numvals > 0);
                let holds = table.is_some_and(|table| {
                    let mut is_null = false;
                    let value = pg_sys::SPI_getbinval(*table.vals, table.tupdesc, 1, &mut is_null);
                    !is_null && value.value() != 0
                });
                pg_sys::SPI_finish();
                Ok(holds)
            })
        })
    }
}

impl Drop for Predicate {
    fn drop(&mut self) {
        // SAFETY: the plan is ours. A run that is being unwound has its own reference to it.
        unsafe { pg_sys::SPI_freeplan(self.plan) };
    }
}

/// SQL's LIKE.
pub fn is_like(text: &str, pattern: &str) -> bool {
    // SAFETY: the function takes two values of type text, and returns a boolean.
    memory::briefly(|| unsafe {
        let (function, collation) = (pg_sys::F_TEXTLIKE.into(), pg_sys::C_COLLATION_OID);
        pg_sys::OidFunctionCall2Coll(function, collation, text.datum(), pattern.datum()).value()
            != 0
    })
}
