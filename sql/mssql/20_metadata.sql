-- The instances that the current role may see, and their columns.
CREATE VIEW cdc_internal.instance_info WITH (security_barrier) AS
SELECT i.table_id, i.name COLLATE "default", i.supports_net_changes, i.role_name, i.index_name, i.tablespace, i.created,
       CASE WHEN NOT i.is_starting THEN i.start END AS start,
       t.relation::oid, t.source::oid, t.source_schema COLLATE "default", t.source_name COLLATE "default", t.key_columns,
       t.allows_switch OR s.relkind <> 'p' AS allows_switch
FROM cdc_internal.instance i JOIN cdc_internal.change_table t ON t.id = i.table_id JOIN pg_class s ON s.oid = t.source
WHERE pg_has_role('pg_database_owner', 'USAGE') OR cdc_internal.may_read_instance(t.id);

CREATE VIEW cdc_internal.instance_column AS
SELECT i.table_id, i.relation, c.name COLLATE "default", c.source_number::integer, a.atttypid, a.atttypmod,
       (row_number() OVER (PARTITION BY i.table_id ORDER BY c.id))::integer AS ordinal,
       array_position(i.key_columns, c.source_number) AS key_ordinal, coalesce(s.attgenerated <> '', false) AS is_computed
FROM cdc_internal.instance_info i
     JOIN cdc_internal.change_column c ON c.table_id = i.table_id AND c.source_number IS NOT NULL
     JOIN pg_attribute a ON (a.attrelid, a.attname) = (i.relation, c.name)
     LEFT JOIN pg_attribute s ON (s.attrelid, s.attnum) = (i.source, c.source_number);

-- sys.sp_cdc_enable_db shows these six in schema cdc.

CREATE VIEW cdc_internal.mssql_change_tables AS
SELECT relation AS object_id, 0 AS version, source AS source_object_id, name AS capture_instance,
       cdc_internal.lsn_of(start) AS start_lsn, NULL::bytea AS end_lsn, supports_net_changes::integer,
       NULL::integer AS has_drop_pending, role_name, index_name, tablespace AS filegroup_name, created AS create_date,
       allows_switch::integer AS partition_switch
FROM cdc_internal.instance_info;

CREATE VIEW cdc_internal.mssql_captured_columns AS
SELECT relation AS object_id, name AS column_name, source_number AS column_id, format_type(atttypid, NULL) AS column_type,
       ordinal AS column_ordinal, is_computed::integer, NULL::text AS masking_function
FROM cdc_internal.instance_column;

CREATE VIEW cdc_internal.mssql_index_columns AS
SELECT relation AS object_id, name AS column_name, key_ordinal AS index_ordinal, source_number AS column_id
FROM cdc_internal.instance_column WHERE key_ordinal IS NOT NULL;

CREATE VIEW cdc_internal.mssql_ddl_help WITH (security_barrier) AS
SELECT i.source_schema, i.source_name AS source_table, i.name AS capture_instance, i.source AS source_object_id,
       i.relation AS object_id, h.retypes::integer AS required_column_update, h.statement AS ddl_command,
       cdc_internal.lsn_of(h.cscn) AS ddl_lsn, h.commit_time AS ddl_time, h.rsid
FROM cdc_internal.instance_info i JOIN cdc_internal.ddl_history h USING (table_id);

CREATE VIEW cdc_internal.mssql_ddl_history AS
SELECT source_object_id, object_id, required_column_update, ddl_command, ddl_lsn, ddl_time FROM cdc_internal.mssql_ddl_help;

-- The WAL does not say when a transaction began.
CREATE VIEW cdc_internal.mssql_lsn_time_mapping AS
SELECT lsn AS start_lsn, time AS tran_begin_time, time AS tran_end_time, coalesce(int8send(xid), '\x00') AS tran_id,
       lsn AS tran_begin_lsn
FROM cdc_internal.commit_time;

CREATE VIEW cdc_internal.mssql_job_help WITH (security_barrier) AS
SELECT job_id, job_type, 'cdc.' || current_database() || '_' || job_type AS job_name,
       maxtrans::integer, maxscans::integer, continuous::integer, pollinginterval, retention, threshold
FROM cdc_internal.job WHERE pg_has_role('pg_database_owner', 'USAGE') OR pg_has_role('pg_monitor', 'USAGE');

CREATE VIEW cdc_internal.mssql_cdc_jobs AS
SELECT job_type, maxtrans, maxscans, continuous, pollinginterval, retention, threshold FROM cdc_internal.mssql_job_help;

-- What the other procedures return.

CREATE VIEW cdc_internal.mssql_help AS
SELECT i.source_schema, i.source_name AS source_table, capture_instance, object_id, source_object_id, start_lsn, end_lsn,
       t.supports_net_changes, has_drop_pending, t.role_name, t.index_name, filegroup_name, create_date, lists.*
FROM cdc_internal.mssql_change_tables t JOIN cdc_internal.instance_info i ON i.relation = t.object_id,
     LATERAL (SELECT string_agg(item, ', ' ORDER BY key_ordinal) FILTER (WHERE key_ordinal IS NOT NULL) AS index_column_list,
                     string_agg(item, ', ' ORDER BY ordinal) AS captured_column_list
              FROM cdc_internal.instance_column c, concat('[', replace(c.name, ']', ']]'), ']') AS item
              WHERE c.table_id = i.table_id) lists;

CREATE VIEW cdc_internal.mssql_column_help AS
SELECT i.source_schema, i.source_name AS source_table, i.name AS capture_instance, c.name AS column_name,
       c.source_number AS column_id, c.ordinal AS column_ordinal, format_type(atttypid, NULL) AS data_type,
       information_schema._pg_char_max_length(atttypid, atttypmod) AS character_maximum_length,
       information_schema._pg_numeric_precision(atttypid, atttypmod) AS numeric_precision,
       information_schema._pg_numeric_precision_radix(atttypid, atttypmod) AS numeric_precision_radix,
       information_schema._pg_numeric_scale(atttypid, atttypmod) AS numeric_scale,
       information_schema._pg_datetime_precision(atttypid, atttypmod) AS datetime_precision
FROM cdc_internal.instance_info i JOIN cdc_internal.instance_column c USING (table_id);

