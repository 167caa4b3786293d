//! What the tests and the benchmark need to know about pgbench's standard workload.

/// A transaction updates a row in each of the first three, and inserts one in the last.
pub const TABLES: [&str; 4] =
    ["pgbench_accounts", "pgbench_tellers", "pgbench_branches", "pgbench_history"];
