//! From a transaction's changes to the messages that a capture passes on.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::Client;
use super::message::{self, Images, Message, Outline};
use crate::catalog::processes::{self, CapturedTable, Process};
use crate::catalog::sources;
use crate::change::lcr::{AnyData, DdlLcr, Header, RowLcr, Typed};
use crate::change::{Change, Commit, Contents, Event, Operation, Shape, SourceColumns, Statement};
use crate::pg::memory::Arena;
use crate::pg::row::Row;
use crate::pg::tape::Player;
use crate::pg::text::QualifiedName;
use crate::pg::value::Value;
use crate::pg::{Oid, Result, database, relation};
use crate::reader::Spool;
use crate::store::rights;

/// Those that need to know the statement, and the two that do not.
pub const STATEMENT_ATTRIBUTES: [&str; 4] = ["serial#", "session#", "tx_name", "username"];
pub const ROW_ID: &str = "row_id";
pub const THREAD: &str = "thread#";

pub type Visit<'v> = &'v mut dyn FnMut(Message) -> Result<()>;

pub fn header(command: &str, table: &QualifiedName) -> Header {
    Header {
        source_database: Some(database::current_name()),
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
    scn_offset: i64,
    /// `None` for a table that it does not read.
    tables: RefCell<FxHashMap<Oid, Option<CapturedTable>>>,
    outlines: RefCell<FxHashMap<(*const Shape, Oid), Rc<Outlines>>>,
}

/// Where replay is in a transaction.
struct Place<'a> {
    commit: Commit,
    scn: i64,
    number: u64,
    tag: Option<&'a [u8]>,
    statement: Option<Statement>,
}

impl Capture {
    pub fn load(process: Process) -> Result<Self> {
        let tables = processes::tables(process.id)?
            .into_iter()
            .map(|table| (table.source, Some(table)))
            .collect();
        let (client, scn_offset) = (Client::load(process)?, processes::scn_offset()?);
        Ok(Self { client, scn_offset, tables: RefCell::new(tables), outlines: RefCell::default() })
    }

    pub fn scn(&self, commit: &Commit) -> i64 {
        commit.position.0 as i64 + self.scn_offset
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
        for source in sources.filter(|source| relation::owner_of(*source).is_some()) {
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
                    header: Header { tag: tag.map(Into::into), ..header(command, name) },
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
        header.transaction_id = commit.xid.map(transaction_id);
        (header.scn, header.commit_scn) = (Some(place.scn), Some(place.scn));
        (header.commit_time, header.source_time) =
            (Some(commit.time), Some(statement.map_or(commit.time, |statement| statement.time)));
        header.position = Some([place.scn.to_be_bytes(), place.number.to_be_bytes()].concat());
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
        self.client.judge(message)?.map_or(Ok(()), |(message, _)| visit(message))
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
                    "a column's type has been dropped or redefined",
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
            self.offer(
                Message::Outlined(
                    Rc::clone(outline),
                    Images { old, new, arena, complete: &complete },
                ),
                visit,
            )?;
        }
        Ok(())
    }

    fn offer_wholesale(
        &self,
        command: &str,
        table: &QualifiedName,
        cause: &str,
        place: &Place,
        visit: Visit,
    ) -> Result<()> {
        let mut header = Header { tag: place.tag.map(Into::into), ..header(command, table) };
        self.complete(&mut header, place, &|| None);
        for (name, text) in
            [(message::SOURCE_TABLE, table.to_string()), (message::CAUSE, cause.to_owned())]
        {
            header.attributes.insert(name.to_owned(), typed("text", Some(text)));
        }
        self.offer(
            Message::Full(AnyData::Row(RowLcr { header, ..RowLcr::default() }.into())),
            visit,
        )
    }

    fn offer_ddl(&self, mut lcr: DdlLcr, place: &Place, visit: Visit) -> Result<()> {
        (lcr.header.source_database, lcr.header.tag) =
            (Some(database::current_name()), place.tag.map(Into::into));
        self.complete(&mut lcr.header, place, &|| None);
        self.offer(Message::Full(AnyData::Ddl(lcr.into())), visit)
    }

    fn offer_event(&self, event: Event, place: &Place, visit: Visit) -> Result<()> {
        let is_about_rows = event.contents != Contents::Unchanged
            && event.only_table.is_none()
            && event.only_capture.is_none_or(|only| only == self.client.process.id)
            && ![Operation::Drop, Operation::Displace].contains(&event.operation);
        let Some(table) = event.name.as_ref().filter(|_| is_about_rows) else { return Ok(()) };
        if !self.takes(event.source, &place.commit)? {
            return Ok(());
        }
        if event.contents != Contents::Emptied {
            return self.offer_wholesale(
                message::UNSEEN_CHANGE,
                table,
                &event.statement,
                place,
                visit,
            );
        }
        self.offer_wholesale(message::TRUNCATE, table, &event.statement, place, visit)?;
        let lcr = DdlLcr {
            header: header("TRUNCATE TABLE", table),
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
        let tags = changes.session_tags();
        let mut tags = tags.iter().chain([&last_tag]).map(Option::as_deref);
        let mut place =
            Place { commit, scn, number: 0, tag: tags.next().flatten(), statement: None };
        let mut arena = Arena::for_transaction();
        changes.replay(player, |change| {
            place.number += 1;
            match change {
                Change::Row { shape, old, new } => {
                    self.offer_row(shape, [old, new], &place, &arena, visit)?
                }
                Change::Statement(statement) => place.statement = Some(statement),
                Change::Event { event, .. } => self.offer_event(event, &place, visit)?,
                Change::Ddl(lcr) => self.offer_ddl(*lcr, &place, visit)?,
                Change::EndOfTag(_) => place.tag = tags.next().flatten(),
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
