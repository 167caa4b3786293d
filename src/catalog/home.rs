//! Whether the catalog's contents were made in this database, and what changes where they were not.

use super::{execute, query_one};
use crate::pg::datum::{Keyword, stored_as_keyword};
use crate::pg::{Oid, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Here,
    /// Nothing has been published or subscribed to yet.
    Unused,
    /// From a dump, whose restore may still be running.
    Restored,
    /// By pg_upgrade, or CREATE DATABASE.
    Copied,
}

impl Keyword for Origin {
    const ALL: &[(&str, Self)] = &[
        ("here", Self::Here),
        ("unused", Self::Unused),
        ("restored", Self::Restored),
        ("copied", Self::Copied),
    ];
}

stored_as_keyword!(Origin);

pub fn origin() -> Result<Origin> {
    query_one("SELECT origin FROM cdc_internal.origin", &[])
}

/// What was to be removed from remote sources is left to the original, unless that has become us.
pub fn settle_here() -> Result<()> {
    execute(
        "WITH here AS (
             SELECT system_identifier AS cluster, oid AS database FROM pg_control_system(), pg_database WHERE datname = current_database()),
         former AS (DELETE FROM cdc_internal.home WHERE (cluster, database) NOT IN (TABLE here) RETURNING cluster),
         leftovers AS (DELETE FROM cdc_internal.leftover WHERE (SELECT cluster FROM here) IN (TABLE former))
         INSERT INTO cdc_internal.home (cluster, database) TABLE here",
        &[],
    )
}

/// Forgets the OIDs that may be others' here, and has new ids follow those that were restored.
pub fn forget_former_ids() -> Result<()> {
    execute(
        "WITH indexes AS (UPDATE cdc_internal.former_identity SET index = NULL),
              sources AS (UPDATE cdc_internal.change_table SET source = 0 WHERE is_source_dropped AND source IS NOT NULL),
              views AS (UPDATE cdc_internal.subscribed_table SET view = NULL WHERE view NOT IN (SELECT oid FROM pg_class))
         SELECT setval(sequence, greatest(highest, nextval(sequence)))
         FROM (SELECT 'change_set', 'id', max(id) FROM cdc_internal.change_set
               UNION ALL SELECT 'change_table', 'id', max(id) FROM cdc_internal.change_table
               UNION ALL SELECT 'change_column', 'id', max(id) FROM cdc_internal.change_column
               UNION ALL SELECT 'rule', 'id', max(id) FROM cdc_internal.rule
               UNION ALL SELECT 'rule_set', 'id', max(id) FROM cdc_internal.rule_set
               UNION ALL SELECT 'stored_transaction', 'id', max(id) FROM cdc_internal.stored_transaction
               UNION ALL SELECT 'apply_setting', 'made', max(made) FROM cdc_internal.apply_setting
               UNION ALL SELECT 'comparison', 'id', max(id) FROM cdc_internal.comparison
               UNION ALL SELECT 'comparison_scan', 'id', max(id) FROM cdc_internal.comparison_scan
               UNION ALL SELECT 'load', 'id', max(id) FROM cdc_internal.load
               UNION ALL SELECT 'subscription', 'handle', max(handle) FROM cdc_internal.subscription
               UNION ALL SELECT 'subscribed_table', 'id', max(id) FROM cdc_internal.subscribed_table) ids (name, key, highest),
              pg_get_serial_sequence('cdc_internal.' || name, key) AS sequence",
        &[],
    )
}

/// Gives a source's columns with the numbers in `old` those in `new`. Any other gets zero.
pub fn renumber_columns(source: Oid, old: &[i16], new: &[i16]) -> Result<()> {
    execute(
        "WITH tables AS (
             UPDATE cdc_internal.change_table
             SET key_columns = ARRAY(SELECT coalesce($3[array_position($2, n)], 0) FROM unnest(key_columns) n),
                 excluded_columns = ARRAY(SELECT coalesce($3[array_position($2, n)], 0) FROM unnest(excluded_columns) n)
             WHERE source = $1 RETURNING id)
         UPDATE cdc_internal.change_column SET source_number = coalesce($3[array_position($2, source_number)], 0)
         WHERE table_id IN (TABLE tables) AND source_number IS NOT NULL",
        &[&source, &old, &new],
    )
}

/// The highest `cscn$` that the catalog has for a set.
pub fn highest_cscn(set: i32) -> Result<i64> {
    query_one(
        "SELECT greatest(0, (SELECT max(high) FROM cdc_internal.subscription WHERE set_id = $1), max(cscn))
         FROM cdc_internal.change_table t, LATERAL (
             SELECT after FROM cdc_internal.segment WHERE table_id = t.id
             UNION ALL SELECT through FROM cdc_internal.purged WHERE table_id = t.id
             UNION ALL SELECT added_after FROM cdc_internal.change_column WHERE table_id = t.id
             UNION ALL SELECT greatest(supersedes_from, cscn) FROM cdc_internal.load WHERE table_id = t.id) known (cscn)
         WHERE t.set_id = $1",
        &[&set],
    )
}

pub fn raise_offsets(set: i32, cscn: i64, rsid: i64) -> Result<()> {
    execute(
        "UPDATE cdc_internal.change_set SET cscn_offset = cscn_offset + $2, rsid_offset = rsid_offset + $3 WHERE id = $1",
        &[&set, &cscn, &rsid],
    )
}

/// Stops a set at a gap, and leaves whatever it has at a remote source to the original.
pub fn disown(set: i32) -> Result<()> {
    execute(
        "WITH parked AS (DELETE FROM cdc_internal.parked WHERE set_id = $1),
              progress AS (UPDATE cdc_internal.progress SET parked_bytes = NULL WHERE set_id = $1),
              tables AS (UPDATE cdc_internal.remote_table SET state = (state::jsonb || '{\"identities\": []}')::json WHERE set_id = $1)
         UPDATE cdc_internal.change_set
         SET interruption = 'gap', is_enabled = false, publication = NULL, remote_slot = NULL, status_changed = now()
         WHERE id = $1",
        &[&set],
    )
}
