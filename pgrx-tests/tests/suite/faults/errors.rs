//! A wrong argument gives an error that names the cause, and changes nothing.

use pg_cdc_tests::{Cluster, Report, Session};

use super::fixture::{Mode, SET, TABLE_T, assert_ora, commit_each, is_ora, segments, start};

/// What [`start_scene`] starts from, besides `t`.
const TABLES: &str = "
    CREATE TABLE u (id int, v text);
    CREATE TABLE unpublished (id int);
    CREATE VIEW a_view AS SELECT 1 AS id;
    CREATE UNLOGGED TABLE not_logged (id int);
    SET search_path = public, cdc_publish, cdc_subscribe";

// Each line has Oracle's number, text that the error must contain, and the call. Where Oracle
// documents several numbers for one mistake, any of them will do.

const SET_ERRORS: &str = "
    31401 | nowhere       | create_change_set('n', NULL, 'nowhere')
    31407 | end_date      | create_change_set('n', NULL, 'hotlog_source', 'N', now(), now())
    31408 | start_cscn    | create_change_set('n', NULL, 'hotlog_source', start_cscn => -1)
    31437 | sync_set      | create_change_set('sync_set', NULL, 'hotlog_source')
    31452 | stop_on_ddl   | create_change_set('n', NULL, 'hotlog_source', 'yes please')
    31483 | two words     | create_change_set('two words', NULL, 'hotlog_source')
    31487 | date          | create_change_set('n', NULL, 'sync_source', begin_date => now())
    31487 | date          | create_change_set('n', NULL, 'sync_source', end_date => now() + '1 day')
    31499 | set_name      | create_change_set(NULL, NULL, 'hotlog_source')
    31499 | source_name   | create_change_set('n')
    31503 | begin_date    | create_change_set('n', NULL, 'hotlog_source', 'N', 'infinity')
    31507 | 63            | create_change_set(repeat('n', 64), NULL, 'hotlog_source')
    31507 | 255           | create_change_set('n', repeat('d', 256), 'hotlog_source')
    31508 | stop_on_ddl   | create_change_set('n', NULL, 'sync_source', 'Y')
    31410 | missing       | alter_change_set('missing', 'text')
    31452 | enable        | alter_change_set('s', enable_capture => 'maybe')
    31498 | description   | alter_change_set('s', 'text', 'Y')
    31499 | set_name      | alter_change_set(NULL, 'text')
    31505 | sync_set      | alter_change_set('sync_set', 'text')
    31507 | 255           | alter_change_set('s', repeat('d', 256))
    31508 | own_sync      | alter_change_set('own_sync', enable_capture => 'N')
    31508 | stop_on_ddl   | alter_change_set('own_sync', stop_on_ddl => 'Y')
    31410 | missing       | drop_change_set('missing')
    31411 | change table  | drop_change_set('s')
    31499 | set_name      | drop_change_set(NULL)
    31505 | sync_set      | drop_change_set('sync_set')
    31410 | missing       | purge_change_set('missing')
    31452 | force         | purge_change_set('s', 'maybe')";

const SOURCE_ERRORS: &str = "
    31401 | nowhere       | drop_change_source('nowhere')
    31499 | source_name   | drop_change_source(NULL)
    31504 | sync_source   | drop_change_source('sync_source')
    31504 | hotlog_source | drop_change_source('hotlog_source')
    31504 | hotlog_source | alter_hotlog_change_source('hotlog_source', 'text')";

/// `NEW(` starts a valid `create_change_table`, `ALTER(` one that alters `t_ct`, and `FLAGS` is
/// seven times `'N'`.
const TABLE_ERRORS: &str = r#"
    31402 | sideways      | NEW(options_string => 'SIDEWAYS')
    31409 | column        | NEW('')
    31409 | column        | NEW('id int,, v text')
    31409 | column        | NEW('id number(6')
    31409 | "id"          | NEW('id, id')
    31409 | "id"          | NEW('id varchar2(10)')
    31409 | no_such_type  | NEW('id no_such_type')
    31416 | source_colmap | NEW(source_colmap => 'Y')
    31417 | rsid$         | NEW('id, RSID$ number')
    31451 | sometimes     | NEW(capture_values => 'sometimes')
    31452 | rs_id         | NEW(rs_id => 'x')
    31467 | missing       | NEW('missing int')
    31471 | object_id     | NEW(object_id => 'Y')
    31415 | missing       | create_change_table('public', 'n', 'missing', 'public', 't')
    31418 | missing       | create_change_table('public', 'n', 's', 'missing', 't')
    31419 | missing       | create_change_table('public', 'n', 's', 'public', 'missing')
    31422 | missing       | create_change_table('missing', 'n', 's', 'public', 't')
    31438 | t_ct          | create_change_table('public', 't_ct', 's', 'public', 't')
    31447 | pg_catalog    | create_change_table('pg_catalog', 'n', 's', 'public', 't')
    31450 | two words     | create_change_table('public', 'two words', 's', 'public', 't')
    31409 | row_id        | create_change_table('public', 'n', 's', 'public', 'u', row_id => 'Y')
    31409 | not_logged    | create_change_table('public', 'n', 's', 'public', 'not_logged')
    31409 31419 | a_view  | create_change_table('public', 'n', 's', 'public', 'a_view')
    31409 31499 | table   | create_change_table('public', NULL, 's', 'public', 't')
    31403 | "v"           | ALTER('add', 'v text', FLAGS)
    31409 31467 | missing | ALTER('add', 'missing int', FLAGS)
    31416 | source_colmap | ALTER('add', NULL, 'N', 'N', 'N', 'N', 'N', 'Y', 'N')
    31417 | cscn$         | ALTER('drop', 'cscn$', FLAGS)
    31423 | missing       | ALTER('drop', 'v, missing', FLAGS)
    31454 | modify        | ALTER('modify', 'v', FLAGS)
    31455 | t_ct          | ALTER('add', NULL, FLAGS)
    31471 | object_id     | ALTER('add', NULL, 'N', 'N', 'N', 'N', 'Y', 'N', 'N')
    31421 | missing       | alter_change_table('public', 'missing', 'drop', 'v', FLAGS)
    31422 | missing       | alter_change_table('missing', 't_ct', 'drop', 'v', FLAGS)
    31421 | missing       | drop_change_table('public', 'missing', 'N')
    31422 | missing       | drop_change_table('missing', 't_ct', 'N')
    31424 | t_ct          | drop_change_table('public', 't_ct', 'N')
    31441 | unpublished   | drop_change_table('public', 'unpublished', 'Y')
    31452 | force_flag    | drop_change_table('public', 't_ct', 'maybe')
    31421 | missing       | purge_change_table('public', 'missing')"#;

const SUBSCRIPTION_ERRORS: &str = "
    31409 31499 | name    | create_subscription('s', NULL, NULL)
    31415 | missing       | create_subscription('missing', NULL, 'n')
    31449 | two words     | create_subscription('two words', NULL, 'n')
    31452 | handles       | create_subscription('s', NULL, 'n', 'maybe')
    31457 | 255           | create_subscription('s', repeat('d', 256), 'n')
    31506 | running       | create_subscription('sync_set', NULL, 'RUNNING')
    31510 | cdc$          | create_subscription('s', NULL, 'CDC$n')
    31511 | 63            | create_subscription('s', NULL, repeat('n', 64))
    31409 | column        | subscribe('blank', 'public', 't', 'id,,v', 'n')
    31425 | missing       | subscribe('missing', 'public', 't', NULL, 'n')
    31426 | running       | subscribe('running', 'public', 't', NULL, 'n')
    31427 | pending       | subscribe('pending', 'public', 't', NULL, 'n')
    31428 | column        | subscribe('blank', 'public', 't', 'id, missing', 'n')
    31430 | a_view        | subscribe('blank', 'public', 't', NULL, 'a_view')
    31432 | missing       | subscribe('blank', 'public', 'missing', NULL, 'n')
    31431 31466 | public  | subscribe('blank', 'public', 'u', NULL, 'n')
    31466 | unpublished   | subscribe('blank', 'public', 'unpublished', NULL, 'n')
    31466 | 987654        | subscribe('blank', 987654, NULL, 'n')
    31510 | cdc$          | subscribe('blank', 'public', 't', NULL, 'cdc$n')
    31511 | 63            | subscribe('blank', 'public', 't', NULL, repeat('n', 64))
    31425 | missing       | activate_subscription('missing')
    31426 31439 | running | activate_subscription('running')
    31409 31499 | name    | extend_window(NULL)
    31425 | missing       | extend_window('missing')
    31429 | pending       | extend_window('pending')
    31508 | upper_bound   | extend_window('on_sync', now())
    31509 | orphan        | extend_window('orphan')
    31425 | missing       | purge_window('missing')
    31429 | pending       | purge_window('pending')
    31425 | missing       | cdc_subscribe.drop_subscription('missing')
    31425 | missing       | cdc_publish.drop_subscription('missing')";

fn start_scene() -> (Cluster, Session) {
    let (cluster, mut db) = start(TABLE_T);
    db.run(TABLES);
    Mode::LogBased.capture(&mut db, &["t"]);
    Mode::Synchronous.create_set(&mut db, "own_sync", "");
    db.publish("own_sync", "unpublished");
    db.subscribe("orphan", "own_sync", &["unpublished"]);
    db.publish("sync_set", "u");
    db.subscribe("on_sync", "sync_set", &["u"]);
    db.subscribe("running", SET, &["t"]);
    db.run(
        "SELECT drop_change_table('public', 'unpublished_ct', 'Y');
         SELECT create_subscription('s', NULL, 'blank');
         SELECT create_subscription('s', NULL, 'pending');
         SELECT subscribe('pending', 'public', 't', NULL, 'pending_t')",
    );
    (cluster, db)
}

/// Everything that a call might have changed.
fn configuration(db: &mut Session) -> Vec<String> {
    let mut rows = db.rows(
        "SELECT set_name, set_description, capture_enabled FROM cdc_dictionary.change_sets;
         TABLE cdc_dictionary.change_tables;
         TABLE cdc_dictionary.dba_published_columns;
         TABLE cdc_dictionary.dba_subscriptions;
         TABLE cdc_dictionary.dba_subscribed_columns;
         SELECT slot_name FROM pg_replication_slots;
         SELECT relname, relnatts, relreplident FROM pg_class
         WHERE relnamespace = 'public'::regnamespace AND NOT relispartition",
    );
    rows.sort();
    rows
}

/// Reports every line that goes wrong, not just the first.
fn assert_errors(table: &str) {
    let (_cluster, mut db) = start_scene();
    let before = configuration(&mut db);
    let mut failures = Vec::new();
    for line in table.trim().lines() {
        let fields: Vec<_> = line.split('|').map(str::trim).collect();
        let [numbers, cause, call] = fields[..] else {
            panic!("malformed line: {line}");
        };
        let call = call
            .replace("NEW(", "create_change_table('public', 'n', 's', 'public', 't', ")
            .replace("ALTER(", "alter_change_table('public', 't_ct', ")
            .replace("FLAGS", &["'N'"; 7].join(", "));
        let Err(error) = db.try_run(&format!("SELECT {call}")) else {
            failures.push(format!("{}\n    no error", line.trim()));
            continue;
        };
        let error = Report::from(error.as_db_error().expect("an error from the server"));
        let mut numbers = numbers.split(' ').map(|number| number.parse().unwrap());
        let text = format!("{} {} {}", error.message, error.detail, error.hint).to_lowercase();
        if !(numbers.any(|number| is_ora(&error, number)) && text.contains(cause)) {
            failures.push(format!("{}\n    {error:?}", line.trim()));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert_eq!(configuration(&mut db), before);
}

#[test]
fn wrong_arguments_for_change_sets() {
    assert_errors(SET_ERRORS);
}

#[test]
fn wrong_arguments_for_change_sources() {
    assert_errors(SOURCE_ERRORS);
}

#[test]
fn wrong_arguments_for_change_tables() {
    assert_errors(TABLE_ERRORS);
}

#[test]
fn wrong_arguments_for_subscriptions() {
    assert_errors(SUBSCRIPTION_ERRORS);
}

#[test]
fn plain_sql_cannot_break_a_change_table_or_write_through_a_view() {
    let (_cluster, mut db) = start_scene();
    commit_each(&mut db, [1]);
    db.wait_for_capture(SET);
    db.extend_window("running");
    let before = configuration(&mut db);
    assert_ora(&mut db, 31496, "DROP TABLE t_ct CASCADE");
    let segment = db.value(&format!("SELECT min(relname) FROM {}", segments("t_ct")));
    for statement in [
        "ALTER TABLE t_ct ADD extra int",
        "ALTER TABLE t_ct DROP v CASCADE",
        "ALTER TABLE t_ct RENAME v TO w",
        "ALTER TABLE u_ct RENAME rsid$ TO position",
        &format!("DROP TABLE {segment}"),
        "DELETE FROM running_t",
        "UPDATE running_t SET v = NULL",
    ] {
        assert_ne!(db.error(statement).code.code(), "XX000", "{statement}");
    }
    assert_eq!(configuration(&mut db), before);
    assert_eq!(db.changes("running_t", "id"), ["I|1"]);
}
