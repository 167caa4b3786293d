//! What the DDL statement that is now ending has named.

use super::query;
use crate::pg::spi::record;
use crate::pg::{Oid, Result, setting};

record! {
    pub struct Object {
        pub kind: String,
        /// For a schema, itself.
        pub schema: Option<String>,
        pub name: Option<String>,
        /// The table that it is or belongs to, or that table's name where it is gone.
        pub table: Option<Oid>,
        pub table_name: Option<String>,
    }
}

/// Tables first: one with a serial column is preceded by its sequence.
pub fn made_or_altered() -> Result<Vec<Object>> {
    query(
        "SELECT CASE WHEN c.relkind IN ('r', 'p') THEN 'table' ELSE e.object_type END AS kind,
                CASE WHEN e.object_type IN ('schema', 'trigger', 'policy', 'rule') THEN a.object_names[1] ELSE e.schema_name END AS schema,
                CASE WHEN e.object_type <> 'schema' THEN coalesce(c.relname::text, a.object_names[cardinality(a.object_names)]) END AS name,
                CASE WHEN c.relkind IN ('r', 'p') THEN c.oid ELSE coalesce(i.indrelid, g.tgrelid, k.conrelid) END AS table,
                CASE WHEN e.object_type IN ('policy', 'rule') THEN a.object_names[2] END AS table_name
         FROM pg_event_trigger_ddl_commands() WITH ORDINALITY e
              CROSS JOIN pg_identify_object_as_address(e.classid, e.objid, 0) a
              LEFT JOIN pg_class c ON (e.classid, e.objid) = ('pg_class'::regclass, c.oid)
              LEFT JOIN pg_index i ON i.indexrelid = c.oid
              LEFT JOIN pg_trigger g ON (e.classid, e.objid) = ('pg_trigger'::regclass, g.oid)
              LEFT JOIN pg_constraint k ON (e.classid, e.objid) = ('pg_constraint'::regclass, k.oid)
         WHERE NOT e.in_extension AND e.objid IS NOT NULL
         ORDER BY e.object_type <> 'schema', c.relkind IN ('r', 'p') IS NOT TRUE, ordinality",
        &[],
    )
}

pub fn dropped() -> Result<Vec<Object>> {
    query(
        "SELECT object_type AS kind, CASE WHEN object_type IN ('schema', 'trigger', 'policy', 'rule') THEN address_names[1] ELSE schema_name END AS schema,
                CASE WHEN object_type <> 'schema' THEN address_names[cardinality(address_names)] END AS name, NULL::oid AS table,
                CASE WHEN object_type IN ('table', 'trigger', 'policy', 'rule') THEN address_names[2] END AS table_name
         FROM pg_event_trigger_dropped_objects() WHERE original AND NOT is_temporary",
        &[],
    )
}

record! {
    /// What a column is in the rows that are older than it, in a table that has rows of its own.
    pub struct InitialValue {
        pub relation: Oid,
        pub name: String,
        pub value: String,
        pub is_indexed: bool,
    }
}

/// Those of a table and of all below it.
pub fn initial_values(table: Oid) -> Result<Vec<InitialValue>> {
    const SQL: &str = "WITH RECURSIVE tree (relation) AS (SELECT $1 UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = relation)
         SELECT relation, attname AS name, array_to_string(attmissingval, '') AS value, EXISTS (
                    SELECT FROM pg_index WHERE indrelid = relation AND (attnum = ANY (indkey) OR num_nonnulls(indexprs, indpred) > 0)) AS is_indexed
         FROM tree JOIN pg_attribute ON attrelid = relation WHERE atthasmissing AND NOT attisdropped";
    setting::with(&setting::FIXED_FORMATS, || query(SQL, &[&table]))
}
