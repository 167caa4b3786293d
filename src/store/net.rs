//! Net changes as a query. It reads the rows twice: once for an aggregate that plans which of them
//! stand for their keys, and once for those. No row is sorted or copied.

use std::sync::LazyLock;

use super::layout::{Control, OperationNumber};
use crate::catalog::tables::{self, ChangeTable};
use crate::catalog::{remote, sources};
use crate::change::WideLsn;
use crate::change::net::{Facts, Net, Netting, Ordinal, Plan};
use crate::pg::Result;
use crate::pg::aggregate::{self, Operands};
use crate::pg::call::{Call, export};
use crate::pg::relation::Relation;
use crate::pg::text::{quote_identifier, quote_list};
use crate::pg::types::{self, Type};
use crate::pg::value::{Bytes, Value};

export!(@via aggregate::step, cdc_net_plan_step, step);
export!(@via aggregate::finish, cdc_net_plan_finish, Netting::finish);
export!(@via aggregate::per_row, cdc_net_operation, operation);
export!(@via aggregate::step, cdc_instance_net_plan_step, instance_step);
export!(@via aggregate::per_row, cdc_instance_net_operation, instance_operation);
export!(@via aggregate::per_row, cdc_instance_net_mask, instance_mask);
export!(cdc_has_deferrable_key = has_deferrable_key);

/// The names in the change table of its source's key, if all of them are among `columns`.
pub fn key_of(table: &ChangeTable, columns: &[String]) -> Result<Option<Vec<String>>> {
    let numbers = match (table.live_source(), table.remote_source) {
        (Some(source), _) => sources::key_columns(source)?,
        (_, Some(source)) => remote::find_table(table.set_id, source)?.and_then(|known| known.key),
        _ => None,
    };
    let Some(numbers) = numbers else { return Ok(None) };
    let known = tables::columns(table.id)?;
    let name = |number: &i16| {
        let column = known.iter().find(|column| column.source_number == Some(*number))?;
        columns.contains(&column.name).then(|| column.name.clone())
    };
    Ok(numbers.iter().map(name).collect())
}

/// The WITH clause that plans the net changes in `rows`. `facts` are the aggregate's first arguments.
fn plan(table: &ChangeTable, rows: &str, facts: &str, data: &str, key: &[String]) -> String {
    format!(
        r#"WITH "plan$" AS MATERIALIZED (
               SELECT cdc_internal.net_plan({facts},
                   CASE WHEN (SELECT cdc_internal.has_deferrable_key({})) THEN ROW({data})::text END, {})
               FROM {rows} AS changes)"#,
        table.id,
        comparable(table, key),
    )
}

/// The net changes in `rows`, a relation or a subquery with these `columns` of a change table's.
pub fn query(table: &ChangeTable, rows: &str, columns: &[String], key: &[String]) -> String {
    let data = quote_list(columns.iter().filter(|column| Control::named(column).is_none()));
    let operation = r#"cdc_internal.net_operation((TABLE "plan$"), "operation$", "rsid$")"#;
    let list = columns.iter().map(|column| match Control::named(column) {
        Some(Control::Operation) => format!(r#"{operation}::character(2) AS "operation$""#),
        _ => quote_identifier(column),
    });
    format!(
        "{} SELECT {} FROM {rows} AS changes WHERE {operation} IS NOT NULL",
        plan(table, rows, r#""operation$", "rsid$", "cscn$""#, &data, key),
        list.collect::<Vec<_>>().join(", "),
    )
}

/// SQL conditions.
pub struct Options {
    pub has_masks: String,
    pub merges: String,
}

/// The same in SQL Server's layout, for these columns of the source's.
pub fn instance_query(
    table: &ChangeTable,
    rows: &str,
    data: &[String],
    key: &[String],
    options: &Options,
) -> String {
    let (data, Options { has_masks, merges }) = (quote_list(data), options);
    let row = r#"(TABLE "plan$"), "__$operation", "__$seqval""#;
    let facts = format!(
        r#""__$operation", "__$seqval", "__$start_lsn", CASE WHEN {has_masks} THEN "__$update_mask" END"#
    );
    format!(
        r#"{} SELECT "__$start_lsn", cdc_internal.net_operation({row}, {merges}),
                     CASE WHEN {has_masks} THEN cdc_internal.net_mask({row}) END, {data}
           FROM {rows} AS changes WHERE cdc_internal.net_operation({row}, false) IS NOT NULL"#,
        plan(table, rows, &facts, &data, key),
    )
}

/// Keys are compared by their bytes, in which 1.0 and 1.00 would differ.
fn comparable(table: &ChangeTable, key: &[String]) -> String {
    let columns = Relation::open(table.relation).map(|open| open.columns()).unwrap_or_default();
    let any_scale = Type::plain(types::NUMERICOID);
    let values = key.iter().map(|name| {
        match columns.iter().any(|column| column.name == *name && column.data_type == any_scale) {
            true => format!("pg_catalog.trim_scale({})", quote_identifier(name)),
            false => quote_identifier(name),
        }
    });
    values.collect::<Vec<_>>().join(", ")
}

/// Comparing images is right for any key, but takes time.
fn has_deferrable_key(call: &Call) -> Result<bool> {
    let Some(table) = call.get("table_id")?.map_or(Ok(None), tables::find)? else {
        return Ok(true);
    };
    match (table.live_source(), table.remote_source) {
        (Some(source), _) => sources::had_deferrable_key(source),
        (_, Some(source)) => {
            Ok(remote::find_table(table.set_id, source)?
                .is_none_or(|known| known.has_deferrable_key))
        }
        _ => Ok(true),
    }
}

#[inline]
fn ordinal(operation: &[u8], rsid: i64) -> Ordinal {
    Ordinal::new(rsid, matches!(operation, b"I " | b"I" | b"UN"))
}

fn step(netting: &mut Netting, operands: &Operands) -> Result<()> {
    let Some((operation, rsid)) = operands.bytes(0).zip(operands.integer(1)) else { return Ok(()) };
    let at = ordinal(operation, rsid);
    match operation.trim_ascii_end() {
        b"T" => netting.add_truncation(at),
        b"X" => netting.add_loss(at),
        b"DD" => {}
        _ => {
            let key = (4..operands.count()).map(|index| operands.bytes(index));
            let (transaction, image) = (operands.integer(2).unwrap_or(0), operands.bytes(3));
            netting.add_row(Facts { ordinal: at, transaction, image, mask: None }, key)?;
        }
    }
    Ok(())
}

fn operation(operands: &Operands) -> Result<Value<'static>> {
    static CODES: LazyLock<[Bytes; 5]> =
        LazyLock::new(|| ["I ", "UN", "D ", "T ", "X "].map(Bytes::character));
    let find = || {
        let own = operands.bytes(1).filter(|own| *own != b"DD")?;
        let index = match Plan::read(operands.bytes(0)?)?.net(ordinal(own, operands.integer(2)?))? {
            Net::Insert => 0,
            Net::Update => 1,
            Net::Delete => 2,
            Net::Marker if own.starts_with(b"T") => 3,
            Net::Marker => 4,
        };
        Some(CODES[index].value())
    };
    Ok(find().unwrap_or(Value::NULL))
}

/// From `__$operation` and `__$seqval`, which are the operands from `first` on.
#[inline]
fn instance_ordinal(operands: &Operands, first: usize) -> Option<Ordinal> {
    let adds = [OperationNumber::Insert, OperationNumber::After]
        .map(|number| number as i64)
        .contains(&operands.integer(first)?);
    Some(Ordinal::new(WideLsn::from_bytes(operands.bytes(first + 1)?)?.rsid(), adds))
}

fn instance_step(netting: &mut Netting, operands: &Operands) -> Result<()> {
    let Some(ordinal) = instance_ordinal(operands, 0) else { return Ok(()) };
    let transaction = operands.bytes(2).and_then(WideLsn::from_bytes).map_or(0, WideLsn::cscn);
    let facts = Facts { ordinal, transaction, mask: operands.bytes(3), image: operands.bytes(4) };
    netting.add_row(facts, (5..operands.count()).map(|index| operands.bytes(index)))
}

fn instance_operation(operands: &Operands) -> Result<Value<'static>> {
    let find = || Plan::read(operands.bytes(0)?)?.net(instance_ordinal(operands, 1)?);
    Ok(find().map_or(Value::NULL, |net| {
        Value::from(match net {
            Net::Delete => OperationNumber::Delete,
            _ if operands.bytes(3).is_some_and(|merges| merges != [0]) => OperationNumber::Merge,
            Net::Insert => OperationNumber::Insert,
            _ => OperationNumber::After,
        })
    }))
}

fn instance_mask(operands: &Operands) -> Result<Value<'static>> {
    let find = || Plan::read(operands.bytes(0)?)?.mask(instance_ordinal(operands, 1)?);
    Ok(find().map_or(Value::NULL, aggregate::bytea))
}
