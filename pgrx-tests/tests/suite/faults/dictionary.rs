//! The views in `cdc_dictionary`: their columns, their contents, and who sees what.

use pg_cdc_tests::{Cluster, Session};

use super::fixture::{Mode, SET, add_publisher, add_user, column_names, commit_each, start};

const CHANGE: &[&str] = &["", "all_"];
const USER: &[&str] = &["dba_", "all_", "user_"];

/// The prefixes, the rest of the name, and the columns.
const VIEWS: [(&[&str], &str, &str); 11] = [
    (
        CHANGE,
        "change_sources",
        "source_name dbid log_directory logfile_pattern source_description created source_type \
         source_database first_scn publisher capture_name capture_queue_name \
         capture_queue_table_name source_enabled",
    ),
    (
        CHANGE,
        "change_sets",
        "set_name change_source_name begin_date end_date begin_scn end_scn freshness_date \
         freshness_scn advance_enabled ignore_ddl created rollback_segment_name advancing purging \
         lowest_scn tablespace capture_enabled stop_on_ddl capture_error capture_name queue_name \
         queue_table_name apply_name set_description publisher lowest_timestamp map_name",
    ),
    (
        CHANGE,
        "change_tables",
        "change_table_schema change_table_name change_set_name source_schema_name \
         source_table_name created created_scn captured_values pub_id",
    ),
    (
        CHANGE,
        "change_propagations",
        "propagation_source_name propagation_name staging_database destination_queue_publisher \
         destination_queue",
    ),
    (
        CHANGE,
        "change_propagation_sets",
        "propagation_source_name propagation_name staging_database change_set_publisher \
         change_set_name",
    ),
    (USER, "source_tables", "source_schema_name source_table_name"),
    (
        &["dba_"],
        "published_columns",
        "change_set_name change_table_schema change_table_name pub_id source_schema_name \
         source_table_name column_name data_type data_length data_precision data_scale nullable",
    ),
    (
        &["all_", "user_"],
        "published_columns",
        "change_set_name pub_id source_schema_name source_table_name column_name data_type \
         data_length data_precision data_scale nullable",
    ),
    (
        USER,
        "subscriptions",
        "handle set_name username created status earliest_scn latest_scn description last_purged \
         last_extended subscription_name",
    ),
    (
        USER,
        "subscribed_tables",
        "handle source_schema_name source_table_name view_name change_set_name subscription_name",
    ),
    (
        USER,
        "subscribed_columns",
        "handle source_schema_name source_table_name column_name subscription_name source_db",
    ),
];

const USE_DICTIONARY: &str = "SET search_path = public, cdc_dictionary";

#[test]
fn views_have_oracles_columns() {
    let (_cluster, mut db) = start(USE_DICTIONARY);
    for (prefixes, name, columns) in VIEWS {
        for prefix in prefixes {
            let view = format!("{prefix}{name}");
            assert_eq!(column_names(&mut db, &view), columns, "{view}");
        }
    }
}

/// Each entry has what follows SELECT, and the rows in sorted order.
#[track_caller]
fn assert_queries(db: &mut Session, table: &[(&str, &[&str])]) {
    for (query, expected) in table {
        let mut rows = db.rows(&format!("SELECT {query}"));
        rows.sort();
        assert_eq!(rows, *expected, "{query}");
    }
}

#[test]
fn predefined_objects_are_as_in_oracle() {
    let (_cluster, mut db) = start(USE_DICTIONARY);
    assert_queries(
        &mut db,
        &[
            (
                "source_name, source_description, source_type, source_enabled
                 FROM change_sources JOIN global_name ON source_database = global_name",
                &[
                    "HOTLOG_SOURCE|HOTLOG CHANGE SOURCE|HOTLOG|Y",
                    "SYNC_SOURCE|SYNCHRONOUS CHANGE SOURCE|SYNCHRONOUS|Y",
                ],
            ),
            (
                "set_name, change_source_name, set_description, capture_enabled, stop_on_ddl,
                 capture_error, publisher FROM change_sets",
                &["SYNC_SET|SYNC_SOURCE|SYNCHRONOUS CHANGE SET|Y|N|N|NULL"],
            ),
            ("* FROM change_propagations", &[]),
            ("* FROM change_propagation_sets", &[]),
        ],
    );
}

/// `publisher` captures `t` in a log-based set, and `reader` subscribes to it.
fn start_scene() -> (Cluster, Session, Session) {
    let cluster = Cluster::builder().setting("search_path", "public, cdc_dictionary").start();
    let mut publisher = add_publisher(&cluster, "publisher");
    let mut reader = add_user(&cluster, "reader");
    publisher.run("CREATE TABLE t (id numeric(7,2) PRIMARY KEY, \"Mixed\" varchar(1000))");
    Mode::LogBased.capture(&mut publisher, &["t"]);
    publisher.run("GRANT SELECT ON t_ct TO reader");
    reader.run(
        "SELECT cdc_subscribe.create_subscription('s', 'Some text', 'r');
         SELECT cdc_subscribe.subscribe('r', 'public', 't', 'id', 'r_t')",
    );
    (cluster, publisher, reader)
}

#[test]
fn views_describe_what_is_published() {
    let (_cluster, mut publisher, _) = start_scene();
    commit_each(&mut publisher, [1]);
    publisher.wait_for_capture(SET);
    publisher.run("SELECT cdc_publish.alter_change_set('s', stop_on_ddl => 'Y')");
    publisher.wait_for_value(
        "SELECT state, total_messages_captured > 0 FROM v$streams_capture
         WHERE capture_name = 'CDC$C_S'",
        "CAPTURING CHANGES|t",
    );
    let apply = "status FROM dba_apply JOIN change_sets USING (apply_name, queue_name)
                 WHERE apply_user = 'PUBLISHER'";
    assert_queries(
        &mut publisher,
        &[
            (
                "set_name, change_source_name, capture_enabled, stop_on_ddl, capture_error,
                 capture_name, created <= now() FROM change_sets WHERE publisher = 'PUBLISHER'",
                &["S|HOTLOG_SOURCE|Y|Y|N|CDC$C_S|t"],
            ),
            (
                "change_table_schema, change_table_name, change_set_name, source_schema_name,
                 source_table_name, captured_values FROM change_tables",
                &["PUBLIC|T_CT|S|PUBLIC|T|B"],
            ),
            ("* FROM user_source_tables", &["PUBLIC|T"]),
            (
                "column_name, data_precision, data_scale
                 FROM user_published_columns JOIN change_tables USING (pub_id, change_set_name)",
                &["\"Mixed\"|NULL|NULL", "ID|7|2"],
            ),
            (
                "data_length, nullable FROM user_published_columns WHERE column_name <> 'ID'",
                &["1000|Y"],
            ),
            (
                "table_name, rule_type, streams_type FROM dba_streams_table_rules
                 WHERE rule_owner = 'PUBLISHER' AND table_owner = 'PUBLIC'
                   AND streams_name LIKE 'CDC$%' AND source_database = (TABLE global_name)",
                &["T|DDL|APPLY", "T|DDL|CAPTURE", "T|DML|APPLY", "T|DML|CAPTURE"],
            ),
            (apply, &["ENABLED"]),
        ],
    );
    publisher.disable_set(SET);
    assert_queries(&mut publisher, &[(apply, &["DISABLED"])]);
}

#[test]
fn views_follow_a_subscription() {
    let (_cluster, mut publisher, mut reader) = start_scene();
    assert_queries(
        &mut reader,
        &[
            (
                "subscription_name, set_name, username, description FROM user_subscriptions",
                &["R|S|READER|Some text"],
            ),
            (
                "source_schema_name, source_table_name, view_name, change_set_name
                 FROM user_subscribed_tables JOIN user_subscriptions USING (handle)",
                &["PUBLIC|T|R_T|S"],
            ),
            (
                "source_table_name, column_name, subscription_name FROM user_subscribed_columns",
                &["T|ID|R"],
            ),
        ],
    );
    commit_each(&mut publisher, [1]);
    publisher.wait_for_capture(SET);
    let cscn = publisher.int("SELECT cscn$ FROM t_ct");
    let state = format!(
        "SELECT status, last_extended IS NOT NULL, last_purged IS NOT NULL,
                ({cscn} BETWEEN earliest_scn AND latest_scn) IS TRUE, (SELECT count(*) FROM r_t)
         FROM user_subscriptions"
    );
    assert_eq!(reader.value(&state), "N|f|f|f|0");
    for (call, expected) in [
        ("activate_subscription", "A|f|f|f|0"),
        ("extend_window", "A|t|f|t|1"),
        ("purge_window", "A|t|t|f|0"),
    ] {
        reader.run(&format!("SELECT cdc_subscribe.{call}('r')"));
        assert_eq!(reader.value(&state), expected, "after {call}");
    }
}

#[test]
fn views_show_only_what_the_caller_may_see() {
    let (cluster, publisher, reader) = start_scene();
    let (monitor, stranger) = (add_user(&cluster, "monitor"), add_publisher(&cluster, "stranger"));
    let mut superuser = cluster.connect();
    superuser.run("GRANT pg_monitor TO monitor");
    let mut sessions = [
        ("publisher", publisher),
        ("reader", reader),
        ("stranger", stranger),
        ("monitor", monitor),
    ];
    // Who sees any rows in each relation. The superuser sees whatever the monitor does.
    let visibility = [
        ("change_sets WHERE set_name = 'S'", "publisher reader monitor"),
        ("all_change_sets WHERE set_name = 'S'", "publisher reader monitor"),
        ("change_tables", "publisher reader monitor"),
        ("all_change_tables", "publisher reader monitor"),
        ("dba_source_tables", "publisher monitor"),
        ("all_source_tables", "publisher reader"),
        ("user_source_tables", "publisher"),
        ("dba_published_columns", "publisher monitor"),
        ("all_published_columns", "publisher reader"),
        ("user_published_columns", "publisher"),
        ("dba_subscriptions", "reader monitor"),
        ("all_subscriptions", "reader"),
        ("user_subscriptions", "reader"),
        ("dba_subscribed_tables", "reader monitor"),
        ("all_subscribed_tables", "reader"),
        ("user_subscribed_tables", "reader"),
        ("dba_subscribed_columns", "reader monitor"),
        ("all_subscribed_columns", "reader"),
        ("user_subscribed_columns", "reader"),
        ("dba_apply", "publisher monitor"),
        ("dba_streams_table_rules", "publisher monitor"),
        ("global_name", "publisher reader stranger monitor"),
    ];
    for (relation, expected) in visibility {
        let seeing =
            sessions.iter_mut().filter_map(|(role, db)| (db.count(relation) > 0).then_some(*role));
        assert_eq!(seeing.collect::<Vec<_>>().join(" "), expected, "{relation}");
        if expected.contains("monitor") {
            assert!(superuser.count(relation) > 0, "{relation}");
        }
    }
    assert_eq!(cluster.connect_as("stranger").count("v$streams_capture"), 0);
}
