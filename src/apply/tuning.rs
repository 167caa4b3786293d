//! What has been set for an apply's tables: handlers, keys, comparisons and instantiation SCNs.

use std::collections::HashMap;

use serde::de::DeserializeOwned;

use crate::catalog::applying::{self, Setting, Topic};
use crate::catalog::routines::Routine;
use crate::pg::text::QualifiedName;
use crate::pg::{Oid, Result};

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

    /// Whether anything changes how the table's records are applied.
    pub fn concerns(&self, table: &QualifiedName) -> bool {
        self.of(&table.schema, &table.name)
            .iter()
            .any(|setting| setting.kind != Topic::Instantiation)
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

    /// The table's, or else its schema's, or else the database's.
    pub fn instantiation_scn(&self, database: &str, table: &QualifiedName) -> Result<Option<i64>> {
        let places = [(&*table.schema, &*table.name), (&table.schema, ""), ("", "")];
        places
            .into_iter()
            .find_map(|place| self.get(place, Topic::Instantiation, database).transpose())
            .transpose()
    }
}
