//! The tables that a downstream capture reads at its source.

use super::processes::CapturedTable;
use super::{execute, query, remote};
use crate::pg::{Lsn, Oid, Result};

pub fn tables(capture: i32) -> Result<Vec<CapturedTable>> {
    query(
        "SELECT *, NULL::int8 AS added_by, NULL::pg_lsn AS end_position FROM cdc_internal.downstream_table WHERE set_id = $1",
        &[&capture],
    )
}

pub fn add(capture: i32, source: Oid) -> Result<()> {
    super::announce(capture, false);
    execute(
        "INSERT INTO cdc_internal.downstream_table VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
        &[&capture, &source, &remote::NOT_STARTED],
    )
}

/// For one that has been published.
pub fn start(capture: i32, source: Oid, position: Lsn) -> Result<()> {
    execute(
        "UPDATE cdc_internal.downstream_table SET start_position = $3 WHERE (set_id, source, start_position) = ($1, $2, $4)",
        &[&capture, &source, &position, &remote::NOT_STARTED],
    )
}

pub fn remove(capture: i32, source: Oid) -> Result<()> {
    execute(
        "DELETE FROM cdc_internal.downstream_table WHERE (set_id, source) = ($1, $2)",
        &[&capture, &source],
    )
}
