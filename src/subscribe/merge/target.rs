//! A table that a window is merged into: finding, creating or taking one over.

use super::field::{self, Field, columns_of};
use super::{Request, claims, columns, key, query, run};
use crate::catalog::merges::{self, MergeTarget, Method};
use crate::catalog::sources;
use crate::catalog::subscriptions::{SubscribedTable, Subscription};
use crate::catalog::tables::{self, ChangeTable};
use crate::pg::datum::Keyword;
use crate::pg::text::{QualifiedName, quote_literal};
use crate::pg::{Error, Oid, Result, SqlState, relation};
use crate::store::net;
use crate::subscribe::subscriptions::check_replayable;

/// The comment on a table that we made. Unlike our catalog, it outlasts the subscription.
const OURS: &str = "Made by pg_cdc.";

/// What a target has, apart from the window.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    InStep,
    Empty,
    /// Its rows are to be replaced, and the caller need not ask for that.
    Outdated,
}

pub struct Target {
    pub table: ChangeTable,
    pub subscribed: SubscribedTable,
    pub view: Oid,
    pub state: MergeTarget,
    pub fields: Vec<Field>,
    pub standing: Standing,
    /// Why only a seed can bring it in step, whatever the window has.
    pub flaw: Option<&'static str>,
    /// Whether we created it, and so may replace its key.
    pub is_ours: bool,
    /// Whether its rows have yet to be made to fit `state.key`.
    pub has_new_key: bool,
}

impl Target {
    /// `None` for a dropped source that has no target, or nothing more to give it.
    pub fn open(
        request: &Request,
        subscription: &Subscription,
        table: ChangeTable,
        subscribed: SubscribedTable,
    ) -> Result<Option<Self>> {
        let kept = merges::find(subscription.handle, table.id, request.schema)?;
        if table.is_source_dropped && (kept.is_none() || subscribed.view.is_none()) {
            return kept.map_or(Ok(()), abandon).map(|()| None);
        }
        check_replayable(&table, "merge_window")?;
        let view = subscribed.view.ok_or_else(|| {
            Error::wrong_state(format!(
                "the subscriber view of change table {} has been dropped",
                relation::display(table.relation)
            ))
            .hint("Drop the subscription, and create it again.")
        })?;
        let (fields, key) =
            (field::all(&table, &subscribed)?, net::key_of(&table, &subscribed.columns)?);
        let source = tables::source_name(table.id)?;
        let named = relation::find(request.schema, &source.name);
        let own = kept.as_ref().map(|kept| kept.relation);
        let predecessor =
            match named.filter(|named| Some(*named) != own && !table.is_source_dropped) {
                Some(named) => claims::predecessor(named, &source, own)?,
                None => None,
            };
        let relation = match own.or(named) {
            Some(found) => found,
            None => {
                let name = QualifiedName {
                    schema: request.schema_name.clone(),
                    name: source.name.clone(),
                };
                create(&name, &fields, key.as_deref(), request.method)?
            }
        };
        let state = kept.unwrap_or_else(|| {
            let (names, types) = columns::signature(&fields);
            MergeTarget {
                handle: subscription.handle,
                table_id: table.id,
                relation,
                method: request.method,
                merged_through: subscription.low,
                not_before: None,
                key: key.clone(),
                names,
                types,
                had_rows: true,
            }
        });
        let is_empty = state.had_rows && !has_rows(relation)?;
        let mut target = Self {
            table,
            subscribed,
            view,
            state,
            fields,
            standing: if is_empty { Standing::Empty } else { Standing::InStep },
            flaw: None,
            is_ours: merges::has_comment(relation, OURS)? || !key::indexes(relation)?.is_empty(),
            has_new_key: false,
        };
        match (own, predecessor) {
            (Some(_), _) => {}
            (None, Some(predecessor)) => target.take_over(predecessor, &source)?,
            (None, None) if named.is_some() => target.adopt(request.reseeds)?,
            (None, None) => {}
        }
        if own.is_none() {
            // The subscription's other tables have to see that this one is taken.
            merges::save(&target.state)?;
        }
        target.check_filter()?;
        if target.has_source() {
            key::follow(&mut target, key)?;
        }
        target.check_method(request.method)?;
        columns::follow(&mut target)?;
        Ok(Some(target))
    }

    /// The table has the shape and the rows of a source that has been dropped.
    fn take_over(&mut self, predecessor: MergeTarget, source: &QualifiedName) -> Result<()> {
        merges::forget(predecessor.relation)?;
        match tables::source_name(predecessor.table_id)? == *source {
            true => self.outdate(),
            false => self.flaw = Some("It has the rows of another source, which has been dropped."),
        }
        let MergeTarget { handle, table_id, merged_through, .. } = self.state;
        self.state = MergeTarget { handle, table_id, merged_through, ..predecessor };
        Ok(())
    }

    /// A table of the user's that has rows is taken to have those from just before the window.
    fn adopt(&mut self, reseeds: bool) -> Result<()> {
        let found = self.state.relation;
        let is_source = self.table.live_source().is_some_and(|source| source == found)
            || sources::containing(&[found])?
                .iter()
                .any(|source| Some(*source) == self.table.source);
        if is_source || !tables::owning(&[found])?.is_empty() {
            return Err(Error::new(
                SqlState::ERRCODE_WRONG_OBJECT_TYPE,
                format!("{} is the source itself, or a change table", self.name()),
            )
            .hint("Pass another target_schema."));
        }
        if reseeds {
            self.outdate();
        }
        if self.is_ours {
            let present = columns_of(found);
            let has = |name: &str| present.iter().any(|column| column.name == name);
            self.state.method = match (has("valid_to$"), has("deleted$")) {
                (true, _) => Method::History,
                (_, true) => Method::SoftDelete,
                _ => Method::Mirror,
            };
            (self.state.names, self.state.types) = present
                .iter()
                .map(|column| (column.name.clone(), column.data_type.to_string()))
                .unzip();
            self.state.key = key::indexes(found)?.pop().map(|index| index.columns);
            if self.standing == Standing::InStep {
                self.flaw =
                    Some("It was filled from a subscription or a change table that is gone.");
            }
        }
        Ok(())
    }

    /// Has its rows replaced unasked, unless something else already needs the caller's consent.
    pub fn outdate(&mut self) {
        if self.standing == Standing::InStep && self.flaw.is_none() {
            self.standing = Standing::Outdated;
        }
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

    pub fn is_key(&self, column: &String) -> bool {
        self.state.key.as_ref().is_some_and(|key| key.contains(column))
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
        key::check(&self.name(), self.state.key.as_deref(), method)
    }

    /// A dropped column is NULL in every change, so the filter would pass all of them or none.
    fn check_filter(&self) -> Result<()> {
        let is_lost = |field: &&Field| {
            field.source_name.is_none()
                && self.subscribed.filter_columns.contains(&field.column.name)
        };
        match self.fields.iter().find(is_lost) {
            None => Ok(()),
            Some(field) => Err(Error::wrong_state(format!(
                "the row filter for {} reads column {}, which its source has dropped",
                self.name(),
                field.name()
            ))
            .hint("Create the subscription again with another row_filter, and then pass reseed => 'Y'.")),
        }
    }
}

/// For a source whose view went with it, as when a type in its schema is dropped too. Warns once.
fn abandon(state: MergeTarget) -> Result<()> {
    if state.merged_through < i64::MAX {
        Error::remark(format!(
            "table {} is left as it is, and may lack its source's last changes",
            relation::display(state.relation)
        ))
        .detail("The source has been dropped, and so has its subscriber view.")
        .warn();
    }
    merges::save(&MergeTarget { merged_through: i64::MAX, ..state })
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
    key::check(&name.to_string(), key, method)?;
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
    run(&format!("COMMENT ON TABLE {name} IS {}", quote_literal(OURS)))?;
    let table =
        relation::find_qualified(name).ok_or_else(|| Error::internal("a new table is missing"))?;
    key.map_or(Ok(()), |key| key::enforce(table, key, method, false)).map(|()| table)
}
