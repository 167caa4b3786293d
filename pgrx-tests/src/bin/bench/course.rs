//! A backlog that several readers drain in turn, each from a slot of its own, and the peer among them.
//!
//! A reader is timed until it has the backlog's last row, so none pays for what another has written.

use std::thread;

use pg_cdc_tests::{Cluster, DATABASE, SUPERUSER, Session};

use crate::backlog::Backlog;
use crate::{ROUNDS, median, seconds, tuned};

pub struct Course<'a> {
    pub backlog: &'a Backlog,
    pub source: Cluster,
    pub other: Cluster,
    /// The subscription's. It gets the same work, without the replica identity that capture needs.
    peer_source: Cluster,
}

pub fn start_cluster() -> Cluster {
    tuned(Cluster::builder())
        .setting("max_replication_slots", "20")
        .setting("max_locks_per_transaction", "256")
        .setting("pg_cdc.max_held_wal", "-1")
        // Only so that the run does not idle: the subscription's launcher is not timed.
        .setting("wal_retrieve_retry_interval", "100ms")
        .start()
}

/// As in a server that has been up for a while. The first use of a buffer has the kernel clear its memory.
pub fn touch_buffers(cluster: &Cluster) {
    cluster.connect().run(
        "CREATE UNLOGGED TABLE filler (v char(800)) WITH (fillfactor = 10);
         INSERT INTO filler SELECT '' FROM generate_series(1, pg_size_bytes(current_setting('shared_buffers')) / 8192); DROP TABLE filler",
    );
}

/// Makes a subscription, to the publication `bench`, that is disabled and has the slot of its name.
pub fn subscribe(replica: &mut Session, name: &str, source: &Cluster) {
    replica.run(&format!(
        "CREATE SUBSCRIPTION {name} CONNECTION $${}$$ PUBLICATION bench
         WITH (create_slot = off, enabled = off, copy_data = off, binary = on, streaming = on)",
        source.conninfo(DATABASE)
    ));
}

pub fn create_slot(source: &mut Session, name: &str) {
    source.run(&format!("SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')"));
}

impl<'a> Course<'a> {
    pub fn new(backlog: &'a Backlog) -> Self {
        let [source, other, peer_source] = [(); 3].map(|()| start_cluster());
        [&source, &other].into_iter().for_each(touch_buffers);
        let course = Self { backlog, source, other, peer_source };
        let tables = course.tables().collect::<Vec<_>>().join(", ");
        for source in [&course.source, &course.peer_source] {
            course.create_tables(source, DATABASE);
            source.connect().run(&format!("CREATE PUBLICATION bench FOR TABLE {tables}"));
        }
        course
    }

    pub fn tables(&self) -> impl Iterator<Item = &str> {
        self.backlog.tables.iter().map(String::as_str).chain(["finish_line"])
    }

    pub fn create_tables(&self, cluster: &Cluster, database: &str) {
        (self.backlog.prepare)(cluster, database);
        cluster
            .connect_to(database, SUPERUSER)
            .run("CREATE TABLE IF NOT EXISTS finish_line (crossed boolean)");
    }

    /// To be called once the other readers have their slots.
    pub fn write(&self) {
        (0..ROUNDS).for_each(|round| {
            create_slot(&mut self.peer_source.connect(), &format!("peer{round}"))
        });
        let write = &self.backlog.write;
        thread::scope(|scope| {
            for source in [&self.source, &self.peer_source] {
                scope.spawn(move || {
                    write(source);
                    source.connect().run("INSERT INTO finish_line VALUES (true)");
                });
            }
        });
    }

    /// Has the readers take turns. Returns each one's median rate, in source changes a second.
    pub fn race<const N: usize>(&self, readers: [&dyn Fn(usize) -> f64; N]) -> [f64; N] {
        let rounds: Vec<_> = (0..ROUNDS).map(|round| readers.map(|reader| reader(round))).collect();
        std::array::from_fn(|at| {
            self.backlog.changes() / median(rounds.iter().map(|times| times[at]).collect())
        })
    }

    /// The seconds from `start` until `finish_line`, a table of `db`'s, has its row.
    pub fn time(&self, start: impl FnOnce(), db: &mut Session, finish_line: &str) -> f64 {
        self.checkpoint();
        // One long wait would hold a snapshot, and keep old row versions.
        seconds(|| {
            start();
            db.wait_for_value(&format!("SELECT crossed FROM {finish_line}"), "t");
        })
    }

    fn checkpoint(&self) {
        [&self.source, &self.other, &self.peer_source]
            .into_iter()
            .for_each(|cluster| cluster.connect().run("CHECKPOINT"));
    }

    /// Asserts that the tables of a schema equal the source's.
    pub fn assert_copied(&self, db: &mut Session, schema: &str) {
        self.assert_same(&self.source, db, schema);
    }

    fn assert_same(&self, source: &Cluster, db: &mut Session, schema: &str) {
        let mut source = source.connect();
        let digest = |schema, table| {
            format!("SELECT count(*), sum(hashtext(whole::text)) FROM {schema}.{table} whole")
        };
        for table in self.tables() {
            assert_eq!(
                db.value(&digest(schema, table)),
                source.value(&digest("public", table)),
                "{table}"
            );
        }
    }

    pub fn by_subscription(&self, round: usize) -> f64 {
        let name = format!("peer{round}");
        self.other.run("createdb", &[&name]);
        self.create_tables(&self.other, &name);
        let mut replica = self.other.connect_to(&name, SUPERUSER);
        subscribe(&mut replica, &name, &self.peer_source);
        self.checkpoint();
        replica.run(&format!("ALTER SUBSCRIPTION {name} ENABLE"));
        replica.wait_for_value("SELECT count(pid) > 0 FROM pg_stat_subscription", "t");
        let elapsed = seconds(|| replica.wait_for_value("TABLE finish_line", "t"));
        replica.run(&format!("DROP SUBSCRIPTION {name}"));
        self.assert_same(&self.peer_source, &mut replica, "public");
        self.other.run("dropdb", &["--force", &name]);
        elapsed
    }
}
