-- Names and order are Oracle's; parameters of our own come last. PostgreSQL allows no required
-- parameter after one with a default, so some are checked at run time.

CREATE FUNCTION cdc_publish.create_hotlog_change_source(
    change_source_name text,
    description text DEFAULT NULL,
    source_database text DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_create_hotlog_change_source';
COMMENT ON FUNCTION cdc_publish.create_hotlog_change_source IS
    'creates a change source, disabled, that reads another server';

CREATE FUNCTION cdc_publish.create_autolog_change_source(
    change_source_name text,
    description text DEFAULT NULL,
    source_database text DEFAULT NULL,
    first_scn numeric DEFAULT NULL,
    online_log text DEFAULT 'N',
    standby_database text DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_create_autolog_change_source';
COMMENT ON FUNCTION cdc_publish.create_autolog_change_source IS
    'creates a change source that reads another server or its standby';

CREATE FUNCTION cdc_publish.alter_hotlog_change_source(
    change_source_name text,
    description text DEFAULT NULL,
    remove_description text DEFAULT 'N',
    enable_source text DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_alter_hotlog_change_source';
COMMENT ON FUNCTION cdc_publish.alter_hotlog_change_source IS
    'changes, enables or disables a Distributed HotLog change source';

CREATE FUNCTION cdc_publish.alter_autolog_change_source(
    change_source_name text,
    description text DEFAULT NULL,
    remove_description text DEFAULT 'N',
    first_scn numeric DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_alter_autolog_change_source';
COMMENT ON FUNCTION cdc_publish.alter_autolog_change_source IS
    'changes an AutoLog change source';

CREATE FUNCTION cdc_publish.drop_change_source(
    change_source_name text
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_drop_change_source';
COMMENT ON FUNCTION cdc_publish.drop_change_source IS
    'drops a change source that has no change sets';

CREATE FUNCTION cdc_publish.create_change_set(
    change_set_name text,
    description text DEFAULT NULL,
    change_source_name text DEFAULT NULL,
    stop_on_ddl text DEFAULT 'N',
    begin_date timestamptz DEFAULT NULL,
    end_date timestamptz DEFAULT NULL,
    start_cscn numeric DEFAULT NULL,
    retention text DEFAULT NULL,
    max_age text DEFAULT NULL,
    max_size text DEFAULT NULL,
    notify text DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_create_change_set';
COMMENT ON FUNCTION cdc_publish.create_change_set IS
    'creates a group of change tables that are captured and read consistently';

CREATE FUNCTION cdc_publish.alter_change_set(
    change_set_name text,
    description text DEFAULT NULL,
    remove_description text DEFAULT 'N',
    enable_capture text DEFAULT NULL,
    recover_after_error text DEFAULT NULL,
    remove_ddl text DEFAULT NULL,
    stop_on_ddl text DEFAULT NULL,
    retention text DEFAULT NULL,
    max_age text DEFAULT NULL,
    max_size text DEFAULT NULL,
    notify text DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_alter_change_set';
COMMENT ON FUNCTION cdc_publish.alter_change_set IS
    'changes, enables, disables or recovers a change set';

CREATE FUNCTION cdc_publish.schedule_stop(
    change_set_name text,
    stop_time timestamptz DEFAULT NULL,
    stop_cscn numeric DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_schedule_stop';
COMMENT ON FUNCTION cdc_publish.schedule_stop IS
    'has a change set disabled when it reaches a time, a position, or what is now the head of the log';

CREATE FUNCTION cdc_publish.recover_gap(change_set_name text, method text DEFAULT 'refresh') RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_recover_gap';
COMMENT ON FUNCTION cdc_publish.recover_gap IS
    'restarts a change set that has lost changes, with a refresh or an X row in each of its tables';

CREATE FUNCTION cdc_publish.suspend_capture(timeout interval DEFAULT '10 min') RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_suspend_capture';
COMMENT ON FUNCTION cdc_publish.suspend_capture IS
    'readies the database''s log-based sets for a dump or an upgrade, and closes their sources to writes';

CREATE FUNCTION cdc_publish.resume_capture() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_resume_capture';
COMMENT ON FUNCTION cdc_publish.resume_capture IS
    'ends what suspend_capture began, with no gap';

CREATE FUNCTION cdc_publish.drop_change_set(change_set_name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_drop_change_set';
COMMENT ON FUNCTION cdc_publish.drop_change_set IS
    'drops a change set that has no change tables';

CREATE FUNCTION cdc_publish.create_change_table(
    owner text,
    change_table_name text,
    change_set_name text,
    source_schema text,
    source_table text,
    column_type_list text DEFAULT NULL,
    capture_values text DEFAULT 'both',
    rs_id text DEFAULT 'Y',
    row_id text DEFAULT 'N',
    user_id text DEFAULT 'N',
    "timestamp" text DEFAULT 'N',
    object_id text DEFAULT 'N',
    source_colmap text DEFAULT 'N',
    target_colmap text DEFAULT 'N',
    options_string text DEFAULT NULL,
    ddl_markers text DEFAULT 'N',
    context text DEFAULT 'N',
    initial_load text DEFAULT 'N',
    on_content_change text DEFAULT 'mark',
    skip_unchanged text DEFAULT 'N'
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_create_change_table';
COMMENT ON FUNCTION cdc_publish.create_change_table IS
    'creates a table that receives a source table''s changes';

CREATE FUNCTION cdc_publish.alter_change_table(
    owner text,
    change_table_name text,
    operation text DEFAULT NULL,
    column_list text DEFAULT NULL,
    rs_id text DEFAULT 'N',
    row_id text DEFAULT 'N',
    user_id text DEFAULT 'N',
    "timestamp" text DEFAULT 'N',
    object_id text DEFAULT 'N',
    source_colmap text DEFAULT 'N',
    target_colmap text DEFAULT 'N',
    ddl_markers text DEFAULT NULL,
    context text DEFAULT NULL,
    on_content_change text DEFAULT NULL,
    skip_unchanged text DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_alter_change_table';
COMMENT ON FUNCTION cdc_publish.alter_change_table IS
    'adds or drops columns of a change table';

CREATE FUNCTION cdc_publish.drop_change_table(
    owner text,
    change_table_name text,
    force_flag text DEFAULT 'N'
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_drop_change_table';
COMMENT ON FUNCTION cdc_publish.drop_change_table IS
    'drops a change table';

CREATE FUNCTION cdc_publish.refresh_change_table(owner text, change_table_name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_refresh_change_table';
COMMENT ON FUNCTION cdc_publish.refresh_change_table IS
    'has a T row and then all of the source''s rows written to a change table';

CREATE FUNCTION cdc_publish.mark_capture_point(owner text, change_table_name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_mark_capture_point';
COMMENT ON FUNCTION cdc_publish.mark_capture_point IS
    'skips a change table''s pending changes, leaving an X row';

CREATE FUNCTION cdc_publish.drop_subscription(subscription_name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_publisher_drop_subscription';
COMMENT ON FUNCTION cdc_publish.drop_subscription IS
    'drops anyone''s subscription to the caller''s change tables';

CREATE FUNCTION cdc_publish.purge() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_purge';
COMMENT ON FUNCTION cdc_publish.purge IS
    'removes the rows that no subscription needs from all of the caller''s change tables';

CREATE FUNCTION cdc_publish.purge_change_set(
    change_set_name text,
    force text DEFAULT 'Y',
    purge_date timestamptz DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_purge_change_set';
COMMENT ON FUNCTION cdc_publish.purge_change_set IS
    'removes the rows that no subscription needs from a change set';

CREATE FUNCTION cdc_publish.purge_change_table(
    owner text,
    change_table_name text,
    force text DEFAULT 'Y',
    purge_date timestamptz DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_purge_change_table';
COMMENT ON FUNCTION cdc_publish.purge_change_table IS
    'removes the rows that no subscription needs from a change table';

CREATE FUNCTION cdc_publish.track(subscription_name text, VARIADIC tables regclass[])
    RETURNS TABLE (source regclass, changes regclass, net_changes regclass)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_track';
COMMENT ON FUNCTION cdc_publish.track IS
    'makes a change set, its change tables and a subscription to them, all enabled, and returns the views';

CREATE FUNCTION cdc_publish.track_schema(subscription_name text, schema_name text)
    RETURNS TABLE (source regclass, changes regclass, net_changes regclass)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_track_schema';
COMMENT ON FUNCTION cdc_publish.track_schema IS
    'tracks the tables of a schema, and those that it gets later';

CREATE FUNCTION cdc_publish.untrack(subscription_name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_untrack';
COMMENT ON FUNCTION cdc_publish.untrack IS
    'drops all that track or track_schema has made';

CREATE FUNCTION cdc_publish.get_ddloper(ddloper integer) RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_get_ddloper';
COMMENT ON FUNCTION cdc_publish.get_ddloper IS
    'names the value of a ddloper$ column';

