//! Database links: the name of a foreign server, or a libpq connection string.

use std::time::Duration;

use serde::de::DeserializeOwned;

use crate::catalog::remote::ChangeSource;
use crate::pg::client::Client;
use crate::pg::link::{self, Connection, Options, Rows, Transport};
use crate::pg::{Error, Lsn, Oid, Result, SqlState, role, setting, text};

/// Those with which someone could borrow the server's own credentials.
const SUPERUSER_KEYWORDS: [&str; 4] = ["passfile", "service", "sslcert", "sslkey"];
const SHOWN_KEYWORDS: [&str; 6] = ["service", "host", "hostaddr", "port", "dbname", "user"];
/// What the source's own defaults must not change.
const SESSION: &str = "SET lc_monetary = 'C'; SET row_security = off; SET statement_timeout = 0; SET lock_timeout = 0;
    SET idle_in_transaction_session_timeout = 0; SET idle_session_timeout = 0; SET synchronous_commit = local;
    SET default_transaction_isolation = 'read committed'; SET default_transaction_read_only = off;
    SET client_min_messages = error";
/// A source that says nothing for this long, though asked, is taken for lost.
pub const LONGEST_SILENCE: Duration = Duration::from_secs(60);
const OLDEST_VERSION: u32 = 15;

/// A link as its publisher gave it. It is resolved at each connection, with their rights.
#[derive(Clone)]
pub struct Link {
    pub given: String,
    pub role: Oid,
    /// What [`Server::identity`] must be.
    pub identity: Option<String>,
}

impl Link {
    pub fn to_primary(source: &ChangeSource) -> Result<Self> {
        Self::of(source, &source.link)
            .ok_or_else(|| Error::internal("a local change source has no link"))
    }

    pub fn to_standby(source: &ChangeSource) -> Option<Self> {
        Self::of(source, &source.standby)
    }

    fn of(source: &ChangeSource, given: &Option<String>) -> Option<Self> {
        Some(Self {
            given: given.clone()?,
            role: source.publisher?,
            identity: source.identity.clone(),
        })
    }

    pub fn is_connection_string(&self) -> bool {
        self.given.contains("://") || self.given.contains('=') && !self.given.starts_with('"')
    }

    /// The link without anything secret.
    pub fn label(&self) -> String {
        match link::parse(&self.given).filter(|_| self.is_connection_string()) {
            None if self.is_connection_string() => "a malformed connection string".to_owned(),
            None => self.given.clone(),
            Some(all) => {
                let shown = all
                    .into_iter()
                    .filter(|(keyword, _)| SHOWN_KEYWORDS.contains(&keyword.as_str()));
                shown
                    .filter_map(|(keyword, value)| Some(format!("{keyword}={}", value?)))
                    .collect::<Vec<_>>()
                    .join(" ")
            }
        }
    }

    /// The options, and whether the rules of `postgres_fdw` ask for a password.
    fn resolve(&self) -> Result<(Options, bool)> {
        let is_superuser = role::is_superuser(self.role);
        let bad = |message: String| {
            Error::invalid(message).hint("Give the name of a foreign server that you have a user mapping for, or a libpq connection string.")
        };
        if self.is_connection_string() {
            let all = link::parse(&self.given)
                .ok_or_else(|| bad("the connection string is malformed".to_owned()))?;
            let options: Options =
                all.into_iter().filter_map(|(keyword, value)| Some((keyword, value?))).collect();
            return match options
                .iter()
                .find(|(keyword, _)| SUPERUSER_KEYWORDS.contains(&keyword.as_str()))
            {
                Some((keyword, _)) if !is_superuser => Err(Error::denied(format!(
                    "only a superuser can give \"{keyword}\" in a connection string"
                ))
                .hint("Have a superuser create a foreign server and a user mapping for you.")),
                _ => Ok((options, !is_superuser)),
            };
        }
        let name = text::parse_name(&self.given).ok();
        let name = name
            .ok_or_else(|| {
                bad("the database link is neither a name nor a connection string".to_owned())
            })?
            .join(".");
        let mut options = link::server_options(&name, self.role)?
            .ok_or_else(|| bad(format!("server \"{name}\" does not exist")))?;
        // The wrapper lets only a superuser say so.
        let is_waived = options.iter().any(|(keyword, value)| {
            keyword == "password_required"
                && ["false", "off", "0"].contains(&value.to_ascii_lowercase().as_str())
        }) && link::is_postgres_fdw(&name);
        let known = link::parse("").unwrap_or_default();
        options.retain(|(keyword, _)| known.iter().any(|(known, _)| known == keyword));
        Ok((options, !is_superuser && !is_waived))
    }

    /// An ordinary connection, on which values have the same text as here.
    pub fn connect_plainly(&self) -> Result<Server<Client>> {
        let mut server =
            self.open("Check that the server runs, and that pg_hba.conf lets the role in.")?;
        let formats = setting::FIXED_FORMATS.iter().chain(&crate::pg::any::INPUT_FORMATS).map(
            |(name, value)| {
                format!("pg_catalog.set_config('{}', '{value}', false)", name.to_string_lossy())
            },
        );
        server.run(&format!(
            "SET synchronous_commit = on; SELECT {}",
            formats.collect::<Vec<_>>().join(", ")
        ))?;
        Ok(server)
    }

    /// A replication connection.
    pub fn connect(&self) -> Result<Server> {
        let mut server: Server = self.open(
            "Check that the server runs, that pg_hba.conf lets the role in, and that its owner has run ALTER ROLE ... REPLICATION.",
        )?;
        if self.identity.is_some() && self.identity != Some(server.identity()?) {
            return Err(Error::new(
                SqlState::ERRCODE_CONNECTION_EXCEPTION,
                format!("{} is not the database that the change source was made for", server.label),
            )
            .oracle(31485)
            .hint("Point the link at that database again, or create a new change source."));
        }
        Ok(server)
    }

    /// Needs a transaction, as the server's methods do.
    fn open<C: Transport>(&self, hint: &str) -> Result<Server<C>> {
        let label = self.label();
        let needs_password = || {
            Error::new(SqlState::ERRCODE_S_R_E_PROHIBITED_SQL_STATEMENT_ATTEMPTED, format!("a password is required to connect to {label}"))
                .hint("A role that is not a superuser must give a password, and the other server must ask for it.")
        };
        let connected = self.resolve().and_then(|(options, must_use_password)| {
            if must_use_password
                && !options
                    .iter()
                    .any(|(keyword, value)| keyword == "password" && !value.is_empty())
            {
                return Err(needs_password());
            }
            let connection = C::open(&options).map_err(|cause| {
                Error::new(cause.state, format!("could not connect to {label}: {cause}")).hint(hint)
            })?;
            if must_use_password && !connection.used_password() {
                Err(needs_password())
            } else {
                Ok(connection)
            }
        });
        let connection = connected.map_err(|error| {
            let has_hint = error.hint.is_some();
            let error = error.oracle(31485);
            if has_hint {
                error
            } else {
                error.hint("Check the foreign server, its USAGE privilege and your user mapping.")
            }
        })?;
        let mut server = Server { connection, label, version: 0 };
        server.version =
            server.value::<u32>("current_setting('server_version_num')::int")? / 10_000;
        if server.version < OLDEST_VERSION {
            return Err(Error::unsupported(format!(
                "{} runs PostgreSQL {}",
                server.label, server.version
            ))
            .oracle(31484)
            .hint(format!("A source needs version {OLDEST_VERSION} or later.")));
        }
        server.run(SESSION)?;
        Ok(server)
    }
}

/// An open connection.
pub struct Server<C = Connection> {
    pub connection: C,
    pub label: String,
    /// The major version.
    pub version: u32,
}

impl Server<Client> {
    /// Runs `work` on the connection, and says where its error comes from.
    pub fn with<T>(&mut self, work: impl FnOnce(&mut Client) -> Result<T>) -> Result<T> {
        work(&mut self.connection).map_err(|cause| cause.at(&self.label))
    }
}

impl<C: Transport> Server<C> {
    pub fn query(&mut self, sql: &str, width: usize) -> Result<Rows> {
        self.connection.query(sql, width).map_err(|cause| cause.at(&self.label))
    }

    /// Runs statements, of which the last returns no rows.
    pub fn run(&mut self, sql: &str) -> Result<()> {
        self.query(sql, 0).map(drop)
    }

    /// Runs a query of one column for its effect.
    pub fn call(&mut self, sql: &str) -> Result<()> {
        self.query(sql, 1).map(drop)
    }

    /// The value of an SQL expression, by way of JSON.
    pub fn value<T: DeserializeOwned>(&mut self, expression: &str) -> Result<T> {
        let ask = || self.query(&format!("SELECT to_json({expression})"), 1);
        let json = link::with_timeout(LONGEST_SILENCE, ask)?.concat().pop().flatten();
        Ok(serde_json::from_str(json.as_deref().unwrap_or("null"))?)
    }
}

impl Server {
    /// The value of an expression of type `pg_lsn`.
    pub fn position(&mut self, expression: &str) -> Result<Option<Lsn>> {
        Ok(self.value::<Option<u64>>(&format!("({expression}) - '0/0'"))?.map(Lsn))
    }

    pub fn parse_position(&mut self, text: &str) -> Result<Lsn> {
        Ok(self.position(&format!("{}::pg_lsn", text::quote_literal(text)))?.unwrap_or_default())
    }

    /// A position that everything committed so far is before, and that is flushed.
    pub fn head(&mut self) -> Result<Lsn> {
        let head = "CASE WHEN pg_current_wal_flush_lsn() >= pg_current_wal_insert_lsn() THEN pg_current_wal_flush_lsn()
                    ELSE pg_logical_emit_message(true, 'pg_cdc', '') END";
        Ok(self.position(head)?.unwrap_or_default())
    }

    /// The same, and past any position that has been read.
    pub fn new_position(&mut self) -> Result<Lsn> {
        Ok(self.position("pg_logical_emit_message(true, 'pg_cdc', '')")?.unwrap_or_default())
    }

    pub fn has_extension(&mut self) -> Result<bool> {
        self.value("EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_cdc')")
    }

    /// One field of the only row of a replication command.
    pub fn field(&mut self, command: &str, width: usize, index: usize) -> Result<String> {
        Ok(self
            .query(command, width)?
            .concat()
            .into_iter()
            .nth(index)
            .flatten()
            .unwrap_or_default())
    }

    pub fn timeline(&mut self) -> Result<i32> {
        Ok(serde_json::from_str(&self.field("IDENTIFY_SYSTEM", 4, 1)?)?)
    }

    /// Where the history of timeline `now` left `earlier`, if it has been there.
    pub fn end_of_timeline(&mut self, earlier: i32, now: i32) -> Result<Option<Lsn>> {
        if now < earlier {
            return Ok(None);
        }
        let history = self.field(&format!("TIMELINE_HISTORY {now}"), 2, 1)?;
        let entry = history
            .lines()
            .find_map(|line| line.strip_prefix(&format!("{earlier}\t"))?.split('\t').next());
        entry.map(|end| self.parse_position(end)).transpose()
    }

    /// The cluster's identifier, and the database's OID.
    pub fn identity(&mut self) -> Result<String> {
        let cluster = self.field("IDENTIFY_SYSTEM", 4, 0)?;
        let database: u32 =
            self.value("(SELECT oid::int8 FROM pg_database WHERE datname = current_database())")?;
        Ok(format!("{cluster}/{database}"))
    }
}
