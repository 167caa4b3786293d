//! The time that synchronous capture adds to a write, against a PL/pgSQL row trigger's.
//!
//! Three databases take turns at the same work, in rotating order. Added time is taken within a
//! round, and the median over rounds is reported, so that a drifting machine favours nobody.

use pg_cdc_tests::pgbench::TABLES;
use pg_cdc_tests::{Cluster, SUPERUSER, Session};

use crate::{Size, median, run_pgbench, seconds, tuned};

const DATABASES: [&str; 3] = ["plain", "captured", "audited"];
const PGBENCH_ROUNDS: usize = 31;
const UPDATE_ROUNDS: usize = 5;

pub fn run(size: Size) {
    let cluster = tuned(Cluster::stock()).start_empty();
    let [_, mut captured, mut audited] = DATABASES.map(|database| {
        let session = cluster.create_database(database, "UTF8");
        size.initialize(&cluster, database);
        session
    });
    audited.run("CREATE SEQUENCE rsid");
    for table in TABLES {
        captured.publish("sync_set", table);
        audit(&mut audited, table);
    }

    println!("\nTime added to a write, in microseconds (goal: a ratio of 0.5 or less)");
    println!("{:30}{:>10}{:>10}{:>10}{:>8}", "", "plain", "pg_cdc", "trigger", "ratio");
    let transactions = size.of(5_000);
    cluster.connect().run("CHECKPOINT");
    compare("a pgbench transaction", PGBENCH_ROUNDS, |database| {
        run_pgbench(&cluster, database, transactions) / f64::from(transactions)
    });
    let name = format!("a row of an UPDATE of {}", size.rows());
    compare(&name, UPDATE_ROUNDS, |database| {
        let mut db = cluster.connect_to(database, SUPERUSER);
        db.run("VACUUM pgbench_accounts");
        db.run("CHECKPOINT");
        seconds(|| db.run(&size.bulk_update())) / f64::from(size.rows())
    });

    for table in TABLES {
        let written = format!(
            "SELECT attname::text FROM pg_attribute
             WHERE attrelid = '{table}_ct'::regclass AND attnum > 0
             UNION ALL
             SELECT concat(operation$, count(*)) FROM {table}_ct GROUP BY operation$
             ORDER BY 1"
        );
        assert_eq!(captured.rows(&written), audited.rows(&written), "{table}");
    }
}

/// The trigger that a careful user would write: static SQL, and one INSERT for both images.
pub fn audit(db: &mut Session, table: &str) {
    db.run(&format!(
        "CREATE TABLE {table}_ct (
             operation$ char(2), cscn$ bigint, commit_timestamp$ timestamptz, rsid$ bigint,
             LIKE {table});
         CREATE FUNCTION {table}_audit() RETURNS trigger LANGUAGE plpgsql AS $body$
         DECLARE
             rsid bigint := nextval('rsid');
         BEGIN
             IF TG_OP = 'UPDATE' THEN
                 INSERT INTO {table}_ct VALUES ('UU', txid_current(), now(), rsid, OLD.*),
                                               ('UN', txid_current(), now(), rsid, NEW.*);
             ELSIF TG_OP = 'INSERT' THEN
                 INSERT INTO {table}_ct VALUES ('I', txid_current(), now(), rsid, NEW.*);
             ELSE
                 INSERT INTO {table}_ct VALUES ('D', txid_current(), now(), rsid, OLD.*);
             END IF;
             RETURN NULL;
         END $body$;
         CREATE TRIGGER audit AFTER INSERT OR UPDATE OR DELETE ON {table}
             FOR EACH ROW EXECUTE FUNCTION {table}_audit()"
    ));
}

/// Prints one line of results. `work` returns the seconds that one unit took in a database.
fn compare(name: &str, rounds: usize, work: impl Fn(&str) -> f64) {
    let (mut plain, mut capture, mut trigger) = (Vec::new(), Vec::new(), Vec::new());
    for round in 0..rounds {
        let mut micros = [0.0; DATABASES.len()];
        for turn in 0..DATABASES.len() {
            let index = (round + turn) % DATABASES.len();
            micros[index] = work(DATABASES[index]) * 1e6;
        }
        let [alone, captured, audited] = micros;
        plain.push(alone);
        capture.push(captured - alone);
        trigger.push(audited - alone);
    }
    let [plain, capture, trigger] = [plain, capture, trigger].map(median);
    let ratio = capture / trigger;
    println!("{name:30}{plain:10.2}{capture:+10.2}{trigger:+10.2}{ratio:8.2}");
}
