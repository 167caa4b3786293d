//! `options_string`, which Oracle appends to CREATE TABLE. Here it is parsed, and never run.

use std::iter::Peekable;

use super::Arguments;
use super::lists::{split, words};
use crate::pg::{Error, Result, SqlState};

const PARAMETER: &str = "options_string";

/// Oracle's clauses that mean nothing here, and whether each takes an argument.
const IGNORED: [(&str, bool); 14] = [
    ("pctused", true),
    ("initrans", true),
    ("maxtrans", true),
    ("storage", true),
    ("logging", false),
    ("nologging", false),
    ("compress", false),
    ("nocompress", false),
    ("cache", false),
    ("nocache", false),
    ("parallel", false),
    ("noparallel", false),
    ("monitoring", false),
    ("nomonitoring", false),
];

#[derive(Default)]
pub struct Options {
    pub tablespace: Option<String>,
    /// Each `name=value`.
    pub storage_parameters: Vec<String>,
}

fn unrecognized(near: &str) -> Error {
    Error::new(
        SqlState::ERRCODE_SYNTAX_ERROR,
        format!("parameter \"{PARAMETER}\" is not understood at: {near}"),
    )
    .oracle(31402)
    .hint("Give TABLESPACE name, WITH (storage_parameter = value, ...) or PCTFREE n.")
}

/// Words and parenthesized groups, whether or not blanks part them.
fn tokens(text: &str) -> Option<Peekable<impl Iterator<Item = &str>>> {
    let tokens = words(text)?.into_iter().flat_map(|word| {
        let keyword_length =
            word.find(|c: char| !c.is_ascii_alphabetic()).filter(|at| word[*at..].starts_with('('));
        let (keyword, group) = word.split_at(keyword_length.unwrap_or(0));
        [keyword, group]
    });
    Some(tokens.filter(|token| !token.is_empty()).peekable())
}

fn storage_parameter(item: &str) -> Option<String> {
    let is_plain = |text: &str| {
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_.+-".contains(c))
    };
    let (name, value) = item.split_once('=').unwrap_or((item, "true"));
    let (name, value) = (name.trim_ascii(), value.trim_ascii());
    let value =
        value.strip_prefix('\'').and_then(|value| value.strip_suffix('\'')).unwrap_or(value);
    (is_plain(name) && is_plain(value)).then(|| format!("{name}={value}").to_ascii_lowercase())
}

impl Arguments<'_> {
    pub fn options(self) -> Result<Options> {
        let mut options = Options::default();
        let Some(given) = self.text(PARAMETER)? else { return Ok(options) };
        let mut tokens = tokens(&given).ok_or_else(|| unrecognized(&given))?;
        let is_number = |token: &&str| token.parse::<u32>().is_ok();
        while let Some(token) = tokens.next() {
            let keyword = token.to_ascii_lowercase();
            let missing = || unrecognized(token);
            match keyword.as_str() {
                "tablespace" if options.tablespace.is_none() => {
                    let name = tokens.next().ok_or_else(missing)?;
                    let parts =
                        self.parse_name(PARAMETER, name, 1).map_err(|_| unrecognized(name))?;
                    options.tablespace = Some(parts.concat());
                }
                "with" => {
                    let group =
                        tokens.next().and_then(|group| group.strip_prefix('(')?.strip_suffix(')'));
                    for item in
                        group.and_then(|group| split(group, |c| c == ',')).ok_or_else(missing)?
                    {
                        options
                            .storage_parameters
                            .push(storage_parameter(item).ok_or_else(|| unrecognized(item))?);
                    }
                }
                "pctfree" => {
                    let free = tokens
                        .next()
                        .and_then(|free| free.parse::<u8>().ok())
                        .filter(|free| *free < 100);
                    options
                        .storage_parameters
                        .push(format!("fillfactor={}", (100 - free.ok_or_else(missing)?).max(10)));
                }
                _ => {
                    let (_, takes_argument) =
                        IGNORED.iter().find(|(name, _)| *name == keyword).ok_or_else(missing)?;
                    let argument = tokens.next_if(|next| {
                        is_number(next) || next.starts_with('(') && next.ends_with(')')
                    });
                    if *takes_argument && argument.is_none() {
                        return Err(missing());
                    }
                    Error::remark(format!(
                        "{} in {PARAMETER} has no effect in PostgreSQL",
                        keyword.to_ascii_uppercase()
                    ))
                    .notice();
                }
            }
        }
        Ok(options)
    }
}
