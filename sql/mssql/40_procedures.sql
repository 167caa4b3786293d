CREATE FUNCTION sys.sp_cdc_enable_db() RETURNS integer
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_sp_enable_db';
COMMENT ON FUNCTION sys.sp_cdc_enable_db IS
    'enables the database for change data capture, and creates schema cdc';

CREATE FUNCTION sys.sp_cdc_disable_db() RETURNS integer
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_sp_disable_db';
COMMENT ON FUNCTION sys.sp_cdc_disable_db IS
    'removes all capture instances, the jobs and schema cdc';

CREATE FUNCTION sys.sp_cdc_enable_table(
    source_schema text,
    source_name text,
    capture_instance text DEFAULT NULL,
    supports_net_changes integer DEFAULT NULL,
    role_name text DEFAULT '(required)',
    index_name text DEFAULT NULL,
    captured_column_list text DEFAULT NULL,
    filegroup_name text DEFAULT NULL,
    allow_partition_switch integer DEFAULT NULL,
    enable_extended_ddl_handling integer DEFAULT 0
) RETURNS integer
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_sp_enable_table';
COMMENT ON FUNCTION sys.sp_cdc_enable_table IS
    'creates a capture instance: a change table and its query functions';

CREATE FUNCTION sys.sp_cdc_disable_table(source_schema text, source_name text, capture_instance text) RETURNS integer
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_sp_disable_table';
COMMENT ON FUNCTION sys.sp_cdc_disable_table IS
    'drops one capture instance of a table, or ''all''';

CREATE FUNCTION sys.sp_cdc_help_change_data_capture(source_schema text DEFAULT NULL, source_name text DEFAULT NULL) RETURNS SETOF cdc_internal.mssql_help
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_sp_help_change_data_capture';
COMMENT ON FUNCTION sys.sp_cdc_help_change_data_capture IS
    'describes the capture instances that the caller may read';

CREATE FUNCTION sys.sp_cdc_get_captured_columns(capture_instance text) RETURNS SETOF cdc_internal.mssql_column_help
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_sp_get_captured_columns';
COMMENT ON FUNCTION sys.sp_cdc_get_captured_columns IS
    'describes the columns of a capture instance';

CREATE FUNCTION sys.sp_cdc_get_ddl_history(capture_instance text) RETURNS TABLE (
    source_schema text, source_table text, capture_instance text, required_column_update integer,
    ddl_command text, ddl_lsn bytea, ddl_time timestamptz)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_sp_get_ddl_history';
COMMENT ON FUNCTION sys.sp_cdc_get_ddl_history IS
    'lists the DDL on a capture instance''s source';

CREATE FUNCTION sys.sp_cdc_cleanup_change_table(
    capture_instance text,
    low_water_mark bytea,
    threshold bigint DEFAULT 5000,
    OUT fcleanupfailed integer
)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_sp_cleanup_change_table';
COMMENT ON FUNCTION sys.sp_cdc_cleanup_change_table IS
    'raises a capture instance''s low end, and removes the rows below it';

CREATE FUNCTION sys.sp_cdc_scan(
    maxtrans bigint DEFAULT 500,
    maxscans bigint DEFAULT 10,
    continuous integer DEFAULT 0,
    pollinginterval bigint DEFAULT 0,
    timeout interval DEFAULT '10 min'
) RETURNS integer
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_sp_scan';
COMMENT ON FUNCTION sys.sp_cdc_scan IS
    'returns when all that has committed is captured, whether or not the capture job is running';

CREATE FUNCTION sys.sp_cdc_add_job(
    job_type text,
    start_job integer DEFAULT 1,
    maxtrans bigint DEFAULT NULL,
    maxscans bigint DEFAULT NULL,
    continuous integer DEFAULT NULL,
    pollinginterval bigint DEFAULT NULL,
    retention bigint DEFAULT NULL,
    threshold bigint DEFAULT NULL
) RETURNS integer
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_sp_add_job';
COMMENT ON FUNCTION sys.sp_cdc_add_job IS
    'creates the capture job or the cleanup job';

CREATE FUNCTION sys.sp_cdc_change_job(
    job_type text DEFAULT 'capture',
    maxtrans bigint DEFAULT NULL,
    maxscans bigint DEFAULT NULL,
    continuous integer DEFAULT NULL,
    pollinginterval bigint DEFAULT NULL,
    retention bigint DEFAULT NULL,
    threshold bigint DEFAULT NULL
) RETURNS integer
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_sp_change_job';
COMMENT ON FUNCTION sys.sp_cdc_change_job IS
    'changes a job''s settings';

CREATE FUNCTION sys.sp_cdc_start_job(job_type text DEFAULT 'capture') RETURNS integer
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_sp_start_job';
COMMENT ON FUNCTION sys.sp_cdc_start_job IS
    'starts capture, or runs the cleanup now';

CREATE FUNCTION sys.sp_cdc_stop_job(job_type text DEFAULT 'capture') RETURNS integer
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_sp_stop_job';
COMMENT ON FUNCTION sys.sp_cdc_stop_job IS
    'stops capture; changes wait, and none is lost';

CREATE FUNCTION sys.sp_cdc_drop_job(job_type text) RETURNS integer
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_sp_drop_job';
COMMENT ON FUNCTION sys.sp_cdc_drop_job IS
    'stops and removes a job';

CREATE FUNCTION sys.sp_cdc_help_jobs() RETURNS SETOF cdc_internal.mssql_job_help
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_sp_help_jobs';
COMMENT ON FUNCTION sys.sp_cdc_help_jobs IS
    'describes the jobs';

