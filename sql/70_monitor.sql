CREATE VIEW cdc_monitor.change_sets WITH (security_barrier) AS
SELECT s.name AS set_name,
       s.state,
       s.publisher_name AS publisher,
       s.retention,
       s.slot_name,
       s.pid AS worker_pid,
       s.delivered_lsn,
       lag.bytes AS lag_bytes,
       CASE WHEN s.slot_id IS NULL THEN NULL WHEN lag.bytes = 0 THEN 0
            ELSE round(greatest(least(s.lag, extract(epoch FROM clock_timestamp() - s.complete_at)), 0)::numeric, 1) END AS lag_seconds,
       round(s.rate::numeric, 1) AS changes_per_second,
       CASE WHEN s.is_remote THEN s.held ELSE (wal.head - slot.restart_lsn)::bigint END AS wal_held_bytes,
       s.parked_bytes,
       nullif(s.last_cscn, 0) AS last_cscn,
       s.last_commit_time,
       s.stop_time,
       (s.stop_position - '0/0')::bigint + s.cscn_offset AS stop_cscn,
       s.error_message AS last_error,
       s.error_detail,
       s.sqlstate AS error_sqlstate,
       s.error_time,
       s.remedy,
       s.later_error,
       s.channel,
       s.notifies
FROM cdc_internal.set_info s
     LEFT JOIN pg_replication_slots slot ON slot.slot_name = s.slot_name AND NOT s.is_remote,
     LATERAL (SELECT CASE WHEN s.is_remote THEN s.head
                          WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
                          ELSE pg_current_wal_lsn() END) AS wal (head),
     LATERAL (SELECT (CASE WHEN wal.head < s.delivered_lsn THEN 0 ELSE wal.head - s.delivered_lsn END)::bigint) AS lag (bytes)
WHERE s.vendor <> 'streams' OR s.slot_id IS NOT NULL;
COMMENT ON VIEW cdc_monitor.change_sets IS 'each change set''s state and lag, and what is wrong with it';

CREATE VIEW cdc_monitor.streams WITH (security_barrier) AS
SELECT p.name, p.kind, format('%I.%I', p.settings #>> '{queue,schema}', p.settings #>> '{queue,name}') AS queue, p.publisher_name AS username,
       CASE WHEN p.state <> 'empty' THEN p.state WHEN NOT p.is_enabled THEN 'disabled'
            WHEN p.error_message IS NOT NULL THEN 'retrying' ELSE 'enabled' END AS state,
       p.pid AS worker_pid, c.lag_bytes, c.lag_seconds, nullif(p.last_cscn, 0) AS last_scn, p.last_commit_time,
       coalesce(backlog.transactions, 0) AS backlog_transactions, coalesce(backlog.bytes, 0) AS backlog_bytes,
       backlog.since AS backlog_since,
       (SELECT count(*) FROM cdc_internal.stored_transaction WHERE process_id = p.id) AS failed_transactions,
       p.error_message AS last_error, p.error_detail, p.remedy
FROM cdc_internal.process_info p LEFT JOIN cdc_monitor.change_sets c ON c.set_name = p.name
     LEFT JOIN cdc_internal.backlog ON backlog.process_id = p.id;
COMMENT ON VIEW cdc_monitor.streams IS 'each Streams process''s state and backlog, and what is wrong with it';

CREATE VIEW cdc_monitor.destination_problems WITH (security_barrier) AS
SELECT p.name AS propagation_name, a.name AS apply_name,
       CASE WHEN a.errors > 0 THEN format('has %s transactions in its error queue', a.errors) ELSE 'has stopped: ' || a.problem END AS problem, o.heard
FROM cdc_internal.process_info p JOIN cdc_internal.outbound o ON o.process_id = p.id,
     json_to_recordset(o.report) AS a (name text, is_enabled boolean, problem text, errors bigint)
WHERE a.errors > 0 OR NOT a.is_enabled AND a.problem IS NOT NULL;
COMMENT ON VIEW cdc_monitor.destination_problems IS 'what was wrong with the applies at each propagation''s destination, at its last heartbeat';

CREATE VIEW cdc_monitor.uncaptured_tables WITH (security_barrier) AS
SELECT p.name AS capture_name, u.source AS source_table, u.cause
FROM cdc_internal.uncaptured_table u JOIN cdc_internal.process_info p ON p.id = u.set_id JOIN pg_class c ON c.oid = u.source;
COMMENT ON VIEW cdc_monitor.uncaptured_tables IS 'the tables that a Streams capture''s rules take, but that it cannot read';

CREATE VIEW cdc_monitor.change_tables WITH (security_barrier) AS
SELECT t.set_name, t.relation AS change_table, t.id AS pub_id, t.source_schema, t.source_name AS source_table,
       (SELECT sum(CASE WHEN pg_stat_get_tuples_inserted(c.oid) > 0 THEN pg_stat_get_live_tuples(c.oid) ELSE greatest(c.reltuples, 0) END)::bigint
        FROM cdc_internal.segment g JOIN pg_class c ON c.oid = g.relation WHERE g.table_id = t.id) AS estimated_rows,
       cdc_internal.table_size(t.id) AS size_bytes,
       t.on_content_change, problem.finding, problem.remedy
FROM cdc_internal.table_info t
     LEFT JOIN LATERAL (
         SELECT 'its source has been dropped' AS finding,
                CASE WHEN t.source_label IS NOT NULL THEN 'Drop the change table, and create another for its source''s successor.'
                     ELSE 'Create the source again and call cdc_publish.refresh_change_table, or drop the change table.' END AS remedy
         WHERE t.is_source_dropped
         UNION ALL
         SELECT format('another table has taken its source''s former name %I.%I', f.schema, f.name),
                'It still captures the renamed table. To capture the other one, create a change table for it.'
         FROM cdc_internal.former_name f WHERE f.source = t.source AND f.is_taken
         UNION ALL
         SELECT t.obstacle, 'Remove the cause. It is tried again every minute, and by cdc_subscribe.wait_for_capture.'
         WHERE t.obstacle IS NOT NULL
         UNION ALL
         SELECT format('its column %I is that of a dropped column, and not the source''s column of that name', c.name),
                'Drop it with cdc_publish.alter_change_table, once its rows have been read.'
         FROM cdc_internal.change_column c
              JOIN pg_attribute gone ON (gone.attrelid, gone.attnum) = (t.source, c.source_number) AND gone.attisdropped
              JOIN pg_attribute a ON (a.attrelid, a.attname) = (t.source, c.name)
         WHERE c.table_id = t.id
         UNION ALL
         SELECT 'row_id$ is NULL, since a column of the key has been dropped',
                'Drop row_id$ with cdc_publish.alter_change_table, and add it again.'
         FROM pg_attribute WHERE attrelid = t.source AND attnum = ANY (t.key_columns) AND attisdropped
         UNION ALL
         SELECT 'its load has failed: ' || l.error, 'Remove the cause, and call cdc_publish.refresh_change_table.'
         FROM cdc_internal.load l WHERE l.table_id = t.id AND l.error IS NOT NULL
         LIMIT 1) problem ON true;
COMMENT ON VIEW cdc_monitor.change_tables IS 'each change table''s source and size, and what is wrong with it';

CREATE VIEW cdc_monitor.subscriptions WITH (security_barrier) AS
SELECT b.name AS subscription_name, b.set_name, b.subscriber_name AS subscriber,
       CASE WHEN NOT b.is_active THEN 'inactive'
            WHEN EXISTS (SELECT FROM cdc_internal.subscribed_table WHERE handle = b.handle AND table_id IS NULL) THEN 'broken'
            WHEN EXISTS (SELECT FROM cdc_internal.subscribed_table v JOIN cdc_internal.purged p USING (table_id)
                         WHERE v.handle = b.handle AND p.through > b.low) THEN 'overrun'
            WHEN NOT b.handles_markers AND EXISTS (
                SELECT FROM cdc_internal.subscribed_table v JOIN cdc_internal.marker m USING (table_id)
                WHERE v.handle = b.handle AND m.cscn > greatest(b.high, b.accepted_through)) THEN 'marker ahead'
            ELSE 'active' END AS state,
       cdc_internal.backlog_rows(b.name) AS backlog_rows,
       cdc_internal.backlog_start(b.name) AS backlog_since,
       b.last_extended, b.last_purged, greatest(b.created, b.last_extended, b.last_purged) AS last_used,
       b.channel
FROM cdc_internal.subscription_info b;
COMMENT ON VIEW cdc_monitor.subscriptions IS 'each subscription''s state, the rows that it has yet to purge, and its last use';

CREATE VIEW cdc_monitor.untracked_tables WITH (security_barrier) AS
SELECT s.name AS set_name, u.schema AS source_schema, u.relation AS source_table
FROM cdc_internal.untracked_table u JOIN cdc_internal.set_info s ON s.id = u.set_id
UNION ALL
SELECT s.name, schema, NULL
FROM cdc_internal.tracking k JOIN cdc_internal.set_info s ON s.id = k.set_id, unnest(k.source_schemas) AS schema
WHERE schema NOT IN (SELECT nspname FROM pg_namespace);
COMMENT ON VIEW cdc_monitor.untracked_tables IS 'the tables of tracked schemas that could not be captured, and tracked schemas that are gone';

CREATE VIEW cdc_monitor.open_transactions WITH (security_barrier) AS
SELECT backend_xid AS xid, pid, NULL AS gid, datname::text AS database, usename::text AS username, xact_start AS began
FROM pg_stat_activity WHERE backend_xid IS NOT NULL AND xact_start IS NOT NULL
UNION ALL
SELECT transaction, NULL, gid, database::text, owner::text, prepared FROM pg_prepared_xacts;
COMMENT ON VIEW cdc_monitor.open_transactions IS 'the server''s writing transactions, whose WAL every slot holds until they end';

CREATE VIEW cdc_monitor.loads WITH (security_barrier) AS
SELECT t.set_name, t.relation AS change_table,
       CASE WHEN l.cscn IS NOT NULL THEN 'done' WHEN running IS NOT NULL THEN 'running'
            WHEN l.error IS NOT NULL THEN 'failed' ELSE 'waiting' END AS state,
       l.is_initial, l.cscn, coalesce(l.rows, running) AS rows_loaded,
       CASE WHEN l.cscn IS NULL THEN
           (SELECT sum(c.reltuples)::bigint FROM cdc_internal.source_member m JOIN pg_class c ON c.oid = m.relation
            WHERE m.source = t.source AND c.relkind = 'r' AND c.reltuples >= 0) END AS rows_expected,
       l.requested, l.finished, l.error
FROM (SELECT table_id, cscn, rows, finished, bool_or(is_initial) AS is_initial, min(requested) AS requested,
             max(error) AS error
      FROM cdc_internal.load GROUP BY table_id, cscn, rows, finished) l
     JOIN cdc_internal.table_info t ON t.id = l.table_id
     LEFT JOIN LATERAL cdc_internal.rows_loaded(t.relation) AS running ON l.cscn IS NULL;
COMMENT ON VIEW cdc_monitor.loads IS 'initial loads and refreshes; the loaded rows are those with a load''s cscn';

CREATE VIEW cdc_monitor.leftovers WITH (security_barrier) AS
SELECT l.label AS source_database, l.slot AS slot_name, l.publication, l.error
FROM cdc_internal.leftover l LEFT JOIN pg_roles r ON r.oid = l.publisher
WHERE pg_has_role(r.oid, 'USAGE') OR pg_has_role('pg_monitor', 'USAGE');
COMMENT ON VIEW cdc_monitor.leftovers IS 'what dropped sets still have at sources that could not be reached';

CREATE VIEW cdc_monitor.reservations WITH (security_barrier) AS
SELECT r.first_scn,
       CASE WHEN r.claimed_by IS NOT NULL THEN 'claimed' WHEN r.expires <= now() THEN 'expired'
            WHEN slot.confirmed_flush_lsn IS NOT NULL THEN 'reserved' WHEN r.has_slot THEN 'lost' ELSE 'starting' END AS state,
       r.name AS slot_name,
       ARRAY(SELECT source FROM cdc_internal.served_table WHERE publication = r.name) AS tables,
       (CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_lsn() END - slot.restart_lsn)::bigint AS wal_held_bytes,
       r.created,
       CASE WHEN r.claimed_by IS NULL THEN r.expires END AS expires
FROM cdc_internal.reservation r LEFT JOIN pg_replication_slots slot ON slot.slot_name = r.name;
COMMENT ON VIEW cdc_monitor.reservations IS 'the positions that cdc_capture_adm.build has reserved for other servers';

CREATE VIEW cdc_monitor.markers WITH (security_barrier) AS
SELECT t.set_name, t.relation AS change_table, m.cscn, m.rsid, m.operation, m.cause
FROM cdc_internal.marker m JOIN cdc_internal.table_info t ON t.id = m.table_id;
COMMENT ON VIEW cdc_monitor.markers IS 'the T and X rows in the change tables, with their causes';

CREATE VIEW cdc_monitor.ddl_history WITH (security_barrier) AS
SELECT t.set_name, t.relation AS change_table, t.source_schema, t.source_name AS source_table,
       h.cscn, h.rsid, h.commit_time, h.username, cdc_publish.get_ddloper(h.operation) AS operation, h.statement
FROM cdc_internal.ddl_history h JOIN cdc_internal.table_info t ON t.id = h.table_id;
COMMENT ON VIEW cdc_monitor.ddl_history IS 'the DDL on each change table''s source';

