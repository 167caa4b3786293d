//! Subscriber views.
//!
//! A view belongs to its subscriber, so their rights on the change table are checked at every
//! read. It fetches its window's bounds when it runs: moving the window takes no DDL.

use super::{owner_of, run_ddl};
use crate::catalog::segments;
use crate::catalog::subscriptions::{self, SubscribedTable};
use crate::catalog::tables::ChangeTable;
use crate::pg::text::{QualifiedName, quote_identifier};
use crate::pg::{Error, Oid, Result, error, relation};

/// `verb` is `CREATE` or `CREATE OR REPLACE`.
fn define(
    verb: &str,
    owner: Oid,
    name: &QualifiedName,
    table: &ChangeTable,
    subscribed: &SubscribedTable,
) -> Result<Oid> {
    let columns: Vec<_> =
        subscribed.columns.iter().map(|column| quote_identifier(column)).collect();
    let (handle, id) = (subscribed.handle, table.id);
    // The subqueries run once and prune segments. The first runs even if no segment has a row,
    // so that a purged window is noticed. The WITH clause makes the view read-only.
    let defined = error::catch(|| {
        run_ddl(
            owner,
            &format!(
                r#"{verb} VIEW {name} WITH (security_barrier) AS
               WITH bounds AS (
                   SELECT cdc_internal.window_low({handle}, {id}) AS low, cdc_internal.window_high({handle}) AS high)
               SELECT {} FROM {}
               WHERE (SELECT low < high FROM bounds)
                 AND "cscn$" > (SELECT low FROM bounds) AND "cscn$" <= (SELECT high FROM bounds)"#,
                columns.join(", "),
                relation::display(table.relation),
            ),
        )
    });
    defined.map_err(|cause| {
        Error::new(cause.state, format!("could not give subscriber view {name} its columns: {cause}"))
            .hint("Its owner needs CREATE on its schema, and its columns must have the change table's names.")
    })?;
    relation::find_qualified(name).ok_or_else(|| Error::internal("a new view is missing"))
}

pub fn create(
    owner: Oid,
    name: &QualifiedName,
    table: &ChangeTable,
    mut subscribed: SubscribedTable,
) -> Result<()> {
    subscribed.view = Some(define("CREATE", owner, name, table, &subscribed)?);
    subscriptions::add_table(&subscribed)
}

/// Adds columns at the view's end, which leaves alone whatever depends on it.
pub fn extend(
    table: &ChangeTable,
    mut subscribed: SubscribedTable,
    columns: &[String],
) -> Result<()> {
    subscribed.columns.extend_from_slice(columns);
    if let Some((view, name)) =
        subscribed.view.and_then(|view| Some((view, relation::name_of(view)?)))
    {
        define("CREATE OR REPLACE", owner_of(view)?, &name, table, &subscribed)?;
    }
    subscriptions::update_table(&subscribed)
}

/// Without `cascade`, fails if something else depends on the view.
pub fn remove(subscribed: &SubscribedTable, cascade: bool) -> Result<()> {
    let behavior = if cascade { "CASCADE" } else { "RESTRICT" };
    match subscribed.view.and_then(|view| Some((view, relation::owner_of(view)?))) {
        Some((view, owner)) => {
            run_ddl(owner, &format!("DROP VIEW {} {behavior}", relation::display(view)))
        }
        None => Ok(()),
    }
}

/// Runs `change` with the views that show any of `columns` out of its way, and then makes them
/// again, with their grants and without any column that is gone.
pub fn rebuild_around(
    table: &ChangeTable,
    columns: &[String],
    change: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let mut removed = Vec::new();
    for subscribed in subscriptions::of_table(table.id)? {
        let view = subscribed
            .view
            .filter(|_| columns.iter().any(|column| subscribed.columns.contains(column)));
        if let Some((view, name)) = view.and_then(|view| Some((view, relation::name_of(view)?))) {
            removed.push((subscribed.id, name, owner_of(view)?, segments::grants(view)?));
            remove(&subscribed, false)?;
        }
    }
    change()?;
    for mut subscribed in subscriptions::of_table(table.id)? {
        let Some((_, name, owner, grants)) = removed.iter().find(|(id, ..)| *id == subscribed.id)
        else {
            continue;
        };
        let view = define("CREATE", *owner, name, table, &subscribed)?;
        for by_default in segments::grants(view)? {
            run_ddl(*owner, &format!("REVOKE ALL ON {name} FROM {}", by_default.grantee))?;
        }
        for grant in grants
            .iter()
            .filter(|grant| grant.column.iter().all(|column| subscribed.columns.contains(column)))
        {
            let column =
                grant.column.as_deref().map(|column| format!("({})", quote_identifier(column)));
            let option = if grant.is_grantable { "WITH GRANT OPTION" } else { "" };
            let (privilege, grantee) = (&grant.privilege, &grant.grantee);
            run_ddl(
                *owner,
                &format!(
                    "GRANT {privilege} {} ON {name} TO {grantee} {option}",
                    column.unwrap_or_default()
                ),
            )?;
        }
        subscribed.view = Some(view);
        subscriptions::update_table(&subscribed)?;
    }
    Ok(())
}
