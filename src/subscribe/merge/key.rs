//! A target's key: comparing by it, and the indexes for it that we make and replace.

use super::field::columns_of;
use super::run;
use super::target::Target;
use crate::catalog::merges::{self, Index, Method};
use crate::pg::text::{quote_identifier, quote_list};
use crate::pg::types::Type;
use crate::pg::{Error, Oid, Result, Timestamp, relation};

/// What the names of our indexes start with, by which they are known after a restore too.
const PREFIX: &str = "cdc$key";

pub fn check(target: &str, key: Option<&[String]>, method: Method) -> Result<()> {
    match key.is_some() || method == Method::Mirror {
        true => Ok(()),
        false => Err(Error::wrong_state(format!("this method needs a key, and the subscribed columns for {target} have none"))
            .hint("Give the source a primary key and subscribe to its columns, or use the method 'mirror'.")),
    }
}

/// Those that we made.
pub fn indexes(table: Oid) -> Result<Vec<Index>> {
    merges::indexes(table, PREFIX)
}

/// The condition that the target's row `t` is one that the source should have too.
pub fn is_live(method: Method) -> &'static str {
    match method {
        Method::Mirror => "true",
        Method::SoftDelete => r#"t."deleted$" IS NULL"#,
        Method::History => r#"t."valid_to$" IS NULL"#,
    }
}

/// The condition that the target's row `t` has the key of the row `other`, under any `search_path`.
pub fn matches(target: &Target, other: &str) -> String {
    let present = columns_of(target.state.relation);
    let conditions =
        target.merged().filter(|field| target.is_key(&field.column.name)).map(|field| {
            let (column, theirs) = (field.name(), field.column.data_type);
            let own = present.iter().find(|own| own.name == field.column.name);
            let own = own.map_or(theirs, |own| Type::plain(own.data_type.base().oid));
            let operator = own.equality();
            let cast =
                if operator == theirs.equality() { String::new() } else { format!("::{own}") };
            format!("t.{column} {operator} {other}.{column}{cast}")
        });
    conditions.collect::<Vec<_>>().join(" AND ")
}

/// Gives the target its source's present key. Nobody knows since when the rows have obeyed that.
pub fn follow(target: &mut Target, key: Option<Vec<String>>) -> Result<()> {
    let (old, new) =
        (target.state.key.as_deref().unwrap_or_default(), key.as_deref().unwrap_or_default());
    if old.len() != new.len() || !old.iter().all(|column| new.contains(column)) {
        release(target)?;
        if key.is_some() {
            (target.flaw, target.has_new_key) = (Some("Its source's key has changed."), true);
        }
    }
    target.state.key = key;
    Ok(())
}

/// Removes what [`enforce`] has made.
pub fn release(target: &Target) -> Result<()> {
    let table = target.name();
    for Index { relation, name, is_primary, columns } in indexes(target.state.relation)? {
        if !is_primary {
            run(&format!("DROP INDEX {}", relation::display(relation)))?;
            continue;
        }
        run(&format!("ALTER TABLE {table} DROP CONSTRAINT {}", quote_identifier(&name)))?;
        for column in columns {
            run(&format!("ALTER TABLE {table} ALTER {} DROP NOT NULL", quote_identifier(&column)))?;
        }
    }
    Ok(())
}

/// Before a seed, deletes as of `time` the rows that a new key cannot tell apart.
pub fn settle(target: &Target, time: Timestamp) -> Result<()> {
    let Some(key) = target.state.key.as_deref().filter(|_| target.has_new_key) else {
        return Ok(());
    };
    let (table, method, list) = (target.name(), target.state.method, quote_list(key));
    let delete = match method {
        Method::Mirror => format!("DELETE FROM {table}"),
        Method::SoftDelete => format!(r#"UPDATE {table} SET "deleted$" = '{time}'"#),
        Method::History => {
            format!(r#"UPDATE {table} SET "valid_to$" = greatest('{time}', "valid_from$")"#)
        }
    };
    run(&format!(
        "{delete} WHERE (tableoid, ctid) IN (
             SELECT part, place FROM (
                 SELECT tableoid AS part, ctid AS place,
                        pg_catalog.num_nulls({list}) > 0 OR pg_catalog.count(*) OVER (PARTITION BY {list}) > 1 AS is_unfit
                 FROM {table} t WHERE {}) live
             WHERE is_unfit)",
        is_live(method)
    ))?;
    match target.is_ours {
        true => enforce(target.state.relation, key, method, true),
        false => Ok(()),
    }
}

/// With `has_past`, rows that have been deleted need not obey the key.
pub fn enforce(table: Oid, key: &[String], method: Method, has_past: bool) -> Result<()> {
    let (name, key, schema) =
        (relation::display(table), quote_list(key), relation::schema_of(table));
    let free_name = || {
        let mut names = (u64::from(table.to_u32())..).map(|number| format!("{PREFIX}{number}"));
        let free =
            names.find(|name| schema.and_then(|schema| relation::find(schema, name)).is_none());
        quote_identifier(&free.unwrap_or_default())
    };
    let index = |kind: &str, filter: &str| {
        run(&format!("CREATE {kind} INDEX {} ON {name} ({key}) {filter}", free_name()))
    };
    match method {
        Method::History => index("UNIQUE", r#"WHERE "valid_to$" IS NULL"#),
        Method::SoftDelete if has_past => {
            index("UNIQUE", r#"WHERE "deleted$" IS NULL"#).and_then(|()| index("", ""))
        }
        // The user may have given it one.
        _ if merges::indexes(table, "")?.iter().any(|index| index.is_primary) => Ok(()),
        _ => run(&format!("ALTER TABLE {name} ADD CONSTRAINT {} PRIMARY KEY ({key})", free_name())),
    }
}
