-- Names one piece of its owner's code, if any, that changing a table would run. No row if the owner has our rights.
-- $1: the table's oid. $2: whether rows are written, rather than only deleted. $3: whether to look at its children.
WITH RECURSIVE reached (id, cascaded) AS (
  SELECT $1::oid, false
  UNION
  SELECT next.id, reached.cascaded OR next.cascaded
  FROM reached, LATERAL (
    SELECT inhrelid, false FROM pg_inherits WHERE inhparent = reached.id AND ($3::boolean OR reached.cascaded)
    UNION ALL
    SELECT k.conrelid, true FROM pg_trigger t JOIN pg_constraint k ON k.oid = t.tgconstraint
    WHERE t.tgrelid = reached.id AND k.contype = 'f' AND k.confrelid = reached.id
      AND (k.confdeltype NOT IN ('a', 'r') OR k.confupdtype NOT IN ('a', 'r'))
  ) next (id, cascaded)
), written AS (
  SELECT id FROM reached WHERE $2::boolean AND NOT cascaded
), expressions (what, tree) AS (
  SELECT 'a default', adbin::text FROM written JOIN pg_attrdef ON adrelid = id
  UNION ALL
  SELECT format('constraint %I', conname), conbin::text FROM written JOIN pg_constraint ON conrelid = id AND conislocal
  UNION ALL
  SELECT format('index %s', indexrelid::regclass), concat(indexprs, indpred) FROM written JOIN pg_index ON indrelid = id
  UNION ALL
  SELECT 'its partition key', partexprs::text FROM written JOIN pg_partitioned_table ON partrelid = id
  UNION ALL
  SELECT format('policy %I', polname), concat(polqual, polwithcheck) FROM pg_policy
  WHERE polrelid = $1::oid AND row_security_active(polrelid)
    AND EXISTS (SELECT FROM unnest(polroles) r WHERE CASE r WHEN 0 THEN true ELSE pg_has_role(r, 'USAGE') END)
), code (what) AS (
  -- Bit 8 of tgtype is DELETE. Languages 12 and 13 are `internal` and C, which only a superuser can write in.
  SELECT format('trigger %I', tgname) FROM reached JOIN pg_trigger ON tgrelid = id JOIN pg_proc p ON p.oid = tgfoid
  WHERE NOT tgisinternal AND tgenabled <> 'D' AND ($2::boolean OR cascaded OR tgtype::integer & 8 <> 0)
    AND (tgqual IS NOT NULL OR NOT (prolang IN (12, 13) AND pronamespace::regnamespace::text ~ '^(pg_catalog|citus_internal|_timescaledb_)'
                                    OR prosecdef AND pg_has_role(proowner, session_user, 'MEMBER')))
  UNION ALL
  SELECT format('rule %I', rulename) FROM reached JOIN pg_rewrite ON ev_class = id
  UNION ALL
  -- A few built-in functions run SQL that they are given.
  SELECT what FROM expressions
  WHERE tree LIKE '%{SUBLINK%' OR tree LIKE '%{COERCETODOMAIN %' OR EXISTS (
    SELECT FROM regexp_matches(tree, 'funcid (\d+)', 'g') called JOIN pg_proc p ON p.oid = called[1]::oid
    WHERE p.oid >= 16384 OR proname ~ '_to_xml|^ts_(stat|rewrite)$|^set_config$')
  UNION ALL
  SELECT format('the type of column %I', attname)
  FROM pg_attribute JOIN pg_type t ON t.oid = atttypid JOIN pg_type e ON e.oid IN (t.oid, t.typelem)
  WHERE $2::boolean AND attrelid = $1::oid AND attnum > 0 AND e.oid >= 16384 AND e.typtype NOT IN ('b', 'e')
)
SELECT (SELECT what FROM code LIMIT 1) AS code, pg_get_userbyid(relowner) AS owner,
       pg_has_role(relowner, 'USAGE')
         AND pg_has_role(relowner, CASE WHEN current_setting('server_version_num')::integer < 160000
                                        THEN 'MEMBER' ELSE 'SET' END) AS member,
       has_database_privilege(current_database(), 'TEMPORARY')
         AND has_database_privilege(relowner, current_database(), 'TEMPORARY') AS temporary
FROM pg_class
WHERE oid = $1::oid AND NOT pg_has_role(relowner, session_user, 'MEMBER')
