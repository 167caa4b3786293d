//! Capture beside what else goes on in a database: other triggers, settings, and sessions.

use std::thread;

use pg_cdc_tests::Cluster;

use super::fixture::{
    Mode, SET, TABLE_T, add_publisher, add_user, captured, commit_each, create_table, next_window,
    recover, segments, small_segments, start, start_with, wait_for_stop,
};
use super::partitions::PARTITIONED_T;

in_both_modes!(
    v10_every_table_of_a_truncating_transaction_is_named,
    v10_users_truncate_triggers_keep_their_side_of_the_marker,
    a5_a_detach_that_does_nothing_reports_nothing,
    drops_in_the_replica_role_leave_nothing_behind,
    a_users_event_trigger_does_not_get_in_the_way,
    a_segment_that_cannot_be_made_stops_nothing,
    partitions_can_be_made_in_two_branches_at_once,
    a_purge_inside_a_block_does_not_hold_writers_up,
    a_subscribers_own_view_does_not_hold_the_publisher_up,
    drop_owned_takes_the_roles_subscriptions,
    rows_that_could_not_fit_are_refused_at_the_start,
);

fn v10_every_table_of_a_truncating_transaction_is_named(mode: Mode) {
    let (_cluster, mut db) = start(&format!("{TABLE_T}; CREATE TABLE u (id int REFERENCES t)"));
    mode.capture(&mut db, &["t", "u"]);
    db.subscribe("r", SET, &["t", "u"]);
    db.run("INSERT INTO t VALUES (1); TRUNCATE t CASCADE; INSERT INTO t VALUES (2)");
    db.wait_for_capture(SET);
    let rsid = db.value("SELECT rsid$ FROM t_ct WHERE operation$ = 'T'");
    db.error("SELECT cdc_subscribe.extend_window('r')")
        .assert_hint("public.t_ct, and skip its rows before the T row")
        .assert_hint("public.u_ct")
        .assert_mentions(&format!("rsid$ {rsid}"));
}

fn v10_users_truncate_triggers_keep_their_side_of_the_marker(mode: Mode) {
    let (_cluster, mut db) = start(&format!(
        "{TABLE_T};
         CREATE FUNCTION add() RETURNS trigger LANGUAGE plpgsql
             AS $$ BEGIN INSERT INTO t VALUES (TG_ARGV[0]::int); RETURN NULL; END $$;
         CREATE TRIGGER z BEFORE TRUNCATE ON t EXECUTE FUNCTION add(1);
         CREATE TRIGGER a AFTER TRUNCATE ON t EXECUTE FUNCTION add(2)"
    ));
    mode.capture(&mut db, &["t"]);
    db.run("SELECT cdc_internal.capture_truncations(); TRUNCATE t");
    assert_eq!(captured(&mut db, "t_ct", "id"), ["I|1", "T|NULL", "I|2"]);
}

fn a5_a_detach_that_does_nothing_reports_nothing(mode: Mode) {
    let (cluster, mut db) = start(PARTITIONED_T);
    mode.capture(&mut db, &["t"]);
    add_user(&cluster, "guest")
        .run("ALTER TABLE IF EXISTS missing DETACH PARTITION low CONCURRENTLY");
    db.run("INSERT INTO t VALUES (1)");
    assert_eq!(captured(&mut db, "t_ct", "id"), ["I|1"]);
}

#[test]
fn a5_nobody_can_imitate_our_triggers() {
    let (cluster, mut db) = start("SELECT");
    let mut owner = add_user(&cluster, "owner");
    owner.run(TABLE_T);
    Mode::Synchronous.capture(&mut db, &["t"]);
    for statement in [
        "CREATE OR REPLACE TRIGGER cdc$update AFTER UPDATE OF id ON t FOR EACH ROW WHEN (false)
         EXECUTE FUNCTION cdc_internal.on_trigger()",
        "CREATE TRIGGER x AFTER INSERT ON t FOR EACH ROW WHEN (cdc_internal.capture_row(NEW.tableoid, NULL, ROW(9, '')::t))
         EXECUTE FUNCTION suppress_redundant_updates_trigger()",
    ] {
        owner.error(statement).assert_code("42501");
    }
}

#[test]
fn a2_a_change_tables_constraint_shows_the_writer_no_values() {
    let (cluster, mut db) =
        start("CREATE TABLE t (salary int, note text); INSERT INTO t VALUES (123456)");
    Mode::Synchronous.capture(&mut db, &["t"]);
    let mut clerk = add_user(&cluster, "clerk");
    db.run("ALTER TABLE t_ct ADD CHECK (note <> 'z'); GRANT UPDATE (note) ON t TO clerk");
    assert!(!clerk.error("UPDATE t SET note = 'z'").assert_code("23514").mentions("123456"));
}

fn drops_in_the_replica_role_leave_nothing_behind(mode: Mode) {
    let (_cluster, mut db) = start(TABLE_T);
    mode.capture(&mut db, &["t"]);
    db.subscribe("r", SET, &["t"]);
    db.run("ALTER TABLE t RENAME TO u; TRUNCATE u");
    db.wait_for_capture(SET);
    db.run(
        "SET session_replication_role = replica;
         SELECT cdc_subscribe.drop_subscription('r');
         SELECT cdc_publish.drop_change_table('public', 't_ct');
         SELECT cdc_publish.drop_change_set('s')",
    );
    let catalog = "pg_class WHERE relnamespace = 'cdc_internal'::regnamespace AND relkind = 'r'";
    for table in db.rows(&format!("SELECT relname FROM {catalog} AND relname <> 'change_source'")) {
        let predefined =
            i64::from(["change_set", "home", "progress", "secret"].contains(&table.as_str()));
        assert_eq!(db.count(&format!("cdc_internal.{table}")), predefined, "{table}");
    }
}

fn a_users_event_trigger_does_not_get_in_the_way(mode: Mode) {
    let (_cluster, mut db) = start_with(
        small_segments(),
        &format!(
            "{PARTITIONED_T}
             CREATE TABLE ddl_log (tag text);
             CREATE FUNCTION audit() RETURNS event_trigger LANGUAGE plpgsql
                 AS $$ BEGIN INSERT INTO ddl_log VALUES (TG_TAG); END $$;
             CREATE EVENT TRIGGER audit ON ddl_command_end EXECUTE FUNCTION audit()"
        ),
    );
    mode.capture(&mut db, &["t"]);
    db.run("CREATE TABLE rest PARTITION OF t DEFAULT");
    commit_each(&mut db, 0..100);
    db.wait_for_value(&format!("SELECT count(*) > 1 FROM {}", segments("t_ct")), "t");
    assert_eq!(db.rows("TABLE ddl_log"), ["CREATE TABLE"]);
}

fn a_segment_that_cannot_be_made_stops_nothing(mode: Mode) {
    let cluster = small_segments().start();
    let mut publisher = add_publisher(&cluster, "publisher");
    publisher.run(TABLE_T);
    mode.capture(&mut publisher, &["t"]);
    cluster.connect().run("REVOKE CREATE ON SCHEMA public FROM publisher");
    commit_each(&mut publisher, 0..100);
    pg_cdc_tests::wait_until("a warning", || cluster.log().contains("starting a segment"));
    commit_each(&mut publisher, [100]);
    assert_eq!(captured(&mut publisher, "t_ct", "id").len(), 101);
}

fn partitions_can_be_made_in_two_branches_at_once(mode: Mode) {
    let (cluster, mut db) = start(
        "CREATE TABLE t (branch int, id int) PARTITION BY LIST (branch);
         CREATE TABLE t0 PARTITION OF t FOR VALUES IN (0) PARTITION BY LIST (id);
         CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1) PARTITION BY LIST (id)",
    );
    mode.capture(&mut db, &["t"]);
    thread::scope(|scope| {
        for branch in 0..2 {
            let mut db = cluster.connect();
            scope.spawn(move || {
                for id in 0..100 {
                    db.run(&format!(
                        "CREATE TABLE t{branch}_{id} PARTITION OF t{branch} FOR VALUES IN ({id})"
                    ));
                }
            });
        }
    });
    db.run("INSERT INTO t SELECT n % 2, n / 2 FROM generate_series(0, 199) n; DELETE FROM t");
    assert_eq!(captured(&mut db, "t_ct", "id").len(), 400);
}

fn a_purge_inside_a_block_does_not_hold_writers_up(mode: Mode) {
    let (cluster, mut db) = start(TABLE_T);
    mode.capture(&mut db, &["t"]);
    db.run("INSERT INTO t SELECT n, repeat('x', 1000) FROM generate_series(1, 2000) n; SELECT pg_advisory_lock(1)");
    db.wait_for_capture(SET);
    let mut purger = cluster.connect();
    thread::scope(|scope| {
        let mut db = db;
        scope.spawn(|| {
            purger
                .run("DO $$ BEGIN PERFORM cdc_publish.purge(); PERFORM pg_advisory_lock(1); END $$")
        });
        db.wait_for_value(
            "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted",
            "1",
        );
        db.run("SET lock_timeout = '10s'; INSERT INTO t VALUES (0)");
        db.wait_for_capture(SET);
    });
    assert_eq!(purger.rows("SELECT id FROM t_ct"), ["0"]);
}

fn a_subscribers_own_view_does_not_hold_the_publisher_up(mode: Mode) {
    let (_cluster, mut db) = start(TABLE_T);
    mode.capture(&mut db, &["t"]);
    for name in ["a", "b"] {
        db.subscribe(name, SET, &["t"]);
        db.run(&format!("CREATE VIEW {name}_own AS TABLE {name}_t"));
    }
    db.error("SELECT cdc_subscribe.drop_subscription('a')").assert_code("2BP01");
    db.run("SELECT cdc_publish.drop_subscription('a'); SELECT cdc_publish.drop_change_table('public', 't_ct', 'Y')");
    assert_eq!(db.count("pg_views WHERE schemaname = 'public'"), 0);
}

fn drop_owned_takes_the_roles_subscriptions(mode: Mode) {
    let (cluster, mut db) = start(TABLE_T);
    mode.capture(&mut db, &["t"]);
    let mut leaver = add_user(&cluster, "leaver");
    db.run("GRANT SELECT ON t_ct TO leaver");
    leaver.subscribe("r", SET, &["t"]);
    db.run("DROP OWNED BY leaver");
    assert_eq!(db.count("cdc_dictionary.dba_subscriptions"), 0);
}

fn rows_that_could_not_fit_are_refused_at_the_start(mode: Mode) {
    let columns =
        |count| (0..count).map(|n| format!("c{n} bigint DEFAULT 1")).collect::<Vec<_>>().join(", ");
    let (_cluster, mut db) =
        start(&format!("CREATE TABLE t ({}); CREATE TABLE wide ({})", columns(990), columns(1014)));
    mode.capture(&mut db, &["t"]);
    db.error(&create_table("wide_ct", "wide", "")).assert_code("54000");
    db.run("INSERT INTO t (c0) VALUES (NULL)");
    assert_eq!(captured(&mut db, "t_ct", "c989"), ["I|1"]);
}

#[test]
fn an_identity_index_is_restored_if_it_can_be() {
    for (meanwhile, identity) in [
        ("REINDEX TABLE CONCURRENTLY t", "i"),
        ("ALTER INDEX t_id RENAME TO other", "i"),
        ("ALTER TABLE t ALTER id DROP NOT NULL", "f"),
    ] {
        let (_cluster, mut db) = start(
            "CREATE TABLE t (id int NOT NULL); CREATE UNIQUE INDEX t_id ON t (id); ALTER TABLE t REPLICA IDENTITY USING INDEX t_id",
        );
        Mode::LogBased.capture(&mut db, &["t"]);
        db.run(meanwhile);
        db.run("SELECT cdc_publish.drop_change_table('public', 't_ct')");
        assert_eq!(
            db.value("SELECT relreplident FROM pg_class WHERE relname = 't'"),
            identity,
            "{meanwhile}"
        );
    }
}

#[test]
fn the_applications_commit_succeeds_whatever_state_it_is_in() {
    let (cluster, mut db) = start(TABLE_T);
    let mut application = cluster.connect();
    application.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    Mode::Synchronous.capture(&mut db, &["t"]);
    application.run("TRUNCATE t; COMMIT");
    application.run("BEGIN; TRUNCATE t; SET TRANSACTION READ ONLY; COMMIT");
    application
        .run("BEGIN; SET LOCAL temp_file_limit = '1MB'; INSERT INTO t VALUES (0); SAVEPOINT a");
    application
        .error("INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, 100000) n")
        .assert_code("53400");
    application.run("ROLLBACK TO a; COMMIT");
    assert_eq!(captured(&mut db, "t_ct", "id"), ["T|NULL", "T|NULL", "I|0"]);
}

#[test]
fn the_code_around_a_ddl_statement_stays_out_of_the_history() {
    let (cluster, mut db) = start_with(Cluster::stock(), TABLE_T);
    Mode::Synchronous.capture(&mut db, &["t"]);
    cluster.connect().run("DO $$ BEGIN PERFORM 'secret'; ALTER TABLE t ADD n int; END $$");
    assert_eq!(db.rows("SELECT statement FROM cdc_monitor.ddl_history"), ["Alter Table"]);
}

#[test]
fn a_stop_shows_where_oracle_shows_it() {
    let (_cluster, mut db) = start(TABLE_T);
    Mode::LogBased.create_set(&mut db, SET, ", stop_on_ddl => 'Y'");
    db.publish(SET, "t");
    db.subscribe("r", SET, &["t"]);
    db.run("ALTER TABLE t ADD n int; INSERT INTO t VALUES (1)");
    wait_for_stop(&mut db);
    let cscn = db.value(
        "SELECT source_commit_scn FROM cdc_dictionary.dba_apply_error WHERE apply_name = 'CDC$A_S'",
    );
    recover(&mut db, 'Y');
    next_window(&mut db, "r");
    assert_eq!(db.value("SELECT cscn$ FROM r_t"), cscn);
    assert_eq!(db.count("cdc_dictionary.dba_apply_error"), 0);
}
