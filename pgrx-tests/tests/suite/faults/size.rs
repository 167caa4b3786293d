//! Transactions and values that pass the server's limit of 1 GB on one allocation.
//!
//! The sources store their values uncompressed, so that the sizes are real. Checks use
//! `octet_length` and a slice, neither of which reads a whole value.

use pg_cdc_tests::{Cluster, Session};

use super::fixture::{Mode, SET, captured, start_with};

in_both_modes!(o9_a_transaction_of_over_a_gigabyte, o9_an_update_of_a_600_mb_value,);

fn start_with_storage(storage: &str) -> (Cluster, Session) {
    let server = Cluster::builder()
        .setting("max_wal_size", "16GB")
        .setting("wal_init_zero", "off")
        .setting("autovacuum", "off");
    let schema =
        format!("CREATE TABLE t (id int, v text); ALTER TABLE t ALTER v SET STORAGE {storage}");
    start_with(server, &schema)
}

fn o9_a_transaction_of_over_a_gigabyte(mode: Mode) {
    let (_cluster, mut db) = start_with_storage("PLAIN");
    mode.capture(&mut db, &["t"]);
    db.run("INSERT INTO t SELECT generate_series(1, 136000), repeat('x', 8000)");
    db.run("INSERT INTO t VALUES (0, 'after')");
    db.wait_for_capture(SET);
    assert_eq!(
        db.rows(
            "SELECT count(*), count(DISTINCT id), sum(length)
             FROM (SELECT cscn$, id, octet_length(v) AS length FROM t_ct OFFSET 0) AS changes
             GROUP BY cscn$ ORDER BY cscn$"
        ),
        ["136000|136000|1088000000", "1|1|5"]
    );
}

fn o9_an_update_of_a_600_mb_value(mode: Mode) {
    let (_cluster, mut db) = start_with_storage("EXTERNAL");
    // Calling a volatile function keeps the planner from copying the value about as a constant.
    let value = |letter| format!("repeat(repeat('{letter}', 1000), 600000 + 0 * random()::int)");
    db.run(&format!("INSERT INTO t VALUES (1, {})", value('a')));
    mode.capture(&mut db, &["t"]);
    db.run(&format!("UPDATE t SET v = {}", value('b')));
    db.run("INSERT INTO t VALUES (2, 'after')");
    assert_eq!(
        captured(&mut db, "t_ct", "octet_length(v), substr(v, 1, 3)"),
        ["UO|600000000|aaa", "UN|600000000|bbb", "I|5|aft"]
    );
}
