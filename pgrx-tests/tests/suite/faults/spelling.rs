//! Arguments as people type them mean the same as clean ones.

use pg_cdc_tests::{Session, literal};

use super::fixture::{Mode, SET, captured, column_names, create_table, start};

in_both_modes!(names_and_flags_take_any_case);

const EMP: &str = "
    CREATE TABLE emp (
        empno numeric(6) PRIMARY KEY, ename varchar(10), sal numeric(7,2), hired timestamp(0),
        notes text, rate float8)";

/// A relation's columns, with their types.
fn shape(db: &mut Session, relation: &str) -> Vec<String> {
    db.rows(&format!(
        "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
         WHERE attrelid = '{relation}'::regclass AND attnum > 0 ORDER BY attnum"
    ))
}

#[test]
fn column_type_lists_take_any_spelling() {
    let (_cluster, mut db) = start(EMP);
    Mode::Synchronous.capture(&mut db, &["emp"]);
    let clean = shape(&mut db, "emp_ct");
    assert!(clean.ends_with(&shape(&mut db, "emp")), "{clean:?}");
    let lists = [
        "empno,ename,sal,hired,notes,rate",
        "empno number(6), ename varchar2(10), sal number(7,2), hired date, notes clob, rate float",
        "EMPNO NUMBER (6), ENAME VARCHAR2 (10 CHAR), SAL NUMBER ( 7 , 2 ), HIRED DATE,
         NOTES CLOB, RATE BINARY_DOUBLE",
        "\n\tEmpNo\tNumber(6) ,ename\r\nvarchar2(10 byte)\n,  sal\nnumber(7,\n2),hired,notes,rate ",
        "\"empno\" numeric(6,0), \"ename\" character varying(10), sal decimal(7, 2),
         hired timestamp(0) without time zone, notes pg_catalog.text, rate double precision",
        // Narrower declarations still get the source's types.
        "empno number(1), ename char(1), sal integer, hired date, notes varchar2(1), rate number",
    ];
    for (number, list) in lists.into_iter().enumerate() {
        let name = format!("c{number}");
        db.run(&create_table(&name, "emp", &literal(list)));
        assert_eq!(shape(&mut db, &name), clean, "{list}");
    }
}

#[test]
fn subscribers_column_lists_take_any_spelling() {
    let (_cluster, mut db) = start(EMP);
    Mode::Synchronous.capture(&mut db, &["emp"]);
    let lists = ["empno,sal", " EMPNO , Sal ", "\n\"empno\",\r\n\tsal\n"];
    for (number, list) in lists.into_iter().enumerate() {
        db.run(&format!(
            "SELECT cdc_subscribe.create_subscription('s', NULL, 'r{number}');
             SELECT cdc_subscribe.subscribe('r{number}', 'public', 'emp', '{list}', 'v{number}')"
        ));
        assert_eq!(
            column_names(&mut db, &format!("v{number}")),
            "operation$ cscn$ commit_timestamp$ rsid$ empno sal",
            "{list}"
        );
    }
}

fn names_and_flags_take_any_case(mode: Mode) {
    let (_cluster, mut db) = start(EMP);
    db.run(&format!(
        "SELECT cdc_publish.create_change_set('S', NULL, '{}', 'n', retention => 'ForEver');
         SELECT cdc_publish.create_change_table(
             'PUBLIC', 'Emp_CT', ' s ', '\"public\"', 'EMP', NULL, 'Both', 'y', 'y', 'n', 'y', 'n',
             'n', 'y', '  pctFree\n10 ', 'n', 'y')",
        mode.source().to_uppercase()
    ));
    if mode == Mode::LogBased {
        db.run("SELECT cdc_publish.alter_change_set('\"s\"', enable_capture => 'y')");
    }
    db.run(&create_table(
        "clean",
        "emp",
        "row_id => 'Y', \"timestamp\" => 'Y', target_colmap => 'Y', context => 'Y'",
    ));
    assert_eq!(shape(&mut db, "emp_ct"), shape(&mut db, "clean"));

    db.run(
        "SELECT cdc_publish.drop_change_table('Public', 'CLEAN', 'n');
         SELECT cdc_publish.alter_change_table(
             'Public', 'EMP_ct', 'Drop', ' RATE ,\nNotes', 'n', 'n', 'n', 'n', 'n', 'n', 'n');
         SELECT cdc_subscribe.create_subscription('S', NULL, 'My_Sub', 'y');
         SELECT cdc_subscribe.subscribe('MY_SUB', 'Public', 'Emp', NULL, 'PUBLIC.Emp_View');
         SELECT cdc_subscribe.activate_subscription('my_sub')",
    );
    db.run("INSERT INTO emp VALUES (1)");
    db.wait_for_capture("S");
    db.extend_window("\"my_sub\"");
    assert_eq!(captured(&mut db, "emp_view", "empno"), ["I|1"]);
    assert!(column_names(&mut db, "emp_view").ends_with("sal hired"));
    db.purge_window("MY_sub");
    db.run("SELECT cdc_publish.purge_change_table('PUBLIC', 'EMP_CT', 'y')");
    assert_eq!(db.count("emp_ct"), 0);
    let named = format!("cdc_monitor.change_sets WHERE set_name = '{SET}'");
    assert_eq!(db.count(&named), 1);
}
