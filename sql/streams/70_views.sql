-- Oracle's views of Streams. dba_apply, dba_apply_error, dba_streams_table_rules and v$streams_capture
-- are pg_cdc's, as they show change sets too.

CREATE VIEW cdc_dictionary.dba_capture WITH (security_barrier) AS
SELECT shown_name AS capture_name, queue_name, queue_owner, rule_set_name, rule_set_owner,
       shown_user AS capture_user,
       greatest((settings ->> 'start_scn')::bigint, (settings ->> 'first_scn')::bigint) AS start_scn,
       status,
       nullif(last_cscn, 0) AS captured_scn,
       (SELECT coalesce(min(b.first_scn) - 1, nullif(p.last_cscn, 0))
        FROM cdc_internal.backlog b JOIN cdc_internal.process other ON other.set_id = b.process_id WHERE other.queue_id = p.queue_id) AS applied_scn,
       CASE WHEN is_remote THEN 'YES' ELSE 'NO' END AS use_database_link,
       (settings ->> 'first_scn')::bigint AS first_scn,
       cdc_internal.oracle_name(coalesce(settings ->> 'source_database', (TABLE cdc_internal.global_name))) AS source_database,
       negative_rule_set_name, negative_rule_set_owner,
       checkpoint.scn AS max_checkpoint_scn,
       checkpoint.scn AS required_checkpoint_scn,
       status_changed AS status_change_time, error_number, error_message,
       CASE WHEN is_remote THEN 'DOWNSTREAM' ELSE 'LOCAL' END AS capture_type,
       nullif(last_cscn, 0) AS last_enqueued_scn,
       coalesce((settings ->> 'checkpoint_retention_time')::numeric, 60) AS checkpoint_retention_time
FROM cdc_internal.process_info p,
     LATERAL (SELECT (nullif(bookmark, '0/0') - '0/0')::bigint + coalesce(max(value), 0) AS scn FROM cdc_internal.scn_offset WHERE NOT is_remote) checkpoint
WHERE kind = 'capture';
COMMENT ON VIEW cdc_dictionary.dba_capture IS 'the capture processes';

CREATE VIEW cdc_dictionary.dba_sync_capture WITH (security_barrier) AS
SELECT shown_name AS capture_name, queue_name, queue_owner, rule_set_name, rule_set_owner, shown_user AS capture_user
FROM cdc_internal.process_info WHERE kind = 'sync_capture';
COMMENT ON VIEW cdc_dictionary.dba_sync_capture IS 'the synchronous captures';

CREATE VIEW cdc_dictionary.dba_streams_message_consumers WITH (security_barrier) AS
SELECT shown_name AS streams_name, queue_name, queue_owner, rule_set_name, rule_set_owner, negative_rule_set_name, negative_rule_set_owner
FROM cdc_internal.process_info WHERE kind = 'dequeue';
COMMENT ON VIEW cdc_dictionary.dba_streams_message_consumers IS 'the messaging clients';

CREATE VIEW cdc_dictionary.dba_capture_parameters WITH (security_barrier) AS
SELECT shown_name AS capture_name, upper(key) AS parameter, value, 'YES'::text AS set_by_user
FROM cdc_internal.process_info, json_each_text(settings -> 'parameters') WHERE kind = 'capture';
COMMENT ON VIEW cdc_dictionary.dba_capture_parameters IS 'the parameters that captures have been given';

CREATE VIEW cdc_dictionary.dba_apply_parameters WITH (security_barrier) AS
SELECT shown_name AS apply_name, upper(key) AS parameter, value,
       CASE WHEN settings #> ARRAY['parameters', key] IS NULL THEN 'NO' ELSE 'YES' END AS set_by_user
FROM cdc_internal.process_info, jsonb_each_text('{"disable_on_error": "Y", "parallelism": "1"}' || (settings -> 'parameters')::jsonb) WHERE kind = 'apply';
COMMENT ON VIEW cdc_dictionary.dba_apply_parameters IS 'the parameters of applies';

CREATE VIEW cdc_dictionary.dba_capture_extra_attributes WITH (security_barrier) AS
SELECT shown_name AS capture_name, upper(attribute) AS attribute_name,
       CASE WHEN (settings -> 'attributes')::jsonb ? attribute THEN 'YES' ELSE 'NO' END AS include,
       'YES'::text AS row_attribute,
       CASE attribute WHEN 'row_id' THEN 'NO' ELSE 'YES' END AS ddl_attribute
FROM cdc_internal.process_info, unnest('{row_id,serial#,session#,thread#,tx_name,username}'::text[]) AS attribute
WHERE kind IN ('capture', 'sync_capture');
COMMENT ON VIEW cdc_dictionary.dba_capture_extra_attributes IS 'which extra attributes each capture includes';

CREATE VIEW cdc_dictionary.dba_capture_prepared_tables WITH (security_barrier) AS
SELECT cdc_internal.oracle_name(n.nspname) AS table_owner, cdc_internal.oracle_name(c.relname) AS table_name,
       (min(t.start_position) - '0/0')::bigint + (SELECT coalesce(max(value), 0) FROM cdc_internal.scn_offset) AS scn,
       min(t.added) AS "timestamp",
       'IMPLICIT'::text AS supplemental_log_data_pk, 'IMPLICIT'::text AS supplemental_log_data_ui,
       'IMPLICIT'::text AS supplemental_log_data_fk, 'IMPLICIT'::text AS supplemental_log_data_all
FROM cdc_internal.captured_table t JOIN cdc_internal.process_info p ON p.id = t.set_id
     JOIN pg_class c ON c.oid = t.source JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE t.end_position IS NULL GROUP BY 1, 2;
COMMENT ON VIEW cdc_dictionary.dba_capture_prepared_tables IS 'the tables that captures read';

CREATE VIEW cdc_dictionary.dba_streams_unsupported WITH (security_barrier) AS
SELECT cdc_internal.oracle_name(n.nspname) AS owner, cdc_internal.oracle_name(c.relname) AS table_name, why.reason, why.auto_filtered
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace, LATERAL (
         SELECT 'foreign table', 'YES' WHERE c.relkind = 'f'
         UNION ALL SELECT 'materialized view', 'YES' WHERE c.relkind = 'm'
         UNION ALL SELECT 'unlogged table', 'YES' WHERE c.relkind = 'r' AND c.relpersistence = 'u'
         UNION ALL SELECT 'table with child tables', 'NO' WHERE c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid)
         LIMIT 1) AS why (reason, auto_filtered)
WHERE n.nspname <> 'cdc_internal' AND (c.relkind IN ('f', 'm') OR c.relkind = 'r' AND (c.relpersistence = 'u' OR c.relhassubclass));
COMMENT ON VIEW cdc_dictionary.dba_streams_unsupported IS 'the tables that cannot be captured';

CREATE VIEW cdc_dictionary.dba_streams_administrator WITH (security_barrier) AS
SELECT cdc_internal.oracle_name(rolname) AS username, 'YES'::text AS local_privileges, 'NO'::text AS access_from_remote
FROM pg_roles WHERE NOT rolsuper AND NOT starts_with(rolname, 'pg_') AND has_schema_privilege(oid, 'cdc_streams_adm', 'USAGE');
COMMENT ON VIEW cdc_dictionary.dba_streams_administrator IS 'the Streams administrators, other than superusers';

CREATE VIEW cdc_dictionary.dba_apply_progress WITH (security_barrier) AS
SELECT shown_name AS apply_name,
       cdc_internal.oracle_name(coalesce(settings ->> 'source_database', (SELECT min(source_database) FROM cdc_internal.inbound WHERE queue_id = p.queue_id),
                                         (TABLE cdc_internal.global_name))) AS source_database,
       last_cscn AS applied_message_number, last_cscn AS oldest_message_number,
       complete_at AS apply_time, last_commit_time AS applied_message_create_time
FROM cdc_internal.process_info p WHERE kind = 'apply';
COMMENT ON VIEW cdc_dictionary.dba_apply_progress IS 'how far each apply has got';

CREATE VIEW cdc_dictionary."v$streams_apply_coordinator" WITH (security_barrier) AS
SELECT shown_name AS apply_name,
       CASE WHEN EXISTS (SELECT FROM cdc_internal.parcel WHERE process_id = p.id)
            THEN 'APPLYING' ELSE 'IDLE' END AS state,
       (SELECT count(*) FROM cdc_internal.stored_transaction WHERE process_id = p.id) AS total_errors,
       last_cscn AS hwm_message_number, complete_at AS hwm_time, last_commit_time AS hwm_message_create_time
FROM cdc_internal.process_info p WHERE kind = 'apply' AND is_enabled;
COMMENT ON VIEW cdc_dictionary."v$streams_apply_coordinator" IS 'the enabled applies, and their progress';

CREATE VIEW cdc_dictionary."v$streams_apply_reader" WITH (security_barrier) AS
SELECT shown_name AS apply_name, last_rsid AS total_messages_dequeued, last_cscn AS dequeued_message_number,
       last_commit_time AS dequeued_message_create_time
FROM cdc_internal.process_info WHERE kind = 'apply' AND is_enabled;
COMMENT ON VIEW cdc_dictionary."v$streams_apply_reader" IS 'the enabled applies, and what they have read';

CREATE VIEW cdc_dictionary."v$streams_apply_server" WITH (security_barrier) AS
SELECT shown_name AS apply_name, 1 AS server_id, last_rsid AS total_messages_applied, complete_at AS apply_time,
       last_cscn AS applied_message_number, last_commit_time AS applied_message_create_time
FROM cdc_internal.process_info WHERE kind = 'apply' AND is_enabled;
COMMENT ON VIEW cdc_dictionary."v$streams_apply_server" IS 'the enabled applies, and what they have applied';

CREATE VIEW cdc_monitor.apply_errors WITH (security_barrier) AS
SELECT name AS apply_name, local_transaction_id, failed, message_number, message_count, sqlstate, message, detail
FROM cdc_internal.error_info;
COMMENT ON VIEW cdc_monitor.apply_errors IS 'the transactions in the error queue, with their SQLSTATEs';

CREATE VIEW cdc_internal.setting_info WITH (security_barrier) AS
SELECT s.kind, s.qualifier, s.value,
       cdc_internal.oracle_name(nullif(s.schema, '')) AS object_owner, cdc_internal.oracle_name(nullif(s.name, '')) AS object_name,
       (SELECT cdc_internal.oracle_name(name) FROM cdc_internal.change_set WHERE id = s.apply_id) AS apply_name
FROM cdc_internal.apply_setting s LEFT JOIN pg_roles r ON r.oid = s.maker
WHERE pg_has_role(r.oid, 'USAGE') OR pg_has_role('pg_monitor', 'USAGE');

CREATE VIEW cdc_dictionary.dba_apply_dml_handlers WITH (security_barrier) AS
SELECT object_owner, object_name, qualifier::text COLLATE "default" AS operation_name, cdc_internal.shown_name(value -> 'name') AS user_procedure,
       CASE kind WHEN 'error_handler' THEN 'Y' ELSE 'N' END AS error_handler,
       NULL::text AS apply_database_link, apply_name, 'Y'::text AS assemble_lobs
FROM cdc_internal.setting_info WHERE kind IN ('dml_handler', 'error_handler');
COMMENT ON VIEW cdc_dictionary.dba_apply_dml_handlers IS 'the DML handlers and the error handlers';

CREATE VIEW cdc_dictionary.dba_apply_key_columns WITH (security_barrier) AS
SELECT object_owner, object_name, cdc_internal.oracle_name(name) AS column_name, NULL::text AS apply_database_link
FROM cdc_internal.setting_info, json_array_elements_text(CASE kind WHEN 'key' THEN value END) AS names (name);
COMMENT ON VIEW cdc_dictionary.dba_apply_key_columns IS 'the substitute keys';

CREATE VIEW cdc_dictionary.dba_apply_table_columns WITH (security_barrier) AS
SELECT object_owner, object_name, cdc_internal.oracle_name(name) AS column_name,
       CASE WHEN bool_or(qualifier = 'DELETE') THEN 'NO' ELSE 'YES' END AS compare_old_on_delete,
       CASE WHEN bool_or(qualifier = 'UPDATE') THEN 'NO' ELSE 'YES' END AS compare_old_on_update,
       NULL::text AS apply_database_link
FROM cdc_internal.setting_info, json_array_elements_text(CASE kind WHEN 'uncompared' THEN value END) AS names (name)
GROUP BY 1, 2, 3;
COMMENT ON VIEW cdc_dictionary.dba_apply_table_columns IS 'the columns that do not always count in finding conflicts';

CREATE VIEW cdc_dictionary.dba_apply_instantiated_objects WITH (security_barrier) AS
SELECT cdc_internal.oracle_name(qualifier) AS source_database, object_owner AS source_object_owner, object_name AS source_object_name,
       'TABLE'::text AS source_object_type, value::text::bigint AS instantiation_scn, 0 AS ignore_scn, NULL::text AS apply_database_link
FROM cdc_internal.setting_info WHERE kind = 'instantiation' AND object_name IS NOT NULL;
COMMENT ON VIEW cdc_dictionary.dba_apply_instantiated_objects IS 'the instantiation SCNs of tables';

CREATE VIEW cdc_dictionary.dba_apply_instantiated_schemas WITH (security_barrier) AS
SELECT cdc_internal.oracle_name(qualifier) AS source_database, object_owner AS source_schema,
       value::text::bigint AS instantiation_scn, NULL::text AS apply_database_link
FROM cdc_internal.setting_info WHERE kind = 'instantiation' AND object_name IS NULL AND object_owner IS NOT NULL;
COMMENT ON VIEW cdc_dictionary.dba_apply_instantiated_schemas IS 'the instantiation SCNs of schemas';

CREATE VIEW cdc_dictionary.dba_apply_instantiated_global WITH (security_barrier) AS
SELECT cdc_internal.oracle_name(qualifier) AS source_database, value::text::bigint AS instantiation_scn, NULL::text AS apply_database_link
FROM cdc_internal.setting_info WHERE kind = 'instantiation' AND object_owner IS NULL;
COMMENT ON VIEW cdc_dictionary.dba_apply_instantiated_global IS 'the instantiation SCNs of databases';
