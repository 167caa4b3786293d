//! What code that handles values of any type asks about the type.

use pgrx::pg_sys::{self, Oid};

use super::types::Type;

impl Type {
    /// The type of an array's elements.
    pub fn element(self) -> Option<Self> {
        // SAFETY: a catalog look-up, which gives zero for any other type.
        valid(unsafe { pg_sys::get_element_type(self.oid) })
    }

    /// The type of arrays of it.
    pub fn array(self) -> Option<Self> {
        // SAFETY: a catalog look-up, which gives zero if there is none.
        valid(unsafe { pg_sys::get_array_type(self.oid) })
    }

    /// Such as `record`, whose name does not tell how to read its values.
    pub fn is_pseudo(self) -> bool {
        // SAFETY: a catalog look-up.
        unsafe { pg_sys::get_typtype(self.oid) as u8 == b'p' }
    }

    pub fn is_collatable(self) -> bool {
        // SAFETY: a catalog look-up.
        unsafe { pg_sys::type_is_collatable(self.oid) }
    }

    pub fn has_assignment_cast(self, to: Self) -> bool {
        // SAFETY: catalog look-ups, for one pair of types.
        unsafe {
            pg_sys::can_coerce_type(
                1,
                &self.oid,
                &to.oid,
                pg_sys::CoercionContext::COERCION_ASSIGNMENT,
            )
        }
    }

    pub fn has_equality_operator(self) -> bool {
        // SAFETY: the entry lasts as long as the process.
        unsafe {
            let entry = pg_sys::lookup_type_cache(self.oid, pg_sys::TYPECACHE_EQ_OPR as i32);
            (*entry).eq_opr != Oid::INVALID
        }
    }
}

fn valid(oid: Oid) -> Option<Type> {
    (oid != Oid::INVALID).then_some(Type::plain(oid))
}
