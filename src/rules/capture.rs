//! From a transaction's changes to the messages that a capture passes on.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::Client;
use super::message::{self, Images, Message, Outline};
use crate::catalog::processes::{self, CapturedTable, Process};
use crate::catalog::{remote, sources};
use crate::change::lcr::{
    AnyData, DdlLcr, Header, RowLcr, SourceTransaction, Stamp, TRACKING_LABEL, Typed,
};
use crate::change::{
    Change, Commit, Contents, Ending, Event, Operation, Shape, SourceColumns, Statement,
};
use crate::pg::memory::Arena;
use crate::pg::row::Row;
use crate::pg::tape::Player;
use crate::pg::text::QualifiedName;
use crate::pg::value::Value;
use crate::pg::{Oid, Result, relation, role};
use crate::reader::Spool;
use crate::store::rights;

/// Those that need to know the statement, and the two that do not.
pub const STATEMENT_ATTRIBUTES: [&str; 4] = ["serial#", "session#", "tx_name", "username"];
pub const ROW_ID: &str = "row_id";
pub const THREAD: &str = "thread#";

pub type Visit<'v> = &'v mut dyn FnMut(Message) -> Result<()>;

pub fn header(database: &str, command: &str, table: &QualifiedName) -> Header {
    Header {
        source_database: Some(database.to_owned()),
        command_type: command.to_owned(),
        object_owner: Some(table.schema.clone()),
        object_name: Some(table.name.clone()),
        ..Header::default()
    }
}

fn typed(type_name: &str, text: Option<String>) -> Typed {
    Typed { type_name: type_name.to_owned(), text }
}

/// The outlines of a shape's rows for one source and tag: of inserts, updates and deletes.
struct Outlines {
    /// Held so that no other gets its address.
    shape: Rc<Shape>,
    tag: Option<Vec<u8>>,
    by_command: [Rc<Outline>; 3],
    key: Vec<usize>,
    is_readable: bool,
}

pub struct Capture {
    pub client: Client,
    /// The name of the database that it reads.
    database: String,
    scn_offset: i64,
    /// The names of a downstream capture's tables, for the events that lack them.
    pub remote_names: FxHashMap<Oid, QualifiedName>,
    /// `None` for a table that it does not read.
    tables: RefCell<FxHashMap<Oid, Option<CapturedTable>>>,
    outlines: RefCell<FxHashMap<(*const Shape, Oid), Rc<Outlines>>>,
}

/// Where replay is in a transaction.
struct Place<'a> {
    commit: Commit,
    number: u64,
    tag: Option<&'a [u8]>,
    stamp: Option<&'a Stamp>,
    label: Option<&'a str>,
    statement: Option<Statement>,
}

impl Capture {
    pub fn load(process: Process) -> Result<Self> {
        let tables = processes::tables(process.id)?
            .into_iter()
            .map(|table| (table.source, Some(table)))
            .collect();
        let scn_offset = if process.is_downstream() { 0 } else { processes::scn_offset()? };
        let known = remote::tables(process.id)?.into_iter();
        Ok(Self {
            database: process.source_name()?,
            client: Client::load(process)?,
            scn_offset,
            remote_names: known.map(|table| (table.oid, table.layout.name)).collect(),
            tables: RefCell::new(tables),
            outlines: RefCell::default(),
        })
    }

    pub fn scn(&self, commit: &Commit) -> i64 {
        commit.position.0 as i64 + self.scn_offset
    }

    pub fn describe(&self, commit: &Commit) -> SourceTransaction {
        SourceTransaction {
            source_database: Some(self.database.clone()),
            source_id: commit.xid.map(transaction_id),
            commit_scn: Some(self.scn(commit)),
            commit_time: Some(commit.time),
        }
    }

    pub fn reads(&self, source: Oid) -> bool {
        self.tables
            .borrow()
            .get(&source)
            .is_some_and(|table| table.is_some_and(|table| table.end_position.is_none()))
    }

    /// Whether it reads the table, or did so earlier in this transaction.
    pub fn knows(&self, source: Oid) -> bool {
        self.tables.borrow().get(&source).is_some_and(Option::is_some)
    }

    pub fn needs_statements(&self) -> bool {
        STATEMENT_ATTRIBUTES
            .iter()
            .any(|name| self.client.process.settings.attributes.contains(*name))
    }

    /// Whether it has met a table that it did not know of, and does not read.
    pub fn has_met_a_stranger(&self) -> bool {
        self.tables.borrow().values().any(Option::is_none)
    }

    /// A transaction can be seen before the tables that it made have been announced.
    fn table(&self, source: Oid) -> Result<Option<CapturedTable>> {
        if let Some(known) = self.tables.borrow().get(&source) {
            return Ok(*known);
        }
        let found = processes::table(self.client.process.id, source)?;
        self.tables.borrow_mut().insert(source, found);
        Ok(found)
    }

    fn takes(&self, source: Oid, commit: &Commit) -> Result<bool> {
        Ok(self.table(source)?.is_some_and(|table| {
            table.start_position <= commit.position
                && table.added_by.is_none_or(|xid| commit.xid != Some(xid as u64))
        }))
    }

    /// Checks that its user may still read those of the tables that it has.
    pub fn check_rights(&self, sources: impl Iterator<Item = Oid>) -> Result<()> {
        let is_here = |source: &Oid| {
            !self.client.process.is_downstream() && relation::owner_of(*source).is_some()
        };
        for source in sources.filter(is_here) {
            if self.table(source)?.is_some() {
                rights::check(self.client.process.user, source, None::<[i16; 0]>)?;
            }
        }
        Ok(())
    }

    fn outlines(
        &self,
        shape: &Rc<Shape>,
        source: &SourceColumns,
        name: &QualifiedName,
        tag: Option<&[u8]>,
    ) -> Result<Rc<Outlines>> {
        let key = (Rc::as_ptr(shape), source.source);
        if let Some(known) =
            self.outlines.borrow().get(&key).filter(|known| known.tag.as_deref() == tag)
        {
            return Ok(Rc::clone(known));
        }
        let units: Vec<_> = (source.columns.iter())
            .map(|(column, position)| {
                Outline::unit(
                    &column.name,
                    column.data_type.without_modifier().to_string(),
                    *position,
                )
            })
            .collect();
        let by_command = [("INSERT", false, true), ("UPDATE", true, true), ("DELETE", true, false)]
            .map(|(command, has_old, has_new)| {
                let [old, new] =
                    [has_old, has_new].map(|has| if has { units.clone() } else { Vec::new() });
                Outline::new(RowLcr {
                    header: Header {
                        tag: tag.map(Into::into),
                        ..header(&self.database, command, name)
                    },
                    old,
                    new,
                })
            });
        let numbers = if self.client.process.settings.attributes.contains(ROW_ID) {
            sources::key_columns(source.source)?
        } else {
            None
        };
        let outlines = Rc::new(Outlines {
            shape: Rc::clone(shape),
            tag: tag.map(Into::into),
            by_command,
            key: numbers
                .iter()
                .flatten()
                .filter_map(|number| Some(source.find(*number)?.1))
                .collect(),
            is_readable: source.columns.iter().all(|(column, _)| column.is_readable()),
        });
        let mut all = self.outlines.borrow_mut();
        all.retain(|_, known| Rc::strong_count(&known.shape) > known.shape.sources.len());
        all.insert(key, Rc::clone(&outlines));
        Ok(outlines)
    }

    fn complete(&self, header: &mut Header, place: &Place, row_id: &dyn Fn() -> Option<String>) {
        let (commit, statement) = (place.commit, place.statement.as_ref());
        header.place(&self.describe(&commit), place.number);
        header.source_time = Some(statement.map_or(commit.time, |statement| statement.time));
        header.stamp = place.stamp.cloned();
        let label = place.label.map(|label| typed("text", Some(label.to_owned())));
        header.attributes.extend(label.map(|label| (TRACKING_LABEL.to_owned(), label)));
        for name in &self.client.process.settings.attributes {
            let value = match name.as_str() {
                ROW_ID => typed("text", row_id()),
                THREAD => typed("numeric", Some("1".to_owned())),
                "username" => typed(
                    "text",
                    statement.map(|statement| crate::pg::text::oracle_name(&statement.user)),
                ),
                "tx_name" => {
                    typed("text", statement.and_then(|statement| statement.context.clone()))
                }
                "session#" => {
                    typed("numeric", statement.map(|statement| statement.session.0.to_string()))
                }
                _ => typed("numeric", statement.map(|statement| statement.session.1.to_string())),
            };
            header.attributes.insert(name.clone(), value);
        }
    }

    fn offer(&self, message: Message, visit: Visit) -> Result<()> {
        self.client.judge(message, "captured")?.map_or(Ok(()), |(message, _)| visit(message))
    }

    fn offer_row(
        &self,
        shape: &Rc<Shape>,
        [old, new]: [Option<Row>; 2],
        place: &Place,
        arena: &Arena,
        visit: Visit,
    ) -> Result<()> {
        for source in &shape.sources {
            let (true, Some(name)) = (self.takes(source.source, &place.commit)?, &source.name)
            else {
                continue;
            };
            let outlines = self.outlines(shape, source, name, place.tag)?;
            if !outlines.is_readable {
                self.offer_wholesale(
                    message::UNSEEN_CHANGE,
                    name,
                    ("a column's type has been dropped or redefined", false),
                    place,
                    visit,
                )?;
                continue;
            }
            let row_id = || {
                let key: Vec<_> = outlines
                    .key
                    .iter()
                    .filter_map(|position| Some(old.or(new)?.get(*position, arena)))
                    .collect();
                Value::key_text(&key, arena)
            };
            let complete = |header: &mut Header| self.complete(header, place, &row_id);
            let outline =
                &outlines.by_command[usize::from(old.is_some()) + usize::from(new.is_none())];
            let is_plain = place.statement.is_none()
                && place.stamp.is_none()
                && self.client.process.settings.attributes.is_empty();
            let images =
                Images { old, new, arena, number: place.number, is_plain, complete: &complete };
            let message = Message::Outlined(Rc::clone(outline), images);
            self.offer(
                if place.label.is_some() { Message::Full(message.into_full()?) } else { message },
                visit,
            )?;
        }
        Ok(())
    }

    fn offer_wholesale(
        &self,
        command: &str,
        table: &QualifiedName,
        (cause, is_repeatable): (&str, bool),
        place: &Place,
        visit: Visit,
    ) -> Result<()> {
        let mut header =
            Header { tag: place.tag.map(Into::into), ..header(&self.database, command, table) };
        self.complete(&mut header, place, &|| None);
        for (name, text) in
            [(message::SOURCE_TABLE, table.to_string()), (message::CAUSE, cause.to_owned())]
        {
            header.attributes.insert(name.to_owned(), typed("text", Some(text)));
        }
        if is_repeatable {
            header
                .attributes
                .insert(message::REPEATABLE.to_owned(), typed("text", Some("Y".to_owned())));
        }
        self.offer(
            Message::Full(AnyData::Row(RowLcr { header, ..RowLcr::default() }.into())),
            visit,
        )
    }

    fn offer_ddl(&self, mut lcr: DdlLcr, place: &Place, visit: Visit) -> Result<()> {
        (lcr.header.source_database, lcr.header.tag) =
            (Some(self.database.clone()), place.tag.map(Into::into));
        let author = lcr.logon_user.as_deref().and_then(role::find);
        lcr.is_trusted =
            author.is_some_and(|author| role::has_rights_of(author, self.client.process.user));
        self.complete(&mut lcr.header, place, &|| None);
        self.offer(Message::Full(AnyData::Ddl(lcr.into())), visit)
    }

    fn offer_event(&self, event: Event, place: &Place, visit: Visit) -> Result<()> {
        let is_about_rows = event.contents != Contents::Unchanged
            && event.only_table.is_none()
            && event.only_capture.is_none_or(|only| only == self.client.process.id)
            && ![Operation::Drop, Operation::Displace].contains(&event.operation);
        let name = event.name.as_ref().or(self.remote_names.get(&event.source));
        let Some(table) = name.filter(|_| is_about_rows) else { return Ok(()) };
        if !self.takes(event.source, &place.commit)? {
            return Ok(());
        }
        if event.contents != Contents::Emptied {
            return self.offer_wholesale(
                message::UNSEEN_CHANGE,
                table,
                (&event.statement, event.is_repeatable),
                place,
                visit,
            );
        }
        self.offer_wholesale(message::TRUNCATE, table, (&event.statement, false), place, visit)?;
        let lcr = DdlLcr {
            header: header(&self.database, "TRUNCATE TABLE", table),
            object_type: Some("TABLE".to_owned()),
            text: event.statement.clone(),
            logon_user: place.statement.as_ref().map(|statement| statement.user.clone()),
            base_table_owner: Some(table.schema.clone()),
            base_table_name: Some(table.name.clone()),
            ..DdlLcr::default()
        };
        self.offer_ddl(lcr, place, visit)
    }

    /// `last_tag` is that of the changes after the spool's last note of one.
    pub fn replay(
        &self,
        commit: Commit,
        changes: &mut Spool,
        player: &mut Player,
        last_tag: Option<Vec<u8>>,
        visit: Visit,
    ) -> Result<()> {
        let (settings, scn) = (&self.client.process.settings, self.scn(&commit));
        if scn < settings.start_scn || settings.start_time.is_some_and(|start| commit.time < start)
        {
            return Ok(());
        }
        let endings = changes.endings();
        let (mut tags, mut stamps, mut creations, mut label) =
            (Vec::new(), Vec::new(), Vec::new(), None);
        for ending in &endings {
            match ending {
                Ending::Tag(tag) => tags.push(tag.as_deref()),
                Ending::Stamp(stamp) => stamps.push(stamp),
                Ending::Label(given) => label = Some(given.as_str()),
                Ending::Creation(table, lcr) => creations.push((*table, &**lcr)),
            }
        }
        let (mut tags, mut stamps) =
            (tags.into_iter().chain([last_tag.as_deref()]), stamps.into_iter());
        let (tag, stamp) = (tags.next().flatten(), stamps.next());
        let mut place = Place { commit, number: 0, tag, stamp, label, statement: None };
        let mut arena = Arena::for_transaction();
        changes.replay(player, |change| {
            place.number += 1;
            let is_made_here = |(table, _): &mut (Oid, _)| match &change {
                Change::Row { shape, .. } => shape.sources.iter().any(|one| one.source == *table),
                Change::End(Ending::Creation(made, _)) => made == table,
                _ => false,
            };
            for (_, lcr) in creations.extract_if(.., is_made_here) {
                self.offer_ddl(lcr.clone(), &place, visit)?;
                place.number += 1;
            }
            match change {
                Change::Row { shape, old, new } => {
                    self.offer_row(shape, [old, new], &place, &arena, visit)?
                }
                Change::Statement(statement) => place.statement = Some(statement),
                Change::Event { event, .. } => self.offer_event(event, &place, visit)?,
                Change::Ddl(lcr) => self.offer_ddl(*lcr, &place, visit)?,
                Change::End(Ending::Tag(_)) => place.tag = tags.next().flatten(),
                Change::End(Ending::Stamp(_)) => place.stamp = stamps.next(),
                Change::End(_) => {}
            }
            arena.reset();
            Ok(())
        })
    }
}

/// In the three parts of a change table's `xidusn$`, `xidslt$` and `xidseq$`.
pub fn transaction_id(xid: u64) -> String {
    format!("{}.{}.{}", xid >> 32, (xid >> 16) as u16, xid as u16)
}

/// Reads what [`transaction_id`] writes.
pub fn parse_transaction_id(given: &str) -> Option<i64> {
    let [high, middle, low] = given.split('.').collect::<Vec<_>>()[..] else { return None };
    Some(
        i64::from(high.parse::<i32>().ok()?) << 32
            | i64::from(middle.parse::<u16>().ok()?) << 16
            | i64::from(low.parse::<u16>().ok()?),
    )
}
