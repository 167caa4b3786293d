//! Rules, with their transformations and directives, and rule sets.

use serde::{Deserialize, Serialize};

use super::routines::Routine;
use super::{execute, processes, query, query_one, query_optional};
use crate::change::lcr::{Side, Typed};
use crate::pg::spi::{FromRow, ResultRow, record};
use crate::pg::text::QualifiedName;
use crate::pg::{Oid, Result};

/// In the order in which those of one step run.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Action {
    KeepColumns {
        table: QualifiedName,
        columns: Vec<String>,
        side: Side,
    },
    DeleteColumn {
        table: QualifiedName,
        column: String,
        side: Side,
    },
    RenameColumn {
        table: QualifiedName,
        from: String,
        to: String,
        side: Side,
    },
    AddColumn {
        table: QualifiedName,
        column: String,
        value: Option<Typed>,
        function: Option<String>,
        side: Side,
    },
    RenameTable {
        from: QualifiedName,
        to: QualifiedName,
    },
    RenameSchema {
        from: String,
        to: String,
    },
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Transformation {
    pub step: i64,
    pub action: Action,
}

/// What `cdc_streams_adm` made a rule for.
#[derive(Clone, Serialize, Deserialize)]
pub struct Purpose {
    pub schema: Option<String>,
    pub table: Option<String>,
    pub is_ddl: bool,
    pub includes_tagged: bool,
    pub source_database: Option<String>,
    pub original_condition: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Subset {
    pub condition: String,
    /// The command that the changes it passes have afterwards.
    pub operation: String,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Definition {
    pub condition: String,
    /// The only table that the condition can hold for.
    pub only_name: Option<String>,
    /// That of whoever wrote the condition.
    pub search_path: String,
    pub time_zone: String,
    pub date_style: String,
    pub comment: Option<String>,
    pub action_context: Option<String>,
    pub purpose: Option<Purpose>,
    pub subset: Option<Subset>,
    /// The type of `:msg`, as SQL.
    pub message_type: Option<String>,
    pub function: Option<Routine>,
    /// In the order in which they run.
    pub transformations: Vec<Transformation>,
    pub destination: Option<QualifiedName>,
    pub skips_execution: bool,
}

#[derive(Clone)]
pub struct Rule {
    pub id: i32,
    pub name: QualifiedName,
    /// Whose rights its code runs with.
    pub creator: Oid,
    pub definition: Definition,
}

impl FromRow for Rule {
    fn from_row(row: &ResultRow) -> Result<Self> {
        Ok(Self {
            id: row.named("id")?,
            name: QualifiedName { schema: row.named("owner")?, name: row.named("name")? },
            creator: row.named("creator")?,
            definition: serde_json::from_str(&row.named::<String>("json")?)?,
        })
    }
}

/// Locks the rule, which is read and then written whole.
pub fn find(name: &QualifiedName) -> Result<Option<Rule>> {
    query_optional(
        "SELECT *, definition::text AS json FROM cdc_internal.rule WHERE owner = $1 AND name = $2 FOR UPDATE",
        &[&name.schema, &name.name],
    )
}

pub fn in_set(set: i32) -> Result<Vec<Rule>> {
    in_set_about(set, None)
}

/// With `names`, less the rules that are only for other tables.
pub fn in_set_about(set: i32, names: Option<&[String]>) -> Result<Vec<Rule>> {
    query(
        "SELECT r.*, definition::text AS json FROM cdc_internal.rule r JOIN cdc_internal.rule_set_member m ON m.rule_id = r.id
         WHERE m.set_id = $1 AND ($2 IS NULL OR only_name IS NULL OR only_name = ANY ($2)) ORDER BY r.id",
        &[&set, &names],
    )
}

/// For the names that we make up.
pub fn next_number() -> Result<i64> {
    query_one("SELECT nextval('cdc_internal.rule_number')", &[])
}

/// `None` if the name is taken.
pub fn insert(name: &QualifiedName, creator: Oid, definition: &Definition) -> Result<Option<i32>> {
    query_optional(
        "INSERT INTO cdc_internal.rule (owner, name, creator, definition) VALUES ($1, $2, $3, $4::json) ON CONFLICT DO NOTHING RETURNING id",
        &[&name.schema, &name.name, &creator, &serde_json::to_string(definition)?],
    )
}

pub fn update(rule: &Rule) -> Result<()> {
    processes::announce()?;
    execute(
        "UPDATE cdc_internal.rule SET definition = $2::json WHERE id = $1",
        &[&rule.id, &serde_json::to_string(&rule.definition)?],
    )
}

pub fn delete(rule: i32) -> Result<()> {
    processes::announce()?;
    execute(
        "WITH members AS (DELETE FROM cdc_internal.rule_set_member WHERE rule_id = $1) DELETE FROM cdc_internal.rule WHERE id = $1",
        &[&rule],
    )
}

pub fn sets_of(rule: i32) -> Result<Vec<i32>> {
    query("SELECT set_id FROM cdc_internal.rule_set_member WHERE rule_id = $1", &[&rule])
}

record! {
    pub struct RuleSet {
        pub id: i32,
        pub creator: Oid,
    }
}

pub fn find_set(name: &QualifiedName) -> Result<Option<RuleSet>> {
    query_optional(
        "SELECT * FROM cdc_internal.rule_set WHERE owner = $1 AND name = $2 FOR KEY SHARE",
        &[&name.schema, &name.name],
    )
}

pub fn get_set(id: i32) -> Result<RuleSet> {
    query_one("SELECT * FROM cdc_internal.rule_set WHERE id = $1", &[&id])
}

/// `None` if the name is taken.
pub fn insert_set(
    name: &QualifiedName,
    creator: Oid,
    comment: Option<&str>,
) -> Result<Option<i32>> {
    query_optional(
        "INSERT INTO cdc_internal.rule_set (owner, name, creator, comment) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING RETURNING id",
        &[&name.schema, &name.name, &creator, &comment],
    )
}

/// Those that `role`, or anyone whom they act for, has made.
pub fn sets_by(role: Oid) -> Result<Vec<i32>> {
    query(
        "SELECT id FROM cdc_internal.rule_set WHERE pg_has_role($1, creator::oid, 'USAGE')",
        &[&role],
    )
}

/// Removes the rules of theirs that are in no set.
pub fn delete_unused_by(role: Oid) -> Result<()> {
    execute(
        "DELETE FROM cdc_internal.rule WHERE pg_has_role($1, creator::oid, 'USAGE') AND id NOT IN (SELECT rule_id FROM cdc_internal.rule_set_member)",
        &[&role],
    )
}

pub fn delete_set(set: i32) -> Result<()> {
    execute(
        "WITH members AS (DELETE FROM cdc_internal.rule_set_member WHERE set_id = $1) DELETE FROM cdc_internal.rule_set WHERE id = $1",
        &[&set],
    )
}

/// Returns whether it is new there.
pub fn add_member(set: i32, rule: i32, comment: Option<&str>) -> Result<bool> {
    processes::announce()?;
    let sql = "INSERT INTO cdc_internal.rule_set_member VALUES ($1, $2, $3) ON CONFLICT DO NOTHING RETURNING 1";
    Ok(query_optional::<()>(sql, &[&set, &rule, &comment])?.is_some())
}

/// Returns whether it was there.
pub fn remove_member(set: i32, rule: i32) -> Result<bool> {
    processes::announce()?;
    let sql =
        "DELETE FROM cdc_internal.rule_set_member WHERE set_id = $1 AND rule_id = $2 RETURNING 1";
    Ok(query_optional::<()>(sql, &[&set, &rule])?.is_some())
}
