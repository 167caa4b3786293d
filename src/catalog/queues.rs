//! Queue tables, queues, their consumers and their grants.

use super::{execute, query, query_optional, query_seeing};
use crate::pg::datum::{Keyword, stored_as_keyword};
use crate::pg::spi::{FromRow, Parameters, Sees, record};
use crate::pg::text::QualifiedName;
use crate::pg::{Oid, Result, relation};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    Persistent,
    Buffered,
    Either,
}

impl Keyword for Delivery {
    const ALL: &[(&str, Self)] = &[
        ("persistent", Self::Persistent),
        ("buffered", Self::Buffered),
        ("persistent_or_buffered", Self::Either),
    ];
}

stored_as_keyword!(Delivery);

impl Delivery {
    pub fn includes(self, other: Self) -> bool {
        self == other || self == Self::Either
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Privilege {
    Enqueue,
    Dequeue,
}

impl Keyword for Privilege {
    const ALL: &[(&str, Self)] = &[("enqueue", Self::Enqueue), ("dequeue", Self::Dequeue)];
}

stored_as_keyword!(Privilege);

/// The grantee that stands for all roles.
pub const PUBLIC: Oid = Oid::INVALID;

record! {
    /// What the queues of a queue table have in common.
    #[derive(Clone)]
    pub struct QueueTable {
        pub id: i32,
        pub schema: String,
        pub name: String,
        pub owner: Oid,
        pub payload_type: Oid,
        pub is_by_priority: bool,
        pub is_by_commit: bool,
        pub is_grouped: bool,
        pub has_subscribers: bool,
    }
}

record! {
    pub struct QueueRow {
        pub schema: String,
        pub name: String,
        pub owner: Oid,
        pub table_id: i32,
        pub is_enqueue_on: bool,
        pub is_dequeue_on: bool,
    }
}

record! {
    #[derive(Clone)]
    pub struct Consumer {
        pub id: i32,
        pub name: Option<String>,
        pub rule: Option<String>,
        pub delivery: Delivery,
        pub client_user: Option<Oid>,
    }
}

record! {
    #[derive(Clone)]
    pub struct Grant {
        pub grantee: Oid,
        pub privilege: Privilege,
        pub is_grantable: bool,
    }
}

/// Allowed under a view, even in a parallel query.
fn read<T: FromRow>(sql: &'static str, parameters: Parameters) -> Result<Vec<T>> {
    query_seeing(Sees::LatestWithinStatement, sql, parameters)
}

pub fn table(id: i32) -> Result<Option<QueueTable>> {
    Ok(read("SELECT * FROM cdc_internal.queue_table WHERE id = $1", &[&id])?.pop())
}

/// Also locks it against being dropped or given a queue by someone else.
pub fn lock_table(name: &QualifiedName) -> Result<Option<QueueTable>> {
    query_optional(
        "SELECT * FROM cdc_internal.queue_table WHERE (schema, name) = ($1, $2) FOR UPDATE",
        &[&name.schema, &name.name],
    )
}

/// Ignores the id. `None` if the name is taken.
pub fn add_table(table: &QueueTable, comment: Option<&str>) -> Result<Option<QueueTable>> {
    query_optional(
        "INSERT INTO cdc_internal.queue_table (schema, name, owner, payload_type, is_by_priority, is_by_commit, is_grouped, has_subscribers, comment)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT DO NOTHING RETURNING *",
        &[&table.schema, &table.name, &table.owner, &table.payload_type, &table.is_by_priority, &table.is_by_commit, &table.is_grouped, &table.has_subscribers, &comment],
    )
}

pub fn remove_table(id: i32) -> Result<()> {
    execute("DELETE FROM cdc_internal.queue_table WHERE id = $1", &[&id])
}

pub fn in_table(table: i32) -> Result<Vec<i32>> {
    query("SELECT id FROM cdc_internal.queue WHERE table_id = $1 ORDER BY id", &[&table])
}

pub fn with_comment(comment: &str) -> Result<Vec<i32>> {
    query("SELECT id FROM cdc_internal.queue WHERE comment = $1 ORDER BY id", &[&comment])
}

pub fn id_of(name: &QualifiedName) -> Result<Option<i32>> {
    let sql = "SELECT id FROM cdc_internal.queue WHERE (schema, name) = ($1, $2)";
    Ok(read(sql, &[&name.schema, &name.name])?.pop())
}

pub fn find(id: i32) -> Result<Option<QueueRow>> {
    Ok(read("SELECT * FROM cdc_internal.queue WHERE id = $1", &[&id])?.pop())
}

/// `None` if the name is taken.
pub fn add(
    name: &QualifiedName,
    owner: Oid,
    table: i32,
    comment: Option<&str>,
) -> Result<Option<i32>> {
    query_optional(
        "INSERT INTO cdc_internal.queue (schema, name, owner, table_id, comment) VALUES ($1, $2, $3, $4, $5)
         ON CONFLICT DO NOTHING RETURNING id",
        &[&name.schema, &name.name, &owner, &table, &comment],
    )
}

/// With its grants.
pub fn remove(id: i32) -> Result<()> {
    execute(
        "WITH grants AS (DELETE FROM cdc_internal.queue_grant WHERE queue_id = $1)
         DELETE FROM cdc_internal.queue WHERE id = $1",
        &[&id],
    )
}

pub fn switch(id: i32, is_enqueue_on: bool, is_dequeue_on: bool) -> Result<()> {
    execute(
        "UPDATE cdc_internal.queue SET is_enqueue_on = $2, is_dequeue_on = $3 WHERE id = $1",
        &[&id, &is_enqueue_on, &is_dequeue_on],
    )
}

pub fn consumers(queue: i32) -> Result<Vec<Consumer>> {
    read("SELECT * FROM cdc_internal.queue_consumer WHERE queue_id = $1 ORDER BY id", &[&queue])
}

/// Ignores the id. The consumer takes the place of one that has no name, and so its messages.
pub fn add_consumer(queue: i32, consumer: &Consumer) -> Result<()> {
    execute(
        "WITH renamed AS (
             UPDATE cdc_internal.queue_consumer SET name = $2, rule = $3, delivery = $4, client_user = $5
             WHERE queue_id = $1 AND name IS NULL RETURNING id)
         INSERT INTO cdc_internal.queue_consumer (queue_id, name, rule, delivery, client_user)
         SELECT $1, $2, $3, $4, $5 WHERE NOT EXISTS (TABLE renamed)",
        &[&queue, &consumer.name, &consumer.rule, &consumer.delivery, &consumer.client_user],
    )
}

/// With its messages.
pub fn remove_consumer(id: i32) -> Result<()> {
    execute(
        "WITH persistent AS (DELETE FROM cdc_internal.queue_message WHERE consumer_id = $1),
              buffered AS (DELETE FROM cdc_internal.buffered_message WHERE consumer_id = $1)
         DELETE FROM cdc_internal.queue_consumer WHERE id = $1",
        &[&id],
    )
}

pub fn grants(queue: i32) -> Result<Vec<Grant>> {
    read("SELECT * FROM cdc_internal.queue_grant WHERE queue_id = $1", &[&queue])
}

pub fn grant(queue: i32, grant: &Grant) -> Result<()> {
    execute(
        "INSERT INTO cdc_internal.queue_grant AS g VALUES ($1, $2, $3, $4)
         ON CONFLICT (queue_id, grantee, privilege) DO UPDATE SET is_grantable = g.is_grantable OR $4",
        &[&queue, &grant.grantee, &grant.privilege, &grant.is_grantable],
    )
}

pub fn revoke(queue: i32, grantee: Oid, privilege: Privilege) -> Result<()> {
    execute(
        "DELETE FROM cdc_internal.queue_grant WHERE queue_id = $1 AND grantee::oid = $2 AND privilege = $3",
        &[&queue, &grantee, &privilege],
    )
}

/// The buffered messages that one consumer of a queue, or any, has yet to take.
pub fn buffered_count(queue: i32, consumer: Option<i32>) -> Result<Option<i64>> {
    Ok(read(
        "SELECT count(DISTINCT position) FROM cdc_internal.buffered_message
         WHERE consumer_id IN (SELECT id FROM cdc_internal.queue_consumer WHERE queue_id = $1 AND id = coalesce($2, id))",
        &[&queue, &consumer],
    )?
    .pop())
}

/// The relation whose invalidation tells backends that a definition has changed.
pub fn bell() -> Option<Oid> {
    relation::find(relation::find_schema("cdc_internal")?, "queue")
}

/// Has every backend reload its definitions, the others once this transaction commits.
pub fn announce() {
    bell().into_iter().for_each(relation::invalidate);
}
