//! Handlers, directives and tags.

use super::scene::*;

const LOG: &str = "CREATE TABLE log (id serial, entry text)";
const ENTRIES: &str = "SELECT entry FROM log ORDER BY id";

fn handler(name: &str, parameters: &str, entry: &str) -> String {
    format!(
        "CREATE PROCEDURE {name}({parameters}) LANGUAGE plpgsql AS $$ BEGIN INSERT INTO log (entry) VALUES ({entry}); END $$"
    )
}

#[test]
fn handlers_get_rows_ddl_and_commits_in_order() {
    let (_cluster, mut db) = replicate(&format!("{T}; {LOG}"));
    db.run(&handler("on_row", "m anydata", "concat_ws(' ', get_command_type(convert_anydata_to_lcr_row(m)), get_streams_name(), get_streams_type(), current_user)"));
    db.run(&handler("on_ddl", "m anydata", "(SELECT get_command_type(l) || ' ' || get_object_name(l) FROM convert_anydata_to_lcr_ddl(m) l)"));
    db.run(&handler("on_commit", "scn numeric", "'commit ' || (scn > 0)"));
    db.run(
        "SELECT cdc_streams_adm.add_schema_rules('src', kind, name, include_dml => false, include_ddl => true)
         FROM (VALUES ('capture', 'cap'), ('apply', 'app')) v (kind, name);
         SELECT cdc_apply_adm.set_dml_handler('dst.t', 'TABLE', 'UPDATE', user_procedure => 'on_row');
         SELECT cdc_apply_adm.alter_apply('app', ddl_handler => 'on_ddl', precommit_handler => 'on_commit')",
    );
    db.run("INSERT INTO src.t VALUES (1, 'a'); CREATE INDEX i ON src.t (v); UPDATE src.t SET v = 'b'; CREATE TABLE public.other ()");
    db.run("BEGIN; SAVEPOINT s; CREATE VIEW src.gone AS SELECT; ROLLBACK TO s; DROP INDEX src.i; COMMIT");
    assert_eq!(
        applied(&mut db, ENTRIES),
        ["CREATE INDEX I", "UPDATE APP APPLY adm", "commit true", "DROP INDEX I", "commit true"]
    );
    assert_eq!(db.rows("TABLE dst.t"), ["1|a"]);
    assert_eq!(
        db.rows("SELECT operation_name, user_procedure FROM dba_apply_dml_handlers"),
        ["UPDATE|PUBLIC.ON_ROW"]
    );
    assert_eq!(
        db.rows("SELECT ddl_handler, apply_tag, status FROM dba_apply"),
        [r"PUBLIC.ON_DDL|\x00|ENABLED"]
    );

    db.run("SELECT cdc_apply_adm.alter_apply('app', remove_ddl_handler => true)");
    db.run("CREATE INDEX i ON src.t (v)");
    assert!(wait_for_abort(&mut db).contains("no handler for a DDL"));
}

#[test]
fn an_error_handler_can_resolve_a_conflict() {
    let (_cluster, mut db) = replicate(T);
    db.run(
        "CREATE PROCEDURE overwrite(m anydata, depth numeric, numbers numeric[], messages text[]) LANGUAGE plpgsql AS $$
         DECLARE lcr lcr$_row_record := convert_anydata_to_lcr_row(m);
         BEGIN
             ASSERT depth = 1 AND numbers[1] = 1 AND messages[1] ~ '^23505';
             DELETE FROM dst.t WHERE id = accessnumber(get_value(lcr, 'new', 'id'));
             PERFORM execute(lcr, true);
         END $$;
         SELECT cdc_apply_adm.set_dml_handler('dst.t', 'TABLE', 'INSERT', true, 'overwrite');
         INSERT INTO dst.t VALUES (2, 'old')",
    );
    db.run("INSERT INTO src.t VALUES (1, 'a'), (2, 'b')");
    assert_copied(&mut db, "t");
}

#[test]
fn a_handler_that_fails_leaves_nothing_behind() {
    let (_cluster, mut db) = replicate(&format!("{T}; {LOG}"));
    db.run(&handler(
        "on_row",
        "m anydata",
        "1 / accessnumber(get_value(convert_anydata_to_lcr_row(m), 'new', 'id'))::int",
    ));
    db.run("SELECT cdc_apply_adm.set_dml_handler('dst.t', 'TABLE', 'DEFAULT', user_procedure => 'on_row', apply_name => 'app')");
    db.run("INSERT INTO src.t VALUES (1, 'a'), (0, 'b')");
    assert!(wait_for_abort(&mut db).contains("division by zero"));
    assert_eq!(db.count("log"), 0);
}

#[test]
fn a_message_handler_gets_users_messages_that_meet_its_rule() {
    let (_cluster, mut db) = prepare(LOG);
    db.run(&handler("on_message", "m anydata", "value_text(m)"));
    db.run(
        "SELECT cdc_streams_adm.add_message_rule('numeric', ':msg > 10', kind, name) FROM (VALUES ('apply', 'app'), ('dequeue', 'reader')) v (kind, name);
         SELECT cdc_apply_adm.alter_apply('app', message_handler => 'on_message')",
    );
    db.run(START_APPLY);
    db.run("SELECT cdc_streams_messaging.enqueue('streams_queue', m) FROM unnest(ARRAY[convertnumber(5), convertvarchar2('20'), convertnumber(30)]) m");
    assert_eq!(applied(&mut db, ENTRIES), ["30"]);
    assert_eq!(
        db.rows("SELECT object FROM cdc_monitor.health_check(max_idle => '-1 s')"),
        ["queue adm.streams_queue"]
    );
    assert_eq!(
        db.value(
            "SELECT value_text(cdc_streams_messaging.dequeue('streams_queue', 'reader', wait => 0))"
        ),
        "30"
    );
}

#[test]
fn a_rule_can_have_its_messages_enqueued_instead() {
    let (_cluster, mut db) = replicate(T);
    db.run(&format!(
        "SELECT cdc_streams_adm.set_up_queue(queue_name => 'out'), cdc_aqadm.add_subscriber('out', 'reader');
         SELECT cdc_apply_adm.set_enqueue_destination({RULE}, 'out'), cdc_apply_adm.set_execute({RULE}, false)"
    ));
    db.run("INSERT INTO src.t VALUES (1, 'a')");
    assert_eq!(applied(&mut db, "SELECT count(*) FROM dst.t"), ["0"]);
    assert_eq!(
        db.value(
            "SELECT get_object_owner(l), get_source_database_name(l), get_commit_scn(l) > 0, value_text(get_value(l, 'new', 'v'))
             FROM convert_anydata_to_lcr_row(cdc_streams_messaging.dequeue('out', 'reader', wait => 0)) l"
        ),
        "DST|POSTGRES|t|a"
    );
    assert_eq!(db.rows("SELECT destination_queue_name, execute_event FROM dba_apply_enqueue NATURAL JOIN dba_apply_execute"), ["ADM.OUT|NO"]);
}

#[test]
fn transactions_that_are_applied_together_stay_apart_in_a_queue() {
    let (_cluster, mut db) = replicate(T);
    db.run(&format!(
        "SELECT cdc_aqadm.add_subscriber('streams_queue', 'reader'), cdc_apply_adm.set_enqueue_destination({RULE}, 'streams_queue');
         SELECT cdc_capture_adm.stop_capture('cap')"
    ));
    db.run("INSERT INTO src.t VALUES (1), (2)");
    db.run("INSERT INTO src.t VALUES (3)");
    db.run("SELECT cdc_capture_adm.start_capture('cap')");
    let sizes = "SELECT count(*) FROM cdc_aq.dequeue_array('streams_queue', cdc_aq.dequeue_options_t(consumer_name => 'reader', wait => 0), 9, NULL::anydata)
                 GROUP BY (message_properties).transaction_group ORDER BY 1";
    assert_eq!(applied(&mut db, sizes), ["1", "2"]);
}

fn tags_mark_each_change(capture: &str) {
    let (_cluster, mut db) = prepare(T);
    connect_schemas(&mut db, capture);
    db.run(
        r"BEGIN; INSERT INTO src.t VALUES (1); SELECT set_tag('\x1d'); INSERT INTO src.t VALUES (2);
          SAVEPOINT s; SELECT set_tag(NULL); INSERT INTO src.t VALUES (3); ROLLBACK TO s;
          INSERT INTO src.t VALUES (4); SELECT set_tag(); INSERT INTO src.t VALUES (5); SELECT set_tag('\x1e'); COMMIT",
    );
    db.run("INSERT INTO src.t VALUES (6)");
    assert_eq!(db.value("SELECT get_tag()"), r"\x1e");
    db.run("BEGIN; INSERT INTO src.t VALUES (8); RESET ALL; INSERT INTO src.t VALUES (9); SELECT set_tag('a'); COMMIT");
    db.run("DISCARD ALL");
    db.run("INSERT INTO src.t VALUES (7)");
    assert_eq!(applied(&mut db, "SELECT id FROM dst.t ORDER BY 1"), ["1", "5", "7", "9"]);
}

#[test]
fn tags_mark_each_change_in_the_log() {
    tags_mark_each_change("capture");
}

#[test]
fn tags_mark_each_synchronous_change() {
    tags_mark_each_change("sync_capture");
}

#[test]
fn applied_changes_do_not_come_round_again_but_are_changes_to_others() {
    let (cluster, mut db) = replicate(T);
    db.run(
        "SELECT cdc_streams_adm.add_schema_rules('dst', 'capture', 'cap'),
                cdc_streams_adm.rename_schema(dml_rule_name, 'dst', 'src') FROM cdc_streams_adm.add_schema_rules('dst', 'apply', 'app')",
    );
    let mut root = cluster.connect();
    root.create_set("s");
    root.run("SELECT cdc_publish.create_change_table('public', 't_ct', 's', 'dst', 't')");
    root.enable_set("s");
    db.run("INSERT INTO src.t VALUES (1, 'there')");
    db.run("INSERT INTO dst.t VALUES (2, 'back')");
    db.run(WAIT);
    assert_copied(&mut db, "t");
    root.wait_for_capture("s");
    assert_eq!((db.count("src.t"), root.count("t_ct")), (2, 2));
}

#[test]
fn extra_attributes_tell_of_the_statement() {
    let (_cluster, mut db) = replicate(&format!("{T}; {LOG}"));
    let attributes = "unnest('{USERNAME,session#,row_id,tx_name,thread#}'::text[]) a";
    db.run(&handler("on_row", "m anydata", &format!("(SELECT string_agg(value_text(get_extra_attribute(convert_anydata_to_lcr_row(m), a)), ' ') FROM {attributes})")));
    db.run(&format!(
        "SELECT cdc_apply_adm.set_dml_handler('dst.t', 'TABLE', 'INSERT', user_procedure => 'on_row');
         SELECT cdc_capture_adm.include_extra_attribute('cap', a) FROM {attributes}"
    ));
    db.run("SET pg_cdc.context = 'job'; INSERT INTO src.t VALUES (7)");
    let expected = format!("ADM {} 7 job 1", db.pid());
    assert_eq!(applied(&mut db, ENTRIES), [expected]);
    assert_eq!(db.count("dba_capture_extra_attributes WHERE include = 'YES'"), 5);
}
