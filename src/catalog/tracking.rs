//! The change sets that `track` has made.

use super::{execute, query, query_optional};
use crate::pg::{Oid, Result};

pub fn add(set: i32, view_schema: &str) -> Result<()> {
    execute(
        "INSERT INTO cdc_internal.tracking (set_id, view_schema) VALUES ($1, $2)",
        &[&set, &view_schema],
    )
}

/// Where the set's change tables and views go. `None` for a set that was made otherwise.
pub fn view_schema(set: i32) -> Result<Option<String>> {
    query_optional("SELECT view_schema FROM cdc_internal.tracking WHERE set_id = $1", &[&set])
}

/// Also forgets the schemas that are gone.
pub fn add_schema(set: i32, schema: &str) -> Result<()> {
    execute(
        "UPDATE cdc_internal.tracking
         SET source_schemas = ARRAY(SELECT nspname FROM pg_namespace WHERE nspname = ANY (source_schemas || $2)) WHERE set_id = $1",
        &[&set, &schema],
    )
}

pub fn untracked_in(set: i32, schema: &str) -> Result<Vec<Oid>> {
    query(
        "SELECT relation FROM cdc_internal.untracked_table WHERE set_id = $1 AND schema = $2 ORDER BY 1",
        &[&set, &schema],
    )
}

/// Each of the tables that a set ought to capture and does not, after that set.
pub fn untracked_among(tables: &[Oid]) -> Result<Vec<(i32, Oid)>> {
    query(
        "SELECT set_id, relation FROM cdc_internal.untracked_table WHERE relation = ANY ($1) ORDER BY 1, 2",
        &[&tables],
    )
}

/// Takes a change table that is being dropped out of the subscription that `track` made, if its
/// source is gone or has become a partition. The subscription would otherwise be of no more use.
pub fn let_go_of(table: i32) -> Result<()> {
    execute(
        "DELETE FROM cdc_internal.subscribed_table v
         USING cdc_internal.change_table t JOIN cdc_internal.tracking USING (set_id)
               JOIN cdc_internal.change_set s ON s.id = t.set_id JOIN cdc_internal.subscription b ON b.name = s.name
         WHERE t.id = $1 AND (v.handle, v.table_id) = (b.handle, t.id)
           AND (t.is_source_dropped OR EXISTS (SELECT FROM pg_class WHERE oid = t.source AND relispartition))",
        &[&table],
    )
}
