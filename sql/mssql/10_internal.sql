\echo Use "CREATE EXTENSION pg_cdc_mssql CASCADE" to load this file. \quit

CREATE SCHEMA sys;
COMMENT ON SCHEMA sys IS 'SQL Server''s procedures, functions and views for change data capture';

-- The LSN of a commit: see src/change/wide_lsn.rs.
CREATE FUNCTION cdc_internal.lsn_of(cscn bigint) RETURNS bytea IMMUTABLE STRICT PARALLEL SAFE
    RETURN int8send(cscn) || '\x0000'::bytea;
CREATE FUNCTION cdc_internal.lsn_text(cscn bigint) RETURNS text IMMUTABLE STRICT PARALLEL SAFE
    RETURN upper(regexp_replace(encode(cdc_internal.lsn_of(cscn), 'hex'), '(.{8})(.{8})', '\1:\2:'));
CREATE FUNCTION cdc_internal.time_of(microseconds bigint) RETURNS timestamptz STABLE STRICT PARALLEL SAFE
    RETURN timestamptz '2000-01-01 UTC' + nullif(microseconds, 0) * interval '1 microsecond';

-- What the query functions are made of: see src/store/functions.rs.
CREATE FUNCTION cdc_internal.check_gate(table_id integer) RETURNS boolean
    STABLE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_check_gate';
CREATE FUNCTION cdc_internal.check_range(table_id integer, from_lsn bytea, to_lsn bytea, row_filter_option text, is_net boolean)
    RETURNS text
    STABLE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_check_range';
CREATE FUNCTION cdc_internal.padded_lsn(lsn bytea) RETURNS bytea
    IMMUTABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_padded_lsn';
CREATE FUNCTION cdc_internal.net_plan_step(internal, integer, bytea, bytea, bytea, text, VARIADIC "any") RETURNS internal
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_instance_net_plan_step';
CREATE AGGREGATE cdc_internal.net_plan(operation integer, seqval bytea, start_lsn bytea, mask bytea, image text, VARIADIC key "any") (
    SFUNC = cdc_internal.net_plan_step, STYPE = internal, FINALFUNC = cdc_internal.net_plan_finish, FINALFUNC_MODIFY = READ_WRITE);
CREATE FUNCTION cdc_internal.net_operation(plan bytea, operation integer, seqval bytea, merges boolean) RETURNS integer
    IMMUTABLE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_instance_net_operation';
CREATE FUNCTION cdc_internal.net_mask(plan bytea, operation integer, seqval bytea) RETURNS bytea
    IMMUTABLE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_instance_net_mask';

CREATE FUNCTION cdc_internal.may_read_instance(table_id integer) RETURNS boolean
    STABLE PARALLEL RESTRICTED LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_may_read_instance';
CREATE FUNCTION cdc_internal.scans() RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_scans';

-- Before version 18 the server has no min and max for bytea. These take a domain, so that its own
-- win where it has them, and pg_upgrade meets no conflict.
CREATE DOMAIN cdc_internal.lsn AS bytea;
CREATE FUNCTION cdc_internal.smaller(a bytea, b bytea) RETURNS bytea IMMUTABLE STRICT PARALLEL SAFE
    RETURN least(a, b);
CREATE FUNCTION cdc_internal.larger(a bytea, b bytea) RETURNS bytea IMMUTABLE STRICT PARALLEL SAFE
    RETURN greatest(a, b);
CREATE AGGREGATE pg_catalog.min(cdc_internal.lsn) (
    SFUNC = cdc_internal.smaller, STYPE = bytea, COMBINEFUNC = cdc_internal.smaller, PARALLEL = SAFE);
CREATE AGGREGATE pg_catalog.max(cdc_internal.lsn) (
    SFUNC = cdc_internal.larger, STYPE = bytea, COMBINEFUNC = cdc_internal.larger, PARALLEL = SAFE);
-- An aggregate on a domain cannot use an index. These can, and win where sys is on the search_path.
CREATE AGGREGATE sys.min(bytea) (
    SFUNC = cdc_internal.smaller, STYPE = bytea, COMBINEFUNC = cdc_internal.smaller, SORTOP = <, PARALLEL = SAFE);
CREATE AGGREGATE sys.max(bytea) (
    SFUNC = cdc_internal.larger, STYPE = bytea, COMBINEFUNC = cdc_internal.larger, SORTOP = >, PARALLEL = SAFE);
COMMENT ON AGGREGATE sys.min(bytea) IS 'minimum value of all bytea input values';
COMMENT ON AGGREGATE sys.max(bytea) IS 'maximum value of all bytea input values';
COMMENT ON AGGREGATE pg_catalog.min(cdc_internal.lsn) IS 'minimum value of all bytea input values';
COMMENT ON AGGREGATE pg_catalog.max(cdc_internal.lsn) IS 'maximum value of all bytea input values';

