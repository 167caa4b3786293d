//! A net view and `merge_window`, against the SQL that a user would write over the same window.

use pg_cdc_tests::{Cluster, Session};

use crate::{ROUNDS, Size, median, seconds, tuned};

const TRANSACTIONS: u32 = 10;

const COLUMNS: &str = "id, name, balance, changed";

/// The first change of a key says whether it existed, and the last whether it does.
///
/// Joining the two by their row numbers would be unfair: the planner takes them for a few rows.
const NET_BY_HAND: &str = "
    SELECT CASE WHEN operation$ IN ('D', 'UO') THEN 'D' WHEN is_new THEN 'I' ELSE 'UN' END
               AS operation$,
           id, name, balance, changed
    FROM (SELECT operation$, id, name, balance, changed,
                 first_value(operation$ IN ('I', 'UN'))
                     OVER (PARTITION BY id ORDER BY rsid$, operation$ DESC) AS is_new,
                 row_number() OVER (PARTITION BY id ORDER BY rsid$ DESC, operation$) AS from_last
          FROM bench_accounts) AS ranked
    WHERE from_last = 1 AND NOT (is_new AND operation$ IN ('D', 'UO'))";

pub fn run(size: Size) {
    // The disabled set must not start to park its changes while a statement is timed.
    let cluster = tuned(Cluster::builder()).setting("pg_cdc.max_held_wal", "-1").start();
    let mut db = cluster.connect();
    create_tables(&mut db, size.rows());
    let changes = fill_window(&mut db, size.rows());
    let rows = db.count("bench_accounts");
    db.run("VACUUM ANALYZE");

    println!("\nA window of {changes} changes in {rows} change rows, in seconds");
    println!("{:30}{:>10}{:>10}{:>10}{:>8}", "", "pg_cdc", "by hand", "speed-up", "goal");
    let net = format!("SELECT operation$::text, {COLUMNS} FROM bench_accounts_net");
    // This computes every row, and sends none.
    let read = |query: &str| format!("EXPLAIN (ANALYZE, TIMING OFF) {query}");
    compare(&mut db, "net changes", 2.0, |_| [read(&net), read(NET_BY_HAND)]);
    db.assert_same_rows(NET_BY_HAND, &net);

    compare(&mut db, "merge into a mirror", 1.0, |round| {
        [merge_window(round), merge_by_hand(round)]
    });
    for round in 0..ROUNDS {
        for schema in ["merged", "by_hand"] {
            db.assert_same_rows("TABLE accounts", &format!("TABLE {schema}_{round}.accounts"));
        }
    }
}

/// Rows lie in random key order, which is then the order in which statements change them.
pub fn track_accounts(db: &mut Session, rows: u32) {
    db.run(
        "SELECT setseed(0);
         CREATE TABLE accounts (
             id bigint PRIMARY KEY, name text, balance numeric(12, 2), changed timestamptz)",
    );
    db.run(&insert(&format!("1, {rows}")));
    db.run("SELECT cdc_publish.track('bench', 'accounts')");
}

/// Creates the source, and a pair of identical targets for each round.
fn create_tables(db: &mut Session, rows: u32) {
    track_accounts(db, rows);
    for round in 0..ROUNDS {
        db.run(&format!("CREATE SCHEMA merged_{round}; CREATE SCHEMA by_hand_{round}"));
        db.run(&merge_window(round));
        db.run(&format!(
            "CREATE TABLE by_hand_{round}.accounts (LIKE merged_{round}.accounts INCLUDING ALL);
             INSERT INTO by_hand_{round}.accounts TABLE merged_{round}.accounts"
        ));
        // The indexes were built in different ways.
        db.run(&format!(
            "REINDEX TABLE merged_{round}.accounts; REINDEX TABLE by_hand_{round}.accounts"
        ));
    }
}

fn insert(series: &str) -> String {
    format!(
        "INSERT INTO accounts
         SELECT id, md5(id::text), random() * 1000, now() FROM generate_series({series}) id
         ORDER BY random()"
    )
}

/// Makes about as many changes as there are rows.
///
/// A fifth are inserts and a tenth deletes. Of the rest, two in seven update the same few rows.
pub fn change_accounts(db: &mut Session, rows: u32) {
    for transaction in 1..=TRANSACTIONS {
        db.run(&format!(
            "{};
             UPDATE accounts SET balance = balance + 1, changed = now()
             WHERE id % 50 = 0 OR random() < 0.046;
             DELETE FROM accounts WHERE random() < 0.0095",
            insert(&format!("{rows} + {transaction}, {rows} * 6 / 5, {TRANSACTIONS}"))
        ));
    }
}

/// Returns the number of changes.
fn fill_window(db: &mut Session, rows: u32) -> i64 {
    change_accounts(db, rows);
    db.wait_for_capture("bench");
    db.extend_window("bench");
    // Or the worker would decode the targets' WAL while the next merge is timed.
    db.disable_set("bench");
    db.wait_for_state("bench", "disabled");
    db.count("bench_accounts WHERE operation$ <> 'UO'")
}

fn merge_window(round: usize) -> String {
    format!("SELECT cdc_subscribe.merge_window('bench', 'merged_{round}')")
}

fn merge_by_hand(round: usize) -> String {
    format!(
        "MERGE INTO by_hand_{round}.accounts t USING ({NET_BY_HAND}) n ON t.id = n.id
         WHEN MATCHED AND n.operation$ = 'D' THEN DELETE
         WHEN MATCHED THEN UPDATE SET name = n.name, balance = n.balance, changed = n.changed
         WHEN NOT MATCHED AND n.operation$ <> 'D' THEN
             INSERT ({COLUMNS}) VALUES (n.id, n.name, n.balance, n.changed)"
    )
}

/// Prints one line of results. `statements` gives a round's two: ours, and its peer.
pub fn compare(db: &mut Session, name: &str, goal: f64, statements: impl Fn(usize) -> [String; 2]) {
    let mut times = [Vec::new(), Vec::new()];
    for round in 0..ROUNDS {
        let statements = statements(round);
        for side in [round % 2, 1 - round % 2] {
            db.run("CHECKPOINT");
            times[side].push(seconds(|| db.run(&statements[side])));
        }
    }
    let [ours, by_hand] = times.map(median);
    println!("{name:30}{ours:10.2}{by_hand:10.2}{:10.2}{goal:8.2}", by_hand / ours);
}
