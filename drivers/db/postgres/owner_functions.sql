-- The functions in a hypertable's indexes that belong to a role with fewer rights than ours. $1, $2: its schema and
-- name. $3: also those in its triggers and constraints, and in the query of the continuous aggregate that it stores.
WITH storage AS (
  SELECT c.oid, relname, relnamespace FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  WHERE nspname = $1::name AND relname = $2::name
), relations AS (
  SELECT oid FROM storage
  UNION ALL
  SELECT v.oid FROM storage JOIN pg_class v USING (relnamespace)
  WHERE v.relname = replace(storage.relname, '_materialized_hypertable_', '_partial_view_')::name
)
SELECT DISTINCT p.oid::regprocedure AS function, pg_get_userbyid(proowner) AS owner
FROM relations
JOIN pg_depend part ON part.refclassid = 'pg_class'::regclass AND part.refobjid = relations.oid
JOIN pg_depend used ON (used.classid, used.objid) = (part.classid, part.objid) AND used.refclassid = 'pg_proc'::regclass
JOIN pg_proc p ON p.oid = used.refobjid
WHERE NOT pg_has_role(proowner, session_user, 'MEMBER') AND NOT prosecdef
  AND ($3::boolean OR part.classid = 'pg_class'::regclass)
  AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = p.oid AND deptype = 'e')
