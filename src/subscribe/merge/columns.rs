//! Having a target's columns follow those of its view.

use super::field::{Field, Initial, columns_of};
use super::target::Target;
use super::{key, query, run};
use crate::catalog::merges::{self, Method};
use crate::change::retyping;
use crate::pg::row::Column;
use crate::pg::text::{self, MAX_NAME_LENGTH, quote_identifier};
use crate::pg::{Result, xact};

pub const LOST_VALUE: &str = "The value that a new column has in older rows can no longer be read.";

/// The names and types that the next merge compares the view's with.
pub fn signature(fields: &[Field]) -> (Vec<String>, Vec<String>) {
    fields
        .iter()
        .filter(|field| field.is_merged)
        .map(|field| (field.column.name.clone(), field.column.data_type.to_string()))
        .unzip()
}

/// Adds and retypes columns as the view's have been since the last merge.
pub fn follow(target: &mut Target) -> Result<()> {
    let (present, mut fields) =
        (columns_of(target.state.relation), std::mem::take(&mut target.fields));
    for field in fields.iter().filter(|field| field.is_merged) {
        let Column { name, data_type: new, .. } = &field.column;
        let then =
            target.state.names.iter().zip(&target.state.types).find(|(then, _)| *then == name);
        match (then.map(|(_, then)| then), present.iter().find(|own| own.name == *name)) {
            (None, None) => add(target, field)?,
            (None, Some(_)) => target.outdate(),
            // The user may drop any column but the key's.
            (Some(_), None) if target.has_new_key && target.is_key(name) => add(target, field)?,
            // A type that the user chose stays for as long as it will do.
            (Some(then), Some(own))
                if *then != new.to_string()
                    && (*then == own.data_type.to_string()
                        || retyping::is_outgrown(own.data_type, *new)) =>
            {
                retype(target, field, own)?
            }
            _ => {}
        }
    }
    (target.state.names, target.state.types) = signature(&fields);
    let (present, generated) =
        (columns_of(target.state.relation), merges::generated_columns(target.state.relation)?);
    for Field { column: Column { name, .. }, is_merged, .. } in &mut fields {
        *is_merged &= target.is_key(name)
            || present.iter().any(|own| own.name == *name) && !generated.contains(name);
    }
    target.fields = fields;
    Ok(())
}

fn add(target: &mut Target, field: &Field) -> Result<()> {
    let (table, column) = (target.name(), field.name());
    // A default gives the old rows their value without a rewrite.
    let value = if let Initial::Value(value) = &field.initial { value } else { "NULL" };
    run(&format!("ALTER TABLE {table} ADD {column} {} DEFAULT {value}", field.type_sql()))?;
    run(&format!("ALTER TABLE {table} ALTER {column} DROP DEFAULT"))?;
    if field.initial == Initial::Lost {
        target.flaw = Some(LOST_VALUE);
    } else if field.known.added_at.is_none() {
        target.outdate();
    }
    Ok(())
}

/// The SQL for the column's values in the new type, and whether it changes any. `None` if it fails.
fn conversion(target: &Target, field: &Field, own: &Column) -> Result<Option<(String, bool)>> {
    let (column, old, new) = (field.name(), own.data_type, field.column.data_type);
    if retyping::holds(new, old) {
        return Ok(Some((format!("{column}::{new}"), false)));
    }
    // The source used a cast if there is one. Types without may still agree on their text.
    for via in ["", "::text"] {
        let converted = format!("{column}{via}::{new}");
        let spoiled = format!(
            "SELECT pg_catalog.count(*) FROM {} WHERE {converted}{via}::{old}::text IS DISTINCT FROM {column}::text",
            target.name()
        );
        match xact::attempt(|| query::<i64>(&spoiled)) {
            Ok(count) => return Ok(Some((converted, count != [0]))),
            Err(error) if error.is_transient() => return Err(error),
            Err(_) => {}
        }
    }
    Ok(None)
}

fn retype(target: &mut Target, field: &Field, own: &Column) -> Result<()> {
    let (table, column) = (target.name(), field.name());
    let conversion = conversion(target, field, own)?;
    if conversion.as_ref().is_none_or(|(_, spoils)| *spoils) {
        target.flaw = Some("Its values do not fit the new type of a column.");
        if target.is_key(&own.name) {
            key::release(target)?;
            target.has_new_key = true;
        }
    }
    // The seed restores a mirror's values, but not those of past rows.
    let is_mirror = target.state.method == Method::Mirror;
    match conversion {
        Some((converted, spoils)) if is_mirror || !spoils => {
            return run(&format!(
                "ALTER TABLE {table} ALTER {column} TYPE {} USING {converted}",
                field.type_sql()
            ));
        }
        _ if is_mirror && target.is_ours => run(&format!("ALTER TABLE {table} DROP {column}"))?,
        _ => run(&format!("ALTER TABLE {table} RENAME {column} TO {}", spare_name(own)))?,
    }
    run(&format!("ALTER TABLE {table} ADD {column} {}", field.type_sql()))
}

fn spare_name(column: &Column) -> String {
    let name = format!("{}$old{}", column.name, column.number);
    match text::to_server(&name).len() <= MAX_NAME_LENGTH {
        true => quote_identifier(&name),
        false => format!(r#""column$old{}""#, column.number),
    }
}
