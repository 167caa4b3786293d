//! DDL that is replicated.

use super::site::{T, one_way, two_way, wait_for};

const DDL: &str = ", include_ddl => true";

#[test]
fn statements_are_run_in_order_with_the_rows() {
    let (mut a, mut b) = one_way(T, DDL);
    for statements in [
        "INSERT INTO t VALUES (1, '10'); ALTER TABLE t ADD n int DEFAULT 7; INSERT INTO t VALUES (2, '20', 8)",
        "ALTER TABLE t RENAME v TO w; UPDATE t SET w = w || '0'",
        "ALTER TABLE t ALTER w TYPE int USING w::int; UPDATE t SET w = w + 1",
        "CREATE INDEX CONCURRENTLY by_n ON t (n)",
        "CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE u (id serial PRIMARY KEY, m mood); INSERT INTO u (m) VALUES ('sad')",
        "ALTER TYPE mood ADD VALUE 'glad'",
        "INSERT INTO u (m) VALUES ('glad')",
        "CREATE TABLE made AS SELECT id, random() FROM t",
        "CREATE TABLE p (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10);
         CREATE TABLE p2 PARTITION OF p DEFAULT; INSERT INTO p VALUES (1), (11)",
        "DROP TABLE p1",
        "DO $$ BEGIN CREATE TABLE inside (id int); INSERT INTO inside VALUES (1); TRUNCATE inside; INSERT INTO inside VALUES (2); END $$",
        "CREATE TABLE brief (id int); INSERT INTO brief VALUES (1); DROP TABLE brief; CREATE TEMP TABLE scratch (id int)",
        "ALTER TABLE u RENAME TO v; INSERT INTO v (m) VALUES ('sad'); ALTER TABLE t DROP n; DELETE FROM t WHERE id = 1",
    ] {
        a.run(statements);
    }
    a.assert_copied(&mut b, &["t", "v", "made", "p", "inside"]);
    assert_eq!(b.value("SELECT w, to_regclass('brief'), (SELECT tableowner FROM pg_tables WHERE tablename = 'made') FROM t"), "201|NULL|adm");
}

#[test]
fn values_that_a_statement_computes_are_converged_and_not_made_up_again() {
    const ALTER: &str = "ALTER TABLE t ADD token float8 DEFAULT random()";
    let (mut a, mut b) = one_way(&format!("{T}; INSERT INTO t VALUES (1)"), DDL);
    a.run(ALTER);
    a.error(&wait_for("b")).assert_mentions("error queue");
    b.run(&format!("{ALTER}; SELECT cdc_apply_adm.delete_all_errors('from_a'), cdc_apply_adm.start_apply('from_a')"));
    a.run("SELECT cdc_comparison.create_comparison('c', 'public', 't', 'b')");
    a.run("SELECT cdc_comparison.converge('c', scan_id) FROM cdc_comparison.compare('c')");
    a.run("UPDATE t SET v = 'later'");
    a.assert_copied(&mut b, &["t"]);
}

#[test]
fn statements_do_not_come_back() {
    let (mut a, mut b) = two_way(T, &format!("{DDL}, conflict_resolution => 'LATEST_COMMIT'"));
    a.run("CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1)");
    a.deliver(&b);
    b.run("ALTER TABLE u ADD n int; INSERT INTO u VALUES (2, 2)");
    b.assert_copied(&mut a, &["u"]);
    a.assert_copied(&mut b, &["u"]);
    assert_eq!(b.rows("SELECT object_name FROM dba_apply_conflict_columns ORDER BY 1"), ["T", "U"]);
}

#[test]
fn without_ddl_a_new_column_waits_in_the_error_queue() {
    let (mut a, mut b) = one_way(T, "");
    a.run("ALTER TABLE t ADD n int; INSERT INTO t VALUES (1, 'x', 2)");
    a.error(&wait_for("b")).assert_mentions("error queue");
    b.run("ALTER TABLE t ADD n int");
    b.run("SELECT cdc_apply_adm.execute_all_errors('from_a'), cdc_apply_adm.start_apply('from_a')");
    a.assert_copied(&mut b, &["t"]);
}

#[test]
fn a_statement_gets_no_more_rights_than_its_author_had() {
    let (mut a, mut b) = one_way(T, DDL);
    a.cluster.connect().run("CREATE ROLE clerk LOGIN; GRANT CREATE ON SCHEMA public TO clerk");
    a.cluster.connect_as("clerk").run("CREATE VIEW mine AS SELECT 1");
    a.error(&wait_for("b")).assert_mentions("error queue");
    assert!(b.value("SELECT error_message FROM dba_apply_error").contains("clerk"));
    b.cluster.connect().run("CREATE ROLE clerk ROLE adm; GRANT CREATE ON SCHEMA public TO clerk");
    b.run("SELECT cdc_apply_adm.execute_all_errors('from_a')");
    assert_eq!(b.value("SELECT viewowner FROM pg_views WHERE viewname = 'mine'"), "clerk");
}

#[test]
fn a_new_column_has_the_source_s_value_in_older_rows() {
    let (mut a, mut b) = one_way(
        &format!(
            "{T}; CREATE TABLE p (id int) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p DEFAULT; INSERT INTO t VALUES (1); INSERT INTO p VALUES (1)"
        ),
        DDL,
    );
    a.run(r#"ALTER TABLE t ADD at timestamptz UNIQUE DEFAULT now(), ADD odd text[] DEFAULT ARRAY['"\', now()::text]; ALTER TABLE p ADD at timestamp DEFAULT now()"#);
    a.run("SET intervalstyle = sql_standard; SET check_function_bodies = off");
    a.run("ALTER TABLE t ADD i interval DEFAULT '-1 2:03:04'; CREATE FUNCTION f() RETURNS int LANGUAGE sql AS 'TABLE later'; RESET intervalstyle");
    a.run("ALTER TABLE t ADD twice int GENERATED ALWAYS AS (2 * id) STORED");
    a.assert_copied(&mut b, &["t", "p"]);
    let by_index = format!(
        "SET enable_seqscan = off; SELECT id FROM t WHERE at = '{}'",
        a.value("SELECT at FROM t")
    );
    assert_eq!(b.rows(&by_index), ["1"]);

    a.run("ALTER TABLE t ADD since timestamptz DEFAULT now(), ALTER v TYPE varchar(9)");
    a.error(&wait_for("b")).assert_mentions("error queue");
}

#[test]
fn triggers_policies_and_rules_come_and_go() {
    let (mut a, mut b) = one_way(T, DDL);
    let made = "SELECT (SELECT count(*) FROM pg_trigger WHERE tgname = 'x'), (SELECT count(*) FROM pg_policy), (SELECT count(*) FROM pg_rules WHERE rulename = 'x')";
    a.run(
        "CREATE TRIGGER x BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
         CREATE POLICY x ON t USING (true); CREATE RULE x AS ON DELETE TO t DO ALSO NOTHING",
    );
    assert_eq!(a.delivered(&mut b, made), ["1|1|1"]);
    a.run("ALTER TABLE t DISABLE TRIGGER x; DROP TRIGGER x ON t; DROP POLICY x ON t; DROP RULE x ON t");
    assert_eq!(a.delivered(&mut b, made), ["0|0|0"]);
}
