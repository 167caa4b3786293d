//! Rules, the tables that they bring in, and transformations.

use super::fixture::{HEALTH, assert_ora};
use super::scene::*;

const IDS: &str = "SELECT id FROM dst.t ORDER BY 1";
const PREPARED: &str = "SELECT table_name FROM dba_capture_prepared_tables ORDER BY 1";

#[test]
fn a_schema_rule_takes_in_later_tables_from_their_first_row() {
    let (_cluster, mut db) = replicate(
        "CREATE TABLE dst.t (id int PRIMARY KEY); CREATE TABLE dst.big (id int); CREATE TABLE dst.moved (id int)",
    );
    db.run("CREATE TABLE src.t (id int PRIMARY KEY); INSERT INTO src.t VALUES (1), (2); UPDATE src.t SET id = 3 WHERE id = 1");
    // Large enough to be decoded before it commits.
    db.run("CREATE TABLE src.big AS SELECT generate_series(1, 60000) AS id");
    db.run("CREATE TABLE moved (id int); CREATE UNLOGGED TABLE src.scratch AS SELECT 1");
    db.run("ALTER TABLE moved SET SCHEMA src");
    db.run("INSERT INTO src.moved VALUES (1)");
    ["t", "big", "moved"].iter().for_each(|table| assert_copied(&mut db, table));
    assert_eq!(db.rows(PREPARED), ["BIG", "MOVED", "T"]);

    db.run("INSERT INTO src.moved VALUES (2); ALTER TABLE src.moved SET SCHEMA public; INSERT INTO moved VALUES (3)");
    db.run("INSERT INTO src.t VALUES (4); DROP TABLE src.t, src.big");
    assert_eq!(applied(&mut db, "TABLE dst.moved"), ["1", "2"]);
    assert_eq!(db.rows(IDS), ["2", "3", "4"]);
    assert_eq!(db.rows(PREPARED), [""; 0]);
    assert_eq!(db.value("SELECT relreplident FROM pg_class WHERE oid = 'moved'::regclass"), "d");
}

#[test]
fn a_renamed_schema_gives_its_records_the_new_name() {
    let (_cluster, mut db) = replicate(T);
    db.run(
        "SELECT cdc_streams_adm.add_schema_rules('renamed', 'capture', 'cap');
         SELECT cdc_streams_adm.rename_table(dml_rule_name, 'renamed.t', 'dst.other') FROM cdc_streams_adm.add_schema_rules('renamed', 'apply', 'app');
         CREATE TABLE dst.other (LIKE src.t)",
    );
    db.run("INSERT INTO src.t VALUES (1); ALTER SCHEMA src RENAME TO renamed; INSERT INTO renamed.t VALUES (2)");
    assert_eq!(applied(&mut db, IDS), ["1"]);
    assert_eq!(db.rows("SELECT id FROM dst.other"), ["2"]);
}

#[test]
fn a_later_table_that_cannot_be_captured_is_reported() {
    let (cluster, mut db) = replicate("CREATE TABLE dst.t (id int)");
    let mut root = cluster.connect();
    root.run("CREATE TABLE src.t (id int)");
    root.warnings()[0].assert_mentions("cannot be captured");
    assert_eq!(db.rows(HEALTH), ["critical|table src.t"]);
    root.run("GRANT SELECT ON src.t TO adm; ALTER TABLE src.t OWNER TO adm");
    db.run("SELECT cdc_capture_adm.prepare_global_instantiation(), cdc_capture_adm.prepare_table_instantiation('src.t')");
    db.run("INSERT INTO src.t VALUES (1)");
    assert_copied(&mut db, "t");
    assert_eq!(db.rows(HEALTH), [""; 0]);
}

#[test]
fn negative_rules_come_first_and_rules_change_while_running() {
    let (_cluster, mut db) = replicate(&format!("{T}; CREATE TABLE src.secret (id int)"));
    db.run("SELECT cdc_streams_adm.add_table_rules('src.secret', 'capture', 'cap', inclusion_rule => false, include_tagged_lcr => true)");
    let odd = db.value(
        "SELECT dml_rule_name FROM cdc_streams_adm.add_table_rules('src.t', 'apply', 'app', inclusion_rule => false,
             and_condition => $$:lcr.get_value('NEW', 'id').AccessNumber() % 2 = 1 -- odd$$)",
    );
    assert_eq!(db.rows(PREPARED), ["T"]);
    db.run("INSERT INTO src.secret VALUES (1); INSERT INTO src.t SELECT generate_series(1, 4)");
    assert_eq!(applied(&mut db, IDS), ["2", "4"]);
    db.run(&format!(
        "SELECT cdc_rule_adm.alter_rule('{odd}', $$:DML.GET_COMMAND_TYPE() IN ('DELETE')$$)"
    ));
    db.run("INSERT INTO src.t VALUES (5); DELETE FROM src.t WHERE id = 2");
    assert_eq!(applied(&mut db, IDS), ["2", "4", "5"]);
    assert_eq!(db.rows("SELECT same_rule_condition FROM dba_streams_rules WHERE streams_type = 'APPLY' ORDER BY rule_set_type"), ["NO", "YES"]);
    db.run(&format!(
        "SELECT cdc_streams_adm.remove_rule('{odd}', 'apply', 'app', inclusion_rule => false)"
    ));
    db.run("DELETE FROM src.t WHERE id = 4");
    assert_eq!(applied(&mut db, IDS), ["2", "5"]);
}

#[test]
fn a_bad_condition_is_refused_when_it_is_given() {
    let (_cluster, mut db) = prepare(T);
    let create =
        |condition: &str| format!("SELECT cdc_rule_adm.create_rule('r', $c${condition}$c$)");
    for condition in [
        "true; DROP TABLE src.t",
        "true) OR (true",
        "'open",
        ":dml.is_null_tag() = :ddl.is_null_tag()",
        ":msg = 1",
    ] {
        assert_ora(&mut db, 25448, &create(condition));
    }
    db.error(&create(":dml.get_nothing() = 1")).assert_code("42883");
    db.error(&create(":dml.get_object_name()")).assert_code("42804");
    db.run(&create("':dml;' <> :dml.get_object_name() /* ) */"));
    assert_ora(&mut db, 24146, &create("true"));
}

#[test]
fn rows_migrate_into_and_out_of_a_subset() {
    let (_cluster, mut db) = prepare(T);
    db.run(&format!(
        "SELECT cdc_streams_adm.add_table_rules('src.t', 'capture', 'cap');
         SELECT cdc_streams_adm.add_subset_rules('src.t', $$V LIKE 'in%'$$, 'apply', 'app');
         SELECT cdc_streams_adm.rename_schema(rule_name, 'src', 'dst') FROM dba_streams_table_rules WHERE streams_type = 'APPLY';
         {INSTANTIATE}; {START_APPLY}; SELECT cdc_capture_adm.start_capture('cap')"
    ));
    db.run("INSERT INTO src.t VALUES (1, 'in'), (2, 'in'), (3, 'out'), (4, NULL), (5, 'in'), (6, 'out')");
    db.run("UPDATE src.t SET v = CASE id WHEN 1 THEN 'inside' WHEN 2 THEN NULL WHEN 3 THEN 'in' ELSE 'outside' END WHERE id <= 4");
    db.run("DELETE FROM src.t WHERE id >= 5");
    assert_eq!(applied(&mut db, "TABLE dst.t ORDER BY 1"), ["1|inside", "3|in"]);
    db.error("SELECT cdc_streams_adm.add_subset_rules('src.t', 'nope = 1', 'apply', 'app')")
        .assert_code("42703");
}

#[test]
fn declarative_transformations_run_in_oracles_order() {
    let (_cluster, mut db) = replicate(
        "CREATE TABLE src.t (id int PRIMARY KEY, a text, b text, c text); CREATE TABLE dst.u (id int PRIMARY KEY, b text, c text, at timestamptz)",
    );
    for call in [
        "rename_table(r, 'src.t', 'src.u')",
        "add_column(r, 'src.t', 'c', convertvarchar2('added'))",
        "add_column(r, 'src.t', 'at', column_function => 'SYSDATE')",
        "rename_column(r, 'src.t', 'a', 'b')",
        "delete_column(r, 'src.t', 'b')",
        "keep_columns(r, 'src.t', 'id, A, b')",
    ] {
        db.run(&format!("SELECT cdc_streams_adm.{call} FROM {RULE} AS rule (r)"));
    }
    db.run("INSERT INTO src.t VALUES (1, 'a', 'b', 'c'); UPDATE src.t SET a = 'new'");
    assert_eq!(applied(&mut db, "SELECT id, b, c, at <= now() FROM dst.u"), ["1|new|added|t"]);
    assert_eq!(
        db.value(
            "SELECT string_agg(DISTINCT precedence::text, '') FROM dba_streams_transformations"
        ),
        "012345"
    );

    db.run(&format!(
        "SELECT cdc_streams_adm.add_column(r, 'src.t', 'c', convertvarchar2('added'), operation => 'remove'),
                cdc_streams_adm.add_column(r, 'src.t', 'at', column_function => 'sysdate', operation => 'REMOVE'),
                cdc_streams_adm.rename_column(r, 'dst.u', 'b', 'c', step_number => 1) FROM {RULE} AS rule (r)"
    ));
    db.run("INSERT INTO src.t VALUES (2, 'a', 'b', 'c')");
    assert_eq!(applied(&mut db, "SELECT b, c FROM dst.u WHERE id = 2"), ["NULL|a"]);
}

#[test]
fn a_function_transforms_and_its_failure_loses_nothing() {
    let (_cluster, mut db) = replicate(T);
    let define = |value: &str| {
        format!(
            "CREATE OR REPLACE FUNCTION shout(m anydata) RETURNS anydata LANGUAGE plpgsql AS $$
             DECLARE lcr lcr$_row_record := convert_anydata_to_lcr_row(m); v text := value_text(get_value(lcr, 'new', 'v'));
             BEGIN CALL set_value(lcr, 'new', 'v', convertvarchar2({value})); RETURN convertobject(lcr); END $$"
        )
    };
    db.run(&define("v::int::text"));
    db.run(&format!("SELECT cdc_streams_adm.set_rule_transform_function({RULE}, 'shout')"));
    db.run("INSERT INTO src.t VALUES (1, 'a')");
    assert!(wait_for_abort(&mut db).contains("invalid input"));
    db.run(&define("upper(v)"));
    db.run(START_APPLY);
    assert_eq!(applied(&mut db, "TABLE dst.t"), ["1|A"]);
}

#[test]
fn a_global_rule_leaves_our_own_tables_alone() {
    let (cluster, mut db) = prepare(T);
    cluster.connect().capture("s", &[]);
    db.run(&format!(
        "SELECT cdc_streams_adm.add_global_rules('capture', 'cap');
         SELECT cdc_streams_adm.rename_schema(dml_rule_name, 'src', 'dst') FROM cdc_streams_adm.add_global_rules('apply', 'app');
         {INSTANTIATE}; {START_APPLY}; SELECT cdc_capture_adm.start_capture('cap')"
    ));
    db.run("INSERT INTO src.t VALUES (1, 'a')");
    assert_copied(&mut db, "t");
    assert_eq!(db.rows(PREPARED), ["T", "T"]);
    assert_eq!(db.count("dba_streams_global_rules"), 2);
}

fn a_table_that_replaces_another_is_marked(capture: &str) {
    let (_cluster, mut db) = prepare(T);
    connect_schemas(&mut db, capture);
    db.run(GO_ON);
    let unseen = "SELECT count(*) FROM dba_apply_error WHERE error_message ~ 'cannot be applied'";
    db.run("CREATE TABLE dst.empty (id int); CREATE TABLE empty (id int); CREATE TABLE filled AS SELECT 1 AS id");
    // Large enough to be decoded before it commits.
    db.run(
        "ALTER TABLE empty SET SCHEMA src; INSERT INTO src.empty SELECT generate_series(1, 60000)",
    );
    assert_copied(&mut db, "empty");
    db.run("INSERT INTO src.empty VALUES (0); ALTER TABLE src.empty SET SCHEMA public");
    assert_eq!(applied(&mut db, "SELECT min(id) FROM dst.empty"), ["0"]);
    for (count, ddl) in [
        "ALTER TABLE filled SET SCHEMA src",
        "DROP TABLE src.t; CREATE TABLE src.t (id int)",
        "CREATE TABLE src.next (id int); DROP TABLE src.t; ALTER TABLE src.next RENAME TO t",
        "ALTER TABLE src.t SET SCHEMA public; ALTER TABLE t SET SCHEMA src",
    ]
    .into_iter()
    .enumerate()
    {
        db.run(ddl);
        assert_eq!(applied(&mut db, unseen), [(count + 1).to_string()], "{ddl}");
    }
    db.run("ALTER TABLE src.t RENAME id TO key; ALTER TABLE src.t RENAME TO fresh");
    assert_eq!(applied(&mut db, unseen), ["4"]);
}

#[test]
fn a_table_that_replaces_another_is_marked_in_the_log() {
    a_table_that_replaces_another_is_marked("capture");
}

#[test]
fn a_table_that_replaces_another_is_marked_synchronously() {
    a_table_that_replaces_another_is_marked("sync_capture");
}

#[test]
fn a_rule_that_fails_lets_the_applications_ddl_through() {
    let (_cluster, mut db) = prepare("");
    db.run(r"SELECT cdc_streams_adm.add_schema_rules('src', 'capture', 'cap', and_condition => $$:lcr.get_object_name() LIKE 'TMP\'$$)");
    db.run("CREATE TABLE src.tmp_1 (id int)");
    assert_eq!(db.rows(HEALTH), ["critical|table src.tmp_1"]);
}

#[test]
fn a_subset_has_the_rows_that_a_query_would_find() {
    let (_cluster, mut db) = prepare(
        "CREATE COLLATION english (provider = icu, locale = 'en');
         CREATE TABLE src.t (id int PRIMARY KEY, v text COLLATE english, at timestamptz); CREATE TABLE dst.t (LIKE src.t)",
    );
    const CONDITION: &str = "t.v < 'M' AND at >= '02/01/2020'";
    db.run(&format!(
        "SET TimeZone = 'Asia/Tokyo'; SET DateStyle = 'SQL, DMY';
         SELECT cdc_streams_adm.add_subset_rules('src.t', $${CONDITION}$$, 'capture', 'cap');
         SELECT cdc_streams_adm.rename_schema(dml_rule_name, 'src', 'dst') FROM cdc_streams_adm.add_table_rules('src.t', 'apply', 'app');
         {INSTANTIATE}; {START_APPLY}; SELECT cdc_capture_adm.start_capture('cap')"
    ));
    db.run("INSERT INTO src.t VALUES (1, 'apple', '2020-01-02 03:00'), (2, 'Zed', '2021-01-01'), (3, 'apple', '2020-01-01 23:00')");
    assert_eq!(applied(&mut db, IDS), ["1"]);
    assert_eq!(db.rows(&format!("SELECT id FROM src.t WHERE {CONDITION}")), ["1"]);
}
