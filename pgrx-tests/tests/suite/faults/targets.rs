//! The tables that `merge_window` keeps. Each method has its targets in a schema of its own name.

use pg_cdc_tests::Session;

use super::fixture::SET;

pub const METHODS: [&str; 3] = ["mirror", "soft_delete", "history"];

pub const SCHEMAS: &str = "CREATE SCHEMA mirror; CREATE SCHEMA soft_delete; CREATE SCHEMA history";

/// The statement that creates a subscription to [`SET`] that is given markers.
pub fn create_subscription(name: &str) -> String {
    format!(
        "SELECT cdc_subscribe.create_subscription('{SET}', NULL, '{name}', handles_markers => 'Y')"
    )
}

/// The statement that adds `t` to the subscription `r` as `r_t`, with further arguments.
pub fn subscribe_to_t(options: &str) -> String {
    format!(
        "SELECT cdc_subscribe.subscribe('r', 'public', 't', subscriber_view => 'r_t', {options})"
    )
}

/// Creates and activates `r`, with [`subscribe_to_t`].
#[track_caller]
pub fn subscribe_with(db: &mut Session, options: &str) {
    db.run(&create_subscription("r"));
    db.run(&subscribe_to_t(options));
    db.activate("r", &[]);
}

/// Runs transactions, and makes their changes the whole window of `r`.
#[track_caller]
pub fn window_of(db: &mut Session, transactions: &[&str]) {
    db.purge_window("r");
    transactions.iter().for_each(|transaction| db.run(transaction));
    db.wait_for_capture(SET);
    db.extend_window("r");
}

/// The statement that merges a subscription's window into a method's schema.
pub fn merge(subscription: &str, method: &str) -> String {
    format!("SELECT cdc_subscribe.merge_window('{subscription}', '{method}', '{method}')")
}

/// What may follow FROM to give the rows of a target that the source should have too.
pub fn live_rows(method: &str, table: &str) -> String {
    match method {
        "soft_delete" => format!("soft_delete.{table} WHERE deleted$ IS NULL"),
        "history" => format!("history.{table} WHERE valid_to$ IS NULL"),
        _ => format!("{method}.{table}"),
    }
}

/// Asserts that no key has two versions at one time. A range that runs backwards is an error.
#[track_caller]
pub fn assert_no_overlap(db: &mut Session, table: &str, key: &str) {
    let overlaps = db.rows(&format!(
        "SELECT * FROM (
             SELECT {key}, tstzrange(valid_from$, valid_to$) AS version,
                    range_agg(tstzrange(valid_from$, valid_to$)) OVER (
                        PARTITION BY {key} ORDER BY valid_from$
                        ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS earlier
             FROM history.{table}) AS versions
         WHERE version && earlier"
    ));
    assert!(overlaps.is_empty(), "versions overlap in history.{table}: {overlaps:?}");
}
