-- The other schemas stay closed until cdc_streams_auth.grant_admin_privilege opens them to someone.
GRANT USAGE ON SCHEMA cdc_streams, cdc_streams_auth, cdc_streams_messaging, cdc_aq, cdc_flashback TO PUBLIC;
-- The views show only what the caller may see.
GRANT SELECT ON ALL TABLES IN SCHEMA cdc_dictionary, cdc_monitor TO PUBLIC;
-- The installer's default privileges may have taken this away.
GRANT EXECUTE ON ALL ROUTINES IN SCHEMA
    cdc_streams, cdc_streams_adm, cdc_streams_auth, cdc_streams_messaging, cdc_capture_adm, cdc_apply_adm, cdc_rule_adm,
    cdc_propagation_adm, cdc_comparison, cdc_aqadm, cdc_aq, cdc_flashback, cdc_internal
    TO PUBLIC;
