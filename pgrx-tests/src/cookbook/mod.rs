//! The EMP and DEPT story of Oracle's "Asynchronous Change Data Capture Cookbook".
//! It prints every step and checks every result, so it is both the demo and a test.

mod actor;
mod servers;

use crate::SUPERUSER;
use actor::{Actor, narrate};
pub use servers::Form;
use servers::Servers;

// Queries that the story runs more than once.
const CHANGE_SETS: &str = "\
    SELECT set_name, set_description, change_source_name,
    apply_name, queue_name, queue_table_name
    FROM change_sets WHERE publisher = 'CDC_STG_PUB' AND set_name = 'EMP_DEPT_SET';";
const APPLY_STATUS: &str = "\
    SELECT status FROM dba_apply
    WHERE apply_user = 'CDC_STG_PUB' AND apply_name LIKE '%EMP_DEPT%';";
const CHANGE_TABLES: &str = "\
    SELECT change_table_name, source_schema_name, source_table_name
    FROM change_tables
    WHERE change_table_schema = 'CDC_STG_PUB' AND change_set_name = 'EMP_DEPT_SET' ORDER BY 1;";
const RULES: &str = "\
    SELECT table_name, rule_type, streams_type, streams_name, source_database
    FROM dba_streams_table_rules
    WHERE rule_owner = 'CDC_STG_PUB' AND table_owner = 'CDC_SOURCE' ORDER BY 1, 2, 3;";
const SUBSCRIBED_COLUMNS: &str = "\
    SELECT s.set_name, s.description, t.view_name, c.column_name
    FROM user_subscriptions s
    JOIN user_subscribed_tables t USING (handle)
    JOIN user_subscribed_columns c USING (handle, source_schema_name, source_table_name)
    WHERE s.subscription_name = 'EMP_DEPT_SUB1' ORDER BY 3, 4;";
const WAIT: &str = "SELECT cdc_subscribe.wait_for_capture('emp_dept_set');";
const EXTEND: &str = "SELECT cdc_subscribe.extend_window(subscription_name => 'emp_dept_sub1');";

const PAY_COLUMNS: &str = "empno, ename, sal, comm";
const DEPT_COLUMNS: &str = "deptno, dname, loc";
const FIRST_EMP_CHANGES: [&str; 13] = [
    "UO|7499|ALLEN|1600.00|300.00",
    "UN|7499|ALLEN|1760.00|300.00",
    "UO|7521|WARD|1250.00|500.00",
    "UN|7521|WARD|1375.00|500.00",
    "UO|7654|MARTIN|1250.00|1400.00",
    "UN|7654|MARTIN|1375.00|1400.00",
    "UO|7844|TURNER|1500.00|0.00",
    "UN|7844|TURNER|1650.00|0.00",
    "I|8000|DOE|4000.00|",
    "UO|7369|SMITH|800.00|",
    "UN|7369|SMITH|800.00|40.00",
    "UO|7876|ADAMS|1100.00|",
    "UN|7876|ADAMS|1100.00|55.00",
];
const FIRST_DEPT_CHANGES: [&str; 1] = ["D|40|OPERATIONS|BOSTON"];

/// Plays the story on clusters of its own. Panics at the first unexpected result.
pub fn play(form: Form) {
    let servers = Servers::start(form);
    let mut story = Story::cast(&servers);
    story.create_change_source();
    story.create_change_set();
    story.create_change_tables();
    story.subscribe();
    story.first_changes();
    story.first_window();
    story.second_window();
    story.clean_up();
}

fn changes(relation: &str, columns: &str) -> String {
    format!(
        "SELECT operation$, {columns} FROM {relation}
         ORDER BY cscn$, rsid$, operation$ DESC;"
    )
}

struct Story<'a> {
    servers: &'a Servers,
    source_admin: Actor,
    admin: Actor,
    owner: Actor,
    publisher: Actor,
    subscriber: Actor,
}

impl<'a> Story<'a> {
    fn cast(servers: &'a Servers) -> Self {
        narrate("Three ordinary roles: one owns the tables, one publishes, one subscribes.");
        let (source, staging) = (servers.source(), &servers.staging);
        let (mut source_admin, mut admin) =
            (Actor::new(source, SUPERUSER), Actor::new(staging, SUPERUSER));
        source_admin.run("CREATE USER cdc_source; CREATE SCHEMA AUTHORIZATION cdc_source;");
        for role in ["cdc_stg_pub", "cdc_stg_user"] {
            admin.run(&format!("CREATE USER {role}; CREATE SCHEMA AUTHORIZATION {role};"));
        }
        admin.run("GRANT USAGE ON SCHEMA cdc_publish TO cdc_stg_pub;");

        narrate("The owner has the familiar EMP and DEPT.");
        source.connect_as("cdc_source").run(include_str!("tables.sql"));
        Self {
            servers,
            source_admin,
            admin,
            owner: Actor::new(source, "cdc_source"),
            publisher: Actor::new(staging, "cdc_stg_pub"),
            subscriber: Actor::new(staging, "cdc_stg_user"),
        }
    }

    /// The names of the change source and of its database.
    fn source_names(&self) -> (&'static str, &'static str) {
        match self.servers.form {
            Form::OneDatabase => ("HOTLOG_SOURCE", "POSTGRES"),
            _ => ("EMP_DEPT_SRC", "SOURCE_DB"),
        }
    }

    fn create_change_source(&mut self) {
        let kind = match self.servers.form {
            Form::OneDatabase => {
                narrate("This database's own WAL is a predefined change source.");
                self.owner.run(
                    "ALTER TABLE emp REPLICA IDENTITY FULL;
                     ALTER TABLE dept REPLICA IDENTITY FULL;
                     GRANT USAGE ON SCHEMA cdc_source TO cdc_stg_pub;
                     GRANT SELECT ON emp, dept TO cdc_stg_pub;",
                );
                self.publisher.expect("SELECT global_name FROM global_name;", &["POSTGRES"]);
                "HOTLOG"
            }
            Form::ArchiveFedStandby => self.create_autolog_source('n', "AUTOLOG"),
            _ => self.create_autolog_source('y', "AUTOLOG ONLINE"),
        };
        let (name, database) = self.source_names();
        self.publisher.expect(
            &format!("SELECT source_type, source_database FROM change_sources WHERE source_name = '{name}';"),
            &[&format!("{kind}|{database}")],
        );
    }

    fn create_autolog_source(&mut self, online_log: char, kind: &'static str) -> &'static str {
        narrate("The change tables will be on another server, which logs in to this one.");
        self.source_admin.run(
            "CREATE USER cdc_link REPLICATION PASSWORD 'tiger' IN ROLE cdc_source;
             GRANT CREATE ON DATABASE postgres TO cdc_link;
             GRANT USAGE ON SCHEMA cdc_capture_adm TO cdc_link;",
        );
        self.admin.run("CREATE EXTENSION postgres_fdw;");
        self.admin.run(&servers::link("source_db", self.servers.source()));
        let mut standby = "NULL";
        if let Some(cluster) = &self.servers.standby {
            narrate("A standby does the decoding.");
            self.source_admin.run(
                "GRANT EXECUTE ON FUNCTION pg_log_standby_snapshot, pg_switch_wal TO cdc_link;",
            );
            self.admin.run(&servers::link("standby_db", cluster));
            standby = "'standby_db'";
        }

        narrate(
            "The source reserves a position in its log, and keeps the tables' changes from there.",
        );
        let mut link = Actor::new(self.servers.source(), SUPERUSER);
        link.run("SET ROLE cdc_link;");
        let first_scn = link.value("SELECT cdc_capture_adm.build();");
        for table in ["emp", "dept"] {
            link.run(&format!(
                "SELECT cdc_capture_adm.prepare_table_instantiation('cdc_source.{table}');"
            ));
        }
        self.servers.await_standby();
        self.publisher.run(&format!(
            "SELECT cdc_publish.create_autolog_change_source(
                 change_source_name => 'emp_dept_src', description => 'Staff',
                 source_database => 'source_db', first_scn => {first_scn},
                 online_log => '{online_log}', standby_database => {standby});"
        ));
        kind
    }

    /// Waits, as the publisher, until all that the owner has committed is in the change tables.
    fn wait(&mut self) {
        self.servers.while_logs_switch(|| self.publisher.run(WAIT));
    }

    fn create_change_set(&mut self) {
        let (source, _) = self.source_names();
        narrate("A change set groups tables whose changes belong together. It starts disabled.");
        self.publisher.run(&format!(
            "SELECT cdc_publish.create_change_set(
                 change_set_name => 'emp_dept_set', description => 'Staff changes',
                 change_source_name => '{source}', stop_on_ddl => 'y');",
        ));
        self.publisher.expect(
            CHANGE_SETS,
            &[&format!(
                "EMP_DEPT_SET|Staff changes|{source}|\
               CDC$A_EMP_DEPT_SET|CDC$Q_EMP_DEPT_SET|CDC$T_EMP_DEPT_SET"
            )],
        );
        self.publisher.expect(APPLY_STATUS, &["DISABLED"]);
    }

    fn create_change_table(&mut self, table: &str, columns: &str) {
        self.publisher.run(&format!(
            "SELECT cdc_publish.create_change_table(
             owner => 'cdc_stg_pub', change_table_name => '{table}_ct',
             change_set_name => 'emp_dept_set',
             source_schema => 'cdc_source', source_table => '{table}',
             column_type_list => '{columns}',
             capture_values => 'both', rs_id => 'y', row_id => 'n', user_id => 'n',
             \"timestamp\" => 'y', object_id => 'n', source_colmap => 'n',
             target_colmap => 'y', options_string => NULL);"
        ));
    }

    fn create_change_tables(&mut self) {
        narrate("Each source table gets a change table. Oracle's type names are understood.");
        self.create_change_table(
            "emp",
            "empno number(4), ename varchar2(10), job varchar2(9),
                 mgr number(4), sal number(7,2), comm number(7,2), deptno number(2)",
        );
        self.create_change_table("dept", "deptno number(2), dname varchar2(14), loc varchar2(13)");
        self.publisher.run(
            "GRANT USAGE ON SCHEMA cdc_stg_pub TO cdc_stg_user;
             GRANT SELECT ON emp_ct, dept_ct TO cdc_stg_user;",
        );
        self.publisher.expect(CHANGE_TABLES, &["DEPT_CT|CDC_SOURCE|DEPT", "EMP_CT|CDC_SOURCE|EMP"]);
        let rules = [
            "DEPT|DDL|APPLY|CDC$A_EMP_DEPT_SET",
            "DEPT|DDL|CAPTURE|CDC$C_EMP_DEPT_SET",
            "DEPT|DML|APPLY|CDC$A_EMP_DEPT_SET",
            "DEPT|DML|CAPTURE|CDC$C_EMP_DEPT_SET",
            "EMP|DDL|APPLY|CDC$A_EMP_DEPT_SET",
            "EMP|DDL|CAPTURE|CDC$C_EMP_DEPT_SET",
            "EMP|DML|APPLY|CDC$A_EMP_DEPT_SET",
            "EMP|DML|CAPTURE|CDC$C_EMP_DEPT_SET",
        ]
        .map(|rule| format!("{rule}|{}", self.source_names().1));
        self.publisher.expect(RULES, &rules.each_ref().map(String::as_str));

        narrate("Enabling the set starts its background worker.");
        self.publisher
            .run("SELECT cdc_publish.alter_change_set('emp_dept_set', enable_capture => 'Y');");
        self.wait();
        self.publisher.expect(APPLY_STATUS, &["ENABLED"]);
    }

    fn subscribe(&mut self) {
        narrate("The subscriber picks tables and columns, and gets a view for each table.");
        self.subscriber.run(
            "SELECT cdc_subscribe.create_subscription(
             change_set_name => 'emp_dept_set', description => 'Warehouse',
             subscription_name => 'emp_dept_sub1');",
        );
        for (table, columns) in
            [("emp", "empno, ename, job, mgr, sal, comm, deptno"), ("dept", DEPT_COLUMNS)]
        {
            self.subscriber.run(&format!(
                "SELECT cdc_subscribe.subscribe(
                 subscription_name => 'emp_dept_sub1',
                 source_schema => 'cdc_source', source_table => '{table}',
                 column_list => '{columns}',
                 subscriber_view => '{table}_chg_view');"
            ));
        }
        self.subscriber.run("SELECT cdc_subscribe.activate_subscription('emp_dept_sub1');");
        self.subscriber.expect(
            SUBSCRIBED_COLUMNS,
            &[
                "EMP_DEPT_SET|Warehouse|DEPT_CHG_VIEW|DEPTNO",
                "EMP_DEPT_SET|Warehouse|DEPT_CHG_VIEW|DNAME",
                "EMP_DEPT_SET|Warehouse|DEPT_CHG_VIEW|LOC",
                "EMP_DEPT_SET|Warehouse|EMP_CHG_VIEW|COMM",
                "EMP_DEPT_SET|Warehouse|EMP_CHG_VIEW|DEPTNO",
                "EMP_DEPT_SET|Warehouse|EMP_CHG_VIEW|EMPNO",
                "EMP_DEPT_SET|Warehouse|EMP_CHG_VIEW|ENAME",
                "EMP_DEPT_SET|Warehouse|EMP_CHG_VIEW|JOB",
                "EMP_DEPT_SET|Warehouse|EMP_CHG_VIEW|MGR",
                "EMP_DEPT_SET|Warehouse|EMP_CHG_VIEW|SAL",
            ],
        );
    }

    fn first_changes(&mut self) {
        narrate("Three transactions: a raise; a hire and a closure; a commission in Dallas.");
        self.owner.run("UPDATE emp SET sal = sal * 1.1 WHERE job = 'SALESMAN';");
        self.owner.run(
            "BEGIN;
             INSERT INTO emp (empno, ename, job, mgr, hiredate, sal, deptno)
                 VALUES (8000, 'DOE', 'ANALYST', 7839, current_date, 4000, 10);
             DELETE FROM dept WHERE deptno = 40;
             COMMIT;",
        );
        self.owner.run("UPDATE emp SET comm = sal / 20 WHERE job = 'CLERK' AND deptno = 20;");

        narrate("They reach the change tables. An update is two rows: old (UO) and new (UN).");
        self.wait();
        self.publisher.expect(&changes("emp_ct", PAY_COLUMNS), &FIRST_EMP_CHANGES);
        self.publisher.expect(&changes("dept_ct", DEPT_COLUMNS), &FIRST_DEPT_CHANGES);
        self.publisher.expect(
            "SELECT count(DISTINCT cscn$) AS transactions,
             count(*) FILTER (WHERE timestamp$ <= commit_timestamp$) AS timed_rows
             FROM emp_ct;",
            &["3|13"],
        );
        self.publisher.expect(
            "SELECT capture_name, state, total_messages_captured > 0 AS has_captured
             FROM v$streams_capture WHERE capture_name LIKE '%EMP_DEPT%';",
            &["CDC$C_EMP_DEPT_SET|CAPTURING CHANGES|t"],
        );
    }

    fn first_window(&mut self) {
        narrate("The subscriber's views show a window, which is empty until it is extended.");
        self.subscriber.expect("TABLE emp_chg_view;", &[]);
        self.subscriber.run(EXTEND);
        self.subscriber.expect(&changes("emp_chg_view", PAY_COLUMNS), &FIRST_EMP_CHANGES);
        self.subscriber.expect(&changes("dept_chg_view", DEPT_COLUMNS), &FIRST_DEPT_CHANGES);

        narrate("Having loaded those rows, the subscriber lets go of them.");
        self.subscriber
            .run("SELECT cdc_subscribe.purge_window(subscription_name => 'emp_dept_sub1');");
        self.subscriber.expect("TABLE emp_chg_view;", &[]);
        self.subscriber.expect("TABLE dept_chg_view;", &[]);

        narrate("Nobody needs them now, so a purge of the set removes them.");
        self.publisher
            .run("SELECT cdc_publish.purge_change_set(change_set_name => 'emp_dept_set');");
        self.publisher.expect("TABLE emp_ct;", &[]);
        self.publisher.expect("TABLE dept_ct;", &[]);
    }

    fn second_window(&mut self) {
        self.servers.vacuum_catalog();
        narrate("A department opens, Doe gets another manager, and the Dallas clerks leave.");
        self.owner.run("INSERT INTO dept VALUES (50, 'MARKETING', 'SAN FRANCISCO');");
        self.owner.run("UPDATE emp SET mgr = 7782 WHERE ename = 'DOE';");
        self.owner.run("DELETE FROM emp WHERE job = 'CLERK' AND deptno = 20;");

        narrate("The next window holds exactly that.");
        self.servers.while_logs_switch(|| self.subscriber.run(WAIT));
        self.subscriber.run(EXTEND);
        self.subscriber.expect(
            &changes("emp_chg_view", "empno, ename, mgr, comm"),
            &[
                "UO|8000|DOE|7839|",
                "UN|8000|DOE|7782|",
                "D|7369|SMITH|7902|40.00",
                "D|7876|ADAMS|7788|55.00",
            ],
        );
        self.subscriber
            .expect(&changes("dept_chg_view", DEPT_COLUMNS), &["I|50|MARKETING|SAN FRANCISCO"]);
    }

    fn clean_up(&mut self) {
        narrate("Everything is taken down in reverse order.");
        self.subscriber
            .run("SELECT cdc_subscribe.drop_subscription(subscription_name => 'emp_dept_sub1');");
        self.subscriber.expect(SUBSCRIBED_COLUMNS, &[]);
        self.subscriber
            .expect("SELECT viewname FROM pg_views WHERE schemaname = 'cdc_stg_user';", &[]);

        self.publisher
            .run("SELECT cdc_publish.alter_change_set('emp_dept_set', enable_capture => 'N');");
        self.publisher.expect(APPLY_STATUS, &["DISABLED"]);
        for table in ["dept_ct", "emp_ct"] {
            self.publisher.run(&format!(
                "SELECT cdc_publish.drop_change_table(
                 owner => 'cdc_stg_pub', change_table_name => '{table}', force_flag => 'y');"
            ));
        }
        self.publisher.expect(CHANGE_TABLES, &[]);
        self.publisher.expect(RULES, &[]);
        self.publisher
            .run("SELECT cdc_publish.drop_change_set(change_set_name => 'emp_dept_set');");
        self.publisher.expect(CHANGE_SETS, &[]);
        self.publisher.expect(APPLY_STATUS, &[]);

        if self.servers.form != Form::OneDatabase {
            self.publisher.run("SELECT cdc_publish.drop_change_source('emp_dept_src');");
            self.admin.run("DROP EXTENSION postgres_fdw CASCADE;");
            self.servers.await_no_slots();
            self.source_admin.expect("SELECT pubname FROM pg_publication;", &[]);
            self.source_admin.run("DROP OWNED BY cdc_link; DROP USER cdc_link;");
        }

        self.owner.run("DROP TABLE emp, dept;");
        narrate("These would fail if anything had been left behind.");
        self.source_admin.run("DROP SCHEMA cdc_source; DROP USER cdc_source;");
        self.admin.run(
            "DROP SCHEMA cdc_stg_pub, cdc_stg_user;
             REVOKE USAGE ON SCHEMA cdc_publish FROM cdc_stg_pub;
             DROP USER cdc_stg_pub, cdc_stg_user;",
        );
    }
}
