CREATE FUNCTION cdc_streams_adm.add_table_rules(
    table_name text,
    streams_type text,
    streams_name text DEFAULT NULL,
    queue_name text DEFAULT 'streams_queue',
    include_dml boolean DEFAULT true,
    include_ddl boolean DEFAULT false,
    include_tagged_lcr boolean DEFAULT false,
    source_database text DEFAULT NULL,
    OUT dml_rule_name text,
    OUT ddl_rule_name text,
    inclusion_rule boolean DEFAULT true,
    and_condition text DEFAULT NULL
)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_add_rules';
COMMENT ON FUNCTION cdc_streams_adm.add_table_rules IS
    'gives a process, which it creates if need be, rules for a table';

CREATE FUNCTION cdc_streams_adm.add_schema_rules(
    schema_name text,
    streams_type text,
    streams_name text DEFAULT NULL,
    queue_name text DEFAULT 'streams_queue',
    include_dml boolean DEFAULT true,
    include_ddl boolean DEFAULT false,
    include_tagged_lcr boolean DEFAULT false,
    source_database text DEFAULT NULL,
    OUT dml_rule_name text,
    OUT ddl_rule_name text,
    inclusion_rule boolean DEFAULT true,
    and_condition text DEFAULT NULL
)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_add_rules';
COMMENT ON FUNCTION cdc_streams_adm.add_schema_rules IS
    'gives a process, which it creates if need be, rules for a schema and its later tables';

CREATE FUNCTION cdc_streams_adm.add_global_rules(
    streams_type text,
    streams_name text DEFAULT NULL,
    queue_name text DEFAULT 'streams_queue',
    include_dml boolean DEFAULT true,
    include_ddl boolean DEFAULT false,
    include_tagged_lcr boolean DEFAULT false,
    source_database text DEFAULT NULL,
    OUT dml_rule_name text,
    OUT ddl_rule_name text,
    inclusion_rule boolean DEFAULT true,
    and_condition text DEFAULT NULL
)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_add_rules';
COMMENT ON FUNCTION cdc_streams_adm.add_global_rules IS
    'gives a process, which it creates if need be, rules for the whole database';

CREATE FUNCTION cdc_streams_adm.add_subset_rules(
    table_name text,
    dml_condition text,
    streams_type text DEFAULT 'apply',
    streams_name text DEFAULT NULL,
    queue_name text DEFAULT 'streams_queue',
    include_tagged_lcr boolean DEFAULT false,
    source_database text DEFAULT NULL,
    OUT insert_rule_name text,
    OUT update_rule_name text,
    OUT delete_rule_name text
)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_add_subset_rules';
COMMENT ON FUNCTION cdc_streams_adm.add_subset_rules IS 'gives a process rules for some of a table''s rows';

CREATE FUNCTION cdc_streams_adm.add_message_rule(
    message_type text,
    rule_condition text,
    streams_type text,
    streams_name text DEFAULT NULL,
    queue_name text DEFAULT 'streams_queue',
    inclusion_rule boolean DEFAULT true,
    OUT rule_name text
)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_add_message_rule';
COMMENT ON FUNCTION cdc_streams_adm.add_message_rule IS
    'gives an apply or a messaging client a rule for users'' messages of a type';

CREATE FUNCTION cdc_streams_adm.remove_rule(
    rule_name text,
    streams_type text,
    streams_name text,
    drop_unused_rule boolean DEFAULT true,
    inclusion_rule boolean DEFAULT true
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_remove_rule';
COMMENT ON FUNCTION cdc_streams_adm.remove_rule IS 'takes a rule, or with NULL all rules, from a process';

CREATE FUNCTION cdc_streams_adm.rename_schema(
    rule_name text,
    from_schema_name text,
    to_schema_name text,
    step_number numeric DEFAULT 0,
    operation text DEFAULT 'ADD'
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_transform_rename_schema';
COMMENT ON FUNCTION cdc_streams_adm.rename_schema IS 'has a rule give row records another schema';

CREATE FUNCTION cdc_streams_adm.rename_table(
    rule_name text,
    from_table_name text,
    to_table_name text,
    step_number numeric DEFAULT 0,
    operation text DEFAULT 'ADD'
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_transform_rename_table';
COMMENT ON FUNCTION cdc_streams_adm.rename_table IS 'has a rule give row records another table';

CREATE FUNCTION cdc_streams_adm.rename_column(
    rule_name text,
    table_name text,
    from_column_name text,
    to_column_name text,
    value_type text DEFAULT '*',
    step_number numeric DEFAULT 0,
    operation text DEFAULT 'ADD'
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_transform_rename_column';
COMMENT ON FUNCTION cdc_streams_adm.rename_column IS 'has a rule rename a column in row records';

CREATE FUNCTION cdc_streams_adm.delete_column(
    rule_name text,
    table_name text,
    column_name text,
    value_type text DEFAULT '*',
    step_number numeric DEFAULT 0,
    operation text DEFAULT 'ADD'
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_transform_delete_column';
COMMENT ON FUNCTION cdc_streams_adm.delete_column IS 'has a rule take a column out of row records';

CREATE FUNCTION cdc_streams_adm.keep_columns(
    rule_name text,
    table_name text,
    column_list text,
    value_type text DEFAULT '*',
    step_number numeric DEFAULT 0,
    operation text DEFAULT 'ADD'
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_transform_keep_columns';
COMMENT ON FUNCTION cdc_streams_adm.keep_columns(text, text, text, text, numeric, text) IS
    'has a rule take all other columns out of row records';

CREATE FUNCTION cdc_streams_adm.keep_columns(
    rule_name text,
    table_name text,
    column_table text[],
    value_type text DEFAULT '*',
    step_number numeric DEFAULT 0,
    operation text DEFAULT 'ADD'
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_transform_keep_columns';
COMMENT ON FUNCTION cdc_streams_adm.keep_columns(text, text, text[], text, numeric, text) IS
    'has a rule take all other columns out of row records';

CREATE FUNCTION cdc_streams_adm.add_column(
    rule_name text,
    table_name text,
    column_name text,
    column_value cdc_streams.anydata,
    value_type text DEFAULT 'NEW',
    step_number numeric DEFAULT 0,
    operation text DEFAULT 'ADD'
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_transform_add_column';
COMMENT ON FUNCTION cdc_streams_adm.add_column(text, text, text, cdc_streams.anydata, text, numeric, text) IS
    'has a rule add a constant to row records';

CREATE FUNCTION cdc_streams_adm.add_column(
    rule_name text,
    table_name text,
    column_name text,
    column_function text,
    value_type text DEFAULT 'NEW',
    step_number numeric DEFAULT 0,
    operation text DEFAULT 'ADD'
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_transform_add_column';
COMMENT ON FUNCTION cdc_streams_adm.add_column(text, text, text, text, text, numeric, text) IS
    'has a rule add a function''s result to row records';

CREATE FUNCTION cdc_streams_adm.set_rule_transform_function(
    rule_name text,
    transform_function text
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_set_rule_transform_function';
COMMENT ON FUNCTION cdc_streams_adm.set_rule_transform_function IS 'has a rule put its messages through a function';
