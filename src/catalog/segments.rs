//! The partitions of change tables.

use super::{execute, query, query_one};
use crate::pg::spi::record;
use crate::pg::{Oid, Result, Timestamp};

record! {
    #[derive(Clone, Copy)]
    pub struct Segment {
        pub relation: Oid,
        /// Counts the table's segments from 1.
        pub number: i32,
        /// It holds the rows with `after < cscn$ <= through`.
        pub after: i64,
        /// `None` for the last segment, the tail, which all new rows go to.
        pub through: Option<i64>,
    }
}

/// Oldest first.
pub fn of(table: i32) -> Result<Vec<Segment>> {
    query("SELECT * FROM cdc_internal.segment WHERE table_id = $1 ORDER BY number", &[&table])
}

pub fn tail(table: i32) -> Result<Segment> {
    query_one(
        "SELECT * FROM cdc_internal.segment WHERE table_id = $1 AND through IS NULL",
        &[&table],
    )
}

/// Each table, and the relation of its tail.
pub fn tails(tables: &[i32]) -> Result<Vec<(i32, Oid)>> {
    query(
        "SELECT table_id, relation FROM cdc_internal.segment WHERE table_id = ANY ($1) AND through IS NULL",
        &[&tables],
    )
}

/// Adds a tail, and closes the one before it.
pub fn add(table: i32, segment: &Segment) -> Result<()> {
    execute(
        "WITH closed AS (
             UPDATE cdc_internal.segment
             SET through = $4, closed = greatest(clock_timestamp(), (
                 SELECT complete_at FROM cdc_internal.progress JOIN cdc_internal.change_table t USING (set_id) WHERE t.id = $1))
             WHERE table_id = $1 AND through IS NULL)
         INSERT INTO cdc_internal.segment (table_id, relation, number, after) VALUES ($1, $2, $3, $4)",
        &[&table, &segment.relation, &segment.number, &segment.after],
    )
}

/// Tells the planner what ANALYZE would in time: that a new segment's rows are in order of `column`.
/// Without that it expects nothing of a block-range index, and reads the segment for every window.
pub fn declare_order(segment: Oid, column: &str) -> Result<()> {
    const STATISTIC_KIND_CORRELATION: i16 = 3;
    execute(
        "INSERT INTO pg_statistic
             (starelid, staattnum, stainherit, stanullfrac, stawidth, stadistinct, stanumbers1,
              stakind1, stakind2, stakind3, stakind4, stakind5, staop1, staop2, staop3, staop4, staop5,
              stacoll1, stacoll2, stacoll3, stacoll4, stacoll5)
         SELECT attrelid, attnum, false, 0, attlen, 0, '{1}',
                $2, 0, 0, 0, 0, format('<(%1$s, %1$s)', atttypid::regtype)::regoperator, 0, 0, 0, 0, 0, 0, 0, 0, 0
         FROM pg_attribute WHERE attrelid = $1 AND attname = $3",
        &[&segment, &STATISTIC_KIND_CORRELATION, &column],
    )
}

/// None of a closed segment's rows committed later, even by a remote source's clock.
pub fn closed(segment: &Segment) -> Result<Timestamp> {
    query_one("SELECT closed FROM cdc_internal.segment WHERE relation = $1", &[&segment.relation])
}

pub fn remove(segment: &Segment) -> Result<()> {
    execute("DELETE FROM cdc_internal.segment WHERE relation = $1", &[&segment.relation])
}

/// Whether the table's partitions are exactly its segments, and all of them are logged heaps.
pub fn are_intact(table: i32, parent: Oid) -> Result<bool> {
    query_one(
        "SELECT ARRAY(SELECT relation::oid FROM cdc_internal.segment WHERE table_id = $1 ORDER BY 1)
              = ARRAY(SELECT CASE WHEN c.relpersistence = 'p' AND NOT i.inhdetachpending THEN c.oid END
                      FROM pg_inherits i JOIN pg_class c ON c.oid = i.inhrelid
                      WHERE i.inhparent = $2 ORDER BY 1)",
        &[&table, &parent],
    )
}

record! {
    /// A privilege on a relation or on one of its columns, which someone other than its owner has.
    pub struct Grant {
        /// As SQL.
        pub grantee: String,
        pub privilege: String,
        pub column: Option<String>,
        pub is_grantable: bool,
    }
}

pub fn grants(relation: Oid) -> Result<Vec<Grant>> {
    query(
        "SELECT CASE g.grantee WHEN 0 THEN 'PUBLIC' ELSE g.grantee::regrole::text END AS grantee,
                g.privilege_type AS privilege, list.attname AS column, g.is_grantable
         FROM pg_class c,
              LATERAL (SELECT NULL::name AS attname, c.relacl AS acl
                       UNION ALL SELECT attname, attacl FROM pg_attribute WHERE attrelid = c.oid) list,
              aclexplode(list.acl) g
         WHERE c.oid = $1 AND g.grantee <> c.relowner",
        &[&relation],
    )
}
