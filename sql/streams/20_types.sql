-- Each is stored as JSON text: see src/change/lcr.rs.

CREATE TYPE cdc_streams.anydata;
CREATE FUNCTION cdc_streams.anydata_in(input cstring) RETURNS cdc_streams.anydata
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_in';
CREATE FUNCTION cdc_streams.anydata_out(cdc_streams.anydata) RETURNS cstring
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE internal AS 'textout';
CREATE TYPE cdc_streams.anydata (INPUT = cdc_streams.anydata_in, OUTPUT = cdc_streams.anydata_out, LIKE = text);
COMMENT ON FUNCTION cdc_streams.anydata_in IS 'I/O';
COMMENT ON FUNCTION cdc_streams.anydata_out IS 'I/O';
COMMENT ON TYPE cdc_streams.anydata IS 'a value of any type, with its type';

CREATE TYPE cdc_streams."lcr$_row_record";
CREATE FUNCTION cdc_streams.row_record_in(input cstring) RETURNS cdc_streams."lcr$_row_record"
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_row_record_in';
CREATE FUNCTION cdc_streams.row_record_out(cdc_streams."lcr$_row_record") RETURNS cstring
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE internal AS 'textout';
CREATE TYPE cdc_streams."lcr$_row_record" (INPUT = cdc_streams.row_record_in, OUTPUT = cdc_streams.row_record_out, LIKE = text);
COMMENT ON FUNCTION cdc_streams.row_record_in IS 'I/O';
COMMENT ON FUNCTION cdc_streams.row_record_out IS 'I/O';
COMMENT ON TYPE cdc_streams."lcr$_row_record" IS 'the change of one row';

CREATE TYPE cdc_streams."lcr$_ddl_record";
CREATE FUNCTION cdc_streams.ddl_record_in(input cstring) RETURNS cdc_streams."lcr$_ddl_record"
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_ddl_record_in';
CREATE FUNCTION cdc_streams.ddl_record_out(cdc_streams."lcr$_ddl_record") RETURNS cstring
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE internal AS 'textout';
CREATE TYPE cdc_streams."lcr$_ddl_record" (INPUT = cdc_streams.ddl_record_in, OUTPUT = cdc_streams.ddl_record_out, LIKE = text);
COMMENT ON FUNCTION cdc_streams.ddl_record_in IS 'I/O';
COMMENT ON FUNCTION cdc_streams.ddl_record_out IS 'I/O';
COMMENT ON TYPE cdc_streams."lcr$_ddl_record" IS 'a DDL statement';
