-- (fact, remedy, is_dependent) for each thing about table $1 that cannot be carried over to a table that takes its name.
-- `remedy` is NULL where nothing can be done about it. A dependent object is refused unless its kind is known to be carried.
WITH t AS (
  SELECT c.*, y.typarray FROM pg_class c JOIN pg_type y ON y.oid = c.reltype WHERE c.oid = $1
), identity_sequences AS (
  SELECT s.* FROM t, pg_depend d JOIN pg_class s ON s.oid = d.objid
  WHERE d.classid = 'pg_class'::regclass AND d.refclassid = d.classid AND d.refobjid = t.oid
    AND d.deptype = 'i' AND s.relkind = 'S'
), dependents AS (
  SELECT d.classid, d.objid, d.objsubid, 'it' AS part FROM t, pg_depend d
  WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = t.oid
  UNION
  SELECT d.classid, d.objid, d.objsubid, 'its row type' FROM t, pg_depend d
  WHERE d.refclassid = 'pg_type'::regclass AND d.refobjid IN (t.reltype, t.typarray) AND d.deptype <> 'i'
  UNION
  SELECT d.classid, d.objid, d.objsubid, 'its identity sequence' FROM identity_sequences s, pg_depend d
  WHERE d.refclassid = 'pg_class'::regclass AND d.refobjid = s.oid
), readers AS (
  SELECT DISTINCT r.oid AS rule, v.oid, v.relkind = 'v' AND v.relpersistence <> 't' AS replaceable, v.relowner, v.relnamespace
  FROM dependents d JOIN pg_rewrite r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid AND r.rulename = '_RETURN'
  JOIN pg_class v ON v.oid = r.ev_class
)
SELECT format('%s depends on %s and would stay bound to the old table',
              coalesce((SELECT pg_describe_object('pg_class'::regclass, r.oid, 0) FROM readers r
                        WHERE d.classid = 'pg_rewrite'::regclass AND r.rule = d.objid),
                       pg_describe_object(d.classid, d.objid, d.objsubid)), d.part) AS fact,
       'drop that first and create it again afterwards' AS remedy, true AS is_dependent
FROM t, dependents d
WHERE d.part <> 'it' OR NOT CASE d.classid
  WHEN 'pg_class'::regclass THEN (SELECT oid = t.oid OR relkind IN ('i', 'S', 't') OR oid IN (
    SELECT inhrelid FROM pg_inherits WHERE inhparent = t.oid) FROM pg_class WHERE oid = d.objid)
  WHEN 'pg_type'::regclass THEN d.objid = t.reltype
  WHEN 'pg_attrdef'::regclass THEN (SELECT adrelid = t.oid FROM pg_attrdef WHERE oid = d.objid)
  WHEN 'pg_constraint'::regclass THEN (SELECT conrelid = t.oid OR contype = 'f' FROM pg_constraint WHERE oid = d.objid)
  WHEN 'pg_trigger'::regclass THEN (SELECT tgrelid = t.oid OR tgisinternal FROM pg_trigger WHERE oid = d.objid)
  WHEN 'pg_policy'::regclass THEN (SELECT polrelid = t.oid FROM pg_policy WHERE oid = d.objid)
  WHEN 'pg_rewrite'::regclass THEN EXISTS (SELECT FROM readers WHERE rule = d.objid AND replaceable)
  ELSE d.classid IN ('pg_statistic_ext'::regclass, 'pg_publication_rel'::regclass) END
UNION
SELECT format('%s belongs to %s, so it cannot be pointed at the new table', object, owner::regrole),
       format('GRANT %s TO %I', owner::regrole, current_user), false
FROM (SELECT format('view %s reads it and', oid::regclass), relowner FROM readers WHERE replaceable
      UNION ALL SELECT format('statistics object %I', stxname), stxowner FROM t JOIN pg_statistic_ext ON stxrelid = t.oid
      UNION ALL SELECT format('publication %I', pubname), pubowner
                FROM t JOIN pg_publication_rel ON prrelid = t.oid JOIN pg_publication p ON p.oid = prpubid) objects (object, owner)
WHERE NOT pg_has_role(owner, 'USAGE')
UNION
SELECT format('view %s cannot be replaced', oid::regclass),
       format('GRANT CREATE ON SCHEMA %s TO %I', relnamespace::regnamespace, current_user), false
FROM readers WHERE replaceable AND NOT has_schema_privilege(relnamespace, 'CREATE')
UNION
SELECT format('foreign key %I cannot be created again', conname),
       format('GRANT REFERENCES ON %s TO %I', confrelid::regclass, current_user), false
FROM t JOIN pg_constraint ON conrelid = t.oid AND contype = 'f' AND conparentid = 0, unnest(confkey) AS referenced
WHERE NOT has_column_privilege(confrelid, referenced, 'REFERENCES')
UNION
SELECT format('trigger %I cannot be created again', tgname),
       format('GRANT EXECUTE ON FUNCTION %s TO %I', tgfoid::regprocedure, current_user), false
FROM t JOIN pg_trigger ON tgrelid = t.oid AND NOT tgisinternal AND tgname <> 'ebbkeep_capture'
WHERE NOT has_function_privilege(tgfoid, 'EXECUTE')
UNION
SELECT format('%s has granted rights on it, which only that role can grant again', a.grantor::regrole),
       'revoke them, and grant them as the owner', false
FROM t, LATERAL (SELECT t.relacl UNION ALL SELECT attacl FROM pg_attribute WHERE attrelid = t.oid AND NOT attisdropped
                 UNION ALL SELECT relacl FROM identity_sequences) lists (acl), aclexplode(lists.acl) a
WHERE a.grantor <> t.relowner
UNION
SELECT format('index %s is not valid', indexrelid::regclass), 'drop it or reindex it', false
FROM t JOIN pg_index ON indrelid = t.oid JOIN pg_class i ON i.oid = indexrelid
WHERE NOT indisvalid AND i.relname <> 'ebbkeep_attach_' || t.oid
UNION
SELECT format('constraint %I is not validated', conname),
       format('ALTER TABLE %s VALIDATE CONSTRAINT %I', t.oid::regclass, conname), false
FROM t JOIN pg_constraint ON conrelid = t.oid WHERE contype = 'n' AND NOT convalidated
UNION
SELECT format('a trigger of foreign key %I is disabled, and would be enabled again', conname),
       format('ALTER TABLE %s ENABLE TRIGGER ALL', tgrelid::regclass), false
FROM t JOIN pg_constraint k ON t.oid IN (conrelid, confrelid) JOIN pg_trigger ON tgconstraint = k.oid
WHERE contype = 'f' AND tgenabled <> 'O'
UNION
SELECT fact, NULL, false
FROM t, LATERAL (VALUES
  ('it is a typed table', t.reloftype <> 0),
  ('it belongs to an extension',
   EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = t.oid AND deptype = 'e')),
  ('it has a security label', EXISTS (SELECT FROM pg_seclabel WHERE classoid = 'pg_class'::regclass AND objoid = t.oid)),
  ('a subscription writes to it', EXISTS (SELECT FROM pg_subscription_rel WHERE srrelid = t.oid))
) others (fact, holds)
WHERE holds
