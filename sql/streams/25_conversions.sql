CREATE FUNCTION cdc_streams.convert_lcr_to_xml(anylcr cdc_streams.anydata) RETURNS xml
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_to_xml';
COMMENT ON FUNCTION cdc_streams.convert_lcr_to_xml(cdc_streams.anydata) IS 'a record as Oracle''s XML';

CREATE FUNCTION cdc_streams.convert_lcr_to_xml(anylcr cdc_streams."lcr$_row_record") RETURNS xml
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_to_xml';
COMMENT ON FUNCTION cdc_streams.convert_lcr_to_xml(cdc_streams."lcr$_row_record") IS 'a record as Oracle''s XML';

CREATE FUNCTION cdc_streams.convert_lcr_to_xml(anylcr cdc_streams."lcr$_ddl_record") RETURNS xml
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_to_xml';
COMMENT ON FUNCTION cdc_streams.convert_lcr_to_xml(cdc_streams."lcr$_ddl_record") IS 'a record as Oracle''s XML';

CREATE FUNCTION cdc_streams.convert_xml_to_lcr(xmldat xml) RETURNS cdc_streams.anydata
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_from_xml';
COMMENT ON FUNCTION cdc_streams.convert_xml_to_lcr IS 'the record that a document describes';

CREATE FUNCTION cdc_streams.convert_lcr_to_jsonb(anylcr cdc_streams.anydata) RETURNS jsonb
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_to_jsonb';
COMMENT ON FUNCTION cdc_streams.convert_lcr_to_jsonb(cdc_streams.anydata) IS 'a record as jsonb';

CREATE FUNCTION cdc_streams.convert_lcr_to_jsonb(anylcr cdc_streams."lcr$_row_record") RETURNS jsonb
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_to_jsonb';
COMMENT ON FUNCTION cdc_streams.convert_lcr_to_jsonb(cdc_streams."lcr$_row_record") IS 'a record as jsonb';

CREATE FUNCTION cdc_streams.convert_lcr_to_jsonb(anylcr cdc_streams."lcr$_ddl_record") RETURNS jsonb
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_to_jsonb';
COMMENT ON FUNCTION cdc_streams.convert_lcr_to_jsonb(cdc_streams."lcr$_ddl_record") IS 'a record as jsonb';

CREATE FUNCTION cdc_streams.convert_jsonb_to_lcr(jsondat jsonb) RETURNS cdc_streams.anydata
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_from_jsonb';
COMMENT ON FUNCTION cdc_streams.convert_jsonb_to_lcr IS 'the record that a document describes';

CREATE FUNCTION cdc_streams.convert_anydata_to_lcr_row(source cdc_streams.anydata) RETURNS cdc_streams."lcr$_row_record"
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_access';
COMMENT ON FUNCTION cdc_streams.convert_anydata_to_lcr_row IS 'the row record in an anydata';

CREATE FUNCTION cdc_streams.convert_anydata_to_lcr_ddl(source cdc_streams.anydata) RETURNS cdc_streams."lcr$_ddl_record"
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_access';
COMMENT ON FUNCTION cdc_streams.convert_anydata_to_lcr_ddl IS 'the DDL record in an anydata';
