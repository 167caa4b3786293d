-- Last, since they fire for the rest of this script. Unlike a hook they need no preloading, which
-- synchronous capture does without.

CREATE EVENT TRIGGER pg_cdc_ddl_start ON ddl_command_start
    WHEN TAG IN ('ALTER TABLE', 'DROP EXTENSION', 'DROP INDEX', 'DROP OWNED', 'DROP TYPE')
    EXECUTE FUNCTION cdc_internal.on_ddl();
CREATE EVENT TRIGGER pg_cdc_table_rewrite ON table_rewrite
    EXECUTE FUNCTION cdc_internal.on_ddl();
CREATE EVENT TRIGGER pg_cdc_sql_drop ON sql_drop
    EXECUTE FUNCTION cdc_internal.on_ddl();
-- ALTER INDEX can rename a table, and ALTER TYPE can change a typed one.
CREATE EVENT TRIGGER pg_cdc_ddl_end ON ddl_command_end
    WHEN TAG IN ('ALTER FOREIGN TABLE', 'ALTER INDEX', 'ALTER PUBLICATION', 'ALTER SCHEMA', 'ALTER TABLE',
                 'ALTER TRIGGER', 'ALTER TYPE', 'CREATE FOREIGN TABLE', 'CREATE PUBLICATION', 'CREATE SCHEMA',
                 'CREATE TABLE', 'CREATE TABLE AS', 'CREATE TRIGGER', 'DROP PUBLICATION', 'SELECT INTO')
    EXECUTE FUNCTION cdc_internal.on_ddl();

ALTER EVENT TRIGGER pg_cdc_ddl_start ENABLE ALWAYS;
ALTER EVENT TRIGGER pg_cdc_table_rewrite ENABLE ALWAYS;
ALTER EVENT TRIGGER pg_cdc_sql_drop ENABLE ALWAYS;
ALTER EVENT TRIGGER pg_cdc_ddl_end ENABLE ALWAYS;
