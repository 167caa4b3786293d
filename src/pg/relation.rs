//! Relations: open ones, and facts about them from the system caches.

use pgrx::pg_sys::{self, Oid};

use super::error::{self, Result};
use super::lock::Mode;
use super::text::{self, QualifiedName};
use super::value::Value;
use super::{datum, ffi, oids};

/// An open relation. Opening takes no lock: the caller holds one, or is decoding.
pub struct Relation {
    pub(super) raw: pg_sys::Relation,
    is_owned: bool,
}

impl Relation {
    pub fn open(oid: Oid) -> Option<Self> {
        // SAFETY: a cache look-up, which pins the entry until it is closed.
        let raw = unsafe { pg_sys::RelationIdGetRelation(oid) };
        (!raw.is_null()).then(|| Self { raw, is_owned: true })
    }

    /// # Safety
    /// Someone else keeps the relation open for as long as the result lives.
    pub(super) unsafe fn borrowed(raw: pg_sys::Relation) -> Self {
        Self { raw, is_owned: false }
    }

    pub(super) fn class(&self) -> &pg_sys::FormData_pg_class {
        // SAFETY: an open relation has its `pg_class` row.
        unsafe { &*(*self.raw).rd_rel }
    }

    pub fn oid(&self) -> Oid {
        self.class().oid
    }

    pub fn owner(&self) -> Oid {
        self.class().relowner
    }

    pub fn is_plain_table(&self) -> bool {
        self.class().relkind as u8 == pg_sys::RELKIND_RELATION
    }

    pub fn is_partitioned(&self) -> bool {
        self.class().relkind as u8 == pg_sys::RELKIND_PARTITIONED_TABLE
    }

    /// Whether it is a foreign table, or has one among its partitions.
    pub fn is_partly_foreign(&self) -> bool {
        // SAFETY: catalog look-ups, which take no lock.
        unsafe {
            let tree = if self.is_partitioned() {
                oids(ffi::find_all_inheritors(self.oid(), 0, std::ptr::null_mut()))
            } else {
                vec![self.oid()]
            };
            tree.into_iter()
                .any(|table| pg_sys::get_rel_relkind(table) as u8 == pg_sys::RELKIND_FOREIGN_TABLE)
        }
    }

    /// Whether `tableoid` and `ctid` tell its rows apart.
    pub fn has_row_addresses(&self) -> bool {
        self.is_plain_table() || self.is_partitioned()
    }

    /// Whether it has `REPLICA IDENTITY FULL`.
    pub fn logs_whole_rows(&self) -> bool {
        self.class().relreplident as u8 == pg_sys::REPLICA_IDENTITY_FULL
    }

    /// The table itself, then the partitioned tables that it is part of.
    pub fn lineage(&self) -> Vec<Oid> {
        let mut lineage = vec![self.oid()];
        if self.class().relispartition {
            // SAFETY: returns a list of OIDs.
            lineage.extend(unsafe { oids(ffi::get_partition_ancestors(self.oid())) });
        }
        lineage
    }

    /// The size of the table's own file and of its TOAST table's, in bytes.
    pub fn size(&self) -> u64 {
        let main_fork = |relation: &Self| {
            // SAFETY: the relation has storage.
            let blocks = unsafe {
                pg_sys::RelationGetNumberOfBlocksInFork(
                    relation.raw,
                    pg_sys::ForkNumber::MAIN_FORKNUM,
                )
            };
            u64::from(blocks) * u64::from(pg_sys::BLCKSZ)
        };
        if !self.is_plain_table() {
            return 0;
        }
        let toast = Some(self.class().reltoastrelid).filter(|oid| *oid != Oid::INVALID);
        main_fork(self) + toast.and_then(Self::open).as_ref().map_or(0, main_fork)
    }

    /// The error that a publication would give an UPDATE or a DELETE.
    pub fn check_publications(&self) -> Result<()> {
        error::catch(|| {
            for command in [pg_sys::CmdType::CMD_UPDATE, pg_sys::CmdType::CMD_DELETE] {
                // SAFETY: the relation is open.
                unsafe { pg_sys::CheckCmdReplicaIdentity(self.raw, command) };
            }
            Ok(())
        })
    }
}

impl Drop for Relation {
    fn drop(&mut self) {
        if self.is_owned && !std::thread::panicking() {
            // SAFETY: pinned in `open`.
            unsafe { pg_sys::RelationClose(self.raw) }
        }
    }
}

fn valid(oid: Oid) -> Option<Oid> {
    (oid != Oid::INVALID).then_some(oid)
}

/// The server's, or one of our extensions'.
pub fn is_system_schema(name: &str) -> bool {
    const OURS: [&str; 17] = [
        "cdc_comparison",
        "cdc_propagation_adm",
        "cdc_streams",
        "cdc_streams_adm",
        "cdc_streams_auth",
        "cdc_streams_messaging",
        "cdc_apply_adm",
        "cdc_rule_adm",
        "cdc_aqadm",
        "cdc_aq",
        "cdc_flashback",
        "cdc_capture_adm",
        "cdc_internal",
        "cdc_publish",
        "cdc_subscribe",
        "cdc_dictionary",
        "cdc_monitor",
    ];
    name.starts_with("pg_") || name == "information_schema" || OURS.contains(&name)
}

pub fn find_schema(name: &str) -> Option<Oid> {
    // SAFETY: a catalog look-up.
    valid(unsafe { pg_sys::get_namespace_oid(text::c_string(name).as_ptr(), true) })
}

/// The schema in which the caller's `CREATE` would put an unqualified name.
pub fn current_schema() -> Option<String> {
    search_path().into_iter().next()
}

/// The schemas of the `search_path` that the caller may use.
pub fn search_path() -> Vec<String> {
    // SAFETY: returns a list of OIDs, which are looked up.
    unsafe {
        oids(pg_sys::fetch_search_path(false))
            .into_iter()
            .filter_map(|schema| text::from_c(pg_sys::get_namespace_name(schema)))
            .collect()
    }
}

pub fn find(schema: Oid, name: &str) -> Option<Oid> {
    // SAFETY: a catalog look-up.
    valid(unsafe { pg_sys::get_relname_relid(text::c_string(name).as_ptr(), schema) })
}

pub fn find_qualified(name: &QualifiedName) -> Option<Oid> {
    find(find_schema(&name.schema)?, &name.name)
}

pub fn schema_of(relation: Oid) -> Option<Oid> {
    // SAFETY: a catalog look-up.
    valid(unsafe { pg_sys::get_rel_namespace(relation) })
}

pub fn name_of(relation: Oid) -> Option<QualifiedName> {
    // SAFETY: catalog look-ups, which return new strings or null.
    unsafe {
        Some(QualifiedName {
            schema: text::from_c(pg_sys::get_namespace_name(schema_of(relation)?))?,
            name: text::from_c(pg_sys::get_rel_name(relation))?,
        })
    }
}

/// The name for a statement or a message.
pub fn display(relation: Oid) -> String {
    name_of(relation).map_or_else(|| relation.to_u32().to_string(), |name| name.to_string())
}

/// The name of a relation's first column.
pub fn first_column(relation: Oid) -> Option<String> {
    // SAFETY: a catalog look-up, which returns a new string or null.
    unsafe { text::from_c(pg_sys::get_attname(relation, 1, true)) }
}

/// Invalid for a column that is missing, or has none.
pub fn collation_of(relation: Oid, column: &str) -> Oid {
    let (mut type_oid, mut collation) = (Oid::INVALID, Oid::INVALID);
    // SAFETY: catalog look-ups, the second for a column that the first has found.
    unsafe {
        let number = pg_sys::get_attnum(relation, text::c_string(column).as_ptr());
        if number > 0 {
            pg_sys::get_atttypetypmodcoll(relation, number, &mut type_oid, &mut 0, &mut collation);
        }
    }
    collation
}

pub fn has_tablespace(name: &str) -> bool {
    // SAFETY: a catalog look-up.
    valid(unsafe { pg_sys::get_tablespace_oid(text::c_string(name).as_ptr(), true) }).is_some()
}

pub fn owner_of(relation: Oid) -> Option<Oid> {
    // SAFETY: the row is read before it is released.
    unsafe {
        let row =
            pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::RELOID as i32, relation.into());
        (!row.is_null()).then(|| {
            let owner = (*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_class>(row)).relowner;
            pg_sys::ReleaseSysCache(row);
            owner
        })
    }
}

/// Locks the table and all its partitions. After an error the caller must raise one.
pub fn lock_tree(table: Oid, mode: Mode) -> Result<()> {
    error::catch(|| {
        super::lock::relation(table, mode);
        // SAFETY: a catalog scan.
        unsafe { ffi::find_all_inheritors(table, mode as i32, std::ptr::null_mut()) };
        Ok(())
    })
}

/// Sets the value that a column has in the table's rows that are older than it.
pub fn set_initial_value(table: Oid, column: &str, value: &str) {
    let array = format!("{{\"{}\"}}", value.replace('\\', "\\\\").replace('"', "\\\""));
    // SAFETY: the array has the one element that the server expects, and the strings are only read.
    unsafe {
        pg_sys::SetAttrMissing(
            table,
            text::c_string(column).as_ptr().cast_mut(),
            text::c_string(&array).as_ptr().cast_mut(),
        );
        pg_sys::CommandCounterIncrement();
    }
}

/// Has every backend told, at commit, that `relation` changed.
pub fn invalidate(relation: Oid) {
    // SAFETY: a missing relation is an ordinary error.
    unsafe {
        pg_sys::CacheInvalidateRelcacheByRelid(relation);
        pg_sys::CommandCounterIncrement();
    }
}

pub fn has_extension(name: &std::ffi::CStr) -> bool {
    // SAFETY: a catalog look-up.
    valid(unsafe { pg_sys::get_extension_oid(name.as_ptr(), true) }).is_some()
}

/// Lowers the upper bound of a range partition on one column to `bound`, of that column's type.
///
/// DETACH and ATTACH would do the same, but scan the partition while they hold their locks. The
/// caller has both tables locked exclusively, and knows that no row reaches `bound`.
pub fn lower_upper_bound(parent: Oid, partition: Oid, bound: Value) {
    let (length, by_value, _) = datum::storage_of(bound.type_oid);
    const CACHE: i32 = pg_sys::SysCacheIdentifier::RELOID as i32;
    let mut column = pg_sys::Anum_pg_class_relpartbound as i32;
    // SAFETY: rewrites one field of the partition's `pg_class` row, as `StorePartitionBound` does.
    unsafe {
        let classes = pg_sys::table_open(pg_sys::RelationRelationId, Mode::RowExclusive as i32);
        let row = pg_sys::SearchSysCacheCopy(CACHE, partition.into(), 0.into(), 0.into(), 0.into());
        let mut is_null = row.is_null();
        let stored =
            (!is_null).then(|| pg_sys::SysCacheGetAttr(CACHE, row, column as i16, &mut is_null));
        if let Some(stored) = stored.filter(|_| !is_null) {
            let bounds: *mut pg_sys::PartitionBoundSpec =
                pg_sys::stringToNode(pg_sys::text_to_cstring(stored.cast_mut_ptr())).cast();
            for upper in super::pointers::<pg_sys::PartitionRangeDatum>((*bounds).upperdatums) {
                (*upper).kind = pg_sys::PartitionRangeDatumKind::PARTITION_RANGE_DATUM_VALUE;
                (*upper).value = pg_sys::makeConst(
                    bound.type_oid,
                    -1,
                    Oid::INVALID,
                    length,
                    bound.datum,
                    false,
                    by_value,
                )
                .cast();
            }
            let mut value = pg_sys::cstring_to_text(pg_sys::nodeToString(bounds.cast())).into();
            let changed = pg_sys::heap_modify_tuple_by_cols(
                row,
                (*classes).rd_att,
                1,
                &raw mut column,
                &raw mut value,
                &raw mut is_null,
            );
            pg_sys::CatalogTupleUpdate(classes, &mut (*changed).t_self, changed);
        }
        pg_sys::table_close(classes, Mode::RowExclusive as i32);
    }
    invalidate(parent);
}

/// Gives a table another owner, without checking anyone's rights.
pub fn set_owner(table: Oid, owner: Oid) {
    // SAFETY: what REASSIGN OWNED calls; it takes the lock itself.
    unsafe {
        pg_sys::ATExecChangeOwner(table, owner, true, Mode::AccessExclusive as i32);
        pg_sys::CommandCounterIncrement();
    }
}
