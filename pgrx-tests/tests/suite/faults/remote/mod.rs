//! Capture from another server.

mod interruptions;
mod merging;
mod order;
mod shapes;
mod sources;
mod values;

use pg_cdc_tests::{Cluster, ClusterBuilder, DATABASE, Session, literal};

use super::fixture::{SET, captured};
use super::replay::Replica;

/// A source and a staging server, with the disabled change set [`SET`] on the change source `far`.
pub struct Pair {
    pub source: Session,
    pub db: Session,
    pub staging: Cluster,
    pub far: Cluster,
}

/// A source that has never heard of the extension.
fn plain_source() -> ClusterBuilder {
    Cluster::stock().setting("wal_level", "logical")
}

fn create_source(name: &str, link: &str) -> String {
    format!("SELECT cdc_publish.create_autolog_change_source('{name}', NULL, {})", literal(link))
}

fn create_set(set: &str, source: &str) -> String {
    format!("SELECT cdc_publish.create_change_set('{set}', NULL, '{source}')")
}

impl Pair {
    #[track_caller]
    pub fn start(schema: &str) -> Self {
        Self::of(plain_source().start_empty(), schema)
    }

    #[track_caller]
    fn of(far: Cluster, schema: &str) -> Self {
        let staging = Cluster::with_cdc();
        let (mut source, mut db) = (far.connect(), staging.connect());
        source.run(schema);
        db.run(&create_source("far", &far.conninfo(DATABASE)));
        db.run(&create_set(SET, "far"));
        Self { source, db, staging, far }
    }

    /// Publishes the tables, enables the set, and subscribes.
    #[track_caller]
    pub fn capture(&mut self, tables: &[&str]) -> Replica {
        tables.iter().for_each(|table| self.db.publish(SET, table));
        self.db.enable_set(SET);
        Replica::copy(&mut self.source, "r", tables).subscribe(&mut self.db)
    }

    #[track_caller]
    pub fn assert_replays(&mut self, replica: &mut Replica) {
        self.db.wait_for_capture(SET);
        replica.advance(&mut self.db);
        replica.assert_equals(&mut self.source);
    }

    #[track_caller]
    fn replay_each(&mut self, replica: &mut Replica, transactions: &[&str]) {
        for transaction in transactions {
            self.source.run(transaction);
            self.assert_replays(replica);
        }
    }

    #[track_caller]
    fn with_backlog(&mut self, transactions: &[&str]) {
        self.db.disable_set(SET);
        self.db.wait_for_state(SET, "disabled");
        transactions.iter().for_each(|transaction| self.source.run(transaction));
        self.db.enable_set(SET);
    }

    #[track_caller]
    fn captured(&mut self, columns: &str) -> Vec<String> {
        captured(&mut self.db, "t_ct", columns)
    }

    pub fn reconnect(&mut self) {
        (self.source, self.db) = (self.far.connect(), self.staging.connect());
    }
}
