-- (fact, remedy) for each thing that stops ebbkeep from adding partitions to table $1, or from converting it if it is
-- plain. $2 is the partition column, and $3 whether that is a time.
-- A dependent object is refused unless conversion.sql is known to carry its kind.
WITH target AS (
  SELECT c.*, y.typarray, format('%s.%I', c.relnamespace::regnamespace, c.relname) AS name
  FROM pg_class c JOIN pg_type y ON y.oid = c.reltype WHERE c.oid = $1
), t AS (
  SELECT * FROM target WHERE relkind = 'r'
), publications AS (
  SELECT DISTINCT p.oid, p.pubname, p.pubviaroot, p.pubowner
  FROM pg_publication p JOIN pg_publication_tables m USING (pubname)
  JOIN pg_namespace n ON n.nspname = m.schemaname
  JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = m.tablename
  WHERE c.oid = $1 OR c.oid IN (SELECT inhrelid FROM pg_inherits WHERE inhparent = $1)
), identity_sequences AS (
  SELECT d.objid AS oid FROM t JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = t.oid
  JOIN pg_sequence ON d.classid = d.refclassid AND seqrelid = d.objid WHERE d.deptype = 'i'
), dependents AS (
  SELECT d.classid, d.objid, d.objsubid, 'it' AS part FROM t
  JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = t.oid
  UNION
  SELECT d.classid, d.objid, d.objsubid, 'its row type' FROM t
  JOIN pg_depend d ON d.refclassid = 'pg_type'::regclass AND d.refobjid IN (t.reltype, t.typarray) AND d.deptype <> 'i'
  UNION
  SELECT d.classid, d.objid, d.objsubid, 'its identity sequence' FROM identity_sequences s
  JOIN pg_depend d ON d.refclassid = 'pg_class'::regclass AND d.refobjid = s.oid
), readers AS (
  SELECT DISTINCT r.oid AS rule, v.oid, v.relkind, v.relpersistence, v.relowner, v.relnamespace
  FROM dependents d JOIN pg_rewrite r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid AND r.rulename = '_RETURN'
  JOIN pg_class v ON v.oid = r.ev_class
), triggers AS (
  SELECT g.*, p.prosrc, l.lanname FROM t JOIN pg_trigger g ON g.tgrelid = t.oid AND NOT g.tgisinternal
  JOIN pg_proc p ON p.oid = g.tgfoid JOIN pg_language l ON l.oid = p.prolang
), column_pattern (word) AS (
  SELECT '"?' || regexp_replace($2::text, '[^[:alnum:]_]', '.', 'g') || '"?'
)
SELECT format('publication %I sends each partition under its own name, which its subscribers do not have', pubname) AS fact,
       format('ALTER PUBLICATION %I SET (publish_via_partition_root = true)', pubname) AS remedy
FROM publications WHERE NOT pubviaroot
UNION
SELECT format('%s may not create tables in schema %s', role::regrole, relnamespace::regnamespace),
       format('GRANT CREATE ON SCHEMA %s TO %s', relnamespace::regnamespace, role::regrole)
FROM target, LATERAL (SELECT relowner UNION SELECT oid FROM pg_roles WHERE rolname = current_user) roles (role)
WHERE NOT has_schema_privilege(role, relnamespace, 'CREATE')
UNION
SELECT format('%I cannot give new partitions to %s', current_user, relowner::regrole),
       format('GRANT %s TO %I WITH SET TRUE', relowner::regrole, current_user)
FROM target WHERE NOT pg_has_role(relowner, CASE WHEN current_setting('server_version_num')::int < 160000 THEN 'MEMBER' ELSE 'SET' END)
UNION
SELECT format('it is a part of %s', inhparent::regclass), 'remove partition_interval' FROM pg_inherits WHERE inhrelid = $1
UNION
SELECT format('partition %s is being detached', inhrelid::regclass),
       format('if that was interrupted: ALTER TABLE %s DETACH PARTITION %s FINALIZE', inhparent::regclass, inhrelid::regclass)
FROM pg_inherits WHERE inhparent = $1 AND inhdetachpending
UNION
SELECT format('%s inherits from it', inhrelid::regclass), format('ALTER TABLE %s NO INHERIT %s', inhrelid::regclass, t.name)
FROM t JOIN pg_inherits ON inhparent = t.oid
UNION
SELECT format('%s depends on %s, and would stay bound to the first partition',
              coalesce((SELECT pg_describe_object('pg_class'::regclass, r.oid, 0) FROM readers r WHERE r.rule = d.objid),
                       pg_describe_object(d.classid, d.objid, d.objsubid)), d.part),
       'drop that for the conversion and create it again afterwards'
FROM t, dependents d
WHERE d.part <> 'it' OR NOT CASE d.classid
  WHEN 'pg_class'::regclass THEN (SELECT oid = t.oid OR relkind IN ('i', 'S', 't') OR EXISTS (
    SELECT FROM pg_inherits WHERE inhrelid = oid) FROM pg_class WHERE oid = d.objid)
  WHEN 'pg_type'::regclass THEN d.objid = t.reltype
  WHEN 'pg_attrdef'::regclass THEN (SELECT adrelid = t.oid FROM pg_attrdef WHERE oid = d.objid)
  WHEN 'pg_constraint'::regclass THEN (SELECT t.oid IN (conrelid, confrelid) FROM pg_constraint WHERE oid = d.objid)
  WHEN 'pg_trigger'::regclass THEN (SELECT tgrelid = t.oid FROM pg_trigger WHERE oid = d.objid)
  WHEN 'pg_policy'::regclass THEN (SELECT polrelid = t.oid FROM pg_policy WHERE oid = d.objid)
  WHEN 'pg_rewrite'::regclass THEN EXISTS (SELECT FROM readers WHERE rule = d.objid AND relkind = 'v' AND relpersistence <> 't')
  ELSE d.classid IN ('pg_statistic_ext'::regclass, 'pg_publication_rel'::regclass) END
UNION
SELECT format('%s belongs to %s, so it cannot be pointed at the partitioned table', object, owner::regrole),
       format('GRANT %s TO %I', owner::regrole, current_user)
FROM (SELECT 'view ' || oid::regclass, relowner FROM readers WHERE relkind = 'v'
      UNION ALL SELECT format('statistics object %I', stxname), stxowner FROM t JOIN pg_statistic_ext ON stxrelid = t.oid
      UNION ALL SELECT format('publication %I', pubname), pubowner
                FROM t JOIN pg_publication_rel ON prrelid = t.oid JOIN publications p ON p.oid = prpubid) objects (object, owner)
WHERE NOT pg_has_role(owner, 'USAGE')
UNION
SELECT format('view %s cannot be replaced', oid::regclass), format('GRANT CREATE ON SCHEMA %s TO %I', relnamespace::regnamespace, current_user)
FROM readers WHERE relkind = 'v' AND NOT has_schema_privilege(relnamespace, 'CREATE')
UNION
SELECT format('foreign key %I cannot be created again', conname),
       format('GRANT REFERENCES ON %s TO %I', confrelid::regclass, current_user)
FROM t JOIN pg_constraint ON conrelid = t.oid AND contype = 'f' AND conparentid = 0, unnest(confkey) AS referenced
WHERE NOT has_column_privilege(confrelid, referenced, 'REFERENCES')
UNION
SELECT format('trigger %I cannot be created again', tgname),
       format('GRANT EXECUTE ON FUNCTION %s TO %I', tgfoid::regprocedure, current_user)
FROM triggers WHERE NOT has_function_privilege(tgfoid, 'EXECUTE')
UNION
-- Bits 1, 2 and 4 of tgtype are FOR EACH ROW, BEFORE and INSERT.
SELECT format('row trigger %I has a transition table, which a partitioned table cannot have', tgname),
       'make it a statement trigger'
FROM triggers WHERE coalesce(tgoldtable, tgnewtable) IS NOT NULL AND tgtype & 1 = 1
UNION
SELECT format('trigger %I may set %I after a row''s partition has been chosen, which would fail the INSERT', tgname, $2::text),
       'let a default or the application give that value, or set partition_by to another column'
FROM triggers, column_pattern
WHERE tgtype & 7 = 7 AND CASE lanname
  WHEN 'plpgsql' THEN regexp_replace(prosrc, '--.*', '', 'gn') ~* format(
    '(;|/|begin|then|else|loop)[[:space:]]*new([[:space:]]*[.][[:space:]]*%1$s)?[[:space:]]*:?=|into[^;]*new[.]%1$s[^[:alnum:]_]'
    '|(;|begin|then|else)[[:space:]]*return[[:>:]](?![[:space:]]*(new|old|null|coalesce[(](new|old|[, ])*[)])[[:space:]]*;)', word)
  ELSE (prosrc || encode(tgargs, 'escape')) ~* word END
UNION
SELECT format('row trigger %I uses the name of its table, and would get a partition''s', tgname),
       'let its function use pg_partition_root(TG_RELID), or TG_RELID where that is NULL'
FROM triggers WHERE tgtype & 1 = 1 AND prosrc ~* 'tg_(table_name|relname|relid)' AND prosrc !~* 'pg_partition_root'
UNION
SELECT format('before PostgreSQL 15, foreign key %I of %s would take an UPDATE that moves a row for a DELETE', conname, conrelid::regclass),
       'make it ON UPDATE NO ACTION ON DELETE NO ACTION, or upgrade PostgreSQL'
FROM t JOIN pg_constraint ON confrelid = t.oid AND contype = 'f'
WHERE current_setting('server_version_num')::int < 150000
  AND (confupdtype IN ('c', 'n', 'd') OR ($3::boolean AND confdeltype IN ('c', 'n', 'd')))
UNION
SELECT format('%s has granted rights on it, which only that role can grant again', a.grantor::regrole),
       'revoke them, and grant them as the owner'
FROM t, LATERAL (SELECT t.relacl UNION ALL SELECT attacl FROM pg_attribute WHERE attrelid = t.oid AND NOT attisdropped) lists (acl),
     aclexplode(lists.acl) a
WHERE a.grantor <> t.relowner
UNION
SELECT format('index %s is not valid', indexrelid::regclass), 'drop it or reindex it'
FROM t JOIN pg_index ON indrelid = t.oid JOIN pg_class i ON i.oid = indexrelid
WHERE NOT indisvalid AND i.relname <> 'ebbkeep_attach_' || t.oid
UNION
SELECT format('constraint %I is not validated', conname), format('ALTER TABLE %s VALIDATE CONSTRAINT %I', t.name, conname)
FROM t JOIN pg_constraint ON conrelid = t.oid WHERE contype IN ('n', 'f') AND NOT convalidated AND confrelid <> t.oid AND conparentid = 0
UNION
SELECT format('constraint %I is %s, which a partitioned table cannot have', conname,
              CASE contype WHEN 'x' THEN 'an exclusion' ELSE 'NO INHERIT' END),
       format('remove partition_interval, or: ALTER TABLE %s DROP CONSTRAINT %I', t.name, conname)
FROM t JOIN pg_constraint ON conrelid = t.oid WHERE contype = 'x' OR (contype IN ('c', 'n') AND connoinherit)
UNION
SELECT 'it is unlogged', format('ALTER TABLE %s SET LOGGED', name) FROM t WHERE relpersistence = 'u'
UNION
SELECT fact, 'remove partition_interval'
FROM t, LATERAL (VALUES
  ('it is a typed table', t.reloftype <> 0),
  ('it belongs to an extension',
   EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = t.oid AND deptype = 'e')),
  ('it has a security label', EXISTS (SELECT FROM pg_seclabel WHERE classoid = 'pg_class'::regclass AND objoid = t.oid)),
  ('a subscription writes to it', EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = t.oid))
) others (fact, holds)
WHERE holds
ORDER BY 1
