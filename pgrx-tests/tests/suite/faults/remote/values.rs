//! Every value crosses the link as it is in the source.

use pg_cdc_tests::{Cluster, SUPERUSER, server_major};

use super::super::fixture::{SET, TABLE_T, captured, column_names, create_table};
use super::{Pair, create_set, create_source, plain_source};

fn assert_toasted_values_stay_whole(far: Cluster) {
    let mut pair = Pair::of(far,
        "CREATE TABLE t (id int PRIMARY KEY, n int, plain text, compressed text);
         ALTER TABLE t ALTER plain SET STORAGE EXTERNAL;
         CREATE FUNCTION big(seed int) RETURNS text RETURN (
             SELECT string_agg(repeat(md5(seed || '.' || i), 5), '') FROM generate_series(1, 640) i)",
    );
    let mut replica = pair.capture(&["t"]);
    pair.replay_each(
        &mut replica,
        &[
            "INSERT INTO t VALUES (1, 0, big(1), big(2))",
            "UPDATE t SET n = 1",
            "UPDATE t SET id = 2",
            "UPDATE t SET plain = NULL",
            "INSERT INTO t VALUES (3, 0, big(4), big(5)); UPDATE t SET n = 2",
        ],
    );
    pair.with_backlog(&["UPDATE t SET n = 3", "DELETE FROM t WHERE id = 3", "VACUUM t"]);
    pair.assert_replays(&mut replica);
}

#[test]
fn v1_toasted_values_stay_whole() {
    assert_toasted_values_stay_whole(plain_source().start_empty());
}

#[test]
fn v2_the_sources_writes_never_fail() {
    let mut pair = Pair::start(
        "CREATE TABLE t (a int, b json); CREATE TABLE other (LIKE t); CREATE TABLE listed (id int PRIMARY KEY, v text);
         CREATE PUBLICATION inserts FOR ALL TABLES WITH (publish = 'insert');
         CREATE PUBLICATION partial FOR TABLE listed (id)",
    );
    let mut replica = pair.capture(&["t"]);
    for table in ["t", "other"] {
        pair.source.run(&format!(
            "INSERT INTO {table} VALUES (1, '[]'), (1, '[]'), (NULL, NULL);
             DELETE FROM {table} WHERE ctid = '(0,1)';
             UPDATE {table} SET a = 2 WHERE a IS NULL"
        ));
    }
    pair.assert_replays(&mut replica);
    pair.db.error(&create_table("listed_ct", "listed", "")).assert_mentions("partial");
    pair.source.run("INSERT INTO listed VALUES (1); UPDATE listed SET id = 2");
}

#[test]
fn v3_generated_columns_arrive_or_are_refused() {
    let mut pair = Pair::start(
        "CREATE TABLE t (gone text, a int, id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
                         doubled int GENERATED ALWAYS AS (a * 2) STORED, z text);
         ALTER TABLE t DROP gone",
    );
    let (columns, expected) = if server_major() >= 18 {
        pair.source.run("CREATE TABLE v (a int, b int GENERATED ALWAYS AS (a) VIRTUAL)");
        pair.db.error(&create_table("v_ct", "v", "")).assert_mentions("\"b\"");
        pair.db.publish(SET, "t");
        ("a, id, doubled, z", ["I|1|1|2|z", "UO|1|1|2|z", "UN|5|1|10|z"])
    } else {
        pair.db.error(&create_table("t_ct", "t", "")).assert_mentions("doubled");
        pair.db.run(&create_table("t_ct", "t", "'a int, id int, z text'"));
        ("a, id, z", ["I|1|1|z", "UO|1|1|z", "UN|5|1|z"])
    };
    pair.db.enable_set(SET);
    pair.source.run("INSERT INTO t (a, z) VALUES (1, 'z'); UPDATE t SET a = 5");
    assert_eq!(pair.captured(columns), expected);
}

#[test]
fn v4_rows_older_than_a_column_show_its_first_default() {
    let mut pair = Pair::start(
        "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 6);
         ALTER TABLE t ADD n int DEFAULT 7, ADD v text DEFAULT 'first'",
    );
    let mut replica = pair.capture(&["t"]);
    pair.replay_each(
        &mut replica,
        &["UPDATE t SET n = 8 WHERE id = 1; DELETE FROM t WHERE id = 2"],
    );
    pair.with_backlog(&[
        "ALTER TABLE t ALTER v SET DEFAULT 'second', ALTER n DROP DEFAULT",
        "UPDATE t SET n = 8 WHERE id = 5; DELETE FROM t WHERE id = 6",
    ]);
    pair.assert_replays(&mut replica);
}

fn assert_unusual_types_replay(far: Cluster, has_user_types: bool) {
    let user_columns = if has_user_types {
        ", m mood, p positive, pairs pair[], h hstore, acl aclitem, c regclass"
    } else {
        ""
    };
    let mut pair = Pair::of(far, &format!(
        "CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN positive AS int CHECK (VALUE > 0);
         CREATE TYPE pair AS (m mood, notes text[]); CREATE EXTENSION hstore;
         CREATE TABLE t (id int PRIMARY KEY, grid int[], r numrange, mr int4multirange, f float8, n numeric,
                         ts timestamptz, d date, j json, jb jsonb, b varbit, tv tsvector, padded char(5), nm name {user_columns})"
    ));
    let mut replica = pair.capture(&["t"]);
    assert_eq!(pair.db.notices().iter().any(|notice| notice.mentions("mood")), has_user_types);
    pair.replay_each(&mut replica, &[
        r#"INSERT INTO t VALUES
           (1, '[-2:-1][5:6]={{1,NULL},{3,4}}', '(,1.50]', '{[1,3),[7,9)}', 'NaN', 'NaN', 'infinity', '-infinity',
            '{"a": 1,  "a": 2}', '[1.0]', '101', 'a:1A', 'x', 'name'),
           (2, '{}', 'empty', '{}', '-0', 'Infinity', '4713-01-01 BC', '5874897-12-31', 'null', 'null', '', '', '', '')"#,
        "UPDATE t SET id = id + 10",
    ]);
    if has_user_types {
        pair.replay_each(&mut replica, &[
            r#"UPDATE t SET m = 'sad', p = 1, pairs = ARRAY[('glad', '{"a,b",NULL}')::pair, NULL], h = 'a=>NULL',
                            acl = 'postgres=r/postgres', c = 'pg_class'"#,
        ]);
        pair.with_backlog(&[
            "UPDATE t SET p = 20 WHERE id = 11; DELETE FROM t WHERE id = 12",
            "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'; ALTER DOMAIN positive ADD CHECK (VALUE > 10)",
            "DELETE FROM t",
        ]);
        assert!(
            pair.captured("m, p")
                .ends_with(&["UO|sad|1", "UN|sad|20", "D|sad|1", "D|blue|20"].map(str::to_owned))
        );
    }
    pair.db.run("SELECT cdc_publish.refresh_change_table('public', 't_ct')");
    if !has_user_types {
        pair.assert_replays(&mut replica);
    }
}

#[test]
fn v5_unusual_types_replay() {
    assert_unusual_types_replay(plain_source().start_empty(), false);
    assert_unusual_types_replay(plain_source().start_empty(), true);
}

#[test]
fn v6_session_formats_alter_nothing() {
    // A type that staging lacks makes the whole stream text.
    for extra_type in ["int", "mood"] {
        let far = plain_source()
            .setting("DateStyle", "SQL, DMY")
            .setting("IntervalStyle", "sql_standard")
            .setting("TimeZone", "Asia/Kathmandu")
            .setting("extra_float_digits", "-10")
            .setting("bytea_output", "escape");
        let mut pair = Pair::of(
            far.start_empty(),
            &format!(
                "CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE t (d date, ts timestamptz, i interval, f float8, b bytea, x {extra_type})"
            ),
        );
        pair.capture(&["t"]);
        pair.source.run(r"INSERT INTO t VALUES ('2024-03-04', '2024-03-04 05:06:07.000008+00', 'P-1DT2H', 0.1::float8 + 0.2, '\x00ff')");
        assert_eq!(
            pair.captured("d, ts, i, f, b"),
            [
                r"I|2024-03-04|2024-03-04 05:06:07.000008+00|-1 days +02:00:00|0.30000000000000004|\x00ff"
            ]
        );
    }
}

#[test]
fn v7_values_are_converted_and_what_staging_cannot_hold_is_not_skipped() {
    let (far, staging) = (plain_source().start_empty(), Cluster::builder().start_empty());
    far.connect().run("CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1'");
    for (from, encoding) in [("latin", "UTF8"), ("postgres", "LATIN1")] {
        let mut db = staging.create_database(&format!("from_{from}"), encoding);
        let mut source = far.connect_to(from, SUPERUSER);
        source.run(r#"CREATE TABLE t ("café" text)"#);
        db.run(&create_source("far", &far.conninfo(from)));
        db.run(&create_set(SET, "far"));
        db.publish(SET, "t");
        db.enable_set(SET);
        source.run("INSERT INTO t VALUES ('crème ÿ')");
        assert_eq!(captured(&mut db, "t_ct", "\"café\""), ["I|crème ÿ"]);
        if encoding == "LATIN1" {
            source.run("INSERT INTO t VALUES ('€')");
            source.run("INSERT INTO t VALUES ('later')");
            db.wait_for_value(
                "SELECT count(*) FROM cdc_monitor.change_sets WHERE last_error LIKE '%LATIN1%'",
                "1",
            );
            assert_eq!(db.count("t_ct"), 1);
        }
    }
}

#[test]
fn v8_a4_awkward_names_stay_text() {
    let name = r#""a.b ""c""; DROP TABLE victim; --'\""#;
    let (long1, long2) = (format!("{}1", "x".repeat(62)), format!("{}2", "x".repeat(62)));
    let mut pair = Pair::start(&format!(
        "CREATE TABLE victim (); CREATE SCHEMA {name};
         CREATE TABLE {name}.{name} ({name} text PRIMARY KEY, \"select\" int, {long1} int, {long2} int);
         CREATE TABLE clash (operation$ text)"
    ));
    let text = pg_cdc_tests::literal(name);
    pair.db.run(&format!("SELECT cdc_publish.create_change_set({text}, NULL, 'far')"));
    pair.db.run(&format!(
        "SELECT cdc_publish.create_change_table('public', 't_ct', {text}, {text}, {text})"
    ));
    pair.db.run(&format!("SELECT cdc_publish.alter_change_set({text}, enable_capture => 'Y')"));
    pair.source.run(&format!("INSERT INTO {name}.{name} VALUES ('k', 1, 2, 3)"));
    pair.db.run("SELECT cdc_publish.refresh_change_table('public', 't_ct')");
    pair.db.run(&format!("SELECT cdc_subscribe.wait_for_capture({text})"));
    let rows = pair.db.changes("t_ct", &format!("{name}, \"select\", {long1}, {long2}"));
    assert_eq!([rows.first(), rows.last()].map(|row| row.unwrap().as_str()), ["I|k|1|2|3"; 2]);
    pair.db.error(&create_table("clash_ct", "clash", "")).assert_mentions("operation$");
    for link in ["x'; DROP TABLE victim; --", "host='a"] {
        assert!(!pair.db.error(&create_source("bad", link)).hint.is_empty());
    }
    assert_eq!(pair.source.count("victim"), 0);
}

#[test]
fn v8_too_many_columns_are_refused() {
    let table = |name: &str, width: u32| {
        let columns: Vec<_> = (1..=width).map(|n| format!("c{n} smallint")).collect();
        format!("CREATE TABLE {name} ({});", columns.join(", "))
    };
    let mut pair = Pair::start(&(table("widest", 1600) + &table("t", 1590)));
    pair.db.error(&create_table("widest_ct", "widest", "")).assert_code("54011");
    pair.db.run(&create_table("widest_ct", "widest", "'c1600'"));
    let mut replica = pair.capture(&["t"]);
    pair.replay_each(&mut replica, &["INSERT INTO t (c1) VALUES (1); UPDATE t SET c1590 = 2; INSERT INTO widest (c1600) VALUES (3)"]);
    assert_eq!(pair.db.changes("widest_ct", "c1600"), ["I|3"]);
}

#[test]
fn v9_partitions_are_captured_as_their_parent() {
    for far in [plain_source().start_empty(), Cluster::with_cdc()] {
        let mut pair = Pair::of(far,
            "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
             CREATE TABLE low (v text, id int NOT NULL); ALTER TABLE t ATTACH PARTITION low FOR VALUES FROM (0) TO (10)",
        );
        let mut replica = pair.capture(&["t"]);
        pair.replay_each(&mut replica, &[
            "INSERT INTO t VALUES (1, 'a'), (2, 'b'); UPDATE t SET v = 'c'",
            "CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (20); INSERT INTO t VALUES (12, 'd')",
            "UPDATE t SET id = 11 WHERE id = 1",
        ]);
        pair.source.wait_for_value("SELECT relreplident FROM pg_class WHERE relname = 'high'", "f");
        pair.replay_each(&mut replica, &["UPDATE t SET v = 'e'; DELETE FROM t WHERE id = 12"]);
        assert!(!column_names(&mut pair.db, "t_ct").contains("low"));
    }
}

#[test]
fn v9_a_before_image_that_is_not_whole_is_never_passed_off_as_one() {
    let mut pair =
        Pair::start("CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id)");
    pair.capture(&["t"]);
    pair.with_backlog(&[
        "CREATE TABLE late PARTITION OF t DEFAULT; INSERT INTO t VALUES (1, 'a')",
        "DELETE FROM t",
    ]);
    let rows = pair.captured("id, v");
    assert!(rows.iter().any(|row| row.starts_with('X')), "{rows:?}");
}

#[test]
fn v10_truncate_keeps_its_place() {
    for far in [plain_source().start_empty(), Cluster::with_cdc()] {
        let mut pair = Pair::of(
            far,
            &format!(
                "CREATE TABLE parent (id int PRIMARY KEY); {TABLE_T}; ALTER TABLE t ADD p int REFERENCES parent"
            ),
        );
        let mut replica = pair.capture(&["t"]);
        pair.replay_each(&mut replica, &[
            "INSERT INTO t VALUES (1); TRUNCATE t; INSERT INTO t VALUES (2)",
            "TRUNCATE parent CASCADE",
            "INSERT INTO t VALUES (3); SET LOCAL session_replication_role = replica; TRUNCATE t",
        ]);
        assert_eq!(pair.db.count("t_ct WHERE operation$ = 'T'"), 3);
    }
}

#[test]
#[ignore = "needs OTHER_PG_CONFIG"]
fn the_source_may_run_another_major_version() {
    let far = || Cluster::of_other_version().setting("wal_level", "logical").start_empty();
    assert_ne!(
        far().connect().int("SELECT current_setting('server_version_num')::int / 10000"),
        i64::from(server_major())
    );
    assert_toasted_values_stay_whole(far());
    assert_unusual_types_replay(far(), false);
    assert_unusual_types_replay(far(), true);
    super::order::assert_replay_holds_through_kills(far(), 6);
}

#[test]
fn v5_a_namesake_of_a_users_type_alters_no_value() {
    let mut pair = Pair::start(
        "CREATE TYPE c AS (x numeric, y numeric); CREATE DOMAIN d AS numeric; CREATE TABLE t (c c, d d[])",
    );
    pair.db
        .run("CREATE TYPE c AS (y numeric(5,1), x numeric(5,1)); CREATE DOMAIN d AS numeric(5,1)");
    pair.capture(&["t"]);
    pair.source.run("INSERT INTO t VALUES ('(1.2345,2)', '{1.2345}')");
    assert_eq!(pair.captured("c, d"), ["I|(1.2345,2)|{1.2345}"]);
}
