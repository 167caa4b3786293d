//! Low and high ends, LSNs and times.

use pg_cdc_tests::Cluster;

use super::{MAX, MIN, SCAN, after, assert_msg, call, enable, high_end, tracking_t, tracking_with};
use crate::faults::fixture::{TABLE_T, commit_each, segments, small_segments};

#[test]
fn a_bad_range_is_error_313_and_names_the_bound() {
    let (_cluster, mut db) = tracking_t();
    commit_each(&mut db, 1..=2);
    db.run(SCAN);
    for kind in ["all", "net"] {
        for (from, to, option, text) in [
            (&*format!("sys.fn_cdc_decrement_lsn({MIN})"), MAX, "all", "below the low end"),
            ("sys.fn_cdc_get_min_lsn('unknown')", MAX, "all", "below the low end"),
            (MIN, &after(MAX), "all", "above the high end"),
            (&after(MAX), MAX, "all", "is above to_lsn"),
            ("NULL", MAX, "all", "from_lsn is NULL"),
            (MIN, "NULL", "all", "to_lsn is NULL"),
            (MIN, MAX, "some", "row_filter_option"),
            (
                MIN,
                MAX,
                if kind == "all" { "all with mask" } else { "all update old" },
                "row_filter_option",
            ),
        ] {
            let read = format!("SELECT count(*) FROM {}", call(kind, from, to, option));
            assert_msg(&mut db, 313, &read).assert_code("22023").assert_mentions(text);
        }
        assert_msg(
            &mut db,
            313,
            &format!("SELECT cdc.fn_cdc_get_{kind}_changes_public_t({MIN}, {MAX}, NULL)"),
        );
    }
}

#[test]
fn both_ends_count_and_need_not_be_commits() {
    let (_cluster, mut db) = tracking_t();
    let ends: Vec<_> = (1..=3)
        .map(|id| {
            commit_each(&mut db, [id]);
            high_end(&mut db)
        })
        .collect();
    let before = |lsn: &str| format!("sys.fn_cdc_decrement_lsn({lsn})");
    for kind in ["all", "net"] {
        let mut ids = |from: &str, to: &str| {
            db.rows(&format!("SELECT id FROM {} ORDER BY id", call(kind, from, to, "  All ")))
        };
        assert_eq!(ids(&ends[0], &ends[1]), ["1", "2"]);
        assert_eq!(ids(&after(&ends[0]), &before(&ends[2])), ["2"]);
        assert_eq!(ids(&after(&ends[0]), &before(&ends[1])), [""; 0]);
        // Subqueries keep the function from being inlined, and a short LSN is padded.
        assert_eq!(
            ids(&format!("(SELECT {})", ends[2]), &format!("substr({}, 1, 8)", ends[2])),
            ["3"]
        );
    }
}

#[test]
fn a_new_instance_has_a_valid_range_before_any_change() {
    let (_cluster, mut db) = tracking_t();
    db.run(SCAN);
    assert_eq!(db.count(&call("all", MIN, MAX, "all")), 0);
    assert_eq!(
        db.value(&format!(
            "SELECT sys.fn_cdc_map_lsn_to_time({MIN}) = create_date FROM cdc.change_tables"
        )),
        "t"
    );
    for number in 0..10 {
        db.run(&format!("CREATE TABLE u{number} (id int)"));
        db.run(&enable(&format!("u{number}"), ""));
        db.run(SCAN);
        assert_eq!(
            db.value(&format!("SELECT sys.fn_cdc_get_min_lsn('public_u{number}') <= {MAX}")),
            "t"
        );
    }
    assert_eq!(db.rows("SELECT DISTINCT tran_id FROM cdc.lsn_time_mapping"), [r"\x00"]);
}

#[test]
fn the_high_end_moves_in_an_idle_database() {
    let (_cluster, mut db) =
        tracking_with(Cluster::builder().setting("pg_cdc.heartbeat_interval", "1s"), TABLE_T);
    commit_each(&mut db, [1]);
    for _ in 0..2 {
        let high = high_end(&mut db);
        db.wait_for_value(&format!("SELECT {MAX} > {high}"), "t");
        assert_eq!(db.count(&call("all", &after(&high), MAX, "all")), 0);
    }
    commit_each(&mut db, [2]);
    assert_eq!(super::changes(&mut db, "id"), ["2|1", "2|2"]);
}

#[test]
fn lsn_arithmetic_carries() {
    let (_cluster, mut db) = tracking_t();
    assert_eq!(
        db.value(
            r"SELECT sys.fn_cdc_increment_lsn('\x000000000000ffffffff'), sys.fn_cdc_decrement_lsn('\x01000000000000000000'),
                     sys.fn_cdc_increment_lsn(NULL), sys.fn_cdc_get_min_lsn('unknown'), sys.fn_cdc_get_min_lsn('not a name')"
        ),
        r"\x00000000000100000000|\x00ffffffffffffffffff|NULL|\x00000000000000000000|\x00000000000000000000"
    );
    db.error(r"SELECT sys.fn_cdc_increment_lsn('\xffffffffffffffffffff')").assert_code("22003");
    db.error(r"SELECT sys.fn_cdc_decrement_lsn('\x00')").assert_code("22003");
    db.error("SELECT sys.fn_cdc_increment_lsn('0x0000003500000BE40002')")
        .assert_mentions("10 bytes");
}

#[test]
fn times_map_to_lsns_and_back() {
    let (_cluster, mut db) = tracking_t();
    commit_each(&mut db, 1..=60);
    db.run(SCAN);
    assert_eq!(
        db.count("cdc.public_t_ct JOIN cdc.lsn_time_mapping ON start_lsn = __$start_lsn JOIN t USING (id)
                  WHERE sys.fn_cdc_map_lsn_to_time(__$start_lsn) = tran_end_time AND tran_id = int8send(t.xmin::text::int8)"),
        60
    );
    assert_eq!(db.value(&format!("SELECT sys.fn_cdc_map_lsn_to_time({})", after(MAX))), "NULL");
    // Runs of equal times.
    db.run(
        "UPDATE cdc_internal.commit_time c SET time = '2020-01-01'::timestamptz + n / 3 * interval '1 s'
         FROM (SELECT lsn, rank() OVER (ORDER BY lsn) AS n FROM cdc_internal.commit_time) r WHERE r.lsn = c.lsn",
    );
    for (operator, pick, comparison) in [
        ("largest less than", "max", "<"),
        ("Largest  less than or equal", "max", "<="),
        ("smallest greater than", "min", ">"),
        ("smallest greater than or equal", "min", ">="),
    ] {
        let wrong = format!(
            "generate_series('2019-12-31 23:59:59'::timestamptz, '2020-01-01 00:00:25', '0.5 s') moment
             WHERE sys.fn_cdc_map_time_to_lsn('{operator}', moment) IS DISTINCT FROM
                   (SELECT {pick}(start_lsn) FROM cdc.lsn_time_mapping WHERE tran_end_time {comparison} moment)"
        );
        assert_eq!(db.count(&wrong), 0, "{operator}");
    }
    assert_eq!(db.value("SELECT sys.fn_cdc_map_time_to_lsn('nearest', now())"), "NULL");
    assert_eq!(db.warnings().len(), 1);
}

#[test]
fn times_never_fall() {
    let (_cluster, mut db) = tracking_t();
    db.run(SCAN);
    db.run("UPDATE cdc_internal.commit_time SET time = time + interval '1 hour'");
    commit_each(&mut db, 1..=2);
    db.run(SCAN);
    assert_eq!(
        db.value("SELECT count(*) >= 3, count(DISTINCT tran_end_time) FROM cdc.lsn_time_mapping"),
        "t|1"
    );
}

#[test]
fn a_small_range_reads_few_rows() {
    let (_cluster, mut db) = tracking_with(small_segments().setting("autovacuum", "off"), TABLE_T);
    for batch in 0..8 {
        db.run(&format!(
            "INSERT INTO t SELECT generate_series({batch} * 5000, {batch} * 5000 + 4999)"
        ));
        db.run(SCAN);
    }
    let from = after(&high_end(&mut db));
    commit_each(&mut db, [-1]);
    db.run(SCAN);
    assert!(db.count(&segments("cdc.public_t_ct")) > 3);
    for kind in ["all", "net"] {
        db.run("BEGIN");
        let read = "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_all_tables WHERE schemaname = 'cdc'";
        let before = db.int(read);
        assert_eq!(db.count(&call(kind, &from, MAX, "all")), 1);
        let cost = db.int(read) - before;
        assert!((1..=10_002).contains(&cost), "read {cost} rows");
        db.run("COMMIT");
    }
}

#[test]
fn a_transaction_that_enables_a_table_and_changes_it_is_below_the_low_end() {
    for is_running in [true, false] {
        let (_cluster, mut db) = tracking_t();
        let low = "sys.fn_cdc_get_min_lsn('v2')";
        if !is_running {
            db.run("SELECT sys.sp_cdc_stop_job()");
        }
        db.run(&format!(
            "ALTER TABLE t ADD w int; {}; INSERT INTO t VALUES (1)",
            enable("t", ", capture_instance => 'v2'")
        ));
        commit_each(&mut db, [2]);
        if !is_running {
            assert_eq!(db.value(&format!("SELECT {low}")), "NULL");
            assert_msg(
                &mut db,
                313,
                &format!("SELECT cdc.fn_cdc_get_all_changes_v2({MAX}, {MAX}, 'all')"),
            );
        }
        db.run(SCAN);
        let before = call("all", MIN, &format!("sys.fn_cdc_decrement_lsn({low})"), "all");
        assert_eq!(db.rows(&format!("SELECT id FROM {before}")), ["1"]);
        assert_eq!(
            db.rows(&format!("SELECT id FROM cdc.fn_cdc_get_all_changes_v2({low}, {MAX}, 'all')")),
            ["2"]
        );
    }
}
