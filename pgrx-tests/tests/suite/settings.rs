//! A missing server setting is named, with the statement that fixes it.

use pg_cdc_tests::Cluster;

use crate::scene::{SLOTS, create_tables, subscribed, write};

const SET_UP: &str = "
    SELECT cdc_publish.create_change_set('s', change_source_name => 'hotlog_source');
    SELECT cdc_publish.create_change_table('public', 't_ct', 's', 'public', 't')";

fn assert_is_named(cluster: &Cluster, setting: &str) {
    let mut db = cluster.connect();
    create_tables(&mut db, &["t"]);
    db.error(SET_UP).assert_code("55000").assert_hint(&format!("ALTER SYSTEM SET {setting}"));
    assert_eq!(db.int(SLOTS), 0);
}

#[test]
fn wal_level() {
    let cluster = Cluster::builder().setting("wal_level", "replica").start();
    assert_is_named(&cluster, "wal_level");
}

#[test]
fn shared_preload_libraries() {
    let setting = "shared_preload_libraries";
    assert_is_named(&Cluster::builder().setting(setting, "").start(), setting);
}

#[test]
fn output_plugin_libraries_only_where_the_server_has_it() {
    let setting = "output_plugin_libraries";
    let cluster = Cluster::stock()
        .setting("wal_level", "logical")
        .setting("shared_preload_libraries", "pg_cdc")
        .start();
    let known = format!("pg_settings WHERE name = '{setting}'");
    if cluster.connect().count(&known) == 1 {
        assert_is_named(&cluster, setting);
    } else {
        let mut db = subscribed(&cluster, &["t"]);
        write(&mut db, "INSERT INTO t VALUES (1)");
        assert_eq!(db.changes("t_ct", "id"), ["I|1"]);
    }
}

#[test]
fn synchronous_capture_needs_none() {
    let cluster = Cluster::stock().start();
    let mut db = cluster.connect();
    create_tables(&mut db, &["t"]);
    db.publish("sync_set", "t");
    db.subscribe("sub", "sync_set", &["t"]);
    db.run("INSERT INTO t VALUES (1); UPDATE t SET id = 2");
    db.extend_window("sub");
    assert_eq!(db.changes("sub_t", "id"), ["I|1", "UU|1", "UN|2"]);
}
