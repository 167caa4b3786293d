//! How fast a backlog of WAL is applied to copies of its tables: by Streams, in the same database,
//! and by a built-in subscription on another server.

use pg_cdc_tests::pgbench::TABLES;

use crate::drain::{Backlog, backlogs, digest, drain_by_subscription, start_cluster, subscribe};
use crate::{Size, seconds};

pub fn run(size: Size) {
    println!("\nApplying a backlog, in source changes a second");
    println!("{:30}{:>13}{:>13}{:>13}", "", "Streams", "subscription", "ratio");
    println!("{:56}{:13.2}", "goal, at least", 1.0);
    for backlog in &backlogs(size) {
        measure(backlog, size);
    }
}

fn measure(backlog: &Backlog, size: Size) {
    let (source, replica) = (start_cluster(size), start_cluster(size));
    let mut db = source.connect();
    db.run("CREATE EXTENSION pg_cdc_streams; CREATE SCHEMA copy; SELECT cdc_streams_adm.set_up_queue()");
    for table in TABLES.into_iter().chain(["finish_line"]) {
        db.run(&format!(
            "CREATE TABLE copy.{table} (LIKE {table} INCLUDING ALL); INSERT INTO copy.{table} TABLE {table};
             SELECT cdc_streams_adm.add_table_rules('{table}', 'capture', 'reader');
             SELECT cdc_streams_adm.rename_schema(dml_rule_name, 'public', 'copy')
             FROM cdc_streams_adm.add_table_rules('{table}', 'apply', 'writer')"
        ));
        // As pgbench has left the subscription's.
        db.run(&format!("VACUUM (FREEZE, ANALYZE) copy.{table}"));
    }
    // Filling the copies is no part of the backlog.
    db.run("SELECT cdc_capture_adm.start_capture('reader'), cdc_apply_adm.start_apply('writer')");
    db.run("SELECT cdc_apply_adm.set_global_instantiation_scn('postgres', cdc_flashback.get_system_change_number())");
    db.run("SELECT cdc_apply_adm.wait_for_apply('writer')");
    db.run("SELECT cdc_capture_adm.stop_capture('reader')");
    subscribe(&source, &replica);
    (backlog.write)(&source);
    db.run("INSERT INTO finish_line VALUES (true)");

    let subscription = drain_by_subscription(&mut db, &replica);
    drop(replica);
    db.run("CHECKPOINT");
    let streams = seconds(|| {
        db.run("SELECT cdc_capture_adm.start_capture('reader')");
        // As for the subscription. One long wait would hold a snapshot, and keep old row versions.
        db.wait_for_value("TABLE copy.finish_line", "t");
    });
    for table in TABLES {
        assert_eq!(
            db.value(&digest(&format!("copy.{table}"))),
            db.value(&digest(table)),
            "{table}"
        );
    }
    let changes = f64::from(backlog.inserts + backlog.updates);
    println!(
        "{:30}{:13.0}{:13.0}{:13.2}",
        backlog.name,
        changes / streams,
        changes / subscription,
        subscription / streams
    );
}
