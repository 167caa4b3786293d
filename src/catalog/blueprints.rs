//! The statements that make tables again in another database.

use super::{query, query_one};
use crate::pg::spi::record;
use crate::pg::{Oid, Result, setting};

record! {
    pub struct Piece {
        pub sql: String,
        /// A condition for the other database, before any of the statements has run there.
        pub is_needed: String,
        pub follows_load: bool,
    }
}

/// In the order in which they run: the tables with their partitions, keys, indexes, constraints,
/// owners and grants, what those need, and the types, sequences, routines and unlogged tables of
/// `schemas`. A propagation of `user`'s takes the tables in `replicated`.
pub fn of(tables: &[Oid], schemas: &[String], user: Oid, replicated: &[Oid]) -> Result<Vec<Piece>> {
    setting::with(&setting::FIXED_FORMATS, || {
        query(include_str!("blueprints.sql"), &[&tables, &schemas, &user, &replicated])
    })
}

/// For a table that has only columns.
pub fn bare_table(table: Oid) -> Result<String> {
    query_one(
        "SELECT format('CREATE %sTABLE %s (%s)', CASE relpersistence WHEN 'u' THEN 'UNLOGGED ' END, c.oid::regclass, (
                    SELECT string_agg(concat(quote_ident(attname), ' ', format_type(atttypid, atttypmod),
                                             ' COLLATE ' || nullif(attcollation, typcollation)::regcollation), ', ' ORDER BY attnum)
                    FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE attrelid = c.oid AND attnum > 0))
         FROM pg_class c WHERE c.oid = $1",
        &[&table],
    )
}

pub fn schemas() -> Result<Vec<String>> {
    query("SELECT nspname FROM pg_namespace", &[])
}

/// As SQL: those that the tables own or draw from, and those of `schemas`.
pub fn sequences(tables: &[Oid], schemas: &[String]) -> Result<Vec<String>> {
    query(
        "SELECT c.oid::regclass::text
         FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
         WHERE relkind = 'S' AND relpersistence <> 't'
           AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_class'::regclass, c.oid, 'e'))
           AND (nspname = ANY ($2) OR c.oid IN (
               SELECT objid FROM pg_depend WHERE (classid, refclassid) = ('pg_class'::regclass, 'pg_class'::regclass) AND refobjid = ANY ($1)
               UNION ALL
               SELECT refobjid FROM pg_depend JOIN pg_attrdef d ON (classid, objid) = ('pg_attrdef'::regclass, d.oid)
               WHERE refclassid = 'pg_class'::regclass AND adrelid = ANY ($1)))
         ORDER BY 1",
        &[&tables, &schemas],
    )
}
