//! The rules engine of Streams: which messages a client takes, and what it makes of them.

pub mod capture;
pub mod condition;
pub mod message;
pub mod routine;
pub mod transform;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use self::condition::{Condition, Variable};
use self::message::{Message, Outline};
use self::routine::Callable;
use crate::catalog::processes::Process;
use crate::catalog::rules::{self, Rule};
use crate::catalog::trails;
use crate::change::lcr::{AnyData, DdlLcr, Header, RowLcr};
use crate::pg::datum::ToSql;
use crate::pg::text::{QualifiedName, oracle_name};
use crate::pg::{Error, Oid, Result, SqlState, relation};

/// More kinds of record than this, and the client forgets what it knows of them.
const MOST_REMEMBERED: usize = 100_000;

pub struct Compiled {
    pub rule: Rule,
    condition: Condition,
}

impl Compiled {
    pub fn new(mut rule: Rule) -> Result<Self> {
        let condition =
            Condition::parse(&rule.definition.condition, rule.definition.message_type.as_deref())?;
        rule.definition.only_name.clone_from(&condition.only_name);
        Ok(Self { rule, condition })
    }

    /// Has the server check the condition for each kind of record that it suits.
    pub fn check(&self) -> Result<()> {
        let (row, ddl, text) = (None::<RowLcr>, None::<DdlLcr>, None::<String>);
        let is_message = self.rule.definition.message_type.is_some();
        let samples: [(_, &dyn ToSql); 3] =
            [(Variable::Dml, &row), (Variable::Ddl, &ddl), (Variable::Message, &text)];
        let suited = samples.into_iter().filter(|(kind, _)| {
            is_message == (*kind == Variable::Message) && self.condition.suits(*kind)
        });
        for (_, sample) in suited {
            for part in self.condition.simple.iter().chain(&self.condition.rest) {
                self.ask(
                    &format!("SELECT true FROM (SELECT WHERE {part}) AS checked LIMIT 0"),
                    sample,
                )?;
            }
        }
        Ok(())
    }

    fn ask(&self, sql: &str, value: &dyn ToSql) -> Result<bool> {
        Ok(!routine::ask::<bool>(&self.rule, sql, &[value])?.is_empty())
    }

    fn holds(&self, part: Option<&String>, message: &AnyData) -> Result<bool> {
        let value: &dyn ToSql = match message {
            AnyData::Row(lcr) => &**lcr,
            AnyData::Ddl(lcr) => &**lcr,
            AnyData::Value(value) => &value.text,
        };
        part.map_or(Ok(true), |part| self.ask(&format!("SELECT true WHERE {part}"), value))
    }

    fn suits(&self, message: &AnyData) -> bool {
        match (message, &self.rule.definition.message_type) {
            (AnyData::Value(value), Some(wanted)) => value.type_name == *wanted,
            (_, Some(_)) => false,
            (AnyData::Value(_), None) => self.condition.suits(Variable::Message),
            (AnyData::Row(_), None) => self.condition.suits(Variable::Dml),
            (AnyData::Ddl(_), None) => {
                self.condition.suits(Variable::Ddl) && self.rule.definition.subset.is_none()
            }
        }
    }

    /// Whether its simple part is all there is to it.
    fn is_settled(&self) -> bool {
        self.condition.rest.is_none() && self.rule.definition.subset.is_none()
    }

    fn transform(&self, mut message: AnyData) -> Result<AnyData> {
        if let Some(function) = &self.rule.definition.function {
            let result = Callable::find(function, 1)?
                .call::<Option<AnyData>>(self.rule.creator, &[&message])?;
            message = result.flatten().ok_or_else(|| {
                Error::new(
                    SqlState::ERRCODE_NULL_VALUE_NOT_ALLOWED,
                    format!("transformation function {} has returned NULL", function.name),
                )
                .hint("Have it return a message. To leave one out, use a rule.")
            })?;
        }
        if let AnyData::Row(lcr) = &mut message {
            transform::run(&self.rule, lcr)?;
        }
        Ok(message)
    }
}

/// What a client does with all the records of an outline.
#[derive(Clone)]
enum Verdict {
    Skip,
    Pass(Rc<Outline>, Option<Rc<Compiled>>),
    /// It depends on their values.
    Examine,
}

/// The rules whose simple parts hold for a kind of record.
struct Candidates {
    negative: Vec<Rc<Compiled>>,
    /// `None` where there is no rule set, which passes everything.
    positive: Option<Vec<Rc<Compiled>>>,
}

impl Candidates {
    fn may_pass(&self) -> bool {
        !self.negative.iter().any(|rule| rule.is_settled())
            && self.positive.as_ref().is_none_or(|rules| !rules.is_empty())
    }
}

/// A message that a client takes, and the rule that passed it.
pub type Passed<'a> = (Message<'a>, Option<Rc<Compiled>>);

pub struct Client {
    pub process: Process,
    all: Candidates,
    /// By the JSON of a record that has only what simple parts ask for.
    known: RefCell<HashMap<String, Rc<Candidates>>>,
}

fn stripped(message: &AnyData) -> AnyData {
    let strip = |header: &Header| Header {
        source_database: header.source_database.clone(),
        command_type: header.command_type.clone(),
        object_owner: header.object_owner.clone(),
        object_name: header.object_name.clone(),
        tag: header.tag.clone(),
        ..Header::default()
    };
    match message {
        AnyData::Row(lcr) => {
            AnyData::Row(RowLcr { header: strip(&lcr.header), ..RowLcr::default() }.into())
        }
        AnyData::Ddl(lcr) => AnyData::Ddl(
            DdlLcr { header: strip(&lcr.header), text: String::new(), ..(**lcr).clone() }.into(),
        ),
        AnyData::Value(value) => AnyData::Value(crate::change::lcr::Typed {
            type_name: value.type_name.clone(),
            text: None,
        }),
    }
}

impl Client {
    pub fn load(process: Process) -> Result<Self> {
        Self::load_about(process, None)
    }

    /// With `tables`, it can be asked only about those.
    pub fn load_about(process: Process, tables: Option<&[Oid]>) -> Result<Self> {
        let shown = |table: &Oid| Some(oracle_name(&relation::name_of(*table)?.name));
        let names: Option<Vec<_>> = tables.map(|tables| tables.iter().filter_map(shown).collect());
        let load = |set| {
            rules::in_set_about(set, names.as_deref())?
                .into_iter()
                .map(|rule| Compiled::new(rule).map(Rc::new))
                .collect::<Result<Vec<_>>>()
        };
        let negative = process.negative_rule_set.map(load).transpose()?.unwrap_or_default();
        let all = Candidates { negative, positive: process.rule_set.map(load).transpose()? };
        Ok(Self { process, all, known: RefCell::default() })
    }

    fn candidates(&self, message: &AnyData) -> Result<Rc<Candidates>> {
        let message = stripped(message);
        let key = serde_json::to_string(&message)?;
        if let Some(known) = self.known.borrow().get(&key) {
            return Ok(Rc::clone(known));
        }
        let base =
            if let AnyData::Ddl(lcr) = &message { lcr.base_table_name.as_ref() } else { None };
        let names = [message.header().and_then(|header| header.object_name.as_ref()), base]
            .map(|name| name.map(|name| oracle_name(name)));
        let may_hold = |rule: &&Rc<Compiled>| {
            (rule.condition.only_name.is_none() || names.contains(&rule.condition.only_name))
                && rule.suits(&message)
        };
        let select = |rules: &Vec<Rc<Compiled>>| {
            let mut selected = Vec::new();
            for rule in rules.iter().filter(may_hold) {
                selected.extend(
                    rule.holds(rule.condition.simple.as_ref(), &message)?.then(|| Rc::clone(rule)),
                );
            }
            Ok::<_, Error>(selected)
        };
        let found = Rc::new(Candidates {
            negative: select(&self.all.negative)?,
            positive: self.all.positive.as_ref().map(select).transpose()?,
        });
        let mut known = self.known.borrow_mut();
        if known.len() == MOST_REMEMBERED {
            known.clear();
        }
        known.insert(key, Rc::clone(&found));
        Ok(found)
    }

    /// Whether it may take some row changes of one of its source's tables.
    pub fn may_take(&self, table: &QualifiedName) -> Result<bool> {
        let database = self.process.source_name()?;
        for command in ["INSERT", "UPDATE", "DELETE"] {
            for tag in [None, Some(vec![0])] {
                let header = Header { tag, ..capture::header(&database, command, table) };
                if self
                    .candidates(&AnyData::Row(RowLcr { header, ..RowLcr::default() }.into()))?
                    .may_pass()
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn work_out(&self, outline: &Rc<Outline>) -> Result<Verdict> {
        let candidates = self.candidates(&AnyData::Row(
            RowLcr { header: outline.lcr.header.clone(), ..RowLcr::default() }.into(),
        ))?;
        let first = candidates.positive.iter().flatten().next().cloned();
        let is_plain = |first: &Rc<Compiled>| {
            let definition = &first.rule.definition;
            first.is_settled()
                && definition.function.is_none()
                && definition.transformations.iter().all(|one| one.action.only_rearranges())
        };
        Ok(match () {
            _ if !candidates.may_pass() => Verdict::Skip,
            _ if !candidates.negative.is_empty() || !first.iter().all(is_plain) => Verdict::Examine,
            _ => {
                let mut lcr = outline.lcr.clone();
                first.iter().try_for_each(|first| transform::run(&first.rule, &mut lcr))?;
                Verdict::Pass(Outline::new(lcr), first)
            }
        })
    }

    #[inline]
    fn verdict(&self, outline: &Rc<Outline>) -> Result<Verdict> {
        let id = self.process.id;
        let known = outline
            .verdicts
            .borrow()
            .iter()
            .find(|(of, _)| *of == id)
            .map(|(_, verdict)| verdict.clone());
        known.map_or_else(
            || {
                self.work_out(outline)
                    .inspect(|verdict| outline.verdicts.borrow_mut().push((id, verdict.clone())))
            },
            Ok,
        )
    }

    /// Whether it takes all records of an outline just as they are.
    pub fn passes_unchanged(&self, outline: &Rc<Outline>) -> Result<bool> {
        Ok(matches!(self.verdict(outline)?, Verdict::Pass(passed, _) if passed.lcr == outline.lcr))
    }

    /// A record that is being tracked gets an entry, which has `action` if it is taken.
    #[inline]
    pub fn judge<'a>(&self, message: Message<'a>, action: &str) -> Result<Option<Passed<'a>>> {
        if let Message::Outlined(outline, images) = &message {
            match self.verdict(outline)? {
                Verdict::Skip => return Ok(None),
                Verdict::Pass(outline, rule) => {
                    return Ok(Some((Message::Outlined(outline, *images), rule)));
                }
                Verdict::Examine => {}
            }
        }
        let tracked = message.header().filter(|header| header.label().is_some()).cloned();
        let passed = self.examine(message.into_full()?)?;
        let action = if passed.is_some() { action } else { "left out by its rules" };
        tracked.iter().try_for_each(|header| trails::record(&self.process, header, action))?;
        Ok(passed)
    }

    /// The same without the tracking.
    pub fn examine<'a>(&self, mut message: AnyData) -> Result<Option<Passed<'a>>> {
        let candidates = self.candidates(&message)?;
        // What happens to a whole table happens to the rows that a condition picks, too.
        let is_wholesale = matches!(&message, AnyData::Row(lcr) if [message::TRUNCATE, message::UNSEEN_CHANGE].contains(&&*lcr.header.command_type));
        for rule in candidates.negative.iter().filter(|rule| !is_wholesale || rule.is_settled()) {
            if rule.holds(rule.condition.rest.as_ref(), &message)? {
                return Ok(None);
            }
        }
        let Some(positive) = &candidates.positive else {
            return Ok(Some((Message::Full(message), None)));
        };
        for rule in positive {
            let holds = (is_wholesale || rule.holds(rule.condition.rest.as_ref(), &message)?)
                && match (&rule.rule.definition.subset, &mut message) {
                    (Some(subset), AnyData::Row(lcr)) => {
                        transform::migrate(&rule.rule, subset, lcr)?
                    }
                    _ => true,
                };
            if holds {
                return Ok(Some((Message::Full(rule.transform(message)?), Some(Rc::clone(rule)))));
            }
        }
        Ok(None)
    }
}
