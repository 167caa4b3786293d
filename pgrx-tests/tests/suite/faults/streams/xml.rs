//! Records as XML and as jsonb.

use pg_cdc_tests::Session;

use super::anydata::{TYPES, VALUES, start};
use super::fixture::assert_ora;
use super::lcrs::RECORDS;

const ORACLE: &str = "http://xmlns.oracle.com/streams/schemas/lcr";

/// Both forms go by way of their text, so the server's own parsers check them.
fn assert_survives(db: &mut Session, record: &str) {
    let expected = db.value(&format!("SELECT convertobject({record})"));
    for form in ["xml", "jsonb"] {
        let back =
            format!("SELECT convert_{form}_to_lcr(convert_lcr_to_{form}({record})::text::{form})");
        assert_eq!(db.value(&back), expected, "{form}");
    }
}

fn insert_of(value: &str) -> String {
    format!(
        r#"construct_row_record('d', 'INSERT', '"<s>"', 't',
               new_values => lcr$_row_list(lcr$_row_unit('"a & B"', convertobject({value}))))"#
    )
}

/// The call that reads an insert with one column.
fn from_xml(data: &str) -> String {
    format!(
        r#"convert_anydata_to_lcr_row(convert_xml_to_lcr('<ROW_LCR xmlns="{ORACLE}">
             <source_database_name>DBS1.NET</source_database_name> <command_type>INSERT</command_type>
             <object_owner>HR</object_owner> <object_name>EMP</object_name>
             <new_values><new_value><column_name>A</column_name><data>{data}</data></new_value></new_values>
           </ROW_LCR>'))"#
    )
}

#[test]
fn records_survive_both_forms() {
    let (_cluster, mut db) = start(&format!("{TYPES} {RECORDS}"));
    for value in VALUES {
        assert_survives(&mut db, &insert_of(value));
    }
    assert_survives(&mut db, "a_row()");
    assert_survives(&mut db, "a_ddl()");
    let captured = r#"convert_anydata_to_lcr_ddl(convert_jsonb_to_lcr('{
        "command_type": "DROP TABLE", "ddl_text": "DROP TABLE t", "search_path": "a, b", "current_schema": "a",
        "commit_scn": 9223372036854775807, "commit_time": "2024-01-02T03:04:05.678+01:00",
        "source_time": "2024-01-01", "extra_attributes": {"username": "Scott", "session#": 7}}'))"#;
    assert_survives(&mut db, captured);
    assert_eq!(
        db.value(&format!(
            "SELECT get_commit_scn(lcr), get_commit_time(lcr) = '2024-01-02 02:04:05.678+00',
                 get_source_time(lcr) = '2024-01-01 00:00+00', convert_lcr_to_jsonb(lcr) ->> 'search_path'
             FROM {captured} lcr"
        )),
        "9223372036854775807|t|t|a, b"
    );
}

#[test]
fn text_survives_in_another_encoding() {
    let (cluster, _db) = start("");
    let mut db = cluster.create_database("latin", "LATIN2");
    db.run("CREATE EXTENSION pg_cdc_streams; SET search_path = cdc_streams");
    assert_survives(&mut db, &insert_of(r"E'Łódź\x01'::text"));
    let read = |text| format!("SELECT value_text(get_value({}, 'new', 'a'))", from_xml(text));
    assert_eq!(db.value(&read("<varchar2>&#321;ódź</varchar2>")), "Łódź");
    db.error(&read("<varchar2>&#x1F600;</varchar2>")).assert_code("22P05");
}

#[test]
fn the_xml_has_oracles_shape() {
    let (_cluster, mut db) = start(RECORDS);
    assert_eq!(
        db.value(&format!(
            "SELECT xpath('/o:ROW_LCR[o:object_owner = \"HR\"][o:tag = \"0A\"]
                 /o:old_values/o:old_value[o:column_name = \"SALARY\"]/o:data/o:number/text()',
                 convert_lcr_to_xml(a_row()), '{{{{o, {ORACLE}}}}}')"
        )),
        "{10.50}"
    );
    let dated = |format| {
        from_xml(&format!(
            "<date><value>1997/03/07 01:02:03</value><format>{format}</format></date>"
        ))
    };
    assert_eq!(
        db.value(&format!(
            "SELECT accessdate(get_value({}, 'new', 'a'))",
            dated("SYYYY/MM/DD HH24:MI:SS")
        )),
        "1997-03-07 01:02:03"
    );
    for wrong in [
        dated("YYYY/DD/MM HH24:MI:SS"),
        from_xml(""),
        from_xml("1"),
        from_xml("<raw>1</raw>"),
        from_xml("<bfile/>"),
        from_xml("<varchar2>a<b/></varchar2>"),
        from_xml("<raw>01</raw></data><lob_offset>5</lob_offset><data>"),
        from_xml("<raw>01</raw></data><data><raw>02</raw>"),
        "convert_xml_to_lcr('<ROW_LCR/>')".to_owned(),
        "convert_xml_to_lcr('words')".to_owned(),
        "convert_lcr_to_xml(convertnumber(1))".to_owned(),
    ] {
        assert_ora(&mut db, 23605, &format!("SELECT {wrong}"));
    }
}

#[test]
fn other_systems_write_plain_json() {
    let (_cluster, mut db) = start("");
    let read = |rest: &str| {
        format!(
            r#"convert_jsonb_to_lcr('{{"command_type": "insert", "object_owner": "hr", "object_name": "Emp", {rest}}}')"#
        )
    };
    let lcr = read(
        r#""new": {"a": 0.12345678901234567890123, "b": true, "c": {"d": [1]}, "e": null, "F": "2024-01-02"},
           "new_types": {"F": "TimestampTZ"}"#,
    );
    assert_eq!(
        db.rows(&format!(
            "SELECT get_object_name(lcr), column_name, value_type(data), value_text(data)
             FROM convert_anydata_to_lcr_row({lcr}) lcr, unnest(get_values(lcr, 'new'))"
        )),
        [
            r#""Emp"|"F"|timestamp with time zone|2024-01-02"#,
            r#""Emp"|A|numeric|0.12345678901234567890123"#,
            r#""Emp"|B|boolean|t"#,
            r#""Emp"|C|jsonb|{"d": [1]}"#,
            r#""Emp"|E|text|NULL"#,
        ]
    );
    for wrong in [
        r#""nwe": {}"#,
        r#""new": []"#,
        r#""new": {"": 1}"#,
        r#""tag": "xyz""#,
        r#""scn": {}"#,
        r#""logon_user": "a""#,
        r#""new_types": {"a": "int"}"#,
        r#""new": {"a": 1}, "new_types": {"a": "numeric(5)"}"#,
        r#""new": {"a": [1]}, "new_types": {"a": "int[]"}"#,
    ] {
        assert_ora(&mut db, 23605, &format!("SELECT {}", read(wrong)));
    }
    assert_ora(&mut db, 23605, "SELECT convert_jsonb_to_lcr('{}')");
    assert_ora(&mut db, 23605, "SELECT convert_jsonb_to_lcr('1')");
}
