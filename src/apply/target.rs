//! The table that a record names, and the rights with which it is changed.

use crate::change::lcr::{AnyData, Header};
use crate::pg::lock::{self, Mode};
use crate::pg::relation::{self, Relation};
use crate::pg::role::{self, Right};
use crate::pg::text::QualifiedName;
use crate::pg::{Error, Local, Oid, Result, SqlState};

/// Whether this is a capture's worker. Another server could refuse its commit, and so stop them all.
pub static IS_SHARING: Local<bool> = Local::new(false);

pub fn name_in(header: &Header) -> QualifiedName {
    QualifiedName {
        schema: header.object_owner.clone().unwrap_or_default(),
        name: header.object_name.clone().unwrap_or_default(),
    }
}

/// For a statement on a part of a table, such as an index, that table.
pub fn table_of(data: &AnyData) -> QualifiedName {
    let base = match data {
        AnyData::Ddl(lcr) => lcr.base_table_owner.clone().zip(lcr.base_table_name.clone()),
        _ => None,
    };
    base.map_or_else(
        || name_in(data.header().unwrap_or(&Header::default())),
        |(schema, name)| QualifiedName { schema, name },
    )
}

/// Locks it for writing.
pub fn open(name: &QualifiedName) -> Result<Relation> {
    let missing = || {
        Error::new(SqlState::ERRCODE_UNDEFINED_TABLE, format!("table {name} does not exist"))
            .oracle(942)
            .hint("Create it, or have a transformation or a handler give the record another name.")
    };
    if relation::is_system_schema(&name.schema) {
        return Err(Error::denied(format!(
            "a record cannot be applied to {name}, which is in a system schema"
        ))
        .hint("Name one of the application's tables."));
    }
    loop {
        let table = relation::find_qualified(name).ok_or_else(missing)?;
        lock::relation(table, Mode::RowExclusive);
        if relation::find_qualified(name) == Some(table) {
            let table = Relation::open(table).ok_or_else(missing)?;
            if IS_SHARING.get() && table.is_partly_foreign() {
                let message = format!("foreign table {name} needs the apply's own worker");
                return Err(Error::new(SqlState::ERRCODE_OBJECT_IN_USE, message));
            }
            return Ok(table);
        }
    }
}

/// Whether `user` may run the command on all of the table.
pub fn may_change(user: Oid, table: &Relation, command: &str) -> bool {
    let rights: &[Right] = match command {
        "INSERT" => &[Right::Insert],
        "UPDATE" => &[Right::Select, Right::Update],
        "DELETE" => &[Right::Select, Right::Delete],
        _ => &[Right::Truncate],
    };
    relation::schema_of(table.oid()).is_some_and(|schema| role::may_use_schema(user, schema))
        && rights.iter().all(|right| role::has(user, table.oid(), *right))
}

/// The role that an apply changes the table as. Its owner's triggers and expressions must not get
/// rights that the owner lacks.
pub fn writer(user: Oid, table: &Relation, command: &str) -> Result<Oid> {
    if role::has_rights_of(table.owner(), user) {
        return Ok(user);
    }
    let (name, user_name) = (|| relation::display(table.oid()), || role::quoted_name(user));
    if !may_change(user, table, command) {
        let (name, user_name) = (name(), user_name());
        return Err(Error::denied(format!("permission denied for table {name}")).oracle(1031).hint(format!(
            "Have its owner run: GRANT SELECT, INSERT, UPDATE, DELETE, TRUNCATE ON {name} TO {user_name};"
        )));
    }
    // The owner would reach other tables through a view, and other servers with their own mapping.
    if !role::has_rights_of(user, table.owner())
        && (!table.has_row_addresses() || table.is_partly_foreign())
    {
        return Err(Error::denied(format!(
            "role {} cannot apply to {}, which is another role's view or foreign table",
            user_name(),
            name()
        ))
        .oracle(1031)
        .hint("Give it to the apply user, or apply as a member of its owner."));
    }
    match role::is_filtered(user, table.oid()) {
        false => Ok(table.owner()),
        true => Err(Error::denied(format!(
            "row security on table {} applies to role {}",
            name(),
            user_name()
        ))
        .hint("Apply as the table's owner, or as a role with BYPASSRLS.")),
    }
}
