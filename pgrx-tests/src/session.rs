//! A connection that speaks text, so that expectations read like psql's output.

use std::sync::mpsc::{self, Receiver};
use std::thread;

use postgres::error::{DbError, SqlState};
use postgres::{Client, Config, SimpleQueryMessage, SimpleQueryRow};

use crate::wait_until;

/// Quotes text as an SQL string.
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// An error, warning or notice from the server. A part that it lacks is empty.
#[derive(Debug, Clone)]
pub struct Report {
    pub severity: String,
    pub code: SqlState,
    pub message: String,
    pub detail: String,
    pub hint: String,
}

impl From<&DbError> for Report {
    fn from(error: &DbError) -> Self {
        Self {
            severity: error.severity().to_owned(),
            code: error.code().clone(),
            message: error.message().to_owned(),
            detail: error.detail().unwrap_or_default().to_owned(),
            hint: error.hint().unwrap_or_default().to_owned(),
        }
    }
}

impl Report {
    /// Whether the message, detail or hint contains `text`.
    pub fn mentions(&self, text: &str) -> bool {
        [&self.message, &self.detail, &self.hint].iter().any(|part| part.contains(text))
    }

    /// Asserts the five-character SQLSTATE.
    #[track_caller]
    pub fn assert_code(&self, sqlstate: &str) -> &Self {
        assert_eq!(self.code.code(), sqlstate, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn assert_mentions(&self, text: &str) -> &Self {
        assert!(self.mentions(text), "no {text:?} in {self:#?}");
        self
    }

    #[track_caller]
    pub fn assert_hint(&self, text: &str) -> &Self {
        assert!(self.hint.contains(text), "no hint of {text:?} in {self:#?}");
        self
    }
}

/// Statements sent in one string run in one transaction, unless they say otherwise.
pub struct Session {
    client: Client,
    notices: Receiver<Report>,
}

impl Session {
    pub(crate) fn open(config: &mut Config) -> Result<Self, postgres::Error> {
        let (sender, notices) = mpsc::channel();
        let client = config
            .notice_callback(move |notice| drop(sender.send(Report::from(&notice))))
            .connect(postgres::NoTls)?;
        Ok(Self { client, notices })
    }

    /// The driver's connection, for COPY and typed parameters.
    pub fn client(&mut self) -> &mut Client {
        &mut self.client
    }

    pub fn try_run(&mut self, sql: &str) -> Result<(), postgres::Error> {
        self.client.batch_execute(sql)
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) {
        succeed(self.try_run(sql), sql);
    }

    /// The rows of every statement in `sql`.
    pub fn try_query(&mut self, sql: &str) -> Result<Vec<SimpleQueryRow>, postgres::Error> {
        let messages = self.client.simple_query(sql)?.into_iter();
        let rows = messages.filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => Some(row),
            _ => None,
        });
        Ok(rows.collect())
    }

    #[track_caller]
    pub fn query(&mut self, sql: &str) -> Vec<SimpleQueryRow> {
        succeed(self.try_query(sql), sql)
    }

    /// Each row as `a|b|c`, with `NULL` for a null. The padding of `char(n)` is kept.
    pub fn try_rows(&mut self, sql: &str) -> Result<Vec<String>, postgres::Error> {
        let text = |row: &SimpleQueryRow| {
            let values = (0..row.len()).map(|column| row.get(column).unwrap_or("NULL"));
            values.collect::<Vec<_>>().join("|")
        };
        Ok(self.try_query(sql)?.iter().map(text).collect())
    }

    /// See [`Self::try_rows`].
    #[track_caller]
    pub fn rows(&mut self, sql: &str) -> Vec<String> {
        succeed(self.try_rows(sql), sql)
    }

    /// The only row.
    #[track_caller]
    pub fn value(&mut self, sql: &str) -> String {
        let mut rows = self.rows(sql);
        assert_eq!(rows.len(), 1, "expected one row from {sql}: {rows:?}");
        rows.remove(0)
    }

    #[track_caller]
    pub fn int(&mut self, sql: &str) -> i64 {
        self.value(sql).parse().expect("an integer")
    }

    /// The number of rows in `from`, which is whatever may follow FROM.
    #[track_caller]
    pub fn count(&mut self, from: &str) -> i64 {
        self.int(&format!("SELECT count(*) FROM {from}"))
    }

    #[track_caller]
    pub fn pid(&mut self) -> u32 {
        let pid = self.value("SELECT pg_backend_pid()");
        pid.parse().expect("a process id")
    }

    /// Asserts that two queries give the same rows, in any order.
    #[track_caller]
    pub fn assert_same_rows(&mut self, source: &str, replayed: &str) {
        for (fault, left, right) in [("lost", source, replayed), ("extra", replayed, source)] {
            let rows = self.rows(&format!("({left}) EXCEPT ALL ({right}) LIMIT 10"));
            assert!(rows.is_empty(), "{fault} rows {rows:?} against {source}");
        }
    }

    /// Repeats a query until its only row is `expected`.
    #[track_caller]
    pub fn wait_for_value(&mut self, sql: &str, expected: &str) {
        wait_until(&format!("{expected:?} from {sql}"), || self.rows(sql) == [expected]);
    }

    /// Runs statements that must fail, and returns the server's error.
    #[track_caller]
    pub fn error(&mut self, sql: &str) -> Report {
        let Err(error) = self.try_run(sql) else {
            panic!("expected an error from {sql}");
        };
        match error.as_db_error() {
            Some(error) => error.into(),
            None => panic!("{error:?}\nin: {sql}"),
        }
    }

    /// Runs statements that block and say so in a notice that mentions `text`; then calls
    /// `release`, which must let them succeed. Notices up to that one are consumed.
    ///
    /// `release` should own the blocker, so that a failing test drops it and does not hang.
    pub fn run_blocked<T>(&mut self, sql: &str, text: &str, release: impl FnOnce() -> T) -> T {
        thread::scope(|scope| {
            let statement = scope.spawn(|| succeed(self.client.batch_execute(sql), sql));
            wait_until(&format!("a notice that mentions {text}"), || {
                assert!(!statement.is_finished(), "did not wait: {sql}");
                let mut reports = self.notices.try_iter();
                reports.any(|report| report.severity == "NOTICE" && report.mentions(text))
            });
            let result = release();
            wait_until("the statement to return", || statement.is_finished());
            result
        })
    }

    /// Takes the notices and warnings received since the last call of this or `warnings`.
    pub fn notices(&mut self) -> Vec<Report> {
        self.notices.try_iter().collect()
    }

    /// Like [`Self::notices`], but discards all except warnings.
    pub fn warnings(&mut self) -> Vec<Report> {
        let mut reports = self.notices();
        reports.retain(|report| report.severity == "WARNING");
        reports
    }
}

#[track_caller]
fn succeed<T>(result: Result<T, postgres::Error>, sql: &str) -> T {
    match result {
        Ok(value) => value,
        Err(error) => match error.as_db_error() {
            Some(error) => panic!("[{}] {error}\nin: {sql}", error.code().code()),
            None => panic!("{error:?}\nin: {sql}"),
        },
    }
}
