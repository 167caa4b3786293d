//! What the tests and the benchmark need to know about pgbench's standard workload.

use crate::Session;

/// A transaction updates a row in each of the first three, and inserts one in the last.
pub const TABLES: [&str; 4] =
    ["pgbench_accounts", "pgbench_tellers", "pgbench_branches", "pgbench_history"];

/// The updated tables, each with its key and its balance, which starts at zero.
pub const BALANCES: [(&str, &str, &str); 3] = [
    ("pgbench_accounts", "aid", "abalance"),
    ("pgbench_tellers", "tid", "tbalance"),
    ("pgbench_branches", "bid", "bbalance"),
];

/// Asserts that a subscription's window holds whole transactions: its four views tell one story.
pub fn check_window(db: &mut Session, subscription: &str) -> Result<(), postgres::Error> {
    let history =
        db.try_rows(&format!("SELECT count(*), sum(delta) FROM {subscription}_pgbench_history"))?;
    for (table, _, balance) in BALANCES {
        let moved = db.try_rows(&format!(
            "SELECT count(*) FILTER (WHERE operation$ = 'UN'),
                    sum(CASE operation$ WHEN 'UN' THEN {balance} ELSE -{balance} END)
             FROM {subscription}_{table}"
        ))?;
        assert_eq!(moved, history, "{table} and the history differ in a window");
    }
    Ok(())
}
