//! Whatever happens to tracked tables, a load is right or says what to do, and that then works.

mod columns;
mod keys;
mod locks;
mod names;
mod past;

use pg_cdc_tests::{Cluster, Session};

use super::fixture::start;
use super::targets::{METHODS, SCHEMAS, live_rows};

/// The schema `s`, tracked as `dw`, with targets for some methods.
struct Warehouse {
    db: Session,
    methods: &'static [&'static str],
    cluster: Cluster,
}

const MIRROR: &[&str] = &["mirror"];
const TRACK: &str = "SELECT cdc_publish.track_schema('dw', 's')";
const LOAD: &str = "SELECT cdc_subscribe.load_window('dw', 'mirror')";
const TABLE_T: &str =
    "CREATE TABLE s.t (id int PRIMARY KEY, v text); INSERT INTO s.t VALUES (1, 'a'), (2, 'b')";

fn merge(method: &str, reseed: char) -> String {
    format!("SELECT cdc_subscribe.merge_window('dw', '{method}', '{method}', '{reseed}')")
}

impl Warehouse {
    fn tracking(schema: &str, methods: &'static [&'static str]) -> Self {
        let (cluster, mut db) = start(&format!("{SCHEMAS}; CREATE SCHEMA s; {schema}"));
        db.run(TRACK);
        Self { db, methods, cluster }
    }

    fn loaded(schema: &str, methods: &'static [&'static str]) -> Self {
        let mut warehouse = Self::tracking(schema, methods);
        warehouse.load(&[]);
        warehouse
    }

    fn of_all_methods(schema: &str) -> Self {
        Self::loaded(schema, &METHODS)
    }

    /// Runs transactions, and makes their changes the whole window.
    #[track_caller]
    fn window_of(&mut self, transactions: &[&str]) {
        self.db.purge_window("dw");
        transactions.iter().for_each(|transaction| self.db.run(transaction));
        self.db.wait_for_capture("dw");
        self.db.extend_window("dw");
    }

    #[track_caller]
    fn load(&mut self, transactions: &[&str]) {
        self.window_of(transactions);
        for method in self.methods {
            self.db.run(&merge(method, 'N'));
        }
    }

    /// The same for a window that must ask for a reseed.
    #[track_caller]
    fn reseed(&mut self, transactions: &[&str]) {
        self.window_of(transactions);
        for method in self.methods {
            self.db.error(&merge(method, 'N')).assert_code("55000").assert_hint("reseed");
            self.db.run(&merge(method, 'Y'));
        }
    }

    #[track_caller]
    fn assert_equal(&mut self, table: &str, columns: &str) {
        for method in self.methods {
            self.db.assert_same_rows(
                &format!("SELECT {columns} FROM s.{table}"),
                &format!("SELECT {columns} FROM {}", live_rows(method, table)),
            );
        }
    }
}
