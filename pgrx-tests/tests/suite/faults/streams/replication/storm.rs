//! Three servers that all change the same few rows, while they and their connections are killed.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use pg_cdc_tests::{Cluster, SqlState, repeat_through_crashes};

use super::site::{Site, contents};

const KILLS: usize = 9;
const SCHEMA: &str = "
    CREATE TABLE t (id int PRIMARY KEY, v text, n int); INSERT INTO t SELECT id, 'first', 0 FROM generate_series(1, 20) id;
    CREATE TABLE journal (id uuid PRIMARY KEY DEFAULT gen_random_uuid(), site text)";

fn random_change() -> String {
    let (id, other) = (rand::random_range(1..30), rand::random_range(1..30));
    match rand::random_range(0..8) {
        0 => format!("DELETE FROM t WHERE id = {id}"),
        1 => format!("UPDATE t SET id = {other} WHERE id = {id}"),
        2 | 3 => {
            format!("INSERT INTO t VALUES ({id}, md5(random()::text), 0) ON CONFLICT DO NOTHING")
        }
        4 => format!("UPDATE t SET v = md5(random()::text) WHERE id IN ({id}, {other})"),
        _ => format!("UPDATE t SET n = n + 1 WHERE id = {id}"),
    }
}

fn storm(parallelism: u32) {
    let mut sites = [Site::start("a", SCHEMA), Site::start("b", ""), Site::start("c", "")];
    let [a, b, c] = &mut sites;
    let options = ", conflict_resolution => 'LATEST_COMMIT'";
    a.maintain_both_ways(b, options);
    a.maintain_both_ways(c, options);
    b.maintain_both_ways(
        c,
        &format!("{options}, instantiation => cdc_streams_adm.instantiation_none()"),
    );
    for site in &mut sites {
        site.run(&format!("SELECT cdc_apply_adm.set_parameter(apply_name, 'parallelism', '{parallelism}') FROM dba_apply"));
    }
    thread::scope(|scope| {
        let write = |name: &str, cluster: &Cluster, stopped| {
            repeat_through_crashes(cluster, stopped, Duration::from_millis(5), |db| {
                let changes = [random_change(), random_change()].join("; ");
                match db
                    .try_run(&format!("{changes}; INSERT INTO journal (site) VALUES ('{name}')"))
                {
                    Err(error)
                        if [SqlState::UNIQUE_VIOLATION, SqlState::T_R_DEADLOCK_DETECTED]
                            .iter()
                            .any(|state| error.code() == Some(state)) =>
                    {
                        Ok(())
                    }
                    result => result,
                }
            })
        };
        let _stops = sites.each_ref().map(|Site { name, cluster, .. }| {
            let (stop, stopped) = mpsc::channel::<()>();
            scope.spawn(move || write(name, cluster, stopped));
            stop
        });
        for kill in 0..KILLS {
            let victim = &sites[rand::random_range(0..3)];
            let mut db = victim.cluster.connect();
            // It has been receiving since the last kill.
            let received = format!("journal WHERE site <> '{}'", victim.name);
            let goal = db.count(&received) + rand::random_range(20..100);
            db.wait_for_value(&format!("SELECT count(*) > {goal} FROM {received}"), "t");
            match kill % 3 {
                0 => victim.cluster.crash(),
                1 => db.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'adm' AND backend_type = 'client backend'"),
                _ => db.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE backend_type LIKE 'pg_cdc%' AND random() < 0.5"),
            }
        }
    });
    sites.iter_mut().for_each(Site::reconnect);
    for (from, to) in [(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)] {
        let [from, to] = sites.get_disjoint_mut([from, to]).expect("two sites");
        from.deliver(to);
    }
    let [a, b, c] = &mut sites;
    assert!(a.count("cdc_monitor.conflicts") > 0);
    for other in [&mut *b, c] {
        assert_eq!(a.rows(&contents("t")), other.rows(&contents("t")));
        assert_eq!(a.rows(&contents("journal")), other.rows(&contents("journal")));
        a.run(&format!("SELECT cdc_comparison.create_comparison('{0}', 'public', 't', '{0}', remote_converge_tag => '\\x01')", other.name));
        assert_eq!(
            a.value(&format!("SELECT consistent FROM cdc_comparison.compare('{}')", other.name)),
            "t"
        );
    }

    // Tagged, so that they stay where they are.
    b.run(
        "SELECT set_tag('\\x01'); DELETE FROM t WHERE id = (SELECT min(id) FROM t);
         UPDATE t SET v = 'planted' WHERE id = (SELECT max(id) FROM t); INSERT INTO t VALUES (99)",
    );
    assert_eq!(
        a.value("SELECT consistent FROM cdc_comparison.compare('b', perform_row_dif => true)"),
        "f"
    );
    assert_eq!(a.count("dba_comparison_row_dif"), 3);
    assert_eq!(
        a.value("SELECT rmt_rows_merged, rmt_rows_deleted FROM cdc_comparison.converge('b', (SELECT max(scan_id) FROM dba_comparison_scan))"),
        "2|1"
    );
    assert_eq!(a.rows(&contents("t")), b.rows(&contents("t")));
}

#[test]
fn three_servers_end_alike() {
    storm(1);
}

#[test]
fn three_servers_end_alike_with_parallel_applies() {
    storm(4);
}
