//! The query functions of a capture instance.
//!
//! They are plain SQL with the caller's rights, so the planner inlines them. They read a view that
//! belongs to the change table's owner, and that lets in whom the instance's gate does.

use super::layout::Control;
use super::{net, owner_of, run_ddl};
use crate::catalog::instances::{self, Instance};
use crate::catalog::sets::Vendor;
use crate::catalog::tables::{self, ChangeTable};
use crate::pg::row::Column;
use crate::pg::text::{QualifiedName, quote_identifier, quote_list, quote_literal};
use crate::pg::types::Type;
use crate::pg::{Oid, Result, relation};

pub const SCHEMA: &str = "cdc";
pub const ALL_CHANGES: &str = "fn_cdc_get_all_changes_";
const NET_CHANGES: &str = "fn_cdc_get_net_changes_";

/// What the instance's objects are made from.
struct Parts<'a> {
    table: &'a ChangeTable,
    instance: Instance,
    owner: Oid,
    /// Whether the functions exist, and are to be replaced.
    replaces: bool,
}

impl<'a> Parts<'a> {
    fn of(table: &'a ChangeTable) -> Result<Option<Self>> {
        let Some(instance) = instances::of_table(table.id)? else { return Ok(None) };
        Ok(Some(Self { table, instance, owner: owner_of(table.relation)?, replaces: false }))
    }

    fn view(&self) -> QualifiedName {
        QualifiedName { schema: SCHEMA.to_owned(), name: format!("cdc${}", self.table.id) }
    }

    fn function(&self, prefix: &str) -> QualifiedName {
        QualifiedName { schema: SCHEMA.to_owned(), name: format!("{prefix}{}", self.instance.name) }
    }

    /// The call's rows. The subqueries run once and prune segments, and the first runs even if there
    /// is no row.
    fn rows(&self) -> String {
        format!(
            r#"(SELECT * FROM {} WHERE (SELECT option IS NOT NULL FROM "call$")
                AND "__$start_lsn" >= (SELECT low FROM "call$") AND "__$start_lsn" <= (SELECT high FROM "call$"))"#,
            self.view()
        )
    }

    fn create_function(
        &self,
        prefix: &str,
        controls: &[Control],
        data: &[Column],
        query: &str,
    ) -> Result<()> {
        let controls =
            controls.iter().map(|control| (control.name(), control.sql_type().to_owned()));
        let data = data
            .iter()
            .map(|column| (&*column.name, Type::plain(column.data_type.oid).to_string()));
        let results: Vec<_> = controls
            .chain(data)
            .map(|(name, kind)| format!("{} {kind}", quote_identifier(name)))
            .collect();
        let body = format!(
            r#"WITH "call$" AS MATERIALIZED (
                   SELECT cdc_internal.check_range({}, $1, $2, $3, {}) AS option,
                          $1 AS low, cdc_internal.padded_lsn($2) AS high)
               {query}"#,
            self.table.id,
            prefix == NET_CHANGES,
        );
        let (name, or_replace) =
            (self.function(prefix), if self.replaces { "OR REPLACE" } else { "" });
        let create = format!(
            "CREATE {or_replace} FUNCTION {name}(from_lsn bytea, to_lsn bytea, row_filter_option text)
             RETURNS TABLE ({}) STABLE LANGUAGE sql AS {}",
            results.join(", "),
            quote_literal(&body)
        );
        run_ddl(self.owner, &create)?;
        run_ddl(
            self.owner,
            &format!("GRANT EXECUTE ON FUNCTION {name}(bytea, bytea, text) TO PUBLIC"),
        )
    }

    fn create(&self) -> Result<()> {
        let (view, table) = (self.view(), relation::display(self.table.relation));
        let create = format!(
            "CREATE VIEW {view} WITH (security_barrier) AS
             WITH gate AS (SELECT cdc_internal.check_gate({}) AS is_open)
             SELECT * FROM {table} WHERE (SELECT is_open FROM gate)",
            self.table.id
        );
        run_ddl(self.owner, &create)?;
        run_ddl(self.owner, &format!("GRANT SELECT ON {view} TO PUBLIC"))?;

        let mut data = super::open(self.table.relation)?.columns();
        data.retain(|column| Vendor::SqlServer.control(&column.name).is_none());
        let names: Vec<_> = data.iter().map(|column| column.name.clone()).collect();
        let all = format!(
            r#"SELECT "__$start_lsn", "__$seqval", "__$operation", "__$update_mask", {} FROM {} AS changes
               WHERE "__$operation" <> 3 OR (SELECT option = 'all update old' FROM "call$")
               ORDER BY "__$start_lsn", "__$seqval", "__$operation""#,
            quote_list(&names),
            self.rows()
        );
        let controls =
            [Control::StartLsn, Control::Seqval, Control::OperationNumber, Control::UpdateMask];
        self.create_function(ALL_CHANGES, &controls, &data, &all)?;

        let known = tables::columns(self.table.id)?;
        let name_of = |number: &i16| {
            Some(known.iter().find(|column| column.source_number == Some(*number))?.name.clone())
        };
        let key: Option<Vec<_>> = self.table.key_columns.iter().map(name_of).collect();
        let Some(key) = key.filter(|_| self.instance.supports_net_changes) else { return Ok(()) };
        let is = |option: &str| format!(r#"(SELECT option = '{option}' FROM "call$")"#);
        let options = net::Options { has_masks: is("all with mask"), merges: is("all with merge") };
        let net = net::instance_query(self.table, &self.rows(), &names, &key, &options);
        let controls = [Control::StartLsn, Control::OperationNumber, Control::UpdateMask];
        self.create_function(
            NET_CHANGES,
            &controls,
            &data,
            &format!("SELECT * FROM ({net}) AS net"),
        )
    }

    /// Anyone can make a view of our view, and that must not stop capture. With a `behavior`, the
    /// functions go too.
    fn remove(&self, behavior: Option<&str>) -> Result<()> {
        let mut statements = vec![format!("DROP VIEW IF EXISTS {} CASCADE", self.view())];
        for (prefix, behavior) in
            [ALL_CHANGES, NET_CHANGES].into_iter().filter_map(|prefix| Some((prefix, behavior?)))
        {
            statements.push(format!(
                "DROP FUNCTION IF EXISTS {}(bytea, bytea, text) {behavior}",
                self.function(prefix)
            ));
        }
        crate::pg::setting::with(&[(c"client_min_messages", "warning")], || {
            statements.iter().try_for_each(|statement| run_ddl(self.owner, statement))
        })
    }
}

pub fn create(table: &ChangeTable) -> Result<()> {
    Parts::of(table)?.map_or(Ok(()), |parts| parts.create())
}

/// `behavior` is CASCADE or RESTRICT.
pub fn remove(table: &ChangeTable, behavior: &str) -> Result<()> {
    Parts::of(table)?.map_or(Ok(()), |parts| parts.remove(Some(behavior)))
}

pub fn view(table: &ChangeTable) -> Result<Option<Oid>> {
    Ok(Parts::of(table)?.and_then(|parts| relation::find_qualified(&parts.view())))
}

/// Runs `change` with the instance's objects out of its way. What depends on the functions is no
/// obstacle unless their results change: those have types, but no lengths.
pub fn rebuild_around(
    table: &ChangeTable,
    changes_results: bool,
    change: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let Some(parts) = Parts::of(table)? else { return change() };
    parts.remove(changes_results.then_some("RESTRICT"))?;
    change()?;
    Parts { replaces: !changes_results, ..parts }.create()
}
