//! Streams and queues.

mod anydata;
mod applying;
mod handlers;
mod lcrs;
mod processes;
mod queues;
mod queues_groups;
mod queues_recovery;
mod queues_rights;
mod replication;
mod rules;
mod scene;
mod talks;
mod xml;

use pg_cdc_tests::{Cluster, Session};

use super::fixture;

/// A database with the extension, and then `schema`.
fn start(schema: &str) -> (Cluster, Session) {
    fixture::start(&format!("CREATE EXTENSION pg_cdc_streams; {schema}"))
}

#[test]
fn the_extension_comes_and_goes() {
    let (_cluster, mut db) = start("");
    let value = r#"{"value":{"type":"integer","text":"1"}}"#;
    assert_eq!(db.value(&format!("SELECT '{value}'::cdc_streams.anydata")), value);
    db.error("SELECT '1'::cdc_streams.anydata").assert_code("22P02");
    db.run("DROP EXTENSION pg_cdc_streams");
}
