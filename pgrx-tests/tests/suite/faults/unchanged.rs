//! `skip_unchanged`.

use super::fixture::{Mode, captured, create_table, start};

in_both_modes!(skip_unchanged_leaves_out_updates_of_nothing_captured);

fn skip_unchanged_leaves_out_updates_of_nothing_captured(mode: Mode) {
    let (_cluster, mut db) = start("CREATE TABLE t (id int PRIMARY KEY, v numeric, other int)");
    mode.capture_t_with(&mut db, "'v', skip_unchanged => 'Y'");
    db.run(&create_table("keyed_ct", "t", "'v', row_id => 'Y', skip_unchanged => 'Y'"));
    db.run(&create_table("plain_ct", "t", "'v'"));
    db.run("INSERT INTO t VALUES (1, NULL, 0)");
    for change in ["other = 1", "v = 1.0", "v = v", "v = 1.00", "id = 2"] {
        db.run(&format!("UPDATE t SET {change}"));
    }
    let changed = ["I|NULL", "UO|NULL", "UN|1.0", "UO|1.0", "UN|1.00"];
    assert_eq!(captured(&mut db, "t_ct", "v"), changed);
    assert_eq!(captured(&mut db, "keyed_ct", "row_id$")[changed.len()..], ["UO|1", "UN|2"]);
    assert_eq!(db.count("plain_ct"), 11);

    db.run("SELECT cdc_publish.alter_change_table('public', 't_ct', skip_unchanged => 'N')");
    db.run("SELECT cdc_publish.alter_change_table('public', 'plain_ct', skip_unchanged => 'Y')");
    db.run("UPDATE t SET other = 2; DELETE FROM t");
    assert_eq!(captured(&mut db, "t_ct", "v")[changed.len()..], ["UO|1.00", "UN|1.00", "D|1.00"]);
    assert_eq!(db.count("plain_ct"), 12);
}
