//! Data types.

use pgrx::pg_sys::{self, Oid};
use serde::{Deserialize, Serialize};

use super::error::{self, Result};
use super::text;

pub use pg_sys::{
    BOOLOID, BPCHAROID, BYTEAOID, DATEOID, FLOAT4OID, FLOAT8OID, INT2OID, INT4OID, INT8OID,
    JSONBOID, JSONOID, NUMERICOID, TEXTOID, TIMESTAMPOID, TIMESTAMPTZOID, TIMETZOID, UUIDOID,
    VARBITOID, VARCHAROID, XMLOID,
};

/// A type with its modifier, such as a length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Type {
    pub oid: Oid,
    pub modifier: i32,
}

/// A field of a composite type, at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    relation: Oid,
    number: i16,
    type_oid: Oid,
}

impl Field {
    /// The server lets a field change its type while no table has a column of the composite.
    pub fn has_changed_type(self) -> bool {
        // SAFETY: a catalog look-up, which gives zero for a field that has been dropped.
        ![Oid::INVALID, self.type_oid]
            .contains(&unsafe { pg_sys::get_atttype(self.relation, self.number) })
    }
}

impl Type {
    pub const fn plain(oid: Oid) -> Self {
        Self { oid, modifier: -1 }
    }

    /// Whether `to_jsonb` takes every value, and runs only the server's code. It would call a cast
    /// that a type's owner has made, and `json` allows what `jsonb` does not.
    pub fn suits_jsonb(self) -> bool {
        self.oid.to_u32() < pg_sys::FirstNormalObjectId
            && ![JSONOID, pg_sys::JSONARRAYOID].contains(&self.oid)
    }

    /// Reads a type's name as a statement would. After an error the caller must raise one.
    pub fn parse(name: &str) -> Result<Self> {
        error::catch(|| {
            let mut parsed = Self::plain(Oid::INVALID);
            let name = text::c_string(name);
            // SAFETY: a catalog look-up. The last argument's default has it raise its errors.
            unsafe {
                pg_sys::parseTypeString(
                    name.as_ptr(),
                    &mut parsed.oid,
                    &mut parsed.modifier,
                    Default::default(),
                )
            };
            Ok(parsed)
        })
    }

    /// The type itself, or what a domain rests on.
    pub fn base(mut self) -> Self {
        // SAFETY: a catalog look-up.
        self.oid = unsafe { pg_sys::getBaseTypeAndTypmod(self.oid, &mut self.modifier) };
        self
    }

    pub fn without_modifier(self) -> Self {
        Self::plain(self.oid)
    }

    pub fn exists(self) -> bool {
        // SAFETY: a catalog look-up, which gives zero for a missing type.
        unsafe { pg_sys::get_typtype(self.oid) != 0 }
    }

    /// The fields of the composite types that its values are made of.
    pub fn makeup(self) -> Vec<Field> {
        let mut fields = Vec::new();
        let mut pending = vec![self.oid];
        while let Some(oid) = pending.pop() {
            if oid == Oid::INVALID || Self::plain(oid).is_built_in() {
                continue;
            }
            // SAFETY: catalog look-ups, which give zero where a type is not of their kind.
            unsafe {
                let oid = pg_sys::getBaseType(oid);
                pending.extend([
                    pg_sys::get_element_type(oid),
                    pg_sys::get_range_subtype(oid),
                    pg_sys::get_multirange_range(oid),
                ]);
                let relation = pg_sys::get_typ_typrelid(oid);
                for number in (1..).take_while(|number| {
                    relation != Oid::INVALID
                        && !pg_sys::get_attname(relation, *number, true).is_null()
                }) {
                    let type_oid = pg_sys::get_atttype(relation, number);
                    fields.push(Field { relation, number, type_oid });
                    pending.push(type_oid);
                }
            }
        }
        fields
    }

    /// Whether two of its values are equal only if their bytes are. This may say no where it is so.
    pub fn has_exact_equality(self, collation: Oid) -> bool {
        [INT2OID, INT4OID, INT8OID, UUIDOID, DATEOID, TIMESTAMPOID, TIMESTAMPTZOID, BYTEAOID, TEXTOID, VARCHAROID].contains(&self.oid)
            // SAFETY: a catalog look-up.
            && (collation == Oid::INVALID || unsafe { pg_sys::get_collation_isdeterministic(collation) })
    }

    /// The equality operator of its default operator class, as SQL for any `search_path`.
    pub fn equality(self) -> String {
        // SAFETY: catalog look-ups. The names are copied before the row is released.
        unsafe {
            let operator =
                (*pg_sys::lookup_type_cache(self.oid, pg_sys::TYPECACHE_EQ_OPR as i32)).eq_opr;
            let found = pg_sys::SearchSysCache1(
                pg_sys::SysCacheIdentifier::OPEROID as i32,
                operator.into(),
            );
            if found.is_null() {
                return "=".to_owned();
            }
            let row = &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_operator>(found);
            let schema =
                text::from_c(pg_sys::get_namespace_name(row.oprnamespace)).unwrap_or_default();
            let name = text::from_c(row.oprname.data.as_ptr()).unwrap_or_default();
            pg_sys::ReleaseSysCache(found);
            format!("OPERATOR({}.{name})", text::quote_identifier(&schema))
        }
    }

    /// Only built-in types keep their OIDs.
    pub fn may_be_restored_as(self, restored: Self) -> bool {
        self == restored || !self.is_built_in() && !restored.is_built_in()
    }

    pub fn is_built_in(self) -> bool {
        self.oid.to_u32() < pg_sys::FirstGenbkiObjectId
    }

    /// Whether it is a base type or an enum, or an array of one.
    pub fn is_atomic(self) -> bool {
        // SAFETY: catalog look-ups, which give zero for a missing type.
        let kind = unsafe {
            let element = pg_sys::get_element_type(self.oid);
            pg_sys::get_typtype(if element == Oid::INVALID { self.oid } else { element })
        };
        [b'b', b'e'].contains(&(kind as u8))
    }

    /// The letter in `pg_type.typcategory`.
    pub fn category(self) -> u8 {
        let (mut category, mut is_preferred) = (0, false);
        // SAFETY: a catalog look-up.
        unsafe { pg_sys::get_type_category_preferred(self.oid, &mut category, &mut is_preferred) };
        category as u8
    }
}

/// As SQL that means the same under any `search_path`.
impl std::fmt::Display for Type {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let flags = pg_sys::FORMAT_TYPE_TYPEMOD_GIVEN
            | pg_sys::FORMAT_TYPE_ALLOW_INVALID
            | if self.is_built_in() { 0 } else { pg_sys::FORMAT_TYPE_FORCE_QUALIFY };
        // SAFETY: a catalog look-up, which returns a new string.
        let name = unsafe {
            text::from_c(pg_sys::format_type_extended(self.oid, self.modifier, flags as u16))
        };
        f.write_str(&name.unwrap_or_default())
    }
}

/// ` COLLATE name`, or nothing for no collation and for the default one.
pub fn collate_clause(collation: Oid) -> String {
    if [Oid::INVALID, pg_sys::DEFAULT_COLLATION_OID].contains(&collation) {
        return String::new();
    }
    // SAFETY: the output function of `regcollation` takes any OID.
    let name = super::role::run_as(super::role::current(), || unsafe {
        Ok(super::datum::output(collation.into(), pg_sys::REGCOLLATIONOID))
    });
    name.map(|name| format!(" COLLATE {name}")).unwrap_or_default()
}

pub fn find(schema: &str, name: &str) -> Option<Oid> {
    let (schema, name) = (super::relation::find_schema(schema)?, text::c_string(name));
    let cache = pg_sys::SysCacheIdentifier::TYPENAMENSP as i32;
    // SAFETY: a catalog look-up.
    let oid = unsafe {
        pg_sys::GetSysCacheOid(
            cache,
            pg_sys::Anum_pg_type_oid as i16,
            name.as_ptr().into(),
            schema.into(),
            0.into(),
            0.into(),
        )
    };
    (oid != Oid::INVALID).then_some(oid)
}

/// The name of a type that has the same OID on every server.
pub fn built_in_name(oid: Oid) -> Option<text::QualifiedName> {
    // SAFETY: the row is read before it is released.
    unsafe {
        let row = pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::TYPEOID as i32, oid.into());
        (!row.is_null()).then(|| {
            let name = text::from_name(
                &(*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_type>(row)).typname,
            );
            pg_sys::ReleaseSysCache(row);
            text::QualifiedName { schema: "pg_catalog".to_owned(), name }
        })
    }
}
