//! Heartbeats, the slowest stage and tracked records.

use super::site::{T, one_way};

#[test]
fn the_heartbeat_gives_the_lag_and_the_stage_that_causes_it() {
    let (mut a, mut b) = one_way(T, "");
    let path =
        "SELECT lag_seconds >= 1, slowest_stage, slowest_process FROM cdc_monitor.streams_paths";
    let calm = "f|NULL|NULL";
    a.wait_for_value(path, calm);
    for (id, (stage, name)) in
        [("capture", "streams_capture"), ("propagation", "to_b"), ("apply", "from_a")]
            .into_iter()
            .enumerate()
    {
        let mut db = if stage == "apply" { &b } else { &a }.cluster.connect();
        db.run(&format!("SELECT cdc_{stage}_adm.stop_{stage}('{name}')"));
        a.run(&format!("INSERT INTO t VALUES ({id})"));
        a.wait_for_value(path, &format!("t|{stage}|{name}"));
        b.wait_for_value(
            "SELECT source_database, lag_seconds >= 1 FROM cdc_monitor.streams_sources",
            "a|t",
        );
        db.run(&format!("SELECT cdc_{stage}_adm.start_{stage}('{name}')"));
        a.wait_for_value(path, calm);
    }
}

#[test]
fn the_health_check_at_the_source_knows_of_an_error_at_the_destination() {
    let (mut a, mut b) = one_way(T, "");
    b.run("INSERT INTO t VALUES (1)");
    a.run("INSERT INTO t VALUES (1)");
    a.wait_for_value(
        "SELECT count(*) > 0 FROM cdc_monitor.health_check() h WHERE h::text LIKE '%from_a%'",
        "t",
    );
}

#[test]
fn a_labelled_record_is_tracked_to_its_destination() {
    let (mut a, mut b) = one_way(T, "");
    a.run("SELECT cdc_streams_adm.set_message_tracking('probe')");
    assert_eq!(a.value("SELECT cdc_streams_adm.get_message_tracking()"), "probe");
    a.run("INSERT INTO t VALUES (1)");
    a.run("SELECT cdc_streams_adm.set_message_tracking(NULL)");
    a.run("INSERT INTO t VALUES (2)");
    let trail = "SELECT string_agg(concat_ws(' ', tracking_label, database_name, component_type, command_type, object_name), ', ' ORDER BY \"timestamp\")
                 FROM v$streams_message_tracking";
    assert_eq!(a.delivered(&mut b, trail), ["probe B APPLY INSERT T"]);
    a.wait_for_value(
        trail,
        "probe A CAPTURE INSERT T, probe A PROPAGATION INSERT T, probe B APPLY INSERT T",
    );
}
