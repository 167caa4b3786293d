//! Reading a source's tables as they are at one position of its log.

use super::table::Description;
use super::{Link, Server, slots};
use crate::catalog::remote::ChangeSource;
use crate::catalog::sets::ChangeSet;
use crate::pg::{Error, Lsn, Result, SqlState};

/// A connection in a transaction that sees exactly the commits before the position.
pub fn take(source: &ChangeSource, set: &ChangeSet) -> Result<(Server, Lsn)> {
    let mut server = Link::to_primary(source)?.connect()?;
    let name = format!(
        "{}_load{}",
        set.publication.as_deref().unwrap_or_default(),
        server.value::<i32>("pg_backend_pid()")?
    );
    server.run("BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ")?;
    let position = slots::create(&mut server, &name, slots::Kind::ForLoad)?;
    Ok((server, position))
}

/// Locks a table that is to be read.
pub fn hold(server: &mut Server, table: &Description) -> Result<()> {
    // Emptying or rewriting a table hides its rows from older snapshots, and so does detaching.
    let members: Vec<_> =
        table.members.iter().map(|member| member.oid.to_u32().to_string()).collect();
    server.run(&format!("LOCK TABLE {} IN ACCESS SHARE MODE", table.name))?;
    let is_intact = format!(
        "(SELECT bool_and(relkind = 'p' OR relfilenode IS NOT DISTINCT FROM pg_relation_filenode(oid)) FROM pg_class WHERE oid IN ({}))",
        members.join(",")
    );
    if !server.value::<bool>(&is_intact)? {
        return Err(Error::new(
            SqlState::ERRCODE_T_R_SERIALIZATION_FAILURE,
            format!("table {} was rewritten as its load began", table.name),
        ));
    }
    Ok(())
}
