//! A table that a window is merged into: finding or creating it, and having it follow its view.

use super::{Request, query, run};
use crate::catalog::merges::{self, MergeTarget, Method};
use crate::catalog::subscriptions::{SubscribedTable, Subscription};
use crate::catalog::tables::{self, ChangeColumn, ChangeTable};
use crate::catalog::{remote, sources};
use crate::change::retyping;
use crate::pg::datum::Keyword;
use crate::pg::lock::{self, Mode};
use crate::pg::relation::Relation;
use crate::pg::row::Column;
use crate::pg::text::{QualifiedName, quote_identifier, quote_list, quote_literal};
use crate::pg::{Error, Oid, Result, SqlState, relation, types};
use crate::store::net;
use crate::subscribe::subscriptions::check_replayable;

/// What a target has, apart from the window.
#[derive(PartialEq, Eq)]
pub enum Standing {
    InStep,
    Empty,
    /// It has gained a column whose value in old rows is not known.
    Incomplete,
}

/// A published column.
pub struct Field {
    /// As it is in the change table.
    pub column: Column,
    pub known: ChangeColumn,
    /// Its name in the source, unless it has been dropped there.
    pub source_name: Option<String>,
    /// Whether the view and the target have it.
    pub is_merged: bool,
}

impl Field {
    pub fn name(&self) -> String {
        quote_identifier(&self.column.name)
    }

    pub fn type_sql(&self) -> String {
        format!("{}{}", self.column.data_type, types::collate_clause(self.column.collation))
    }

    /// The value of the source's rows that are older than the column, as SQL.
    pub fn initial_value(&self) -> Option<String> {
        Some(format!(
            "{}::{}",
            quote_literal(self.known.initial_value.as_ref()?),
            self.column.data_type
        ))
    }
}

pub struct Target {
    pub table: ChangeTable,
    pub subscribed: SubscribedTable,
    pub view: Oid,
    pub state: MergeTarget,
    pub standing: Standing,
    pub fields: Vec<Field>,
}

fn columns_of(relation: Oid) -> Vec<Column> {
    lock::relation(relation, Mode::AccessShare);
    Relation::open(relation).map(|open| open.columns()).unwrap_or_default()
}

/// The number and name of each of the source's columns.
fn source_columns(table: &ChangeTable) -> Result<Option<Vec<(i16, String)>>> {
    Ok(match (table.live_source(), table.remote_source) {
        (Some(source), _) => Some(
            sources::definitions(source)?
                .into_iter()
                .map(|column| (column.number, column.name))
                .collect(),
        ),
        (_, Some(source)) => remote::find_table(table.set_id, source)?.map(|known| {
            known.layout.columns.into_iter().map(|column| (column.number, column.name)).collect()
        }),
        _ => None,
    })
}

/// Those that the view shows or filters by.
fn fields(table: &ChangeTable, subscribed: &SubscribedTable) -> Result<Vec<Field>> {
    let (columns, known, in_source) =
        (columns_of(table.relation), tables::columns(table.id)?, source_columns(table)?);
    let field = |name: &String| {
        let known = known.iter().find(|known| known.name == *name)?.clone();
        let number = known.source_number?;
        let source_name = match &in_source {
            Some(all) => {
                all.iter().find(|(other, _)| *other == number).map(|(_, name)| name.clone())
            }
            None => Some(name.clone()),
        };
        let column = columns.iter().find(|column| column.name == *name)?.clone();
        Some(Field { column, known, source_name, is_merged: subscribed.columns.contains(name) })
    };
    let only_filtered =
        subscribed.filter_columns.iter().filter(|name| !subscribed.columns.contains(name));
    Ok(subscribed.columns.iter().chain(only_filtered).filter_map(field).collect())
}

impl Target {
    /// `None` if there is neither a target nor a source to make one from.
    pub fn open(
        request: &Request,
        subscription: &Subscription,
        table: ChangeTable,
        subscribed: SubscribedTable,
        name: &str,
    ) -> Result<Option<Self>> {
        check_replayable(&table, "merge_window")?;
        let view = subscribed.view.ok_or_else(|| {
            Error::wrong_state(format!(
                "the subscriber view of change table {} has been dropped",
                relation::display(table.relation)
            ))
            .hint("Drop the subscription, and create it again.")
        })?;
        let (fields, key) =
            (fields(&table, &subscribed)?, net::key_of(&table, &subscribed.columns)?);
        let (state, standing) = match merges::find(subscription.handle, table.id, request.schema)? {
            Some(state) if state.had_rows && !has_rows(state.relation)? => (state, Standing::Empty),
            Some(state) => (state, Standing::InStep),
            None => {
                let (relation, standing) = match relation::find(request.schema, name) {
                    Some(found) => (found, adopt(found, &table)?),
                    None if table.is_source_dropped => return Ok(None),
                    None => {
                        let name = QualifiedName {
                            schema: request.schema_name.clone(),
                            name: name.to_owned(),
                        };
                        (create(&name, &fields, key.as_deref(), request.method)?, Standing::Empty)
                    }
                };
                let (names, types) = signature(&fields);
                let (handle, method, merged_through) =
                    (subscription.handle, request.method, subscription.low);
                (
                    MergeTarget {
                        handle,
                        table_id: table.id,
                        relation,
                        method,
                        merged_through,
                        not_before: None,
                        key: None,
                        names,
                        types,
                        had_rows: false,
                    },
                    standing,
                )
            }
        };
        let mut target = Self { table, subscribed, view, state, standing, fields };
        if target.has_source() {
            target.state.key = key;
        }
        target.check_method(request.method)?;
        target.follow()?;
        Ok(Some(target))
    }

    pub fn save(&mut self) -> Result<()> {
        self.state.had_rows = has_rows(self.state.relation)?;
        merges::save(&self.state)
    }

    pub fn name(&self) -> String {
        relation::display(self.state.relation)
    }

    pub fn has_source(&self) -> bool {
        !self.table.is_source_dropped
    }

    pub fn merged(&self) -> impl Iterator<Item = &Field> + Clone {
        self.fields.iter().filter(|field| field.is_merged)
    }

    fn check_method(&self, method: Method) -> Result<()> {
        if let Some((word, _)) =
            Method::ALL.iter().find(|(_, own)| *own == self.state.method && *own != method)
        {
            return Err(Error::wrong_state(format!(
                "table {} is kept by another method",
                self.name()
            ))
            .hint(format!("Pass method => '{word}', or another target_schema.")));
        }
        check_key(&self.name(), self.state.key.as_deref(), method)
    }

    /// Adds and widens columns as the view's have been since the last merge.
    fn follow(&mut self) -> Result<()> {
        let (name, present) = (self.name(), columns_of(self.state.relation));
        for field in self.fields.iter().filter(|field| field.is_merged) {
            let then = self
                .state
                .names
                .iter()
                .position(|name| *name == field.column.name)
                .map(|index| &self.state.types[index]);
            let (column, new) = (field.name(), field.column.data_type);
            match (then, present.iter().find(|own| own.name == field.column.name)) {
                (None, own) => {
                    if own.is_none() {
                        // A default gives the old rows their value without a rewrite.
                        let value = field.initial_value().unwrap_or_else(|| "NULL".to_owned());
                        run(&format!(
                            "ALTER TABLE {name} ADD {column} {} DEFAULT {value}",
                            field.type_sql()
                        ))?;
                        run(&format!("ALTER TABLE {name} ALTER {column} DROP DEFAULT"))?;
                    }
                    if (own.is_some() || field.known.added_at.is_none())
                        && self.standing == Standing::InStep
                    {
                        self.standing = Standing::Incomplete;
                    }
                }
                (Some(then), Some(own))
                    if *then != new.to_string() && retyping::is_outgrown(own.data_type, new) =>
                {
                    run(&format!(
                        "ALTER TABLE {name} ALTER {column} TYPE {} USING {column}::text::{new}",
                        field.type_sql()
                    ))?;
                }
                _ => {}
            }
        }
        (self.state.names, self.state.types) = signature(&self.fields);
        let (present, generated) =
            (columns_of(self.state.relation), merges::generated_columns(self.state.relation)?);
        for Field { column: Column { name, .. }, is_merged, .. } in &mut self.fields {
            let is_key = self.state.key.as_ref().is_some_and(|key| key.contains(name));
            *is_merged &=
                is_key || present.iter().any(|own| own.name == *name) && !generated.contains(name);
        }
        Ok(())
    }
}

fn signature(fields: &[Field]) -> (Vec<String>, Vec<String>) {
    fields
        .iter()
        .filter(|field| field.is_merged)
        .map(|field| (field.column.name.clone(), field.column.data_type.to_string()))
        .unzip()
}

fn check_key(target: &str, key: Option<&[String]>, method: Method) -> Result<()> {
    match key.is_some() || method == Method::Mirror {
        true => Ok(()),
        false => Err(Error::wrong_state(format!("this method needs a key, and the subscribed columns for {target} have none"))
            .hint("Give the source a primary key and subscribe to its columns, or use the method 'mirror'.")),
    }
}

/// A table of the user's that has rows is taken to have those from just before the window.
fn adopt(found: Oid, table: &ChangeTable) -> Result<Standing> {
    let name = relation::display(found);
    let is_source = table.live_source().is_some_and(|source| source == found)
        || sources::containing(&[found])?.iter().any(|source| Some(*source) == table.source);
    if is_source || !tables::owning(&[found])?.is_empty() {
        return Err(Error::new(
            SqlState::ERRCODE_WRONG_OBJECT_TYPE,
            format!("{name} is the source itself, or a change table"),
        )
        .hint("Pass another target_schema."));
    }
    Ok(if has_rows(found)? { Standing::InStep } else { Standing::Empty })
}

fn has_rows(table: Oid) -> Result<bool> {
    Ok(!query::<()>(&format!("SELECT FROM {} LIMIT 1", relation::display(table)))?.is_empty())
}

fn create(
    name: &QualifiedName,
    fields: &[Field],
    key: Option<&[String]>,
    method: Method,
) -> Result<Oid> {
    check_key(&name.to_string(), key, method)?;
    let mut list: Vec<_> = fields
        .iter()
        .filter(|field| field.is_merged)
        .map(|field| format!("{} {}", field.name(), field.type_sql()))
        .collect();
    list.extend(match method {
        Method::Mirror => None,
        Method::SoftDelete => Some(r#""deleted$" timestamptz"#.to_owned()),
        Method::History => {
            Some(r#""valid_from$" timestamptz NOT NULL, "valid_to$" timestamptz"#.to_owned())
        }
    });
    run(&format!("CREATE TABLE {name} ({})", list.join(", ")))?;
    match (key.map(quote_list), method) {
        (Some(key), Method::History) => {
            run(&format!(r#"CREATE UNIQUE INDEX ON {name} ({key}) WHERE "valid_to$" IS NULL"#))?
        }
        (Some(key), _) => run(&format!("ALTER TABLE {name} ADD PRIMARY KEY ({key})"))?,
        (None, _) => {}
    }
    relation::find_qualified(name).ok_or_else(|| Error::internal("a new table is missing"))
}
