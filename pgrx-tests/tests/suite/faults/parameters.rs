//! Each parameter has Oracle's name and place, and does what it says.

use pg_cdc_tests::{Session, wait_until};

use super::fixture::{
    Mode, SET, TABLE_T, alter_t_ct, assert_ora, captured, column_names, commit_each, create_table,
    next_window, segments, start,
};

in_both_modes!(
    capture_values_chooses_the_images_of_updates,
    start_cscn_lifts_positions,
    options_string_sets_the_storage_of_segments,
    alter_change_table_adds_and_drops_columns,
    lower_bound_is_inclusive,
    force_flag_drops_a_subscribed_table,
    a_description_is_kept_replaced_or_removed,
);

const SIGNATURES: &str = "
    cdc_publish.create_change_set: change_set_name description change_source_name stop_on_ddl
        begin_date end_date start_cscn retention max_age max_size notify;
    cdc_publish.alter_change_set: change_set_name description remove_description enable_capture
        recover_after_error remove_ddl stop_on_ddl retention max_age max_size notify;
    cdc_publish.drop_change_set: change_set_name;
    cdc_publish.create_change_table: owner change_table_name change_set_name source_schema
        source_table column_type_list capture_values rs_id row_id user_id timestamp object_id
        source_colmap target_colmap options_string ddl_markers context initial_load on_content_change
        skip_unchanged;
    cdc_publish.alter_change_table: owner change_table_name operation column_list rs_id row_id
        user_id timestamp object_id source_colmap target_colmap ddl_markers context on_content_change
        skip_unchanged;
    cdc_publish.drop_change_table: owner change_table_name force_flag;
    cdc_publish.drop_subscription: subscription_name;
    cdc_publish.purge:;
    cdc_publish.purge_change_set: change_set_name force purge_date;
    cdc_publish.purge_change_table: owner change_table_name force purge_date;
    cdc_publish.get_ddloper: ddloper;
    cdc_subscribe.create_subscription: change_set_name description subscription_name
        handles_markers;
    cdc_subscribe.subscribe: subscription_name source_schema source_table column_list
        subscriber_view row_filter net_view;
    cdc_subscribe.subscribe: subscription_name publication_id column_list subscriber_view
        row_filter net_view;
    cdc_subscribe.merge_window: subscription_name target_schema method reseed;
    cdc_subscribe.load_window: subscription_name target_schema method reseed max_rows;
    cdc_subscribe.activate_subscription: subscription_name;
    cdc_subscribe.extend_window: subscription_name upper_bound max_rows;
    cdc_subscribe.rewind_window: subscription_name to_cscn to_time;
    cdc_subscribe.wait_for_changes: subscription_name timeout;
    cdc_subscribe.window_events: subscription_name;
    cdc_subscribe.purge_window: subscription_name lower_bound;
    cdc_subscribe.drop_subscription: subscription_name;
    cdc_subscribe.reset_subscription: subscription_name;
    cdc_subscribe.accept_marker: subscription_name;
    cdc_subscribe.wait_for_capture: change_set_name timeout";

#[test]
fn parameters_have_oracles_names_and_order() {
    let (_cluster, mut db) = start("");
    let declared = db.rows(
        "SELECT concat_ws(' ', format('%s.%s:', pronamespace::regnamespace, proname),
                          array_to_string(proargnames, ' '))
         FROM pg_proc WHERE pronamespace::regnamespace::text LIKE 'cdc%'",
    );
    for signature in SIGNATURES.split(';') {
        let signature = signature.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(declared.contains(&signature), "no {signature}");
    }
}

#[test]
fn get_ddloper_names_an_operation() {
    let (_cluster, mut db) = start("");
    assert_eq!(
        db.value("SELECT cdc_publish.get_ddloper(512), cdc_publish.get_ddloper(-1)"),
        "Drop Partition|Invalid value for DDLOPR$"
    );
}

fn capture_values_chooses_the_images_of_updates(mode: Mode) {
    let (_cluster, mut db) = start(TABLE_T);
    mode.create_set(&mut db, SET, "");
    let cases = [
        ("old", &["I|a", "UO|a", "D|b"][..]),
        ("new", &["I|a", "UN|b", "D|b"]),
        ("both", &["I|a", "UO|a", "UN|b", "D|b"]),
    ];
    for (values, _) in cases {
        let options = format!("capture_values => '{values}'");
        db.run(&create_table(&format!("{values}_ct"), "t", &options));
    }
    db.run("INSERT INTO t VALUES (1, 'a'); UPDATE t SET v = 'b'; DELETE FROM t");
    for (values, expected) in cases {
        assert_eq!(captured(&mut db, &format!("{values}_ct"), "v"), expected);
    }
    assert_eq!(
        db.rows(
            "SELECT captured_values FROM cdc_dictionary.change_tables ORDER BY change_table_name"
        ),
        ["B", "N", "O"]
    );
}

fn start_cscn_lifts_positions(mode: Mode) {
    let (cluster, mut db) = start(TABLE_T);
    let start = 1_i64 << 50;
    mode.create_set(&mut db, SET, &format!(", start_cscn => {start}"));
    db.publish(SET, "t");
    db.subscribe("r", SET, &["t"]);
    commit_each(&mut db, [1]);
    cluster.restart();
    let mut db = cluster.connect();
    commit_each(&mut db, [2]);
    assert_eq!(next_window(&mut db, "r"), ["I|1", "I|2"]);
    assert!(db.int("SELECT min(cscn$) FROM t_ct") > start);
}

fn options_string_sets_the_storage_of_segments(mode: Mode) {
    let (_cluster, mut db) = start(TABLE_T);
    db.run("SET allow_in_place_tablespaces = on");
    db.run("CREATE TABLESPACE cold LOCATION ''");
    mode.create_set(&mut db, SET, "");
    // The options, the segments' tablespace and fillfactor, and whether a notice is due.
    let cases = [
        ("TABLESPACE cold", "cold|NULL", false),
        ("with (FillFactor = 70, autovacuum_enabled = false)", "NULL|70", false),
        ("PCTFREE 20 tablespace COLD", "cold|80", false),
        ("NOLOGGING STORAGE (INITIAL 1M NEXT 1M) PCTFREE 5", "NULL|95", true),
    ];
    for (id, (options, storage, is_noticed)) in (0..).zip(cases) {
        let table = format!("c{id}");
        db.notices();
        db.run(&create_table(&table, "t", &format!("options_string => '{options}'")));
        let notices = db.notices();
        let noticed = notices
            .iter()
            .any(|notice| notice.mentions("NOLOGGING") || notice.mentions("nologging"));
        assert_eq!(noticed, is_noticed, "{options}: {notices:?}");
        commit_each(&mut db, [id]);
        db.wait_for_capture(SET);
        let actual = db.rows(&format!(
            "SELECT DISTINCT (SELECT spcname FROM pg_tablespace s WHERE s.oid = reltablespace),
                    (SELECT option_value FROM pg_options_to_table(reloptions)
                     WHERE option_name = 'fillfactor')
             FROM {}",
            segments(&table)
        ));
        assert_eq!(actual, [storage], "{options}");
    }
}

fn alter_change_table_adds_and_drops_columns(mode: Mode) {
    let (_cluster, mut db) = start("CREATE TABLE t (id int PRIMARY KEY, v text, w text)");
    mode.capture_t_with(&mut db, "'id, v'");
    db.subscribe("early", SET, &["t"]);
    db.run("GRANT SELECT ON early_t TO PUBLIC; INSERT INTO t VALUES (1, 'a', 'b')");
    db.wait_for_capture(SET);

    db.run(&alter_t_ct("add", "'w varchar2(5)'", &["row_id", "user_id"]));
    db.run("INSERT INTO t VALUES (2, 'c', 'd')");
    assert_eq!(
        captured(&mut db, "t_ct", "v, w, row_id$, username$"),
        ["I|a|NULL|NULL|NULL", "I|c|d|2|postgres"]
    );
    // A subscription to the new column starts where the column does.
    db.subscribe("late", SET, &["t"]);
    assert_eq!(next_window(&mut db, "late"), ["I|2"]);
    assert!(column_names(&mut db, "early_t").ends_with(" id v"));

    db.run(&alter_t_ct("drop", "'v'", &["user_id"]));
    db.run("INSERT INTO t VALUES (3, 'e', 'f')");
    assert_eq!(next_window(&mut db, "early"), ["I|1", "I|2", "I|3"]);
    assert_eq!(db.changes("t_ct", "w"), ["I|NULL", "I|d", "I|f"]);
    for relation in ["t_ct", "early_t", "late_t"] {
        let columns = column_names(&mut db, relation);
        let is_dropped = |name| ["v", "username$"].contains(&name);
        assert!(!columns.split(' ').any(is_dropped), "{relation}: {columns}");
    }
    assert_eq!(db.value("SELECT has_table_privilege('public', 'early_t', 'SELECT')"), "t");
}

/// Calls a window function of subscription `r` with the commit time of one row as its bound.
fn move_window(db: &mut Session, function: &str, id: u32) -> Vec<String> {
    db.wait_for_capture(SET);
    let bound = db.value(&format!("SELECT commit_timestamp$ FROM t_ct WHERE id = {id}"));
    db.run(&format!("SELECT cdc_subscribe.{function}('r', '{bound}')"));
    db.changes("r_t", "id")
}

#[test]
fn upper_bound_is_inclusive_and_never_shrinks_a_window() {
    let (_cluster, mut db) = start(TABLE_T);
    Mode::LogBased.capture(&mut db, &["t"]);
    db.subscribe("r", SET, &["t"]);
    commit_each(&mut db, 1..=3);
    assert_eq!(move_window(&mut db, "extend_window", 2), ["I|1", "I|2"]);
    assert_eq!(move_window(&mut db, "extend_window", 1), ["I|1", "I|2"]);
    assert_eq!(next_window(&mut db, "r"), ["I|1", "I|2", "I|3"]);
}

fn lower_bound_is_inclusive(mode: Mode) {
    let (_cluster, mut db) = start(TABLE_T);
    mode.capture(&mut db, &["t"]);
    db.subscribe("r", SET, &["t"]);
    commit_each(&mut db, 1..=3);
    next_window(&mut db, "r");
    commit_each(&mut db, [4]);
    assert_eq!(move_window(&mut db, "purge_window", 2), ["I|3"]);
    assert_eq!(move_window(&mut db, "purge_window", 1), ["I|3"]);
    // A bound beyond the window does not skip rows that were never in it.
    assert_eq!(move_window(&mut db, "purge_window", 4), [""; 0]);
    assert_eq!(next_window(&mut db, "r"), ["I|4"]);
}

#[test]
fn begin_date_and_end_date_bound_commit_times() {
    let (_cluster, mut db) = start("CREATE TABLE t (id serial)");
    Mode::LogBased.capture(&mut db, &["t"]);
    db.run(
        "CREATE TABLE dates AS SELECT now() + '1 s' AS first, now() + '2 s' AS last;
         SELECT cdc_publish.create_change_set('dated', NULL, 'hotlog_source', 'N', first, last)
         FROM dates;
         SELECT cdc_publish.create_change_table('public', 'dated_ct', 'dated', 'public', 't');
         SELECT cdc_publish.alter_change_set('dated', enable_capture => 'Y')",
    );
    wait_until("a commit after end_date", || {
        db.value("INSERT INTO t DEFAULT VALUES; SELECT now() > last FROM dates") == "t"
    });
    db.wait_for_state("dated", "ended");
    // The set without dates shows what was committed when.
    let between = "t_ct, dates WHERE commit_timestamp$ BETWEEN first AND last";
    assert_eq!(captured(&mut db, between, "id"), db.changes("dated_ct", "id"));
    for call in [
        "SELECT cdc_subscribe.create_subscription('dated', NULL, 'r')",
        "SELECT cdc_publish.alter_change_set('dated', enable_capture => 'Y')",
    ] {
        assert_ora(&mut db, 31469, call);
    }
}

fn force_flag_drops_a_subscribed_table(mode: Mode) {
    let (_cluster, mut db) = start(TABLE_T);
    mode.capture(&mut db, &["t"]);
    db.subscribe("r", SET, &["t"]);
    db.run("SELECT cdc_publish.drop_change_table('public', 't_ct', force_flag => 'Y')");
    assert_ora(&mut db, 31509, "SELECT cdc_subscribe.extend_window('r')");
    commit_each(&mut db, [1]);
    assert_eq!(db.count("pg_trigger WHERE tgrelid = 't'::regclass"), 0);
    db.wait_for_value("SELECT count(*) FROM pg_replication_slots", "0");
}

fn a_description_is_kept_replaced_or_removed(mode: Mode) {
    let (_cluster, mut db) = start("");
    mode.create_set(&mut db, SET, "");
    let longest = "é".repeat(255);
    for (arguments, expected) in [
        (format!("description => '{longest}'").as_str(), longest.as_str()),
        ("retention => '1 hour'", &longest),
        ("remove_description => 'Y'", "NULL"),
    ] {
        db.run(&format!("SELECT cdc_publish.alter_change_set('s', {arguments})"));
        assert_eq!(
            db.value("SELECT set_description FROM cdc_dictionary.change_sets WHERE set_name = 'S'"),
            expected
        );
    }
}
