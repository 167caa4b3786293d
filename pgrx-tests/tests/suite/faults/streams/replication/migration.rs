//! Moving a busy database to another server.

use pg_cdc_tests::pgbench::TABLES;
use pg_cdc_tests::{Background, Cluster, ClusterBuilder, Session};

use super::site::{Site, one_way, wait_for};

fn wait_for_more_work(db: &mut Session) {
    let goal = db.count("pgbench_history") + 200;
    db.wait_for_value(&format!("SELECT count(*) > {goal} FROM pgbench_history"), "t");
}

fn migrate(to: ClusterBuilder, parallelism: u32) {
    let mut old = Site::start(
        "old",
        "CREATE TABLE orders (id serial PRIMARY KEY, note text); INSERT INTO orders (note) VALUES ('first')",
    );
    let mut new = Site::start_with(to, "new", "");
    old.cluster.pgbench(&["-iq", "--foreign-keys", "--username=adm"]);
    old.link_to(&new);
    let load = Background::spawn(old.cluster.command("pgbench").args([
        "-n",
        "--client=2",
        "--rate=400",
        "--time=600",
        "--username=adm",
    ]));
    wait_for_more_work(&mut old);
    old.run("SELECT cdc_streams_adm.maintain_global(destination_database => 'new', include_ddl => true)");
    old.deliver(&new);
    new.run(&format!(
        "SELECT cdc_apply_adm.set_parameter('from_old', 'parallelism', '{parallelism}')"
    ));
    for statements in [
        "ALTER TABLE pgbench_history ADD source text DEFAULT 'teller'",
        "CREATE TABLE notes (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, v text); INSERT INTO notes (v) VALUES ('a'), ('b')",
        "INSERT INTO orders (note) VALUES ('second')",
    ] {
        wait_for_more_work(&mut old);
        old.run(statements);
    }
    wait_for_more_work(&mut old);
    drop(load);
    old.wait_for_value(
        "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'",
        "0",
    );

    old.assert_copied(&mut new, &[&TABLES[..], &["orders", "notes"]].concat());
    assert_eq!(old.value("SELECT cdc_propagation_adm.synchronize_sequences('to_new')"), "2");
    old.run("SELECT cdc_streams_adm.remove_streams_configuration()");
    assert_eq!(new.rows("INSERT INTO orders DEFAULT VALUES RETURNING id; INSERT INTO notes DEFAULT VALUES RETURNING id"), ["3", "3"]);
    new.cluster.pgbench(&["-n", "--transactions=10"]);
}

#[test]
#[ignore = "needs OTHER_PG_CONFIG"]
fn to_another_major_version() {
    migrate(Cluster::of_other_version().for_capture(), 1);
}

#[test]
fn with_a_parallel_apply() {
    migrate(Cluster::builder(), 4);
}

#[test]
fn sequences_only_move_forward() {
    let (mut a, mut b) = one_way(
        "CREATE SEQUENCE up; CREATE SEQUENCE down INCREMENT -1; CREATE SEQUENCE ahead; CREATE SEQUENCE unused",
        "",
    );
    a.run("SELECT setval('up', 50), setval('down', -50), setval('ahead', 50)");
    b.run("SELECT setval('ahead', 70)");
    assert_eq!(a.value("SELECT cdc_propagation_adm.synchronize_sequences('to_b')"), "2");
    assert_eq!(
        b.value("SELECT nextval('up'), nextval('down'), nextval('ahead'), nextval('unused')"),
        "51|-51|71|1"
    );
}

#[test]
fn parallel_workers_keep_the_order_of_transactions_that_depend_on_each_other() {
    let (mut a, mut b) = one_way(
        "CREATE TABLE t (id int PRIMARY KEY, name int UNIQUE, n int); CREATE TABLE keyless (n int)",
        "",
    );
    b.run("SELECT cdc_apply_adm.stop_apply('from_a'), cdc_apply_adm.set_parameter('from_a', 'parallelism', '4')");
    // Keys and unique values pass from one transaction to another, and values come back.
    a.run(
        "DO $$ BEGIN FOR i IN 1..6000 LOOP
             DELETE FROM t WHERE id = i % 700 OR name = i % 1100; INSERT INTO t VALUES (i % 700, i % 1100, 0);
             UPDATE t SET n = 1 - n WHERE id = i / 900; INSERT INTO keyless VALUES (i % 2);
             IF i % 1000 = 0 THEN DELETE FROM keyless WHERE n = 0; END IF;
             COMMIT;
         END LOOP; END $$",
    );
    a.error(&wait_for("b")).assert_mentions("is not running");
    b.run("SELECT cdc_apply_adm.start_apply('from_a')");
    a.assert_copied(&mut b, &["t", "keyless"]);
    b.cluster.connect().wait_for_value(
        "SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'applying for%'",
        "4",
    );
}
