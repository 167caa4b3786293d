//! Applying to tables: values, keys, conflicts and the error queue.

use super::fixture::{HEALTH, assert_ora};
use super::scene::*;

const KINDS: &str = "
    CREATE TYPE mood AS ENUM ('sad', 'ok'); CREATE DOMAIN positive AS int CHECK (VALUE > 0); CREATE TYPE pair AS (a int, b text);
    CREATE TABLE src.t (id int PRIMARY KEY, n numeric, f float8, r real, c char(4), v varchar(9), b bytea, ts timestamptz, d date,
                        i interval, j json, jb jsonb, p point, m money, a text[], e mood, x pair, bits bit(3), big text);
    ALTER TABLE src.t ALTER big SET STORAGE EXTERNAL;
    CREATE TABLE dst.t (LIKE src.t INCLUDING ALL)";

const CHANGES: [&str; 6] = [
    r#"INSERT INTO src.t SELECT n, 1.500, 0.1 + 0.2::float8, 'NaN', 'a', E'é''\\', '\x00ff', '2020-02-29 23:59:59.999999+05', '0044-03-15 BC',
           '-1 year 2 days -00:00:01', '{"b": 1,  "a": 2}', '[1.0]', '(1,2)', 12.34, '{a,NULL,"b c"}', 'ok', (1, NULL)::pair, '101', repeat('x', 9000)
       FROM generate_series(1, 3) n"#,
    "INSERT INTO src.t (id) VALUES (4), (5)",
    "UPDATE src.t SET n = 1.5, e = 'sad' WHERE id IN (1, 4)",
    "UPDATE src.t SET id = 20, big = big || 'y', v = NULL WHERE id = 2",
    "UPDATE src.t SET v = v",
    "DELETE FROM src.t WHERE id IN (3, 5)",
];

fn change(db: &mut pg_cdc_tests::Session) {
    db.run("SET DateStyle = 'SQL, DMY'; SET IntervalStyle = sql_standard; SET extra_float_digits = -3; SET TimeZone = 'Asia/Tokyo'");
    CHANGES.iter().for_each(|statement| db.run(statement));
    db.run("RESET extra_float_digits");
}

#[test]
fn values_are_exact_when_applied_directly() {
    let (_cluster, mut db) = replicate(KINDS);
    change(&mut db);
    assert_copied(&mut db, "t");
}

#[test]
fn values_are_exact_after_a_stay_in_the_backlog() {
    let (_cluster, mut db) = replicate(KINDS);
    db.run(STOP_APPLY);
    change(&mut db);
    db.wait_for_value(
        "SELECT backlog_transactions FROM cdc_monitor.streams WHERE name = 'app'",
        "6",
    );
    assert_eq!(
        db.rows(
            "SELECT object FROM cdc_monitor.health_check(max_lag => '0') WHERE problem ~ 'stored'"
        ),
        ["apply app"]
    );
    db.error(WAIT).assert_hint("start_apply");
    db.run(START_APPLY);
    db.run("UPDATE src.t SET n = 2");
    assert_copied(&mut db, "t");
}

#[test]
fn values_are_exact_through_synchronous_capture() {
    let (_cluster, mut db) = prepare(KINDS);
    connect_schemas(&mut db, "sync_capture");
    change(&mut db);
    db.run("BEGIN; INSERT INTO src.t (id) VALUES (6); SAVEPOINT s; DELETE FROM src.t; ROLLBACK TO s; COMMIT");
    assert_copied(&mut db, "t");
    assert_eq!(db.count("pg_replication_slots"), 0);
    db.run("TRUNCATE src.t; INSERT INTO src.t (id) VALUES (1)");
    assert_copied(&mut db, "t");
}

#[test]
fn tables_of_every_make_are_targets() {
    let (_cluster, mut db) = replicate(
        "CREATE TABLE src.keyless (a int, j json); CREATE TABLE dst.keyless (LIKE src.keyless);
         CREATE TABLE src.parts (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
         CREATE TABLE src.low PARTITION OF src.parts FOR VALUES FROM (0) TO (10); CREATE TABLE src.high PARTITION OF src.parts DEFAULT;
         CREATE TABLE dst.parts (LIKE src.parts INCLUDING ALL) PARTITION BY HASH (id);
         CREATE TABLE dst.even PARTITION OF dst.parts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE dst.odd PARTITION OF dst.parts FOR VALUES WITH (MODULUS 2, REMAINDER 1);
         CREATE TABLE src.made (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, a int, twice int GENERATED ALWAYS AS (2 * a) STORED);
         CREATE TABLE dst.made (LIKE src.made INCLUDING ALL);
         CREATE TABLE src.parent (id int PRIMARY KEY); CREATE TABLE src.child (id int PRIMARY KEY REFERENCES src.parent ON DELETE CASCADE);
         CREATE TABLE dst.parent (id int PRIMARY KEY); CREATE TABLE dst.child (id int PRIMARY KEY REFERENCES dst.parent ON DELETE CASCADE)",
    );
    db.run("INSERT INTO src.keyless VALUES (1, '{}'), (1, '{}'), (1, '{}'), (NULL, NULL)");
    db.run("UPDATE src.keyless SET a = 2 WHERE ctid = '(0,1)'; DELETE FROM src.keyless WHERE ctid = '(0,2)' OR a IS NULL");
    db.run("INSERT INTO src.parts VALUES (1, 'a'), (2, 'b'), (11, 'c'); UPDATE src.parts SET id = id + 20 WHERE id < 2");
    db.run("INSERT INTO src.made (a) VALUES (1), (2); UPDATE src.made SET a = 5 WHERE id = 1");
    db.run("INSERT INTO src.parent VALUES (1), (2); INSERT INTO src.child VALUES (1), (2); DELETE FROM src.parent WHERE id = 1");
    ["keyless", "parts", "made", "parent", "child"]
        .iter()
        .for_each(|table| assert_copied(&mut db, table));
    db.run("TRUNCATE src.parent, src.child, src.parts");
    ["parts", "parent", "child"].iter().for_each(|table| assert_copied(&mut db, table));
}

#[test]
fn a_target_may_have_other_types_and_more_columns() {
    let (_cluster, mut db) = replicate(
        "CREATE TABLE src.t (id int PRIMARY KEY, v text);
         CREATE TABLE dst.t (note text DEFAULT 'copied', v varchar(3), id numeric PRIMARY KEY)",
    );
    db.run("INSERT INTO src.t VALUES (1, 'a'); UPDATE src.t SET v = 'abc'");
    assert_eq!(applied(&mut db, "TABLE dst.t"), ["copied|abc|1"]);
    db.run("UPDATE src.t SET v = 'abcd'");
    assert!(wait_for_abort(&mut db).contains("too long"));
}

#[test]
fn a_foreign_table_is_a_target() {
    let (cluster, mut db) = prepare("CREATE TABLE src.t (id int PRIMARY KEY, v text)");
    let mut far = cluster.create_database("far", "UTF8");
    far.run("CREATE TABLE t (id int PRIMARY KEY, v text)");
    let mut root = cluster.connect();
    let (host, port) = (root.value("SHOW unix_socket_directories"), root.value("SHOW port"));
    root.run(&format!(
        "CREATE EXTENSION postgres_fdw;
         CREATE SERVER far FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '{host}', port '{port}', dbname 'far');
         CREATE USER MAPPING FOR adm SERVER far OPTIONS (user 'postgres', password_required 'false');
         GRANT USAGE ON FOREIGN SERVER far TO adm"
    ));
    db.run("CREATE FOREIGN TABLE dst.t (id int, v text) SERVER far OPTIONS (schema_name 'public')");
    db.run("SELECT cdc_apply_adm.set_key_columns('dst.t', 'id')");
    connect_schemas(&mut db, "capture");
    db.run("INSERT INTO src.t VALUES (1, 'a'), (2, 'b'); UPDATE src.t SET v = 'c' WHERE id = 1; DELETE FROM src.t WHERE id = 2");
    assert_copied(&mut db, "t");
    far.run("UPDATE t SET v = 'changed'");
    db.run("INSERT INTO src.t VALUES (3, 'd'); UPDATE src.t SET v = 'e'");
    wait_for_abort(&mut db);
    assert_eq!(db.rows(ERRORS), ["26786|2|3"]);
    assert_eq!(far.rows("TABLE t"), ["1|changed"]);

    // A refusal at commit goes into the error queue too, and takes no other transaction along.
    far.run("ALTER TABLE t ADD UNIQUE (v) DEFERRABLE INITIALLY DEFERRED");
    for values in ["(4, 'a')", "(5, 'changed')", "(6, 'b')"] {
        db.run(&format!("INSERT INTO src.t VALUES {values}"));
    }
    db.run("SELECT cdc_apply_adm.delete_all_errors()");
    db.run(&format!("{GO_ON}; {START_APPLY}"));
    assert_eq!(applied(&mut db, ERRORS), ["1|NULL|1"]);
    assert_eq!(far.rows("SELECT id FROM t ORDER BY 1"), ["1", "4", "6"]);
}

#[test]
fn each_conflict_sets_its_whole_transaction_aside() {
    let (_cluster, mut db) = replicate(T);
    db.run(GO_ON);
    db.run("INSERT INTO src.t VALUES (1, 'a'), (2, 'b'), (3, 'c')");
    db.run(WAIT);
    db.run("SELECT cdc_capture_adm.stop_capture('cap')");
    db.run("UPDATE dst.t SET v = 'z' WHERE id = 1; DELETE FROM dst.t WHERE id = 2; INSERT INTO dst.t VALUES (4, 'z')");
    db.run("INSERT INTO src.t VALUES (10, 'before')");
    db.run("INSERT INTO src.t VALUES (11, 'with it'); UPDATE src.t SET v = 'x' WHERE id = 1");
    db.run("DELETE FROM src.t WHERE id = 2");
    db.run("INSERT INTO src.t VALUES (4, 'd')");
    db.run("INSERT INTO src.t VALUES (12, 'after')");
    db.run("SELECT cdc_capture_adm.start_capture('cap')");
    assert_eq!(applied(&mut db, ERRORS), ["26786|2|2", "26787|1|1", "1|1|1"]);
    assert_eq!(db.rows("SELECT id FROM dst.t WHERE id >= 10 ORDER BY 1"), ["10", "12"]);
    assert_eq!(db.rows(HEALTH), ["critical|apply app"]);
    assert_eq!(
        db.value(
            "SELECT get_row_text(convert_anydata_to_lcr_row(cdc_apply_adm.get_error_message(1, local_transaction_id))) ~ 'with it'
             FROM dba_apply_error WHERE message_count = 2"
        ),
        "t"
    );
    assert_ora(&mut db, 26693, "SELECT cdc_apply_adm.drop_apply('app')");

    db.run("UPDATE dst.t SET v = 'a' WHERE id = 1; DELETE FROM dst.t WHERE id = 4");
    assert_eq!(db.value("SELECT cdc_apply_adm.execute_all_errors()"), "1");
    db.run("SELECT cdc_apply_adm.delete_error(local_transaction_id) FROM dba_apply_error");
    assert_copied(&mut db, "t");
    assert_eq!(db.rows(HEALTH), [""; 0]);
}

#[test]
fn by_default_an_error_stops_the_apply_and_nothing_is_lost() {
    let (_cluster, mut db) = replicate(T);
    db.run("INSERT INTO dst.t VALUES (1, 'z')");
    (1..=3).for_each(|id| db.run(&format!("INSERT INTO src.t VALUES ({id}, 'a')")));
    assert!(wait_for_abort(&mut db).contains("duplicate key"));
    db.error(WAIT).assert_hint("start_apply");
    assert_eq!(db.count("dst.t"), 1);
    db.run("DELETE FROM dst.t; SELECT cdc_apply_adm.execute_all_errors('app')");
    db.run(START_APPLY);
    assert_copied(&mut db, "t");
}

#[test]
fn substitute_keys_and_uncompared_columns_count() {
    let (_cluster, mut db) =
        replicate("CREATE TABLE src.t (id int, v text, w text); CREATE TABLE dst.t (LIKE src.t)");
    db.run("SELECT cdc_apply_adm.set_key_columns('dst.t', ' ID '), cdc_apply_adm.compare_old_values('dst.t', ARRAY['v'], '*', false)");
    db.run("INSERT INTO src.t VALUES (1, 'a', 'a'), (2, 'b', 'b')");
    db.run(WAIT);
    db.run("UPDATE dst.t SET v = 'own'");
    db.run("UPDATE src.t SET w = 'c' WHERE id = 1; DELETE FROM src.t WHERE id = 2");
    assert_eq!(applied(&mut db, "TABLE dst.t"), ["1|own|c"]);
    assert_eq!(db.rows("SELECT object_name, column_name FROM dba_apply_key_columns"), ["T|ID"]);
    assert_eq!(
        db.rows("SELECT column_name, compare_old_on_delete FROM dba_apply_table_columns"),
        ["V|NO"]
    );
    assert_ora(&mut db, 23607, "SELECT cdc_apply_adm.set_key_columns('dst.t', 'nope')");
}

#[test]
fn an_instantiation_scn_is_needed_and_skips_what_came_before() {
    let (_cluster, mut db) = replicate(T);
    db.run("SELECT cdc_apply_adm.set_global_instantiation_scn('postgres', NULL)");
    db.run("INSERT INTO src.t VALUES (1, 'a')");
    wait_for_abort(&mut db);
    assert_eq!(db.rows(ERRORS), ["26687|1|1"]);
    db.run("INSERT INTO src.t VALUES (2, 'b')");
    db.run(
        "LOCK src.t; INSERT INTO dst.t TABLE src.t;
         SELECT cdc_apply_adm.set_table_instantiation_scn('src.t', 'POSTGRES', cdc_flashback.get_system_change_number())",
    );
    assert_eq!(db.value("SELECT cdc_apply_adm.execute_all_errors()"), "0");
    assert_ora(
        &mut db,
        23605,
        "SELECT cdc_apply_adm.set_global_instantiation_scn('postgres', 99999999999999)",
    );
    db.run("INSERT INTO src.t VALUES (3, 'c')");
    db.run(START_APPLY);
    assert_copied(&mut db, "t");
    assert_eq!(
        db.rows("SELECT source_database, source_object_name FROM dba_apply_instantiated_objects"),
        ["POSTGRES|T"]
    );
}

#[test]
fn a_change_that_no_rows_show_stops_the_apply() {
    let (_cluster, mut db) = replicate(T);
    db.run("INSERT INTO src.t VALUES (1, 'a')");
    db.run("ALTER TABLE src.t ALTER v TYPE text USING upper(v)");
    assert!(wait_for_abort(&mut db).contains("cannot be applied"));
}

#[test]
fn records_that_users_enqueue_are_applied() {
    let (_cluster, mut db) = prepare(T);
    db.run("SELECT cdc_apply_adm.create_apply('streams_queue', 'app')");
    db.run(START_APPLY);
    let enqueue = |command: &str, lists: &str| {
        format!(
            "SELECT cdc_streams_messaging.enqueue('streams_queue', convertobject(construct_row_record('legacy', '{command}', 'dst', 't', {lists})))"
        )
    };
    let list = |v: &str| {
        format!(
            "lcr$_row_list(lcr$_row_unit('id', convertnumber(1)), lcr$_row_unit('v', convertvarchar2('{v}')))"
        )
    };
    db.run(&enqueue("INSERT", &format!("new_values => {}", list("a"))));
    db.run(&enqueue(
        "UPDATE",
        &format!("old_values => {}, new_values => {}", list("a"), list("b''; --")),
    ));
    assert_eq!(applied(&mut db, "TABLE dst.t"), ["1|b'; --"]);
    db.run(&enqueue("DELETE", &format!("new_values => {}", list("b"))));
    assert!(wait_for_abort(&mut db).contains("lacks the old values"));
}

#[test]
fn a_deferrable_key_is_checked_at_the_end_of_each_transaction() {
    let (_cluster, mut db) = replicate(
        "CREATE TABLE src.t (id int PRIMARY KEY DEFERRABLE, v text); CREATE TABLE dst.t (LIKE src.t INCLUDING ALL)",
    );
    db.run("INSERT INTO src.t VALUES (1, 'a'), (2, 'b'); UPDATE src.t SET id = 3 - id");
    assert_copied(&mut db, "t");
    db.run("INSERT INTO dst.t VALUES (3, 'own')");
    db.run("INSERT INTO src.t VALUES (3, 'c'); UPDATE src.t SET v = 'd' WHERE id = 3");
    assert!(wait_for_abort(&mut db).contains("duplicate key"));
}

#[test]
fn values_that_are_equal_but_differ_are_told_apart() {
    let (_cluster, mut db) = replicate(
        "CREATE TABLE src.t (id int PRIMARY KEY, i interval); CREATE TABLE dst.t (LIKE src.t INCLUDING ALL);
         CREATE TABLE src.keyless (n numeric, i interval); CREATE TABLE dst.keyless (LIKE src.keyless)",
    );
    db.run("INSERT INTO src.keyless VALUES (1.0, '1 mon'), (1.00, '1 mon'), (1.0, '30 days'); INSERT INTO src.t VALUES (1, '1 mon')");
    db.run("DELETE FROM src.keyless WHERE ctid <> '(0,1)'");
    assert_copied(&mut db, "keyless");
    db.run("UPDATE dst.t SET i = '30 days'");
    db.run("DELETE FROM src.t");
    wait_for_abort(&mut db);
    assert_eq!(db.rows(ERRORS), ["26786|1|1"]);
}

#[test]
fn a_targets_children_are_left_alone() {
    let (_cluster, mut db) = replicate(&format!(
        "{T}; CREATE TABLE dst.archive () INHERITS (dst.t); INSERT INTO dst.archive VALUES (1, 'a')"
    ));
    db.run("INSERT INTO src.t VALUES (1, 'a'); UPDATE src.t SET v = 'b'; TRUNCATE src.t");
    assert_eq!(applied(&mut db, "TABLE dst.t"), ["1|a"]);
}
