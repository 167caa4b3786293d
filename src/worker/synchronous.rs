//! Synchronous capture: triggers feed the transaction's spool, which is written as it commits.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::{Job, adoption, commit};
use crate::catalog::processes::{self, Kind};
use crate::catalog::{self, tables};
use crate::change::{Commit, Event, Shape};
use crate::pg::decoding::Images;
use crate::pg::hooks::Ending;
use crate::pg::lock::{self, Mode};
use crate::pg::relation::Relation;
use crate::pg::tape::Player;
use crate::pg::{Error, Local, Oid, Result, Timestamp, error, memory, notify, process, wal, xact};
use crate::queue;
use crate::reader::{Spool, shapes, tags, trigger};
use crate::rules::capture::Capture;
use crate::store::{Target, positions, writer};

struct Cache {
    /// The synchronous change tables of each source.
    targets: BTreeMap<u32, Rc<[Rc<Target>]>>,
    /// The synchronous captures of Streams.
    captures: Option<Rc<[Capture]>>,
    /// See [`catalog::bell`].
    bell: Option<Oid>,
    generation: u64,
    is_adopted: bool,
}

static CACHE: Local<Cache> = Local::new(Cache {
    targets: BTreeMap::new(),
    captures: None,
    bell: None,
    generation: 0,
    is_adopted: false,
});

static PLAYER: Local<Option<Player>> = Local::new(None);

/// Drops what is cached if `relation` stands for the configuration.
pub fn invalidate(relation: Option<Oid>) {
    let is_rung = CACHE.with(|cache| {
        let is_rung = relation.is_none() || relation == cache.bell;
        if is_rung {
            cache.targets.clear();
            cache.captures = None;
            cache.generation += 1;
            cache.is_adopted = false;
        }
        is_rung
    });
    shapes::forget(relation.filter(|_| !is_rung));
    crate::store::forget_outputs(relation.filter(|_| !is_rung));
}

fn generation() -> u64 {
    CACHE.with(|cache| cache.generation)
}

/// A number that changes when the configuration next does.
fn follow_configuration() -> u64 {
    let bell = catalog::bell();
    CACHE.with(|cache| cache.bell = bell);
    generation()
}

fn targets_of(source: Oid) -> Result<Rc<[Rc<Target>]>> {
    if let Some(known) = CACHE.with(|cache| cache.targets.get(&source.to_u32()).cloned()) {
        return Ok(known);
    }
    let before = follow_configuration();
    let find = || {
        let all = if catalog::bell().is_some() { tables::of_source(source)? } else { Vec::new() };
        Ok(all.into_iter().filter(|table| table.is_synchronous))
    };
    let targets: Rc<[_]> = Target::load_all(find)?.into();
    if generation() == before {
        CACHE.with(|cache| cache.targets.insert(source.to_u32(), Rc::clone(&targets)));
    }
    Ok(targets)
}

fn captures() -> Result<Rc<[Capture]>> {
    if let Some(known) = CACHE.with(|cache| cache.captures.clone()) {
        return Ok(known);
    }
    let before = follow_configuration();
    let all = if catalog::bell().is_some() { processes::all()? } else { Vec::new() };
    let captures: Rc<[_]> = all
        .into_iter()
        .filter(|process| process.kind == Kind::SyncCapture)
        .map(Capture::load)
        .collect::<Result<_>>()?;
    if generation() == before {
        CACHE.with(|cache| cache.captures = Some(Rc::clone(&captures)));
    }
    Ok(captures)
}

fn shape_of(table: &Relation) -> Result<Option<Rc<Shape>>> {
    shapes::of(table, |candidate| {
        Ok(!targets_of(candidate)?.is_empty()
            || captures()?.iter().any(|capture| capture.reads(candidate)))
    })
}

pub fn capture_row(table: &Relation, images: &Images) -> Result<()> {
    let Some(shape) = shape_of(table)? else { return Ok(()) };
    let mut with_statement = false;
    for columns in &shape.sources {
        with_statement |=
            targets_of(columns.source)?.iter().any(|target| target.needs_statements());
        with_statement |= captures()?
            .iter()
            .any(|capture| capture.needs_statements() && capture.reads(columns.source));
    }
    trigger::record_row(&shape, images, with_statement)
}

pub fn expect_truncation(table: &Relation) -> Result<()> {
    let shape = shape_of(table)?;
    let mut sources = shape.iter().flat_map(|shape| &shape.sources);
    sources.try_for_each(|columns| trigger::expect_truncation(columns.source, table.oid()))
}

pub fn capture_event(event: Event) -> Result<()> {
    let source = event.reshapes.then(|| Relation::open(event.source)).flatten();
    let shape = source.map_or(Ok(None), |source| shape_of(&source))?;
    trigger::record_event(event, shape.as_ref())
}

/// Writes what the transaction has captured.
pub fn deliver(spool: &mut Spool, ending: Ending) -> Result<()> {
    error::catch(|| xact::while_writable(|| write(spool, ending))).map_err(|error| match error.code().starts_with("23") {
        // The detail has the row as the change table's owner may see it.
        true => Error::new(error.state, format!("a synchronous change table refuses a change: {error}"))
            .hint("Ask its publisher. The number after \"cdc$\" is its pub_id in cdc_dictionary.change_tables."),
        false => error,
    })
}

fn write(spool: &mut Spool, ending: Ending) -> Result<()> {
    if !CACHE.with(|cache| cache.is_adopted) && catalog::is_installed() {
        adoption::ensure()?;
        CACHE.with(|cache| cache.is_adopted = true);
    }
    let targets = lock_targets(spool)?;
    captures()?.iter().try_for_each(|capture| enqueue(capture, spool))?;
    if targets.is_empty() {
        return Ok(());
    }
    let mut sets: Vec<_> = targets.iter().map(|target| target.table.set_id).collect();
    sets.sort_unstable();
    sets.dedup();
    let rsids = spool.count() + 2 * (targets.len() * (1 + spool.events().count())) as u64;
    let (position, last_rsid) = positions::claim(&sets, rsids)?;
    let mut player = PLAYER.take().unwrap_or_default();
    let grown = writer::write(&targets, last_rsid, |writer| {
        writer.begin(Commit { position, time: Timestamp::now(), xid: Some(xact::top_id()) });
        spool.replay(&mut player, |change| writer.write(change))?;
        if ending == Ending::Commit && writer.last_rsid() > last_rsid {
            let channels = targets.iter().filter_map(|target| target.table.channel.as_deref());
            channels.for_each(notify::send);
        }
        Ok(())
    })?;
    PLAYER.replace(Some(player));
    for growth in grown {
        commit::start_afterwards(Job::Tend { database: process::database(), growth });
    }
    Ok(())
}

fn enqueue(capture: &Capture, spool: &mut Spool) -> Result<()> {
    if !spool.sources().any(|source| capture.knows(source)) {
        return Ok(());
    }
    let process = &capture.client.process;
    let queue = queue::get(process.queue_id)?;
    if !queue.may_enqueue(process.user)? {
        return Err(Error::denied(format!(
            "the user of {process} may not enqueue in {}",
            queue.name
        ))
        .hint("Grant that with cdc_aqadm.grant_queue_privilege, or drop the capture."));
    }
    capture.check_rights(spool.sources())?;
    let commit = Commit { position: wal::end(), time: Timestamp::now(), xid: Some(xact::top_id()) };
    let mut player = PLAYER.take().unwrap_or_default();
    xact::with_snapshot(|| {
        capture.replay(commit, spool, &mut player, tags::current(), &mut |message| {
            memory::briefly(|| queue.enqueue_any(&message.into_full()?))
        })
    })?;
    PLAYER.replace(Some(player));
    Ok(())
}

fn lock_targets(spool: &Spool) -> Result<Vec<Rc<Target>>> {
    let mut sources: Vec<_> = spool.sources().collect();
    sources.sort_unstable_by_key(|source| source.to_u32());
    sources.dedup();
    loop {
        let before = generation();
        let mut targets = Vec::new();
        for source in &sources {
            targets.extend(targets_of(*source)?.iter().cloned());
        }
        targets.sort_unstable_by_key(|target| target.table.id);
        // Taking a lock brings in the announcements of whoever had it.
        targets.iter().for_each(|target| lock::relation(target.tail, Mode::RowExclusive));
        if generation() == before {
            return Ok(targets);
        }
    }
}
