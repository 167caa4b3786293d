//! The upper limits on what a set keeps, and the subscriptions that they have overrun.

use super::{query, query_one, query_seeing};
use crate::pg::spi::{Sees, record};
use crate::pg::{Oid, Result, Timestamp};

record! {
    pub struct Limits {
        pub set_id: i32,
        pub set_name: String,
        /// The commit time up to which rows are past `max_age`.
        pub cutoff: Option<Timestamp>,
        /// In bytes.
        pub max_size: Option<i64>,
    }
}

/// Of the sets that have any.
pub fn all() -> Result<Vec<Limits>> {
    query(
        "SELECT id AS set_id, name AS set_name, now() - max_age AS cutoff, max_size
         FROM cdc_internal.change_set WHERE max_age IS NOT NULL OR max_size IS NOT NULL ORDER BY id",
        &[],
    )
}

/// `None` is no limit. Returns false for an interval that is not positive.
pub fn set_max_age(set: i32, interval: Option<&str>) -> Result<bool> {
    query_one(
        "UPDATE cdc_internal.change_set SET max_age = $2::interval WHERE id = $1
         RETURNING coalesce(now() - max_age < now(), true)",
        &[&set, &interval],
    )
}

/// `None` is no limit. Returns false for a size that is not positive.
pub fn set_max_size(set: i32, size: Option<&str>) -> Result<bool> {
    query_one(
        "UPDATE cdc_internal.change_set SET max_size = pg_size_bytes($2) WHERE id = $1
         RETURNING coalesce(max_size > 0, true)",
        &[&set, &size],
    )
}

record! {
    /// An active subscription that has lost rows.
    pub struct Overrun {
        pub subscription: String,
        /// One of the change tables that it has lost rows of, and the `cscn$` of the last of them.
        pub relation: Oid,
        pub through: i64,
    }
}

/// Also within a parallel query. Only a limit takes a table's purge past a subscription's `low`.
pub fn overrun(handle: i32) -> Result<Option<Overrun>> {
    let sql = "SELECT s.name AS subscription, t.relation, p.through
               FROM cdc_internal.subscription s JOIN cdc_internal.subscribed_table v USING (handle)
                    JOIN cdc_internal.purged p USING (table_id)
                    JOIN cdc_internal.change_table t ON t.id = v.table_id
               WHERE s.handle = $1 AND s.is_active AND s.low < p.through
               ORDER BY p.through DESC LIMIT 1";
    Ok(query_seeing(Sees::LatestWithinStatement, sql, &[&handle])?.pop())
}
