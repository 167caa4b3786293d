//! A row filter shows a subscriber a part of a table, as if it were the whole.

use pg_cdc_tests::{Cluster, Session, literal};

use super::fixture::{Mode, TABLE_T, captured, start};
use super::targets::{create_subscription, subscribe_to_t, subscribe_with, window_of};

in_both_modes!(
    updates_that_cross_a_filter_are_inserts_and_deletes,
    a_filter_may_use_columns_that_the_view_lacks,
    markers_pass_any_filter,
    a_filter_outlasts_changes_to_its_column,
);

fn start_filtered(mode: Mode, options: &str) -> (Cluster, Session) {
    let (cluster, mut db) = start(TABLE_T);
    mode.capture(&mut db, &["t"]);
    subscribe_with(&mut db, options);
    (cluster, db)
}

fn updates_that_cross_a_filter_are_inserts_and_deletes(mode: Mode) {
    let (_cluster, mut db) = start_filtered(mode, "row_filter => $$v LIKE 'in%' -- a remark$$");
    for (transaction, expected) in [
        ("INSERT INTO t VALUES (1, 'in'), (2, 'out'), (3, NULL)", &["I|1|in"][..]),
        ("UPDATE t SET v = v || '2'", &["UO|1|in", "UN|1|in2"]),
        ("UPDATE t SET v = 'out' WHERE id = 1", &["D|1|in2"]),
        ("UPDATE t SET v = 'in' WHERE id > 1", &["I|3|in", "I|2|in"]),
        ("UPDATE t SET v = NULL WHERE id = 2", &["D|2|in"]),
        ("DELETE FROM t", &["D|3|in"]),
    ] {
        window_of(&mut db, &[transaction]);
        let (mut rows, mut expected) = (captured(&mut db, "r_t", "id, v"), expected.to_vec());
        // A statement takes rows in the order in which it finds them.
        rows.sort();
        expected.sort_unstable();
        assert_eq!(rows, expected, "{transaction}");
    }
}

fn a_filter_may_use_columns_that_the_view_lacks(mode: Mode) {
    let (_cluster, mut db) =
        start_filtered(mode, "column_list => 'id', row_filter => $$v = 'in'$$");
    window_of(&mut db, &["INSERT INTO t VALUES (1, 'in'), (2, 'out')", "UPDATE t SET v = 'out'"]);
    assert_eq!(db.changes("r_t", "id"), ["I|1", "D|1"]);
    db.error("SELECT v FROM r_t").assert_code("42703");
}

fn markers_pass_any_filter(mode: Mode) {
    let (_cluster, mut db) = start_filtered(mode, "row_filter => 'id < 0'");
    window_of(
        &mut db,
        &["INSERT INTO t VALUES (1)", "ALTER TABLE t ALTER v TYPE text USING 'x'", "TRUNCATE t"],
    );
    assert_eq!(db.changes("r_t", "id"), ["X|NULL", "T|NULL"]);
}

fn a_filter_outlasts_changes_to_its_column(mode: Mode) {
    let (_cluster, mut db) = start_filtered(mode, "row_filter => 'id > 1'");
    window_of(
        &mut db,
        &[
            "ALTER TABLE t ALTER id TYPE bigint, ADD w int",
            "ALTER TABLE t RENAME id TO number",
            "INSERT INTO t VALUES (1, 'a', 1), (5000000000, 'b', 2)",
        ],
    );
    assert_eq!(db.changes("r_t", "id, w"), ["I|5000000000|2"]);
}

#[test]
fn a_filter_is_one_immutable_condition_on_published_columns() {
    let (_cluster, mut db) = start("CREATE TABLE t (id int PRIMARY KEY, v text, secret text)");
    Mode::Synchronous.capture_t_with(&mut db, "column_type_list => 'id, v'");
    db.run(&create_subscription("r"));
    let subscribe = |filter| subscribe_to_t(&format!("row_filter => {}", literal(filter)));
    for filter in [
        "true; SELECT 1",
        "true); SELECT (1",
        "true) OR (true",
        "true ORDER BY 1",
        "true UNION SELECT true",
        "id IN (SELECT 1)",
        "now() > '2000-01-01'",
        "random() < 0.5",
        "current_user = v",
        "operation$ = 'I'",
        "cscn$ > 0",
        "ctid <> '(0,1)'",
        "secret = 'x'",
        "count(*) > 0",
        "generate_series(1, id) > 0",
        "id = $1",
        "id",
    ] {
        let error = db.error(&subscribe(filter));
        assert_ne!(error.code.code(), "XX000", "{filter}: {error:#?}");
    }
    db.run(&subscribe("lower(v) = ';' OR id IN (1, 2)"));
}
