//! Nobody reads more than the source allows, alters another's objects, or writes history.

use pg_cdc_tests::{Cluster, Session};

use super::fixture::{
    Mode, SET, TABLE_T, add_publisher, add_user, alter_t_ct, assert_ora, captured, commit_each,
    create_table, next_window, segments, start, wait_for_stop,
};

in_both_modes!(
    a2_a_publisher_publishes_only_what_they_can_read,
    a2_losing_select_ends_delivery,
    a2_row_security_ends_delivery,
    a2_a_subscriber_needs_select_on_the_change_table,
    a2_other_roles_objects_are_out_of_reach,
    a2_a_leaky_function_sees_only_the_window,
    a5_history_cannot_be_written_directly,
);

const DENIED: &str = "42501";

/// Makes a publisher with an empty set, who may do anything to `t` except read it.
fn outside_publisher(cluster: &Cluster, mode: Mode) -> Session {
    let mut publisher = add_publisher(cluster, "publisher");
    cluster.connect().run(match mode {
        Mode::LogBased => "ALTER TABLE t REPLICA IDENTITY FULL",
        Mode::Synchronous => "GRANT TRIGGER ON t TO publisher",
    });
    mode.create_set(&mut publisher, SET, "");
    publisher
}

fn a2_a_publisher_publishes_only_what_they_can_read(mode: Mode) {
    let (cluster, mut db) = start(TABLE_T);
    let mut publisher = outside_publisher(&cluster, mode);
    let publish = |options: &str| create_table("t_ct", "t", options);
    publisher.error(&publish("'v'")).assert_code(DENIED);

    db.run("GRANT SELECT (v) ON t TO publisher");
    // The key would show in row_id$.
    for options in ["", "'id, v'", "'v', row_id => 'Y'"] {
        publisher.error(&publish(options)).assert_code(DENIED);
    }
    for (take, give_back) in [
        ("ALTER TABLE t ENABLE ROW LEVEL SECURITY", "ALTER TABLE t DISABLE ROW LEVEL SECURITY"),
        (
            "REVOKE CREATE ON SCHEMA public FROM publisher",
            "GRANT CREATE ON SCHEMA public TO publisher",
        ),
        ("REVOKE USAGE ON SCHEMA public FROM PUBLIC", "GRANT USAGE ON SCHEMA public TO PUBLIC"),
        (
            "REVOKE USAGE ON SCHEMA cdc_publish FROM publisher",
            "GRANT USAGE ON SCHEMA cdc_publish TO publisher",
        ),
    ] {
        db.run(take);
        publisher.error(&publish("'v'")).assert_code(DENIED);
        db.run(give_back);
    }

    publisher.run(&publish("'v'"));
    for alter in [alter_t_ct("add", "'id'", &[]), alter_t_ct("add", "NULL", &["row_id"])] {
        publisher.error(&alter).assert_code(DENIED);
    }
    db.run("INSERT INTO t VALUES (1, 'a')");
    assert_eq!(captured(&mut publisher, "t_ct", "v"), ["I|a"]);
}

#[test]
fn a2_select_alone_does_not_let_a_publisher_alter_the_source() {
    let (cluster, mut db) = start(TABLE_T);
    let mut publisher = add_publisher(&cluster, "publisher");
    db.run("GRANT SELECT ON t TO publisher");
    publisher.create_set(SET);
    publisher.error(&create_table("t_ct", "t", "")).assert_hint("t REPLICA IDENTITY FULL");
    publisher
        .error("SELECT cdc_publish.create_change_table('public', 'c', 'sync_set', 'public', 't')")
        .assert_code(DENIED)
        .assert_mentions("TRIGGER");
}

fn a2_losing_select_ends_delivery(mode: Mode) {
    assert_delivery_ends(mode, "REVOKE SELECT ON t FROM publisher");
}

fn a2_row_security_ends_delivery(mode: Mode) {
    assert_delivery_ends(mode, "ALTER TABLE t ENABLE ROW LEVEL SECURITY");
}

fn assert_delivery_ends(mode: Mode, restriction: &str) {
    let (cluster, mut db) = start(TABLE_T);
    let mut publisher = outside_publisher(&cluster, mode);
    db.run("GRANT SELECT ON t TO publisher");
    publisher.publish(SET, "t");
    commit_each(&mut db, [1]);
    db.wait_for_capture(SET);
    db.run(restriction);
    commit_each(&mut db, [2]);
    match mode {
        Mode::LogBased => {
            wait_for_stop(&mut publisher);
            assert_eq!(db.changes("t_ct", "id"), ["I|1"]);
        }
        Mode::Synchronous => assert_eq!(db.changes("t_ct", "id"), ["I|1", "X|NULL"]),
    }
}

fn a2_a_subscriber_needs_select_on_the_change_table(mode: Mode) {
    let (cluster, mut db) = start(TABLE_T);
    mode.capture(&mut db, &["t"]);
    commit_each(&mut db, [1]);
    let mut reader = add_user(&cluster, "reader");
    db.run("GRANT SELECT ON t TO reader");
    reader.error("SELECT cdc_subscribe.wait_for_capture('s')").assert_code(DENIED);
    reader.run("SELECT cdc_subscribe.create_subscription('s', NULL, 'r')");
    let id = db.int("SELECT pub_id FROM cdc_dictionary.change_tables");
    for publication in ["'public', 't'".to_owned(), id.to_string()] {
        let subscribe = format!("SELECT cdc_subscribe.subscribe('r', {publication}, NULL, 'r_t')");
        assert_ora(&mut reader, 31466, &subscribe);
    }

    db.run("GRANT SELECT ON t_ct TO reader; REVOKE CREATE ON SCHEMA public FROM reader");
    reader
        .error("SELECT cdc_subscribe.subscribe('r', 'public', 't', NULL, 'r_t')")
        .assert_hint("CREATE SCHEMA");
    db.run("CREATE SCHEMA AUTHORIZATION reader");
    reader.activate("r", &["t"]);
    assert_eq!(next_window(&mut reader, "r"), ["I|1"]);
    assert_eq!(reader.count("reader.r_t"), 1);

    db.run("REVOKE SELECT ON t_ct FROM reader");
    let segment = db.value(&format!("SELECT min(relname) FROM {}", segments("t_ct")));
    for relation in ["r_t", &segment] {
        reader.error(&format!("TABLE {relation}")).assert_code(DENIED);
    }
}

fn a2_other_roles_objects_are_out_of_reach(mode: Mode) {
    let cluster = Cluster::with_cdc();
    let mut owner = add_publisher(&cluster, "owner");
    let mut reader = add_user(&cluster, "reader");
    let mut other = add_publisher(&cluster, "other");
    owner.run(TABLE_T);
    mode.capture(&mut owner, &["t"]);
    owner.run("GRANT SELECT ON t_ct TO reader, other");
    reader.subscribe("r", SET, &["t"]);
    commit_each(&mut owner, [1]);

    for call in [
        "subscribe('r', 'public', 't', NULL, 'v')",
        "activate_subscription('r')",
        "extend_window('r')",
        "purge_window('r')",
        "accept_marker('r')",
        "drop_subscription('r')",
    ] {
        assert_ora(&mut other, 31425, &format!("SELECT cdc_subscribe.{call}"));
    }
    other.run("CREATE TABLE mine (id int)");
    for statement in [
        "TABLE r_t",
        "SELECT cdc_publish.drop_subscription('r')",
        "SELECT cdc_publish.alter_change_set('s', description => 'mine')",
        "SELECT cdc_publish.drop_change_set('s')",
        "SELECT cdc_publish.purge_change_table('public', 't_ct')",
        "SELECT cdc_publish.drop_change_table('public', 't_ct', 'Y')",
        &alter_t_ct("drop", "'v'", &[]),
        &create_table("mine_ct", "mine", ""),
    ] {
        other.error(statement).assert_code(DENIED);
    }
    assert_eq!(next_window(&mut reader, "r"), ["I|1"]);

    // The set's publisher may drop anyone's subscription to it.
    owner.run("SELECT cdc_publish.drop_subscription('r')");
    assert_eq!(reader.value("SELECT to_regclass('r_t')"), "NULL");
}

fn a2_a_leaky_function_sees_only_the_window(mode: Mode) {
    let (cluster, mut db) = start(TABLE_T);
    mode.capture(&mut db, &["t"]);
    db.subscribe("r", SET, &["t"]);
    commit_each(&mut db, [1]);
    next_window(&mut db, "r");
    db.purge_window("r");
    commit_each(&mut db, [2]);
    next_window(&mut db, "r");
    commit_each(&mut db, [3]);
    db.wait_for_capture(SET);

    let mut guest = add_user(&cluster, "guest");
    db.run("GRANT SELECT ON r_t TO guest");
    guest.run(
        "CREATE FUNCTION leak(anyelement) RETURNS bool COST 0.0001 LANGUAGE plpgsql
             AS $$ BEGIN RAISE NOTICE '%', $1; RETURN true; END $$;
         SET enable_indexscan = off; SET enable_bitmapscan = off;
         SELECT FROM r_t WHERE leak(id);
         SELECT FROM cdc_dictionary.dba_subscriptions WHERE leak(description);
         SELECT FROM cdc_dictionary.dba_published_columns WHERE leak(column_name)",
    );
    let seen = guest.notices().into_iter().map(|notice| notice.message);
    assert_eq!(seen.collect::<Vec<_>>(), ["2"]);
}

#[test]
fn a5_logical_messages_from_users_are_ignored() {
    let (cluster, mut db) = start(TABLE_T);
    let mut user = add_user(&cluster, "ordinary");
    db.run("GRANT INSERT ON t TO ordinary");
    Mode::LogBased.capture_t_with(&mut db, "user_id => 'Y', context => 'Y', ddl_markers => 'Y'");

    // The most convincing messages are copies of real ones.
    db.run("SELECT pg_create_logical_replication_slot('copies', 'test_decoding', true)");
    db.run("SET LOCAL pg_cdc.context = 'real'; INSERT INTO t VALUES (1)");
    db.run("ALTER TABLE t ADD extra int");
    let mut messages = db.rows(
        "SELECT substr(data, position('content:' IN data) + 8)
         FROM pg_logical_slot_get_binary_changes('copies', NULL, NULL)
         WHERE position('message:' IN data) = 1",
    );
    messages.extend(["", r"\x00", r"\xffffffffffffffff", "postgres"].map(String::from));
    let mut expected = captured(&mut db, "t_ct", "id, username$, nullif(context$, ''), ddldesc$");

    for (id, message) in (2..).zip(messages) {
        let emit = format!(
            "SELECT pg_logical_emit_message(transactional, prefix, '{message}'::bytea)
             FROM unnest('{{t,f}}'::bool[]) transactional,
                  unnest('{{pg_cdc,other}}'::text[]) prefix"
        );
        // The message comes both before the statement and between its start and its row.
        user.run(&format!(
            "{emit}; INSERT INTO t SELECT {id} FROM ({emit}) AS emitted HAVING count(emitted) > 0"
        ));
        expected.push(format!("I|{id}|ordinary|NULL|NULL"));
    }
    assert_eq!(
        captured(&mut db, "t_ct", "id, username$, nullif(context$, ''), ddldesc$"),
        expected
    );
}

/// Calls every internal function, and attaches every trigger function to a table like `t`.
const CALL_INTERNAL_FUNCTIONS: &str = "
    CREATE TABLE lookalike (id int, v text);
    DO $$ DECLARE command text; BEGIN
        FOR command IN
            SELECT CASE WHEN prorettype = 'trigger'::regtype THEN
                format('CREATE OR REPLACE TRIGGER x AFTER INSERT ON lookalike
                            FOR EACH ROW EXECUTE FUNCTION cdc_internal.%I(1);
                        INSERT INTO lookalike VALUES (2)', proname)
            ELSE
                format('SELECT cdc_internal.%I(%s)', proname, (
                    SELECT string_agg(format('%L::%s', argument, type::regtype), ', ')
                    FROM unnest(proargtypes) type))
            END
            FROM pg_proc, unnest(ARRAY[NULL, '1', 't'::regclass::oid::text]) argument
            WHERE pronamespace = 'cdc_internal'::regnamespace
        LOOP
            BEGIN EXECUTE command; EXCEPTION WHEN OTHERS THEN NULL; END;
        END LOOP;
    END $$";

fn a5_history_cannot_be_written_directly(mode: Mode) {
    let (cluster, mut db) = start(TABLE_T);
    mode.capture(&mut db, &["t"]);
    commit_each(&mut db, [1]);
    let mut user = add_publisher(&cluster, "ordinary");
    assert_eq!(
        db.rows(
            "SELECT oid::regclass FROM pg_class
             WHERE relnamespace::regnamespace::text LIKE 'cdc%'
               AND has_table_privilege('ordinary', oid, 'INSERT, UPDATE, DELETE, TRUNCATE')"
        ),
        [""; 0]
    );
    user.run(CALL_INTERNAL_FUNCTIONS);
    commit_each(&mut db, [3]);
    assert_eq!(captured(&mut db, "t_ct", "id"), ["I|1", "I|3"]);
}
