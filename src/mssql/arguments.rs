//! The arguments of SQL Server's calls, with its numbers for what is wrong with them.

use std::ops::RangeInclusive;

use crate::arguments::{Arguments, Family, ListItem};
use crate::catalog::instances::{self, Instance};
use crate::pg::call::Call;
use crate::pg::datum::FromSql;
use crate::pg::row::Column;
use crate::pg::text::{self, QualifiedName, quote_identifier};
use crate::pg::{Error, Result, SqlState};

const NULL_OR_EMPTY: u32 = 22963;

#[derive(Clone, Copy)]
pub struct Parameters<'a>(pub Arguments<'a>);

impl<'a> Parameters<'a> {
    pub fn of(call: &'a Call) -> Self {
        Self(Arguments::new(call, Family::Table))
    }

    pub fn raw<T: FromSql>(self, parameter: &str) -> Result<Option<T>> {
        self.0.optional(parameter)
    }

    pub fn required<T>(self, parameter: &str, value: Option<T>) -> Result<T> {
        self.0.required(parameter, value).map_err(|error| error.sql_server(NULL_OR_EMPTY))
    }

    pub fn text(self, parameter: &str) -> Result<String> {
        self.required(parameter, self.0.text(parameter)?)
    }

    /// `None` for NULL. `malformed` is the number for a bad name.
    pub fn name(self, parameter: &str, malformed: u32) -> Result<Option<String>> {
        if self.raw::<String>(parameter)?.is_none() {
            return Ok(None);
        }
        self.text(parameter)?;
        self.0.name(parameter).map(Some).map_err(|error| error.sql_server(malformed))
    }

    pub fn source(self) -> Result<QualifiedName> {
        let name = |parameter| self.required(parameter, self.name(parameter, 22931)?);
        Ok(QualifiedName { schema: name("source_schema")?, name: name("source_name")? })
    }

    pub fn number(
        self,
        parameter: &str,
        range: RangeInclusive<i64>,
        number: u32,
    ) -> Result<Option<i64>> {
        match self.raw::<i64>(parameter)? {
            Some(given) if !range.contains(&given) => {
                Err(Error::invalid(format!("invalid value for parameter \"{parameter}\": {given}"))
                    .sql_server(number)
                    .hint(format!("Pass a number from {} to {}.", range.start(), range.end())))
            }
            given => Ok(given),
        }
    }

    pub fn bit(self, parameter: &str) -> Result<Option<bool>> {
        match self.raw::<i32>(parameter)? {
            Some(given) if !(0..=1).contains(&given) => {
                Err(Error::invalid(format!("invalid value for parameter \"{parameter}\": {given}"))
                    .hint("Pass 0 or 1."))
            }
            given => Ok(given.map(|given| given == 1)),
        }
    }

    /// The columns of `available` that `captured_column_list` names.
    pub fn column_list(self, available: &[Column]) -> Result<Option<Vec<ListItem>>> {
        const PARAMETER: &str = "captured_column_list";
        if self.raw::<String>(PARAMETER)?.is_none() {
            return Ok(None);
        }
        let given = without_brackets(&self.text(PARAMETER)?, available);
        let list = self.0.parse_column_list(PARAMETER, &given).map_err(|error| {
            let is_duplicate = error.state == SqlState::ERRCODE_DUPLICATE_COLUMN;
            error.sql_server(if is_duplicate { 22942 } else { 22965 })
        })?;
        match list.iter().find(|item| {
            item.rest.is_some() || available.iter().all(|column| column.name != item.name)
        }) {
            None => Ok(Some(list)),
            Some(ListItem { name, rest }) => {
                let name = rest.iter().fold(name.clone(), |name, rest| format!("{name} {rest}"));
                Err(Error::new(SqlState::ERRCODE_UNDEFINED_COLUMN, format!("the source has no column \"{name}\""))
                    .sql_server(22930)
                    .hint("Separate the columns with commas. A name is folded to lower case unless it is in double quotes."))
            }
        }
    }
}

/// Turns `[name]` into a quoted name: as written if there is such a column, and otherwise folded.
fn without_brackets(list: &str, available: &[Column]) -> String {
    let (mut result, mut rest, mut is_quoted) = (String::new(), list.chars().peekable(), false);
    while let Some(c) = rest.next() {
        is_quoted ^= c == '"';
        if c != '[' || is_quoted {
            result.push(c);
            continue;
        }
        let mut name = String::new();
        loop {
            match rest.next() {
                None => return format!("{result}["),
                Some(']') if rest.next_if_eq(&']').is_none() => break,
                Some(c) => name.push(c),
            }
        }
        let is_exact = available.iter().any(|column| column.name == name);
        result += &quote_identifier(&if is_exact { name } else { name.to_ascii_lowercase() });
    }
    result
}

/// The ways to read a name that may have come from a view, or been typed: as it is, then as SQL.
pub fn spellings(given: &str) -> impl Iterator<Item = String> {
    let parsed = || {
        text::parse_name(given).ok().filter(|parts| parts.len() == 1).map(|parts| parts.concat())
    };
    std::iter::once(given.to_owned()).chain(std::iter::once_with(parsed).flatten())
}

pub fn find_instance(given: &str) -> Result<Option<Instance>> {
    spellings(given).find_map(|name| instances::find(&name).transpose()).transpose()
}
