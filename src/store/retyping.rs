//! What a change of type does to values.

use crate::pg::types::{self, Type};

const MODIFIER_BASE: i32 = 4;

/// The digits before and after the point. `None` where they have no limit.
fn digits(of: Type) -> Option<Option<(i32, i32)>> {
    match of.oid {
        types::INT2OID => Some(Some((5, 0))),
        types::INT4OID => Some(Some((10, 0))),
        types::INT8OID => Some(Some((19, 0))),
        types::NUMERICOID => Some((of.modifier >= MODIFIER_BASE).then(|| {
            let packed = of.modifier - MODIFIER_BASE;
            let scale = ((packed & 0x7ff) ^ 1024) - 1024;
            ((packed >> 16) - scale, scale)
        })),
        _ => None,
    }
}

fn is_string(of: Type) -> bool {
    [types::TEXTOID, types::VARCHAROID].contains(&of.oid)
}

/// Whether the server's own conversion leaves each value equal to what it was, or else fails.
pub fn keeps_values(from: Type, to: Type) -> bool {
    let is_no_shorter = to.modifier < 0 || (0..=to.modifier).contains(&from.modifier);
    match (digits(from), digits(to)) {
        _ if from == to => true,
        (Some(_), Some(None)) => true,
        (Some(Some((_, from_scale))), Some(Some((_, to_scale)))) => to_scale >= from_scale,
        (Some(None), Some(Some(_))) => false,
        // A shorter string type cuts trailing blanks, and a coarser time type rounds.
        _ if is_string(from) && is_string(to) => is_no_shorter,
        _ if from.oid == to.oid => {
            is_no_shorter
                && (to.modifier < 0 || from.category() == b'D' || from.oid == types::BPCHAROID)
        }
        _ => false,
    }
}
