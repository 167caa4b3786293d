//! Workloads that are written first and read afterwards.

use std::rc::Rc;

use pg_cdc_tests::pgbench::TABLES;
use pg_cdc_tests::{Cluster, DATABASE, SUPERUSER};

use crate::{Size, run_pgbench};

/// Creates tables in a database, the same each time.
type Preparation = Rc<dyn Fn(&Cluster, &str)>;

pub struct Backlog {
    pub name: String,
    pub tables: Vec<String>,
    pub prepare: Preparation,
    pub write: Box<dyn Fn(&Cluster) + Sync>,
    /// Rows that have one image in a change table, and rows that have two.
    pub inserts_and_deletes: u32,
    pub updates: u32,
    /// Further arguments of `create_change_table`, each after a comma.
    pub options: &'static str,
}

impl Backlog {
    pub fn changes(&self) -> f64 {
        f64::from(self.inserts_and_deletes + self.updates)
    }

    pub fn change_rows(&self) -> u32 {
        self.inserts_and_deletes + 2 * self.updates
    }

    fn new(
        name: String,
        tables: Vec<String>,
        prepare: Preparation,
        sql: String,
        counts: (u32, u32),
    ) -> Self {
        let write = move |source: &Cluster| {
            let mut db = source.connect();
            db.run("SET synchronous_commit = off");
            db.run(&sql);
        };
        Self {
            name,
            tables,
            prepare,
            write: Box::new(write),
            inserts_and_deletes: counts.0,
            updates: counts.1,
            options: "",
        }
    }

    fn on_pgbench(size: Size, name: String, sql: String, counts: (u32, u32)) -> Self {
        let prepare =
            Rc::new(move |cluster: &Cluster, database: &str| size.initialize(cluster, database));
        Self::new(name, TABLES.map(str::to_owned).into(), prepare, sql, counts)
    }

    fn on_t(name: &str, schema: String, sql: String, counts: (u32, u32)) -> Self {
        Self::new(name.to_owned(), vec!["t".to_owned()], running(schema), sql, counts)
    }

    fn pgbench(size: Size) -> Self {
        let transactions = size.of(100_000);
        Self {
            write: Box::new(move |source| _ = run_pgbench(source, DATABASE, transactions)),
            ..Self::on_pgbench(
                size,
                format!("{transactions} pgbench transactions"),
                String::new(),
                (transactions, 3 * transactions),
            )
        }
    }
}

fn running(schema: String) -> Preparation {
    Rc::new(move |cluster, database| cluster.connect_to(database, SUPERUSER).run(&schema))
}

/// A transaction for each `i` up to `count`.
fn repeated(count: u32, body: &str) -> String {
    format!("DO $do$ BEGIN FOR i IN 1..{count} LOOP {body}; COMMIT; END LOOP; END $do$")
}

fn chosen(all: impl IntoIterator<Item = Backlog>) -> Vec<Backlog> {
    all.into_iter().filter(|backlog| crate::is_chosen(&backlog.name)).collect()
}

pub fn usual(size: Size) -> Vec<Backlog> {
    let rows = size.rows();
    let insert = format!(
        "INSERT INTO pgbench_accounts
         SELECT last + n, 1, 0, '' FROM (SELECT max(aid) FROM pgbench_accounts) a (last), generate_series(1, {rows}) n"
    );
    chosen([
        Backlog::pgbench(size),
        Backlog::on_pgbench(
            size,
            format!("one UPDATE of {rows} rows"),
            size.bulk_update(),
            (0, rows),
        ),
        Backlog::on_pgbench(size, format!("one INSERT of {rows} rows"), insert, (rows, 0)),
    ])
}

pub fn other_shapes(size: Size) -> Vec<Backlog> {
    const NARROW: &str = "(id int PRIMARY KEY, n bigint, note text)";
    let kinds =
        [("int", "n"), ("text", "'v' || n"), ("numeric", "n / 7"), ("timestamptz", "now()")];
    let wide = || kinds.iter().cycle().take(99);
    let columns: Vec<_> =
        wide().enumerate().map(|(at, (kind, _))| format!("c{at} {kind}")).collect();
    let values: Vec<_> = wide().map(|(_, value)| *value).collect();
    let (hundreds, documents, small, rows) =
        (size.of(1000), size.of(5000), size.of(300_000), size.rows());
    let hundred = "generate_series(i * 100, i * 100 + 99) n";
    let each = |count, sql: &str| {
        (0..count).map(|at| sql.replace('#', &format!("{at}"))).collect::<String>()
    };
    chosen([Backlog::on_t("100 columns",
            format!("CREATE TABLE t (id int PRIMARY KEY, {})", columns.join(", ")),
            repeated(
                hundreds,
                &format!("INSERT INTO t SELECT n, {} FROM {hundred}; UPDATE t SET c0 = 0 WHERE id BETWEEN i * 100 AND i * 100 + 99", values.join(", ")),
            ),
            (100 * hundreds, 100 * hundreds),
        ),
        Backlog::on_t(
            "20 kB jsonb values",
            "CREATE TABLE t (id int PRIMARY KEY, document jsonb)".to_owned(),
            repeated(
                documents,
                "INSERT INTO t SELECT i, jsonb_object_agg('field' || n, jsonb_build_array(n, md5(random()::text))) FROM generate_series(1, 370) n;
                 UPDATE t SET document = document || '{\"seen\": true}' WHERE id = i",
            ),
            (documents, documents),
        ),
        Backlog::new(
            "500 tables".to_owned(),
            (0..500).map(|at| format!("t{at}")).collect(),
            running(each(500, &format!("CREATE TABLE t# {NARROW};"))),
            repeated(small / 4, "FOR j IN 1..4 LOOP EXECUTE format('INSERT INTO t%s VALUES ($1, $1, ''a note'')', floor(random() * 500)) USING 4 * i + j; END LOOP"),
            (small / 4 * 4, 0),
        ),
        Backlog::on_t(
            "200 partitions",
            format!("CREATE TABLE t {NARROW} PARTITION BY HASH (id);")
                + &each(200, "CREATE TABLE t# PARTITION OF t FOR VALUES WITH (MODULUS 200, REMAINDER #);"),
            repeated(5 * hundreds, &format!("INSERT INTO t SELECT n, n, 'a note' FROM {hundred}")),
            (500 * hundreds, 0),
        ),
        Backlog::on_t("one-row transactions", format!("CREATE TABLE t {NARROW}"), repeated(small, "INSERT INTO t VALUES (i, i, 'a note')"), (small, 0)),
        Backlog::on_pgbench(size, format!("one DELETE of {rows} rows"), format!("DELETE FROM pgbench_accounts WHERE aid <= {rows}"), (rows, 0)),
        Backlog {
            name: "pgbench, all control columns".to_owned(),
            options: ", row_id => 'Y', user_id => 'Y', \"timestamp\" => 'Y',
                      target_colmap => 'Y', ddl_markers => 'Y', context => 'Y'",
            ..Backlog::pgbench(size)}])
}
