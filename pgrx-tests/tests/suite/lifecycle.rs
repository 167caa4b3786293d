//! A set's slot, worker and state, and what `wait_for_capture` makes of them.

use pg_cdc_tests::{Cluster, Session, wait_until};

use crate::scene::{SLOTS, WORKERS, create_tables, subscribed};

const WAIT: &str = "SELECT cdc_subscribe.wait_for_capture('s')";

#[track_caller]
fn settles_at(db: &mut Session, state: &str, slots: i64, workers: i64) {
    db.wait_for_state("s", state);
    wait_until(&format!("{slots} slots and {workers} workers"), || {
        (db.int(SLOTS), db.count(WORKERS)) == (slots, workers)
    });
}

#[test]
fn the_slot_and_the_worker_follow_the_set() {
    let cluster = Cluster::with_cdc();
    let mut db = cluster.connect();
    create_tables(&mut db, &["t"]);
    db.create_set("s");
    settles_at(&mut db, "empty", 0, 0);
    db.publish("s", "t");
    settles_at(&mut db, "disabled", 1, 0);
    db.enable_set("s");
    settles_at(&mut db, "capturing", 1, 1);
    db.disable_set("s");
    settles_at(&mut db, "disabled", 1, 0);
    db.enable_set("s");

    let identity = "SELECT relreplident FROM pg_class WHERE oid = 't'::regclass";
    assert_eq!(db.value(identity), "f");
    db.run("SELECT cdc_publish.drop_change_table('public', 't_ct', 'N')");
    settles_at(&mut db, "empty", 0, 0);
    assert_eq!(db.value(identity), "d");
}

#[test]
fn waiting_on_a_disabled_set_raises() {
    let cluster = Cluster::with_cdc();
    let mut db = subscribed(&cluster, &["t"]);
    db.disable_set("s");
    db.error(WAIT).assert_code("55000");
}

#[test]
fn waiting_on_a_blocked_set_times_out() {
    let cluster = Cluster::with_cdc();
    let (mut db, mut blocker) = (subscribed(&cluster, &["t"]), cluster.connect());
    blocker.run("BEGIN; LOCK t_ct");
    db.run("INSERT INTO t VALUES (1)");
    db.error("SELECT cdc_subscribe.wait_for_capture('s', '200 ms')").assert_code("57014");

    blocker.run("COMMIT");
    db.run(WAIT);
    assert_eq!(db.changes("t_ct", "id"), ["I|1"]);
}

#[test]
fn only_those_who_can_see_a_set_may_wait_on_it() {
    let cluster = Cluster::with_cdc();
    let mut db = subscribed(&cluster, &["t"]);
    db.run("CREATE USER reader");
    let mut reader = cluster.connect_as("reader");
    // Either "no such set" or "permission denied" will do.
    let error = reader.error(WAIT);
    assert!(error.code.code().starts_with("42"), "{error:#?}");

    db.run("GRANT SELECT ON t_ct TO reader");
    reader.run(WAIT);
}

#[test]
fn a_table_dropped_while_the_worker_reads_its_configuration_does_not_stop_the_set() {
    let cluster = Cluster::with_cdc();
    let (mut db, mut publisher) = (subscribed(&cluster, &["t", "u"]), cluster.connect());
    db.run(WAIT);
    // The next worker gets the list of tables, and then waits for their columns.
    publisher.run(
        "BEGIN; LOCK cdc_internal.change_column;
         SELECT cdc_publish.drop_change_table('public', 'u_ct', 'Y')",
    );
    db.run(&format!("SELECT pg_terminate_backend(pid) FROM {WORKERS}"));
    db.wait_for_value(&format!("SELECT wait_event_type FROM {WORKERS}"), "Lock");
    publisher.run("COMMIT");

    db.run("INSERT INTO t VALUES (1)");
    db.run(WAIT);
    assert_eq!(db.changes("t_ct", "id"), ["I|1"]);
    assert!(!cluster.log().contains("WARNING"));
}

#[test]
fn following_ddl_does_not_deadlock_with_a_publisher() {
    let cluster = Cluster::with_cdc();
    let (mut db, mut publisher) = (subscribed(&cluster, &["t"]), cluster.connect());
    // This takes the table's key, and nothing that capture locks to write.
    publisher.run("BEGIN; SELECT cdc_publish.alter_change_table('public', 't_ct', on_content_change => 'mark')");
    db.run("ALTER TABLE t ADD n int; INSERT INTO t VALUES (1, 2)");
    db.error("SELECT cdc_subscribe.wait_for_capture('s', '300 ms')").assert_code("57014");
    publisher.run("LOCK t_ct; COMMIT");
    db.run(WAIT);
    assert_eq!(db.changes("t_ct", "id, n"), ["I|1|2"]);
    assert!(!cluster.log().contains("WARNING"));
}
