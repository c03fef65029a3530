-- (fact, remedy) for each thing about table $1 that a swap cannot carry over; to a hypertable, if $2.
-- Dependent objects are refused unless definition.sql is known to handle their kind.
WITH t AS (
  SELECT c.*, y.typarray, c.oid::regclass AS name FROM pg_class c JOIN pg_type y ON y.oid = c.reltype WHERE c.oid = $1
), identity_sequences AS (
  SELECT s.* FROM t, pg_depend d JOIN pg_class s ON s.oid = d.objid
  WHERE d.classid = 'pg_class'::regclass AND d.refclassid = d.classid AND d.refobjid = t.oid
    AND d.deptype = 'i' AND s.relkind = 'S'
), dependents AS (
  SELECT d.classid, d.objid, d.objsubid, NULL AS part FROM t, pg_depend d
  WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = t.oid
  UNION
  SELECT d.classid, d.objid, d.objsubid, 'row type' FROM t, pg_depend d
  WHERE d.refclassid = 'pg_type'::regclass AND d.refobjid IN (t.reltype, t.typarray) AND d.deptype <> 'i'
  UNION
  SELECT d.classid, d.objid, d.objsubid, 'identity sequence' FROM identity_sequences s, pg_depend d
  WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = s.oid
), readers AS (
  SELECT r.oid AS rule, r.rulename, v.* FROM dependents d, pg_rewrite r JOIN pg_class v ON v.oid = r.ev_class
  WHERE d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid
), incoming AS (
  SELECT k.*, c.relkind, c.relowner FROM t, pg_constraint k JOIN pg_class c ON c.oid = k.conrelid
  WHERE k.contype = 'f' AND k.conparentid = 0
    AND (k.confrelid = t.oid OR k.confrelid IN (SELECT relid FROM pg_partition_ancestors(t.oid)))
), outgoing AS (
  SELECT k.* FROM t, pg_constraint k WHERE k.conrelid = t.oid AND k.contype = 'f' AND k.conparentid = 0
), parent AS (
  SELECT p.*, partdefid FROM t JOIN pg_inherits ON inhrelid = t.oid JOIN pg_class p ON p.oid = inhparent
  JOIN pg_partitioned_table ON partrelid = p.oid
), triggers AS (
  SELECT g.* FROM t, pg_trigger g WHERE g.tgrelid = t.oid AND NOT g.tgisinternal AND g.tgname <> 'ebbkeep_capture'
)
SELECT format('%s depends on %s',
              coalesce((SELECT pg_describe_object('pg_class'::regclass, r.oid, 0) FROM readers r
                        WHERE r.rule = d.objid AND r.rulename = '_RETURN'),
                       pg_describe_object(d.classid, d.objid, d.objsubid)),
              coalesce('its ' || d.part, 'it') || ' and would stay bound to the old table') AS fact,
       'drop that first and create it again afterwards' || CASE WHEN $2::boolean THEN '' ELSE ', or use --in-place' END AS remedy
FROM t, dependents d
WHERE d.part IS NOT NULL OR NOT CASE d.classid
  WHEN 'pg_class'::regclass THEN (SELECT oid = t.oid OR relkind IN ('i', 'S', 't') OR oid IN (
    SELECT inhrelid FROM pg_inherits WHERE inhparent = t.oid) FROM pg_class WHERE oid = d.objid)
  WHEN 'pg_type'::regclass THEN d.objid = t.reltype
  WHEN 'pg_attrdef'::regclass THEN (SELECT adrelid = t.oid FROM pg_attrdef WHERE oid = d.objid)
  WHEN 'pg_constraint'::regclass THEN
    (SELECT conrelid = t.oid OR contype = 'f' FROM pg_constraint WHERE oid = d.objid)
  WHEN 'pg_trigger'::regclass THEN (SELECT tgrelid = t.oid OR tgisinternal FROM pg_trigger WHERE oid = d.objid)
  WHEN 'pg_policy'::regclass THEN (SELECT polrelid = t.oid FROM pg_policy WHERE oid = d.objid)
  WHEN 'pg_statistic_ext'::regclass THEN true
  WHEN 'pg_publication_rel'::regclass THEN true
  WHEN 'pg_rewrite'::regclass THEN
    (SELECT relkind = 'v' AND rulename = '_RETURN' AND relpersistence <> 't' FROM readers WHERE rule = d.objid LIMIT 1)
  ELSE false END
UNION
SELECT format('view %s reads it and belongs to %s, so it cannot be pointed at the new table', oid::regclass, relowner::regrole),
       format('GRANT %s TO %I', relowner::regrole, current_user)
FROM readers WHERE relkind = 'v' AND NOT pg_has_role(relowner, 'USAGE')
UNION
SELECT format('%s belongs to %s', what, owner::regrole), format('GRANT %s TO %I', owner::regrole, current_user)
FROM (SELECT 'it', relowner FROM t
      UNION ALL SELECT format('its parent %s', oid::regclass), relowner FROM parent
      UNION ALL SELECT format('foreign key %I of %s refers to it and', conname, conrelid::regclass), relowner FROM incoming
      UNION ALL SELECT format('publication %I', pubname), pubowner
                FROM t JOIN pg_publication_rel ON prrelid = t.oid JOIN pg_publication p ON p.oid = prpubid
) owned (what, owner) WHERE NOT pg_has_role(owner, 'USAGE')
UNION
SELECT format('statistics object %I belongs to %s', x.stxname, x.stxowner::regrole),
       format('GRANT %s TO %I', x.stxowner::regrole, current_user)
FROM t, pg_statistic_ext x WHERE x.stxrelid = t.oid AND NOT pg_has_role(x.stxowner, 'USAGE')
UNION
SELECT 'the copy needs a schema of its own', format('GRANT CREATE ON DATABASE %I TO %I', current_database(), current_user)
WHERE NOT has_database_privilege(current_database(), 'CREATE')
UNION
SELECT format('the new table cannot be put into schema %s', relnamespace::regnamespace),
       format('GRANT CREATE ON SCHEMA %s TO %I', relnamespace::regnamespace, current_user)
FROM (SELECT relnamespace FROM t UNION SELECT relnamespace FROM readers WHERE relpersistence <> 't') schemas
WHERE NOT has_schema_privilege(relnamespace, 'CREATE')
UNION
SELECT format('foreign key %I cannot be created again', conname),
       format('GRANT REFERENCES ON %s TO %I', confrelid::regclass, current_user)
FROM outgoing, unnest(confkey) AS referenced WHERE NOT has_column_privilege(confrelid, referenced, 'REFERENCES')
UNION
SELECT format('trigger %I cannot be created again', tgname),
       format('GRANT EXECUTE ON FUNCTION %s TO %I', tgfoid::regprocedure, current_user)
FROM triggers WHERE NOT has_function_privilege(tgfoid, 'EXECUTE')
UNION
SELECT format('%s has granted rights on it, which only that role can grant again', a.grantor::regrole),
       'revoke them, and grant them as the owner'
FROM t, LATERAL (SELECT t.relacl UNION ALL SELECT attacl FROM pg_attribute WHERE attrelid = t.oid AND NOT attisdropped
                 UNION ALL SELECT relacl FROM identity_sequences) lists (acl), aclexplode(lists.acl) a
WHERE a.grantor <> t.relowner
UNION
SELECT format('index %s is not valid', indexrelid::regclass), 'drop it or reindex it'
FROM t, pg_index WHERE indrelid = t.oid AND NOT indisvalid
UNION
SELECT format('constraint %I is not validated', conname), format('ALTER TABLE %s VALIDATE CONSTRAINT %I', t.name, conname)
FROM t, pg_constraint WHERE conrelid = t.oid AND contype = 'n' AND NOT convalidated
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
  ('it is a typed table', t.reloftype <> 0),
  ('it does not use the heap access method', t.relam <> (SELECT oid FROM pg_am WHERE amname = 'heap')),
  ('it belongs to an extension',
   EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = t.oid AND deptype = 'e')),
  ('it has a security label', EXISTS (SELECT FROM pg_seclabel WHERE classoid = 'pg_class'::regclass AND objoid = t.oid)),
  ('a subscription writes to it', EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = t.oid))
) others (fact, holds)
WHERE holds
ORDER BY 1
