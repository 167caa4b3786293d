//! What capture needs of a source table and of each of its partitions: a whole old row in the WAL,
//! or triggers. This puts it there, defends it, and takes it away again.

use super::layout::Control;
use super::{run_ddl, triggers};
use crate::catalog::sources::{self, Footing};
use crate::pg::lock::{self, Mode};
use crate::pg::relation::{self, Relation};
use crate::pg::text::quote_identifier;
use crate::pg::{Error, Oid, Result, SqlState, error, role, xact};
use crate::settings;

const FULL: &str = "f";

fn footings(tables: &[Oid]) -> Result<Vec<Footing>> {
    sources::footings(tables, &Control::FROM_STATEMENT.map(|control| control.name().to_owned()))
}

/// Bounds the wait for a source's locks, since the application queues behind it.
pub fn with_lock_timeout<T>(source: Oid, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let name = relation::display(source);
    error::catch(|| settings::with_lock_timeout(work)).map_err(|error| match error.state {
        SqlState::ERRCODE_LOCK_NOT_AVAILABLE => Error::new(error.state, format!("could not lock table {name} in time"))
            .detail("Capture starts and ends between the table's transactions.")
            .oracle(31442)
            .hint("Try again when the transactions that use the table have ended, or raise pg_cdc.lock_timeout."),
        _ => error,
    })
}

fn check_capturable(table: &Footing) -> Result<()> {
    let (problem, hint) = match (table.kind.as_str(), table.persistence.as_str()) {
        ("f", _) => ("is a foreign table", "Capture the other partitions one by one."),
        ("r" | "p", "p") if table.has_heirs => {
            ("has child tables", "Capture the children one by one, or use partitioning.")
        }
        ("r" | "p", "p") => return Ok(()),
        ("r" | "p", _) => {
            ("is not logged", "A table must be logged for as long as it is captured.")
        }
        _ => ("is not a table", "Capture the tables that it is made from."),
    };
    Err(Error::new(
        SqlState::ERRCODE_WRONG_OBJECT_TYPE,
        format!("{} cannot be captured if it {problem}", relation::display(table.relation)),
    )
    .oracle(31409)
    .hint(hint))
}

/// Checks that the caller can have `source` made ready, and tells which lock that takes.
pub fn lock_needed(source: Oid, is_synchronous: bool) -> Result<Mode> {
    let tables = footings(&sources::trees(&[source])?)?;
    tables.iter().try_for_each(check_capturable)?;
    let lacking: Vec<_> =
        tables.iter().filter(|table| !is_synchronous && table.identity != FULL).collect();
    let fixes: Vec<_> = lacking
        .iter()
        .filter(|table| !role::acts_for(table.owner))
        .map(|table| {
            format!("ALTER TABLE {} REPLICA IDENTITY FULL;", relation::display(table.relation))
        })
        .collect();
    if !fixes.is_empty() {
        return Err(Error::denied(format!(
            "table {} needs REPLICA IDENTITY FULL",
            relation::display(source)
        ))
        .detail("It puts whole old rows in the WAL, and only the table's owner can set it.")
        .hint(format!("Have the table's owner run: {}", fixes.join(" "))));
    }
    Ok(if lacking.is_empty() { Mode::ShareRowExclusive } else { Mode::AccessExclusive })
}

/// Whether we have changed anything on `source` or its partitions.
pub fn has_additions(source: Oid) -> Result<bool> {
    let tables = footings(&sources::members(source)?)?;
    Ok(tables.iter().any(|table| table.former_identity.is_some() || !table.triggers.is_empty()))
}

/// Whether nobody has switched our triggers off, even for a while, or changed the replica identity.
pub fn is_undisturbed(tables: &[Oid]) -> Result<bool> {
    Ok(footings(tables)?.iter().all(|table| {
        table.idle_triggers.is_empty() && (!table.needs_log || table.identity == FULL)
    }))
}

/// Gives the tables what their change tables need, and takes away what none needs any more.
pub fn adjust(tables: &[Oid]) -> Result<()> {
    for table in footings(tables)? {
        if table.needs_log || table.needs_triggers {
            check_capturable(&table)?;
        }
        adjust_identity(&table)?;
        let name = relation::display(table.relation);
        for trigger in &triggers::ALL {
            let trigger_name = quote_identifier(trigger.name);
            match (
                (trigger.is_needed)(&table),
                table.triggers.iter().any(|present| present == trigger.name),
            ) {
                (true, false) => {
                    let (timing, scope) = (trigger.timing, trigger.scope);
                    let create = format!(
                        "CREATE TRIGGER {trigger_name} {timing} ON {name} {scope} EXECUTE FUNCTION cdc_internal.on_trigger()"
                    );
                    run_ddl(table.owner, &create)?;
                    enable(&table, trigger.name)?;
                }
                (false, true) => {
                    run_ddl(table.owner, &format!("DROP TRIGGER {trigger_name} ON {name}"))?
                }
                _ => {}
            }
        }
        check_publications(&table)?;
    }
    Ok(())
}

/// Changes made by a subscription, or under `session_replication_role`, are changes too.
fn enable(table: &Footing, trigger: &str) -> Result<()> {
    let (name, trigger) = (relation::display(table.relation), quote_identifier(trigger));
    run_ddl(table.owner, &format!("ALTER TABLE ONLY {name} ENABLE ALWAYS TRIGGER {trigger}"))
}

fn adjust_identity(table: &Footing) -> Result<()> {
    let set = |identity: &str| {
        run_ddl(
            table.owner,
            &format!(
                "ALTER TABLE ONLY {} REPLICA IDENTITY {identity}",
                relation::display(table.relation)
            ),
        )
    };
    match &table.former_identity {
        _ if table.needs_log && table.identity != FULL => {
            sources::save_identity(table.relation)?;
            set("FULL")
        }
        Some(former) if !table.needs_log => {
            sources::forget_identities(&[table.relation])?;
            match (former.as_str(), &table.former_index) {
                ("n", _) => set("NOTHING"),
                (_, Some(index)) => {
                    xact::attempt(|| set(&format!("USING INDEX {}", quote_identifier(index))))
                        .or_else(|cause| {
                            if cause.is_transient() {
                                return Err(cause);
                            }
                            // Anything else could fail a publication.
                            let name = relation::display(table.relation);
                            Error::remark(format!(
                                "table {name} keeps REPLICA IDENTITY FULL: {cause}"
                            ))
                            .notice();
                            Ok(())
                        })
                }
                _ => set("DEFAULT"),
            }
        }
        _ => Ok(()),
    }
}

/// Refuses the DDL that has just run if it has taken anything from the tables that capture needs.
pub fn defend(tables: &[Oid]) -> Result<()> {
    if sources::containing(tables)?.is_empty() {
        return Ok(());
    }
    for table in footings(tables)?.iter().filter(|table| table.needs_log || table.needs_triggers) {
        check_capturable(table)?;
        let name = relation::display(table.relation);
        let refuse = |what: &str| {
            Err(Error::wrong_state(format!("table {name} is being captured, and needs {what}"))
                .hint("Have its change tables dropped first, with cdc_publish.drop_change_table or sys.sp_cdc_disable_table, and its Streams rules removed."))
        };
        if table.needs_log && table.identity != FULL {
            return refuse("REPLICA IDENTITY FULL");
        }
        let mut needed = triggers::ALL.iter().filter(|trigger| (trigger.is_needed)(table));
        if let Some(missing) =
            needed.find(|trigger| !table.triggers.iter().any(|name| name == trigger.name))
        {
            return refuse(&format!("its trigger \"{}\"", missing.name));
        }
        // Loaders switch all of a table's triggers off and on, and do not mean ours.
        table.idle_triggers.iter().try_for_each(|trigger| enable(table, trigger))?;
        if !table.idle_triggers.is_empty() {
            Error::remark(format!("the triggers that capture table {name} stay enabled")).notice();
        }
        check_publications(table)?;
    }
    Ok(())
}

/// Under REPLICA IDENTITY FULL, a publication that leaves out a column fails every UPDATE.
fn check_publications(table: &Footing) -> Result<()> {
    if !table.needs_log {
        return Ok(());
    }
    lock::relation(table.relation, Mode::AccessShare);
    let Some(open) = Relation::open(table.relation) else { return Ok(()) };
    let Err(cause) = open.check_publications() else { return Ok(()) };
    let (name, publications) =
        (relation::display(table.relation), sources::publications(&open.lineage())?);
    Err(Error::wrong_state(format!(
        "table {name} cannot be both captured and in publication {}, which leaves out columns",
        publications.iter().map(|name| quote_identifier(name)).collect::<Vec<_>>().join(" or ")
    ))
    .detail("Capture needs REPLICA IDENTITY FULL, under which the table's updates and deletes would fail.")
    .detail(cause.detail.clone().unwrap_or_default())
    .hint(
        "Publish the table without a column list and with its generated columns, \
         or capture it in a synchronous change set.",
    ))
}
