//! `cdc_comparison`: comparing two live tables, and repairing either.

mod pair;
mod side;

use self::pair::Pair;
use self::side::Side;
use super::access::{self, arguments, as_admin, invalid, is_true};
use super::{apply_adm, session};
use crate::arguments::Arguments;
use crate::catalog::comparisons::{self, Comparison, Definition, Extent, Scan, ScanMode};
use crate::pg::call::{Call, Record, export};
use crate::pg::datum::Numeric;
use crate::pg::text::QualifiedName;
use crate::pg::{Error, Result, SqlState, link, role, text, xact};
use crate::reader::tags;
use crate::remote::Link;

export! {
    through as_admin;
    cdc_create_comparison = create,
    cdc_compare = compare,
    cdc_recheck = recheck,
    cdc_converge = converge,
    cdc_purge_comparison = purge,
    cdc_drop_comparison = remove,
}

const NAME: &str = "comparison_name";
const MODES: [(&str, ScanMode); 4] = [
    ("FULL", ScanMode::Full),
    ("RANDOM", ScanMode::Random),
    ("CYCLIC", ScanMode::Cyclic),
    ("CUSTOM", ScanMode::Custom),
];

fn optional_name(arguments: Arguments, parameter: &str) -> Result<Option<String>> {
    arguments.text(parameter)?.map(|_| arguments.name(parameter)).transpose()
}

fn key_of(arguments: Arguments, table: &QualifiedName) -> Result<Vec<String>> {
    let (schema, index) =
        (optional_name(arguments, "index_schema_name")?, optional_name(arguments, "index_name")?);
    let mut keys = Side::open(None, table)?.description.keys.into_iter();
    let found = keys.find(|(name, _)| index.as_ref().is_none_or(|index| index == name));
    found
        .filter(|_| schema.is_none_or(|schema| schema == table.schema))
        .map(|(_, columns)| columns)
        .ok_or_else(|| {
            Error::wrong_state(format!("table {table} has no such index to tell its rows apart by"))
                .oracle(23626)
                .hint("It needs a primary key, or a unique index on columns that are NOT NULL.")
        })
}

fn create(call: &Call) -> Result<()> {
    link::hide_statement();
    let arguments = arguments(call);
    arguments.keyword("comparison_mode", &[("OBJECT", ())], 23605)?;
    if arguments.text("null_value")?.is_some_and(|given| given != "ORA$STREAMS$NV") {
        Error::remark("null_value has no effect: NULL is told from every value").notice();
    }
    let table = QualifiedName {
        schema: arguments.name("schema_name")?,
        name: arguments.name("object_name")?,
    };
    let remote_table = QualifiedName {
        schema: optional_name(arguments, "remote_schema_name")?.unwrap_or(table.schema.clone()),
        name: optional_name(arguments, "remote_object_name")?.unwrap_or(table.name.clone()),
    };
    let scan_mode = arguments.keyword("scan_mode", &MODES, 23605)?.unwrap_or(ScanMode::Full);
    let scan_percent = arguments.whole_number("scan_percent", 99, 23605)?;
    if scan_percent.is_some() != [ScanMode::Random, ScanMode::Cyclic].contains(&scan_mode)
        || scan_percent == Some(0)
    {
        return Err(invalid(
            "scan_percent does not suit the scan_mode",
            "Pass one from 1 to 99 with RANDOM or CYCLIC, and otherwise none.",
        ));
    }
    let at_least_one = |parameter, most, default| {
        Ok::<_, Error>(arguments.whole_number(parameter, most, 23605)?.unwrap_or(default).max(1))
    };
    let (link, owner) = (arguments.text("dblink_name")?, role::current());
    let definition = Definition {
        key: key_of(arguments, &table)?,
        table,
        remote_table,
        label: link.clone().map(|given| Link { given, role: owner, identity: None }.label()),
        link,
        columns: apply_adm::column_names(arguments)?.filter(|names| !names.is_empty()),
        scan_mode,
        scan_percent,
        local_tag: session::tag(arguments, "local_converge_tag")?,
        remote_tag: session::tag(arguments, "remote_converge_tag")?,
        max_num_buckets: at_least_one("max_num_buckets", 1_000_000, 1000)?,
        min_rows_in_bucket: at_least_one("min_rows_in_bucket", i64::MAX, 10_000)?,
    };
    let (name, comparison) = (arguments.name(NAME)?, Comparison { id: 0, owner, definition });
    Pair::of(&comparison)?;
    match comparisons::add(&name, owner, &comparison.definition)? {
        true => Ok(()),
        false => Err(Error::new(
            SqlState::ERRCODE_DUPLICATE_OBJECT,
            format!("comparison \"{name}\" already exists"),
        )
        .oracle(23627)
        .hint("Choose another name, or drop that one.")),
    }
}

fn find(arguments: Arguments) -> Result<Comparison> {
    let name = arguments.name(NAME)?;
    let comparison = comparisons::find(&name)?.ok_or_else(|| {
        Error::new(
            SqlState::ERRCODE_UNDEFINED_OBJECT,
            format!("comparison \"{name}\" does not exist"),
        )
        .oracle(23632)
        .hint("See cdc_dictionary.dba_comparison.")
    })?;
    access::check_acts_for(comparison.owner, format!("comparison \"{name}\"")).map(|()| comparison)
}

fn find_scan(arguments: Arguments, comparison: &Comparison) -> Result<(i64, Scan)> {
    let id = arguments.required("scan_id", arguments.whole_number("scan_id", i64::MAX, 23605)?)?;
    let scan = comparisons::find_scan(comparison.id, id)?;
    Ok((
        id,
        scan.ok_or_else(|| {
            invalid(
                format!("the comparison has no scan {id}"),
                "See cdc_dictionary.dba_comparison_scan.",
            )
        })?,
    ))
}

/// Narrows a scan to the buckets that differ, or with `finds_rows` to the rows. Returns whether
/// the tables are alike.
fn examine(
    pair: &mut Pair,
    id: i64,
    scan: &mut Scan,
    count: i64,
    finds_rows: bool,
) -> Result<bool> {
    let (rows, buckets) = pair.differing_buckets(&scan.extent, count)?;
    scan.count_rows = scan.count_rows.max(rows);
    scan.extent.buckets = Some((count, buckets.keys().copied().collect()));
    scan.has_rows = finds_rows || buckets.is_empty();
    if scan.has_rows {
        pair.find_rows(id, &scan.extent, count, buckets)?;
    }
    comparisons::save_scan(id, scan)?;
    Ok(scan.has_rows && comparisons::differing_keys(id, 0, 1)?.is_empty())
}

fn compare(call: &Call) -> Result<Record> {
    let arguments = arguments(call);
    let comparison = find(arguments)?;
    let Definition { scan_mode, scan_percent, max_num_buckets, min_rows_in_bucket, .. } =
        comparison.definition;
    let (min_value, max_value): (Option<String>, Option<String>) =
        (call.get("min_value")?, call.get("max_value")?);
    if (min_value.is_some() || max_value.is_some()) != (scan_mode == ScanMode::Custom) {
        return Err(invalid(
            "min_value and max_value do not suit the scan_mode",
            "Pass them to a CUSTOM comparison, and to no other.",
        ));
    }
    let slice = |percent| {
        Ok::<_, Error>((
            comparisons::next_slice(comparison.id, percent, scan_mode == ScanMode::Random)?,
            percent,
        ))
    };
    let extent =
        Extent { min_value, max_value, slice: scan_percent.map(slice).transpose()?, buckets: None };
    let mut pair = Pair::of(&comparison)?;
    let rows = pair.sides.iter().map(|side| side.description.estimated_rows).fold(-1.0, f64::max);
    let count = if rows < 0.0 {
        max_num_buckets
    } else {
        (rows as i64 / min_rows_in_bucket).clamp(1, max_num_buckets)
    };
    let mut scan = Scan { extent, has_rows: false, count_rows: 0 };
    let id = comparisons::add_scan(comparison.id, &scan)?;
    let is_consistent =
        examine(&mut pair, id, &mut scan, count, is_true(arguments, "perform_row_dif")?)?;
    call.record(&[&is_consistent, &Numeric(id.to_string())])
}

/// Looks again at what a scan has found to differ.
fn look_again(pair: &mut Pair, id: i64, scan: &mut Scan, finds_rows: bool) -> Result<bool> {
    match scan.extent.buckets.as_ref().filter(|_| !scan.has_rows) {
        Some(&(count, _)) => examine(pair, id, scan, count, finds_rows),
        None => {
            pair.recheck(id)?;
            comparisons::save_scan(id, scan)?;
            Ok(comparisons::differing_keys(id, 0, 1)?.is_empty())
        }
    }
}

fn recheck(call: &Call) -> Result<bool> {
    let comparison = find(arguments(call))?;
    let (id, mut scan) = find_scan(arguments(call), &comparison)?;
    look_again(
        &mut Pair::of(&comparison)?,
        id,
        &mut scan,
        is_true(arguments(call), "perform_row_dif")?,
    )
}

fn converge(call: &Call) -> Result<Record> {
    let arguments = arguments(call);
    let comparison = find(arguments)?;
    let (id, mut scan) = find_scan(arguments, &comparison)?;
    let is_local_right = arguments
        .keyword("converge_options", &[("LOCAL", true), ("REMOTE", false)], 23605)?
        .unwrap_or(true);
    let Definition { link, local_tag, remote_tag, .. } = &comparison.definition;
    if is_local_right
        && link.is_some()
        && (call.get("perform_commit")? == Some(false) || xact::is_in_block())
    {
        return Err(Error::new(
            SqlState::ERRCODE_ACTIVE_SQL_TRANSACTION,
            "changes to another database cannot be left uncommitted",
        )
        .hint("Make the call outside a transaction block, with perform_commit => true."));
    }
    let tag = match is_local_right {
        true => session::tag(arguments, "remote_converge_tag")?.or(remote_tag.clone()),
        false => session::tag(arguments, "local_converge_tag")?.or(local_tag.clone()),
    };
    let mut pair = Pair::of(&comparison)?;
    look_again(&mut pair, id, &mut scan, true)?;
    let (wrong, former) = (usize::from(is_local_right), tags::current());
    match (&mut pair.sides[wrong].server, &tag) {
        (Some(server), Some(tag)) => server.run(&format!(
            "BEGIN; SELECT cdc_streams.set_tag(decode('{}', 'hex'))",
            text::to_hex(tag)
        ))?,
        (Some(server), None) => server.run("BEGIN")?,
        (None, _) => tags::set(tag.as_deref().or(former.as_deref()))?,
    }
    let (merged, deleted) = pair.converge(id, is_local_right)?;
    match &mut pair.sides[wrong].server {
        Some(server) => server.run("COMMIT")?,
        None => tags::set(former.as_deref())?,
    }
    let counts =
        if is_local_right { [id, 0, merged, 0, deleted] } else { [id, merged, 0, deleted, 0] };
    let counts = counts.map(|count| Numeric(count.to_string()));
    call.record(&counts.each_ref().map(|count| count as _))
}

fn purge(call: &Call) -> Result<()> {
    let comparison = find(arguments(call))?;
    let scan =
        call.is_given("scan_id")?.then(|| find_scan(arguments(call), &comparison)).transpose()?;
    comparisons::purge(comparison.id, scan.map(|(id, _)| id), call.get("purge_time")?)
}

fn remove(call: &Call) -> Result<()> {
    comparisons::remove(find(arguments(call))?.id)
}
