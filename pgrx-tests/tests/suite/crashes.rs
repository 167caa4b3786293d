//! Exactly once and in commit order, through hard crashes under pgbench.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use pg_cdc_tests::pgbench::{BALANCES, TABLES, check_window};
use pg_cdc_tests::{Background, Cluster, Session, repeat_through_crashes, wait_until};

const CRASHES: u32 = 20;
const LOAD_INTERVAL: Duration = Duration::from_millis(20);

#[test]
fn nothing_is_lost_or_repeated() {
    let cluster = Cluster::builder()
        // So that some crashes fall while segments come and go.
        .setting("pg_cdc.segment_size", "64kB")
        .start();
    cluster.pgbench(&["-iq"]);
    let mut db = cluster.connect();
    db.capture("bank", &TABLES);
    db.subscribe("sub", "bank", &TABLES);
    for table in TABLES {
        db.run(&format!("CREATE TABLE loaded_{table} (LIKE sub_{table})"));
    }

    thread::scope(|scope| {
        // Dropping the sender, as a panic also does, stops the loader.
        let (_running, stop) = mpsc::channel();
        let loader = scope.spawn(|| {
            repeat_through_crashes(&cluster, stop, LOAD_INTERVAL, |db| {
                load_window(db)?;
                db.try_run("SELECT cdc_publish.purge_change_set('bank')")
            })
        });
        for round in 0..CRASHES {
            let mut db = cluster.connect();
            let mut pgbench = cluster.command("pgbench");
            let _pgbench = Background::spawn(pgbench.args(["-n", "-c4", "-T600"]));
            // Some crashes come while capture is still recovering, and some in full flow.
            let table = ["pgbench_history", "loaded_pgbench_history"][round as usize % 2];
            let goal = db.count(table) + rand::random_range(1..500);
            wait_until("more transactions", || {
                assert!(!loader.is_finished(), "the loader failed");
                db.count(table) >= goal
            });
            cluster.crash();
        }
    });

    let mut db = cluster.connect();
    db.wait_for_capture("bank");
    load_window(&mut db).unwrap();
    assert_replay(&mut db);
}

fn load_window(db: &mut Session) -> Result<(), postgres::Error> {
    db.try_run("BEGIN; SELECT cdc_subscribe.extend_window('sub')")?;
    check_window(db, "sub")?;
    for table in TABLES {
        db.try_run(&format!("INSERT INTO loaded_{table} TABLE sub_{table}"))?;
    }
    db.try_run("SELECT cdc_subscribe.purge_window('sub'); COMMIT")
}

fn assert_replay(db: &mut Session) {
    db.assert_same_rows(
        "SELECT tid, bid, aid, delta, mtime FROM pgbench_history",
        "SELECT tid, bid, aid, delta, mtime FROM loaded_pgbench_history",
    );
    let transactions = db.count("pgbench_history");
    let positions = db.int("SELECT count(DISTINCT cscn$) FROM loaded_pgbench_history");
    assert_eq!(positions, transactions);

    for (table, key, balance) in BALANCES {
        assert_eq!(db.count(&format!("loaded_{table}")), 2 * transactions);
        // In replay order, each update must start from where the one before it ended.
        let out_of_order = db.count(&format!(
            "(SELECT operation$, {balance} AS balance, lag({balance}, 1, 0) OVER replay AS previous
              FROM loaded_{table}
              WINDOW replay AS (PARTITION BY {key} ORDER BY cscn$, rsid$, operation$ DESC)) images
             WHERE operation$ = 'UO' AND balance <> previous"
        ));
        assert_eq!(out_of_order, 0, "{table}");
        db.assert_same_rows(
            &format!("SELECT {key}, {balance} FROM {table} WHERE {balance} <> 0"),
            &format!(
                "SELECT * FROM (
                     SELECT DISTINCT ON ({key}) {key}, {balance} FROM loaded_{table}
                     WHERE operation$ = 'UN' ORDER BY {key}, rsid$ DESC) latest
                 WHERE {balance} <> 0"
            ),
        );
    }
}
