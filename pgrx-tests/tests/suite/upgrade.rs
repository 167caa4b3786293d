//! ALTER EXTENSION UPDATE keeps what users have, and arrives at the catalog of a fresh install.

use std::collections::BTreeSet;

use pg_cdc_tests::{Cluster, Release, Session};

/// Each set, with its source table and the operation of its before images.
const SETS: [(&str, &str, &str); 2] = [("logged", "a", "UO"), ("sync_set", "b", "UU")];

/// Users are meant to change this one privilege of a member, so a fresh install gets it too.
const MAKE_PUBLISHER: &str = "GRANT USAGE ON SCHEMA cdc_publish TO publisher";

/// How the statements that the stand-in lacks begin. The fill needs none of them.
const NEW_STATEMENTS: [&str; 5] = [
    "CREATE INDEX ON cdc_internal.change_table (source)",
    "CREATE FUNCTION cdc_publish.purge()",
    "COMMENT ON FUNCTION cdc_publish.purge IS",
    "CREATE VIEW cdc_monitor.markers ",
    "COMMENT ON VIEW cdc_monitor.markers ",
];

#[test]
fn the_previous_release_upgrades_to_a_fresh_install() {
    let (old, new) = match Release::previous() {
        Some(previous) => (previous, Release::current()),
        None => stand_ins("GRANT SELECT ON cdc_monitor.markers TO PUBLIC;"),
    };
    let differences = upgrade(&old, &new);
    assert!(differences.is_empty(), "the catalogs differ:\n{}", differences.join("\n"));
}

#[test]
fn a_script_that_forgets_a_grant_is_caught() {
    let (old, new) = stand_ins("");
    assert_eq!(
        upgrade(&old, &new),
        ["only when fresh: view cdc_monitor.markers: privilege =r/postgres"]
    );
}

#[test]
fn the_comparison_sees_every_kind_of_difference() {
    let cluster = Cluster::with_cdc();
    let mut db = cluster.connect();
    let fresh = describe(&mut db);
    for change in [
        "ALTER EXTENSION pg_cdc DROP VIEW cdc_monitor.markers",
        "ALTER TABLE cdc_internal.marker ADD extra int",
        "ALTER TABLE cdc_internal.problem ALTER failures TYPE bigint",
        "ALTER TABLE cdc_internal.problem ALTER failures SET DEFAULT 2",
        "ALTER TABLE cdc_internal.problem ALTER failures DROP NOT NULL",
        "ALTER TABLE cdc_internal.problem ALTER failures SET (n_distinct = 1)",
        "ALTER TABLE cdc_internal.problem ADD CHECK (failures > 0)",
        "ALTER TABLE cdc_internal.progress RESET (fillfactor)",
        "ALTER TABLE cdc_internal.load ALTER id SET INCREMENT BY 2",
        "CREATE INDEX ON cdc_internal.marker (rsid)",
        "ALTER VIEW cdc_monitor.markers RESET (security_barrier)",
        "DO $$ BEGIN EXECUTE 'CREATE OR REPLACE VIEW cdc_monitor.markers WITH (security_barrier) AS '
             || rtrim(pg_get_viewdef('cdc_monitor.markers'), ';') || ' LIMIT 1'; END $$",
        "ALTER FUNCTION cdc_publish.purge STRICT",
        "ALTER EVENT TRIGGER pg_cdc_sql_drop ENABLE",
        "REVOKE EXECUTE ON FUNCTION cdc_publish.purge FROM PUBLIC",
        "GRANT USAGE ON SCHEMA cdc_publish TO PUBLIC",
        "GRANT SELECT (token) ON cdc_internal.secret TO PUBLIC",
        "COMMENT ON FUNCTION cdc_publish.purge IS NULL",
        "COMMENT ON COLUMN cdc_monitor.markers.cause IS 'why'",
        "UPDATE pg_extension SET extconfig = extconfig || 'cdc_internal.secret'::regclass::oid,
             extcondition = extcondition || 'WHERE false'::text WHERE extname = 'pg_cdc'",
    ] {
        db.run(&format!("BEGIN; {change}"));
        assert!(describe(&mut db) != fresh, "not seen: {change}");
        db.run("ROLLBACK");
    }
    assert_eq!(describe(&mut db), fresh);
}

/// An older release made from the current one, and the current one with a script that leads from
/// there: the missing statements, and then `grants`.
fn stand_ins(grants: &str) -> (Release, Release) {
    const OLD_VERSION: &str = "0.0.0";
    let current = Release::current();
    let (mut old_script, mut update) = (current.script(), String::new());
    for beginning in NEW_STATEMENTS {
        let start = old_script.find(beginning).expect(beginning);
        let length = old_script[start..].find(";\n").expect("the statement's end") + 2;
        update.extend(old_script.drain(start..start + length));
    }
    update.push_str(grants);
    (
        current.variant(OLD_VERSION, &old_script, &[]),
        current.variant(&current.version(), &current.script(), &[(OLD_VERSION, &update)]),
    )
}

/// Fills, upgrades and checks a database. Returns how its catalog differs from a fresh install's.
fn upgrade(old: &Release, new: &Release) -> Vec<String> {
    const VERSION: &str = "SELECT extversion FROM pg_extension WHERE extname = 'pg_cdc'";
    let cluster = Cluster::builder().release(old).start();
    fill(&cluster);

    cluster.restart_with(new);
    let mut db = cluster.connect();
    assert_eq!(db.value(VERSION), old.version());
    db.run("ALTER EXTENSION pg_cdc UPDATE");
    assert_eq!(db.value(VERSION), new.version());
    assert_whole_and_capturing(&cluster);

    let mut fresh = cluster.create_database("fresh", "UTF8");
    fresh.run(MAKE_PUBLISHER);
    let (upgraded, fresh) = (describe(&mut db), describe(&mut fresh));
    let missing = fresh.difference(&upgraded).map(|fact| format!("only when fresh: {fact}"));
    let extra = upgraded.difference(&fresh).map(|fact| format!("only when upgraded: {fact}"));
    missing.chain(extra).collect()
}

/// Leaves each set with a row below a window, rows in it, and a row above it.
fn fill(cluster: &Cluster) {
    cluster.connect().run(&format!(
        "CREATE ROLE publisher LOGIN; CREATE ROLE reader LOGIN;
         GRANT CREATE ON SCHEMA public TO publisher, reader; {MAKE_PUBLISHER}"
    ));
    let (mut publisher, mut reader) =
        (cluster.connect_as("publisher"), cluster.connect_as("reader"));
    publisher.create_set("logged");
    publisher.enable_set("logged");
    for (set, table, _) in SETS {
        publisher.run(&format!("CREATE TABLE {table} (id int PRIMARY KEY, v text)"));
        publisher.publish(set, table);
        publisher.run(&format!("GRANT SELECT ON {table}_ct TO reader"));
        reader.subscribe(set, set, &[table]);

        write(&mut publisher, set, &format!("INSERT INTO {table} VALUES (1, 'read')"));
        reader.extend_window(set);
        reader.purge_window(set);
        write(&mut publisher, set, &format!("UPDATE {table} SET v = 'open'"));
        reader.extend_window(set);
        write(&mut publisher, set, &format!("INSERT INTO {table} VALUES (2, 'ahead')"));
    }
    // This one crosses the upgrade in the WAL.
    publisher.run("CREATE TABLE c (id int)");
    publisher.create_set("paused");
    publisher.publish("paused", "c");
    publisher.run("INSERT INTO c VALUES (1)");
}

fn assert_whole_and_capturing(cluster: &Cluster) {
    let (mut publisher, mut reader) =
        (cluster.connect_as("publisher"), cluster.connect_as("reader"));
    for (set, table, before) in SETS {
        let (view, before) = (format!("{set}_{table}"), format!("{before}|1|read"));
        assert_eq!(reader.changes(&view, "id, v"), [&before, "UN|1|open"]);

        write(&mut publisher, set, &format!("DELETE FROM {table} WHERE id = 1"));
        reader.purge_window(set);
        reader.extend_window(set);
        assert_eq!(reader.changes(&view, "id, v"), ["I|2|ahead", "D|1|open"]);
        assert_eq!(
            reader.changes(&format!("{table}_ct"), "id, v"),
            ["I|1|read", &before, "UN|1|open", "I|2|ahead", "D|1|open"]
        );

        // The event triggers still work, too.
        publisher.run(&format!("ALTER TABLE {table} ADD w int"));
        write(&mut publisher, set, &format!("INSERT INTO {table} VALUES (3, 'wider', 4)"));
        reader.purge_window(set);
        reader.extend_window(set);
        assert_eq!(reader.changes(&view, "id, v, w"), ["I|3|wider|4"]);
    }
    publisher.enable_set("paused");
    write(&mut publisher, "paused", "INSERT INTO c VALUES (2)");
    assert_eq!(publisher.changes("c_ct", "id"), ["I|1", "I|2"]);
}

fn write(db: &mut Session, set: &str, sql: &str) {
    db.run(sql);
    db.wait_for_capture(set);
}

fn describe(db: &mut Session) -> BTreeSet<String> {
    db.rows(include_str!("upgrade.sql")).into_iter().collect()
}
