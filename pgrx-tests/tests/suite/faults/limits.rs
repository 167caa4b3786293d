//! `max_age` and `max_size` override an abandoned subscriber, who gets an error and never a short
//! window.

use pg_cdc_tests::{Cluster, Session, wait_until};

use super::fixture::{Mode, SET, TABLE_T, commit_each, next_window, segments, start, start_with};

in_both_modes!(
    limits_are_set_kept_cleared_and_checked,
    max_age_overruns_only_those_who_have_not_read,
    a_dropped_segments_bound_overruns_nobody,
    max_size_takes_the_oldest_whole_transactions_and_no_more,
    max_size_takes_released_rows_first,
    max_size_gives_space_back_and_spares_who_keeps_up,
    the_records_of_renames_are_bounded,
);

const MB: i64 = 1024 * 1024;

/// The tables `t` and `u` in [`SET`], which keeps its rows for ever, with a round every second.
fn scene(mode: Mode) -> (Cluster, Session) {
    let server = Cluster::builder().setting("pg_cdc.purge_interval", "1s");
    let (cluster, mut db) = start_with(server, &format!("{TABLE_T}; CREATE TABLE u (LIKE t)"));
    mode.create_set(&mut db, SET, ", retention => 'forever'");
    db.publish(SET, "t");
    db.publish(SET, "u");
    (cluster, db)
}

fn alter(arguments: &str) -> String {
    format!("SELECT cdc_publish.alter_change_set('{SET}', {arguments})")
}

/// Commits about 50 kB to each table, in one transaction for each number, which `id / 50` gives.
fn fill(db: &mut Session, tables: &[&str], transactions: std::ops::Range<i32>) {
    for number in transactions {
        let rows =
            format!("SELECT {number} * 50 + g, repeat('x', 1000) FROM generate_series(0, 49) g");
        let inserts = tables.iter().map(|table| format!("INSERT INTO {table} {rows};"));
        db.run(&inserts.collect::<String>());
    }
    db.wait_for_capture(SET);
}

/// Waits until [`SET`]'s limits have been enforced anew, by watching those of a later set.
fn wait_for_round(db: &mut Session) {
    if db.count("pg_class WHERE relname = 'clock'") == 0 {
        db.run("CREATE TABLE clock (n int)");
        Mode::Synchronous.create_set(db, "clock", ", max_age => '1 ms'");
        db.publish("clock", "clock");
    }
    // The first may be taken by a round that is under way.
    for _ in 0..2 {
        db.run("INSERT INTO clock VALUES (1)");
        db.wait_for_value("SELECT count(*) FROM clock_ct", "0");
    }
}

/// The subscriptions whose window starts below the purge of one of their tables.
fn overrun(db: &mut Session) -> Vec<String> {
    db.rows(
        "SELECT DISTINCT name FROM cdc_internal.subscription
         JOIN cdc_internal.subscribed_table USING (handle) JOIN cdc_internal.purged USING (table_id)
         WHERE is_active AND low < through ORDER BY 1",
    )
}

fn consume(db: &mut Session, subscription: &str) -> usize {
    let rows = next_window(db, subscription).len();
    db.purge_window(subscription);
    rows
}

#[track_caller]
fn assert_overrun(db: &mut Session, subscription: &str, tables: &[&str]) {
    let reads = tables.iter().map(|table| format!("TABLE {subscription}_{table}"));
    for sql in reads.chain([format!("SELECT cdc_subscribe.extend_window('{subscription}')")]) {
        db.error(&sql)
            .assert_code("55000")
            .assert_hint(&format!("cdc_subscribe.reset_subscription('{subscription}')"));
    }
}

fn reset(subscription: &str) -> String {
    format!("SELECT cdc_subscribe.reset_subscription('{subscription}')")
}

fn limits_are_set_kept_cleared_and_checked(mode: Mode) {
    const STORED: &str = "SELECT max_age, max_size FROM cdc_internal.change_set WHERE name = 's'";
    let (_cluster, mut db) = start(TABLE_T);
    mode.create_set(&mut db, SET, ", max_age => '7 days', max_size => '1 MB'");
    assert_eq!(db.value(STORED), "7 days|1048576");
    db.run(&alter("max_size => ' 2gb '"));
    assert_eq!(db.value(STORED), "7 days|2147483648");
    for bad in ["soon", "0", "-1 day", "9999999 years", "1 MB"] {
        let error = db.error(&alter(&format!("max_age => '{bad}'")));
        error.assert_code("22023").assert_mentions("max_age").assert_hint("'none'");
    }
    for bad in ["big", "0", "-1 MB", "1e30 TB", "1 day"] {
        let error = db.error(&alter(&format!("max_size => '{bad}'")));
        error.assert_code("22023").assert_mentions("max_size").assert_hint("'none'");
    }
    db.run(&alter("max_age => 'None'"));
    assert_eq!(db.value(STORED), "NULL|2147483648");
    db.run(&alter("max_size => 'NONE'"));
    assert_eq!(db.value(STORED), "NULL|NULL");
}

fn max_age_overruns_only_those_who_have_not_read(mode: Mode) {
    let (cluster, mut db) = scene(mode);
    for subscription in ["idle", "open", "prompt"] {
        db.subscribe(subscription, SET, &["t", "u"]);
    }
    db.subscribe("elsewhere", SET, &["u"]);
    commit_each(&mut db, 1..=2);
    next_window(&mut db, "open");
    consume(&mut db, "prompt");
    commit_each(&mut db, [3]);
    db.wait_for_capture(SET);
    db.run("UPDATE t_ct SET commit_timestamp$ = now() - interval '2 days' WHERE id < 3");
    db.run(&alter("max_age => '1 day'"));
    db.wait_for_value("SELECT id FROM t_ct", "3");

    assert_eq!(overrun(&mut db), ["idle", "open"]);
    assert_eq!(next_window(&mut db, "prompt"), ["I|3"]);
    db.extend_window("elsewhere");
    db.error(&reset("prompt")).assert_code("55000");
    wait_for_round(&mut db);
    db.run(&alter("max_age => 'none'"));
    for subscription in ["idle", "open"] {
        let warning = format!("WARNING:  subscription \"{subscription}\" has lost changes");
        assert_eq!(cluster.log().matches(&warning).count(), 1);
        assert_overrun(&mut db, subscription, &["t", "u"]);
        db.run(&reset(subscription));
        assert_eq!(db.count(&format!("{subscription}_t")), 0);
        assert_eq!(next_window(&mut db, subscription), ["I|3"]);
    }
}

fn a_dropped_segments_bound_overruns_nobody(mode: Mode) {
    let (_cluster, mut db) = scene(mode);
    db.subscribe("r", SET, &["t"]);
    fill(&mut db, &["t"], 0..25);
    consume(&mut db, "r");
    // The set moves on, so that the tail of `t_ct` is closed well above the subscription.
    fill(&mut db, &["u"], 0..1);
    db.run(&alter("max_size => '8 MB'"));
    db.wait_for_value(&format!("SELECT count(*) FROM {}", segments("t_ct")), "2");
    db.run(&alter("max_age => '1 ms'"));
    db.wait_for_value(&format!("SELECT count(*) FROM {}", segments("t_ct")), "1");
    assert_eq!((db.count("t_ct"), overrun(&mut db).len()), (0, 0));
    db.extend_window("r");
}

fn max_size_takes_the_oldest_whole_transactions_and_no_more(mode: Mode) {
    let (_cluster, mut db) = scene(mode);
    db.subscribe("r", SET, &["t", "u"]);
    fill(&mut db, &["t", "u"], 0..30);
    db.run(&alter("max_size => '2 MB'"));
    wait_until("the purge", || !overrun(&mut db).is_empty());

    // A transaction is about 110 kB.
    let kept = db.count("t_ct");
    assert!((16 * 50..=19 * 50).contains(&kept) && kept % 50 == 0, "{kept} rows were kept");
    let expected = format!("{kept}|{}|1499", 1500 - kept);
    // The deleted rows still take up their space.
    wait_for_round(&mut db);
    for table in ["t_ct", "u_ct"] {
        assert_eq!(db.value(&format!("SELECT count(*), min(id), max(id) FROM {table}")), expected);
    }
    assert_overrun(&mut db, "r", &["t", "u"]);
    db.run(&reset("r"));
    assert_eq!(next_window(&mut db, "r").len() as i64, kept);
}

fn max_size_takes_released_rows_first(mode: Mode) {
    let (_cluster, mut db) = scene(mode);
    db.subscribe("slow", SET, &["u"]);
    db.subscribe("fast", SET, &["t"]);
    fill(&mut db, &["u"], 0..20);
    fill(&mut db, &["t"], 0..40);
    consume(&mut db, "fast");
    db.run(&alter("max_size => '2 MB'"));
    wait_until("the purge", || db.count("t_ct") < 2000);
    wait_for_round(&mut db);
    assert!(db.count("t_ct") >= 600, "more was taken than had to be");
    db.extend_window("slow");
    assert_eq!(db.count("slow_u"), 1000);
}

fn max_size_gives_space_back_and_spares_who_keeps_up(mode: Mode) {
    let (_cluster, mut db) = scene(mode);
    db.run(&alter("max_size => '4 MB'"));
    db.subscribe("abandoned", SET, &["t"]);
    db.subscribe("r", SET, &["t"]);
    let newest = format!("SELECT max(oid) FROM {}", segments("t_ct"));
    for step in 0..7 {
        let tail = db.value(&newest);
        fill(&mut db, &["t"], step * 25..(step + 1) * 25);
        wait_until("a new segment", || db.value(&newest) != tail);
        assert_eq!(consume(&mut db, "r"), 1250);
    }
    let on_disk = format!("SELECT sum(pg_relation_size(oid)) FROM {}", segments("t_ct"));
    wait_until("segments to be dropped", || db.int(&on_disk) < 6 * MB);
    assert!(db.count("t_ct") > 2500, "more was taken than had to be");
    assert_eq!(overrun(&mut db), ["abandoned"]);
}

fn the_records_of_renames_are_bounded(mode: Mode) {
    let (_cluster, mut db) = start("CREATE TABLE t0 (id int)");
    mode.capture(&mut db, &["t0"]);
    for number in 0..105 {
        db.run(&format!("ALTER TABLE t{number} RENAME TO t{}", number + 1));
    }
    let names = "SELECT count(*), min(substr(name, 2)::int) FROM cdc_internal.former_name";
    assert_eq!(db.value(names), "100|5");
}

#[test]
fn the_requests_for_a_refresh_are_bounded() {
    let (_cluster, mut db) = start(TABLE_T);
    db.create_set(SET);
    db.publish(SET, "t");
    commit_each(&mut db, [1]);
    db.run(
        "SELECT cdc_publish.refresh_change_table('public', 't_ct') FROM generate_series(1, 1010)",
    );
    db.purge_set(SET);
    assert_eq!(db.count("cdc_internal.load"), 1000);
    db.enable_set(SET);
    db.wait_for_capture(SET);
    assert_eq!(db.changes("t_ct", "id"), ["I|1", "T|NULL", "I|1"]);
}
