//! Declarative transformations, and the migration of rows into and out of a subset.

use super::{condition, routine};
use crate::catalog::rules::{Action, Rule, Subset};
use crate::change::lcr::{Header, RowLcr, Side, Typed};
use crate::change::type_name;
use crate::pg::datum::ToSql;
use crate::pg::text::{QualifiedName, quote_identifier};
use crate::pg::types::{self, Type};
use crate::pg::{Error, Result, SqlState, relation, setting};

impl Action {
    /// Oracle's order within a step, from 0.
    pub fn precedence(&self) -> u8 {
        match self {
            Self::KeepColumns { .. } => 0,
            Self::DeleteColumn { .. } => 1,
            Self::RenameColumn { .. } => 2,
            Self::AddColumn { .. } => 3,
            Self::RenameTable { .. } => 4,
            Self::RenameSchema { .. } => 5,
        }
    }

    /// Whether it works on an outline, which has no values.
    pub fn only_rearranges(&self) -> bool {
        !matches!(self, Self::AddColumn { .. })
    }
}

fn is_of(lcr: &RowLcr, table: &QualifiedName) -> bool {
    lcr.header.object_owner.as_ref() == Some(&table.schema)
        && lcr.header.object_name.as_ref() == Some(&table.name)
}

pub fn run(rule: &Rule, lcr: &mut RowLcr) -> Result<()> {
    for action in
        rule.definition.transformations.iter().map(|transformation| &transformation.action)
    {
        match action {
            Action::KeepColumns { table, columns, side } if is_of(lcr, table) => {
                lcr.lists_mut(*side)
                    .for_each(|list| list.retain(|unit| columns.contains(&unit.column)));
            }
            Action::DeleteColumn { table, column, side } if is_of(lcr, table) => {
                _ = lcr.delete_column(*side, column)
            }
            Action::RenameColumn { table, from, to, side } if is_of(lcr, table) => {
                _ = lcr.rename_column(*side, from, to)?
            }
            Action::AddColumn { table, column, value, function, side } if is_of(lcr, table) => {
                let sides: &[Side] = match lcr.header.command_type.as_str() {
                    "INSERT" => &[Side::New],
                    "DELETE" => &[Side::Old],
                    "UPDATE" => &[Side::Old, Side::New],
                    _ => &[],
                };
                for own in sides.iter().filter(|own| [**own, Side::Both].contains(side)) {
                    let computed =
                        function.as_deref().map(|function| compute(rule, function)).transpose()?;
                    computed
                        .or(value.clone())
                        .map_or(Ok(()), |value| lcr.add_column(*own, column, value))?;
                }
            }
            Action::RenameTable { from, to } if is_of(lcr, from) => {
                (lcr.header.object_owner, lcr.header.object_name) =
                    (Some(to.schema.clone()), Some(to.name.clone()));
            }
            Action::RenameSchema { from, to } if lcr.header.object_owner.as_ref() == Some(from) => {
                lcr.header.object_owner = Some(to.clone());
            }
            _ => {}
        }
    }
    Ok(())
}

/// The value of `add_column`'s function, which is SQL.
pub fn compute(rule: &Rule, function: &str) -> Result<Typed> {
    let sql = format!(
        "SELECT pg_catalog.pg_typeof(v)::pg_catalog.oid, v::pg_catalog.text FROM (SELECT {function}) AS computed (v)"
    );
    let found = setting::with(&setting::FIXED_FORMATS, || {
        routine::run(rule.creator, &rule.definition.search_path, &sql, &[])
    })?;
    let (oid, text) = found
        .into_iter()
        .next()
        .ok_or_else(|| Error::invalid(format!("{function} has returned no row")))?;
    Ok(Typed { type_name: Type::plain(oid).base().without_modifier().to_string(), text })
}

/// Whether the row is in the subset before the change, or else after it.
fn is_within(rule: &Rule, subset: &Subset, lcr: &RowLcr, side: Side) -> Result<bool> {
    let (sql, names) = condition::on_columns(&subset.condition)?;
    let Header { object_owner, object_name, .. } = lcr.header.clone();
    let table = QualifiedName {
        schema: object_owner.unwrap_or_default(),
        name: object_name.unwrap_or_default(),
    };
    let (mut list, mut values) = (Vec::new(), Vec::<&dyn ToSql>::new());
    for (index, name) in names.iter().enumerate() {
        let Some(value) = lcr.value(side, name, true).filter(|_| !names[..index].contains(name))
        else {
            continue;
        };
        // Whoever enqueued the record chose the type, whose code must not run with the rule's rights.
        let data_type = type_name::base_type(&value.type_name)
            .filter(|found| found.is_atomic())
            .unwrap_or(Type::plain(types::TEXTOID));
        let own = relation::find_qualified(&table).filter(|_| data_type.is_collatable());
        let collation = own
            .map(|own| types::collate_clause(relation::collation_of(own, name)))
            .unwrap_or_default();
        values.push(&value.text);
        list.push(format!(
            "${}::{data_type}{collation} AS {}",
            values.len(),
            quote_identifier(name)
        ));
    }
    let sql = format!(
        "SELECT true FROM (SELECT {}) AS {} WHERE ({sql})",
        list.join(", "),
        quote_identifier(&table.name)
    );
    match routine::ask::<bool>(rule, &sql, &values) {
        Err(cause) if cause.state == SqlState::ERRCODE_UNDEFINED_COLUMN => {
            Err(cause.hint("A subset rule needs its columns in each record."))
        }
        found => Ok(!found?.is_empty()),
    }
}

/// Whether a subset rule passes the record, which it then makes into its own kind.
pub fn migrate(rule: &Rule, subset: &Subset, lcr: &mut RowLcr) -> Result<bool> {
    let (has_old, has_new) = match (lcr.header.command_type.as_str(), subset.operation.as_str()) {
        ("INSERT", "INSERT") => (false, true),
        ("DELETE", "DELETE") => (true, false),
        ("UPDATE", _) => (true, true),
        ("INSERT" | "DELETE", _) => return Ok(false),
        // The target may have rows from outside the subset.
        (_, operation) => {
            super::message::UNSEEN_CHANGE.clone_into(&mut lcr.header.command_type);
            return Ok(operation == "DELETE");
        }
    };
    let was = has_old && is_within(rule, subset, lcr, Side::Old)?;
    match (subset.operation.as_str(), was, has_new && is_within(rule, subset, lcr, Side::New)?) {
        ("INSERT", false, true) => {
            let mut whole = std::mem::take(&mut lcr.old);
            for unit in std::mem::take(&mut lcr.new) {
                match whole.iter_mut().find(|own| own.column == unit.column) {
                    Some(own) => *own = unit,
                    None => whole.push(unit),
                }
            }
            lcr.new = whole;
        }
        ("DELETE", true, false) => lcr.new.clear(),
        ("UPDATE", true, true) => {}
        _ => return Ok(false),
    }
    lcr.header.command_type.clone_from(&subset.operation);
    Ok(true)
}
