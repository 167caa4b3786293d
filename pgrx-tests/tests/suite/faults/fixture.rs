//! Scene-setting that works the same way for both kinds of change set.

use pg_cdc_tests::{Cluster, ClusterBuilder, Report, Session};

/// The change set of a test that needs only one.
pub const SET: &str = "s";

/// The source table of a test that does not care about its shape.
pub const TABLE_T: &str = "CREATE TABLE t (id int PRIMARY KEY, v text)";

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    LogBased,
    Synchronous,
}

impl Mode {
    pub fn source(self) -> &'static str {
        match self {
            Self::LogBased => "hotlog_source",
            Self::Synchronous => "sync_source",
        }
    }

    /// An expected change row, with this mode's code for a before image.
    pub fn spell(self, row: &str) -> String {
        match self {
            Self::LogBased => row.to_owned(),
            Self::Synchronous => row.replacen("UO|", "UU|", 1),
        }
    }

    /// Creates an enabled set. `options` are further arguments, each after a comma.
    #[track_caller]
    pub fn create_set(self, db: &mut Session, set: &str, options: &str) {
        db.run(&format!(
            "SELECT cdc_publish.create_change_set('{set}', NULL, '{}' {options})",
            self.source()
        ));
        if self == Self::LogBased {
            db.enable_set(set);
        }
    }

    /// Creates [`SET`], with the change table `<table>_ct` for each table.
    #[track_caller]
    pub fn capture(self, db: &mut Session, tables: &[&str]) {
        self.create_set(db, SET, "");
        for table in tables {
            db.publish(SET, table);
        }
    }

    /// Creates [`SET`] and `t_ct`, the latter with further arguments.
    #[track_caller]
    pub fn capture_t_with(self, db: &mut Session, options: &str) {
        self.create_set(db, SET, "");
        db.run(&create_table("t_ct", "t", options));
    }

    /// Runs `work` while capture is paused. A synchronous set cannot be, so there it just runs.
    pub fn with_backlog(self, db: &mut Session, work: impl FnOnce(&mut Session)) {
        if self == Self::Synchronous {
            return work(db);
        }
        db.disable_set(SET);
        db.wait_for_state(SET, "disabled");
        work(db);
        db.enable_set(SET);
    }
}

/// Starts a cluster that can capture in either mode, and runs `schema` as the superuser.
#[track_caller]
pub fn start(schema: &str) -> (Cluster, Session) {
    start_with(Cluster::builder(), schema)
}

#[track_caller]
pub fn start_with(builder: ClusterBuilder, schema: &str) -> (Cluster, Session) {
    let cluster = builder.start();
    let mut db = cluster.connect();
    db.run(schema);
    (cluster, db)
}

/// A cluster in which a few hundred changes fill several segments.
pub fn small_segments() -> ClusterBuilder {
    Cluster::builder().setting("pg_cdc.segment_size", "64kB")
}

/// Connects as a new role that may create objects in `public`.
pub fn add_user(cluster: &Cluster, name: &str) -> Session {
    cluster
        .connect()
        .run(&format!("CREATE ROLE {name} LOGIN; GRANT CREATE ON SCHEMA public TO {name}"));
    cluster.connect_as(name)
}

pub fn add_publisher(cluster: &Cluster, name: &str) -> Session {
    let session = add_user(cluster, name);
    let grant = format!("GRANT USAGE ON SCHEMA cdc_publish TO {name}");
    cluster.connect().run(&grant);
    session
}

/// The statement that adds a change table to [`SET`], with further arguments if there are any.
pub fn create_table(name: &str, source: &str, options: &str) -> String {
    let comma = if options.is_empty() { "" } else { "," };
    format!(
        "SELECT cdc_publish.create_change_table(
             'public', '{name}', '{SET}', 'public', '{source}' {comma} {options})"
    )
}

/// The statement that alters `t_ct`. The flags in `chosen` are `Y`, and the others `N`.
pub fn alter_t_ct(operation: &str, columns: &str, chosen: &[&str]) -> String {
    let flags = "rs_id row_id user_id timestamp object_id source_colmap target_colmap context";
    let flags = flags.split(' ').map(|flag| {
        let value = if chosen.contains(&flag) { 'Y' } else { 'N' };
        format!(", \"{flag}\" => '{value}'")
    });
    format!(
        "SELECT cdc_publish.alter_change_table('public', 't_ct', '{operation}', {columns} {})",
        flags.collect::<String>()
    )
}

/// Inserts into [`TABLE_T`], in one transaction for each id.
#[track_caller]
pub fn commit_each(db: &mut Session, ids: impl IntoIterator<Item = i32>) {
    for id in ids {
        db.run(&format!("INSERT INTO t VALUES ({id}, repeat('x', 1000))"));
    }
}

/// Waits for [`SET`], then lists changes as `I|a|b`. Before images are `UO` in either mode.
#[track_caller]
pub fn captured(db: &mut Session, relation: &str, columns: &str) -> Vec<String> {
    db.wait_for_capture(SET);
    let in_common = |row: String| match row.strip_prefix("UU|") {
        Some(values) => format!("UO|{values}"),
        None => row,
    };
    let rows = db.changes(relation, columns);
    rows.into_iter().map(in_common).collect()
}

/// Waits for [`SET`], extends a subscription to `t`, and lists its window's ids as `I|1`.
#[track_caller]
pub fn next_window(db: &mut Session, subscription: &str) -> Vec<String> {
    db.wait_for_capture(SET);
    db.extend_window(subscription);
    db.changes(&format!("{subscription}_t"), "id")
}

/// A relation's column names, separated by blanks.
#[track_caller]
pub fn column_names(db: &mut Session, relation: &str) -> String {
    db.value(&format!(
        "SELECT string_agg(attname, ' ' ORDER BY attnum) FROM pg_attribute
         WHERE attrelid = '{relation}'::regclass AND attnum > 0 AND NOT attisdropped"
    ))
}

/// What may follow FROM to list the `pg_class` rows of a change table's segments.
pub fn segments(change_table: &str) -> String {
    format!(
        "pg_class JOIN pg_inherits ON inhrelid = oid AND inhparent = '{change_table}'::regclass"
    )
}

/// Waits until [`SET`] has stopped, and returns the cause given, which must come with a remedy.
#[track_caller]
pub fn wait_for_stop(db: &mut Session) -> String {
    db.wait_for_state(SET, "stopped");
    db.value(&format!(
        "SELECT last_error FROM cdc_monitor.change_sets
         WHERE set_name = '{SET}' AND last_error <> '' AND remedy <> ''"
    ))
}

/// Clears the error of [`SET`], and enables it again.
#[track_caller]
pub fn recover(db: &mut Session, remove_ddl: char) {
    db.run(&format!(
        "SELECT cdc_publish.alter_change_set(
             '{SET}', recover_after_error => 'Y', remove_ddl => '{remove_ddl}')"
    ));
    db.wait_for_state(SET, "disabled");
    db.enable_set(SET);
}

/// Whether an error has Oracle's number in its detail, a hint, and a deliberate SQLSTATE.
pub fn is_ora(error: &Report, number: u32) -> bool {
    error.detail.contains(&format!("ORA-{number:05}"))
        && !error.hint.is_empty()
        && error.code.code() != "XX000"
}

#[track_caller]
pub fn assert_ora(db: &mut Session, number: u32, sql: &str) {
    let error = db.error(sql);
    assert!(is_ora(&error, number), "not ORA-{number}: {error:#?}");
}

/// A column of [`SET`]'s row in `cdc_monitor.change_sets`, or an expression over it.
pub fn status(expression: &str) -> String {
    format!("SELECT {expression} FROM cdc_monitor.change_sets WHERE set_name = '{SET}'")
}

/// Moves the log on by so many files, of 16 MB each.
pub fn skip_wal(db: &mut Session, files: u32) {
    for _ in 0..files {
        db.run("SELECT pg_logical_emit_message(true, 'test', ''); SELECT pg_switch_wal()");
    }
}

/// Has the paused [`SET`] hold too much WAL, and waits until its slot is past all that `source` has.
#[track_caller]
pub fn park(source: &mut Session) {
    let end = source.value("SELECT pg_current_wal_lsn()");
    skip_wal(source, 3);
    source.wait_for_value(
        &format!("SELECT bool_and(confirmed_flush_lsn > '{end}') FROM pg_replication_slots"),
        "t",
    );
}

pub const RECOVER_GAP: &str = "SELECT cdc_publish.recover_gap('s')";
pub const MARK_GAP: &str = "SELECT cdc_publish.recover_gap('s', 'Marker')";
pub const SUSPEND: &str = "SELECT cdc_publish.suspend_capture()";
pub const RESUME: &str = "SELECT cdc_publish.resume_capture()";
pub const HEALTH: &str = "SELECT severity, object FROM cdc_monitor.health_check()";

/// Disables [`SET`], and waits until nothing holds its slot.
#[track_caller]
pub fn pause(db: &mut Session) {
    db.disable_set(SET);
    db.wait_for_value(&status("worker_pid"), "NULL");
    db.wait_for_value("SELECT count(*) FROM pg_replication_slots WHERE active", "0");
}
