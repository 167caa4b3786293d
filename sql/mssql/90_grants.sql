-- The functions check their caller's rights themselves, and the views show only what the caller may see.
GRANT USAGE ON SCHEMA sys TO PUBLIC;
GRANT SELECT ON ALL TABLES IN SCHEMA sys TO PUBLIC;
GRANT SELECT ON cdc_internal.mssql_help, cdc_internal.mssql_column_help, cdc_internal.mssql_ddl_help, cdc_internal.mssql_job_help
    TO PUBLIC;
-- The installer's default privileges may have taken these away.
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA sys, cdc_internal TO PUBLIC;
GRANT EXECUTE ON FUNCTION pg_catalog.min(cdc_internal.lsn), pg_catalog.max(cdc_internal.lsn) TO PUBLIC;
