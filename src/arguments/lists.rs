//! Lists of columns, and the words of other structured arguments.

use super::Arguments;
use crate::pg::{Error, Result, SqlState};

/// A column's name, and whatever follows it.
pub struct ListItem {
    pub name: String,
    pub rest: Option<String>,
}

/// Splits `text` at each `is_separator` that is outside quotes and brackets. `None` if those do
/// not balance.
pub(super) fn split(text: &str, is_separator: impl Fn(char) -> bool) -> Option<Vec<&str>> {
    let (mut pieces, mut start, mut depth, mut quote) = (Vec::new(), 0, 0_usize, None);
    for (at, c) in text.char_indices() {
        match (quote, c) {
            (Some(open), _) => quote = quote.filter(|_| c != open),
            (None, _) if depth == 0 && is_separator(c) => {
                pieces.push(text[start..at].trim_ascii());
                start = at + c.len_utf8();
            }
            (None, '"' | '\'') => quote = Some(c),
            (None, '(' | '[') => depth += 1,
            (None, ')' | ']') => depth = depth.checked_sub(1)?,
            _ => {}
        }
    }
    pieces.push(text[start..].trim_ascii());
    (depth == 0 && quote.is_none()).then_some(pieces)
}

pub(super) fn words(text: &str) -> Option<Vec<&str>> {
    Some(
        split(text, |c| c.is_ascii_whitespace())?
            .into_iter()
            .filter(|word| !word.is_empty())
            .collect(),
    )
}

impl Arguments<'_> {
    /// A list of columns in which NULL means all. An empty one is more likely a slip than that.
    pub fn column_choice(self, parameter: &str) -> Result<Option<Vec<ListItem>>> {
        match self.column_list(parameter)? {
            None if self.optional::<String>(parameter)?.is_some() => {
                Err(Error::invalid(format!("parameter \"{parameter}\" names no column"))
                    .oracle(31409)
                    .hint("List the columns, or pass NULL for all of them."))
            }
            list => Ok(list),
        }
    }

    /// A list of names, each in its parts.
    pub fn names(self, parameter: &str, most_parts: usize) -> Result<Vec<Vec<String>>> {
        let Some(given) = self.text(parameter)? else { return Ok(Vec::new()) };
        let items = split(&given, |c| c == ',').unwrap_or_else(|| vec![&given]);
        items.into_iter().map(|item| self.parse_name(parameter, item, most_parts)).collect()
    }

    /// A list of columns, each named once.
    pub fn column_list(self, parameter: &str) -> Result<Option<Vec<ListItem>>> {
        self.text(parameter)?.map(|given| self.parse_column_list(parameter, &given)).transpose()
    }

    pub fn parse_column_list(self, parameter: &str, given: &str) -> Result<Vec<ListItem>> {
        let malformed = |problem: &str| {
            Error::new(
                SqlState::ERRCODE_SYNTAX_ERROR,
                format!("parameter \"{parameter}\" has {problem}"),
            )
            .oracle(31409)
            .hint("Separate the columns with single commas, and close each quote and parenthesis.")
        };
        let mut items: Vec<ListItem> = Vec::new();
        for item in
            split(given, |c| c == ',').ok_or_else(|| malformed("an open quote or parenthesis"))?
        {
            let name = words(item)
                .and_then(|words| words.first().copied())
                .ok_or_else(|| malformed("an empty item"))?;
            let rest =
                Some(item[name.len()..].trim_ascii().to_owned()).filter(|rest| !rest.is_empty());
            let name = self.parse_name(parameter, name, 1)?.concat();
            if items.iter().any(|earlier| earlier.name == name) {
                return Err(Error::new(
                    SqlState::ERRCODE_DUPLICATE_COLUMN,
                    format!("column \"{name}\" is in parameter \"{parameter}\" more than once"),
                )
                .oracle(31409)
                .hint("List each column once."));
            }
            items.push(ListItem { name, rest });
        }
        Ok(items)
    }
}
