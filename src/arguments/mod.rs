//! The arguments of the Oracle calls, as people type them.

pub mod column_types;
mod lists;
pub mod options;

use crate::pg::call::Call;
use crate::pg::datum::{FromSql, Numeric};
use crate::pg::text::{self, MAX_NAME_LENGTH, QualifiedName};
use crate::pg::{Error, Result, SqlState, relation, role};

pub use crate::change::type_name::BAD_STREAMS_PARAMETER;
pub use lists::ListItem;

const MAX_DESCRIPTION_LENGTH: usize = 255;

/// Oracle numbers the same mistake differently in different groups of calls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Set,
    Table,
    Subscription,
    Streams,
}

#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    call: &'a Call,
    family: Family,
}

impl<'a> Arguments<'a> {
    pub fn new(call: &'a Call, family: Family) -> Self {
        Self { call, family }
    }

    pub fn call(self) -> &'a Call {
        self.call
    }

    pub fn optional<T: FromSql>(self, parameter: &str) -> Result<Option<T>> {
        self.call.get(parameter)
    }

    /// The argument without surrounding blanks. As in Oracle, an empty one is NULL.
    pub fn text(self, parameter: &str) -> Result<Option<String>> {
        let text: Option<String> = self.optional(parameter)?;
        Ok(text.map(|text| text.trim_ascii().to_owned()).filter(|text| !text.is_empty()))
    }

    pub fn required<T>(self, parameter: &str, value: Option<T>) -> Result<T> {
        value.ok_or_else(|| {
            Error::new(
                SqlState::ERRCODE_NULL_VALUE_NOT_ALLOWED,
                format!("parameter \"{parameter}\" must have a value"),
            )
            .oracle(match self.family {
                Family::Set => 31499,
                Family::Streams => BAD_STREAMS_PARAMETER,
                _ => 31409,
            })
            .hint(format!("Pass it as {parameter} => ..."))
        })
    }

    pub fn flag(self, parameter: &str) -> Result<Option<bool>> {
        self.keyword(parameter, &[("Y", true), ("N", false)], 31452)
    }

    /// A flag that is off unless it is 'Y'.
    pub fn is_on(self, parameter: &str) -> Result<bool> {
        Ok(self.flag(parameter)?.unwrap_or(false))
    }

    pub fn keyword<T: Copy>(
        self,
        parameter: &str,
        choices: &[(&str, T)],
        oracle: u32,
    ) -> Result<Option<T>> {
        let Some(given) = self.text(parameter)? else { return Ok(None) };
        let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(&given));
        chosen.map(|(_, value)| Some(*value)).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|(word, _)| format!("'{word}'")).collect();
            Error::invalid(format!("invalid value for parameter \"{parameter}\": \"{given}\""))
                .oracle(oracle)
                .hint(format!("Pass {}.", words.join(" or ")))
        })
    }

    /// A whole number from zero to `most`.
    pub fn whole_number(self, parameter: &str, most: i64, oracle: u32) -> Result<Option<i64>> {
        let Some(Numeric(given)) = self.optional(parameter)? else { return Ok(None) };
        let (whole, fraction) = given.split_once('.').unwrap_or((&given, ""));
        let number = whole.parse().ok().filter(|number| (0..=most).contains(number));
        number.filter(|_| fraction.bytes().all(|digit| digit == b'0')).map(Some).ok_or_else(|| {
            Error::invalid(format!("invalid value for parameter \"{parameter}\": {given}"))
                .oracle(oracle)
                .hint(format!("Pass a whole number from 0 to {most}."))
        })
    }

    pub fn description(self) -> Result<Option<String>> {
        let description: Option<String> = self.optional("description")?;
        if description
            .as_deref()
            .is_some_and(|text| text::character_count(text) > MAX_DESCRIPTION_LENGTH)
        {
            return Err(Error::new(
                SqlState::ERRCODE_STRING_DATA_RIGHT_TRUNCATION,
                "the description is too long",
            )
            .oracle(if self.family == Family::Set { 31507 } else { 31457 })
            .hint(format!("Use at most {MAX_DESCRIPTION_LENGTH} characters.")));
        }
        Ok(description.filter(|text| !text.is_empty()))
    }

    /// What an alteration makes of the description, if it changes it.
    pub fn new_description(self) -> Result<Option<Option<String>>> {
        match (self.description()?, self.is_on("remove_description")?) {
            (Some(_), true) => {
                Err(Error::invalid("description and remove_description exclude each other")
                    .oracle(31498)
                    .hint("Pass one of them."))
            }
            (None, false) => Ok(None),
            (description, _) => Ok(Some(description)),
        }
    }

    /// A required name without a schema.
    pub fn name(self, parameter: &str) -> Result<String> {
        let given = self.required(parameter, self.text(parameter)?)?;
        Ok(self.parse_name(parameter, &given, 1)?.concat())
    }

    /// A required name, and the schema before it if there is one.
    pub fn qualified_name(self, parameter: &str) -> Result<(Option<String>, String)> {
        let given = self.required(parameter, self.text(parameter)?)?;
        let mut parts = self.parse_name(parameter, &given, 2)?;
        let name = parts.pop().unwrap_or_default();
        Ok((parts.pop(), name))
    }

    /// The name of a queue, a rule or a rule set. Its owner is the caller's name unless it is given.
    pub fn owned_name(self, parameter: &str) -> Result<QualifiedName> {
        let (owner, name) = self.qualified_name(parameter)?;
        Ok(QualifiedName { schema: owner.unwrap_or_else(|| role::name(role::current())), name })
    }

    /// The same for one that is to be made. The owner must be a role that the caller acts for, or
    /// a schema that they may create in.
    pub fn new_owned_name(self, parameter: &str) -> Result<QualifiedName> {
        let name = self.owned_name(parameter)?;
        let may_create = |schema| role::may_create_in(role::current(), schema);
        match role::find(&name.schema).is_some_and(role::acts_for) || relation::find_schema(&name.schema).is_some_and(may_create) {
            true => Ok(name),
            false => Err(Error::denied(format!("cannot create {name} under the name \"{}\"", name.schema))
                .oracle(1031)
                .hint("Leave the owner out, or name a role that you are a member of or a schema that you may create in.")),
        }
    }

    pub fn parse_name(
        self,
        parameter: &str,
        given: &str,
        most_parts: usize,
    ) -> Result<Vec<String>> {
        let (malformed, too_long) = match (self.family, parameter) {
            (Family::Set, _) => (31483, 31507),
            (Family::Streams, _) => (BAD_STREAMS_PARAMETER, BAD_STREAMS_PARAMETER),
            (Family::Table, "change_table_name") => (31450, 31450),
            (Family::Table, _) => (31409, 31409),
            (Family::Subscription, "change_set_name") => (31449, 31449),
            (Family::Subscription, _) => (31409, 31511),
        };
        let parts = text::parse_name(given).ok().filter(|parts| parts.len() <= most_parts).ok_or_else(|| {
            Error::new(SqlState::ERRCODE_INVALID_NAME, format!("invalid name in parameter \"{parameter}\": {given}"))
                .oracle(malformed)
                .hint("Give one name. If it has a space, a dot, # or the like, put it in double quotes, in its exact case.")
        })?;
        if let Some(long) = parts.iter().find(|part| text::to_server(part).len() > MAX_NAME_LENGTH)
        {
            return Err(Error::new(
                SqlState::ERRCODE_NAME_TOO_LONG,
                format!("name \"{long}\" in parameter \"{parameter}\" is too long"),
            )
            .oracle(too_long)
            .hint(format!("Use at most {MAX_NAME_LENGTH} bytes.")));
        }
        Ok(parts)
    }
}
