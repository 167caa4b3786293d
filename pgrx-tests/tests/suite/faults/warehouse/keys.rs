//! Keys that change, and how keys are compared.

use super::{MIRROR, TABLE_T, Warehouse, merge};

const DROP_KEY: &str = "ALTER TABLE s.t DROP CONSTRAINT t_pkey";
const TWINS: &str =
    "CREATE TABLE s.t (id int PRIMARY KEY, v text); INSERT INTO s.t VALUES (1, 'a'), (2, 'a')";
const MOVE_KEY: [&str; 2] =
    ["DELETE FROM s.t WHERE id = 2", "ALTER TABLE s.t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (v)"];

#[test]
fn a_key_is_added_and_dropped() {
    let mut w = Warehouse::loaded(
        "CREATE TABLE s.t (id int, v text); INSERT INTO s.t VALUES (1, 'a'), (1, 'a')",
        MIRROR,
    );
    w.reseed(&["DELETE FROM s.t WHERE ctid = '(0,1)'", "ALTER TABLE s.t ADD PRIMARY KEY (id)"]);
    w.assert_equal("t", "*");
    w.db.error("INSERT INTO mirror.t VALUES (1)").assert_code("23505");
    w.load(&[
        DROP_KEY,
        "ALTER TABLE s.t ALTER id DROP NOT NULL",
        "INSERT INTO s.t VALUES (1, 'b'), (NULL, 'c')",
    ]);
    w.assert_equal("t", "*");
}

#[test]
fn a_key_moves_to_a_column_that_had_duplicates() {
    let mut w = Warehouse::of_all_methods(TWINS);
    w.reseed(&MOVE_KEY);
    w.assert_equal("t", "id, v");
    let soft = "SELECT id, v, deleted$ IS NULL FROM soft_delete.t ORDER BY id";
    assert_eq!(w.db.rows(soft), ["1|a|t", "2|a|f"]);
    for transaction in
        ["UPDATE s.t SET id = 3", "DELETE FROM s.t", "INSERT INTO s.t VALUES (4, 'a'), (4, 'b')"]
    {
        w.load(&[transaction]);
        w.assert_equal("t", "id, v");
    }
    assert_eq!(w.db.count("soft_delete.t WHERE id = 2"), 1);
}

#[test]
fn a_key_is_widened() {
    let mut w = Warehouse::of_all_methods(TABLE_T);
    w.reseed(&[
        DROP_KEY,
        "ALTER TABLE s.t ADD PRIMARY KEY (id, v)",
        "INSERT INTO s.t VALUES (1, 'b')",
    ]);
    w.load(&["INSERT INTO s.t VALUES (1, 'c'); DELETE FROM s.t WHERE v = 'a'"]);
    w.assert_equal("t", "id, v");
}

#[test]
fn a_new_column_becomes_the_key() {
    let mut w = Warehouse::of_all_methods(TABLE_T);
    w.reseed(&[
        "ALTER TABLE s.t ADD id2 bigint",
        "UPDATE s.t SET id2 = id",
        "ALTER TABLE s.t DROP id; ALTER TABLE s.t RENAME id2 TO id; ALTER TABLE s.t ADD PRIMARY KEY (id)",
        "INSERT INTO s.t VALUES ('c', 5000000000)",
    ]);
    w.load(&["INSERT INTO s.t VALUES ('d', 4); DELETE FROM s.t WHERE id = 1"]);
    w.db.run("ALTER TABLE s.t RENAME id TO id2");
    w.assert_equal("t", "id2, v");
}

#[test]
fn a_key_is_dropped_for_a_time() {
    let mut w = Warehouse::of_all_methods(TABLE_T);
    let add_key = "ALTER TABLE s.t ADD PRIMARY KEY (id)";
    w.reseed(&[
        DROP_KEY,
        "INSERT INTO s.t VALUES (1, 'new')",
        "DELETE FROM s.t WHERE v = 'a'",
        add_key,
    ]);
    w.assert_equal("t", "id, v");
    w.load(&[DROP_KEY, "INSERT INTO s.t VALUES (3, 'c'); UPDATE s.t SET v = 'x'", add_key]);
    w.assert_equal("t", "id, v");
}

#[test]
fn a_unique_index_is_dropped_for_a_time() {
    let add_key = "CREATE UNIQUE INDEX k ON s.t (id)";
    let mut w = Warehouse::loaded(
        &format!("CREATE TABLE s.t (id int NOT NULL, v text); {add_key}"),
        MIRROR,
    );
    w.window_of(&["DROP INDEX s.k; INSERT INTO s.t VALUES (1, 'a'), (1, 'b')"]);
    w.db.run(&format!("DELETE FROM s.t WHERE v = 'b'; {add_key}"));
    w.db.error(&merge("mirror", 'N')).assert_code("55000").assert_hint("reseed");
    w.db.run(&merge("mirror", 'Y'));
    w.load(&[]);
    w.assert_equal("t", "*");
}

#[test]
fn a_net_view_refuses_rows_that_are_older_than_its_key() {
    let mut w = Warehouse::tracking(TWINS, MIRROR);
    for transactions in [&MOVE_KEY[..], &[DROP_KEY, "INSERT INTO s.t VALUES (5, 'a')"]] {
        w.window_of(transactions);
        w.db.error("TABLE dw_t_net").assert_code("55000").assert_hint("plain view");
        if transactions == MOVE_KEY {
            w.window_of(&["UPDATE s.t SET id = 3"]);
            assert_eq!(w.db.changes("dw_t_net", "id, v"), ["UN|3|a"]);
        }
    }
    w.window_of(&["DELETE FROM s.t WHERE id = 3", "ALTER TABLE s.t ADD PRIMARY KEY (v)"]);
    w.window_of(&["DELETE FROM s.t"]);
    assert_eq!(w.db.changes("dw_t_net", "id, v"), ["D|5|a"]);
}

#[test]
fn keys_are_compared_alike_under_any_search_path() {
    let mut w = Warehouse::of_all_methods(
        "CREATE SCHEMA far; CREATE EXTENSION citext SCHEMA far; CREATE EXTENSION ltree SCHEMA far;
         CREATE TABLE s.t (id far.citext, path far.ltree, v text, PRIMARY KEY (id, path));
         INSERT INTO s.t VALUES ('a', 'x.y', '1'), ('b', 'x', '2')",
    );
    w.load(&["UPDATE s.t SET id = upper(id), v = 'new'", "DELETE FROM s.t WHERE id = 'B'"]);
    w.assert_equal("t", "id::text, path::text, v");
}

#[test]
fn a_constraint_that_a_window_passes_through_has_to_be_deferrable() {
    let mut w = Warehouse::loaded(
        &format!("{TABLE_T}; CREATE TABLE mirror.t (id int PRIMARY KEY, v text UNIQUE)"),
        MIRROR,
    );
    w.window_of(&["UPDATE s.t SET v = CASE v WHEN 'a' THEN 'b' ELSE 'a' END"]);
    w.db.error(&merge("mirror", 'N')).assert_code("23505").assert_hint("DEFERRABLE");
    w.db.run("ALTER TABLE mirror.t DROP CONSTRAINT t_v_key, ADD UNIQUE (v) DEFERRABLE");
    w.db.run(&merge("mirror", 'N'));
    w.assert_equal("t", "*");
}
