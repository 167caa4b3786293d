//! `extend_window` with a limit on rows, and its result.

use pg_cdc_tests::{Cluster, Session};

use super::fixture::{
    Mode, SET, TABLE_T, commit_each, create_table, small_segments, start, start_with,
};

in_both_modes!(
    extend_tells_whether_the_window_gained_rows,
    max_rows_takes_whole_transactions_across_tables,
    max_rows_stops_at_a_marker,
    max_rows_does_not_stall_before_a_load,
    max_rows_reads_little_of_a_backlog,
    a_window_is_found_by_index_before_any_analyze,
);

const TABLES: &str = "CREATE TABLE t (id int, v text); CREATE TABLE u (id int)";

fn extend(most: i64) -> String {
    format!("SELECT cdc_subscribe.extend_window('r', max_rows => {most})")
}

/// The sizes of all the windows that there are to read.
fn window_sizes(db: &mut Session, most: i64) -> Vec<i64> {
    db.wait_for_capture(SET);
    let mut sizes = Vec::new();
    while db.value(&extend(most)) == "t" {
        sizes.push(db.count("r_t") + db.count("r_u"));
        db.purge_window("r");
    }
    sizes
}

fn extend_tells_whether_the_window_gained_rows(mode: Mode) {
    const EXTEND: &str = "SELECT cdc_subscribe.extend_window('r')";
    let (_cluster, mut db) = start(TABLES);
    mode.capture(&mut db, &["t", "u"]);
    db.subscribe("r", SET, &["t"]);
    for (table, expected) in [("u", "f"), ("t", "t"), ("u", "f")] {
        db.run(&format!("INSERT INTO {table} VALUES (1)"));
        db.wait_for_capture(SET);
        assert_eq!(db.value(EXTEND), expected);
    }
    db.error(&extend(-1)).assert_code("22023");
    assert_eq!(db.value(&extend(i64::MAX)), "f");
}

fn max_rows_takes_whole_transactions_across_tables(mode: Mode) {
    let (_cluster, mut db) = start(TABLES);
    mode.capture(&mut db, &["t", "u"]);
    db.subscribe("r", SET, &["t", "u"]);
    for (t, u) in [(1, 1), (2, 0), (0, 1), (3, 3), (20, 0), (0, 4), (1, 0), (1, 0)] {
        db.run(&format!(
            "INSERT INTO t SELECT generate_series(1, {t}); INSERT INTO u SELECT generate_series(1, {u})"
        ));
    }
    for (most, expected) in [
        (0, &[2, 2, 1, 6, 20, 4, 1, 1][..]),
        (4, &[4, 1, 6, 20, 4, 2]),
        (5, &[5, 6, 20, 5, 1]),
        (30, &[11, 26]),
        (37, &[37]),
    ] {
        assert_eq!(window_sizes(&mut db, most), expected, "max_rows {most}");
        db.run("SELECT cdc_subscribe.rewind_window('r', 0)");
    }
}

fn max_rows_stops_at_a_marker(mode: Mode) {
    let (_cluster, mut db) = start(TABLE_T);
    mode.capture(&mut db, &["t"]);
    db.subscribe("r", SET, &["t"]);
    commit_each(&mut db, 1..=3);
    db.run("TRUNCATE t");
    commit_each(&mut db, 4..=5);
    db.wait_for_capture(SET);
    db.run(&extend(2));
    db.run(&extend(2));
    assert_eq!(db.count("r_t"), 3);
    db.error(&extend(0)).assert_hint("accept_marker");
    db.run("SELECT cdc_subscribe.accept_marker('r')");
    db.purge_window("r");
    db.run(&extend(2));
    assert_eq!(db.changes("r_t", "id"), ["T|NULL", "I|4"]);
}

fn max_rows_does_not_stall_before_a_load(mode: Mode) {
    let (_cluster, mut db) = start(&format!("{TABLES}; INSERT INTO t VALUES (1), (2), (3)"));
    mode.capture(&mut db, &["u"]);
    mode.with_backlog(&mut db, |db| {
        // No window can end between this transaction and the load.
        let create = create_table("t_ct", "t", "initial_load => 'Y'");
        db.run(&format!("{create}; INSERT INTO u VALUES (1), (2)"));
    });
    db.subscribe("r", SET, &["t", "u"]);
    db.wait_for_capture(SET);
    db.run("INSERT INTO u VALUES (3)");
    assert_eq!(window_sizes(&mut db, 1), [5, 1]);
}

fn max_rows_reads_little_of_a_backlog(mode: Mode) {
    let (_cluster, mut db) = start_with(small_segments(), TABLES);
    mode.capture(&mut db, &["t"]);
    db.subscribe("r", SET, &["t"]);
    for rows in [10, 10, 10, 20_000] {
        db.run(&format!("INSERT INTO t SELECT generate_series(1, {rows})"));
    }
    db.wait_for_capture(SET);
    let read = "SELECT sum(pg_stat_get_xact_tuples_returned(relid) + pg_stat_get_xact_tuples_fetched(relid))
                FROM pg_partition_tree('t_ct')";
    // Unsummarized blocks are read by every query, whatever its bounds.
    db.run("VACUUM t_ct");
    db.run("BEGIN");
    let before = db.int(read);
    db.run(&extend(25));
    let cost = db.int(read) - before;
    assert!(cost < 10_000, "read {cost} rows");
    assert_eq!(db.count("r_t"), 20);
}

fn a_window_is_found_by_index_before_any_analyze(mode: Mode) {
    let (_cluster, mut db) = start_with(Cluster::builder().setting("autovacuum", "off"), TABLES);
    mode.capture(&mut db, &["t"]);
    db.subscribe("r", SET, &["t"]);
    db.run("INSERT INTO t SELECT generate_series(1, 50000)");
    db.wait_for_capture(SET);
    let plan = db.rows("EXPLAIN SELECT * FROM r_t").join("\n");
    assert!(plan.contains("Bitmap Index Scan"), "{plan}");
    db.run("ANALYZE t_ct");
}
