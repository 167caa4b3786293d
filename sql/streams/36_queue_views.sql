-- A function, since a standby cannot even plan a query on an unlogged table.
CREATE FUNCTION cdc_internal.buffered_count(queue_id integer, consumer_id integer) RETURNS bigint
    STABLE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_buffered_count';
COMMENT ON FUNCTION cdc_internal.buffered_count IS 'the buffered messages of a queue, or of one of its consumers';

CREATE FUNCTION cdc_internal.may_see_queue(queue_id integer) RETURNS boolean
    STABLE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_may_see_queue';
COMMENT ON FUNCTION cdc_internal.may_see_queue IS 'whether the caller owns a queue, has a privilege on it, or is in pg_monitor';

CREATE VIEW cdc_dictionary.dba_queue_tables WITH (security_barrier) AS
SELECT cdc_internal.oracle_name(t.schema) AS owner,
       cdc_internal.oracle_name(t.name) AS queue_table,
       CASE t.payload_type WHEN 'bytea'::regtype THEN 'RAW' ELSE 'OBJECT' END AS type,
       CASE t.payload_type WHEN 'bytea'::regtype THEN NULL
                           WHEN 'xml'::regtype THEN 'SYS.XMLTYPE'
                           WHEN 'jsonb'::regtype THEN 'JSON'
                           WHEN 'cdc_streams.anydata'::regtype THEN 'SYS.ANYDATA'
                           ELSE (SELECT cdc_internal.oracle_name(nspname) || '.' || cdc_internal.oracle_name(typname)
                                 FROM pg_type y JOIN pg_namespace n ON n.oid = y.typnamespace WHERE y.oid = t.payload_type)
       END AS object_type,
       concat_ws(', ', CASE WHEN t.is_by_priority THEN 'PRIORITY' END,
                 CASE WHEN t.is_by_commit THEN 'COMMIT_TIME' ELSE 'ENQUEUE_TIME' END) AS sort_order,
       CASE WHEN t.has_subscribers THEN 'MULTIPLE' ELSE 'SINGLE' END AS recipients,
       CASE WHEN t.is_grouped THEN 'TRANSACTIONAL' ELSE 'NONE' END AS message_grouping,
       t.comment AS user_comment
FROM cdc_internal.queue_table t
WHERE pg_has_role(t.owner, 'USAGE') OR pg_has_role('pg_monitor', 'USAGE')
   OR EXISTS (SELECT FROM cdc_internal.queue q WHERE q.table_id = t.id AND cdc_internal.may_see_queue(q.id));
COMMENT ON VIEW cdc_dictionary.dba_queue_tables IS 'the queue tables that the caller may see';

CREATE VIEW cdc_dictionary.dba_queues WITH (security_barrier) AS
SELECT cdc_internal.oracle_name(q.schema) AS owner,
       cdc_internal.oracle_name(q.name) AS name,
       cdc_internal.oracle_name(t.name) AS queue_table,
       q.id AS qid,
       text 'NORMAL_QUEUE' AS queue_type,
       CASE WHEN q.is_enqueue_on THEN 'YES' ELSE 'NO' END AS enqueue_enabled,
       CASE WHEN q.is_dequeue_on THEN 'YES' ELSE 'NO' END AS dequeue_enabled,
       q.comment AS user_comment
FROM cdc_internal.queue q JOIN cdc_internal.queue_table t ON t.id = q.table_id
WHERE cdc_internal.may_see_queue(q.id);
COMMENT ON VIEW cdc_dictionary.dba_queues IS 'the queues that the caller may see';

CREATE VIEW cdc_dictionary.dba_queue_subscribers WITH (security_barrier) AS
SELECT q.owner, q.name AS queue_name, q.queue_table,
       cdc_internal.oracle_name(c.name) AS consumer_name,
       c.rule,
       upper(c.delivery) AS delivery_mode,
       c.id AS subscriber_id
FROM cdc_dictionary.dba_queues q JOIN cdc_internal.queue_consumer c ON c.queue_id = q.qid
WHERE c.name IS NOT NULL;
COMMENT ON VIEW cdc_dictionary.dba_queue_subscribers IS 'the subscribers of the queues that the caller may see';

CREATE VIEW cdc_dictionary.queue_privileges WITH (security_barrier) AS
SELECT CASE g.grantee::oid WHEN 0 THEN 'PUBLIC' ELSE cdc_internal.oracle_name(pg_get_userbyid(g.grantee)) END AS grantee,
       q.owner, q.name,
       bool_or(g.privilege = 'enqueue')::integer AS enqueue_privilege,
       bool_or(g.privilege = 'dequeue')::integer AS dequeue_privilege
FROM cdc_dictionary.dba_queues q JOIN cdc_internal.queue_grant g ON g.queue_id = q.qid
GROUP BY g.grantee, q.owner, q.name;
COMMENT ON VIEW cdc_dictionary.queue_privileges IS 'the grants on the queues that the caller may see';

CREATE VIEW cdc_dictionary."v$buffered_queues" WITH (security_barrier) AS
SELECT qid AS queue_id, owner AS queue_schema, name AS queue_name, cdc_internal.buffered_count(qid, NULL) AS num_msgs
FROM cdc_dictionary.dba_queues;
COMMENT ON VIEW cdc_dictionary."v$buffered_queues" IS 'how many buffered messages each queue has';

CREATE VIEW cdc_monitor.queues WITH (security_barrier) AS
SELECT q.schema AS queue_schema, q.name AS queue_name, q.owner, c.name AS consumer,
       q.is_enqueue_on AS enqueue_enabled, q.is_dequeue_on AS dequeue_enabled,
       m.waiting AS waiting_messages, m.delayed AS delayed_messages, m.expired AS expired_messages,
       cdc_internal.buffered_count(q.id, c.id) AS buffered_messages,
       clock_timestamp() - m.oldest AS oldest_age
FROM cdc_internal.queue q
     LEFT JOIN cdc_internal.queue_consumer c ON c.queue_id = q.id,
     LATERAL (SELECT count(*) FILTER (WHERE state = 'ready') AS waiting,
                     count(*) FILTER (WHERE state = 'delayed') AS delayed,
                     count(*) FILTER (WHERE state = 'expired') AS expired,
                     min(coalesce(ready_at, enqueued_at)) FILTER (WHERE state = 'ready') AS oldest
              FROM (SELECT enqueued_at, ready_at,
                           CASE WHEN expires_at <= statement_timestamp() THEN 'expired'
                                WHEN ready_at > statement_timestamp() THEN 'delayed' ELSE 'ready' END AS state
                    FROM cdc_internal.queue_message WHERE consumer_id = c.id AND members IS NULL) messages) m
WHERE cdc_internal.may_see_queue(q.id);
COMMENT ON VIEW cdc_monitor.queues IS 'what waits for each consumer of each queue';

