//! Replay holds for random tables, concurrent transactions, extends and purges.
//!
//! `PG_CDC_TEST_SEED` repeats a run's tables and statements, though not their interleaving.
//! `PG_CDC_TEST_LONG=1` runs many more of them.

use std::{env, thread};

use pg_cdc_tests::{Cluster, Session};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::fixture::{Mode, SET, small_segments, start_with};
use super::replay::Replica;

in_both_modes!(property_replay_holds);

const WRITERS: usize = 3;
const KEYS: u32 = 60;

/// Each type, and an expression that makes a value of it from the integer `n`.
const TYPES: [(&str, &str); 16] = [
    ("bool", "n % 2 = 0"),
    ("smallint", "n"),
    ("bigint", "n * 4294967311"),
    ("float8", "CASE WHEN n % 9 = 0 THEN 'NaN' ELSE n / 7::float8 END"),
    ("numeric", "n / 7.0"),
    ("char(6)", "n"),
    ("text", "repeat('é', n % 200)"),
    ("text", "repeat(md5(n::text), n)"),
    ("bytea", "noise(n)"),
    ("timestamptz", "to_timestamp(n * 86400.5)"),
    ("interval", "make_interval(n, days => -n)"),
    ("uuid", "md5(n::text)"),
    ("jsonb", "jsonb_build_object('n', n)"),
    ("int[]", "array_fill(n, ARRAY[n % 3, 2], ARRAY[-1, 4])"),
    ("int4range", "int4range(n, n + n % 3)"),
    ("mood", "(enum_range(NULL::mood))[n % 2 + 1]"),
];

/// Every transaction starts in `opened` and ends in `closed`, which shows if a window splits one.
const SCHEMA: &str = "
    CREATE TABLE opened (n int);
    CREATE TABLE closed (n int);
    CREATE TYPE mood AS ENUM ('sad', 'glad');
    CREATE FUNCTION noise(n int) RETURNS bytea RETURN (
        SELECT string_agg(sha256(int4send(n + i)), '') FROM generate_series(0, n % 150) i)";

/// A table with the columns `k`, `label` and, of random types, `c0` and onwards.
pub struct Table {
    pub name: String,
    /// The columns of the primary key, if there is one.
    pub key: &'static str,
    is_deferrable: bool,
    types: Vec<(&'static str, &'static str)>,
}

impl Table {
    fn create(db: &mut Session, rng: &mut StdRng, name: String, is_deferrable: bool) -> Self {
        let width = rng.random_range(1..8);
        let table = Self {
            key: ["", "k", "label, k"][usize::from(is_deferrable)..].choose(rng).unwrap(),
            is_deferrable,
            types: (0..width).map(|_| *TYPES.choose(rng).unwrap()).collect(),
            name,
        };
        let Self { name, key, types, .. } = &table;
        let columns = types.iter().enumerate();
        let mut columns: Vec<_> = columns.map(|(i, (ty, _))| format!("c{i} {ty}")).collect();
        columns.splice(0..0, ["k int NOT NULL", "label text NOT NULL"].map(String::from));
        let mut with_gap = columns.clone();
        with_gap.insert(rng.random_range(0..columns.len()), "gone int".to_owned());

        let layouts: [(&str, &[&str]); 3] = [
            ("", &[]),
            (
                "PARTITION BY RANGE (k)",
                &["FOR VALUES FROM (0) TO (20)", "FOR VALUES FROM (20) TO (40)", "DEFAULT"],
            ),
            (
                "PARTITION BY HASH (k)",
                &[
                    "FOR VALUES WITH (MODULUS 2, REMAINDER 0)",
                    "FOR VALUES WITH (MODULUS 2, REMAINDER 1)",
                ],
            ),
        ];
        let (partition_by, bounds) = layouts.choose(rng).unwrap();
        let mut sql = format!(
            "CREATE TABLE {name} ({}) {partition_by}; ALTER TABLE {name} DROP gone;",
            with_gap.join(", ")
        );
        for (i, bound) in bounds.iter().enumerate() {
            let shift = rng.random_range(0..columns.len());
            columns.rotate_left(shift);
            sql += &format!(
                "CREATE TABLE {name}_{i} ({});
                 ALTER TABLE {name} ATTACH PARTITION {name}_{i} {bound};",
                columns.join(", ")
            );
        }
        if !key.is_empty() {
            let timing = if is_deferrable { "DEFERRABLE" } else { "" };
            sql += &format!("ALTER TABLE {name} ADD PRIMARY KEY ({key}) {timing}");
        }
        println!("{sql}");
        db.run(&sql);
        db.run(&table.insert(rng));
        table
    }

    /// A value for a column, which varies with `k` and is sometimes null.
    fn value(&self, rng: &mut StdRng, column: usize) -> String {
        let (ty, expression) = self.types[column];
        let salt = rng.random_range(0..500);
        format!("(SELECT ({expression})::{ty} FROM (SELECT k + {salt} AS n) s WHERE n % 5 > 0)")
    }

    fn insert(&self, rng: &mut StdRng) -> String {
        let values: Vec<_> = (0..self.types.len()).map(|i| self.value(rng, i)).collect();
        let (low, high) = key_range(rng);
        let conflict = if self.is_deferrable {
            // ON CONFLICT refuses such a key.
            format!("WHERE k NOT IN (SELECT k FROM {})", self.name)
        } else if self.key.is_empty() || rng.random() {
            "ON CONFLICT DO NOTHING".to_owned()
        } else {
            format!("ON CONFLICT ({}) DO UPDATE SET c0 = excluded.c0", self.key)
        };
        format!(
            "INSERT INTO {} SELECT k, 'row ' || k % 3, {} FROM generate_series({low}, {high}) k
             {conflict}",
            self.name,
            values.join(", ")
        )
    }

    fn statement(&self, rng: &mut StdRng) -> String {
        let name = &self.name;
        let (low, high) = key_range(rng);
        let rows = format!("WHERE k BETWEEN {low} AND {high}");
        match rng.random_range(0..100) {
            0..35 => self.insert(rng),
            35..50 if self.is_deferrable => {
                format!("UPDATE {name} SET k = {low} + {high} - k {rows}")
            }
            // The new row comes while the old one still has the key.
            50..55 if self.is_deferrable => format!(
                "SET CONSTRAINTS ALL DEFERRED;
                 INSERT INTO {name} (k, label) SELECT k, label FROM {name} {rows} AND c0 IS NOT NULL;
                 DELETE FROM {name} {rows} AND c0 IS NOT NULL;
                 SET CONSTRAINTS ALL IMMEDIATE"
            ),
            35..65 => {
                let column = rng.random_range(0..self.types.len());
                let value = self.value(rng, column);
                format!("UPDATE {name} SET c{column} = {value} {rows}")
            }
            65..78 => {
                let shift = rng.random_range(1..KEYS);
                format!("UPDATE {name} SET k = (k + {shift}) % {KEYS} {rows}")
            }
            78..99 => format!("DELETE FROM {name} {rows}"),
            _ => format!("TRUNCATE {name}"),
        }
    }
}

fn key_range(rng: &mut StdRng) -> (u32, u32) {
    let low = rng.random_range(0..KEYS);
    (low, low + rng.random_range(0..12))
}

/// The statements of a transaction, short of its end.
fn transaction(rng: &mut StdRng, tables: &[Table]) -> String {
    let mut statements = vec!["BEGIN; INSERT INTO opened VALUES (1)".to_owned()];
    let mut depth = 0;
    for _ in 0..rng.random_range(1..12) {
        statements.push(match rng.random_range(0..10) {
            0 | 1 => {
                depth += 1;
                "SAVEPOINT s".to_owned()
            }
            2 | 3 if depth > 0 => "ROLLBACK TO s".to_owned(),
            4 if depth > 0 => {
                depth -= 1;
                "RELEASE s".to_owned()
            }
            _ => tables.choose(rng).unwrap().statement(rng),
        });
    }
    statements.push("INSERT INTO closed VALUES (1)".to_owned());
    statements.join(";\n")
}

fn write(db: &mut Session, rng: &mut StdRng, tables: &[Table], transactions: u32) {
    // A duplicate key, a row that has moved, and a deadlock.
    const COLLISIONS: [&str; 3] = ["23505", "40001", "40P01"];
    for _ in 0..transactions {
        let sql = transaction(rng, tables);
        let end = if rng.random_bool(0.9) { "COMMIT" } else { "ROLLBACK" };
        if let Err(error) = db.try_run(&sql) {
            let collided = error.code().is_some_and(|code| COLLISIONS.contains(&code.code()));
            assert!(collided, "{error:?}\nin: {sql}");
        }
        db.run(end);
    }
}

/// Starts a cluster with random tables, and captures those that [`names`] lists.
pub fn start_round(mode: Mode, rng: &mut StdRng) -> (Cluster, Session, [Table; 4]) {
    let server = small_segments()
        .setting("logical_decoding_work_mem", ["64kB", "64MB"].choose(rng).unwrap())
        .setting("deadlock_timeout", "20ms");
    let (cluster, mut db) = start_with(server, SCHEMA);
    let tables = [0, 1, 2, 3].map(|i| Table::create(&mut db, rng, format!("t{i}"), i == 3));
    mode.capture(&mut db, &names(&tables));
    (cluster, db, tables)
}

/// The names of all the tables that writers change.
pub fn names(tables: &[Table]) -> Vec<&str> {
    let names = tables.iter().map(|table| table.name.as_str());
    ["opened", "closed"].into_iter().chain(names).collect()
}

/// Repeats `step` until each writer has run so many transactions.
pub fn while_writing(
    cluster: &Cluster,
    rng: &mut StdRng,
    tables: &[Table],
    transactions: u32,
    mut step: impl FnMut(&mut StdRng),
) {
    thread::scope(|scope| {
        let writers = [(); WRITERS].map(|()| {
            let (mut db, mut rng) = (cluster.connect(), StdRng::from_rng(rng));
            scope.spawn(move || write(&mut db, &mut rng, tables, transactions))
        });
        while writers.iter().any(|writer| !writer.is_finished()) {
            step(rng);
        }
    });
}

fn run_round(mode: Mode, seed: u64, transactions: u32) {
    let rng = &mut StdRng::seed_from_u64(seed);
    let (cluster, mut db, tables) = start_round(mode, rng);
    let subscriptions = ["a", "b"];
    let mut replicas = subscriptions.map(|name| Replica::new(&mut db, name, &names(&tables)));

    while_writing(&cluster, rng, &tables, transactions, |rng| {
        // One subscriber lags behind the other.
        let chosen = usize::from(rng.random_bool(0.2));
        match rng.random_range(0..4) {
            0 => db.extend_window(subscriptions[chosen]),
            1 => db.purge_set(SET),
            _ => {
                let replica = &mut replicas[chosen];
                replica.advance(&mut db);
                assert_eq!(replica.count("opened"), replica.count("closed"));
            }
        }
    });
    for replica in &mut replicas {
        replica.assert_replays(&mut db);
        assert!(replica.count("closed") > 0, "no transaction committed");
        db.purge_set(SET);
    }
}

fn property_replay_holds(mode: Mode) {
    run_rounds(mode, run_round);
}

/// Calls `run_round` with each seed, and the number of transactions for each writer.
pub fn run_rounds(mode: Mode, run_round: fn(Mode, u64, u32)) {
    let seed = env::var("PG_CDC_TEST_SEED");
    let seed: u64 = seed.map_or_else(|_| rand::random(), |seed| seed.parse().expect("a number"));
    let is_long = env::var("PG_CDC_TEST_LONG").is_ok_and(|value| value == "1");
    let (rounds, transactions) = if is_long { (40, 500) } else { (2, 60) };
    for round in 0..rounds {
        let seed = seed.wrapping_add(round);
        println!("PG_CDC_TEST_SEED={seed}");
        run_round(mode, seed, transactions);
    }
}
