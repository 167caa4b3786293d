//! The declared input parameters of our functions, read once in a process.

use std::collections::BTreeMap;
use std::rc::Rc;

use pgrx::pg_sys::{self, Oid};

use super::{Local, text};

type Inputs = Rc<[(Rc<str>, Oid)]>;
/// Tells one version of a row of `pg_proc` from another, as in PL/pgSQL's cache: its xmin and place.
type Version = (u32, u16, u16, u16);

static KNOWN: Local<BTreeMap<u32, (Version, Inputs)>> = Local::new(BTreeMap::new());

/// The names and types.
///
/// # Safety
/// The function exists.
pub(super) unsafe fn inputs(function: Oid) -> Inputs {
    // SAFETY: the row is read before it is released.
    unsafe {
        let row =
            pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::PROCOID as i32, function.into());
        let (xmin, place) = ((*(*row).t_data).t_choice.t_heap.t_xmin, (*row).t_self);
        let version = (xmin.into(), place.ip_blkid.bi_hi, place.ip_blkid.bi_lo, place.ip_posid);
        let inputs = match KNOWN.with(|all| all.get(&function.to_u32()).cloned()) {
            Some((known, inputs)) if known == version => inputs,
            _ => {
                let inputs = read(row);
                KNOWN.with(|all| all.insert(function.to_u32(), (version, inputs.clone())));
                inputs
            }
        };
        pg_sys::ReleaseSysCache(row);
        inputs
    }
}

/// # Safety
/// `row` is of `pg_proc`.
unsafe fn read(row: pg_sys::HeapTuple) -> Inputs {
    let (mut types, mut names, mut modes) = Default::default();
    // SAFETY: each array is null or has an entry for every parameter.
    unsafe {
        let count = pg_sys::get_func_arg_info(row, &mut types, &mut names, &mut modes) as usize;
        let is_input =
            |index: &usize| modes.is_null() || !b"ot".contains(&(*modes.add(*index) as u8));
        let declared = (0..count).filter(is_input).filter(|_| !names.is_null());
        let name = |index| text::from_c(*names.add(index)).unwrap_or_default().into();
        declared.map(|index| (name(index), *types.add(index))).collect()
    }
}
