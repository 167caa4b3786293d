//! `merge_window` and `load_window` keep targets equal to their sources.

use pg_cdc_tests::{Cluster, Session};

use super::fixture::{Mode, SET, TABLE_T, add_user, column_names, start};
use super::targets::{
    METHODS, SCHEMAS, assert_no_overlap, create_subscription, live_rows, merge, subscribe_with,
    window_of,
};

in_both_modes!(
    a_window_is_merged_once,
    soft_deletes_keep_the_last_image,
    history_has_a_version_for_each_transaction,
    only_a_mirror_takes_a_table_with_no_key,
    a_seed_can_be_ahead_of_the_window,
    a_seed_leaves_out_an_open_transaction,
    an_empty_target_is_seeded,
    a_filter_applies_to_the_seed,
    targets_gain_columns_and_wider_types,
    truncations_and_refreshes_are_honoured,
    foreign_keys_among_targets_are_honoured,
    an_x_row_needs_a_reseed,
    a_missed_window_needs_a_reseed,
    a_merge_rolls_back,
    load_window_extends_merges_and_purges,
    load_window_takes_a_row_limit,
    a_merge_has_the_callers_rights,
);

const ROWS: &str = "INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')";
const LOAD: &str = "SELECT cdc_subscribe.load_window('r', 'mirror')";

/// Captures `tables` for the subscription `r`, and merges nothing yet.
fn start_subscribed(mode: Mode, schema: &str, tables: &[&str]) -> (Cluster, Session) {
    let (cluster, mut db) = start(&format!("{SCHEMAS}; {schema}"));
    mode.capture(&mut db, tables);
    db.run(&create_subscription("r"));
    db.activate("r", tables);
    (cluster, db)
}

fn start_t(mode: Mode) -> (Cluster, Session) {
    start_subscribed(mode, &format!("{TABLE_T}; {ROWS}"), &["t"])
}

fn start_seeded(mode: Mode) -> (Cluster, Session) {
    let (cluster, mut db) = start_t(mode);
    assert_merges(&mut db, "id, v");
    (cluster, db)
}

/// Merges the window by every method, and compares columns of the targets with those of `t`.
#[track_caller]
fn assert_merges(db: &mut Session, columns: &str) {
    METHODS.iter().for_each(|method| db.run(&merge("r", method)));
    assert_targets_equal(db, columns, "t");
}

#[track_caller]
fn assert_targets_equal(db: &mut Session, columns: &str, source: &str) {
    for method in METHODS {
        db.assert_same_rows(
            &format!("SELECT {columns} FROM {source}"),
            &format!("SELECT {columns} FROM {}", live_rows(method, "t")),
        );
    }
    assert_no_overlap(db, "t", "id");
}

#[track_caller]
fn assert_needs_reseed(db: &mut Session) {
    for method in METHODS {
        db.error(&merge("r", method)).assert_code("55000").assert_hint("reseed");
        db.run(&format!("SELECT cdc_subscribe.merge_window('r', '{method}', '{method}', 'Y')"));
    }
    assert_merges(db, "id, v");
    window_of(db, &["UPDATE t SET v = 'later'"]);
    assert_merges(db, "id, v");
}

fn a_window_is_merged_once(mode: Mode) {
    let (_cluster, mut db) = start_t(mode);
    assert_eq!(db.int("SELECT cdc_subscribe.merge_window('r', 'mirror')"), 3);
    assert_merges(&mut db, "id, v");
    let columns = METHODS.map(|method| column_names(&mut db, &format!("{method}.t")));
    assert_eq!(columns, ["id v", "id v deleted$", "id v valid_from$ valid_to$"]);

    window_of(
        &mut db,
        &[
            "UPDATE t SET v = 'x' WHERE id = 1; INSERT INTO t VALUES (4, 'd')",
            "UPDATE t SET v = 'y' WHERE id = 1; DELETE FROM t WHERE id = 2",
        ],
    );
    assert_eq!(db.int(&merge("r", "mirror")), 3);
    assert_merges(&mut db, "id, v");
    for method in METHODS {
        let versions = format!("SELECT ctid, * FROM {method}.t ORDER BY ctid");
        let before = db.rows(&versions);
        assert_eq!(db.int(&merge("r", method)), 0);
        assert_eq!(db.rows(&versions), before);
    }

    // Nor is its first part merged again when it has grown.
    db.run("UPDATE t SET id = 5 WHERE id = 4");
    db.wait_for_capture(SET);
    db.extend_window("r");
    assert_merges(&mut db, "id, v");
    assert_eq!(db.count("history.t"), 7);
}

fn soft_deletes_keep_the_last_image(mode: Mode) {
    let (_cluster, mut db) = start_seeded(mode);
    let rows = "SELECT id, v, deleted$ IS NOT NULL FROM soft_delete.t ORDER BY id";
    window_of(&mut db, &["UPDATE t SET v = 'x' WHERE id = 1", "DELETE FROM t WHERE id < 3"]);
    assert_merges(&mut db, "id, v");
    assert_eq!(db.rows(rows), ["1|x|t", "2|b|t", "3|c|f"]);
    window_of(&mut db, &["INSERT INTO t VALUES (2, 'back')"]);
    assert_merges(&mut db, "id, v");
    assert_eq!(db.rows(rows), ["1|x|t", "2|back|f", "3|c|f"]);
}

fn history_has_a_version_for_each_transaction(mode: Mode) {
    let (_cluster, mut db) = start_seeded(mode);
    window_of(
        &mut db,
        &[
            "UPDATE t SET v = 'unseen' WHERE id = 1; UPDATE t SET v = 'x' WHERE id = 1",
            "UPDATE t SET v = 'y' WHERE id = 1; DELETE FROM t WHERE id = 2",
            "INSERT INTO t VALUES (4, 'brief'), (5, 'unseen'); DELETE FROM t WHERE id = 5",
            "DELETE FROM t WHERE id = 4; INSERT INTO t VALUES (2, 'back')",
        ],
    );
    assert_merges(&mut db, "id, v");
    let versions = db.rows(
        "SELECT id, v, CASE WHEN valid_to$ IS NULL THEN 'current'
                            WHEN valid_to$ = lead(valid_from$) OVER w THEN 'replaced'
                            ELSE 'deleted' END
         FROM history.t WINDOW w AS (PARTITION BY id ORDER BY valid_from$) ORDER BY id, valid_from$",
    );
    assert_eq!(
        versions,
        [
            "1|a|replaced",
            "1|x|replaced",
            "1|y|current",
            "2|b|deleted",
            "2|back|current",
            "3|c|current",
            "4|brief|deleted",
        ]
    );
}

fn only_a_mirror_takes_a_table_with_no_key(mode: Mode) {
    // There is no equality operator for json.
    let schema =
        "CREATE TABLE t (id int, v json); INSERT INTO t VALUES (1, '1'), (1, '1'), (2, NULL)";
    let (_cluster, mut db) = start_subscribed(mode, schema, &["t"]);
    for method in ["soft_delete", "history"] {
        db.error(&merge("r", method)).assert_mentions("key");
    }
    db.run(&merge("r", "mirror"));
    window_of(
        &mut db,
        &[
            "DELETE FROM t WHERE ctid = '(0,1)'",
            "UPDATE t SET id = 3 WHERE id = 2; INSERT INTO t VALUES (4, '[]'), (4, '[]')",
        ],
    );
    db.run(&merge("r", "mirror"));
    assert_eq!(db.rows("SELECT * FROM mirror.t ORDER BY id"), ["1|1", "3|NULL", "4|[]", "4|[]"]);
}

fn a_seed_can_be_ahead_of_the_window(mode: Mode) {
    let (_cluster, mut db) = start_t(mode);
    db.subscribe("other", SET, &["t"]);
    window_of(&mut db, &["UPDATE t SET v = 'in the window' WHERE id = 1"]);
    db.run("UPDATE t SET v = 'beyond it' WHERE id = 1");
    db.run("INSERT INTO t VALUES (4, 'd')");
    assert_merges(&mut db, "id, v");

    window_of(&mut db, &["DELETE FROM t WHERE id = 2"]);
    assert_eq!(db.int(&merge("r", "mirror")), 1);
    assert_merges(&mut db, "id, v");
    assert_eq!(db.count("history.t"), 4);

    // Another subscriber sees nothing of the seeding.
    db.extend_window("other");
    assert_eq!(db.count("other_t"), 6);
}

fn a_seed_leaves_out_an_open_transaction(mode: Mode) {
    let (cluster, mut db) = start_t(mode);
    let mut writer = cluster.connect();
    writer.run("BEGIN; INSERT INTO t VALUES (4, 'first to begin')");
    db.run("INSERT INTO t VALUES (5, 'first to commit')");
    assert_merges(&mut db, "id, v");
    writer.run("COMMIT");
    window_of(&mut db, &[]);
    assert_merges(&mut db, "id, v");
    assert_eq!(db.count("history.t"), 5);
}

fn an_empty_target_is_seeded(mode: Mode) {
    let (_cluster, mut db) = start_t(mode);
    db.run("CREATE TABLE mirror.t (note text DEFAULT 'mine', v text, id bigint PRIMARY KEY)");
    assert_merges(&mut db, "id, v");
    assert_eq!(db.count("mirror.t WHERE note = 'mine'"), 3);

    window_of(&mut db, &["INSERT INTO t VALUES (4, 'd')"]);
    db.run("TRUNCATE mirror.t; DROP TABLE history.t");
    assert_merges(&mut db, "id, v");
}

fn a_filter_applies_to_the_seed(mode: Mode) {
    let (_cluster, mut db) = start(&format!("{SCHEMAS}; {TABLE_T}; {ROWS}"));
    mode.capture(&mut db, &["t"]);
    subscribe_with(&mut db, "column_list => 'id', row_filter => $$v < 'c'$$");
    for transaction in ["", "UPDATE t SET v = CASE id WHEN 1 THEN 'z' ELSE 'a' END"] {
        window_of(&mut db, &[transaction]);
        METHODS.iter().for_each(|method| db.run(&merge("r", method)));
        assert_targets_equal(&mut db, "id", "t WHERE v < 'c'");
    }
    assert_eq!(column_names(&mut db, "mirror.t"), "id");
}

fn targets_gain_columns_and_wider_types(mode: Mode) {
    let (_cluster, mut db) = start_seeded(mode);
    window_of(
        &mut db,
        &[
            "UPDATE t SET v = 'before' WHERE id = 1; INSERT INTO t VALUES (4, 'before')",
            "ALTER TABLE t ADD w int DEFAULT 7, ADD s varchar(2)",
            "ALTER TABLE t ALTER w SET DEFAULT 8; INSERT INTO t VALUES (5), (6)",
            "UPDATE t SET w = NULL WHERE id IN (2, 6)",
        ],
    );
    assert_merges(&mut db, "id, v, w, s");
    window_of(
        &mut db,
        &[
            "ALTER TABLE t ALTER id TYPE bigint, ALTER s TYPE varchar(9)",
            "INSERT INTO t VALUES (5000000000, 'e', 1, 'longer')",
        ],
    );
    assert_merges(&mut db, "id, v, w, s");

    // A rewrite makes the server forget what the old rows were given.
    window_of(&mut db, &["ALTER TABLE t ADD x int DEFAULT 9", "VACUUM FULL t"]);
    assert_merges(&mut db, "id, v, w, s, x");
}

fn truncations_and_refreshes_are_honoured(mode: Mode) {
    let (_cluster, mut db) = start_seeded(mode);
    window_of(
        &mut db,
        &["INSERT INTO t VALUES (4, 'd')", "TRUNCATE t; INSERT INTO t VALUES (1, 'x'), (5, 'e')"],
    );
    assert_merges(&mut db, "id, v");
    assert_eq!(db.count("soft_delete.t WHERE id IN (2, 3) AND deleted$ IS NOT NULL"), 2);
    assert_eq!(db.count("history.t WHERE valid_to$ IS NOT NULL"), 4);

    // The refresh makes up for the X row.
    window_of(
        &mut db,
        &[
            "ALTER TABLE t ALTER v TYPE text USING v || '!'",
            "SELECT cdc_publish.refresh_change_table('public', 't_ct')",
        ],
    );
    assert_merges(&mut db, "id, v");
}

fn foreign_keys_among_targets_are_honoured(mode: Mode) {
    const TABLES: [&str; 3] = ["a_line", "dept", "emp"];
    let schema = "
        CREATE TABLE dept (id int PRIMARY KEY, head int);
        CREATE TABLE emp (id int PRIMARY KEY, dept int REFERENCES dept, boss int REFERENCES emp);
        CREATE TABLE a_line (id int PRIMARY KEY, emp int REFERENCES emp);
        ALTER TABLE dept ADD FOREIGN KEY (head) REFERENCES emp;";
    let hire = |n: i32| {
        format!(
            "INSERT INTO dept VALUES ({n}); INSERT INTO emp VALUES ({n}, {n}, -{n}), (-{n}, {n}, NULL);
             UPDATE dept SET head = {n} WHERE id = {n}; INSERT INTO a_line VALUES ({n}, {n})"
        )
    };
    let (_cluster, mut db) = start_subscribed(mode, &format!("{schema} {}", hire(1)), &TABLES);
    db.run(&format!("SET search_path = mirror; {schema} RESET search_path"));
    let move_and_close = "
        UPDATE a_line SET emp = 3 WHERE emp = 1; UPDATE dept SET head = NULL WHERE id = 1;
        DELETE FROM emp WHERE dept = 1; DELETE FROM dept WHERE id = 1";
    let truncate = "TRUNCATE dept CASCADE";
    for transactions in
        [&[][..], &[hire(2).as_str()], &[&hire(3), move_and_close], &[truncate, &hire(2)]]
    {
        window_of(&mut db, transactions);
        db.run(&merge("r", "mirror"));
        for table in TABLES {
            db.assert_same_rows(&format!("TABLE {table}"), &format!("TABLE mirror.{table}"));
        }
    }
}

fn an_x_row_needs_a_reseed(mode: Mode) {
    let (_cluster, mut db) = start_seeded(mode);
    window_of(
        &mut db,
        &["DELETE FROM t WHERE id = 1", "ALTER TABLE t ALTER v TYPE text USING v || '!'"],
    );
    assert_needs_reseed(&mut db);
    assert_eq!(db.rows("SELECT id FROM soft_delete.t WHERE deleted$ IS NOT NULL"), ["1"]);
    assert_eq!(db.count("history.t WHERE v IN ('a', 'b', 'c')"), 3);
}

fn a_missed_window_needs_a_reseed(mode: Mode) {
    let (_cluster, mut db) = start_seeded(mode);
    window_of(&mut db, &["DELETE FROM t WHERE id = 1"]);
    window_of(&mut db, &["DELETE FROM t WHERE id = 2"]);
    assert_needs_reseed(&mut db);
}

fn a_merge_rolls_back(mode: Mode) {
    let (_cluster, mut db) = start_seeded(mode);
    window_of(&mut db, &["UPDATE t SET v = 'x'"]);
    db.run(&format!("BEGIN; {LOAD}; ROLLBACK"));
    assert_eq!(db.count("mirror.t WHERE v = 'x'"), 0);
    assert_merges(&mut db, "id, v");
}

fn load_window_extends_merges_and_purges(mode: Mode) {
    let (_cluster, mut db) = start(&format!("{SCHEMAS}; {TABLE_T}; {ROWS}"));
    mode.capture(&mut db, &["t"]);
    // This subscription would stop at a marker.
    db.subscribe("r", SET, &["t"]);
    assert_eq!(db.value(LOAD), "f");
    assert_eq!(db.count("mirror.t"), 3);
    for transaction in ["DELETE FROM t WHERE id = 1", "TRUNCATE t", "INSERT INTO t VALUES (4, 'd')"]
    {
        db.run(transaction);
    }
    db.wait_for_capture(SET);
    assert_eq!(db.value(LOAD), "t");
    assert_eq!(db.rows("TABLE mirror.t"), ["4|d"]);
    assert_eq!(db.count("r_t"), 0);
    assert_eq!(db.value(LOAD), "f");
}

fn load_window_takes_a_row_limit(mode: Mode) {
    let (_cluster, mut db) = start_seeded(mode);
    db.run("INSERT INTO t VALUES (4), (5)");
    db.run("INSERT INTO t VALUES (6), (7)");
    db.wait_for_capture(SET);
    for (had_rows, rows) in [("t", 5), ("t", 7), ("f", 7)] {
        let load = "SELECT cdc_subscribe.load_window('r', 'mirror', max_rows => 2)";
        assert_eq!(db.value(load), had_rows);
        assert_eq!(db.count("mirror.t"), rows);
    }
}

fn a_merge_has_the_callers_rights(mode: Mode) {
    let (cluster, mut db) = start(&format!("{SCHEMAS}; {TABLE_T}; {ROWS}"));
    mode.capture(&mut db, &["t"]);
    let mut sue = add_user(&cluster, "sue");
    db.run("GRANT SELECT ON t_ct TO sue; GRANT USAGE ON SCHEMA mirror TO sue");
    sue.subscribe("r", SET, &["t"]);
    for lack in [
        "GRANT SELECT ON t TO sue",
        "REVOKE SELECT ON t FROM sue; GRANT CREATE ON SCHEMA mirror TO sue",
    ] {
        db.run(lack);
        sue.error(LOAD).assert_code("42501");
    }
    db.run("GRANT SELECT ON t TO sue");
    sue.run(LOAD);
    assert_eq!(db.value("SELECT tableowner FROM pg_tables WHERE schemaname = 'mirror'"), "sue");

    // Only the seed needs the source.
    db.run("REVOKE SELECT ON t FROM sue; ALTER TABLE mirror.t OWNER TO postgres");
    db.run("UPDATE t SET v = 'x'");
    db.wait_for_capture(SET);
    sue.error(LOAD).assert_code("42501");
    db.run("GRANT SELECT, INSERT, UPDATE, DELETE ON mirror.t TO sue");
    sue.run(LOAD);
    db.assert_same_rows("TABLE t", "TABLE mirror.t");

    let mut eve = add_user(&cluster, "eve");
    db.run("GRANT ALL ON SCHEMA history TO eve; GRANT SELECT ON t TO eve");
    eve.error(&merge("r", "history")).assert_mentions("subscription");
}

#[test]
fn a_merge_refuses_what_makes_no_sense() {
    let (_cluster, mut db) = start_subscribed(Mode::Synchronous, TABLE_T, &["t"]);
    for (arguments, culprit) in [
        ("'r', 'public'", "source"),
        ("'r', 'nowhere'", "nowhere"),
        ("'nobody', 'mirror'", "nobody"),
        ("'r', 'mirror', 'upsert'", "upsert"),
        ("'r', 'mirror', reseed => 'perhaps'", "reseed"),
    ] {
        db.error(&format!("SELECT cdc_subscribe.merge_window({arguments})"))
            .assert_mentions(culprit);
    }
}

#[test]
fn a_foreign_key_of_a_target_s_partition_holds() {
    let (_cluster, mut db) = super::fixture::start(
        "CREATE TABLE a (id int PRIMARY KEY, z int); CREATE TABLE z (id int PRIMARY KEY); INSERT INTO a VALUES (1, 1); INSERT INTO z VALUES (1);
         CREATE SCHEMA w; CREATE TABLE w.z (id int PRIMARY KEY); CREATE TABLE w.a (id int PRIMARY KEY, z int) PARTITION BY RANGE (id);
         CREATE TABLE w.part PARTITION OF w.a (FOREIGN KEY (z) REFERENCES w.z) DEFAULT",
    );
    db.run("SELECT cdc_publish.track('dw', 'a', 'z')");
    db.run("SELECT cdc_subscribe.load_window('dw', 'w')");
    db.run("INSERT INTO a VALUES (2, 2); INSERT INTO z VALUES (2)");
    db.wait_for_capture("dw");
    db.run("SELECT cdc_subscribe.load_window('dw', 'w')");
    db.assert_same_rows("TABLE a", "TABLE w.a");
}
