//! The life of a change source: links, rights, reservations, and what is left at the other end.

use pg_cdc_tests::{Cluster, DATABASE, Session, literal, server_major};

use super::super::fixture::{SET, TABLE_T, add_publisher, assert_ora, captured, create_table};
use super::{Pair, create_set, create_source, plain_source};

const DROP_SET: &str = "SELECT cdc_publish.drop_change_table('public', 't_ct', 'Y'); SELECT cdc_publish.drop_change_set('s')";
const AT_SOURCE: &str = "SELECT (SELECT count(*) FROM pg_replication_slots), (SELECT count(*) FROM pg_publication), relreplident
                         FROM pg_class WHERE relname = 't'";

fn await_tidy(source: &mut Session) {
    source.wait_for_value(&format!("SELECT x::text FROM ({AT_SOURCE}) x"), "(0,0,d)");
}

fn capture_t(db: &mut Session, source: &str) {
    db.run(&create_set(SET, source));
    db.publish(SET, "t");
    db.enable_set(SET);
}

#[test]
fn the_source_is_left_as_it_was_found() {
    let mut pair = Pair::start(TABLE_T);
    pair.db.run(&format!("BEGIN; {}; ROLLBACK", create_table("t_ct", "t", "")));
    assert_eq!(pair.source.rows(AT_SOURCE), ["0|0|d"]);
    pair.capture(&["t"]);
    assert_eq!(pair.source.rows(AT_SOURCE), ["1|1|f"]);
    assert_ora(&mut pair.db, 31406, "SELECT cdc_publish.drop_change_source('far')");
    pair.db.run("SELECT cdc_subscribe.drop_subscription('r')");
    pair.db.run(DROP_SET);
    await_tidy(&mut pair.source);
    pair.db.run("SELECT cdc_publish.drop_change_source('far')");
    assert!(pair.db.warnings().is_empty());
}

#[test]
fn a_lost_source_is_retried_and_can_be_dropped() {
    let mut pair = Pair::start(TABLE_T);
    pair.db.publish(SET, "t");
    pair.db.enable_set(SET);
    let slot = pair.source.value("SELECT slot_name FROM pg_replication_slots");
    let problem = "SELECT coalesce(last_error LIKE '%could not connect%', false) FROM cdc_monitor.change_sets WHERE set_name = 's'";
    pair.far.stop();
    pair.db.wait_for_value(problem, "t");
    pair.far.start();
    pair.far.connect().run("INSERT INTO t VALUES (1)");
    assert_eq!(pair.captured("id"), ["I|1"]);

    pair.far.kill();
    pair.db.run(DROP_SET);
    assert_eq!(pair.db.value("SELECT slot_name FROM cdc_monitor.leftovers"), slot);
    pair.db.run("SELECT cdc_publish.drop_change_source('far')");
    assert!(pair.db.warnings().iter().any(|warning| warning.mentions(&slot)));
    assert_eq!(pair.db.count("cdc_monitor.leftovers"), 0);
}

#[test]
fn a_distributed_source_is_enabled_and_listed_as_a_propagation() {
    let (far, staging) = (plain_source().start_empty(), Cluster::with_cdc());
    let (mut source, mut db) = (far.connect(), staging.connect());
    source.run(TABLE_T);
    db.run(&format!(
        "SELECT cdc_publish.create_hotlog_change_source('far', NULL, {})",
        literal(&far.conninfo(DATABASE))
    ));
    capture_t(&mut db, "far");
    source.run("INSERT INTO t VALUES (1)");
    assert_eq!(db.rows("SELECT propagation_source_name, change_set_name FROM cdc_dictionary.all_change_propagation_sets"), ["FAR|S"]);
    assert_eq!(db.count("t_ct"), 0);
    assert_ora(&mut db, 31501, "SELECT cdc_publish.alter_autolog_change_source('far', 'x')");
    assert_ora(&mut db, 31455, "SELECT cdc_publish.alter_hotlog_change_source('far')");
    db.run("SELECT cdc_publish.alter_hotlog_change_source('far', enable_source => 'Y')");
    assert_eq!(captured(&mut db, "t_ct", "id"), ["I|1"]);
}

#[test]
fn unfit_sources_are_refused() {
    let (replica_level, far, staging) =
        (Cluster::stock().start_empty(), plain_source().start_empty(), Cluster::with_cdc());
    let mut db = staging.connect();
    db.error(&create_source("x", &replica_level.conninfo(DATABASE))).assert_hint("wal_level");
    db.error(&create_source("x", &staging.conninfo(DATABASE))).assert_hint("hotlog_source");
    let with = |options: &str| {
        format!(
            "SELECT cdc_publish.create_autolog_change_source('x', NULL, {}, {options})",
            literal(&far.conninfo(DATABASE))
        )
    };
    assert_ora(&mut db, 31497, &with("first_scn => 1000"));
    let error =
        db.error(&with(&format!("standby_database => {}", literal(&far.conninfo(DATABASE)))));
    error.assert_mentions(if server_major() >= 16 { "not a standby" } else { "cannot decode" });
    add_publisher(&staging, "alice")
        .error(&create_source("x", &far.conninfo(DATABASE)))
        .assert_mentions("password");
}

#[test]
fn an_ordinary_role_connects_with_tls_and_scram_and_is_told_what_it_lacks() {
    let (far, staging) = (plain_source().start_empty(), Cluster::with_cdc());
    far.prepend_access_rule("hostssl all link 127.0.0.1/32 scram-sha-256\nhost all all all reject");
    let port = far.listen_with_tls();
    let mut source = far.connect();
    source.run(&format!(
        "{TABLE_T}; CREATE USER link REPLICATION PASSWORD 'tiger'; GRANT SELECT ON t TO link"
    ));
    let mut db = add_publisher(&staging, "alice");
    let link = format!(
        "host=localhost hostaddr=127.0.0.1 port={port} dbname=postgres user=link password=tiger sslmode=verify-full channel_binding=require sslrootcert={}",
        far.certificate().display()
    );
    db.run(&create_source("far", &link));
    db.run(&create_set(SET, "far"));
    let hint = db.error(&create_table("t_ct", "t", "")).assert_code("42501").hint.clone();
    source.run(hint.split_once("there: ").unwrap().1);
    db.publish(SET, "t");
    db.enable_set(SET);
    source.run("INSERT INTO t VALUES (1); UPDATE t SET v = 'a'");
    assert_eq!(captured(&mut db, "t_ct", "id").len(), 3);
    assert_eq!(
        source.value("SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_replication USING (pid)"),
        "t"
    );
    assert_eq!(db.count("cdc_dictionary.change_sources c WHERE c::text ILIKE '%tiger%'"), 0);
    assert!(!staging.log().contains("tiger"));
    db.run(DROP_SET);
    db.wait_for_value(
        "SELECT count(*) FROM cdc_monitor.leftovers WHERE error LIKE '%DROP PUBLICATION%'",
        "1",
    );
    add_publisher(&staging, "bob").error(&create_set("theirs", "far")).assert_code("42501");
}

#[test]
fn several_sources_feed_one_database_whose_standby_serves_windows() {
    let mut pair = Pair::start(TABLE_T);
    pair.capture(&["t"]);
    let second = plain_source().start_empty();
    second.connect().run("CREATE TABLE u (id int)");
    pair.db.run(&create_source("second", &second.conninfo(DATABASE)));
    pair.db.run(&create_set("s2", "second"));
    pair.db.publish("s2", "u");
    pair.db.enable_set("s2");
    let standby = pair.staging.standby();
    pair.source.run("INSERT INTO t VALUES (1)");
    second.connect().run("INSERT INTO u VALUES (2)");
    pair.db.wait_for_capture("s2");
    assert_eq!(pair.db.changes("u_ct", "id"), ["I|2"]);
    pair.db.wait_for_capture(SET);
    pair.db.extend_window("r");
    standby.connect().wait_for_value("SELECT coalesce(sum(id), 0) FROM r_t", "1");
}

#[test]
fn first_scn_keeps_the_changes_since_it_was_reserved() {
    let (far, staging) = (Cluster::with_cdc(), Cluster::with_cdc());
    let (mut source, mut db) = (far.connect(), staging.connect());
    source.run(&format!("{TABLE_T}; INSERT INTO t VALUES (1, 'a')"));
    let first_scn = source.value("SELECT cdc_capture_adm.build()");
    source.run("SELECT cdc_capture_adm.prepare_table_instantiation('t')");
    source.run("UPDATE t SET v = 'b'");
    assert_eq!(source.value("SELECT state FROM cdc_monitor.reservations"), "reserved");
    db.run(&format!(
        "SELECT cdc_publish.create_autolog_change_source('far', NULL, {}, {first_scn})",
        literal(&far.conninfo(DATABASE))
    ));
    capture_t(&mut db, "far");
    source.run("DELETE FROM t");
    assert_eq!(captured(&mut db, "t_ct", "v"), ["UO|a", "UN|b", "D|b"]);
    assert_eq!(source.value("SELECT state FROM cdc_monitor.reservations"), "claimed");
    db.run(DROP_SET);
    await_tidy(&mut source);
}

#[test]
fn a_reservation_that_nobody_claims_expires() {
    let far = Cluster::builder().setting("pg_cdc.reservation_timeout", "2s").start();
    let mut source = far.connect();
    source.run(TABLE_T);
    source.run("SELECT cdc_capture_adm.build()");
    source.run("SELECT cdc_capture_adm.prepare_table_instantiation('t')");
    assert_eq!(source.rows(AT_SOURCE), ["1|1|f"]);
    await_tidy(&mut source);
}

#[test]
fn the_last_of_two_sets_restores_the_identity_and_the_extension_waits_for_that() {
    let mut pair = Pair::start(TABLE_T);
    pair.db.publish(SET, "t");
    pair.db.run(&create_set("s2", "far"));
    pair.db.run("SELECT cdc_publish.create_change_table('public', 't2_ct', 's2', 'public', 't')");
    pair.db.run(DROP_SET);
    let drop_second = DROP_SET.replace("t_ct", "t2_ct").replace("'s'", "'s2'");
    pair.db.error(&format!("{drop_second}; DROP EXTENSION pg_cdc CASCADE")).assert_mentions("slot");
    pair.db.run(&drop_second);
    await_tidy(&mut pair.source);
}

#[test]
fn a_copy_of_staging_leaves_the_source_alone() {
    let (far, staging) = (plain_source().start_empty(), Cluster::builder().start_empty());
    far.connect().run(TABLE_T);
    let mut db = staging.create_database("original", "UTF8");
    db.run(&create_source("far", &far.conninfo(DATABASE)));
    db.run(&create_set(SET, "far"));
    db.publish(SET, "t");
    drop(db);
    staging.connect().run("CREATE DATABASE copy TEMPLATE original");
    let mut copy = staging.connect_to("copy", "postgres");
    copy.run(DROP_SET);
    assert_eq!(copy.count("cdc_monitor.leftovers"), 0);
    assert_eq!(far.connect().rows(AT_SOURCE), ["1|1|f"]);
}

#[test]
fn a_link_that_leads_elsewhere_is_not_followed() {
    let (far, staging) = (plain_source().start_empty(), Cluster::with_cdc());
    far.connect().run(TABLE_T);
    let mut db = staging.connect();
    db.run(&format!(
        "CREATE EXTENSION postgres_fdw; CREATE SERVER link FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '{}', dbname 'postgres');
         CREATE USER MAPPING FOR postgres SERVER link OPTIONS (user 'postgres')",
        far.directory().display()
    ));
    db.run(&create_source("far", "link"));
    capture_t(&mut db, "far");
    db.run("ALTER SERVER link OPTIONS (SET dbname 'template1')");
    db.run(DROP_SET);
    db.wait_for_value(
        "SELECT count(*) FROM cdc_monitor.leftovers WHERE error LIKE '%not the database%'",
        "1",
    );
}

#[test]
fn a_lock_on_staging_does_not_keep_the_source_from_shutting_down() {
    let mut pair = Pair::start(TABLE_T);
    pair.capture(&["t"]);
    pair.db.wait_for_capture(SET);
    pair.db.run("BEGIN; LOCK t_ct");
    pair.source.run("INSERT INTO t VALUES (1)");
    pair.far.restart();
    pair.db.run("COMMIT");
    assert_eq!(pair.captured("id"), ["I|1"]);
}
