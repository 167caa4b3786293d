//! Deferrable unique and exclusion constraints. Their checks are triggers, which do not fire under
//! `session_replication_role = replica`.

use std::ptr::null_mut;

use pgrx::pg_sys::{self, Datum, Oid};

use super::datum::FromSql;
use super::error::{Error, Result};
use super::relation::Relation;
use super::trigger::triggers;
use super::{memory, role};

/// A `ctid`.
#[derive(Clone, Copy)]
pub struct RowAddress(pg_sys::ItemPointerData);

impl FromSql for RowAddress {
    unsafe fn from_sql(datum: Option<Datum>, type_oid: Oid) -> Result<Self> {
        let datum = datum
            .filter(|_| type_oid == pg_sys::TIDOID)
            .ok_or_else(|| Error::internal("expected a ctid"))?;
        // SAFETY: a value of this type points to one.
        Ok(Self(unsafe { *datum.cast_mut_ptr() }))
    }
}

pub fn are_checks_off() -> bool {
    // SAFETY: reads a setting of the process.
    unsafe { pg_sys::SessionReplicationRole == pg_sys::SESSION_REPLICATION_ROLE_REPLICA as i32 }
}

impl Relation {
    fn key_checks(&self) -> impl Iterator<Item = &pg_sys::Trigger> {
        // SAFETY: the relation is open.
        let all = unsafe { triggers((*self.raw).trigdesc) };
        all.iter().filter(|trigger| {
            trigger.tgisinternal && trigger.tgfoid.to_u32() == pg_sys::F_UNIQUE_KEY_RECHECK
        })
    }

    pub fn has_deferrable_keys(&self) -> bool {
        self.key_checks().next().is_some()
    }

    /// Raises the server's error if a row that this transaction has written is in conflict.
    pub fn check_deferrable_keys(&self, row: RowAddress) -> Result<()> {
        // Opening an index may have the table's triggers read anew.
        let checks: Vec<_> = self.key_checks().filter(|_| self.is_plain_table()).copied().collect();
        for mut trigger in checks {
            // SAFETY: the call of an AFTER INSERT trigger, which reads only these fields and the row's address.
            let check = || unsafe {
                let slot = pg_sys::table_slot_create(self.raw, null_mut());
                (*slot).tts_tid = row.0;
                let mut data = pg_sys::TriggerData {
                    type_: pg_sys::NodeTag::T_TriggerData,
                    tg_event: pg_sys::TRIGGER_EVENT_INSERT
                        | pg_sys::TRIGGER_EVENT_ROW
                        | pg_sys::TRIGGER_EVENT_AFTER,
                    tg_relation: self.raw,
                    tg_trigger: &raw mut trigger,
                    tg_trigslot: slot,
                    ..Default::default()
                };
                pg_sys::unique_key_recheck(&mut pg_sys::FunctionCallInfoBaseData {
                    context: (&raw mut data).cast(),
                    ..Default::default()
                });
                pg_sys::ExecDropSingleTupleTableSlot(slot);
                Ok(())
            };
            role::run_as(self.owner(), || memory::briefly(check))?;
        }
        Ok(())
    }
}
