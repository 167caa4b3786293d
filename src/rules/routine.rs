//! Running what users have written, with their rights.

use crate::catalog::routines::{self, Routine};
use crate::catalog::rules::{Definition, Rule};
use crate::pg::spi::{self, FromRow, Parameters, Sees, Sql};
use crate::pg::{Error, Oid, Result, SqlState, error, role, setting};
use crate::reader::tags;

pub fn run<T: FromRow>(
    role: Oid,
    search_path: &str,
    sql: &str,
    parameters: Parameters,
) -> Result<Vec<T>> {
    role::run_as(role, || {
        setting::with(&[(c"search_path", search_path)], || {
            // The end of the scope would bring the tag back too, but tell no capture.
            let tag = tags::current();
            let rows = spi::query(Sees::Transaction, Sql::Cached(sql), parameters)?;
            tags::set(tag.as_deref()).map(|()| rows)
        })
    })
}

/// Runs SQL that has a rule's condition, with the settings that it was written under.
pub fn ask<T: FromRow>(rule: &Rule, sql: &str, parameters: Parameters) -> Result<Vec<T>> {
    let Definition { search_path, time_zone, date_style, .. } = &rule.definition;
    // A plan has the literals as they were read, so it is only for the same settings.
    let sql = format!("{sql} -- {time_zone:?} {date_style:?}");
    let settings = [
        (c"TimeZone", time_zone.as_str()),
        (c"DateStyle", date_style),
        (c"IntervalStyle", "postgres"),
    ];
    error::catch(|| setting::with(&settings, || run(rule.creator, search_path, &sql, parameters)))
        .map_err(|cause| cause.detail(format!("In the condition of rule {}.", rule.name)))
}

/// A procedure or a function, ready to be called.
pub struct Callable {
    sql: String,
    search_path: String,
}

impl Callable {
    /// The inputs are cast to the types that it declares.
    pub fn find(routine: &Routine, inputs: i32) -> Result<Self> {
        let Routine { name, search_path } = routine;
        let [signature] = &routines::signatures(name, inputs)?[..] else {
            return Err(Error::new(
                SqlState::ERRCODE_UNDEFINED_FUNCTION,
                format!("there is not exactly one routine {name} with {inputs} input parameters"),
            )
            .oracle(23605)
            .hint("Create it first. The manual gives the parameters of each kind of handler."));
        };
        let mut numbers = 1..;
        let arguments = signature.types.iter().zip(&signature.are_inputs).map(
            |(kind, is_input)| match is_input {
                true => format!("${}::{kind}", numbers.next().unwrap_or_default()),
                false => format!("NULL::{kind}"),
            },
        );
        let verb = if signature.is_procedure { "CALL" } else { "SELECT * FROM" };
        let sql = format!("{verb} {name}({})", arguments.collect::<Vec<_>>().join(", "));
        Ok(Self { sql, search_path: search_path.clone() })
    }

    pub fn call<T: FromRow>(&self, role: Oid, inputs: Parameters) -> Result<Option<T>> {
        Ok(run(role, &self.search_path, &self.sql, inputs)?.pop())
    }
}
