//! For random histories and ranges, net changes lead from the table's state at the range's start to
//! that at its end, and are what a plain model of the truth table gives.

use std::collections::BTreeMap;

use pg_cdc_tests::Session;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::{after, call, high_end, tracking_with};
use crate::faults::fixture::{Mode, small_segments};
use crate::faults::property::run_rounds;

const KEYS: i32 = 12;
/// With the key, more than a byte of mask.
const COLUMNS: usize = 9;
const ALL_BITS: u16 = (1 << (COLUMNS + 1)) - 1;

type Values = [i32; COLUMNS];
type State = BTreeMap<i32, Values>;

/// A change row, before images apart.
struct Step {
    transaction: usize,
    key: i32,
    operation: u8,
    mask: u16,
    values: Values,
}

#[derive(Default)]
struct History {
    steps: Vec<Step>,
    /// The state and the high end before the first transaction, and after each.
    points: Vec<(State, String)>,
}

fn list(values: &Values, separator: &str) -> String {
    values.map(|value| value.to_string()).join(separator)
}

fn names() -> String {
    (0..COLUMNS).map(|index| format!("c{index}")).collect::<Vec<_>>().join(", ")
}

/// Changes `state` at random, and returns the statement and its steps.
fn random_change(rng: &mut StdRng, state: &mut State, transaction: usize) -> (String, Vec<Step>) {
    let (key, other) = (rng.random_range(0..KEYS), rng.random_range(0..KEYS));
    let step = |key, operation, mask, values| Step { transaction, key, operation, mask, values };
    let Some(old) = state.remove(&key) else {
        let values = [0; COLUMNS].map(|_| rng.random_range(0..2));
        state.insert(key, values);
        return (
            format!("INSERT INTO t VALUES ({key}, {})", list(&values, ", ")),
            vec![step(key, 2, ALL_BITS, values)],
        );
    };
    let deleted = step(key, 1, ALL_BITS, old);
    if rng.random_ratio(1, 4) {
        return (format!("DELETE FROM t WHERE id = {key}"), vec![deleted]);
    }
    let new = old.map(|value| if rng.random_ratio(1, 6) { 1 - value } else { value });
    let new_key = if rng.random_ratio(1, 3) && !state.contains_key(&other) { other } else { key };
    state.insert(new_key, new);
    let mask =
        (0..COLUMNS).filter(|index| old[*index] != new[*index]).map(|index| 2 << index).sum();
    let steps = match () {
        _ if new_key != key => vec![deleted, step(new_key, 2, ALL_BITS, new)],
        _ if mask != 0 => vec![step(key, 4, mask, new)],
        _ => Vec::new(),
    };
    (
        format!(
            "UPDATE t SET (id, {}) = ({new_key}, {}) WHERE id = {key}",
            names(),
            list(&new, ", ")
        ),
        steps,
    )
}

fn write_history(db: &mut Session, rng: &mut StdRng, transactions: u32) -> History {
    let mut history = History { points: vec![(State::new(), high_end(db))], ..History::default() };
    while history.points.len() <= transactions as usize {
        let (transaction, mut state) =
            (history.points.len(), history.points[history.points.len() - 1].0.clone());
        let changes: Vec<_> = (0..rng.random_range(1..12))
            .map(|_| random_change(rng, &mut state, transaction))
            .collect();
        let (statements, steps): (Vec<_>, Vec<_>) = changes.into_iter().unzip();
        let is_kept = rng.random_ratio(9, 10) && steps.iter().any(|steps| !steps.is_empty());
        db.run(&format!(
            "BEGIN; {}; {}",
            statements.join("; "),
            if is_kept { "COMMIT" } else { "ROLLBACK" }
        ));
        if is_kept {
            history.steps.extend(steps.into_iter().flatten());
            history.points.push((state, high_end(db)));
        }
    }
    history
}

/// The truth table: only a key's first and last operations count.
fn model(history: &History, range: std::ops::RangeInclusive<usize>, option: &str) -> Vec<String> {
    let net = |key| {
        let steps: Vec<_> = history
            .steps
            .iter()
            .filter(|step| step.key == key && range.contains(&step.transaction))
            .collect();
        let (first, last) = (steps.first()?, steps.last()?);
        let operation = match (first.operation, last.operation) {
            (2, 1) => return None,
            (_, 1) => 1,
            _ if option == "all with merge" => 5,
            (2, _) => 2,
            _ => 4,
        };
        let mask = match operation == 4 && option == "all with mask" {
            true => format!(r"\x{:04x}", steps.iter().fold(0, |all, step| all | step.mask)),
            false => "NULL".to_owned(),
        };
        let lsn = history.points[last.transaction].1.split('\'').nth(1)?;
        Some(format!("{lsn}|{mask}|{operation}|{key}|{}", list(&last.values, "|")))
    };
    (0..KEYS).filter_map(net).collect()
}

fn apply(mut state: State, rows: &[String]) -> State {
    for row in rows {
        let numbers: Vec<i32> =
            row.split('|').skip(2).map(|number| number.parse().expect("a number")).collect();
        let (operation, key, values) =
            (numbers[0], numbers[1], numbers[2..].try_into().expect("the values"));
        let existed =
            if operation == 1 { state.remove(&key) } else { state.insert(key, values) }.is_some();
        assert!(operation == 5 || existed == (operation != 2), "{row}");
    }
    state
}

fn run_round(_: Mode, seed: u64, transactions: u32) {
    let rng = &mut StdRng::seed_from_u64(seed);
    let deferral = if seed.is_multiple_of(2) { "DEFERRABLE" } else { "" };
    let table = format!(
        "CREATE TABLE t (id int PRIMARY KEY {deferral}, {} int)",
        names().replace(',', " int,")
    );
    let (_cluster, mut db) = tracking_with(small_segments(), &table);
    let history = write_history(&mut db, rng, transactions * 2);
    for _ in 0..transactions {
        let start = rng.random_range(0..history.points.len() - 1);
        let end = (start + (1 << rng.random_range(0..8))).min(history.points.len() - 1);
        let ((before, from), (after_range, to)) = (&history.points[start], &history.points[end]);
        for option in ["all", "all with mask", "all with merge"] {
            let net = call("net", &after(from), to, option);
            let rows = db.rows(&format!(
                "SELECT __$start_lsn, __$update_mask, __$operation, id, {} FROM {net} ORDER BY id",
                names()
            ));
            assert_eq!(rows, model(&history, start + 1..=end, option), "{net}");
            assert_eq!(apply(before.clone(), &rows), *after_range, "{net}");
        }
    }
    let last = history.points[history.points.len() - 1]
        .0
        .iter()
        .map(|(key, values)| format!("{key}|{}", list(values, "|")));
    assert_eq!(db.rows("TABLE t ORDER BY id"), last.collect::<Vec<_>>());
}

#[test]
fn property_net_changes_agree_with_the_states_and_the_model() {
    run_rounds(Mode::LogBased, run_round);
}
