//! Comparisons of two tables, their scans, and the rows that those have found to differ.

use serde::{Deserialize, Serialize};

use super::{execute, query, query_one, query_optional};
use crate::pg::spi::{FromRow, ResultRow};
use crate::pg::text::QualifiedName;
use crate::pg::{Oid, Result, Timestamp};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum ScanMode {
    Full,
    Random,
    Cyclic,
    Custom,
}

#[derive(Serialize, Deserialize)]
pub struct Definition {
    pub table: QualifiedName,
    pub remote_table: QualifiedName,
    /// `None` for this database.
    pub link: Option<String>,
    /// The link without its secrets.
    pub label: Option<String>,
    pub key: Vec<String>,
    /// `None` for all.
    pub columns: Option<Vec<String>>,
    pub scan_mode: ScanMode,
    pub scan_percent: Option<i64>,
    pub local_tag: Option<Vec<u8>>,
    pub remote_tag: Option<Vec<u8>>,
    pub max_num_buckets: i64,
    pub min_rows_in_bucket: i64,
}

pub struct Comparison {
    pub id: i32,
    pub owner: Oid,
    pub definition: Definition,
}

impl FromRow for Comparison {
    fn from_row(row: &ResultRow) -> Result<Self> {
        let definition = serde_json::from_str(&row.named::<String>("json")?)?;
        Ok(Self { id: row.named("id")?, owner: row.named("owner")?, definition })
    }
}

/// Returns false if the name is taken.
pub fn add(name: &str, owner: Oid, definition: &Definition) -> Result<bool> {
    let added: Option<bool> = query_optional(
        "INSERT INTO cdc_internal.comparison (name, owner, definition) VALUES ($1, $2, $3::json) ON CONFLICT DO NOTHING RETURNING true",
        &[&name, &owner, &serde_json::to_string(definition)?],
    )?;
    Ok(added.is_some())
}

pub fn find(name: &str) -> Result<Option<Comparison>> {
    query_optional(
        "SELECT *, definition::text AS json FROM cdc_internal.comparison WHERE name = $1 FOR KEY SHARE",
        &[&name],
    )
}

pub fn remove(comparison: i32) -> Result<()> {
    execute("DELETE FROM cdc_internal.comparison WHERE id = $1", &[&comparison])?;
    purge(comparison, None, None)
}

pub fn purge(comparison: i32, scan: Option<i64>, before: Option<Timestamp>) -> Result<()> {
    execute(
        "WITH scans AS (
             DELETE FROM cdc_internal.comparison_scan
             WHERE comparison_id = $1 AND id = coalesce($2, id) AND updated < coalesce($3, 'infinity') RETURNING id)
         DELETE FROM cdc_internal.comparison_row WHERE scan_id IN (TABLE scans)",
        &[&comparison, &scan, &before],
    )
}

/// Returns the first of `percent` hundredths of the keys, and moves past them.
pub fn next_slice(comparison: i32, percent: i64, at_random: bool) -> Result<i64> {
    query_one(
        "UPDATE cdc_internal.comparison SET slice = (CASE WHEN $3 THEN floor(random() * 100)::int8 ELSE slice END + $2) % 100
         WHERE id = $1 RETURNING (slice + 100 - $2) % 100",
        &[&comparison, &percent, &at_random],
    )
}

/// Which rows a scan is about.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Extent {
    /// Bounds of the key's first column.
    pub min_value: Option<String>,
    pub max_value: Option<String>,
    /// The first hundredth of the keys, and how many.
    pub slice: Option<(i64, i64)>,
    /// A number of buckets, and those of them that count.
    pub buckets: Option<(i64, Vec<i64>)>,
}

#[derive(Serialize, Deserialize)]
pub struct Scan {
    /// What is left to look at: the buckets that differ.
    pub extent: Extent,
    /// Whether the rows that differ have been found.
    pub has_rows: bool,
    pub count_rows: i64,
}

pub fn add_scan(comparison: i32, scan: &Scan) -> Result<i64> {
    query_one(
        "INSERT INTO cdc_internal.comparison_scan (comparison_id, state) VALUES ($1, $2::json) RETURNING id",
        &[&comparison, &serde_json::to_string(scan)?],
    )
}

/// Locks it.
pub fn find_scan(comparison: i32, id: i64) -> Result<Option<Scan>> {
    let json: Option<String> = query_optional(
        "SELECT state::text FROM cdc_internal.comparison_scan WHERE (comparison_id, id) = ($1, $2) FOR UPDATE",
        &[&comparison, &id],
    )?;
    Ok(json.as_deref().map(serde_json::from_str).transpose()?)
}

pub fn save_scan(id: i64, scan: &Scan) -> Result<()> {
    execute(
        "UPDATE cdc_internal.comparison_scan SET state = $2::json, updated = now() WHERE id = $1",
        &[&id, &serde_json::to_string(scan)?],
    )
}

/// A key whose rows differ, and which of the tables have one.
#[derive(Serialize, Deserialize)]
pub struct Difference {
    pub key: Vec<String>,
    pub is_local: bool,
    pub is_remote: bool,
}

pub fn add_differences(scan: i64, differences: &[Difference]) -> Result<()> {
    execute(
        "INSERT INTO cdc_internal.comparison_row (scan_id, number, key, is_local, is_remote)
         SELECT $1, (SELECT coalesce(max(number), 0) FROM cdc_internal.comparison_row WHERE scan_id = $1) + row_number() OVER (), *
         FROM json_to_recordset($2::json) AS (key text[], is_local boolean, is_remote boolean)",
        &[&scan, &serde_json::to_string(differences)?],
    )
}

/// The keys of the next that still differ, each after its number.
pub fn differing_keys(scan: i64, after: i64, most: i64) -> Result<Vec<(i64, Vec<String>)>> {
    query(
        "SELECT number, key FROM cdc_internal.comparison_row WHERE scan_id = $1 AND number > $2 AND differs ORDER BY 1 LIMIT $3",
        &[&scan, &after, &most],
    )
}

pub fn settle(scan: i64, numbers: &[i64]) -> Result<()> {
    execute(
        "UPDATE cdc_internal.comparison_row SET differs = false WHERE scan_id = $1 AND number = ANY ($2)",
        &[&scan, &numbers],
    )
}
