//! The clients that run beside pgbench, a thread each.

use std::sync::mpsc::{self, Sender};
use std::thread::{Scope, ScopedJoinHandle};
use std::time::Duration;

use pg_cdc_tests::{Cluster, Session, SqlState, repeat_through_crashes};

/// What an application that mixes DDL with other work has to try again after.
const CONFLICTS: [SqlState; 2] = [SqlState::LOCK_NOT_AVAILABLE, SqlState::T_R_DEADLOCK_DETECTED];

/// Dropping this, as a panic also does, stops them all.
pub struct Actors<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    cluster: &'env Cluster,
    running: Vec<(&'static str, ScopedJoinHandle<'scope, ()>, Sender<()>)>,
}

impl<'scope, 'env> Actors<'scope, 'env> {
    pub fn new(scope: &'scope Scope<'scope, 'env>, cluster: &'env Cluster) -> Self {
        Self { scope, cluster, running: Vec::new() }
    }

    pub fn add(
        &mut self,
        name: &'static str,
        pace: Duration,
        mut step: impl FnMut(&mut Session) -> Result<(), postgres::Error> + Send + 'scope,
    ) {
        let (cluster, (sender, stop)) = (self.cluster, mpsc::channel());
        let thread = self.scope.spawn(move || {
            repeat_through_crashes(cluster, stop, pace, |db| match step(db) {
                Err(error) if error.code().is_some_and(|code| CONFLICTS.contains(code)) => {
                    println!("{name} will try again: {}", error.as_db_error().expect("a report"));
                    db.try_run("ROLLBACK")
                }
                result => result,
            });
        });
        self.running.push((name, thread, sender));
    }

    pub fn assert_running(&self) {
        for (name, thread, _) in &self.running {
            assert!(!thread.is_finished(), "the {name} actor failed");
        }
    }
}
