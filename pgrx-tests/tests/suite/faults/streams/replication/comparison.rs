//! Compare and converge.

use pg_cdc_tests::{Cluster, DATABASE, Session, literal};

use super::site::contents;
use crate::faults::streams::start;

const COMPARE: &str = "SELECT consistent FROM cdc_comparison.compare('c', perform_row_dif => true)";
const LAST_SCAN: &str = "(SELECT max(scan_id) FROM cdc_dictionary.dba_comparison_scan)";
const MANY: &str = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, 60000) n; ANALYZE t";

/// The same schema here, and on a server without the extension that has other settings.
fn pair(schema: &str, options: &str) -> ([Cluster; 2], Session, Session) {
    let (cluster, mut db) = start(schema);
    let other = Cluster::stock()
        .setting("timezone", "Asia/Tokyo")
        .setting("datestyle", "german")
        .setting("extra_float_digits", "-5")
        .start_empty();
    let mut far = other.connect();
    far.run(schema);
    db.run(&format!(
        "SELECT cdc_comparison.create_comparison('c', 'PUBLIC', 'T', {} {options})",
        literal(&other.conninfo(DATABASE))
    ));
    ([cluster, other], db, far)
}

fn differences(db: &mut Session) -> Vec<String> {
    db.rows(&format!(
        "SELECT index_value, local_rowid IS NOT NULL, remote_rowid IS NOT NULL FROM cdc_dictionary.dba_comparison_row_dif
         WHERE scan_id = {LAST_SCAN} AND status = 'DIF' ORDER BY 1"
    ))
}

#[test]
fn differing_rows_are_found_and_either_side_is_mended() {
    let (_clusters, mut db, mut far) = pair(MANY, "");
    assert_eq!(db.value(COMPARE), "t");
    for (winner, counts, survivor) in [("local", "0|3|0|1", "here"), ("REMOTE", "3|0|1|0", "there")]
    {
        db.run("DELETE FROM t WHERE id IN (1, 2); INSERT INTO t VALUES (1, ''); UPDATE t SET v = 'here' WHERE id = 3; UPDATE t SET v = '' WHERE id = 4");
        far.run("DELETE FROM t WHERE id IN (1, 2); INSERT INTO t VALUES (2, ''); UPDATE t SET v = 'there' WHERE id = 3; UPDATE t SET v = NULL WHERE id = 4");
        assert_eq!(db.value(COMPARE), "f");
        assert_eq!(differences(&mut db), ["1|t|f", "2|f|t", "3|t|t", "4|t|t"]);
        let converge = format!(
            "SELECT loc_rows_merged, rmt_rows_merged, loc_rows_deleted, rmt_rows_deleted
             FROM cdc_comparison.converge('c', {LAST_SCAN}, converge_options => '{winner}')"
        );
        assert_eq!(db.value(&converge), counts);
        assert_eq!(db.value(&contents("t")), far.value(&contents("t")));
        assert_eq!(
            (db.value(COMPARE), db.value("SELECT v FROM t WHERE id = 3")),
            ("t".to_owned(), survivor.to_owned())
        );
    }
}

#[test]
fn a_scan_is_narrowed_rechecked_and_purged() {
    let (_clusters, mut db, mut far) = pair(MANY, "");
    let status = format!(
        "SELECT status, current_dif_count, initial_dif_count FROM cdc_dictionary.dba_comparison_scan WHERE scan_id = {LAST_SCAN}"
    );
    let recheck =
        format!("SELECT cdc_comparison.recheck('c', {LAST_SCAN}, perform_row_dif => true)");
    far.run("UPDATE t SET v = upper(v) || '!' WHERE id % 20 = 0");
    db.run("SELECT cdc_comparison.compare('c')");
    assert_eq!(
        [db.value(&status), db.value(&recheck), db.value(&status)],
        ["BUCKET DIF|0|0", "f", "ROW DIF|3000|3000"]
    );
    far.run("UPDATE t SET v = md5(id::text)");
    assert_eq!([db.value(&recheck), db.value(&status)], ["t", "SUC|0|3000"]);
    db.run("SELECT cdc_comparison.purge_comparison('c')");
    assert_eq!(db.count("cdc_dictionary.dba_comparison_scan"), 0);
    db.run("SELECT cdc_comparison.drop_comparison('c')");
    db.error(COMPARE).assert_code("42704");
}

#[test]
fn values_are_compared_and_copied_exactly() {
    let (_clusters, mut db, mut far) = pair(
        r#"CREATE TABLE t ("K" text, at timestamptz, f float8, j json, a int[], c char(3), b bytea, bits bit(3), i interval,
               twice float8 GENERATED ALWAYS AS (2 * f) STORED, PRIMARY KEY ("K", at));
           INSERT INTO t VALUES ('it''s, "x"', '2020-01-02 03:04:05.678+00', 0.1, '{"a":  1}', '[2:3]={1,NULL}', 'a', '\x00', '101', '-1 day 2 s')"#,
        "",
    );
    assert_eq!(db.value(COMPARE), "t");
    db.run("UPDATE t SET f = 0.1 + 1e-16");
    assert_eq!(db.value(COMPARE), "f");
    far.run("DELETE FROM t");
    db.run(&format!("SELECT cdc_comparison.converge('c', {LAST_SCAN})"));
    far.run("SET timezone = UTC; SET datestyle = iso; SET extra_float_digits = 1");
    assert_eq!(db.rows("TABLE t"), far.rows("TABLE t"));
}

#[test]
fn only_the_chosen_rows_and_columns_are_compared() {
    let (_cluster, mut db) = start(&format!(
        "{MANY}; CREATE TABLE u (LIKE t INCLUDING ALL); INSERT INTO u TABLE t; UPDATE u SET v = '' WHERE id <= 400"
    ));
    let create = |db: &mut Session, options: &str| {
        db.run("SELECT cdc_comparison.drop_comparison(comparison_name) FROM cdc_dictionary.dba_comparison");
        db.run(&format!("SELECT cdc_comparison.create_comparison('c', 'public', 't', NULL, remote_object_name => 'u', {options})"));
    };
    create(&mut db, "column_list => 'id'");
    assert_eq!(db.value(COMPARE), "t");
    create(&mut db, "scan_mode => 'custom'");
    db.run("SELECT cdc_comparison.compare('c', '399', '1000', true)");
    assert_eq!(differences(&mut db), ["399|t|t", "400|t|t"]);
    create(&mut db, "scan_mode => 'CYCLIC', scan_percent => 25");
    (0..4).for_each(|_| db.run(COMPARE));
    assert_eq!(db.value("SELECT count(*), count(DISTINCT index_value) FROM cdc_dictionary.dba_comparison_row_dif"), "400|400");

    db.run("CREATE TABLE keyless (id int); ALTER TABLE u DROP v");
    db.error(COMPARE).assert_code("42703");
    db.error("SELECT cdc_comparison.create_comparison('k', 'public', 'keyless', NULL)")
        .assert_hint("primary key");
}

#[test]
fn a_comparison_has_only_its_caller_s_rights() {
    let (cluster, mut db) = start(
        "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (LIKE t INCLUDING ALL); INSERT INTO t VALUES (1);
         CREATE ROLE adm LOGIN; SELECT cdc_streams_auth.grant_admin_privilege('adm')",
    );
    let mut adm = cluster.connect_as("adm");
    adm.run("SELECT cdc_comparison.create_comparison('c', 'public', 't', NULL, remote_object_name => 'u')");
    adm.error(COMPARE).assert_code("42501");
    db.run("GRANT SELECT ON t, u TO adm");
    assert_eq!(adm.value(COMPARE), "f");
    adm.error(&format!("SELECT cdc_comparison.converge('c', {LAST_SCAN})")).assert_code("42501");
}

#[test]
fn converge_says_what_it_could_not_mend() {
    let (_clusters, mut db, mut far) = pair(
        "CREATE TABLE t (id int PRIMARY KEY, n int GENERATED ALWAYS AS IDENTITY, v bpchar); CREATE TABLE heir () INHERITS (t)",
        "",
    );
    db.run("INSERT INTO t (id, v) VALUES (1, 'padded  '), (2, ''); INSERT INTO heir VALUES (1, 0)");
    far.run("INSERT INTO t (id, v) VALUES (2, '')");
    db.run("SELECT cdc_comparison.converge('c', scan_id) FROM cdc_comparison.compare('c')");
    db.warnings().last().expect("a warning").assert_mentions("still differ");
    assert_eq!(differences(&mut db), ["2|t|t"]);
}
