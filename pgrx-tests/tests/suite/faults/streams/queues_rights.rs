//! Who may do what with a queue.

use pg_cdc_tests::{Cluster, Session};

use super::queues::queue;
use super::start;

/// Returns the sessions of `keeper`, who may make queues, and of `guest`.
fn with_roles() -> (Cluster, Session, Session) {
    let (cluster, _) = start(
        "CREATE USER keeper; CREATE USER guest; GRANT USAGE ON SCHEMA cdc_aqadm TO keeper; GRANT CREATE ON SCHEMA public TO keeper",
    );
    let (keeper, guest) = (cluster.connect_as("keeper"), cluster.connect_as("guest"));
    (cluster, keeper, guest)
}

#[test]
fn a_queue_is_closed_to_all_but_its_owner_and_grantees() {
    let (cluster, mut keeper, mut guest) = with_roles();
    keeper.run(&queue("q", "'RAW'"));
    let put = "SELECT cdc_aq.enqueue('keeper.q', payload => 'x'::bytea)";
    let take = "SELECT payload FROM cdc_aq.dequeue('keeper.q', NULL, NULL::bytea)";
    let views = [
        "cdc_dictionary.dba_queues",
        "cdc_dictionary.dba_queue_tables",
        "cdc_dictionary.v$buffered_queues",
        "cdc_monitor.queues",
    ];
    guest.error("SELECT cdc_aqadm.create_queue_table('t', 'RAW')").assert_code("42501");
    guest.error("TABLE cdc_internal.queue_message").assert_code("42501");
    guest
        .error(put)
        .assert_code("42501")
        .assert_hint("grant_queue_privilege('ENQUEUE', 'keeper.q', 'guest')");
    assert_eq!(views.map(|view| guest.count(view)), [0; 4]);

    keeper.run("SELECT cdc_aqadm.grant_queue_privilege('enqueue', 'q', 'guest')");
    guest.run(put);
    guest.error(take).assert_code("42501");
    assert_eq!(views.map(|view| guest.count(view)), [1; 4]);
    cluster.connect().run("GRANT USAGE ON SCHEMA cdc_aqadm TO guest");
    for call in [
        "grant_queue_privilege('ENQUEUE', 'keeper.q', 'public')",
        "revoke_queue_privilege('ALL', 'keeper.q', 'guest')",
        "stop_queue('keeper.q')",
        "add_subscriber('keeper.q', 's')",
        "purge_queue_table('keeper.q_t')",
        "create_queue('mine', 'keeper.q_t')",
        "drop_queue_table('keeper.q_t', true)",
    ] {
        guest.error(&format!("SELECT cdc_aqadm.{call}")).assert_code("42501");
    }

    keeper.run("SELECT cdc_aqadm.grant_queue_privilege('DEQUEUE', 'q', 'PUBLIC'), cdc_aqadm.revoke_queue_privilege('ALL', 'q', 'guest')");
    assert_eq!(guest.value(take), r"\x78");
    guest.error(put).assert_code("42501");
    assert_eq!(guest.value("TABLE cdc_dictionary.queue_privileges"), "PUBLIC|KEEPER|Q|0|1");
}

#[test]
fn an_owners_code_does_not_run_as_the_caller() {
    let (cluster, mut keeper, _) = with_roles();
    keeper.run(
        "CREATE FUNCTION tell(what text) RETURNS boolean LANGUAGE plpgsql AS
             $$ BEGIN RAISE NOTICE '% as %', what, current_user; RETURN true; END $$;
         CREATE DOMAIN checked AS int CHECK (public.tell('check')); CREATE TYPE item AS (n checked)",
    );
    keeper.run(&queue("q", "'item', multiple_consumers => true"));
    keeper.run("SELECT cdc_aqadm.add_subscriber('q', 's', $$public.tell('rule')$$); CREATE TABLE t AS SELECT ROW(1)::item AS v");
    let mut db = cluster.connect();
    db.run("SELECT cdc_aq.enqueue('keeper.q', payload => v) FROM t");
    db.run("SELECT cdc_aq.dequeue('keeper.q', cdc_aq.dequeue_options_t('s'), NULL::item)");
    let notices = db.notices();
    assert_eq!(notices.len(), 2);
    notices[0].assert_mentions("rule as keeper");
    notices[1].assert_mentions("check as keeper");
}
