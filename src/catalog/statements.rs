//! What the DDL statement that is now ending has named.

use super::query;
use crate::pg::spi::record;
use crate::pg::{Oid, Result};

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
                CASE e.object_type WHEN 'schema' THEN a.object_names[1] ELSE e.schema_name END AS schema,
                CASE WHEN e.object_type <> 'schema' THEN coalesce(c.relname::text, a.object_names[cardinality(a.object_names)]) END AS name,
                CASE WHEN c.relkind IN ('r', 'p') THEN c.oid ELSE coalesce(i.indrelid, g.tgrelid, k.conrelid) END AS table, NULL AS table_name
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
        "SELECT object_type AS kind, CASE object_type WHEN 'schema' THEN address_names[1] ELSE schema_name END AS schema,
                CASE WHEN object_type <> 'schema' THEN address_names[cardinality(address_names)] END AS name, NULL::oid AS table,
                CASE WHEN object_type IN ('table', 'trigger') THEN address_names[2] END AS table_name
         FROM pg_event_trigger_dropped_objects() WHERE original AND NOT is_temporary",
        &[],
    )
}
