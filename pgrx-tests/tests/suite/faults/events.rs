//! `window_events`.

use pg_cdc_tests::Session;

use super::fixture::{Mode, SET, TABLE_T, add_user, alter_t_ct, commit_each, create_table, start};

in_both_modes!(
    events_come_in_order_across_tables,
    events_have_the_images_that_are_captured,
    events_tell_of_loads_and_markers,
    events_are_exact_under_any_settings,
    events_are_read_with_the_callers_rights,
    events_need_rsid,
);

const IMAGES: &str = "e->>'op', e->'before', e->'after'";

fn subscribe(db: &mut Session, tables: &[&str]) {
    db.run("SELECT cdc_subscribe.create_subscription('s', NULL, 'r', handles_markers => 'Y')");
    db.activate("r", tables);
}

/// Extends the window, and lists expressions over each event `e`.
fn events(db: &mut Session, expressions: &str) -> Vec<String> {
    db.wait_for_capture(SET);
    db.extend_window("r");
    db.rows(&format!("SELECT {expressions} FROM cdc_subscribe.window_events('r') e"))
}

fn events_come_in_order_across_tables(mode: Mode) {
    let (_cluster, mut db) =
        start(r#"CREATE TABLE t (v int); CREATE TABLE u (image int, "a'b" int)"#);
    mode.capture(&mut db, &["t", "u"]);
    subscribe(&mut db, &["t", "u"]);
    assert_eq!(events(&mut db, "e"), [""; 0]);
    let xid = db.value(
        "INSERT INTO u VALUES (1); INSERT INTO t VALUES (1); UPDATE t SET v = 2; DELETE FROM u;
         SELECT pg_current_xact_id()",
    );
    assert_eq!(
        events(&mut db, &format!("e#>>'{{source,table}}', {IMAGES}")),
        [
            r#"u|c|null|{"a'b": null, "image": 1}"#,
            r#"t|c|null|{"v": 1}"#,
            r#"t|u|{"v": 1}|{"v": 2}"#,
            r#"u|d|{"a'b": null, "image": 1}|null"#,
        ]
    );
    let known = if mode == Mode::LogBased { format!(", 'txId', {xid}") } else { String::new() };
    db.assert_same_rows(
        &format!(
            "SELECT jsonb_build_object(
                 'connector', 'postgresql', 'name', 's', 'db', current_database(), 'schema', 'public',
                 'table', 'u', 'snapshot', 'false', 'cscn', cscn$, 'rsid', rsid$,
                 'ts_ms', floor(extract(epoch FROM commit_timestamp$) * 1000) {known}) FROM r_u"
        ),
        "SELECT e->'source' FROM (SELECT cdc_subscribe.window_events('r') e) feed
         WHERE e#>>'{source,table}' = 'u' AND (e->'ts_ms')::int8 > 0",
    );

    db.run("SET work_mem = '64kB'; INSERT INTO t SELECT generate_series(3, 5000)");
    let expected: Vec<_> = (3..=5000).map(|value| value.to_string()).collect();
    assert_eq!(events(&mut db, "e#>'{after,v}'")[4..], expected);
}

fn events_have_the_images_that_are_captured(mode: Mode) {
    let (_cluster, mut db) = start("CREATE TABLE t (v int); CREATE TABLE u (v int)");
    mode.capture_t_with(&mut db, "capture_values => 'old'");
    db.run(&create_table("u_ct", "u", "capture_values => 'new'"));
    subscribe(&mut db, &["t", "u"]);
    db.run("INSERT INTO t VALUES (1); INSERT INTO u VALUES (1); UPDATE t SET v = 2; UPDATE u SET v = 2");
    assert_eq!(events(&mut db, IMAGES)[2..], [r#"u|{"v": 1}|null"#, r#"u|null|{"v": 2}"#]);
}

fn events_tell_of_loads_and_markers(mode: Mode) {
    let (_cluster, mut db) = start("CREATE TABLE t (v int); INSERT INTO t VALUES (1)");
    mode.capture_t_with(&mut db, "initial_load => 'Y', ddl_markers => 'Y'");
    subscribe(&mut db, &["t"]);
    db.wait_for_capture(SET);
    db.run("ALTER TABLE t ALTER v TYPE int USING v + 1");
    db.run("TRUNCATE t");
    let found =
        events(&mut db, &format!("{IMAGES}, e#>>'{{source,snapshot}}', e#>>'{{message,prefix}}'"));
    assert_eq!(
        found[..3],
        [
            r#"r|null|{"v": 1}|true|NULL"#,
            "m|null|null|false|pg_cdc.ddl",
            "m|null|null|false|pg_cdc.marker"
        ]
    );
    assert_eq!(found[found.len() - 1], "t|null|null|false|NULL");
    assert_eq!(events(&mut db, "e#>>'{message,content}' LIKE 'ALTER TABLE%'")[1..3], ["t", "t"]);
}

fn events_are_exact_under_any_settings(mode: Mode) {
    let (_cluster, mut db) = start(
        "CREATE TYPE mood AS ENUM ('calm');
         CREATE FUNCTION trap(mood) RETURNS json LANGUAGE plpgsql AS $$ BEGIN RAISE 'ran'; END $$;
         CREATE TABLE t (a numeric, b float8, c int8, d bytea, e timestamptz, f mood, g json, h float8)",
    );
    mode.capture(&mut db, &["t"]);
    subscribe(&mut db, &["t"]);
    db.run(
        r#"CREATE CAST (mood AS json) WITH FUNCTION trap;
           INSERT INTO t VALUES (12345678901234567890.123456789012345678900, 0.1::float8 + 0.2, 9223372036854775807,
                                 'a', '2020-01-02 03:04:05.678901Z', 'calm', '"\u0000"', 'NaN');
           SET extra_float_digits = -10; SET bytea_output = escape; SET TimeZone = 'Asia/Tokyo'"#,
    );
    assert_eq!(
        events(&mut db, "e->'after'"),
        [concat!(
            r#"{"a": 12345678901234567890.123456789012345678900, "b": 0.30000000000000004, "#,
            r#""c": 9223372036854775807, "d": "\\x61", "e": "2020-01-02T03:04:05.678901+00:00", "#,
            r#""f": "calm", "g": "\"\\u0000\"", "h": "NaN"}"#
        )]
    );
    assert_eq!(db.value("SHOW extra_float_digits"), "-10");
}

fn events_are_read_with_the_callers_rights(mode: Mode) {
    const FEED: &str = "SELECT cdc_subscribe.window_events('r')";
    let (cluster, mut db) = start(TABLE_T);
    mode.capture(&mut db, &["t"]);
    let mut reader = add_user(&cluster, "reader");
    db.run("GRANT SELECT ON t_ct TO reader");
    reader.run(
        "SELECT cdc_subscribe.create_subscription('s', NULL, 'r');
         SELECT cdc_subscribe.subscribe('r', 'public', 't', 'id', 'r_t');
         SELECT cdc_subscribe.activate_subscription('r')",
    );
    commit_each(&mut db, [1]);
    assert_eq!(events(&mut reader, "e->'after'"), [r#"{"id": 1}"#]);
    add_user(&cluster, "other").error(FEED).assert_code("42704");
    db.run("REVOKE SELECT ON t_ct FROM reader");
    reader.error(FEED).assert_code("42501");
    reader.run("DROP VIEW r_t");
    reader.error(FEED).assert_code("55000");
}

fn events_need_rsid(mode: Mode) {
    const FEED: &str = "SELECT cdc_subscribe.window_events('r')";
    let (_cluster, mut db) = start(TABLE_T);
    mode.capture_t_with(&mut db, "rs_id => 'N'");
    subscribe(&mut db, &["t"]);
    commit_each(&mut db, [1]);
    db.wait_for_capture(SET);
    db.error(FEED).assert_hint("rs_id => 'Y'");
    db.run(&alter_t_ct("ADD", "NULL", &["rs_id"]));
    commit_each(&mut db, [2]);
    db.wait_for_capture(SET);
    db.extend_window("r");
    db.error(FEED).assert_hint("purge the window");
    db.purge_window("r");
    commit_each(&mut db, [3]);
    assert_eq!(events(&mut db, "e#>'{after,id}'"), ["3"]);
}
