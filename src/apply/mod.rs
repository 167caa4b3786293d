//! Applying messages: to tables, or by handing them to handlers.

pub mod backlog;
pub mod batch;
pub mod conflict;
pub mod ddl;
mod direct;
mod keys;
pub mod latest;
pub mod statement;
pub mod stored;
pub mod target;
pub mod tuning;
pub mod turn;

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::CStr;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use self::conflict::Executor;
use self::direct::Direct;
use self::tuning::{Floor, Tuning};
use crate::catalog::applying::{StoredMessage, Topic};
use crate::catalog::conflicts::Resolution;
use crate::catalog::paths;
use crate::catalog::processes::Process;
use crate::catalog::routines::Routine;
use crate::change::lcr::{AnyData, DdlLcr, Header, RowLcr};
use crate::pg::datum::Numeric;
use crate::pg::spi::{self, Parameters, Sees, Sql};
use crate::pg::text::{QualifiedName, quote_identifier};
use crate::pg::{Error, Local, Oid, Result, SqlState, memory, role, setting, xact};
use crate::queue;
use crate::reader::tags;
use crate::rules::message::{CAUSE, Message, Outline, REPEATABLE, TRUNCATE, UNSEEN_CHANGE};
use crate::rules::routine::Callable;
use crate::rules::{Client, Compiled, Passed};

pub struct Apply {
    pub client: Client,
    /// Its own user, unless someone retries an error as themselves.
    pub user: Oid,
    pub tuning: Tuning,
    /// By name and number of inputs. Each subtransaction finds them anew.
    callables: RefCell<HashMap<(String, i32), Rc<Callable>>>,
}

/// The apply whose handler is running.
static RUNNING: Local<Option<Rc<Apply>>> = Local::new(None);

pub fn running() -> Option<Rc<Apply>> {
    RUNNING.get()
}

fn is_from_here(header: &Header) -> Result<bool> {
    Ok(header.commit_scn.is_some() && header.source_database == Some(paths::global_name()?))
}

/// What the rule that passed a message directs.
#[derive(Clone, Copy, Default)]
pub struct Directives<'a> {
    pub destination: Option<&'a QualifiedName>,
    pub skips_execution: bool,
}

impl<'a> Directives<'a> {
    pub fn of(rule: Option<&'a Compiled>) -> Self {
        rule.map_or_else(Self::default, |rule| {
            let definition = &rule.rule.definition;
            Self {
                destination: definition.destination.as_ref(),
                skips_execution: definition.skips_execution,
            }
        })
    }
}

impl Apply {
    pub fn load(process: Process) -> Result<Rc<Self>> {
        Self::load_as(process.user, process)
    }

    pub fn load_as(user: Oid, process: Process) -> Result<Rc<Self>> {
        let tuning = Tuning::load(process.id, process.user)?;
        Ok(Rc::new(Self {
            client: Client::load(process)?,
            user,
            tuning,
            callables: RefCell::default(),
        }))
    }

    pub fn process(&self) -> &Process {
        &self.client.process
    }

    pub fn executor(&self) -> Executor<'_> {
        Executor { apply: Some((&self.process().name, self.user)), tuning: &self.tuning }
    }

    /// Where its user may have that, triggers and foreign keys are as under a subscription.
    fn replication_role(&self) -> (&'static CStr, &'static str) {
        const NAME: &CStr = c"session_replication_role";
        (NAME, if role::may_set(self.user, NAME) { "replica" } else { "origin" })
    }

    /// Each change of that setting discards all plans, so a worker keeps it. It calls this outside any
    /// [`setting::with`], whose end would undo it.
    pub fn settle_in(&self) {
        let (name, mode) = self.replication_role();
        if setting::get(name).as_deref() != Some(mode) {
            setting::set_for_process(name, mode);
        }
    }

    /// Runs `work` with the apply's tag and replication role.
    pub fn with_session<T>(
        self: &Rc<Self>,
        work: impl FnOnce(&mut Session) -> Result<T>,
    ) -> Result<T> {
        self.callables.take();
        let former_tag = tags::current();
        tags::set(self.process().settings.tag.as_deref())?;
        let result = setting::with(&[self.replication_role()], || {
            keys::forget();
            // The server refuses to defer a trigger of a role's that it is acting as.
            spi::query::<()>(
                Sees::Transaction,
                Sql::Constant("SET CONSTRAINTS ALL IMMEDIATE"),
                &[],
            )?;
            xact::with_snapshot(|| {
                work(&mut Session {
                    apply: self,
                    direct: Direct::default(),
                    floors: FxHashMap::default(),
                    unseen: Vec::new(),
                    statements: Vec::new(),
                })
            })
        })?;
        tags::set(former_tag.as_deref()).map(|()| result)
    }

    pub fn call<T: spi::FromRow>(
        self: &Rc<Self>,
        routine: &Routine,
        inputs: Parameters,
    ) -> Result<Option<T>> {
        struct Restore(Option<Rc<Apply>>);

        impl Drop for Restore {
            fn drop(&mut self) {
                RUNNING.replace(self.0.take());
            }
        }

        let key = (routine.name.to_string(), inputs.len() as i32);
        let known = self.callables.borrow().get(&key).cloned();
        let callable = known.map_or_else(|| Callable::find(routine, key.1).map(Rc::new), Ok)?;
        self.callables.borrow_mut().insert(key, Rc::clone(&callable));
        let _restore = Restore(RUNNING.replace(Some(Rc::clone(self))));
        callable.call(self.user, inputs)
    }
}

/// An apply at work within one subtransaction.
pub struct Session<'a> {
    apply: &'a Rc<Apply>,
    direct: Direct,
    /// That of each outline, which the entry holds.
    floors: FxHashMap<*const Outline, (Rc<Outline>, Option<Floor>)>,
    /// The changes of this transaction that no rows show, and that its statements may repeat here.
    unseen: Vec<RowLcr>,
    statements: Vec<DdlLcr>,
}

impl Session<'_> {
    fn floor(&self, header: &Header, table: &QualifiedName) -> Result<Option<Floor>> {
        self.apply.tuning.floor(header.source_database.as_deref().unwrap_or_default(), table)
    }

    /// Whether the table that a stored message came from has since been instantiated with it.
    pub fn is_instantiated(&self, stored: &StoredMessage) -> Result<bool> {
        let Some((header, source)) = stored.message.header().zip(stored.source.as_ref()) else {
            return Ok(false);
        };
        let floor = header.commit_scn.zip(self.floor(header, source)?);
        Ok(floor.is_some_and(|(scn, floor)| floor.covers(scn, || header.transaction_id.clone())))
    }

    /// What its rules make of a message. With `insists`, a captured one needs an instantiation SCN.
    #[inline]
    pub fn admit<'m>(
        &mut self,
        message: Message<'m>,
        commit_scn: Option<i64>,
        insists: bool,
    ) -> Result<Option<Passed<'m>>> {
        let own_floor;
        let (commit_scn, floor) = match &message {
            Message::Outlined(outline, _) => {
                if !self.floors.contains_key(&Rc::as_ptr(outline)) {
                    let floor =
                        self.floor(&outline.lcr.header, &target::name_in(&outline.lcr.header))?;
                    self.floors.insert(Rc::as_ptr(outline), (Rc::clone(outline), floor));
                }
                (commit_scn, self.floors[&Rc::as_ptr(outline)].1.as_ref())
            }
            Message::Full(data) => match data.header().filter(|header| header.commit_scn.is_some())
            {
                Some(header) => {
                    own_floor = self.floor(header, &target::table_of(data))?;
                    (header.commit_scn, own_floor.as_ref())
                }
                None => (None, None),
            },
        };
        if commit_scn
            .zip(floor)
            .is_some_and(|(scn, floor)| floor.covers(scn, || message.transaction().source_id))
        {
            return Ok(None);
        }
        let is_ddl = matches!(message, Message::Full(AnyData::Ddl(_)));
        let lacking = message
            .header()
            .filter(|_| insists && !is_ddl && commit_scn.is_some() && floor.is_none())
            .map(not_instantiated);
        let passed = self
            .apply
            .client
            .judge(message, if insists { "applied" } else { "put in the error queue" })?;
        match lacking {
            Some(error)
                if passed
                    .as_ref()
                    .is_some_and(|(_, rule)| !Directives::of(rule.as_deref()).skips_execution) =>
            {
                Err(error)
            }
            _ => Ok(passed),
        }
    }

    #[inline]
    pub fn apply(&mut self, message: Message, directives: Directives) -> Result<()> {
        if let Message::Outlined(outline, images) = &message
            && directives.destination.is_none()
            && (directives.skips_execution
                || self.direct.apply(outline, *images, self.apply.user, &self.apply.tuning)?)
        {
            return Ok(());
        }
        memory::briefly(|| self.apply_in_full(message.into_full()?, directives))
    }

    fn may_apply_early(&self, data: &AnyData, directives: Directives) -> bool {
        let AnyData::Row(lcr) = data else { return false };
        let name = target::name_in(&lcr.header);
        directives.destination.is_none()
            && ![TRUNCATE, UNSEEN_CHANGE].contains(&lcr.header.command_type.as_str())
            && !self.apply.tuning.concerns(&name)
            && target::open(&name).is_ok_and(|table| table.is_inert(Some(latest::TRIGGER)))
    }

    pub fn has_run_ddl(&self) -> bool {
        !self.statements.is_empty()
    }

    fn apply_in_full(&mut self, data: AnyData, directives: Directives) -> Result<()> {
        if turn::is_early() && !self.may_apply_early(&data, directives) {
            turn::wait()?;
        }
        directives.destination.map_or(Ok(()), |queue| self.enqueue(queue, &data))?;
        match &data {
            _ if directives.skips_execution => Ok(()),
            AnyData::Row(lcr) => self.apply_row(lcr, &data),
            AnyData::Ddl(lcr) => self.apply_ddl(lcr, &data),
            AnyData::Value(_) => match &self.apply.process().settings.message_handler {
                Some(handler) => self.call(handler, &[&data]),
                None if directives.destination.is_some() => Ok(()),
                None => Err(Error::wrong_state(format!(
                    "{} has no handler for a message that is not a change record",
                    self.apply.process()
                ))
                .hint("Give it a message_handler, with cdc_apply_adm.alter_apply.")),
            },
        }
    }

    /// Called after the last message of a transaction that had any.
    pub fn finish(&mut self, commit_scn: Option<i64>) -> Result<()> {
        for lcr in std::mem::take(&mut self.unseen) {
            let cause = lcr.header.attributes.get(CAUSE).and_then(|cause| cause.text.as_ref());
            let repeats = |ddl: &DdlLcr| {
                Some(&ddl.text) == cause
                    || ddl.header.command_type == "CREATE TABLE"
                        && target::name_in(&ddl.header) == target::name_in(&lcr.header)
            };
            if !self.statements.iter().any(repeats) {
                statement::execute(&lcr, None, &self.apply.tuning)?;
            }
        }
        if let Some(handler) = &self.apply.process().settings.precommit_handler {
            self.call(handler, &[&commit_scn.map(|scn| Numeric(scn.to_string()))])?;
        }
        keys::check()?;
        queue::writer::end_group()
    }

    fn call(&mut self, handler: &Routine, inputs: Parameters) -> Result<()> {
        turn::wait()?;
        self.direct.close();
        self.apply.call::<()>(handler, inputs).map(drop)
    }

    fn enqueue(&self, name: &QualifiedName, data: &AnyData) -> Result<()> {
        match queue::find(name)? {
            Some(queue) if queue.may_enqueue(self.apply.user)? => queue.enqueue_any(data),
            _ => Err(Error::denied(format!(
                "queue {name} does not exist, or role {} may not enqueue in it",
                role::quoted_name(self.apply.user)
            ))
            .hint("Create it, and grant the privilege with cdc_aqadm.grant_queue_privilege.")),
        }
    }

    fn apply_row(&mut self, lcr: &RowLcr, data: &AnyData) -> Result<()> {
        let (apply, name, command) =
            (self.apply, target::name_in(&lcr.header), lcr.header.command_type.as_str());
        if let Some(handler) = apply.tuning.handler(Topic::DmlHandler, &name, command)? {
            return self.call(&handler, &[data]);
        }
        self.check_trust()?;
        if command == TRUNCATE {
            self.direct.close();
            if apply.tuning.has_dml_handlers(&name) {
                // The table may not be meant to be touched at all.
                let header =
                    Header { command_type: UNSEEN_CHANGE.to_owned(), ..lcr.header.clone() };
                return statement::execute(
                    &RowLcr { header, ..RowLcr::default() },
                    None,
                    &apply.tuning,
                );
            }
        }
        let execute = || apply.executor().execute(lcr);
        let Some(handler) = apply.tuning.handler(Topic::ErrorHandler, &name, command)? else {
            if lcr.header.attributes.contains_key(REPEATABLE) && !is_from_here(&lcr.header)? {
                self.unseen.push(lcr.clone());
                return Ok(());
            }
            return execute();
        };
        match xact::attempt(execute) {
            Err(error) if !error.is_transient() => {
                let numbers = vec![i64::from(error.oracle_number().unwrap_or(0))];
                self.call(
                    &handler,
                    &[data, &1, &numbers, &vec![format!("{}: {error}", error.code())]],
                )?;
                conflict::describe(&error).map_or(Ok(()), |conflict| {
                    let method = &handler.name.to_string();
                    apply.executor().log(&Resolution {
                        lcr,
                        conflict,
                        method,
                        has_record_won: None,
                        row: None,
                    })
                })
            }
            executed => executed,
        }
    }

    fn apply_ddl(&mut self, lcr: &DdlLcr, data: &AnyData) -> Result<()> {
        if let Some(handler) = &self.apply.process().settings.ddl_handler {
            return self.call(handler, &[data]);
        }
        // A captured truncation also comes as a row record, which transformations can rename.
        if lcr.header.commit_scn.is_some() && lcr.header.command_type == "TRUNCATE TABLE" {
            return Ok(());
        }
        if self.apply.process().settings.takes_captured && !is_from_here(&lcr.header)? {
            self.direct.close();
            self.statements.push(lcr.clone());
            return ddl::execute(lcr, Some(self.apply.user));
        }
        // One from this database would run here again, and an enqueued one could be any SQL.
        Err(Error::wrong_state(format!(
            "{} has no handler for a DDL statement",
            self.apply.process()
        ))
        .detail(format!("The statement: {}", lcr.text))
        .hint("Give the apply a ddl_handler, or leave DDL out of its rules."))
    }

    /// Without rules, whoever may enqueue could change any table as the apply user.
    fn check_trust(&self) -> Result<()> {
        let process = self.apply.process();
        if process.settings.takes_captured
            || process.rule_set.is_some()
            || !queue::get(process.queue_id)?.has_enqueuers_beyond(self.apply.user)
        {
            return Ok(());
        }
        Err(Error::denied(format!(
            "{process} has no rules, and roles without its user's rights may enqueue for it"
        ))
        .oracle(1031)
        .hint("Name the tables that they may change, with cdc_streams_adm.add_table_rules."))
    }
}

fn not_instantiated(header: &Header) -> Error {
    let (table, database) =
        (target::name_in(header), header.source_database.as_deref().unwrap_or_default());
    Error::new(
        SqlState::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
        format!(
            "table {table} of database {} has no instantiation SCN",
            quote_identifier(database)
        ),
    )
    .oracle(26687)
    .hint("Call cdc_apply_adm.set_table_instantiation_scn, and then execute_error.")
}
