//! `cdc_rule_adm`: rules and rule sets by hand.

use super::access::{self, arguments, invalid, is_true};
use super::processes::alter_option;
use crate::arguments::Arguments;
use crate::catalog::processes::{self, Process};
use crate::catalog::rules::{self, Definition, Rule};
use crate::pg::call::Call;
use crate::pg::text::QualifiedName;
use crate::pg::{Error, Result, SqlState, role, setting};
use crate::publish::coverage;
use crate::rules::Compiled;

const RULE: &str = "rule_name";
const SET: &str = "rule_set_name";

fn missing(what: &str, name: &QualifiedName, number: u32) -> Error {
    Error::new(SqlState::ERRCODE_UNDEFINED_OBJECT, format!("{what} {name} does not exist"))
        .oracle(number)
        .hint("See cdc_dictionary.dba_rules and dba_rule_sets. A name without an owner is one of your own.")
}

fn taken(what: &str, name: &QualifiedName, number: u32) -> Error {
    Error::new(SqlState::ERRCODE_DUPLICATE_OBJECT, format!("{what} {name} already exists"))
        .oracle(number)
        .hint("Choose another name.")
}

fn in_use(what: impl std::fmt::Display, hint: &str) -> Error {
    Error::new(SqlState::ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST, format!("{what} is in use"))
        .oracle(24148)
        .hint(hint)
}

pub fn own_rule(name: &QualifiedName) -> Result<Rule> {
    let rule = rules::find(name)?.ok_or_else(|| missing("rule", name, 24147))?;
    access::check_acts_for(rule.creator, format!("rule {name}")).map(|()| rule)
}

pub fn own_set(name: &QualifiedName) -> Result<i32> {
    let set = rules::find_set(name)?.ok_or_else(|| missing("rule set", name, 24141))?;
    access::check_acts_for(set.creator, format!("rule set {name}")).map(|()| set.id)
}

pub fn users_of(set: i32) -> Result<Vec<Process>> {
    Ok(processes::all()?
        .into_iter()
        .filter(|process| [process.rule_set, process.negative_rule_set].contains(&Some(set)))
        .collect())
}

/// Rules have only the context of Streams.
fn check_context(arguments: Arguments) -> Result<()> {
    let contexts =
        ["SYS.STREAMS$_EVALUATION_CONTEXT", "STREAMS$_EVALUATION_CONTEXT"].map(|name| (name, ()));
    arguments.keyword("evaluation_context", &contexts, 24150).map(drop)
}

/// A condition means what it does in the session that gives it.
fn keep_settings(definition: &mut Definition) {
    definition.search_path = access::search_path();
    [definition.time_zone, definition.date_style] =
        [c"TimeZone", c"DateStyle"].map(|name| setting::get(name).unwrap_or_default());
}

/// `None` if the name is taken.
pub fn insert(name: &QualifiedName, mut definition: Definition) -> Result<Option<i32>> {
    keep_settings(&mut definition);
    let compiled =
        Compiled::new(Rule { id: 0, name: name.clone(), creator: role::current(), definition })?;
    compiled.check()?;
    rules::insert(name, compiled.rule.creator, &compiled.rule.definition)
}

pub fn create_rule(call: &Call) -> Result<()> {
    let arguments = arguments(call);
    check_context(arguments)?;
    let (name, condition) = (
        arguments.new_owned_name(RULE)?,
        arguments.required("condition", arguments.text("condition")?)?,
    );
    let (comment, action_context) =
        (arguments.text("rule_comment")?, arguments.text("action_context")?);
    insert(&name, Definition { condition, comment, action_context, ..Definition::default() })?
        .map(drop)
        .ok_or_else(|| taken("rule", &name, 24146))
}

/// Changes the rule that `rule_name` names.
pub fn alter_named(
    arguments: Arguments,
    change: impl FnOnce(&mut Rule) -> Result<()>,
) -> Result<()> {
    let mut rule = own_rule(&arguments.owned_name(RULE)?)?;
    change(&mut rule)?;
    rules::update(&Compiled::new(rule)?.rule)
}

pub fn alter_rule(call: &Call) -> Result<()> {
    let (arguments, mut sets) = (arguments(call), Vec::new());
    check_context(arguments)?;
    if is_true(arguments, "remove_evaluation_context")? {
        Error::remark(
            "remove_evaluation_context has no effect: all rules have the context of Streams",
        )
        .notice();
    }
    alter_named(arguments, |rule| {
        let definition = &mut rule.definition;
        alter_option(
            arguments,
            "remove_rule_comment",
            arguments.text("rule_comment")?,
            &mut definition.comment,
        )?;
        alter_option(
            arguments,
            "remove_action_context",
            arguments.text("action_context")?,
            &mut definition.action_context,
        )?;
        let Some(condition) = arguments.text("condition")? else { return Ok(()) };
        definition.condition = condition;
        keep_settings(definition);
        sets = rules::sets_of(rule.id)?;
        Compiled::new(rule.clone())?.check()
    })?;
    coverage::review_users_of(&sets)
}

pub fn drop_rule(call: &Call) -> Result<()> {
    let rule = own_rule(&arguments(call).owned_name(RULE)?)?;
    let sets = rules::sets_of(rule.id)?;
    if !sets.is_empty() && !is_true(arguments(call), "force")? {
        return Err(in_use(
            format!("rule {}", rule.name),
            "Remove it from its rule sets, or pass force => true.",
        ));
    }
    rules::delete(rule.id)?;
    coverage::review_users_of(&sets)
}

pub fn create_rule_set(call: &Call) -> Result<()> {
    let arguments = arguments(call);
    check_context(arguments)?;
    let name = arguments.new_owned_name(SET)?;
    rules::insert_set(&name, role::current(), arguments.text("rule_set_comment")?.as_deref())?
        .map(drop)
        .ok_or_else(|| taken("rule set", &name, 24153))
}

/// With `drops_rules`, those of the caller's rules that no other set has go too.
pub fn remove_set(set: i32, drops_rules: bool) -> Result<()> {
    let members = rules::in_set(set)?;
    rules::delete_set(set)?;
    for rule in members.iter().filter(|rule| drops_rules && role::acts_for(rule.creator)) {
        if rules::sets_of(rule.id)?.is_empty() {
            rules::delete(rule.id)?;
        }
    }
    Ok(())
}

pub fn drop_rule_set(call: &Call) -> Result<()> {
    let name = arguments(call).owned_name(SET)?;
    let set = own_set(&name)?;
    match users_of(set)?.first() {
        Some(user) => {
            Err(in_use(format!("rule set {name}"), &format!("Take it from {user} first.")))
        }
        None => remove_set(set, is_true(arguments(call), "delete_rules")?),
    }
}

pub fn add_rule(call: &Call) -> Result<()> {
    let arguments = arguments(call);
    check_context(arguments)?;
    let (rule, set) =
        (own_rule(&arguments.owned_name(RULE)?)?, own_set(&arguments.owned_name(SET)?)?);
    match rules::add_member(set, rule.id, arguments.text("rule_comment")?.as_deref())? {
        true => coverage::review_users_of(&[set]),
        false => Err(invalid(
            format!("rule {} is in the rule set already", rule.name),
            "Add each rule once.",
        )),
    }
}

pub fn remove_member(set: i32, rule: &Rule) -> Result<()> {
    match rules::remove_member(set, rule.id)? {
        true => Ok(()),
        false => Err(invalid(
            format!("rule {} is not in the rule set", rule.name),
            "See cdc_dictionary.dba_rule_set_rules.",
        )),
    }
}

pub fn remove_rule(call: &Call) -> Result<()> {
    let arguments = arguments(call);
    check_context(arguments)?;
    let (name, set) = (arguments.owned_name(RULE)?, own_set(&arguments.owned_name(SET)?)?);
    remove_member(set, &rules::find(&name)?.ok_or_else(|| missing("rule", &name, 24147))?)?;
    coverage::review_users_of(&[set])
}
