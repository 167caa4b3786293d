//! The kills, and the spells for which the set is disabled.

use std::fmt;
use std::time::{Duration, Instant};

use pg_cdc_tests::{Cluster, DEADLINE, Session, wait_for};

use crate::SET;

/// The set is disabled for the end of each period, which is long enough for changes to be parked.
const PERIOD: Duration = Duration::from_secs(40);
const DISABLED_FOR: Duration = Duration::from_secs(7);

#[derive(Clone, Copy)]
enum Kill {
    Server,
    Worker,
    Terminate,
}

pub struct Storm {
    start: Instant,
    length: Duration,
    planned: u32,
    /// By kind of [`Kill`].
    made: [u32; 3],
    is_disabled: bool,
    spells: u32,
}

impl Storm {
    pub fn new(start: Instant, length: Duration, planned: u32) -> Self {
        Self { start, length, planned, made: [0; 3], is_disabled: false, spells: 0 }
    }

    pub fn kills(&self) -> u32 {
        self.made.iter().sum()
    }

    /// Does whatever has become due.
    pub fn advance(&mut self, cluster: &Cluster) {
        let elapsed = self.start.elapsed();
        let into_period = Duration::from_secs(elapsed.as_secs() % PERIOD.as_secs());
        let disable = elapsed < self.length && into_period >= PERIOD - DISABLED_FOR;
        if disable != self.is_disabled {
            let change = if disable { Session::disable_set } else { Session::enable_set };
            change(&mut cluster.connect(), SET);
            self.is_disabled = disable;
            self.spells += u32::from(disable);
        }
        let next = self.kills() + 1;
        if next <= self.planned && elapsed >= self.length * next / (self.planned + 1) {
            self.kill(cluster);
        }
    }

    fn kill(&mut self, cluster: &Cluster) {
        let mut kinds = [Kill::Server, Kill::Worker, Kill::Terminate];
        kinds.sort_by_key(|&kind| self.made[kind as usize]);
        // A disabled set need not have a worker.
        let kind = if self.is_disabled { Kill::Server } else { kinds[0] };
        match kind {
            Kill::Server => cluster.crash(),
            Kill::Worker => cluster.kill_backend(worker(&mut cluster.connect())),
            Kill::Terminate => {
                let mut db = cluster.connect();
                let (pid, timeout) = (worker(&mut db), DEADLINE.as_millis());
                let ended = db.value(&format!("SELECT pg_terminate_backend({pid}, {timeout})"));
                assert_eq!(ended, "t", "the worker did not end");
            }
        }
        self.made[kind as usize] += 1;
    }
}

fn worker(db: &mut Session) -> u32 {
    let sql = format!("SELECT worker_pid FROM cdc_monitor.change_sets WHERE set_name = '{SET}'");
    wait_for("a capture worker", || db.value(&sql).parse().ok())
}

impl fmt::Display for Storm {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [server, worker, terminated] = self.made;
        write!(
            f,
            "{} kills: SIGKILL to the server {server}, SIGKILL to the worker {worker}, \
             pg_terminate_backend {terminated}; set disabled {} times",
            self.kills(),
            self.spells
        )
    }
}
