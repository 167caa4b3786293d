CREATE FUNCTION cdc_streams.compatible_9_2() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 920;
COMMENT ON FUNCTION cdc_streams.compatible_9_2 IS 'Oracle 9.2, to compare with get_compatible';

CREATE FUNCTION cdc_streams.compatible_10_1() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 1010;
COMMENT ON FUNCTION cdc_streams.compatible_10_1 IS 'Oracle 10.1, to compare with get_compatible';

CREATE FUNCTION cdc_streams.compatible_10_2() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 1020;
COMMENT ON FUNCTION cdc_streams.compatible_10_2 IS 'Oracle 10.2, to compare with get_compatible';

CREATE FUNCTION cdc_streams.compatible_11_1() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 1110;
COMMENT ON FUNCTION cdc_streams.compatible_11_1 IS 'Oracle 11.1, to compare with get_compatible';

CREATE FUNCTION cdc_streams.compatible_11_2() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 1120;
COMMENT ON FUNCTION cdc_streams.compatible_11_2 IS 'Oracle 11.2, to compare with get_compatible';

CREATE FUNCTION cdc_streams.max_compatible() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 2147483647;
COMMENT ON FUNCTION cdc_streams.max_compatible IS 'more than any release';

-- From DBMS_LCR. Records give only the first of each kind; the others let a ported test compile.

CREATE FUNCTION cdc_streams.not_a_lob() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 1;
COMMENT ON FUNCTION cdc_streams.not_a_lob IS 'to compare with get_lob_information';

CREATE FUNCTION cdc_streams.null_lob() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 2;
COMMENT ON FUNCTION cdc_streams.null_lob IS 'to compare with get_lob_information';

CREATE FUNCTION cdc_streams.inline_lob() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 3;
COMMENT ON FUNCTION cdc_streams.inline_lob IS 'to compare with get_lob_information';

CREATE FUNCTION cdc_streams.empty_lob() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 4;
COMMENT ON FUNCTION cdc_streams.empty_lob IS 'to compare with get_lob_information';

CREATE FUNCTION cdc_streams.lob_chunk() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 5;
COMMENT ON FUNCTION cdc_streams.lob_chunk IS 'to compare with get_lob_information';

CREATE FUNCTION cdc_streams.last_lob_chunk() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 6;
COMMENT ON FUNCTION cdc_streams.last_lob_chunk IS 'to compare with get_lob_information';

CREATE FUNCTION cdc_streams.not_a_long() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 1;
COMMENT ON FUNCTION cdc_streams.not_a_long IS 'to compare with get_long_information';

CREATE FUNCTION cdc_streams.null_long() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 2;
COMMENT ON FUNCTION cdc_streams.null_long IS 'to compare with get_long_information';

CREATE FUNCTION cdc_streams.inline_long() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 3;
COMMENT ON FUNCTION cdc_streams.inline_long IS 'to compare with get_long_information';

CREATE FUNCTION cdc_streams.long_chunk() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 4;
COMMENT ON FUNCTION cdc_streams.long_chunk IS 'to compare with get_long_information';

CREATE FUNCTION cdc_streams.last_long_chunk() RETURNS integer IMMUTABLE PARALLEL SAFE RETURN 5;
COMMENT ON FUNCTION cdc_streams.last_long_chunk IS 'to compare with get_long_information';
