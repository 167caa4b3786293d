\echo Use "CREATE EXTENSION pg_cdc_streams CASCADE" to load this file. \quit

CREATE SCHEMA cdc_streams;
COMMENT ON SCHEMA cdc_streams IS 'Oracle''s DBMS_STREAMS, ANYDATA and logical change records';
CREATE SCHEMA cdc_streams_adm;
COMMENT ON SCHEMA cdc_streams_adm IS 'Oracle''s DBMS_STREAMS_ADM; USAGE on it makes a role a Streams administrator';
CREATE SCHEMA cdc_streams_auth;
COMMENT ON SCHEMA cdc_streams_auth IS 'Oracle''s DBMS_STREAMS_AUTH';
CREATE SCHEMA cdc_streams_messaging;
COMMENT ON SCHEMA cdc_streams_messaging IS 'Oracle''s DBMS_STREAMS_MESSAGING';
CREATE SCHEMA cdc_apply_adm;
COMMENT ON SCHEMA cdc_apply_adm IS 'Oracle''s DBMS_APPLY_ADM';
CREATE SCHEMA cdc_propagation_adm;
COMMENT ON SCHEMA cdc_propagation_adm IS 'Oracle''s DBMS_PROPAGATION_ADM';
CREATE SCHEMA cdc_comparison;
COMMENT ON SCHEMA cdc_comparison IS 'Oracle''s DBMS_COMPARISON';
CREATE SCHEMA cdc_rule_adm;
COMMENT ON SCHEMA cdc_rule_adm IS 'Oracle''s DBMS_RULE_ADM';
CREATE SCHEMA cdc_aqadm;
COMMENT ON SCHEMA cdc_aqadm IS 'Oracle''s DBMS_AQADM';
CREATE SCHEMA cdc_aq;
COMMENT ON SCHEMA cdc_aq IS 'Oracle''s DBMS_AQ';
CREATE SCHEMA cdc_flashback;
COMMENT ON SCHEMA cdc_flashback IS 'Oracle''s DBMS_FLASHBACK';

