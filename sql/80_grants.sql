-- The functions check their caller's rights themselves, and the views show only what the caller may
-- see. cdc_publish stays closed until someone is granted USAGE on it.
GRANT USAGE ON SCHEMA cdc_subscribe, cdc_capture_adm, cdc_dictionary, cdc_monitor, cdc_internal TO PUBLIC;
GRANT SELECT ON ALL TABLES IN SCHEMA cdc_dictionary, cdc_monitor TO PUBLIC;
GRANT SELECT ON cdc_internal.stray_table, cdc_internal.view_info TO PUBLIC;
-- The installer's default privileges may have taken this away.
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA cdc_publish, cdc_subscribe, cdc_capture_adm, cdc_monitor, cdc_internal TO PUBLIC;

