//! Databases that are all written to.

use super::site::{Site, T, two_way, wait_for};

const LATEST: &str = ", conflict_resolution => 'LATEST_COMMIT'";
const ROWS: &str = "SELECT * FROM t ORDER BY 1";
const LOG: &str =
    "SELECT command, conflict, method, winner FROM cdc_monitor.conflicts ORDER BY resolved";

/// Runs statements at `a` and then at `b`, before either has heard of the other's.
fn collide(a: &mut Site, first: &str, b: &mut Site, second: &str) {
    a.run("SELECT cdc_apply_adm.stop_apply('from_b')");
    b.run("SELECT cdc_apply_adm.stop_apply('from_a')");
    a.run(first);
    b.run(second);
    a.run("SELECT cdc_apply_adm.start_apply('from_b')");
    b.run("SELECT cdc_apply_adm.start_apply('from_a')");
}

fn settle(a: &mut Site, b: &mut Site) -> [Vec<String>; 2] {
    [b.delivered(a, ROWS), a.delivered(b, ROWS)]
}

#[test]
fn changes_do_not_loop() {
    let (mut a, mut b) = two_way("CREATE TABLE t (n int)", "");
    a.run("INSERT INTO t VALUES (1)");
    b.run("INSERT INTO t VALUES (2)");
    settle(&mut a, &mut b);
    assert_eq!(settle(&mut a, &mut b), [["1", "2"]; 2]);
}

#[test]
fn a_hub_passes_each_spoke_s_changes_to_the_others() {
    let mut hub = Site::start("hub", "CREATE TABLE t (n int); INSERT INTO t VALUES (0)");
    let mut spokes = ["x", "y"].map(|name| Site::start(name, ""));
    spokes
        .iter_mut()
        .for_each(|spoke| hub.maintain_both_ways(spoke, ", is_hub => true, include_ddl => true"));
    hub.run("INSERT INTO t VALUES (1)");
    spokes[0].run("INSERT INTO t VALUES (2); CREATE TABLE u (n int); INSERT INTO u VALUES (1)");
    spokes[1].run("INSERT INTO t VALUES (3)");
    for _ in 0..2 {
        spokes.iter_mut().for_each(|spoke| spoke.deliver(&hub));
        spokes.iter_mut().for_each(|spoke| hub.assert_copied(spoke, &["t", "u"]));
    }
    assert_eq!(hub.rows(ROWS), ["0", "1", "2", "3"]);
}

#[test]
fn each_method_settles_its_own_columns() {
    let (mut a, mut b) = two_way(
        "CREATE TABLE t (id int PRIMARY KEY, high int, note text, low int, ours text, free int); INSERT INTO t VALUES (1, 0, '', 9, '', 0)",
        "",
    );
    for (site, method) in [(&mut a, "discard"), (&mut b, "OVERWRITE")] {
        site.run(&format!(
            "SELECT cdc_apply_adm.set_update_conflict_handler('t', 'MAXIMUM', 'high', 'high, NOTE'),
                    cdc_apply_adm.set_update_conflict_handler('t', 'MINIMUM', 'low', ARRAY['low']),
                    cdc_apply_adm.set_update_conflict_handler('t', '{method}', 'ours', 'ours')"
        ));
    }
    collide(
        &mut a,
        "UPDATE t SET high = 9, note = 'a', low = 3, ours = 'a'",
        &mut b,
        "UPDATE t SET high = 10, note = 'b', low = 4, ours = 'b'",
    );
    assert_eq!(settle(&mut a, &mut b), [["1|10|b|3|a|0"]; 2]);
    assert_eq!(
        b.rows("SELECT method, winner FROM cdc_monitor.conflicts ORDER BY 1"),
        ["MAXIMUM|table", "MINIMUM|record", "OVERWRITE|record"]
    );
    assert_eq!(b.count("dba_apply_conflict_columns"), 4);
    b.error(
        "SELECT cdc_apply_adm.set_update_conflict_handler('t', 'MAXIMUM', 'free', 'free, low')",
    )
    .assert_mentions("low");
    b.error("SELECT cdc_apply_adm.set_update_conflict_handler('t', 'MAXIMUM', 'free', 'missing')")
        .assert_code("42703");

    collide(&mut a, "UPDATE t SET free = 1", &mut b, "UPDATE t SET free = 2");
    a.error(&wait_for("b")).assert_mentions("error queue");
    assert_eq!(b.value("SELECT error_number FROM dba_apply_error"), "26786");
}

#[test]
fn a_user_s_handler_resolves_and_is_logged() {
    let (mut a, mut b) = two_way(T, "");
    for site in [&mut a, &mut b] {
        site.run(
            "CREATE PROCEDURE greater(message anydata, depth numeric, numbers numeric[], messages text[]) LANGUAGE plpgsql AS $$
             DECLARE lcr lcr$_row_record;
             BEGIN CALL getobject(message, lcr); UPDATE t SET v = greatest(v, AccessVarchar2(get_value(lcr, 'new', 'V'))); END $$;
             SELECT cdc_apply_adm.set_dml_handler('t', 'TABLE', 'INSERT', true, 'greater')",
        );
    }
    collide(&mut a, "INSERT INTO t VALUES (1, 'z')", &mut b, "INSERT INTO t VALUES (1, 'b')");
    assert_eq!(settle(&mut a, &mut b), [["1|z"]; 2]);
    assert_eq!(b.rows(LOG), ["INSERT|the key exists|public.greater|NULL"]);
}

#[test]
fn the_latest_commit_wins_every_kind_of_conflict() {
    let (mut a, mut b) = two_way(T, LATEST);
    let (update, delete) = (|v| format!("UPDATE t SET v = '{v}'"), "DELETE FROM t".to_owned());
    let insert = |v| format!("INSERT INTO t VALUES (2, '{v}')");
    for (first, second, expected) in [
        (update("a"), update("b"), vec!["1|b"]),
        (insert("a"), insert("b"), vec!["1|old", "2|b"]),
        (update("a"), delete.clone(), vec![]),
        (delete.clone(), update("b"), vec!["1|b"]),
        (delete.clone(), delete.clone(), vec![]),
        ("UPDATE t SET id = 2".to_owned(), update("b"), vec!["1|b", "2|old"]),
        (insert("a"), format!("{}; DELETE FROM t WHERE id = 2", insert("b")), vec!["1|old"]),
        (update("a"), update("old"), vec!["1|old"]),
    ] {
        a.run("DELETE FROM t; INSERT INTO t VALUES (1, 'old')");
        a.deliver(&b);
        collide(&mut a, &first, &mut b, &second);
        assert_eq!(settle(&mut a, &mut b), [expected.clone(), expected], "{first}, then {second}");
    }
    assert_eq!(
        a.rows(LOG)[..2],
        [
            "UPDATE|the row has changed|LATEST_COMMIT|record",
            "INSERT|the key exists|LATEST_COMMIT|record"
        ]
    );
    assert_eq!(b.rows(LOG)[2], "UPDATE|the row is missing|LATEST_COMMIT|table");
}

#[test]
fn it_is_the_commit_that_counts_and_not_the_change() {
    let (mut a, mut b) = two_way(&format!("{T}; INSERT INTO t VALUES (1)"), LATEST);
    a.run("BEGIN; UPDATE t SET v = 'early change, late commit'");
    b.run("UPDATE t SET v = 'b'");
    a.run("COMMIT");
    assert_eq!(settle(&mut a, &mut b), [["1|early change, late commit"]; 2]);
}

#[test]
fn a_table_without_a_key_cannot_be_resolved() {
    let mut a =
        Site::start("a", "CREATE TABLE t (n int); CREATE TABLE d (n int PRIMARY KEY DEFERRABLE)");
    a.error("SELECT cdc_apply_adm.set_table_conflict_resolution('d', 'LATEST_COMMIT')")
        .assert_hint("not deferrable");
    a.error("SELECT cdc_apply_adm.set_table_conflict_resolution('t', 'LATEST_COMMIT')")
        .assert_hint("primary key");
}

#[test]
fn a_row_wins_whole_over_identities_and_columns_that_it_lacks() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, n int GENERATED ALWAYS AS IDENTITY, v text); INSERT INTO t (id) VALUES (1)";
    let (mut a, mut b) = two_way(schema, &format!("{LATEST}, include_ddl => true"));
    collide(
        &mut a,
        "INSERT INTO t (id) VALUES (2); UPDATE t SET v = 'a'",
        &mut b,
        "INSERT INTO t (id) VALUES (2); UPDATE t SET v = 'b'",
    );
    assert_eq!(settle(&mut a, &mut b), [["1|1|b", "2|1|b"]; 2]);
    collide(
        &mut a,
        "ALTER TABLE t ADD m int DEFAULT 3; UPDATE t SET m = 5",
        &mut b,
        "UPDATE t SET v = 'again' WHERE id = 1",
    );
    assert_eq!(settle(&mut a, &mut b), [["1|1|again|3", "2|1|b|5"]; 2]);
}
