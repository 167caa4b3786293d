CREATE FUNCTION cdc_aq.browse() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 1;
COMMENT ON FUNCTION cdc_aq.browse IS 'dequeue mode: read a message and leave it';
CREATE FUNCTION cdc_aq.locked() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 2;
COMMENT ON FUNCTION cdc_aq.locked IS 'dequeue mode: read a message and lock it';
CREATE FUNCTION cdc_aq.remove() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 3;
COMMENT ON FUNCTION cdc_aq.remove IS 'dequeue mode: read a message and remove it';
CREATE FUNCTION cdc_aq.remove_nodata() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 4;
COMMENT ON FUNCTION cdc_aq.remove_nodata IS 'dequeue mode: remove a message without reading its payload';
CREATE FUNCTION cdc_aq.first_message() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 1;
COMMENT ON FUNCTION cdc_aq.first_message IS 'navigation: start at the head of the queue';
CREATE FUNCTION cdc_aq.next_transaction() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 2;
COMMENT ON FUNCTION cdc_aq.next_transaction IS 'navigation: go on with the next transaction';
CREATE FUNCTION cdc_aq.next_message() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 3;
COMMENT ON FUNCTION cdc_aq.next_message IS 'navigation: go on with the next message';
CREATE FUNCTION cdc_aq.forever() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN -1;
COMMENT ON FUNCTION cdc_aq.forever IS 'wait: until there is a message';
CREATE FUNCTION cdc_aq.no_wait() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 0;
COMMENT ON FUNCTION cdc_aq.no_wait IS 'wait: not at all';
CREATE FUNCTION cdc_aq.immediate() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 1;
COMMENT ON FUNCTION cdc_aq.immediate IS 'visibility: outside the transaction, which is not supported';
CREATE FUNCTION cdc_aq.on_commit() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 2;
COMMENT ON FUNCTION cdc_aq.on_commit IS 'visibility: as part of the transaction';
CREATE FUNCTION cdc_aq.no_delay() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 0;
COMMENT ON FUNCTION cdc_aq.no_delay IS 'delay: none';
CREATE FUNCTION cdc_aq.never() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN -1;
COMMENT ON FUNCTION cdc_aq.never IS 'expiration: none';
CREATE FUNCTION cdc_aq.persistent() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 1;
COMMENT ON FUNCTION cdc_aq.persistent IS 'delivery mode: messages that survive a crash';
CREATE FUNCTION cdc_aq.buffered() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 2;
COMMENT ON FUNCTION cdc_aq.buffered IS 'delivery mode: messages that are not logged';
CREATE FUNCTION cdc_aq.persistent_or_buffered() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 3;
COMMENT ON FUNCTION cdc_aq.persistent_or_buffered IS 'delivery mode: either kind';

-- In these types a NULL field stands for its default.

CREATE TYPE cdc_aq.enqueue_options_t AS (
    visibility integer,
    delivery_mode integer
);
COMMENT ON TYPE cdc_aq.enqueue_options_t IS 'how to enqueue';
CREATE FUNCTION cdc_aq.enqueue_options_t(
    visibility integer DEFAULT cdc_aq.on_commit(),
    delivery_mode integer DEFAULT cdc_aq.persistent()
) RETURNS cdc_aq.enqueue_options_t IMMUTABLE PARALLEL SAFE
    RETURN ROW(visibility, delivery_mode)::cdc_aq.enqueue_options_t;
COMMENT ON FUNCTION cdc_aq.enqueue_options_t IS 'makes a value of the type of the same name';

CREATE TYPE cdc_aq.dequeue_options_t AS (
    consumer_name text,
    dequeue_mode integer,
    navigation integer,
    visibility integer,
    wait integer,
    msgid bytea,
    correlation text,
    deq_condition text,
    delivery_mode integer
);
COMMENT ON TYPE cdc_aq.dequeue_options_t IS 'what to dequeue, and how';
CREATE FUNCTION cdc_aq.dequeue_options_t(
    consumer_name text DEFAULT NULL,
    dequeue_mode integer DEFAULT cdc_aq.remove(),
    navigation integer DEFAULT cdc_aq.next_message(),
    visibility integer DEFAULT cdc_aq.on_commit(),
    wait integer DEFAULT cdc_aq.forever(),
    msgid bytea DEFAULT NULL,
    correlation text DEFAULT NULL,
    deq_condition text DEFAULT NULL,
    delivery_mode integer DEFAULT cdc_aq.persistent()
) RETURNS cdc_aq.dequeue_options_t IMMUTABLE PARALLEL SAFE
    RETURN ROW(consumer_name, dequeue_mode, navigation, visibility, wait, msgid, correlation, deq_condition, delivery_mode)::cdc_aq.dequeue_options_t;
COMMENT ON FUNCTION cdc_aq.dequeue_options_t IS 'makes a value of the type of the same name';

CREATE TYPE cdc_aq.message_properties_t AS (
    priority integer,
    delay integer,
    expiration integer,
    correlation text,
    enqueue_time timestamptz,
    transaction_group text,
    delivery_mode integer
);
COMMENT ON TYPE cdc_aq.message_properties_t IS 'what a message has besides its payload; dequeue sets the last three';
CREATE FUNCTION cdc_aq.message_properties_t(
    priority integer DEFAULT 1,
    delay integer DEFAULT cdc_aq.no_delay(),
    expiration integer DEFAULT cdc_aq.never(),
    correlation text DEFAULT NULL
) RETURNS cdc_aq.message_properties_t IMMUTABLE PARALLEL SAFE
    RETURN ROW(priority, delay, expiration, correlation, NULL, NULL, NULL)::cdc_aq.message_properties_t;
COMMENT ON FUNCTION cdc_aq.message_properties_t IS 'makes a value of the type of the same name';

CREATE TYPE cdc_aq."aq$_agent" AS (
    name text,
    address text,
    protocol numeric
);
COMMENT ON TYPE cdc_aq."aq$_agent" IS 'a subscriber';
CREATE FUNCTION cdc_aq."aq$_agent"(
    name text,
    address text DEFAULT NULL,
    protocol numeric DEFAULT NULL
) RETURNS cdc_aq."aq$_agent" IMMUTABLE PARALLEL SAFE
    RETURN ROW(name, address, protocol)::cdc_aq."aq$_agent";
COMMENT ON FUNCTION cdc_aq."aq$_agent" IS 'makes a value of the type of the same name';

CREATE FUNCTION cdc_aq.enqueue(
    queue_name text,
    enqueue_options cdc_aq.enqueue_options_t DEFAULT NULL,
    message_properties cdc_aq.message_properties_t DEFAULT NULL,
    payload anyelement DEFAULT NULL::bytea,
    OUT msgid bytea
) RETURNS bytea
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_aq_enqueue';
COMMENT ON FUNCTION cdc_aq.enqueue IS
    'adds a message to a queue';

CREATE FUNCTION cdc_aq.enqueue_array(
    queue_name text,
    enqueue_options cdc_aq.enqueue_options_t DEFAULT NULL,
    array_size integer DEFAULT NULL,
    message_properties_array cdc_aq.message_properties_t[] DEFAULT NULL,
    payload_array anyarray DEFAULT NULL::bytea[],
    OUT msgid_array bytea[]
) RETURNS bytea[]
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_aq_enqueue_array';
COMMENT ON FUNCTION cdc_aq.enqueue_array IS
    'adds several messages to a queue';

-- These two have no defaults, since the parser finds the payload's type by its place in the call.
-- A set, so that (dequeue(...)).* calls it once and not for each column.
CREATE FUNCTION cdc_aq.dequeue(
    queue_name text,
    dequeue_options cdc_aq.dequeue_options_t,
    OUT message_properties cdc_aq.message_properties_t,
    INOUT payload anyelement,
    OUT msgid bytea
) RETURNS SETOF record
    ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_aq_dequeue';
COMMENT ON FUNCTION cdc_aq.dequeue IS
    'takes a message from a queue; the payload argument gives only its type';

CREATE FUNCTION cdc_aq.dequeue_array(
    queue_name text,
    dequeue_options cdc_aq.dequeue_options_t,
    array_size integer,
    OUT message_properties cdc_aq.message_properties_t,
    INOUT payload anyelement,
    OUT msgid bytea
) RETURNS SETOF record
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_aq_dequeue_array';
COMMENT ON FUNCTION cdc_aq.dequeue_array IS
    'takes up to array_size messages from a queue; the payload argument gives only its type';

CREATE FUNCTION cdc_streams_messaging.forever() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN -1;
COMMENT ON FUNCTION cdc_streams_messaging.forever IS 'wait: until there is a message';
CREATE FUNCTION cdc_streams_messaging.no_wait() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 0;
COMMENT ON FUNCTION cdc_streams_messaging.no_wait IS 'wait: not at all';

CREATE FUNCTION cdc_streams_messaging.enqueue(queue_name text, payload cdc_streams.anydata, OUT msgid bytea) RETURNS bytea
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_messaging_enqueue';
COMMENT ON FUNCTION cdc_streams_messaging.enqueue IS
    'adds a message to an anydata queue';

CREATE FUNCTION cdc_streams_messaging.dequeue(
    queue_name text,
    streams_name text,
    OUT payload cdc_streams.anydata,
    dequeue_mode text DEFAULT 'REMOVE',
    navigation text DEFAULT 'NEXT MESSAGE',
    wait integer DEFAULT cdc_streams_messaging.forever()
) RETURNS cdc_streams.anydata
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_messaging_dequeue';
COMMENT ON FUNCTION cdc_streams_messaging.dequeue IS
    'takes a message from an anydata queue, as a messaging client';

