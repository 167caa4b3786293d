//! DDL at a source, with and without the extension there.

use pg_cdc_tests::{Cluster, server_major};

use super::super::fixture::{SET, TABLE_T, create_table, recover, wait_for_stop};

use super::{Pair, plain_source};

fn both_sources() -> [Cluster; 2] {
    [plain_source().start_empty(), Cluster::with_cdc()]
}

#[test]
fn changes_of_shape_are_followed_under_a_backlog() {
    for far in both_sources() {
        let mut pair = Pair::of(far, "CREATE TABLE t (id int PRIMARY KEY, gone int, v text)");
        pair.capture(&["t"]);
        pair.with_backlog(&[
            "INSERT INTO t VALUES (1, 1, 'a')",
            "ALTER TABLE t ADD n int; INSERT INTO t VALUES (2, 2, 'b', 2)",
            "ALTER TABLE t DROP gone; INSERT INTO t VALUES (3, 'c', 3)",
            "ALTER TABLE t RENAME v TO w; INSERT INTO t VALUES (4, 'd', 4)",
            "ALTER TABLE t ALTER n TYPE bigint; INSERT INTO t VALUES (5, 'e', 5000000000)",
            "ALTER TABLE t RENAME TO u; INSERT INTO u VALUES (6, 'f', 6)",
        ]);
        let mut rows = pair.captured("id, coalesce(gone, 0), v, coalesce(n, 0)");
        rows.retain(|row| row.starts_with('I'));
        assert_eq!(
            rows,
            ["I|1|1|a|0", "I|2|2|b|2", "I|3|0|c|3", "I|4|0|d|4", "I|5|0|e|5000000000", "I|6|0|f|6"]
        );
    }
}

#[test]
fn stop_on_ddl_stops_before_the_change() {
    for far in both_sources() {
        let mut pair = Pair::of(far, TABLE_T);
        pair.db.run("SELECT cdc_publish.alter_change_set('s', stop_on_ddl => 'Y')");
        pair.capture(&["t"]);
        pair.source.run("INSERT INTO t VALUES (1)");
        pair.source.run("ALTER TABLE t ADD n int");
        pair.source.run("INSERT INTO t VALUES (2)");
        wait_for_stop(&mut pair.db);
        assert_eq!(pair.db.changes("t_ct", "id"), ["I|1"]);
        recover(&mut pair.db, 'Y');
        assert_eq!(pair.captured("id"), ["I|1", "I|2"]);
    }
}

#[test]
fn a_dropped_table_is_marked_after_its_last_change() {
    for far in both_sources() {
        let mut pair = Pair::of(far, TABLE_T);
        pair.capture(&["t"]);
        pair.with_backlog(&["INSERT INTO t VALUES (1)", "DROP TABLE t"]);
        pair.db.wait_for_capture(SET);
        assert_eq!(pair.captured("0"), ["I|0", "X|0"]);
    }
}

#[test]
fn the_extension_at_the_source_adds_users_times_and_statements() {
    let controls = "user_id => 'Y', \"timestamp\" => 'Y', context => 'Y'";
    Pair::start(TABLE_T)
        .db
        .error(&create_table("t_ct", "t", controls))
        .assert_hint("CREATE EXTENSION");

    let mut pair = Pair::of(
        Cluster::with_cdc(),
        &format!("{TABLE_T}; CREATE USER clerk; GRANT ALL ON t TO clerk"),
    );
    pair.db.run(&create_table("t_ct", "t", controls));
    pair.db.enable_set(SET);
    pair.far.connect_as("clerk").run("SET pg_cdc.context = 'till 4'; INSERT INTO t VALUES (1)");
    assert_eq!(
        pair.captured("lower(username$), context$, timestamp$ < commit_timestamp$"),
        ["I|clerk|till 4|t"]
    );
    pair.source.run("ALTER TABLE t ADD n int");
    pair.db.wait_for_capture(SET);
    assert_eq!(
        pair.db.count("cdc_monitor.ddl_history h WHERE h::text LIKE '%ALTER TABLE t ADD n int%'"),
        1
    );
}

const TWO_COLUMNS: &str = "CREATE TABLE t (id int PRIMARY KEY, a text, b text)";

#[test]
fn a_column_is_followed_exactly_with_the_extension_and_by_name_behind_a_marker_without() {
    let cases: [(&[&str], &[&str], &[&str]); 3] = [
        (
            &[
                "ALTER TABLE t DROP a; ALTER TABLE t RENAME b TO a; INSERT INTO t VALUES (1, 'b'); ALTER TABLE t ADD z int; INSERT INTO t VALUES (2, 'b', 1)",
            ],
            &["I|-|b", "I|-|b"],
            &["X|-|-", "I|b|-", "I|b|-"],
        ),
        (
            &[
                "ALTER TABLE t RENAME a TO x; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME x TO b; INSERT INTO t VALUES (1, 'a', 'b')",
                "ALTER TABLE t ADD z int; INSERT INTO t VALUES (2, 'a', 'b', 1)",
            ],
            &["I|a|b", "I|a|b"],
            &["X|-|-", "I|b|a", "I|b|a"],
        ),
        (
            &[
                "ALTER TABLE t DROP b; ALTER TABLE t ADD b text; INSERT INTO t VALUES (1, 'a', 'new')",
            ],
            &["X|-|-", "I|a|new"],
            &["X|-|-", "I|a|new"],
        ),
    ];
    for (transactions, served, plain) in cases {
        for (far, expected) in both_sources().into_iter().zip([plain, served]) {
            let mut pair = Pair::of(far, TWO_COLUMNS);
            pair.capture(&["t"]);
            pair.with_backlog(transactions);
            assert_eq!(
                pair.captured("coalesce(a, '-'), coalesce(b, '-')"),
                expected,
                "{transactions:?}"
            );
        }
    }
}

#[test]
fn the_extension_reports_a_truncated_partition() {
    let mut pair = Pair::of(
        Cluster::with_cdc(),
        "CREATE TABLE t (id int) PARTITION BY LIST (id); CREATE TABLE p PARTITION OF t DEFAULT",
    );
    pair.capture(&["t"]);
    pair.source.run("INSERT INTO t VALUES (1); TRUNCATE t; INSERT INTO t VALUES (2); TRUNCATE p");
    assert_eq!(pair.captured("coalesce(id, 0)"), ["I|1", "T|0", "I|2", "X|0"]);
}

#[test]
fn another_table_under_the_sources_name_is_marked_each_time() {
    for far in both_sources() {
        let mut pair = Pair::of(far, TABLE_T);
        pair.capture(&["t"]);
        pair.source.run("ALTER TABLE t RENAME TO old; CREATE TABLE t (LIKE old)");
        pair.db.wait_for_capture(SET);
        assert_eq!(pair.captured("0"), ["X|0"]);
        pair.source.run("DROP TABLE t");
        pair.db.wait_for_capture(SET);
        pair.source.run("CREATE TABLE t ()");
        pair.db.wait_for_capture(SET);
        assert_eq!(pair.captured("0"), ["X|0", "X|0"]);
    }
}

#[test]
fn tampering_with_the_publication_stops_the_set_or_is_marked() {
    let mut pair = Pair::start(TABLE_T);
    pair.capture(&["t"]);
    let alter =
        format!("ALTER PUBLICATION {}", pair.source.value("SELECT pubname FROM pg_publication"));
    pair.with_backlog(&[
        &format!("{alter} DROP TABLE t"),
        "INSERT INTO t VALUES (1)",
        &format!("{alter} ADD TABLE t"),
    ]);
    assert_eq!(pair.captured("0"), ["X|0"]);

    pair.with_backlog(&[&format!("{alter} SET (publish = 'insert')"), "DELETE FROM t"]);
    assert!(wait_for_stop(&mut pair.db).contains("publication"));
    pair.source.run(&format!("{alter} SET (publish = 'insert, update, delete, truncate')"));
    recover(&mut pair.db, 'N');
    assert_eq!(pair.captured("0"), ["X|0", "X|0"]);
}

#[test]
fn a_table_that_can_no_longer_be_captured_stops_the_set_and_stays_writable() {
    let mut changes = vec!["CREATE TABLE child () INHERITS (t)"];
    if server_major() >= 18 {
        changes.push("ALTER TABLE t ADD g int GENERATED ALWAYS AS (id) VIRTUAL");
    }
    for change in changes {
        let mut pair = Pair::start(TABLE_T);
        pair.capture(&["t"]);
        pair.source.run(change);
        assert!(wait_for_stop(&mut pair.db).contains("cannot be captured"));
        pair.source.run("INSERT INTO t VALUES (1); UPDATE t SET v = 'a'");
    }
}

#[test]
fn a_disabled_set_too_unpublishes_a_table_that_gains_a_virtual_column() {
    if server_major() < 18 {
        return;
    }
    let mut pair = Pair::start(TABLE_T);
    pair.db.publish(SET, "t");
    pair.source.run("ALTER TABLE t ADD g int GENERATED ALWAYS AS (id) VIRTUAL");
    pair.source.wait_for_value("SELECT count(*) FROM pg_publication_rel", "0");
    pair.source.run("INSERT INTO t VALUES (1); UPDATE t SET v = 'a'");
    pair.db.enable_set(SET);
    assert!(wait_for_stop(&mut pair.db).contains("virtual"));
}

#[test]
fn a_partition_that_was_added_later_gets_its_identity_back() {
    let mut pair = Pair::start("CREATE TABLE t (id int PRIMARY KEY) PARTITION BY LIST (id)");
    pair.capture(&["t"]);
    pair.source.run("CREATE TABLE p PARTITION OF t DEFAULT");
    let identity = "SELECT relreplident FROM pg_class WHERE relname = 'p'";
    pair.db.wait_for_capture(SET);
    assert_eq!(pair.source.value(identity), "f");
    pair.db.run("SELECT cdc_publish.drop_change_table('public', 't_ct', 'Y')");
    pair.source.wait_for_value(identity, "d");
}
