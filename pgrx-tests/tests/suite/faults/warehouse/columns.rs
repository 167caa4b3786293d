//! Columns whose types, values or filters change their meaning.

use super::{LOAD, MIRROR, TABLE_T, Warehouse};
use crate::faults::fixture::{Mode, start};
use crate::faults::targets::{SCHEMAS, merge, subscribe_with, window_of};

in_both_modes!(a_filter_follows_renames, a_filter_on_a_dropped_column_is_an_error);

const STATE: &str = "CREATE TYPE state AS ENUM ('open', 'shut')";
const ADD_STATE: &str = "ALTER TABLE s.t ADD s state DEFAULT 'open'";
const RENAME: &str = "ALTER TYPE state RENAME VALUE 'open' TO 'new'";

#[test]
fn reals_are_widened_as_at_the_source() {
    let mut w = Warehouse::of_all_methods(
        "CREATE TABLE s.t (id int PRIMARY KEY, r real); INSERT INTO s.t VALUES (1, 0.1)",
    );
    w.load(&[
        "ALTER TABLE s.t ADD q real DEFAULT 0.2",
        "ALTER TABLE s.t ALTER r TYPE float8, ALTER q TYPE float8",
    ]);
    w.assert_equal("t", "id, r, q");
}

#[test]
fn a_renamed_label_is_followed_in_an_initial_value() {
    let mut w = Warehouse::of_all_methods(&format!("{STATE}; {TABLE_T}"));
    w.window_of(&["UPDATE s.t SET v = 'x' WHERE id = 1", ADD_STATE]);
    w.db.run(&format!("{RENAME}; ALTER TYPE state RENAME VALUE 'shut' TO 'open'"));
    w.methods.iter().for_each(|method| w.db.run(&super::merge(method, 'N')));
    w.assert_equal("t", "id, v, s");
}

#[test]
fn an_initial_value_that_is_lost_matters_only_to_older_rows() {
    let mut w = Warehouse::of_all_methods(&format!("{STATE}; {TABLE_T}"));
    w.load(&[ADD_STATE]);
    w.load(&[RENAME, "VACUUM FULL s.t", "UPDATE s.t SET v = 'x' WHERE id = 1"]);
    w.assert_equal("t", "id, v, s");

    w.reseed(&[
        "ALTER TABLE s.t ADD u state DEFAULT 'shut'",
        "ALTER TYPE state RENAME VALUE 'shut' TO 'done'",
        "VACUUM FULL s.t",
    ]);
    w.load(&["UPDATE s.t SET v = 'y' WHERE id = 1"]);
    w.assert_equal("t", "id, v, s, u");
}

#[test]
fn a_table_that_is_made_again_reshapes_its_target() {
    let mut w = Warehouse::of_all_methods(
        "CREATE TABLE s.t (id int PRIMARY KEY, z int, n numeric); INSERT INTO s.t VALUES (1, 5, 5.5)",
    );
    w.load(&["DROP TABLE s.t; CREATE TABLE s.t (id int PRIMARY KEY, z numeric, n int, y text);
              INSERT INTO s.t VALUES (1, 5.5, 6, 'new')"]);
    w.assert_equal("t", "id, z, n, y");
    assert_eq!(w.db.count("history.t WHERE n$old3 = 5.5"), 1);
    for (columns, row) in [
        ("id uuid PRIMARY KEY, z date", "gen_random_uuid(), now()"),
        ("id int, z text PRIMARY KEY", "1, 'a'"),
    ] {
        let insert = format!("INSERT INTO s.t VALUES ({row})");
        w.load(&[&format!("DROP TABLE s.t; CREATE TABLE s.t ({columns}); {insert}")]);
        w.assert_equal("t", "id, z");
        w.load(&["DELETE FROM s.t", &insert]);
        w.assert_equal("t", "id, z");
    }
}

#[test]
fn a_source_that_is_dropped_with_its_types_holds_nothing_up() {
    let mut w = Warehouse::tracking(
        &format!(
            "{TABLE_T}; CREATE SCHEMA x; CREATE TYPE x.e AS ENUM ('a'); CREATE TABLE x.u AS SELECT 'a'::x.e"
        ),
        MIRROR,
    );
    w.db.run("SELECT cdc_publish.track('dw', 'x.u')");
    w.load(&[]);
    w.load(&["DROP SCHEMA x CASCADE", "DELETE FROM s.t WHERE id = 1"]);
    assert!(w.db.warnings().iter().any(|warning| warning.mentions("mirror.u")));
    w.assert_equal("t", "*");
    w.db.run(LOAD);
    assert!(w.db.warnings().is_empty());
}

fn a_filter_follows_renames(mode: Mode) {
    let (_cluster, mut db) = start(&format!(
        "{SCHEMAS}; {STATE}; CREATE TABLE t (id int PRIMARY KEY, s state);
         CREATE FUNCTION is_odd(numeric) RETURNS boolean IMMUTABLE RETURN $1 % 2 = 1"
    ));
    mode.capture(&mut db, &["t"]);
    subscribe_with(&mut db, "row_filter => $$s = 'open' OR is_odd(id)$$");
    db.run(&format!("{RENAME}; ALTER FUNCTION is_odd RENAME TO odd"));
    window_of(
        &mut db,
        &[
            "ALTER TABLE t ADD w int",
            "ALTER TABLE t ALTER id TYPE bigint",
            "INSERT INTO t VALUES (1, 'shut'), (2, 'new'), (4, 'shut')",
        ],
    );
    assert_eq!(db.changes("r_t", "id, w"), ["I|1|NULL", "I|2|NULL"]);
    db.run(&merge("r", "mirror"));
    assert_eq!(db.rows("SELECT id FROM mirror.t ORDER BY id"), ["1", "2"]);
}

fn a_filter_on_a_dropped_column_is_an_error(mode: Mode) {
    let (_cluster, mut db) =
        start(&format!("{SCHEMAS}; CREATE TABLE t (id int PRIMARY KEY, v text)"));
    mode.capture(&mut db, &["t"]);
    subscribe_with(&mut db, "row_filter => $$v = 'in'$$");
    db.run(&merge("r", "mirror"));
    window_of(&mut db, &["ALTER TABLE t DROP v", "INSERT INTO t VALUES (1)"]);
    db.error(&merge("r", "mirror")).assert_code("55000").assert_hint("row_filter");
}
