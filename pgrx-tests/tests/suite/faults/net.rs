//! A net view has one row for each key that the window changed.

use pg_cdc_tests::{Cluster, Session};

use super::fixture::{Mode, TABLE_T, column_names, start};
use super::targets::{create_subscription, subscribe_to_t, subscribe_with, window_of};

in_both_modes!(
    each_key_has_its_last_image,
    keys_that_change_or_are_swapped,
    a_truncation_hides_what_came_before,
    the_last_x_row_passes,
    a_key_of_several_columns,
    a_filter_applies_before_netting,
    a_net_view_follows_the_source_and_goes_with_its_subscription,
);

const NET: &str = "net_view => 'net'";

fn start_net(mode: Mode, options: &str) -> (Cluster, Session) {
    let (cluster, mut db) = start(
        "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED, v text);
         INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c'), (4, 'd')",
    );
    mode.capture(&mut db, &["t"]);
    subscribe_with(&mut db, options);
    (cluster, db)
}

#[track_caller]
fn net_of(db: &mut Session, transactions: &[&str]) -> Vec<String> {
    window_of(db, transactions);
    db.rows("SELECT operation$::text, id, v FROM net ORDER BY id NULLS FIRST, 1")
}

fn each_key_has_its_last_image(mode: Mode) {
    let (_cluster, mut db) = start_net(mode, NET);
    assert_eq!(column_names(&mut db, "net"), column_names(&mut db, "r_t"));
    let transactions = [
        "UPDATE t SET v = v || '1' WHERE id < 3; INSERT INTO t VALUES (5, 'e'), (6, 'f')",
        "UPDATE t SET v = v || '2' WHERE id IN (1, 5); DELETE FROM t WHERE id IN (2, 3, 6)",
        "INSERT INTO t VALUES (3, NULL)",
    ];
    assert_eq!(net_of(&mut db, &transactions), ["UN|1|a12", "D|2|b1", "UN|3|NULL", "I|5|e2"]);
    assert_eq!(net_of(&mut db, &["DELETE FROM t WHERE id = 5"]), ["D|5|e2"]);
    assert!(net_of(&mut db, &[]).is_empty());
}

fn keys_that_change_or_are_swapped(mode: Mode) {
    let (_cluster, mut db) = start_net(mode, NET);
    for (transaction, expected) in [
        ("UPDATE t SET id = 3 - id WHERE id < 3", &["UN|1|b", "UN|2|a"][..]),
        ("UPDATE t SET id = 8 WHERE id = 4; UPDATE t SET id = 9 WHERE id = 8", &["D|4|d", "I|9|d"]),
        ("UPDATE t SET id = id + 1 WHERE id < 4", &["D|1|b", "UN|2|b", "UN|3|a", "I|4|c"]),
        ("INSERT INTO t VALUES (9, 'new'); DELETE FROM t WHERE v = 'd'", &["UN|9|new"]),
        // The row that stays is not the last to have come.
        (
            "INSERT INTO t VALUES (7, 'stays'), (7, 'goes'); DELETE FROM t WHERE v = 'goes'",
            &["I|7|stays"],
        ),
    ] {
        assert_eq!(net_of(&mut db, &[transaction]), expected, "{transaction}");
    }

    // A row passes through a key whose own row is never touched.
    let rows = net_of(&mut db, &["INSERT INTO t VALUES (2, 'x'); DELETE FROM t WHERE v = 'x'"]);
    assert!(rows.is_empty(), "{rows:?}");
}

fn a_truncation_hides_what_came_before(mode: Mode) {
    let (_cluster, mut db) = start_net(mode, NET);
    let transactions = [
        "UPDATE t SET v = 'x'",
        "TRUNCATE t",
        "INSERT INTO t VALUES (7, 'g')",
        "TRUNCATE t; INSERT INTO t VALUES (1, 'y'), (8, 'h')",
        "UPDATE t SET v = 'z' WHERE id = 1",
    ];
    assert_eq!(net_of(&mut db, &transactions), ["T|NULL|NULL", "I|1|z", "I|8|h"]);
}

fn the_last_x_row_passes(mode: Mode) {
    let (_cluster, mut db) = start_net(mode, NET);
    let rewrite = "ALTER TABLE t ALTER v TYPE text USING v || '!'";
    let rows = net_of(&mut db, &[rewrite, "INSERT INTO t VALUES (5, 'e')", rewrite]);
    assert_eq!(rows, ["X|NULL|NULL", "I|5|e"]);
    db.assert_same_rows(
        "SELECT max(rsid$) FROM r_t WHERE operation$ = 'X'",
        "SELECT rsid$ FROM net WHERE operation$ = 'X'",
    );
}

/// A number is the same key whatever its scale.
fn a_key_of_several_columns(mode: Mode) {
    let (_cluster, mut db) =
        start("CREATE TABLE t (v text, n int, id numeric, PRIMARY KEY (id, v))");
    mode.capture(&mut db, &["t"]);
    subscribe_with(&mut db, NET);
    let rows = net_of(
        &mut db,
        &[
            "INSERT INTO t VALUES ('a', 0, 1.0), ('b', 0, 2), ('a', 0, 2)",
            "DELETE FROM t WHERE (id, v) = (2, 'a')",
        ],
    );
    assert_eq!(rows, ["I|1.0|a", "I|2|b"]);
    assert_eq!(net_of(&mut db, &["UPDATE t SET id = 1.00 WHERE id = 1"]), ["UN|1.00|a"]);
}

fn a_filter_applies_before_netting(mode: Mode) {
    let (_cluster, mut db) = start_net(mode, "net_view => 'net', row_filter => $$v < 'c'$$");
    let transactions = [
        "UPDATE t SET v = 'z' WHERE id < 3; UPDATE t SET v = 'a' WHERE id > 2",
        "UPDATE t SET v = 'bb' WHERE id = 2; UPDATE t SET v = 'z' WHERE id = 4",
    ];
    assert_eq!(net_of(&mut db, &transactions), ["D|1|a", "UN|2|bb", "I|3|a"]);
}

fn a_net_view_follows_the_source_and_goes_with_its_subscription(mode: Mode) {
    let (_cluster, mut db) = start_net(mode, NET);
    window_of(
        &mut db,
        &[
            "INSERT INTO t VALUES (5)",
            "ALTER TABLE t ADD w int, ALTER id TYPE bigint",
            "INSERT INTO t VALUES (5000000000, 'e', 1); DELETE FROM t WHERE id = 5",
        ],
    );
    assert_eq!(db.changes("net", "id, w"), ["I|5000000000|1"]);
    db.run("SELECT cdc_subscribe.drop_subscription('r')");
    assert_eq!(db.value("SELECT to_regclass('net')"), "NULL");
}

#[test]
fn a_net_view_needs_a_key_among_its_columns() {
    for (schema, columns) in [(TABLE_T, "'v'"), ("CREATE TABLE t (id int, v text)", "NULL")] {
        let (_cluster, mut db) = start(schema);
        Mode::Synchronous.capture(&mut db, &["t"]);
        db.run(&create_subscription("r"));
        db.error(&subscribe_to_t(&format!("{NET}, column_list => {columns}")))
            .assert_mentions("key");
    }
}

#[test]
fn net_views_and_filters_need_both_images_in_order() {
    for (options, lacking) in
        [("rs_id => 'N'", "rs_id"), ("capture_values => 'new'", "capture_values")]
    {
        let (_cluster, mut db) = start(TABLE_T);
        Mode::Synchronous.capture_t_with(&mut db, options);
        db.run(&create_subscription("r"));
        for wish in [NET, "row_filter => 'id > 0'"] {
            db.error(&subscribe_to_t(wish)).assert_mentions(lacking);
        }
    }
}
