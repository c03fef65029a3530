-- (fact, remedy) for each thing about table $1 that a swap cannot carry over; to a hypertable, if $2.
WITH t AS (
  SELECT * FROM pg_class WHERE oid = $1
), incoming AS (
  SELECT k.*, c.relkind, c.relowner FROM t, pg_constraint k JOIN pg_class c ON c.oid = k.conrelid
  WHERE k.contype = 'f' AND k.conparentid = 0
    AND (k.confrelid = t.oid OR k.confrelid IN (SELECT relid FROM pg_partition_ancestors(t.oid)))
), parent AS (
  SELECT p.*, partdefid FROM t JOIN pg_inherits ON inhrelid = t.oid JOIN pg_class p ON p.oid = inhparent
  JOIN pg_partitioned_table ON partrelid = p.oid
)
SELECT fact, coalesce(remedy || CASE WHEN is_dependent AND NOT $2::boolean THEN ', or use --in-place' ELSE '' END,
                      'use --in-place') AS remedy
FROM :replacement_obstacles
UNION
SELECT format('%s belongs to %s', what, owner::regrole), format('GRANT %s TO %I', owner::regrole, current_user)
FROM (SELECT 'it', relowner FROM t
      UNION ALL SELECT format('its parent %s', oid::regclass), relowner FROM parent
      UNION ALL SELECT format('foreign key %I of %s refers to it and', conname, conrelid::regclass), relowner FROM incoming
) owned (what, owner) WHERE NOT pg_has_role(owner, 'USAGE')
UNION
SELECT 'the copy needs a schema of its own', format('GRANT CREATE ON DATABASE %I TO %I', current_database(), current_user)
WHERE NOT has_database_privilege(current_database(), 'CREATE')
UNION
SELECT format('the new table cannot be put into schema %s', relnamespace::regnamespace),
       format('GRANT CREATE ON SCHEMA %s TO %I', relnamespace::regnamespace, current_user)
FROM t WHERE NOT has_schema_privilege(relnamespace, 'CREATE')
UNION
SELECT format('foreign key %I of %s refers to it, and that table is partitioned, so the key would be checked again under a lock',
              conname, conrelid::regclass), 'use --in-place'
FROM incoming WHERE relkind = 'p' OR EXISTS (
  SELECT FROM pg_inherits JOIN pg_class c ON c.oid = inhrelid
  WHERE inhparent = conrelid AND c.relnamespace::regnamespace::text = '_timescaledb_internal')
UNION
SELECT format('publication %I is FOR ALL TABLES, and would send the copy to its subscribers', pubname), 'use --in-place'
FROM pg_publication WHERE puballtables
UNION
SELECT fact, 'use --in-place'
FROM t, LATERAL (VALUES
  ('it takes part in table inheritance', NOT t.relispartition AND EXISTS (SELECT FROM pg_inherits WHERE t.oid IN (inhrelid, inhparent))),
  ('row-level security is forced on its owner',
   t.relrowsecurity AND t.relforcerowsecurity AND NOT (SELECT rolsuper OR rolbypassrls FROM pg_roles WHERE oid = t.relowner)),
  ('attaching the copy would scan a large default partition under a lock',
   EXISTS (SELECT FROM parent WHERE partdefid NOT IN (0, t.oid) AND pg_relation_size(partdefid) > 2 ^ 25)),
  ('it does not use the heap access method', t.relam <> (SELECT oid FROM pg_am WHERE amname = 'heap'))
) others (fact, holds)
WHERE holds
ORDER BY 1
