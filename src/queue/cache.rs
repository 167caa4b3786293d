//! Each process's copies of the definitions of queues.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::conditions::Rule;
use super::message::Kind;
use super::store::Storage;
use super::{Queue, key};
use crate::catalog::processes;
use crate::catalog::queues::{self, bell};
use crate::pg::lock::Mode;
use crate::pg::text::QualifiedName;
use crate::pg::{Error, Local, Oid, Result, SqlState, role, xact};
use crate::rules::Client;

static QUEUES: Local<BTreeMap<i32, Rc<Queue>>> = Local::new(BTreeMap::new());
/// By role, the names that it has used as they were typed.
static NAMES: Local<BTreeMap<u32, BTreeMap<String, i32>>> = Local::new(BTreeMap::new());
/// The relation whose invalidation says that a definition has changed. `None` once it has.
static BELL: Local<Option<Oid>> = Local::new(None);

pub fn invalidate(relation: Option<Oid>) {
    if relation.is_none() || relation == BELL.get() {
        BELL.take();
    }
}

/// Returns whether the extension is there.
fn refresh() -> bool {
    if BELL.get().is_none() {
        BELL.replace(bell());
        drop((QUEUES.take(), NAMES.take()));
        return bell().is_some();
    }
    true
}

pub fn look_up(id: i32) -> Result<Option<Rc<Queue>>> {
    if !refresh() {
        return Ok(None);
    }
    if let Some(queue) = QUEUES.with(|all| all.get(&id).cloned()) {
        return Ok(Some(queue));
    }
    let queue = load(id)?.map(Rc::new);
    Ok(queue.inspect(|queue| drop(QUEUES.with(|all| all.insert(id, queue.clone())))))
}

fn load(id: i32) -> Result<Option<Queue>> {
    let Some(row) = queues::find(id)? else { return Ok(None) };
    let Some(table) = queues::table(row.table_id)? else { return Ok(None) };
    let consumers = queues::consumers(id)?.into_iter().map(|consumer| {
        let rule = consumer.rule.clone().map(|text| Rc::new(Rule::new(text)));
        (consumer, rule)
    });
    let clients = processes::of_queue(id)?.into_iter().filter(|process| !process.kind.captures());
    Ok(Some(Queue {
        clients: clients
            .map(|process| Client::load(process).map(Rc::new))
            .collect::<Result<_>>()?,
        id,
        name: QualifiedName { schema: row.schema, name: row.name },
        owner: row.owner,
        is_enqueue_on: row.is_enqueue_on,
        is_dequeue_on: row.is_dequeue_on,
        kind: Kind::of(table.payload_type),
        table,
        consumers: consumers.collect(),
        grants: queues::grants(id)?,
        storage: Storage::find()?,
    }))
}

fn undefined(name: impl std::fmt::Display) -> Error {
    Error::new(SqlState::ERRCODE_UNDEFINED_OBJECT, format!("queue {name} does not exist"))
        .oracle(24010)
        .hint("A name without an owner is looked for under the current user's. cdc_dictionary.dba_queues lists the queues.")
}

pub(super) fn current(id: i32) -> Result<Rc<Queue>> {
    xact::accept_invalidations();
    look_up(id)?.ok_or_else(|| undefined(format!("with id {id}")))
}

pub fn find(name: &QualifiedName) -> Result<Option<Queue>> {
    xact::accept_invalidations();
    let queue = queues::id_of(name)?.map_or(Ok(None), look_up)?;
    Ok(queue.map(Rc::unwrap_or_clone))
}

pub fn get(id: i32) -> Result<Queue> {
    current(id).map(Rc::unwrap_or_clone)
}

/// Locks a queue, and returns its definition under that lock.
pub fn open(id: i32, mode: Mode) -> Result<Rc<Queue>> {
    key(id).lock(mode);
    current(id)
}

/// The same by the name that a caller has typed. `check` sees the queue before it is locked too,
/// so that nobody waits in line for a lock that they have no right to.
pub fn open_named(
    typed: &str,
    parse: impl Fn() -> Result<QualifiedName>,
    mode: Mode,
    check: impl Fn(&Queue) -> Result<()>,
) -> Result<Rc<Queue>> {
    let caller = role::current().to_u32();
    xact::accept_invalidations();
    loop {
        refresh();
        let id = match NAMES.with(|all| all.get(&caller)?.get(typed).copied()) {
            Some(id) => id,
            None => {
                let name = parse()?;
                let id = queues::id_of(&name)?.ok_or_else(|| undefined(name))?;
                NAMES.with(|all| all.entry(caller).or_default().insert(typed.to_owned(), id));
                id
            }
        };
        if let Some(unlocked) = look_up(id)? {
            check(&unlocked)?;
            key(id).lock(mode);
            match look_up(id)? {
                Some(queue) if Rc::ptr_eq(&queue, &unlocked) => return Ok(queue),
                Some(queue) => return check(&queue).map(|()| queue),
                None => {}
            }
        }
        // It has been dropped, and another may have its name.
        NAMES.take();
    }
}
