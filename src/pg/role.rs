//! Roles, their rights, and acting as one.

use pgrx::pg_sys::{self, Oid};

use super::error::Result;
use super::{setting, text};

/// The role that `initdb` made, which is always a superuser.
pub const BOOTSTRAP_SUPERUSER: Oid = Oid::from_u32(10);

/// The role that the database's owner is a member of.
pub const DATABASE_OWNER: Oid = Oid::from_u32(6171);
pub const MONITOR: Oid = Oid::from_u32(3373);

pub fn find(name: &str) -> Option<Oid> {
    // SAFETY: a catalog look-up.
    Some(unsafe { pg_sys::get_role_oid(text::c_string(name).as_ptr(), true) })
        .filter(|oid| *oid != Oid::INVALID)
}

pub fn current() -> Oid {
    // SAFETY: reads a variable of the process.
    unsafe { pg_sys::GetUserId() }
}

pub fn session() -> Oid {
    // SAFETY: reads a variable of the process.
    unsafe { pg_sys::GetSessionUserId() }
}

pub fn name(role: Oid) -> String {
    // SAFETY: a catalog look-up.
    unsafe { text::from_c(pg_sys::GetUserNameFromId(role, true)) }
        .unwrap_or_else(|| role.to_u32().to_string())
}

pub fn quoted_name(role: Oid) -> String {
    text::quote_identifier(&name(role))
}

/// Whether the current role has the rights of `role`, as a superuser always has.
pub fn acts_for(role: Oid) -> bool {
    has_rights_of(current(), role)
}

pub fn has_rights_of(member: Oid, role: Oid) -> bool {
    // SAFETY: a catalog look-up.
    unsafe { pg_sys::has_privs_of_role(member, role) }
}

pub fn is_superuser(role: Oid) -> bool {
    // SAFETY: a catalog look-up.
    unsafe { pg_sys::superuser_arg(role) }
}

pub fn may_replicate() -> bool {
    // SAFETY: a catalog look-up.
    is_superuser(current()) || unsafe { pg_sys::has_rolreplication(current()) }
}

/// Runs `work` as `role`, under the restrictions that the server puts on maintenance commands:
/// the code that it reaches cannot change the session or get its role back.
pub fn run_as<T>(role: Oid, work: impl FnOnce() -> Result<T>) -> Result<T> {
    const RESTRICTIONS: u32 = pg_sys::SECURITY_LOCAL_USERID_CHANGE
        | pg_sys::SECURITY_RESTRICTED_OPERATION
        | pg_sys::SECURITY_NOFORCE_RLS;
    let (mut previous, mut context) = (Oid::INVALID, 0);
    // SAFETY: the role is restored below, or by the abort that follows unwinding.
    unsafe {
        pg_sys::GetUserIdAndSecContext(&mut previous, &mut context);
        pg_sys::SetUserIdAndSecContext(role, context | RESTRICTIONS as i32);
    }
    let result = setting::with(&[(c"search_path", "pg_catalog, pg_temp")], work);
    // SAFETY: restores what was read above.
    unsafe { pg_sys::SetUserIdAndSecContext(previous, context) };
    result
}

fn has_table_right(role: Oid, table: Oid, right: u32) -> bool {
    // SAFETY: a catalog look-up.
    unsafe { pg_sys::pg_class_aclcheck(table, role, right as _) == pg_sys::AclResult::ACLCHECK_OK }
}

pub fn may_select(role: Oid, table: Oid) -> bool {
    has_table_right(role, table, pg_sys::ACL_SELECT)
}

pub fn may_add_trigger(role: Oid, table: Oid) -> bool {
    has_table_right(role, table, pg_sys::ACL_TRIGGER)
}

/// Whether a column grant lets `role` read the column. `None` if the column is gone.
pub fn may_select_column(role: Oid, table: Oid, column: i16) -> Option<bool> {
    let mut is_missing = false;
    // SAFETY: a catalog look-up.
    let result = unsafe {
        pg_sys::pg_attribute_aclcheck_ext(
            table,
            column,
            role,
            pg_sys::ACL_SELECT as _,
            &mut is_missing,
        )
    };
    (!is_missing).then_some(result == pg_sys::AclResult::ACLCHECK_OK)
}

/// Whether row security hides rows of `table` from `role`.
pub fn is_filtered(role: Oid, table: Oid) -> bool {
    let (mut user, mut context) = (Oid::INVALID, 0);
    // SAFETY: a catalog look-up, made as if outside `run_as`, which lifts forced row security.
    unsafe {
        pg_sys::GetUserIdAndSecContext(&mut user, &mut context);
        pg_sys::SetUserIdAndSecContext(user, context & !(pg_sys::SECURITY_NOFORCE_RLS as i32));
        let result = pg_sys::check_enable_rls(table, role, true);
        pg_sys::SetUserIdAndSecContext(user, context);
        result == pg_sys::CheckEnableRlsResult::RLS_ENABLED as i32
    }
}

fn has_schema_right(role: Oid, schema: Oid, right: u32) -> bool {
    // SAFETY: a catalog look-up.
    unsafe {
        #[cfg(feature = "pg15")]
        let result = pg_sys::pg_namespace_aclcheck(schema, role, right as _);
        #[cfg(not(feature = "pg15"))]
        let result = pg_sys::object_aclcheck(pg_sys::NamespaceRelationId, schema, role, right as _);
        result == pg_sys::AclResult::ACLCHECK_OK
    }
}

pub fn may_use_schema(role: Oid, schema: Oid) -> bool {
    has_schema_right(role, schema, pg_sys::ACL_USAGE)
}

pub fn may_create_in(role: Oid, schema: Oid) -> bool {
    has_schema_right(role, schema, pg_sys::ACL_CREATE)
}

pub fn owns_type(type_oid: Oid) -> bool {
    // SAFETY: a catalog look-up.
    unsafe {
        #[cfg(feature = "pg15")]
        return pg_sys::pg_type_ownercheck(type_oid, current());
        #[cfg(not(feature = "pg15"))]
        return pg_sys::object_ownercheck(pg_sys::TypeRelationId, type_oid, current());
    }
}
