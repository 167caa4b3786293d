//! Capture from another server.

mod audit;
pub mod cleanup;
pub mod coverage;
mod feed;
mod inbox;
mod loading;
pub mod setup;
mod tap;
mod watch;

use self::feed::RemoteFeed;
use self::tap::Tap;
use super::delivery::{Delivery, Outcome};
use super::duty::{self, Assignment, Duty};
use super::gap::Gap;
use super::shared::Seat;
use crate::catalog::remote::{self, ChangeSource};
use crate::pg::{Lsn, Oid, Result, xact};
use crate::reader::remote::Catalog;
use crate::remote::{Link, Server};

/// A set's source, with a connection to its primary for everything but the stream.
pub struct Source {
    definition: ChangeSource,
    primary: Option<Server>,
}

impl Source {
    /// Needs a transaction. After an error the next call connects anew.
    fn ask<T>(&mut self, work: impl FnOnce(&mut Server) -> Result<T>) -> Result<T> {
        let mut server = self
            .primary
            .take()
            .map_or_else(|| Link::to_primary(&self.definition)?.connect(), Ok)?;
        let answer = work(&mut server)?;
        self.primary = Some(server);
        Ok(answer)
    }

    fn head(&mut self) -> Result<Lsn> {
        xact::run(|| self.ask(Server::head))
    }
}

impl Catalog for Source {
    fn columns(&mut self, table: Oid) -> Result<Vec<(i16, String)>> {
        let described = self.ask(|server| crate::remote::table::describe(server, table))?;
        Ok(described
            .into_iter()
            .flat_map(|table| table.columns)
            .map(|column| (column.number, column.name))
            .collect())
    }

    fn aborted(&mut self, subtransactions: &[u64]) -> Result<Vec<u64>> {
        let list: Vec<_> = subtransactions.iter().map(u64::to_string).collect();
        let aborted = format!(
            "ARRAY(SELECT x FROM unnest('{{{}}}'::int8[]) x WHERE pg_xact_status(x::text::xid8) = 'aborted')",
            list.join(",")
        );
        self.ask(|server| server.value(&aborted))
    }
}

/// Returns when there is nothing more for this worker to do.
pub fn capture(seat: &'static Seat, first: Assignment) -> Result<Result<(), Gap>> {
    let mut source =
        Source { definition: xact::run(|| remote::source_of(&first.set))?, primary: None };
    let mut needs_text = false;
    loop {
        seat.set_fresh();
        setup::bring_in_line(seat, &mut source)?;
        let current = xact::run(|| duty::of_seat(seat))?;
        let Some(mut assignment) = current.filter(|current| current.duty == first.duty) else {
            return Ok(Ok(()));
        };
        let Assignment { set, progress, duty } = &mut assignment;
        let outcome = match duty {
            Duty::Attend => watch::run(seat, &mut source, &assignment)?,
            _ => match xact::run(|| Tap::open(set, &mut source, progress))? {
                Err(gap) => Err(gap),
                Ok(tap) => {
                    let feed = xact::run(|| {
                        RemoteFeed::start(seat, set, source, tap, progress.bookmark, needs_text)
                    })?;
                    let mut delivery = Delivery::new(seat, assignment, feed);
                    let outcome = delivery.run()?;
                    (source, needs_text) = delivery.feed.end();
                    Ok(outcome)
                }
            },
        };
        match outcome {
            Ok(Outcome::Restart) => {}
            ended => return Ok(ended.and_then(|outcome| outcome.gap())),
        }
    }
}
