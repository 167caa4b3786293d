//! The statements that need a database to themselves, and the workers that are in their way.

use std::ffi::{CStr, c_char};

use pgrx::pg_sys::{self, NodeTag, Oid, SysCacheIdentifier};

use super::error::{Result, boundary};
use super::lock::{self, Mode};
use super::{Local, pointers, process, role, text};

/// A database that the running statement has locked, and that nobody can connect to meanwhile.
pub struct Claim {
    pub database: Oid,
    pub name: String,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Drop,
    Rename,
    /// To another tablespace.
    Move,
    Copy,
}

type Handler = fn(&Claim) -> Result<()>;

static HANDLER: Local<Option<Handler>> = Local::new(None);

/// Has `handler` run before a statement drops, renames, moves or copies a database, if its caller
/// has the rights for that.
pub fn on_claim(handler: Handler) {
    HANDLER.replace(Some(handler));
}

/// Whether a process that connected now would have to wait. Needs a transaction.
pub fn is_claimed(database: Oid) -> bool {
    !lock::try_database(database, Mode::RowExclusive)
}

/// What a statement asks for.
struct Request<'a> {
    database: &'a CStr,
    purpose: Purpose,
    /// Where a move goes.
    tablespace: Option<&'a CStr>,
}

/// # Safety
/// `statement` is the utility statement about to run, and the caller owns nothing.
pub(super) unsafe fn before_utility(statement: *mut pg_sys::Node, is_top_level: bool) {
    // SAFETY: the statement outlives the call, and the rest reads the state of the process.
    unsafe {
        let Some((request, handler)) = parse(statement).zip(HANDLER.get()) else { return };
        boundary(|| {
            let is_refused = pg_sys::XactReadOnly
                || request.purpose != Purpose::Rename && pg_sys::IsInTransactionBlock(is_top_level);
            if is_refused { Ok(()) } else { claim(&request).as_ref().map_or(Ok(()), handler) }
        });
    }
}

/// `None` for a statement that needs no database to itself. Raises no error.
unsafe fn parse<'a>(statement: *mut pg_sys::Node) -> Option<Request<'a>> {
    // SAFETY: tags are checked, and each of these statements has its names.
    unsafe {
        let name = |name: *mut c_char| CStr::from_ptr(name);
        let option = |options, wanted: &CStr| {
            let all = pointers::<pg_sys::DefElem>(options);
            let value = (*all.into_iter().find(|option| name((**option).defname) == wanted)?).arg;
            pgrx::is_a(value, NodeTag::T_String)
                .then(|| name((*value.cast::<pg_sys::String>()).sval))
        };
        let (database, purpose, tablespace) = match statement.as_ref()?.type_ {
            NodeTag::T_DropdbStmt => {
                (name((*statement.cast::<pg_sys::DropdbStmt>()).dbname), Purpose::Drop, None)
            }
            NodeTag::T_RenameStmt => {
                let rename = &*statement.cast::<pg_sys::RenameStmt>();
                let is_of_database = rename.renameType == pg_sys::ObjectType::OBJECT_DATABASE;
                (is_of_database.then(|| name(rename.subname))?, Purpose::Rename, None)
            }
            NodeTag::T_AlterDatabaseStmt => {
                let alter = &*statement.cast::<pg_sys::AlterDatabaseStmt>();
                (name(alter.dbname), Purpose::Move, Some(option(alter.options, c"tablespace")?))
            }
            NodeTag::T_CreatedbStmt => {
                let options = (*statement.cast::<pg_sys::CreatedbStmt>()).options;
                (option(options, c"template").unwrap_or(c"template1"), Purpose::Copy, None)
            }
            _ => return None,
        };
        Some(Request { database, purpose, tablespace })
    }
}

/// Takes the lock that the statement is going to take, unless the server is going to refuse it.
fn claim(request: &Request) -> Option<Claim> {
    let Request { database: name, purpose, .. } = *request;
    let find = || {
        // SAFETY: a catalog look-up.
        let database = unsafe { pg_sys::get_database_oid(name.as_ptr(), true) };
        is_allowed(database, request).then_some(database)
    };
    let mode = if purpose == Purpose::Copy { Mode::Share } else { Mode::AccessExclusive };
    loop {
        let database = find()?;
        lock::database(database, mode);
        // The name or the owner may have changed while we waited.
        if find() == Some(database) {
            let name = text::from_server(name.to_bytes());
            return Some(Claim { database, name, purpose });
        }
        lock::release_database(database, mode);
    }
}

/// The checks of `dbcommands.c`.
fn is_allowed(database: Oid, request: &Request) -> bool {
    // SAFETY: the cache holds rows of this type.
    let found = unsafe {
        read_cached(
            SysCacheIdentifier::DATABASEOID,
            database,
            |row: &pg_sys::FormData_pg_database| (row.datdba, row.datistemplate),
        )
    };
    let Some((owner, is_template)) = found else { return false };
    match request.purpose {
        Purpose::Copy => may_create_databases() && (is_template || role::acts_for(owner)),
        _ if database == process::database() || !role::acts_for(owner) => false,
        Purpose::Drop => !is_template,
        Purpose::Rename => may_create_databases(),
        Purpose::Move => request.tablespace.is_some_and(may_create_in),
    }
}

fn may_create_databases() -> bool {
    let read = |row: &pg_sys::FormData_pg_authid| row.rolsuper || row.rolcreatedb;
    // SAFETY: the cache holds rows of this type.
    unsafe { read_cached(SysCacheIdentifier::AUTHOID, role::current(), read) }.unwrap_or(false)
}

fn may_create_in(tablespace: &CStr) -> bool {
    // SAFETY: catalog look-ups.
    unsafe {
        let tablespace = pg_sys::get_tablespace_oid(tablespace.as_ptr(), true);
        if tablespace == Oid::INVALID {
            return false;
        }
        let (role, right) = (role::current(), pg_sys::ACL_CREATE as _);
        #[cfg(feature = "pg15")]
        let result = pg_sys::pg_tablespace_aclcheck(tablespace, role, right);
        #[cfg(not(feature = "pg15"))]
        let result = pg_sys::object_aclcheck(pg_sys::TableSpaceRelationId, tablespace, role, right);
        result == pg_sys::AclResult::ACLCHECK_OK
    }
}

/// # Safety
/// `cache` is keyed by OID, and `Row` is the fixed part of its rows.
unsafe fn read_cached<Row, T>(
    cache: SysCacheIdentifier::Type,
    key: Oid,
    read: impl FnOnce(&Row) -> T,
) -> Option<T> {
    // SAFETY: the row is read before it is released.
    unsafe {
        let tuple = pg_sys::SearchSysCache1(cache as i32, key.into());
        (!tuple.is_null()).then(|| {
            let value = read(&*pg_sys::heap_tuple_get_struct::<Row>(tuple));
            pg_sys::ReleaseSysCache(tuple);
            value
        })
    }
}

pub fn current_name() -> String {
    // SAFETY: a catalog look-up, which returns a new string.
    unsafe { text::from_c(pg_sys::get_database_name(pg_sys::MyDatabaseId)) }.unwrap_or_default()
}
