-- Oracle's views, with Oracle's columns in Oracle's order. A column that Oracle does not use, or
-- that has no counterpart, is NULL.

CREATE VIEW cdc_dictionary.global_name WITH (security_barrier) AS
SELECT cdc_internal.oracle_name(name) AS global_name FROM cdc_internal.global_name;
COMMENT ON VIEW cdc_dictionary.global_name IS 'the name of this database';

CREATE VIEW cdc_dictionary.all_change_sources WITH (security_barrier) AS
SELECT cdc_internal.oracle_name(name) AS source_name,
       NULL::bigint AS dbid,
       NULL::text AS log_directory,
       NULL::text AS logfile_pattern,
       description AS source_description,
       created,
       kind AS source_type,
       cdc_internal.database_name(label) AS source_database,
       CASE WHEN label IS NULL THEN 0 ELSE first_scn END AS first_scn,
       coalesce(cdc_internal.oracle_name(publisher_name), 'SYSTEM') AS publisher,
       CASE WHEN kind = 'SYNCHRONOUS' THEN 'NONE' END AS capture_name,
       'NONE'::text AS capture_queue_name,
       'NONE'::text AS capture_queue_table_name,
       CASE WHEN is_enabled THEN 'Y' ELSE 'N' END AS source_enabled
FROM cdc_internal.source_info;
COMMENT ON VIEW cdc_dictionary.all_change_sources IS 'the change sources';

CREATE VIEW cdc_dictionary.all_change_sets WITH (security_barrier) AS
SELECT cdc_internal.oracle_name(name) AS set_name,
       cdc_internal.oracle_name(source_name) AS change_source_name,
       begin_date,
       end_date,
       NULL::bigint AS begin_scn,
       NULL::bigint AS end_scn,
       last_commit_time AS freshness_date,
       nullif(last_cscn, 0) AS freshness_scn,
       CASE WHEN is_synchronous THEN 'Y' END AS advance_enabled,
       NULL::text AS ignore_ddl,
       created,
       NULL::text AS rollback_segment_name,
       NULL::text AS advancing,
       NULL::text AS purging,
       (SELECT coalesce(max(p.through), 0)
        FROM cdc_internal.purged p JOIN cdc_internal.change_table t ON t.id = p.table_id WHERE t.set_id = s.id) AS lowest_scn,
       NULL::text AS tablespace,
       CASE WHEN is_enabled THEN 'Y' ELSE 'N' END AS capture_enabled,
       CASE WHEN stop_on_ddl THEN 'Y' ELSE 'N' END AS stop_on_ddl,
       CASE WHEN state = 'stopped' THEN 'Y' ELSE 'N' END AS capture_error,
       CASE WHEN NOT is_synchronous THEN cdc_internal.oracle_name('cdc$c_' || name) END AS capture_name,
       CASE WHEN NOT is_synchronous THEN cdc_internal.oracle_name('cdc$q_' || name) END AS queue_name,
       CASE WHEN NOT is_synchronous THEN cdc_internal.oracle_name('cdc$t_' || name) END AS queue_table_name,
       CASE WHEN NOT is_synchronous THEN cdc_internal.oracle_name('cdc$a_' || name) END AS apply_name,
       description AS set_description,
       cdc_internal.oracle_name(publisher_name) AS publisher,
       NULL::timestamptz AS lowest_timestamp,
       NULL::text AS map_name
FROM cdc_internal.set_info s WHERE vendor <> 'streams';
COMMENT ON VIEW cdc_dictionary.all_change_sets IS 'the change sets that the caller publishes or may read from';

CREATE VIEW cdc_dictionary.all_change_tables WITH (security_barrier) AS
SELECT cdc_internal.oracle_name(schema) AS change_table_schema,
       cdc_internal.oracle_name(name) AS change_table_name,
       cdc_internal.oracle_name(set_name) AS change_set_name,
       cdc_internal.oracle_name(source_schema) AS source_schema_name,
       cdc_internal.oracle_name(source_name) AS source_table_name,
       created,
       (nullif(start_position, '7FFFFFFF/FFFFFFFF') - '0/0')::bigint + cscn_offset AS created_scn,
       CASE WHEN keeps_old AND keeps_new THEN 'B' WHEN keeps_old THEN 'O' ELSE 'N' END AS captured_values,
       id AS pub_id
FROM cdc_internal.table_info;
COMMENT ON VIEW cdc_dictionary.all_change_tables IS 'the change tables that the caller owns or may read';

CREATE VIEW cdc_dictionary.all_change_propagations WITH (security_barrier) AS
SELECT cdc_internal.oracle_name(c.name) AS propagation_source_name,
       cdc_internal.oracle_name('cdc$p_' || c.name) AS propagation_name,
       cdc_internal.oracle_name(current_database()) AS staging_database,
       cdc_internal.oracle_name(c.publisher_name) AS destination_queue_publisher,
       cdc_internal.oracle_name('cdc$q_' || c.name) AS destination_queue
FROM cdc_internal.source_info c WHERE c.kind = 'DISTRIBUTED HOTLOG';
COMMENT ON VIEW cdc_dictionary.all_change_propagations IS 'the Distributed HotLog change sources, as propagations';

CREATE VIEW cdc_dictionary.all_change_propagation_sets WITH (security_barrier) AS
SELECT cdc_internal.oracle_name(c.name) AS propagation_source_name,
       cdc_internal.oracle_name('cdc$p_' || c.name) AS propagation_name,
       cdc_internal.oracle_name(current_database()) AS staging_database,
       cdc_internal.oracle_name(s.publisher_name) AS change_set_publisher,
       cdc_internal.oracle_name(s.name) AS change_set_name
FROM cdc_internal.source_info c JOIN cdc_internal.set_info s ON s.source_name = c.name
WHERE c.kind = 'DISTRIBUTED HOTLOG';
COMMENT ON VIEW cdc_dictionary.all_change_propagation_sets IS 'the change sets that each propagation feeds';

CREATE VIEW cdc_dictionary.change_sources WITH (security_barrier) AS
SELECT * FROM cdc_dictionary.all_change_sources;
COMMENT ON VIEW cdc_dictionary.change_sources IS 'the same as all_change_sources';

CREATE VIEW cdc_dictionary.change_sets WITH (security_barrier) AS
SELECT * FROM cdc_dictionary.all_change_sets;
COMMENT ON VIEW cdc_dictionary.change_sets IS 'the same as all_change_sets';

CREATE VIEW cdc_dictionary.change_tables WITH (security_barrier) AS
SELECT * FROM cdc_dictionary.all_change_tables;
COMMENT ON VIEW cdc_dictionary.change_tables IS 'the same as all_change_tables';

CREATE VIEW cdc_dictionary.change_propagations WITH (security_barrier) AS
SELECT * FROM cdc_dictionary.all_change_propagations;
COMMENT ON VIEW cdc_dictionary.change_propagations IS 'the same as all_change_propagations';

CREATE VIEW cdc_dictionary.change_propagation_sets WITH (security_barrier) AS
SELECT * FROM cdc_dictionary.all_change_propagation_sets;
COMMENT ON VIEW cdc_dictionary.change_propagation_sets IS 'the same as all_change_propagation_sets';

CREATE VIEW cdc_dictionary.dba_source_tables WITH (security_barrier) AS
SELECT DISTINCT cdc_internal.oracle_name(source_schema) AS source_schema_name,
       cdc_internal.oracle_name(source_name) AS source_table_name
FROM cdc_internal.table_info WHERE is_own OR pg_has_role('pg_monitor', 'USAGE');
COMMENT ON VIEW cdc_dictionary.dba_source_tables IS 'all source tables for pg_monitor, and otherwise the caller''s own';

CREATE VIEW cdc_dictionary.all_source_tables WITH (security_barrier) AS
SELECT DISTINCT cdc_internal.oracle_name(source_schema) AS source_schema_name,
       cdc_internal.oracle_name(source_name) AS source_table_name
FROM cdc_internal.table_info WHERE is_readable;
COMMENT ON VIEW cdc_dictionary.all_source_tables IS 'the source tables that the caller may subscribe to';

CREATE VIEW cdc_dictionary.user_source_tables WITH (security_barrier) AS
SELECT DISTINCT cdc_internal.oracle_name(source_schema) AS source_schema_name,
       cdc_internal.oracle_name(source_name) AS source_table_name
FROM cdc_internal.table_info WHERE is_own;
COMMENT ON VIEW cdc_dictionary.user_source_tables IS 'the source tables that the caller publishes';

CREATE VIEW cdc_internal.column_info WITH (security_barrier) AS
SELECT cdc_internal.oracle_name(t.set_name) AS change_set_name,
       cdc_internal.oracle_name(t.schema) AS change_table_schema,
       cdc_internal.oracle_name(t.name) AS change_table_name,
       t.id AS pub_id,
       cdc_internal.oracle_name(t.source_schema) AS source_schema_name,
       cdc_internal.oracle_name(t.source_name) AS source_table_name,
       cdc_internal.oracle_name(c.name) AS column_name,
       upper(format_type(a.atttypid, NULL)) AS data_type,
       CASE WHEN a.atttypid = 'numeric'::regtype THEN 22
            WHEN a.atttypid IN ('varchar'::regtype, 'bpchar'::regtype) THEN sizes[1]::integer
            ELSE nullif(a.attlen, -1) END AS data_length,
       CASE WHEN a.atttypid = 'numeric'::regtype THEN sizes[1]::integer END AS data_precision,
       CASE WHEN a.atttypid = 'numeric'::regtype THEN sizes[2]::integer END AS data_scale,
       CASE WHEN NOT a.attnotnull THEN 'Y' ELSE 'N' END AS nullable,
       t.is_own,
       t.is_readable
FROM cdc_internal.table_info t
     JOIN cdc_internal.change_column c ON c.table_id = t.id AND c.source_number IS NOT NULL
     JOIN pg_attribute a ON a.attrelid = t.relation AND a.attname = c.name,
     regexp_match(format_type(a.atttypid, a.atttypmod), '\((\d+),?(-?\d+)?\)$') AS sizes;

CREATE VIEW cdc_dictionary.dba_published_columns WITH (security_barrier) AS
SELECT change_set_name, change_table_schema, change_table_name, pub_id,
       source_schema_name, source_table_name, column_name,
       data_type, data_length, data_precision, data_scale, nullable
FROM cdc_internal.column_info WHERE is_own OR pg_has_role('pg_monitor', 'USAGE');
COMMENT ON VIEW cdc_dictionary.dba_published_columns IS 'all columns for pg_monitor, and otherwise the caller''s own';

CREATE VIEW cdc_dictionary.all_published_columns WITH (security_barrier) AS
SELECT change_set_name, pub_id,
       source_schema_name, source_table_name, column_name,
       data_type, data_length, data_precision, data_scale, nullable
FROM cdc_internal.column_info WHERE is_readable;
COMMENT ON VIEW cdc_dictionary.all_published_columns IS 'the columns that the caller may subscribe to';

CREATE VIEW cdc_dictionary.user_published_columns WITH (security_barrier) AS
SELECT change_set_name, pub_id,
       source_schema_name, source_table_name, column_name,
       data_type, data_length, data_precision, data_scale, nullable
FROM cdc_internal.column_info WHERE is_own;
COMMENT ON VIEW cdc_dictionary.user_published_columns IS 'the columns that the caller publishes';

CREATE VIEW cdc_dictionary.dba_subscriptions WITH (security_barrier) AS
SELECT handle,
       cdc_internal.oracle_name(set_name) AS set_name,
       cdc_internal.oracle_name(subscriber_name) AS username,
       created,
       CASE WHEN is_active THEN 'A' ELSE 'N' END AS status,
       low + 1 AS earliest_scn,
       high AS latest_scn,
       description,
       last_purged,
       last_extended,
       cdc_internal.oracle_name(name) AS subscription_name
FROM cdc_internal.subscription_info;
COMMENT ON VIEW cdc_dictionary.dba_subscriptions IS 'all subscriptions for pg_monitor, and otherwise the caller''s own';

CREATE VIEW cdc_dictionary.dba_subscribed_tables WITH (security_barrier) AS
SELECT b.handle,
       cdc_internal.oracle_name(t.source_schema) AS source_schema_name,
       cdc_internal.oracle_name(t.source_name) AS source_table_name,
       cdc_internal.oracle_name(c.relname) AS view_name,
       cdc_internal.oracle_name(b.set_name) AS change_set_name,
       cdc_internal.oracle_name(b.name) AS subscription_name
FROM cdc_internal.subscription_info b
     JOIN cdc_internal.subscribed_table v USING (handle)
     JOIN cdc_internal.change_table t ON t.id = v.table_id
     LEFT JOIN pg_class c ON c.oid = v.view;
COMMENT ON VIEW cdc_dictionary.dba_subscribed_tables IS 'all subscribed tables for pg_monitor, and otherwise the caller''s own';

CREATE VIEW cdc_dictionary.dba_subscribed_columns WITH (security_barrier) AS
SELECT b.handle,
       cdc_internal.oracle_name(t.source_schema) AS source_schema_name,
       cdc_internal.oracle_name(t.source_name) AS source_table_name,
       cdc_internal.oracle_name(c.name) AS column_name,
       cdc_internal.oracle_name(b.name) AS subscription_name,
       cdc_internal.oracle_name(current_database()) AS source_db
FROM cdc_internal.subscription_info b
     JOIN cdc_internal.subscribed_table v USING (handle)
     JOIN cdc_internal.change_table t ON t.id = v.table_id
     JOIN cdc_internal.change_column c ON c.table_id = t.id AND c.name = ANY (v.columns)
WHERE c.source_number IS NOT NULL;
COMMENT ON VIEW cdc_dictionary.dba_subscribed_columns IS 'all subscribed columns for pg_monitor, and otherwise the caller''s own';

CREATE VIEW cdc_dictionary.user_subscriptions WITH (security_barrier) AS
SELECT * FROM cdc_dictionary.dba_subscriptions
WHERE handle IN (SELECT handle FROM cdc_internal.subscription_info WHERE is_own);
COMMENT ON VIEW cdc_dictionary.user_subscriptions IS 'the caller''s subscriptions';

CREATE VIEW cdc_dictionary.all_subscriptions WITH (security_barrier) AS
SELECT * FROM cdc_dictionary.user_subscriptions;
COMMENT ON VIEW cdc_dictionary.all_subscriptions IS 'the same as user_subscriptions';

CREATE VIEW cdc_dictionary.user_subscribed_tables WITH (security_barrier) AS
SELECT * FROM cdc_dictionary.dba_subscribed_tables
WHERE handle IN (SELECT handle FROM cdc_internal.subscription_info WHERE is_own);
COMMENT ON VIEW cdc_dictionary.user_subscribed_tables IS 'the caller''s subscribed tables';

CREATE VIEW cdc_dictionary.all_subscribed_tables WITH (security_barrier) AS
SELECT * FROM cdc_dictionary.user_subscribed_tables;
COMMENT ON VIEW cdc_dictionary.all_subscribed_tables IS 'the same as user_subscribed_tables';

CREATE VIEW cdc_dictionary.user_subscribed_columns WITH (security_barrier) AS
SELECT * FROM cdc_dictionary.dba_subscribed_columns
WHERE handle IN (SELECT handle FROM cdc_internal.subscription_info WHERE is_own);
COMMENT ON VIEW cdc_dictionary.user_subscribed_columns IS 'the caller''s subscribed columns';

CREATE VIEW cdc_dictionary.all_subscribed_columns WITH (security_barrier) AS
SELECT * FROM cdc_dictionary.user_subscribed_columns;
COMMENT ON VIEW cdc_dictionary.all_subscribed_columns IS 'the same as user_subscribed_columns';

-- In Oracle a log-based set is a Streams capture and a Streams apply, and scripts check on those.

CREATE VIEW cdc_dictionary.dba_apply WITH (security_barrier) AS
SELECT cdc_internal.oracle_name('cdc$a_' || name) AS apply_name,
       cdc_internal.oracle_name('cdc$q_' || name) AS queue_name,
       cdc_internal.oracle_name(publisher_name) AS queue_owner,
       'YES'::text AS apply_captured,
       NULL::text AS rule_set_name,
       NULL::text AS rule_set_owner,
       cdc_internal.oracle_name(publisher_name) AS apply_user,
       NULL::text AS apply_database_link,
       NULL::bytea AS apply_tag,
       NULL::text AS ddl_handler,
       NULL::text AS precommit_handler,
       NULL::text AS message_handler,
       CASE WHEN state = 'stopped' THEN 'ABORTED' WHEN is_enabled THEN 'ENABLED' ELSE 'DISABLED' END AS status,
       nullif(last_cscn, 0) AS max_applied_message_number,
       NULL::text AS negative_rule_set_name,
       status_changed AS status_change_time,
       CASE WHEN state = 'stopped' THEN 31514 END AS error_number,
       error_message
FROM cdc_internal.set_info s LEFT JOIN pg_roles r ON r.oid = s.publisher
WHERE NOT is_synchronous AND vendor <> 'streams' AND (pg_has_role(r.oid, 'USAGE') OR pg_has_role('pg_monitor', 'USAGE'))
UNION ALL
SELECT shown_name, queue_name, queue_owner, CASE WHEN (settings ->> 'takes_captured')::boolean THEN 'YES' ELSE 'NO' END,
       rule_set_name, rule_set_owner, shown_user, NULL,
       (SELECT decode(string_agg(lpad(to_hex(byte::integer), 2, '0'), ''), 'hex') FROM json_array_elements_text((settings ->> 'tag')::json) AS byte),
       cdc_internal.shown_name(settings #> '{ddl_handler,name}'), cdc_internal.shown_name(settings #> '{precommit_handler,name}'),
       cdc_internal.shown_name(settings #> '{message_handler,name}'),
       status, nullif(last_cscn, 0), negative_rule_set_name, status_changed, error_number, error_message
FROM cdc_internal.process_info WHERE kind = 'apply';
COMMENT ON VIEW cdc_dictionary.dba_apply IS 'the apply processes, and the log-based change sets as such';

CREATE VIEW cdc_dictionary."v$streams_capture" WITH (security_barrier) AS
SELECT cdc_internal.oracle_name(CASE vendor WHEN 'streams' THEN name ELSE 'cdc$c_' || name END) AS capture_name,
       CASE state WHEN 'capturing' THEN 'CAPTURING CHANGES' ELSE 'INITIALIZING' END AS state,
       last_rsid AS total_messages_captured
FROM cdc_internal.set_info s LEFT JOIN pg_roles r ON r.oid = s.publisher
WHERE NOT is_synchronous AND (pg_has_role(r.oid, 'USAGE') OR pg_has_role('pg_monitor', 'USAGE')) AND is_enabled
  AND (vendor <> 'streams' OR slot_id IS NOT NULL);
COMMENT ON VIEW cdc_dictionary."v$streams_capture" IS 'the enabled capture processes, and the log-based change sets as such';

CREATE VIEW cdc_dictionary.dba_streams_table_rules WITH (security_barrier) AS
SELECT cdc_internal.oracle_name(process.prefix || t.set_name) AS streams_name,
       process.type AS streams_type,
       cdc_internal.oracle_name(t.source_schema) AS table_owner,
       cdc_internal.oracle_name(t.source_name) AS table_name,
       rule.type AS rule_type,
       NULL::text AS dml_condition,
       NULL::text AS subsetting_operation,
       'YES'::text AS include_tagged_lcr,
       cdc_internal.database_name(t.source_label) AS source_database,
       cdc_internal.oracle_name(t.source_name || (4 * t.id + process.number + rule.number)) AS rule_name,
       cdc_internal.oracle_name(pg_get_userbyid(t.owner)) AS rule_owner,
       NULL::text AS rule_condition
FROM cdc_internal.table_info t,
     (VALUES ('CAPTURE', 'cdc$c_', 0), ('APPLY', 'cdc$a_', 2)) AS process (type, prefix, number),
     (VALUES ('DML', 0), ('DDL', 1)) AS rule (type, number)
WHERE NOT t.is_synchronous AND (t.is_own OR pg_has_role('pg_monitor', 'USAGE'))
UNION ALL
SELECT streams_name, streams_type, schema_name, object_name, rule_type, dml_condition, subsetting_operation, include_tagged_lcr,
       source_database, rule_name, rule_owner, rule_condition
FROM cdc_internal.client_rule WHERE streams_rule_type = 'TABLE';
COMMENT ON VIEW cdc_dictionary.dba_streams_table_rules IS 'the table rules, and the log-based change tables as four each';

CREATE VIEW cdc_dictionary.dba_apply_error WITH (security_barrier) AS
SELECT a.apply_name, a.queue_name, a.queue_owner,
       NULL::text AS local_transaction_id,
       cdc_internal.oracle_name(current_database()) AS source_database,
       NULL::text AS source_transaction_id,
       (p.ddl_position - '0/0')::bigint + s.cscn_offset AS source_commit_scn,
       NULL::integer AS message_number,
       a.error_number, a.error_message,
       NULL::integer AS recipient_id,
       NULL::text AS recipient_name,
       NULL::integer AS message_count,
       p.happened AS error_creation_time
FROM cdc_internal.problem p
     JOIN cdc_internal.change_set s ON s.id = p.set_id
     JOIN cdc_dictionary.dba_apply a ON a.apply_name = cdc_internal.oracle_name('cdc$a_' || s.name)
WHERE p.has_stopped
UNION ALL
SELECT shown_name, queue_name, queue_owner, local_transaction_id, cdc_internal.oracle_name(source_database), source_id, commit_scn,
       message_number::integer, error_number, concat_ws(E'\n', message, detail), NULL, shown_name, message_count::integer, failed
FROM cdc_internal.error_info;
COMMENT ON VIEW cdc_dictionary.dba_apply_error IS 'the transactions in the error queue, and what has stopped each stopped change set';

