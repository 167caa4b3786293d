//! The servers that the story is played on.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use super::actor::narrate;
use crate::Cluster;

const LOG_SWITCH_INTERVAL: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    OneDatabase,
    TwoServers,
    StreamingStandby,
    ArchiveFedStandby,
}

pub struct Servers {
    pub form: Form,
    pub staging: Cluster,
    pub standby: Option<Cluster>,
    primary: Option<Cluster>,
}

/// The statements that give the publisher a database link.
pub fn link(name: &str, to: &Cluster) -> String {
    format!(
        "CREATE SERVER {name} FOREIGN DATA WRAPPER postgres_fdw
             OPTIONS (host '{}', dbname 'postgres');
         CREATE USER MAPPING FOR cdc_stg_pub SERVER {name}
             OPTIONS (user 'cdc_link', password 'tiger');
         GRANT USAGE ON FOREIGN SERVER {name} TO cdc_stg_pub;",
        to.directory().display()
    )
}

impl Servers {
    pub fn start(form: Form) -> Self {
        let primary = (form != Form::OneDatabase).then(Cluster::with_cdc);
        let standby = primary.as_ref().and_then(|primary| {
            primary.prepend_access_rule("local all cdc_link scram-sha-256");
            match form {
                Form::StreamingStandby => Some(primary.standby()),
                Form::ArchiveFedStandby => Some(primary.archive_fed_standby()),
                _ => None,
            }
        });
        Self { form, staging: Cluster::with_cdc(), standby, primary }
    }

    pub fn source(&self) -> &Cluster {
        self.primary.as_ref().unwrap_or(&self.staging)
    }

    /// Runs `work`, with the log switches that `archive_timeout` or a busy source would make.
    pub fn while_logs_switch(&self, work: impl FnOnce()) {
        if self.form != Form::ArchiveFedStandby {
            return work();
        }
        let mut primary = self.source().connect();
        thread::scope(|scope| {
            let (_running, stop) = mpsc::channel::<()>();
            scope.spawn(move || {
                while stop.recv_timeout(LOG_SWITCH_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    primary.run("SELECT pg_switch_wal()");
                }
            });
            work();
        });
    }

    pub fn await_standby(&self) {
        let Some(standby) = &self.standby else { return };
        let head = self.source().connect().value("SELECT pg_current_wal_lsn()");
        let has_replayed = format!("SELECT pg_last_wal_replay_lsn() >= '{head}'");
        self.while_logs_switch(|| standby.connect().wait_for_value(&has_replayed, "t"));
    }

    /// Removes dead catalog rows on the primary, which would invalidate an unguarded slot on a standby.
    pub fn vacuum_catalog(&self) {
        let Some(standby) = &self.standby else { return };
        narrate("Meanwhile the primary vacuums its catalog.");
        let mut primary = self.source().connect();
        for _ in 0..20 {
            primary.run("CREATE TABLE scratch (a text)");
            primary.run("DROP TABLE scratch");
        }
        primary.run("VACUUM");
        self.await_standby();
        let slots = standby.connect().rows("SELECT active, conflicting FROM pg_replication_slots");
        assert_eq!(slots, ["t|f"]);
    }

    pub fn await_no_slots(&self) {
        for cluster in self.primary.iter().chain(&self.standby) {
            cluster.connect().wait_for_value("SELECT count(*) FROM pg_replication_slots", "0");
        }
    }
}
