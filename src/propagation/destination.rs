//! The source's end of a propagation.

use serde::de::DeserializeOwned;

use super::{Action, Introduction, Progress, Report, Request, arrival};
use crate::catalog::processes::{Address, Process};
use crate::pg::client::Client;
use crate::pg::{Error, Oid, Result, SqlState, link, role};
use crate::remote::{LONGEST_SILENCE, Link, Server};

pub struct Destination {
    address: Address,
    user: Oid,
    /// `None` for a queue of this database.
    server: Option<Server<Client>>,
}

impl Destination {
    pub fn of(propagation: &Process) -> Result<Self> {
        Self::connect(propagation.address()?, propagation.user)
    }

    pub fn connect(address: &Address, user: Oid) -> Result<Self> {
        let link = address.link.clone().map(|given| Link { given, role: user, identity: None });
        let mut server = link.map(|link| link.connect_plainly()).transpose()?;
        if let Some(server) = &mut server
            && !server.value::<bool>(
                "EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_cdc_streams')",
            )?
        {
            return Err(Error::new(
                SqlState::ERRCODE_UNDEFINED_OBJECT,
                format!("{} lacks the extension", server.label),
            )
            .hint("Have a superuser run there: CREATE EXTENSION pg_cdc_streams CASCADE;"));
        }
        Ok(Self { address: address.clone(), user, server })
    }

    /// For what only another database can be asked.
    pub fn server(&mut self) -> Result<&mut Server<Client>> {
        self.server.as_mut().ok_or_else(|| {
            Error::wrong_state("the propagation's destination is this database")
                .hint("Name one that has a database link.")
        })
    }

    /// Runs a statement that begins or ends a transaction, unless the caller's will do.
    pub fn control(&mut self, sql: &str) -> Result<()> {
        self.server
            .iter_mut()
            .try_for_each(|server| link::with_timeout(LONGEST_SILENCE, || server.run(sql)))
    }

    pub fn ask<T: DeserializeOwned>(&mut self, action: Action, data: &[u8]) -> Result<T> {
        let Address { path, queue, .. } = self.address.clone();
        let request = Request { path, source: arrival::identity()?, queue, action };
        let answer = match &mut self.server {
            None => role::run_as(self.user, || arrival::serve(request, data, true))?,
            Some(server) => {
                let request = serde_json::to_string(&request)?;
                let rows = server.with(|client| {
                    link::with_timeout(LONGEST_SILENCE, || {
                        client.start(
                            "SELECT cdc_internal.receive($1, $2)",
                            &request,
                            Some(data),
                        )?;
                        client.finish()
                    })
                })?;
                rows.concat().pop().flatten().unwrap_or_default()
            }
        };
        Ok(serde_json::from_str(&answer)?)
    }

    pub fn introduce(&mut self) -> Result<Introduction> {
        self.ask(Action::Introduce, &[])
    }

    pub fn look(&mut self) -> Result<Vec<Progress>> {
        self.ask(Action::Look, &[])
    }

    pub fn report(&mut self) -> Result<Report> {
        self.ask(Action::Report(None), &[])
    }
}
