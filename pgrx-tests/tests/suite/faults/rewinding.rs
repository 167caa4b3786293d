//! `rewind_window`.

use pg_cdc_tests::{Report, Session};

use super::fixture::{
    Mode, SET, TABLE_T, alter_t_ct, commit_each, create_table, next_window, segments,
    small_segments, start, start_with,
};

in_both_modes!(
    rewinding_replays_from_a_position_or_a_time,
    rewinding_refuses_what_has_been_purged,
    rewinding_by_time_knows_of_dropped_segments,
    rewinding_refuses_rows_that_lack_a_column,
    rewinding_has_markers_accepted_again,
    rewinding_holds_off_purge,
);

fn rewind(point: &str) -> String {
    format!("SELECT cdc_subscribe.rewind_window('r', {point})")
}

/// The position and the time of the transaction that inserted `id`, as arguments.
fn points(db: &mut Session, id: i32) -> [String; 2] {
    db.wait_for_capture(SET);
    ["'to_cscn => ' || cscn$", "format('to_time => %L', commit_timestamp$)"]
        .map(|point| db.value(&format!("SELECT {point} FROM t_ct WHERE id = {id}")))
}

fn consume(db: &mut Session) {
    next_window(db, "r");
    db.purge_window("r");
}

/// The point that an error's hint offers.
fn offered(error: &Report) -> String {
    let (_, rest) = error.hint.split_once("to_cscn => ").expect("a position");
    rest.chars().take_while(char::is_ascii_digit).collect()
}

fn rewinding_replays_from_a_position_or_a_time(mode: Mode) {
    let (_cluster, mut db) = start(TABLE_T);
    mode.capture(&mut db, &["t"]);
    db.subscribe("r", SET, &["t"]);
    commit_each(&mut db, 1..=3);
    consume(&mut db);
    for point in points(&mut db, 2) {
        db.run(&rewind(&point));
        assert_eq!(db.count("r_t"), 0);
        assert_eq!(next_window(&mut db, "r"), ["I|2", "I|3"]);
    }
    db.run(&format!("BEGIN; {}; ROLLBACK", rewind("0")));
    assert_eq!(db.count("r_t"), 2);

    commit_each(&mut db, 4..=5);
    for point in points(&mut db, 5) {
        db.error(&rewind(&point)).assert_code("22023").assert_mentions("beyond the window");
    }
    for point in ["to_time => 'infinity'", "NULL", "1, now()", "-1"] {
        db.error(&rewind(point)).assert_code("22023");
    }
    db.run(&rewind("to_time => '-infinity'"));
    assert_eq!(next_window(&mut db, "r").len(), 5);
}

fn rewinding_refuses_what_has_been_purged(mode: Mode) {
    let (_cluster, mut db) = start(TABLE_T);
    mode.capture(&mut db, &["t"]);
    db.subscribe("r", SET, &["t"]);
    commit_each(&mut db, 1..=2);
    let purged = points(&mut db, 2);
    consume(&mut db);
    db.purge_set(SET);
    commit_each(&mut db, 3..=4);
    consume(&mut db);
    let errors = purged.map(|point| db.error(&rewind(&point)).assert_code("55000").clone());
    for point in errors.iter().map(offered).chain(points(&mut db, 3)) {
        db.run(&rewind(&point));
        assert_eq!(next_window(&mut db, "r"), ["I|3", "I|4"]);
    }
}

fn rewinding_by_time_knows_of_dropped_segments(mode: Mode) {
    let (_cluster, mut db) = start_with(small_segments(), TABLE_T);
    mode.capture(&mut db, &["t"]);
    db.subscribe("r", SET, &["t"]);
    db.run("INSERT INTO t SELECT i, repeat('x', 1000) FROM generate_series(1, 200) i");
    let [_, purged] = points(&mut db, 200);
    let segment = db.value("SELECT DISTINCT tableoid::oid FROM t_ct");
    consume(&mut db);
    // A purge that meets a worker's lock deletes the rows, and a later one drops the segment.
    pg_cdc_tests::wait_until("the segment to be dropped", || {
        db.purge_set(SET);
        db.count(&format!("{} WHERE oid = {segment}", segments("t_ct"))) == 0
    });
    commit_each(&mut db, [201]);
    consume(&mut db);
    db.error(&rewind(&purged)).assert_code("55000");
    let [_, retained] = points(&mut db, 201);
    db.run(&rewind(&retained));
    assert_eq!(next_window(&mut db, "r"), ["I|201"]);
}

fn rewinding_refuses_rows_that_lack_a_column(mode: Mode) {
    let (_cluster, mut db) = start(TABLE_T);
    mode.create_set(&mut db, SET, "");
    db.run(&create_table("t_ct", "t", "'id'"));
    commit_each(&mut db, [1]);
    let lacking = points(&mut db, 1);
    db.run(&alter_t_ct("ADD", "'v'", &[]));
    db.subscribe("r", SET, &["t"]);
    commit_each(&mut db, [2]);
    consume(&mut db);
    for point in lacking {
        let error = db.error(&rewind(&point));
        db.run(&rewind(&offered(error.assert_code("55000"))));
        assert_eq!(next_window(&mut db, "r"), ["I|2"]);
    }
}

fn rewinding_has_markers_accepted_again(mode: Mode) {
    let (_cluster, mut db) = start(TABLE_T);
    mode.capture(&mut db, &["t"]);
    db.subscribe("r", SET, &["t"]);
    db.run("TRUNCATE t");
    db.wait_for_capture(SET);
    for _ in 0..2 {
        db.error("SELECT cdc_subscribe.extend_window('r')").assert_hint("accept_marker");
        db.run("SELECT cdc_subscribe.accept_marker('r')");
        assert_eq!(next_window(&mut db, "r"), ["T|NULL"]);
        db.run(&rewind("0"));
    }
}

fn rewinding_holds_off_purge(mode: Mode) {
    let (cluster, mut db) = start(TABLE_T);
    mode.capture(&mut db, &["t"]);
    db.subscribe("r", SET, &["t"]);
    commit_each(&mut db, [1]);
    consume(&mut db);
    db.run(&format!("BEGIN; {}", rewind("0")));
    let mut publisher = cluster.connect();
    let purge = std::thread::spawn(move || publisher.purge_set(SET));
    db.wait_for_value(
        "SELECT count(*) > 0 FROM pg_locks WHERE locktype = 'userlock' AND NOT granted",
        "t",
    );
    db.run("COMMIT");
    purge.join().expect("the purge");
    assert_eq!(next_window(&mut db, "r"), ["I|1"]);
}
