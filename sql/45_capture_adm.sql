CREATE FUNCTION cdc_capture_adm.build(OUT first_scn numeric)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_build';
COMMENT ON FUNCTION cdc_capture_adm.build IS
    'reserves the present position of the log for an AutoLog change source on another server';

CREATE FUNCTION cdc_capture_adm.prepare_table_instantiation(
    table_name text,
    supplemental_logging text DEFAULT 'keys'
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_prepare_table_instantiation';
COMMENT ON FUNCTION cdc_capture_adm.prepare_table_instantiation IS
    'keeps a table''s changes, from now on, for the position that was reserved last';

