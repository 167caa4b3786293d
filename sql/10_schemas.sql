\echo Use "CREATE EXTENSION pg_cdc" to load this file. \quit

CREATE SCHEMA cdc_publish;
COMMENT ON SCHEMA cdc_publish IS 'Oracle''s DBMS_CDC_PUBLISH; USAGE on it makes a role a publisher';
CREATE SCHEMA cdc_subscribe;
COMMENT ON SCHEMA cdc_subscribe IS 'Oracle''s DBMS_CDC_SUBSCRIBE';
CREATE SCHEMA cdc_capture_adm;
COMMENT ON SCHEMA cdc_capture_adm IS 'Oracle''s DBMS_CAPTURE_ADM, for a database that is another''s source';
CREATE SCHEMA cdc_dictionary;
COMMENT ON SCHEMA cdc_dictionary IS 'Oracle''s dictionary views for change data capture';
CREATE SCHEMA cdc_monitor;
COMMENT ON SCHEMA cdc_monitor IS 'the state of change data capture';
CREATE SCHEMA cdc_internal;
COMMENT ON SCHEMA cdc_internal IS 'pg_cdc''s own catalog; not an interface';

