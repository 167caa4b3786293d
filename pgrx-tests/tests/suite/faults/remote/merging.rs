//! Targets on a staging server are seeded from the source, and then kept from windows.

use pg_cdc_tests::Session;

use super::Pair;
use crate::faults::fixture::{SET, TABLE_T, add_user};
use crate::faults::targets::{METHODS, SCHEMAS, live_rows, merge, subscribe_with, window_of};

fn start(options: &str) -> Pair {
    let mut pair = Pair::start(&format!("{TABLE_T}; INSERT INTO t VALUES (1, 'a'), (2, NULL)"));
    pair.db.run(SCHEMAS);
    pair.db.publish(SET, "t");
    pair.db.enable_set(SET);
    subscribe_with(&mut pair.db, options);
    pair
}

#[track_caller]
fn assert_merges(db: &mut Session, expected: &[&str]) {
    for method in METHODS {
        db.run(&merge("r", method));
        let rows = db.rows(&format!("SELECT id, v FROM {} ORDER BY id", live_rows(method, "t")));
        assert_eq!(rows, expected, "{method}");
    }
}

#[test]
fn a_remote_seed_has_no_gap_and_no_double() {
    let mut pair = start("column_list => NULL");
    pair.source.run("UPDATE t SET v = 'in the window' WHERE id = 1");
    window_of(&mut pair.db, &[]);
    pair.source.run("UPDATE t SET v = 'beyond it' WHERE id = 1");
    assert_merges(&mut pair.db, &["1|beyond it", "2|NULL"]);

    pair.source.run("INSERT INTO t VALUES (3, 'c'); DELETE FROM t WHERE id = 2");
    window_of(&mut pair.db, &[]);
    assert_merges(&mut pair.db, &["1|beyond it", "3|c"]);
    assert_eq!(pair.db.count("history.t"), 3);
}

#[test]
fn a_filter_applies_to_a_remote_seed() {
    let mut pair = start("row_filter => 'v IS NOT NULL'");
    assert_merges(&mut pair.db, &["1|a"]);
    pair.source.run("UPDATE t SET v = CASE id WHEN 2 THEN 'b' END");
    window_of(&mut pair.db, &[]);
    assert_merges(&mut pair.db, &["2|b"]);
}

#[test]
fn only_the_publisher_seeds_from_a_remote_source() {
    let mut pair = start("column_list => NULL");
    let mut sue = add_user(&pair.staging, "sue");
    pair.db.run("GRANT SELECT ON t_ct TO sue; GRANT ALL ON SCHEMA mirror TO sue");
    sue.subscribe("hers", SET, &["t"]);
    sue.error(&merge("hers", "mirror")).assert_code("42501");
    assert_eq!(pair.db.value("SELECT to_regclass('mirror.t')"), "NULL");
}

#[test]
fn a_remote_sources_new_key_needs_a_reseed() {
    let mut pair = start("net_view => 'net'");
    assert_merges(&mut pair.db, &["1|a", "2|NULL"]);
    pair.source.run("UPDATE t SET v = 'b' WHERE id = 2");
    pair.source
        .run("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (v); UPDATE t SET id = 1");
    window_of(&mut pair.db, &[]);
    pair.db.error("TABLE net").assert_code("55000");
    for method in METHODS {
        pair.db.error(&merge("r", method)).assert_code("55000").assert_hint("reseed");
        pair.db
            .run(&format!("SELECT cdc_subscribe.merge_window('r', '{method}', '{method}', 'Y')"));
    }
    pair.source.run("DELETE FROM t WHERE v = 'a'");
    window_of(&mut pair.db, &[]);
    assert_merges(&mut pair.db, &["1|b"]);
    assert_eq!(pair.db.changes("net", "v"), ["D|a"]);
}
