//! Windows hold whole transactions, and move only when the subscriber commits.

use pg_cdc_tests::{Cluster, Session};

use crate::scene::{create_tables, subscribed, write};

fn load(db: &mut Session) {
    db.extend_window("sub");
    db.run("INSERT INTO loaded SELECT id FROM sub_t");
    db.purge_window("sub");
}

#[test]
fn a_load_that_does_not_commit_is_offered_again() {
    let cluster = Cluster::with_cdc();
    let mut db = subscribed(&cluster, &["t"]);
    create_tables(&mut db, &["loaded"]);
    write(&mut db, "INSERT INTO t VALUES (1), (2)");

    for (begin, end) in [("BEGIN", "ROLLBACK"), ("BEGIN; SAVEPOINT p", "ROLLBACK TO p; COMMIT")] {
        db.run(begin);
        load(&mut db);
        assert_eq!(db.count("loaded"), 2);
        // The purge of the window has not committed, so it frees nothing.
        cluster.connect().purge_set("s");
        db.run(end);
        assert_eq!(db.count("sub_t"), 0);
    }
    db.run("BEGIN");
    load(&mut db);
    cluster.crash();

    let mut db = cluster.connect();
    for _ in 0..2 {
        db.run("BEGIN");
        load(&mut db);
        db.run("COMMIT");
        assert_eq!(db.rows("TABLE loaded ORDER BY id"), ["1", "2"]);
    }
}

#[test]
fn a_window_stays_put_until_it_is_moved() {
    let cluster = Cluster::with_cdc();
    let mut db = subscribed(&cluster, &["t"]);
    write(&mut db, "INSERT INTO t VALUES (1)");
    db.extend_window("sub");
    write(&mut db, "INSERT INTO t VALUES (2)");
    assert_eq!(db.changes("sub_t", "id"), ["I|1"]);

    db.extend_window("sub");
    write(&mut db, "INSERT INTO t VALUES (3)");
    assert_eq!(db.changes("sub_t", "id"), ["I|1", "I|2"]);

    db.purge_window("sub");
    assert_eq!(db.count("sub_t"), 0);
    db.extend_window("sub");
    assert_eq!(db.changes("sub_t", "id"), ["I|3"]);
}

#[test]
fn positions_order_changes_across_tables_by_commit() {
    let cluster = Cluster::with_cdc();
    let (mut db, mut slow) = (subscribed(&cluster, &["a", "b"]), cluster.connect());
    slow.run("BEGIN; INSERT INTO a VALUES (3)");
    db.run("INSERT INTO b VALUES (1); INSERT INTO a VALUES (2)");
    slow.run("INSERT INTO b VALUES (4); UPDATE a SET id = 5 WHERE id = 3");
    write(&mut slow, "COMMIT");

    db.extend_window("sub");
    let ranks = "dense_rank() OVER (ORDER BY cscn$), dense_rank() OVER (ORDER BY rsid$), id";
    assert_eq!(
        db.changes("(TABLE sub_a UNION ALL TABLE sub_b) both_tables", ranks),
        ["I|1|1|1", "I|1|2|2", "I|2|3|3", "I|2|4|4", "UO|2|5|3", "UN|2|5|5"]
    );
}
