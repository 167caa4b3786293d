//! Who gets a table that has one source's name and is another's target.

use crate::catalog::merges::{self, MergeTarget};
use crate::catalog::tables;
use crate::pg::text::{self, MAX_NAME_LENGTH, QualifiedName, quote_identifier};
use crate::pg::{Error, Oid, Result, SqlState, relation};

/// `named` has the name of `source`, whose target is `own` if it has one. Returns the state of a
/// dropped source that has left `named` to it.
pub fn predecessor(
    named: Oid,
    source: &QualifiedName,
    own: Option<Oid>,
) -> Result<Option<MergeTarget>> {
    let Some(holder) = merges::holder_of(named)? else { return Ok(None) };
    let other = tables::source_name(holder.table_id)?;
    let is_dropped = tables::find(holder.table_id)?.is_none_or(|table| table.is_source_dropped);
    let table = relation::display(named);
    match own {
        None if is_dropped => Ok(Some(holder)),
        None if other.name == source.name => Err(Error::new(
            SqlState::ERRCODE_DUPLICATE_TABLE,
            format!("two tables would be merged into {table}"),
        )
        .detail(format!("It has the name of {source}, and is already a subscription's target for {other}."))
        .hint("Merge them from separate subscriptions into different schemas. Or rename a target that exists, which then stays its source's.")),
        // Namesakes from two schemas, whose targets the user has named apart.
        Some(_) if other.name == source.name && other.schema != source.schema => Ok(None),
        _ => Err(Error::wrong_state(format!("table {table} has the name of source {source}, but is another table's target"))
            .detail(match is_dropped {
                true => "That one has been dropped.".to_owned(),
                false => format!("That one is now {other}."),
            })
            .hint(format!("Name the targets as their sources are: {}", renames(named, &other.name, own)?))),
    }
}

/// The statements that pass the name of `holder` on to `own`, and call it `wanted` if that is free.
fn renames(holder: Oid, wanted: &str, own: Option<Oid>) -> Result<String> {
    let name_of = |table| {
        relation::name_of(table).ok_or_else(|| Error::wrong_state("a target has been dropped"))
    };
    let QualifiedName { schema, name } = name_of(holder)?;
    let qualified = |name: &str| QualifiedName { schema: schema.clone(), name: name.to_owned() };
    let rename = |from: &str, to: &str| {
        format!("ALTER TABLE {} RENAME TO {};", qualified(from), quote_identifier(to))
    };
    let is_free = |name: &String| {
        text::to_server(name).len() <= MAX_NAME_LENGTH
            && relation::find_qualified(&qualified(name)).is_none()
    };
    let spares = (1..).map(|number| format!("old_target_{number}"));
    let aside = [wanted.to_owned(), format!("{name}_old")]
        .into_iter()
        .chain(spares)
        .find(is_free)
        .unwrap_or_default();
    let mut statements = vec![rename(&name, &aside)];
    if let Some(own) = own.map(name_of).transpose()? {
        statements.push(rename(&own.name, &name));
        statements.extend((own.name == wanted).then(|| rename(&aside, wanted)));
    }
    Ok(statements.join(" "))
}
