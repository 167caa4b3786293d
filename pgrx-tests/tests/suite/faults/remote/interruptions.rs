//! Parking, gaps, dumps and failovers, where the source is another server.

use std::fs;
use std::process::Command;

use pg_cdc_tests::{Cluster, DATABASE, server_major};

use super::super::dumps::restore;
use super::super::failover::{await_replay, promote, synchronized_standby};
use super::super::fixture::{
    MARK_GAP, RECOVER_GAP, RESUME, SET, SUSPEND, TABLE_T, captured, commit_each, park, skip_wal,
    status, wait_for_stop,
};
use super::{Pair, create_set, create_source, plain_source};

const SLOTS: &str = "SELECT count(*) FROM pg_replication_slots";

impl Pair {
    fn pause(&mut self) {
        self.db.disable_set(SET);
        self.source.wait_for_value(&format!("{SLOTS} WHERE active AND slot_type = 'logical'"), "0");
    }

    fn set(&mut self, setting: &str) {
        self.db.run(&format!("ALTER SYSTEM SET {setting}"));
        self.db.run("SELECT pg_reload_conf()");
    }

    /// A pair whose link is the foreign server `link`, which can be pointed elsewhere.
    fn by_name() -> Self {
        let (far, staging) = (plain_source().start_empty(), Cluster::with_cdc());
        let (mut source, mut db) = (far.connect(), staging.connect());
        source.run(TABLE_T);
        db.run(&format!(
            "CREATE EXTENSION postgres_fdw; CREATE SERVER link FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '{}', dbname '{DATABASE}');
             CREATE USER MAPPING FOR postgres SERVER link OPTIONS (user 'postgres'); {}; {}",
            far.directory().display(), create_source("far", "link"), create_set(SET, "far")
        ));
        Self { source, db, staging, far }
    }

    fn switch_to(&mut self, far: Cluster) {
        self.db
            .run(&format!("ALTER SERVER link OPTIONS (SET host '{}')", far.directory().display()));
        (self.source, self.far) = (far.connect(), far);
    }
}

#[test]
fn a_paused_set_shows_what_its_source_holds_and_parks() {
    let mut pair = Pair::start(TABLE_T);
    pair.capture(&["t"]);
    pair.pause();
    commit_each(&mut pair.source, [1]);
    pair.source.run("ALTER TABLE t ADD n int; INSERT INTO t VALUES (2, 'b', 2)");
    skip_wal(&mut pair.source, 2);
    pair.db.wait_for_value(
        &status("lag_bytes > 16000000, wal_held_bytes > 16000000, parked_bytes"),
        "t|t|NULL",
    );
    pair.set("pg_cdc.max_held_wal = '1MB'");
    park(&mut pair.source);
    assert_eq!(pair.db.count("t_ct"), 0);
    pair.source.run("ALTER TABLE t RENAME n TO m; INSERT INTO t VALUES (3, 'c', 3)");
    pair.db.enable_set(SET);
    pair.db.wait_for_capture(SET);
    assert_eq!(pair.captured("id, n"), ["I|1|NULL", "I|2|2", "I|3|3"]);
}

#[test]
fn the_cap_frees_the_source() {
    let mut pair = Pair::start(TABLE_T);
    let mut replica = pair.capture(&["t"]);
    pair.pause();
    pair.set("pg_cdc.max_held_wal = '1MB'");
    pair.set("pg_cdc.max_parked_size = 0");
    commit_each(&mut pair.source, [1]);
    skip_wal(&mut pair.source, 1);
    assert!(wait_for_stop(&mut pair.db).contains("max_parked_size"));
    assert_eq!(pair.source.int(SLOTS), 0);
    commit_each(&mut pair.source, [2]);
    pair.db.run(RECOVER_GAP);
    pair.assert_replays(&mut replica);
}

#[test]
fn p2_a_lost_slot_is_a_gap() {
    let losses = [
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots",
        "SELECT pg_replication_slot_advance(slot_name, pg_current_wal_lsn()) FROM pg_replication_slots",
        "CHECKPOINT",
    ];
    for loss in losses {
        let mut pair = Pair::of(
            plain_source().setting("max_slot_wal_keep_size", "16MB").start_empty(),
            TABLE_T,
        );
        pair.capture(&["t"]);
        pair.pause();
        commit_each(&mut pair.source, [1]);
        skip_wal(&mut pair.source, 4);
        pair.source.run(loss);
        assert!(wait_for_stop(&mut pair.db).contains("changes are missing"), "{loss}");
        assert_eq!(pair.source.int(SLOTS), 0, "{loss}");
        let publication = pair.source.value("SELECT pubname FROM pg_publication");
        pair.source.run(&format!("DROP PUBLICATION {publication}"));
        pair.db.run(MARK_GAP);
        commit_each(&mut pair.source, [2]);
        assert_eq!(pair.captured("id"), ["X|NULL", "I|2"]);
        assert_eq!(pair.source.int(SLOTS), 1);
    }
}

#[test]
fn p6_a_restored_staging_database_gets_a_slot_of_its_own() {
    let mut pair = Pair::start(TABLE_T);
    pair.capture(&["t"]);
    let mut copy = restore(&pair.staging, &pair.staging, true);
    commit_each(&mut pair.source, [1]);
    copy.run(RECOVER_GAP);
    assert_eq!(captured(&mut copy, "t_ct", "id"), ["T|NULL", "I|1"]);
    assert_eq!(pair.source.int(SLOTS), 2);
    copy.run("SELECT cdc_publish.drop_change_table('public', 't_ct', 'Y')");
    pair.source.run("DELETE FROM t");
    assert_eq!(pair.captured("id"), ["I|1", "D|1"]);
}

#[test]
fn p5_staging_is_upgraded_while_its_source_goes_on() {
    let mut pair = Pair::start(TABLE_T);
    let mut replica = pair.capture(&["t"]);
    pair.replay_each(&mut replica, &["INSERT INTO t VALUES (1)"]);
    pair.db.run(SUSPEND);
    commit_each(&mut pair.source, [2]);
    pair.staging = pair.staging.upgraded();
    pair.reconnect();
    pair.db.run(RESUME);
    commit_each(&mut pair.source, [3]);
    assert_eq!(pair.captured("id"), ["I|1", "I|2", "I|3"]);
}

#[test]
fn p5_an_upgraded_source_is_taken_up_again() {
    let mut pair = Pair::by_name();
    let mut replica = pair.capture(&["t"]);
    pair.replay_each(&mut replica, &["INSERT INTO t VALUES (1)"]);
    pair.pause();
    pair.source.run("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots");
    pair.switch_to(pair.far.upgraded());
    commit_each(&mut pair.source, [2]);
    pair.db.wait_for_value(&status("last_error IS NOT NULL"), "t");
    pair.db.run(RECOVER_GAP);
    pair.replay_each(&mut replica, &["UPDATE t SET v = 'a'"]);
}

#[test]
fn p4_a_source_fails_over_with_no_gap_unless_it_has_lost_what_was_captured() {
    for is_behind in [false, true].into_iter().filter(|_| server_major() >= 17) {
        let mut pair = Pair::by_name();
        pair.capture(&["t"]);
        let standby = synchronized_standby(&pair.far);
        if is_behind {
            promote(&standby);
        }
        skip_wal(&mut pair.source, 2);
        commit_each(&mut pair.source, [1]);
        pair.db.wait_for_capture(SET);
        if is_behind {
            pair.far.kill();
        } else {
            pair.pause();
            await_replay(&pair.far, &standby);
            pair.far.stop();
            promote(&standby);
            pair.db.enable_set(SET);
        }
        pair.switch_to(standby);
        commit_each(&mut pair.source, [2]);
        match is_behind {
            true => assert!(wait_for_stop(&mut pair.db).contains("failed over")),
            false => assert_eq!(pair.captured("id"), ["I|1", "I|2"]),
        }
    }
}

#[test]
fn p4_a_source_that_is_put_back_with_its_slot_is_a_gap() {
    let mut pair = Pair::start(TABLE_T);
    pair.capture(&["t"]);
    let (data, copy) = (pair.far.data_directory(), pair.far.directory().join("copy"));
    pair.far.stop();
    assert!(Command::new("cp").arg("-a").args([&data, &copy]).status().unwrap().success());
    pair.far.start();
    pair.reconnect();
    skip_wal(&mut pair.source, 2);
    commit_each(&mut pair.source, [1]);
    pair.db.wait_for_capture(SET);
    pair.far.kill();
    fs::remove_dir_all(&data).and_then(|()| fs::rename(&copy, &data)).unwrap();
    pair.far.start();
    assert!(wait_for_stop(&mut pair.db).contains("restored"));
}

#[test]
fn the_cap_also_bounds_a_set_that_cannot_park() {
    let mut pair =
        Pair::start("CREATE TYPE mood AS ENUM ('ok', 'new'); CREATE TABLE t (id int, m mood)");
    pair.db.run("CREATE TYPE mood AS ENUM ('ok')");
    pair.capture(&["t"]);
    pair.source.run("INSERT INTO t VALUES (1, 'new')");
    pair.set("pg_cdc.max_held_wal = '1MB'");
    skip_wal(&mut pair.source, 2);
    pair.db.wait_for_value(&status("last_error LIKE '%enum%', later_error LIKE '%enum%'"), "t|t");
    pair.set("pg_cdc.max_parked_size = '1MB'");
    pair.db.wait_for_value(&status("last_error LIKE '%max_parked_size%'"), "t");
    assert_eq!(pair.source.int(SLOTS), 0);
}
