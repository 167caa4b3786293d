//! pg_dump, pg_upgrade and copies of a database.

use pg_cdc_tests::{Cluster, DATABASE, SUPERUSER, Session};

use super::fixture::{
    HEALTH, MARK_GAP, Mode, RECOVER_GAP, RESUME, SET, SUSPEND, TABLE_T, add_publisher, captured,
    commit_each, create_table, pause, skip_wal, small_segments, start, start_with, status,
    wait_for_stop,
};
use super::replay::Replica;

/// Its dropped column and its type get other numbers in a restore.
const SCHEMA: &str = "
    CREATE TYPE mood AS ENUM ('sad', 'ok');
    CREATE TABLE t (gone int, id int NOT NULL, v text, m mood DEFAULT 'ok'); ALTER TABLE t DROP gone;
    CREATE UNIQUE INDEX t_id ON t (id); ALTER TABLE t REPLICA IDENTITY USING INDEX t_id;
    CREATE TABLE u (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE u1 PARTITION OF u DEFAULT;
    CREATE USER reader";

/// What must be the same in the copy.
const STATE: &str = "
    SELECT t::text FROM t_ct t ORDER BY cscn$, rsid$; SELECT id FROM open_t ORDER BY 1;
    TABLE cdc_dictionary.dba_subscriptions ORDER BY 1;
    SELECT handle, source_table_name, column_name FROM cdc_dictionary.dba_subscribed_columns ORDER BY 1, 2, 3;
    SELECT change_table_name, change_set_name, pub_id FROM cdc_dictionary.change_tables ORDER BY 1;
    SELECT has_table_privilege('reader', 't_ct', 'SELECT'), has_schema_privilege('reader', 'cdc_publish', 'USAGE')";

/// A set with purged rows, an open window and unread rows, far into its log.
fn in_use(mode: Mode) -> (Cluster, Session, Replica) {
    let (cluster, mut db) = start_with(small_segments(), SCHEMA);
    skip_wal(&mut db, 20);
    mode.capture_t_with(&mut db, "row_id => 'Y'");
    db.publish(SET, "u");
    db.run("GRANT SELECT ON t_ct TO reader; GRANT USAGE ON SCHEMA cdc_publish TO reader");
    let mut replica = Replica::new(&mut db, "r", &["t", "u"]);
    commit_each(&mut db, 1..=100);
    replica.assert_replays(&mut db);
    db.purge_set(SET);
    db.subscribe("open", SET, &["t"]);
    commit_each(&mut db, [101]);
    db.wait_for_capture(SET);
    db.extend_window("open");
    db.run("INSERT INTO t VALUES (102); INSERT INTO u VALUES (1)");
    db.wait_for_capture(SET);
    (cluster, db, replica)
}

#[track_caller]
fn assert_goes_on(db: &mut Session, replica: &mut Replica) {
    db.wait_for_capture(SET);
    db.run("UPDATE t SET m = 'sad' WHERE id = 1; INSERT INTO u VALUES (2)");
    replica.assert_replays(db);
    assert_eq!(db.value("SELECT row_id$, m FROM t_ct WHERE operation$ = 'UN'"), "1|sad");
    db.run("ALTER TABLE t ADD n int; CREATE TABLE w (id int)");
    db.publish(SET, "w");
    db.subscribe("new", SET, &["w"]);
    db.run("INSERT INTO t (id, n) VALUES (200, 5)");
    db.wait_for_capture(SET);
    assert_eq!(db.count("t_ct WHERE n = 5"), 1);
    db.run("SELECT cdc_publish.drop_change_table('public', 't_ct', 'Y')");
    assert_eq!(db.value("SELECT relreplident FROM pg_class WHERE oid = 't'::regclass"), "i");
}

/// Restores a dump of [`DATABASE`] into a new database, and connects to that.
pub fn restore(from: &Cluster, to: &Cluster, is_parallel: bool) -> Session {
    let file = from.directory().join("dump").display().to_string();
    from.run(
        "pg_dump",
        &["--format", if is_parallel { "custom" } else { "plain" }, "--file", &file],
    );
    let _ = to.connect().try_run("CREATE USER reader");
    to.connect().run("CREATE DATABASE restored");
    match is_parallel {
        true => to.run("pg_restore", &["--jobs=4", "--exit-on-error", "--dbname=restored", &file]),
        false => to.psql(&["--dbname=restored", "--file", &file]),
    };
    to.connect_to("restored", SUPERUSER)
}

fn p6_a_prepared_dump_goes_on_in_another_cluster_with_no_gap(mode: Mode) {
    for is_parallel in [false, true] {
        let (old, mut db, mut replica) = in_use(mode);
        db.run(SUSPEND);
        let new = Cluster::builder().start_empty();
        let mut copy = restore(&old, &new, is_parallel);
        assert_eq!(copy.rows(STATE), db.rows(STATE));
        if mode == Mode::LogBased {
            copy.error("INSERT INTO u VALUES (5)").assert_hint(RESUME);
            copy.run(RESUME);
        }
        assert_goes_on(&mut copy, &mut replica);
    }
}

fn p5_a_prepared_upgrade_goes_on_with_no_gap(mode: Mode) {
    let (old, mut db, mut replica) = in_use(mode);
    db.run(SUSPEND);
    let before = db.rows(STATE);
    let new = old.upgraded();
    let mut db = new.connect();
    assert_eq!(db.rows(STATE), before);
    db.run(RESUME);
    assert_goes_on(&mut db, &mut replica);
    assert_eq!(db.count("cdc_monitor.markers"), 0);
}

in_both_modes!(
    p6_a_prepared_dump_goes_on_in_another_cluster_with_no_gap,
    p5_a_prepared_upgrade_goes_on_with_no_gap
);

#[test]
fn p5_an_unprepared_upgrade_is_refused_or_reports_the_gap() {
    let (old, mut db, mut replica) = in_use(Mode::LogBased);
    // From version 17, pg_upgrade refuses a slot that is not at the very end.
    if pg_cdc_tests::server_major() >= 17 {
        pause(&mut db);
        db.run("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots");
    }
    let new = old.upgraded();
    let mut db = new.connect();
    assert!(wait_for_stop(&mut db).contains("upgraded"));
    commit_each(&mut db, [103]);
    db.run(RECOVER_GAP);
    assert_goes_on(&mut db, &mut replica);
}

#[test]
fn p6_a_copy_in_the_same_cluster_reports_the_gap_and_leaves_the_slot_alone() {
    for is_parallel in [false, true] {
        let (cluster, mut db, mut replica) = in_use(Mode::LogBased);
        let mut copy = restore(&cluster, &cluster, is_parallel);
        assert_eq!(copy.rows(STATE), db.rows(STATE));
        assert!(wait_for_stop(&mut copy).contains("restored"));
        commit_each(&mut copy, [103]);
        replica.advance(&mut copy);
        assert_eq!(replica.count("t"), 102);
        copy.error("SELECT cdc_subscribe.extend_window('r')").assert_hint(RECOVER_GAP);
        copy.run(RECOVER_GAP);
        assert_goes_on(&mut copy, &mut replica);

        commit_each(&mut db, [104]);
        assert_eq!(captured(&mut db, "t_ct", "id"), ["I|101", "I|102", "I|104"]);
    }
}

#[test]
fn p6_the_predefined_set_is_restored_into_a_server_with_no_settings() {
    let (old, mut db) = start_with(Cluster::stock(), TABLE_T);
    skip_wal(&mut db, 20);
    db.publish("sync_set", "t");
    commit_each(&mut db, [1]);
    let new = Cluster::stock().start_empty();
    let mut copy = restore(&old, &new, false);
    copy.run("BEGIN; INSERT INTO t VALUES (-1); SELECT cdc_publish.purge(); ROLLBACK");
    commit_each(&mut copy, [2]);
    assert_eq!(
        copy.rows("SELECT id FROM t_ct ORDER BY cscn$; SELECT id FROM t_ct ORDER BY rsid$"),
        ["1", "2", "1", "2"]
    );
}

#[test]
fn ddl_between_a_restore_and_its_first_use_is_refused_or_marked() {
    let (old, mut db) = start(TABLE_T);
    Mode::Synchronous.capture(&mut db, &["t"]);
    let mut copy = restore(&old, &old, false);
    for ddl in [
        "ALTER TABLE t RENAME v TO w",
        "ALTER TABLE t RENAME TO u",
        "ALTER SCHEMA public RENAME TO p",
        "ALTER TABLE t ALTER v TYPE text USING 'x'",
        "DROP TABLE t",
        "DROP TABLE cdc$1_1",
    ] {
        copy.error(ddl).assert_hint(RESUME);
    }
    copy.run("ALTER TABLE t ADD w text");
    commit_each(&mut copy, [1]);
    assert_ne!(copy.count("t_ct WHERE operation$ = 'X'"), 0);
    copy.run("INSERT INTO t VALUES (2, 'a', 'b')");
    assert_eq!(copy.value("SELECT w FROM t_ct WHERE id = 2"), "b");
}

#[test]
fn p8_a_copy_from_a_template_reports_the_gap() {
    let cluster = Cluster::builder().start_empty();
    let mut db = cluster.create_database("original", "UTF8");
    db.run(TABLE_T);
    db.capture(SET, &["t"]);
    drop(db);
    cluster.connect_to(DATABASE, SUPERUSER).run("CREATE DATABASE copy TEMPLATE original");
    let mut copy = cluster.connect_to("copy", SUPERUSER);
    assert!(wait_for_stop(&mut copy).contains("copied"));
    commit_each(&mut copy, [1]);
    copy.run(RECOVER_GAP);
    assert_eq!(captured(&mut copy, "t_ct", "id"), ["T|NULL", "I|1"]);
}

#[test]
fn a_suspended_source_takes_no_change_that_capture_would_miss() {
    let (cluster, mut db) = start(TABLE_T);
    db.capture(SET, &["t"]);
    add_publisher(&cluster, "alice").error(SUSPEND).assert_code("42501");
    db.disable_set(SET);
    db.error(SUSPEND).assert_hint("enable_capture");
    db.enable_set(SET);
    commit_each(&mut db, [1]);
    db.run(SUSPEND);
    assert_eq!(db.count("pg_replication_slots"), 0);
    assert_eq!(db.value(&status("state")), "suspended");
    for change in [
        "DELETE FROM t",
        "TRUNCATE t",
        "ALTER TABLE t ADD n int",
        "DROP TABLE t",
        "SET session_replication_role = replica; DELETE FROM t",
        &create_table("other_ct", "t", ""),
    ] {
        db.error(change).assert_hint(RESUME);
    }
    db.run(RESUME);
    commit_each(&mut db, [2]);
    assert_eq!(captured(&mut db, "t_ct", "id"), ["I|1", "I|2"]);
    assert_eq!(db.count("pg_trigger WHERE tgrelid = 't'::regclass"), 0);
}

#[test]
fn the_first_call_after_a_restore_waits_for_its_slot() {
    for (preparation, call) in [(SUSPEND, RESUME), ("", MARK_GAP)] {
        let (cluster, mut db) = start(TABLE_T);
        db.capture(SET, &["t"]);
        db.run(preparation);
        let mut copy = restore(&cluster, &cluster, false);
        db.run("BEGIN; SELECT pg_current_xact_id()");
        copy.run_blocked(call, "is waiting for", move || db.run("COMMIT"));
        commit_each(&mut copy, [1]);
        assert_eq!(captured(&mut copy, "t_ct", "id").last().unwrap(), "I|1");
    }
}

fn triggers_that_were_switched_off_after_a_restore_leave_no_quiet_gap(mode: Mode) {
    let (cluster, mut db) = start(TABLE_T);
    mode.capture(&mut db, &["t"]);
    db.run(SUSPEND);
    let mut copy = restore(&cluster, &cluster, false);
    copy.run("ALTER TABLE t DISABLE TRIGGER ALL; INSERT INTO t VALUES (1); ALTER TABLE t ENABLE TRIGGER ALL");
    copy.run(RESUME);
    if mode == Mode::LogBased {
        copy.run(MARK_GAP);
    }
    copy.run("SET session_replication_role = replica; INSERT INTO t VALUES (2)");
    assert_eq!(captured(&mut copy, "t_ct", "id"), ["X|NULL", "I|2"]);
}

in_both_modes!(triggers_that_were_switched_off_after_a_restore_leave_no_quiet_gap);

#[test]
fn a_restore_of_the_schema_alone_is_reported_and_can_be_freed() {
    let (cluster, mut db) = start(TABLE_T);
    db.capture(SET, &["t"]);
    db.run(SUSPEND);
    db.run("CREATE DATABASE empty");
    cluster.run("pg_dump", &["--schema-only", "--file=schema.sql"]);
    cluster.psql(&["--dbname=empty", "--file=schema.sql"]);
    let mut copy = cluster.connect_to("empty", SUPERUSER);
    assert_eq!(copy.rows(HEALTH), ["critical|table t"]);
    copy.run(RESUME);
    commit_each(&mut copy, [1]);
    assert_eq!(copy.rows(HEALTH), [""; 0]);
}

#[test]
fn no_segment_is_dropped_under_a_dump_that_has_yet_to_lock_it() {
    let (cluster, mut db) = start_with(small_segments(), TABLE_T);
    db.capture(SET, &["t"]);
    commit_each(&mut db, 1..=200);
    db.wait_for_capture(SET);
    let mut dump = cluster.connect();
    dump.run("SET application_name = pg_dump");
    db.purge_set(SET);
    assert_eq!(db.count("t_ct"), 0);
    dump.run("BEGIN; LOCK TABLE cdc$1_1 IN ACCESS SHARE MODE");
}
