//! A window as one feed of events, in Debezium's envelope.

use super::lookup;
use super::windows::Window;
use crate::arguments::{Arguments, Family};
use crate::catalog::loads;
use crate::catalog::subscriptions::{self, SubscribedTable};
use crate::catalog::tables::{self, ChangeTable};
use crate::pg::call::Call;
use crate::pg::lock::{self, Mode};
use crate::pg::relation::{self, Relation};
use crate::pg::result_set::ResultSet;
use crate::pg::row::Column;
use crate::pg::text::{quote_identifier, quote_literal};
use crate::pg::{Error, Result, setting};
use crate::store::layout::Control;
use crate::store::rows::{self, Range};

pub fn window_events(call: &Call) -> Result<ResultSet> {
    let arguments = Arguments::new(call, Family::Subscription);
    let window = Window::of(lookup::unlocked_subscription(arguments)?)?;
    let subscribed = subscriptions::tables(window.subscription.handle)?;
    let parts = window.tables.iter().zip(&subscribed);
    let parts = parts.map(|(table, subscribed)| rows_of(&window, table, subscribed));
    let sql = envelope(&parts.collect::<Result<Vec<_>>>()?.join(" UNION ALL "));
    let set = &window.set;
    let database = set.is_remote.then_some(&set.source_name);
    setting::with(&setting::FIXED_FORMATS, || {
        ResultSet::of_query(call, &sql, &[&set.name, &database])
    })
}

/// The query that makes events of `rows`. The two rows of an update are neighbours, and the second
/// makes the event. `$1` is the set's name, and `$2` its database's if that is not this one.
fn envelope(rows: &str) -> String {
    format!(
        "SELECT jsonb_build_object(
                    'before', CASE WHEN operation IN ('D', 'UO', 'UU') THEN image
                                   WHEN operation = 'UN' THEN previous_image END,
                    'after', CASE WHEN operation IN ('I', 'UN') THEN image END,
                    'op', CASE WHEN operation = 'I' THEN CASE WHEN is_loaded THEN 'r' ELSE 'c' END
                               WHEN operation IN ('UO', 'UU', 'UN') THEN 'u'
                               WHEN operation = 'D' THEN 'd'
                               WHEN operation = 'T' THEN 't'
                               ELSE 'm' END,
                    'source', jsonb_strip_nulls(jsonb_build_object(
                        'connector', 'postgresql', 'name', $1, 'db', coalesce($2, current_database()::text),
                        'schema', source_schema, 'table', source_table,
                        'ts_ms', floor(extract(epoch FROM commit_time) * 1000)::int8,
                        'snapshot', is_loaded::text, 'txId', xid, 'cscn', cscn, 'rsid', rsid)),
                    'ts_ms', floor(extract(epoch FROM statement_timestamp()) * 1000)::int8)
                || CASE WHEN operation IN ('X', 'DD') THEN jsonb_build_object('message', jsonb_build_object(
                            'prefix', CASE operation WHEN 'X' THEN 'pg_cdc.marker' ELSE 'pg_cdc.ddl' END,
                            'content', message))
                        ELSE '{{}}' END
         FROM (SELECT *, lag(image) OVER change AS previous_image, lead(operation) OVER change AS next_operation
               FROM ({rows}) AS change_rows
               WINDOW change AS (PARTITION BY cscn, rsid, table_id ORDER BY operation = 'UN')) AS paired
         WHERE next_operation IS DISTINCT FROM 'UN'
         ORDER BY cscn, rsid, table_id"
    )
}

/// The query for one view's rows, with the columns that [`envelope`] reads.
fn rows_of(window: &Window, table: &ChangeTable, subscribed: &SubscribedTable) -> Result<String> {
    // Keeps the columns' types as they are.
    subscribed.view.inspect(|view| lock::relation(*view, Mode::AccessShare));
    let view = subscribed.view.and_then(Relation::open).ok_or_else(|| {
        Error::wrong_state(format!(
            "a view of subscription \"{}\" has been dropped",
            window.subscription.name
        ))
        .hint("Drop the subscription and create it again.")
    })?;
    let columns = view.columns();
    let has = |control: Control| columns.iter().any(|column| column.name == control.name());
    check_order(window, table, has(Control::Rsid))?;

    let data = columns.iter().filter(|column| Control::named(&column.name).is_none());
    let values = data.map(value_of).collect::<Vec<_>>().join(", ");
    let source = tables::source_name(table.id)?;
    let loads: Vec<_> = loads::positions(table.id)?.iter().map(i64::to_string).collect();
    let xid = match has(Control::XidUsn) {
        true => r#"(v."xidusn$"::int8 << 32) + (v."xidslt$"::int8 << 16) + v."xidseq$""#,
        false => "NULL::int8",
    };
    let ddl = if has(Control::DdlText) { r#"v."ddldesc$""# } else { "NULL" };
    Ok(format!(
        r#"SELECT {id} AS table_id, {schema}::text AS source_schema, {name}::text AS source_table,
                  v."operation$"::text AS operation, v."cscn$" AS cscn, v."rsid$" AS rsid,
                  v."commit_timestamp$" AS commit_time, {xid} AS xid,
                  v."cscn$" = ANY ('{{{loads}}}'::int8[]) AS is_loaded, to_jsonb(image.*) AS image,
                  CASE v."operation$"
                      WHEN 'DD' THEN {ddl}
                      WHEN 'X' THEN (SELECT m.cause FROM cdc_monitor.markers m
                                     WHERE m.change_table::oid = '{relation}' AND m.cscn = v."cscn$" AND m.operation = 'X')
                  END AS message
           FROM {view} v, LATERAL (SELECT {values}) AS image"#,
        id = table.id,
        schema = quote_literal(&source.schema),
        name = quote_literal(&source.name),
        loads = loads.join(","),
        relation = table.relation.to_u32(),
        view = relation::display(view.oid()),
    ))
}

fn value_of(column: &Column) -> String {
    let name = quote_identifier(&column.name);
    match column.data_type.suits_jsonb() {
        true => format!("v.{name}"),
        false => {
            format!(
                "CASE WHEN num_nonnulls(v.{name}) = 1 THEN format('%s', v.{name}) END AS {name}"
            )
        }
    }
}

/// Only `rsid$` orders a transaction's rows, and pairs those of an update.
fn check_order(window: &Window, table: &ChangeTable, is_in_view: bool) -> Result<()> {
    let rsid = tables::columns(table.id)?.into_iter().find(|one| one.name == Control::Rsid.name());
    if let Some(rsid) = rsid.as_ref().filter(|_| is_in_view) {
        let (after, through) =
            (window.subscription.low, window.subscription.high.min(rsid.added_after));
        if through <= after || !rows::exist(table.relation, Range { after, through })? {
            return Ok(());
        }
    }
    let hint = match rsid {
        Some(_) => "Read the rows from before it was added through the view, and purge the window.",
        None => "Have its publisher add it, with cdc_publish.alter_change_table and rs_id => 'Y'.",
    };
    Err(Error::wrong_state(format!(
        "the rows of change table {} cannot be put in order without rsid$",
        relation::display(table.relation)
    ))
    .hint(hint))
}
