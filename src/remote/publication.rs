//! A set's publication at its source.

use super::Server;
use super::table::{self, Description};
use crate::catalog::remote::RemoteTable;
use crate::pg::text::{quote_identifier, quote_literal};
use crate::pg::{Error, Lsn, Oid, Result, SqlState, setting};

/// `None` if it does not exist, and otherwise whether we may alter it.
fn ownership(server: &mut Server, publication: &str) -> Result<Option<bool>> {
    server.value(&format!(
        "(SELECT pg_has_role(pubowner, 'USAGE') FROM pg_publication WHERE pubname = {})",
        quote_literal(publication)
    ))
}

/// What has to be run at the source for a table to be published, and whether we may run it.
pub struct Steps {
    statements: Vec<String>,
    is_allowed: bool,
    /// The tables that get REPLICA IDENTITY FULL, each with what it had.
    pub identities: Vec<(Oid, String)>,
}

impl Steps {
    pub fn plan(server: &mut Server, publication: &str, table: &Description) -> Result<Self> {
        let (name, quoted) = (&table.name, quote_identifier(publication));
        let lacking: Vec<_> = table.members.iter().filter(|member| !member.is_full()).collect();
        let mut is_allowed = lacking.iter().all(|member| member.is_own);
        let mut statements: Vec<_> = lacking
            .iter()
            .map(|member| format!("ALTER TABLE ONLY {} REPLICA IDENTITY FULL;", member.name))
            .collect();
        if !table.publications.iter().any(|other| other == publication) {
            let ownership = ownership(server, publication)?;
            is_allowed &= table.is_own
                && ownership.map_or_else(
                    || server.value("has_database_privilege(current_database(), 'CREATE')"),
                    Ok,
                )?;
            let generated =
                if server.version >= 18 { ", publish_generated_columns = stored" } else { "" };
            statements.push(match ownership {
                Some(_) => format!("ALTER PUBLICATION {quoted} ADD TABLE {name};"),
                None => format!("CREATE PUBLICATION {quoted} FOR TABLE {name} WITH (publish_via_partition_root = true{generated});"),
            });
        }
        if !statements.is_empty() {
            // No transaction is to be captured by half.
            let mode = if lacking.is_empty() { "SHARE ROW EXCLUSIVE" } else { "ACCESS EXCLUSIVE" };
            statements.insert(0, format!("LOCK TABLE {name} IN {mode} MODE;"));
        }
        let identities =
            lacking.iter().map(|member| (member.oid, member.identity.clone())).collect();
        Ok(Self { statements, is_allowed, identities })
    }

    pub fn check_allowed(&self, server: &Server, table: &Description) -> Result<()> {
        match self.is_allowed {
            true => Ok(()),
            false => Err(Error::denied(format!(
                "role {} may not publish table {} at {}",
                table.role, table.name, server.label
            ))
            .hint(format!(
                "Have the table's owner run there: BEGIN; {} COMMIT;",
                self.statements.join(" ")
            ))),
        }
    }

    /// Returns the position from which the table's transactions are whole. With `notes`, the
    /// extension at the source is asked to add its messages, and statement notes if that is true.
    pub fn run(
        &self,
        server: &mut Server,
        publication: &str,
        table: &Description,
        notes: Option<bool>,
    ) -> Result<Lsn> {
        self.check_allowed(server, table)?;
        let serve = notes.map(|notes| {
            format!(
                "SELECT cdc_internal.serve({}, {}, {notes});",
                table.oid.to_u32(),
                quote_literal(publication)
            )
        });
        in_transaction(server, |server| {
            self.statements.iter().try_for_each(|statement| server.run(statement))?;
            serve.map_or(Ok(()), |serve| server.call(&serve))?;
            Ok(server.position("pg_current_wal_insert_lsn()")?.unwrap_or_default())
        })
    }
}

/// The source's application queues behind these locks, so waiting for them is bounded.
fn in_transaction<T>(
    server: &mut Server,
    work: impl FnOnce(&mut Server) -> Result<T>,
) -> Result<T> {
    let timeout = quote_literal(&setting::get(c"pg_cdc.lock_timeout").unwrap_or_default());
    server.run(&format!("BEGIN; SET LOCAL lock_timeout = {timeout}"))?;
    let result = work(server);
    let ended = server.run(if result.is_ok() { "COMMIT" } else { "ROLLBACK" });
    result.and_then(|value| ended.map(|()| value))
}

/// Runs a statement that undoes our work. Returns it if that is for its owner to do.
fn tidy(server: &mut Server, sql: String) -> Result<Option<String>> {
    match in_transaction(server, |server| server.run(&sql)) {
        Ok(()) => Ok(None),
        Err(error) if error.is_transient() => Err(error),
        Err(error) => {
            Error::new(SqlState::ERRCODE_WARNING, format!("could not tidy up {error}"))
                .hint(format!("Have its owner run there: {sql};"))
                .warn();
            Ok(Some(sql).filter(|_| error.state == SqlState::ERRCODE_INSUFFICIENT_PRIVILEGE))
        }
    }
}

/// Takes a table out of the publication. Like the functions below, it returns what was denied.
pub fn withdraw(
    server: &mut Server,
    publication: &str,
    table: &Description,
) -> Result<Option<String>> {
    match table.publications.iter().any(|other| other == publication) {
        true => tidy(
            server,
            format!(
                "ALTER PUBLICATION {} DROP TABLE {}",
                quote_identifier(publication),
                table.name
            ),
        ),
        false => Ok(None),
    }
}

/// Withdraws a table, and gives it its identity back unless it is still captured.
pub fn remove_table(
    server: &mut Server,
    publication: &str,
    known: &RemoteTable,
) -> Result<Vec<String>> {
    let Some(table) = table::describe(server, known.oid)? else { return Ok(Vec::new()) };
    let mut denied = Vec::from_iter(withdraw(server, publication, &table)?);
    let is_captured = !denied.is_empty()
        || table
            .publications
            .iter()
            .any(|other| other != publication && other.starts_with("pg_cdc_"));
    for member in table.members.iter().filter(|member| member.is_full() && !is_captured) {
        if let Some((_, identity)) = known.identities.iter().find(|(oid, _)| *oid == member.oid) {
            denied.extend(tidy(
                server,
                format!("ALTER TABLE ONLY {} REPLICA IDENTITY {identity}", member.name),
            )?);
        }
    }
    Ok(denied)
}

pub fn remove(server: &mut Server, publication: &str) -> Result<Option<String>> {
    tidy(server, format!("DROP PUBLICATION IF EXISTS {}", quote_identifier(publication)))
}
