CREATE VIEW sys.databases AS
SELECT datname::text COLLATE "default" AS name, oid AS database_id,
       CASE WHEN datname = current_database()
            THEN (EXISTS (SELECT FROM cdc_internal.change_set WHERE vendor = 'sql_server'))::integer END AS is_cdc_enabled
FROM pg_database;
COMMENT ON VIEW sys.databases IS 'the databases, and for the current one whether it is enabled for change data capture';

CREATE VIEW sys.schemas AS
SELECT nspname::text COLLATE "default" AS name, oid AS schema_id FROM pg_namespace;
COMMENT ON VIEW sys.schemas IS 'the schemas';

CREATE VIEW sys.tables AS
SELECT relname::text COLLATE "default" AS name, c.oid AS object_id, relnamespace AS schema_id,
       (EXISTS (SELECT FROM cdc_internal.change_table t JOIN cdc_internal.capture_instance i ON i.table_id = t.id
                WHERE t.source = c.oid))::integer AS is_tracked_by_cdc
FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relkind IN ('r', 'p') AND relpersistence <> 't' AND nspname NOT IN ('pg_catalog', 'information_schema', 'cdc_internal')
  AND c.oid NOT IN (SELECT relation FROM cdc_internal.segment);
COMMENT ON VIEW sys.tables IS 'the tables, and whether each has a capture instance';

CREATE VIEW sys.dm_cdc_log_scan_sessions AS
SELECT id::integer AS session_id, cdc_internal.time_of(began) AS start_time, cdc_internal.time_of(ended) AS end_time,
       ((ended - began) / 1000000)::integer AS duration, CASE id WHEN 0 THEN 'Aggregate' ELSE 'Done' END AS scan_phase,
       errors::integer AS error_count, cdc_internal.lsn_text("from") AS start_lsn, cdc_internal.lsn_text(through) AS current_lsn,
       cdc_internal.lsn_text(through) AS end_lsn, transactions AS tran_count,
       cdc_internal.lsn_text(last_commit) AS last_commit_lsn, cdc_internal.time_of(last_commit_time) AS last_commit_time,
       changes AS log_record_count, schema_changes::integer AS schema_change_count, changes AS command_count,
       cdc_internal.lsn_text(first_commit) AS first_begin_cdc_lsn, cdc_internal.lsn_text(last_commit) AS last_commit_cdc_lsn,
       cdc_internal.time_of(last_commit_time) AS last_commit_cdc_time, (latency / 1000000)::integer AS latency,
       empty_scans::integer AS empty_scan_count, CASE id WHEN 0 THEN errors ELSE 0 END::integer AS failed_sessions_count
FROM json_to_recordset(cdc_internal.scans()::json) AS scans (
    id bigint, began bigint, ended bigint, "from" bigint, through bigint, transactions bigint, changes bigint,
    schema_changes bigint, first_commit bigint, last_commit bigint, last_commit_time bigint, latency bigint,
    empty_scans bigint, errors bigint);
COMMENT ON VIEW sys.dm_cdc_log_scan_sessions IS 'the last 32 batches that capture has written, and as session 0 the totals since the server started';

CREATE VIEW sys.dm_cdc_errors WITH (security_barrier) AS
WITH gate AS (SELECT cdc_internal.scans() IS NOT NULL AS is_open)
SELECT session::integer AS session_id, 7 AS phase_number, happened AS entry_time, 22859 AS error_number, 16 AS error_severity,
       1 AS error_state, message AS error_message, cdc_internal.lsn_text(position) AS start_lsn,
       cdc_internal.lsn_text(0) AS begin_lsn, cdc_internal.lsn_text(0) AS sequence_value
FROM cdc_internal.scan_error WHERE (SELECT is_open FROM gate) AND happened >= pg_postmaster_start_time();
COMMENT ON VIEW sys.dm_cdc_errors IS 'the last 32 errors of capture since the server started';

