-- The grants on workspace $1, which holds a copy of table $2. The table's owner runs the trigger. A role that can back
-- the table up must be able to read the workspace, or pg_dump fails; no other role may.
WITH t AS (
  SELECT c.*, nspacl, nspowner FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = $2::oid
), readers (role) AS (
  SELECT relowner FROM t
  UNION SELECT grantee FROM t, aclexplode(relacl) WHERE privilege_type = 'SELECT' AND NOT relrowsecurity
  UNION SELECT r.oid FROM t, pg_roles r
        WHERE relrowsecurity AND rolbypassrls AND NOT rolsuper AND has_table_privilege(r.oid, t.oid, 'SELECT')
)
SELECT format('ALTER FUNCTION %1$s.capture() OWNER TO %2$s; GRANT INSERT, DELETE, TRUNCATE '
              'ON %1$s.ebbkeep_log, %1$s.ebbkeep_left, %1$s.ebbkeep_batch, %1$s.ebbkeep_skipped TO %2$s',
              $1::text, relowner::regrole) AS statement
FROM t
UNION ALL
SELECT format('GRANT USAGE ON SCHEMA %s TO %s', $1::text, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
FROM t, aclexplode(coalesce(nspacl, acldefault('n', nspowner))) WHERE privilege_type = 'USAGE'
UNION ALL
SELECT format('GRANT SELECT ON %s TO %s', c.oid::regclass, CASE role WHEN 0 THEN 'PUBLIC' ELSE role::regrole::text END)
FROM readers, pg_class c WHERE relnamespace = $1::text::regnamespace AND relkind IN ('r', 'S')
