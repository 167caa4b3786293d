-- Not strict: a NULL keeps its type. Dates are overloaded, so that they keep theirs.

CREATE FUNCTION cdc_streams.convertnumber(value numeric) RETURNS cdc_streams.anydata
    STABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_convert';
COMMENT ON FUNCTION cdc_streams.convertnumber IS 'wraps a number';

CREATE FUNCTION cdc_streams.convertbdouble(value double precision) RETURNS cdc_streams.anydata
    STABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_convert';
COMMENT ON FUNCTION cdc_streams.convertbdouble IS 'wraps a double precision number';

CREATE FUNCTION cdc_streams.convertbfloat(value real) RETURNS cdc_streams.anydata
    STABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_convert';
COMMENT ON FUNCTION cdc_streams.convertbfloat IS 'wraps a real number';

CREATE FUNCTION cdc_streams.convertvarchar2(value text) RETURNS cdc_streams.anydata
    STABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_convert';
COMMENT ON FUNCTION cdc_streams.convertvarchar2 IS 'wraps text';

CREATE FUNCTION cdc_streams.convertvarchar(value text) RETURNS cdc_streams.anydata
    STABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_convert';
COMMENT ON FUNCTION cdc_streams.convertvarchar IS 'wraps text';

CREATE FUNCTION cdc_streams.convertchar(value bpchar) RETURNS cdc_streams.anydata
    STABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_convert';
COMMENT ON FUNCTION cdc_streams.convertchar IS 'wraps padded text';

CREATE FUNCTION cdc_streams.convertclob(value text) RETURNS cdc_streams.anydata
    STABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_convert';
COMMENT ON FUNCTION cdc_streams.convertclob IS 'wraps text';

CREATE FUNCTION cdc_streams.convertraw(value bytea) RETURNS cdc_streams.anydata
    STABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_convert';
COMMENT ON FUNCTION cdc_streams.convertraw IS 'wraps bytes';

CREATE FUNCTION cdc_streams.convertblob(value bytea) RETURNS cdc_streams.anydata
    STABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_convert';
COMMENT ON FUNCTION cdc_streams.convertblob IS 'wraps bytes';

CREATE FUNCTION cdc_streams.convertdate(value date) RETURNS cdc_streams.anydata
    STABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_convert';
COMMENT ON FUNCTION cdc_streams.convertdate(date) IS 'wraps a date';

CREATE FUNCTION cdc_streams.convertdate(value timestamp) RETURNS cdc_streams.anydata
    STABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_convert';
COMMENT ON FUNCTION cdc_streams.convertdate(timestamp) IS 'wraps a timestamp';

CREATE FUNCTION cdc_streams.convertdate(value timestamptz) RETURNS cdc_streams.anydata
    STABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_convert';
COMMENT ON FUNCTION cdc_streams.convertdate(timestamptz) IS 'wraps a timestamptz';

CREATE FUNCTION cdc_streams.converttimestamp(value timestamp) RETURNS cdc_streams.anydata
    STABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_convert';
COMMENT ON FUNCTION cdc_streams.converttimestamp(timestamp) IS 'wraps a timestamp';

CREATE FUNCTION cdc_streams.converttimestamp(value timestamptz) RETURNS cdc_streams.anydata
    STABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_convert';
COMMENT ON FUNCTION cdc_streams.converttimestamp(timestamptz) IS 'wraps a timestamptz';

CREATE FUNCTION cdc_streams.converttimestamptz(value timestamptz) RETURNS cdc_streams.anydata
    STABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_convert';
COMMENT ON FUNCTION cdc_streams.converttimestamptz IS 'wraps a timestamp with time zone';

CREATE FUNCTION cdc_streams.convertobject(value anyelement) RETURNS cdc_streams.anydata
    STABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_convert';
COMMENT ON FUNCTION cdc_streams.convertobject IS 'wraps a value of any type, or a logical change record';

-- Procedures, so that a ported "rc := x.getnumber(n)" fails, and does not leave n as it was.

CREATE PROCEDURE cdc_streams.getnumber(self cdc_streams.anydata, INOUT value anyelement)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_get_number';
COMMENT ON PROCEDURE cdc_streams.getnumber IS 'puts a number into a variable';

CREATE PROCEDURE cdc_streams.getbdouble(self cdc_streams.anydata, INOUT value anyelement)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_get_number';
COMMENT ON PROCEDURE cdc_streams.getbdouble IS 'puts a number into a variable';

CREATE PROCEDURE cdc_streams.getbfloat(self cdc_streams.anydata, INOUT value anyelement)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_get_number';
COMMENT ON PROCEDURE cdc_streams.getbfloat IS 'puts a number into a variable';

CREATE PROCEDURE cdc_streams.getvarchar2(self cdc_streams.anydata, INOUT value anyelement)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_get_characters';
COMMENT ON PROCEDURE cdc_streams.getvarchar2 IS 'puts text into a variable';

CREATE PROCEDURE cdc_streams.getvarchar(self cdc_streams.anydata, INOUT value anyelement)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_get_characters';
COMMENT ON PROCEDURE cdc_streams.getvarchar IS 'puts text into a variable';

CREATE PROCEDURE cdc_streams.getchar(self cdc_streams.anydata, INOUT value anyelement)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_get_characters';
COMMENT ON PROCEDURE cdc_streams.getchar IS 'puts text into a variable';

CREATE PROCEDURE cdc_streams.getclob(self cdc_streams.anydata, INOUT value anyelement)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_get_characters';
COMMENT ON PROCEDURE cdc_streams.getclob IS 'puts text into a variable';

CREATE PROCEDURE cdc_streams.getraw(self cdc_streams.anydata, INOUT value anyelement)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_get_bytes';
COMMENT ON PROCEDURE cdc_streams.getraw IS 'puts bytes into a variable';

CREATE PROCEDURE cdc_streams.getblob(self cdc_streams.anydata, INOUT value anyelement)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_get_bytes';
COMMENT ON PROCEDURE cdc_streams.getblob IS 'puts bytes into a variable';

CREATE PROCEDURE cdc_streams.getdate(self cdc_streams.anydata, INOUT value anyelement)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_get_moment';
COMMENT ON PROCEDURE cdc_streams.getdate IS 'puts a date or a timestamp into a variable';

CREATE PROCEDURE cdc_streams.gettimestamp(self cdc_streams.anydata, INOUT value anyelement)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_get_moment';
COMMENT ON PROCEDURE cdc_streams.gettimestamp IS 'puts a date or a timestamp into a variable';

CREATE PROCEDURE cdc_streams.gettimestamptz(self cdc_streams.anydata, INOUT value anyelement)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_get_moment';
COMMENT ON PROCEDURE cdc_streams.gettimestamptz IS 'puts a date or a timestamp into a variable';

CREATE PROCEDURE cdc_streams.getobject(self cdc_streams.anydata, INOUT value anyelement)
    LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_get_object';
COMMENT ON PROCEDURE cdc_streams.getobject IS 'puts the value into a variable of its type';

CREATE FUNCTION cdc_streams.accessnumber(self cdc_streams.anydata) RETURNS numeric
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_access';
COMMENT ON FUNCTION cdc_streams.accessnumber IS 'the value, as a number';

CREATE FUNCTION cdc_streams.accessbdouble(self cdc_streams.anydata) RETURNS double precision
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_access';
COMMENT ON FUNCTION cdc_streams.accessbdouble IS 'the value, as a double precision number';

CREATE FUNCTION cdc_streams.accessbfloat(self cdc_streams.anydata) RETURNS real
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_access';
COMMENT ON FUNCTION cdc_streams.accessbfloat IS 'the value, as a real number';

CREATE FUNCTION cdc_streams.accessvarchar2(self cdc_streams.anydata) RETURNS text
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_access';
COMMENT ON FUNCTION cdc_streams.accessvarchar2 IS 'the value, as text';

CREATE FUNCTION cdc_streams.accessvarchar(self cdc_streams.anydata) RETURNS text
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_access';
COMMENT ON FUNCTION cdc_streams.accessvarchar IS 'the value, as text';

CREATE FUNCTION cdc_streams.accesschar(self cdc_streams.anydata) RETURNS bpchar
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_access';
COMMENT ON FUNCTION cdc_streams.accesschar IS 'the value, as padded text';

CREATE FUNCTION cdc_streams.accessclob(self cdc_streams.anydata) RETURNS text
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_access';
COMMENT ON FUNCTION cdc_streams.accessclob IS 'the value, as text';

CREATE FUNCTION cdc_streams.accessraw(self cdc_streams.anydata) RETURNS bytea
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_access';
COMMENT ON FUNCTION cdc_streams.accessraw IS 'the value, as bytes';

CREATE FUNCTION cdc_streams.accessblob(self cdc_streams.anydata) RETURNS bytea
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_access';
COMMENT ON FUNCTION cdc_streams.accessblob IS 'the value, as bytes';

CREATE FUNCTION cdc_streams.accessdate(self cdc_streams.anydata) RETURNS timestamp
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_access';
COMMENT ON FUNCTION cdc_streams.accessdate IS 'the value, as a date with its time';

CREATE FUNCTION cdc_streams.accesstimestamp(self cdc_streams.anydata) RETURNS timestamp
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_access';
COMMENT ON FUNCTION cdc_streams.accesstimestamp IS 'the value, as a timestamp';

CREATE FUNCTION cdc_streams.accesstimestamptz(self cdc_streams.anydata) RETURNS timestamptz
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_access';
COMMENT ON FUNCTION cdc_streams.accesstimestamptz IS 'the value, as a timestamp with time zone';

CREATE FUNCTION cdc_streams.accessobject(self cdc_streams.anydata, of_type anyelement) RETURNS anyelement
    STABLE PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_access';
COMMENT ON FUNCTION cdc_streams.accessobject IS 'the value, as the type of the second argument, such as NULL::uuid';

CREATE FUNCTION cdc_streams.gettypename(self cdc_streams.anydata) RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_get_type_name';
COMMENT ON FUNCTION cdc_streams.gettypename IS 'Oracle''s name for the value''s type, such as SYS.NUMBER';

CREATE FUNCTION cdc_streams.value_type(self cdc_streams.anydata) RETURNS text
    STABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_value_type';
COMMENT ON FUNCTION cdc_streams.value_type IS 'PostgreSQL''s name for the value''s type';

CREATE FUNCTION cdc_streams.value_text(self cdc_streams.anydata) RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'cdc_anydata_value_text';
COMMENT ON FUNCTION cdc_streams.value_text IS 'a value of any type as text, the same in every session';
