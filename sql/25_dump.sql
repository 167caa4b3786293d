-- What pg_dump includes, less the predefined rows. Left out are home, by which a restore is known;
-- parked, whose records hold OIDs; leftover, which is the original's to clean up; scan_error; and secret.
SELECT pg_extension_config_dump('cdc_internal.change_source', 'WHERE publisher IS NOT NULL');
SELECT pg_extension_config_dump('cdc_internal.change_set', 'WHERE publisher IS NOT NULL');
SELECT pg_extension_config_dump('cdc_internal.progress', 'WHERE set_id <> 1');
SELECT pg_extension_config_dump('cdc_internal.problem', '');
SELECT pg_extension_config_dump('cdc_internal.change_table', '');
SELECT pg_extension_config_dump('cdc_internal.change_column', '');
SELECT pg_extension_config_dump('cdc_internal.segment', '');
SELECT pg_extension_config_dump('cdc_internal.purged', '');
SELECT pg_extension_config_dump('cdc_internal.marker', '');
SELECT pg_extension_config_dump('cdc_internal.load', '');
SELECT pg_extension_config_dump('cdc_internal.ddl_history', '');
SELECT pg_extension_config_dump('cdc_internal.source', '');
SELECT pg_extension_config_dump('cdc_internal.source_member', '');
SELECT pg_extension_config_dump('cdc_internal.former_name', '');
SELECT pg_extension_config_dump('cdc_internal.former_identity', '');
SELECT pg_extension_config_dump('cdc_internal.subscription', '');
SELECT pg_extension_config_dump('cdc_internal.subscribed_table', '');
SELECT pg_extension_config_dump('cdc_internal.merge_target', '');
SELECT pg_extension_config_dump('cdc_internal.tracking', '');
SELECT pg_extension_config_dump('cdc_internal.capture_instance', '');
SELECT pg_extension_config_dump('cdc_internal.commit_time', '');
SELECT pg_extension_config_dump('cdc_internal.job', '');
SELECT pg_extension_config_dump('cdc_internal.remote_table', '');
SELECT pg_extension_config_dump('cdc_internal.reservation', '');
SELECT pg_extension_config_dump('cdc_internal.served_table', '');

