//! The stream from a remote source, and the questions that go with it.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::audit::{self, Audit};
use super::inbox::Inbox;
use super::loading::{self, PendingLoad};
use super::tap::Tap;
use super::watch::{self, Survey};
use super::{Source, setup};
use crate::catalog::remote;
use crate::catalog::sets::ChangeSet;
use crate::pg::memory::Arena;
use crate::pg::text::{quote_identifier, quote_literal};
use crate::pg::{Error, Lsn, Oid, Result, SqlState, Timestamp, process, role, xact};
use crate::reader::Queue;
use crate::reader::remote::{Need, RemoteReader, protocol};
use crate::remote::{LONGEST_SILENCE, Server, slots};
use crate::store::Target;
use crate::worker::delivery::{Delivery, Feed, Reading, STRIDE, Written};
use crate::worker::shared::Seat;

/// How long a round goes on reading: briefly when its commits are fresh, and longer in a backlog.
const GATHER: Duration = Duration::from_millis(5);
const LONGEST_ROUND: Duration = Duration::from_millis(100);
/// The source sends each message by itself, and waking us for each would take most of its time. In
/// a flood we sleep instead, for less than it takes to fill a socket's buffer.
const NAP: Duration = Duration::from_micros(100);
const FRESH: Duration = Duration::from_secs(1);
const STATUS_INTERVAL: Duration = Duration::from_secs(1);
const SURVEY_INTERVAL: Duration = Duration::from_secs(5);

/// A source cannot shut down until we have confirmed what it has sent, so we hang up after this.
const LONGEST_HOLD: Duration = Duration::from_secs(5);

pub struct RemoteFeed {
    seat: &'static Seat,
    set: ChangeSet,
    pub(super) source: Source,
    stream: Inbox,
    pub(super) reader: RemoteReader,
    /// As in [`Tap`].
    handover: Option<Lsn>,
    guarded: Option<Server>,
    /// A position of the primary, and its next transaction id there. The guard can move to the one
    /// when the standby's slot has passed the other.
    next_guard: Option<(Lsn, u32)>,
    pub(super) load: Option<PendingLoad>,
    confirmed: Lsn,
    /// The end of the source's log, and when it was seen.
    head: Option<(Lsn, Timestamp)>,
    audit: Audit,
    /// The transaction that is waiting for a lock here, and since when.
    held: Option<(Lsn, Instant)>,
    wants_bookmark: bool,
    needs_text: bool,
    needs_restart: bool,
    last_heard: Instant,
    last_status: Instant,
    last_survey: Option<Instant>,
    last_look: Instant,
}

impl RemoteFeed {
    pub fn start(
        seat: &'static Seat,
        set: &ChangeSet,
        mut source: Source,
        Tap { mut stream, handover, guarded }: Tap,
        bookmark: Lsn,
        mut needs_text: bool,
    ) -> Result<Self> {
        let name = set.remote_slot.as_deref().unwrap_or_default();
        let tables = remote::tables(set.id)?;
        needs_text |= !tables
            .iter()
            .flat_map(|table| &table.layout.columns)
            .all(|column| column.is_portable());
        let recent_xid = stream.value("pg_snapshot_xmax(pg_current_snapshot())::text::int8")?;
        let token: Option<String> = source.ask(|server| match server.has_extension()? {
            true => server.value("cdc_internal.message_token()"),
            false => Ok(None),
        })?;
        let mut reader = RemoteReader::new(bookmark, recent_xid, !needs_text);
        reader.configure(
            tables.into_iter().map(|table| (table.oid, table.layout)).collect(),
            token.as_deref(),
        );

        let publication =
            quote_literal(&quote_identifier(set.publication.as_deref().unwrap_or_default()));
        slots::await_release(&mut stream, name)?;
        stream.run(&format!(
                "START_REPLICATION SLOT {} LOGICAL {bookmark} (proto_version '2', streaming 'on', binary '{}', messages '{}', publication_names {publication})",
                quote_identifier(name),
                !needs_text,
                token.is_some(),
            ))?;
        let now = Instant::now();
        Ok(Self {
            seat,
            set: set.clone(),
            source,
            stream: Inbox::new(stream),
            reader,
            handover,
            guarded,
            next_guard: None,
            load: None,
            confirmed: Lsn::default(),
            head: None,
            audit: Audit::default(),
            held: None,
            wants_bookmark: false,
            needs_text,
            needs_restart: false,
            last_heard: now,
            last_status: now,
            last_survey: None,
            last_look: now,
        })
    }

    /// Closes the stream. Returns the source, and whether the next stream has to be in text.
    pub fn end(self) -> (Source, bool) {
        (self.source, self.needs_text)
    }

    fn send_status(&mut self, wants_reply: bool) -> Result<()> {
        self.last_status = Instant::now();
        self.stream.server.connection.send(&protocol::status(self.confirmed, wants_reply))
    }

    /// Reads messages for one round. Returns whether none is left for now.
    fn receive(&mut self) -> Result<bool> {
        let (began, mut arena) = (Instant::now(), Arena::for_transaction());
        let (mut count, mut last_pause) = (0_u32, 0);
        while !self.reader.queue.is_full() {
            let need = match self.stream.next()? {
                Some(data) => self.reader.read(data, &mut self.source, &mut arena)?,
                None => {
                    if count > 0 {
                        self.last_heard = Instant::now();
                    }
                    let is_stale = |commit: Timestamp| commit.plus(FRESH) < Timestamp::now();
                    let is_backlog = self
                        .reader
                        .queue
                        .waiting()
                        .last()
                        .is_none_or(|last| is_stale(last.commit.time));
                    let is_awaited = self.head.is_some_and(|(head, _)| {
                        (self.seat.delivered()..=self.reader.position).contains(&head)
                            && head > self.seat.delivered()
                    });
                    let left = if is_backlog { LONGEST_ROUND } else { GATHER }
                        .saturating_sub(began.elapsed());
                    if count == 0
                        || is_awaited
                        || left.is_zero()
                        || self.seat.questions() != self.seat.answered()
                    {
                        return Ok(true);
                    }
                    match count > last_pause {
                        true => std::thread::sleep(NAP),
                        false => self.stream.server.connection.wait(left),
                    }
                    last_pause = count;
                    continue;
                }
            };
            count += 1;
            match need {
                Need::Nothing => {}
                // A source that is shutting down waits until we have confirmed everything.
                Need::Reply => {
                    self.wants_bookmark = true;
                    self.send_status(false)?;
                }
                Need::Repair => self.last_survey = None,
                Need::Text => {
                    (self.needs_text, self.needs_restart) = (true, true);
                    break;
                }
            }
            if count.is_multiple_of(256) && began.elapsed() >= LONGEST_ROUND {
                break;
            }
        }
        self.last_heard = Instant::now();
        Ok(false)
    }

    /// Looks at what the stream does not tell. Returns what the set has to stop for.
    fn survey(&mut self) -> Result<Option<Error>> {
        let (slot, time) = (self.set.remote_slot.as_deref().unwrap_or_default(), Timestamp::now());
        let Survey { head, next_xid, held } =
            self.source.ask(|server| watch::survey(self.seat, &self.set, server))?;
        self.head = Some((Lsn(head), time));
        self.wants_bookmark |= held.is_some_and(|held| held > 2 * STRIDE);
        if let Some(standby) = &mut self.guarded {
            let horizon = slots::find(standby, slot)?.and_then(|slot| slot.horizon);
            let has_passed = |(_, xid): &mut (Lsn, u32)| {
                horizon.is_some_and(|horizon| horizon.wrapping_sub(*xid) as i32 >= 0)
            };
            if let Some((position, _)) = self.next_guard.take_if(has_passed) {
                self.source.ask(|server| slots::advance(server, slot, position))?;
            }
            self.next_guard.get_or_insert((Lsn(head), next_xid as u32));
        }
        self.source.ask(|server| self.audit.run(&self.set, server))
    }

    /// Asks the primary what is due. The stream can go on while that is away.
    fn look(&mut self, is_asked: bool) -> Result<()> {
        let is_survey_due =
            is_asked || self.last_survey.is_none_or(|last| last.elapsed() >= SURVEY_INTERVAL);
        if is_survey_due {
            self.last_survey = Some(Instant::now());
            match xact::run(|| Ok(self.survey()))? {
                // A set that is parking meets the obstacle when it runs again.
                Ok(obstacle) => obstacle.filter(|_| self.set.is_running()).map_or(Ok(()), Err)?,
                Err(error) => error.warn(),
            }
        } else if self.source.primary.is_some() && self.last_look.elapsed() >= watch::INTERVAL {
            self.last_look = Instant::now();
            let protect = || Ok(self.source.ask(|server| audit::protect_writes(&self.set, server)));
            if !matches!(xact::run(protect)?, Ok(false)) {
                self.last_survey = None;
            }
        }
        Ok(())
    }

    fn check_not_held(&mut self) -> Result<()> {
        let next = self.reader.queue.waiting().first().map(|next| next.commit.position);
        self.held = self.held.filter(|(position, _)| Some(*position) == next);
        match self.held {
            Some((_, since)) if since.elapsed() >= LONGEST_HOLD => {
                Err(Error::new(SqlState::ERRCODE_LOCK_NOT_AVAILABLE, "a change table is locked")
                    .hint("End the transaction that has locked it."))
            }
            _ => Ok(()),
        }
    }
}

impl Feed for RemoteFeed {
    fn configure(&mut self, set: &ChangeSet, _: &[Rc<Target>]) -> Result<()> {
        // The source describes a table once in a stream, so a new table needs a new stream.
        self.needs_restart |= setup::is_due(set)?;
        self.set = set.clone();
        Ok(())
    }

    fn read(&mut self) -> Result<Reading> {
        if self.needs_restart
            || self
                .handover
                .is_some_and(|start| start <= self.seat.delivered() && start <= self.confirmed)
        {
            return Ok(Reading::Restart);
        }
        self.check_not_held()?;
        if self.reader.queue.waiting().is_empty() {
            self.audit.retire(self.set.id)?;
        }
        let questions = self.seat.questions();
        let is_asked = questions != self.seat.answered();
        self.look(is_asked)?;
        if is_asked {
            let time = Timestamp::now();
            let head = self.source.head()?;
            self.head = Some((head, time));
            self.seat.set_head(head, questions);
            self.send_status(true)?;
        }
        // Values are parsed with no more rights than their publisher's.
        let publisher = self.source.definition.publisher.unwrap_or(Oid::INVALID);
        let is_through =
            xact::run(|| xact::with_snapshot(|| role::run_as(publisher, || self.receive())))?;
        if self.reader.is_between_transactions() && self.load.is_none() {
            self.reader.insert_events(self.audit.take_due(self.reader.position))?;
        }
        self.wants_bookmark |= self.handover.is_some_and(|start| start <= self.reader.position);
        if self.last_heard.elapsed() >= LONGEST_SILENCE {
            return Err(Error::new(
                SqlState::ERRCODE_CONNECTION_FAILURE,
                format!("{} does not answer", self.stream.server.label),
            ));
        }
        if self.last_status.elapsed() >= STATUS_INTERVAL {
            self.send_status(true)?;
        }
        Ok(if is_through { Reading::Through(self.reader.position) } else { Reading::Partial })
    }

    fn queue_and_upkeep(&mut self) -> (&mut Queue, impl FnMut() -> Result<()>) {
        (&mut self.reader.queue, || self.stream.take_early())
    }

    fn position(&self) -> Lsn {
        self.reader.position
    }

    fn head(&self) -> Option<(Lsn, Timestamp)> {
        self.head.filter(|(head, _)| *head <= self.reader.position)
    }

    fn ready_count(&mut self, most: usize) -> usize {
        let cut = self.load.as_ref().map(|load| load.position);
        self.reader
            .queue
            .waiting()
            .partition_point(|waiting| cut.is_none_or(|cut| waiting.commit.position < cut))
            .min(most)
    }

    fn wants_bookmark(&mut self) -> bool {
        std::mem::take(&mut self.wants_bookmark)
    }

    fn confirm(&mut self, position: Lsn) -> Result<()> {
        self.confirmed = position;
        self.send_status(false)
    }

    fn is_time_to_load(&self, is_through: bool) -> bool {
        self.load.as_ref().map_or(is_through, |load| load.position <= self.reader.position)
    }

    fn try_load(delivery: &mut Delivery<Self>) -> Result<Option<Written>> {
        loading::try_load(delivery)
    }

    fn rest(&mut self, is_held: bool, _: bool) {
        match is_held {
            true => {
                let next = self.reader.queue.waiting().first();
                self.held = self.held.or(next.map(|next| (next.commit.position, Instant::now())));
                process::wait(crate::worker::delivery::BUSY_PAUSE)
            }
            false if self.seat.questions() == self.seat.answered() => {
                self.stream.server.connection.wait(STATUS_INTERVAL / 4)
            }
            false => {}
        }
    }
}
