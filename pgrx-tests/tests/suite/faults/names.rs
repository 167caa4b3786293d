//! Names are data: whatever PostgreSQL allows works, and nothing in an argument runs.

use pg_cdc_tests::{Session, literal};

use super::fixture::{Mode, SET, TABLE_T, assert_ora, captured, create_table, start};
use super::replay::Replica;

in_both_modes!(
    v8_awkward_names_work_everywhere,
    v8_longest_names_stay_distinct,
    v8_a_column_named_like_a_control_column_must_be_left_out,
    v8_too_many_columns_are_refused,
    a4_statements_in_names_stay_text,
    a4_statements_in_lists_and_options_are_refused,
);

/// Gives `name` to a schema, table, column, set, change table, subscription and view at once.
fn use_everywhere(db: &mut Session, mode: Mode, name: &str) {
    let id = format!("\"{}\"", name.replace('"', "\"\""));
    let (text, argument) = (literal(name), literal(&id));
    let set = id.replace('\'', "''");
    db.run(&format!(
        "CREATE SCHEMA {id}; CREATE TABLE {id}.{id} ({id} text PRIMARY KEY, other int)"
    ));
    mode.create_set(db, &set, "");
    db.run(&format!(
        "SELECT cdc_publish.create_change_table(
             'public', {argument}, {argument}, {argument}, {argument}, {argument} || ' text',
             row_id => 'Y')"
    ));
    db.run(&format!(
        "SELECT cdc_subscribe.create_subscription({argument}, {text}, {argument});
         SELECT cdc_subscribe.subscribe(
             {argument}, {argument}, {argument}, {argument}, 'views.' || {argument});
         SELECT cdc_subscribe.activate_subscription({argument});
         INSERT INTO {id}.{id} VALUES ({text})"
    ));
    db.wait_for_capture(&set);
    db.extend_window(&set);
    assert_eq!(
        db.changes(&format!("views.{id}"), &format!("{id}, row_id$")),
        [format!("I|{name}|{name}")]
    );
    assert_eq!(db.value("SELECT description FROM cdc_dictionary.user_subscriptions"), name);
    let monitored = format!("cdc_monitor.change_sets WHERE set_name = {text}");
    assert_eq!(db.count(&monitored), 1);

    // What the dictionary shows can be passed back.
    db.run(
        "SELECT cdc_subscribe.purge_window(subscription_name),
                cdc_publish.purge_change_set(set_name),
                cdc_subscribe.drop_subscription(subscription_name)
         FROM cdc_dictionary.user_subscriptions;
         SELECT cdc_publish.drop_change_table(change_table_schema, change_table_name, 'N'),
                cdc_publish.drop_change_set(change_set_name)
         FROM cdc_dictionary.change_tables",
    );
    assert_eq!(db.count(&monitored), 0);
}

fn v8_awkward_names_work_everywhere(mode: Mode) {
    let (_cluster, mut db) = start("CREATE SCHEMA views");
    for name in
        ["a.b", " a b ", "a\"b", "a'b", "a;b", "a,(b", "select", "UPPER", "1%s\\$1", "größe"]
    {
        use_everywhere(&mut db, mode, name);
    }
}

fn v8_longest_names_stay_distinct(mode: Mode) {
    let (_cluster, mut db) = start("CREATE SCHEMA views");
    mode.create_set(&mut db, SET, "");
    let long = |letter: &str, last: u32| format!("{}{last}", letter.repeat(62));
    let columns = format!("{}, {}", long("a", 1), long("a", 2));
    for last in [1, 2] {
        let [source, table, name] = ["t", "c", "v"].map(|letter| long(letter, last));
        db.run(&format!("CREATE TABLE {source} ({columns}) AS SELECT 0, 0 WITH NO DATA"));
        db.run(&create_table(&table, &source, &literal(&columns)));
        db.run(&format!(
            "SELECT cdc_subscribe.create_subscription('s', NULL, '{name}');
             SELECT cdc_subscribe.subscribe('{name}', 'public', '{source}', NULL, '{name}');
             SELECT cdc_subscribe.activate_subscription('{name}');
             INSERT INTO {source} VALUES ({last}, -{last})"
        ));
    }
    db.wait_for_capture(SET);
    for last in [1, 2] {
        let name = long("v", last);
        db.extend_window(&name);
        assert_eq!(db.changes(&name, &columns), [format!("I|{last}|-{last}")]);
    }

    // Cut to 63 bytes, these would name the first source and a free name.
    let source = long("t", 1);
    db.error(&create_table("c", &format!("{source}x"), "")).assert_mentions("63");
    db.error(&create_table(&"é".repeat(32), &source, "")).assert_mentions("63");
}

fn v8_a_column_named_like_a_control_column_must_be_left_out(mode: Mode) {
    let (_cluster, mut db) = start("CREATE TABLE t (id int, cscn$ text, price$ int)");
    mode.create_set(&mut db, SET, "");
    assert_ora(&mut db, 31417, &create_table("t_ct", "t", ""));
    db.run(&create_table("t_ct", "t", "'id, price$'"));
    db.run("INSERT INTO t VALUES (1, 'mine', 2)");
    assert_eq!(captured(&mut db, "t_ct", "id, price$"), ["I|1|2"]);
}

fn v8_too_many_columns_are_refused(mode: Mode) {
    let table = |name: &str, width: u32| {
        let columns: Vec<_> = (1..=width).map(|n| format!("c{n} smallint")).collect();
        format!("CREATE TABLE {name} ({});", columns.join(", "))
    };
    let (_cluster, mut db) = start(&(table("widest", 1600) + &table("t", 1590)));
    mode.capture_t_with(&mut db, "target_colmap => 'Y'");
    db.error(&create_table("widest_ct", "widest", "")).assert_code("54011");
    db.run(&create_table("widest_ct", "widest", "'c1600'"));

    let mut replica = Replica::new(&mut db, "r", &["t"]);
    db.run(
        "INSERT INTO t (c1) VALUES (1); UPDATE t SET c1590 = 2;
         INSERT INTO widest (c1600) VALUES (3)",
    );
    replica.assert_replays(&mut db);
    assert_eq!(captured(&mut db, "widest_ct", "c1600"), ["I|3"]);
}

const STATEMENTS: [&str; 4] = [
    "x; DROP TABLE bystander; --",
    "x\"; DROP TABLE bystander; --",
    "x'); DROP TABLE bystander; --",
    "x$$\\'; DROP TABLE bystander; /*",
];

fn a4_statements_in_names_stay_text(mode: Mode) {
    let (_cluster, mut db) = start("CREATE SCHEMA views; CREATE TABLE bystander ()");
    for name in STATEMENTS {
        use_everywhere(&mut db, mode, name);
    }
    assert_eq!(db.count("bystander"), 0);
}

fn a4_statements_in_lists_and_options_are_refused(mode: Mode) {
    let (_cluster, mut db) = start(TABLE_T);
    db.run("CREATE TABLE bystander ()");
    mode.capture(&mut db, &["t"]);
    db.run("SELECT cdc_subscribe.create_subscription('s', NULL, 'r')");
    for options in [
        "; DROP TABLE bystander",
        "TABLESPACE pg_default; DROP TABLE bystander",
        "WITH (fillfactor = 70); DROP TABLE bystander; --)",
        "PCTFREE 10; DROP TABLE bystander",
        "INHERITS (bystander)",
        "PARTITION BY HASH (id)",
    ] {
        let options = format!("options_string => {}", literal(options));
        assert_ora(&mut db, 31402, &create_table("c", "t", &options));
    }

    let lists = ["id int); DROP TABLE bystander; --", "id int DEFAULT 1 / 0"];
    for text in STATEMENTS.into_iter().chain(lists).map(literal) {
        for call in [
            create_table("c", "t", &text),
            create_table("c", "t", &format!("capture_values => {text}")),
            create_table(
                "c",
                "t",
                &format!("options_string => format('WITH (fillfactor = %L)', {text})"),
            ),
            format!("SELECT cdc_publish.create_change_table('public', {text}, 's', 'public', 't')"),
            format!("SELECT cdc_publish.alter_change_set('s', retention => {text})"),
            format!("SELECT cdc_subscribe.subscribe('r', 'public', 't', {text}, 'v')"),
            format!("SELECT cdc_subscribe.subscribe('r', 'public', 't', NULL, {text})"),
        ] {
            let error = db.error(&call);
            // Division by zero would mean that the text ran.
            let is_refusal = !["22012", "XX000"].contains(&error.code.code());
            assert!(is_refusal, "{call}: {error:#?}");
        }
    }
    assert_eq!(db.count("bystander"), 0);
}
