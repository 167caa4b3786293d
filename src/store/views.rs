//! Subscriber views.
//!
//! A view belongs to its subscriber, so their rights on the change table are checked at every
//! read. It fetches its window's bounds when it runs: moving the window takes no DDL.

use super::layout::Control;
use super::positions::Clock;
use super::{net, owner_of, run_ddl};
use crate::catalog::remote;
use crate::catalog::segments::{self, Grant};
use crate::catalog::subscriptions::{self, SubscribedTable};
use crate::catalog::tables::ChangeTable;
use crate::pg::call::{Call, export};
use crate::pg::text::{QualifiedName, quote_identifier, quote_list};
use crate::pg::{Error, Lsn, Oid, Result, condition, error, relation, wal, xact};

export!(cdc_refuse_former_key = refuse_former_key);

/// The `net_key_since` of a source that has lost its key.
const NO_KEY: i64 = i64::MAX;

/// The filter as SQL. It is read from the view, where it has followed whatever was renamed.
pub fn row_filter(table: &ChangeTable, subscribed: &SubscribedTable) -> Result<Option<String>> {
    let Some(first) = &subscribed.row_filter else { return Ok(None) };
    let present =
        subscribed.view.map(|view| condition::last_of_view(view, table.relation)).transpose()?;
    Ok(Some(present.flatten().unwrap_or_else(|| first.clone())))
}

fn window_query(table: &ChangeTable, subscribed: &SubscribedTable) -> String {
    let (handle, id) = (subscribed.handle, table.id);
    let (mut columns, mut filter) = (quote_list(&subscribed.columns), String::new());
    if let Some(condition) = &subscribed.row_filter {
        // An update with only one image left has entered or left the filter.
        let operation = r#"(CASE WHEN "operation$" NOT IN ('UO', 'UU', 'UN') OR count(*) OVER (PARTITION BY "rsid$") > 1 THEN "operation$"
                                 WHEN "operation$" = 'UN' THEN 'I' ELSE 'D' END)::character(2) AS "operation$""#;
        let others = subscribed
            .columns
            .iter()
            .filter(|column| Control::named(column) != Some(Control::Operation));
        columns = format!("{operation}, {}", quote_list(others));
        // `row_filter` finds the condition by its place.
        filter = format!(r#"AND ("operation$" IN ('T', 'X', 'DD') OR {condition})"#);
    }
    // The subqueries run once and prune segments. The first runs even if no segment has a row,
    // so that a purged window is noticed. The WITH clause makes the view read-only.
    format!(
        r#"WITH bounds AS (
               SELECT cdc_internal.window_low({handle}, {id}) AS low, cdc_internal.window_high({handle}) AS high)
           SELECT {columns} FROM {}
           WHERE (SELECT low < high FROM bounds)
             AND "cscn$" > (SELECT low FROM bounds) AND "cscn$" <= (SELECT high FROM bounds) {filter}"#,
        relation::display(table.relation),
    )
}

/// A view, as far as it has to be known to make it again.
struct Place {
    name: QualifiedName,
    owner: Oid,
    /// `None` for a view that still exists, or is new.
    grants: Option<Vec<Grant>>,
}

impl Place {
    fn of(view: Option<Oid>) -> Option<Self> {
        Some(Self {
            name: relation::name_of(view?)?,
            owner: relation::owner_of(view?)?,
            grants: None,
        })
    }

    /// For a view that is about to be dropped.
    fn with_grants(view: Option<Oid>) -> Result<Option<Self>> {
        let grants = view.map(segments::grants).transpose()?;
        Ok(Self::of(view).map(|place| Self { grants, ..place }))
    }

    fn define(&self, replaces: bool, query: &str, columns: &[String]) -> Result<Oid> {
        let (name, or_replace) = (&self.name, if replaces { "OR REPLACE" } else { "" });
        let create = format!("CREATE {or_replace} VIEW {name} WITH (security_barrier) AS {query}");
        error::catch(|| run_ddl(self.owner, &create)).map_err(|cause| {
            Error::new(cause.state, format!("could not give subscriber view {name} its columns: {cause}"))
                .hint("Its owner needs CREATE on its schema, and its columns must have the change table's names.")
        })?;
        let view = relation::find_qualified(name)
            .ok_or_else(|| Error::internal("a new view is missing"))?;
        let Some(grants) = &self.grants else { return Ok(view) };
        for by_default in segments::grants(view)? {
            run_ddl(self.owner, &format!("REVOKE ALL ON {name} FROM {}", by_default.grantee))?;
        }
        for grant in
            grants.iter().filter(|grant| grant.column.iter().all(|column| columns.contains(column)))
        {
            let column =
                grant.column.as_deref().map(|column| format!("({})", quote_identifier(column)));
            let option = if grant.is_grantable { "WITH GRANT OPTION" } else { "" };
            let (privilege, column, grantee) =
                (&grant.privilege, column.unwrap_or_default(), &grant.grantee);
            run_ddl(
                self.owner,
                &format!("GRANT {privilege} {column} ON {name} TO {grantee} {option}"),
            )?;
        }
        Ok(view)
    }
}

/// Creates or replaces the view, and the net view if one is wanted and there is a key.
fn define(
    table: &ChangeTable,
    subscribed: &mut SubscribedTable,
    place: &Place,
    net_place: Option<Place>,
) -> Result<()> {
    subscribed.row_filter = row_filter(table, subscribed)?;
    let columns = &subscribed.columns;
    subscribed.view =
        Some(place.define(subscribed.view.is_some(), &window_query(table, subscribed), columns)?);
    let wanted = subscribed.net_schema.clone().zip(subscribed.net_name.clone());
    let new = wanted.map(|(schema, name)| Place {
        name: QualifiedName { schema, name },
        owner: place.owner,
        grants: None,
    });
    let Some(net_place) = net_place.or(new) else { return Ok(()) };
    if let Some((key, since)) = changed_key(table, subscribed)? {
        (subscribed.net_key, subscribed.net_key_since) = (Some(key), Some(since));
    }
    subscribed.net_key.take_if(|key| !key.iter().all(|column| columns.contains(column)));
    if let Some(key) = &subscribed.net_key {
        let rows = match subscribed.net_key_since {
            None => place.name.to_string(),
            Some(since) => format!(
                r#"(SELECT * FROM {} WHERE CASE WHEN "cscn$" > {since} OR "operation$" IN ('T', 'X', 'DD') THEN true
                                           ELSE cdc_internal.refuse_former_key("cscn$") END)"#,
                place.name
            ),
        };
        let query = net::query(table, &rows, columns, key);
        subscribed.net_view =
            Some(net_place.define(subscribed.net_view.is_some(), &query, columns)?);
    }
    Ok(())
}

/// The `net_key` and `net_key_since` that the source now calls for, if they are others.
fn changed_key(
    table: &ChangeTable,
    subscribed: &SubscribedTable,
) -> Result<Option<(Vec<String>, i64)>> {
    let former = subscribed.net_key.as_ref().filter(|_| subscribed.net_key_since != Some(NO_KEY));
    let is_former = |key: &Vec<String>| {
        former.is_some_and(|former| {
            former.len() == key.len() && key.iter().all(|column| former.contains(column))
        })
    };
    Ok(match net::key_of(table, &subscribed.columns)? {
        _ if table.is_source_dropped => None,
        None => former.map(|former| (former.clone(), NO_KEY)),
        Some(key) if is_former(&key) => None,
        Some(key) => Some((key, Clock::from(table).cscn(after_change_of_key(table)?))),
    })
}

/// The change has been seen, so it has committed, though capture may have yet to come to it.
fn after_change_of_key(table: &ChangeTable) -> Result<Lsn> {
    let Some(source) = table.remote_source else { return Ok(wal::end()) };
    Ok(Lsn(remote::find_table(table.set_id, source)?
        .and_then(|known| known.key_since)
        .unwrap_or(0)))
}

fn refuse_former_key(call: &Call) -> Result<bool> {
    let cscn: i64 = call.get("cscn")?.unwrap_or_default();
    Err(Error::wrong_state("this window has no net changes, since its source's key has been changed or dropped")
        .detail(format!("The rows at cscn$ {cscn} need not obey the key."))
        .hint("Read this window from the plain view. The net view has the later ones, once the source has a key."))
}

pub fn create(
    owner: Oid,
    name: &QualifiedName,
    table: &ChangeTable,
    mut subscribed: SubscribedTable,
) -> Result<()> {
    subscribed.net_key =
        net::key_of(table, &subscribed.columns)?.filter(|_| subscribed.net_name.is_some());
    define(table, &mut subscribed, &Place { name: name.clone(), owner, grants: None }, None)?;
    subscriptions::add_table(&subscribed)
}

/// Adds columns at the views' end, which leaves alone whatever depends on them.
pub fn extend(
    table: &ChangeTable,
    mut subscribed: SubscribedTable,
    columns: &[String],
) -> Result<()> {
    subscribed.columns.extend_from_slice(columns);
    if let Some(place) = Place::of(subscribed.view) {
        let net_place = Place::of(subscribed.net_view);
        define(table, &mut subscribed, &place, net_place)?;
    }
    subscriptions::update_table(&subscribed)
}

/// Gives the subscription's net views the keys that their sources have now.
pub fn follow_keys(handle: i32, tables: &[ChangeTable]) -> Result<()> {
    for subscribed in subscriptions::tables(handle)?
        .into_iter()
        .filter(|subscribed| subscribed.net_name.is_some())
    {
        let Some(table) = tables.iter().find(|table| subscribed.table_id == Some(table.id)) else {
            continue;
        };
        if changed_key(table, &subscribed)?.is_some() {
            extend(table, subscribed, &[])?;
        }
    }
    Ok(())
}

/// Without `cascade`, fails if something else depends on the views.
pub fn remove(subscribed: &SubscribedTable, cascade: bool) -> Result<()> {
    let behavior = if cascade { "CASCADE" } else { "RESTRICT" };
    for view in subscribed.views().filter(|view| relation::owner_of(*view).is_some()) {
        run_ddl(owner_of(view)?, &format!("DROP VIEW {} {behavior}", relation::display(view)))?;
    }
    Ok(())
}

/// Runs `change` with the views that read any of `columns` out of its way, and then makes them
/// again, with their grants and without any column that is gone.
pub fn rebuild_around(
    table: &ChangeTable,
    columns: &[String],
    change: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let mut removed = Vec::new();
    for subscribed in subscriptions::of_table(table.id)? {
        let is_read = |column| {
            subscribed.columns.contains(column) || subscribed.filter_columns.contains(column)
        };
        if let Some(place) =
            Place::with_grants(subscribed.view.filter(|_| columns.iter().any(is_read)))?
        {
            removed.push((
                subscribed.id,
                place,
                Place::with_grants(subscribed.net_view)?,
                row_filter(table, &subscribed)?,
            ));
            remove(&subscribed, false)?;
        }
    }
    change()?;
    for subscribed in subscriptions::of_table(table.id)? {
        let Some((_, place, net_place, row_filter)) =
            removed.extract_if(.., |(id, ..)| *id == subscribed.id).next()
        else {
            continue;
        };
        let bare = SubscribedTable { view: None, net_view: None, row_filter, ..subscribed };
        let mut rebuilt = bare.clone();
        match xact::attempt(|| define(table, &mut rebuilt, &place, net_place)) {
            // A filter or a key may no longer fit, and one subscriber must not stop the set.
            Err(cause)
                if !cause.is_transient()
                    && (bare.row_filter.is_some() || bare.net_name.is_some()) =>
            {
                Error::remark(format!("subscriber view {} has been dropped", place.name))
                    .detail(&cause.message)
                    .hint("Its subscriber has to create the subscription again.")
                    .warn();
                rebuilt = bare;
            }
            defined => defined?,
        }
        subscriptions::update_table(&rebuilt)?;
    }
    Ok(())
}
