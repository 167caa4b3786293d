CREATE FUNCTION cdc_streams_auth.grant_admin_privilege(
    grantee text,
    grant_privileges boolean DEFAULT true,
    file_name text DEFAULT NULL,
    directory_name text DEFAULT NULL
) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_grant_admin_privilege';
COMMENT ON FUNCTION cdc_streams_auth.grant_admin_privilege IS
    'makes a role a Streams administrator, or returns the statements that do';

CREATE FUNCTION cdc_streams_auth.revoke_admin_privilege(
    grantee text,
    revoke_privileges boolean DEFAULT true,
    file_name text DEFAULT NULL,
    directory_name text DEFAULT NULL
) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_revoke_admin_privilege';
COMMENT ON FUNCTION cdc_streams_auth.revoke_admin_privilege IS
    'undoes grant_admin_privilege, or returns the statements that do';

CREATE FUNCTION cdc_flashback.get_system_change_number() RETURNS numeric
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_get_system_change_number';
COMMENT ON FUNCTION cdc_flashback.get_system_change_number IS 'an SCN that every later transaction is above';

CREATE FUNCTION cdc_streams.set_tag(tag bytea DEFAULT NULL) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_set_session_tag';
COMMENT ON FUNCTION cdc_streams.set_tag(bytea) IS 'marks this session''s changes from now on';

CREATE FUNCTION cdc_streams.get_tag() RETURNS bytea
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_get_session_tag';
COMMENT ON FUNCTION cdc_streams.get_tag() IS 'this session''s tag';

CREATE FUNCTION cdc_streams.get_streams_name() RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_get_streams_name';
COMMENT ON FUNCTION cdc_streams.get_streams_name IS 'in a handler, the name of its apply';

CREATE FUNCTION cdc_streams.get_streams_type() RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_get_streams_type';
COMMENT ON FUNCTION cdc_streams.get_streams_type IS 'in a handler, APPLY or ERROR_EXECUTION';

CREATE FUNCTION cdc_streams.execute(
    self cdc_streams."lcr$_row_record",
    conflict_resolution boolean DEFAULT false
) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_execute_row';
COMMENT ON FUNCTION cdc_streams.execute(cdc_streams."lcr$_row_record", boolean) IS
    'makes the record''s change to its table';

CREATE FUNCTION cdc_streams.execute(self cdc_streams."lcr$_ddl_record") RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_execute_ddl';
COMMENT ON FUNCTION cdc_streams.execute(cdc_streams."lcr$_ddl_record") IS 'runs the record''s statement';
