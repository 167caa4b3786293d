CREATE FUNCTION cdc_comparison.cmp_compare_mode_object() RETURNS text IMMUTABLE PARALLEL SAFE RETURN 'OBJECT';
COMMENT ON FUNCTION cdc_comparison.cmp_compare_mode_object IS 'a comparison_mode';
CREATE FUNCTION cdc_comparison.cmp_scan_mode_full() RETURNS text IMMUTABLE PARALLEL SAFE RETURN 'FULL';
COMMENT ON FUNCTION cdc_comparison.cmp_scan_mode_full IS 'a scan_mode';
CREATE FUNCTION cdc_comparison.cmp_scan_mode_random() RETURNS text IMMUTABLE PARALLEL SAFE RETURN 'RANDOM';
COMMENT ON FUNCTION cdc_comparison.cmp_scan_mode_random IS 'a scan_mode';
CREATE FUNCTION cdc_comparison.cmp_scan_mode_cyclic() RETURNS text IMMUTABLE PARALLEL SAFE RETURN 'CYCLIC';
COMMENT ON FUNCTION cdc_comparison.cmp_scan_mode_cyclic IS 'a scan_mode';
CREATE FUNCTION cdc_comparison.cmp_scan_mode_custom() RETURNS text IMMUTABLE PARALLEL SAFE RETURN 'CUSTOM';
COMMENT ON FUNCTION cdc_comparison.cmp_scan_mode_custom IS 'a scan_mode';
CREATE FUNCTION cdc_comparison.cmp_converge_local_wins() RETURNS text IMMUTABLE PARALLEL SAFE RETURN 'LOCAL';
COMMENT ON FUNCTION cdc_comparison.cmp_converge_local_wins IS 'has converge change the remote table';
CREATE FUNCTION cdc_comparison.cmp_converge_remote_wins() RETURNS text IMMUTABLE PARALLEL SAFE RETURN 'REMOTE';
COMMENT ON FUNCTION cdc_comparison.cmp_converge_remote_wins IS 'has converge change the local table';

CREATE FUNCTION cdc_comparison.create_comparison(
    comparison_name text,
    schema_name text,
    object_name text,
    dblink_name text,
    index_schema_name text DEFAULT NULL,
    index_name text DEFAULT NULL,
    remote_schema_name text DEFAULT NULL,
    remote_object_name text DEFAULT NULL,
    comparison_mode text DEFAULT 'OBJECT',
    column_list text DEFAULT '*',
    scan_mode text DEFAULT 'FULL',
    scan_percent numeric DEFAULT NULL,
    null_value text DEFAULT 'ORA$STREAMS$NV',
    local_converge_tag bytea DEFAULT NULL,
    remote_converge_tag bytea DEFAULT NULL,
    max_num_buckets numeric DEFAULT 1000,
    min_rows_in_bucket numeric DEFAULT 10000
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_create_comparison';
COMMENT ON FUNCTION cdc_comparison.create_comparison IS 'defines a comparison of two tables';

CREATE FUNCTION cdc_comparison.compare(
    comparison_name text,
    OUT consistent boolean,
    OUT scan_id numeric,
    min_value text DEFAULT NULL,
    max_value text DEFAULT NULL,
    perform_row_dif boolean DEFAULT false
)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_compare';
COMMENT ON FUNCTION cdc_comparison.compare IS 'compares the two tables';

CREATE FUNCTION cdc_comparison.recheck(
    comparison_name text,
    scan_id numeric,
    perform_row_dif boolean DEFAULT false
) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_recheck';
COMMENT ON FUNCTION cdc_comparison.recheck IS
    'looks again at what a scan has found to differ, and returns whether it no longer does';

CREATE FUNCTION cdc_comparison.converge(
    comparison_name text,
    INOUT scan_id numeric,
    OUT loc_rows_merged numeric,
    OUT rmt_rows_merged numeric,
    OUT loc_rows_deleted numeric,
    OUT rmt_rows_deleted numeric,
    converge_options text DEFAULT 'LOCAL',
    perform_commit boolean DEFAULT true,
    local_converge_tag bytea DEFAULT NULL,
    remote_converge_tag bytea DEFAULT NULL
)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_converge';
COMMENT ON FUNCTION cdc_comparison.converge IS
    'makes the rows that a scan has found to differ what they are in the winner''s table';

CREATE FUNCTION cdc_comparison.purge_comparison(
    comparison_name text,
    scan_id numeric DEFAULT NULL,
    purge_time timestamptz DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_purge_comparison';
COMMENT ON FUNCTION cdc_comparison.purge_comparison IS 'removes a comparison''s scans';

CREATE FUNCTION cdc_comparison.drop_comparison(comparison_name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_drop_comparison';
COMMENT ON FUNCTION cdc_comparison.drop_comparison IS 'drops a comparison, with its scans';
