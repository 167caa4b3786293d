//! Change tables and their views follow their sources' columns.

use pg_cdc_tests::Session;

use super::fixture::{
    Mode, SET, TABLE_T, add_publisher, add_user, alter_t_ct, captured, column_names, next_window,
    recover, start, wait_for_stop,
};

in_both_modes!(
    an_added_column_is_captured_from_its_first_value,
    a_listed_or_unreadable_column_set_does_not_grow,
    dropped_and_renamed_columns_keep_their_place,
    a_new_column_can_have_an_old_name,
    type_changes_cut_and_round_nothing,
    a_retyped_view_keeps_its_owner_and_grants,
    an_old_snapshot_does_not_find_a_retyped_window_empty,
    old_values_are_converted_in_the_time_zone_of_the_ddl,
    a1_following_a_type_runs_none_of_its_owners_code,
    a_column_added_along_with_the_change_table_is_captured,
    an_enum_can_be_replaced_in_one_transaction,
    a_column_that_goes_with_its_schema_is_marked,
    dropping_one_column_does_not_end_following,
    a_subscribers_trouble_with_a_new_column_is_theirs_alone,
    a_column_that_shadows_another_is_a_finding,
);

fn type_of_v(db: &mut Session, relation: &str) -> String {
    db.value(&format!(
        "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = '{relation}'::regclass AND attname = 'v'"
    ))
}

fn an_added_column_is_captured_from_its_first_value(mode: Mode) {
    let (_cluster, mut db) = start(TABLE_T);
    mode.capture(&mut db, &["t"]);
    db.subscribe("r", SET, &["t"]);
    db.run(
        "SELECT cdc_subscribe.create_subscription('s', NULL, 'narrow');
         SELECT cdc_subscribe.subscribe('narrow', 'public', 't', 'id', 'narrow_t');
         CREATE VIEW users_own AS SELECT id FROM r_t",
    );
    mode.with_backlog(&mut db, |db| {
        db.run("INSERT INTO t VALUES (1, 'a')");
        db.run("ALTER TABLE t ADD n numeric(4,1) DEFAULT 0.5; INSERT INTO t VALUES (2, 'b', 7)");
        db.run("UPDATE t SET v = 'c' WHERE id = 1");
    });
    next_window(&mut db, "r");
    assert_eq!(
        db.changes("r_t", "id, n"),
        ["I|1|NULL", "I|2|7.0", "UO|1|0.5", "UN|1|0.5"].map(|row| mode.spell(row))
    );
    assert!(column_names(&mut db, "narrow_t").ends_with("rsid$ id"));
    assert_eq!(db.count("users_own"), 4);
}

fn a_listed_or_unreadable_column_set_does_not_grow(mode: Mode) {
    let (cluster, mut db) = start(&format!("{TABLE_T}; ALTER TABLE t REPLICA IDENTITY FULL"));
    let mut publisher = add_publisher(&cluster, "publisher");
    db.run("GRANT SELECT (id, v), TRIGGER ON t TO publisher");
    mode.capture(&mut publisher, &["t"]);
    db.run(
        "SELECT cdc_publish.create_change_table('public', 'listed', 's', 'public', 't', 'id, v')",
    );
    db.run("ALTER TABLE t ADD secret text; INSERT INTO t VALUES (1, 'a', 'hidden')");
    for table in ["t_ct", "listed"] {
        assert_eq!(captured(&mut db, table, "id"), ["I|1"]);
        assert!(column_names(&mut db, table).ends_with(" id v"), "{table}");
    }
}

fn dropped_and_renamed_columns_keep_their_place(mode: Mode) {
    let (_cluster, mut db) = start("CREATE TABLE t (id int PRIMARY KEY, v text, w text)");
    mode.capture(&mut db, &["t"]);
    db.subscribe("r", SET, &["t"]);
    mode.with_backlog(&mut db, |db| {
        db.run("INSERT INTO t VALUES (1, 'a', 'b'); ALTER TABLE t DROP v; INSERT INTO t VALUES (2, 'c')");
        db.run("ALTER TABLE t RENAME w TO x; INSERT INTO t (id, x) VALUES (3, 'd')");
    });
    next_window(&mut db, "r");
    assert_eq!(db.changes("r_t", "id, v, w"), ["I|1|a|b", "I|2|NULL|c", "I|3|NULL|d"]);
    assert!(column_names(&mut db, "r_t").ends_with(" id v w"));
}

fn a_new_column_can_have_an_old_name(mode: Mode) {
    let (_cluster, mut db) = start("CREATE TABLE t (id int, v int, w int)");
    mode.capture(&mut db, &["t"]);
    mode.with_backlog(&mut db, |db| {
        db.run("INSERT INTO t VALUES (1, 2, 3)");
        db.run("ALTER TABLE t DROP v; ALTER TABLE t ADD v text");
        db.run("ALTER TABLE t RENAME w TO old_w; ALTER TABLE t ADD w int, ADD rsid$ int");
        db.run("INSERT INTO t (id, v, old_w, w, rsid$) VALUES (4, 'five', 6, 7, 8)");
    });
    assert_eq!(
        captured(&mut db, "t_ct", "id, v, w, w$5, rsid$$6"),
        ["I|1|2|3|NULL|NULL", "X|NULL|NULL|NULL|NULL|NULL", "I|4|five|6|7|8"]
    );
}

fn type_changes_cut_and_round_nothing(mode: Mode) {
    // The old type and value; the change; the new value; what the change table then has.
    let cases = [
        ("int", "7", "bigint", "9000000000", "bigint", "7", false),
        ("bigint", "9000000000", "int USING 0", "7", "bigint", "9000000000", true),
        ("varchar(3)", "abc", "varchar(9)", "abcdefghi", "character varying(9)", "abc", false),
        (
            "varchar(9)",
            "abcdefghi",
            "varchar(3) USING left(v, 3)",
            "xyz",
            "character varying(9)",
            "abcdefghi",
            true,
        ),
        ("char(3)", "a", "varchar(5)", "abcde", "character varying(5)", "a", true),
        ("numeric(5,2)", "1.25", "numeric(9,1)", "12345678.9", "numeric", "1.25", true),
        ("numeric(5,2)", "1.25", "int", "1000000", "numeric", "1.25", true),
        ("int", "7", "numeric(12,2)", "0.25", "numeric(12,2)", "7.00", false),
        ("int", "7", "text", "seven", "text", "7", false),
        ("text", "7", "int USING v::int", "8", "integer", "7", true),
        ("int", "7", "bigint USING v::bigint", "8", "bigint", "7", false),
        ("int", "7", "date USING NULL", "2020-02-29", "text", "7", true),
        ("json", "{\"a\":1}", "jsonb USING v::jsonb", "{}", "text", "{\"a\":1}", true),
        ("float8", "0.1234567891", "real", "0.5", "double precision", "0.1234567891", true),
        ("date", "2020-03-04", "text", "soon", "text", "2020-03-04", true),
        (
            "timestamp",
            "2020-03-04 12:00:00",
            "timestamp(6)",
            "2020-03-05 12:00:00",
            "timestamp without time zone",
            "2020-03-04 12:00:00",
            false,
        ),
        (
            "timestamp",
            "2020-03-04 12:00:00",
            "timestamptz USING v AT TIME ZONE 'Asia/Tokyo'",
            "2020-03-05 12:00:00+00",
            "text",
            "2020-03-04 12:00:00",
            true,
        ),
        ("text", "007", "int USING v::int", "8", "text", "007", true),
        ("text", "seven", "date USING NULL", "2020-02-29", "text", "seven", true),
        ("real", "0.5", "float8", "0.1", "double precision", "0.5", false),
        (
            "time(3)",
            "10:00:00.123",
            "time(0)",
            "11:00:00",
            "time(3) without time zone",
            "10:00:00.123",
            true,
        ),
        ("old_mood", "glad", "new_mood USING v::text::new_mood", "new", "new_mood", "glad", true),
    ];
    let (_cluster, mut db) = start(
        "CREATE TYPE old_mood AS ENUM ('glad'); CREATE TYPE new_mood AS ENUM ('new', 'glad')",
    );
    mode.create_set(&mut db, SET, "");
    for (index, (old_type, old, change, new, kept_type, kept, is_marked)) in
        cases.into_iter().enumerate()
    {
        let table = format!("t{index}");
        db.run(&format!("CREATE TABLE {table} (v {old_type})"));
        db.publish(SET, &table);
        db.run(&format!(
            "INSERT INTO {table} VALUES ('{old}'); ALTER TABLE {table} ALTER v TYPE {change}; INSERT INTO {table} VALUES ('{new}')"
        ));
        let marker = is_marked.then(|| "X|NULL".to_owned());
        let expected: Vec<_> = [Some(format!("I|{kept}")), marker, Some(format!("I|{new}"))]
            .into_iter()
            .flatten()
            .collect();
        assert_eq!(
            captured(&mut db, &format!("{table}_ct"), "v"),
            expected,
            "{old_type} to {change}"
        );
        assert_eq!(type_of_v(&mut db, &format!("{table}_ct")), kept_type, "{old_type} to {change}");
    }
}

fn a_retyped_view_keeps_its_owner_and_grants(mode: Mode) {
    let (cluster, mut db) = start("CREATE TABLE t (id int, v int)");
    mode.capture(&mut db, &["t"]);
    let (mut subscriber, mut guest) =
        (add_user(&cluster, "subscriber"), add_user(&cluster, "guest"));
    db.run("GRANT SELECT ON t_ct TO subscriber");
    subscriber.subscribe("r", SET, &["t"]);
    subscriber.run("GRANT SELECT (v) ON r_t TO guest");
    db.run("INSERT INTO t VALUES (1, 1); ALTER TABLE t ALTER v TYPE bigint; INSERT INTO t VALUES (2, 9000000000)");
    assert_eq!(next_window(&mut subscriber, "r"), ["I|1", "I|2"]);
    assert_eq!(guest.rows("SELECT v FROM r_t ORDER BY v"), ["1", "9000000000"]);
    guest.error("SELECT id FROM r_t").assert_code("42501");
    assert_eq!(db.value("SELECT viewowner FROM pg_views WHERE viewname = 'r_t'"), "subscriber");
}

fn an_old_snapshot_does_not_find_a_retyped_window_empty(mode: Mode) {
    let (cluster, mut db) = start("CREATE TABLE t (id int, v int)");
    mode.capture(&mut db, &["t"]);
    db.subscribe("r", SET, &["t"]);
    db.run("INSERT INTO t VALUES (1, 1)");
    next_window(&mut db, "r");
    let mut reader = cluster.connect();
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    db.run("ALTER TABLE t ALTER v TYPE bigint");
    db.wait_for_capture(SET);
    reader.error("SELECT count(*) FROM r_t").assert_code("40001");
    assert_eq!(db.count("r_t"), 1);
}

fn old_values_are_converted_in_the_time_zone_of_the_ddl(mode: Mode) {
    let (_cluster, mut db) = start("CREATE TABLE t (v timestamp)");
    mode.capture(&mut db, &["t"]);
    db.run("INSERT INTO t VALUES ('2020-01-01 12:00')");
    db.run(
        "BEGIN; SET LOCAL TimeZone = 'Asia/Tokyo'; ALTER TABLE t ALTER v TYPE timestamptz; COMMIT",
    );
    db.wait_for_capture(SET);
    assert_eq!(db.count("t JOIN t_ct USING (v)"), 1);
}

/// The transaction has rows of both types, so no order of the publisher's could get round it.
#[test]
fn a_column_that_was_dropped_and_added_again_takes_a_backlog_of_its_old_type() {
    let (_cluster, mut db) = start("CREATE TABLE t (id int, v int)");
    Mode::LogBased.capture(&mut db, &["t"]);
    Mode::LogBased.with_backlog(&mut db, |db| {
        db.run("INSERT INTO t VALUES (1, 100000); ALTER TABLE t ALTER v TYPE smallint USING 0; INSERT INTO t VALUES (2, 2)");
        db.run(&alter_t_ct("drop", "'v'", &[]));
        db.run(&alter_t_ct("add", "'v'", &[]));
    });
    assert_eq!(captured(&mut db, "t_ct", "id, v"), ["I|1|100000", "X|NULL|NULL", "I|2|2"]);
}

#[test]
fn a_synchronous_table_that_cannot_follow_marks_what_it_loses_and_catches_up() {
    for obstacle in ["CREATE VIEW report AS SELECT v FROM r_t", "BEGIN; SELECT FROM r_t"] {
        let (cluster, mut db) = start("CREATE TABLE t (id int, v int)");
        Mode::Synchronous.capture(&mut db, &["t"]);
        db.subscribe("r", SET, &["t"]);
        let mut subscriber = cluster.connect();
        subscriber.run(obstacle);
        db.run("SET pg_cdc.lock_timeout = '50ms'; ALTER TABLE t ALTER v TYPE bigint");
        db.run("INSERT INTO t VALUES (1, NULL)");
        db.run("INSERT INTO t VALUES (2, 2), (3, 3)");
        assert_eq!(
            captured(&mut db, "t_ct", "id, v"),
            ["I|1|NULL", "X|NULL|NULL", "I|2|NULL", "I|3|NULL"]
        );
        assert_eq!(db.count("cdc_monitor.change_tables WHERE finding LIKE '%cannot follow%'"), 1);

        subscriber.run("DROP VIEW IF EXISTS report; COMMIT");
        let is_clear = "SELECT count(finding) FROM cdc_monitor.change_tables, cdc_subscribe.wait_for_capture('s')";
        db.wait_for_value(is_clear, "0");
        db.run("INSERT INTO t VALUES (4, 9000000000)");
        assert_eq!(captured(&mut db, "t_ct", "id, v").last().unwrap(), "I|4|9000000000");
    }
}

#[test]
fn a_users_view_in_the_way_stops_the_set_and_not_the_application() {
    let (_cluster, mut db) = start("CREATE TABLE t (id int, v int)");
    Mode::LogBased.capture(&mut db, &["t"]);
    db.subscribe("r", SET, &["t"]);
    db.run("CREATE VIEW report AS SELECT v FROM r_t");
    Mode::LogBased.with_backlog(&mut db, |db| {
        db.run("INSERT INTO t VALUES (0)");
        db.run("ALTER TABLE t ALTER v TYPE bigint; INSERT INTO t VALUES (1, 9000000000)");
    });
    assert!(wait_for_stop(&mut db).contains("r_t"));
    assert_eq!(db.changes("t_ct", "id"), ["I|0"], "what came before is delivered");
    db.run("DROP VIEW report");
    recover(&mut db, 'N');
    assert_eq!(next_window(&mut db, "r"), ["I|0", "I|1"]);
}

#[test]
fn following_waits_for_a_reader_and_loses_nothing() {
    let (cluster, mut db) = start(TABLE_T);
    db.run("ALTER DATABASE postgres SET pg_cdc.lock_timeout = '50ms'");
    Mode::LogBased.capture(&mut db, &["t"]);
    let mut reader = cluster.connect();
    reader.run("BEGIN; SELECT FROM t_ct");
    db.run("ALTER TABLE t ADD n int; INSERT INTO t VALUES (1, 'a', 2)");
    db.wait_for_state(SET, "retrying");
    reader.run("COMMIT");
    assert_eq!(captured(&mut db, "t_ct", "id, n"), ["I|1|2"]);
    db.wait_for_state(SET, "capturing");
}

fn a1_following_a_type_runs_none_of_its_owners_code(mode: Mode) {
    let (cluster, mut db) = start("SELECT");
    let mut owner = add_user(&cluster, "owner");
    owner.run(
        "CREATE FUNCTION probe(anyelement) RETURNS bool LANGUAGE plpgsql
             AS $$ BEGIN IF current_user <> 'owner' THEN RAISE WARNING 'ran as another'; END IF; RETURN true; END $$;
         CREATE DOMAIN checked AS int CHECK (probe(VALUE));
         CREATE TYPE mood AS ENUM ('glad');
         CREATE FUNCTION to_text(mood) RETURNS text RETURN probe($1)::text;
         CREATE CAST (mood AS text) WITH FUNCTION to_text;
         CREATE TABLE t (v int[], w mood)",
    );
    mode.capture(&mut db, &["t"]);
    owner.run("INSERT INTO t VALUES ('{1}', 'glad')");
    owner.run("ALTER TABLE t ALTER v TYPE checked[] USING NULL, ALTER w TYPE text USING NULL");
    assert_eq!(captured(&mut db, "t_ct", "v, w"), ["I|{1}|glad", "X|NULL|NULL"]);
    assert!(!cluster.log().contains("ran as another"));
}

fn a_column_added_along_with_the_change_table_is_captured(mode: Mode) {
    let (_cluster, mut db) = start(TABLE_T);
    db.run("BEGIN");
    mode.capture(&mut db, &["t"]);
    db.run("ALTER TABLE t ADD n int; COMMIT");
    db.run("INSERT INTO t VALUES (1, 'a', 2)");
    assert_eq!(captured(&mut db, "t_ct", "n"), ["I|2"]);
}

fn an_enum_can_be_replaced_in_one_transaction(mode: Mode) {
    let (_cluster, mut db) =
        start("CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE TABLE t (v mood)");
    mode.capture(&mut db, &["t"]);
    db.subscribe("r", SET, &["t"]);
    db.run("INSERT INTO t VALUES ('glad')");
    db.wait_for_capture(SET);
    db.run(
        "CREATE TYPE next AS ENUM ('glad', 'new'); ALTER TABLE t ALTER v TYPE next USING v::text::next;
         DROP TYPE mood; ALTER TYPE next RENAME TO mood; INSERT INTO t VALUES ('new')",
    );
    assert_eq!(captured(&mut db, "t_ct", "v"), ["I|glad", "X|NULL", "I|new"]);
    assert_eq!(type_of_v(&mut db, "r_t"), "mood");
    db.run("DROP TABLE t; DROP TYPE mood");
    assert_eq!(captured(&mut db, "t_ct", "v")[2], "I|new");
}

#[test]
fn values_whose_type_is_gone_before_they_are_captured_are_marked() {
    let (_cluster, mut db) = start(&format!("{TABLE_T}; CREATE TYPE mood AS ENUM ('glad')"));
    Mode::LogBased.capture(&mut db, &["t"]);
    Mode::LogBased.with_backlog(&mut db, |db| {
        db.run("ALTER TABLE t ADD w mood, ALTER v TYPE mood USING NULL");
        db.run("INSERT INTO t VALUES (1, 'glad', 'glad')");
        db.run("ALTER TABLE t ALTER v TYPE text, ALTER w TYPE text; DROP TYPE mood");
        db.run("INSERT INTO t VALUES (2, 'a', 'b')");
    });
    assert_eq!(
        captured(&mut db, "t_ct", "id, v, w"),
        ["X|NULL|NULL|NULL", "I|1|NULL|NULL", "I|2|a|b"]
    );
}

fn a_column_that_goes_with_its_schema_is_marked(mode: Mode) {
    let (_cluster, mut db) = start(
        "CREATE SCHEMA kinds; CREATE TYPE kinds.mood AS ENUM ('glad'); CREATE TABLE t (id int, v kinds.mood)",
    );
    mode.capture(&mut db, &["t"]);
    db.run("DROP SCHEMA kinds CASCADE");
    db.run("INSERT INTO t VALUES (1)");
    assert_eq!(captured(&mut db, "t_ct", "id"), ["X|NULL", "I|1"]);
}

fn dropping_one_column_does_not_end_following(mode: Mode) {
    let (_cluster, mut db) = start(TABLE_T);
    mode.capture(&mut db, &["t"]);
    db.run(&alter_t_ct("drop", "'v'", &[]));
    db.run("ALTER TABLE t ADD n int; INSERT INTO t VALUES (1, 'a', 2)");
    assert_eq!(captured(&mut db, "t_ct", "n"), ["I|2"]);
    assert!(column_names(&mut db, "t_ct").ends_with(" id n"));
}

fn a_subscribers_trouble_with_a_new_column_is_theirs_alone(mode: Mode) {
    let (cluster, mut db) = start(TABLE_T);
    mode.capture(&mut db, &["t"]);
    let mut subscriber = add_user(&cluster, "subscriber");
    db.run("GRANT SELECT ON t_ct TO subscriber");
    subscriber.subscribe("r", SET, &["t"]);
    db.run("REVOKE CREATE ON SCHEMA public FROM subscriber");
    db.run("ALTER TABLE t ADD n int; INSERT INTO t VALUES (1, 'a', 2)");
    assert_eq!(captured(&mut db, "t_ct", "n"), ["I|2"]);
    subscriber.error("SELECT cdc_subscribe.extend_window('r')").assert_mentions("public.r_t");
    db.run("GRANT CREATE ON SCHEMA public TO subscriber");
    subscriber.extend_window("r");
    assert_eq!(subscriber.changes("r_t", "n"), ["I|2"]);
}

fn a_column_that_shadows_another_is_a_finding(mode: Mode) {
    let (_cluster, mut db) = start("CREATE TABLE t (v int, next int)");
    mode.capture(&mut db, &["t"]);
    db.run("ALTER TABLE t DROP v; ALTER TABLE t RENAME next TO v");
    assert_eq!(db.count("cdc_monitor.change_tables WHERE finding LIKE 'its column v %'"), 1);
    db.error(&alter_t_ct("add", "'v'", &[])).assert_hint("Drop it first");
}
