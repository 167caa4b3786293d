CREATE VIEW cdc_dictionary.dba_propagation WITH (security_barrier) AS
SELECT shown_name AS propagation_name, queue_owner AS source_queue_owner, queue_name AS source_queue_name,
       cdc_internal.oracle_name(settings #>> '{address,queue,schema}') AS destination_queue_owner,
       cdc_internal.oracle_name(settings #>> '{address,queue,name}') AS destination_queue_name,
       settings #>> '{address,label}' AS destination_dblink,
       rule_set_owner, rule_set_name, negative_rule_set_owner, negative_rule_set_name,
       'TRUE'::text AS queue_to_queue, status, error_message, error_time AS error_date
FROM cdc_internal.process_info WHERE kind = 'propagation';
COMMENT ON VIEW cdc_dictionary.dba_propagation IS 'the propagations';

CREATE VIEW cdc_monitor.streams_paths WITH (security_barrier) AS
WITH captures AS MATERIALIZED (
    SELECT DISTINCT ON (queue) queue, name, lag_seconds AS seconds FROM cdc_monitor.streams WHERE kind = 'capture' ORDER BY queue, 3 DESC NULLS LAST)
SELECT p.name AS propagation_name, p.settings #>> '{address,label}' AS destination,
       CASE WHEN s.state = 'enabled' AND EXISTS (SELECT FROM cdc_internal.instantiation WHERE process_id = p.id)
            THEN 'instantiating' ELSE s.state END AS state,
       o.heard AS last_heartbeat,
       round(extract(epoch FROM CASE WHEN o.heard > clock_timestamp() - interval '5 s' THEN o.heard ELSE clock_timestamp() END
                                - o.applied_through), 1) AS lag_seconds,
       round(capture.seconds, 1) AS capture_seconds,
       round(propagation.seconds, 1) AS propagation_seconds,
       round(apply.seconds, 1) AS apply_seconds,
       slowest.stage AS slowest_stage, slowest.name AS slowest_process
FROM cdc_internal.process_info p JOIN cdc_monitor.streams s ON s.name = p.name JOIN cdc_internal.outbound o ON o.process_id = p.id
     LEFT JOIN captures capture ON capture.queue = s.queue
     CROSS JOIN LATERAL (
         SELECT coalesce(extract(epoch FROM clock_timestamp() - min(created)), 0)
         FROM cdc_internal.parcel WHERE process_id = p.id) propagation (seconds)
     LEFT JOIN LATERAL (
         SELECT * FROM json_to_recordset(o.report) AS (name text, waited_seconds numeric) ORDER BY 2 DESC LIMIT 1) apply (name, seconds) ON true
     LEFT JOIN LATERAL (
         SELECT * FROM (VALUES ('capture', capture.name, capture.seconds), ('propagation', p.name, propagation.seconds),
                               ('apply', apply.name, apply.seconds)) stages (stage, name, seconds)
         WHERE seconds >= 1 ORDER BY seconds DESC LIMIT 1) slowest ON true;
COMMENT ON VIEW cdc_monitor.streams_paths IS 'for each propagation, the lag from commit here to apply there, and the stage that holds it up';

CREATE VIEW cdc_monitor.streams_sources WITH (security_barrier) AS
SELECT i.source_database, format('%I.%I', q.schema, q.name) AS queue, i.heard AS last_heartbeat,
       round(greatest(extract(epoch FROM clock_timestamp() - least(i.complete_at, (
           SELECT min(since) FROM cdc_internal.backlog JOIN cdc_internal.process ON set_id = process_id
           WHERE queue_id = q.id AND kind = 'apply'))), 0), 1) AS lag_seconds
FROM cdc_internal.inbound i JOIN cdc_internal.queue q ON q.id = i.queue_id
WHERE EXISTS (SELECT FROM pg_roles WHERE oid IN (i.sender, q.owner) AND pg_has_role(oid, 'USAGE')) OR pg_has_role('pg_monitor', 'USAGE');
COMMENT ON VIEW cdc_monitor.streams_sources IS 'the propagations that lead here, and how old their sources'' changes may be that are not applied';

CREATE VIEW cdc_dictionary."v$streams_message_tracking" WITH (security_barrier) AS
SELECT t.label AS tracking_label, cdc_internal.oracle_name(t.database) AS database_name,
       cdc_internal.oracle_name(t.process) AS component_name, upper(t.kind) AS component_type, t.action,
       t.happened AS "timestamp", t.scn AS message_number, decode(t.position, 'hex') AS message_position,
       cdc_internal.oracle_name(t.source_database) AS source_database_name,
       cdc_internal.oracle_name(t.schema) AS object_owner, cdc_internal.oracle_name(t.name) AS object_name,
       t.transaction_id AS xid, t.command AS command_type
FROM cdc_internal.trail t LEFT JOIN pg_roles r ON r.oid = t.owner
WHERE pg_has_role(r.oid, 'USAGE') OR pg_has_role('pg_monitor', 'USAGE');
COMMENT ON VIEW cdc_dictionary."v$streams_message_tracking" IS 'where labelled records have been, here and at their destinations';

CREATE VIEW cdc_dictionary.dba_apply_conflict_columns WITH (security_barrier) AS
SELECT object_owner, object_name, groups.method AS method_name, cdc_internal.oracle_name(groups.resolution_column) AS resolution_column,
       cdc_internal.oracle_name(name) AS column_name, NULL::text AS apply_database_link
FROM cdc_internal.setting_info,
     json_to_recordset(CASE kind WHEN 'groups' THEN value END) AS groups (method text, resolution_column text, columns text[]),
     unnest(groups.columns) AS name
UNION ALL
SELECT DISTINCT cdc_internal.oracle_name(nspname), cdc_internal.oracle_name(relname), 'LATEST_COMMIT', NULL, NULL, NULL
FROM pg_trigger JOIN pg_class c ON c.oid = tgrelid JOIN pg_namespace n ON n.oid = relnamespace
WHERE starts_with(tgname, 'cdc$version') AND NOT relispartition;
COMMENT ON VIEW cdc_dictionary.dba_apply_conflict_columns IS 'how conflicts are resolved';

CREATE VIEW cdc_monitor.conflicts WITH (security_barrier) AS
SELECT c.resolved, c.apply_name, header ->> 'object_owner' AS table_schema, header ->> 'object_name' AS table_name,
       header ->> 'command_type' AS command, c.conflict, c.method,
       CASE WHEN c.has_record_won THEN 'record' WHEN NOT c.has_record_won THEN 'table' END AS winner,
       header ->> 'source_database' AS source_database, header ->> 'transaction_id' AS source_transaction_id,
       -- Only those who may apply see the values.
       CASE WHEN pg_has_role(r.oid, 'USAGE') THEN c.target_row END AS target_row,
       CASE WHEN pg_has_role(r.oid, 'USAGE') THEN c.record::cdc_streams."lcr$_row_record" END AS record
FROM cdc_internal.conflict c LEFT JOIN pg_roles r ON r.oid = c.owner, json_extract_path(c.record::json, 'header') AS header
WHERE pg_has_role(r.oid, 'USAGE') OR pg_has_role('pg_monitor', 'USAGE');
COMMENT ON VIEW cdc_monitor.conflicts IS 'the latest 100,000 conflicts that have been resolved';

CREATE VIEW cdc_internal.comparison_info WITH (security_barrier) AS
SELECT c.id, c.definition, cdc_internal.oracle_name(r.rolname) AS owner, cdc_internal.oracle_name(c.name) AS comparison_name
FROM cdc_internal.comparison c JOIN pg_roles r ON r.oid = c.owner WHERE pg_has_role(r.oid, 'USAGE');

CREATE VIEW cdc_dictionary.dba_comparison WITH (security_barrier) AS
SELECT owner, comparison_name, 'TABLE'::text AS comparison_mode,
       cdc_internal.oracle_name(definition #>> '{table,schema}') AS schema_name,
       cdc_internal.oracle_name(definition #>> '{table,name}') AS object_name,
       cdc_internal.oracle_name(definition #>> '{remote_table,schema}') AS remote_schema_name,
       cdc_internal.oracle_name(definition #>> '{remote_table,name}') AS remote_object_name,
       definition ->> 'label' AS dblink_name, definition ->> 'scan_mode' AS scan_mode, (definition ->> 'scan_percent')::integer AS scan_percent,
       (definition ->> 'max_num_buckets')::bigint AS max_num_buckets, (definition ->> 'min_rows_in_bucket')::bigint AS min_rows_in_bucket
FROM cdc_internal.comparison_info;
COMMENT ON VIEW cdc_dictionary.dba_comparison IS 'the comparisons';

CREATE VIEW cdc_dictionary.dba_comparison_scan WITH (security_barrier) AS
SELECT c.owner, c.comparison_name, s.id AS scan_id, NULL::bigint AS parent_scan_id, s.id AS root_scan_id,
       CASE WHEN NOT (s.state ->> 'has_rows')::boolean THEN 'BUCKET DIF' WHEN difs.current > 0 THEN 'ROW DIF' ELSE 'SUC' END AS status,
       difs.current AS current_dif_count, difs.initial AS initial_dif_count, (s.state ->> 'count_rows')::bigint AS count_rows,
       s.updated AS last_update_time
FROM cdc_internal.comparison_info c JOIN cdc_internal.comparison_scan s ON s.comparison_id = c.id,
     LATERAL (SELECT count(*) FILTER (WHERE differs), count(*) FROM cdc_internal.comparison_row WHERE scan_id = s.id) difs (current, initial);
COMMENT ON VIEW cdc_dictionary.dba_comparison_scan IS 'the scans of comparisons';

CREATE VIEW cdc_dictionary.dba_comparison_row_dif WITH (security_barrier) AS
SELECT c.owner, c.comparison_name, r.scan_id, CASE WHEN r.is_local THEN key.text END AS local_rowid,
       CASE WHEN r.is_remote THEN key.text END AS remote_rowid, key.text AS index_value,
       CASE WHEN r.differs THEN 'DIF' ELSE 'SUC' END AS status
FROM cdc_internal.comparison_info c JOIN cdc_internal.comparison_scan s ON s.comparison_id = c.id
     JOIN cdc_internal.comparison_row r ON r.scan_id = s.id, array_to_string(r.key, ',') AS key (text);
COMMENT ON VIEW cdc_dictionary.dba_comparison_row_dif IS 'the rows that scans have found to differ';
