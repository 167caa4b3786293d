//! What applies are told about tables, and their error queue.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{execute, processes, query, query_one, query_optional};
use crate::change::lcr::{AnyData, SourceTransaction};
use crate::pg::datum::{Keyword, stored_as_keyword};
use crate::pg::spi::record;
use crate::pg::text::QualifiedName;
use crate::pg::{Error, Oid, Result, wal};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    /// Qualified by the operation. A routine.
    DmlHandler,
    ErrorHandler,
    /// The columns' names.
    Key,
    /// Qualified by the operation. The names of the columns whose old values are not compared.
    Uncompared,
    /// Qualified by the source database. An SCN; an empty name or schema stands for all.
    Instantiation,
    /// Qualified likewise. What the snapshot of a load at that SCN did not see.
    Unseen,
    /// The groups of columns whose update conflicts are resolved.
    Groups,
    /// For a schema or the database: that the latest commit wins in its tables.
    Latest,
}

impl Keyword for Topic {
    const ALL: &[(&str, Self)] = &[
        ("dml_handler", Self::DmlHandler),
        ("error_handler", Self::ErrorHandler),
        ("key", Self::Key),
        ("uncompared", Self::Uncompared),
        ("instantiation", Self::Instantiation),
        ("unseen", Self::Unseen),
        ("groups", Self::Groups),
        ("latest", Self::Latest),
    ];
}

stored_as_keyword!(Topic);

/// Stands for every apply whose user the setting's maker acts for.
pub const ANY_APPLY: i32 = 0;

record! {
    pub struct Setting {
        pub kind: Topic,
        pub schema: String,
        pub name: String,
        pub qualifier: String,
        json: String,
    }
}

impl Setting {
    pub fn value<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(serde_json::from_str(&self.json)?)
    }
}

/// Those that count for an apply. Of two about one thing, the later wins.
pub fn settings(apply: i32, user: Oid) -> Result<Vec<Setting>> {
    query(
        "SELECT s.*, value::text AS json FROM cdc_internal.apply_setting s JOIN pg_roles r ON r.oid = maker
         WHERE apply_id = $1 OR apply_id = 0 AND pg_has_role(r.oid, $2, 'USAGE') ORDER BY apply_id, made",
        &[&apply, &user],
    )
}

/// Those of a topic by anyone, each with its maker.
pub fn places(topic: Topic) -> Result<Vec<(Oid, QualifiedName)>> {
    record! {
        struct Found {
            maker: Oid,
            schema: String,
            name: String,
        }
    }
    let all: Vec<Found> =
        query("SELECT * FROM cdc_internal.apply_setting WHERE kind = $1", &[&topic])?;
    Ok(all
        .into_iter()
        .map(|Found { maker, schema, name }| (maker, QualifiedName { schema, name }))
        .collect())
}

/// Removes what `maker`, or anyone whom they act for, has set.
pub fn remove_settings(maker: Oid) -> Result<()> {
    execute(
        "DELETE FROM cdc_internal.apply_setting WHERE pg_has_role($1, maker::oid, 'USAGE')",
        &[&maker],
    )
}

/// Where a setting is kept.
pub struct Place<'a> {
    pub topic: Topic,
    pub table: &'a QualifiedName,
    pub qualifier: &'a str,
    pub apply: i32,
}

/// Replaces what `maker`, or anyone whom they act for, has set there.
pub fn set(
    Place { topic, table, qualifier, apply }: &Place,
    maker: Oid,
    value: Option<&impl Serialize>,
) -> Result<()> {
    processes::announce()?;
    execute(
        "DELETE FROM cdc_internal.apply_setting
         WHERE (kind, schema, name, qualifier, apply_id) = ($1, $2, $3, $4, $5) AND ($5 <> 0 OR pg_has_role($6, maker::oid, 'USAGE'))",
        &[topic, &table.schema, &table.name, qualifier, apply, &maker],
    )?;
    let Some(value) = value else { return Ok(()) };
    execute(
        "INSERT INTO cdc_internal.apply_setting VALUES ($1, $2, $3, $4, $5, $6, $7::json)",
        &[
            topic,
            &table.schema,
            &table.name,
            qualifier,
            apply,
            &maker,
            &serde_json::to_string(value)?,
        ],
    )
}

record! {
    pub struct StoredTransaction {
        pub id: i64,
        pub process_id: i32,
        pub commit_scn: Option<i64>,
    }
}

/// A message, with what the rule that passed it directs.
#[derive(Serialize, serde::Deserialize)]
pub struct StoredMessage {
    pub message: AnyData,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub destination: Option<QualifiedName>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skips_execution: bool,
    /// The object that it had before it was transformed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<QualifiedName>,
}

/// Returns its id.
pub fn store(apply: i32, transaction: &SourceTransaction) -> Result<i64> {
    let SourceTransaction { source_database, source_id, commit_scn, commit_time } = transaction;
    wal::unseen_by_capture(|| {
        query_one(
            "INSERT INTO cdc_internal.stored_transaction (process_id, source_database, source_id, commit_scn, commit_time)
             VALUES ($1, $2, $3, $4, $5) RETURNING id",
            &[&apply, source_database, source_id, commit_scn, commit_time],
        )
    })
}

/// `messages` are JSON, and get the numbers after `before`.
pub fn store_messages(transaction: i64, before: i64, messages: &[String]) -> Result<()> {
    wal::unseen_by_capture(|| {
        execute(
            "INSERT INTO cdc_internal.stored_message SELECT $1, $2 + number, message FROM unnest($3) WITH ORDINALITY m (message, number)",
            &[&transaction, &before, &messages],
        )
    })
}

/// The next few after a number, each with its own.
pub fn messages(transaction: i64, after: i64) -> Result<Vec<(i64, StoredMessage)>> {
    let found: Vec<(i64, String)> = query(
        "SELECT number, message FROM cdc_internal.stored_message WHERE transaction_id = $1 AND number > $2 ORDER BY 1 LIMIT 16",
        &[&transaction, &after],
    )?;
    found.into_iter().map(|(number, json)| Ok((number, serde_json::from_str(&json)?))).collect()
}

pub fn remove(transaction: i64) -> Result<()> {
    wal::unseen_by_capture(|| {
        execute(
            "WITH messages AS (DELETE FROM cdc_internal.stored_message WHERE transaction_id = $1)
             DELETE FROM cdc_internal.stored_transaction WHERE id = $1",
            &[&transaction],
        )
    })
}

/// Puts a stored transaction in the error queue. `number` is that of the message that failed.
pub fn set_error(transaction: i64, number: Option<i64>, error: &Error) -> Result<()> {
    execute(
        "UPDATE cdc_internal.stored_transaction
         SET failed = clock_timestamp(), message_number = $2, error_number = $3, sqlstate = $4, message = $5, detail = $6,
             message_count = (SELECT count(*) FROM cdc_internal.stored_message WHERE transaction_id = $1)
         WHERE id = $1",
        &[&transaction, &number, &error.oracle_number(), &error.code(), &error.with_remedy(), &error.detail],
    )
}

/// Locks it.
pub fn find_error(id: i64) -> Result<Option<StoredTransaction>> {
    query_optional("SELECT * FROM cdc_internal.stored_transaction WHERE id = $1 FOR UPDATE", &[&id])
}

pub fn peek_error(id: i64) -> Result<Option<StoredTransaction>> {
    query_optional("SELECT * FROM cdc_internal.stored_transaction WHERE id = $1", &[&id])
}

pub fn errors(apply: i32) -> Result<Vec<i64>> {
    query(
        "SELECT id FROM cdc_internal.stored_transaction WHERE process_id = $1 ORDER BY id",
        &[&apply],
    )
}

pub fn save_progress(apply: i32, last: &SourceTransaction, messages: i64) -> Result<()> {
    wal::unseen_by_capture(|| {
        execute(
            "UPDATE cdc_internal.progress
             SET last_cscn = greatest(last_cscn, $2), last_commit_time = coalesce($3, last_commit_time),
                 last_rsid = last_rsid + $4, complete_at = clock_timestamp()
             WHERE set_id = $1",
            &[&apply, &last.commit_scn, &last.commit_time, &messages],
        )
    })
}

pub fn is_primary_key_deferrable(table: Oid) -> Result<bool> {
    query_one(
        "SELECT EXISTS (SELECT FROM pg_index WHERE indrelid = $1 AND indisprimary AND NOT indimmediate)",
        &[&table],
    )
}

/// The names of the columns of a table's primary key.
pub fn primary_key(table: Oid) -> Result<Vec<String>> {
    query(
        "SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
         WHERE indrelid = $1 AND indisprimary ORDER BY attnum",
        &[&table],
    )
}

pub fn is_referenced(table: Oid) -> Result<bool> {
    query_one(
        "SELECT EXISTS (SELECT FROM pg_constraint WHERE contype = 'f' AND confrelid = $1 AND conrelid <> $1)",
        &[&table],
    )
}
