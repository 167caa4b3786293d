CREATE FUNCTION cdc_streams.get_source_database_name(self cdc_streams."lcr$_row_record") RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_source_database_name';
COMMENT ON FUNCTION cdc_streams.get_source_database_name(cdc_streams."lcr$_row_record") IS
    'the database that the change was made in';

CREATE PROCEDURE cdc_streams.set_source_database_name(
    INOUT self cdc_streams."lcr$_row_record",
    source_database_name text
)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_set_field';
COMMENT ON PROCEDURE cdc_streams.set_source_database_name(cdc_streams."lcr$_row_record", text) IS
    'sets the database that the change was made in';

CREATE FUNCTION cdc_streams.get_command_type(self cdc_streams."lcr$_row_record") RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_command_type';
COMMENT ON FUNCTION cdc_streams.get_command_type(cdc_streams."lcr$_row_record") IS 'the command';

CREATE PROCEDURE cdc_streams.set_command_type(INOUT self cdc_streams."lcr$_row_record", command_type text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_set_field';
COMMENT ON PROCEDURE cdc_streams.set_command_type(cdc_streams."lcr$_row_record", text) IS 'sets the command';

CREATE FUNCTION cdc_streams.get_object_owner(self cdc_streams."lcr$_row_record") RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_object_owner';
COMMENT ON FUNCTION cdc_streams.get_object_owner(cdc_streams."lcr$_row_record") IS 'the object''s schema';

CREATE PROCEDURE cdc_streams.set_object_owner(INOUT self cdc_streams."lcr$_row_record", object_owner text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_set_field';
COMMENT ON PROCEDURE cdc_streams.set_object_owner(cdc_streams."lcr$_row_record", text) IS 'sets the object''s schema';

CREATE FUNCTION cdc_streams.get_object_name(self cdc_streams."lcr$_row_record") RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_object_name';
COMMENT ON FUNCTION cdc_streams.get_object_name(cdc_streams."lcr$_row_record") IS 'the object''s name';

CREATE PROCEDURE cdc_streams.set_object_name(INOUT self cdc_streams."lcr$_row_record", object_name text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_set_field';
COMMENT ON PROCEDURE cdc_streams.set_object_name(cdc_streams."lcr$_row_record", text) IS 'sets the object''s name';

CREATE FUNCTION cdc_streams.get_tag(self cdc_streams."lcr$_row_record") RETURNS bytea
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_tag';
COMMENT ON FUNCTION cdc_streams.get_tag(cdc_streams."lcr$_row_record") IS 'the tag';

CREATE PROCEDURE cdc_streams.set_tag(INOUT self cdc_streams."lcr$_row_record", tag bytea)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_set_field';
COMMENT ON PROCEDURE cdc_streams.set_tag(cdc_streams."lcr$_row_record", bytea) IS 'sets the tag';

CREATE FUNCTION cdc_streams.get_transaction_id(self cdc_streams."lcr$_row_record") RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_transaction_id';
COMMENT ON FUNCTION cdc_streams.get_transaction_id(cdc_streams."lcr$_row_record") IS 'the source transaction';

CREATE FUNCTION cdc_streams.get_scn(self cdc_streams."lcr$_row_record") RETURNS numeric
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_scn';
COMMENT ON FUNCTION cdc_streams.get_scn(cdc_streams."lcr$_row_record") IS 'the change''s SCN';

CREATE FUNCTION cdc_streams.get_commit_scn(self cdc_streams."lcr$_row_record") RETURNS numeric
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_commit_scn';
COMMENT ON FUNCTION cdc_streams.get_commit_scn(cdc_streams."lcr$_row_record") IS 'the SCN of the transaction''s commit';

CREATE FUNCTION cdc_streams.get_commit_time(self cdc_streams."lcr$_row_record") RETURNS timestamptz
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_commit_time';
COMMENT ON FUNCTION cdc_streams.get_commit_time(cdc_streams."lcr$_row_record") IS 'when the transaction committed';

CREATE FUNCTION cdc_streams.get_source_time(self cdc_streams."lcr$_row_record") RETURNS timestamptz
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_source_time';
COMMENT ON FUNCTION cdc_streams.get_source_time(cdc_streams."lcr$_row_record") IS 'when the change was made';

CREATE FUNCTION cdc_streams.get_position(self cdc_streams."lcr$_row_record") RETURNS bytea
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_position';
COMMENT ON FUNCTION cdc_streams.get_position(cdc_streams."lcr$_row_record") IS 'the record''s place in its stream';

CREATE FUNCTION cdc_streams.is_null_tag(self cdc_streams."lcr$_row_record") RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_is_null_tag';
COMMENT ON FUNCTION cdc_streams.is_null_tag(cdc_streams."lcr$_row_record") IS 'Y if there is no tag, or else N';

CREATE FUNCTION cdc_streams.get_thread_number(self cdc_streams."lcr$_row_record") RETURNS numeric
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_thread_number';
COMMENT ON FUNCTION cdc_streams.get_thread_number(cdc_streams."lcr$_row_record") IS 'the extra attribute thread#';

CREATE FUNCTION cdc_streams.get_compatible(self cdc_streams."lcr$_row_record") RETURNS integer
    IMMUTABLE STRICT PARALLEL SAFE RETURN 920;
COMMENT ON FUNCTION cdc_streams.get_compatible(cdc_streams."lcr$_row_record") IS
    'compatible_9_2(), since no record needs more';

CREATE FUNCTION cdc_streams.get_extra_attribute(
    self cdc_streams."lcr$_row_record",
    attribute_name text
) RETURNS cdc_streams.anydata
    IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_extra_attribute';
COMMENT ON FUNCTION cdc_streams.get_extra_attribute(cdc_streams."lcr$_row_record", text) IS
    'an extra attribute, or NULL if the record lacks it';

CREATE PROCEDURE cdc_streams.set_extra_attribute(
    INOUT self cdc_streams."lcr$_row_record",
    attribute_name text,
    attribute_value cdc_streams.anydata
)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_set_extra_attribute';
COMMENT ON PROCEDURE cdc_streams.set_extra_attribute(cdc_streams."lcr$_row_record", text, cdc_streams.anydata) IS
    'sets an extra attribute, or with NULL removes it';

CREATE FUNCTION cdc_streams.get_value(
    self cdc_streams."lcr$_row_record",
    value_type text,
    column_name text,
    use_old text DEFAULT 'Y'
) RETURNS cdc_streams.anydata
    IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_value';
COMMENT ON FUNCTION cdc_streams.get_value IS 'a column''s old or new value, or NULL if the record lacks it';

CREATE FUNCTION cdc_streams.get_values(
    self cdc_streams."lcr$_row_record",
    value_type text,
    use_old text DEFAULT 'Y'
) RETURNS cdc_streams."lcr$_row_list"
    IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_values';
COMMENT ON FUNCTION cdc_streams.get_values IS 'the old or the new values';

CREATE PROCEDURE cdc_streams.set_value(
    INOUT self cdc_streams."lcr$_row_record",
    value_type text,
    column_name text,
    column_value cdc_streams.anydata
)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_set_value';
COMMENT ON PROCEDURE cdc_streams.set_value IS 'replaces a value that the record has';

CREATE PROCEDURE cdc_streams.set_values(
    INOUT self cdc_streams."lcr$_row_record",
    value_type text,
    value_list cdc_streams."lcr$_row_list"
)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_set_values';
COMMENT ON PROCEDURE cdc_streams.set_values IS 'replaces all the old or all the new values';

CREATE PROCEDURE cdc_streams.add_column(
    INOUT self cdc_streams."lcr$_row_record",
    value_type text,
    column_name text,
    column_value cdc_streams.anydata
)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_add_column';
COMMENT ON PROCEDURE cdc_streams.add_column IS 'adds a value that the record lacks';

CREATE PROCEDURE cdc_streams.delete_column(
    INOUT self cdc_streams."lcr$_row_record",
    column_name text,
    value_type text DEFAULT '*'
)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_delete_column';
COMMENT ON PROCEDURE cdc_streams.delete_column IS 'removes a column''s values';

CREATE PROCEDURE cdc_streams.rename_column(
    INOUT self cdc_streams."lcr$_row_record",
    from_column_name text,
    to_column_name text,
    value_type text DEFAULT '*'
)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_rename_column';
COMMENT ON PROCEDURE cdc_streams.rename_column IS 'renames a column';

CREATE FUNCTION cdc_streams.get_row_text(self cdc_streams."lcr$_row_record") RETURNS text
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_row_text';
COMMENT ON FUNCTION cdc_streams.get_row_text IS 'the change as an SQL statement';

CREATE FUNCTION cdc_streams.get_where_clause(self cdc_streams."lcr$_row_record") RETURNS text
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_where_clause';
COMMENT ON FUNCTION cdc_streams.get_where_clause IS 'a WHERE clause that finds the row';

-- Values are always whole.

CREATE FUNCTION cdc_streams.get_lob_information(
    self cdc_streams."lcr$_row_record",
    value_type text,
    column_name text,
    use_old text DEFAULT 'Y'
) RETURNS numeric
    IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_lob_information';
COMMENT ON FUNCTION cdc_streams.get_lob_information IS 'not_a_lob(), or NULL if the record lacks the column';

CREATE FUNCTION cdc_streams.get_long_information(
    self cdc_streams."lcr$_row_record",
    value_type text,
    column_name text,
    use_old text DEFAULT 'Y'
) RETURNS numeric
    IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_lob_information';
COMMENT ON FUNCTION cdc_streams.get_long_information IS 'not_a_long(), or NULL if the record lacks the column';

CREATE FUNCTION cdc_streams.get_lob_offset(
    self cdc_streams."lcr$_row_record",
    value_type text,
    column_name text
) RETURNS numeric
    IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_lob_extent';
COMMENT ON FUNCTION cdc_streams.get_lob_offset IS 'always NULL';

CREATE FUNCTION cdc_streams.get_lob_operation_size(
    self cdc_streams."lcr$_row_record",
    value_type text,
    column_name text
) RETURNS numeric
    IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_get_lob_extent';
COMMENT ON FUNCTION cdc_streams.get_lob_operation_size IS 'always NULL';

CREATE PROCEDURE cdc_streams.set_lob_information(
    INOUT self cdc_streams."lcr$_row_record",
    value_type text,
    column_name text,
    lob_information numeric
)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_set_lob_field';
COMMENT ON PROCEDURE cdc_streams.set_lob_information IS 'accepts only not_a_lob()';

CREATE PROCEDURE cdc_streams.set_lob_offset(
    INOUT self cdc_streams."lcr$_row_record",
    value_type text,
    column_name text,
    lob_offset numeric
)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_set_lob_field';
COMMENT ON PROCEDURE cdc_streams.set_lob_offset IS 'accepts only NULL';

CREATE PROCEDURE cdc_streams.set_lob_operation_size(
    INOUT self cdc_streams."lcr$_row_record",
    value_type text,
    column_name text,
    lob_operation_size numeric
)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_lcr_set_lob_field';
COMMENT ON PROCEDURE cdc_streams.set_lob_operation_size IS 'accepts only NULL';
