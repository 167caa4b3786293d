//! Code that a user can attach or shadow never runs with more rights than its owner's.

use std::collections::BTreeSet;

use pg_cdc_tests::{Cluster, SUPERUSER};

use super::fixture::{
    Mode, SET, TABLE_T, add_publisher, add_user, alter_t_ct, captured, create_table, next_window,
    start,
};

in_both_modes!(a1_attached_code_never_runs_as_the_superuser, a3_the_search_path_is_not_trusted,);

/// Probes report to the server's log, which takes no privilege and outlives a rollback.
const PROBED_SOURCE: &str = "
    CREATE FUNCTION probe(place text, n int) RETURNS bool IMMUTABLE LANGUAGE plpgsql
        AS $$ BEGIN RAISE LOG 'probe: % as %', place, current_user; RETURN true; END $$;
    CREATE FUNCTION probe_trigger() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN PERFORM public.probe(TG_OP, 0); RETURN NULL; END $$;
    CREATE DOMAIN checked AS int DEFAULT probe('default', 0)::int CHECK (probe('domain', VALUE));
    CREATE TYPE mood AS ENUM ('sad', 'glad');
    CREATE FUNCTION mood_text(mood) RETURNS text RETURN probe('cast', 0)::text;
    CREATE CAST (mood AS text) WITH FUNCTION mood_text AS IMPLICIT;
    CREATE TABLE t (
        m mood PRIMARY KEY, n checked, ns checked[],
        g bool GENERATED ALWAYS AS (probe('generated', n)) STORED);";

const PROBED_CHANGE_TABLE: &str = "
    ALTER TABLE t_ct ADD CHECK (probe('check', n));
    CREATE INDEX ON t_ct (probe('index', n)) WHERE probe('predicate', n);
    CREATE TRIGGER each_row AFTER INSERT OR DELETE ON t_ct
        FOR EACH ROW EXECUTE FUNCTION probe_trigger();
    CREATE TRIGGER each_statement AFTER INSERT OR DELETE ON t_ct
        EXECUTE FUNCTION probe_trigger()";

fn a1_attached_code_never_runs_as_the_superuser(mode: Mode) {
    let cluster = Cluster::builder()
        .setting("pg_cdc.purge_interval", "1s")
        .setting("pg_cdc.segment_size", "64kB")
        .start();
    let mut publisher = add_publisher(&cluster, "publisher");
    let mut application = add_user(&cluster, "application");
    publisher.run(PROBED_SOURCE);
    publisher.run("GRANT ALL ON t TO application");
    mode.create_set(&mut publisher, SET, ", retention => '1 second'");
    publisher.run(&create_table("t_ct", "t", "row_id => 'Y', target_colmap => 'Y'"));
    publisher.run(PROBED_CHANGE_TABLE);
    publisher.subscribe("r", SET, &["t"]);

    // Enough for new segments, and then for the automatic purge to drop and to delete.
    application.run("INSERT INTO t (m, ns) VALUES ('sad', array_fill(1, '{400}'))");
    for _ in 0..3 {
        application.run(&"UPDATE t SET n = n + 1;".repeat(20));
        publisher.wait_for_capture(SET);
    }
    publisher.extend_window("r");
    assert_eq!(publisher.count("r_t"), 121);
    publisher.purge_window("r");
    publisher.wait_for_value("SELECT count(*) FROM t_ct", "0");

    let log = cluster.log();
    let calls: BTreeSet<_> = log
        .lines()
        .filter_map(|line| line.split_once("LOG:  probe: ")?.1.split_once(" as "))
        .collect();
    assert!(calls.iter().all(|call| call.1 != SUPERUSER), "{calls:?}");
    assert!(calls.iter().all(|call| call.0 != "INSERT"), "{calls:?}");
    for place in ["check", "index", "predicate"] {
        let callers = calls.iter().filter(|call| call.0 == place);
        assert!(callers.eq(&[(place, "publisher")]), "{place}: {calls:?}");
    }
}

/// Puts in `public` a twin, which raises, of common built-in operators and functions.
const SHADOW_BUILT_INS: &str = "
    DO $$ DECLARE
        types regtype[] := '{bool, int2, int4, int8, numeric, oid, name, text, timestamptz,
                             interval, pg_lsn, bpchar}';
        operators oid[] := ARRAY(
            SELECT oid FROM pg_operator WHERE oprleft = ANY (types) AND oprright = ANY (types));
        command text;
    BEGIN
        FOR command IN
            SELECT format('CREATE FUNCTION public.%I(%s) RETURNS %s LANGUAGE plpgsql AS %L',
                          proname, oidvectortypes(proargtypes), prorettype::regtype,
                          format('BEGIN RAISE ''the shadow of %s ran''; END', proname))
            FROM pg_proc
            WHERE oid IN (SELECT oprcode FROM pg_operator WHERE oid = ANY (operators))
               OR pronamespace = 'pg_catalog'::regnamespace AND proname IN (
                      'now', 'clock_timestamp', 'quote_ident', 'format_type', 'nextval', 'replace',
                      'current_database', 'current_setting', 'has_table_privilege', 'pg_has_role',
                      'pg_get_userbyid', 'pg_current_wal_lsn', 'to_regclass')
        LOOP EXECUTE command; END LOOP;
        FOR command IN
            SELECT format('CREATE OPERATOR public.%s
                               (LEFTARG = %s, RIGHTARG = %s, FUNCTION = public.%I)',
                          oprname, oprleft::regtype, oprright::regtype, proname)
            FROM pg_operator o JOIN pg_proc p ON p.oid = oprcode WHERE o.oid = ANY (operators)
        LOOP EXECUTE command; END LOOP;
    END $$";

const SHADOW_TABLES: &str = "
    DO $$ DECLARE name text; BEGIN
        FOR name IN
            SELECT DISTINCT relname FROM pg_class
            WHERE relkind IN ('r', 'v', 'S') AND relnamespace::regnamespace::text LIKE 'cdc%'
            UNION VALUES ('t_ct'), ('pg_class'), ('pg_attribute'), ('pg_inherits'), ('pg_namespace')
        LOOP EXECUTE format('CREATE TEMPORARY TABLE %I (decoy pg_catalog.int4)', name); END LOOP;
        CREATE TEMPORARY TABLE text ();
        CREATE TEMPORARY TABLE regclass ();
        CREATE TEMPORARY TABLE timestamptz ();
    END $$";

fn a3_the_search_path_is_not_trusted(mode: Mode) {
    let (cluster, mut db) = start(TABLE_T);
    db.run(SHADOW_BUILT_INS);
    // Workers and later sessions get this path. The first session, which checks, does not.
    db.run("ALTER DATABASE postgres SET search_path = public, pg_catalog");
    let mut caller = cluster.connect();
    caller.error("SELECT 1 = 1").assert_mentions("shadow");
    caller.run(&format!("SET search_path = pg_catalog; {SHADOW_TABLES}; RESET search_path"));

    mode.capture_t_with(&mut caller, "'id', row_id => 'Y', user_id => 'Y'");
    caller.run(&alter_t_ct("add", "'v varchar2(10)'", &["timestamp"]));
    caller.subscribe("r", SET, &["t"]);
    caller.run("INSERT INTO t VALUES (1, 'a')");
    caller.wait_for_capture(SET);
    caller.extend_window("r");
    assert_eq!(caller.rows("SELECT id, v FROM r_t"), ["1|a"]);
    for view in ["change_tables", "user_subscriptions", "user_source_tables"] {
        assert_eq!(caller.rows(&format!("TABLE cdc_dictionary.{view}")).len(), 1);
    }
    caller.purge_window("r");
    caller.purge_set(SET);
    caller.run("DELETE FROM t");
    assert_eq!(next_window(&mut db, "r"), ["D|1"]);
    assert_eq!(captured(&mut db, "t_ct", "row_id$"), ["D|1"]);
    caller.run(
        "SELECT cdc_publish.drop_change_table('public', 't_ct', 'Y');
         SELECT cdc_subscribe.drop_subscription('r');
         SELECT cdc_publish.drop_change_set('s')",
    );
    assert_eq!(db.value("SELECT to_regclass('t_ct')"), "NULL");
}
