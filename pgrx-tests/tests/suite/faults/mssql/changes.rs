//! The change table's rows, and what the two functions make of them.

use pg_cdc_tests::{Cluster, Session};

use super::{
    MAX, MIN, SCAN, after, call, changes, enable, enabled, high_end, tracking, tracking_t,
};
use crate::faults::fixture::column_names;

fn result_columns(db: &mut Session, relation: &str) -> String {
    db.run(&format!("CREATE TEMP TABLE result AS SELECT * FROM {relation} LIMIT 0"));
    let names = column_names(db, "result");
    db.run("DROP TABLE result");
    names
}

#[test]
fn everything_has_its_documented_columns() {
    let (_cluster, mut db) = tracking_t();
    db.run(SCAN);
    let (all, net) = (call("all", MIN, MAX, "all"), call("net", MIN, MAX, "all"));
    for (relation, columns) in [
        (
            "cdc.public_t_CT",
            "__$start_lsn __$end_lsn __$seqval __$operation __$update_mask id v __$command_id",
        ),
        (&all, "__$start_lsn __$seqval __$operation __$update_mask id v"),
        (&net, "__$start_lsn __$operation __$update_mask id v"),
        (
            "cdc.change_tables",
            "object_id version source_object_id capture_instance start_lsn end_lsn supports_net_changes has_drop_pending \
             role_name index_name filegroup_name create_date partition_switch",
        ),
        (
            "cdc.captured_columns",
            "object_id column_name column_id column_type column_ordinal is_computed masking_function",
        ),
        ("cdc.index_columns", "object_id column_name index_ordinal column_id"),
        (
            "cdc.ddl_history",
            "source_object_id object_id required_column_update ddl_command ddl_lsn ddl_time",
        ),
        ("cdc.lsn_time_mapping", "start_lsn tran_begin_time tran_end_time tran_id tran_begin_lsn"),
        (
            "cdc.cdc_jobs",
            "job_type maxtrans maxscans continuous pollinginterval retention threshold",
        ),
        (
            "sys.dm_cdc_log_scan_sessions",
            "session_id start_time end_time duration scan_phase error_count start_lsn current_lsn end_lsn tran_count \
             last_commit_lsn last_commit_time log_record_count schema_change_count command_count first_begin_cdc_lsn \
             last_commit_cdc_lsn last_commit_cdc_time latency empty_scan_count failed_sessions_count",
        ),
        (
            "sys.dm_cdc_errors",
            "session_id phase_number entry_time error_number error_severity error_state error_message start_lsn begin_lsn \
             sequence_value",
        ),
        (
            "sys.sp_cdc_help_change_data_capture()",
            "source_schema source_table capture_instance object_id source_object_id start_lsn end_lsn supports_net_changes \
             has_drop_pending role_name index_name filegroup_name create_date index_column_list captured_column_list",
        ),
        (
            "sys.sp_cdc_get_captured_columns('public_t')",
            "source_schema source_table capture_instance column_name column_id column_ordinal data_type \
             character_maximum_length numeric_precision numeric_precision_radix numeric_scale datetime_precision",
        ),
        (
            "sys.sp_cdc_get_ddl_history('public_t')",
            "source_schema source_table capture_instance required_column_update ddl_command ddl_lsn ddl_time",
        ),
        (
            "sys.sp_cdc_help_jobs()",
            "job_id job_type job_name maxtrans maxscans continuous pollinginterval retention threshold",
        ),
    ] {
        assert_eq!(result_columns(&mut db, relation), columns, "{relation}");
        db.run(&format!("SELECT * FROM {relation}"));
    }
}

#[test]
fn mask_bit_one_is_the_lowest_of_the_last_byte() {
    let columns: Vec<_> = (1..=10).map(|number| format!("c{number} int DEFAULT 0")).collect();
    let (_cluster, mut db) = tracking(&format!("CREATE TABLE t ({})", columns.join(", ")));
    db.run(
        "INSERT INTO t DEFAULT VALUES; UPDATE t SET c1 = 1; UPDATE t SET c8 = NULL; UPDATE t SET c9 = 1, c1 = c1;
         UPDATE t SET c2 = 1, c10 = 1; DELETE FROM t",
    );
    let masks = [
        "2|03ff", "3|0001", "4|0001", "3|0080", "4|0080", "3|0100", "4|0100", "3|0202", "4|0202",
        "1|03ff",
    ];
    assert_eq!(changes(&mut db, "encode(__$update_mask, 'hex')"), masks);
    assert_eq!(
        db.value(r"SELECT string_agg(sys.fn_cdc_is_bit_set(n, '\x0202')::text, '' ORDER BY n) FROM generate_series(-1, 17) n"),
        "0001000000010000000"
    );
    assert_eq!(
        db.value(
            r"SELECT sys.fn_cdc_get_column_ordinal('PUBLIC_T', ' C10 '), sys.fn_cdc_get_column_ordinal('public_t', 'x'),
                     sys.fn_cdc_has_column_changed('public_t', 'c10', '\x0202'), sys.fn_cdc_has_column_changed('public_t', 'c9', '\x0202'),
                     sys.fn_cdc_has_column_changed('nope', 'c9', '\x0202'), sys.fn_cdc_is_bit_set(1, NULL)"
        ),
        "10|NULL|1|0|NULL|NULL"
    );
}

#[test]
fn a_key_update_is_a_delete_and_an_insert_in_one_place() {
    let (_cluster, mut db) = tracking_t();
    db.run("INSERT INTO t VALUES (1, 'a')");
    db.run("UPDATE t SET id = 2; UPDATE t SET v = 'b'");
    assert_eq!(
        changes(&mut db, "__$update_mask, id")[1..],
        [r"1|\x03|1", r"2|\x03|2", r"3|\x02|2", r"4|\x02|2"]
    );
    assert_eq!(
        db.rows("SELECT __$command_id, string_agg(__$operation::text, '' ORDER BY __$operation) FROM cdc.public_t_ct
                 GROUP BY __$start_lsn, __$seqval, 1 ORDER BY __$start_lsn, __$seqval"),
        ["1|2", "1|12", "2|34"]
    );
}

#[test]
fn an_update_of_nothing_captured_has_no_rows() {
    let (_cluster, mut db) =
        enabled(Cluster::builder(), "CREATE TABLE t (id int PRIMARY KEY, v text, hidden int)");
    db.run(&enable("t", ", captured_column_list => 'v, id'"));
    db.run("INSERT INTO t VALUES (1, 'a', 0)");
    let high = high_end(&mut db);
    db.run("UPDATE t SET hidden = 1; UPDATE t SET v = v");
    assert_eq!(changes(&mut db, "id, v"), ["2|1|a"]);
    assert_eq!(high_end(&mut db), high);
    assert_eq!(
        db.rows("SELECT column_name, column_ordinal FROM cdc.captured_columns ORDER BY 2"),
        ["id|1", "v|2"]
    );
}

#[test]
fn a_copy_has_seqvals_that_are_unique_and_agree_with_command_ids() {
    let (_cluster, mut db) = tracking_t();
    let rows: String = (1..=5000).map(|id| format!("{id}\tv\n")).collect();
    let mut copy = db.client().copy_in("COPY t FROM STDIN").expect("a COPY");
    std::io::Write::write_all(&mut copy, rows.as_bytes()).expect("the rows");
    copy.finish().expect("the end of the COPY");
    let expected: Vec<_> = (1..=5000).map(|id| format!("2|{id}")).collect();
    assert_eq!(changes(&mut db, "id"), expected);
    assert_eq!(
        db.value(
            "SELECT count(DISTINCT __$seqval), count(DISTINCT __$start_lsn), bool_and(__$command_id = id AND id = rank),
                    bool_and(length(__$start_lsn) = 10 AND length(__$seqval) = 10 AND __$seqval < __$start_lsn AND __$end_lsn IS NULL)
             FROM (SELECT *, rank() OVER (ORDER BY __$seqval) FROM cdc.public_t_ct) ranked"
        ),
        "5000|1|t|t"
    );
}

#[test]
fn all_changes_are_in_order_however_they_are_stored() {
    let (_cluster, mut db) = tracking_t();
    db.run(
        "INSERT INTO t SELECT generate_series(1, 300); UPDATE t SET v = 'a'; UPDATE t SET id = -id",
    );
    let in_order = changes(&mut db, "id");
    db.run(
        "WITH gone AS (DELETE FROM cdc.public_t_ct RETURNING *) INSERT INTO cdc.public_t_ct SELECT * FROM gone ORDER BY random()",
    );
    assert_eq!(changes(&mut db, "id"), in_order);
}

#[test]
fn large_values_are_whole_and_computed_columns_are_filled() {
    let (_cluster, mut db) = enabled(
        Cluster::builder(),
        "CREATE TABLE t (id int PRIMARY KEY, n int, twice int GENERATED ALWAYS AS (n * 2) STORED, big text);
         INSERT INTO t (id, n, big) SELECT 1, 1, string_agg(md5(g::text), '') FROM generate_series(1, 4000) g;
         ALTER TABLE t ADD later int NOT NULL DEFAULT 7",
    );
    db.run(&enable("t", ""));
    db.run("UPDATE t SET n = 2; DELETE FROM t");
    assert_eq!(
        changes(&mut db, "__$update_mask, twice, length(big), later"),
        [r"3|\x06|2|128000|7", r"4|\x06|4|128000|7", r"1|\x1f|4|128000|7"]
    );
    assert_eq!(
        db.rows("SELECT column_name FROM cdc.captured_columns WHERE is_computed = 1"),
        ["twice"]
    );
}

#[test]
fn two_instances_both_get_every_change() {
    let (_cluster, mut db) = tracking_t();
    db.run("INSERT INTO t VALUES (1, 'a'); ALTER TABLE t ADD w int");
    db.run(&enable("t", ", capture_instance => 'v2'"));
    db.run("INSERT INTO t VALUES (2, 'b', 5)");
    assert_eq!(changes(&mut db, "id"), ["2|1", "2|2"]);
    let second =
        format!("cdc.fn_cdc_get_all_changes_v2(sys.fn_cdc_get_min_lsn('v2'), {MAX}, 'all')");
    assert_eq!(db.rows(&format!("SELECT id, w FROM {second}")), ["2|5"]);
    assert_eq!(
        db.count(&format!("{second} JOIN cdc.public_t_ct USING (__$start_lsn, __$seqval)")),
        1
    );
    db.run("SELECT sys.sp_cdc_disable_table('public', 't', 'public_t')");
    db.run("DELETE FROM t WHERE id = 1");
    db.run(SCAN);
    assert_eq!(db.count(&second), 2);
}

/// A key's statements, in which `#` stands for it, whether it has a row before them, and its net row
/// with a mask: the operation, the mask, and `a` and `b`.
const TRUTH_TABLE: [(&str, bool, Option<&str>); 17] = [
    ("I", false, Some("2|NULL|0|0")),
    ("I D I", false, Some("2|NULL|0|0")),
    ("I A", false, Some("2|NULL|1|0")),
    ("I D", false, None),
    ("I A D", false, None),
    ("A", true, Some(r"4|\x02|1|0")),
    ("A B", true, Some(r"4|\x06|1|1")),
    ("A D I", true, Some(r"4|\x07|0|0")),
    ("A D", true, Some("1|NULL|1|0")),
    ("D I", true, Some(r"4|\x07|0|0")),
    ("D I B", true, Some(r"4|\x07|0|1")),
    ("D", true, Some("1|NULL|0|0")),
    ("D I D", true, Some("1|NULL|0|0")),
    ("A D I B", true, Some(r"4|\x07|0|1")),
    ("A a", true, Some(r"4|\x02|0|0")),
    ("B D I A D", true, Some("1|NULL|1|0")),
    ("K k", true, Some(r"4|\x07|0|0")),
];

fn statement(step: &str, id: usize) -> String {
    match step {
        "I" => format!("INSERT INTO t VALUES ({id}, 0, 0)"),
        "D" => format!("DELETE FROM t WHERE id = {id}"),
        "A" => format!("UPDATE t SET a = a + 1 WHERE id = {id}"),
        "a" => format!("UPDATE t SET a = a - 1 WHERE id = {id}"),
        "B" => format!("UPDATE t SET b = b + 1 WHERE id = {id}"),
        "K" => format!("UPDATE t SET id = 1000 WHERE id = {id}"),
        _ => format!("UPDATE t SET id = {id} WHERE id = 1000"),
    }
}

#[test]
fn net_changes_follow_the_truth_table() {
    for is_one_transaction in [false, true] {
        let (_cluster, mut db) = tracking("CREATE TABLE t (id int PRIMARY KEY, a int, b int)");
        let cases = || TRUTH_TABLE.iter().enumerate();
        cases()
            .filter(|(_, (_, exists, _))| *exists)
            .for_each(|(id, _)| db.run(&statement("I", id)));
        let from = after(&high_end(&mut db));
        for (id, (steps, ..)) in cases() {
            let statements: Vec<_> = steps.split(' ').map(|step| statement(step, id)).collect();
            match is_one_transaction {
                true => db.run(&statements.join(";")),
                false => statements.iter().for_each(|statement| db.run(statement)),
            }
        }
        db.run(SCAN);
        for option in ["all", "all with mask", "all with merge"] {
            let expected = cases().filter_map(|(id, (.., net))| {
                let [operation, mask, values]: [&str; 3] =
                    net.as_ref()?.splitn(3, '|').collect::<Vec<_>>().try_into().ok()?;
                let operation =
                    if option == "all with merge" && operation != "1" { "5" } else { operation };
                Some(format!(
                    "{id}|{operation}|{}|{values}",
                    if option == "all with mask" { mask } else { "NULL" }
                ))
            });
            let net = call("net", &from, MAX, option);
            let rows = db.rows(&format!(
                "SELECT id, __$operation, __$update_mask, a, b FROM {net} ORDER BY id"
            ));
            assert_eq!(rows, expected.collect::<Vec<_>>(), "{option}");
            let last = "SELECT max(c.__$start_lsn) FROM cdc.public_t_ct c WHERE c.id = n.id";
            assert_eq!(db.count(&format!("{net} n WHERE __$start_lsn <> ({last})")), 0);
        }
    }
}

#[test]
fn net_changes_follow_keys_that_move() {
    let (_cluster, mut db) = tracking(
        "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (10, 'c')",
    );
    db.run("UPDATE t SET id = id + 1 WHERE id < 10");
    db.run("UPDATE t SET id = 11 WHERE id = 10; UPDATE t SET id = 12 WHERE id = 11");
    db.run("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id)");
    db.run(SCAN);
    assert_eq!(
        db.rows(&format!(
            "SELECT __$operation, id, v FROM {} ORDER BY id",
            call("net", MIN, MAX, "all")
        )),
        ["1|1|a", "4|2|a", "2|3|b", "1|10|c", "2|12|c"]
    );
}

#[test]
fn min_and_max_take_lsns_under_any_search_path_and_can_use_the_index() {
    let (_cluster, mut db) = tracking_t();
    crate::faults::fixture::commit_each(&mut db, 1..=300);
    db.run(SCAN);
    db.run("SET search_path = ''; ANALYZE cdc_internal.commit_time");
    assert_eq!(
        db.value(&format!(
            "SELECT max(__$start_lsn) = {MAX}, min(__$start_lsn) > {MIN} FROM cdc.public_t_ct"
        )),
        "t|t"
    );
    assert_eq!(db.value(r"SELECT min(x), max(x), pg_typeof(max(x)) FROM unnest('{\\x02,NULL,\\x0100,\\xff}'::bytea[]) x"), r"\x0100|\xff|bytea");
    assert_eq!(db.value("SELECT max('a'), min('b'::varchar), max(NULL)"), "a|b|NULL");
    db.run("SET search_path = public, sys");
    let plan = db.rows("EXPLAIN SELECT max(start_lsn) FROM cdc.lsn_time_mapping").join("\n");
    assert!(plan.contains("Scan Backward"), "{plan}");
}
