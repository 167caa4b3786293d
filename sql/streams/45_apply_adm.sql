CREATE FUNCTION cdc_apply_adm.create_apply(
    queue_name text,
    apply_name text,
    rule_set_name text DEFAULT NULL,
    message_handler text DEFAULT NULL,
    ddl_handler text DEFAULT NULL,
    apply_user text DEFAULT NULL,
    apply_database_link text DEFAULT NULL,
    apply_tag bytea DEFAULT '\x00',
    apply_captured boolean DEFAULT false,
    precommit_handler text DEFAULT NULL,
    negative_rule_set_name text DEFAULT NULL,
    source_database text DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_create_apply';
COMMENT ON FUNCTION cdc_apply_adm.create_apply IS
    'creates a disabled apply process, for captured records or for enqueued messages';

CREATE FUNCTION cdc_apply_adm.alter_apply(
    apply_name text,
    rule_set_name text DEFAULT NULL,
    remove_rule_set boolean DEFAULT false,
    message_handler text DEFAULT NULL,
    remove_message_handler boolean DEFAULT false,
    ddl_handler text DEFAULT NULL,
    remove_ddl_handler boolean DEFAULT false,
    apply_user text DEFAULT NULL,
    apply_tag bytea DEFAULT NULL,
    remove_apply_tag boolean DEFAULT false,
    precommit_handler text DEFAULT NULL,
    remove_precommit_handler boolean DEFAULT false,
    negative_rule_set_name text DEFAULT NULL,
    remove_negative_rule_set boolean DEFAULT false
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_alter_apply';
COMMENT ON FUNCTION cdc_apply_adm.alter_apply IS 'changes an apply''s rule sets, handlers, user or tag';

CREATE FUNCTION cdc_apply_adm.start_apply(apply_name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_start_apply';
COMMENT ON FUNCTION cdc_apply_adm.start_apply IS 'starts an apply process, or resumes one that has stopped';

CREATE FUNCTION cdc_apply_adm.stop_apply(apply_name text, force boolean DEFAULT false) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_stop_apply';
COMMENT ON FUNCTION cdc_apply_adm.stop_apply IS 'stops an apply process; its messages wait';

CREATE FUNCTION cdc_apply_adm.drop_apply(
    apply_name text,
    drop_unused_rule_sets boolean DEFAULT false
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_drop_apply';
COMMENT ON FUNCTION cdc_apply_adm.drop_apply IS 'drops an apply process, with what it has yet to apply';

CREATE FUNCTION cdc_apply_adm.set_parameter(
    apply_name text,
    parameter text,
    value text DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_set_apply_parameter';
COMMENT ON FUNCTION cdc_apply_adm.set_parameter IS 'sets a parameter of an apply, such as disable_on_error';

CREATE FUNCTION cdc_apply_adm.wait_for_apply(apply_name text, timeout interval DEFAULT '1 min') RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_wait_for_apply';
COMMENT ON FUNCTION cdc_apply_adm.wait_for_apply IS
    'returns once all that committed before the call is applied or in the error queue';

CREATE FUNCTION cdc_apply_adm.set_table_instantiation_scn(
    source_object_name text,
    source_database_name text,
    instantiation_scn numeric,
    apply_database_link text DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_set_instantiation_scn';
COMMENT ON FUNCTION cdc_apply_adm.set_table_instantiation_scn IS 'has applies skip a table''s changes up to an SCN';

CREATE FUNCTION cdc_apply_adm.set_schema_instantiation_scn(
    source_schema_name text,
    source_database_name text,
    instantiation_scn numeric,
    apply_database_link text DEFAULT NULL,
    recursive boolean DEFAULT false
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_set_instantiation_scn';
COMMENT ON FUNCTION cdc_apply_adm.set_schema_instantiation_scn IS 'has applies skip a schema''s changes up to an SCN';

CREATE FUNCTION cdc_apply_adm.set_global_instantiation_scn(
    source_database_name text,
    instantiation_scn numeric,
    apply_database_link text DEFAULT NULL,
    recursive boolean DEFAULT false
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_set_instantiation_scn';
COMMENT ON FUNCTION cdc_apply_adm.set_global_instantiation_scn IS 'has applies skip a database''s changes up to an SCN';

CREATE FUNCTION cdc_apply_adm.set_dml_handler(
    object_name text,
    object_type text,
    operation_name text,
    error_handler boolean DEFAULT false,
    user_procedure text DEFAULT NULL,
    apply_database_link text DEFAULT NULL,
    apply_name text DEFAULT NULL,
    assemble_lobs boolean DEFAULT true
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_set_dml_handler';
COMMENT ON FUNCTION cdc_apply_adm.set_dml_handler IS
    'has a procedure deal with a table''s records, or with their errors';

CREATE FUNCTION cdc_apply_adm.set_key_columns(
    object_name text,
    column_list text,
    apply_database_link text DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_set_key_columns';
COMMENT ON FUNCTION cdc_apply_adm.set_key_columns(text, text, text) IS
    'names the columns by which applies find a table''s rows';

CREATE FUNCTION cdc_apply_adm.set_key_columns(
    object_name text,
    column_table text[],
    apply_database_link text DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_set_key_columns';
COMMENT ON FUNCTION cdc_apply_adm.set_key_columns(text, text[], text) IS
    'names the columns by which applies find a table''s rows';

CREATE FUNCTION cdc_apply_adm.compare_old_values(
    object_name text,
    column_list text,
    operation text DEFAULT 'UPDATE',
    compare boolean DEFAULT true,
    apply_database_link text DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_compare_old_values';
COMMENT ON FUNCTION cdc_apply_adm.compare_old_values(text, text, text, boolean, text) IS
    'chooses whether columns count in finding conflicts';

CREATE FUNCTION cdc_apply_adm.compare_old_values(
    object_name text,
    column_table text[],
    operation text DEFAULT 'UPDATE',
    compare boolean DEFAULT true,
    apply_database_link text DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_compare_old_values';
COMMENT ON FUNCTION cdc_apply_adm.compare_old_values(text, text[], text, boolean, text) IS
    'chooses whether columns count in finding conflicts';

CREATE FUNCTION cdc_apply_adm.set_enqueue_destination(
    rule_name text,
    destination_queue_name text
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_set_enqueue_destination';
COMMENT ON FUNCTION cdc_apply_adm.set_enqueue_destination IS 'has applies enqueue the messages that a rule passes';

CREATE FUNCTION cdc_apply_adm.set_execute(rule_name text, execute boolean) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_set_execute';
COMMENT ON FUNCTION cdc_apply_adm.set_execute IS 'chooses whether applies execute the messages that a rule passes';

CREATE FUNCTION cdc_apply_adm.execute_error(
    local_transaction_id text,
    execute_as_user boolean DEFAULT false,
    user_procedure text DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_execute_error';
COMMENT ON FUNCTION cdc_apply_adm.execute_error IS
    'applies a transaction from the error queue, which a procedure may mend';

CREATE FUNCTION cdc_apply_adm.execute_all_errors(
    apply_name text DEFAULT NULL,
    execute_as_user boolean DEFAULT false
) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_execute_all_errors';
COMMENT ON FUNCTION cdc_apply_adm.execute_all_errors IS
    'applies the error queue in order, and returns how many transactions have failed again';

CREATE FUNCTION cdc_apply_adm.delete_error(local_transaction_id text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_delete_error';
COMMENT ON FUNCTION cdc_apply_adm.delete_error IS 'removes a transaction from the error queue';

CREATE FUNCTION cdc_apply_adm.delete_all_errors(apply_name text DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_delete_all_errors';
COMMENT ON FUNCTION cdc_apply_adm.delete_all_errors IS 'empties the error queue';

CREATE FUNCTION cdc_apply_adm.get_error_message(
    message_number numeric,
    local_transaction_id text
) RETURNS cdc_streams.anydata
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_get_error_message';
COMMENT ON FUNCTION cdc_apply_adm.get_error_message IS 'a message of a transaction in the error queue';

CREATE FUNCTION cdc_apply_adm.get_error_directives(
    message_number numeric,
    local_transaction_id text,
    OUT destination_queue_name text,
    OUT execute boolean
)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_get_error_directives';
COMMENT ON FUNCTION cdc_apply_adm.get_error_directives IS 'what its rule directs for a message in the error queue';
