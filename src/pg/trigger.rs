//! Functions that triggers on a source table call.

use pgrx::pg_sys::{self, Datum, Oid};

use super::decoding::Images;
use super::error::{Error, Result, SqlState, boundary};
use super::relation::Relation;
use super::row::{Column, Tuple};
use super::{Local, ffi, setting, text};

pub struct Firing {
    pub table: Relation,
    pub trigger: String,
    rows: [pg_sys::HeapTuple; 2],
}

impl Firing {
    /// The columns' values in each of a row trigger's rows, as text in the fixed formats.
    pub fn texts(&self, columns: &[Column]) -> Result<Vec<Vec<Option<String>>>> {
        // SAFETY: the rows are the table's, and a wrong number gives a null pointer.
        let text = |row, column: &Column| unsafe {
            text::from_c(pg_sys::SPI_getvalue(row, (*self.table.raw).rd_att, column.number.into()))
        };
        let rows = self.rows.into_iter().filter(|row| !row.is_null());
        setting::with(&setting::FIXED_FORMATS, || {
            Ok(rows.map(|row| columns.iter().map(|column| text(row, column)).collect()).collect())
        })
    }
}

impl Relation {
    /// The first trigger whose name has this start, and whether it fires for ordinary sessions.
    pub fn trigger_named(&self, start: &str) -> Option<(String, bool)> {
        // SAFETY: the relation is open, and a trigger has a name.
        unsafe {
            triggers((*self.raw).trigdesc).iter().find_map(|trigger| {
                let name = text::from_c(trigger.tgname).filter(|name| name.starts_with(start))?;
                Some((name, b"AO".contains(&(trigger.tgenabled as u8))))
            })
        }
    }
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
            function(&Firing {
                table: Relation::borrowed(data.tg_relation),
                trigger,
                rows: [data.tg_trigtuple, data.tg_newtuple],
            })?;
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
            // Once in a statement. Our trigger function is the one in this function's schema.
            if std::mem::replace(&mut (*(*info).flinfo).fn_extra, info.cast()).is_null() {
                let schema = pg_sys::get_func_namespace((*(*info).flinfo).fn_oid);
                let mut all = triggers((*table.raw).trigdesc).iter().map(|trigger| trigger.tgfoid);
                all.find(|oid| pg_sys::get_func_namespace(*oid) == schema)
                    .inspect(|oid| shorten(*oid, function));
            }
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

/// Parsing and planning a WHEN clause costs each statement more than capturing its rows does. So
/// once a backend has been through ours, the executor is handed the clause ready to run. COPY, and
/// rows that are routed to partitions, still go the long way, to the same effect.
#[derive(Clone, Copy)]
struct Shortcut {
    trigger_function: Oid,
    function: fn(&Relation, &Images) -> Result<()>,
    next_hook: pg_sys::ExecutorStart_hook_type,
}

static SHORTCUT: Local<Option<Shortcut>> = Local::new(None);

/// # Safety
/// `description` is null or live for `'a`.
pub(super) unsafe fn triggers<'a>(description: *mut pg_sys::TriggerDesc) -> &'a [pg_sys::Trigger] {
    // SAFETY: a description has `numtriggers` triggers.
    unsafe {
        description
            .as_ref()
            .map_or(&[], |all| std::slice::from_raw_parts(all.triggers, all.numtriggers as usize))
    }
}

/// Takes the shortcut from now on, for triggers with a WHEN clause that execute `trigger_function`.
fn shorten(trigger_function: Oid, function: fn(&Relation, &Images) -> Result<()>) {
    let next_hook = match SHORTCUT.get() {
        Some(earlier) => earlier.next_hook,
        // SAFETY: chains a hook.
        None => unsafe { (&raw mut pg_sys::ExecutorStart_hook).replace(Some(on_executor_start)) },
    };
    SHORTCUT.replace(Some(Shortcut { trigger_function, function, next_hook }));
}

unsafe extern "C-unwind" fn on_executor_start(query: *mut pg_sys::QueryDesc, flags: i32) {
    let Some(shortcut) = SHORTCUT.get() else { return };
    // SAFETY: the frame owns nothing. The executor prepares a trigger's clause only if its place in
    // `ri_TrigWhenExprs` is empty, and runs it through `evalfunc`, as it does compiled code.
    unsafe {
        shortcut.next_hook.unwrap_or(ffi::unguarded::standard_ExecutorStart)(query, flags);
        let Some(estate) = (*query).estate.as_ref() else { return };
        for target in super::cells(estate.es_opened_result_relations) {
            let target = &*target.ptr_value.cast::<pg_sys::ResultRelInfo>();
            let mut clause: *mut pg_sys::ExprState = std::ptr::null_mut();
            for (index, trigger) in triggers(target.ri_TrigDesc).iter().enumerate() {
                if trigger.tgfoid == shortcut.trigger_function && !trigger.tgqual.is_null() {
                    if clause.is_null() {
                        let size = size_of::<pg_sys::ExprState>();
                        clause = ffi::unguarded::MemoryContextAllocZero(estate.es_query_cxt, size)
                            .cast();
                        (*clause).type_ = pg_sys::NodeTag::T_ExprState;
                        (*clause).flags = pg_sys::EEO_FLAG_IS_QUAL as u8;
                        (*clause).evalfunc = Some(evaluate);
                        (*clause).evalfunc_private = target.ri_RelationDesc.cast();
                    }
                    *target.ri_TrigWhenExprs.add(index) = clause;
                }
            }
        }
    }
}

unsafe extern "C-unwind" fn evaluate(
    clause: *mut pg_sys::ExprState,
    context: *mut pg_sys::ExprContext,
    is_null: *mut bool,
) -> Datum {
    // SAFETY: the frame owns nothing. The executor has the table open, and its old and new rows in
    // the context; copies go into memory that it resets after each row.
    unsafe {
        boundary(|| {
            let table = Relation::borrowed((*clause).evalfunc_private.cast());
            let columns = (*table.raw).rd_att;
            let [old, new] = [(*context).ecxt_innertuple, (*context).ecxt_outertuple].map(|slot| {
                let view =
                    |row: pg_sys::HeapTuple| Tuple::new((*row).t_data, (*row).t_len, columns);
                let row = (!slot.is_null())
                    .then(|| pg_sys::ExecFetchSlotHeapTuple(slot, false, &mut false))?;
                Some(match view(row).has_external_values() {
                    true => view(ffi::toast_flatten_tuple(row, columns)),
                    false => view(row),
                })
            });
            *is_null = false;
            SHORTCUT
                .get()
                .map_or(Ok(()), |shortcut| (shortcut.function)(&table, &Images { old, new }))?;
            Ok(false.into())
        })
    }
}
