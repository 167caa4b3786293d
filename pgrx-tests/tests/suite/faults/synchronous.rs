//! Synchronous capture, on a server that does not preload the library or write logical WAL.

use pg_cdc_tests::{Cluster, ClusterBuilder, Session};

use super::fixture::{Mode, SET, TABLE_T, add_publisher, commit_each, next_window, start_with};
use super::replay::Replica;

/// Captures `t`, with the subscription `r`.
fn start_scene(server: ClusterBuilder) -> (Cluster, Session) {
    let (cluster, mut db) = start_with(server, TABLE_T);
    Mode::Synchronous.capture(&mut db, &["t"]);
    db.subscribe("r", SET, &["t"]);
    (cluster, db)
}

#[test]
fn sync_set_needs_no_setting_and_no_superuser() {
    let cluster = Cluster::stock().start();
    let mut db = add_publisher(&cluster, "publisher");
    db.run(TABLE_T);
    db.publish("sync_set", "t");
    db.subscribe("r", "sync_set", &["t"]);
    // A new session has yet to load the library.
    cluster.connect().run(
        "SET pg_cdc.context = 'early';
         INSERT INTO t VALUES (1, 'a'); UPDATE t SET v = 'b'; DELETE FROM t",
    );
    db.extend_window("r");
    assert_eq!(db.changes("r_t", "v"), ["I|a", "UU|a", "UN|b", "D|b"]);
    db.purge_window("r");
    db.run("SELECT cdc_publish.purge()");
    cluster.connect().run("TRUNCATE t");
    assert_eq!(db.changes("t_ct", "v"), ["T|NULL"]);
}

#[test]
fn a_late_commit_lands_in_the_next_window() {
    let (cluster, mut db) = start_scene(Cluster::stock());
    let mut late = cluster.connect();
    late.run("BEGIN; INSERT INTO t VALUES (1)");
    commit_each(&mut db, [2]);
    assert_eq!(next_window(&mut db, "r"), ["I|2"]);
    late.run("COMMIT");
    assert_eq!(db.changes("r_t", "id"), ["I|2"]);
    db.purge_window("r");
    assert_eq!(next_window(&mut db, "r"), ["I|1"]);
}

#[test]
fn a_prepared_transaction_holds_the_window_back() {
    let (cluster, mut db) = start_scene(Cluster::stock().setting("max_prepared_transactions", "1"));
    commit_each(&mut db, [1]);
    db.run("BEGIN; INSERT INTO t VALUES (2); PREPARE TRANSACTION 'p'");
    commit_each(&mut db, [3]);
    cluster.crash();
    let mut db = cluster.connect();
    db.extend_window("r");
    assert_eq!(db.changes("r_t", "id"), ["I|1"]);
    db.purge_window("r");
    db.purge_set(SET);
    db.run("COMMIT PREPARED 'p'");
    assert_eq!(next_window(&mut db, "r"), ["I|2", "I|3"]);
}

#[test]
fn a_subscribers_open_transaction_never_blocks_the_application() {
    let (cluster, mut db) = start_scene(Cluster::stock());
    let mut application = cluster.connect();
    commit_each(&mut application, [0]);
    db.run("BEGIN");
    assert_eq!(next_window(&mut db, "r"), ["I|0"]);
    db.purge_window("r");
    // Any wait for the subscriber's locks would end in an error.
    application.run("SET lock_timeout = '1s'");
    commit_each(&mut application, 1..=200);
    db.run("COMMIT");
    assert_eq!(next_window(&mut db, "r").len(), 200);
}

#[test]
fn a_repeatable_read_subscriber_leaves_later_commits_for_its_next_window() {
    let (cluster, mut db) = start_scene(Cluster::stock());
    let mut application = cluster.connect();
    commit_each(&mut application, [1]);
    db.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    commit_each(&mut application, [2]);
    db.extend_window("r");
    assert_eq!(db.changes("r_t", "id"), ["I|1"]);
    db.purge_window("r");
    db.run("COMMIT");
    assert_eq!(next_window(&mut db, "r"), ["I|2"]);
}

#[test]
fn a_subscriber_does_not_pass_its_own_uncommitted_changes() {
    let (_cluster, mut db) = start_scene(Cluster::stock());
    db.run("BEGIN; INSERT INTO t VALUES (1)");
    db.extend_window("r");
    assert_eq!(db.count("r_t"), 0);
    db.purge_window("r");
    db.run("COMMIT");
    assert_eq!(next_window(&mut db, "r"), ["I|1"]);
}

#[test]
fn changes_made_by_nested_triggers_replay_in_order() {
    // Triggers fire in the order of their names, so these come before and after capture's own.
    // The deferred one runs during the commit.
    let (_cluster, mut db) = start_with(
        Cluster::stock(),
        "CREATE TABLE t (id int PRIMARY KEY, n int, parent int REFERENCES t ON DELETE CASCADE);
         CREATE FUNCTION count_all() RETURNS trigger LANGUAGE plpgsql
             AS $$ BEGIN UPDATE t SET n = n + 1; RETURN NULL; END $$;
         CREATE FUNCTION put_back() RETURNS trigger LANGUAGE plpgsql
             AS $$ BEGIN INSERT INTO t VALUES (OLD.id, 0); RETURN NULL; END $$;
         CREATE TRIGGER \"!first\" AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION count_all();
         CREATE TRIGGER \"~last\" AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION count_all();
         CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON t INITIALLY DEFERRED
             FOR EACH ROW EXECUTE FUNCTION count_all();
         CREATE TRIGGER \"!again\" AFTER DELETE ON t FOR EACH ROW EXECUTE FUNCTION put_back()",
    );
    Mode::Synchronous.capture(&mut db, &["t"]);
    let mut replica = Replica::new(&mut db, "r", &["t"]);
    for statement in [
        "INSERT INTO t VALUES (1, 0, NULL)",
        "INSERT INTO t VALUES (2, 0, 1), (3, 0, 2), (4, 0, NULL)",
        "DELETE FROM t WHERE id = 4",
        "DELETE FROM t WHERE id = 2",
        "WITH gone AS (DELETE FROM t WHERE id = 1 RETURNING n) INSERT INTO t SELECT 5, n FROM gone",
    ] {
        db.run(statement);
        replica.assert_replays(&mut db);
    }
}
