//! What another server's catalog says about a table, and whether it can be captured.

use serde::Deserialize;

use super::Server;
use crate::change::layout::RemoteColumn;
use crate::pg::text::{QualifiedName, quote_literal};
use crate::pg::{Error, Oid, Result, SqlState};

#[derive(Deserialize)]
pub struct Description {
    pub oid: Oid,
    /// As SQL.
    pub name: String,
    kind: String,
    pub is_own: bool,
    may_read: bool,
    has_primary_key: bool,
    pub key_columns: Option<Vec<i16>>,
    pub has_deferrable_key: bool,
    /// The columns that the stream has.
    pub columns: Vec<RemoteColumn>,
    /// The generated columns, each with whether it is virtual.
    pub generated: Vec<(String, bool)>,
    /// The table and its partitions.
    pub members: Vec<Member>,
    /// The partitioned tables above it.
    pub ancestors: Vec<Oid>,
    pub publications: Vec<String>,
    /// The publications under which REPLICA IDENTITY FULL would fail updates.
    partial_publications: Vec<String>,
    /// The role that we are there, as SQL.
    pub role: String,
}

#[derive(Deserialize)]
pub struct Member {
    pub oid: Oid,
    pub name: String,
    /// The words after REPLICA IDENTITY.
    pub identity: String,
    pub is_own: bool,
    is_capturable: bool,
}

impl Member {
    pub fn is_full(&self) -> bool {
        self.identity == "FULL"
    }
}

pub fn find(server: &mut Server, name: &QualifiedName) -> Result<Description> {
    let (schema, table) = (quote_literal(&name.schema), quote_literal(&name.name));
    let namespace = format!("(SELECT oid FROM pg_namespace WHERE nspname = {schema})");
    if let Some(found) =
        describe_where(server, &format!("c.relnamespace = {namespace} AND c.relname = {table}"))?
    {
        return Ok(found);
    }
    let (what, state, oracle) = match server.value(&format!("{namespace} IS NULL"))? {
        true => {
            (format!("schema \"{}\"", name.schema), SqlState::ERRCODE_INVALID_SCHEMA_NAME, 31418)
        }
        false => (format!("table {name}"), SqlState::ERRCODE_UNDEFINED_TABLE, 31419),
    };
    Err(Error::new(state, format!("source {what} does not exist at {}", server.label))
        .oracle(oracle)
        .hint("A name is folded to lower case unless it is in double quotes."))
}

/// The permanent tables that are neither partitions nor an extension's.
pub fn all(server: &mut Server) -> Result<Vec<(Oid, QualifiedName)>> {
    server.value(
        "ARRAY(SELECT json_build_array(c.oid::int8, json_build_object('schema', nspname, 'name', relname))
               FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
               WHERE relkind IN ('r', 'p') AND relpersistence = 'p' AND NOT relispartition AND c.oid >= 16384
                 AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_class'::regclass, c.oid, 'e')))",
    )
}

pub fn describe(server: &mut Server, table: Oid) -> Result<Option<Description>> {
    describe_where(server, &format!("c.oid = {}", table.to_u32()))
}

fn describe_where(server: &mut Server, condition: &str) -> Result<Option<Description>> {
    let (is_sent, omits_generated) = match server.version {
        ..18 => ("a.attgenerated = ''", "false"),
        _ => (
            "a.attgenerated <> 'v'",
            "p.pubgencols = 'n' AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> '' AND NOT attisdropped)
             AND EXISTS (SELECT FROM pg_get_publication_tables(p.pubname::text) t WHERE t.relid = ANY (family.oids))",
        ),
    };
    server.value(&format!(
        "(SELECT json_build_object(
            'oid', c.oid::int8, 'name', c.oid::regclass, 'kind', c.relkind, 'role', quote_ident(current_user),
            'is_own', pg_has_role(c.relowner, 'USAGE'),
            'may_read', has_schema_privilege(c.relnamespace, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
                        AND NOT row_security_active(c.oid),
            'has_primary_key', EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indimmediate),
            'key_columns', ({key}), 'has_deferrable_key', ({is_deferrable}),
            'columns', ARRAY(
                WITH RECURSIVE typed AS (
                    SELECT attnum, attname, atttypmod, atttypid FROM pg_attribute a
                    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND {is_sent}
                    UNION ALL SELECT attnum, attname, atttypmod, typbasetype FROM typed JOIN pg_type t ON t.oid = atttypid WHERE typtype = 'd')
                SELECT json_build_object('number', attnum, 'name', attname, 'modifier', atttypmod, 'type_schema', nspname, 'type_name', typname)
                FROM typed JOIN pg_type t ON t.oid = atttypid JOIN pg_namespace n ON n.oid = typnamespace
                WHERE typtype <> 'd' ORDER BY attnum),
            'generated', ARRAY(
                SELECT json_build_array(attname, attgenerated = 'v') FROM pg_attribute
                WHERE attrelid = c.oid AND attgenerated <> '' AND NOT attisdropped),
            'members', ARRAY(
                SELECT json_build_object(
                    'oid', m.oid::int8, 'name', m.oid::regclass, 'is_own', pg_has_role(m.relowner, 'USAGE'),
                    'is_capturable', m.relpersistence = 'p'
                        AND (m.relkind = 'p' OR m.relkind = 'r' AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = m.oid)),
                    'identity', CASE m.relreplident WHEN 'f' THEN 'FULL' WHEN 'd' THEN 'DEFAULT' ELSE coalesce(
                        (SELECT 'USING INDEX ' || quote_ident(relname) FROM pg_index JOIN pg_class ON oid = indexrelid
                         WHERE indrelid = m.oid AND indisreplident), 'NOTHING') END)
                FROM pg_class m WHERE m.oid = ANY (below.oids)),
            'ancestors', above.oids::int8[],
            'publications', ARRAY(SELECT pubname FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid WHERE r.prrelid = c.oid),
            'partial_publications', ARRAY(
                SELECT pubname FROM pg_publication p WHERE (pubupdate OR pubdelete) AND ({omits_generated} OR EXISTS (
                    SELECT FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = ANY (family.oids) AND prattrs IS NOT NULL))))
         FROM pg_class c,
              LATERAL (WITH RECURSIVE tree (oid) AS (
                           SELECT c.oid UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid)
                       SELECT array_agg(oid) AS oids FROM tree) below,
              LATERAL (SELECT ARRAY(SELECT relid::oid FROM pg_partition_ancestors(c.oid) WHERE relid <> c.oid) AS oids) above,
              LATERAL (SELECT below.oids || above.oids AS oids) family
         WHERE {condition})",
        key = crate::catalog::sources::KEY_COLUMNS.replace("$1", "c.oid"),
 is_deferrable = crate::catalog::sources::HAS_DEFERRABLE_KEY.replace("$1", "c.oid"),
    ))
}

impl Description {
    fn refuse(&self, label: &str, reason: String, hint: &str) -> Result<()> {
        Err(Error::wrong_state(format!(
            "{} at {label} cannot be captured, since {reason}",
            self.name
        ))
        .oracle(31409)
        .hint(hint))
    }

    pub fn has_virtual_column(&self) -> bool {
        self.generated.iter().any(|(_, is_virtual)| *is_virtual)
    }

    /// Refuses a table whose changes the source cannot all send.
    pub fn check_complete(&self, label: &str) -> Result<()> {
        let refuse = |reason, hint| self.refuse(label, reason, hint);
        if let Some(member) = self.members.iter().find(|member| !member.is_capturable) {
            return refuse(
                format!("{} is not a logged table without children", member.name),
                "Capture plain or partitioned tables.",
            );
        }
        if let Some((column, _)) = self.generated.iter().find(|(_, is_virtual)| *is_virtual) {
            let reason = format!(
                "its virtual column \"{column}\" would fail its updates in any publication"
            );
            return refuse(
                reason,
                "Make the column a stored one, or capture the table on its own server.",
            );
        }
        Ok(())
    }

    /// Also refuses one that we may not read, or whose writes publishing could fail.
    pub fn check_capturable(&self, label: &str, has_extension: bool) -> Result<()> {
        self.check_complete(label)?;
        let (name, refuse) = (&self.name, |reason, hint| self.refuse(label, reason, hint));
        if let Some(publication) = self.partial_publications.first() {
            let reason = format!(
                "publication {publication} leaves out columns, and would fail its updates under REPLICA IDENTITY FULL"
            );
            return refuse(
                reason,
                "Publish the table without a column list and with its generated columns.",
            );
        }
        if self.kind == "p" && !self.has_primary_key && !has_extension {
            let reason =
                "it has no primary key, so that updates of a new partition would fail".to_owned();
            return refuse(
                reason,
                "Give it a primary key, or create the extension pg_cdc at the source.",
            );
        }
        match self.may_read {
            true => Ok(()),
            false => Err(Error::denied(format!("permission denied for table {name} at {label}"))
                .detail("The link's role must be able to read all of its rows.")
                .hint(format!("Have its owner grant USAGE on its schema, and run there: GRANT SELECT ON {name} TO {};", self.role))),
        }
    }
}
