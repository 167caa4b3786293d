CREATE FUNCTION cdc_propagation_adm.create_propagation(
    propagation_name text,
    source_queue text,
    destination_queue text,
    destination_dblink text DEFAULT NULL,
    rule_set_name text DEFAULT NULL,
    negative_rule_set_name text DEFAULT NULL,
    queue_to_queue boolean DEFAULT NULL,
    original_propagation_name text DEFAULT NULL,
    auto_merge_threshold numeric DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_create_propagation';
COMMENT ON FUNCTION cdc_propagation_adm.create_propagation IS 'creates and starts a propagation from one queue to another';

CREATE FUNCTION cdc_propagation_adm.alter_propagation(
    propagation_name text,
    rule_set_name text DEFAULT NULL,
    remove_rule_set boolean DEFAULT false,
    negative_rule_set_name text DEFAULT NULL,
    remove_negative_rule_set boolean DEFAULT false,
    destination_dblink text DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_alter_propagation';
COMMENT ON FUNCTION cdc_propagation_adm.alter_propagation IS 'changes a propagation''s rule sets, or the way to its destination';

CREATE FUNCTION cdc_propagation_adm.start_propagation(propagation_name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_start_propagation';
COMMENT ON FUNCTION cdc_propagation_adm.start_propagation IS 'starts a propagation that has been stopped';

CREATE FUNCTION cdc_propagation_adm.stop_propagation(propagation_name text, force boolean DEFAULT false) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_stop_propagation';
COMMENT ON FUNCTION cdc_propagation_adm.stop_propagation IS 'stops a propagation; its messages wait';

CREATE FUNCTION cdc_propagation_adm.drop_propagation(
    propagation_name text,
    drop_unused_rule_sets boolean DEFAULT false
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_drop_propagation';
COMMENT ON FUNCTION cdc_propagation_adm.drop_propagation IS 'drops a propagation, with what it has yet to send';

CREATE FUNCTION cdc_propagation_adm.instantiate(
    propagation_name text,
    table_names text DEFAULT NULL,
    schema_names text DEFAULT NULL,
    load boolean DEFAULT true,
    first_script text DEFAULT NULL,
    last_script text DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_instantiate';
COMMENT ON FUNCTION cdc_propagation_adm.instantiate IS
    'has a propagation create and load tables at its destination, and set their instantiation SCNs';

CREATE FUNCTION cdc_propagation_adm.wait_for_destination(
    propagation_name text,
    timeout interval DEFAULT '1 min'
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_wait_for_destination';
COMMENT ON FUNCTION cdc_propagation_adm.wait_for_destination IS
    'returns once the destination has applied all that committed before the call';

CREATE FUNCTION cdc_propagation_adm.synchronize_sequences(propagation_name text) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_synchronize_sequences';
COMMENT ON FUNCTION cdc_propagation_adm.synchronize_sequences IS
    'brings the destination''s sequences up to this database''s, and returns how many have moved';

CREATE FUNCTION cdc_aqadm.schedule_propagation(
    queue_name text,
    destination text DEFAULT NULL,
    start_time timestamptz DEFAULT NULL,
    duration numeric DEFAULT NULL,
    next_time text DEFAULT NULL,
    latency numeric DEFAULT NULL,
    destination_queue text DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_schedule_propagation';
COMMENT ON FUNCTION cdc_aqadm.schedule_propagation IS 'creates a propagation for all of a queue''s messages';

CREATE FUNCTION cdc_aqadm.unschedule_propagation(
    queue_name text,
    destination text DEFAULT NULL,
    destination_queue text DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_unschedule_propagation';
COMMENT ON FUNCTION cdc_aqadm.unschedule_propagation IS 'drops the propagation from one queue to another';

CREATE FUNCTION cdc_streams_adm.add_table_propagation_rules(
    table_name text,
    streams_name text DEFAULT NULL,
    source_queue_name text DEFAULT NULL,
    destination_queue_name text DEFAULT NULL,
    include_dml boolean DEFAULT true,
    include_ddl boolean DEFAULT false,
    include_tagged_lcr boolean DEFAULT false,
    source_database text DEFAULT NULL,
    OUT dml_rule_name text,
    OUT ddl_rule_name text,
    inclusion_rule boolean DEFAULT true,
    and_condition text DEFAULT NULL,
    queue_to_queue boolean DEFAULT NULL
)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_add_rules';
COMMENT ON FUNCTION cdc_streams_adm.add_table_propagation_rules IS
    'gives a propagation, which it creates if need be, rules for a table';

CREATE FUNCTION cdc_streams_adm.add_schema_propagation_rules(
    schema_name text,
    streams_name text DEFAULT NULL,
    source_queue_name text DEFAULT NULL,
    destination_queue_name text DEFAULT NULL,
    include_dml boolean DEFAULT true,
    include_ddl boolean DEFAULT false,
    include_tagged_lcr boolean DEFAULT false,
    source_database text DEFAULT NULL,
    OUT dml_rule_name text,
    OUT ddl_rule_name text,
    inclusion_rule boolean DEFAULT true,
    and_condition text DEFAULT NULL,
    queue_to_queue boolean DEFAULT NULL
)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_add_rules';
COMMENT ON FUNCTION cdc_streams_adm.add_schema_propagation_rules IS
    'gives a propagation, which it creates if need be, rules for a schema';

CREATE FUNCTION cdc_streams_adm.add_global_propagation_rules(
    streams_name text DEFAULT NULL,
    source_queue_name text DEFAULT NULL,
    destination_queue_name text DEFAULT NULL,
    include_dml boolean DEFAULT true,
    include_ddl boolean DEFAULT false,
    include_tagged_lcr boolean DEFAULT false,
    source_database text DEFAULT NULL,
    OUT dml_rule_name text,
    OUT ddl_rule_name text,
    inclusion_rule boolean DEFAULT true,
    and_condition text DEFAULT NULL,
    queue_to_queue boolean DEFAULT NULL
)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_add_rules';
COMMENT ON FUNCTION cdc_streams_adm.add_global_propagation_rules IS
    'gives a propagation, which it creates if need be, rules for the whole database';

CREATE FUNCTION cdc_streams_adm.add_subset_propagation_rules(
    table_name text,
    dml_condition text,
    streams_name text DEFAULT NULL,
    source_queue_name text DEFAULT NULL,
    destination_queue_name text DEFAULT NULL,
    include_tagged_lcr boolean DEFAULT false,
    source_database text DEFAULT NULL,
    OUT insert_rule_name text,
    OUT update_rule_name text,
    OUT delete_rule_name text,
    queue_to_queue boolean DEFAULT NULL
)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_add_subset_rules';
COMMENT ON FUNCTION cdc_streams_adm.add_subset_propagation_rules IS 'gives a propagation rules for some of a table''s rows';

CREATE FUNCTION cdc_streams_adm.add_message_propagation_rule(
    message_type text,
    rule_condition text,
    streams_name text DEFAULT NULL,
    source_queue_name text DEFAULT NULL,
    destination_queue_name text DEFAULT NULL,
    inclusion_rule boolean DEFAULT true,
    OUT rule_name text,
    queue_to_queue boolean DEFAULT NULL
)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_add_message_rule';
COMMENT ON FUNCTION cdc_streams_adm.add_message_propagation_rule IS 'gives a propagation a rule for users'' messages of a type';

CREATE FUNCTION cdc_internal.receive(request text, data bytea) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_receive';
COMMENT ON FUNCTION cdc_internal.receive IS 'what a propagation calls at its destination';
