CREATE FUNCTION cdc_capture_adm.create_capture(
    queue_name text,
    capture_name text,
    rule_set_name text DEFAULT NULL,
    start_scn numeric DEFAULT NULL,
    source_database text DEFAULT NULL,
    use_database_link boolean DEFAULT false,
    first_scn numeric DEFAULT NULL,
    logfile_assignment text DEFAULT 'implicit',
    negative_rule_set_name text DEFAULT NULL,
    capture_user text DEFAULT NULL,
    checkpoint_retention_time numeric DEFAULT 60,
    start_time timestamptz DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_create_capture';
COMMENT ON FUNCTION cdc_capture_adm.create_capture IS
    'creates a disabled capture process, which reads the log from now on';

CREATE FUNCTION cdc_capture_adm.create_sync_capture(
    queue_name text,
    capture_name text,
    rule_set_name text,
    capture_user text DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_create_sync_capture';
COMMENT ON FUNCTION cdc_capture_adm.create_sync_capture IS
    'creates a capture that enqueues changes within their own transactions';

CREATE FUNCTION cdc_capture_adm.alter_capture(
    capture_name text,
    rule_set_name text DEFAULT NULL,
    remove_rule_set boolean DEFAULT false,
    start_scn numeric DEFAULT NULL,
    use_database_link boolean DEFAULT NULL,
    first_scn numeric DEFAULT NULL,
    negative_rule_set_name text DEFAULT NULL,
    remove_negative_rule_set boolean DEFAULT false,
    capture_user text DEFAULT NULL,
    checkpoint_retention_time numeric DEFAULT NULL,
    start_time timestamptz DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_alter_capture';
COMMENT ON FUNCTION cdc_capture_adm.alter_capture IS 'changes a capture''s rule sets, user or start';

CREATE FUNCTION cdc_capture_adm.start_capture(capture_name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_start_capture';
COMMENT ON FUNCTION cdc_capture_adm.start_capture IS 'starts a capture process, or resumes one that has stopped';

CREATE FUNCTION cdc_capture_adm.stop_capture(capture_name text, force boolean DEFAULT false) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_stop_capture';
COMMENT ON FUNCTION cdc_capture_adm.stop_capture IS 'stops a capture process; its changes wait';

CREATE FUNCTION cdc_capture_adm.drop_capture(
    capture_name text,
    drop_unused_rule_sets boolean DEFAULT false
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_drop_capture';
COMMENT ON FUNCTION cdc_capture_adm.drop_capture IS 'drops a capture, with its slot';

CREATE FUNCTION cdc_capture_adm.set_parameter(
    capture_name text,
    parameter text,
    value text DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_set_capture_parameter';
COMMENT ON FUNCTION cdc_capture_adm.set_parameter IS 'records one of Oracle''s tuning parameters, which have no effect';

CREATE FUNCTION cdc_capture_adm.include_extra_attribute(
    capture_name text,
    attribute_name text,
    include boolean DEFAULT true
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_include_extra_attribute';
COMMENT ON FUNCTION cdc_capture_adm.include_extra_attribute IS
    'has a capture add an attribute, such as username, to its records';

CREATE FUNCTION cdc_capture_adm.prepare_schema_instantiation(
    schema_name text,
    supplemental_logging text DEFAULT 'keys'
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_prepare_instantiation';
COMMENT ON FUNCTION cdc_capture_adm.prepare_schema_instantiation IS
    'has the caller''s captures read every table that their rules take';

CREATE FUNCTION cdc_capture_adm.prepare_global_instantiation(
    supplemental_logging text DEFAULT 'keys'
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_prepare_instantiation';
COMMENT ON FUNCTION cdc_capture_adm.prepare_global_instantiation IS
    'has the caller''s captures read every table that their rules take';

CREATE FUNCTION cdc_capture_adm.lock_sources(table_names text DEFAULT NULL, schema_names text DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lock_sources';
COMMENT ON FUNCTION cdc_capture_adm.lock_sources IS
    'locks tables as their capture is going to, all at once and without a deadlock';

CREATE FUNCTION cdc_capture_adm.abort_table_instantiation(table_name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_abort_instantiation';
COMMENT ON FUNCTION cdc_capture_adm.abort_table_instantiation IS
    'checks that the caller''s captures no longer read a table';

CREATE FUNCTION cdc_capture_adm.abort_schema_instantiation(schema_name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_abort_instantiation';
COMMENT ON FUNCTION cdc_capture_adm.abort_schema_instantiation IS
    'checks that the caller''s captures no longer read a schema';

CREATE FUNCTION cdc_capture_adm.abort_global_instantiation() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_abort_instantiation';
COMMENT ON FUNCTION cdc_capture_adm.abort_global_instantiation IS
    'checks that the caller''s captures no longer read any table';
