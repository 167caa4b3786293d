//! How the time of each call and view grows with the number of tables, subscriptions and rules.

use pg_cdc_tests::{Session, private_memory_kb};

use crate::course::start_cluster;
use crate::{Size, seconds};

/// In a statement, `#` stands for each number in turn.
const STEPS: [(&str, &str); 33] = [
    ("create tables", "CREATE TABLE app.t# (id int PRIMARY KEY, v text)"),
    (
        "create_change_table",
        "SELECT cdc_publish.create_change_table('public', 'ct#', 'log', 'app', 't#')",
    ),
    (
        "the same, synchronous",
        "SELECT cdc_publish.create_change_table('public', 'st#', 'sync_set', 'app', 't#')",
    ),
    (
        "the same, remote",
        "SELECT cdc_publish.create_change_table('public', 'rt#', 'far', 'app', 't#')",
    ),
    (
        "subscribe and activate",
        "SELECT cdc_subscribe.create_subscription('log', NULL, 's#'), cdc_subscribe.subscribe('s#', 'app', 't#', NULL, 'v#'), cdc_subscribe.activate_subscription('s#')",
    ),
    ("track_schema", "SELECT count(*) FROM cdc_publish.track_schema('whole', 'app')"),
    ("sp_cdc_enable_table", "SELECT sys.sp_cdc_enable_table('app', 't#', NULL, role_name => NULL)"),
    ("add capture rules", "SELECT cdc_streams_adm.add_table_rules('app.t#', 'capture', 'cap')"),
    (
        "add apply rules",
        "CREATE TABLE copy.t# (LIKE app.t# INCLUDING ALL); SELECT cdc_streams_adm.rename_schema(dml_rule_name, 'app', 'copy') FROM cdc_streams_adm.add_table_rules('app.t#', 'apply', 'app')",
    ),
    (
        "start the processes",
        "SELECT cdc_apply_adm.set_global_instantiation_scn('postgres', 0), cdc_apply_adm.start_apply('app'), cdc_capture_adm.start_capture('cap'), sys.sp_cdc_start_job()",
    ),
    (
        "enable the sets",
        "SELECT cdc_publish.alter_change_set(name, enable_capture => 'Y') FROM unnest('{log,far}'::text[]) name",
    ),
    ("wait for all readers", WAIT),
    ("write to each table", "INSERT INTO app.t# SELECT n, 'v' FROM generate_series(1, 10) n"),
    ("wait for all readers", WAIT),
    (
        "extend, read and purge",
        "SELECT cdc_subscribe.extend_window('s#'); TABLE v#; SELECT cdc_subscribe.purge_window('s#')",
    ),
    ("extend one for all tables", "SELECT cdc_subscribe.extend_window('whole')"),
    ("window_events", "SELECT count(*) FROM cdc_subscribe.window_events('whole')"),
    ("merge_window", "SELECT cdc_subscribe.merge_window('whole', 'warehouse')"),
    (
        "fn_cdc_get_all_changes",
        "SELECT * FROM cdc.fn_cdc_get_all_changes_app_t#(sys.fn_cdc_get_min_lsn('app_t#'), sys.fn_cdc_get_max_lsn(), 'all')",
    ),
    ("sp_cdc_help_change_data", "SELECT * FROM sys.sp_cdc_help_change_data_capture()"),
    ("purge", "SELECT cdc_publish.purge()"),
    ("health_check", "SELECT * FROM cdc_monitor.health_check()"),
    ("every view", ""),
    ("DDL on other tables", "CREATE TABLE other# (id int); DROP TABLE other#"),
    ("add a column to each", "ALTER TABLE app.t# ADD w int"),
    ("wait for all readers", WAIT),
    ("drop_subscription", "SELECT cdc_subscribe.drop_subscription('s#')"),
    ("untrack", "SELECT cdc_publish.untrack('whole')"),
    ("sp_cdc_disable_db", "SELECT sys.sp_cdc_disable_db()"),
    ("remove_streams_configuration", "SELECT cdc_streams_adm.remove_streams_configuration()"),
    ("drop_change_table", "SELECT cdc_publish.drop_change_table('public', 'ct#', 'Y')"),
    ("the same, synchronous", "SELECT cdc_publish.drop_change_table('public', 'st#', 'Y')"),
    ("the same, remote", "SELECT cdc_publish.drop_change_table('public', 'rt#', 'Y')"),
];
const WAIT: &str = "SELECT cdc_subscribe.wait_for_capture(name, '10 min') FROM unnest('{log,far,whole}'::text[]) name;
    SELECT sys.sp_cdc_scan(), cdc_apply_adm.wait_for_apply('app', '10 min')";

pub fn run(size: Size) {
    let counts = [size.of(100), 10 * size.of(100)];
    println!(
        "\nSeconds for as many tables, subscriptions and rules (goal: growth of about 10 or less)"
    );
    println!("{:45}{:>10}{:>10}{:>8}", "", counts[0], counts[1], "growth");
    let small = measure(counts[0], |_, _| ());
    let mut small = small.into_iter();
    measure(counts[1], |name, large| {
        let small = small.next().expect("the same steps");
        if !name.contains('.') || large > 0.05 {
            println!("{name:45}{small:10.3}{large:10.3}{:8.1}", large / small);
        }
    });
}

fn views(db: &mut Session) -> Vec<String> {
    db.rows("SELECT format('%I.%I', schemaname, viewname) FROM pg_views WHERE schemaname IN ('cdc_dictionary', 'cdc_monitor', 'sys') ORDER BY 1")
}

/// Asserts that every reader has every table's rows, and prints the memory of the largest process.
fn check(db: &mut Session, count: u32) {
    for prefix in ["ct#", "st#", "rt#", "cdc.app_t#_ct", "copy.t#", "warehouse.t#"] {
        (0..count).for_each(|at| {
            assert_eq!(db.count(&prefix.replace('#', &at.to_string())), 10, "{prefix}")
        });
    }
    let pids = db.rows("SELECT pid FROM pg_stat_activity WHERE backend_type LIKE 'pg_cdc%'");
    let largest = pids.iter().filter_map(|pid| private_memory_kb(pid.parse().ok()?)).max();
    println!("(with {count}, the largest worker has {} MB)", largest.unwrap_or(0) / 1024);
}

fn measure(count: u32, mut report: impl FnMut(&str, f64)) -> Vec<f64> {
    let (cluster, source) = (start_cluster(), start_cluster());
    cluster.configure("max_locks_per_transaction", "1024");
    cluster.configure("synchronous_commit", "off");
    cluster.restart();
    let (mut db, mut far) = (cluster.connect(), source.connect());
    far.run("CREATE SCHEMA app");
    (0..count).for_each(|at| far.run(&STEPS[0].1.replace('#', &at.to_string())));
    db.run(&format!(
        "CREATE EXTENSION pg_cdc_streams; CREATE EXTENSION pg_cdc_mssql; CREATE SCHEMA app; CREATE SCHEMA copy; CREATE SCHEMA warehouse;
         SELECT sys.sp_cdc_enable_db(), cdc_streams_adm.set_up_queue(), cdc_publish.create_autolog_change_source('there', NULL, $${}$$);
         SELECT cdc_publish.create_change_set('log', NULL, 'hotlog_source'), cdc_publish.create_change_set('far', NULL, 'there')",
        source.conninfo("postgres")
    ));
    let mut times = Vec::new();
    let mut time = |db: &mut Session, name: &str, sql: &str| {
        let repeats = if sql.contains('#') { count } else { 1 };
        let elapsed =
            seconds(|| (0..repeats).for_each(|at| db.run(&sql.replace('#', &at.to_string()))));
        report(name, elapsed);
        times.push(elapsed);
    };
    for (name, sql) in STEPS {
        if ["write to each table", "add a column to each"].contains(&name) {
            (0..count).for_each(|at| far.run(&sql.replace('#', &at.to_string())));
        }
        if name == "purge" {
            check(&mut db, count);
        }
        match sql {
            "" => {
                views(&mut db).iter().for_each(|view| time(&mut db, view, &format!("TABLE {view}")))
            }
            _ => time(&mut db, name, sql),
        }
    }
    times
}
