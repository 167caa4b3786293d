//! The other tests prove little unless the harness isolates them, and crashes for real.

use pg_cdc_tests::Cluster;

#[test]
fn the_server_uses_its_private_files() {
    let cluster = Cluster::stock().start_empty();
    let root = cluster.directory().parent().unwrap();
    let root = root.canonicalize().unwrap();
    let directories = cluster
        .connect()
        .rows("SELECT setting FROM pg_config WHERE name IN ('PKGLIBDIR', 'SHAREDIR')");
    assert_eq!(directories.len(), 2);
    cluster.connect().run("SET TimeZone = 'Asia/Tokyo'");
    for directory in directories {
        assert!(directory.starts_with(root.to_str().unwrap()), "{directory}");
    }
}

#[test]
fn a_crash_goes_through_recovery() {
    let cluster = Cluster::stock().start_empty();
    cluster.connect().run("CREATE TABLE t AS SELECT 1");
    cluster.restart();
    cluster.crash();
    let mut victim = cluster.connect();
    cluster.kill_backend(victim.pid());
    assert_eq!(cluster.log().matches("automatic recovery").count(), 2);
    assert_eq!(cluster.connect().count("t"), 1);
}

#[test]
fn a_standby_follows_its_primary() {
    let primary = Cluster::stock().start_empty();
    let standby = primary.standby();
    primary.psql(&["-c", "CREATE TABLE t ()"]);
    let mut db = standby.connect();
    db.wait_for_value("SELECT to_regclass('t')", "t");
    db.error("DROP TABLE t").assert_code("25006");
}

#[test]
#[should_panic(expected = "the server crashed")]
fn a_crash_in_the_log_fails_the_test() {
    let cluster = Cluster::stock().start_empty();
    cluster.connect().run("DO $$ BEGIN RAISE LOG 'PANIC: only pretending'; END $$");
}
