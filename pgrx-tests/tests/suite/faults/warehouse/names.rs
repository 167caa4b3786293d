//! Which table is whose target.

use super::{LOAD, MIRROR, TABLE_T, TRACK, Warehouse, merge};

const TABLE_U: &str =
    "CREATE TABLE s.u (id int PRIMARY KEY, v text); INSERT INTO s.u VALUES (7, 'u')";

#[test]
fn a_target_that_outlives_its_subscription_is_reseeded() {
    let mut w = Warehouse::of_all_methods(TABLE_T);
    w.db.run("SELECT cdc_publish.untrack('dw')");
    w.db.run("ALTER TABLE s.t ADD w int, DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (v); INSERT INTO s.t VALUES (1, 'c', 3)");
    w.db.run(TRACK);
    w.reseed(&[]);
    w.assert_equal("t", "id, v, w");
}

#[test]
fn a_users_table_is_seeded_on_request() {
    let mut w = Warehouse::tracking(
        &format!("{TABLE_T}; CREATE TABLE mirror.t AS TABLE s.t LIMIT 1"),
        MIRROR,
    );
    w.db.run(&merge("mirror", 'Y'));
    w.assert_equal("t", "*");
}

#[test]
fn two_sources_do_not_share_a_target() {
    let mut w =
        Warehouse::loaded(&format!("{TABLE_T}; CREATE TABLE t (id int PRIMARY KEY)"), MIRROR);
    w.db.run("SELECT cdc_publish.track('other', 't')");
    let load = "SELECT cdc_subscribe.load_window('other', 'mirror', reseed => 'Y')";
    w.db.error(load).assert_code("42P07").assert_hint("rename");
    w.db.run(&format!("ALTER TABLE mirror.t RENAME TO s_t; {load}"));
    w.load(&["DELETE FROM s.t WHERE id = 1"]);
    w.db.assert_same_rows("TABLE s.t", "TABLE mirror.s_t");
    assert_eq!(w.db.count("mirror.t"), 0);
}

#[test]
fn sources_that_swap_names_get_the_statements_for_their_targets() {
    let swap = "ALTER TABLE s.t RENAME TO old; ALTER TABLE s.u RENAME TO t";
    for (last_step, other) in [
        ("", Some("old")),
        ("ALTER TABLE s.old RENAME TO u", Some("u")),
        ("DROP TABLE s.old", None),
    ] {
        let mut w = Warehouse::loaded(&format!("{TABLE_T}; {TABLE_U}"), MIRROR);
        w.window_of(&[swap, last_step, "INSERT INTO s.t VALUES (8, 'v')"]);
        let error = w.db.error(&merge("mirror", 'Y'));
        error.assert_code("55000");
        w.db.run(error.hint.split_once(": ").unwrap().1);
        w.db.run(&merge("mirror", 'Y'));
        w.load(&["UPDATE s.t SET v = 'x'"]);
        ["t"].into_iter().chain(other).for_each(|table| w.assert_equal(table, "*"));
    }
}

#[test]
fn a_dropped_source_leaves_its_last_rows() {
    let mut w = Warehouse::of_all_methods(&format!("{TABLE_T}; {TABLE_U}"));
    w.load(&["UPDATE s.u SET v = 'last'", "INSERT INTO s.u VALUES (8, 'too'); DROP TABLE s.u"]);
    assert!(w.db.notices().iter().any(|notice| notice.mentions("mirror.u")));
    w.db.run("SELECT cdc_publish.drop_change_table('public', 'dw_u_ct', 'Y')");
    w.load(&["DELETE FROM s.t WHERE id = 1"]);
    w.assert_equal("t", "id, v");
    assert_eq!(w.db.rows("TABLE mirror.u ORDER BY id"), ["7|last", "8|too"]);
}

#[test]
fn a_drop_does_not_hide_a_loss() {
    let mut w = Warehouse::loaded(TABLE_T, MIRROR);
    w.reseed(&[
        "ALTER TABLE s.t ALTER v TYPE text USING 'x'; DELETE FROM s.t WHERE id = 1; DROP TABLE s.t",
    ]);
    w.db.run(LOAD);
    assert_eq!(w.db.count("mirror.t"), 2);
}

#[test]
fn a_table_that_becomes_a_partition_can_lose_its_own_change_table() {
    let mut w = Warehouse::loaded(
        &format!("{TABLE_T}; CREATE TABLE s.p (LIKE s.t INCLUDING ALL) PARTITION BY LIST (id)"),
        MIRROR,
    );
    w.reseed(&["ALTER TABLE s.p ATTACH PARTITION s.t DEFAULT"]);
    w.db.run("SELECT cdc_publish.drop_change_table('public', 'dw_t_ct', 'Y'); DROP TABLE mirror.t");
    w.load(&["INSERT INTO s.t VALUES (3)"]);
    w.assert_equal("p", "*");
    assert_eq!(w.db.value("SELECT to_regclass('mirror.t')"), "NULL");
}
