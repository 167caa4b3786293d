CREATE FUNCTION cdc_aqadm.none() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 0;
COMMENT ON FUNCTION cdc_aqadm.none IS 'message grouping: none';
CREATE FUNCTION cdc_aqadm.transactional() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 1;
COMMENT ON FUNCTION cdc_aqadm.transactional IS 'message grouping: by transaction';
CREATE FUNCTION cdc_aqadm.normal_queue() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 0;
COMMENT ON FUNCTION cdc_aqadm.normal_queue IS 'queue type: normal';
CREATE FUNCTION cdc_aqadm.exception_queue() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 1;
COMMENT ON FUNCTION cdc_aqadm.exception_queue IS 'queue type: for expired messages, which is not supported';
CREATE FUNCTION cdc_aqadm.persistent() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 1;
COMMENT ON FUNCTION cdc_aqadm.persistent IS 'delivery mode: messages that survive a crash';
CREATE FUNCTION cdc_aqadm.buffered() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 2;
COMMENT ON FUNCTION cdc_aqadm.buffered IS 'delivery mode: messages that are not logged';
CREATE FUNCTION cdc_aqadm.persistent_or_buffered() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 3;
COMMENT ON FUNCTION cdc_aqadm.persistent_or_buffered IS 'delivery mode: either kind';

CREATE TYPE cdc_aqadm."aq$_purge_options_t" AS (
    block boolean,
    delivery_mode integer
);
COMMENT ON TYPE cdc_aqadm."aq$_purge_options_t" IS 'how to purge';
CREATE FUNCTION cdc_aqadm."aq$_purge_options_t"(
    block boolean DEFAULT false,
    delivery_mode integer DEFAULT cdc_aqadm.persistent()
) RETURNS cdc_aqadm."aq$_purge_options_t" IMMUTABLE PARALLEL SAFE
    RETURN ROW(block, delivery_mode)::cdc_aqadm."aq$_purge_options_t";
COMMENT ON FUNCTION cdc_aqadm."aq$_purge_options_t" IS 'makes a value of the type of the same name';

CREATE FUNCTION cdc_aqadm.create_queue_table(
    queue_table text,
    queue_payload_type text,
    storage_clause text DEFAULT NULL,
    sort_list text DEFAULT NULL,
    multiple_consumers boolean DEFAULT false,
    message_grouping integer DEFAULT cdc_aqadm.none(),
    comment text DEFAULT NULL,
    auto_commit boolean DEFAULT NULL,
    primary_instance integer DEFAULT NULL,
    secondary_instance integer DEFAULT NULL,
    compatible text DEFAULT NULL,
    non_repudiation integer DEFAULT NULL,
    secure boolean DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_create_queue_table';
COMMENT ON FUNCTION cdc_aqadm.create_queue_table IS
    'defines a payload type, an order and a kind of consumers, for queues to share';

CREATE FUNCTION cdc_aqadm.drop_queue_table(
    queue_table text,
    force boolean DEFAULT false,
    auto_commit boolean DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_drop_queue_table';
COMMENT ON FUNCTION cdc_aqadm.drop_queue_table IS
    'drops a queue table, and with force its queues';

CREATE FUNCTION cdc_aqadm.purge_queue_table(
    queue_table text,
    purge_condition text DEFAULT NULL,
    purge_options cdc_aqadm."aq$_purge_options_t" DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_purge_queue_table';
COMMENT ON FUNCTION cdc_aqadm.purge_queue_table IS
    'removes the messages that meet a condition from the queues of a queue table';

CREATE FUNCTION cdc_aqadm.create_queue(
    queue_name text,
    queue_table text,
    queue_type integer DEFAULT cdc_aqadm.normal_queue(),
    max_retries numeric DEFAULT NULL,
    retry_delay numeric DEFAULT NULL,
    retention_time numeric DEFAULT NULL,
    dependency_tracking boolean DEFAULT NULL,
    comment text DEFAULT NULL,
    auto_commit boolean DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_create_queue';
COMMENT ON FUNCTION cdc_aqadm.create_queue IS
    'creates a queue, which is stopped';

CREATE FUNCTION cdc_aqadm.drop_queue(queue_name text, auto_commit boolean DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_drop_queue';
COMMENT ON FUNCTION cdc_aqadm.drop_queue IS
    'drops a stopped queue and its messages';

CREATE FUNCTION cdc_aqadm.start_queue(
    queue_name text,
    enqueue boolean DEFAULT true,
    dequeue boolean DEFAULT true
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_start_queue';
COMMENT ON FUNCTION cdc_aqadm.start_queue IS
    'opens a queue for enqueuing, dequeuing or both';

CREATE FUNCTION cdc_aqadm.stop_queue(
    queue_name text,
    enqueue boolean DEFAULT true,
    dequeue boolean DEFAULT true,
    wait boolean DEFAULT true
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_stop_queue';
COMMENT ON FUNCTION cdc_aqadm.stop_queue IS
    'closes a queue for enqueuing, dequeuing or both';

CREATE FUNCTION cdc_aqadm.add_subscriber(
    queue_name text,
    subscriber cdc_aq."aq$_agent",
    rule text DEFAULT NULL,
    transformation text DEFAULT NULL,
    queue_to_queue boolean DEFAULT NULL,
    delivery_mode integer DEFAULT cdc_aqadm.persistent()
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_add_subscriber';
COMMENT ON FUNCTION cdc_aqadm.add_subscriber(text, cdc_aq."aq$_agent", text, text, boolean, integer) IS
    'adds a consumer, who gets the later messages that meet its rule';

CREATE FUNCTION cdc_aqadm.remove_subscriber(queue_name text, subscriber cdc_aq."aq$_agent") RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_remove_subscriber';
COMMENT ON FUNCTION cdc_aqadm.remove_subscriber(text, cdc_aq."aq$_agent") IS
    'removes a consumer and the messages that wait for it';

CREATE FUNCTION cdc_aqadm.add_subscriber(
    queue_name text,
    subscriber text,
    rule text DEFAULT NULL,
    transformation text DEFAULT NULL,
    queue_to_queue boolean DEFAULT NULL,
    delivery_mode integer DEFAULT cdc_aqadm.persistent()
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_add_subscriber';
COMMENT ON FUNCTION cdc_aqadm.add_subscriber(text, text, text, text, boolean, integer) IS
    'adds a consumer, who gets the later messages that meet its rule';

CREATE FUNCTION cdc_aqadm.remove_subscriber(queue_name text, subscriber text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_remove_subscriber';
COMMENT ON FUNCTION cdc_aqadm.remove_subscriber(text, text) IS
    'removes a consumer and the messages that wait for it';

CREATE FUNCTION cdc_aqadm.grant_queue_privilege(
    privilege text,
    queue_name text,
    grantee text,
    grant_option boolean DEFAULT false
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_grant_queue_privilege';
COMMENT ON FUNCTION cdc_aqadm.grant_queue_privilege IS
    'lets a role ''ENQUEUE'', ''DEQUEUE'' or do ''ALL''';

CREATE FUNCTION cdc_aqadm.revoke_queue_privilege(privilege text, queue_name text, grantee text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_revoke_queue_privilege';
COMMENT ON FUNCTION cdc_aqadm.revoke_queue_privilege IS
    'takes a privilege on a queue away';

CREATE FUNCTION cdc_streams_adm.set_up_queue(
    queue_table text DEFAULT 'streams_queue_table',
    storage_clause text DEFAULT NULL,
    queue_name text DEFAULT 'streams_queue',
    queue_user text DEFAULT NULL,
    comment text DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_set_up_queue';
COMMENT ON FUNCTION cdc_streams_adm.set_up_queue IS
    'creates and starts an anydata queue with several consumers, grouped by transaction';

CREATE FUNCTION cdc_streams_adm.remove_queue(
    queue_name text,
    cascade boolean DEFAULT false,
    drop_unused_queue_table boolean DEFAULT true
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_remove_queue';
COMMENT ON FUNCTION cdc_streams_adm.remove_queue IS
    'drops an anydata queue, and with cascade the processes that use it';

