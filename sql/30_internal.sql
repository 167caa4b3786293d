-- Subscriber views read their window through these.
CREATE FUNCTION cdc_internal.window_low(handle integer, table_id integer) RETURNS bigint
    STABLE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_window_low';
CREATE FUNCTION cdc_internal.window_high(handle integer) RETURNS bigint
    STABLE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_window_high';

-- Net changes: see src/store/net.rs.
CREATE FUNCTION cdc_internal.net_plan_step(internal, character, bigint, bigint, text, VARIADIC "any") RETURNS internal
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_net_plan_step';
CREATE FUNCTION cdc_internal.net_plan_finish(internal) RETURNS bytea
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_net_plan_finish';
CREATE AGGREGATE cdc_internal.net_plan(operation character, rsid bigint, cscn bigint, image text, VARIADIC key "any") (
    SFUNC = cdc_internal.net_plan_step, STYPE = internal, FINALFUNC = cdc_internal.net_plan_finish, FINALFUNC_MODIFY = READ_WRITE);
CREATE FUNCTION cdc_internal.net_operation(plan bytea, operation character, rsid bigint) RETURNS character
    IMMUTABLE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_net_operation';
CREATE FUNCTION cdc_internal.has_deferrable_key(table_id integer) RETURNS boolean
    STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_has_deferrable_key';
CREATE FUNCTION cdc_internal.refuse_former_key(cscn bigint) RETURNS boolean
    STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_refuse_former_key';

-- The triggers on source tables.
CREATE FUNCTION cdc_internal.on_trigger() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_on_trigger';
CREATE FUNCTION cdc_internal.capture_row(source oid, old_row record, new_row record) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_capture_row';
CREATE FUNCTION cdc_internal.capture_truncations() RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_capture_truncations';

CREATE FUNCTION cdc_internal.on_ddl() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_on_ddl';

-- What a staging database calls on its source.
CREATE FUNCTION cdc_internal.claim_reservation(first_scn bigint, claimant text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_claim_reservation';
CREATE FUNCTION cdc_internal.serve(source oid, publication text, needs_notes boolean) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_serve';
CREATE FUNCTION cdc_internal.message_token() RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_message_token';

-- What the views need. Those that are STABLE run only where their column is asked for.
CREATE FUNCTION cdc_internal.worker_status(set_id integer) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_worker_status';
CREATE FUNCTION cdc_internal.table_size(table_id integer) RETURNS bigint
    STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_table_size';
CREATE FUNCTION cdc_internal.backlog_rows(subscription text) RETURNS bigint
    STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_backlog_rows';
CREATE FUNCTION cdc_internal.backlog_start(subscription text) RETURNS timestamptz
    STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_backlog_start';
CREATE FUNCTION cdc_internal.queue_backlogs() RETURNS text
    STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_queue_backlogs';
CREATE FUNCTION cdc_internal.oracle_name(name text) RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_oracle_name';
CREATE FUNCTION cdc_internal.rows_loaded(change_table regclass) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_rows_loaded';

-- The values are explained in src/catalog/home.rs.
CREATE VIEW cdc_internal.origin AS
SELECT CASE WHEN EXISTS (SELECT FROM cdc_internal.home h, pg_control_system() c, pg_database d
                         WHERE (h.cluster, h.database, d.datname) = (c.system_identifier, d.oid, current_database())) THEN 'here'
            WHEN EXISTS (SELECT FROM cdc_internal.home) THEN 'copied'
            WHEN EXISTS (SELECT FROM cdc_internal.change_set WHERE publisher IS NOT NULL)
              OR EXISTS (SELECT FROM cdc_internal.change_table) OR EXISTS (SELECT FROM cdc_internal.subscription)
              OR EXISTS (SELECT FROM cdc_internal.rule) OR EXISTS (SELECT FROM cdc_internal.rule_set)
              OR EXISTS (SELECT FROM cdc_internal.comparison)
              OR EXISTS (SELECT FROM cdc_internal.apply_setting) OR EXISTS (SELECT FROM cdc_internal.source) THEN 'restored'
            ELSE 'unused' END AS origin;

CREATE VIEW cdc_internal.global_name AS
SELECT coalesce(max(name), current_database()) COLLATE "default" AS name FROM cdc_internal.given_name;

-- The change tables and the Streams captures that read each source of this database.
CREATE VIEW cdc_internal.reader AS
SELECT r.source, r.set_id, r.table_id, r.has_statement_attributes, s.is_synchronous OR r.is_synchronous AS is_synchronous, s.vendor,
       coalesce(s.interruption IN ('suspension', 'resumption'), false) AS is_suspended
FROM (SELECT source, set_id, id AS table_id, false AS has_statement_attributes, false AS is_synchronous
      FROM cdc_internal.change_table WHERE source IS NOT NULL AND NOT is_source_dropped
      UNION ALL
      SELECT source, set_id, NULL, (settings -> 'attributes')::jsonb ?| '{serial#,session#,tx_name,username}', kind = 'sync_capture'
      FROM cdc_internal.captured_table JOIN cdc_internal.process USING (set_id) WHERE end_position IS NULL) r
     JOIN cdc_internal.change_set s ON s.id = r.set_id;

CREATE VIEW cdc_internal.stray_table AS
SELECT tgrelid::regclass AS relation FROM pg_trigger WHERE tgfoid = 'cdc_internal.on_trigger'::regproc
EXCEPT SELECT relation FROM cdc_internal.source_member;

CREATE VIEW cdc_internal.instance AS
SELECT i.*, greatest(i.low, (SELECT max(cscn) + 1 FROM cdc_internal.marker WHERE table_id = t.id)) AS start,
       t.relation, t.source, t.created
FROM cdc_internal.capture_instance i JOIN cdc_internal.change_table t ON t.id = i.table_id;

-- The tables of tracked schemas that their sets lack.
CREATE VIEW cdc_internal.untracked_table AS
SELECT k.set_id, c.oid::regclass AS relation, n.nspname::text AS schema
FROM cdc_internal.tracking k JOIN pg_namespace n ON n.nspname = ANY (k.source_schemas) JOIN pg_class c ON c.relnamespace = n.oid
WHERE c.relkind IN ('r', 'p') AND c.relpersistence = 'p' AND NOT c.relispartition
  AND NOT EXISTS (SELECT FROM cdc_internal.change_table WHERE relation = c.oid)
  AND NOT EXISTS (SELECT FROM cdc_internal.change_table WHERE source = c.oid AND set_id = k.set_id AND NOT is_source_dropped)
  AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_class'::regclass, c.oid, 'e'));

-- What the current role may see. The dictionary and the monitor are built on these views, which
-- nobody can read directly.

CREATE VIEW cdc_internal.table_info WITH (security_barrier) AS
SELECT t.*, s.name AS set_name, s.is_synchronous, s.cscn_offset,
       (SELECT label FROM cdc_internal.change_source WHERE name = s.source_name) AS source_label,
       n.nspname::text AS schema, c.relname::text AS name, c.relowner::regrole AS owner,
       pg_has_role(c.relowner, 'USAGE') AS is_own,
       has_table_privilege(c.oid, 'SELECT') OR pg_has_role(c.relowner, 'USAGE') AS is_readable
FROM cdc_internal.change_table t
     JOIN cdc_internal.change_set s ON s.id = t.set_id
     JOIN pg_class c ON c.oid = t.relation
     JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE has_table_privilege(c.oid, 'SELECT') OR pg_has_role(c.relowner, 'USAGE') OR pg_has_role('pg_monitor', 'USAGE');

CREATE VIEW cdc_internal.set_info WITH (security_barrier) AS
SELECT s.*, r.rolname::text AS publisher_name, g.bookmark, g.last_cscn, g.last_rsid, g.last_commit_time,
       g.complete_at, CASE WHEN g.slot_id = s.slot_id OR s.interruption IS NOT NULL THEN g.parked_bytes END AS parked_bytes,
       w.pid, w.head, w.held, w.rate, w.lag,
       p.happened AS error_time, p.sqlstate, p.later_error,
       CASE WHEN is_displaced THEN 'the database has been restored, upgraded or copied, so changes are missing'
            ELSE coalesce(p.message, w.lack) END AS error_message,
       CASE WHEN is_displaced THEN format('Once that is complete, run: SELECT cdc_publish.recover_gap(%L);', quote_ident(s.name))
            ELSE coalesce(p.remedy, w.remedy) END AS remedy,
       -- A detail can quote a row.
       CASE WHEN pg_has_role(r.oid, 'USAGE') THEN p.detail END AS error_detail,
       CASE WHEN s.is_synchronous THEN 'synchronous'
            WHEN s.has_ended THEN 'ended'
            WHEN p.has_stopped OR is_displaced THEN 'stopped'
            WHEN s.interruption = 'suspension' THEN 'suspended'
            WHEN s.slot_id IS NULL THEN 'empty'
            WHEN g.slot_id = s.slot_id AND NOT (s.is_enabled AND s.is_source_enabled) THEN 'disabled'
            WHEN NOT p.has_stopped OR w.lack IS NOT NULL THEN 'retrying'
            WHEN g.slot_id = s.slot_id AND w.pid IS NOT NULL THEN 'capturing'
            ELSE 'starting' END AS state,
       CASE WHEN g.slot_id = s.slot_id AND s.interruption IS NULL AND NOT is_displaced THEN
           coalesce((SELECT min(position) FROM cdc_internal.parked WHERE set_id = s.id), greatest(w.delivered, g.bookmark)) END AS delivered_lsn,
       CASE WHEN s.is_remote THEN s.remote_slot ELSE 'pg_cdc_' || d.oid || '_' || s.id || '_' || s.slot_id END AS slot_name
FROM cdc_internal.change_set s
     JOIN cdc_internal.progress g ON g.set_id = s.id
     LEFT JOIN cdc_internal.problem p ON p.set_id = s.id
     LEFT JOIN pg_roles r ON r.oid = s.publisher
     JOIN pg_database d ON d.datname = current_database(),
     json_to_record(cdc_internal.worker_status(s.id)::json)
         AS w (pid integer, delivered pg_lsn, head pg_lsn, held bigint, rate float8, lag float8, lack text, remedy text),
     LATERAL (SELECT s.slot_id IS NOT NULL AND s.interruption IS DISTINCT FROM 'suspension'
                     AND (TABLE cdc_internal.origin) <> 'here') AS moved (is_displaced)
WHERE s.publisher IS NULL OR pg_has_role(r.oid, 'USAGE') OR pg_has_role('pg_monitor', 'USAGE')
   OR s.id IN (SELECT set_id FROM cdc_internal.table_info);

CREATE VIEW cdc_internal.source_info WITH (security_barrier) AS
SELECT s.name, s.description, s.kind, s.label, s.first_scn, s.is_enabled, s.created, r.rolname::text AS publisher_name
FROM cdc_internal.change_source s LEFT JOIN pg_roles r ON r.oid = s.publisher
WHERE s.publisher IS NULL OR pg_has_role(r.oid, 'USAGE') OR pg_has_role('pg_monitor', 'USAGE');

-- A foreign server's name is shown like any other, and a connection string as it is.
CREATE FUNCTION cdc_internal.database_name(label text) RETURNS text STABLE
    RETURN CASE WHEN label ~ '[="]' THEN label ELSE cdc_internal.oracle_name(coalesce(lower(label), current_database())) END;

CREATE VIEW cdc_internal.subscription_info WITH (security_barrier) AS
SELECT b.*, s.name AS set_name, s.channel, r.rolname::text AS subscriber_name, r.rolname = current_user AS is_own
FROM cdc_internal.subscription b
     JOIN cdc_internal.change_set s ON s.id = b.set_id
     LEFT JOIN pg_roles r ON r.oid = b.subscriber
WHERE pg_has_role(r.oid, 'USAGE') OR pg_has_role('pg_monitor', 'USAGE');

CREATE VIEW cdc_internal.view_info WITH (security_barrier) AS
SELECT v.id, b.name AS subscription_name, t.source, v.view, v.net_view
FROM cdc_internal.subscription_info b JOIN cdc_internal.subscribed_table v USING (handle) JOIN cdc_internal.change_table t ON t.id = v.table_id
WHERE NOT t.is_source_dropped;

