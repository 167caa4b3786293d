CREATE FUNCTION cdc_streams_adm.instantiation_none() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 0;
COMMENT ON FUNCTION cdc_streams_adm.instantiation_none IS 'has a maintain call take the tables as they are';
CREATE FUNCTION cdc_streams_adm.instantiation_table() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 1;
COMMENT ON FUNCTION cdc_streams_adm.instantiation_table IS 'has a maintain call load the tables over the link';
CREATE FUNCTION cdc_streams_adm.instantiation_table_network() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 2;
COMMENT ON FUNCTION cdc_streams_adm.instantiation_table_network IS 'has a maintain call load the tables over the link';
CREATE FUNCTION cdc_streams_adm.instantiation_schema() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 3;
COMMENT ON FUNCTION cdc_streams_adm.instantiation_schema IS 'has a maintain call load the tables over the link';
CREATE FUNCTION cdc_streams_adm.instantiation_schema_network() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 4;
COMMENT ON FUNCTION cdc_streams_adm.instantiation_schema_network IS 'has a maintain call load the tables over the link';
CREATE FUNCTION cdc_streams_adm.instantiation_full() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 5;
COMMENT ON FUNCTION cdc_streams_adm.instantiation_full IS 'has a maintain call load the tables over the link';
CREATE FUNCTION cdc_streams_adm.instantiation_full_network() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 6;
COMMENT ON FUNCTION cdc_streams_adm.instantiation_full_network IS 'has a maintain call load the tables over the link';

CREATE FUNCTION cdc_streams_adm.maintain_tables(
    table_names text,
    source_directory_object text DEFAULT NULL,
    destination_directory_object text DEFAULT NULL,
    source_database text DEFAULT NULL,
    destination_database text DEFAULT NULL,
    perform_actions boolean DEFAULT true,
    script_name text DEFAULT NULL,
    script_directory_object text DEFAULT NULL,
    dump_file_name text DEFAULT NULL,
    capture_name text DEFAULT NULL,
    capture_queue_table text DEFAULT NULL,
    capture_queue_name text DEFAULT NULL,
    capture_queue_user text DEFAULT NULL,
    propagation_name text DEFAULT NULL,
    apply_name text DEFAULT NULL,
    apply_queue_table text DEFAULT NULL,
    apply_queue_name text DEFAULT NULL,
    apply_queue_user text DEFAULT NULL,
    log_file text DEFAULT NULL,
    bi_directional boolean DEFAULT false,
    include_ddl boolean DEFAULT false,
    instantiation numeric DEFAULT 1,
    conflict_resolution text DEFAULT NULL,
    is_hub boolean DEFAULT false
) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_maintain';
COMMENT ON FUNCTION cdc_streams_adm.maintain_tables IS 'replicates tables to another database, or returns the script that does';

CREATE FUNCTION cdc_streams_adm.maintain_schemas(
    schema_names text,
    source_directory_object text DEFAULT NULL,
    destination_directory_object text DEFAULT NULL,
    source_database text DEFAULT NULL,
    destination_database text DEFAULT NULL,
    perform_actions boolean DEFAULT true,
    script_name text DEFAULT NULL,
    script_directory_object text DEFAULT NULL,
    dump_file_name text DEFAULT NULL,
    capture_name text DEFAULT NULL,
    capture_queue_table text DEFAULT NULL,
    capture_queue_name text DEFAULT NULL,
    capture_queue_user text DEFAULT NULL,
    propagation_name text DEFAULT NULL,
    apply_name text DEFAULT NULL,
    apply_queue_table text DEFAULT NULL,
    apply_queue_name text DEFAULT NULL,
    apply_queue_user text DEFAULT NULL,
    log_file text DEFAULT NULL,
    bi_directional boolean DEFAULT false,
    include_ddl boolean DEFAULT false,
    instantiation numeric DEFAULT 3,
    conflict_resolution text DEFAULT NULL,
    is_hub boolean DEFAULT false
) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_maintain';
COMMENT ON FUNCTION cdc_streams_adm.maintain_schemas IS 'replicates schemas to another database, or returns the script that does';

CREATE FUNCTION cdc_streams_adm.maintain_global(
    source_directory_object text DEFAULT NULL,
    destination_directory_object text DEFAULT NULL,
    source_database text DEFAULT NULL,
    destination_database text DEFAULT NULL,
    perform_actions boolean DEFAULT true,
    script_name text DEFAULT NULL,
    script_directory_object text DEFAULT NULL,
    dump_file_name text DEFAULT NULL,
    capture_name text DEFAULT NULL,
    capture_queue_table text DEFAULT NULL,
    capture_queue_name text DEFAULT NULL,
    capture_queue_user text DEFAULT NULL,
    propagation_name text DEFAULT NULL,
    apply_name text DEFAULT NULL,
    apply_queue_table text DEFAULT NULL,
    apply_queue_name text DEFAULT NULL,
    apply_queue_user text DEFAULT NULL,
    log_file text DEFAULT NULL,
    bi_directional boolean DEFAULT false,
    include_ddl boolean DEFAULT false,
    instantiation numeric DEFAULT 5,
    conflict_resolution text DEFAULT NULL,
    is_hub boolean DEFAULT false
) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_maintain';
COMMENT ON FUNCTION cdc_streams_adm.maintain_global IS
    'replicates the whole database to another database, or returns the script that does';

CREATE FUNCTION cdc_streams_adm.remove_streams_configuration(
    other_database text DEFAULT NULL,
    at_destinations boolean DEFAULT true
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_remove_streams_configuration';
COMMENT ON FUNCTION cdc_streams_adm.remove_streams_configuration IS
    'removes the caller''s processes, rules and settings, or those for one other database';

CREATE FUNCTION cdc_streams_adm.set_global_name(global_name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_set_global_name';
COMMENT ON FUNCTION cdc_streams_adm.set_global_name IS 'sets the name by which other databases know this one';

CREATE FUNCTION cdc_streams_adm.action_trace() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 1;
COMMENT ON FUNCTION cdc_streams_adm.action_trace IS 'for set_message_tracking';
CREATE FUNCTION cdc_streams_adm.action_memory() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 2;
COMMENT ON FUNCTION cdc_streams_adm.action_memory IS 'for set_message_tracking';

CREATE FUNCTION cdc_streams_adm.set_message_tracking(
    tracking_label text DEFAULT 'Streams_tracking',
    actions numeric DEFAULT 2
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_set_message_tracking';
COMMENT ON FUNCTION cdc_streams_adm.set_message_tracking IS
    'has this session''s changes tracked under a label, or with NULL no longer';

CREATE FUNCTION cdc_streams_adm.get_message_tracking() RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_get_message_tracking';
COMMENT ON FUNCTION cdc_streams_adm.get_message_tracking IS 'this session''s tracking label';
