//! A subscriber that keeps replicas of the sources in a schema of its name.
//!
//! A replica holds each row as JSON, so that it needs no DDL of its own.

use pg_cdc_tests::Session;
use pg_cdc_tests::pgbench::check_window;

use crate::SET;

/// The sources, with their keys.
pub const TABLES: [(&str, &str); 5] = [
    ("pgbench_accounts", "aid"),
    ("pgbench_tellers", "tid"),
    ("pgbench_branches", "bid"),
    ("pgbench_history", "hid"),
    ("orders", "part, id"),
];

/// What a source's row and its change row have in common: no control columns, no nulls, which a
/// column has before it is added and after it is dropped, and each column under its first name.
pub const IMAGE_FUNCTION: &str = "
    CREATE FUNCTION image(jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE RETURN (
        SELECT jsonb_object_agg(replace(key, '_renamed', ''), value) FROM jsonb_each($1)
        WHERE key NOT LIKE '%$' AND value <> 'null')";

fn source_rows(table: &str, key: &str) -> String {
    format!("SELECT ARRAY[{key}]::bigint[], image(to_jsonb(t)) FROM {table} t")
}

/// Subscribes and takes the starting copy, so the sources must be at rest.
pub fn create(db: &mut Session, name: &str) {
    db.run(&format!(
        "CREATE SCHEMA {name};
         SELECT cdc_subscribe.create_subscription('{SET}', NULL, '{name}', handles_markers => 'Y')"
    ));
    db.activate(name, &TABLES.map(|(table, _)| table));
    for (table, key) in TABLES {
        db.run(&format!(
            "CREATE TABLE {name}.{table} (key bigint[] PRIMARY KEY, image jsonb NOT NULL);
             INSERT INTO {name}.{table} {}",
            source_rows(table, key)
        ));
    }
}

/// Extends, loads and purges in one transaction.
pub fn load_window(db: &mut Session, name: &str) -> Result<(), postgres::Error> {
    db.try_run(&format!("BEGIN; SELECT cdc_subscribe.extend_window('{name}')"))?;
    check_window(db, name)?;
    for (table, key) in TABLES {
        let wrong = db.try_rows(&apply(name, table, key))?;
        assert!(wrong.is_empty(), "{name}.{table}: rsid$|operation$|before|replica: {wrong:#?}");
    }
    db.try_run(&format!("SELECT cdc_subscribe.purge_window('{name}'); COMMIT"))
}

/// A statement that applies the window, and returns the changes that do not start from the row as
/// it then was. An insert, and the second half of an update, must start from no row.
fn apply(name: &str, table: &str, key: &str) -> String {
    format!(
        "WITH change AS (
             SELECT ARRAY[{key}]::bigint[] AS key, rsid$, operation$,
                    CASE WHEN operation$ IN ('UO', 'D') THEN image(to_jsonb(v)) END AS before,
                    CASE WHEN operation$ IN ('UN', 'I') THEN image(to_jsonb(v)) END AS after
             FROM {name}_{table} v WHERE operation$ <> 'X'),
         step AS (
             SELECT *, lead(key) OVER replay IS NULL AS is_last,
                    CASE WHEN lag(key) OVER replay IS NOT NULL THEN lag(after) OVER replay
                         ELSE (SELECT image FROM {name}.{table} r WHERE r.key = change.key) END AS held
             FROM change WINDOW replay AS (PARTITION BY key ORDER BY rsid$, operation$ = 'UN')),
         deleted AS (
             DELETE FROM {name}.{table} r USING step
             WHERE r.key = step.key AND is_last AND after IS NULL),
         written AS (
             INSERT INTO {name}.{table} SELECT key, after FROM step WHERE is_last AND after IS NOT NULL
             ON CONFLICT (key) DO UPDATE SET image = excluded.image)
         SELECT rsid$, operation$, before, held FROM step WHERE before IS DISTINCT FROM held LIMIT 10"
    )
}

pub fn assert_replica(db: &mut Session, name: &str) {
    for (table, key) in TABLES {
        db.assert_same_rows(&source_rows(table, key), &format!("TABLE {name}.{table}"));
    }
}
