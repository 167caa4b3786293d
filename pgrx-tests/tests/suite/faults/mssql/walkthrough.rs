//! Kasim Wirama's "Exploring Change Data Capture (SQL Server 2008)", ported.

use pg_cdc_tests::{Cluster, SUPERUSER};

#[test]
fn the_walkthrough_gives_the_rows_that_it_prints() {
    let cluster = Cluster::builder().start_empty();
    cluster.connect().run("CREATE DATABASE cdc_db");
    let mut db = cluster.connect_to("cdc_db", SUPERUSER);
    db.run("CREATE EXTENSION pg_cdc_mssql CASCADE; CREATE SCHEMA dbo; SET search_path = dbo");
    let is_enabled = "SELECT is_cdc_enabled FROM sys.databases WHERE name = 'cdc_db'";
    assert_eq!(db.value(is_enabled), "0");
    assert_eq!(db.value("SELECT sys.sp_cdc_enable_db()"), "0");
    assert_eq!(db.value(is_enabled), "1");

    let columns = "col1 int NOT NULL, col2 varchar(20) NOT NULL, col3 varchar(30) NOT NULL";
    db.run(&format!(
        "CREATE TABLE testno ({columns}); CREATE TABLE testyes ({columns}, CONSTRAINT pk_test PRIMARY KEY (col1));
         CREATE TABLE untouched ()"
    ));
    for table in ["testno", "testyes"] {
        db.run(&format!("INSERT INTO {table} VALUES (1, 'satu', 'one')"));
        db.run(&format!(
            "SELECT sys.sp_cdc_enable_table(source_schema => 'dbo', source_name => '{table}', role_name => NULL)"
        ));
    }
    assert_eq!(
        db.rows("SELECT proname FROM pg_proc WHERE pronamespace = 'cdc'::regnamespace ORDER BY 1"),
        [
            "fn_cdc_get_all_changes_dbo_testno",
            "fn_cdc_get_all_changes_dbo_testyes",
            "fn_cdc_get_net_changes_dbo_testyes"
        ]
    );
    assert_eq!(
        db.rows("SELECT t.name, is_tracked_by_cdc FROM sys.tables t JOIN sys.schemas s USING (schema_id) WHERE s.name = 'dbo' ORDER BY 1"),
        ["testno|1", "testyes|1", "untouched|0"]
    );

    for table in ["testno", "testyes"] {
        db.run(&format!("INSERT INTO dbo.{table} VALUES (2, 'dua', 'two')"));
        db.run(&format!("INSERT INTO dbo.{table} VALUES (3, 'tiga', 'three')"));
        db.run(&format!("DELETE FROM dbo.{table} WHERE col1 = 1"));
        db.run(&format!("UPDATE dbo.{table} SET col2 = 'dua1' WHERE col1 = 2"));
    }
    db.run("SELECT sys.sp_cdc_scan()");
    let mut read = |kind: &str, table: &str, option: &str, order: &str| {
        db.rows(&format!(
            "SELECT __$operation, __$update_mask, col1, col2, col3 FROM cdc.fn_cdc_get_{kind}_changes_dbo_{table}(
                 sys.fn_cdc_get_min_lsn('dbo_{table}'), sys.fn_cdc_get_max_lsn(), '{option}') {order}"
        ))
    };
    let all = [
        r"2|\x07|2|dua|two",
        r"2|\x07|3|tiga|three",
        r"1|\x07|1|satu|one",
        r"3|\x02|2|dua|two",
        r"4|\x02|2|dua1|two",
    ];
    for table in ["testno", "testyes"] {
        assert_eq!(read("all", table, "all update old", ""), all);
        assert_eq!(read("all", table, "all", ""), [all[0], all[1], all[2], all[4]]);
    }
    for (option, added) in [("all", 2), ("ALL WITH MASK", 2), ("all with merge", 5)] {
        assert_eq!(
            read("net", "testyes", option, "ORDER BY col1"),
            [
                "1|NULL|1|satu|one".to_owned(),
                format!("{added}|NULL|2|dua1|two"),
                format!("{added}|NULL|3|tiga|three")
            ]
        );
    }
}
