-- One line for each fact about the extension's members. There are no OIDs in it, and no column
-- numbers, since a dropped column leaves a hole in those.

WITH extension AS (SELECT * FROM pg_extension WHERE extname = 'pg_cdc'),
direct AS (
    SELECT classid, objid FROM pg_depend, extension e
    WHERE (refclassid, refobjid, deptype) = ('pg_extension'::regclass, e.oid, 'e')),
owned AS (SELECT objid AS relation FROM direct WHERE classid = 'pg_class'::regclass),
member AS (
    TABLE direct
    UNION SELECT 'pg_class'::regclass, indexrelid FROM pg_index JOIN owned ON relation = indrelid
    UNION SELECT 'pg_constraint'::regclass, oid FROM pg_constraint JOIN owned ON relation = conrelid
    UNION SELECT 'pg_constraint'::regclass, oid FROM pg_constraint JOIN direct ON (classid, objid) = ('pg_type'::regclass, contypid)
    UNION SELECT 'pg_trigger'::regclass, oid FROM pg_trigger JOIN owned ON relation = tgrelid WHERE NOT tgisinternal
    UNION SELECT 'pg_policy'::regclass, oid FROM pg_policy JOIN owned ON relation = polrelid
    UNION SELECT 'pg_rewrite'::regclass, oid FROM pg_rewrite JOIN owned ON relation = ev_class),

-- A NULL list of privileges stands for the default ones.
definition (classid, objid, objsubid, text, acl) AS (
    SELECT tableoid, oid, 0, ROW(nspowner::regrole)::text, coalesce(nspacl, acldefault('n', nspowner))
    FROM pg_namespace
    UNION ALL
    SELECT tableoid, oid, 0,
           ROW(relowner::regrole, relpersistence, relreplident, relrowsecurity, relforcerowsecurity,
               ARRAY(SELECT unnest(reloptions) ORDER BY 1), pg_get_partkeydef(oid), pg_get_indexdef(oid),
               (SELECT ROW(seqtypid::regtype, seqstart, seqincrement, seqmin, seqmax, seqcache, seqcycle)
                FROM pg_sequence WHERE seqrelid = oid))::text,
           coalesce(relacl, acldefault(CASE relkind WHEN 'S' THEN 's' ELSE 'r' END::"char", relowner))
    FROM pg_class
    UNION ALL
    SELECT 'pg_class'::regclass, attrelid, attnum,
           ROW(rank() OVER (PARTITION BY attrelid ORDER BY attnum), format_type(atttypid, atttypmod),
               attcollation::regcollation, attnotnull, attidentity, attgenerated, attstorage,
               -- Some servers stamp every column with this option, whose value differs each time.
               ARRAY(SELECT o FROM unnest(attoptions) o WHERE NOT starts_with(o, 'pg_attver=') ORDER BY 1),
               pg_get_expr(adbin, adrelid))::text,
           attacl
    FROM pg_attribute JOIN owned ON relation = attrelid
         LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attnum > 0 AND NOT attisdropped
    UNION ALL
    SELECT classid, oid, 0,
           proowner::regrole || ' ' || CASE WHEN prokind <> 'a' THEN pg_get_functiondef(oid) ELSE '' END,
           coalesce(proacl, acldefault('f', proowner))
    FROM pg_proc JOIN direct ON (classid, objid) = ('pg_proc'::regclass, oid)
    UNION ALL
    SELECT tableoid, oid, 0,
           ROW(typowner::regrole, typtype, format_type(typbasetype, typtypmod), typnotnull, typdefault,
               ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder),
               ARRAY(SELECT attname || ' ' || format_type(atttypid, atttypmod) FROM pg_attribute
                     WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped ORDER BY attnum))::text,
           coalesce(typacl, acldefault('T', typowner))
    FROM pg_type t
    UNION ALL
    SELECT tableoid, oid, 0, pg_get_constraintdef(oid), NULL FROM pg_constraint
    UNION ALL
    SELECT tableoid, oid, 0, ROW(tgenabled, pg_get_triggerdef(oid))::text, NULL FROM pg_trigger
    UNION ALL
    SELECT tableoid, oid, 0,
           ROW(polcmd, polpermissive, polroles::regrole[], pg_get_expr(polqual, polrelid),
               pg_get_expr(polwithcheck, polrelid))::text,
           NULL
    FROM pg_policy
    UNION ALL
    -- A view's query is a rule.
    SELECT 'pg_rewrite'::regclass, oid, 0, pg_get_ruledef(oid), NULL FROM pg_rewrite JOIN owned ON relation = ev_class
    UNION ALL
    SELECT tableoid, oid, 0,
           ROW(evtowner::regrole, evtevent, evtfoid::regprocedure, evtenabled,
               ARRAY(SELECT unnest(evttags) ORDER BY 1))::text,
           NULL
    FROM pg_event_trigger)

SELECT format('%s %s: %s', object.type, object.identity, fact)
FROM member m LEFT JOIN definition d USING (classid, objid),
     pg_identify_object(classid, objid, coalesce(d.objsubid, 0)) object,
     LATERAL (SELECT coalesce(d.text, 'exists')
              UNION ALL
              SELECT 'privilege ' || unnest(d.acl)::text
              UNION ALL
              SELECT 'comment ' || description FROM pg_description c
              WHERE (c.classoid, c.objoid, c.objsubid) = (m.classid, m.objid, coalesce(d.objsubid, 0))) facts (fact)
UNION ALL
SELECT format('version %s in %s', extversion, extnamespace::regnamespace) FROM extension
UNION ALL
SELECT format('dumped %s: %s', relation::regclass, condition)
FROM extension, unnest(extconfig, extcondition) dumped (relation, condition)
