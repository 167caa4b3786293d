//! Whether a window can bring a target in step with its source.

use super::columns::LOST_VALUE;
use super::field::Initial;
use super::statement::{ADDS, changes};
use super::target::{Standing, Target};
use super::{key, query};
use crate::catalog::merges::{self, Break};
use crate::catalog::subscriptions::Subscription;
use crate::pg::text::quote_list;
use crate::pg::{Error, Result};
use crate::store::rows::{self, Range};

pub const BROKEN_KEY: &str = "Its source's rows have not always obeyed the key.";

pub fn error(target: &Target, cause: &str) -> Error {
    Error::wrong_state(format!("the window cannot bring {} in step with its source", target.name()))
        .detail(cause)
        .hint("Pass reseed => 'Y', which copies the source again, or leaves the table as it is if the source has been dropped.")
}

/// The truncations and loads in the range.
pub fn resets(target: &Target, range: Range) -> Result<Vec<Break>> {
    let all = merges::breaks(target.table.id, range.after, range.through)?;
    Ok(all.into_iter().filter(|one| one.loss.is_none()).collect())
}

/// Whether the source is dropped between the target's position and `through`.
pub fn is_dropped_by(target: &Target, through: i64) -> Result<bool> {
    Ok(merges::breaks(target.table.id, target.state.merged_through, through)?
        .iter()
        .any(|one| one.is_drop))
}

/// The last in the range. A drop loses nothing, but its marker hides any other of its transaction's.
fn last_break(target: &Target, range: Range) -> Result<Option<Break>> {
    for one in merges::breaks(target.table.id, range.after, range.through)?.into_iter().rev() {
        let is_earlier_loss = format!(r#""operation$" = 'X' AND "rsid$" < {}"#, one.rsid);
        let transaction = Range { after: one.cscn - 1, through: one.cscn };
        if !one.is_drop || rows::any(target.table.relation, transaction, &is_earlier_loss)? {
            return Ok(Some(one));
        }
    }
    Ok(None)
}

/// Fails where a seed needs the caller's consent. A target that has no source to be seeded from
/// passes over the window.
pub fn needs_seed(target: &mut Target, subscription: &Subscription, reseeds: bool) -> Result<bool> {
    let range = Range {
        after: target.state.merged_through.max(subscription.low),
        through: subscription.high,
    };
    let last = last_break(target, range)?;
    let cause = match (target.flaw, &last) {
        (Some(flaw), _) => flaw.to_owned(),
        (_, Some(Break { loss: Some(cause), .. })) => {
            format!("Its change table has an X row ({cause}).")
        }
        (_, None) if target.standing != Standing::InStep => {
            "It lacks values that its source had.".to_owned()
        }
        (_, None) if has_missed_rows(target, subscription.low)? => {
            "A window was purged without being merged into it.".to_owned()
        }
        _ if needs_lost_value(target, range)? => LOST_VALUE.to_owned(),
        (_, reset) if breaks_key(target, range, reset.as_ref())? => BROKEN_KEY.to_owned(),
        _ => return Ok(false),
    };
    let is_unasked = match target.standing {
        Standing::InStep => false,
        Standing::Empty => true,
        Standing::Outdated => target.has_source(),
    };
    if !reseeds && !is_unasked {
        return Err(error(target, &cause));
    }
    if !target.has_source() {
        target.state.merged_through = target.state.merged_through.max(subscription.high);
    }
    Ok(target.has_source())
}

fn has_missed_rows(target: &Target, low: i64) -> Result<bool> {
    let skipped = Range { after: target.state.merged_through, through: low };
    Ok(skipped.after < skipped.through
        && (target.table.purged_through > skipped.after
            || rows::exist(target.table.relation, skipped)?))
}

fn needs_lost_value(target: &Target, range: Range) -> Result<bool> {
    let lost = target.merged().filter(|field| field.initial == Initial::Lost);
    match lost.filter_map(|field| field.known.added_at).max() {
        Some(rsid) => rows::any(target.table.relation, range, &format!(r#""rsid$" < {rsid}"#)),
        None => Ok(false),
    }
}

/// Whether a key was NULL or had two rows, as it can while its constraint is dropped for a time.
/// That takes a sort, so it is looked for only in a new target or after an ALTER TABLE.
fn breaks_key(target: &Target, range: Range, reset: Option<&Break>) -> Result<bool> {
    let Some(key) = target.state.key.as_deref().map(quote_list) else { return Ok(false) };
    let id = target.table.id;
    if range.after >= range.through
        || target.standing == Standing::InStep && !merges::is_altered_after(id, range.after)?
    {
        return Ok(false);
    }
    let order = match query::<bool>(&format!("SELECT cdc_internal.has_deferrable_key({id})"))?[..] {
        [false] => format!(r#""rsid$", {ADDS}"#),
        _ => r#""cscn$""#.to_owned(),
    };
    let counted = format!(
        r#"SELECT {key}, pg_catalog.sum(CASE WHEN {ADDS} THEN 1 ELSE -1 END) OVER (PARTITION BY {key} ORDER BY {order}) AS "gain$"
           FROM ({}) n WHERE "operation$" NOT IN ('T', 'X', 'DD')"#,
        changes(target, range, reset)
    );
    let found = query::<i64>(&format!(
        r#"WITH n AS MATERIALIZED ({counted})
           SELECT (SELECT pg_catalog.count(*) FROM n WHERE "gain$" > 1 OR pg_catalog.num_nulls({key}) > 0)
                + (SELECT pg_catalog.count(*) FROM n JOIN {} t ON {} WHERE n."gain$" = 1 AND {} AND {})"#,
        target.name(),
        key::matches(target, "n"),
        key::is_live(target.state.method),
        reset.is_none(),
    ))?;
    Ok(found != [0])
}
