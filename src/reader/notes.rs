//! What the WAL lacks, added to it by the backend that makes a change: who, when, and DDL.

use serde::{Deserialize, Serialize};

use crate::catalog::{self, serving};
use crate::change::lcr::DdlLcr;
use crate::change::{Ending, Event, Statement};
use crate::pg::xact::{self, Xid};
use crate::pg::{Error, Local, Oid, Result, SqlState, Timestamp, process, role, wal};
use crate::settings;

#[derive(Serialize, Deserialize)]
pub enum Note {
    Statement(Statement),
    Event(Event),
    Ddl(Box<DdlLcr>),
    End(Ending),
}

/// Starts a statement's note, which is compact since there are many. The others are JSON.
const STATEMENT: u8 = b'S';

fn damaged() -> Error {
    Error::new(SqlState::ERRCODE_DATA_CORRUPTED, "a note on a change is damaged")
}

impl Note {
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let Self::Statement(statement) = self else { return Ok(serde_json::to_vec(self)?) };
        let mut bytes = Vec::with_capacity(64);
        bytes.push(STATEMENT);
        postcard::to_extend(statement, bytes).map_err(|_| damaged())
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        match bytes {
            [STATEMENT, rest @ ..] => {
                postcard::from_bytes(rest).map(Self::Statement).map_err(|_| damaged())
            }
            _ => Ok(serde_json::from_slice(bytes)?),
        }
    }
}

/// A note in the WAL. The server does not tell a plugin which subtransaction a message is from.
pub struct Message {
    pub subtransaction: Xid,
    pub note: Note,
}

impl Message {
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (subtransaction, note) = bytes.split_first_chunk().ok_or_else(damaged)?;
        Ok(Self {
            subtransaction: Xid::from_be_bytes(*subtransaction),
            note: Note::from_bytes(note)?,
        })
    }
}

/// Tells when a stream of changes needs a new statement note.
#[derive(Default)]
pub struct StatementTracker {
    last: Option<(Timestamp, Oid, Option<String>)>,
}

impl StatementTracker {
    pub const NEW: Self = Self { last: None };

    pub fn next_note(&mut self) -> Option<Note> {
        let current = Some((Timestamp::of_statement(), role::session(), settings::context()));
        if self.last == current {
            return None;
        }
        self.last.clone_from(&current);
        current.map(|(time, user, context)| {
            Note::Statement(Statement {
                time,
                user: role::name(user),
                context,
                session: (process::pid(), process::start_time()),
            })
        })
    }
}

static LOGGED: Local<StatementTracker> = Local::new(StatementTracker::NEW);

/// The prefix of the messages of a database with this token.
pub fn prefix(token: &str) -> String {
    format!("pg_cdc {token}")
}

fn log(note: Note) -> Result<()> {
    wal::emit_message(
        &prefix(&serving::token()?),
        &[&xact::current_id().to_be_bytes()[..], &note.to_bytes()?].concat(),
    );
    Ok(())
}

/// Called before a change is logged.
pub fn log_statement() -> Result<()> {
    let mut tracker = LOGGED.take();
    tracker.next_note().map_or(Ok(()), log)?;
    LOGGED.replace(tracker);
    Ok(())
}

pub fn log_event(event: Event) -> Result<()> {
    log_statement()?;
    log(Note::Event(event))
}

pub fn log_ddl(lcr: DdlLcr) -> Result<()> {
    log_statement()?;
    log(Note::Ddl(lcr.into()))
}

/// For captures of both kinds. A transaction that has written nothing has no use for it.
pub fn end(ending: Ending) -> Result<()> {
    super::trigger::record_ending(&ending)?;
    if xact::has_id() && catalog::is_installed() { log(Note::End(ending)) } else { Ok(()) }
}

/// Called when the last note may no longer count: at a transaction's end or a rollback.
pub fn reset() {
    LOGGED.take();
    end_truncation();
}

thread_local! {
    /// The sources that the current TRUNCATE has reached.
    static TRUNCATING: std::cell::RefCell<Vec<Oid>> = const { std::cell::RefCell::new(Vec::new()) };
}

/// Returns whether the statement reaches the source for the first time.
pub fn begin_truncation(source: Oid) -> bool {
    TRUNCATING.with_borrow_mut(|sources| {
        let is_first = !sources.contains(&source);
        sources.extend(is_first.then_some(source));
        is_first
    })
}

pub fn end_truncation() {
    TRUNCATING.take();
}
