-- What the current role may see of Streams. It is here because some of Oracle's views, and the health
-- check, show both change sets and processes.

CREATE FUNCTION cdc_internal.shown_name(name json) RETURNS text IMMUTABLE
    RETURN cdc_internal.oracle_name(name ->> 'schema') || '.' || cdc_internal.oracle_name(name ->> 'name');

CREATE VIEW cdc_internal.process_info WITH (security_barrier) AS
SELECT s.*, p.kind, p.queue_id, p.rule_set, p.negative_rule_set, p.settings,
       EXISTS (SELECT FROM pg_roles WHERE oid = s.publisher AND pg_has_role(oid, 'USAGE')) AS is_own,
       cdc_internal.oracle_name(s.name) AS shown_name,
       cdc_internal.oracle_name(s.publisher_name) AS shown_user,
       cdc_internal.oracle_name(p.settings #>> '{queue,name}') AS queue_name,
       cdc_internal.oracle_name(p.settings #>> '{queue,schema}') AS queue_owner,
       cdc_internal.oracle_name(positive.name) AS rule_set_name,
       cdc_internal.oracle_name(positive.owner) AS rule_set_owner,
       cdc_internal.oracle_name(negative.name) AS negative_rule_set_name,
       cdc_internal.oracle_name(negative.owner) AS negative_rule_set_owner,
       CASE WHEN s.state = 'stopped' THEN 'ABORTED' WHEN s.is_enabled THEN 'ENABLED' ELSE 'DISABLED' END AS status,
       (SELECT substring(detail FROM '^ORA-(\d+)')::integer FROM cdc_internal.problem WHERE set_id = s.id) AS error_number
FROM cdc_internal.process p JOIN cdc_internal.set_info s ON s.id = p.set_id
     LEFT JOIN cdc_internal.rule_set positive ON positive.id = p.rule_set
     LEFT JOIN cdc_internal.rule_set negative ON negative.id = p.negative_rule_set;

CREATE VIEW cdc_internal.error_info WITH (security_barrier) AS
SELECT p.name, p.shown_name, p.queue_name, p.queue_owner,
       concat_ws('.', t.id >> 32, t.id >> 16 & 65535, t.id & 65535) AS local_transaction_id,
       t.source_database, t.source_id, t.commit_scn, t.failed, t.message_number, t.message_count,
       t.error_number, t.sqlstate, t.message,
       -- A detail can quote a row.
       CASE WHEN p.is_own THEN t.detail END AS detail
FROM cdc_internal.stored_transaction t JOIN cdc_internal.process_info p ON p.id = t.process_id;

CREATE VIEW cdc_internal.backlog AS
SELECT process_id, sum(transactions - done) FILTER (WHERE part = 0 OR is_mail) AS transactions, sum(octet_length(data)) AS bytes,
       min(coalesce(first_time, created)) AS since, min(first_scn) AS first_scn
FROM cdc_internal.parcel GROUP BY process_id;

CREATE VIEW cdc_internal.rule_info WITH (security_barrier) AS
SELECT u.id, u.definition, cdc_internal.oracle_name(u.owner) AS rule_owner, cdc_internal.oracle_name(u.name) AS rule_name
FROM cdc_internal.rule u LEFT JOIN pg_roles r ON r.oid = u.creator
WHERE pg_has_role(r.oid, 'USAGE') OR pg_has_role('pg_monitor', 'USAGE');

CREATE VIEW cdc_internal.client_rule WITH (security_barrier) AS
SELECT upper(p.kind) AS streams_type,
       p.shown_name AS streams_name,
       sets.owner AS rule_set_owner,
       sets.name AS rule_set_name,
       u.rule_owner,
       u.rule_name,
       u.definition ->> 'condition' AS rule_condition,
       sets.type AS rule_set_type,
       CASE WHEN purpose.table IS NOT NULL THEN 'TABLE' WHEN purpose.schema IS NOT NULL THEN 'SCHEMA'
            WHEN purpose.is_ddl IS NOT NULL THEN 'GLOBAL' END AS streams_rule_type,
       cdc_internal.oracle_name(purpose.schema) AS schema_name,
       cdc_internal.oracle_name(purpose.table) AS object_name,
       u.definition #>> '{subset,operation}' AS subsetting_operation,
       u.definition #>> '{subset,condition}' AS dml_condition,
       CASE WHEN purpose.includes_tagged THEN 'YES' WHEN NOT purpose.includes_tagged THEN 'NO' END AS include_tagged_lcr,
       cdc_internal.oracle_name(purpose.source_database) AS source_database,
       CASE WHEN purpose.is_ddl THEN 'DDL' WHEN NOT purpose.is_ddl THEN 'DML' END AS rule_type,
       purpose.original_condition AS original_rule_condition,
       CASE WHEN purpose.original_condition = u.definition ->> 'condition' THEN 'YES'
            WHEN purpose.original_condition IS NOT NULL THEN 'NO' END AS same_rule_condition
FROM cdc_internal.process_info p
     CROSS JOIN LATERAL (VALUES ('POSITIVE', p.rule_set, p.rule_set_owner, p.rule_set_name),
                                ('NEGATIVE', p.negative_rule_set, p.negative_rule_set_owner, p.negative_rule_set_name))
         AS sets (type, id, owner, name)
     JOIN cdc_internal.rule_set_member m ON m.set_id = sets.id
     JOIN cdc_internal.rule_info u ON u.id = m.rule_id,
     json_to_record((u.definition ->> 'purpose')::json)
         AS purpose (schema text, "table" text, is_ddl boolean, includes_tagged boolean, source_database text, original_condition text);
