//! Captured tables: what we last saw of them, and what capture needs on them.

use serde::{Deserialize, Serialize};

use super::{execute, query, query_one, query_optional};
use crate::pg::relation::Relation;
use crate::pg::row::Column;
use crate::pg::spi::record;
use crate::pg::text::QualifiedName;
use crate::pg::types::Type;
use crate::pg::{Oid, Result, setting};

/// What decides the values in a source's column.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    pub number: i16,
    pub name: String,
    pub data_type: Type,
    /// The expression of a generated column, as the server stores it.
    pub generation: Option<String>,
}

/// The expressions of a table's generated columns, by column number.
fn generations(table: Oid) -> Result<Vec<(i16, String)>> {
    query(
        "SELECT a.attnum, pg_get_expr(d.adbin, d.adrelid)
         FROM pg_attribute a JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum)
         WHERE a.attrelid = $1 AND a.attgenerated <> ''",
        &[&table],
    )
}

/// The source's columns as they are.
pub fn present_definitions(source: Oid) -> Result<Vec<Definition>> {
    let generations = generations(source)?;
    let columns = Relation::open(source).map(|source| source.columns()).unwrap_or_default();
    let define = |column: Column| Definition {
        generation: generations
            .iter()
            .find(|(number, _)| *number == column.number)
            .map(|(_, text)| text.clone()),
        number: column.number,
        name: column.name,
        data_type: column.data_type,
    };
    Ok(columns.into_iter().map(define).collect())
}

pub fn all() -> Result<Vec<Oid>> {
    query("SELECT relation FROM cdc_internal.source ORDER BY 1", &[])
}

/// The tables of this database that a set captures now.
pub fn of_set(set: i32) -> Result<Vec<Oid>> {
    query("SELECT DISTINCT source FROM cdc_internal.reader WHERE set_id = $1 ORDER BY 1", &[&set])
}

record! {
    /// A set that captures a source now.
    pub struct Reader {
        pub set_id: i32,
        pub is_synchronous: bool,
        pub is_suspended: bool,
    }
}

pub fn readers(source: Oid) -> Result<Vec<Reader>> {
    query("SELECT * FROM cdc_internal.reader WHERE source = $1", &[&source])
}

/// The source's columns as they were last saved.
pub fn definitions(source: Oid) -> Result<Vec<Definition>> {
    let json: String =
        query_one("SELECT columns::text FROM cdc_internal.source WHERE relation = $1", &[&source])?;
    Ok(serde_json::from_str(&json)?)
}

pub fn save_definitions(source: Oid, columns: &[Definition]) -> Result<()> {
    execute(
        "INSERT INTO cdc_internal.source (relation, columns) VALUES ($1, $2::json)
         ON CONFLICT (relation) DO UPDATE SET columns = excluded.columns",
        &[&source, &serde_json::to_string(columns)?],
    )
}

/// Forgets a source that is no longer captured, or no longer there. Its change tables keep the
/// names by which a refresh can find its successor. One that this transaction made will not hear
/// of the drop from the log.
pub fn remove(source: Oid) -> Result<()> {
    execute(
        "WITH tables AS (
             UPDATE cdc_internal.change_table t
             SET is_source_dropped = true,
                 source = CASE WHEN created_by::text <> pg_current_xact_id()::text OR s.is_synchronous THEN source END,
                 (source_schema, source_name) = (
                     SELECT schema, name FROM cdc_internal.former_name WHERE source = $1 AND is_taken
                     UNION ALL SELECT t.source_schema, t.source_name LIMIT 1)
             FROM cdc_internal.change_set s WHERE s.id = t.set_id AND source = $1 RETURNING t.id),
         columns AS (
             UPDATE cdc_internal.change_column c SET last_name = known ->> 'name'
             FROM cdc_internal.source s, json_array_elements(s.columns) AS known
             WHERE s.relation = $1 AND c.table_id IN (TABLE tables) AND c.source_number = (known ->> 'number')::int2),
         loads AS (DELETE FROM cdc_internal.load WHERE table_id IN (TABLE tables) AND cscn IS NULL),
         captured AS (
             UPDATE cdc_internal.captured_table SET end_position = pg_current_wal_insert_lsn() WHERE source = $1 AND end_position IS NULL),
         members AS (DELETE FROM cdc_internal.source_member WHERE source = $1),
         names AS (DELETE FROM cdc_internal.former_name WHERE source = $1),
         served AS (DELETE FROM cdc_internal.served_table WHERE source = $1)
         DELETE FROM cdc_internal.source WHERE relation = $1",
        &[&source],
    )
}

/// The sources that have a name other than the one last saved.
pub fn renamed() -> Result<Vec<Oid>> {
    query(
        "SELECT DISTINCT c.oid
         FROM cdc_internal.change_table t
              JOIN pg_class c ON c.oid = t.source JOIN pg_namespace n ON n.oid = c.relnamespace
         WHERE NOT t.is_source_dropped AND (n.nspname, c.relname) <> (t.source_schema, t.source_name)",
        &[],
    )
}

/// Saves the source's new name, and remembers the old one in case another table takes it. Of the
/// names that none has taken, the latest hundred are kept.
pub fn save_name(source: Oid, name: &QualifiedName) -> Result<()> {
    execute(
        "WITH former AS (
             INSERT INTO cdc_internal.former_name (source, schema, name)
             SELECT DISTINCT source, source_schema, source_name FROM cdc_internal.change_table WHERE source = $1
             ON CONFLICT (source, schema, name) DO UPDATE SET given_up = excluded.given_up)
         UPDATE cdc_internal.change_table SET source_schema = $2, source_name = $3 WHERE source = $1",
        &[&source, &name.schema, &name.name],
    )?;
    execute(
        "DELETE FROM cdc_internal.former_name WHERE source = $1 AND (schema, name) IN (
             SELECT schema, name FROM cdc_internal.former_name WHERE source = $1 AND NOT is_taken
             ORDER BY given_up DESC OFFSET 100)",
        &[&source],
    )
}

/// The sources whose former name another table has taken since this was last asked.
pub fn take_displaced() -> Result<Vec<Oid>> {
    query(
        "WITH taken AS (
             UPDATE cdc_internal.former_name f SET is_taken = NOT f.is_taken
             WHERE f.is_taken <> EXISTS (
                 SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
                 WHERE n.nspname = f.schema AND c.relname = f.name AND c.relkind IN ('r', 'p') AND c.oid <> f.source)
             RETURNING source, is_taken)
         SELECT DISTINCT source FROM taken WHERE is_taken",
        &[],
    )
}

/// Starts a query with `tree`: the `$roots` and the partitions below them. It takes no locks.
macro_rules! tree {
    ($roots:literal, $condition:literal) => {
        concat!(
            "WITH RECURSIVE tree (relation) AS (
                 SELECT oid FROM pg_class WHERE oid = ANY (",
            $roots,
            ")
                 UNION SELECT c.oid FROM tree JOIN pg_inherits i ON i.inhparent = tree.relation
                                              JOIN pg_class c ON c.oid = i.inhrelid
                       WHERE c.relispartition AND ",
            $condition,
            ") "
        )
    };
}

/// The tables and everything below them.
pub fn trees(tables: &[Oid]) -> Result<Vec<Oid>> {
    query(concat!(tree!("$1", "true"), "TABLE tree"), &[&tables])
}

/// The source and the partitions that a query on it reads, in the order of their OIDs.
pub fn attached(source: Oid) -> Result<Vec<Oid>> {
    query(
        concat!(tree!("ARRAY[$1]", "NOT i.inhdetachpending"), "TABLE tree ORDER BY 1"),
        &[&source],
    )
}

pub fn parents(tables: &[Oid]) -> Result<Vec<Oid>> {
    query("SELECT inhparent FROM pg_inherits WHERE inhrelid = ANY ($1)", &[&tables])
}

/// The source and its partitions, as they were last saved.
pub fn members(source: Oid) -> Result<Vec<Oid>> {
    query("SELECT relation FROM cdc_internal.source_member WHERE source = $1", &[&source])
}

/// Saves the source's partitions as they are. Returns those that are new, and those that have left.
/// It is one statement because others may be changing other branches of the tree.
pub fn update_members(source: Oid) -> Result<(Vec<Oid>, Vec<Oid>)> {
    query_one(
        concat!(
            tree!("ARRAY[$1]", "true"),
            ", added AS (
                 INSERT INTO cdc_internal.source_member (source, relation)
                 SELECT $1, relation FROM tree
                 EXCEPT SELECT source, relation FROM cdc_internal.source_member WHERE source = $1
                 RETURNING relation),
             removed AS (
                 DELETE FROM cdc_internal.source_member
                 WHERE source = $1 AND relation NOT IN (SELECT relation FROM tree) RETURNING relation)
             SELECT ARRAY(TABLE added), ARRAY(TABLE removed)"
        ),
        &[&source],
    )
}

/// The sources that any of the tables, or a table right above one, belongs to.
pub fn containing(tables: &[Oid]) -> Result<Vec<Oid>> {
    query(
        "SELECT DISTINCT source FROM cdc_internal.source_member
         WHERE relation = ANY ($1 || ARRAY(SELECT inhparent FROM pg_inherits WHERE inhrelid = ANY ($1)))",
        &[&tables],
    )
}

/// The tables that have our triggers and no reader, as after a restore of the schema alone.
pub fn strays() -> Result<Vec<Oid>> {
    query("TABLE cdc_internal.stray_table", &[])
}

pub fn all_members() -> Result<Vec<Oid>> {
    query("SELECT DISTINCT relation FROM cdc_internal.source_member", &[])
}

record! {
    /// A table or partition as it is, and what its change tables need it to be.
    pub struct Footing {
        pub relation: Oid,
        pub owner: Oid,
        /// `pg_class`'s letters.
        pub kind: String,
        pub persistence: String,
        pub identity: String,
        /// The identity that it had before we made it FULL.
        pub former_identity: Option<String>,
        pub former_index: Option<String>,
        pub has_heirs: bool,
        /// Our triggers on it, and those of them that do not always fire.
        pub triggers: Vec<String>,
        pub idle_triggers: Vec<String>,
        pub needs_log: bool,
        pub needs_notes: bool,
        pub needs_triggers: bool,
        pub refuses_truncation: bool,
        /// Whether a set that has no slot for now must not miss any change to it.
        pub is_suspended: bool,
        /// Whether it belongs to a partitioned table that another server captures.
        pub is_served_in_parts: bool,
    }
}

/// `note_columns` are the control columns that need statement notes.
pub fn footings(tables: &[Oid], note_columns: &[String]) -> Result<Vec<Footing>> {
    query(
        "SELECT c.oid AS relation, c.relowner AS owner, c.relkind::text AS kind,
                c.relpersistence::text AS persistence, c.relreplident::text AS identity,
                f.identity AS former_identity,
                coalesce((SELECT relname FROM pg_class WHERE oid = f.index), f.index_name) AS former_index,
                c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid) AS has_heirs,
                EXISTS (SELECT FROM cdc_internal.source_member m JOIN cdc_internal.served_table USING (source)
                        JOIN pg_class root ON root.oid = source WHERE m.relation = c.oid AND root.relkind = 'p') AS is_served_in_parts,
                ours.*, needs.*
         FROM pg_class c LEFT JOIN cdc_internal.former_identity f ON f.relation = c.oid,
              LATERAL (
                  SELECT coalesce(array_agg(tgname), '{}') AS triggers,
                         coalesce(array_agg(tgname) FILTER (WHERE tgenabled <> 'A'), '{}') AS idle_triggers
                  FROM pg_trigger WHERE tgrelid = c.oid AND tgfoid = 'cdc_internal.on_trigger'::regproc) ours,
              LATERAL (
                  SELECT coalesce(bool_or(NOT is_synchronous), false) AS needs_log,
                         coalesce(bool_or(is_synchronous), false) AS needs_triggers,
                         coalesce(bool_or(vendor = 'sql_server'), false) AS refuses_truncation,
                         coalesce(bool_or(is_suspended), false) AS is_suspended,
                         coalesce(bool_or(NOT is_synchronous AND has_notes), false) AS needs_notes
                  FROM cdc_internal.source_member m, LATERAL (
                      SELECT is_synchronous, is_suspended, vendor, has_statement_attributes OR EXISTS (
                          SELECT FROM cdc_internal.change_column WHERE table_id = r.table_id AND name = ANY ($2)) AS has_notes
                      FROM cdc_internal.reader r WHERE r.source = m.source
                      UNION ALL SELECT false, NULL, NULL, needs_notes FROM cdc_internal.served_table WHERE source = m.source) readers
                  WHERE m.relation = c.oid) needs
         WHERE c.oid = ANY ($1) ORDER BY c.oid",
        &[&tables, &note_columns],
    )
}

/// Saves the table's replica identity, before we change it. An index can get another name, or from
/// REINDEX CONCURRENTLY another OID.
pub fn save_identity(table: Oid) -> Result<()> {
    execute(
        "INSERT INTO cdc_internal.former_identity (relation, identity, index, index_name)
         SELECT c.oid, c.relreplident, i.oid, i.relname
         FROM pg_class c LEFT JOIN pg_class i ON i.oid = (SELECT indexrelid FROM pg_index WHERE indrelid = $1 AND indisreplident)
         WHERE c.oid = $1 ON CONFLICT DO NOTHING",
        &[&table],
    )
}

pub fn forget_identities(tables: &[Oid]) -> Result<()> {
    execute("DELETE FROM cdc_internal.former_identity WHERE relation = ANY ($1)", &[&tables])
}

/// The publications with a column list for any table in `lineage`, or else all that have the first.
pub fn publications(lineage: &[Oid]) -> Result<Vec<String>> {
    query(
        "WITH listing AS (
             SELECT p.pubname FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid
             WHERE r.prrelid = ANY ($1) AND r.prattrs IS NOT NULL)
         SELECT pubname FROM listing
         UNION SELECT p.pubname FROM pg_publication p, pg_get_publication_tables(p.pubname::text) t
               WHERE t.relid = ANY ($1) AND NOT EXISTS (SELECT FROM listing)
         ORDER BY 1",
        &[&lineage],
    )
}

/// The columns of the table's primary key, or else of a unique index over columns that are NOT NULL.
pub const KEY_COLUMNS: &str = "SELECT key FROM pg_index, LATERAL (SELECT (indkey::int2[])[0:indnkeyatts - 1] AS key) k
         WHERE indrelid = $1 AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
           AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = $1 AND attnum = ANY (key) AND NOT attnotnull)
         ORDER BY indisprimary DESC, indexrelid LIMIT 1";

pub fn key_columns(table: Oid) -> Result<Option<Vec<i16>>> {
    query_optional(KEY_COLUMNS, &[&table])
}

pub const HAS_DEFERRABLE_KEY: &str =
    "SELECT EXISTS (SELECT FROM pg_index WHERE indrelid = $1 AND indisunique AND NOT indimmediate)";

/// Whether the source has had one at any time while it was captured.
pub fn had_deferrable_key(source: Oid) -> Result<bool> {
    query_one(
        "SELECT NOT EXISTS (SELECT FROM cdc_internal.source WHERE relation = $1 AND NOT had_deferrable_key)",
        &[&source],
    )
}

pub fn note_deferrable_key(source: Oid) -> Result<()> {
    match query_one(HAS_DEFERRABLE_KEY, &[&source])? && !had_deferrable_key(source)? {
        true => execute(
            "UPDATE cdc_internal.source SET had_deferrable_key = true WHERE relation = $1",
            &[&source],
        ),
        false => Ok(()),
    }
}

/// The value that a column has in the rows that are older than it, as text. `None` for NULL.
pub fn missing_value(table: Oid, column: i16) -> Result<Option<String>> {
    // A partitioned table has no rows, and so no such values.
    let sql = "SELECT max(array_to_string(own.attmissingval, ''))
               FROM cdc_internal.source_member m JOIN pg_attribute own ON own.attrelid = m.relation
                    JOIN pg_attribute a ON (a.attrelid, a.attname) = (m.source, own.attname)
               WHERE m.source = $1 AND a.attnum = $2";
    setting::with(&setting::FIXED_FORMATS, || query_one(sql, &[&table, &column]))
}

/// The relations that this transaction has changed, or has locked as if to.
pub fn written_here() -> Result<Vec<Oid>> {
    query(
        "SELECT relation FROM pg_locks
         WHERE pid = pg_backend_pid() AND locktype = 'relation' AND mode NOT IN ('AccessShareLock', 'RowShareLock')",
        &[],
    )
}

/// Whether this transaction has run a statement that changes the rows of any of the tables.
pub fn have_rows_changed_here(tables: &[Oid]) -> Result<bool> {
    query_one(
        "SELECT EXISTS (SELECT FROM pg_locks WHERE pid = pg_backend_pid() AND relation = ANY ($1) AND mode = 'RowExclusiveLock')",
        &[&tables],
    )
}

/// The tables that the DDL statement now ending has made or changed.
pub fn touched_tables() -> Result<Vec<Oid>> {
    query(
        "SELECT DISTINCT c.oid
         FROM pg_event_trigger_ddl_commands() e
              LEFT JOIN pg_trigger g ON e.classid = 'pg_trigger'::regclass AND g.oid = e.objid
              JOIN pg_class c ON c.oid = CASE e.classid WHEN 'pg_class'::regclass THEN e.objid ELSE g.tgrelid END
         WHERE c.relkind IN ('r', 'p', 'f') AND c.relpersistence <> 't'",
        &[],
    )
}

/// A trigger that the statement now ending has made, if it has one of our names or functions.
pub fn imitated_trigger() -> Result<Option<String>> {
    query_optional(
        "SELECT g.tgname FROM pg_event_trigger_ddl_commands() e JOIN pg_trigger g ON g.oid = e.objid
         WHERE e.classid = 'pg_trigger'::regclass AND (starts_with(g.tgname, 'cdc$') OR EXISTS (
             SELECT FROM pg_depend d JOIN pg_proc p ON d.refclassid = 'pg_proc'::regclass AND p.oid = d.refobjid
             WHERE (d.classid, d.objid) = (e.classid, e.objid) AND p.pronamespace = 'cdc_internal'::regnamespace))",
        &[],
    )
}

/// The table that the DDL statement is about to rewrite, and the server's reasons as bits.
pub fn rewritten_table() -> Result<(Oid, i32)> {
    query_one(
        "SELECT pg_event_trigger_table_rewrite_oid(), pg_event_trigger_table_rewrite_reason()",
        &[],
    )
}

record! {
    /// A relation that the DDL statement has dropped, or dropped a column or a trigger of.
    pub struct Dropped {
        pub relation: Oid,
        pub is_whole: bool,
        pub column: Option<String>,
    }
}

pub fn dropped() -> Result<Vec<Dropped>> {
    query(
        "SELECT objid AS relation, objsubid = 0 AS is_whole,
                CASE WHEN objsubid > 0 THEN address_names[3] END AS column
         FROM pg_event_trigger_dropped_objects() WHERE classid = 'pg_class'::regclass AND NOT is_temporary
         UNION ALL
         SELECT c.oid, false, NULL
         FROM pg_event_trigger_dropped_objects() d
              JOIN pg_namespace n ON n.nspname = d.address_names[1]
              JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = d.address_names[2]
         WHERE d.classid = 'pg_trigger'::regclass",
        &[],
    )
}
