//! Replay holds through random DDL: alone, behind a backlog, and between a transaction's changes.
//!
//! A column's name starts with the one that it was born with, which the change table keeps. Those
//! that start with `d` were added with the default 7, and are never NULL.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;

use pg_cdc_tests::Session;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::fixture::{Mode, SET, create_table, small_segments, start_with};
use super::property::run_rounds;

in_both_modes!(property_replay_holds_through_ddl);

const TYPES: [&str; 7] =
    ["smallint", "int", "bigint", "numeric", "varchar(6)", "varchar(20)", "text"];
const LAYOUTS: [&str; 2] = [
    "CREATE TABLE t (k int PRIMARY KEY, c0 int)",
    "CREATE TABLE t (k int PRIMARY KEY, c0 int) PARTITION BY RANGE (k);
     CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (40)",
];

static NAMES: AtomicU32 = AtomicU32::new(1);

fn columns(db: &mut Session) -> Vec<String> {
    db.rows("SELECT attname FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum > 1 AND NOT attisdropped")
}

fn original(column: &str) -> &str {
    column.split('_').next().unwrap()
}

fn dml(rng: &mut StdRng, columns: &[String]) -> String {
    let (low, value) = (rng.random_range(0..35), rng.random_range(0..999));
    let column = columns.choose(rng).unwrap();
    let high = low + 4;
    match rng.random_range(0..10) {
        0..4 => format!(
            "INSERT INTO t (k, {column}) SELECT k, {value} FROM generate_series({low}, {high}) k ON CONFLICT DO NOTHING"
        ),
        4..8 => format!(
            "UPDATE t SET {column} = {value} + k WHERE k BETWEEN {low} AND {high} OR k >= 40"
        ),
        _ => format!("DELETE FROM t WHERE k BETWEEN {low} AND {high}"),
    }
}

fn ddl(db: &mut Session, rng: &mut StdRng, columns: &[String], is_partitioned: bool) -> String {
    let (column, data_type) = (columns.choose(rng).unwrap(), TYPES.choose(rng).unwrap());
    let fresh = NAMES.fetch_add(1, Ordering::Relaxed);
    let is_attached = db.count("pg_class WHERE relname = 'high'") > 0;
    match rng.random_range(0..12) {
        0 | 1 if columns.len() < 8 => format!("ALTER TABLE t ADD c{fresh} {data_type}"),
        2 if columns.len() < 8 => format!("ALTER TABLE t ADD d{fresh} int NOT NULL DEFAULT 7"),
        3 | 4 if columns.len() > 1 => format!("ALTER TABLE t DROP {column}"),
        5 => format!("ALTER TABLE t RENAME {column} TO {}_{fresh}", original(column)),
        6 if column.starts_with('c') => format!("ALTER TABLE t ALTER {column} TYPE text"),
        7 | 8 if column.starts_with('c') => {
            format!(
                "ALTER TABLE t ALTER {column} TYPE {data_type} USING ({column}::int + {}) % 999",
                rng.random_range(0..2)
            )
        }
        9 if is_partitioned && is_attached => [
            "DROP TABLE high",
            "TRUNCATE high",
            "ALTER TABLE t DETACH PARTITION high; DROP TABLE high",
        ]
        .choose(rng)
        .unwrap()
        .to_string(),
        9 | 10 if is_partitioned && !is_attached => "CREATE TABLE high (LIKE t INCLUDING DEFAULTS);
             INSERT INTO high (k) VALUES (40), (41); ALTER TABLE t ATTACH PARTITION high DEFAULT"
            .to_owned(),
        _ => format!(
            "ALTER TABLE t RENAME TO t{fresh}; DELETE FROM t{fresh} WHERE k = 0; ALTER TABLE t{fresh} RENAME TO t"
        ),
    }
}

fn write(db: &mut Session, rng: &mut StdRng, is_partitioned: bool, transactions: u32) {
    for _ in 0..transactions {
        let has_ddl = rng.random_bool(0.3);
        db.run(&format!(
            "BEGIN; LOCK t IN {} MODE; SAVEPOINT s",
            if has_ddl { "ACCESS EXCLUSIVE" } else { "ROW EXCLUSIVE" }
        ));
        for _ in 0..rng.random_range(1..7) {
            let columns = columns(db);
            let sql = match rng.random_range(0..10) {
                0 => "SAVEPOINT s".to_owned(),
                1 => "ROLLBACK TO s".to_owned(),
                2..6 if has_ddl => ddl(db, rng, &columns, is_partitioned),
                _ => dml(rng, &columns),
            };
            if let Err(error) = db.try_run(&sql) {
                assert_eq!(
                    error.code().map(|code| code.code()),
                    Some("40P01"),
                    "{error:?}\nin: {sql}"
                );
                break;
            }
        }
        db.run(if rng.random_bool(0.9) { "COMMIT" } else { "ROLLBACK" });
    }
}

/// For each key, the values that are not NULL, by original column name.
type Rows = BTreeMap<String, BTreeMap<String, String>>;

/// The key and the values of each row that `from` names `r`, after the fields in `select`.
fn read(
    db: &mut Session,
    select: &str,
    from: &str,
) -> Vec<(String, String, BTreeMap<String, String>)> {
    let rows = db.query(&format!(
        "SELECT {select}, k, (SELECT string_agg(key || '=' || value, ' ') FROM jsonb_each_text(to_jsonb(r)) WHERE key ~ '^[cd][0-9]') FROM {from}"
    ));
    let read_row = |row: &postgres::SimpleQueryRow| {
        let text = |column| row.get::<usize>(column).unwrap_or_default().to_owned();
        let values = text(2);
        let pairs = values.split(' ').filter_map(|pair| pair.split_once('='));
        (
            text(0),
            text(1),
            pairs.map(|(name, value)| (original(name).to_owned(), value.to_owned())).collect(),
        )
    };
    rows.iter().map(read_row).collect()
}

fn advance(db: &mut Session, replica: &mut Rows) {
    db.run("BEGIN");
    db.extend_window("r");
    for (operation, key, values) in
        read(db, "operation$::text", "r_t r ORDER BY cscn$, rsid$, operation$ = 'UN'")
    {
        match operation.as_str() {
            "I" | "UN" => {
                assert!(replica.insert(key.clone(), values).is_none(), "key {key} comes twice")
            }
            "D" | "UO" | "UU" => {
                let known = replica.remove(&key).unwrap_or_else(|| panic!("key {key} is unknown"));
                for (column, value) in values {
                    assert_eq!(
                        value_in(&known, &column),
                        Some(value.as_str()),
                        "{column} of key {key}"
                    );
                }
            }
            "T" => replica.clear(),
            other => panic!("cannot replay operation {other}"),
        }
    }
    db.purge_window("r");
    db.run("COMMIT");
}

fn value_in<'a>(row: &'a BTreeMap<String, String>, column: &str) -> Option<&'a str> {
    row.get(column).map(String::as_str).or(column.starts_with('d').then_some("7"))
}

fn run_round(mode: Mode, seed: u64, transactions: u32) {
    let rng = &mut StdRng::seed_from_u64(seed);
    let server = small_segments()
        .setting("logical_decoding_work_mem", ["64kB", "64MB"].choose(rng).unwrap())
        .setting("deadlock_timeout", "20ms");
    let is_partitioned = seed % 2 == 1;
    let (cluster, mut db) = start_with(server, LAYOUTS[usize::from(is_partitioned)]);
    mode.create_set(&mut db, SET, "");
    db.run(&create_table("t_ct", "t", "on_content_change => 'refresh'"));
    db.run("SELECT cdc_subscribe.create_subscription('s', NULL, 'r', handles_markers => 'Y')");
    db.activate("r", &["t"]);

    let mut replica = Rows::new();
    thread::scope(|scope| {
        let writers = [(); 2].map(|()| {
            let (mut db, mut rng) = (cluster.connect(), StdRng::from_rng(rng));
            scope.spawn(move || write(&mut db, &mut rng, is_partitioned, transactions))
        });
        while writers.iter().any(|writer| !writer.is_finished()) {
            match rng.random_range(0..20) {
                0 => mode.with_backlog(&mut db, |db| write(db, rng, is_partitioned, 5)),
                1 | 2 => db.purge_set(SET),
                _ => advance(&mut db, &mut replica),
            }
        }
    });
    db.wait_for_capture(SET);
    advance(&mut db, &mut replica);

    let source: Rows =
        read(&mut db, "''", "t r").into_iter().map(|(_, key, values)| (key, values)).collect();
    assert_eq!(source.keys().collect::<Vec<_>>(), replica.keys().collect::<Vec<_>>());
    for column in columns(&mut db).iter().map(|column| original(column)) {
        for (key, row) in &source {
            assert_eq!(
                value_in(&replica[key], column),
                value_in(row, column),
                "{column} of key {key}"
            );
        }
    }
    assert!(db.count("cdc_monitor.ddl_history") > 0, "no DDL committed");
}

fn property_replay_holds_through_ddl(mode: Mode) {
    run_rounds(mode, run_round);
}
