//! What has been set for an apply's tables: handlers, keys, comparisons and instantiation SCNs.

use std::collections::HashMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::conflict::Group;
use crate::catalog::applying::{self, ANY_APPLY, Place, Setting, Topic};
use crate::catalog::routines::Routine;
use crate::pg::text::QualifiedName;
use crate::pg::{Oid, Result, role};
use crate::rules::capture::parse_transaction_id;

/// What a table has had by its instantiation.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Floor {
    /// The transactions up to here, but for those that are `unseen`.
    pub scn: i64,
    pub unseen: Option<Unseen>,
}

/// The transactions that a snapshot does not see.
#[derive(Clone, Serialize, Deserialize)]
pub struct Unseen {
    /// Those from this id on, and these before it.
    pub next: u64,
    pub running: Vec<u64>,
}

impl Floor {
    #[inline]
    pub fn covers(&self, commit_scn: i64, transaction_id: impl FnOnce() -> Option<String>) -> bool {
        commit_scn <= self.scn
            && self.unseen.as_ref().is_none_or(|Unseen { next, running }| {
                let xid = transaction_id().as_deref().and_then(parse_transaction_id);
                xid.is_none_or(|xid| (xid as u64) < *next && !running.contains(&(xid as u64)))
            })
    }
}

/// For the caller's applies. With `recursive`, it replaces those of the tables within the scope.
pub fn set_floor(
    database: &str,
    scope: &QualifiedName,
    floor: Option<&Floor>,
    recursive: bool,
) -> Result<()> {
    let set = |table: &QualifiedName, floor: Option<&Floor>| {
        let place = |topic| Place { topic, table, qualifier: database, apply: ANY_APPLY };
        applying::set(
            &place(Topic::Instantiation),
            role::current(),
            floor.map(|floor| &floor.scn),
        )?;
        applying::set(
            &place(Topic::Unseen),
            role::current(),
            floor.filter(|floor| floor.unseen.is_some()),
        )
    };
    if recursive && scope.name.is_empty() {
        for within in applying::settings(ANY_APPLY, role::current())? {
            if within.kind == Topic::Instantiation
                && within.qualifier == database
                && (scope.schema.is_empty() || within.schema == scope.schema)
            {
                set(&QualifiedName { schema: within.schema, name: within.name }, None)?;
            }
        }
    }
    set(scope, floor)
}

#[derive(Default)]
pub struct Tuning(HashMap<String, HashMap<String, Vec<Setting>>>);

impl Tuning {
    pub fn load(apply: i32, user: Oid) -> Result<Self> {
        let mut tuning = Self::default();
        for setting in applying::settings(apply, user)? {
            tuning
                .0
                .entry(setting.schema.clone())
                .or_default()
                .entry(setting.name.clone())
                .or_default()
                .push(setting);
        }
        Ok(tuning)
    }

    fn of(&self, schema: &str, name: &str) -> &[Setting] {
        self.0.get(schema).and_then(|tables| tables.get(name)).map_or(&[], Vec::as_slice)
    }

    fn get<T: DeserializeOwned>(
        &self,
        (schema, name): (&str, &str),
        topic: Topic,
        qualifier: &str,
    ) -> Result<Option<T>> {
        let found = self
            .of(schema, name)
            .iter()
            .rfind(|setting| setting.kind == topic && setting.qualifier == qualifier);
        found.map(Setting::value).transpose()
    }

    /// Whether anything changes how the table's records are applied while they do not conflict.
    pub fn concerns(&self, table: &QualifiedName) -> bool {
        self.of(&table.schema, &table.name).iter().any(|setting| {
            ![Topic::Instantiation, Topic::Unseen, Topic::Groups].contains(&setting.kind)
        })
    }

    pub fn has_dml_handlers(&self, table: &QualifiedName) -> bool {
        self.of(&table.schema, &table.name).iter().any(|setting| setting.kind == Topic::DmlHandler)
    }

    pub fn handler(
        &self,
        topic: Topic,
        table: &QualifiedName,
        command: &str,
    ) -> Result<Option<Routine>> {
        let get = |operation| self.get((&table.schema, &table.name), topic, operation);
        get(command)?.map_or_else(|| get("DEFAULT"), |own| Ok(Some(own)))
    }

    pub fn key(&self, table: &QualifiedName) -> Result<Option<Vec<String>>> {
        self.get((&table.schema, &table.name), Topic::Key, "")
    }

    pub fn uncompared(&self, table: &QualifiedName, command: &str) -> Result<Vec<String>> {
        Ok(self.get((&table.schema, &table.name), Topic::Uncompared, command)?.unwrap_or_default())
    }

    pub fn groups(&self, table: &QualifiedName) -> Result<Vec<Group>> {
        Ok(self.get((&table.schema, &table.name), Topic::Groups, "")?.unwrap_or_default())
    }

    /// The table's, or else its schema's, or else the database's.
    pub fn floor(&self, database: &str, table: &QualifiedName) -> Result<Option<Floor>> {
        for place in [(&*table.schema, &*table.name), (&table.schema, ""), ("", "")] {
            if let Some(scn) = self.get(place, Topic::Instantiation, database)? {
                let exact = self.get::<Floor>(place, Topic::Unseen, database)?;
                return Ok(exact
                    .filter(|exact| exact.scn == scn)
                    .or(Some(Floor { scn, unseen: None })));
            }
        }
        Ok(None)
    }
}
