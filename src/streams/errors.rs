//! The error queue: looking at a failed transaction, trying it again, and deleting it.

use super::access::{self, arguments, is_true};
use super::processes;
use crate::apply::{Apply, Directives, stored};
use crate::arguments::Arguments;
use crate::catalog::applying::{self, StoredMessage, StoredTransaction};
use crate::catalog::processes::{self as catalog, Kind, Process};
use crate::catalog::routines::Routine;
use crate::change::lcr::AnyData;
use crate::pg::call::{Call, Record};
use crate::pg::spi::{self, Sees, Sql};
use crate::pg::text::oracle_name;
use crate::pg::{Error, Result, SqlState, error, role, xact};
use crate::rules::capture::{parse_transaction_id, transaction_id};
use crate::rules::message::Message;

const ID: &str = "local_transaction_id";

/// One that the caller may see, and its apply.
fn find(arguments: Arguments) -> Result<(StoredTransaction, Process)> {
    let given = arguments.required(ID, arguments.text(ID)?)?;
    let transaction = parse_transaction_id(&given).map_or(Ok(None), applying::peek_error)?;
    let process =
        transaction.as_ref().map_or(Ok(None), |found| catalog::find_by_id(found.process_id))?;
    transaction.zip(process.filter(|process| role::acts_for(process.user))).ok_or_else(|| {
        Error::new(
            SqlState::ERRCODE_UNDEFINED_OBJECT,
            format!("the error queue has no transaction {given}"),
        )
        .oracle(23605)
        .hint("See yours in cdc_dictionary.dba_apply_error.")
    })
}

/// The errors of the named apply, or of all the caller's, oldest first.
fn all(arguments: Arguments) -> Result<Vec<(i64, Process)>> {
    let applies = match arguments.text("apply_name")? {
        Some(_) => vec![processes::find(&arguments.name("apply_name")?, &[Kind::Apply])?],
        None => {
            catalog::all()?.into_iter().filter(|process| role::acts_for(process.user)).collect()
        }
    };
    let mut all = Vec::new();
    for apply in applies {
        access::check_acts_for(apply.user, &apply)?;
        all.extend(applying::errors(apply.id)?.into_iter().map(|id| (id, apply.clone())));
    }
    all.sort_by_key(|(id, _)| *id);
    Ok(all)
}

/// `number` is kept at that of the message that is being applied.
fn retry(
    id: i64,
    process: Process,
    as_caller: bool,
    mender: Option<&Routine>,
    number: &mut Option<i64>,
) -> Result<()> {
    // Someone else may just have done it.
    let Some(transaction) = applying::find_error(id)? else { return Ok(()) };
    let sql = "SELECT e::pg_catalog.text FROM cdc_dictionary.dba_apply_error e WHERE local_transaction_id OPERATOR(pg_catalog.=) $1";
    let record =
        spi::query::<String>(Sees::Latest, Sql::Constant(sql), &[&transaction_id(id as u64)])?
            .pop();
    let apply = Apply::load_as(if as_caller { role::current() } else { process.user }, process)?;
    apply.with_session(|session| {
        stored::replay(id, |own, stored| {
            if session.is_instantiated(&stored)? {
                return Ok(());
            }
            let StoredMessage { message, destination, skips_execution, .. } = stored;
            *number = Some(own);
            let mended = mender.map(|mender| {
                apply.call::<(Option<bool>, Option<AnyData>)>(
                    mender,
                    &[&message, &record, &own, &true],
                )
            });
            let message = match mended.transpose()?.flatten() {
                Some((Some(false), _)) => return Ok(()),
                Some((_, Some(mended))) => mended,
                _ => message,
            };
            session.apply(
                Message::Full(message),
                Directives { destination: destination.as_ref(), skips_execution },
            )
        })?;
        *number = None;
        session.finish(transaction.commit_scn)
    })?;
    applying::remove(id)
}

pub fn execute(call: &Call) -> Result<()> {
    let arguments = arguments(call);
    let ((transaction, process), mut number) = (find(arguments)?, None);
    let (as_caller, mender) =
        (is_true(arguments, "execute_as_user")?, access::routine(arguments, "user_procedure", 4)?);
    error::catch(|| retry(transaction.id, process, as_caller, mender.as_ref(), &mut number))
        .map_err(|error| {
            number.iter().fold(error, |error, number| error.detail(format!("At message {number}.")))
        })
}

/// Returns how many have failed again. Those stay, with their new errors.
pub fn execute_all(call: &Call) -> Result<i64> {
    let (as_caller, mut failed) = (is_true(arguments(call), "execute_as_user")?, 0);
    for (id, process) in all(arguments(call))? {
        let mut number = None;
        match xact::attempt(|| retry(id, process, as_caller, None, &mut number)) {
            Err(error) if !error.is_transient() => {
                applying::set_error(id, number, &error)?;
                Error::remark(format!(
                    "transaction {} has failed again: {error}",
                    transaction_id(id as u64)
                ))
                .warn();
                failed += 1;
            }
            retried => retried?,
        }
    }
    Ok(failed)
}

pub fn delete(call: &Call) -> Result<()> {
    applying::remove(find(arguments(call))?.0.id)
}

pub fn delete_all(call: &Call) -> Result<()> {
    all(arguments(call))?.iter().try_for_each(|(id, _)| applying::remove(*id))
}

fn stored_message(call: &Call) -> Result<StoredMessage> {
    let arguments = arguments(call);
    let (transaction, _) = find(arguments)?;
    let number = arguments
        .required("message_number", arguments.whole_number("message_number", i64::MAX, 23605)?)?;
    let found =
        applying::messages(transaction.id, number - 1)?.into_iter().find(|(own, _)| *own == number);
    found.map(|(_, message)| message).ok_or_else(|| {
        access::invalid(
            format!("the transaction has no message {number}"),
            "Pass a number from 1 to its message_count.",
        )
    })
}

pub fn message(call: &Call) -> Result<AnyData> {
    Ok(stored_message(call)?.message)
}

pub fn directives(call: &Call) -> Result<Record> {
    let StoredMessage { destination, skips_execution, .. } = stored_message(call)?;
    call.record(&[
        &destination
            .map(|queue| format!("{}.{}", oracle_name(&queue.schema), oracle_name(&queue.name))),
        &!skips_execution,
    ])
}
