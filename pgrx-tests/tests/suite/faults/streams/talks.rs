//! The examples of the talks "Oracle Streams: Step by Step" and "Implementing Replication with Oracle Streams".

use pg_cdc_tests::{Cluster, Session};

use super::scene::{self, applied, wait_for_abort};

const STEPS: [&str; 10] = [
    "SELECT cdc_streams_adm.set_up_queue(queue_table => 'streams.streams_ent_queue_table', queue_name => 'streams.streams_ent_queue')",
    "SELECT cdc_streams_adm.add_table_rules(table_name => 'hr.employees', streams_type => 'capture', streams_name => 'capture_emp',
         queue_name => 'streams.streams_ent_queue', include_dml => true, include_ddl => false, inclusion_rule => true)",
    "DO $$ DECLARE l_scn numeric; BEGIN
         l_scn := cdc_flashback.get_system_change_number();
         PERFORM cdc_apply_adm.set_table_instantiation_scn(
             source_object_name => 'hr.employees', source_database_name => 'postgres', instantiation_scn => l_scn);
     END $$",
    "DO $$ DECLARE rule_dml varchar(30); rule_ddl varchar(30); BEGIN
         SELECT * INTO rule_dml, rule_ddl FROM cdc_streams_adm.add_table_rules(table_name => 'hr.employees', streams_type => 'apply',
             streams_name => 'apply_emp', queue_name => 'streams.streams_ent_queue', include_dml => true, include_ddl => false,
             source_database => 'postgres');
         PERFORM cdc_apply_adm.set_enqueue_destination(rule_name => rule_dml, destination_queue_name => 'streams.streams_ent_queue');
     END $$",
    "SELECT cdc_capture_adm.include_extra_attribute(capture_name => 'capture_emp', attribute_name => 'username', include => true)",
    "CREATE PROCEDURE emp_dml_handler(in_any anydata) LANGUAGE plpgsql AS $$
     DECLARE lcr lcr$_row_record; command varchar(30); old_values lcr$_row_list;
     BEGIN
         CALL GETOBJECT(in_any, lcr);
         command := GET_COMMAND_TYPE(lcr);
         INSERT INTO streams_monitor (txt_msg) VALUES (command || cdc_streams.CONVERT_LCR_TO_XML(in_any));
         CALL SET_COMMAND_TYPE(lcr, 'INSERT');
         CALL SET_OBJECT_NAME(lcr, 'EMPLOYEE_AUDIT');
         IF command IN ('DELETE', 'UPDATE') THEN
             old_values := GET_VALUES(lcr, 'old');
             CALL SET_VALUES(lcr, 'new', old_values);
             CALL SET_VALUES(lcr, 'old', NULL);
         END IF;
         CALL ADD_COLUMN(lcr, 'new', 'UPD_DATE', ConvertDate(now()));
         CALL ADD_COLUMN(lcr, 'new', 'user_name', GET_EXTRA_ATTRIBUTE(lcr, 'USERNAME'));
         CALL ADD_COLUMN(lcr, 'new', 'ACTION', ConvertVarChar2(command));
         PERFORM cdc_streams.EXECUTE(lcr, true);
     END $$",
    "SELECT cdc_apply_adm.set_dml_handler(object_name => 'hr.employees', object_type => 'TABLE', operation_name => operation,
         error_handler => false, user_procedure => 'streams.emp_dml_handler', apply_database_link => NULL, apply_name => NULL)
     FROM unnest('{INSERT,UPDATE,DELETE}'::text[]) AS operation",
    "SELECT cdc_apply_adm.set_parameter(apply_name => 'apply_emp', parameter => 'disable_on_error', value => 'n')",
    "SELECT cdc_apply_adm.start_apply(apply_name => 'apply_emp')",
    "SELECT cdc_capture_adm.start_capture(capture_name => 'capture_emp')",
];

const DEQUEUE_LOOP: &str = "
    CREATE PROCEDURE emp_dq(consumer varchar) LANGUAGE plpgsql AS $$
    DECLARE msg anydata; row_lcr lcr$_row_record; more_messages boolean := true; navigation varchar(30) := 'FIRST MESSAGE';
    BEGIN
        WHILE more_messages LOOP
            BEGIN
                msg := cdc_streams_messaging.dequeue(queue_name => 'streams.streams_ent_queue', streams_name => consumer,
                                                     navigation => navigation, wait => cdc_streams_messaging.no_wait());
                IF gettypename(msg) = 'SYS.LCR$_ROW_RECORD' THEN
                    CALL getobject(msg, row_lcr);
                    RAISE NOTICE '% row LCR dequeued', get_command_type(row_lcr);
                END IF;
                navigation := 'NEXT MESSAGE';
            EXCEPTION
                WHEN invalid_cursor_state THEN navigation := 'NEXT TRANSACTION';
                WHEN no_data_found THEN more_messages := false; RAISE NOTICE 'No more messages.';
            END;
            COMMIT;
        END LOOP;
    END $$";

fn start_step_by_step() -> (Cluster, Session) {
    let (cluster, _) = super::start(
        "CREATE ROLE hr LOGIN; CREATE SCHEMA AUTHORIZATION hr
             CREATE TABLE employees (employee_id int PRIMARY KEY, last_name varchar(25), salary numeric(8, 2), hire_date date)
             CREATE TABLE employee_audit (LIKE hr.employees, upd_date timestamptz, user_name varchar(30), action varchar(30));
         CREATE USER streams IN ROLE hr; CREATE SCHEMA AUTHORIZATION streams CREATE TABLE streams_monitor (txt_msg text);
         ALTER ROLE streams SET search_path = streams, cdc_streams, cdc_dictionary;
         SELECT cdc_streams_auth.grant_admin_privilege(grantee => 'streams', grant_privileges => true)",
    );
    let mut db = cluster.connect_as("streams");
    STEPS.iter().for_each(|step| db.run(step));
    (cluster, db)
}

#[test]
fn step_by_step_keeps_an_audit_table_and_feeds_a_consumer() {
    let (cluster, mut db) = start_step_by_step();
    db.run("SELECT cdc_streams_adm.add_table_rules('hr.employees', 'dequeue', 'hr', 'streams.streams_ent_queue', include_tagged_lcr => true)");
    let mut hr = cluster.connect_as("hr");
    hr.run("INSERT INTO employees VALUES (207, 'Smith', 777.50, '1994-06-07')");
    hr.run("UPDATE employees SET salary = 5999");
    hr.run("DELETE FROM employees");
    db.run("SELECT cdc_apply_adm.wait_for_apply('apply_emp')");
    assert_eq!(db.rows("SELECT error_message FROM dba_apply_error"), [""; 0]);
    assert_eq!(
        db.rows("SELECT action, user_name, employee_id, salary, hire_date, now() - upd_date < '1 hour' FROM hr.employee_audit"),
        ["INSERT|HR|207|777.50|1994-06-07|t", "UPDATE|HR|207|777.50|1994-06-07|t", "DELETE|HR|207|5999.00|1994-06-07|t"]
    );
    assert_eq!(db.count("streams_monitor WHERE txt_msg ~ '^[A-Z]{6}<.*Smith'"), 3);

    db.run(DEQUEUE_LOOP);
    db.notices();
    db.run("CALL emp_dq('HR')");
    let printed: Vec<_> = db.notices().into_iter().map(|notice| notice.message).collect();
    assert_eq!(
        printed,
        [
            "INSERT row LCR dequeued",
            "UPDATE row LCR dequeued",
            "DELETE row LCR dequeued",
            "No more messages."
        ]
    );
}

#[test]
fn the_rule_the_schema_rename_and_the_mended_salary() {
    let (_cluster, mut db) = scene::prepare(
        "CREATE SCHEMA hr CREATE TABLE employees (employee_id int PRIMARY KEY, salary numeric(8, 2)) CREATE TABLE jobs (id int);
         CREATE SCHEMA hr_repl CREATE TABLE employees (LIKE hr.employees INCLUDING ALL)",
    );
    db.run(&format!(
        "SELECT cdc_streams_adm.add_schema_rules('hr', 'capture', 'cap');
         SELECT cdc_rule_adm.create_rule(rule_name => 'adm.hr51', condition =>
             $$:dml.get_object_owner() = 'HR' AND :dml.get_object_name() = 'EMPLOYEES' AND :dml.is_null_tag() = 'Y'$$);
         SELECT cdc_rule_adm.create_rule_set('adm.hr_rules'), cdc_rule_adm.add_rule('hr51', 'hr_rules');
         SELECT cdc_apply_adm.create_apply('streams_queue', 'app', 'hr_rules', apply_captured => true);
         SELECT cdc_streams_adm.rename_schema(rule_name => 'ADM.HR51', from_schema_name => 'HR', to_schema_name => 'HR_REPL',
                                              step_number => 0, operation => 'ADD');
         {}; {}; SELECT cdc_capture_adm.start_capture('cap')",
        scene::INSTANTIATE,
        scene::START_APPLY
    ));
    assert_eq!(
        db.rows("SELECT rule_owner || '.' || rule_name, transform_type, from_schema_name, to_schema_name FROM dba_streams_transformations"),
        ["ADM.HR51|DECLARATIVE TRANSFORMATION|HR|HR_REPL"]
    );
    db.run("INSERT INTO hr.employees SELECT n, 5000 FROM generate_series(1, 110) n; INSERT INTO hr.jobs VALUES (1)");
    assert_eq!(applied(&mut db, "SELECT count(*) FROM hr_repl.employees"), ["110"]);

    db.run("UPDATE hr_repl.employees SET salary = 8000 WHERE employee_id = 107");
    db.run("UPDATE hr.employees SET salary = 9000");
    wait_for_abort(&mut db);
    assert_eq!(db.rows(scene::ERRORS), ["26786|107|110"]);
    assert_eq!(db.count("hr_repl.employees WHERE salary = 9000"), 0);
    db.run(
        "CREATE PROCEDURE my_err_proc(a anydata, ae dba_apply_error, en numeric, INOUT messaging_default_processing boolean, OUT out_any anydata)
         LANGUAGE plpgsql AS $$
         DECLARE rowlcr lcr$_row_record;
         BEGIN
             out_any := a;
             IF en = 107 THEN
                 ASSERT ae.message_number = en;
                 CALL getobject(a, rowlcr);
                 CALL set_value(rowlcr, 'old', 'SALARY', ConvertNumber(8000));
                 messaging_default_processing := true;
                 out_any := ConvertObject(rowlcr);
             END IF;
         END $$",
    );
    let id = db.value("SELECT local_transaction_id FROM dba_apply_error");
    db.error(&format!("SELECT cdc_apply_adm.execute_error('{id}')"))
        .assert_mentions("At message 107");
    db.run(&format!("SELECT cdc_apply_adm.execute_error(local_transaction_id => '{id}', execute_as_user => false, user_procedure => 'MY_ERR_PROC')"));
    db.assert_same_rows("TABLE hr.employees", "TABLE hr_repl.employees");
    assert_eq!(db.count("dba_apply_error"), 0);
}
