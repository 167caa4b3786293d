//! Shorthand for the calls that set the scene in most tests.
//!
//! Names are passed on as they are. Source and change tables are in `public`.

use crate::{DEADLINE, Session};

impl Session {
    /// Creates a log-based set, which starts disabled.
    #[track_caller]
    pub fn create_set(&mut self, set: &str) {
        self.run(&format!(
            "SELECT cdc_publish.create_change_set('{set}', change_source_name => 'hotlog_source')"
        ));
    }

    #[track_caller]
    pub fn enable_set(&mut self, set: &str) {
        self.run(&format!("SELECT cdc_publish.alter_change_set('{set}', enable_capture => 'Y')"));
    }

    #[track_caller]
    pub fn disable_set(&mut self, set: &str) {
        self.run(&format!("SELECT cdc_publish.alter_change_set('{set}', enable_capture => 'N')"));
    }

    /// Creates the change table `<table>_ct`, with every default.
    #[track_caller]
    pub fn publish(&mut self, set: &str, table: &str) {
        self.run(&format!(
            "SELECT cdc_publish.create_change_table(
                 'public', '{table}_ct', '{set}', 'public', '{table}')"
        ));
    }

    /// Creates an enabled log-based set that publishes `tables`.
    #[track_caller]
    pub fn capture(&mut self, set: &str, tables: &[&str]) {
        self.create_set(set);
        for table in tables {
            self.publish(set, table);
        }
        self.enable_set(set);
    }

    /// Creates an active subscription, with the view `<subscription>_<table>` for each table.
    #[track_caller]
    pub fn subscribe(&mut self, subscription: &str, set: &str, tables: &[&str]) {
        self.run(&format!(
            "SELECT cdc_subscribe.create_subscription('{set}', 'a test', '{subscription}')"
        ));
        self.activate(subscription, tables);
    }

    /// The rest of [`Self::subscribe`], for a subscription that already exists.
    #[track_caller]
    pub fn activate(&mut self, subscription: &str, tables: &[&str]) {
        for table in tables {
            self.run(&format!(
                "SELECT cdc_subscribe.subscribe(
                     '{subscription}', 'public', '{table}', NULL, '{subscription}_{table}')"
            ));
        }
        self.run(&format!("SELECT cdc_subscribe.activate_subscription('{subscription}')"));
    }

    #[track_caller]
    pub fn wait_for_capture(&mut self, set: &str) {
        let seconds = DEADLINE.as_secs();
        self.run(&format!("SELECT cdc_subscribe.wait_for_capture('{set}', '{seconds} s')"));
    }

    #[track_caller]
    pub fn extend_window(&mut self, subscription: &str) {
        self.run(&format!("SELECT cdc_subscribe.extend_window('{subscription}')"));
    }

    #[track_caller]
    pub fn purge_window(&mut self, subscription: &str) {
        self.run(&format!("SELECT cdc_subscribe.purge_window('{subscription}')"));
    }

    #[track_caller]
    pub fn purge_set(&mut self, set: &str) {
        self.run(&format!("SELECT cdc_publish.purge_change_set('{set}')"));
    }

    /// The rows of a change table or subscriber view in replay order, as `I|a|b`.
    #[track_caller]
    pub fn changes(&mut self, relation: &str, columns: &str) -> Vec<String> {
        self.rows(&format!(
            "SELECT operation$::text, {columns} FROM {relation}
             ORDER BY cscn$, rsid$, operation$ = 'UN'"
        ))
    }

    /// Waits until `cdc_monitor` shows the set in `state`.
    #[track_caller]
    pub fn wait_for_state(&mut self, set: &str, state: &str) {
        let sql = format!("SELECT state FROM cdc_monitor.change_sets WHERE set_name = '{set}'");
        self.wait_for_value(&sql, state);
    }
}
