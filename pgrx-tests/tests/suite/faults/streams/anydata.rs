//! Values in `anydata`.

use pg_cdc_tests::{Cluster, Session};

use super::fixture::assert_ora;

/// With `cdc_streams` on the path.
pub fn start(schema: &str) -> (Cluster, Session) {
    super::start(&format!("SET search_path = public, cdc_streams; {schema}"))
}

pub const TYPES: &str = "
    CREATE TYPE mood AS ENUM ('sad', 'so so');
    CREATE DOMAIN positive AS int CHECK (VALUE > 0);
    CREATE TYPE \"Pair\" AS (at timestamptz, moods mood[]);";

/// Expressions that mean the same in any session.
pub const VALUES: [&str; 25] = [
    "12345678901234567890.12345678901234567890::numeric",
    "9223372036854775807",
    "0.1::float8 + 0.2::float8",
    "'-Infinity'::real",
    "'2024-02-03 04:05:06.789012+05:30'::timestamptz",
    "'0044-03-05 BC'::date",
    "'infinity'::timestamp",
    "make_interval(days => -1, hours => 2)",
    r"'\x00ff'::bytea",
    "''::bytea",
    "''::text",
    r#"E' <a>&amp; ]]> "\'\\u0041 \r\n\t é😀 '::text"#,
    r"E'\x01\x1b\uffff'::text",
    "'a'::char(3)",
    "true",
    "ARRAY[['NULL', NULL], ['a,b', '']]",
    "'so so'::mood",
    "5::positive",
    r#"ROW('2024-02-03 00:00+00', '{sad}')::"Pair""#,
    r#"'{"a":  1.0}'::json"#,
    "xmlconcat(xmlelement(name a), xmlelement(name b))",
    "point(0.1, 2)",
    "'pg_class'::regclass",
    "NULL::mood",
    "NULL::timestamptz",
];

#[test]
fn values_are_exact_whatever_the_settings() {
    let (_cluster, mut db) = start(&format!("{TYPES} CREATE TABLE kept (id int, data anydata)"));
    db.run(
        "SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Tokyo'; SET extra_float_digits = -10;
         SET IntervalStyle = sql_standard; SET bytea_output = escape",
    );
    for (id, value) in VALUES.iter().enumerate() {
        db.run(&format!("INSERT INTO kept VALUES ({id}, convertobject({value}))"));
    }
    assert_eq!(db.value("SHOW TimeZone"), "Asia/Tokyo");
    db.run(
        "SET DateStyle = 'Postgres, MDY'; SET TimeZone = 'America/Lima'; SET extra_float_digits = 3;
         SET IntervalStyle = iso_8601; SET array_nulls = off; SET xmloption = document",
    );
    for (id, value) in VALUES.iter().enumerate() {
        assert_eq!(
            db.value(&format!(
                "SELECT accessobject(data::text::anydata, {value}), value_type(data)::regtype
                 FROM kept WHERE id = {id}"
            )),
            db.value(&format!("SELECT {value}, pg_typeof({value})")),
        );
    }
}

#[test]
fn each_convert_has_its_get_and_access() {
    let (_cluster, mut db) = start(TYPES);
    for (name, variable, value, type_name) in [
        ("Number", "int", "8000", "NUMBER"),
        ("BDouble", "float8", "0.25", "BINARY_DOUBLE"),
        ("BFloat", "real", "0.25", "BINARY_FLOAT"),
        ("Varchar2", "varchar(30)", "'a'", "VARCHAR2"),
        ("Varchar", "text", "'a'", "VARCHAR2"),
        ("Char", "char(2)", "'a '", "CHAR"),
        ("Clob", "text", "repeat('a', 100000)", "VARCHAR2"),
        ("Raw", "bytea", r"'\x01'", "RAW"),
        ("Blob", "bytea", r"'\x01'", "RAW"),
        ("Date", "date", "current_date", "DATE"),
        ("Date", "timestamptz", "now()", "TIMESTAMP_WITH_TIMEZONE"),
        ("Timestamp", "timestamp", "localtimestamp", "TIMESTAMP"),
        ("TimestampTZ", "timestamptz", "now()", "TIMESTAMP_WITH_TIMEZONE"),
    ] {
        db.run(&format!(
            "SET TimeZone = 'Asia/Tokyo';
             DO $$ DECLARE x anydata := Convert{name}({value}); v {variable}; BEGIN
                 CALL Get{name}(x, v);
                 ASSERT v = {value} AND Access{name}(x) = {value};
                 ASSERT GetTypeName(x) = 'SYS.{type_name}';
                 CALL Get{name}(Convert{name}(NULL), v);
                 ASSERT v IS NULL AND Convert{name}(NULL) IS NOT NULL;
             END $$"
        ));
    }
    assert_eq!(
        db.value(
            r#"SELECT gettypename(convertobject(NULL::"Pair"[])), gettypename(convertobject(true))"#
        ),
        r#"PUBLIC."Pair"[]|PG_CATALOG.BOOL"#
    );
    db.error("DO $$ DECLARE rc int; n int; BEGIN rc := getnumber(convertnumber(1), n); END $$")
        .assert_code("42809");
}

#[test]
fn getobject_fills_a_variable_of_any_type() {
    let (_cluster, mut db) = start(TYPES);
    db.run(
        r#"DO $$ DECLARE pair "Pair"; moods mood[] := '{sad}'; n positive := 1; BEGIN
               CALL getobject(convertobject(ROW(now(), '{so so}')::"Pair"), pair);
               CALL getobject(convertobject(pair.moods), moods);
               CALL getobject(convertnumber(2), n);
               ASSERT (pair.at, moods[1], n) = (now(), 'so so', 2);
           END $$"#,
    );
}

#[test]
fn a_value_is_got_only_as_its_kind() {
    let (_cluster, mut db) = start(TYPES);
    assert_eq!(
        db.value(
            "SELECT accessnumber(convertobject(5::positive)), accessobject(convertnumber(7.00), NULL::int),
                 accessvarchar2(convertobject('sad'::mood)), accessnumber(NULL)"
        ),
        "5|7|sad|NULL"
    );
    for wrong in [
        "accessnumber(convertvarchar2('1'))",
        "accessvarchar2(convertnumber(NULL))",
        "accessdate(convertobject('1:00'::time))",
        "convert_anydata_to_lcr_row(convertnumber(1))",
    ] {
        assert_ora(&mut db, 22626, &format!("SELECT {wrong}"));
    }
    db.error("SELECT accessobject(convertnumber(1.5), NULL::int)").assert_code("22P02");
    db.error("SELECT accessobject(convertnumber(0), NULL::positive)").assert_code("23514");
    assert_ora(&mut db, 23605, "CALL getnumber(convertvarchar2('1'), NULL::text)");
    assert_ora(&mut db, 23605, "SELECT convertobject(ROW(1, 2))");
    db.error(r#"SELECT '{"value":{"type":"text","text":"a\u0000"}}'::anydata"#)
        .assert_code("22P05");
}

#[test]
fn only_the_type_that_is_asked_for_runs_its_code() {
    let (_cluster, mut db) = start(
        r#"CREATE FUNCTION alarm() RETURNS bool LANGUAGE plpgsql AS $$ BEGIN RAISE 'it ran'; END $$;
           CREATE DOMAIN watched AS int CHECK (alarm());
           CREATE TABLE kept AS SELECT convert_anydata_to_lcr_row(convert_jsonb_to_lcr('{
               "command_type": "INSERT", "object_owner": "s", "object_name": "t",
               "new": {"a": 1}, "new_types": {"a": "public.watched"}}')) AS lcr"#,
    );
    db.run("SELECT convert_xml_to_lcr(convert_lcr_to_xml(lcr)), get_where_clause(lcr) FROM kept");
    assert_eq!(db.value("SELECT accessnumber(get_value(lcr, 'new', 'a')) FROM kept"), "1");
    db.error("SELECT accessobject(convertnumber(1), NULL::watched)").assert_mentions("it ran");
    db.run("DROP DOMAIN watched");
    assert_eq!(db.value("SELECT value_text(get_value(lcr, 'new', 'a')) FROM kept"), "1");
    assert_ora(&mut db, 22626, "SELECT accessnumber(get_value(lcr, 'new', 'a')) FROM kept");
}
