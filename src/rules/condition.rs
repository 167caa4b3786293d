//! A rule's condition: SQL, in which `:dml.method(...)` is a call of that function in `cdc_streams`.
//!
//! The parts of a conjunction that ask only for a record's table, command, source or tag are simple:
//! they are the same for many rows, and tell which tables a capture has to read.

use crate::pg::{Error, Result, SqlState};

const HEADER_METHODS: [&str; 9] = [
    "get_base_table_name",
    "get_base_table_owner",
    "get_command_type",
    "get_object_name",
    "get_object_owner",
    "get_object_type",
    "get_source_database_name",
    "get_tag",
    "is_null_tag",
];
/// The other words that a simple part may have.
const PLAIN_WORDS: [&str; 16] = [
    "and", "between", "escape", "false", "ilike", "in", "is", "like", "lower", "not", "null", "or",
    "similar", "to", "true", "upper",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Variable {
    Dml,
    Ddl,
    /// Either kind of record.
    Lcr,
    Message,
}

const VARIABLES: [(&str, Variable); 4] = [
    ("dml", Variable::Dml),
    ("ddl", Variable::Ddl),
    ("lcr", Variable::Lcr),
    ("msg", Variable::Message),
];

#[derive(Clone, PartialEq)]
enum Token {
    /// As written. It may be quoted.
    Word(String),
    Literal(String),
    Variable(Variable),
    Symbol(String),
    Group(Vec<Token>),
}

fn malformed(problem: &str) -> Error {
    Error::new(SqlState::ERRCODE_SYNTAX_ERROR, format!("the condition has {problem}"))
        .oracle(25448)
        .hint("Write one SQL expression, such as :dml.get_object_name() = 'EMP'.")
}

fn is_word_part(c: char) -> bool {
    c.is_alphanumeric() || "_$".contains(c) || !c.is_ascii()
}

/// The length of the quoted text that `text` starts with, quotes included.
fn quoted_length(text: &str, has_escapes: bool) -> Option<usize> {
    let mut rest = text.char_indices().peekable();
    let (_, quote) = rest.next()?;
    while let Some((at, c)) = rest.next() {
        if has_escapes && c == '\\' {
            rest.next();
        } else if c == quote && rest.next_if(|(_, next)| *next == quote).is_none() {
            return Some(at + 1);
        }
    }
    None
}

/// The token that `text` starts with, unless that is a comment, and its length.
fn next_token(text: &str) -> Option<(Option<Token>, usize)> {
    let run = |from: usize, is_part: fn(char) -> bool| {
        text[from..].find(|c| !is_part(c)).map_or(text.len(), |end| from + end)
    };
    let whole = |make: fn(String) -> Token, length: usize| {
        Some((Some(make(text[..length].to_owned())), length))
    };
    let first = text.chars().next()?;
    match first {
        _ if text.starts_with("--") => Some((None, text.find('\n').unwrap_or(text.len()))),
        _ if text.starts_with("/*") => Some((None, text[2..].find("*/")? + 4)),
        _ if text.starts_with("::") => whole(Token::Symbol, 2),
        '\'' => whole(Token::Literal, quoted_length(text, false)?),
        'e' | 'E' if text[1..].starts_with('\'') => {
            whole(Token::Literal, 1 + quoted_length(&text[1..], true)?)
        }
        '"' => whole(Token::Word, quoted_length(text, false)?),
        '$' => {
            let tag = &text[..text[1..].find('$')? + 2];
            whole(Token::Literal, text[tag.len()..].find(tag)? + 2 * tag.len())
        }
        ':' => {
            let end = run(1, is_word_part);
            let found = VARIABLES.iter().find(|(name, _)| name.eq_ignore_ascii_case(&text[1..end]));
            found.map_or_else(
                || whole(Token::Symbol, 1),
                |(_, variable)| Some((Some(Token::Variable(*variable)), end)),
            )
        }
        '0'..='9' => {
            let end = run(0, |c| c.is_ascii_alphanumeric() || "._".contains(c));
            let has_signed_exponent =
                text[..end].ends_with(['e', 'E']) && text[end..].starts_with(['+', '-']);
            whole(
                Token::Literal,
                if has_signed_exponent { run(end + 1, |c| c.is_ascii_digit()) } else { end },
            )
        }
        _ if is_word_part(first) => whole(Token::Word, run(0, is_word_part)),
        _ => {
            whole(Token::Symbol, run(0, |c| "+-*/<>=~!@#%^&|`?".contains(c)).max(first.len_utf8()))
        }
    }
}

fn tokenize(mut text: &str) -> Result<Vec<Token>> {
    const DEEPEST: usize = 100;
    let (mut outer, mut tokens) = (Vec::new(), Vec::new());
    while let Some(rest) = Some(text.trim_ascii_start()).filter(|rest| !rest.is_empty()) {
        let (token, length) =
            next_token(rest).ok_or_else(|| malformed("an open quote or comment"))?;
        match &rest[..length] {
            "(" if outer.len() == DEEPEST => return Err(malformed("too many nested parentheses")),
            "(" => outer.push(std::mem::take(&mut tokens)),
            ")" => {
                let before = outer.pop().ok_or_else(|| malformed("a parenthesis too many"))?;
                let group = Token::Group(std::mem::replace(&mut tokens, before));
                tokens.push(group);
            }
            ";" => return Err(malformed("a semicolon")),
            _ => tokens.extend(token),
        }
        text = &rest[length..];
    }
    match () {
        _ if !outer.is_empty() => Err(malformed("an open parenthesis")),
        _ if tokens.is_empty() => Err(malformed("nothing in it")),
        _ => Ok(tokens),
    }
}

fn is_one_of(token: &Token, words: &[&str]) -> bool {
    matches!(token, Token::Word(word) if words.iter().any(|other| other.eq_ignore_ascii_case(word)))
}

fn conjuncts<'a>(tokens: &'a [Token], found: &mut Vec<&'a [Token]>) {
    match tokens {
        [Token::Group(inner)]
            if !inner
                .first()
                .is_some_and(|first| is_one_of(first, &["select", "with", "values", "table"])) =>
        {
            conjuncts(inner, found)
        }
        _ if tokens.iter().any(|token| is_one_of(token, &["or", "between", "case"]))
            || !tokens.iter().any(|token| is_one_of(token, &["and"])) =>
        {
            found.push(tokens)
        }
        _ => {
            tokens.split(|token| is_one_of(token, &["and"])).for_each(|part| conjuncts(part, found))
        }
    }
}

fn flatten<'a>(tokens: &'a [Token], all: &mut Vec<&'a Token>) {
    for token in tokens {
        match token {
            Token::Group(inner) => flatten(inner, all),
            other => all.push(other),
        }
    }
}

fn leaves(tokens: &[Token]) -> Vec<&Token> {
    let mut all = Vec::new();
    flatten(tokens, &mut all);
    all
}

fn is_simple(tokens: &[Token]) -> bool {
    let all = leaves(tokens);
    all.iter().enumerate().all(|(index, token)| match token {
        Token::Variable(variable) => {
            *variable != Variable::Message
                && all.get(index + 2).is_some_and(|method| is_one_of(method, &HEADER_METHODS))
        }
        Token::Word(_) => is_one_of(token, &HEADER_METHODS) || is_one_of(token, &PLAIN_WORDS),
        _ => true,
    })
}

/// The name that a record's object or base table must have for the tokens to hold, if that is plain to see.
fn only_name(tokens: &[Token]) -> Option<String> {
    let mut parts = Vec::new();
    conjuncts(tokens, &mut parts);
    parts.into_iter().find_map(|part| match part {
        [
            Token::Variable(Variable::Dml | Variable::Ddl | Variable::Lcr),
            Token::Symbol(dot),
            method,
            Token::Group(_),
            Token::Symbol(equals),
            Token::Literal(name),
        ] if dot == "."
            && equals == "="
            && is_one_of(method, &["get_object_name", "get_base_table_name"])
            && !name.contains('\\') =>
        {
            Some(name.strip_prefix('\'')?.strip_suffix('\'')?.replace("''", "'"))
        }
        [one @ Token::Group(_), or, other @ Token::Group(_)] if is_one_of(or, &["or"]) => {
            let [one, other] = [one, other].map(|side| only_name(std::slice::from_ref(side)));
            one.filter(|one| Some(one) == other.as_ref())
        }
        _ => None,
    })
}

/// `value` is the SQL for a variable.
fn write(mut tokens: &[Token], value: &dyn Fn(Variable) -> String) -> String {
    let mut pieces = Vec::new();
    while let [first, rest @ ..] = tokens {
        tokens = rest;
        pieces.push(match first {
            Token::Word(text) | Token::Literal(text) | Token::Symbol(text) => text.clone(),
            Token::Group(inner) => format!("({})", write(inner, value)),
            Token::Variable(Variable::Message) => format!("({})", value(Variable::Message)),
            Token::Variable(variable) => {
                let mut call = value(*variable);
                while let [Token::Symbol(dot), Token::Word(method), rest @ ..] = tokens
                    && dot == "."
                {
                    let (arguments, rest) = match rest {
                        [Token::Group(inner), rest @ ..] if !inner.is_empty() => {
                            (format!(", {}", write(inner, value)), rest)
                        }
                        [Token::Group(_), rest @ ..] | rest => (String::new(), rest),
                    };
                    (call, tokens) = (format!("cdc_streams.{method}({call}{arguments})"), rest);
                }
                call
            }
        });
    }
    pieces.join(" ")
}

/// In its SQL, `$1` is the record, or the text of the message.
pub struct Condition {
    pub simple: Option<String>,
    pub rest: Option<String>,
    /// As the dictionary shows it. It spares most of many table rules their query.
    pub only_name: Option<String>,
    variables: Vec<Variable>,
}

impl Condition {
    pub fn parse(text: &str, message_type: Option<&str>) -> Result<Self> {
        let tokens = tokenize(text)?;
        let variable = |token: &Token| {
            if let Token::Variable(variable) = token { Some(*variable) } else { None }
        };
        let variables: Vec<_> = leaves(&tokens).into_iter().filter_map(variable).collect();
        let has = |wanted| variables.contains(&wanted);
        if has(Variable::Message) != message_type.is_some() && !variables.is_empty() {
            return Err(malformed("a variable that its kind of rule lacks").hint(
                "Use :msg in cdc_streams_adm.add_message_rule, and :dml, :ddl or :lcr elsewhere.",
            ));
        }
        if has(Variable::Dml) && has(Variable::Ddl) {
            return Err(malformed("both :dml and :ddl")
                .hint("Make two rules, or use :lcr for what both kinds of record have."));
        }
        let value = |variable| match (variable, message_type) {
            (Variable::Message, Some(message_type)) => format!("$1::{message_type}"),
            _ => "$1".to_owned(),
        };
        let mut parts = Vec::new();
        conjuncts(&tokens, &mut parts);
        let (simple, rest): (Vec<_>, Vec<_>) =
            parts.into_iter().partition(|part| message_type.is_none() && is_simple(part));
        let join = |parts: Vec<&[Token]>| {
            let written: Vec<_> =
                parts.iter().map(|part| format!("({})", write(part, &value))).collect();
            (!written.is_empty()).then(|| written.join(" AND "))
        };
        Ok(Self {
            simple: join(simple),
            rest: join(rest),
            only_name: only_name(&tokens),
            variables,
        })
    }

    /// Whether a record of this kind has what the condition asks for.
    pub fn suits(&self, kind: Variable) -> bool {
        self.variables.iter().all(|variable| {
            *variable == kind || *variable == Variable::Lcr && kind != Variable::Message
        })
    }
}

/// A statement without a keyword, wherever that stands outside quotes and comments.
pub fn without_word(mut text: &str, word: &str) -> String {
    let mut kept = String::new();
    while let Some((token, length)) = next_token(text) {
        if !token.is_some_and(|token| is_one_of(&token, &[word])) {
            kept.push_str(&text[..length]);
        }
        text = &text[length..];
    }
    kept + text
}

/// A subset rule's condition as SQL, and the names that it mentions.
pub fn on_columns(text: &str) -> Result<(String, Vec<String>)> {
    let tokens = tokenize(text)?;
    let mut names = Vec::new();
    for token in leaves(&tokens) {
        match token {
            Token::Word(word) => {
                names.extend(crate::pg::text::parse_name(word).unwrap_or_default())
            }
            Token::Variable(_) => {
                return Err(malformed("a variable")
                    .hint("Write it on the table's columns, as in a WHERE clause."));
            }
            _ => {}
        }
    }
    Ok((write(&tokens, &|_| String::new()), names))
}
