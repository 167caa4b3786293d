WITH RECURSIVE tables AS (
    SELECT c.*, c.oid::regclass::text AS name, format('to_regclass(%L) IS NULL', c.oid::regclass) AS is_missing, tree.level
    FROM unnest($1 || ARRAY(SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                            WHERE nspname = ANY ($2) AND (relkind, relpersistence, relispartition) = ('r', 'u', false)
                              AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = ('pg_class'::regclass, c.oid, 'e')))) AS root,
         LATERAL (SELECT relid::oid, level FROM pg_partition_tree(root) UNION SELECT root, 0) tree
         JOIN pg_class c ON c.oid = tree.relid
), used (class, id) AS (
    SELECT 'pg_class'::regclass::oid, oid FROM tables
    UNION SELECT 'pg_namespace'::regclass, oid FROM pg_namespace WHERE nspname = ANY ($2)
    UNION SELECT 'pg_class'::regclass, c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
          WHERE nspname = ANY ($2) AND relkind = 'S'
            AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid) = ('pg_class'::regclass, c.oid) AND deptype IN ('a', 'i'))
    UNION SELECT 'pg_type'::regclass, t.oid FROM pg_type t JOIN pg_namespace n ON n.oid = typnamespace
          WHERE nspname = ANY ($2) AND (typtype IN ('e', 'd') OR typrelid IN (SELECT oid FROM pg_class WHERE relkind = 'c'))
    -- Short of those that need a table or a view to be there first.
    UNION SELECT 'pg_proc'::regclass, p.oid FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace JOIN pg_language l ON l.oid = prolang
          WHERE nspname = ANY ($2) AND lanname IN ('sql', 'plpgsql') AND prosqlbody IS NULL AND NOT EXISTS (
              SELECT FROM pg_depend d LEFT JOIN pg_type a ON a.oid = refobjid LEFT JOIN pg_type t ON t.oid IN (a.oid, a.typelem)
              WHERE (classid, objid) = ('pg_proc'::regclass, p.oid) AND (deptype <> 'n' OR t.typrelid IN (SELECT oid FROM pg_class WHERE relkind <> 'c')))
    UNION SELECT next.* FROM used, LATERAL (
        -- What it refers to, short of other tables, and its own parts.
        SELECT refclassid, refobjid FROM pg_depend
        WHERE (classid, objid) = (class, id)
          AND (refclassid <> 'pg_class'::regclass OR refobjid IN (SELECT seqrelid FROM pg_sequence))
        UNION ALL
        SELECT classid, objid FROM pg_depend
        WHERE (refclassid, refobjid) = (class, id) AND deptype IN ('a', 'i')
          AND classid IN ('pg_attrdef'::regclass, 'pg_constraint'::regclass, 'pg_class'::regclass)) next
), own AS (
    SELECT * FROM used WHERE id >= 16384 AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (class, id, 'e'))
), sequences AS (
    SELECT c.*, c.oid::regclass::text AS name, format('to_regclass(%L) IS NULL', c.oid::regclass) AS is_missing,
           format_type(seqtypid, NULL) AS type, d.deptype, d.refobjid AS of_table, d.refobjsubid AS of_column,
           format('START %s INCREMENT %s MINVALUE %s MAXVALUE %s CACHE %s%s', seqstart, seqincrement, seqmin, seqmax, seqcache,
                  CASE WHEN seqcycle THEN ' CYCLE' END) AS options
    FROM own JOIN pg_sequence ON (class, id) = ('pg_class'::regclass, seqrelid) JOIN pg_class c ON c.oid = id
         LEFT JOIN pg_depend d ON (classid, objid, refclassid) = (class, id, class) AND deptype IN ('a', 'i')
), columns AS (
    SELECT attrelid, string_agg(concat(
               quote_ident(attname), ' ', format_type(atttypid, atttypmod), ' COLLATE ' || nullif(attcollation, typcollation)::regcollation,
               CASE attgenerated WHEN '' THEN ' DEFAULT ' || pg_get_expr(adbin, adrelid)
                    ELSE format(' GENERATED ALWAYS AS (%s) %s', pg_get_expr(adbin, adrelid), CASE attgenerated WHEN 's' THEN 'STORED' ELSE 'VIRTUAL' END) END,
               (SELECT format(' GENERATED %s AS IDENTITY (SEQUENCE NAME %s %s)', CASE attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END, name, options)
                FROM sequences WHERE (deptype, of_table, of_column) = ('i', attrelid, attnum)),
               CASE WHEN attnotnull THEN concat((SELECT format(' CONSTRAINT %I', conname) FROM pg_constraint
                                                 WHERE (conrelid, contype, conkey[1]) = (attrelid, 'n', attnum)), ' NOT NULL') END), ', ' ORDER BY attnum) AS list
    FROM used JOIN pg_attribute ON (class, id) = ('pg_class'::regclass, attrelid) AND attnum > 0 AND NOT attisdropped
         JOIN pg_type t ON t.oid = atttypid LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    GROUP BY attrelid
), routines AS (
    SELECT p.*, p.oid::regprocedure::text AS name, pg_has_role(proowner, $3, 'USAGE') AS is_trusted,
           format('NOT EXISTS (SELECT FROM pg_proc WHERE proname = %L AND oid::regprocedure::text = %L)', proname, p.oid::regprocedure) AS is_missing
    FROM own JOIN pg_proc p ON (class, id) = ('pg_proc'::regclass, p.oid) WHERE prokind IN ('f', 'p')
), things (rank, id, kind, name, is_missing, owner, privileges, sql) AS (
    SELECT 0, oid, 'SCHEMA', quote_ident(nspname), format('to_regnamespace(%L) IS NULL', quote_ident(nspname)), nspowner, nspacl,
           format('CREATE SCHEMA %I', nspname)
    FROM used JOIN pg_namespace ON (class, id) = ('pg_namespace'::regclass, oid)
    UNION ALL
    SELECT 1, oid, NULL, NULL, format('NOT EXISTS (SELECT FROM pg_extension WHERE extname = %L)', extname), NULL, NULL,
           format('CREATE EXTENSION IF NOT EXISTS %I SCHEMA %s CASCADE', extname, extnamespace::regnamespace)
    FROM used JOIN pg_extension ON (class, id) = ('pg_extension'::regclass, oid)
    UNION ALL
    SELECT 2, oid, 'SEQUENCE', name, is_missing, CASE WHEN of_table IN (SELECT oid FROM tables) IS NOT TRUE THEN relowner END, relacl,
           CASE WHEN deptype IS DISTINCT FROM 'i' OR of_table NOT IN (SELECT oid FROM tables)
                THEN format('CREATE SEQUENCE %s AS %s %s', name, type, options) END
    FROM sequences
    UNION ALL
    SELECT 3, t.oid, 'TYPE', name, format('to_regtype(%L) IS NULL', name), typowner, NULL, CASE typtype
           WHEN 'e' THEN format('CREATE TYPE %s AS ENUM (%s)', name,
                                (SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid))
           WHEN 'c' THEN format('CREATE TYPE %s AS (%s)', name, (SELECT list FROM columns WHERE attrelid = typrelid))
           WHEN 'r' THEN (SELECT format('CREATE TYPE %s AS RANGE (subtype = %s)', name, rngsubtype::regtype) FROM pg_range WHERE rngtypid = t.oid)
           ELSE concat('CREATE DOMAIN ', name, ' AS ', format_type(typbasetype, typtypmod), ' COLLATE ' || nullif(typcollation, 0)::regcollation,
                       ' DEFAULT ' || pg_get_expr(typdefaultbin, 0), CASE WHEN typnotnull THEN ' NOT NULL' END,
                       (SELECT string_agg(format(' CONSTRAINT %I %s', conname, pg_get_constraintdef(oid)), '' ORDER BY oid)
                        FROM pg_constraint WHERE contypid = t.oid AND contype = 'c' AND convalidated)) END
    FROM own JOIN pg_type t ON (class, id) = ('pg_type'::regclass, t.oid), format_type(t.oid, NULL) AS name
    WHERE typtype IN ('e', 'd', 'r') OR typrelid IN (SELECT oid FROM pg_class WHERE relkind = 'c')
    UNION ALL
    -- Until the load is done, one whose owner lacks the rights of the propagation's user runs as that owner.
    SELECT 3, oid, 'ROUTINE', name, is_missing, proowner, proacl, concat(
               pg_get_functiondef(oid),
               CASE WHEN prosecdef OR NOT is_trusted THEN format('; ALTER ROUTINE %s SECURITY DEFINER; ALTER ROUTINE %1$s OWNER TO %s', name, proowner::regrole) END,
               CASE WHEN proacl IS NOT NULL THEN format('; REVOKE ALL ON ROUTINE %s FROM PUBLIC', name) END)
    FROM routines
    UNION ALL
    -- Without its policies, a grant would show rows that they hide.
    SELECT 4, oid, 'TABLE', name, is_missing, relowner, CASE WHEN NOT relrowsecurity THEN relacl END,
           concat('CREATE ', CASE relpersistence WHEN 'u' THEN 'UNLOGGED ' END, 'TABLE ', name, ' (', (SELECT list FROM columns WHERE attrelid = oid), ')', ' PARTITION BY ' || pg_get_partkeydef(oid),
                  ' WITH (' || (SELECT string_agg(format('%I = %L', option_name, option_value), ', ') FROM pg_options_to_table(reloptions)) || ')')
    FROM tables
), pieces (rank, id, is_needed, sql) AS (
    SELECT rank, id, is_missing, sql FROM things
    UNION ALL
    SELECT 5, level::oid, is_missing, format('ALTER TABLE %s ATTACH PARTITION %s %s', inhparent::regclass, name, pg_get_expr(relpartbound, oid))
    FROM tables JOIN pg_inherits ON inhrelid = oid AND relispartition
    UNION ALL
    SELECT 6, s.oid, s.is_missing || ' AND ' || t.is_missing, format('ALTER SEQUENCE %s OWNED BY %s.%I', s.name, t.name, attname)
    FROM sequences s JOIN tables t ON t.oid = of_table JOIN pg_attribute ON (attrelid, attnum) = (of_table, of_column) WHERE deptype = 'a'
    UNION ALL
    SELECT 20, level::oid, is_missing,
           format('ALTER TABLE %s ADD CONSTRAINT %I %s', name, conname, pg_get_constraintdef(k.oid))
    FROM tables t JOIN pg_constraint k ON conrelid = t.oid WHERE contype IN ('c', 'p', 'u', 'x') AND conislocal AND conparentid = 0
    UNION ALL
    SELECT 21, i.oid, is_missing, replace(pg_get_indexdef(i.oid), format('INDEX %I ON ONLY ', i.relname), format('INDEX %I ON ', i.relname))
    FROM tables t JOIN pg_index ON indrelid = t.oid JOIN pg_class i ON i.oid = indexrelid
    WHERE indisvalid AND NOT i.relispartition AND NOT EXISTS (SELECT FROM pg_constraint WHERE (conrelid, conindid) = (t.oid, i.oid) AND contype <> 'f')
    UNION ALL
    SELECT 22, k.oid, is_missing, format('ALTER TABLE %s ADD CONSTRAINT %I %s', name, conname, pg_get_constraintdef(k.oid))
    FROM tables t JOIN pg_constraint k ON conrelid = t.oid WHERE contype = 'f' AND conparentid = 0 AND confrelid IN (SELECT oid FROM tables)
    UNION ALL
    -- A table that is being replicated already may be behind the load, so its rows are not checked.
    SELECT 22, k.oid, format('to_regclass(%L) IS NOT NULL AND NOT EXISTS (SELECT FROM pg_constraint WHERE (conrelid, conname) = (to_regclass(%L), %L))',
                             CASE WHEN conrelid = ANY ($1) THEN confrelid ELSE conrelid END::regclass, conrelid::regclass, conname),
           format('ALTER TABLE %s ADD CONSTRAINT %I %s%s', conrelid::regclass, conname, pg_get_constraintdef(k.oid), CASE WHEN convalidated THEN ' NOT VALID' END)
    FROM pg_constraint k JOIN pg_class c ON c.oid = conrelid
    WHERE contype = 'f' AND conparentid = 0 AND relkind = 'r' AND ARRAY[conrelid, confrelid] <@ $4 AND (conrelid = ANY ($1)) <> (confrelid = ANY ($1))
    UNION ALL
    SELECT 23, oid, is_missing, format('ALTER ROUTINE %s SECURITY INVOKER', name) FROM routines WHERE NOT (prosecdef OR is_trusted)
    UNION ALL
    SELECT CASE kind WHEN 'SCHEMA' THEN 1 ELSE 10 END, id, is_missing || CASE WHEN r.oid IS NOT NULL THEN format(' AND to_regrole(%L) IS NOT NULL', quote_ident(rolname)) ELSE '' END,
           format('GRANT %s ON %s %s TO %s', string_agg(privilege_type, ', '), kind, name, coalesce(quote_ident(rolname), 'PUBLIC'))
    FROM things, aclexplode(privileges) LEFT JOIN pg_roles r ON r.oid = grantee
    WHERE grantee IS DISTINCT FROM owner AND privilege_type <> 'MAINTAIN' GROUP BY id, is_missing, kind, name, r.oid, rolname
    UNION ALL
    -- The schemas first: a new owner needs CREATE there.
    -- A table that lacks its owner is the link's, unless it could then give the link's rights to another's code.
    SELECT CASE kind WHEN 'SCHEMA' THEN 1 ELSE 11 + rank END, id,
           CASE WHEN kind IN ('SCHEMA', 'TABLE') AND NOT pg_has_role(owner, $3, 'USAGE') AND EXISTS (SELECT FROM routines WHERE NOT is_trusted) THEN is_missing
                ELSE format('%s AND EXISTS (SELECT FROM pg_roles WHERE rolname = %L AND pg_has_role(oid, ''USAGE''))', is_missing, rolname) END,
           format('ALTER %s %s OWNER TO %I', kind, name, rolname)
    FROM things JOIN pg_roles r ON r.oid = owner
)
SELECT sql, is_needed, rank >= 20 AS follows_load FROM pieces WHERE sql IS NOT NULL ORDER BY rank, id, sql
