-- There are no foreign keys, since a parallel restore fills these tables in any order.

CREATE TABLE cdc_internal.queue_table (
    id serial PRIMARY KEY,
    schema text NOT NULL,
    name text NOT NULL,
    owner regrole NOT NULL,
    payload_type regtype NOT NULL,
    is_by_priority boolean NOT NULL,
    -- Whether each transaction's messages are kept together, in the order of the commits.
    is_by_commit boolean NOT NULL,
    -- Whether such a group goes to one dequeuer, who is told where it ends.
    is_grouped boolean NOT NULL,
    has_subscribers boolean NOT NULL,
    comment text,
    UNIQUE (schema, name)
);

CREATE TABLE cdc_internal.queue (
    id serial PRIMARY KEY,
    schema text NOT NULL,
    name text NOT NULL,
    owner regrole NOT NULL,
    table_id integer NOT NULL,
    is_enqueue_on boolean NOT NULL DEFAULT false,
    is_dequeue_on boolean NOT NULL DEFAULT false,
    comment text,
    UNIQUE (schema, name)
);

CREATE TABLE cdc_internal.queue_consumer (
    id serial PRIMARY KEY,
    queue_id integer NOT NULL,
    -- NULL for the only consumer of a queue without subscribers, and for the stand-in that holds
    -- the messages of an anydata queue until it has a first one.
    name text,
    rule text,
    delivery text NOT NULL CHECK (delivery IN ('persistent', 'buffered', 'persistent_or_buffered')),
    -- The user of an apply process or a messaging client.
    client_user regrole,
    UNIQUE (queue_id, name)
);

CREATE TABLE cdc_internal.queue_grant (
    queue_id integer NOT NULL,
    -- Zero for PUBLIC.
    grantee regrole NOT NULL,
    privilege text NOT NULL CHECK (privilege IN ('enqueue', 'dequeue')),
    is_grantable boolean NOT NULL,
    PRIMARY KEY (queue_id, grantee, privilege)
);

-- Written and read by src/queue/store.rs, which knows the columns by their places. Autovacuum is to
-- come after a fixed number of dequeues, however long the other queues are.
CREATE TABLE cdc_internal.queue_message (
    lane bigint NOT NULL,
    position bigint NOT NULL,
    enqueued_at timestamptz NOT NULL,
    consumer_id integer NOT NULL,
    priority integer,
    -- Not NULL in a row that stands for a transaction: the lane that has its messages.
    members bigint,
    ready_at timestamptz,
    expires_at timestamptz,
    correlation text,
    as_bytea bytea,
    as_xml xml,
    as_jsonb jsonb,
    as_anydata cdc_streams.anydata,
    as_text text,
    PRIMARY KEY (consumer_id, lane, position)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, vacuum_index_cleanup = on,
        toast.autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_threshold = 1000);
CREATE UNLOGGED TABLE cdc_internal.buffered_message (LIKE cdc_internal.queue_message INCLUDING ALL)
  WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, vacuum_index_cleanup = on,
        toast.autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_threshold = 1000);

CREATE SEQUENCE cdc_internal.queue_position;
CREATE SEQUENCE cdc_internal.queue_transaction;

-- What pg_dump includes: all but the buffered messages, and the grants of roles that are gone.
SELECT pg_extension_config_dump('cdc_internal.queue_table', '');
SELECT pg_extension_config_dump('cdc_internal.queue_table_id_seq', '');
SELECT pg_extension_config_dump('cdc_internal.queue', '');
SELECT pg_extension_config_dump('cdc_internal.queue_id_seq', '');
SELECT pg_extension_config_dump('cdc_internal.queue_consumer', '');
SELECT pg_extension_config_dump('cdc_internal.queue_consumer_id_seq', '');
SELECT pg_extension_config_dump('cdc_internal.queue_grant', 'WHERE grantee::oid = 0 OR grantee IN (SELECT oid FROM pg_roles)');
SELECT pg_extension_config_dump('cdc_internal.queue_message', '');
SELECT pg_extension_config_dump('cdc_internal.queue_position', '');
SELECT pg_extension_config_dump('cdc_internal.queue_transaction', '');

