//! Enqueuing and dequeuing, against a plain table that is read with SKIP LOCKED.
//!
//! Each call is a prepared statement in a transaction of its own. The two take turns, and the
//! median of the ratios within a round is reported.

use std::fs;

use pg_cdc_tests::{Cluster, DATABASE};

use crate::{Size, median, tuned};

const ROUNDS: usize = 15;
const BATCH: u32 = 100;
const PAYLOAD: &str = r#"'{"order": 12345, "customer": "Jane Doe", "items": [1, 2, 3]}'::jsonb"#;

pub fn run(size: Size) {
    let cluster = tuned(Cluster::builder()).start();
    cluster.connect().run(
        "CREATE EXTENSION pg_cdc_streams; CREATE TABLE plain (id bigserial PRIMARY KEY, payload jsonb);
         SELECT cdc_aqadm.create_queue_table('t', 'jsonb'); SELECT cdc_aqadm.create_queue('q', 't'); SELECT cdc_aqadm.start_queue('q')",
    );
    println!("\nTime for a message, in microseconds (goal: a ratio of 1 or less)");
    println!("{:30}{:>10}{:>10}{:>8}", "", "table", "pg_cdc", "ratio");

    let options = "cdc_aq.dequeue_options_t(wait => 0)";
    let delete = |count| {
        format!(
            "DELETE FROM plain WHERE id IN (SELECT id FROM plain ORDER BY id FOR UPDATE SKIP LOCKED LIMIT {count}) RETURNING id, payload"
        )
    };
    compare(
        &cluster,
        "singly",
        1,
        size.of(20_000),
        [
            [format!("INSERT INTO plain (payload) VALUES ({PAYLOAD}) RETURNING id"), delete(1)],
            [
                format!("SELECT cdc_aq.enqueue('q', payload => {PAYLOAD})"),
                format!("SELECT msgid, payload FROM cdc_aq.dequeue('q', {options}, NULL::jsonb)"),
            ],
        ],
    );
    let payloads = format!("array_fill({PAYLOAD}, ARRAY[{BATCH}])");
    compare(
        &cluster,
        &format!("in batches of {BATCH}"),
        BATCH,
        size.of(2_000),
        [
            [
                format!("INSERT INTO plain (payload) SELECT unnest({payloads}) RETURNING id"),
                delete(BATCH),
            ],
            [
                format!("SELECT cdc_aq.enqueue_array('q', payload_array => {payloads})"),
                format!(
                    "SELECT msgid, payload FROM cdc_aq.dequeue_array('q', {options}, {BATCH}, NULL::jsonb)"
                ),
            ],
        ],
    );
}

/// `sides` has the table's statements and then the queue's, each to enqueue and to dequeue.
fn compare(cluster: &Cluster, name: &str, batch: u32, calls: u32, sides: [[String; 2]; 2]) {
    const BACKLOGS: [&str; 2] =
        ["SELECT count(*) FROM plain", "SELECT waiting_messages FROM cdc_monitor.queues"];
    let mut db = cluster.connect();
    let mut times: [[Vec<f64>; 2]; 2] = Default::default();
    for round in 0..ROUNDS {
        for side in [round % 2, 1 - round % 2] {
            db.run("VACUUM plain, cdc_internal.queue_message");
            for (step, backlog) in [batch * calls, 0].into_iter().enumerate() {
                times[step][side]
                    .push(repeat(cluster, &sides[side][step], calls) / f64::from(batch));
                assert_eq!(db.int(BACKLOGS[side]), backlog.into());
                // With stale statistics the table would be read by a sequential scan.
                if backlog > 0 {
                    db.run("ANALYZE plain");
                }
            }
        }
    }
    for (step, [table, queue]) in ["enqueue", "dequeue"].into_iter().zip(times) {
        let ratio = median(queue.iter().zip(&table).map(|(queue, table)| queue / table).collect());
        let (table, queue) = (median(table) * 1e6, median(queue) * 1e6);
        println!("{:30}{table:>10.1}{queue:>10.1}{ratio:>8.2}", format!("{step} {name}"));
    }
}

/// Returns the seconds for one call.
fn repeat(cluster: &Cluster, statement: &str, calls: u32) -> f64 {
    let script = cluster.directory().join("script.sql");
    fs::write(&script, statement).expect("a writable directory");
    let script = script.display().to_string();
    crate::run_pgbench_with(cluster, DATABASE, calls, &["-f", &script]) / f64::from(calls)
}
