//! `cdc_streams_adm`'s rules for tables, schemas, the database, subsets and messages.

use super::access::{self, arguments, invalid, is_true};
use super::{processes, propagation_adm, rule_adm};
use crate::arguments::Arguments;
use crate::catalog::processes::{self as catalog, Kind, Process};
use crate::catalog::rules::{self, Definition, Purpose, Subset};
use crate::pg::call::{Call, Record};
use crate::pg::datum::Keyword;
use crate::pg::text::{self, MAX_NAME_LENGTH, QualifiedName, oracle_name, quote_literal};
use crate::pg::types::Type;
use crate::pg::{Error, Oid, Result, SqlState, database, relation, role};
use crate::rules::condition;

const SOURCE_QUEUE: &str = "source_queue_name";

/// A name of the caller's that `insert` finds free, and what that gives.
fn make_up<T>(
    stem: &str,
    insert: impl Fn(&QualifiedName) -> Result<Option<T>>,
) -> Result<(QualifiedName, T)> {
    let stem = Some(stem)
        .filter(|stem| text::to_server(stem).len() + 10 <= MAX_NAME_LENGTH)
        .unwrap_or("rule");
    loop {
        let name = QualifiedName {
            schema: role::name(role::current()),
            name: format!("{stem}{}", rules::next_number()?),
        };
        if let Some(made) = insert(&name)? {
            return Ok((name, made));
        }
    }
}

fn kind(arguments: Arguments) -> Result<Kind> {
    if arguments.call().has(SOURCE_QUEUE) {
        return Ok(Kind::Propagation);
    }
    arguments.required("streams_type", arguments.keyword("streams_type", Kind::ALL, 23605)?)
}

/// The client that a call is for, which may yet have to be created.
struct Recipient {
    process: Process,
    is_new: bool,
    rule_set: i32,
    /// The only tables whose capture the call can change.
    among: Option<Vec<Oid>>,
}

impl Recipient {
    /// `takes_captured` is for an apply that has to be created.
    fn of(arguments: Arguments, is_positive: bool, takes_captured: bool) -> Result<Self> {
        let kind = kind(arguments)?;
        let (queue, address) = match (kind, arguments.call().has(SOURCE_QUEUE)) {
            (_, true) => (
                arguments.owned_name(SOURCE_QUEUE)?,
                Some(propagation_adm::address_in(arguments, "destination_queue_name")?),
            ),
            (Kind::Propagation, _) => {
                return Err(invalid(
                    "a propagation's rules need its two queues",
                    "Use one of the add_*_propagation_rules calls.",
                ));
            }
            _ => (arguments.owned_name("queue_name")?, None),
        };
        propagation_adm::check_queue_to_queue(arguments)?;
        let leads_there = |process: &Process| {
            address
                .as_ref()
                .is_none_or(|to| process.address().is_ok_and(|own| own.is_same_place(to)))
        };
        let name =
            arguments.text("streams_name")?.map(|_| arguments.name("streams_name")).transpose()?;
        let mut found = catalog::all()?;
        found.retain(|process| {
            process.kind == kind
                && name.as_ref().map_or(
                    process.settings.queue.as_ref() == Some(&queue) && leads_there(process),
                    |name| *name == process.name,
                )
        });
        let (mut process, is_new) = match &found[..] {
            [only] if only.settings.queue.as_ref() != Some(&queue) => {
                return Err(invalid(
                    format!("{only} does not use queue {queue}"),
                    "Pass its queue_name.",
                ));
            }
            [only] if !leads_there(only) => {
                return Err(invalid(
                    format!("{only} has another destination"),
                    "Pass its destination_queue_name, or another name.",
                ));
            }
            [only] => (processes::lock(only)?.1, false),
            [] => {
                let made_up = || processes::make_up_name(kind);
                let mut process =
                    processes::draft(name.map_or_else(made_up, Ok)?, kind, &queue, None)?;
                // A queue that only synchronous capture feeds has no records but the enqueued ones.
                let feeders: Vec<_> =
                    catalog::of_queue(process.queue_id)?.iter().map(|other| other.kind).collect();
                let is_fed_by_log =
                    feeders.contains(&Kind::Capture) || !feeders.contains(&Kind::SyncCapture);
                process.settings.takes_captured =
                    kind == Kind::Apply && takes_captured && is_fed_by_log;
                process.settings.address = address;
                (process, true)
            }
            _ => {
                return Err(invalid(
                    format!("queue {queue} has several clients of this type"),
                    "Pass the streams_name.",
                ));
            }
        };
        let place =
            if is_positive { &mut process.rule_set } else { &mut process.negative_rule_set };
        let table = arguments
            .call()
            .has("table_name")
            .then(|| access::object_name(arguments, "table_name"))
            .transpose()?;
        // A process without a positive set has taken everything.
        let among = table
            .filter(|_| place.is_some())
            .map(|table| Vec::from_iter(relation::find_qualified(&table)));
        let rule_set = match *place {
            Some(set) => {
                access::check_acts_for(rules::get_set(set)?.creator, "the client's rule set")
                    .map(|()| set)?
            }
            None => make_up("ruleset$_", |name| rules::insert_set(name, role::current(), None))?.1,
        };
        *place = Some(rule_set);
        Ok(Self { process, is_new, rule_set, among })
    }

    /// Returns the rule's name.
    fn add(&self, stem: &str, definition: Definition) -> Result<String> {
        let (name, rule) = make_up(stem, |name| rule_adm::insert(name, definition.clone()))?;
        rules::add_member(self.rule_set, rule, None)?;
        Ok(format!("{}.{}", oracle_name(&name.schema), oracle_name(&name.name)))
    }

    fn finish(self) -> Result<()> {
        match self.is_new {
            true => processes::create(self.process).map(drop),
            false => catalog::save(&self.process).and_then(|()| {
                crate::publish::coverage::review_users_among(
                    &[self.rule_set],
                    self.among.as_deref(),
                )
            }),
        }
    }
}

/// What the call's rules are for, by which parameter it has.
fn purpose(arguments: Arguments) -> Result<Purpose> {
    let (schema, table) = match () {
        _ if arguments.call().has("table_name") => {
            let name = access::object_name(arguments, "table_name")?;
            let named = arguments
                .text("streams_name")?
                .map(|_| catalog::find(&arguments.name("streams_name")?))
                .transpose()?;
            let is_here = !named.flatten().is_some_and(|process| process.is_downstream());
            (kind(arguments)?.captures() && is_here)
                .then(|| check_capturable(&name))
                .transpose()?;
            (Some(name.schema), Some(name.name))
        }
        _ if arguments.call().has("schema_name") => (Some(arguments.name("schema_name")?), None),
        _ => (None, None),
    };
    Ok(Purpose {
        schema,
        table,
        is_ddl: false,
        includes_tagged: is_true(arguments, "include_tagged_lcr")?,
        source_database: access::database_name(arguments, "source_database")?,
        original_condition: String::new(),
    })
}

/// A table need not exist yet, but a rule for what can never be captured would pass nothing.
fn check_capturable(name: &QualifiedName) -> Result<()> {
    let Some(table) = relation::find_qualified(name) else {
        Error::remark(format!("table {name} does not exist, and will be captured once it does"))
            .notice();
        return Ok(());
    };
    match catalog::capturable(Some(&[table]))?.is_empty() || relation::is_system_schema(&name.schema) {
        false => Ok(()),
        true => Err(Error::new(SqlState::ERRCODE_WRONG_OBJECT_TYPE, format!("{name} cannot be captured"))
            .oracle(23606)
            .hint("Name one of the application's permanent tables. For a partition, name the partitioned table.")),
    }
}

/// For a table, a schema or the database.
pub fn check_exists(scope: &QualifiedName) -> Result<()> {
    let what = match () {
        _ if scope.schema.is_empty() && scope.name.is_empty() => return Ok(()),
        _ if relation::find_schema(&scope.schema).is_none() => {
            format!("schema \"{}\"", scope.schema)
        }
        _ if scope.name.is_empty() => return Ok(()),
        _ if relation::find_qualified(scope).is_none() => format!("table {scope}"),
        _ => return check_capturable(scope),
    };
    Err(Error::new(SqlState::ERRCODE_UNDEFINED_OBJECT, format!("{what} does not exist"))
        .oracle(23606)
        .hint("A name is folded to lower case unless it is in double quotes."))
}

impl Purpose {
    fn stem(&self) -> String {
        self.table.clone().or(self.schema.clone()).unwrap_or_else(database::current_name)
    }

    fn definition(self, and_condition: Option<&str>) -> Definition {
        let variable = if self.is_ddl { ":ddl" } else { ":dml" };
        let is = |method: &str, name: &Option<String>| {
            name.as_ref().map(|name| {
                format!("{variable}.{method}() = {}", quote_literal(&oracle_name(name)))
            })
        };
        let object = |owner, name| {
            is(owner, &self.schema)
                .into_iter()
                .chain(is(name, &self.table))
                .collect::<Vec<_>>()
                .join(" AND ")
        };
        let own = object("get_object_owner", "get_object_name");
        let scope = match self.is_ddl {
            _ if own.is_empty() => None,
            true => Some(format!(
                "(({own}) OR ({}))",
                object("get_base_table_owner", "get_base_table_name")
            )),
            false => Some(own),
        };
        let tag = format!(
            "{variable}.is_null_tag() {}",
            if self.includes_tagged { "IN ('Y', 'N')" } else { "= 'Y'" }
        );
        let parts = [
            scope,
            Some(tag),
            is("get_source_database_name", &self.source_database),
            and_condition.map(|given| format!("({given}\n)")),
        ];
        let condition = parts.into_iter().flatten().collect::<Vec<_>>().join(" AND ");
        Definition {
            purpose: Some(Self { original_condition: condition.clone(), ..self }),
            condition,
            ..Definition::default()
        }
    }
}

pub fn add_rules(call: &Call) -> Result<Record> {
    let arguments = arguments(call);
    let (purpose, and_condition) = (purpose(arguments)?, arguments.text("and_condition")?);
    and_condition
        .iter()
        .try_for_each(|given| condition::Condition::parse(given, None).map(drop))?;
    let wanted = [
        (false, arguments.optional("include_dml")?.unwrap_or(true)),
        (true, is_true(arguments, "include_ddl")?),
    ];
    if wanted.iter().all(|(_, is_wanted)| !is_wanted) {
        return Err(invalid(
            "there is no rule to add",
            "Pass include_dml => true or include_ddl => true.",
        ));
    }
    if wanted[1].1 && kind(arguments)? == Kind::SyncCapture {
        return Err(invalid(
            "synchronous capture has no DDL",
            "Leave include_ddl out, or use the streams_type 'capture'.",
        ));
    }
    let recipient =
        Recipient::of(arguments, arguments.optional("inclusion_rule")?.unwrap_or(true), true)?;
    let add = |(is_ddl, is_wanted): (bool, bool)| {
        is_wanted
            .then(|| {
                recipient.add(
                    &purpose.stem(),
                    Purpose { is_ddl, ..purpose.clone() }.definition(and_condition.as_deref()),
                )
            })
            .transpose()
    };
    let (dml, ddl) = (add(wanted[0])?, add(wanted[1])?);
    recipient.finish()?;
    call.record(&[&dml, &ddl])
}

pub fn add_subset_rules(call: &Call) -> Result<Record> {
    let arguments = arguments(call);
    let (purpose, given) = (
        purpose(arguments)?,
        arguments.required("dml_condition", arguments.text("dml_condition")?)?,
    );
    let (sql, _) = condition::on_columns(&given)?;
    let table = access::object_name(arguments, "table_name")?;
    if relation::find_qualified(&table)
        .is_some_and(|table| role::may_select(role::current(), table))
    {
        crate::rules::routine::run::<()>(
            role::current(),
            &access::search_path(),
            &format!(
                "SELECT FROM (TABLE {table}) AS {} WHERE ({sql}) LIMIT 0",
                text::quote_identifier(&table.name)
            ),
            &[],
        )?;
    }
    let recipient = Recipient::of(arguments, true, true)?;
    let add = |operation: &str| {
        let subset = Some(Subset { condition: given.clone(), operation: operation.to_owned() });
        recipient.add(&purpose.stem(), Definition { subset, ..purpose.clone().definition(None) })
    };
    let (insert, update, delete) = (add("INSERT")?, add("UPDATE")?, add("DELETE")?);
    recipient.finish()?;
    call.record(&[&insert, &update, &delete])
}

pub fn add_message_rule(call: &Call) -> Result<String> {
    let arguments = arguments(call);
    if kind(arguments)?.captures() {
        return Err(invalid(
            "a capture gets no users' messages",
            "Pass the streams_type 'apply' or 'dequeue'.",
        ));
    }
    let message_type =
        Type::parse(&arguments.required("message_type", arguments.text("message_type")?)?)?
            .without_modifier();
    let condition = arguments.required("rule_condition", arguments.text("rule_condition")?)?;
    let recipient =
        Recipient::of(arguments, arguments.optional("inclusion_rule")?.unwrap_or(true), false)?;
    let name = recipient.add(
        "rule$_",
        Definition {
            condition,
            message_type: Some(message_type.to_string()),
            ..Definition::default()
        },
    )?;
    recipient.finish().map(|()| name)
}

/// Without a `rule_name`, removes all. A messaging client goes with its last rule.
pub fn remove_rule(call: &Call) -> Result<()> {
    let arguments = arguments(call);
    let (_, process) = processes::named(arguments, "streams_name", &[kind(arguments)?])?;
    let set = if arguments.optional("inclusion_rule")?.unwrap_or(true) {
        process.rule_set
    } else {
        process.negative_rule_set
    };
    let set = set.ok_or_else(|| {
        Error::wrong_state(format!("{process} has no such rule set"))
            .oracle(26698)
            .hint("Check the inclusion_rule.")
    })?;
    access::check_acts_for(rules::get_set(set)?.creator, "the client's rule set")?;
    let named = arguments
        .text("rule_name")?
        .map(|_| rule_adm::own_rule(&arguments.owned_name("rule_name")?))
        .transpose()?;
    for rule in named.map_or_else(|| rules::in_set(set), |rule| Ok(vec![rule]))? {
        rule_adm::remove_member(set, &rule)?;
        if arguments.optional("drop_unused_rule")?.unwrap_or(true)
            && role::acts_for(rule.creator)
            && rules::sets_of(rule.id)?.is_empty()
        {
            rules::delete(rule.id)?;
        }
    }
    if process.kind == Kind::Dequeue
        && process.rule_set == Some(set)
        && rules::in_set(set)?.is_empty()
    {
        return processes::remove(&process, true);
    }
    crate::publish::coverage::review_users_of(&[set])
}
