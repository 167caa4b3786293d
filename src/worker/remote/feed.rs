//! The stream from a remote source, and the questions that go with it.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::loading::{self, PendingLoad};
use super::{Source, setup};
use crate::catalog::remote;
use crate::catalog::sets::ChangeSet;
use crate::change::{Contents, Event, Operation};
use crate::pg::link::Received;
use crate::pg::memory::Arena;
use crate::pg::text::{quote_identifier, quote_literal};
use crate::pg::{Error, Lsn, Oid, Result, SqlState, Timestamp, process, role, xact};
use crate::reader::Queue;
use crate::reader::remote::{Need, RemoteReader, protocol};
use crate::remote::{Link, Server, slots};
use crate::store::Target;
use crate::worker::capture;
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
/// A source that says nothing for this long, though asked, is taken for lost.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

pub struct RemoteFeed {
    seat: &'static Seat,
    set: ChangeSet,
    pub(super) source: Source,
    stream: Server,
    pub(super) reader: RemoteReader,
    /// Where the standby's slot starts, while the changes before it are read from the primary.
    handover: Option<Lsn>,
    /// A connection to the standby, if a slot on the primary guards its catalog.
    guarded: Option<Server>,
    /// A position of the primary, and its next transaction id there. The guard can move to the one
    /// when the standby's slot has passed the other.
    next_guard: Option<(Lsn, u32)>,
    pub(super) load: Option<PendingLoad>,
    confirmed: Lsn,
    /// The end of the source's log, and when it was seen.
    head: Option<(Lsn, Timestamp)>,
    /// The tables that were found to be gone before a position.
    dropped: Vec<(Oid, Lsn)>,
    wants_bookmark: bool,
    needs_text: bool,
    needs_restart: bool,
    last_heard: Instant,
    last_status: Instant,
    last_survey: Option<Instant>,
}

impl RemoteFeed {
    pub fn start(
        seat: &'static Seat,
        set: &ChangeSet,
        mut source: Source,
        bookmark: Lsn,
        mut needs_text: bool,
    ) -> Result<Self> {
        xact::run(|| {
            let name = set.remote_slot.as_deref().unwrap_or_default();
            let standby = Link::to_standby(&source.definition);
            let mut stream =
                standby.as_ref().unwrap_or(&Link::to_primary(&source.definition)?).connect()?;
            let confirmed = |server: &mut Server| {
                slots::find(server, name)?
                    .map(|slot| Lsn(slot.confirmed))
                    .ok_or_else(|| capture::gap(name, "no longer exists"))
            };
            let (start, mut handover, mut guarded) = (confirmed(&mut stream)?, None, None);
            match standby {
                Some(_) if start > bookmark => {
                    (stream, handover) =
                        (Link::to_primary(&source.definition)?.connect()?, Some(start));
                }
                Some(standby) if setup::needs_guard(&mut stream, source.definition.kind)? => {
                    guarded = Some(standby.connect()?)
                }
                Some(_) => source.ask(|server| slots::remove(server, name))?,
                None => {}
            }
            if confirmed(&mut stream)? > bookmark {
                return Err(capture::gap(name, "was advanced or replaced by someone else"));
            }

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
                stream,
                reader,
                handover,
                guarded,
                next_guard: None,
                load: None,
                confirmed: Lsn::default(),
                head: None,
                dropped: Vec::new(),
                wants_bookmark: false,
                needs_text,
                needs_restart: false,
                last_heard: now,
                last_status: now,
                last_survey: None,
            })
        })
    }

    /// Closes the stream. Returns the source, and whether the next stream has to be in text.
    pub fn end(self) -> (Source, bool) {
        (self.source, self.needs_text)
    }

    fn send_status(&mut self, wants_reply: bool) -> Result<()> {
        self.last_status = Instant::now();
        self.stream.connection.send(&protocol::status(self.confirmed, wants_reply))
    }

    /// Reads messages for one round. Returns whether none is left for now.
    fn receive(&mut self) -> Result<bool> {
        let (began, mut arena) = (Instant::now(), Arena::for_transaction());
        let (mut count, mut last_pause) = (0_u32, 0);
        while !self.reader.queue.is_full() {
            let need = match self.stream.connection.receive()? {
                Received::Data(data) => self.reader.read(data, &mut self.source, &mut arena)?,
                Received::End => {
                    return Err(Error::new(
                        SqlState::ERRCODE_CONNECTION_FAILURE,
                        format!("{} has ended the stream", self.stream.label),
                    ));
                }
                Received::NothingYet => {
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
                        false => self.stream.connection.wait(left),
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

    /// Looks at what the stream does not tell. The stream can go on while the primary is away.
    fn survey(&mut self) -> Result<()> {
        let (set, slot) = (&self.set, self.set.remote_slot.as_deref().unwrap_or_default());
        let known: Vec<_> =
            remote::tables(set.id)?.iter().map(|table| table.oid.to_u32().to_string()).collect();
        let time = Timestamp::now();
        let (head, next_xid, missing, held): (u64, u64, Vec<Oid>, Option<u64>) = self.source.ask(|server| {
            server.value(&format!(
                "json_build_array(
                     pg_current_wal_flush_lsn() - '0/0', pg_snapshot_xmax(pg_current_snapshot())::text::int8,
                     ARRAY(SELECT x FROM unnest('{{{}}}'::int8[]) x WHERE NOT EXISTS (
                         SELECT FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid WHERE p.pubname = {} AND r.prrelid = x::oid)),
                     (SELECT pg_current_wal_flush_lsn() - restart_lsn FROM pg_replication_slots WHERE slot_name = {}))",
                known.join(","),
                quote_literal(set.publication.as_deref().unwrap_or_default()),
                quote_literal(slot),
            ))
        })?;
        self.head = Some((Lsn(head), time));
        self.seat.set_head(Lsn(head), self.seat.answered());
        self.wants_bookmark |= held.is_some_and(|held| held > 2 * STRIDE);
        if !missing.is_empty() {
            let head = self.source.ask(Server::head)?;
            self.dropped = missing
                .into_iter()
                .map(|oid| {
                    *self.dropped.iter().find(|(known, _)| *known == oid).unwrap_or(&(oid, head))
                })
                .collect();
        }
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
        self.source.ask(|server| setup::repair(set, server))
    }

    /// Reports a table that has left the publication, once the stream has passed its last change.
    fn report_dropped(&mut self) -> Result<()> {
        let position = self.reader.position;
        let is_idle = self.reader.queue.waiting().is_empty()
            && self.reader.is_between_transactions()
            && self.load.is_none();
        if let Some(index) = self.dropped.iter().position(|(_, before)| {
            is_idle && *before <= position && self.seat.delivered() <= position
        }) {
            let statement =
                "the table has been dropped, or taken out of the set's publication".to_owned();
            self.reader.insert_event(Event::new(
                self.dropped.remove(index).0,
                Operation::Drop,
                statement,
                Contents::Unknown,
            ))?;
        }
        Ok(())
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
        let questions = self.seat.questions();
        if questions != self.seat.answered() {
            let time = Timestamp::now();
            let head = self.source.head()?;
            self.head = Some((head, time));
            self.seat.set_head(head, questions);
            self.send_status(true)?;
        }
        if self.last_survey.is_none_or(|last| last.elapsed() >= SURVEY_INTERVAL) {
            self.last_survey = Some(Instant::now());
            if let Err(error) = xact::run(|| Ok(self.survey()))? {
                error.warn();
            }
        }
        // Values are parsed with no more rights than their publisher's.
        let publisher = self.source.definition.publisher.unwrap_or(Oid::INVALID);
        let is_through =
            xact::run(|| xact::with_snapshot(|| role::run_as(publisher, || self.receive())))?;
        self.report_dropped()?;
        self.wants_bookmark |= self.handover.is_some_and(|start| start <= self.reader.position);
        if self.last_heard.elapsed() >= LONGEST_SILENCE {
            return Err(Error::new(
                SqlState::ERRCODE_CONNECTION_FAILURE,
                format!("{} does not answer", self.stream.label),
            ));
        }
        if self.last_status.elapsed() >= STATUS_INTERVAL {
            self.send_status(true)?;
        }
        Ok(if is_through { Reading::Through(self.reader.position) } else { Reading::Partial })
    }

    fn queue(&mut self) -> &mut Queue {
        &mut self.reader.queue
    }

    fn position(&self) -> Lsn {
        self.reader.position
    }

    fn head(&self) -> Option<(Lsn, Timestamp)> {
        self.head.filter(|(head, _)| *head <= self.reader.position)
    }

    fn ready_count(&mut self) -> usize {
        let cut = self.load.as_ref().map(|load| load.position);
        self.reader
            .queue
            .waiting()
            .partition_point(|waiting| cut.is_none_or(|cut| waiting.commit.position < cut))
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
            true => process::wait(crate::worker::delivery::BUSY_PAUSE),
            false if self.seat.questions() == self.seat.answered() => {
                self.stream.connection.wait(STATUS_INTERVAL / 4)
            }
            false => {}
        }
    }
}
