CREATE FUNCTION cdc_monitor.health_check(
    max_lag interval DEFAULT '5 min',
    max_idle interval DEFAULT '7 days',
    max_transaction_age interval DEFAULT '1 hour'
) RETURNS TABLE (severity text, object text, problem text, fix text)
BEGIN ATOMIC
    WITH sets AS (
        SELECT c.*, coalesce(p.kind, 'change set') || ' ' || quote_ident(set_name) AS object,
               format(CASE WHEN p.name IS NULL THEN 'SELECT cdc_publish.alter_change_set(%L, enable_capture => ''Y'');'
                           ELSE 'SELECT cdc_capture_adm.start_capture(%L);' END, quote_ident(set_name)) AS enable
        FROM cdc_monitor.change_sets c LEFT JOIN cdc_monitor.streams p ON p.name = c.set_name
    ), queues AS (
        SELECT * FROM json_to_recordset(cdc_internal.queue_backlogs()::json) AS (queue text, consumer text, since timestamptz, is_orphan boolean)
    ), processes AS (
        SELECT *, kind || ' ' || quote_ident(name) AS object FROM cdc_monitor.streams
    ), subscriptions AS (
        SELECT state, last_used, quote_ident(subscription_name) AS name, 'subscription ' || quote_ident(subscription_name) AS object
        FROM cdc_monitor.subscriptions
    )
    SELECT * FROM (
        SELECT 'critical', object, 'it has stopped: ' || last_error, remedy FROM sets WHERE state = 'stopped'
        UNION ALL
        SELECT 'critical', object, 'it is suspended', 'Run: SELECT cdc_publish.resume_capture();' FROM sets WHERE state = 'suspended'
        UNION ALL
        SELECT 'critical', object, 'the WAL that it holds cannot be limited: ' || later_error, 'Remove the cause, or drop its change tables.'
        FROM sets WHERE later_error IS NOT NULL
        UNION ALL
        SELECT 'warning', object, 'it is being retried: ' || last_error, coalesce(remedy, 'Remove the cause.')
        FROM sets WHERE state IN ('retrying', 'disabled') AND last_error IS NOT NULL
        UNION ALL
        SELECT 'warning', object, format('%s of its changes are parked', pg_size_pretty(parked_bytes)),
               CASE state WHEN 'disabled' THEN 'Run: ' || enable WHEN 'stopped' THEN remedy ELSE 'Wait until they have been delivered.' END
        FROM sets WHERE parked_bytes > 0
        UNION ALL
        SELECT 'warning', object, format('it is %s, and %s seconds behind', state, round(lag_seconds)),
               CASE state WHEN 'disabled' THEN 'Run: ' || enable ELSE 'See what its worker waits for in pg_stat_activity.' END
        FROM sets WHERE state IN ('capturing', 'starting', 'disabled') AND lag_seconds > extract(epoch FROM max_lag)
        UNION ALL
        SELECT 'warning', object, format('it holds %s of WAL', pg_size_pretty(wal_held_bytes)),
               'See its lag, cdc_monitor.open_transactions, and the standbys in synchronized_standby_slots.'
        FROM sets, pg_size_bytes(current_setting('pg_cdc.max_held_wal', true)) AS most
        WHERE most >= 0 AND wal_held_bytes > greatest(most, pg_size_bytes('256 MB'))
        UNION ALL
        SELECT 'warning', 'change table ' || change_table, finding, remedy FROM cdc_monitor.change_tables WHERE finding IS NOT NULL
        UNION ALL
        SELECT 'critical', object, 'a limit of its set has removed rows that it had not read',
               format('Reload what it feeds, and run: SELECT cdc_subscribe.reset_subscription(%L);', name)
        FROM subscriptions WHERE state = 'overrun'
        UNION ALL
        SELECT 'critical', object, 'one of its change tables has been dropped', 'Drop the subscription, and create it again.'
        FROM subscriptions WHERE state = 'broken'
        UNION ALL
        SELECT 'warning', object, 'a T or an X row is in its way',
               format('See cdc_monitor.markers, deal with it, and run: SELECT cdc_subscribe.accept_marker(%L);', name)
        FROM subscriptions WHERE state = 'marker ahead'
        UNION ALL
        SELECT 'warning', object, format('it has held purge back, unused, since %s', date_trunc('second', last_used)),
               format('Give its set a max_age, or run: SELECT cdc_publish.drop_subscription(%L);', name)
        FROM subscriptions WHERE state IN ('active', 'marker ahead') AND last_used < now() - max_idle
        UNION ALL
        SELECT 'warning', 'transaction ' || xid, format('it has held WAL since %s', date_trunc('second', began)),
               CASE WHEN gid IS NULL THEN format('End it, if need be with: SELECT pg_terminate_backend(%s);', pid)
                    ELSE format('Run COMMIT PREPARED or ROLLBACK PREPARED for %L in database %I.', gid, database) END
        FROM cdc_monitor.open_transactions
        WHERE began < now() - max_transaction_age AND EXISTS (SELECT FROM sets WHERE slot_name IS NOT NULL)
        UNION ALL
        SELECT 'warning', 'replication slot ' || slot_name, format('it is left at %s: %s', source_database, error),
               'Remove the cause, or give the slot up with cdc_publish.drop_change_source.'
        FROM cdc_monitor.leftovers WHERE error IS NOT NULL
        UNION ALL
        SELECT 'critical', 'table ' || relation, 'it has triggers of pg_cdc''s, but is not captured',
               'A restore of the schema alone leaves this. Run: SELECT cdc_publish.resume_capture(); and publish the table again.'
        FROM cdc_internal.stray_table
        UNION ALL
        SELECT 'critical', coalesce('table ' || source_table, 'schema ' || quote_ident(source_schema)),
               format('change set %I tracks the schema, but %s', set_name,
                      CASE WHEN source_table IS NULL THEN 'it is gone' ELSE 'does not capture the table' END),
               format('Remove the cause that this names: SELECT cdc_publish.track_schema(%L, %L);', quote_ident(set_name), quote_ident(source_schema))
        FROM cdc_monitor.untracked_tables
        UNION ALL
        SELECT 'critical', object, 'it has stopped: ' || last_error, remedy FROM processes WHERE kind IN ('apply', 'propagation') AND state = 'stopped'
        UNION ALL
        SELECT 'warning', object, 'it is being retried: ' || last_error, coalesce(remedy, 'Remove the cause.')
        FROM processes WHERE kind IN ('apply', 'propagation') AND state = 'retrying'
        UNION ALL
        SELECT 'critical', object, format('its error queue has %s transactions', failed_transactions),
               'See cdc_dictionary.dba_apply_error, and call cdc_apply_adm.execute_error or delete_error.'
        FROM processes WHERE failed_transactions > 0
        UNION ALL
        SELECT 'warning', object, format('%s transactions have been stored for it, since %s (%s)', backlog_transactions, date_trunc('second', backlog_since),
                                         pg_size_pretty(backlog_bytes)),
               CASE WHEN kind = 'capture' THEN 'Create a propagation for its queue, or an apply with apply_captured.'
                    WHEN state IN ('disabled', 'stopped') THEN format('Run: SELECT cdc_%s_adm.start_%1$s(%L);', kind, quote_ident(name))
                    WHEN state = 'retrying' THEN 'Remove the cause of its error, or drop it.'
                    ELSE 'See what its worker waits for in pg_stat_activity.' END
        FROM processes WHERE backlog_since < now() - max_lag
        UNION ALL
        SELECT 'critical', object, format('apply %I at its destination %s', apply_name, problem), 'See the health check there.'
        FROM cdc_monitor.destination_problems JOIN processes ON name = propagation_name
        UNION ALL
        SELECT 'critical', 'table ' || source_table, format('the rules of capture %I take it, but it cannot be captured: %s', capture_name, cause),
               'Remove the cause, and have the capture''s user run: SELECT cdc_capture_adm.prepare_global_instantiation();'
        FROM cdc_monitor.uncaptured_tables
        UNION ALL
        SELECT 'warning', 'queue ' || queue, format('messages have waited for %s since %s', coalesce('consumer ' || consumer, 'a consumer'), since),
               'Dequeue them, call cdc_aqadm.purge_queue_table, or remove the subscriber.'
        FROM queues WHERE since < now() - max_idle
        UNION ALL
        SELECT DISTINCT 'critical', 'queue ' || queue, 'its owner has been dropped', 'Have a superuser drop its queue table, and create it again.'
        FROM queues WHERE is_orphan
        UNION ALL
        SELECT 'critical', object, 'its user has been dropped', 'Have a superuser give it another, or drop it.' FROM processes WHERE username IS NULL
        UNION ALL
        SELECT 'warning', 'reservation ' || first_scn, 'its replication slot is gone', 'Call cdc_capture_adm.build again.'
        FROM cdc_monitor.reservations WHERE state = 'lost'
    ) AS problems (severity, object, problem, fix)
    ORDER BY 1, 2, 3;
END;
COMMENT ON FUNCTION cdc_monitor.health_check IS 'one row for each problem that the caller may see, and none when all is well';

