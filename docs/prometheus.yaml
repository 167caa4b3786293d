# Queries for postgres_exporter's --extend.query-path. Connect to each database that has pg_cdc, as a
# member of pg_monitor.

pg_cdc_health:
  query: |
    SELECT current_database() AS datname, level AS severity, count(problem) AS problems
    FROM unnest(ARRAY['critical', 'warning']) AS level LEFT JOIN cdc_monitor.health_check() ON severity = level
    GROUP BY level
  metrics:
    - datname: {usage: LABEL, description: "Database"}
    - severity: {usage: LABEL, description: "critical or warning"}
    - problems: {usage: GAUGE, description: "Rows of cdc_monitor.health_check()"}

pg_cdc_set:
  query: |
    SELECT current_database() AS datname, set_name, (state = 'capturing')::int AS capturing,
           lag_bytes, lag_seconds::float8, changes_per_second::float8, wal_held_bytes, coalesce(parked_bytes, 0) AS parked_bytes
    FROM cdc_monitor.change_sets WHERE slot_name IS NOT NULL
  metrics:
    - datname: {usage: LABEL, description: "Database"}
    - set_name: {usage: LABEL, description: "Change set"}
    - capturing: {usage: GAUGE, description: "1 while the set is capturing"}
    - lag_bytes: {usage: GAUGE, description: "WAL that has yet to be delivered"}
    - lag_seconds: {usage: GAUGE, description: "How far the change tables are behind"}
    - changes_per_second: {usage: GAUGE, description: "Changes delivered lately"}
    - wal_held_bytes: {usage: GAUGE, description: "WAL that the set's slot holds"}
    - parked_bytes: {usage: GAUGE, description: "Size of the parked changes"}

pg_cdc_table:
  query: |
    SELECT current_database() AS datname, set_name, change_table::text, estimated_rows, size_bytes
    FROM cdc_monitor.change_tables
  metrics:
    - datname: {usage: LABEL, description: "Database"}
    - set_name: {usage: LABEL, description: "Change set"}
    - change_table: {usage: LABEL, description: "Change table"}
    - estimated_rows: {usage: GAUGE, description: "Rows, from the server's statistics"}
    - size_bytes: {usage: GAUGE, description: "Size without indexes"}

pg_cdc_subscription:
  query: |
    SELECT current_database() AS datname, subscription_name,
           coalesce(extract(epoch FROM now() - backlog_since), 0)::float8 AS backlog_seconds,
           extract(epoch FROM now() - last_used)::float8 AS idle_seconds
    FROM cdc_monitor.subscriptions WHERE state <> 'inactive'
  metrics:
    - datname: {usage: LABEL, description: "Database"}
    - subscription_name: {usage: LABEL, description: "Subscription"}
    - backlog_seconds: {usage: GAUGE, description: "Age of the oldest row that it has yet to purge"}
    - idle_seconds: {usage: GAUGE, description: "Time since its window last moved"}

pg_cdc_transactions:
  query: |
    SELECT current_database() AS datname, coalesce(extract(epoch FROM now() - min(began)), 0)::float8 AS oldest_seconds
    FROM cdc_monitor.open_transactions
  metrics:
    - datname: {usage: LABEL, description: "Database"}
    - oldest_seconds: {usage: GAUGE, description: "Age of the server's oldest writing transaction"}
