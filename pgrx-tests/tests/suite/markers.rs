//! TRUNCATE becomes a `T` row, which no subscriber passes without knowing of it.

use pg_cdc_tests::{Cluster, Session};

use crate::scene::{create_tables, subscribed, write};

const EXTEND: &str = "SELECT cdc_subscribe.extend_window('sub')";
const ACCEPT: &str = "SELECT cdc_subscribe.accept_marker('sub')";

#[track_caller]
fn assert_stands_at_a_marker(db: &mut Session) {
    db.error(EXTEND).assert_code("55000").assert_hint("cdc_subscribe.accept_marker");
}

#[test]
fn a_window_ends_before_the_transaction_with_a_marker() {
    let cluster = Cluster::with_cdc();
    let mut db = subscribed(&cluster, &["t", "other"]);
    db.run("INSERT INTO t VALUES (1)");
    db.run("INSERT INTO other VALUES (2); TRUNCATE t; INSERT INTO t VALUES (3)");
    write(&mut db, "INSERT INTO t VALUES (4)");

    db.run(EXTEND);
    assert_eq!(db.changes("sub_t", "id"), ["I|1"]);
    assert_eq!(db.count("sub_other"), 0);
    db.purge_window("sub");
    assert_stands_at_a_marker(&mut db);

    db.run(ACCEPT);
    db.run(EXTEND);
    assert_eq!(db.changes("sub_t", "id"), ["T|NULL", "I|3", "I|4"]);
    assert_eq!(db.changes("sub_other", "id"), ["I|2"]);
}

#[test]
fn each_marker_needs_its_own_acceptance() {
    let cluster = Cluster::with_cdc();
    let mut db = subscribed(&cluster, &["t"]);
    db.run("TRUNCATE t");
    write(&mut db, "TRUNCATE t");
    for _ in 0..2 {
        assert_stands_at_a_marker(&mut db);
        db.run(ACCEPT);
        db.run(EXTEND);
        assert_eq!(db.changes("sub_t", "id"), ["T|NULL"]);
        db.purge_window("sub");
    }
}

#[test]
fn an_acceptance_can_be_rolled_back() {
    let cluster = Cluster::with_cdc();
    let mut db = subscribed(&cluster, &["t"]);
    write(&mut db, "TRUNCATE t");
    db.run(&format!("BEGIN; {ACCEPT}; {EXTEND}; ROLLBACK"));
    assert_stands_at_a_marker(&mut db);
}

#[test]
fn a_marker_holds_up_only_those_who_would_be_misled() {
    let cluster = Cluster::with_cdc();
    let mut db = subscribed(&cluster, &["t", "other"]);
    db.run("SELECT cdc_subscribe.create_subscription('s', 'x', 'aware', handles_markers => 'Y')");
    db.activate("aware", &["t"]);
    db.subscribe("elsewhere", "s", &["other"]);
    db.run("TRUNCATE t");
    write(&mut db, "INSERT INTO t VALUES (1); INSERT INTO other VALUES (2)");

    db.extend_window("aware");
    assert_eq!(db.changes("aware_t", "id"), ["T|NULL", "I|1"]);
    db.extend_window("elsewhere");
    assert_eq!(db.changes("elsewhere_other", "id"), ["I|2"]);
    assert_stands_at_a_marker(&mut db);
}

#[test]
fn truncate_stops_a_set_that_stops_on_ddl() {
    let cluster = Cluster::with_cdc();
    let mut db = cluster.connect();
    create_tables(&mut db, &["t"]);
    db.run("SELECT cdc_publish.create_change_set('s', NULL, 'hotlog_source', stop_on_ddl => 'Y')");
    db.publish("s", "t");
    db.subscribe("sub", "s", &["t"]);
    db.run("INSERT INTO t VALUES (1)");
    db.run("TRUNCATE t");
    db.run("INSERT INTO t VALUES (2)");
    db.enable_set("s");

    db.wait_for_state("s", "stopped");
    assert_eq!(db.changes("t_ct", "id"), ["I|1"]);
    assert_eq!(
        db.value(
            "SELECT last_error ILIKE '%truncate%', remedy <> ''
             FROM cdc_monitor.change_sets WHERE set_name = 's'"
        ),
        "t|t"
    );
    db.error("SELECT cdc_subscribe.wait_for_capture('s')").assert_code("55000");
    db.run(EXTEND);
    db.warnings()[0].assert_mentions("ORA-31514");
    assert_eq!(db.changes("sub_t", "id"), ["I|1"]);
    db.error(EXTEND).assert_mentions("ORA-31514");
}
