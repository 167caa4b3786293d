//! Queues that keep transactions together.

use pg_cdc_tests::{Cluster, Session};

use super::queues::{NO_MORE_MESSAGES, fill, put, queue, take, take_all};
use super::start;

const END_OF_TRANSACTION: &str = "24000";

fn grouped() -> (Cluster, Session) {
    start(&queue("q", "'jsonb', message_grouping => cdc_aqadm.transactional()"))
}

fn send(numbers: &[i32]) -> String {
    let one = |n| {
        format!(
            r#"SELECT cdc_streams_messaging.enqueue('streams_queue', '{{"value":{{"type":"integer","text":"{n}"}}}}');"#
        )
    };
    numbers.iter().map(one).collect()
}

/// PL/pgSQL cannot commit inside a block that has handlers, so the COMMIT follows it.
const TALKS_LOOP: &str = "
    CREATE TABLE seen (id serial, what text);
    CREATE PROCEDURE emp_dq(consumer text, mode text) LANGUAGE plpgsql AS $$
    DECLARE
        msg cdc_streams.anydata;
        more_messages boolean := true;
        navigation text := 'FIRST MESSAGE';
    BEGIN
        WHILE more_messages LOOP
            BEGIN
                msg := cdc_streams_messaging.dequeue(queue_name => 'streams_queue', streams_name => consumer, dequeue_mode => mode,
                                                     navigation => navigation, wait => cdc_streams_messaging.no_wait());
                INSERT INTO seen (what) VALUES (msg::text::jsonb #>> '{value,text}');
                navigation := 'NEXT MESSAGE';
            EXCEPTION
                WHEN invalid_cursor_state THEN
                    INSERT INTO seen (what) VALUES ('end');
                    navigation := 'NEXT TRANSACTION';
                WHEN no_data_found THEN more_messages := false;
            END;
            COMMIT;
        END LOOP;
    END $$";

#[test]
fn the_talks_loop_reads_whole_transactions_in_commit_order() {
    let (cluster, mut db) = start(&format!("SELECT cdc_streams_adm.set_up_queue(); {TALKS_LOOP}"));
    // Kept for the first consumer.
    db.run(&send(&[1]));
    db.run("SELECT cdc_aqadm.add_subscriber('streams_queue', 'reader')");
    let mut late = cluster.connect();
    late.run(&format!(
        "BEGIN; {} SAVEPOINT s; {} ROLLBACK TO s; {}",
        send(&[4]),
        send(&[0]),
        send(&[5])
    ));
    db.run(&send(&[2, 3]));
    late.run("COMMIT");
    db.run(&format!("BEGIN; SAVEPOINT s; {} ROLLBACK TO s; COMMIT", send(&[0])));
    let all = "1 end 2 3 end 4 5 end";
    for (mode, expected) in [("BROWSE", all), ("LOCKED", all), ("REMOVE", all), ("REMOVE", "none")]
    {
        db.run("TRUNCATE seen");
        db.run(&format!("CALL emp_dq('READER', '{mode}')"));
        assert_eq!(
            db.value("SELECT coalesce(string_agg(what, ' ' ORDER BY id), 'none') FROM seen"),
            expected
        );
    }
    assert_eq!(db.count("cdc_internal.queue_message"), 0);
}

#[test]
fn a_transaction_goes_to_one_dequeuer_and_can_be_left() {
    let (cluster, mut db) = grouped();
    db.run(&fill(2));
    db.run(&[put(3, ""), put(4, "")].concat());
    db.run(&put(5, ""));
    let mut other = cluster.connect();
    assert_eq!(other.rows(&format!("BEGIN; {}", take(""))), ["1"]);
    assert_eq!(db.value(&take("")), "3");
    assert_eq!(db.value(&take(", navigation => cdc_aq.next_transaction()")), "5");
    db.error(&take("")).assert_code(END_OF_TRANSACTION).assert_mentions("ORA-25235");
    db.error(&take("")).assert_code(NO_MORE_MESSAGES);
    other.run("ROLLBACK");
    let groups = "payload, dense_rank() OVER (ORDER BY (message_properties).transaction_group)";
    assert_eq!(db.rows(&take_all("").replace("payload", groups)), ["1|1", "2|1", "4|2"]);
    assert_eq!(db.count("cdc_internal.queue_message"), 0);
}

#[test]
fn a_transaction_sees_its_own_group_and_keeps_its_lastval() {
    let (_cluster, mut db) = grouped();
    db.run(&format!("CREATE SEQUENCE s START 77; BEGIN; SELECT nextval('s'); {}", fill(3)));
    assert_eq!(db.value(&take("")), "1");
    db.run("SET TRANSACTION READ ONLY; COMMIT");
    assert_eq!(db.int("SELECT lastval()"), 77);
    assert_eq!(db.rows(&take_all("")), ["2", "3"]);
    db.run(&fill(2));
    db.run("SELECT cdc_aqadm.purge_queue_table('q_t')");
    assert_eq!(db.count("cdc_internal.queue_message"), 0);
    db.run(&format!("{} SELECT cdc_aqadm.drop_queue_table('q_t', true)", fill(2)));
    assert_eq!(db.count("cdc_internal.queue_message"), 0);
}

#[test]
fn a_rollback_or_a_browse_leaves_the_order_alone() {
    for options in ["message_grouping => cdc_aqadm.transactional()", "sort_list => 'COMMIT_TIME'"] {
        let (_cluster, mut db) = start(&queue("q", &format!("'jsonb', {options}")));
        for first in [
            "BEGIN; {all}; ROLLBACK",
            "BEGIN; SAVEPOINT s; {all}; ROLLBACK TO s; COMMIT",
            "{browse}",
            "BEGIN; {lock}; ROLLBACK",
        ] {
            [1, 3, 5].iter().for_each(|n| db.run(&[put(n, ""), put(n + 1, "")].concat()));
            let in_mode = |mode| take_all(&format!(", dequeue_mode => cdc_aq.{mode}()"));
            db.run(
                &first
                    .replace("{all}", &take_all(""))
                    .replace("{browse}", &in_mode("browse"))
                    .replace("{lock}", &in_mode("locked")),
            );
            assert_eq!(db.rows(&take_all("")).concat(), "123456", "{options}: {first}");
        }
    }
}

#[test]
fn the_rest_of_a_transaction_is_found_again() {
    let (_cluster, mut db) = grouped();
    db.run(&format!("BEGIN; {} {}; COMMIT", fill(4), take("")));
    assert_eq!(db.value(&take("")), "2");
    let options = "cdc_aq.dequeue_options_t(navigation => cdc_aq.next_transaction(), wait => 100)";
    assert!(
        db.value(&format!("SELECT (cdc_aq.dequeue('q', {options}, NULL::jsonb)).*"))
            .contains("|3|")
    );
    assert_eq!(db.rows(&take_all("")), ["4"]);
}

#[test]
fn a_client_is_not_troubled_by_messages_that_its_rules_refuse() {
    let (_cluster, mut db) = start("SELECT cdc_streams_adm.set_up_queue()");
    let dequeue = "SELECT cdc_streams.value_text(cdc_streams_messaging.dequeue('streams_queue', 'client', wait => 0))";
    db.run(&send(&[1]));
    db.run("SELECT cdc_streams_adm.add_message_rule('integer', ':msg > 100', 'dequeue', 'client')");
    db.run(&send(&[2]));
    db.run(&send(&[3, 500, 4]));
    assert_eq!(db.value(dequeue), "500");
    db.run(&send(&[5]));
    assert_eq!(db.value("SELECT waiting_messages FROM cdc_monitor.queues"), "0");
}

#[test]
fn a_queue_whose_owner_or_type_is_gone_says_so() {
    let (_cluster, mut db) = start(&format!(
        "CREATE TYPE item AS (a text[]); CREATE ROLE gone SUPERUSER; SET ROLE gone; {} RESET ROLE; SET array_nulls = off",
        queue("q", "'item'")
    ));
    let (enqueue, dequeue) = (
        "SELECT cdc_aq.enqueue('gone.q', payload => ROW(ARRAY[NULL])::item)",
        take("").replace("'q'", "'gone.q'").replace("jsonb", "item"),
    );
    db.run(enqueue);
    assert_eq!(db.value(&dequeue), "({NULL})");
    db.run(&format!("{enqueue}; ALTER TYPE item ADD ATTRIBUTE b int"));
    db.error(&dequeue).assert_mentions("gone.q");
    db.run("DROP TYPE item; CREATE TYPE item AS (a text[]); DROP ROLE gone");
    db.error(&dequeue).assert_mentions("has been dropped");
    assert_eq!(
        db.rows("SELECT problem FROM cdc_monitor.health_check()"),
        ["its owner has been dropped"]
    );
}
