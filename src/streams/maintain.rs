//! Setting replication up in one call. It writes a script of other calls, and runs or returns that.

use std::hash::Hasher;

use super::access::{arguments, invalid, is_true};
use super::propagation_adm::{address, scopes};
use crate::arguments::Arguments;
use crate::catalog::paths;
use crate::pg::call::Call;
use crate::pg::text::{self, MAX_NAME_LENGTH, QualifiedName, quote_identifier, quote_literal};
use crate::pg::{Error, Local, Result, database, link, role, spi};
use crate::propagation::{Action, Destination, Identity, arrival};

/// The comment by which a queue is known to have been made here.
pub const MARK: &str = "Made by cdc_streams_adm.maintain_*";
/// What the tags of a hub's applies start with.
const HUB_TAG: &str = "hub:";
const FILE_PARAMETERS: [&str; 6] = [
    "source_directory_object",
    "destination_directory_object",
    "script_name",
    "script_directory_object",
    "dump_file_name",
    "log_file",
];

static IS_RUNNING: Local<bool> = Local::new(false);

/// Whether a script is being run, in which a destination's queue comes after its propagation.
pub fn is_running() -> bool {
    IS_RUNNING.get()
}

fn name_literal(name: &str) -> String {
    quote_literal(&quote_identifier(name))
}

fn hash(name: &str) -> String {
    let mut hasher = siphasher::sip::SipHasher13::new();
    hasher.write(name.as_bytes());
    format!("{:08x}", hasher.finish() as u32)
}

/// The name of something that belongs to another database.
fn named_for(prefix: &str, database: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' };
    let stem: String = database.chars().map(plain).take(MAX_NAME_LENGTH - 20).collect();
    // Names that differ stay apart.
    let is_faithful =
        stem == database.replace('.', "_") && !(database.contains('.') && database.contains('_'));
    if is_faithful {
        format!("{prefix}_{stem}")
    } else {
        format!("{prefix}_{stem}_{}", hash(database))
    }
}

/// One of the two databases.
struct Site {
    name: String,
    user: String,
    /// How the other one reaches it.
    link: Option<String>,
    is_hub: bool,
}

/// The name of a propagation, and the statements for it and for its two ends.
struct Direction {
    propagation: String,
    sending: String,
    capturing: String,
    applying: String,
}

/// What both directions have in common.
struct Plan<'a> {
    arguments: Arguments<'a>,
    scopes: Vec<QualifiedName>,
    includes_ddl: bool,
}

impl Plan<'_> {
    fn name(&self, parameter: &str, default: String) -> Result<String> {
        self.arguments.text(parameter)?.map_or(Ok(default), |_| self.arguments.name(parameter))
    }

    fn queue(&self, parameter: &str, site: &Site, default: &str) -> Result<QualifiedName> {
        let given =
            self.arguments.text(parameter)?.map(|_| self.arguments.qualified_name(parameter));
        let (owner, name) = given.transpose()?.unwrap_or((None, default.to_owned()));
        Ok(QualifiedName { schema: owner.unwrap_or(site.user.clone()), name })
    }

    /// The statement that makes the queue for a capture or an apply, and its name.
    fn set_up_queue(&self, kind: &str, site: &Site, default: &str) -> Result<(String, String)> {
        let queue = self.queue(&format!("{kind}_queue_name"), site, default)?;
        let table = self.queue(&format!("{kind}_queue_table"), site, &queue.name)?;
        let user = self.arguments.text(&format!("{kind}_queue_user"))?;
        let (queue, table) = (queue.to_string(), quote_literal(&table.to_string()));
        let user = user
            .map(|user| format!(", queue_user => {}", quote_literal(&user)))
            .unwrap_or_default();
        let statement = format!(
            "SELECT cdc_streams_adm.set_up_queue({table}, queue_name => {}{user}, comment => '{MARK}');\n",
            quote_literal(&queue)
        );
        Ok((statement, queue))
    }

    /// A call for each scope. `{}` in `function` stands for its kind.
    fn for_scopes(&self, function: &str, rest: &str) -> String {
        let call = |scope: &QualifiedName| {
            let (kind, first) = match (&*scope.schema, &*scope.name) {
                ("", _) => ("global", String::new()),
                (schema, "") => ("schema", format!("{}, ", name_literal(schema))),
                _ => ("table", format!("{}, ", quote_literal(&scope.to_string()))),
            };
            format!("SELECT {}({first}{rest});\n", function.replace("{}", kind))
        };
        self.scopes.iter().map(call).collect()
    }

    fn rule_options(&self, tagged: Option<String>) -> String {
        let tagged = tagged.map(|condition| {
            let condition = quote_literal(&format!(":lcr.is_null_tag() = 'Y' OR {condition}"));
            format!(", include_tagged_lcr => true, and_condition => {condition}")
        });
        format!("include_ddl => {}{}", self.includes_ddl, tagged.unwrap_or_default())
    }

    /// The scopes, as the arguments of a call.
    fn lists(&self) -> String {
        let list = |is_table: bool| {
            let chosen = self
                .scopes
                .iter()
                .filter(|scope| !scope.schema.is_empty() && scope.name.is_empty() != is_table);
            let names: Vec<_> = chosen
                .map(
                    |scope| {
                        if is_table { scope.to_string() } else { quote_identifier(&scope.schema) }
                    },
                )
                .collect();
            quote_literal(&names.join(", "))
        };
        format!("table_names => {}, schema_names => {}", list(true), list(false))
    }

    fn direction(&self, from: &Site, to: &Site) -> Result<Direction> {
        let capture = name_literal(&self.name("capture_name", "streams_capture".to_owned())?);
        let propagation = name_literal(&self.name("propagation_name", named_for("to", &to.name))?);
        let apply = name_literal(&self.name("apply_name", named_for("from", &from.name))?);
        let (mut sending, outgoing) = self.set_up_queue("capture", from, "streams_capture")?;
        let (mut applying, incoming) =
            self.set_up_queue("apply", to, &named_for("from", &from.name))?;
        let address =
            quote_literal(&format!("{incoming}@{}", to.link.as_deref().unwrap_or_default()));
        let (outgoing, incoming) = (quote_literal(&outgoing), quote_literal(&incoming));
        let tag_for = |spoke: &Site| format!("'{HUB_TAG}{}'", hash(&spoke.name));

        let options =
            self.rule_options(from.is_hub.then(|| format!(":lcr.get_tag() <> {}", tag_for(to))));
        sending += &self.for_scopes(
            "cdc_streams_adm.add_{}_propagation_rules",
            &format!("{propagation}, {outgoing}, {address}, {options}"),
        );
        let options =
            self.rule_options(from.is_hub.then(|| format!(":lcr.get_tag() LIKE '{HUB_TAG}%'")));
        let mut capturing = self.for_scopes(
            "cdc_streams_adm.add_{}_rules",
            &format!("'capture', {capture}, {outgoing}, {options}"),
        );
        capturing += &format!("SELECT cdc_capture_adm.start_capture({capture});\n");

        let options = format!("{}, include_tagged_lcr => true", self.rule_options(None));
        applying += &self.for_scopes(
            "cdc_streams_adm.add_{}_rules",
            &format!("'apply', {apply}, {incoming}, {options}"),
        );
        if to.is_hub {
            applying += &format!(
                "SELECT cdc_apply_adm.alter_apply({apply}, apply_tag => {});\n",
                tag_for(from)
            );
        }
        applying += &format!("SELECT cdc_apply_adm.start_apply({apply});\n");
        Ok(Direction { propagation, sending, capturing, applying })
    }
}

/// The database's name, and the statement that gives it another if that is taken.
fn distinct_name(
    identity: &Identity,
    is_taken: bool,
    may_be_renamed: bool,
    place: &str,
) -> Result<(String, String)> {
    if !is_taken {
        return Ok((identity.name.clone(), String::new()));
    }
    if !may_be_renamed {
        return Err(arrival::name_is_taken(&identity.name));
    }
    let name = format!("{}.{}", identity.name, &paths::random_id()?[..6]);
    Error::remark(format!(
        "{place} goes by the global name \"{name}\", since its own is another database's too"
    ))
    .notice();
    Ok((
        name.clone(),
        format!("SELECT cdc_streams_adm.set_global_name({});\n", name_literal(&name)),
    ))
}

/// The link by which the destination reaches this database, if the call has one.
fn way_back(arguments: Arguments, is_needed: bool) -> Result<Option<String>> {
    let given = arguments.text("source_database")?;
    let own_names = [paths::global_name()?, database::current_name()];
    let is_own_name = |given: &String| {
        text::parse_name(given).is_ok_and(|parts| own_names.contains(&parts.join(".")))
    };
    match given {
        None if is_needed => Err(invalid(
            "bi_directional needs source_database",
            "Pass the link by which the destination reaches this database: a foreign server there, or a connection string.",
        )),
        Some(given) if !is_needed && !is_own_name(&given) => Err(invalid(
            "source_database is not this database",
            "Make the call in the source, and pass NULL. For a source without the extension, create a downstream capture.",
        )),
        given => Ok(given.filter(|_| is_needed)),
    }
}

fn script(arguments: Arguments) -> Result<String> {
    let call = arguments.call();
    for parameter in FILE_PARAMETERS {
        if call.is_given(parameter)? {
            Error::remark(format!("{parameter} has no effect: rows go over the link, and with perform_actions => false the script is the result")).notice();
        }
    }
    for parameter in
        ["table_names", "schema_names"].into_iter().filter(|parameter| call.has(parameter))
    {
        arguments.required(parameter, arguments.text(parameter)?)?;
    }
    let plan = Plan {
        arguments,
        scopes: scopes(arguments)?,
        includes_ddl: is_true(arguments, "include_ddl")?,
    };
    let loads = arguments.whole_number("instantiation", 6, 23605)? != Some(0);
    let resolves =
        arguments.keyword("conflict_resolution", &[("LATEST_COMMIT", ())], 23605)?.is_some();
    let (is_two_way, is_hub) =
        (is_true(arguments, "bi_directional")?, is_true(arguments, "is_hub")?);
    let back = way_back(arguments, is_two_way)?;
    let link =
        arguments.required("destination_database", arguments.text("destination_database")?)?;

    let nowhere = QualifiedName { schema: String::new(), name: String::new() };
    let mut destination =
        Destination::connect(&address(nowhere, Some(link.clone()))?, role::current())?;
    let (there, here) = (destination.introduce()?, arrival::identity()?);
    let place = arrival::place()?;
    if let Some(back) = back.clone()
        && destination.ask::<Vec<String>>(Action::Reach(back), &[])? != place
    {
        return Err(invalid(
            "source_database does not lead from the destination to this database",
            "Pass the link as the destination would use it.",
        ));
    }
    if there.place == place {
        return Err(invalid(
            "destination_database is this database",
            "Name another. Within one database, use a capture and an apply.",
        ));
    }
    let (name, mut own) =
        distinct_name(&here, there.is_name_taken, arrival::may_be_renamed()?, "this database")?;
    let is_taken =
        is_two_way && (there.identity.name == name || arrival::has_namesake(&there.identity)?);
    let (other_name, mut first) =
        distinct_name(&there.identity, is_taken, there.may_be_renamed, "the destination")?;
    let here = Site { name, user: role::name(role::current()), link: back, is_hub };
    let there = Site { name: other_name, user: there.user, link: Some(link), is_hub: false };

    let Direction { propagation, sending, capturing, applying } = plan.direction(&here, &there)?;
    let last = if resolves {
        plan.for_scopes("cdc_apply_adm.set_{}_conflict_resolution", "'LATEST_COMMIT'")
    } else {
        String::new()
    };
    let lists = plan.lists();
    let locking = format!("SELECT cdc_capture_adm.lock_sources({lists});\n");
    own += &sending;
    first += &applying;
    if is_two_way {
        let Direction { sending, capturing, applying, .. } = plan.direction(&there, &here)?;
        let from_the_start = format!("{}, 0", name_literal(&there.name));
        own += &(applying
            + &plan.for_scopes("cdc_apply_adm.set_{}_instantiation_scn", &from_the_start));
        first += &sending;
        // Otherwise the tables may not be there yet.
        first += if loads { "" } else { &locking };
        first += &capturing;
    }
    let tag = (0..)
        .map(|number| format!("$there{number}$"))
        .find(|tag| !first.contains(tag) && !last.contains(tag))
        .unwrap_or_default();
    // The application's tables are locked last, when the destination has been checked.
    Ok(format!(
        "{own}SELECT cdc_propagation_adm.instantiate({propagation}, {lists}, load => {loads},\n\
         first_script => {tag}\n{first}{tag},\nlast_script => {tag}\n{last}{tag});\n{locking}{capturing}{last}"
    ))
}

/// Returns the script if it is told not to run it.
pub fn run(call: &Call) -> Result<Option<String>> {
    link::hide_statement();
    let script = script(arguments(call))?;
    if call.get("perform_actions")? == Some(false) {
        return Ok(Some(format!("BEGIN;\n{script}COMMIT;\n")));
    }
    IS_RUNNING.replace(true);
    let result = spi::run_secretly(&script);
    IS_RUNNING.replace(false);
    result.map(|()| None)
}
