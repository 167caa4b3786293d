//! Capture from a source that lacks the extension.

use pg_cdc_tests::{Cluster, DATABASE, literal};

use super::site::{T, contents};
use crate::faults::streams::scene::WAIT;
use crate::faults::streams::start;

#[test]
fn changes_are_read_over_a_link_and_applied() {
    let source = Cluster::stock().setting("wal_level", "logical").start_empty();
    let schema = format!("{T}; CREATE TABLE u (n int); CREATE TABLE ignored (n int)");
    source.connect().run(&schema);
    let (cluster, mut db) = start(&schema);
    db.run(&format!(
        "SELECT cdc_streams_adm.set_up_queue(), cdc_streams_adm.set_global_name('here');
         SELECT cdc_capture_adm.create_capture('streams_queue', 'cap', source_database => {}, use_database_link => true);
         SELECT cdc_streams_adm.add_table_rules(name, 'capture', 'cap') FROM unnest('{{t,u}}'::text[]) name;
         SELECT cdc_streams_adm.add_global_rules('apply', 'app');
         SELECT cdc_apply_adm.set_global_instantiation_scn('postgres', 0), cdc_apply_adm.start_apply('app'), cdc_capture_adm.start_capture('cap')",
        literal(&source.conninfo(DATABASE))
    ));
    db.run(WAIT);
    assert_eq!(
        db.value("SELECT capture_type, source_database FROM cdc_dictionary.dba_capture"),
        "DOWNSTREAM|POSTGRES"
    );
    for (round, victim) in [&source, &cluster, &source].into_iter().enumerate() {
        source.connect().run(&format!(
            "INSERT INTO t SELECT {round} * 100 + n, 'new' FROM generate_series(1, 100) n; UPDATE t SET v = v || '.' WHERE id % 2 = 0;
             DELETE FROM t WHERE id % 7 = {round}; TRUNCATE u; INSERT INTO u VALUES ({round}); INSERT INTO ignored VALUES (1)"
        ));
        victim.crash();
    }
    let (mut db, mut far) = (cluster.connect(), source.connect());
    db.run(WAIT);
    for table in ["t", "u"] {
        assert_eq!(db.value(&contents(table)), far.value(&contents(table)));
    }
    assert_eq!(db.count("ignored"), 0);

    db.run("SELECT cdc_streams_adm.remove_streams_configuration()");
    far.wait_for_value(
        "SELECT (SELECT count(*) FROM pg_replication_slots), (SELECT count(*) FROM pg_publication)",
        "0|0",
    );
}
