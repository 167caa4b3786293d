//! The reader of another server's WAL, as its `pgoutput` sends it.

pub mod protocol;
mod tables;

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use self::protocol::{Message, Old, Relation};
pub use self::tables::Table;
use super::notes::{self, Note};
use super::{Queue, Spool, Transaction};
use crate::change::layout::{Layout, RemoteColumn};
use crate::change::{Commit, Contents, Event, Operation};
use crate::pg::decoding::Images;
use crate::pg::memory::Arena;
use crate::pg::tape::Lifetime;
use crate::pg::text::QualifiedName;
use crate::pg::wire::{Sent, Values};
use crate::pg::xact::Xid;
use crate::pg::{Error, Lsn, Oid, Result, Timestamp, types};

/// What the reader has to ask the source outside the stream.
pub trait Catalog {
    /// The number and name of each column that the table has today.
    fn columns(&mut self, table: Oid) -> Result<Vec<(i16, String)>>;
    /// Those of the subtransactions that were rolled back.
    fn aborted(&mut self, subtransactions: &[u64]) -> Result<Vec<u64>>;
}

/// What the caller has to do after a message.
#[derive(PartialEq, Eq)]
pub enum Need {
    Nothing,
    Reply,
    /// A partition lacks REPLICA IDENTITY FULL.
    Repair,
    /// The stream has to start again, in text.
    Text,
}

struct Open {
    spool: Spool,
    /// The subtransactions that have changes, and have not been reported as rolled back.
    subtransactions: FxHashSet<Xid>,
    /// The tables that this transaction has changed the layout of, in order.
    tables: Vec<(Xid, Rc<Table>)>,
}

pub struct RemoteReader {
    pub queue: Queue,
    /// Everything that committed before here has been read.
    pub position: Lsn,
    /// As of the last commit.
    tables: FxHashMap<Oid, Rc<Table>>,
    type_names: FxHashMap<Oid, QualifiedName>,
    /// For each partition that logs only a key: its source, and the key's columns.
    partial: FxHashMap<Oid, (Oid, Vec<String>)>,
    /// The table of the last Relation message; a partition's comes right after its source's.
    last_described: Oid,
    open: FxHashMap<Xid, Open>,
    /// The transaction that messages now belong to, and whether it is being streamed.
    current: Option<(Xid, Open, bool)>,
    /// A recent 64-bit transaction id of the source's.
    recent_xid: u64,
    /// What the extension at the source signs its messages with.
    prefix: Option<String>,
    is_binary: bool,
    values: [Values; 2],
}

impl RemoteReader {
    pub fn new(position: Lsn, recent_xid: u64, is_binary: bool) -> Self {
        Self {
            queue: Queue::default(),
            position,
            tables: FxHashMap::default(),
            type_names: FxHashMap::default(),
            partial: FxHashMap::default(),
            last_described: Oid::INVALID,
            open: FxHashMap::default(),
            current: None,
            recent_xid,
            prefix: None,
            is_binary,
            values: Default::default(),
        }
    }

    pub fn configure(&mut self, tables: Vec<(Oid, Layout)>, token: Option<&str>) {
        self.tables = tables
            .into_iter()
            .map(|(oid, layout)| (oid, Rc::new(Table::new(oid, layout))))
            .collect();
        self.prefix = token.map(notes::prefix);
    }

    pub fn table(&self, oid: Oid) -> Option<Rc<Table>> {
        let own = self.current.iter().flat_map(|(_, open, _)| open.tables.iter().rev());
        own.map(|(_, table)| table)
            .find(|table| table.oid == oid)
            .or(self.tables.get(&oid))
            .cloned()
    }

    /// Whether no transaction is partly read.
    pub fn is_between_transactions(&self) -> bool {
        self.current.is_none()
    }

    /// Adds events that the stream does not have, as a transaction just before `position`.
    pub fn insert_events(&mut self, events: Vec<Event>) -> Result<()> {
        if events.is_empty() {
            return Ok(());
        }
        let mut changes = Spool::new(Lifetime::Process);
        events.into_iter().try_for_each(|event| changes.push_note(0, Note::Event(event), None))?;
        let commit =
            Commit { position: Lsn(self.position.0 - 2), time: Timestamp::now(), xid: Some(0) };
        self.queue.push(Transaction { commit, changes });
        Ok(())
    }

    fn widen(&self, xid: Xid) -> u64 {
        self.recent_xid
            .wrapping_add_signed(i64::from(xid.wrapping_sub(self.recent_xid as u32) as i32))
    }

    /// The spool of the current transaction, and the tag for a change by `sub`.
    fn spool(&mut self, sub: Option<Xid>) -> Result<(&mut Spool, Xid)> {
        let (top, open, _) = self
            .current
            .as_mut()
            .ok_or_else(|| Error::internal("a change outside a transaction"))?;
        let tag = sub.unwrap_or(*top);
        if tag != *top {
            open.subtransactions.insert(tag);
        }
        Ok((&mut open.spool, tag))
    }

    pub fn read(
        &mut self,
        data: &[u8],
        catalog: &mut impl Catalog,
        arena: &mut Arena,
    ) -> Result<Need> {
        let mut sent = Default::default();
        let is_streaming = self.current.as_ref().is_some_and(|(.., is_streaming)| *is_streaming);
        let (message, sub) = protocol::parse(data, is_streaming, &mut sent)?;
        match message {
            Message::Keepalive { position, wants_reply } => {
                self.position = self.position.max(position);
                return Ok(if wants_reply { Need::Reply } else { Need::Nothing });
            }
            Message::Begin(xid) => self.resume(xid, false),
            Message::StreamStart(xid) => self.resume(xid, true),
            Message::StreamStop => {
                if let Some((xid, mut open, _)) = self.current.take() {
                    open.spool.rest()?;
                    self.open.insert(xid, open);
                }
            }
            Message::Commit { xid, position, end, time } => {
                xid.inspect(|xid| self.resume(*xid, true));
                self.commit(position, time, catalog)?;
                self.position = self.position.max(end);
            }
            Message::Abort { top, sub } if top == sub => drop(self.open.remove(&top)),
            Message::Abort { top, sub } => {
                if let Some(open) = self.open.get_mut(&top) {
                    open.subtransactions.remove(&sub);
                    open.tables.retain(|(by, _)| *by != sub);
                }
            }
            Message::Type { oid, name } => drop(self.type_names.insert(oid, name)),
            Message::Relation(relation) => return self.describe(relation, sub, catalog),
            Message::Row { table, old, has_new } => {
                self.row(table, sub, old, [&sent[0], &sent[1]], has_new, arena)?;
                arena.reset();
            }
            Message::Truncate(oids) => {
                for table in oids.into_iter().filter_map(|oid| self.table(oid)).collect::<Vec<_>>()
                {
                    let statement = format!("TRUNCATE {}", table.layout.name);
                    let (spool, tag) = self.spool(sub)?;
                    spool.push_note(
                        tag,
                        Note::Event(Event::new(
                            table.oid,
                            Operation::Truncate,
                            statement,
                            Contents::Emptied,
                        )),
                        None,
                    )?;
                }
            }
            Message::Logical { prefix, content } if Some(&prefix) == self.prefix.as_ref() => {
                let notes::Message { subtransaction, mut note } =
                    notes::Message::from_bytes(content)?;
                let is_ours = match &note {
                    Note::Statement(_) => true,
                    // One for a change table of the source's own is not.
                    Note::Event(event) => {
                        event.only_table.or(event.only_capture).is_none()
                            && self.tables.contains_key(&event.source)
                    }
                    Note::Ddl(_) | Note::End(_) => false,
                };
                if is_ours {
                    let (_, tag) = self.spool(sub.map(|_| subtransaction))?;
                    if let Note::Event(event) = &mut note
                        && let Some(table) = self.table(event.source).filter(|_| event.reshapes)
                    {
                        let layout = table.layout.told(std::mem::take(&mut event.columns));
                        event.layout = Some(layout.clone().into());
                        self.replace(tag, Table::new(event.source, layout));
                    }
                    self.spool(Some(tag))?.0.push_note(tag, note, None)?;
                }
            }
            Message::Logical { .. } | Message::Other => {}
        }
        Ok(Need::Nothing)
    }

    /// Whether the extension at the source reports DDL.
    pub fn is_served(&self) -> bool {
        self.prefix.is_some()
    }

    /// For the rest of the current transaction, and for good once that commits.
    fn replace(&mut self, tag: Xid, table: Table) {
        if let Some((_, open, _)) = &mut self.current {
            open.tables.push((tag, Rc::new(table)));
        }
    }

    fn resume(&mut self, xid: Xid, is_streaming: bool) {
        let new = || Open {
            spool: Spool::new(Lifetime::Process),
            subtransactions: FxHashSet::default(),
            tables: Vec::new(),
        };
        self.current = Some((xid, self.open.remove(&xid).unwrap_or_else(new), is_streaming));
    }

    fn commit(&mut self, position: Lsn, time: Timestamp, catalog: &mut impl Catalog) -> Result<()> {
        let Some((top, Open { mut spool, mut subtransactions, tables }, was_streamed)) =
            self.current.take()
        else {
            return Ok(());
        };
        self.recent_xid = self.widen(top);
        if !subtransactions.is_empty() {
            // The server does not report the abort of a subtransaction that it had spilled to disk.
            let doubtful: Vec<_> = subtransactions.iter().map(|sub| self.widen(*sub)).collect();
            catalog
                .aborted(&doubtful)?
                .into_iter()
                .for_each(|sub| _ = subtransactions.remove(&(sub as Xid)));
        }
        subtransactions.extend(was_streamed.then_some(top));
        let kept =
            tables.into_iter().filter(|(by, _)| !was_streamed || subtransactions.contains(by));
        self.tables.extend(kept.map(|(_, table)| (table.oid, table)));
        if was_streamed {
            spool.keep_only(subtransactions.into_iter().collect());
        }
        self.queue.push(Transaction {
            commit: Commit { position, time, xid: Some(self.recent_xid) },
            changes: spool,
        });
        Ok(())
    }

    fn describe(
        &mut self,
        relation: Relation,
        sub: Option<Xid>,
        catalog: &mut impl Catalog,
    ) -> Result<Need> {
        let source = std::mem::replace(&mut self.last_described, relation.oid);
        let Some(before) = self.table(relation.oid) else {
            if relation.logs_whole_rows || !self.tables.contains_key(&source) {
                self.partial.remove(&relation.oid);
                return Ok(Need::Nothing);
            }
            let key = relation.attributes.into_iter().filter(|attribute| attribute.is_key);
            self.partial
                .insert(relation.oid, (source, key.map(|attribute| attribute.name).collect()));
            return Ok(Need::Repair);
        };
        let column = |attribute: protocol::Attribute| {
            let name = self
                .type_names
                .get(&attribute.type_oid)
                .cloned()
                .or_else(|| types::built_in_name(attribute.type_oid));
            let QualifiedName { schema, name } =
                name.unwrap_or(QualifiedName { schema: String::new(), name: String::new() });
            RemoteColumn {
                number: 0,
                name: attribute.name,
                type_schema: schema,
                type_name: name,
                modifier: attribute.modifier,
            }
        };
        let (layout, is_doubtful) = before.layout.succeeded_by(
            relation.name,
            relation.attributes.into_iter().map(column).collect(),
            self.is_served(),
            || catalog.columns(relation.oid),
        )?;
        if self.is_binary && !layout.columns.iter().all(RemoteColumn::is_portable) {
            return Ok(Need::Text);
        }
        if layout != before.layout || is_doubtful {
            let (table, is_served) = (Table::new(relation.oid, layout), self.is_served());
            let (spool, tag) = self.spool(sub)?;
            if let Some(event) = table.change_from(&before, is_doubtful) {
                // The extension at the source has reported the DDL itself.
                let event = Event {
                    is_implied: is_served,
                    layout: Some(table.layout.clone().into()),
                    ..event
                };
                spool.push_note(tag, Note::Event(event), Some(&table.shape))?;
            }
            self.replace(tag, table);
        }
        Ok(if relation.logs_whole_rows { Need::Nothing } else { Need::Repair })
    }

    fn row(
        &mut self,
        oid: Oid,
        sub: Option<Xid>,
        old: Old,
        sent: [&[Sent]; 2],
        has_new: bool,
        arena: &Arena,
    ) -> Result<()> {
        let Some(table) = self.table(oid) else { return Ok(()) };
        // A partition's key comes labelled as a whole row of its source, with NULL for the rest.
        let is_only_key = |(source, key): &(Oid, Vec<String>)| {
            let mut columns = table.layout.columns.iter().zip(sent[0]);
            *source == oid
                && key.len() < sent[0].len()
                && columns.all(|(column, value)| {
                    key.contains(&column.name) || matches!(value, Sent::Null)
                })
        };
        if old == Old::Missing || old == Old::Whole && self.partial.values().any(is_only_key) {
            let (spool, tag) = self.spool(sub)?;
            return spool.push_unreadable(tag, oid);
        }
        let images = [(old == Old::Whole).then_some(sent[0]), has_new.then_some(sent[1])];
        let [old, new] = table.reader.borrow_mut().tuples(
            (*table.shape).as_ref(),
            images,
            &mut self.values,
            arena,
        )?;
        let (spool, tag) = self.spool(sub)?;
        spool.push_row(tag, &table.shape, &Images { old, new })
    }
}
