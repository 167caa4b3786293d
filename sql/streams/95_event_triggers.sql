-- Last, since they fire for the rest of this script.

CREATE FUNCTION cdc_internal.on_streams_ddl() RETURNS event_trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_on_streams_ddl';

CREATE EVENT TRIGGER pg_cdc_streams_sql_drop ON sql_drop EXECUTE FUNCTION cdc_internal.on_streams_ddl();
CREATE EVENT TRIGGER pg_cdc_streams_ddl_end ON ddl_command_end EXECUTE FUNCTION cdc_internal.on_streams_ddl();

ALTER EVENT TRIGGER pg_cdc_streams_sql_drop ENABLE ALWAYS;
ALTER EVENT TRIGGER pg_cdc_streams_ddl_end ENABLE ALWAYS;
