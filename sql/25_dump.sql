-- What pg_dump includes, less the predefined rows. Left out are home, by which a restore is known;
-- parked, whose records hold OIDs; leftover, which is the original's to clean up; and secret.
SELECT pg_catalog.pg_extension_config_dump(('cdc_internal.' || name)::regclass, condition)
FROM (VALUES ('change_source', 'WHERE publisher IS NOT NULL'),
             ('change_set', 'WHERE publisher IS NOT NULL'),
             ('progress', 'WHERE set_id <> 1'),
             ('problem', ''), ('change_table', ''), ('change_column', ''), ('segment', ''), ('purged', ''),
             ('marker', ''), ('load', ''), ('ddl_history', ''), ('source', ''), ('source_member', ''),
             ('former_name', ''), ('former_identity', ''), ('subscription', ''), ('subscribed_table', ''),
             ('remote_table', ''), ('reservation', ''), ('served_table', '')) AS dumped (name, condition);

