//! Users' conditions on messages: subscribers' rules, and those for dequeuing and purging.

use std::cell::OnceCell;

use super::Queue;
use super::message::Properties;
use crate::catalog::processes::Kind;
use crate::catalog::queues::Consumer;
use crate::pg::blob::Blob;
use crate::pg::datum::ToSql;
use crate::pg::predicate::Predicate;
use crate::pg::{Error, Oid, Result, SqlState, condition, error, role, types, xact};
use crate::rules::Client;

/// The names under which a condition sees a message.
pub struct Scope {
    alias: &'static str,
    columns: &'static str,
    /// How many text parameters follow the four that all have.
    extras: usize,
}

pub const MESSAGE: Scope = Scope {
    alias: "tab",
    columns: "$1 AS user_data, $2 AS priority, $3 AS corrid, $4 AS enq_time",
    extras: 0,
};

/// Oracle's view of a queue table.
pub const PURGE: Scope = Scope {
    alias: "qtview",
    columns: "$1 AS user_data, $2 AS msg_priority, $3 AS corr_id, $4 AS enq_time, $5 AS msg_state,
              cdc_internal.oracle_name($6) AS queue, cdc_internal.oracle_name($7) AS consumer_name",
    extras: 3,
};

pub struct Condition(Predicate);

impl Condition {
    /// With the current role and settings. After an error the caller must raise one.
    pub fn new(given: &str, scope: &Scope, payload_type: Oid) -> Result<Self> {
        let Scope { alias, columns, extras } = scope;
        let expression = parenthesize(given, alias);
        let mut types = vec![payload_type, types::INT4OID, types::TEXTOID, types::TIMESTAMPTZOID];
        types.extend(vec![types::TEXTOID; *extras]);
        let sql = format!("SELECT (\n{expression}\n) IS TRUE FROM (SELECT {columns}) AS {alias}");
        let prepared = condition::check_syntax(&expression)
            .and_then(|()| error::catch(|| Predicate::prepare(&sql, types)));
        prepared.map(Self).map_err(|cause| {
            Error::new(cause.state, format!("invalid condition \"{given}\": {}", cause.message))
                .oracle(25448)
                .hint(format!("Write one boolean expression, in which {alias}.user_data is the payload. In a rule, qualify names from outside pg_catalog."))
        })
    }

    pub fn holds(
        &self,
        properties: &Properties,
        payload: &Blob,
        extras: &[Option<&str>],
    ) -> Result<bool> {
        let Properties { priority, correlation, enqueued_at, .. } = properties;
        let mut values: Vec<&dyn ToSql> = vec![payload, priority, correlation, enqueued_at];
        values.extend(extras.iter().map(|extra| extra as &dyn ToSql));
        self.0.holds(&values)
    }
}

/// Turns Oracle's `tab.user_data.field` into `(tab.user_data).field`. It leaves quoted text alone,
/// and all that follows anything that can change what a quote means.
fn parenthesize(given: &str, alias: &str) -> String {
    let prefix = format!("{alias}.user_data.");
    let (mut result, mut rest, mut quote) = (String::new(), given, None);
    while let Some(next) = rest.chars().next() {
        let is_in_name = result.ends_with(|c: char| c.is_alphanumeric() || "_$.".contains(c));
        let is_comment = rest.starts_with("--") || rest.starts_with("/*");
        if next == '\\' || quote.is_none() && (is_comment || next == '$' && !is_in_name) {
            break;
        }
        let start = rest.get(..prefix.len()).filter(|_| quote.is_none() && !is_in_name);
        if start.is_some_and(|start| start.eq_ignore_ascii_case(&prefix)) {
            result.push_str(&format!("({alias}.user_data)."));
            rest = &rest[prefix.len()..];
            continue;
        }
        match quote {
            None if next == '\'' || next == '"' => quote = Some(next),
            Some(open) if next == open => quote = None,
            _ => {}
        }
        result.push(next);
        rest = &rest[next.len_utf8()..];
    }
    result + rest
}

/// A subscriber's rule. It runs as the queue's owner, whose rights anyone who can add one has.
pub struct Rule {
    text: String,
    prepared: OnceCell<Condition>,
}

impl Rule {
    pub fn new(text: String) -> Self {
        Self { text, prepared: OnceCell::new() }
    }

    pub fn check(&self, queue: &Queue) -> Result<()> {
        role::run_as(queue.owner, || self.prepare(queue).map(drop))
    }

    fn prepare(&self, queue: &Queue) -> Result<&Condition> {
        if let Some(prepared) = self.prepared.get() {
            return Ok(prepared);
        }
        let prepared = Condition::new(&self.text, &MESSAGE, queue.table.payload_type)?;
        Ok(self.prepared.get_or_init(|| prepared))
    }

    pub(super) fn admits(
        &self,
        queue: &Queue,
        consumer: &Consumer,
        properties: &Properties,
        payload: &Blob,
    ) -> Result<bool> {
        unless_refused(queue, consumer, || {
            role::run_as(queue.owner, || self.prepare(queue)?.holds(properties, payload, &[]))
        })
    }
}

/// What a client's rules make of a payload. `None` if they do not take it.
pub(super) fn judge(client: &Client, payload: Blob) -> Result<Option<Blob>> {
    let Some(message) = payload.to()? else { return Ok(Some(payload)) };
    client.examine(message)?.map(|(message, _)| Blob::of(&message.into_full()?)).transpose()
}

/// An apply's rules are left to its worker.
pub(super) fn suits_client(
    queue: &Queue,
    consumer: &Consumer,
    properties: &Properties,
    payload: &Blob,
) -> Result<bool> {
    match queue.client(consumer) {
        Some(client) if client.process.kind == Kind::Dequeue => {
            return unless_refused(queue, consumer, || {
                Ok(xact::with_snapshot(|| judge(client, payload.clone()))?.is_some())
            });
        }
        Some(client)
            if client.process.kind == Kind::Apply
                && properties.ready_at.or(properties.expires_at).is_some() =>
        {
            Error::remark(format!("delay and expiration have no effect for {}", client.process))
                .notice();
        }
        _ => {}
    }
    Ok(true)
}

/// Whatever a rule does is rolled back. If it fails, nobody loses the message by that.
fn unless_refused(
    queue: &Queue,
    consumer: &Consumer,
    rule: impl FnOnce() -> Result<bool>,
) -> Result<bool> {
    xact::tentatively(rule).or_else(|cause| {
        if cause.is_transient() || cause.state == SqlState::ERRCODE_STATEMENT_TOO_COMPLEX {
            return Err(cause);
        }
        let name = consumer.name.as_deref().unwrap_or_default();
        Error::remark(format!(
            "the rule of subscriber \"{name}\" of queue {} failed: {}",
            queue.name, cause.message
        ))
        .detail("The subscriber gets the message.")
        .hint("Mend what the rule uses, or add the subscriber again with another rule.")
        .warn();
        Ok(true)
    })
}
