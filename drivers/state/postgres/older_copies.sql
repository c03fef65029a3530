-- Format 2 kept the schema of an unfinished online conversion private, which makes pg_dump fail. These statements let
-- the roles that can read the whole table read its copy and its log.
WITH readers AS (
  SELECT n.oid AS workspace, nspowner, r.oid::regrole AS role
  FROM ebbkeep.conversions v
  JOIN pg_namespace n ON nspname = v.workspace::name
  JOIN pg_class t ON t.oid = v.source
  JOIN pg_roles r ON r.oid >= 16384 AND NOT rolsuper AND has_table_privilege(r.oid, t.oid, 'SELECT')
  WHERE NOT relrowsecurity OR rolbypassrls OR NOT relforcerowsecurity AND pg_has_role(r.oid, relowner, 'USAGE')
), grants (action, object, role, owner) AS (
  SELECT 'USAGE', 'SCHEMA ' || workspace::regnamespace::text, role, nspowner FROM readers
  WHERE NOT has_schema_privilege(role, workspace, 'USAGE')
  UNION ALL
  SELECT 'SELECT', c.oid::regclass::text, role, relowner FROM readers JOIN pg_class c ON relnamespace = workspace
  WHERE relkind IN ('r', 'S') AND NOT has_table_privilege(role, c.oid, 'SELECT')
)
SELECT format('GRANT %s ON %s TO %s', action, object, role) AS statement FROM grants WHERE pg_has_role(owner, 'USAGE')
