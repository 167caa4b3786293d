//! A stream from schema `src` to schema `dst`, run by the administrator `adm`.

use pg_cdc_tests::{Cluster, ClusterBuilder, Session};

use super::fixture;

pub const T: &str = "CREATE TABLE src.t (id int PRIMARY KEY, v text); CREATE TABLE dst.t (LIKE src.t INCLUDING ALL)";
pub const WAIT: &str = "SELECT cdc_apply_adm.wait_for_apply('app')";
pub const START_APPLY: &str = "SELECT cdc_apply_adm.start_apply('app')";
pub const STOP_APPLY: &str = "SELECT cdc_apply_adm.stop_apply('app')";
pub const GO_ON: &str = "SELECT cdc_apply_adm.set_parameter('app', 'disable_on_error', 'n')";
pub const ERRORS: &str = "SELECT error_number, message_number, message_count FROM dba_apply_error ORDER BY error_creation_time";
pub const INSTANTIATE: &str = "SELECT cdc_apply_adm.set_global_instantiation_scn('postgres', cdc_flashback.get_system_change_number())";
/// The apply's first rule.
pub const RULE: &str = "(SELECT min(rule_name) FROM dba_streams_rules WHERE streams_name = 'APP' AND rule_type = 'DML')";

/// Has the schemas, the queue and whatever `schema` makes, and connects as the administrator.
#[track_caller]
pub fn prepare(schema: &str) -> (Cluster, Session) {
    prepare_with(Cluster::builder(), schema)
}

#[track_caller]
pub fn prepare_with(builder: ClusterBuilder, schema: &str) -> (Cluster, Session) {
    let (cluster, _) = fixture::start_with(
        builder,
        "CREATE EXTENSION pg_cdc_streams; CREATE ROLE adm LOGIN;
         SELECT cdc_streams_auth.grant_admin_privilege('adm');
         GRANT CREATE ON DATABASE postgres TO adm; GRANT CREATE ON SCHEMA public TO adm;
         ALTER ROLE adm SET search_path = public, cdc_streams, cdc_dictionary",
    );
    let mut db = cluster.connect_as("adm");
    db.run(&format!(
        "CREATE SCHEMA src; CREATE SCHEMA dst; {schema}; SELECT cdc_streams_adm.set_up_queue()"
    ));
    (cluster, db)
}

/// Creates and starts the capture `cap`, of the given type, and the apply `app`.
#[track_caller]
pub fn connect_schemas(db: &mut Session, capture: &str) {
    db.run(&format!(
        "SELECT cdc_streams_adm.add_schema_rules('src', '{capture}', 'cap');
         SELECT cdc_streams_adm.rename_schema(dml_rule_name, 'src', 'dst') FROM cdc_streams_adm.add_schema_rules('src', 'apply', 'app');
         {INSTANTIATE}; {START_APPLY}"
    ));
    if capture == "capture" {
        db.run("SELECT cdc_capture_adm.start_capture('cap')");
    }
}

#[track_caller]
pub fn replicate(schema: &str) -> (Cluster, Session) {
    let (cluster, mut db) = prepare(schema);
    connect_schemas(&mut db, "capture");
    (cluster, db)
}

/// Waits for the apply, and gives a query's rows.
#[track_caller]
pub fn applied(db: &mut Session, query: &str) -> Vec<String> {
    db.run(WAIT);
    db.rows(query)
}

#[track_caller]
pub fn assert_copied(db: &mut Session, table: &str) {
    assert_eq!(applied(db, "SELECT error_message FROM dba_apply_error"), [""; 0]);
    db.assert_same_rows(
        &format!("SELECT whole::text FROM src.{table} whole"),
        &format!("SELECT whole::text FROM dst.{table} whole"),
    );
}

#[track_caller]
pub fn wait_for_abort(db: &mut Session) -> String {
    db.wait_for_value("SELECT status FROM dba_apply WHERE apply_name = 'APP'", "ABORTED");
    db.value("SELECT error_message FROM dba_apply WHERE apply_name = 'APP'")
}
