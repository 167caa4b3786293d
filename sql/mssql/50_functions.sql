CREATE FUNCTION sys.fn_cdc_get_min_lsn(capture_instance text) RETURNS bytea
    STABLE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_get_min_lsn';
COMMENT ON FUNCTION sys.fn_cdc_get_min_lsn IS
    'the low end of a capture instance, or zero if the caller cannot read it';

CREATE FUNCTION sys.fn_cdc_get_max_lsn() RETURNS bytea
    STABLE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_get_max_lsn';
COMMENT ON FUNCTION sys.fn_cdc_get_max_lsn IS
    'the high end of all capture instances';

CREATE FUNCTION sys.fn_cdc_increment_lsn(lsn_value bytea) RETURNS bytea
    IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_increment_lsn';
COMMENT ON FUNCTION sys.fn_cdc_increment_lsn IS
    'the next LSN';

CREATE FUNCTION sys.fn_cdc_decrement_lsn(lsn_value bytea) RETURNS bytea
    IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_decrement_lsn';
COMMENT ON FUNCTION sys.fn_cdc_decrement_lsn IS
    'the previous LSN';

CREATE FUNCTION sys.fn_cdc_map_lsn_to_time(lsn_value bytea) RETURNS timestamptz
    STABLE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_map_lsn_to_time';
COMMENT ON FUNCTION sys.fn_cdc_map_lsn_to_time IS
    'when the transaction with this LSN committed';

CREATE FUNCTION sys.fn_cdc_map_time_to_lsn(relational_operator text, tracking_time timestamptz) RETURNS bytea
    STABLE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_map_time_to_lsn';
COMMENT ON FUNCTION sys.fn_cdc_map_time_to_lsn IS
    'the LSN of the nearest transaction before or after a time';

CREATE FUNCTION sys.fn_cdc_get_column_ordinal(capture_instance text, column_name text) RETURNS integer
    STABLE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_get_column_ordinal';
COMMENT ON FUNCTION sys.fn_cdc_get_column_ordinal IS
    'a captured column''s position in update masks';

CREATE FUNCTION sys.fn_cdc_is_bit_set("position" integer, update_mask bytea) RETURNS integer
    IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_is_bit_set';
COMMENT ON FUNCTION sys.fn_cdc_is_bit_set IS
    '1 if an update mask has the bit';

CREATE FUNCTION sys.fn_cdc_has_column_changed(capture_instance text, column_name text, update_mask bytea) RETURNS integer
    STABLE PARALLEL RESTRICTED RETURN sys.fn_cdc_is_bit_set(sys.fn_cdc_get_column_ordinal(capture_instance, column_name), update_mask);
COMMENT ON FUNCTION sys.fn_cdc_has_column_changed IS
    '1 if an update mask has the column''s bit';

