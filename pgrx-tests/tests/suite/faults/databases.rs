//! Statements on a whole database, or on the whole extension, while capture is running.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};

use pg_cdc_tests::{Cluster, DATABASE, SUPERUSER, Session};

use super::fixture::{Mode, SET, TABLE_T, add_publisher, captured, commit_each};
use super::remote::Pair;
use crate::scene::{SLOTS, WORKERS};

/// A cluster whose database `shop` has captured row 1, and a session in another database.
fn capturing_shop() -> (Cluster, Session) {
    let cluster = Cluster::builder().start_empty();
    capture_first_row(&mut cluster.create_database("shop", "UTF8"));
    let admin = cluster.connect();
    (cluster, admin)
}

fn capture_first_row(db: &mut Session) {
    db.run(TABLE_T);
    Mode::LogBased.capture(db, &["t"]);
    commit_each(db, [1]);
    db.wait_for_capture(SET);
}

#[track_caller]
fn assert_goes_on(cluster: &Cluster, database: &str) {
    let mut db = cluster.connect_to(database, SUPERUSER);
    commit_each(&mut db, [2]);
    assert_eq!(captured(&mut db, "t_ct", "id"), ["I|1", "I|2"]);
}

fn worker(db: &mut Session) -> String {
    db.value(&format!("SELECT pid FROM {WORKERS}"))
}

#[track_caller]
fn assert_nothing_is_left(db: &mut Session) {
    assert_eq!(db.int(SLOTS), 0);
    db.wait_for_value(&format!("SELECT count(*) FROM {WORKERS}"), "0");
}

#[test]
fn p8_a_capturing_database_can_be_dropped() {
    let (_cluster, mut admin) = capturing_shop();
    admin.run("CREATE ROLE keeper; ALTER DATABASE shop OWNER TO keeper; SET ROLE keeper");
    admin.run("DROP DATABASE shop");
    admin.run("RESET ROLE");
    assert_nothing_is_left(&mut admin);
    admin.run("DROP DATABASE IF EXISTS shop");
}

#[test]
fn p8_a_capturing_database_can_be_renamed() {
    let (cluster, mut admin) = capturing_shop();
    admin.run("ALTER DATABASE shop RENAME TO store");
    assert_goes_on(&cluster, "store");
}

/// Creates a tablespace, and returns the statement that moves `shop` there.
fn prepare_move(cluster: &Cluster) -> &'static str {
    let location = cluster.directory().join("space");
    fs::create_dir(&location).unwrap();
    chown(&location, Some(cluster.directory().metadata().unwrap().uid()), None).unwrap();
    cluster.connect().run(&format!("CREATE TABLESPACE space LOCATION '{}'", location.display()));
    "ALTER DATABASE shop SET TABLESPACE space"
}

#[test]
fn p8_a_capturing_database_can_be_moved_with_a_backlog() {
    let (cluster, mut admin) = capturing_shop();
    let statement = prepare_move(&cluster);
    let mut db = cluster.connect_to("shop", SUPERUSER);
    db.run("CREATE TABLE u (id int); CREATE TABLE uncaptured (id int)");
    db.capture("other", &["u"]);
    db.wait_for_capture("other");
    db.run("INSERT INTO u SELECT generate_series(1, 20000); ALTER TABLE u ADD n int");
    db.run("INSERT INTO uncaptured VALUES (1)");
    drop(db);
    admin.run(statement);
    assert_goes_on(&cluster, "shop");
    let mut db = cluster.connect_to("shop", SUPERUSER);
    db.wait_for_capture("other");
    assert_eq!(db.count("u_ct"), 20000);
}

#[test]
fn p8_a_move_that_would_lose_a_disabled_sets_changes_is_refused() {
    let (cluster, mut admin) = capturing_shop();
    cluster.connect_to("shop", SUPERUSER).disable_set(SET);
    admin.wait_for_value(&format!("SELECT count(*) FROM {WORKERS}"), "0");
    admin.error(prepare_move(&cluster)).assert_code("55006").assert_hint("Enable");
    cluster.connect_to("shop", SUPERUSER).enable_set(SET);
    assert_goes_on(&cluster, "shop");
}

#[test]
fn p8_a_capturing_database_can_be_copied() {
    let (cluster, mut admin) = capturing_shop();
    admin.run("CREATE DATABASE copy TEMPLATE shop");
    cluster.connect_to("shop", SUPERUSER).run("CREATE DATABASE from_within TEMPLATE shop");
    assert_goes_on(&cluster, "shop");
}

#[test]
fn p8_capture_resumes_after_a_statement_that_fails() {
    let (cluster, mut admin) = capturing_shop();
    admin.error("ALTER DATABASE shop RENAME TO postgres").assert_code("42P04");
    assert_goes_on(&cluster, "shop");
}

#[test]
fn p8_a_locked_database_holds_up_no_other() {
    let (cluster, mut admin) = capturing_shop();
    let mut other = cluster.create_database("other", "UTF8");
    capture_first_row(&mut other);
    other.disable_set(SET);
    other.wait_for_value(&format!("SELECT count(*) FROM {WORKERS}"), "1");
    admin.run("BEGIN; ALTER DATABASE shop RENAME TO store");
    other.enable_set(SET);
    assert_goes_on(&cluster, "other");
    admin.run("ROLLBACK");
    assert_goes_on(&cluster, "shop");
}

#[test]
fn p8_dropping_another_database_disturbs_no_worker() {
    let (cluster, mut admin) = capturing_shop();
    let before = worker(&mut admin);
    admin.run("CREATE DATABASE other");
    admin.run("DROP DATABASE other");
    assert_goes_on(&cluster, "shop");
    assert_eq!(worker(&mut admin), before);
}

#[test]
fn p8_a_statement_that_is_not_allowed_disturbs_no_worker() {
    const RENAME: &str = "ALTER DATABASE shop RENAME TO store";
    const MOVE: &str = "ALTER DATABASE shop SET TABLESPACE pg_default";
    const COPY: &str = "CREATE DATABASE copy TEMPLATE shop";
    let (cluster, mut admin) = capturing_shop();
    let before = worker(&mut admin);
    admin.run(
        "CREATE USER stranger CREATEDB; CREATE USER keeper; ALTER DATABASE shop OWNER TO keeper",
    );
    for sql in ["DROP DATABASE shop", RENAME, MOVE, COPY] {
        cluster.connect_as("stranger").error(sql).assert_code("42501");
    }
    for sql in [RENAME, MOVE, COPY] {
        cluster.connect_as("keeper").error(sql).assert_code("42501");
    }
    cluster.connect().error("BEGIN; DROP DATABASE shop").assert_code("25001");
    cluster.connect_to("shop", SUPERUSER).error("DROP DATABASE shop").assert_code("55006");
    assert_goes_on(&cluster, "shop");
    assert_eq!(worker(&mut admin), before);
}

#[test]
fn p8_a_database_with_a_slot_at_a_source_is_not_dropped() {
    let mut pair = Pair::start(TABLE_T);
    pair.capture(&["t"]);
    pair.db.wait_for_capture(SET);
    let before = worker(&mut pair.db);
    let mut admin = pair.staging.connect_to("template1", SUPERUSER);
    let drop = format!("DROP DATABASE {DATABASE} (FORCE)");
    admin.error(&drop).assert_code("55006").assert_hint("drop_change_table");
    assert_eq!(worker(&mut pair.db), before);

    pair.db.run("SELECT cdc_publish.drop_change_table('public', 't_ct', 'Y')");
    pair.source.wait_for_value(SLOTS, "0");
    assert_nothing_is_left(&mut admin);
    admin.run(&drop);
}

#[test]
fn p8_drop_extension_leaves_no_slot_and_no_worker() {
    let cluster = Cluster::with_cdc();
    let mut db = cluster.connect();
    capture_first_row(&mut db);
    db.run("DROP EXTENSION pg_cdc CASCADE");
    assert_nothing_is_left(&mut db);
    commit_each(&mut db, [2]);
}

#[test]
fn p8_drop_owned_by_a_publisher_leaves_no_slot_and_no_worker() {
    let cluster = Cluster::with_cdc();
    capture_first_row(&mut add_publisher(&cluster, "publisher"));
    let mut db = cluster.connect();
    db.run("DROP OWNED BY publisher; DROP ROLE publisher");
    assert_nothing_is_left(&mut db);
}

#[test]
fn p8_drop_owned_by_the_installer_leaves_no_slot_and_no_worker() {
    let cluster = Cluster::builder().start_empty();
    let mut db = cluster.connect();
    db.run("CREATE USER installer SUPERUSER");
    cluster.connect_as("installer").run("CREATE EXTENSION pg_cdc");
    capture_first_row(&mut db);
    db.run("DROP OWNED BY installer CASCADE");
    assert_nothing_is_left(&mut db);
    commit_each(&mut db, [2]);
}
