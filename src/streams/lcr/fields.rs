//! The single-valued fields of records. Constructors, setters and documents all name them alike,
//! and set them from text.

use super::record::{self, Lcr};
use super::{arguments, columns, hex, kinds};
use crate::arguments::{Arguments, BAD_STREAMS_PARAMETER};
use crate::change::lcr::RowLcr;
use crate::pg::any::Any;
use crate::pg::call::{Call, Record, export};
use crate::pg::datum::Numeric;
use crate::pg::text::oracle_name;
use crate::pg::types::{self, Type};
use crate::pg::{Error, Result, Timestamp};

export! {
    cdc_lcr_construct_row = construct_row,
    cdc_lcr_construct_ddl = construct_ddl,
    cdc_lcr_set_field = set_field,
    cdc_lcr_is_null_tag = is_null_tag,
}

export! {
    through get;
    cdc_lcr_get_source_database_name = Field::SourceDatabase,
    cdc_lcr_get_command_type = Field::CommandType,
    cdc_lcr_get_current_schema = Field::CurrentSchema,
    cdc_lcr_get_ddl_text = Field::DdlText,
    cdc_lcr_get_object_type = Field::ObjectType,
    cdc_lcr_get_object_owner = Field::ObjectOwner,
    cdc_lcr_get_object_name = Field::ObjectName,
    cdc_lcr_get_logon_user = Field::LogonUser,
    cdc_lcr_get_base_table_owner = Field::BaseTableOwner,
    cdc_lcr_get_base_table_name = Field::BaseTableName,
    cdc_lcr_get_tag = Field::Tag,
    cdc_lcr_get_transaction_id = Field::TransactionId,
    cdc_lcr_get_scn = Field::Scn,
    cdc_lcr_get_position = Field::Position,
    cdc_lcr_get_commit_scn = Field::CommitScn,
    cdc_lcr_get_commit_time = Field::CommitTime,
    cdc_lcr_get_source_time = Field::SourceTime,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Field {
    SourceDatabase,
    CommandType,
    CurrentSchema,
    DdlText,
    ObjectType,
    ObjectOwner,
    ObjectName,
    LogonUser,
    BaseTableOwner,
    BaseTableName,
    Tag,
    TransactionId,
    Scn,
    Position,
    CommitScn,
    CommitTime,
    SourceTime,
    SearchPath,
}

/// Those of Oracle's XML schema, in its order.
pub const ORACLE_FIELDS: [(&str, Field); 13] = [
    ("source_database_name", Field::SourceDatabase),
    ("command_type", Field::CommandType),
    ("current_schema", Field::CurrentSchema),
    ("ddl_text", Field::DdlText),
    ("object_type", Field::ObjectType),
    ("object_owner", Field::ObjectOwner),
    ("object_name", Field::ObjectName),
    ("logon_user", Field::LogonUser),
    ("base_table_owner", Field::BaseTableOwner),
    ("base_table_name", Field::BaseTableName),
    ("tag", Field::Tag),
    ("transaction_id", Field::TransactionId),
    ("scn", Field::Scn),
];

pub const FURTHER_FIELDS: [(&str, Field); 5] = [
    ("position", Field::Position),
    ("commit_scn", Field::CommitScn),
    ("commit_time", Field::CommitTime),
    ("source_time", Field::SourceTime),
    ("search_path", Field::SearchPath),
];

pub fn all() -> impl Iterator<Item = (&'static str, Field)> {
    ORACLE_FIELDS.into_iter().chain(FURTHER_FIELDS)
}

/// Where a record keeps a field.
enum Place<'a> {
    Required(&'a mut String),
    Text(&'a mut Option<String>),
    Bytes(&'a mut Option<Vec<u8>>),
    Number(&'a mut Option<i64>),
    Time(&'a mut Option<Timestamp>),
}

impl Field {
    pub fn is_name(self) -> bool {
        use Field::*;
        matches!(
            self,
            SourceDatabase
                | CurrentSchema
                | ObjectOwner
                | ObjectName
                | LogonUser
                | BaseTableOwner
                | BaseTableName
        )
    }

    pub fn belongs_to(self, lcr: &mut Lcr) -> bool {
        self.place(lcr).is_some()
    }

    fn place(self, lcr: &mut Lcr) -> Option<Place<'_>> {
        Some(match (self, lcr) {
            (Self::SourceDatabase, lcr) => Place::Text(&mut lcr.header().source_database),
            (Self::CommandType, lcr) => Place::Required(&mut lcr.header().command_type),
            (Self::ObjectOwner, lcr) => Place::Text(&mut lcr.header().object_owner),
            (Self::ObjectName, lcr) => Place::Text(&mut lcr.header().object_name),
            (Self::Tag, lcr) => Place::Bytes(&mut lcr.header().tag),
            (Self::TransactionId, lcr) => Place::Text(&mut lcr.header().transaction_id),
            (Self::Scn, lcr) => Place::Number(&mut lcr.header().scn),
            (Self::Position, lcr) => Place::Bytes(&mut lcr.header().position),
            (Self::CommitScn, lcr) => Place::Number(&mut lcr.header().commit_scn),
            (Self::CommitTime, lcr) => Place::Time(&mut lcr.header().commit_time),
            (Self::SourceTime, lcr) => Place::Time(&mut lcr.header().source_time),
            (_, Lcr::Row(_)) => return None,
            (Self::CurrentSchema, Lcr::Ddl(lcr)) => Place::Text(&mut lcr.current_schema),
            (Self::DdlText, Lcr::Ddl(lcr)) => Place::Required(&mut lcr.text),
            (Self::ObjectType, Lcr::Ddl(lcr)) => Place::Text(&mut lcr.object_type),
            (Self::LogonUser, Lcr::Ddl(lcr)) => Place::Text(&mut lcr.logon_user),
            (Self::BaseTableOwner, Lcr::Ddl(lcr)) => Place::Text(&mut lcr.base_table_owner),
            (Self::BaseTableName, Lcr::Ddl(lcr)) => Place::Text(&mut lcr.base_table_name),
            (Self::SearchPath, Lcr::Ddl(lcr)) => Place::Text(&mut lcr.search_path),
        })
    }

    /// A name is the real one.
    pub fn text(self, lcr: &mut Lcr) -> Option<String> {
        match self.place(lcr)? {
            Place::Required(text) => Some(text.clone()),
            Place::Text(text) => text.clone(),
            Place::Bytes(bytes) => bytes.as_deref().map(hex::encode),
            Place::Number(number) => number.map(|number| number.to_string()),
            Place::Time(time) => time.map(|time| time.to_string()),
        }
    }

    /// The text, with a name as the dictionary shows it.
    pub fn shown(self, lcr: &mut Lcr) -> Option<String> {
        self.text(lcr).map(|text| if self.is_name() { oracle_name(&text) } else { text })
    }

    /// Takes what [`Self::shown`] gives. `name` is the field's, for messages.
    pub fn set(
        self,
        lcr: &mut Lcr,
        name: &str,
        given: Option<&str>,
        arguments: Arguments,
    ) -> Result<()> {
        let is_row = matches!(lcr, Lcr::Row(_));
        let given = given.filter(|given| !given.trim_ascii().is_empty());
        if is_row && matches!(self, Self::ObjectOwner | Self::ObjectName) {
            arguments.required(name, given)?;
        }
        let given =
            given.map(|given| self.normalize(name, given, is_row, arguments)).transpose()?;
        if let (Self::CurrentSchema, Lcr::Ddl(lcr)) = (self, &mut *lcr)
            && lcr.current_schema != given
        {
            // The captured path would override the new schema.
            lcr.search_path = None;
        }
        match self.place(lcr).ok_or_else(|| Error::internal("a row record lacks the field"))? {
            Place::Required(text) => *text = arguments.required(name, given)?,
            Place::Text(text) => *text = given,
            Place::Bytes(bytes) => {
                let hint = "Give pairs of hexadecimal digits.";
                let read =
                    |given: String| hex::decode(&given).ok_or_else(|| invalid(name, &given, hint));
                *bytes = given.map(read).transpose()?;
            }
            Place::Number(number) => {
                let read = |given: String| {
                    let number = kinds::without_zero_fraction(&given).parse().ok();
                    let hint = "Give a whole number that is not negative, and fits a bigint.";
                    number.filter(|number| *number >= 0).ok_or_else(|| invalid(name, &given, hint))
                };
                *number = given.map(read).transpose()?;
            }
            Place::Time(time) => {
                *time = Any::read(Type::plain(types::TIMESTAMPTZOID), given.as_deref())?.get()?;
            }
        }
        Ok(())
    }

    fn normalize(
        self,
        name: &str,
        given: &str,
        is_row: bool,
        arguments: Arguments,
    ) -> Result<String> {
        let trimmed = given.trim_ascii();
        match self {
            // Oracle's global names have dots in them.
            Self::SourceDatabase => Ok(arguments.parse_name(name, trimmed, usize::MAX)?.join(".")),
            _ if self.is_name() => Ok(arguments.parse_name(name, trimmed, 1)?.concat()),
            Self::CommandType if is_row => row_command(keywords(given)),
            Self::CommandType | Self::ObjectType => Ok(keywords(given)),
            Self::DdlText | Self::SearchPath | Self::TransactionId => Ok(given.to_owned()),
            _ => Ok(trimmed.to_owned()),
        }
    }
}

pub fn keywords(given: &str) -> String {
    given.split_ascii_whitespace().collect::<Vec<_>>().join(" ").to_ascii_uppercase()
}

fn row_command(command: String) -> Result<String> {
    match command.as_str() {
        "INSERT" | "UPDATE" | "DELETE" => Ok(command),
        "LOB WRITE" | "LOB TRIM" | "LOB ERASE" => Err(columns::no_pieces(&command)),
        _ => Err(invalid("command_type", &command, "Give 'INSERT', 'UPDATE' or 'DELETE'.")),
    }
}

pub fn invalid(name: &str, given: &str, hint: &str) -> Error {
    Error::invalid(format!("invalid value for \"{name}\": \"{given}\""))
        .oracle(BAD_STREAMS_PARAMETER)
        .hint(hint)
}

/// Sets each field that the routine has a parameter for.
fn fill(call: &Call, lcr: &mut Lcr) -> Result<()> {
    all().filter(|(name, _)| call.has(name)).try_for_each(|(name, field)| {
        field.set(lcr, name, call.any(name)?.text()?.as_deref(), arguments(call))
    })
}

fn construct_row(call: &Call) -> Result<Any> {
    let (old, new) = (columns::list(call, "old_values")?, columns::list(call, "new_values")?);
    let mut lcr = Lcr::Row(Box::new(RowLcr { old, new, ..Default::default() }));
    fill(call, &mut lcr)?;
    Ok(lcr.to_any())
}

fn construct_ddl(call: &Call) -> Result<Any> {
    if arguments(call).text("edition_name")?.is_some() {
        return Err(Error::unsupported("PostgreSQL has no editions")
            .oracle(BAD_STREAMS_PARAMETER)
            .hint("Leave edition_name out."));
    }
    let mut lcr = Lcr::Ddl(Box::default());
    fill(call, &mut lcr)?;
    Ok(lcr.to_any())
}

fn set_field(call: &Call) -> Result<Record> {
    record::edit(call, |lcr| fill(call, lcr))
}

/// The getters are strict.
fn get(call: &Call, field: Field) -> Result<Any> {
    let mut lcr = arguments(call).required("self", Lcr::argument(call, "self")?)?;
    Ok(match field.place(&mut lcr) {
        Some(Place::Bytes(bytes)) => Any::of(bytes),
        Some(Place::Time(time)) => Any::of(time),
        Some(Place::Number(number)) => Any::of(&number.map(|number| Numeric(number.to_string()))),
        _ => Any::of(&field.shown(&mut lcr)),
    })
}

fn is_null_tag(call: &Call) -> Result<Option<&'static str>> {
    let lcr = Lcr::argument(call, "self")?;
    Ok(lcr.map(|mut lcr| if lcr.header().tag.is_none() { "Y" } else { "N" }))
}
