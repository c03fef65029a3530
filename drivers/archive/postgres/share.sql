-- The statements that let whoever could dump the archived table ($2, if it still exists) dump the new table $1 too.
WITH made AS (SELECT oid::regclass AS name, relowner, relnamespace FROM pg_class WHERE oid = $1::regclass),
source AS (SELECT relowner, relacl, relrowsecurity FROM pg_class WHERE oid = to_regclass($2)),
heir AS (
  SELECT coalesce((SELECT relowner FROM source), datdba) AS role FROM pg_database WHERE datname = current_database()
)
SELECT statement FROM (
  SELECT 1, format('GRANT SELECT ON %s TO %s', name, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
  FROM made, source, aclexplode(relacl)
  WHERE privilege_type = 'SELECT'
    AND (NOT relrowsecurity OR EXISTS (SELECT FROM pg_roles WHERE oid = grantee AND (rolbypassrls OR rolsuper)))
  UNION ALL
  SELECT 2, format(CASE WHEN pg_has_role(role, 'USAGE') AND has_schema_privilege(role, relnamespace, 'CREATE')
                        THEN 'ALTER TABLE %s OWNER TO %s' ELSE 'GRANT ALL ON %s TO %s' END, name, role::regrole)
  FROM made, heir WHERE role <> relowner
) AS steps (place, statement)
ORDER BY place
