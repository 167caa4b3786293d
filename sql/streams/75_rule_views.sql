CREATE VIEW cdc_dictionary.dba_rules WITH (security_barrier) AS
SELECT rule_owner, rule_name, definition ->> 'condition' AS rule_condition,
       definition ->> 'action_context' AS rule_action_context, definition ->> 'comment' AS rule_comment
FROM cdc_internal.rule_info;
COMMENT ON VIEW cdc_dictionary.dba_rules IS 'the rules';

CREATE VIEW cdc_internal.rule_set_info WITH (security_barrier) AS
SELECT s.id, cdc_internal.oracle_name(s.owner) AS rule_set_owner, cdc_internal.oracle_name(s.name) AS rule_set_name, s.comment
FROM cdc_internal.rule_set s LEFT JOIN pg_roles r ON r.oid = s.creator
WHERE pg_has_role(r.oid, 'USAGE') OR pg_has_role('pg_monitor', 'USAGE');

CREATE VIEW cdc_dictionary.dba_rule_sets WITH (security_barrier) AS
SELECT rule_set_owner, rule_set_name, comment AS rule_set_comment FROM cdc_internal.rule_set_info;
COMMENT ON VIEW cdc_dictionary.dba_rule_sets IS 'the rule sets';

CREATE VIEW cdc_dictionary.dba_rule_set_rules WITH (security_barrier) AS
SELECT s.rule_set_owner, s.rule_set_name, u.rule_owner, u.rule_name, m.comment AS rule_set_rule_comment
FROM cdc_internal.rule_set_info s JOIN cdc_internal.rule_set_member m ON m.set_id = s.id JOIN cdc_internal.rule_info u ON u.id = m.rule_id;
COMMENT ON VIEW cdc_dictionary.dba_rule_set_rules IS 'the rules in each rule set';

CREATE VIEW cdc_dictionary.dba_streams_rules WITH (security_barrier) AS
SELECT * FROM cdc_internal.client_rule;
COMMENT ON VIEW cdc_dictionary.dba_streams_rules IS 'the rules of each process';

CREATE VIEW cdc_dictionary.dba_streams_schema_rules WITH (security_barrier) AS
SELECT streams_name, streams_type, schema_name, rule_type, include_tagged_lcr, source_database, rule_name, rule_owner, rule_condition
FROM cdc_internal.client_rule WHERE streams_rule_type = 'SCHEMA';
COMMENT ON VIEW cdc_dictionary.dba_streams_schema_rules IS 'the schema rules of each process';

CREATE VIEW cdc_dictionary.dba_streams_global_rules WITH (security_barrier) AS
SELECT streams_name, streams_type, rule_type, include_tagged_lcr, source_database, rule_name, rule_owner, rule_condition
FROM cdc_internal.client_rule WHERE streams_rule_type = 'GLOBAL';
COMMENT ON VIEW cdc_dictionary.dba_streams_global_rules IS 'the global rules of each process';

CREATE VIEW cdc_dictionary.dba_apply_enqueue WITH (security_barrier) AS
SELECT rule_owner, rule_name, cdc_internal.shown_name(definition -> 'destination') AS destination_queue_name
FROM cdc_internal.rule_info WHERE definition ->> 'destination' IS NOT NULL;
COMMENT ON VIEW cdc_dictionary.dba_apply_enqueue IS 'the rules whose messages applies enqueue';

CREATE VIEW cdc_dictionary.dba_apply_execute WITH (security_barrier) AS
SELECT rule_owner, rule_name, 'NO'::text AS execute_event
FROM cdc_internal.rule_info WHERE (definition ->> 'skips_execution')::boolean;
COMMENT ON VIEW cdc_dictionary.dba_apply_execute IS 'the rules whose messages applies do not execute';

CREATE VIEW cdc_dictionary.dba_streams_transformations WITH (security_barrier) AS
SELECT u.rule_owner, u.rule_name, t.transform_type,
       cdc_internal.oracle_name(CASE kind WHEN 'rename_schema' THEN action ->> 'from' ELSE action #>> '{from,schema}' END) AS from_schema_name,
       cdc_internal.oracle_name(CASE kind WHEN 'rename_schema' THEN action ->> 'to' ELSE action #>> '{to,schema}' END) AS to_schema_name,
       cdc_internal.oracle_name(action #>> '{from,name}') AS from_table_name,
       cdc_internal.oracle_name(action #>> '{to,name}') AS to_table_name,
       cdc_internal.oracle_name(action #>> '{table,schema}') AS schema_name,
       cdc_internal.oracle_name(action #>> '{table,name}') AS table_name,
       cdc_internal.oracle_name(CASE kind WHEN 'rename_column' THEN action ->> 'from' END) AS from_column_name,
       cdc_internal.oracle_name(CASE kind WHEN 'rename_column' THEN action ->> 'to' END) AS to_column_name,
       cdc_internal.oracle_name(coalesce(action ->> 'column', kept)) AS column_name,
       action #>> '{value,text}' AS column_value,
       action #>> '{value,type}' AS column_type,
       action ->> 'function' AS column_function,
       CASE action ->> 'side' WHEN 'both' THEN '*' ELSE upper(action ->> 'side') END AS value_type,
       t.user_function_name, t.subsetting_operation, t.dml_condition,
       upper(replace(kind, '_', ' ')) AS declarative_type,
       array_position('{keep_columns,delete_column,rename_column,add_column,rename_table,rename_schema}', kind) - 1 AS precedence,
       t.step_number
FROM cdc_internal.rule_info u
     CROSS JOIN LATERAL (
         SELECT 'DECLARATIVE TRANSFORMATION', one -> 'action', one #>> '{action,type}', (one ->> 'step')::bigint, NULL, NULL, NULL
         -- The planner expects few items of an array, and so does not have the query compiled.
         FROM unnest(ARRAY(SELECT json_array_elements(definition -> 'transformations'))) AS one
         UNION ALL
         SELECT 'CUSTOM TRANSFORMATION', NULL, NULL, NULL, cdc_internal.shown_name(definition #> '{function,name}'), NULL, NULL
         WHERE definition ->> 'function' IS NOT NULL
         UNION ALL
         SELECT 'SUBSET RULE', NULL, NULL, NULL, NULL, definition #>> '{subset,operation}', definition #>> '{subset,condition}'
         WHERE definition ->> 'subset' IS NOT NULL
     ) AS t (transform_type, action, kind, step_number, user_function_name, subsetting_operation, dml_condition)
     LEFT JOIN LATERAL unnest(ARRAY(SELECT json_array_elements_text(action -> 'columns'))) AS kept ON true;
COMMENT ON VIEW cdc_dictionary.dba_streams_transformations IS 'what each rule makes of its messages';
