//! The publisher's purges. Each acts on the change tables that the caller owns.

use crate::arguments::{Arguments, Family};
use crate::catalog::sets::Vendor;
use crate::catalog::tables::{self, ChangeTable};
use crate::pg::call::Call;
use crate::pg::{Result, relation, role};
use crate::store::purge;
use crate::subscribe::lookup;

fn own(mut tables: Vec<ChangeTable>) -> Vec<ChangeTable> {
    tables.retain(|table| {
        table.vendor == Vendor::Oracle
            && relation::owner_of(table.relation).is_some_and(role::acts_for)
    });
    tables
}

fn run(arguments: Arguments, tables: &[ChangeTable]) -> Result<()> {
    purge::on_request(
        tables,
        arguments.optional("purge_date")?,
        arguments.flag("force")?.unwrap_or(true),
    )
}

pub fn all(_: &Call) -> Result<()> {
    purge::on_request(&own(tables::all()?), None, true)
}

pub fn set(call: &Call) -> Result<()> {
    let arguments = Arguments::new(call, Family::Set);
    let set = lookup::set(&arguments.name("change_set_name")?, 31410)?;
    let tables = own(tables::in_set(set.id)?);
    if let Some(publisher) = set.publisher.filter(|_| tables.is_empty()) {
        super::sets::check_publisher(&set, publisher)?;
    }
    run(arguments, &tables)
}

pub fn table(call: &Call) -> Result<()> {
    let arguments = Arguments::new(call, Family::Table);
    run(arguments, &[super::tables::find_own(arguments, 31421)?])
}
