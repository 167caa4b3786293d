//! The columns whose names end in `$`.

use super::fixture::{Mode, SET, TABLE_T, add_user, captured, column_names, create_table, start};

in_both_modes!(
    control_columns_come_in_oracles_order,
    positions_rise_across_tables_and_transactions,
    user_time_and_context_are_those_of_each_statement,
    row_id_is_the_key_as_text,
    column_maps_show_what_changed,
);

fn control_columns_come_in_oracles_order(mode: Mode) {
    let (_cluster, mut db) = start(TABLE_T);
    let (xid, flags, own_columns, before_image) = match mode {
        Mode::LogBased => (
            " xidusn$ xidslt$ xidseq$",
            "ddl_markers => 'Y'",
            "target_colmap$ ddloper$ ddldesc$ ddlpdobjn$",
            "UO",
        ),
        Mode::Synchronous => (
            "",
            "object_id => 'Y', source_colmap => 'Y'",
            "sys_nc_oid$ source_colmap$ target_colmap$",
            "UU",
        ),
    };
    mode.capture(&mut db, &["t"]);
    db.run(&create_table("fewest", "t", "'v, id', rs_id => 'N'"));
    db.run(&create_table(
        "most",
        "t",
        &format!(
            "row_id => 'Y', user_id => 'Y', \"timestamp\" => 'Y', target_colmap => 'Y', {flags}"
        ),
    ));
    let fixed = format!("operation$ cscn$ commit_timestamp${xid}");
    assert_eq!(column_names(&mut db, "fewest"), format!("{fixed} v id"));
    assert_eq!(column_names(&mut db, "t_ct"), format!("{fixed} rsid$ id v"));
    assert_eq!(
        column_names(&mut db, "most"),
        format!("{fixed} rsid$ row_id$ username$ timestamp$ {own_columns} id v")
    );

    db.run("INSERT INTO t VALUES (1); UPDATE t SET v = 'a'; DELETE FROM t");
    db.wait_for_capture(SET);
    assert_eq!(
        db.rows("SELECT operation$ FROM fewest ORDER BY operation$ = 'UN', 1"),
        ["D ", "I ", before_image, "UN"]
    );
    assert_eq!(
        db.value(
            "SELECT DISTINCT pg_typeof(cscn$), pg_typeof(rsid$), pg_typeof(row_id$),
                    pg_typeof(username$), pg_typeof(target_colmap$),
                    pg_typeof(commit_timestamp$), pg_typeof(timestamp$) FROM most"
        ),
        "bigint|bigint|text|text|bytea|timestamp with time zone|timestamp with time zone"
    );
}

fn positions_rise_across_tables_and_transactions(mode: Mode) {
    let (_cluster, mut db) = start("CREATE TABLE t (id int); CREATE TABLE u (id int)");
    mode.capture(&mut db, &["t", "u"]);
    db.run("INSERT INTO t VALUES (1); INSERT INTO u VALUES (2); UPDATE t SET id = 3");
    db.run("INSERT INTO u VALUES (4)");
    db.wait_for_capture(SET);
    assert_eq!(
        db.rows(
            "SELECT id, dense_rank() OVER (ORDER BY cscn$), dense_rank() OVER (ORDER BY rsid$),
                    dense_rank() OVER (ORDER BY commit_timestamp$)
             FROM (TABLE t_ct UNION ALL TABLE u_ct) AS changes ORDER BY rsid$, id"
        ),
        ["1|1|1|1", "2|1|2|1", "1|1|3|1", "3|1|3|1", "4|2|4|2"]
    );
}

#[test]
fn the_xid_columns_give_the_top_transaction() {
    let (_cluster, mut db) = start(TABLE_T);
    Mode::LogBased.capture(&mut db, &["t"]);
    let xid = db
        .value("BEGIN; SAVEPOINT a; INSERT INTO t VALUES (1); SELECT pg_current_xact_id(); COMMIT");
    let whole = "(xidusn$::bigint << 32) | (xidslt$::bigint << 16) | xidseq$";
    assert_eq!(captured(&mut db, "t_ct", whole), [format!("I|{xid}")]);
}

fn user_time_and_context_are_those_of_each_statement(mode: Mode) {
    let (cluster, mut db) =
        start("CREATE TABLE t (id int, ran timestamptz DEFAULT clock_timestamp())");
    mode.capture_t_with(&mut db, "user_id => 'Y', \"timestamp\" => 'Y', context => 'Y'");
    let mut clerk = add_user(&cluster, "clerk");
    db.run("CREATE ROLE staff ROLE clerk; GRANT INSERT ON t TO staff");
    for statement in [
        "BEGIN",
        "INSERT INTO t VALUES (1)",
        "SET LOCAL pg_cdc.context = 'first'; SET LOCAL ROLE staff",
        "INSERT INTO t VALUES (2)",
        "SAVEPOINT a; SET LOCAL pg_cdc.context = 'undone'; INSERT INTO t VALUES (0); ROLLBACK TO a",
        "INSERT INTO t VALUES (3)",
        "SET LOCAL pg_cdc.context = 'second'; INSERT INTO t VALUES (4)",
        "COMMIT",
    ] {
        clerk.run(statement);
    }
    db.run("INSERT INTO t VALUES (5)");
    assert_eq!(
        captured(&mut db, "t_ct", "id, username$, context$"),
        [
            "I|1|clerk|NULL",
            "I|2|clerk|first",
            "I|3|clerk|first",
            "I|4|clerk|second",
            "I|5|postgres|NULL"
        ]
    );
    // Each statement's time lies between the rows on either side of it, and before its commit.
    assert_eq!(
        db.rows(
            "SELECT timestamp$ > lag(ran, 1, '-infinity') OVER w
                    AND timestamp$ < lead(ran, 1, 'infinity') OVER w
                    AND timestamp$ <= commit_timestamp$ AND commit_timestamp$ BETWEEN ran AND now()
             FROM t_ct WINDOW w AS (ORDER BY id)"
        ),
        ["t"; 5]
    );
}

fn row_id_is_the_key_as_text(mode: Mode) {
    let (_cluster, mut db) = start(
        "CREATE TABLE t (id text PRIMARY KEY);
         CREATE TABLE u (n int, a text, v int, PRIMARY KEY (n, a))",
    );
    mode.capture_t_with(&mut db, "row_id => 'Y'");
    db.run(&create_table("u_ct", "u", "'v', row_id => 'Y'"));
    db.run(
        "INSERT INTO t VALUES ('a b'); UPDATE t SET id = 'c'; DELETE FROM t;
         INSERT INTO u VALUES (1, 'a'), (2, 'b,c')",
    );
    assert_eq!(captured(&mut db, "t_ct", "row_id$"), ["I|a b", "UO|a b", "UN|c", "D|c"]);
    assert_eq!(captured(&mut db, "u_ct", "row_id$"), ["I|(1,a)", "I|(2,\"b,c\")"]);
}

fn column_maps_show_what_changed(mode: Mode) {
    // `sal` is the sixth column of the source, and the fifth to be published.
    let (_cluster, mut db) = start(
        "CREATE TABLE t (empno int, ename text, job text, mgr int, comm int, sal int, deptno int);
         ALTER TABLE t ALTER job SET STORAGE EXTERNAL",
    );
    // The maps for all columns, for `sal`, for `comm` and for none. A log-based table has nine
    // control columns here, and a synchronous one seven.
    let (source_colmap, maps, [all, sal, comm, none]) = match mode {
        Mode::LogBased => {
            ('N', "encode(target_colmap$, 'hex')", ["feff01", "fe4300", "fe8300", "fe0300"])
        }
        Mode::Synchronous => (
            'Y',
            "encode(target_colmap$, 'hex'), encode(source_colmap$, 'hex')",
            ["fe7f|fe", "fe10|40", "fe20|20", "fe00|00"],
        ),
    };
    mode.capture_t_with(
        &mut db,
        &format!(
            "'empno, ename, job, mgr, sal, comm, deptno', \"timestamp\" => 'Y',
             target_colmap => 'Y', source_colmap => '{source_colmap}'"
        ),
    );
    db.run(
        "INSERT INTO t VALUES (1, 'a', repeat('x', 10000), NULL, 5, 100, 10);
         UPDATE t SET sal = 200, deptno = deptno;
         UPDATE t SET comm = NULL;
         UPDATE t SET job = repeat('x', 10000), mgr = NULL;
         DELETE FROM t",
    );
    let mut expected = vec![format!("I|{all}")];
    for map in [sal, comm, none] {
        expected.extend([format!("UO|{map}"), format!("UN|{map}")]);
    }
    expected.push(format!("D|{all}"));
    assert_eq!(captured(&mut db, "t_ct", maps), expected);
}

#[test]
fn object_id_gives_a_null_column_and_a_notice() {
    let (_cluster, mut db) = start(TABLE_T);
    Mode::Synchronous.capture_t_with(&mut db, "object_id => 'Y'");
    assert!(db.notices().iter().any(|notice| notice.mentions("object_id")));
    db.run("INSERT INTO t VALUES (1)");
    assert_eq!(captured(&mut db, "t_ct", "sys_nc_oid$"), ["I|NULL"]);
}
