//! A partitioned source is one stream.

use pg_cdc_tests::Session;

use super::fixture::{Mode, SET, add_publisher, create_table, start};
use super::replay::Replica;

in_both_modes!(v9_partitions_of_every_shape_replay);

pub const PARTITIONED_T: &str = "
    CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);";

fn v9_partitions_of_every_shape_replay(mode: Mode) {
    let (_cluster, mut db) = start(&format!(
        "{PARTITIONED_T}
         ALTER TABLE low REPLICA IDENTITY USING INDEX low_pkey;
         CREATE TABLE shuffled (gone int, v text, id int NOT NULL);
         ALTER TABLE shuffled DROP gone;
         ALTER TABLE t ATTACH PARTITION shuffled FOR VALUES FROM (10) TO (20)"
    ));
    mode.capture(&mut db, &["t"]);
    let mut replica = Replica::new(&mut db, "r", &["t"]);
    mode.with_backlog(&mut db, |db| {
        db.run("INSERT INTO t VALUES (1, 'a'), (2, 'b'); INSERT INTO shuffled VALUES ('c', 13)");
        db.run(
            "CREATE TABLE later PARTITION OF t FOR VALUES FROM (20) TO (30) PARTITION BY HASH (id);
             CREATE TABLE nested PARTITION OF later FOR VALUES WITH (MODULUS 1, REMAINDER 0);
             INSERT INTO t VALUES (24, 'd');
             UPDATE nested SET v = 'e'",
        );
        db.run(
            "CREATE TABLE attached (v text, id int NOT NULL);
             ALTER TABLE attached REPLICA IDENTITY NOTHING;
             ALTER TABLE t ATTACH PARTITION attached DEFAULT",
        );
    });
    // Each round moves every row on to the next partition.
    for _ in 0..4 {
        db.run("UPDATE t SET v = v || '+'");
        db.run("UPDATE t SET id = (id + 10) % 40");
        replica.assert_replays(&mut db);
    }
    assert_eq!(replica.count("t"), 4);
}

#[test]
fn v9_a_partition_that_the_publisher_cannot_make_full_is_named() {
    let (cluster, mut db) = start(PARTITIONED_T);
    let mut publisher = add_publisher(&cluster, "publisher");
    db.run("GRANT SELECT ON t TO publisher; ALTER TABLE t REPLICA IDENTITY FULL");
    Mode::LogBased.create_set(&mut publisher, SET, "");
    publisher.error(&create_table("t_ct", "t", "")).assert_hint("low REPLICA IDENTITY FULL");
    db.run("ALTER TABLE low REPLICA IDENTITY FULL");
    publisher.publish(SET, "t");
}

#[test]
fn v9_the_last_change_table_restores_replica_identities() {
    let identities = |db: &mut Session| {
        db.rows("SELECT relreplident FROM pg_class WHERE relname IN ('low', 't') ORDER BY relname")
    };
    let (_cluster, mut db) = start(PARTITIONED_T);
    db.run("ALTER TABLE low REPLICA IDENTITY USING INDEX low_pkey");
    Mode::LogBased.capture(&mut db, &["t"]);
    db.run(&create_table("second", "t", ""));
    db.run("SELECT cdc_publish.drop_change_table('public', 't_ct', 'N')");
    assert_eq!(identities(&mut db), ["f", "f"]);
    db.run("SELECT cdc_publish.drop_change_table('public', 'second', 'N')");
    assert_eq!(identities(&mut db), ["i", "d"]);
}
