//! Resolving conflicts: by the latest commit, or else by Oracle's methods for updates.

use serde::{Deserialize, Serialize};

use super::statement::{self, CHANGED_ROW, MISSING_ROW};
use super::tuning::Tuning;
use super::{latest, target, turn};
use crate::catalog::conflicts::{self, Resolution};
use crate::change::lcr::RowLcr;
use crate::pg::datum::Keyword;
use crate::pg::{Error, Oid, Result, role};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Method {
    Overwrite,
    Discard,
    Maximum,
    Minimum,
}

impl Keyword for Method {
    const ALL: &[(&str, Self)] = &[
        ("OVERWRITE", Self::Overwrite),
        ("DISCARD", Self::Discard),
        ("MAXIMUM", Self::Maximum),
        ("MINIMUM", Self::Minimum),
    ];
}

/// Columns that are resolved together.
#[derive(Serialize, Deserialize)]
pub struct Group {
    pub method: Method,
    pub resolution_column: String,
    pub columns: Vec<String>,
}

/// Who executes a record, and with what settings.
#[derive(Clone, Copy)]
pub struct Executor<'a> {
    /// An apply's name and user. Otherwise it is the caller.
    pub apply: Option<(&'a str, Oid)>,
    pub tuning: &'a Tuning,
}

impl Executor<'_> {
    pub(super) fn user(self) -> Option<Oid> {
        self.apply.map(|(_, user)| user)
    }

    pub(super) fn log(self, resolution: &Resolution) -> Result<()> {
        conflicts::log(
            self.apply.map(|(name, _)| name),
            self.user().unwrap_or_else(role::current),
            resolution,
        )
    }

    /// Executes the record, and resolves what conflicts it can.
    pub fn execute(self, lcr: &RowLcr) -> Result<()> {
        if let Some(table) = latest::resolved_table(lcr)? {
            return latest::execute(self, lcr, table);
        }
        match statement::execute(lcr, self.user(), self.tuning) {
            Err(error) if describe(&error).is_some() && turn::wait()? => self.execute(lcr),
            Err(error)
                if error.oracle_number() == Some(CHANGED_ROW as i32)
                    && lcr.header.command_type == "UPDATE" =>
            {
                self.resolve_update(lcr, error)
            }
            executed => executed,
        }
    }

    fn resolve_update(self, lcr: &RowLcr, error: Error) -> Result<()> {
        let (groups, image) = (self.tuning.groups(&target::name_in(&lcr.header))?, lcr.new_image());
        let mut ranked = image.clone();
        ranked.retain(|unit| {
            groups.iter().any(|group| {
                group.resolution_column == unit.column
                    && [Method::Maximum, Method::Minimum].contains(&group.method)
            })
        });
        let is_grouped =
            |column: &String| groups.iter().any(|group| group.columns.contains(column));
        let found = (!groups.is_empty())
            .then(|| statement::inspect(lcr, self.user(), self.tuning, &ranked));
        let Some(found) =
            found.transpose()?.flatten().filter(|found| found.differing.iter().all(is_grouped))
        else {
            return Err(error);
        };
        let mut mended = lcr.clone();
        for Group { method, resolution_column, columns } in &groups {
            if !columns.iter().any(|column| found.differing.contains(column)) {
                continue;
            }
            let rank = ranked
                .iter()
                .position(|unit| unit.column == *resolution_column)
                .and_then(|at| found.ranks[at]);
            let has_record_won = match (method, rank) {
                (Method::Overwrite, _) => true,
                (Method::Discard, _) => false,
                (Method::Maximum, Some(rank)) => rank > 0,
                (Method::Minimum, Some(rank)) => rank < 0,
                (_, None) => {
                    return Err(error.detail(format!(
                        "Its resolution column \"{resolution_column}\" is NULL."
                    )));
                }
            };
            mended.old.retain(|unit| !columns.contains(&unit.column));
            mended.new.retain(|unit| !columns.contains(&unit.column));
            mended.new.extend(
                image
                    .iter()
                    .filter(|unit| has_record_won && columns.contains(&unit.column))
                    .cloned(),
            );
            let method =
                Method::ALL.iter().find(|(_, known)| known == method).map_or("", |(name, _)| name);
            let (has_record_won, row) = (Some(has_record_won), Some(&*found.row));
            self.log(&Resolution { lcr, conflict: CHANGED, method, has_record_won, row })?;
        }
        statement::execute(&mended, self.user(), self.tuning)
    }
}

pub(super) const CHANGED: &str = "the row has changed";
pub(super) const MISSING: &str = "the row is missing";
pub(super) const EXISTING: &str = "the key exists";

/// `None` for an error that is no conflict.
pub(super) fn describe(error: &Error) -> Option<&'static str> {
    match error.oracle_number()? as u32 {
        CHANGED_ROW => Some(CHANGED),
        MISSING_ROW => Some(MISSING),
        1 => Some(EXISTING),
        _ => None,
    }
}
