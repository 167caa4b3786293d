//! Noticing what the stream does not tell: that a table's changes are no longer all sent.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;

use crate::catalog::remote::{self, RemoteTable};
use crate::catalog::sets::ChangeSet;
use crate::change::{Contents, Event, Operation};
use crate::pg::text::{QualifiedName, quote_identifier, quote_literal};
use crate::pg::{Error, Lsn, Oid, Result, xact};
use crate::remote::publication::{self, Steps};
use crate::remote::{Server, table};

/// How a table is published.
#[derive(Deserialize)]
pub struct Standing {
    /// Changes whenever the publication or the table's place in it does, even for a moment.
    pub membership: String,
    is_whole: bool,
    /// Whether another table has the name that this one was first captured under.
    pub is_displaced: bool,
}

pub fn standing(
    server: &mut Server,
    publication: &str,
    known: &RemoteTable,
) -> Result<Option<Standing>> {
    let has_generated = if server.version >= 18 { "pubgencols = 's'" } else { "true" };
    server.value(&format!(
        "(SELECT json_build_object(
              'membership', p.xmin || '/' || r.oid,
              'is_whole', pubinsert AND pubupdate AND pubdelete AND pubtruncate AND pubviaroot AND {has_generated}
                          AND prqual IS NULL AND prattrs IS NULL,
              'is_displaced', EXISTS (
                  SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                  WHERE nspname = {} AND relname = {} AND relkind IN ('r', 'p') AND c.oid <> prrelid))
          FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid WHERE pubname = {} AND prrelid = {})",
        quote_literal(&known.first_name.schema),
        quote_literal(&known.first_name.name),
        quote_literal(publication),
        known.oid.to_u32(),
    ))
}

/// For each published table that is plain, stands alone and has its identity: its name, and the versions
/// of the catalog rows that [`examine`] depends on.
fn versions(server: &mut Server, publication: &str) -> Result<Vec<(Oid, QualifiedName, String)>> {
    server.value(&format!(
        "ARRAY(SELECT json_build_array(c.oid::int8, json_build_object('schema', nspname, 'name', relname), concat_ws('/', c.xmin,
                   ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0),
                   ARRAY(SELECT xmin FROM pg_index WHERE indrelid = c.oid), ARRAY(SELECT xmin FROM pg_publication_rel WHERE prrelid = c.oid),
                   ARRAY(SELECT xmin FROM pg_publication UNION ALL SELECT xmin FROM pg_publication_namespace)))
               FROM pg_publication p JOIN pg_publication_rel r ON prpubid = p.oid JOIN pg_class c ON c.oid = prrelid
                    JOIN pg_namespace n ON n.oid = relnamespace
               WHERE pubname = {} AND (relkind, relreplident) = ('r', 'f') AND NOT (relispartition OR relhassubclass))",
        quote_literal(publication)
    ))
}

/// What was found to have happened to a table before a position.
struct Marker {
    table: Oid,
    before: Lsn,
    /// `None` once it is in the queue.
    event: Option<Box<Event>>,
    standing: Option<Standing>,
}

/// The findings that are on their way to the change tables.
#[derive(Default)]
pub struct Audit {
    markers: Vec<Marker>,
    /// The version and the membership with which each table was last found in order.
    sound: HashMap<Oid, (String, Option<String>)>,
}

impl Audit {
    /// Examines the set's tables. Returns what the set has to stop for.
    pub fn run(&mut self, set: &ChangeSet, server: &mut Server) -> Result<Option<Error>> {
        let live = HashSet::<_>::from_iter(remote::used_tables(set.id)?);
        let versions = versions(server, set.publication.as_deref().unwrap_or_default())?;
        let mut versions: HashMap<_, _> =
            versions.into_iter().map(|(table, name, version)| (table, (name, version))).collect();
        self.sound.retain(|table, _| live.contains(table));
        for known in remote::tables(set.id)? {
            if self.markers.iter().any(|marker| marker.table == known.oid)
                || !live.contains(&known.oid)
            {
                continue;
            }
            let table = known.oid;
            let version = versions.remove(&table).filter(|(name, _)| *name == known.first_name);
            let state = version.map(|(_, version)| (version, known.membership.clone()));
            if state.is_some() && state.as_ref() == self.sound.get(&table) {
                continue;
            }
            self.sound.remove(&table);
            match examine(set, known, server)? {
                Some(Finding::Obstacle(error)) => return Ok(Some(error)),
                Some(Finding::Marker(event, standing)) => {
                    let before = server.new_position()?;
                    self.markers.push(Marker { table, before, event: Some(event), standing });
                }
                None => self.sound.extend(state.map(|state| (table, state))),
            }
        }
        match xact::attempt(|| super::coverage::follow(set, server)) {
            Err(error) if !error.is_transient() => Ok(Some(error)),
            followed => followed.map(|()| None),
        }
    }

    /// The markers that a stream at `position` has got to. Each comes after all that it stands for.
    pub fn take_due(&mut self, position: Lsn) -> Vec<Event> {
        let due = self.markers.iter_mut().filter(|marker| marker.before <= position);
        due.filter_map(|marker| marker.event.take()).map(|event| *event).collect()
    }

    /// Saves what the markers stood for, once all that were taken have been written. A crash before
    /// this only repeats them.
    pub fn retire(&mut self, set: i32) -> Result<()> {
        // That of a dropped table stays, since the table is still listed while its marker is parked.
        for marker in self
            .markers
            .extract_if(.., |marker| marker.event.is_none() && marker.standing.is_some())
        {
            let Some(Standing { membership, is_displaced, .. }) = marker.standing else { continue };
            xact::run(|| {
                remote::find_table(set, marker.table)?.map_or(Ok(()), |known| {
                    remote::save_table(
                        set,
                        &RemoteTable { membership: Some(membership), is_displaced, ..known },
                    )
                })
            })?;
        }
        Ok(())
    }
}

/// Takes the tables that have gained a virtual column out of the publication, which would fail their
/// updates. Returns whether there were any. Only the extension at the source can refuse such DDL.
pub fn protect_writes(set: &ChangeSet, server: &mut Server) -> Result<bool> {
    if server.version < 18 {
        return Ok(false);
    }
    let harmed: Vec<Oid> = server.value(&format!(
        "ARRAY(SELECT DISTINCT prrelid::int8
               FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid JOIN pg_attribute ON attrelid = prrelid
               WHERE pubname = {} AND attgenerated = 'v' AND NOT attisdropped)",
        quote_literal(set.publication.as_deref().unwrap_or_default())
    ))?;
    for table in &harmed {
        remote::find_table(set.id, *table)?.map(|known| examine(set, known, server)).transpose()?;
    }
    Ok(!harmed.is_empty())
}

enum Finding {
    /// To be delivered. Only then is the table's new standing saved.
    Marker(Box<Event>, Option<Standing>),
    /// The set has to stop.
    Obstacle(Error),
}

/// Also gives new partitions REPLICA IDENTITY FULL, if we may. Their changes are marked till then.
fn examine(
    set: &ChangeSet,
    mut known: RemoteTable,
    server: &mut Server,
) -> Result<Option<Finding>> {
    let publication = set.publication.as_deref().unwrap_or_default();
    let oid = known.oid;
    let marker = |operation, cause: String, standing| {
        let event = Event::new(oid, operation, cause, Contents::Unknown);
        Ok(Some(Finding::Marker(Box::new(event), standing)))
    };
    let Some(table) = table::describe(server, known.oid)? else {
        return marker(Operation::Drop, "the table has been dropped".to_owned(), None);
    };
    let Some(membership) = known.membership.clone() else { return Ok(None) };
    let obstacle = |error| {
        // Once it is gone, a marker stands for what was missed.
        remote::save_table(
            set.id,
            &RemoteTable { membership: Some(String::new()), ..known.clone() },
        )?;
        Ok(Some(Finding::Obstacle(error)))
    };
    if let Err(error) = table.check_complete(&server.label) {
        if table.has_virtual_column() {
            publication::withdraw(server, publication, &table)?;
        }
        return obstacle(error);
    }
    let standing = standing(server, publication, &known)?;
    let Some(standing) = standing.filter(|standing| standing.is_whole) else {
        let (name, quoted) = (&table.name, quote_identifier(publication));
        return obstacle(
            Error::wrong_state(format!("publication {quoted} at {} no longer has all changes of table {name}", server.label)).hint(
                "Put the publication back as it was, with the table in it. If it has been dropped, call cdc_publish.recover_gap instead."
            ),
        );
    };
    let steps = Steps::plan(server, publication, &table)?;
    if !steps.identities.is_empty() && steps.check_allowed(server, &table).is_ok() {
        steps.run(server, publication, &table, None)?;
        known.identities.extend(steps.identities);
        remote::save_table(set.id, &known)?;
    }
    // Rows from when it was deferrable may still be read.
    let was_deferrable = known.has_deferrable_key || table.has_deferrable_key;
    if (&known.key, known.has_deferrable_key) != (&table.key_columns, was_deferrable) {
        (known.key, known.has_deferrable_key) = (table.key_columns.clone(), was_deferrable);
        known.key_since = Some(server.new_position()?.0);
        remote::save_table(set.id, &known)?;
    }
    if known.is_displaced && !standing.is_displaced {
        known.is_displaced = false;
        remote::save_table(set.id, &known)?;
    }
    if standing.membership != membership {
        let cause =
            "changes may be missing, as the table was not published all the time".to_owned();
        marker(Operation::Skip, cause, Some(standing))
    } else if standing.is_displaced && !known.is_displaced {
        marker(
            Operation::Displace,
            format!("another table has taken the name {}", known.first_name),
            Some(standing),
        )
    } else {
        Ok(None)
    }
}
