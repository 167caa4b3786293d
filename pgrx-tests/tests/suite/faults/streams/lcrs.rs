//! The methods of row and DDL records.

use pg_cdc_tests::Session;

use super::anydata::{TYPES, VALUES, start};
use super::fixture::assert_ora;

pub const RECORDS: &str = r#"
    CREATE FUNCTION a_row() RETURNS lcr$_row_record RETURN construct_row_record(
        'Shop', ' update ', 'HR', '"Emp"', '\x0a', '1.2.3', 42,
        lcr$_row_list(lcr$_row_unit('ID', convertobject(1)), lcr$_row_unit('salary', convertnumber(10.50))),
        lcr$_row_list(lcr$_row_unit('salary', convertnumber(20), not_a_lob(), NULL, NULL)),
        "position" => '\x01');
    CREATE FUNCTION a_ddl() RETURNS lcr$_ddl_record RETURN construct_ddl_record(
        'shop.example.com', E'create\n index', 'hr', 'i', 'index', 'CREATE INDEX i ON emp (id) ',
        'Scott', 'hr', 'hr', 'emp');
    CREATE FUNCTION listed(units lcr$_row_list) RETURNS text RETURN
        (SELECT string_agg(column_name || '=' || value_text(data), ' ') FROM unnest(units));"#;

/// A block that runs `statements` on `lcr`, and keeps it in the table `edited`.
fn editing(record: &str, statements: &str) -> String {
    format!(
        "DO $do$ DECLARE lcr lcr$_{record}_record := a_{record}(); BEGIN
             {statements};
             DROP TABLE IF EXISTS edited; CREATE TABLE edited AS SELECT lcr;
         END $do$"
    )
}

fn values_after(db: &mut Session, statements: &str) -> String {
    db.run(&editing("row", statements));
    db.value(
        "SELECT listed(get_values(lcr, 'old')), listed(get_values(lcr, 'new', 'N')) FROM edited",
    )
}

#[test]
fn the_handler_of_the_talk_ports_line_by_line() {
    let (_cluster, mut db) = start(RECORDS);
    db.run(
        "CREATE SCHEMA hr; CREATE TABLE streams_monitor (txt_msg text);
         CREATE TABLE hr.employee_audit (id int, salary numeric, upd_date timestamptz, user_name text, action text);
         CREATE PROCEDURE emp_dml_handler(in_any anydata) LANGUAGE plpgsql AS $$
         DECLARE lcr lcr$_row_record; command varchar(30); old_values lcr$_row_list;
         BEGIN
             ASSERT GETTYPENAME(in_any) = 'SYS.LCR$_ROW_RECORD';
             CALL GETOBJECT(in_any, lcr);
             command := GET_COMMAND_TYPE(lcr);
             INSERT INTO streams_monitor VALUES (command || CONVERT_LCR_TO_XML(in_any));
             CALL SET_COMMAND_TYPE(lcr, 'INSERT');
             CALL SET_OBJECT_NAME(lcr, 'EMPLOYEE_AUDIT');
             old_values := GET_VALUES(lcr, 'old');
             ASSERT old_values[2].column_name = 'SALARY';
             CALL SET_VALUES(lcr, 'new', old_values);
             CALL SET_VALUES(lcr, 'old', NULL);
             CALL ADD_COLUMN(lcr, 'new', 'UPD_DATE', ConvertDate(now()));
             CALL ADD_COLUMN(lcr, 'new', 'user_name', GET_EXTRA_ATTRIBUTE(lcr, 'USERNAME'));
             CALL ADD_COLUMN(lcr, 'new', 'ACTION', ConvertVarChar2(command));
             EXECUTE get_row_text(lcr);
         END $$",
    );
    db.run(&editing(
        "row",
        "CALL set_extra_attribute(lcr, 'username', convertvarchar2('SCOTT'));
         CALL emp_dml_handler(ConvertObject(lcr));
         ASSERT (SELECT upd_date FROM hr.employee_audit) = now()",
    ));
    assert_eq!(
        db.value("SELECT id, salary, user_name, action FROM hr.employee_audit"),
        "1|10.50|SCOTT|UPDATE"
    );
    assert!(db.value("TABLE streams_monitor").starts_with("UPDATE<ROW_LCR "));
}

#[test]
fn fields_read_back_as_the_dictionary_shows_them() {
    let (_cluster, mut db) = start(RECORDS);
    let common = "get_source_database_name(lcr), get_command_type(lcr), get_object_owner(lcr),
        get_object_name(lcr), get_tag(lcr), is_null_tag(lcr), get_transaction_id(lcr), get_scn(lcr),
        get_position(lcr), get_thread_number(lcr), get_commit_scn(lcr), get_commit_time(lcr)";
    assert_eq!(
        db.value(&format!(
            "SELECT {common}, get_compatible(lcr) <= compatible_10_1() FROM a_row() lcr"
        )),
        r#"SHOP|UPDATE|HR|"Emp"|\x0a|N|1.2.3|42|\x01|NULL|NULL|NULL|t"#
    );
    db.run(&editing(
        "ddl",
        r#"CALL set_object_owner(lcr, NULL); CALL set_logon_user(lcr, '"a b"');
           CALL set_base_table_name(lcr, get_logon_user(lcr)); CALL set_current_schema(lcr, 'Other');
           CALL set_extra_attribute(lcr, 'Thread#', convertnumber(2));
           CALL set_tag(lcr, '\xff'); CALL set_tag(lcr, NULL)"#,
    ));
    assert_eq!(
        db.value(&format!("SELECT {common} FROM edited")),
        r#""shop.example.com"|CREATE INDEX|NULL|I|NULL|Y|NULL|NULL|NULL|2|NULL|NULL"#
    );
    assert_eq!(
        db.value(
            "SELECT get_object_type(lcr), get_ddl_text(lcr), get_current_schema(lcr), get_base_table_owner(lcr),
                 get_base_table_name(lcr), gettypename(convertobject(lcr)) FROM edited"
        ),
        r#"INDEX|CREATE INDEX i ON emp (id) |OTHER|HR|"a b"|SYS.LCR$_DDL_RECORD"#
    );
    assert_ora(&mut db, 22626, "SELECT convert_anydata_to_lcr_row(convertobject(a_ddl()))");
}

#[test]
fn columns_are_read_and_edited() {
    let (_cluster, mut db) = start(RECORDS);
    assert_eq!(
        db.value(
            "SELECT value_text(get_value(lcr, 'NEW', 'id')), get_value(lcr, 'new', 'id', 'n'),
                 get_value(lcr, 'old', 'other'), listed(get_values(lcr, 'new')), get_values(NULL, 'new'),
                 get_lob_information(lcr, 'new', 'id') = not_a_lob(), get_lob_offset(lcr, 'old', 'id')
             FROM a_row() lcr"
        ),
        "1|NULL|NULL|ID=1 SALARY=20|NULL|t|NULL"
    );
    for (statement, expected) in [
        ("set_value(lcr, 'old', 'SALARY', convertnumber(8000))", "ID=1 SALARY=8000|SALARY=20"),
        ("add_column(lcr, 'new', 'id', convertnumber(2))", "ID=1 SALARY=10.50|SALARY=20 ID=2"),
        ("delete_column(lcr, 'salary')", "ID=1|NULL"),
        ("delete_column(lcr, 'salary', 'old')", "ID=1|SALARY=20"),
        (r#"rename_column(lcr, 'salary', '"Pay"')"#, r#"ID=1 "Pay"=10.50|"Pay"=20"#),
        ("rename_column(lcr, 'salary', 'id', 'new')", "ID=1 SALARY=10.50|ID=20"),
        ("set_values(lcr, 'old', lcr$_row_list())", "NULL|SALARY=20"),
        ("set_lob_information(lcr, 'old', 'id', not_a_lob())", "ID=1 SALARY=10.50|SALARY=20"),
    ] {
        assert_eq!(values_after(&mut db, &format!("CALL {statement}")), expected, "{statement}");
    }
}

#[test]
fn mistakes_are_refused() {
    let (_cluster, mut db) = start(RECORDS);
    for (number, statement) in [
        (23607, "set_value(lcr, 'new', 'id', convertnumber(1))"),
        (23607, "add_column(lcr, 'old', 'ID', convertnumber(1))"),
        (23607, "delete_column(lcr, 'other')"),
        (23607, "rename_column(lcr, 'other', 'more')"),
        (23607, "rename_column(lcr, 'salary', 'id')"),
        (23607, "set_values(lcr, 'new', get_values(lcr, 'old') || get_values(lcr, 'old'))"),
        (23605, "set_values(lcr, 'new', '{NULL}')"),
        (23605, "set_values(lcr, '*', NULL)"),
        (
            23605,
            "set_values(lcr, 'new', lcr$_row_list(lcr$_row_unit('a', convertclob('a'), lob_chunk())))",
        ),
        (23605, "add_column(lcr, 'new', 'a', NULL)"),
        (23605, "add_column(lcr, 'new', 'a', convertobject(lcr))"),
        (23605, "set_command_type(lcr, 'MERGE')"),
        (23605, "set_command_type(lcr, 'lob  write')"),
        (23605, "set_object_name(lcr, NULL)"),
        (23605, "set_object_name(lcr, 'hr.emp')"),
        (23605, "set_object_name(lcr, repeat('a', 64))"),
        (23605, "set_lob_offset(lcr, 'old', 'id', 5)"),
        (23605, "set_extra_attribute(lcr, 'colour', NULL)"),
        (23605, "set_extra_attribute(lcr, 'thread#', convertvarchar2('1'))"),
    ] {
        assert_ora(&mut db, number, &editing("row", &format!("CALL {statement}")));
    }
    assert_ora(&mut db, 30625, &editing("row", "lcr := NULL; CALL set_tag(lcr, NULL)"));
    assert_ora(&mut db, 23605, &editing("ddl", "CALL set_ddl_text(lcr, '')"));
    assert_ora(&mut db, 23605, "SELECT construct_row_record('d', 'INSERT', 's', 't', scn => 1.5)");
    assert_ora(
        &mut db,
        23605,
        "SELECT get_row_text(construct_row_record('d', 'DELETE', 's', 't'))",
    );
    db.error("SELECT set_object_name(a_row(), 'lost')").assert_code("42809");
}

#[test]
fn the_text_of_a_row_runs_for_any_type() {
    let (_cluster, mut db) = start(&format!("{TYPES} {RECORDS}"));
    assert_eq!(
        db.value("SELECT get_row_text(a_row())"),
        r#"UPDATE hr."Emp" SET salary = '20' WHERE id = '1' AND salary = '10.50'"#
    );
    for value in VALUES {
        db.run(&format!(
            r#"CREATE TABLE t AS SELECT {value} AS "Value" WITH NO DATA;
               DO $do$ DECLARE units lcr$_row_list := lcr$_row_list(lcr$_row_unit('"Value"', convertobject({value})));
               BEGIN
                   EXECUTE get_row_text(construct_row_record('d', 'INSERT', 'public', 't', new_values => units));
                   ASSERT (SELECT convertobject("Value")::text FROM t) = units[1].data::text;
                   EXECUTE get_row_text(construct_row_record('d', 'DELETE', 'public', 't', old_values => units));
                   ASSERT NOT EXISTS (TABLE t);
               END $do$;
               DROP TABLE t"#
        ));
    }
}

#[test]
fn every_routine_has_a_comment() {
    let (_cluster, mut db) = start("");
    let bare = db.rows(
        "SELECT oid::regprocedure FROM pg_proc
         WHERE pronamespace = 'cdc_streams'::regnamespace AND obj_description(oid, 'pg_proc') IS NULL",
    );
    assert!(bare.is_empty(), "{bare:?}");
}
