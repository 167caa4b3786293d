//! The programs in `examples/` do what they say.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use pg_cdc_tests::{Cluster, Session, wait_until};

use super::fixture::{TABLE_T, start};

/// Copies an example to where the server's user can read it, and returns the copy's path.
fn install(cluster: &Cluster, name: &str) -> String {
    let copy = cluster.directory().join(name);
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples");
    fs::write(&copy, fs::read(examples.join(name)).expect("read an example")).expect("copy it");
    copy.display().to_string()
}

fn start_script(name: &str) -> (Cluster, Session) {
    let cluster = Cluster::builder().start_empty();
    cluster.psql(&["--file", &install(&cluster, name)]);
    let db = cluster.connect();
    (cluster, db)
}

fn start_tracking() -> (Cluster, Session) {
    let (cluster, mut db) = start(&format!("{TABLE_T}; CREATE TABLE u (n numeric)"));
    db.run("SELECT cdc_publish.track('w', 't', 'u')");
    (cluster, db)
}

#[test]
fn the_warehouse_example_keeps_a_mirror_and_a_history() {
    let (_cluster, mut db) = start_script("warehouse.sql");
    for table in ["customers", "orders"] {
        db.assert_same_rows(&format!("TABLE shop.{table}"), &format!("TABLE mirror.{table}"));
    }
    assert_eq!(
        db.rows("SELECT city, valid_to$ IS NULL FROM history.customers WHERE id = 1 ORDER BY valid_from$"),
        ["London|f", "Paris|t"]
    );
}

#[test]
fn the_audit_example_says_who_changed_what() {
    let (_cluster, mut db) = start_script("audit_trail.sql");
    assert_eq!(
        db.rows("SELECT login, end_user, action, id, old_balance, new_balance FROM audit.trail ORDER BY position"),
        [
            "postgres|ada|insert|1|NULL|100.00",
            "postgres|grace|update|1|100.00|70.00",
            "postgres|alan|delete|1|70.00|NULL",
        ]
    );
}

fn export(cluster: &Cluster) -> Command {
    let psql = cluster.command("psql");
    let programs = Path::new(psql.get_program()).with_file_name("");
    let mut command = cluster.command("/bin/bash");
    command.env("PATH", format!("{}:/usr/bin:/bin", programs.display()));
    command.args([&install(cluster, "export.sh"), "w", "out", "w_t", "w_u"]);
    command
}

/// The last field of each line of each exported file, in the order of the files' names.
fn exported(cluster: &Cluster) -> Vec<String> {
    let entries = fs::read_dir(cluster.directory().join("out")).expect("list the files");
    let mut paths: Vec<_> = entries.map(|entry| entry.expect("a file").path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "csv"));
    paths.sort();
    let read = |path| {
        let text = fs::read_to_string(path).expect("read a file");
        text.lines().filter_map(|line| line.rsplit(',').next()).collect::<Vec<_>>().join(" ")
    };
    paths.iter().map(read).collect()
}

#[test]
fn the_export_example_writes_each_change_once() {
    let (cluster, mut db) = start_tracking();
    let succeeds = || export(&cluster).status().expect("run export.sh").success();
    db.run("INSERT INTO t VALUES (1, 'a'), (2, 'b'); INSERT INTO u VALUES (7)");
    db.wait_for_capture("w");

    // This run fails before it has a file.
    db.run("ALTER VIEW w_u RENAME TO away");
    assert!(!succeeds());
    db.run("ALTER VIEW away RENAME TO w_u");
    // And this one between its files and its purge.
    db.run("ALTER FUNCTION cdc_subscribe.purge_window RENAME TO away");
    assert!(!succeeds());
    db.run("ALTER FUNCTION cdc_subscribe.away RENAME TO purge_window");
    assert_eq!(exported(&cluster), ["v a b", "n 7"]);

    db.run("INSERT INTO t VALUES (3, 'c')");
    db.wait_for_capture("w");
    assert!(succeeds());
    assert_eq!(exported(&cluster), ["v a b", "n 7"]);
    for _ in 0..2 {
        assert!(succeeds());
        assert_eq!(exported(&cluster), ["v a b", "v c", "n 7"]);
        assert_eq!(db.count("w_t"), 0);
    }
}

#[test]
fn the_consumer_example_prints_the_backlog_and_then_listens() {
    let (cluster, mut db) = start_tracking();
    db.run("INSERT INTO t VALUES (1, 'a')");
    db.wait_for_capture("w");
    let mut consumer = cluster
        .command("/usr/bin/python3")
        .args([&install(&cluster, "consumer.py"), "w", "--stop-after", "3"])
        .stdout(Stdio::piped())
        .spawn()
        .expect("run consumer.py");
    let mut has_ended = || consumer.try_wait().expect("poll the consumer").is_some();
    wait_until("the consumer to take the backlog", || {
        assert!(!has_ended(), "the consumer ended early");
        db.int("SELECT backlog_rows FROM cdc_monitor.subscriptions") == 0
    });
    db.run("UPDATE t SET v = 'b'; INSERT INTO u VALUES (0.12345678901234567890123)");
    wait_until("the consumer to end", has_ended);

    let output = consumer.wait_with_output().expect("read the events");
    assert!(output.status.success());
    let fields = "SELECT concat_ws('|', e->>'op', e->'after'->>'v', e->'after'->>'n')
                  FROM CAST($1::text AS jsonb) AS e";
    let events = String::from_utf8(output.stdout).expect("text");
    let events = events.lines().map(|event| db.client().query_one(fields, &[&event]));
    let events: Vec<String> = events.map(|row| row.expect("a JSON event").get(0)).collect();
    assert_eq!(events, ["c|a", "u|b", "c|0.12345678901234567890123"]);
    assert_eq!(db.int("SELECT backlog_rows FROM cdc_monitor.subscriptions"), 0);
}
