//! How fast a backlog of WAL is applied to copies of its tables: by Streams, in the same database,
//! and by a built-in subscription on another server.

use crate::course::Course;
use crate::{ROUNDS, Size, backlog};

pub fn run(size: Size) {
    crate::print_race_heading("Applying a backlog", "Streams");
    for backlog in &backlog::usual(size) {
        let course = &Course::new(backlog);
        course.source.connect().run("CREATE EXTENSION pg_cdc_streams");
        (0..ROUNDS).for_each(|round| create_copies(course, &format!("copy{round}")));
        (0..ROUNDS).for_each(|round| create_processes(course, &format!("copy{round}")));
        course.write();
        let rates = course.race([&|round| by_streams(course, &format!("copy{round}")), &|round| {
            course.by_subscription(round)
        }]);
        crate::print_race("Streams within a database", &backlog.name, rates, 1.0);
    }
}

fn create_copies(course: &Course, name: &str) {
    let mut db = course.source.connect();
    db.run(&format!("CREATE SCHEMA {name}"));
    for table in course.tables() {
        db.run(&format!("CREATE TABLE {name}.{table} (LIKE {table} INCLUDING ALL); INSERT INTO {name}.{table} TABLE {table}"));
        // As pgbench leaves the subscription's.
        db.run(&format!("VACUUM (FREEZE, ANALYZE) {name}.{table}"));
    }
}

fn create_processes(course: &Course, name: &str) {
    course.source.connect().run(&format!(
        "SELECT cdc_streams_adm.set_up_queue('{name}', queue_name => '{name}');
         SELECT cdc_streams_adm.add_schema_rules('public', 'capture', 'for_{name}', '{name}');
         SELECT cdc_streams_adm.rename_schema(dml_rule_name, 'public', '{name}')
         FROM cdc_streams_adm.add_schema_rules('public', 'apply', '{name}', '{name}');
         SELECT cdc_apply_adm.set_global_instantiation_scn('postgres', 0), cdc_apply_adm.start_apply('{name}')"
    ));
}

fn by_streams(course: &Course, name: &str) -> f64 {
    let (mut db, mut watcher) = (course.source.connect(), course.source.connect());
    let call = |verb| format!("SELECT cdc_capture_adm.{verb}_capture('for_{name}')");
    let elapsed =
        course.time(|| db.run(&call("start")), &mut watcher, &format!("{name}.finish_line"));
    db.run(&call("stop"));
    course.assert_copied(&mut db, name);
    elapsed
}
