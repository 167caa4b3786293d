CREATE FUNCTION cdc_streams.get_source_database_name(self cdc_streams."lcr$_ddl_record") RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_source_database_name';
COMMENT ON FUNCTION cdc_streams.get_source_database_name(cdc_streams."lcr$_ddl_record") IS
    'the database that the change was made in';

CREATE PROCEDURE cdc_streams.set_source_database_name(
    INOUT self cdc_streams."lcr$_ddl_record",
    source_database_name text
)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_set_field';
COMMENT ON PROCEDURE cdc_streams.set_source_database_name(cdc_streams."lcr$_ddl_record", text) IS
    'sets the database that the change was made in';

CREATE FUNCTION cdc_streams.get_command_type(self cdc_streams."lcr$_ddl_record") RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_command_type';
COMMENT ON FUNCTION cdc_streams.get_command_type(cdc_streams."lcr$_ddl_record") IS 'the command';

CREATE PROCEDURE cdc_streams.set_command_type(INOUT self cdc_streams."lcr$_ddl_record", command_type text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_set_field';
COMMENT ON PROCEDURE cdc_streams.set_command_type(cdc_streams."lcr$_ddl_record", text) IS 'sets the command';

CREATE FUNCTION cdc_streams.get_object_owner(self cdc_streams."lcr$_ddl_record") RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_object_owner';
COMMENT ON FUNCTION cdc_streams.get_object_owner(cdc_streams."lcr$_ddl_record") IS 'the object''s schema';

CREATE PROCEDURE cdc_streams.set_object_owner(INOUT self cdc_streams."lcr$_ddl_record", object_owner text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_set_field';
COMMENT ON PROCEDURE cdc_streams.set_object_owner(cdc_streams."lcr$_ddl_record", text) IS 'sets the object''s schema';

CREATE FUNCTION cdc_streams.get_object_name(self cdc_streams."lcr$_ddl_record") RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_object_name';
COMMENT ON FUNCTION cdc_streams.get_object_name(cdc_streams."lcr$_ddl_record") IS 'the object''s name';

CREATE PROCEDURE cdc_streams.set_object_name(INOUT self cdc_streams."lcr$_ddl_record", object_name text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_set_field';
COMMENT ON PROCEDURE cdc_streams.set_object_name(cdc_streams."lcr$_ddl_record", text) IS 'sets the object''s name';

CREATE FUNCTION cdc_streams.get_tag(self cdc_streams."lcr$_ddl_record") RETURNS bytea
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_tag';
COMMENT ON FUNCTION cdc_streams.get_tag(cdc_streams."lcr$_ddl_record") IS 'the tag';

CREATE PROCEDURE cdc_streams.set_tag(INOUT self cdc_streams."lcr$_ddl_record", tag bytea)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_set_field';
COMMENT ON PROCEDURE cdc_streams.set_tag(cdc_streams."lcr$_ddl_record", bytea) IS 'sets the tag';

CREATE FUNCTION cdc_streams.get_transaction_id(self cdc_streams."lcr$_ddl_record") RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_transaction_id';
COMMENT ON FUNCTION cdc_streams.get_transaction_id(cdc_streams."lcr$_ddl_record") IS 'the source transaction';

CREATE FUNCTION cdc_streams.get_scn(self cdc_streams."lcr$_ddl_record") RETURNS numeric
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_scn';
COMMENT ON FUNCTION cdc_streams.get_scn(cdc_streams."lcr$_ddl_record") IS 'the change''s SCN';

CREATE FUNCTION cdc_streams.get_commit_scn(self cdc_streams."lcr$_ddl_record") RETURNS numeric
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_commit_scn';
COMMENT ON FUNCTION cdc_streams.get_commit_scn(cdc_streams."lcr$_ddl_record") IS 'the SCN of the transaction''s commit';

CREATE FUNCTION cdc_streams.get_commit_time(self cdc_streams."lcr$_ddl_record") RETURNS timestamptz
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_commit_time';
COMMENT ON FUNCTION cdc_streams.get_commit_time(cdc_streams."lcr$_ddl_record") IS 'when the transaction committed';

CREATE FUNCTION cdc_streams.get_source_time(self cdc_streams."lcr$_ddl_record") RETURNS timestamptz
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_source_time';
COMMENT ON FUNCTION cdc_streams.get_source_time(cdc_streams."lcr$_ddl_record") IS 'when the change was made';

CREATE FUNCTION cdc_streams.get_position(self cdc_streams."lcr$_ddl_record") RETURNS bytea
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_position';
COMMENT ON FUNCTION cdc_streams.get_position(cdc_streams."lcr$_ddl_record") IS 'the record''s place in its stream';

CREATE FUNCTION cdc_streams.is_null_tag(self cdc_streams."lcr$_ddl_record") RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_is_null_tag';
COMMENT ON FUNCTION cdc_streams.is_null_tag(cdc_streams."lcr$_ddl_record") IS 'Y if there is no tag, or else N';

CREATE FUNCTION cdc_streams.get_thread_number(self cdc_streams."lcr$_ddl_record") RETURNS numeric
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_thread_number';
COMMENT ON FUNCTION cdc_streams.get_thread_number(cdc_streams."lcr$_ddl_record") IS 'the extra attribute thread#';

CREATE FUNCTION cdc_streams.get_compatible(self cdc_streams."lcr$_ddl_record") RETURNS integer
    IMMUTABLE STRICT PARALLEL SAFE RETURN 920;
COMMENT ON FUNCTION cdc_streams.get_compatible(cdc_streams."lcr$_ddl_record") IS
    'compatible_9_2(), since no record needs more';

CREATE FUNCTION cdc_streams.get_extra_attribute(
    self cdc_streams."lcr$_ddl_record",
    attribute_name text
) RETURNS cdc_streams.anydata
    IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_extra_attribute';
COMMENT ON FUNCTION cdc_streams.get_extra_attribute(cdc_streams."lcr$_ddl_record", text) IS
    'an extra attribute, or NULL if the record lacks it';

CREATE PROCEDURE cdc_streams.set_extra_attribute(
    INOUT self cdc_streams."lcr$_ddl_record",
    attribute_name text,
    attribute_value cdc_streams.anydata
)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_set_extra_attribute';
COMMENT ON PROCEDURE cdc_streams.set_extra_attribute(cdc_streams."lcr$_ddl_record", text, cdc_streams.anydata) IS
    'sets an extra attribute, or with NULL removes it';

CREATE FUNCTION cdc_streams.get_ddl_text(self cdc_streams."lcr$_ddl_record") RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_ddl_text';
COMMENT ON FUNCTION cdc_streams.get_ddl_text IS 'the statement';

CREATE PROCEDURE cdc_streams.set_ddl_text(INOUT self cdc_streams."lcr$_ddl_record", ddl_text text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_set_field';
COMMENT ON PROCEDURE cdc_streams.set_ddl_text IS 'sets the statement';

CREATE FUNCTION cdc_streams.get_object_type(self cdc_streams."lcr$_ddl_record") RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_object_type';
COMMENT ON FUNCTION cdc_streams.get_object_type IS 'the object''s kind';

CREATE PROCEDURE cdc_streams.set_object_type(INOUT self cdc_streams."lcr$_ddl_record", object_type text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_set_field';
COMMENT ON PROCEDURE cdc_streams.set_object_type IS 'sets the object''s kind';

CREATE FUNCTION cdc_streams.get_logon_user(self cdc_streams."lcr$_ddl_record") RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_logon_user';
COMMENT ON FUNCTION cdc_streams.get_logon_user IS 'the user who ran the statement';

CREATE PROCEDURE cdc_streams.set_logon_user(INOUT self cdc_streams."lcr$_ddl_record", logon_user text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_set_field';
COMMENT ON PROCEDURE cdc_streams.set_logon_user IS 'sets the user who ran the statement';

CREATE FUNCTION cdc_streams.get_current_schema(self cdc_streams."lcr$_ddl_record") RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_current_schema';
COMMENT ON FUNCTION cdc_streams.get_current_schema IS 'the schema of names that have none';

CREATE PROCEDURE cdc_streams.set_current_schema(INOUT self cdc_streams."lcr$_ddl_record", "current_schema" text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_set_field';
COMMENT ON PROCEDURE cdc_streams.set_current_schema IS 'sets the schema of names that have none';

CREATE FUNCTION cdc_streams.get_base_table_owner(self cdc_streams."lcr$_ddl_record") RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_base_table_owner';
COMMENT ON FUNCTION cdc_streams.get_base_table_owner IS 'the schema of the table that the object belongs to';

CREATE PROCEDURE cdc_streams.set_base_table_owner(INOUT self cdc_streams."lcr$_ddl_record", base_table_owner text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_set_field';
COMMENT ON PROCEDURE cdc_streams.set_base_table_owner IS 'sets the schema of the table that the object belongs to';

CREATE FUNCTION cdc_streams.get_base_table_name(self cdc_streams."lcr$_ddl_record") RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_base_table_name';
COMMENT ON FUNCTION cdc_streams.get_base_table_name IS 'the table that the object belongs to';

CREATE PROCEDURE cdc_streams.set_base_table_name(INOUT self cdc_streams."lcr$_ddl_record", base_table_name text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_set_field';
COMMENT ON PROCEDURE cdc_streams.set_base_table_name IS 'sets the table that the object belongs to';
