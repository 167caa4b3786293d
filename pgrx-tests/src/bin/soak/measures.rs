//! What must not grow, and the verdict on it.
//!
//! Most measures rise and fall with purges and vacuums, so stretches of the run are compared by
//! their medians. One is flat if it ends up within a quarter of its early value, plus its slack.

use std::ops::Range;

use pg_cdc_tests::{Session, private_memory_kb};

use crate::SET;

const TOLERANCE: f64 = 1.25;

/// A name, and a part of the run.
type Stretch = (&'static str, Range<f64>);

const EARLY: Stretch = ("early storm", 0.15..0.4);
const LATE: Stretch = ("late storm", 0.55..0.8);
const EARLY_CALM: Stretch = ("early calm", 0.85..0.9);
const LATE_CALM: Stretch = ("late calm", 0.95..1.0);

struct Measure {
    name: &'static str,
    /// Over the set's row `s` in `cdc_monitor.change_sets`.
    expression: &'static str,
    /// Whether the expression gives a process, whose private memory is the measure.
    is_process: bool,
    slack: f64,
}

const MEASURES: [Measure; 6] = [
    Measure { name: "worker memory, kB", expression: "s.worker_pid", is_process: true, slack: 0.0 },
    Measure {
        name: "launcher memory, kB",
        expression: "SELECT pid FROM pg_stat_activity WHERE backend_type = 'pg_cdc launcher'",
        is_process: true,
        slack: 0.0,
    },
    Measure {
        name: "cdc_internal, kB",
        expression: "SELECT sum(pg_total_relation_size(oid))::bigint / 1024 FROM pg_class
                     WHERE relnamespace = 'cdc_internal'::regnamespace AND relkind = 'r'
                       AND NOT relispartition",
        is_process: false,
        // The DDL history fills up to its limit of 1,000 rows.
        slack: 256.0,
    },
    Measure {
        name: "pg_class, rows",
        expression: "SELECT count(*) FROM pg_class",
        is_process: false,
        slack: 0.0,
    },
    Measure {
        name: "change tables, kB",
        // pg_relation_size would lock each segment, and so get in the way of purge.
        expression:
            "SELECT sum((pg_stat_file(pg_relation_filepath(relation), true)).size)::bigint / 1024
                     FROM cdc_internal.segment",
        is_process: false,
        // A few seconds of changes.
        slack: 2048.0,
    },
    Measure {
        name: "WAL held, kB",
        expression: "s.wal_held_bytes / 1024",
        is_process: false,
        // A slot moves on only when the server logs its running transactions, every 15 seconds.
        slack: 16384.0,
    },
];

pub struct Sample {
    /// How much of the run had passed.
    at: f64,
    /// One for each measure, where there was something to measure.
    readings: Vec<Option<Reading>>,
}

#[derive(Clone, Copy)]
struct Reading {
    value: u64,
    process: Option<u32>,
}

/// Also asserts that the set has not stopped. Nobody recovers it, so a stop cannot be missed.
pub fn sample(db: &mut Session, at: f64) -> Result<Sample, postgres::Error> {
    let expressions = MEASURES.map(|measure| format!("({})", measure.expression)).join(", ");
    let rows = db.try_query(&format!(
        "SELECT {expressions}, state, last_error FROM cdc_monitor.change_sets s WHERE set_name = '{SET}'"
    ))?;
    let row = &rows[0];
    assert_ne!(row.get("state"), Some("stopped"), "{:?}", row.get("last_error"));
    let readings = MEASURES.iter().enumerate().map(|(index, measure)| {
        let text = row.get(index)?;
        Some(if measure.is_process {
            let pid = text.parse().expect("a process id");
            Reading { value: private_memory_kb(pid)?, process: Some(pid) }
        } else {
            Reading { value: text.parse().expect("a size"), process: None }
        })
    });
    Ok(Sample { at, readings: readings.collect() })
}

fn readings(samples: &[Sample], index: usize, part: Range<f64>) -> Vec<Reading> {
    let within = samples.iter().filter(|sample| part.contains(&sample.at));
    within.filter_map(|sample| sample.readings[index]).collect()
}

fn median(samples: &[Sample], index: usize, (name, part): Stretch) -> u64 {
    let mut readings = readings(samples, index, part);
    assert!(!readings.is_empty(), "no sample of {} in the {name}", MEASURES[index].name);
    readings.sort_by_key(|reading| reading.value);
    readings[readings.len() / 2].value
}

/// Prints the figures, and returns whether all are flat.
pub fn report(samples: &[Sample]) -> bool {
    const STRETCHES: [Stretch; 4] = [EARLY, LATE, EARLY_CALM, LATE_CALM];
    let names = STRETCHES.map(|(name, _)| format!("{name:>13}")).concat();
    println!("{:20}{names}{:>9}{:>9}", "median of", "limit", "peak");
    let mut all_flat = true;
    for (index, measure) in MEASURES.iter().enumerate() {
        let medians = STRETCHES.map(|stretch| median(samples, index, stretch));
        let [early, late, early_calm, late_calm] = medians;
        // Only in the calm does a process live long enough to be compared with itself.
        let (before, after) = match measure.is_process {
            true => (early_calm, late_calm),
            false => (early, late.max(late_calm)),
        };
        let limit = (before as f64 * TOLERANCE + measure.slack) as u64;
        let calm = readings(samples, index, EARLY_CALM.1.start..LATE_CALM.1.end);
        let verdict = if calm.iter().any(|reading| reading.process != calm[0].process) {
            "RESTARTED IN THE CALM"
        } else if after > limit {
            "GROWS"
        } else {
            "flat"
        };
        all_flat &= verdict == "flat";

        let all = readings(samples, index, 0.0..1.0);
        let peak = all.iter().map(|reading| reading.value).max().unwrap_or_default();
        let medians = medians.map(|median| format!("{median:>13}")).concat();
        println!("{:20}{medians}{limit:>9}{peak:>9}  {verdict}", measure.name);
    }
    all_flat
}
