CREATE FUNCTION cdc_apply_adm.set_update_conflict_handler(
    object_name text,
    method_name text,
    resolution_column text,
    column_list text,
    apply_database_link text DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_set_update_conflict_handler';
COMMENT ON FUNCTION cdc_apply_adm.set_update_conflict_handler(text, text, text, text, text) IS
    'resolves update conflicts in some columns by OVERWRITE, DISCARD, MAXIMUM or MINIMUM';

CREATE FUNCTION cdc_apply_adm.set_update_conflict_handler(
    object_name text,
    method_name text,
    resolution_column text,
    column_list text[],
    apply_database_link text DEFAULT NULL
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_set_update_conflict_handler';
COMMENT ON FUNCTION cdc_apply_adm.set_update_conflict_handler(text, text, text, text[], text) IS
    'resolves update conflicts in some columns by OVERWRITE, DISCARD, MAXIMUM or MINIMUM';

CREATE FUNCTION cdc_apply_adm.set_table_conflict_resolution(table_name text, method_name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_set_conflict_resolution';
COMMENT ON FUNCTION cdc_apply_adm.set_table_conflict_resolution IS 'has the LATEST_COMMIT win in a table, or with NULL no longer';

CREATE FUNCTION cdc_apply_adm.set_schema_conflict_resolution(schema_name text, method_name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_set_conflict_resolution';
COMMENT ON FUNCTION cdc_apply_adm.set_schema_conflict_resolution IS
    'has the LATEST_COMMIT win in a schema''s tables, or with NULL no longer';

CREATE FUNCTION cdc_apply_adm.set_global_conflict_resolution(method_name text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_set_conflict_resolution';
COMMENT ON FUNCTION cdc_apply_adm.set_global_conflict_resolution IS
    'has the LATEST_COMMIT win in all tables, or with NULL no longer';

CREATE FUNCTION cdc_internal.on_row_change() RETURNS trigger
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_on_row_change';
