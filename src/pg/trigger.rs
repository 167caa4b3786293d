//! Functions that triggers on a source table call.

use pgrx::pg_sys::{self, Datum, Oid};

use super::decoding::Images;
use super::error::{Error, Result, SqlState, boundary};
use super::relation::Relation;
use super::row::Tuple;
use super::text;

pub struct Firing {
    pub table: Relation,
    pub trigger: String,
}

fn not_a_trigger() -> Error {
    Error::new(
        SqlState::ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED,
        "this function can be called only by pg_cdc's triggers",
    )
}

/// Adapts a trigger function that leaves the row as it is.
///
/// # Safety
/// `info` is the server's, and the caller owns nothing.
pub unsafe fn fire(info: pg_sys::FunctionCallInfo, function: fn(&Firing) -> Result<()>) -> Datum {
    // SAFETY: the context is checked to be a trigger's.
    unsafe {
        boundary(|| {
            if !pgrx::called_as_trigger(info) {
                return Err(not_a_trigger());
            }
            let data = &*(*info).context.cast::<pg_sys::TriggerData>();
            let trigger = text::from_c((*data.tg_trigger).tgname).unwrap_or_default();
            function(&Firing { table: Relation::borrowed(data.tg_relation), trigger })?;
            Ok(if data.tg_newtuple.is_null() { data.tg_trigtuple } else { data.tg_newtuple }.into())
        })
    }
}

/// Adapts `f(table oid, old record, new record)` in the WHEN clause of an AFTER trigger, and
/// answers false.
///
/// The server evaluates that clause right after it has changed the row. The trigger itself would
/// fire only at the end of the statement, in an order that other triggers' changes can upset.
///
/// # Safety
/// `info` is the server's, and the caller owns nothing.
pub unsafe fn when(
    info: pg_sys::FunctionCallInfo,
    function: fn(&Relation, &Images) -> Result<()>,
) -> Datum {
    // SAFETY: the arguments have the declared types, and the rows are checked to be the table's.
    unsafe {
        boundary(|| {
            let [table, old, new] = (*info).args.as_slice((*info).nargs as usize) else {
                return Err(not_a_trigger());
            };
            let table = is_in_when_clause(info)
                .then(|| Relation::open(Oid::from(table.value.value() as u32)))
                .flatten()
                .ok_or_else(not_a_trigger)?;
            let image = |argument: &pg_sys::NullableDatum| {
                if argument.isnull {
                    return Ok(None);
                }
                let header: pg_sys::HeapTupleHeader =
                    pg_sys::pg_detoast_datum(argument.value.cast_mut_ptr()).cast();
                if (*header).t_choice.t_datum.datum_typeid != table.class().reltype {
                    return Err(not_a_trigger());
                }
                Ok(Some(Tuple::new(
                    header,
                    pgrx::varsize(header.cast()) as u32,
                    (*table.raw).rd_att,
                )))
            };
            function(&table, &Images { old: image(old)?, new: image(new)? })?;
            Ok(false.into())
        })
    }
}

/// Everyone who writes to a source must be allowed to execute the function, so it has to tell a
/// trigger from a forger. Only the trigger code renumbers a variable's syntactic relation to one
/// of the executor's special ones.
unsafe fn is_in_when_clause(info: pg_sys::FunctionCallInfo) -> bool {
    // SAFETY: each node's tag is checked before it is read.
    unsafe {
        let call = (*(*info).flinfo).fn_expr;
        if !pgrx::is_a(call, pg_sys::NodeTag::T_FuncExpr) {
            return false;
        }
        let arguments = super::pointers::<pg_sys::Node>((*call.cast::<pg_sys::FuncExpr>()).args);
        arguments.first().filter(|first| pgrx::is_a(**first, pg_sys::NodeTag::T_Var)).is_some_and(
            |first| {
                let variable = &*first.cast::<pg_sys::Var>();
                [pg_sys::INNER_VAR, pg_sys::OUTER_VAR].contains(&(variable.varnosyn as i32))
                    && i32::from(variable.varattno) == pg_sys::TableOidAttributeNumber
            },
        )
    }
}
