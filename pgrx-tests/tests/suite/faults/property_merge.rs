//! Targets kept by `merge_window` equal the source after every window, in all three forms.
//!
//! The source does not stand still, so a [`Replica`] of the same subscription stands in for it.

use pg_cdc_tests::Session;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::fixture::{Mode, SET};
use super::property::{Table, names, run_rounds, start_round, while_writing};
use super::replay::Replica;
use super::targets::{METHODS, SCHEMAS, assert_no_overlap, live_rows, merge};

in_both_modes!(property_targets_equal_the_source);

/// A subscription with the name of its method, and the targets that it feeds.
struct Warehouse<'a> {
    method: &'static str,
    keyed: Vec<&'a Table>,
    replica: Replica,
}

impl<'a> Warehouse<'a> {
    fn new(db: &mut Session, method: &'static str, tables: &'a [Table]) -> Self {
        let keyed: Vec<_> = tables.iter().filter(|table| !table.key.is_empty()).collect();
        let names = match method {
            "mirror" => names(tables),
            _ => keyed.iter().map(|table| table.name.as_str()).collect(),
        };
        Self { method, keyed, replica: Replica::new(db, method, &names) }
    }

    /// Starts the targets again from the source, whatever part of it the window has yet to show.
    fn seed(&mut self, db: &mut Session) {
        let method = self.method;
        db.run(&format!("DROP SCHEMA {method} CASCADE; CREATE SCHEMA {method}"));
        self.replica.advance_with(db, |db| db.run(&merge(method, method)));
        // The seed is ahead of that window, and so must not be of the next.
        db.wait_for_capture(SET);
    }

    fn merge_and_compare(&mut self, db: &mut Session, repeats: bool) {
        let method = self.method;
        self.replica.advance_with(db, |db| {
            db.run(&merge(method, method));
            if repeats {
                assert_eq!(db.int(&merge(method, method)), 0, "{method} was merged twice");
            }
        });
        self.replica.assert_equals_in(db, |table| live_rows(method, table));
        if method == "history" {
            self.keyed.iter().for_each(|table| assert_no_overlap(db, &table.name, table.key));
        }
    }
}

fn run_round(mode: Mode, seed: u64, transactions: u32) {
    let rng = &mut StdRng::seed_from_u64(seed);
    let (cluster, mut db, tables) = start_round(mode, rng);
    db.run(SCHEMAS);
    let mut warehouses = METHODS.map(|method| Warehouse::new(&mut db, method, &tables));

    // The targets are first seeded as the writers get going, and now and then again.
    let mut steps = 0;
    while_writing(&cluster, rng, &tables, transactions * 2, |rng| {
        let warehouse = &mut warehouses[steps % METHODS.len()];
        match rng.random_range(0..20) {
            choice if choice == 0 || steps < METHODS.len() => warehouse.seed(&mut db),
            1 => db.extend_window(warehouse.method),
            2 => db.purge_set(SET),
            _ => warehouse.merge_and_compare(&mut db, rng.random_bool(0.2)),
        }
        steps += 1;
    });
    db.wait_for_capture(SET);
    for warehouse in &mut warehouses {
        warehouse.merge_and_compare(&mut db, true);
        warehouse.replica.assert_equals(&mut db);
    }
    assert!(db.count("mirror.closed") > 0, "no transaction committed");
}

fn property_targets_equal_the_source(mode: Mode) {
    run_rounds(mode, run_round);
}
