CREATE TYPE cdc_streams."lcr$_row_unit" AS (
    column_name text,
    data cdc_streams.anydata,
    lob_information numeric,
    lob_offset numeric,
    lob_operation_size numeric,
    long_information numeric
);
COMMENT ON TYPE cdc_streams."lcr$_row_unit" IS 'a column''s name and value';

CREATE DOMAIN cdc_streams."lcr$_row_list" AS cdc_streams."lcr$_row_unit"[];
COMMENT ON DOMAIN cdc_streams."lcr$_row_list" IS 'the old or the new values of a row';

CREATE FUNCTION cdc_streams."lcr$_row_unit"(
    column_name text,
    data cdc_streams.anydata,
    lob_information numeric DEFAULT 1,
    lob_offset numeric DEFAULT NULL,
    lob_operation_size numeric DEFAULT NULL,
    long_information numeric DEFAULT 1
) RETURNS cdc_streams."lcr$_row_unit"
    IMMUTABLE PARALLEL SAFE RETURN
        ROW(column_name, data, lob_information, lob_offset, lob_operation_size, long_information)::cdc_streams."lcr$_row_unit";
COMMENT ON FUNCTION cdc_streams."lcr$_row_unit" IS 'makes a column''s name and value into a unit';

CREATE FUNCTION cdc_streams."lcr$_row_list"(
    VARIADIC units cdc_streams."lcr$_row_unit"[] DEFAULT '{}'
) RETURNS cdc_streams."lcr$_row_list"
    IMMUTABLE PARALLEL SAFE RETURN units::cdc_streams."lcr$_row_list";
COMMENT ON FUNCTION cdc_streams."lcr$_row_list" IS 'makes units into a list';

-- The parameters of constructors and setters are named after the fields in src/streams/lcr/fields.rs.

CREATE FUNCTION cdc_streams.construct_row_record(
    source_database_name text,
    command_type text,
    object_owner text,
    object_name text,
    tag bytea DEFAULT NULL,
    transaction_id text DEFAULT NULL,
    scn numeric DEFAULT NULL,
    old_values cdc_streams."lcr$_row_list" DEFAULT NULL,
    new_values cdc_streams."lcr$_row_list" DEFAULT NULL,
    "position" bytea DEFAULT NULL
) RETURNS cdc_streams."lcr$_row_record"
    STABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_construct_row';
COMMENT ON FUNCTION cdc_streams.construct_row_record IS 'Oracle''s LCR$_ROW_RECORD.CONSTRUCT';

CREATE FUNCTION cdc_streams.construct_ddl_record(
    source_database_name text,
    command_type text,
    object_owner text,
    object_name text,
    object_type text,
    ddl_text text,
    logon_user text,
    "current_schema" text,
    base_table_owner text,
    base_table_name text,
    tag bytea DEFAULT NULL,
    transaction_id text DEFAULT NULL,
    scn numeric DEFAULT NULL,
    "position" bytea DEFAULT NULL,
    edition_name text DEFAULT NULL
) RETURNS cdc_streams."lcr$_ddl_record"
    STABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_construct_ddl';
COMMENT ON FUNCTION cdc_streams.construct_ddl_record IS 'Oracle''s LCR$_DDL_RECORD.CONSTRUCT';
