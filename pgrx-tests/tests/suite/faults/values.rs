//! Every value arrives as it is in the source.

use pg_cdc_tests::{Cluster, server_major};

use super::fixture::{Mode, SET, TABLE_T, captured, create_table, start, start_with};
use super::replay::Replica;

in_both_modes!(
    v1_toasted_values_stay_whole,
    v2_tables_with_no_key_stay_writable,
    v2_capture_works_beside_a_publication_of_all_tables,
    v3_generated_columns_keep_their_places,
    v4_rows_older_than_a_column_show_its_first_default,
    v5_unusual_types_replay,
    v5_types_may_change_under_a_backlog,
    v6_session_formats_alter_nothing,
    v7_latin1_values_and_names,
    v7_sql_ascii_values_and_names,
);

fn v1_toasted_values_stay_whole(mode: Mode) {
    let (_cluster, mut db) = start(
        "CREATE TABLE t (id int PRIMARY KEY, n int, plain text, compressed text);
         ALTER TABLE t ALTER plain SET STORAGE EXTERNAL;
         CREATE FUNCTION big(seed int) RETURNS text RETURN (
             SELECT string_agg(repeat(md5(seed || '.' || i), 5), '')
             FROM generate_series(1, 640) i)",
    );
    mode.capture(&mut db, &["t"]);
    let mut replica = Replica::new(&mut db, "r", &["t"]);
    for transaction in [
        "INSERT INTO t VALUES (1, 0, big(1), big(2))",
        "UPDATE t SET n = 1",
        "UPDATE t SET id = 2",
        "UPDATE t SET plain = big(3)",
        "UPDATE t SET plain = NULL",
        "UPDATE t SET compressed = NULL",
        "INSERT INTO t VALUES (3, 0, big(4), big(5)); UPDATE t SET n = 2",
        "INSERT INTO t SELECT 4, n, plain, compressed FROM t WHERE id = 3",
    ] {
        db.run(transaction);
        replica.assert_replays(&mut db);
    }
    mode.with_backlog(&mut db, |db| {
        db.run("UPDATE t SET n = 3");
        db.run("DELETE FROM t WHERE id = 3");
        db.run("UPDATE t SET plain = big(6)");
        db.run("VACUUM t");
    });
    replica.assert_replays(&mut db);

    // A change row that pointed into the source's TOAST table would now be unreadable.
    db.run("DELETE FROM t");
    db.run("VACUUM FULL t");
    replica.assert_replays(&mut db);
    assert_eq!(db.count("t_ct WHERE plain = big(6)"), 4);
}

fn v2_tables_with_no_key_stay_writable(mode: Mode) {
    let (_cluster, mut db) = start("CREATE TABLE t (a int, b json); CREATE TABLE other (LIKE t)");
    mode.capture(&mut db, &["t"]);
    let mut replica = Replica::new(&mut db, "r", &["t"]);
    for table in ["t", "other"] {
        db.run(&format!(
            "INSERT INTO {table} VALUES (1, '[]'), (1, '[]'), (NULL, NULL);
             DELETE FROM {table} WHERE ctid = '(0,1)';
             UPDATE {table} SET a = 2 WHERE a IS NULL"
        ));
    }
    replica.assert_replays(&mut db);
    assert_eq!(replica.count("t"), 2);
}

fn v2_capture_works_beside_a_publication_of_all_tables(mode: Mode) {
    let (_cluster, mut db) = start(TABLE_T);
    db.run("CREATE PUBLICATION everything FOR ALL TABLES");
    mode.capture(&mut db, &["t"]);
    let mut replica = Replica::new(&mut db, "r", &["t"]);
    db.run("INSERT INTO t VALUES (1), (2); UPDATE t SET v = 'a'");
    replica.assert_replays(&mut db);

    // The unread row keeps its segment, so this purge has to delete.
    db.run("DELETE FROM t WHERE id = 1");
    db.wait_for_capture(SET);
    db.purge_set(SET);
    assert_eq!(db.changes("t_ct", "id"), ["D|1"]);
    replica.assert_replays(&mut db);
    db.run(
        "SELECT cdc_subscribe.drop_subscription('r');
         SELECT cdc_publish.drop_change_table('public', 't_ct', 'N');
         SELECT cdc_publish.drop_change_set('s')",
    );
}

/// `publication` would make updates of `t` fail once its replica identity is FULL.
fn assert_refused_in_either_order(schema: &str, publication: &str) {
    let (_cluster, mut db) = start(schema);
    Mode::LogBased.create_set(&mut db, SET, "");
    db.run(publication);
    let error = db.error(&create_table("t_ct", "t", ""));
    assert!(!error.assert_mentions("partial").hint.is_empty());
    db.run("INSERT INTO t VALUES (1); UPDATE t SET id = 2");

    db.run("DROP PUBLICATION partial");
    db.publish(SET, "t");
    let error = db.error(publication);
    assert!(!error.assert_mentions("partial").hint.is_empty());
    db.run("UPDATE t SET id = 3");
    assert_eq!(captured(&mut db, "t_ct", "id"), ["UO|2", "UN|3"]);
}

#[test]
fn v2_a_publication_that_omits_columns_is_refused_beside_log_based_capture() {
    assert_refused_in_either_order(TABLE_T, "CREATE PUBLICATION partial FOR TABLE t (id)");
    if server_major() >= 18 {
        for kind in ["STORED", "VIRTUAL"] {
            assert_refused_in_either_order(
                &format!(
                    "CREATE TABLE t (id int PRIMARY KEY, g int GENERATED ALWAYS AS (id) {kind})"
                ),
                "CREATE PUBLICATION partial FOR TABLE t",
            );
        }
    }
}

#[test]
fn v2_synchronous_capture_works_beside_a_column_list() {
    let (_cluster, mut db) = start(TABLE_T);
    db.run("CREATE PUBLICATION partial FOR TABLE t (id)");
    Mode::Synchronous.capture(&mut db, &["t"]);
    db.run("INSERT INTO t VALUES (1, 'a'); UPDATE t SET v = 'b'");
    assert_eq!(captured(&mut db, "t_ct", "v"), ["I|a", "UO|a", "UN|b"]);
}

fn v3_generated_columns_keep_their_places(mode: Mode) {
    let kind = if server_major() >= 18 { "VIRTUAL" } else { "STORED" };
    let (_cluster, mut db) = start(&format!(
        "CREATE TABLE t (
             gone1 text, a int, gone2 bigint,
             id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
             doubled int GENERATED ALWAYS AS (a * 2) STORED,
             gone3 bool,
             label text GENERATED ALWAYS AS (upper(z) || a::text) {kind},
             z text);
         INSERT INTO t (gone1, a, gone2, gone3, z) VALUES ('x', 1, 2, true, 'old');
         ALTER TABLE t DROP gone1, DROP gone2, DROP gone3"
    ));
    mode.capture(&mut db, &["t"]);
    db.run("UPDATE t SET a = 5; DELETE FROM t; INSERT INTO t (a, z) VALUES (7, 'new')");
    assert_eq!(
        captured(&mut db, "t_ct", "a, id, doubled, label, z"),
        ["UO|1|1|2|OLD1|old", "UN|5|1|10|OLD5|old", "D|5|1|10|OLD5|old", "I|7|2|14|NEW7|new"]
    );
}

fn v4_rows_older_than_a_column_show_its_first_default(mode: Mode) {
    let (_cluster, mut db) = start(
        "CREATE TABLE t (id int PRIMARY KEY);
         INSERT INTO t SELECT generate_series(1, 6);
         ALTER TABLE t ADD n int DEFAULT 7, ADD v text DEFAULT 'first'",
    );
    mode.capture(&mut db, &["t"]);
    let mut replica = Replica::new(&mut db, "r", &["t"]);
    db.run("UPDATE t SET n = 8 WHERE id = 1; DELETE FROM t WHERE id = 2");
    replica.assert_replays(&mut db);
    mode.with_backlog(&mut db, |db| {
        db.run("UPDATE t SET n = 8 WHERE id = 3; DELETE FROM t WHERE id = 4");
        db.run("ALTER TABLE t ALTER v SET DEFAULT 'second', ALTER n DROP DEFAULT");
        db.run("UPDATE t SET n = 8 WHERE id = 5; DELETE FROM t WHERE id = 6");
        // This forgets the value that the catalog kept for old rows.
        db.run("VACUUM FULL t");
    });
    replica.assert_replays(&mut db);
}

const USER_TYPES: &str = "
    CREATE TYPE mood AS ENUM ('sad', 'glad');
    CREATE DOMAIN positive AS int NOT NULL CHECK (VALUE > 0);
    CREATE TYPE pair AS (m mood, notes text[]);";

fn v5_unusual_types_replay(mode: Mode) {
    let (_cluster, mut db) = start(&format!(
        "{USER_TYPES}
         CREATE EXTENSION hstore;
         CREATE EXTENSION citext;
         CREATE TABLE t (
             id int PRIMARY KEY, p positive, grid int[], r numrange, mr int4multirange, m mood,
             pairs pair[], h hstore, c citext, f float8, n numeric, ts timestamptz, d date,
             j json, b varbit, pt point, tv tsvector, acl aclitem, padded char(5), nm name)"
    ));
    mode.capture(&mut db, &["t"]);
    let mut replica = Replica::new(&mut db, "r", &["t"]);
    for transaction in [
        r#"INSERT INTO t VALUES
           (1, 1, '[-2:-1][5:6]={{1,NULL},{3,4}}', '(,1.50]', '{[1,3),[7,9)}', 'sad',
            ARRAY[('glad', '{"a,b",NULL}')::pair, NULL], 'a=>NULL', 'MiXed', 'NaN', 'NaN',
            'infinity', '-infinity', '{"a": 1,  "a": 2}', '101', '(1,NaN)', 'a:1A',
            'postgres=r/postgres', 'x', 'name'),
           (2, 2, '{}', 'empty', '{}', 'glad', '{}', '', '', '-0', 'Infinity',
            '4713-01-01 BC', '5874897-12-31', 'null', '', '(0,0)', '', NULL, '', '')"#,
        "INSERT INTO t (id, p, f, n) VALUES (3, 3, '-Infinity', 1e-1000)",
        "UPDATE t SET p = p + 1",
        "DELETE FROM t WHERE id < 3",
        // A marker row has nulls, even where the source's domain forbids them.
        "TRUNCATE t",
    ] {
        db.run(transaction);
        replica.assert_replays(&mut db);
    }
}

fn v5_types_may_change_under_a_backlog(mode: Mode) {
    let (_cluster, mut db) =
        start(&format!("{USER_TYPES} CREATE TABLE t (m mood, moods mood[], p positive)"));
    mode.capture(&mut db, &["t"]);
    mode.with_backlog(&mut db, |db| {
        db.run("INSERT INTO t VALUES ('sad', '{sad}', 1); UPDATE t SET p = 20");
        db.run("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'");
        db.run("ALTER DOMAIN positive ADD CHECK (VALUE > 10)");
    });
    assert_eq!(
        captured(&mut db, "t_ct", "m, moods, p"),
        ["I|blue|{blue}|1", "UO|blue|{blue}|1", "UN|blue|{blue}|20"]
    );
}

fn v6_session_formats_alter_nothing(mode: Mode) {
    let server = Cluster::builder()
        .setting("DateStyle", "SQL, DMY")
        .setting("IntervalStyle", "sql_standard")
        .setting("TimeZone", "Asia/Kathmandu")
        .setting("extra_float_digits", "-10")
        .setting("bytea_output", "escape");
    let (cluster, mut db) = start_with(
        server,
        "CREATE TABLE t (
             d date, ts timestamptz, i interval, f float8, b bytea, PRIMARY KEY (d, ts, i, f, b));
         SET DateStyle = ISO; SET IntervalStyle = postgres; SET TimeZone = UTC;
         SET extra_float_digits = 1; SET bytea_output = hex",
    );
    mode.capture_t_with(&mut db, "row_id => 'Y'");
    let mut writer = cluster.connect();
    writer.run(
        r"SET DateStyle = 'German'; SET IntervalStyle = iso_8601;
          SET TimeZone = 'America/St_Johns'; SET extra_float_digits = -5;
          INSERT INTO t VALUES ('2024-03-04', '2024-03-04 05:06:07.000008+00',
                                'P-1DT2H', 0.1::float8 + 0.2, '\x00ff')",
    );
    assert_eq!(captured(&mut db, "t_ct", "d, ts"), ["I|2024-03-04|2024-03-04 05:06:07.000008+00"]);
    assert_eq!(
        captured(&mut db, "t_ct", "i, f, b"),
        [r"I|-1 days +02:00:00|0.30000000000000004|\x00ff"]
    );
    assert_eq!(db.count("t_ct WHERE row_id$::t = ROW(d, ts, i, f, b)::t"), 1);
    let key = db.value("SELECT row_id$ FROM t_ct");
    let start = r#"(2024-03-04,"2024-03-04 05:06:07.000008+00","#;
    assert!(key.starts_with(start), "{key}");
    assert_eq!(writer.value("SHOW TimeZone"), "America/St_Johns");
}

fn v7_latin1_values_and_names(mode: Mode) {
    assert_high_bytes_survive(mode, "LATIN1");
}

fn v7_sql_ascii_values_and_names(mode: Mode) {
    assert_high_bytes_survive(mode, "SQL_ASCII");
}

/// The client speaks only UTF-8, so the bytes are made and compared inside the server.
fn assert_high_bytes_survive(mode: Mode, encoding: &str) {
    let block = |body: &str| {
        format!(
            r"DO $$ DECLARE n text := E'caf\xe9\xff'; q text := quote_ident(n); BEGIN {body} END $$"
        )
    };
    let cluster = Cluster::builder().start_empty();
    let mut db = cluster.create_database("legacy", encoding);
    mode.create_set(&mut db, SET, "");
    db.run(&block(
        "EXECUTE format('CREATE SCHEMA %1$s; CREATE TABLE %1$s.%1$s (%1$s text PRIMARY KEY)', q);
         PERFORM cdc_publish.create_change_table(
             'public', q, 's', q, q, q || ' text', row_id => 'Y', context => 'Y');",
    ));
    db.run(&block(
        "PERFORM cdc_subscribe.create_subscription('s', n, q);
         PERFORM cdc_subscribe.subscribe(q, q, q, q, 'v');
         PERFORM cdc_subscribe.activate_subscription(q);
         PERFORM set_config('pg_cdc.context', n, true);
         EXECUTE format('INSERT INTO %1$s.%1$s VALUES ($1)', q) USING n;",
    ));
    db.wait_for_capture(SET);
    db.run(&block(
        "PERFORM cdc_subscribe.extend_window(q);
         EXECUTE format('CREATE TABLE seen AS SELECT %s = $1 AS value, row_id$ = $1 AS key,
                         context$ = $1 AS context FROM v', q) USING n;
         ASSERT (SELECT description = n FROM cdc_dictionary.user_subscriptions);
         ASSERT (SELECT column_name = q FROM cdc_dictionary.user_published_columns);
         BEGIN
             PERFORM cdc_publish.drop_change_set(q);
             ASSERT false, 'dropped a set that does not exist';
         EXCEPTION WHEN OTHERS THEN
             ASSERT strpos(SQLERRM, n) > 0, 'the error does not name the set';
         END;",
    ));
    assert_eq!(db.rows("TABLE seen"), ["t|t|t"]);
}
