CREATE VIEW cdc_monitor.change_sets WITH (security_barrier) AS
SELECT s.name AS set_name,
       s.state,
       s.publisher_name AS publisher,
       s.retention,
       s.slot_name,
       slot.active_pid AS worker_pid,
       s.delivered_lsn,
       (greatest(wal.head, s.delivered_lsn) - s.delivered_lsn)::bigint AS lag_bytes,
       (wal.head - slot.restart_lsn)::bigint AS wal_held_bytes,
       nullif(s.last_cscn, 0) AS last_cscn,
       s.last_commit_time,
       s.error_message AS last_error,
       s.error_detail,
       s.sqlstate AS error_sqlstate,
       s.error_time,
       s.remedy
FROM cdc_internal.set_info s
     LEFT JOIN pg_replication_slots slot ON slot.slot_name = s.slot_name,
     (SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_lsn() END) AS wal (head);
COMMENT ON VIEW cdc_monitor.change_sets IS 'each change set''s state and lag, and what is wrong with it';

CREATE VIEW cdc_monitor.markers WITH (security_barrier) AS
SELECT t.set_name, t.relation AS change_table, m.cscn, m.operation, m.cause
FROM cdc_internal.marker m JOIN cdc_internal.table_info t ON t.id = m.table_id;
COMMENT ON VIEW cdc_monitor.markers IS 'the T and X rows in the change tables, with their causes';

CREATE VIEW cdc_monitor.ddl_history WITH (security_barrier) AS
SELECT t.set_name, t.relation AS change_table, t.source_schema, t.source_name AS source_table,
       h.cscn, h.rsid, h.commit_time, h.username, cdc_publish.get_ddloper(h.operation) AS operation, h.statement
FROM cdc_internal.ddl_history h JOIN cdc_internal.table_info t ON t.id = h.table_id;
COMMENT ON VIEW cdc_monitor.ddl_history IS 'the DDL on each change table''s source';

