//! Where labelled records have been. The latest 10,000 entries are kept.

use serde_json::{Value, json};

use super::processes::Process;
use super::{execute, query_one};
use crate::change::lcr::Header;
use crate::pg::{Oid, Result, Timestamp, text};

/// Does nothing for a record that has no label.
pub fn record(process: &Process, header: &Header, action: &str) -> Result<()> {
    let Some(label) = header.label() else { return Ok(()) };
    let position = header.position.as_deref().unwrap_or_default();
    let entry = json!([{
        "label": label, "database": super::paths::global_name()?, "process": process.name, "kind": process.kind.noun(),
        "action": action, "source_database": header.source_database.as_deref().unwrap_or_default(),
        "position": text::to_hex(position),
        "schema": header.object_owner, "name": header.object_name, "command": header.command_type,
        "transaction_id": header.transaction_id, "scn": header.commit_scn, "happened": Timestamp::now().to_string(),
    }]);
    add(process.user, &entry)
}

/// Adds an array of entries, which `owner` may see.
pub fn add(owner: Oid, entries: &Value) -> Result<()> {
    execute(
        "WITH added AS (
             INSERT INTO cdc_internal.trail (owner, label, database, process, kind, action, source_database, position,
                                             schema, name, command, transaction_id, scn, happened)
             SELECT $1, label, database, process, kind, action, source_database, position, schema, name, command, transaction_id, scn, happened
             FROM json_populate_recordset(NULL::cdc_internal.trail, $2::json) ON CONFLICT DO NOTHING RETURNING id)
         DELETE FROM cdc_internal.trail WHERE id IN (
             SELECT id FROM cdc_internal.trail WHERE id <= (SELECT max(id) - 10000 FROM added) FOR UPDATE SKIP LOCKED)",
        &[&owner, &entries.to_string()],
    )
}

/// The entries about a source's records that `reader` may see, and that the source has yet to get.
pub fn take_news(source: &str, reader: Oid) -> Result<Value> {
    let json: String = query_one(
        "WITH news AS (
             UPDATE cdc_internal.trail t SET is_reported = true FROM pg_roles r
             WHERE NOT is_reported AND source_database = $1 AND r.oid = t.owner AND pg_has_role($2, r.oid, 'USAGE') RETURNING t.*)
         SELECT coalesce(jsonb_agg(to_jsonb(news) - 'owner' ORDER BY id), '[]')::text FROM news",
        &[&source, &reader],
    )?;
    Ok(serde_json::from_str(&json)?)
}
