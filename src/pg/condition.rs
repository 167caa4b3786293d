//! A user's condition on the rows of a table.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Oid, ParseExprKind};

use super::error::{self, Error, Result, SqlState};
use super::lock::{self, Mode};
use super::relation::Relation;
use super::{ffi, pointers, role, setting, text};

pub struct Condition {
    /// As the server writes it: one expression that means the same in any session.
    pub sql: String,
    /// The numbers of the columns that it reads. Zero stands for the whole row.
    pub columns: Vec<i16>,
}

/// Takes what a CHECK constraint would, if it is immutable. The caller has the table locked, and
/// after an error must raise one.
pub fn parse(table: &Relation, given: &str) -> Result<Condition> {
    // SAFETY: the steps of `cookConstraint`.
    error::catch(|| unsafe {
        let raw = raw_expression(given)?;
        let state = pg_sys::make_parsestate(null_mut());
        let item = pg_sys::addRangeTableEntryForRelation(
            state,
            table.raw,
            Mode::AccessShare as i32,
            null_mut(),
            false,
            true,
        );
        pg_sys::addNSItemToQuery(state, item, false, false, true);
        let expression =
            pg_sys::transformExpr(state, raw, ParseExprKind::EXPR_KIND_CHECK_CONSTRAINT);
        let expression = pg_sys::coerce_to_boolean(state, expression, c"WHERE".as_ptr());
        pg_sys::assign_expr_collations(state, expression);
        if pg_sys::contain_mutable_functions(expression) {
            return Err(Error::invalid("it is not immutable"));
        }

        let mut read = null_mut();
        pg_sys::pull_varattnos(expression, 1, &mut read);
        let members = std::iter::successors(Some(-1), |last| {
            Some(pg_sys::bms_next_member(read, *last)).filter(|next| *next >= 0)
        });
        let columns = members
            .skip(1)
            .map(|member| (member + pg_sys::FirstLowInvalidHeapAttributeNumber) as i16)
            .collect();
        Ok(Condition { sql: deparse(expression, table.oid())?, columns })
    })
}

/// The condition `c` of a view that is `SELECT ... FROM table WHERE ... AND (b OR c)`. `None` if
/// its owner has made it something else.
pub fn last_of_view(view: Oid, table: Oid) -> Result<Option<String>> {
    lock::relation(view, Mode::AccessShare);
    let Some(open) =
        Relation::open(view).filter(|open| open.class().relkind as u8 == pg_sys::RELKIND_VIEW)
    else {
        return Ok(None);
    };
    // SAFETY: a view has a query, of which this changes only a copy. Nodes are read by their tags.
    unsafe {
        let query = &*pg_sys::copyObjectImpl(pg_sys::get_view_query(open.raw).cast())
            .cast::<pg_sys::Query>();
        let operands = |node: *mut pg_sys::Node| match node.as_ref() {
            Some(tagged) if tagged.type_ == pg_sys::NodeTag::T_BoolExpr => {
                pointers((*node.cast::<pg_sys::BoolExpr>()).args)
            }
            _ => Vec::new(),
        };
        let alternatives =
            operands((*query.jointree).quals).pop().map(operands).unwrap_or_default();
        let [_, condition] = alternatives[..] else { return Ok(None) };
        let entries = pointers::<pg_sys::RangeTblEntry>(query.rtable);
        let index = entries.iter().position(|entry| (**entry).relid == table);
        let Some(index) = index else { return Ok(None) };
        pg_sys::ChangeVarNodes(condition, index as i32 + 1, 1, 0);
        deparse(condition, table).map(Some)
    }
}

/// # Safety
/// `expression` has been analyzed, with `table` as its first relation.
unsafe fn deparse(expression: *mut pg_sys::Node, table: Oid) -> Result<String> {
    // SAFETY: the context has that one relation.
    let write = || unsafe {
        let context = pg_sys::deparse_context_for(c"changes".as_ptr(), table);
        Ok(text::from_c(pg_sys::deparse_expression(expression, context, false, false))
            .unwrap_or_default())
    };
    role::run_as(role::current(), || setting::with(&setting::FIXED_FORMATS, write))
}

/// Whether the text is one expression, and so stays one between parentheses on lines of their own.
/// After an error the caller must raise one.
pub fn check_syntax(given: &str) -> Result<()> {
    error::catch(|| raw_expression(given).map(drop))
}

fn raw_expression(given: &str) -> Result<*mut pg_sys::Node> {
    let given = text::c_string(given);
    // SAFETY: in this mode the parser gives one SELECT.
    let raw = unsafe {
        let statements = ffi::raw_parser(given.as_ptr(), ffi::RAW_PARSE_PLPGSQL_EXPR);
        let statement = pointers::<pg_sys::RawStmt>(statements).pop();
        statement.and_then(|statement| only_expression(&*(*statement).stmt.cast()))
    };
    raw.ok_or_else(|| Error::new(SqlState::ERRCODE_SYNTAX_ERROR, "it is not one expression"))
}

unsafe fn only_expression(select: &pg_sys::SelectStmt) -> Option<*mut pg_sys::Node> {
    let lists = [
        select.distinctClause,
        select.fromClause,
        select.groupClause,
        select.windowClause,
        select.sortClause,
        select.lockingClause,
    ];
    let nodes = [select.whereClause, select.havingClause, select.limitCount, select.limitOffset];
    // SAFETY: the list is of targets.
    unsafe {
        let [target] = pointers::<pg_sys::ResTarget>(select.targetList)[..] else { return None };
        let is_bare = lists.iter().all(|list| list.is_null())
            && nodes.iter().all(|node| node.is_null())
            && (*target).name.is_null();
        is_bare.then_some((*target).val)
    }
}
