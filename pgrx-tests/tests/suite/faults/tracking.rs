//! `track` and `track_schema` set everything up in one call, and `untrack` takes it down.

use pg_cdc_tests::Session;

use super::fixture::{TABLE_T, add_publisher, start};

const TRACK_APP: &str = "SELECT * FROM cdc_publish.track_schema('w', 'app') ORDER BY source::text";
const APP: &str = "CREATE SCHEMA app; CREATE TABLE app.t (id int PRIMARY KEY, v text)";
const UNTRACK: &str = "SELECT cdc_publish.untrack('w')";

#[track_caller]
fn extend(db: &mut Session) {
    db.wait_for_capture("w");
    db.extend_window("w");
}

#[track_caller]
fn assert_nothing_is_left(db: &mut Session) {
    for from in [
        "cdc_monitor.change_sets WHERE set_name = 'w'",
        "cdc_monitor.subscriptions",
        "cdc_monitor.health_check()",
        r"pg_class WHERE relname LIKE 'w\_%' OR relreplident = 'f' AND relname = 't'",
    ] {
        assert_eq!(db.count(from), 0, "{from}");
    }
    db.wait_for_value("SELECT count(*) FROM pg_replication_slots", "0");
}

#[test]
fn track_makes_everything_and_untrack_removes_it() {
    let (_cluster, mut db) = start(&format!("{TABLE_T}; CREATE TABLE log (line text)"));
    assert_eq!(
        db.rows("SELECT source, changes, net_changes FROM cdc_publish.track('w', 't', 'log')"),
        ["t|w_t|w_t_net", "log|w_log|NULL"]
    );
    db.run("INSERT INTO t VALUES (1, 'a'); UPDATE t SET v = 'b'");
    db.run("TRUNCATE log; INSERT INTO log VALUES ('x')");
    extend(&mut db);
    assert_eq!(db.changes("w_t", "v"), ["I|a", "UO|a", "UN|b"]);
    assert_eq!(db.changes("w_t_net", "v"), ["I|b"]);
    assert_eq!(db.changes("w_log", "line"), ["T|NULL", "I|x"]);
    assert_eq!(db.count("w_t_ct"), 3);

    db.run(UNTRACK);
    assert_nothing_is_left(&mut db);
    db.error(UNTRACK).assert_code("42704");
}

#[test]
fn tracking_again_adds_tables() {
    let (_cluster, mut db) = start(&format!("{TABLE_T}; CREATE TABLE u (id int PRIMARY KEY)"));
    db.run("SELECT cdc_publish.track('w', 't')");
    db.run("INSERT INTO t VALUES (1)");
    extend(&mut db);
    let views = db.rows("SELECT changes FROM cdc_publish.track('w', 't', 'u')");
    assert_eq!(views, ["w_t", "w_u"]);
    db.run("INSERT INTO t VALUES (2); INSERT INTO u VALUES (3)");
    extend(&mut db);
    assert_eq!(db.changes("w_t", "id"), ["I|1", "I|2"]);
    assert_eq!(db.changes("w_u_net", "id"), ["I|3"]);
}

#[test]
fn tracking_rolls_back() {
    let (_cluster, mut db) = start(APP);
    db.run(&format!("BEGIN; {TRACK_APP}; ROLLBACK"));
    db.run("CREATE TABLE app.u (id int)");
    assert_nothing_is_left(&mut db);
}

#[test]
fn tracking_takes_names_that_need_quotes_and_the_current_schema() {
    let (_cluster, mut db) =
        start(r#"CREATE SCHEMA mine; CREATE TABLE "a B" (id int PRIMARY KEY)"#);
    db.run(r#"SET search_path = mine; SELECT cdc_publish.track('W', 'public."a B"')"#);
    db.run(r#"INSERT INTO public."a B" VALUES (1)"#);
    extend(&mut db);
    for relation in ["w_a B", "w_a B_net", "w_a B_ct"] {
        assert_eq!(db.changes(&format!(r#"mine."{relation}""#), "id"), ["I|1"]);
    }
}

#[test]
fn a_tracked_schema_takes_in_new_tables_with_their_first_rows() {
    let (cluster, mut db) = start(APP);
    assert_eq!(db.rows(TRACK_APP), ["app.t|w_t|w_t_net"]);
    let mut writer = cluster.connect();
    for (table, transaction) in [
        ("a", "CREATE TABLE app.a (id int PRIMARY KEY); INSERT INTO app.a VALUES (1)"),
        ("b", "CREATE TABLE app.b AS SELECT 1 AS id"),
        ("c", "SELECT 1 AS id INTO app.c"),
        (
            "d",
            "CREATE TABLE app.d (id int) PARTITION BY LIST (id);
             CREATE TABLE app.part PARTITION OF app.d DEFAULT; INSERT INTO app.d VALUES (1)",
        ),
    ] {
        writer.run(transaction);
        writer.run(&format!("INSERT INTO app.{table} VALUES (2)"));
        extend(&mut db);
        let mut rows = db.changes(&format!("w_{table}"), "id");
        rows.sort();
        assert_eq!(rows, ["I|1", "I|2"], "{transaction}");
    }
    assert_eq!(db.changes("w_a_net", "id"), ["I|1", "I|2"]);
    writer.run("CREATE TABLE elsewhere (id int); CREATE VIEW app.v AS SELECT 1");
    writer.run("CREATE UNLOGGED TABLE app.scratch (id int)");
    assert_eq!(db.count("cdc_monitor.change_tables"), 5);

    // A table that is gone before its first rows are loaded holds nothing up.
    writer.run("CREATE TABLE app.brief (id int); DROP TABLE app.brief");
    writer.run("INSERT INTO app.t VALUES (1)");
    extend(&mut db);
    assert_eq!(db.changes("w_t", "id"), ["I|1"]);
    assert!(writer.warnings().is_empty());

    db.run(UNTRACK);
    writer.run("CREATE TABLE app.e (id int)");
    assert_nothing_is_left(&mut db);
}

#[test]
fn a_table_that_joins_a_tracked_schema_reaches_the_warehouse() {
    let (_cluster, mut db) = start("CREATE SCHEMA mirror");
    // The schema starts empty, and is also where the change tables and views go.
    db.run("SELECT cdc_publish.track_schema('w', 'public')");
    for transaction in [
        &format!("{TABLE_T}; INSERT INTO t VALUES (1, 'a')"),
        "CREATE TABLE u AS TABLE t; UPDATE t SET v = 'b'",
        "INSERT INTO u TABLE t",
    ] {
        db.run(transaction);
        db.wait_for_capture("w");
        db.run("SELECT cdc_subscribe.load_window('w', 'mirror')");
    }
    assert_eq!(db.count("cdc_monitor.change_tables"), 2);
    db.assert_same_rows("TABLE t", "TABLE mirror.t");
    db.assert_same_rows("TABLE u", "TABLE mirror.u");
}

#[test]
fn a_table_that_cannot_be_captured_is_reported_and_still_created() {
    let (cluster, mut db) = start("CREATE SCHEMA app");
    let mut pat = add_publisher(&cluster, "pat");
    db.run("GRANT ALL ON SCHEMA app TO pat");
    pat.run("CREATE TABLE app.t (id int PRIMARY KEY)");
    pat.run(TRACK_APP);

    let long = "x".repeat(63);
    for (creator, name) in [("postgres", "secret"), ("pat", &long)] {
        let mut creator = cluster.connect_as(creator);
        creator.run(&format!("CREATE TABLE app.{name} AS SELECT 1 AS id"));
        assert!(creator.warnings().iter().any(|warning| warning.mentions(name)), "{name}");
        assert_eq!(db.count(&format!("app.{name}")), 1);
        let findings = format!("cdc_monitor.health_check() h WHERE h::text LIKE '%{name}%'");
        assert_eq!(pat.count(&findings), 1, "{name}");
        db.run(&format!("DROP TABLE app.{name}"));
        assert_eq!(pat.count(&findings), 0, "{name}");
    }
    pat.run("INSERT INTO app.t VALUES (1)");
    extend(&mut pat);
    assert_eq!(pat.changes("w_t", "id"), ["I|1"]);
}

#[test]
fn tracking_needs_a_publishers_rights() {
    let (cluster, mut db) = start(TABLE_T);
    let mut pat = add_publisher(&cluster, "pat");
    pat.error("SELECT cdc_publish.track('w', 't')").assert_code("42501");
    db.run("SELECT cdc_publish.track('w', 't')");
    pat.error(UNTRACK).assert_code("42501");
}
