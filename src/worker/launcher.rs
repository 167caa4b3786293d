//! Decides when each database gets a supervisor and a housekeeper: one of each at a time.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::shared::{self, Desk, Finding};
use super::{Job, duty};
use crate::pg::process::{self, Worker};
use crate::pg::{Error, Oid, Result, slot, xact};
use crate::settings;

/// How often a database with change tables is looked at unasked.
pub const ROUND: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_secs(1);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Launcher {
    /// When each database is next supervised, by OID.
    visits: BTreeMap<u32, Instant>,
    /// The databases that have change tables.
    households: BTreeMap<u32, Household>,
    supervisor: Option<(u32, Worker)>,
    housekeeper: Option<Worker>,
}

struct Household {
    kept: Instant,
    purged: Option<Instant>,
}

pub fn run() -> Result<()> {
    let desk =
        shared::desk().ok_or_else(|| Error::internal("the launcher has no shared memory"))?;
    desk.attend();
    let mut launcher = Launcher::default();
    launcher.visit_all()?;
    loop {
        process::reload_settings();
        if desk.take_overflow() {
            launcher.visit_all()?;
        }
        for (database, after_pause) in desk.take_requests() {
            launcher.visit(database.to_u32(), if after_pause { PAUSE } else { Duration::ZERO });
        }
        for slot in slot::in_cluster() {
            if slot.is_ours && !slot.is_active && duty::is_in_trouble(&slot) {
                launcher.visit(slot.database.to_u32(), PAUSE);
            }
        }
        launcher.supervise(desk)?;
        launcher.keep_house()?;
        process::wait(PAUSE);
    }
}

fn databases() -> Result<Vec<Oid>> {
    xact::run(|| Ok(process::databases()))
}

/// A worker would wait to connect to such a database, and the others would wait for that worker.
fn is_claimed(database: u32) -> Result<bool> {
    xact::run(|| Ok(crate::pg::database::is_claimed(database.into())))
}

impl Launcher {
    fn visit(&mut self, database: u32, within: Duration) {
        let due = Instant::now() + within;
        self.visits
            .entry(database)
            .and_modify(|planned| *planned = due.min(*planned))
            .or_insert(due);
    }

    fn visit_all(&mut self) -> Result<()> {
        databases()?.into_iter().for_each(|database| self.visit(database.to_u32(), Duration::ZERO));
        Ok(())
    }

    /// Forgets a database that has been dropped or closed.
    fn is_open(&mut self, database: u32) -> Result<bool> {
        let is_open = databases()?.contains(&database.into());
        if !is_open {
            self.visits.remove(&database);
            self.households.remove(&database);
        }
        Ok(is_open)
    }

    fn supervise(&mut self, desk: &Desk) -> Result<()> {
        if let Some((database, _)) = self.supervisor.take_if(|(_, worker)| worker.has_stopped()) {
            match desk.take_finding() {
                Some(Finding::ChangeTables) => {
                    self.households
                        .entry(database)
                        .or_insert(Household { kept: Instant::now(), purged: None });
                    self.visit(database, ROUND);
                }
                Some(Finding::NoChangeTables) => drop(self.households.remove(&database)),
                None => self.visit(database, PAUSE_AFTER_FAILURE),
            }
        }
        while self.supervisor.is_none() {
            let first = self.visits.iter().min_by_key(|(_, due)| **due);
            let Some((&database, _)) = first.filter(|(_, due)| **due <= Instant::now()) else {
                break;
            };
            if is_claimed(database)? {
                self.visits.insert(database, Instant::now() + PAUSE);
            } else if self.is_open(database)? {
                let started = Worker::start(&Job::Supervise { database: database.into() })?;
                desk.is_short_of_workers.store(started.is_none(), SeqCst);
                let Some(worker) = started else { break };
                self.visits.remove(&database);
                self.supervisor = Some((database, worker));
            }
        }
        Ok(())
    }

    fn keep_house(&mut self) -> Result<()> {
        if self.housekeeper.as_ref().is_some_and(|worker| !worker.has_stopped()) {
            return Ok(());
        }
        let interval = settings::purge_interval();
        let first = self.households.iter().min_by_key(|(_, household)| household.kept);
        let due = first.filter(|(_, household)| household.kept.elapsed() >= interval.min(ROUND));
        let Some((&database, &Household { purged, .. })) = due else { return Ok(()) };
        if is_claimed(database)? {
            self.households.insert(database, Household { kept: Instant::now(), purged });
        } else if self.is_open(database)? {
            let purge = purged.is_none_or(|purged| purged.elapsed() >= interval);
            self.housekeeper = Worker::start(&Job::KeepHouse { database: database.into(), purge })?;
            if self.housekeeper.is_some() {
                let now = Instant::now();
                self.households.insert(
                    database,
                    Household { kept: now, purged: if purge { Some(now) } else { purged } },
                );
            }
        }
        Ok(())
    }
}
