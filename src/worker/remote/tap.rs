//! Which server a set's stream comes from, and whether that still has all of it.

use super::{Source, setup};
use crate::catalog::sets::{self, ChangeSet, Progress};
use crate::pg::{Lsn, Result};
use crate::remote::{Link, Server, slots};
use crate::worker::gap::Gap;

pub struct Tap {
    pub stream: Server,
    /// Where the standby's slot starts, while the changes before it are read from the primary.
    pub handover: Option<Lsn>,
    /// A connection to the standby, if a slot on the primary guards its catalog.
    pub guarded: Option<Server>,
}

impl Tap {
    pub fn open(
        set: &ChangeSet,
        source: &mut Source,
        progress: &mut Progress,
    ) -> Result<Result<Self, Gap>> {
        let name = set.remote_slot.as_deref().unwrap_or_default();
        let primary = Link::to_primary(&source.definition)?;
        let Some(standby) = Link::to_standby(&source.definition) else {
            let mut stream = primary.connect()?;
            let checked = check_slot(&mut stream, name, progress.bookmark)?.and(check_timeline(
                &mut stream,
                set.id,
                progress,
            )?);
            return Ok(checked.map(|()| Self { stream, handover: None, guarded: None }));
        };
        let mut tap = Self { stream: standby.connect()?, handover: None, guarded: None };
        match slots::find(&mut tap.stream, name)?.map(|slot| Lsn(slot.confirmed)) {
            Some(start) if start > progress.bookmark => {
                (tap.stream, tap.handover) = (primary.connect()?, Some(start))
            }
            _ if setup::needs_guard(&mut tap.stream, source.definition.kind)? => {
                tap.guarded = Some(standby.connect()?)
            }
            _ => source.ask(|server| slots::remove(server, name))?,
        }
        Ok(check_slot(&mut tap.stream, name, progress.bookmark)?.map(|()| tap))
    }
}

pub fn check_slot(server: &mut Server, name: &str, bookmark: Lsn) -> Result<Result<(), Gap>> {
    Ok(match slots::find(server, name)? {
        None => Err(Gap::missing_slot(name)),
        Some(slot) if slot.end.is_some_and(|end| end < bookmark.0) => Err(gone_back()),
        Some(slot) => Gap::check_slot(name, slot.is_invalidated, Lsn(slot.confirmed), bookmark),
    })
}

fn gone_back() -> Gap {
    Gap("the source has been restored or has failed over to an earlier point than capture had reached".to_owned())
}

/// A slot that has failed over may be on a server that never had the last of what we were sent.
fn check_timeline(
    server: &mut Server,
    set: i32,
    progress: &mut Progress,
) -> Result<Result<(), Gap>> {
    let now = server.timeline()?;
    if let Some(earlier) = progress.timeline.filter(|earlier| *earlier != now)
        && server.end_of_timeline(earlier, now)?.is_none_or(|end| end < progress.bookmark)
    {
        return Ok(Err(gone_back()));
    }
    if progress.timeline.replace(now) != Some(now) {
        sets::save_progress(set, progress)?;
    }
    Ok(Ok(()))
}
