//! Moving an application to a destination: waiting until that has everything, and its sequences.

use std::time::{Duration, Instant};

use super::access::{self, arguments};
use super::processes;
use super::propagation_adm::{NAME, PROPAGATION};
use crate::catalog::processes::{self as catalog, Kind, Process};
use crate::catalog::{self as internal, blueprints, parcels, paths, rules, sets};
use crate::pg::call::Call;
use crate::pg::spi::{self, Sees, Sql};
use crate::pg::text::{QualifiedName, quote_literal};
use crate::pg::{Error, Result, SqlState, process};
use crate::propagation::{Destination, Progress, instantiation};
use crate::queue;
use crate::rules::Client;
use crate::worker::waiting;

const POLL: Duration = Duration::from_millis(10);

/// The time that a wait has.
pub struct Patience {
    began: Instant,
    timeout: Duration,
}

impl Patience {
    pub fn of(call: &Call) -> Result<Self> {
        Ok(Self {
            began: Instant::now(),
            timeout: arguments(call).required("timeout", call.get("timeout")?)?,
        })
    }

    fn left(&self) -> Duration {
        self.timeout.saturating_sub(self.began.elapsed())
    }

    fn until(&self, own: &Process, is_done: impl Fn() -> Result<bool>) -> Result<()> {
        loop {
            let (is_done, set) = (is_done()?, sets::get(own.id)?);
            waiting::stop_error(&set)?.map_or(Ok(()), Err)?;
            match () {
                _ if is_done => return Ok(()),
                _ if internal::is_announced(set.id) => return Err(waiting::not_committed(&set)),
                _ if !set.is_enabled => return Err(waiting::disabled_error(&set)),
                _ if self.left().is_zero() => return Err(waiting::timed_out(&set)?),
                _ => process::wait(POLL / 2),
            }
        }
    }

    /// Returns once an apply or a propagation is done with all that committed before the call.
    pub fn wait_for(&self, own: &Process) -> Result<()> {
        for capture in catalog::of_queue(own.queue_id)?
            .iter()
            .filter(|other| own.gets_captured() && other.kind == Kind::Capture)
        {
            waiting::for_capture(&sets::get(capture.id)?, self.left())?;
        }
        self.until(own, || {
            Ok(own.settings.takes_captured || !queue::get(own.queue_id)?.has_messages(&own.name)?)
        })?;
        let last = parcels::span(own.id)?.1;
        self.until(own, || Ok(parcels::span(own.id)?.0.is_none_or(|first| Some(first) > last)))
    }
}

fn own_propagation(call: &Call) -> Result<Process> {
    let process = processes::find(&arguments(call).name(NAME)?, &PROPAGATION)?;
    access::check_acts_for(process.user, &process).map(|()| process)
}

pub fn wait_for_destination(call: &Call) -> Result<()> {
    let (process, patience) = (own_propagation(call)?, Patience::of(call)?);
    patience.until(&process, || {
        Ok(paths::next_instantiation::<serde_json::Value>(process.id)?.is_none())
    })?;
    patience.wait_for(&process)?;
    let mut destination = Destination::of(&process)?;
    // For each apply, its last parcel once its queue has had no more.
    let mut lasts = std::collections::HashMap::new();
    loop {
        let mut is_done = true;
        for Progress { name, is_enabled, problem, errors, has_messages, span, .. } in
            destination.look()?
        {
            let last = (!has_messages)
                .then(|| *lasts.entry(name.clone()).or_insert(span.1))
                .or(lasts.get(&name).copied());
            let is_behind = last.is_none_or(|last| span.0.is_some_and(|first| Some(first) <= last));
            let trouble = |state, what: &str, hint: &str| {
                let error =
                    Error::new(state, format!("apply \"{name}\" at the destination {what}"))
                        .hint(hint);
                Err(problem.iter().fold(error, |error, problem| {
                    error.detail(format!("Its last error: {problem}."))
                }))
            };
            const WRONG_STATE: SqlState = SqlState::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE;
            match () {
                _ if errors > 0 => {
                    return trouble(
                        WRONG_STATE,
                        "has transactions in its error queue",
                        "See cdc_dictionary.dba_apply_error there.",
                    );
                }
                _ if is_behind && !is_enabled => {
                    return trouble(
                        WRONG_STATE,
                        "is not running",
                        "Call cdc_apply_adm.start_apply there.",
                    );
                }
                _ if is_behind && patience.left().is_zero() => {
                    return trouble(
                        SqlState::ERRCODE_QUERY_CANCELED,
                        "has not caught up in time",
                        "See cdc_monitor.streams there.",
                    );
                }
                _ => is_done &= !is_behind,
            }
        }
        if is_done {
            return Ok(());
        }
        process::wait(POLL);
    }
}

/// Returns how many sequences it has moved. None moves back.
pub fn synchronize_sequences(call: &Call) -> Result<i64> {
    let process = own_propagation(call)?;
    let mut destination = Destination::of(&process)?;
    let everything = QualifiedName { schema: String::new(), name: String::new() };
    let wide = |rule: rules::Rule| {
        let purpose = rule.definition.purpose.filter(|purpose| purpose.table.is_none())?;
        Some(QualifiedName { schema: purpose.schema.unwrap_or_default(), name: String::new() })
    };
    let scopes = match process.rule_set {
        Some(set) => rules::in_set(set)?.into_iter().filter_map(wide).collect(),
        None => vec![everything.clone()],
    };
    let tables = instantiation::tables(&Client::load(process)?, &[everything])?;
    let (server, mut moves) = (destination.server()?, Vec::new());
    for name in blueprints::sequences(&tables, &instantiation::schemas(&scopes)?)? {
        let literal = quote_literal(&name);
        if server.value(&format!("to_regclass({literal}) IS NULL"))? {
            Error::remark(format!("sequence {name} does not exist at {}", server.label))
                .hint("If it is needed there, create it and call again.")
                .warn();
            continue;
        }
        for (value, is_called) in spi::query::<(i64, bool)>(
            Sees::Transaction,
            Sql::Built(&format!("SELECT last_value, is_called FROM {name}")),
            &[],
        )? {
            moves.push(format!(
                "(SELECT count(setval(seqrelid, '{value}', {is_called})) FROM {name}, pg_sequence WHERE seqrelid = {literal}::regclass
                  AND (sign(seqincrement::numeric) * ('{value}' - last_value::numeric), {is_called}) > (0, is_called))"
            ));
        }
    }
    moves.iter().map(|statement| server.value::<i64>(statement)).sum()
}
