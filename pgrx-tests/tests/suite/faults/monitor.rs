//! `cdc_monitor`, and what it says when the server runs out of something.

use pg_cdc_tests::{Cluster, Session, wait_until};

use super::fixture::{
    HEALTH, SET, TABLE_T, add_user, captured, commit_each, create_table, pause, skip_wal, start,
    start_with, status,
};

fn watcher(cluster: &Cluster) -> Session {
    let session = add_user(cluster, "watcher");
    cluster.connect().run("GRANT pg_monitor TO watcher");
    session
}

#[test]
fn a_healthy_set_has_figures_and_no_problem() {
    let (cluster, mut db) = start(TABLE_T);
    let mut watcher = watcher(&cluster);
    db.capture(SET, &["t"]);
    db.subscribe("sub", SET, &["t"]);
    commit_each(&mut db, 1..=20);
    db.wait_for_capture(SET);
    watcher.wait_for_value(
        &status("state, lag_seconds < 5, changes_per_second > 0, wal_held_bytes > 0"),
        "capturing|t|t|t",
    );
    watcher.wait_for_value(
        "SELECT estimated_rows, size_bytes > 20000 FROM cdc_monitor.change_tables",
        "20|t",
    );
    let backlog = "SELECT state, backlog_rows, backlog_since <= now(), last_used <= now() FROM cdc_monitor.subscriptions";
    assert_eq!(watcher.value(backlog), "active|20|t|t");
    db.extend_window("sub");
    db.purge_window("sub");
    assert_eq!(watcher.value(backlog), "active|0|NULL|t");
    assert_eq!(watcher.rows(HEALTH), [""; 0]);
    let activity = "SELECT backend_type, query FROM pg_stat_activity JOIN cdc_monitor.change_sets ON pid = worker_pid";
    assert_eq!(watcher.value(activity), "pg_cdc capture|capturing change set s");

    let mut stranger = add_user(&cluster, "stranger");
    assert_eq!(
        stranger.count("cdc_monitor.subscriptions") + stranger.count("cdc_monitor.change_tables"),
        0
    );
    assert_eq!(
        stranger.value("SELECT cdc_internal.backlog_rows('sub'), cdc_internal.table_size(1), cdc_internal.worker_status(2)"), "NULL|NULL|NULL");
}

#[test]
fn each_problem_is_a_row_with_its_fix() {
    let (cluster, mut db) = start(TABLE_T);
    let mut watcher = watcher(&cluster);
    db.capture(SET, &["t"]);
    db.subscribe("sub", SET, &["t"]);
    let mut assert_fixed = |db: &mut Session, arguments: &str, object: &str| {
        let check =
            format!("FROM cdc_monitor.health_check({arguments}) WHERE object LIKE '{object}%'");
        watcher.wait_for_value(&format!("SELECT count(*) {check}"), "1");
        db.run(&watcher.value(&format!("SELECT substring(fix FROM 'SELECT .*') {check}")));
    };
    db.run("TRUNCATE t");
    assert_fixed(&mut db, "", "subscription sub");
    pause(&mut db);
    commit_each(&mut db, [1]);
    assert_fixed(&mut db, "max_lag => '0.2 s'", "change set s");
    let mut idler = cluster.connect();
    idler.run("BEGIN; INSERT INTO t VALUES (2)");
    db.wait_for_capture(SET);
    assert_fixed(&mut db, "max_transaction_age => '1 s'", "transaction");
    assert_fixed(&mut db, "max_idle => '0 s'", "subscription sub");
    db.wait_for_value("SELECT count(*) FROM cdc_monitor.health_check('5 s', '0 s', '1 s')", "0");
}

#[test]
fn the_monitor_waits_for_no_lock_and_works_on_a_standby() {
    let (cluster, mut db) = start(TABLE_T);
    db.capture(SET, &["t"]);
    db.subscribe("sub", SET, &["t"]);
    let standby = cluster.standby();
    let all = format!(
        "TABLE cdc_monitor.change_sets; TABLE cdc_monitor.change_tables; TABLE cdc_monitor.subscriptions; {HEALTH}"
    );
    assert_eq!(standby.connect().rows(&all).len(), 4);
    db.run("BEGIN; LOCK t_ct");
    assert_eq!(cluster.connect().rows(&format!("SET lock_timeout = '1s'; {all}")).len(), 4);
}

#[test]
fn the_exporters_queries_give_the_columns_that_they_declare() {
    let (cluster, mut db) = start(TABLE_T);
    db.capture(SET, &["t"]);
    db.subscribe("sub", SET, &["t"]);
    let mut watcher = watcher(&cluster);
    let entries: Vec<_> =
        include_str!("../../../../docs/prometheus.yaml").split("  query: |\n").skip(1).collect();
    assert_eq!(entries.len(), 5);
    for entry in entries {
        let (query, metrics) = entry.split_once("  metrics:\n").unwrap();
        let declared: Vec<_> = metrics
            .lines()
            .filter_map(|line| line.strip_prefix("    - ")?.split(':').next())
            .collect();
        let rows = watcher.query(query);
        assert_eq!(
            rows[0].columns().iter().map(|column| column.name()).collect::<Vec<_>>(),
            declared
        );
    }
}

/// Captures a change that commits while the server has `setting` at a value that does not do.
fn assert_lack_is_named(setting: &str, value: &str) {
    let (cluster, mut db) = start(TABLE_T);
    db.capture(SET, &["t"]);
    db.run(&format!("ALTER SYSTEM SET {setting} = {value}"));
    cluster.restart();
    let mut db = cluster.connect();
    commit_each(&mut db, [1]);
    db.wait_for_value(
        &status(&format!("state, remedy LIKE '%ALTER SYSTEM SET {setting}%'")),
        "retrying|t",
    );
    assert_eq!(db.rows(HEALTH), ["warning|change set s"]);
    db.run(&format!("ALTER SYSTEM RESET {setting}"));
    cluster.restart();
    assert_eq!(captured(&mut cluster.connect(), "t_ct", "id"), ["I|1"]);
}

#[test]
fn p9_no_free_worker() {
    // The server's own launcher takes one, ours another, and then comes the supervisor.
    assert_lack_is_named("max_worker_processes", "2");
    assert_lack_is_named("max_worker_processes", "3");
}

#[test]
fn p9_the_library_is_no_longer_preloaded_or_allowed() {
    assert_lack_is_named("shared_preload_libraries", "'plpgsql'");
    if Cluster::stock()
        .start_empty()
        .connect()
        .count("pg_settings WHERE name = 'output_plugin_libraries'")
        == 1
    {
        assert_lack_is_named("output_plugin_libraries", "'pgoutput'");
    }
}

#[test]
fn p9_no_free_slot() {
    let (cluster, mut db) =
        start_with(Cluster::builder().setting("max_replication_slots", "1"), TABLE_T);
    let mut rival = cluster.connect();
    db.create_set(SET);
    db.enable_set(SET);
    // The slot is taken after the call has checked for it.
    db.run(&format!("BEGIN; {}", create_table("t_ct", "t", "")));
    rival.run("SELECT pg_create_physical_replication_slot('rival')");
    db.run("COMMIT");
    assert!(db.warnings().iter().any(|warning| warning.mentions("has not started")));
    db.wait_for_value(&status("state, remedy LIKE '%max_replication_slots%'"), "retrying|t");
    rival.run("SELECT pg_drop_replication_slot('rival')");
    db.wait_for_capture(SET);
    commit_each(&mut db, [1]);
    assert_eq!(captured(&mut db, "t_ct", "id"), ["I|1"]);

    db.create_set("second");
    db.error("SELECT cdc_publish.create_change_table('public', 'u_ct', 'second', 'public', 't')")
        .assert_hint("max_replication_slots");
}

#[test]
fn p1_the_slot_lets_go_although_the_server_keeps_crashing() {
    let (cluster, mut db) = start(TABLE_T);
    db.capture(SET, &["t"]);
    let start = db.value("SELECT pg_current_wal_lsn()");
    wait_until("the slot to let go", || {
        let mut db = cluster.connect();
        skip_wal(&mut db, 3);
        commit_each(&mut db, [rand::random()]);
        db.wait_for_capture(SET);
        let has_moved =
            db.value(&format!("SELECT restart_lsn > '{start}' FROM pg_replication_slots")) == "t";
        cluster.crash();
        has_moved
    });
}

#[test]
fn one_tables_dropped_column_is_not_taken_for_anothers() {
    let (_cluster, mut db) =
        start("CREATE TABLE t (x int, id int); ALTER TABLE t DROP x; CREATE TABLE u (id int)");
    db.capture(SET, &["t", "u"]);
    assert_eq!(db.rows(HEALTH), [""; 0]);
}

/// Past that cost the server compiles a query first, which takes seconds.
#[test]
fn no_view_is_costly_enough_for_jit() {
    let (_cluster, mut db) =
        super::fixture::start("CREATE EXTENSION pg_cdc_streams; CREATE EXTENSION pg_cdc_mssql");
    let views = "SELECT format('%I.%I', schemaname, viewname) FROM pg_views WHERE schemaname IN ('cdc_dictionary', 'cdc_monitor', 'sys')";
    for view in db.rows(views) {
        let plan = pg_cdc_tests::literal(&db.value(&format!("EXPLAIN (FORMAT JSON) TABLE {view}")));
        let is_cheap = format!(
            "SELECT ({plan}::json #>> '{{0,Plan,Total Cost}}')::float8 < current_setting('jit_above_cost')::float8"
        );
        assert_eq!(db.value(&is_cheap), "t", "{view}");
    }
}
