CREATE FUNCTION cdc_subscribe.create_subscription(
    change_set_name text,
    description text DEFAULT NULL,
    subscription_name text DEFAULT NULL,
    handles_markers text DEFAULT 'N'
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_create_subscription';
COMMENT ON FUNCTION cdc_subscribe.create_subscription IS
    'creates a subscription to a change set';

CREATE FUNCTION cdc_subscribe.subscribe(
    subscription_name text,
    source_schema text,
    source_table text,
    column_list text DEFAULT NULL,
    subscriber_view text DEFAULT NULL,
    row_filter text DEFAULT NULL,
    net_view text DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_subscribe_to_source';
COMMENT ON FUNCTION cdc_subscribe.subscribe(text, text, text, text, text, text, text) IS
    'adds a source table to a subscription, and creates its view';

CREATE FUNCTION cdc_subscribe.subscribe(
    subscription_name text,
    publication_id numeric,
    column_list text DEFAULT NULL,
    subscriber_view text DEFAULT NULL,
    row_filter text DEFAULT NULL,
    net_view text DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_subscribe_to_publication';
COMMENT ON FUNCTION cdc_subscribe.subscribe(text, numeric, text, text, text, text) IS
    'adds a change table to a subscription by its pub_id, and creates its view';

CREATE FUNCTION cdc_subscribe.activate_subscription(subscription_name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_activate_subscription';
COMMENT ON FUNCTION cdc_subscribe.activate_subscription IS
    'completes a subscription, whose rows purge then leaves alone';

CREATE FUNCTION cdc_subscribe.extend_window(
    subscription_name text,
    upper_bound timestamptz DEFAULT NULL,
    max_rows numeric DEFAULT NULL
) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_extend_window';
COMMENT ON FUNCTION cdc_subscribe.extend_window IS
    'adds the newly captured transactions to a subscription''s views, and tells whether there were any';

CREATE FUNCTION cdc_subscribe.purge_window(subscription_name text, lower_bound timestamptz DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_purge_window';
COMMENT ON FUNCTION cdc_subscribe.purge_window IS
    'takes the rows that have been read out of a subscription''s views';

CREATE FUNCTION cdc_subscribe.merge_window(
    subscription_name text,
    target_schema text,
    method text DEFAULT 'mirror',
    reseed text DEFAULT 'N'
) RETURNS bigint
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_merge_window';
COMMENT ON FUNCTION cdc_subscribe.merge_window IS
    'applies the window to tables that are named as their sources, and returns how many rows it wrote';

CREATE FUNCTION cdc_subscribe.load_window(
    subscription_name text,
    target_schema text,
    method text DEFAULT 'mirror',
    reseed text DEFAULT 'N',
    max_rows numeric DEFAULT NULL
) RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_load_window';
COMMENT ON FUNCTION cdc_subscribe.load_window IS
    'extends, merges and purges the window, and returns whether it gained changes';

CREATE FUNCTION cdc_subscribe.rewind_window(
    subscription_name text,
    to_cscn numeric DEFAULT NULL,
    to_time timestamptz DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_rewind_window';
COMMENT ON FUNCTION cdc_subscribe.rewind_window IS
    'empties a subscription''s window, and moves it back to a position or a time that is retained';

CREATE FUNCTION cdc_subscribe.window_events(subscription_name text) RETURNS SETOF jsonb
    STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_window_events';
COMMENT ON FUNCTION cdc_subscribe.window_events IS
    'returns the window of all of a subscription''s views, in order, in Debezium''s envelope';

CREATE FUNCTION cdc_subscribe.wait_for_changes(subscription_name text, timeout interval DEFAULT '1 min') RETURNS boolean
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_wait_for_changes';
COMMENT ON FUNCTION cdc_subscribe.wait_for_changes IS
    'waits until extend_window would add rows or meet a marker';

CREATE FUNCTION cdc_subscribe.accept_marker(subscription_name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_accept_marker';
COMMENT ON FUNCTION cdc_subscribe.accept_marker IS
    'lets the window pass the next transaction that has a T or an X row';

CREATE FUNCTION cdc_subscribe.reset_subscription(subscription_name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_reset_subscription';
COMMENT ON FUNCTION cdc_subscribe.reset_subscription IS
    'moves a subscription that has lost rows to the oldest position from which its tables are whole';

CREATE FUNCTION cdc_subscribe.drop_subscription(subscription_name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_drop_subscription';
COMMENT ON FUNCTION cdc_subscribe.drop_subscription IS
    'drops a subscription and its views';

CREATE FUNCTION cdc_subscribe.wait_for_capture(change_set_name text, timeout interval DEFAULT '1 min') RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_wait_for_capture';
COMMENT ON FUNCTION cdc_subscribe.wait_for_capture IS
    'waits until everything committed so far is in the change tables';

