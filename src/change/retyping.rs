//! What a change of type does to values.

use crate::pg::Oid;
use crate::pg::types::{self, Type};

const MODIFIER_BASE: i32 = 4;
const STRING: u8 = b'S';
const DATE_OR_TIME: u8 = b'D';

/// Pairs of types in which every value of the first is one of the second.
const EXACT: [(Oid, Oid); 5] = [
    (types::FLOAT4OID, types::FLOAT8OID),
    (types::INT2OID, types::FLOAT4OID),
    (types::INT2OID, types::FLOAT8OID),
    (types::INT4OID, types::FLOAT8OID),
    (types::DATEOID, types::TIMESTAMPOID),
];

/// How many digits an exact number can have before and after the point.
#[derive(Clone, Copy)]
struct Digits {
    whole: i32,
    fraction: i32,
}

fn digits(of: Type) -> Option<Digits> {
    let whole = |whole| Some(Digits { whole, fraction: 0 });
    match of.oid {
        types::INT2OID => whole(5),
        types::INT4OID => whole(10),
        types::INT8OID => whole(19),
        types::NUMERICOID if of.modifier < MODIFIER_BASE => {
            Some(Digits { whole: i32::MAX, fraction: i32::MAX })
        }
        types::NUMERICOID => {
            // The precision, and then a signed scale of 11 bits.
            let packed = of.modifier - MODIFIER_BASE;
            let fraction = ((packed & 0x7ff) ^ 1024) - 1024;
            Some(Digits { whole: (packed >> 16) - fraction, fraction })
        }
        _ => None,
    }
}

fn is_string(of: Type) -> bool {
    [types::TEXTOID, types::VARCHAROID].contains(&of.oid)
}

/// Whether `wide`, of the same family as `narrow`, allows at least its length or precision.
fn is_no_shorter(wide: Type, narrow: Type) -> bool {
    const MOST_TIME_PRECISION: i32 = 6;
    let is_time = wide.category() == DATE_OR_TIME;
    let counts_up =
        is_time || is_string(wide) || [types::BPCHAROID, types::VARBITOID].contains(&wide.oid);
    wide.modifier < 0
        || is_time && wide.modifier >= MOST_TIME_PRECISION
        || counts_up && (0..=wide.modifier).contains(&narrow.modifier)
}

/// Whether a column of type `wide` can have every value of type `narrow`, whole.
pub fn holds(wide: Type, narrow: Type) -> bool {
    match (digits(wide), digits(narrow)) {
        _ if wide == narrow => true,
        // An integer type does not reach the end of its last digit, and has no NaN.
        (Some(_), Some(_)) if wide.oid != types::NUMERICOID && narrow.oid == types::NUMERICOID => {
            false
        }
        (Some(wide), Some(narrow)) => {
            wide.whole >= narrow.whole && wide.fraction >= narrow.fraction
        }
        _ if wide.oid == narrow.oid || is_string(wide) && is_string(narrow) => {
            is_no_shorter(wide, narrow)
        }
        _ if EXACT.contains(&(narrow.oid, wide.oid)) => true,
        // Anything has a text form.
        _ => is_string(wide) && wide.modifier < 0,
    }
}

/// Whether a column should leave `current` for `new`. Text holds anything, but only as a last resort.
pub fn is_outgrown(current: Type, new: Type) -> bool {
    !holds(current, new) || is_string(current) && new.category() != STRING
}

/// Whether the server's own conversion leaves each value equal to what it was, or else fails.
pub fn keeps_values(from: Type, to: Type) -> bool {
    // The text of other types depends on the session's settings.
    let has_one_text = || {
        b"BES".contains(&from.category())
            || digits(from).is_some()
            || [types::UUIDOID, types::JSONOID, types::JSONBOID].contains(&from.oid)
    };
    match (digits(from), digits(to)) {
        _ if from == to => true,
        _ if !from.exists() || !to.exists() => false,
        (Some(from), Some(to)) => to.fraction >= from.fraction,
        _ => holds(to, from) && (!is_string(to) || has_one_text()),
    }
}

/// Whether a string keeps its meaning or else fails to convert. It may lose blanks or leading zeros.
pub fn only_rereads(from: Type, to: Type, is_cast: bool) -> bool {
    let rounds = [types::FLOAT4OID, types::FLOAT8OID, types::DATEOID].contains(&to.oid);
    from.category() == STRING
        && match to.category() {
            // A cast cuts a long value, where the assignment refuses it.
            STRING => !is_cast && (is_string(to) || to.oid == types::BPCHAROID),
            _ => to.modifier < 0 && !rounds,
        }
}

/// Whether converting between the two depends on the time zone.
pub fn needs_time_zone(from: Type, to: Type) -> bool {
    let is_zoned = |one: Type| [types::TIMESTAMPTZOID, types::TIMETZOID].contains(&one.oid);
    from.oid != to.oid && (is_zoned(from) || is_zoned(to)) && from.category() == to.category()
}

/// The types to try, best first, for a column of type `current` whose source now has type `new`.
/// Text, which always does, is not among them.
pub fn candidates(current: Type, new: Type) -> Vec<Type> {
    let widest = digits(current).map(|_| Type::plain(types::NUMERICOID));
    // With a modifier that does not hold the old values, they could be rounded or cut.
    let exact = Some(new).filter(|new| new.oid != current.oid || holds(*new, current));
    let mut all: Vec<_> = exact.into_iter().chain([Type::plain(new.oid)]).chain(widest).collect();
    all.dedup();
    all.retain(|candidate| holds(*candidate, new) && *candidate != current);
    all
}
