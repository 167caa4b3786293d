//! Dequeuing: finding messages, taking them, and waiting for them.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::conditions::{self, Condition};
use super::message::{Message, Place, State};
use super::store::{self, Group, Rows, Store};
use super::{Queue, USING, floors, key, writer};
use crate::catalog::queues::Delivery;
use crate::pg::blob::Blob;
use crate::pg::xact::{self, Snapshot};
use crate::pg::{Error, Local, Result, SqlState, memory, predicate, process, wal};
use crate::rules::Client;

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// How many expired messages and emptied transactions one call clears away, beyond its own.
const MOST_LITTER: usize = 10_000;
/// Stands for the place that this transaction's messages have yet to get.
const UNPLACED: Place = Place { lane: i32::MAX as i64, position: i64::MAX };

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Browse,
    Lock,
    Remove,
    RemoveUnread,
}

impl Action {
    fn removes(self) -> bool {
        matches!(self, Self::Remove | Self::RemoveUnread)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Navigation {
    FirstMessage,
    NextMessage,
    NextTransaction,
}

pub struct Request {
    pub action: Action,
    pub navigation: Navigation,
    pub delivery: Delivery,
    pub id: Option<Place>,
    /// A pattern for LIKE.
    pub correlation: Option<String>,
    pub condition: Option<Condition>,
    /// The messaging client whose rules count.
    pub client: Option<Rc<Client>>,
    pub most: usize,
    /// Whether the end of a grouped queue's transaction is an error, and not passed over.
    pub stops_at_end: bool,
    /// `None` for never.
    pub deadline: Option<Instant>,
}

impl Request {
    /// For one message, waiting so many seconds or, with `None`, for ever.
    pub fn new(action: Action, navigation: Navigation, wait: Option<u32>) -> Self {
        Self {
            action,
            navigation,
            delivery: Delivery::Persistent,
            id: None,
            correlation: None,
            condition: None,
            client: None,
            most: 1,
            stops_at_end: true,
            deadline: wait.map(|seconds| Instant::now() + Duration::from_secs(seconds.into())),
        }
    }
}

/// Where a session has got to. It starts afresh when a rollback has brought messages back, and a
/// removal never relies on it to skip what it has taken.
#[derive(Clone, Default)]
struct Cursor {
    /// The transaction that the last message was from, until its end has been reached.
    group: Option<Group>,
    /// Whether it had messages left then.
    has_rest: bool,
    /// The last row of the head that was read and left, and the last position in its group.
    browsed: Option<Place>,
    browsed_member: i64,
    /// The lanes of the transactions that were left unfinished in this pass.
    skipped: Vec<i64>,
    /// The subtransaction that has last taken a message, until the commit.
    taken_in: Option<u32>,
}

/// By table and consumer.
static CURSORS: Local<BTreeMap<(u32, i32), Cursor>> = Local::new(BTreeMap::new());

pub(super) fn settle() {
    CURSORS.with(|all| {
        for cursor in all.values_mut() {
            cursor.taken_in = None;
            cursor.group.take_if(|group| group.place == UNPLACED);
        }
    });
}

pub(super) fn roll_back_to(subtransaction: u32) {
    CURSORS.with(|all| {
        all.retain(|_, cursor| cursor.taken_in.is_none_or(|taken_in| taken_in < subtransaction))
    });
}

/// Returns no messages only at the deadline. `queue` and `consumer` come from `open`, which locks
/// the queue and checks rights. It is called again after each pause, during which nothing is locked.
pub fn dequeue(
    (mut queue, mut consumer): (Rc<Queue>, i32),
    open: impl Fn() -> Result<(Rc<Queue>, i32)>,
    request: &Request,
) -> Result<Vec<Message>> {
    if request.action != Action::Browse {
        xact::check_writable(c"dequeue");
    }
    let mut pause = SHORTEST_PAUSE;
    loop {
        queue.check_dequeue_is_on()?;
        let left = request.deadline.map(|deadline| deadline.duration_since(Instant::now()));
        let is_last = left.is_some_and(|left| left.is_zero());
        let found = memory::briefly(|| look(&queue, consumer, request, is_last))?;
        if !found.is_empty() || is_last {
            return Ok(found);
        }
        key(queue.id).unlock(USING);
        process::wait(left.map_or(pause, |left| left.min(pause)));
        pause = LONGEST_PAUSE.min(pause * 2);
        (queue, consumer) = memory::briefly(&open)?;
    }
}

pub fn no_more_messages(queue: &Queue) -> Error {
    Error::new(SqlState::ERRCODE_NO_DATA_FOUND, format!("no more messages in queue {}", queue.name))
        .oracle(25228)
        .hint("Handle it with WHEN no_data_found, or wait longer.")
}

fn end_of_transaction(queue: &Queue) -> Error {
    Error::new(
        SqlState::ERRCODE_INVALID_CURSOR_STATE,
        format!("no more messages of the current transaction in queue {}", queue.name),
    )
    .oracle(25235)
    .hint("Handle it with WHEN invalid_cursor_state, and navigate to the next transaction.")
}

fn look(queue: &Queue, consumer: i32, request: &Request, is_last: bool) -> Result<Vec<Message>> {
    let mut found = Vec::new();
    for delivery in [Delivery::Persistent, Delivery::Buffered] {
        // A standby has no buffered messages, nor a file for them.
        let is_absent = delivery == Delivery::Buffered && wal::is_in_recovery();
        if !request.delivery.includes(delivery) || found.len() == request.most || is_absent {
            continue;
        }
        let store = Store::open(queue, delivery, request.action != Action::Browse)?;
        let (snapshot, key) = (store::snapshot(), (store.oid.to_u32(), consumer));
        let cursor = CURSORS.with(|all| all.get(&key).cloned()).unwrap_or_default();
        let (store, snapshot, litter) = (&store, &snapshot, Vec::new());
        let mut search = Search { store, snapshot, consumer, request, cursor, found, litter };
        let result = search.run();
        if search.found.is_empty() && result.is_ok() {
            search.cursor.skipped.clear();
        }
        if !search.found.is_empty() && request.action != Action::Browse {
            search.cursor.taken_in = Some(xact::subtransaction());
        }
        // One who is going to wait must hold no rows.
        if request.action.removes() && (is_last || !search.found.is_empty()) {
            for place in &search.litter {
                store.at(snapshot, consumer, *place).map(|row| row.scan.try_delete());
            }
        }
        CURSORS.with(|all| all.insert(key, search.cursor));
        found = result.map(|()| search.found)?;
    }
    Ok(found)
}

/// One look at one table.
struct Search<'a> {
    store: &'a Store<'a>,
    snapshot: &'a Snapshot,
    consumer: i32,
    request: &'a Request,
    cursor: Cursor,
    found: Vec<Message>,
    /// Rows that nobody will have a use for.
    litter: Vec<Place>,
}

impl Search<'_> {
    fn run(&mut self) -> Result<()> {
        if let Some(place) = self.request.id {
            return match self.store.at(self.snapshot, self.consumer, place) {
                Some(row) if row.group()?.is_none() => self.consider(&row, &mut || true).map(drop),
                _ => Ok(()),
            };
        }
        let is_grouped = self.store.queue.table.is_grouped;
        if self.request.action.removes() {
            // Only within a transaction that it is taking does a removal pass over earlier messages.
            self.cursor.group.take_if(|_| !is_grouped || self.cursor.browsed.is_some());
            (self.cursor.browsed, self.cursor.browsed_member) = (None, 0);
        }
        match (self.request.navigation, self.cursor.group.take()) {
            (Navigation::FirstMessage, _) => {
                self.cursor = Cursor { taken_in: self.cursor.taken_in, ..Cursor::default() }
            }
            (_, None) => {}
            (Navigation::NextTransaction, Some(group)) if is_grouped => {
                if self.cursor.has_rest && self.request.action.removes() {
                    self.cursor.skipped.push(group.members);
                }
            }
            (_, Some(group)) => {
                let found = self.read_group(group, self.cursor.browsed_member + 1)?;
                if !found && is_grouped && self.request.stops_at_end {
                    return Err(end_of_transaction(self.store.queue));
                }
            }
        }
        self.read_head()
    }

    fn is_full(&self) -> bool {
        self.found.len() >= self.request.most
    }

    fn read_head(&mut self) -> Result<()> {
        let (store, before) = (self.store, self.found.len());
        if self.is_full() {
            return Ok(());
        }
        let floor = floors::of_head(store, self.consumer)?;
        // The group that the cursor was in has been read, and the snapshot still shows its messages.
        let done = self.cursor.group.map(|group| group.members);
        let is_new = |cursor: &Cursor, lane| done != Some(lane) && !cursor.skipped.contains(&lane);
        for span in store.head(self.consumer, self.cursor.browsed, floor) {
            let mut rows = store.scan(self.snapshot, span);
            while !self.is_full() && rows.scan.advance() {
                match rows.group()? {
                    Some(group) if is_new(&self.cursor, group.members) => {
                        self.read_group(group, 0)?;
                    }
                    None if self.consider(&rows, &mut || true)? => {
                        self.note_browsed(rows.place()?, 0)
                    }
                    _ => {}
                }
            }
        }
        floors::charge(store, self.consumer, store::PLAIN_LANE, self.found.len() - before);
        if let Some(members) = writer::own_lane().filter(|lane| is_new(&self.cursor, *lane))
            && store.has_groups()
            && self.cursor.browsed != Some(UNPLACED)
            && !self.is_full()
        {
            self.read_group(Group { place: UNPLACED, members }, 0)?;
        }
        Ok(())
    }

    fn note_browsed(&mut self, head: Place, member: i64) {
        if !self.request.action.removes() {
            (self.cursor.browsed, self.cursor.browsed_member) = (Some(head), member);
        }
    }

    /// Reads a transaction's messages from a position on. Returns whether it took any.
    fn read_group(&mut self, group: Group, from: i64) -> Result<bool> {
        let (store, snapshot, consumer) = (self.store, self.snapshot, self.consumer);
        let is_shared = !store.queue.table.is_grouped
            || self.request.action == Action::Browse
            || writer::own_lane() == Some(group.members);
        let mut is_ours = is_shared.then_some(true);
        let lock =
            || store.at(snapshot, consumer, group.place).is_some_and(|row| row.scan.try_lock());

        let from = from.max(floors::of(store, consumer, group.members)?);
        let mut rows = store.scan(snapshot, store::lane(consumer, group.members, from));
        let (before, mut has_rest) = (self.found.len(), false);
        while rows.scan.advance() {
            if self.is_full() || is_ours == Some(false) {
                has_rest = true;
                break;
            }
            if self.consider(&rows, &mut || *is_ours.get_or_insert_with(lock))? {
                self.note_browsed(group.place, rows.place()?.position);
            } else {
                has_rest = true;
            }
        }
        if !has_rest {
            self.discard(group.place);
        }
        let taken = self.found.len() - before;
        if taken > 0 {
            (self.cursor.group, self.cursor.has_rest) = (Some(group), has_rest);
        }
        floors::charge(store, consumer, group.members, taken);
        Ok(taken > 0)
    }

    fn discard(&mut self, place: Place) {
        if self.litter.len() < MOST_LITTER + self.found.len() {
            self.litter.push(place);
        }
    }

    /// Takes the message that a scan is at, if it is wanted and free. Returns whether it did.
    fn consider(&mut self, row: &Rows, claim_group: &mut dyn FnMut() -> bool) -> Result<bool> {
        let Request { action, correlation, condition, id, .. } = self.request;
        let (place, properties) = (row.place()?, row.properties()?);
        match properties.state() {
            State::Expired => {
                self.discard(place);
                return Ok(false);
            }
            State::Delayed if id.is_none() => return Ok(false),
            _ => {}
        }
        let judged = self
            .request
            .client
            .as_ref()
            .map(|client| conditions::judge(client, row.payload()?))
            .transpose()?;
        if let Some(None) = judged {
            // Its rules have changed since, or it has inherited the message.
            self.discard(place);
            return Ok(false);
        }
        let correlates = |pattern: &String| {
            properties.correlation.as_ref().is_some_and(|own| predicate::is_like(own, pattern))
        };
        let meets = |condition: &Condition| condition.holds(&properties, &row.payload()?, &[]);
        let is_taken = correlation.as_ref().is_none_or(correlates)
            && condition.as_ref().map_or(Ok(true), meets)?
            && claim_group()
            && match action {
                Action::Browse => true,
                Action::Lock => row.scan.try_lock(),
                Action::Remove | Action::RemoveUnread => row.scan.try_delete(),
            };
        if is_taken {
            let payload = match action {
                Action::RemoveUnread => Blob::null(self.store.queue.table.payload_type),
                _ => judged.flatten().map_or_else(|| row.payload(), Ok)?,
            };
            self.found.push(Message { place, properties, delivery: self.store.delivery, payload });
        }
        Ok(is_taken)
    }
}
